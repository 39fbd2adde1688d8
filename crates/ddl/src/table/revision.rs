//! A new version of a table: other columns or another key, and a new collection over its shard.
//!
//! `ADD COLUMN c int DEFAULT 7` gives `c` a place in the stored rows that no column has had, and
//! notes that a row without it has 7. No row is written, and pinned plans read their own version.

use crate::composite::check_unstored;
use std::collections::BTreeSet;
use std::sync::Arc;

use freshet_bind::object::table_of;
use freshet_bind::{AlterStep, Rewrite};
use freshet_catalog::{
    ColumnDefault, FormerVersion, Item, Layout, Loss, Object, Operation, Slot, Table, TableKey,
};
use freshet_expr::Scalar;
use freshet_repr::{CollectionId, Column, Error, Result, Row, bail, error};

use crate::draft::Draft;
use crate::object::outdate_dependents;
use crate::pinned_plan::readers::follow_constraints;
use crate::pinned_plan::{collections_in, pinned_readers};
use crate::table::carry::{carry_over, drop_rebuilt};
use crate::table::update_dependencies;

/// Bounds the places of stored rows, which changes of type use up.
const MAX_PLACES: usize = 10_000;

pub struct Revision {
    pub old: Arc<Object>,
    pub columns: Vec<RevisedColumn>,
    /// The columns to store it by, or none for a row id.
    pub key: Vec<usize>,
    /// The constraint that a duplicate of `key` violates.
    pub key_name: String,
    /// Whether the caller gives other plans to those who lose something. Else they refuse it.
    pub replans_readers: bool,
}

pub struct RevisedColumn {
    pub column: Column,
    /// Over the old columns.
    pub default: Option<ColumnDefault>,
    /// Its index among the old columns, unless it is new.
    pub from: Option<usize>,
    pub values: Values,
}

/// What the rows that exist have in a column.
pub enum Values {
    Kept,
    /// Their bytes are also those of the new type.
    Retyped,
    /// `None` is NULL.
    Constant(Option<Row>),
    /// From the old columns.
    Computed(Scalar),
}

/// Also one that a source writes.
pub fn any_table(object: &Object) -> Result<&Table> {
    if let Item::Table(table) = &object.item { Ok(table) } else { table_of(object) }
}

impl Revision {
    /// One that changes nothing yet.
    pub fn of(old: &Arc<Object>, key_name: String) -> Result<Revision> {
        let table = any_table(old)?;
        let kept = |(index, column): (usize, &Column)| RevisedColumn {
            column: column.clone(),
            default: table.defaults[index].clone(),
            from: Some(index),
            values: Values::Kept,
        };
        let columns = table.columns.iter().enumerate().map(kept).collect();
        let key = match &table.key {
            TableKey::Primary { columns } => columns.clone(),
            TableKey::RowId => Vec::new(),
        };
        Ok(Revision { old: Arc::clone(old), columns, key, key_name, replans_readers: false })
    }

    /// The new index of an old column.
    pub fn index_of(&self, old: usize) -> Option<usize> {
        self.columns.iter().position(|column| column.from == Some(old))
    }

    /// Whether the old column has another type now, or other values.
    pub fn converts(&self, old: usize) -> bool {
        self.index_of(old).is_some_and(|at| !matches!(self.columns[at].values, Values::Kept))
    }

    /// Whether rows come to lie under other values than before.
    pub fn moves_rows(&self, old: &Table) -> bool {
        let sources = self.key.iter().map(|index| match &self.columns[*index] {
            RevisedColumn { from, values: Values::Kept | Values::Retyped, .. } => *from,
            RevisedColumn { values: Values::Constant(_) | Values::Computed(_), .. } => None,
        });
        match &old.key {
            TableKey::Primary { columns } => !sources.eq(columns.iter().copied().map(Some)),
            TableKey::RowId => !self.key.is_empty(),
        }
    }

