//! `ATTACH` and `DETACH`, and taking a change of a partitioned table down its tree.

use std::sync::Arc;

use freshet_bind::object::{columns_of, table_of};
use freshet_catalog::partition::places_in;
use freshet_catalog::{Catalog, Item, Object, Table};
use freshet_repr::{Error, ObjectId, Result, bail, error};
use freshet_syntax::tree::{BoundSyntax, ColumnAction, Ident, ObjectName, TableAction};

use crate::draft::Draft;
use crate::table::carry::renew_entries;
use crate::table::change_table;
use crate::table::column::{column_of, set_not_null};
use crate::table::constraint::alter::{drop_with_references, find_constraint, restore_references};
use crate::table::partition::{bind_partition, inherit_all, propagate};
use crate::table::revision::{revise, start_revision};

/// For a constraint that has just been added to a table.
pub fn propagate_constraint(draft: &mut Draft<'_>, id: ObjectId, is_only: bool) -> Result<()> {
    let constraint = draft.get(id)?;
    let Some(table) =
        draft.catalog.table_of(&constraint).cloned().filter(|it| it.item.partitioning().is_some())
    else {
        return Ok(());
    };
    match &constraint.item {
        Item::ForeignKey(key) if !key.is_valid => bail!(
            WRONG_OBJECT_TYPE,
            "cannot add NOT VALID foreign key on partitioned table \"{}\"",
            table.name
        ),
        Item::UniqueKey(key) if key.is_primary() => {
            let required = key.collated_columns().unwrap_or_default();
            down_the_tree(draft, table.id, &mut |draft, member| {
                let places = places_in(member, &table);
                required.iter().try_for_each(|column| {
                    set_not_null(draft, &draft.get(member.id)?, places[*column], true)
                })
            })?;
        }
        _ => {}
    }
    if is_only { Ok(()) } else { propagate(draft, &*draft.get(id)?) }
}

/// The tables of a tree that one row is written to.
const MAX_DEPTH: usize = 32;

/// Those directly beneath it. The statement relies on there being no others.
pub fn partitions_of(draft: &mut Draft<'_>, table: &Object) -> Vec<Arc<Object>> {
    let partitioned = table.item.partitioning().and(table.item.relation());
    draft.reads.constrained.extend(partitioned.map(|(collection, _)| collection));
    draft.catalog.partitions(table.id).cloned().collect()
}

/// At every level.
pub fn heirs_of(draft: &mut Draft<'_>, original: &Object) -> Vec<Arc<Object>> {
    let tree =
        draft.catalog.table_of(original).map(|it| draft.catalog.tree(it.id)).unwrap_or_default();
    draft.reads.constrained.extend(tree.iter().filter_map(|it| Some(it.item.relation()?.0)));
    draft.catalog.heirs(original).into_iter().cloned().collect()
}

