//! The actions of one `ALTER TABLE`, in the order in which PostgreSQL takes them.
//!
//! In `ALTER TABLE t ADD UNIQUE (c), ADD c int, DROP c`, the old column goes first, then the new
//! one comes, and then its key.

use freshet_bind::object::wrong_kind;
use freshet_catalog::{Item, Object};
use freshet_repr::{ObjectId, Result, bail};
use freshet_syntax::tree::{ColumnAction, ConstraintKind, TableAction, TableConstraint, Tuning};

use crate::draft::Draft;
use crate::object::owner::set_owner;
use crate::table::attach::{
    attach_index, attach_partition, check_in_tree, detach_partition, down_the_tree, partitions_of,
    with_heirs,
};
use crate::table::change_table;
use crate::table::column::{add_column, alter_column, column_of, drop_column};
use crate::table::constraint::alter::{
    add_constraint, adopt_index, drop_constraint, find_constraint, set_timing, validate_constraint,
};
use crate::table::retype::retype_columns;
use crate::table::tuning::tune;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pass {
    Drop,
    AddColumn,
    Attribute,
    Key,
    Other,
}

fn pass_of_constraint(constraint: &TableConstraint) -> Pass {
    if matches!(constraint.kind, ConstraintKind::Key(_)) { Pass::Key } else { Pass::Other }
}

/// `None` for a change of type. Those are made together, after the drops.
fn pass_of(action: &TableAction) -> Option<Pass> {
    Some(match action {
        TableAction::DropColumn { .. } | TableAction::DropConstraint { .. } => Pass::Drop,
        TableAction::Column(_, action) => match action {
            ColumnAction::Retype(_) => return None,
            ColumnAction::SetNotNull(false)
            | ColumnAction::DropDefault
            | ColumnAction::DropIdentity { .. }
            | ColumnAction::DropExpression { .. } => Pass::Drop,
            ColumnAction::SetNotNull(true) => Pass::Attribute,
            ColumnAction::SetDefault(_)
            | ColumnAction::AddIdentity(_)
            | ColumnAction::SetIdentity { .. }
            | ColumnAction::Tune(_) => Pass::Other,
        },
        TableAction::AddColumn { .. } => Pass::AddColumn,
        TableAction::AddConstraint(constraint) => pass_of_constraint(constraint),
        TableAction::AdoptIndex { .. } => Pass::Key,
        TableAction::ValidateConstraint(_)
        | TableAction::AlterConstraint(..)
        | TableAction::Attach(..)
        | TableAction::Detach(_)
        | TableAction::Owner(_)
        | TableAction::SetLogged(_)
        | TableAction::Tune(_) => Pass::Other,
    })
}

pub fn alter(
    draft: &mut Draft<'_>,
    table: &Object,
    actions: &[TableAction],
    is_only: bool,
) -> Result<()> {
    let id = table.id;
    if !matches!(&table.item, Item::Table(it) if it.origin.is_none()) {
        return actions.iter().try_for_each(|action| act_on_other(draft, id, action));
    }
    actions.iter().try_for_each(|action| check_in_tree(draft, table, action, is_only))?;
    // Those that come with new columns.
    let mut constraints: Vec<&TableConstraint> = Vec::new();
    for pass in [Pass::Drop, Pass::AddColumn, Pass::Attribute, Pass::Key, Pass::Other] {
        if pass == Pass::AddColumn {
            down_the_tree(draft, id, &mut |draft, it| retype_columns(draft, it.id, actions))?;
        }
        for constraint in constraints.iter().filter(|it| pass_of_constraint(it) == pass) {
            add_constraint(draft, id, constraint, is_only)?;
        }
        for action in actions.iter().filter(|action| pass_of(action) == Some(pass)) {
            draft.session.context.check_interrupt()?;
            constraints.extend(act(draft, id, action, is_only)?);
        }
    }
    Ok(())
}

/// Returns the constraints that are still to be added.
fn act<'s>(
    draft: &mut Draft<'_>,
    id: ObjectId,
    action: &'s TableAction,
    is_only: bool,
) -> Result<&'s [TableConstraint]> {
    let table = &draft.get(id)?;
    match action {
        TableAction::AddColumn { column, if_not_exists } => {
            if add_column(draft, table, column, *if_not_exists)? {
                for partition in partitions_of(draft, table) {
                    down_the_tree(draft, partition.id, &mut |draft, it| {
                        add_column(draft, it, column, false).map(drop)
                    })?;
                }
                return Ok(&column.constraints);
            }
        }
        TableAction::DropColumn { name, if_exists, cascade } => match column_of(table, name) {
            Ok(_) => down_the_tree(draft, id, &mut |draft, it| {
                drop_column(draft, it, column_of(it, name)?, *cascade)
            })?,
            Err(missing) => draft.skip_or_fail(*if_exists, missing)?,
        },
        TableAction::Column(name, action) if !is_only && reaches_partitions(action) => {
            down_the_tree(draft, id, &mut |draft, it| alter_column(draft, it, name, action))?;
        }
        TableAction::Column(name, action) => alter_column(draft, table, name, action)?,
        TableAction::AddConstraint(constraint) => add_constraint(draft, id, constraint, is_only)?,
        TableAction::Attach(name, bound) => attach_partition(draft, table, name, bound.as_ref())?,
        TableAction::Detach(name) => detach_partition(draft, table, name)?,
        TableAction::AdoptIndex { name, is_primary, index, timing } => {
            adopt_index(draft, table, name.as_ref(), index, (*is_primary, *timing))?;
        }
        TableAction::DropConstraint { name, if_exists, cascade } => {
            match find_constraint(draft, table, &name.value) {
                Ok(found) => with_heirs(draft, found, &|draft, table, it| {
                    drop_constraint(draft, table, it, *cascade)
                })?,
                Err(missing) => draft.skip_or_fail(*if_exists, missing)?,
            }
        }
        TableAction::ValidateConstraint(name) => {
            let found = find_constraint(draft, table, &name.value)?;
            with_heirs(draft, found, &validate_constraint)?
        }
        TableAction::AlterConstraint(name, timing) => {
            let found = find_constraint(draft, table, &name.value)?;
            with_heirs(draft, found, &|draft, table, it| set_timing(draft, table, it, *timing))?
        }
        TableAction::Owner(role) => set_owner(draft, table, role)?,
        TableAction::SetLogged(is_logged) => set_logged(draft, table, *is_logged)?,
        TableAction::Tune(tuning) => tune(draft, table, tuning, is_only)?,
    }
    Ok(&[])
}