    fn rewrites(&self, old: &Table) -> bool {
        self.moves_rows(old)
            || self.columns.iter().any(|it| matches!(it.values, Values::Computed(_)))
    }

    fn layout(&self, old: &Table, collection: CollectionId) -> Result<Layout> {
        let Layout {
            slots: before, mut places, mut last_number, generation, has_leftovers, ..
        } = old.full_layout();
        let mut new_slot = |number, missing| {
            places += 1;
            Slot { number, place: places - 1, missing }
        };
        let mut slots = Vec::new();
        for RevisedColumn { from, values, .. } in &self.columns {
            last_number += i16::from(from.is_none());
            let number = from.map_or(last_number, |from| before[from].number);
            slots.push(match (values, from) {
                (Values::Kept | Values::Retyped, Some(from)) => before[*from].clone(),
                (Values::Constant(value), _) => new_slot(number, value.clone()),
                (Values::Kept | Values::Retyped, None) | (Values::Computed(_), _) => {
                    new_slot(number, None)
                }
            });
        }
        if self.key.is_empty() {
            slots.push(before.get(old.columns.len()).cloned().unwrap_or_else(|| new_slot(0, None)));
        }
        if places > MAX_PLACES {
            bail!(PROGRAM_LIMIT_EXCEEDED, "table \"{}\" has been altered too often", self.old.name);
        }
        let drops = (0..old.columns.len()).any(|column| self.index_of(column).is_none());
        let (generation, has_leftovers) = match self.rewrites(old) {
            true => (collection.0, false),
            false => (generation, has_leftovers || drops),
        };
        Ok(Layout { slots, places, last_number, generation, has_leftovers, former: Vec::new() })
    }

    fn table(&self, old: &Table, collection: CollectionId) -> Result<Table> {
        let default = |revised: &RevisedColumn| {
            let mut default = revised.default.clone()?;
            default.value.permute(|column| self.index_of(column).unwrap_or(column));
            Some(default)
        };
        let mut partitioning = old.partitioning.clone();
        for part in partitioning.iter_mut().flat_map(|it| &mut it.key) {
            part.permute(|column| self.index_of(column).unwrap_or(column));
        }
        Ok(Table {
            collection,
            partitioning,
            columns: self.columns.iter().map(|revised| revised.column.clone()).collect(),
            defaults: self.columns.iter().map(default).collect(),
            key: match &self.key[..] {
                [] => TableKey::RowId,
                columns => TableKey::Primary { columns: columns.to_vec() },
            },
            layout: Some(self.layout(old, collection)?),
            ..old.clone()
        })
    }

    fn rewrite(&self, old: &Table) -> Rewrite {
        let value = |RevisedColumn { column, from, values, .. }: &RevisedColumn| match values {
            Values::Computed(value) => value.clone(),
            Values::Constant(Some(row)) if let Some(value) = row.iter().next() => {
                Scalar::literal(value, column.ty.clone())
            }
            Values::Kept | Values::Retyped | Values::Constant(_) => {
                from.map_or_else(|| Scalar::null(column.ty.clone()), Scalar::Column)
            }
        };
        let row_id = (old.columns.len()..old.arity()).filter(|_| self.key.is_empty());
        Rewrite {
            values: self.columns.iter().map(value).chain(row_id.map(Scalar::Column)).collect(),
            key_name: self.key_name.clone(),
        }
    }
}

fn refusal(table: &Object, version: &FormerVersion, loss: Loss, reader: &Object) -> Error {
    let name = |column: &usize| {
        let present = table.item.column_index(version.slots[*column].number);
        let present = present.and_then(|index| table.item.relation()?.1.get(index));
        present.unwrap_or(&version.columns[*column]).name.clone()
    };
    let what = match loss {
        Loss::Column(column) => format!("column {}", name(&column)),
        Loss::NotNull(column) => format!("column {} being NOT NULL", name(&column)),
        Loss::Key(key) => format!("the key ({})", Vec::from_iter(key.iter().map(name)).join(", ")),
    };
    let (table, kind, reader) = (&table.name, reader.item.kind(), &reader.name);
    error!(
        DEPENDENT_OBJECTS_STILL_EXIST,
        "cannot alter table {table} because the plan of {kind} {reader} relies on {what}"
    )
    .with_hint(format!(
        "Drop the {kind}, alter the table and create the {kind} again, in one transaction."
    ))
}

