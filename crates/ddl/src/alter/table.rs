//! The actions of one `ALTER TABLE`, in the order in which PostgreSQL takes them.

use freshet_catalog::{Item, Object};
use freshet_repr::{ObjectId, Result, bail, error};
use freshet_syntax::syntax::{ColumnAction, ConstraintKind, TableAction, TableConstraint};

use super::{Draft, column_of};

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
            _ => Pass::Other,
        },
        TableAction::AddColumn { .. } => Pass::AddColumn,
        TableAction::AddConstraint(constraint) => pass_of_constraint(constraint),
        TableAction::AdoptIndex { .. } => Pass::Key,
        _ => Pass::Other,
    })
}

impl Draft<'_, '_> {
    pub(crate) fn alter_table(
        &mut self,
        id: ObjectId,
        actions: &[TableAction],
        is_only: bool,
    ) -> Result<()> {
        let table = self.get(id)?;
        actions.iter().try_for_each(|action| self.check_in_tree(&table, action, is_only))?;
        // Those that come with new columns.
        let mut constraints: Vec<&TableConstraint> = Vec::new();
        for pass in [Pass::Drop, Pass::AddColumn, Pass::Attribute, Pass::Key, Pass::Other] {
            if pass == Pass::AddColumn {
                self.down_the_tree(id, &mut |this, it| this.retype_columns(it.id, actions))?;
            }
            for constraint in constraints.iter().filter(|it| pass_of_constraint(it) == pass) {
                self.add_constraint(id, constraint, is_only)?;
            }
            for action in actions.iter().filter(|action| pass_of(action) == Some(pass)) {
                self.outer.context.context.check_interrupt()?;
                constraints.extend(self.act(id, action, is_only)?);
            }
        }
        Ok(())
    }

    /// Returns the constraints that are still to be added.
    fn act<'s>(
        &mut self,
        id: ObjectId,
        action: &'s TableAction,
        is_only: bool,
    ) -> Result<&'s [TableConstraint]> {
        let table = &self.get(id)?;
        match action {
            TableAction::AddColumn { column, if_not_exists } => {
                if self.add_column(table, column, *if_not_exists)? {
                    for partition in self.partitions(table) {
                        self.down_the_tree(partition.id, &mut |this, it| {
                            this.add_column(it, column, false).map(drop)
                        })?;
                    }
                    return Ok(&column.constraints);
                }
            }
            TableAction::DropColumn { name, if_exists, cascade } => match column_of(table, name) {
                Ok(_) => self.down_the_tree(id, &mut |this, it| {
                    this.drop_column(it, column_of(it, name)?, *cascade)
                })?,
                Err(missing) => self.skip_or_fail(*if_exists, missing)?,
            },
            TableAction::Column(
                name,
                action @ (ColumnAction::SetNotNull(_)
                | ColumnAction::SetDefault(..)
                | ColumnAction::DropDefault
                | ColumnAction::DropExpression { .. }),
            ) if !is_only => {
                self.down_the_tree(id, &mut |this, it| {
                    this.alter_column(it, column_of(it, name)?, action)
                })?;
            }
            TableAction::Column(name, action) => {
                self.alter_column(table, column_of(table, name)?, action)?;
            }
            TableAction::AddConstraint(constraint) => {
                self.add_constraint(id, constraint, is_only)?
            }
            TableAction::Attach(name, bound) => {
                self.attach_partition(table, name, bound.as_ref())?
            }
            TableAction::Detach(name) => self.detach_partition(table, name)?,
            TableAction::AdoptIndex { name, is_primary, index, timing } => {
                self.adopt_index(table, name.as_ref(), index, (*is_primary, *timing))?;
            }
            TableAction::DropConstraint { name, if_exists, cascade } => {
                match self.constraint(table, &name.value) {
                    Ok(_) => self.with_heirs(table, name, &|this, table, name| {
                        let constraint = this.constraint(table, &name.value)?;
                        this.drop_constraint(table, &constraint, *cascade)
                    })?,
                    Err(missing) => self.skip_or_fail(*if_exists, missing)?,
                }
            }
            TableAction::ValidateConstraint(name) => {
                self.with_heirs(table, name, &Self::validate_constraint)?
            }
            TableAction::AlterConstraint(name, timing) => {
                self.with_heirs(table, name, &|this, table, name| {
                    this.set_timing(table, name, *timing)
                })?
            }
            TableAction::Owner(role) => self.set_owner(table, role)?,
            TableAction::SetLogged(is_logged) => self.set_logged(table, *is_logged)?,
            TableAction::Tune(tuning) => self.tune(table, tuning, is_only)?,
        }
        Ok(&[])
    }

    /// A relation that is no table can only be tuned, or get an owner.
    pub(crate) fn act_on_other(&mut self, id: ObjectId, action: &TableAction) -> Result<()> {
        let object = &self.get(id)?;
        let (kind, name) = (object.item.kind(), &object.name);
        match (action, &object.item) {
            (TableAction::Attach(index, None), Item::Index(_) | Item::UniqueKey(_)) => {
                self.attach_index(object, index)
            }
            (TableAction::Owner(_), _)
            | (
                TableAction::Tune(_),
                Item::MaterializedView(_) | Item::Index(_) | Item::UniqueKey(_),
            )
            | (TableAction::Column(_, ColumnAction::Tune(_)), Item::MaterializedView(_)) => {
                self.act(id, action, false).map(drop)
            }
            (TableAction::SetLogged(true), Item::Sequence(_)) => Ok(()),
            (TableAction::SetLogged(false), Item::Sequence(_))
            | (
                TableAction::Tune(_)
                | TableAction::Column(_, ColumnAction::SetDefault(..) | ColumnAction::DropDefault),
                Item::View(_),
            ) => bail!(FEATURE_NOT_SUPPORTED, "this change of {kind} \"{name}\" is not supported"),
            _ => {
                let (action, ending) = (words_of(action), if kind == "index" { "es" } else { "s" });
                Err(error!(
                    WRONG_OBJECT_TYPE,
                    "ALTER action {action} cannot be performed on relation \"{name}\""
                )
                .with_detail(format!("This operation is not supported for {kind}{ending}.")))
            }
        }
    }

    fn set_logged(&mut self, table: &Object, is_logged: bool) -> Result<()> {
        let name = &table.name;
        if self.catalog.is_temporary(table) {
            bail!(
                INVALID_TABLE_DEFINITION,
                "cannot change logged status of table \"{name}\" because it is temporary"
            );
        }
        let others: Vec<_> = match is_logged {
            true => self.catalog.foreign_keys(table.id).map(|it| it.1.referenced_table).collect(),
            false => self.catalog.references_to(table.id).filter_map(|it| it.0.parent).collect(),
        };
        for other in others.into_iter().filter(|other| *other != table.id) {
            if matches!(&self.get(other)?.item, Item::Table(it) if it.options.unlogged == is_logged)
            {
                bail!(
                    INVALID_TABLE_DEFINITION,
                    "could not change table \"{name}\": a logged table cannot reference an unlogged one"
                );
            }
        }
        self.change_table(table.id, |table| table.options.unlogged = !is_logged)
    }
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