fn reaches_partitions(action: &ColumnAction) -> bool {
    use ColumnAction::{DropDefault, DropExpression, SetDefault, SetNotNull};
    matches!(action, SetNotNull(_) | SetDefault(_) | DropDefault | DropExpression { .. })
}

/// A relation that is no table can only be tuned, or get an owner.
fn act_on_other(draft: &mut Draft<'_>, id: ObjectId, action: &TableAction) -> Result<()> {
    let object = &draft.get(id)?;
    let (kind, name) = (object.item.kind(), &object.name);
    match (action, &object.item) {
        (TableAction::Attach(index, None), Item::Index(_) | Item::UniqueKey(_)) => {
            attach_index(draft, object, index)
        }
        (TableAction::Owner(_), _)
        | (TableAction::Tune(_), Item::MaterializedView(_) | Item::Index(_) | Item::UniqueKey(_))
        | (TableAction::Column(_, ColumnAction::Tune(_)), Item::MaterializedView(_)) => {
            act(draft, id, action, false).map(drop)
        }
        (TableAction::Tune(Tuning::RowSecurity(_) | Tuning::ForcedRowSecurity(_)), _) => {
            act(draft, id, action, false).map(drop)
        }
        (TableAction::Tune(Tuning::Parameters { given, is_set }), Item::View(view)) => {
            crate::view::alter_options(draft, object, view.clone(), (given, *is_set))
        }
        (TableAction::SetLogged(true), Item::Sequence(_)) => Ok(()),
        (TableAction::SetLogged(false), Item::Sequence(_))
        | (
            TableAction::Tune(_)
            | TableAction::Column(_, ColumnAction::SetDefault(_) | ColumnAction::DropDefault),
            Item::View(_),
        ) => bail!(FEATURE_NOT_SUPPORTED, "this change of {kind} \"{name}\" is not supported"),
        _ => {
            let action = words_of(action);
            let message =
                format!("ALTER action {action} cannot be performed on relation \"{name}\"");
            Err(wrong_kind(message, object))
        }
    }
}

fn set_logged(draft: &mut Draft<'_>, table: &Object, is_logged: bool) -> Result<()> {
    let name = &table.name;
    if draft.catalog.is_temporary(table) {
        bail!(
            INVALID_TABLE_DEFINITION,
            "cannot change logged status of table \"{name}\" because it is temporary"
        );
    }
    let others: Vec<_> = match is_logged {
        true => draft.catalog.foreign_keys(table.id).map(|it| it.1.referenced_table).collect(),
        false => draft.catalog.references_to(table.id).filter_map(|it| it.0.parent).collect(),
    };
    for other in others.into_iter().filter(|other| *other != table.id) {
        if matches!(&draft.get(other)?.item, Item::Table(it) if it.options.unlogged == is_logged) {
            bail!(
                INVALID_TABLE_DEFINITION,
                "could not change table \"{name}\": a logged table cannot reference an unlogged one"
            );
        }
    }
    change_table(draft, table.id, |table| table.options.unlogged = !is_logged)
}

/// As PostgreSQL's messages name it.
fn words_of(action: &TableAction) -> &'static str {
    match action {
        TableAction::AddColumn { .. } => "ADD COLUMN",
        TableAction::DropColumn { .. } => "DROP COLUMN",
        TableAction::Column(_, ColumnAction::Retype(_)) => "ALTER COLUMN ... SET DATA TYPE",
        TableAction::Column(_, ColumnAction::SetNotNull(true)) => "ALTER COLUMN ... SET NOT NULL",
        TableAction::Column(_, ColumnAction::SetNotNull(false)) => "ALTER COLUMN ... DROP NOT NULL",
        TableAction::Column(..) => "ALTER COLUMN",
        TableAction::AddConstraint(_) | TableAction::AdoptIndex { .. } => "ADD CONSTRAINT",
        TableAction::DropConstraint { .. } => "DROP CONSTRAINT",
        TableAction::ValidateConstraint(_) => "VALIDATE CONSTRAINT",
        TableAction::Attach(..) => "ATTACH PARTITION",
        TableAction::Detach(_) => "DETACH PARTITION",
        TableAction::AlterConstraint(..) => "ALTER CONSTRAINT",
        TableAction::Owner(_) | TableAction::SetLogged(_) | TableAction::Tune(_) => "SET",
    }
}