pub fn start_revision(draft: &Draft<'_>, table: &Arc<Object>) -> Result<Revision> {
    let mut keys = draft.catalog.unique_keys(any_table(table)?.collection);
    let storing = keys.find(|(_, key)| key.durable.is_none());
    Revision::of(table, storing.map(|(object, _)| object.name.clone()).unwrap_or_default())
}

/// The versions that pinned plans read, unless `new` takes something that no other plan can make up for.
fn versions_to_keep(
    draft: &mut Draft<'_>,
    Revision { old, replans_readers, .. }: &Revision,
    new: &Table,
) -> Result<Vec<FormerVersion>> {
    let mut versions = old.item.versions();
    let mut read = BTreeSet::new();
    for reader in pinned_readers(draft, old) {
        let Some(plan) = reader.item.plan() else { continue };
        for reliance in &plan.relies_on {
            if let Some(version) = versions.iter().find(|it| it.collection == reliance.collection)
                && let Some(loss) = new.takes_away(version, reliance)
                && !replans_readers
                && (matches!(loss, Loss::Column(_)) || matches!(reader.item, Item::Sink(_)))
            {
                return Err(refusal(old, version, loss, &reader));
            }
        }
        read.extend(collections_in(plan));
    }
    versions.retain(|version| read.contains(&version.collection));
    Ok(versions)
}

/// What mentions a column that goes must have been dropped.
pub fn revise(draft: &mut Draft<'_>, revision: &Revision) -> Result<()> {
    let (id, old) = (revision.old.id, any_table(&revision.old)?);
    let mut table = revision.table(old, CollectionId(draft.new_id()))?;
    if !table
        .columns
        .iter()
        .map(|it| (&it.name, &it.ty))
        .eq(old.columns.iter().map(|it| (&it.name, &it.ty)))
    {
        check_unstored(draft, &revision.old, &table.columns)?;
    }
    let former = versions_to_keep(draft, revision, &table)?;
    table.layout.iter_mut().for_each(|layout| layout.former.clone_from(&former));
    let attached = drop_rebuilt(draft, revision)?;

    let mut object = Object::clone(&*draft.get(id)?);
    object.create_sql.clear();
    update_dependencies(&draft.catalog, &mut object, table);
    let Object { comments, rights, item, .. } = &mut object;
    rights.columns.retain(|number, _| item.column_index(*number).is_some());
    comments.columns.retain(|number, _| item.column_index(*number).is_some());
    let table = Arc::new(object);
    draft.catalog.apply(&Operation::Replace(Arc::clone(&table)))?;
    draft.reads.objects.insert(id);
    let rewrite = revision.rewrites(old).then(|| revision.rewrite(old));
    draft.steps.push(AlterStep::Revise { table, rewrite });
    if !revision.rewrites(old) {
        for (column, revised) in revision.columns.iter().enumerate() {
            let may_be_null = match revised.from {
                Some(from) => old.columns[from].nullable,
                None => matches!(revised.values, Values::Constant(None)),
            };
            if may_be_null && !revised.column.nullable {
                draft.steps.push(AlterStep::RequireValues { table: id, column });
            }
        }
    }
    for (column, revised) in revision.columns.iter().enumerate() {
        if !matches!(revised.values, Values::Kept)
            && draft.catalog.domain_guard(&revised.column).is_some()
        {
            draft.steps.push(AlterStep::RequireDomain { table: id, column });
        }
    }
    carry_over(draft, revision, attached)?;
    outdate_dependents(draft, &[id])?;
    if revision.replans_readers { Ok(()) } else { follow_constraints(draft, id) }
}
