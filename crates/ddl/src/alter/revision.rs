//! A new version of a table: other columns or another key, and a new collection over its shard.

use std::collections::BTreeSet;
use std::sync::Arc;

use freshet_catalog::{
    ColumnDefault, FormerVersion, Item, Layout, Loss, Object, Operation, Slot, Table, TableKey,
};
use freshet_expr::{Scalar, Volatility};
use freshet_plan::logical::Relation;
use freshet_plan::physical::PinnedPlan;
use freshet_repr::{CollectionId, Column, Error, Result, Row, bail, error};

use super::Draft;
use super::default::update_dependencies;
use crate::table_of;
use crate::{AlterStep, Rewrite};

/// Bounds the places of stored rows, which changes of type use up.
const MAX_PLACES: usize = 10_000;

pub(crate) struct Revision {
    pub old: Arc<Object>,
    pub columns: Vec<RevisedColumn>,
    /// The columns to store it by, or none for a row id.
    pub key: Vec<usize>,
    /// The constraint that a duplicate of `key` violates.
    pub key_name: String,
}

pub(crate) struct RevisedColumn {
    pub column: Column,
    /// Over the old columns.
    pub default: Option<ColumnDefault>,
    /// Its index among the old columns, unless it is new.
    pub from: Option<usize>,
    pub values: Values,
}

/// What the rows that exist have in a column.
pub(crate) enum Values {
    Kept,
    /// Their bytes are also those of the new type.
    Retyped,
    /// `None` is NULL.
    Constant(Option<Row>),
    /// From the old columns.
    Computed(Scalar),
}

impl Revision {
    /// One that changes nothing yet.
    pub fn of(old: &Arc<Object>, key_name: String) -> Result<Revision> {
        let table = table_of(old)?;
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
        Ok(Revision { old: Arc::clone(old), columns, key, key_name })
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
            _ => None,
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
                _ => new_slot(number, None),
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
        // Each table of a tree computes the values for itself, and all must get the same.
        let is_volatile = |it: &RevisedColumn| matches!(&it.values, Values::Computed(value) if value.volatility() == Volatility::Volatile);
        if self.old.item.is_in_tree() && self.columns.iter().any(is_volatile) {
            return Err(Error::unsupported(
                "filling a column of a partitioned table with volatile values",
            )
            .with_hint("Add it without a default, and then set one and update the rows."));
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
            _ => from.map_or_else(|| Scalar::null(column.ty.clone()), Scalar::Column),
        };
        let row_id = (old.columns.len()..old.arity()).filter(|_| self.key.is_empty());
        Rewrite {
            rows: Relation::Get { collection: old.collection, arity: old.arity() },
            values: self.columns.iter().map(value).chain(row_id.map(Scalar::Column)).collect(),
            key_name: self.key_name.clone(),
        }
    }
}

pub(crate) fn collections_in(plan: &PinnedPlan) -> BTreeSet<CollectionId> {
    plan.relies_on.iter().map(|it| it.collection).chain(plan.inputs()).collect()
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

impl Draft<'_, '_> {
    pub(crate) fn revision(&self, table: &Arc<Object>) -> Result<Revision> {
        let mut keys = self.catalog.unique_keys(table_of(table)?.collection);
        let storing = keys.find(|(_, key)| key.durable.is_none());
        Revision::of(table, storing.map(|(object, _)| object.name.clone()).unwrap_or_default())
    }

    /// The objects whose pinned plans read the table, but for its own indexes.
    pub(crate) fn pinned_readers(&mut self, table: &Object) -> Vec<Arc<Object>> {
        let own = table.item.relation().map(|(collection, _)| collection);
        let (mut readers, mut seen, mut pending) = (Vec::new(), BTreeSet::new(), vec![table.id]);
        while let Some(id) = pending.pop() {
            for dependent in self.dependents(id).into_iter().filter(|it| seen.insert(it.id)) {
                match dependent.item {
                    Item::View(_) => pending.push(dependent.id),
                    _ if dependent.item.plan().is_none() || dependent.item.indexed() == own => {}
                    _ => readers.push(dependent),
                }
            }
        }
        readers
    }

    /// The versions that pinned plans read, unless `new` takes something from one of them.
    fn versions_to_keep(&mut self, old: &Object, new: &Table) -> Result<Vec<FormerVersion>> {
        let mut versions = old.item.versions();
        let mut read = BTreeSet::new();
        for reader in self.pinned_readers(old) {
            let Some(plan) = reader.item.plan() else { continue };
            for reliance in &plan.relies_on {
                if let Some(version) =
                    versions.iter().find(|it| it.collection == reliance.collection)
                    && let Some(loss) = new.takes_away(version, reliance)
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
    pub(crate) fn revise(&mut self, revision: &Revision) -> Result<()> {
        let (id, old) = (revision.old.id, table_of(&revision.old)?);
        let mut table = revision.table(old, CollectionId(self.outer.new_id()))?;
        let former = self.versions_to_keep(&revision.old, &table)?;
        table.layout.iter_mut().for_each(|layout| layout.former.clone_from(&former));
        let attached = self.detach(revision)?;

        let mut object = Object::clone(&*self.get(id)?);
        object.create_sql.clear();
        update_dependencies(&self.catalog, &mut object, table);
        let Object { comments, rights, item, .. } = &mut object;
        rights.columns.retain(|number, _| item.column_index(*number).is_some());
        comments.columns.retain(|number, _| item.column_index(*number).is_some());
        let table = Arc::new(object);
        self.catalog.apply(&Operation::Replace(Arc::clone(&table)))?;
        self.outer.binder.reads.objects.insert(id);
        let rewrite = revision.rewrites(old).then(|| revision.rewrite(old));
        self.steps.push(AlterStep::Revise { table, rewrite });
        if !revision.rewrites(old) {
            for (column, revised) in revision.columns.iter().enumerate() {
                let may_be_null = match revised.from {
                    Some(from) => old.columns[from].nullable,
                    None => matches!(revised.values, Values::Constant(None)),
                };
                if may_be_null && !revised.column.nullable {
                    self.steps.push(AlterStep::RequireValues { table: id, column });
                }
            }
        }
        self.attach(revision, attached)?;
        self.outdate_dependents(&[id])
    }
}