/// Calls `change` for the constraint and for each of its heirs, with their tables.
pub fn with_heirs(
    draft: &mut Draft<'_>,
    constraint: Arc<Object>,
    change: &dyn Fn(&mut Draft<'_>, &Object, &Object) -> Result<()>,
) -> Result<()> {
    let heirs = heirs_of(draft, &constraint);
    for member in [constraint].into_iter().chain(heirs) {
        let member = draft.get(member.id)?;
        let table = draft.catalog.table_of(&member).cloned();
        table.map_or(Ok(()), |table| change(draft, &table, &member))?;
    }
    Ok(())
}

/// Calls `change` for the table, and then for each beneath it.
pub fn down_the_tree(
    draft: &mut Draft<'_>,
    id: ObjectId,
    change: &mut dyn FnMut(&mut Draft<'_>, &Arc<Object>) -> Result<()>,
) -> Result<()> {
    let table = draft.get(id)?;
    change(draft, &table)?;
    let partitions = partitions_of(draft, &table);
    partitions.iter().try_for_each(|partition| down_the_tree(draft, partition.id, change))
}

/// Fails if the action would make a table of a tree differ from those above or beneath it.
pub fn check_in_tree(
    draft: &mut Draft<'_>,
    table: &Object,
    action: &TableAction,
    is_only: bool,
) -> Result<()> {
    use ColumnAction::{DropExpression, Retype, SetNotNull};
    use TableAction::{AddColumn, AddConstraint, AdoptIndex, Column, DropColumn, DropConstraint};
    if let Some(parent) = draft.catalog.parent_table(table).cloned() {
        check_not_inherited(draft, (table, &parent), action)?;
    }
    let is_for_all = match action {
        AdoptIndex { .. } if table.item.partitioning().is_some() => bail!(
            FEATURE_NOT_SUPPORTED,
            "ALTER TABLE / ADD CONSTRAINT USING INDEX is not supported on partitioned tables"
        ),
        AddConstraint(constraint) => constraint.key().is_none(),
        Column(_, action) => matches!(action, Retype(_) | SetNotNull(_) | DropExpression { .. }),
        _ => matches!(action, AddColumn { .. } | DropColumn { .. } | DropConstraint { .. }),
    };
    if is_only && !partitions_of(draft, table).is_empty() && is_for_all {
        return Err(error!(
            INVALID_TABLE_DEFINITION,
            "the change must be made to the partitions of \"{}\" too", table.name
        )
        .with_hint("Do not specify the ONLY keyword."));
    }
    Ok(())
}

/// A partition cannot change what it has from its parent.
fn check_not_inherited(
    draft: &mut Draft<'_>,
    (table, parent): (&Object, &Object),
    action: &TableAction,
) -> Result<()> {
    use ColumnAction::{DropExpression, Retype, SetNotNull};
    use TableAction::{AddColumn, AlterConstraint, Column, DropColumn, DropConstraint};
    let has = |column: &Ident| column_of(table, column).is_ok();
    let problem = match action {
        AddColumn { .. } => bail!(WRONG_OBJECT_TYPE, "cannot add column to a partition"),
        DropColumn { name, .. } if has(name) => format!("cannot drop inherited column \"{name}\""),
        Column(name, Retype(_)) if has(name) => format!("cannot alter inherited column \"{name}\""),
        Column(name, DropExpression { .. }) if has(name) => {
            "cannot drop generation expression from inherited column".to_owned()
        }
        Column(name, SetNotNull(false))
            if !columns_of(parent)[column_of(parent, name)?].nullable =>
        {
            format!("column \"{name}\" is marked NOT NULL in parent table")
        }
        DropConstraint { name, .. } | AlterConstraint(name, _)
            if let Ok(found) = find_constraint(draft, table, &name.value)
                && draft.catalog.inherited_from(&found).is_some() =>
        {
            let verb = if let DropConstraint { .. } = action { "drop" } else { "alter" };
            format!("cannot {verb} inherited constraint \"{name}\" of relation \"{}\"", table.name)
        }
        _ => return Ok(()),
    };
    bail!(INVALID_TABLE_DEFINITION, "{problem}")
}

pub fn attach_partition(
    draft: &mut Draft<'_>,
    parent: &Arc<Object>,
    name: &ObjectName,
    bound: Option<&BoundSyntax>,
) -> Result<()> {
    check_partitioned(parent)?;
    let Some(bound) = bound else {
        bail!(SYNTAX_ERROR, "ATTACH PARTITION needs FOR VALUES or DEFAULT")
    };
    let table = draft.own_relation(name)?;
    if !matches!(table.item, Item::Table(_)) {
        bail!(
            WRONG_OBJECT_TYPE,
            "ALTER action ATTACH PARTITION cannot be performed on relation \"{}\"",
            table.name
        );
    } else if table_of(&table)?.partition.is_some() {
        bail!(WRONG_OBJECT_TYPE, "\"{}\" is already a partition", table.name);
    } else if draft.catalog.lineage(parent.id).any(|above| above.id == table.id) {
        bail!(DUPLICATE_TABLE, "circular inheritance not allowed");
    }
    check_placement(&draft.catalog, parent, (draft.catalog.is_temporary(&table), "attach"))?;
    if draft.catalog.tree(table.id).last().map_or(0, |it| draft.catalog.lineage(it.id).count())
        + draft.catalog.lineage(parent.id).count()
        > MAX_DEPTH
    {
        return Err(too_deep());
    }
    check_same_columns(parent, &table)?;
    let partition = bind_partition(draft, &table.name, parent, bound)?;
    check_same_checks(&draft.catalog, parent, &table)?;
    store_by_row_id(draft, &table)?;
    let table = draft.get(table.id)?;
    draft.reads.constrained.insert(table_of(&table)?.collection);
    inherit_all(draft, parent, &table)?;
    change_table(draft, table.id, |it| it.partition = Some(Box::new(partition)))?;
    crate::trigger::check_names(&draft.catalog, &table)
}

/// Its primary key gets a shard, like any other unique key.
fn store_by_row_id(draft: &mut Draft<'_>, table: &Arc<Object>) -> Result<()> {
    let collection = table_of(table)?.collection;
    let storing = draft.catalog.unique_keys(collection).find(|(_, key)| key.durable.is_none());
    let Some(mut key) = storing.map(|(object, _)| Object::clone(object)) else { return Ok(()) };
    let references = drop_with_references(draft, key.id)?;
    let mut revision = start_revision(draft, table)?;
    revision.key.clear();
    revise(draft, &revision)?;
    if let Item::UniqueKey(unique) = &mut key.item {
        let revised = draft.get(table.id)?;
        unique.on = table_of(&revised)?.collection;
        renew_entries(draft, unique, table_of(&revised)?);
    }
    draft.create(key)?;
    restore_references(draft, references)
}

pub fn detach_partition(draft: &mut Draft<'_>, parent: &Object, name: &ObjectName) -> Result<()> {
    check_partitioned(parent)?;
    let table = draft.relation(name)?;
    if table.item.partition().is_none_or(|it| it.parent != parent.id) {
        bail!(
            UNDEFINED_TABLE,
            "relation \"{}\" is not a partition of relation \"{}\"",
            table.name,
            parent.name
        );
    }
    change_table(draft, table.id, |it| it.partition = None)
}

/// An index that says the same is attached already.
pub fn attach_index(draft: &mut Draft<'_>, parent: &Object, name: &ObjectName) -> Result<()> {
    let index = draft.relation(name)?;
    let catalog = &draft.catalog;
    let above = catalog.table_of(parent).map(|it| it.id);
    let table =
        catalog.table_of(&index).filter(|it| catalog.parent_table(it).map(|it| it.id) == above);
    if table.and_then(|table| catalog.heir(parent, table)).is_none_or(|heir| heir.id != index.id) {
        bail!(
            INVALID_OBJECT_DEFINITION,
            "cannot attach index \"{}\" as a partition of index \"{}\"",
            index.name,
            parent.name
        );
    }
    Ok(())
}

fn check_partitioned(table: &Object) -> Result<()> {
    if table.item.partitioning().is_none() {
        bail!(INVALID_OBJECT_DEFINITION, "table \"{}\" is not partitioned", table.name);
    }
    Ok(())
}

fn too_deep() -> Error {
    error!(PROGRAM_LIMIT_EXCEEDED, "partitions can have at most {MAX_DEPTH} levels")
}

/// For a table that `verb` is to make a partition.
pub fn check_placement(
    catalog: &Catalog,
    parent: &Object,
    (is_temporary, verb): (bool, &str),
) -> Result<()> {
    if is_temporary != catalog.is_temporary(parent) {
        let [own, other] =
            [is_temporary, !is_temporary].map(|it| if it { "temporary" } else { "permanent" });
        bail!(
            WRONG_OBJECT_TYPE,
            "cannot {verb} a {own} relation as partition of {other} relation \"{}\"",
            parent.name
        );
    }
    if catalog.lineage(parent.id).count() >= MAX_DEPTH { Err(too_deep()) } else { Ok(()) }
}

fn check_same_columns(parent: &Object, child: &Object) -> Result<()> {
    let ([above, own], name): ([&Table; 2], _) =
        ([table_of(parent)?, table_of(child)?], &child.name);
    if let Some(extra) =
        own.columns.iter().find(|it| above.columns.iter().all(|other| other.name != it.name))
    {
        return Err(error!(
            DATATYPE_MISMATCH,
            "table \"{name}\" contains column \"{}\" not found in parent \"{}\"",
            extra.name,
            parent.name
        )
        .with_detail("The new partition may contain only the columns present in parent."));
    }
    let places = places_in(child, parent);
    for (at, column) in above.columns.iter().enumerate() {
        let generation =
            |table: &Table, at: usize| table.is_generated(at).then(|| table.default_of(at));
        let mut expected = generation(above, at);
        expected.iter_mut().for_each(|value| value.permute(|column| places[column]));
        let named = format!("column \"{}\"", column.name);
        let problem = match own.columns.get(places[at]).filter(|it| it.name == column.name) {
            None => format!("child table is missing {named}"),
            Some(it) if (&it.ty, it.typmod) != (&column.ty, column.typmod) => {
                format!("child table \"{name}\" has different type for {named}")
            }
            Some(it) if it.nullable && !column.nullable => {
                format!("{named} in child table must be marked NOT NULL")
            }
            Some(_) if generation(own, places[at]) != expected => {
                format!("{named} in child table must be generated as in its parent")
            }
            Some(_) => continue,
        };
        bail!(DATATYPE_MISMATCH, "{problem}");
    }
    Ok(())
}

fn check_same_checks(catalog: &Catalog, parent: &Object, child: &Object) -> Result<()> {
    let mut lacking = catalog.checks(parent.id).filter(|it| catalog.heir(it.0, child).is_none());
    let Some(name) = lacking.next().map(|(check, _)| &check.name) else { return Ok(()) };
    if catalog.checks(child.id).any(|(own, _)| own.name == *name) {
        bail!(
            DATATYPE_MISMATCH,
            "child table \"{}\" has different definition for check constraint \"{name}\"",
            child.name
        );
    }
    bail!(DATATYPE_MISMATCH, "child table is missing constraint \"{name}\"")
}
