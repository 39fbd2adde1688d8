//! Reading the keys and indexes of tables and materialized views by range.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use freshet_catalog::partition::places_in;
use freshet_catalog::{Catalog, Item, Object};
use freshet_plan::index::{IndexKind, IndexLayout, Search};
use freshet_query::{Filter, Rows};
use freshet_repr::{Arena, CollectionId, Datum, Error, Result, Time, codec, error};
use freshet_storage::Shard;
use freshet_table::index::{Index, IndexReader, IndexedPart, repeated_entry};
use freshet_table::{ReadRanges, StatementContext, leaves_of, leaves_passing};

use super::SessionContext;
use super::read::{Reader, Wanted};

/// An index that one operator searches, perhaps once for each row of a join.
struct OpenIndex {
    reader: Rc<Reader>,
    collection: CollectionId,
    index: Rc<IndexReader>,
    layout: Arc<IndexLayout>,
    filter: Rc<Filter>,
    /// `None` for a view, whose read is noted when it is opened.
    table: Option<Arc<Shard>>,
    /// `None` inside if all rows that pass the filter count as read.
    ranges: OnceCell<Option<Arc<ReadRanges>>>,
}

impl OpenIndex {
    fn note(&self, search: &Search) -> Option<Arc<ReadRanges>> {
        let (reader, table) = (&self.reader, self.table.as_ref()?);
        if !search.is_narrower_than_filter || self.layout.kind == IndexKind::Inverted {
            reader.note_table(table, Wanted::passing(&self.filter));
            return None;
        }
        let (condition, mut reads) = (reader.condition(&self.filter), reader.reads.borrow_mut());
        reads.table(table, reader.snapshot.time()).selections.add_within(&self.layout, condition)
    }
}

impl freshet_query::IndexReader for OpenIndex {
    fn rows(&self, search: Search) -> Result<Rows> {
        let ranges = self.ranges.get_or_init(|| self.note(&search));
        let (mut scan, reader) =
            (Some(self.index.search(search, ranges.as_ref())), Rc::clone(&self.reader));
        let rows = Box::new(std::iter::from_fn(move || {
            let next = scan.as_mut()?.next_row();
            let next = next.and_then(|row| reader.snapshot.check().map(|()| row)).transpose();
            scan.take_if(|_| !matches!(next, Some(Ok(_))));
            next
        }));
        self.reader.with_flowing_columns(self.collection, rows)
    }
}

impl Reader {
    fn indexes_of(&self, collection: CollectionId) -> impl Iterator<Item = (&Object, &Index)> {
        let objects = self.private.catalog.indexing(collection);
        objects.filter_map(|object| Some((&**object, &**self.private.indexes.get(&object.id)?)))
    }

    /// Those whose expressions mean the same as in this session's queries.
    pub(super) fn searchable_indexes(&self, collection: CollectionId) -> Vec<freshet_query::Index> {
        let is_usable = |(_, Index { layout, .. }): &(&Object, &Index)| {
            self.session_context.methods.indexes
                && self.means_the_same(layout.scalars(), layout.context.time_zone.name())
        };
        let describe = |(object, index): (&Object, &Index)| freshet_query::Index {
            id: object.id,
            name: object.name.clone(),
            layout: Arc::clone(&index.layout),
        };
        self.indexes_of(collection).filter(is_usable).map(describe).collect()
    }

    pub(super) fn open(
        &self,
        collection: CollectionId,
        index: &freshet_query::Index,
        filter: &Rc<Filter>,
    ) -> Result<Option<Rc<dyn freshet_query::IndexReader>>> {
        let (relation, interrupt) = (self.object(collection)?, &self.session_context.interrupt);
        let index = self
            .private
            .indexes
            .get(&index.id)
            .ok_or_else(|| Error::internal("an index has gone"))?;
        let (shard, parts, arity) = if let Item::Table(table) = &relation.item {
            let shard = Arc::clone(self.tables().shard(table.durable.shard)?);
            let parts = self.table_parts((relation, &shard), index, filter)?;
            (shard, parts, table.arity())
        } else {
            let view = self.stored_view(collection, Wanted::passing(filter))?;
            let Some((view, stored)) = view.zip(index.stored.as_ref()) else { return Ok(None) };
            self.check_for_errors(&view)?;
            let part = IndexedPart::committed(stored, self.time, &*self.coordinator, interrupt)?;
            let part = part.and_then(|part| part.with_changes(&index.layout, &view.effect));
            (Arc::clone(view.shard), part.map(|part| vec![part]), relation.item.columns().len())
        };
        let Some(parts) = parts else { return Ok(None) };
        let (layout, table) =
            (Arc::clone(&index.layout), (!shard.is_view()).then(|| Arc::clone(&shard)));
        let index = IndexReader::new(
            (Arc::clone(&layout), arity),
            parts,
            (shard, self.time),
            interrupt.clone(),
        );
        let (reader, filter) = (self.shared(), Rc::clone(filter));
        Ok(Some(Rc::new(OpenIndex {
            reader,
            collection,
            index,
            layout,
            filter,
            table,
            ranges: OnceCell::new(),
        })))
    }

    fn table_parts(
        &self,
        (table, shard): (&Object, &Shard),
        index: &Index,
        filter: &Filter,
    ) -> Result<Option<Vec<IndexedPart>>> {
        let (catalog, tables) = (&self.private.catalog, self.tables());
        let part = |leaf, Index { layout, stored }: &Index| {
            let (server, interrupt) = (&*self.coordinator, &self.session_context.interrupt);
            tables.indexed_part((table, leaf), (layout, stored.as_ref()), server, interrupt)
        };
        if table.item.partitioning().is_none() {
            return Ok(part(table, index)?.map(|part| vec![part]));
        }
        if self.holds.is_some() {
            let then = BTreeSet::from_iter(shard.members_at(self.time).iter().map(|it| it.id));
            let leaves = leaves_of(catalog, table).into_iter();
            if then != leaves.filter_map(|leaf| Some(leaf.item.durable()?.shard)).collect() {
                return Ok(None);
            }
        }
        let leaf_part = |leaf| {
            let places = places_in(leaf, table);
            // The row id comes last in both.
            let wanted =
                index.layout.permuted(|column| places.get(column).copied().unwrap_or(column));
            let mut own = leaf.item.relation().into_iter().flat_map(|(id, _)| self.indexes_of(id));
            own.find(|(_, it)| it.layout.is_like(&wanted))
                .map_or(Ok(None), |(_, it)| part(leaf, it))
        };
        leaves_passing(catalog, table, self.condition(filter)).into_iter().map(leaf_part).collect()
    }

    /// Reads of a materialized view fail while two of its rows have the same key in a unique index.
    pub(super) fn check_unique_indexes(&self, view: CollectionId) -> Result<()> {
        for (object, Index { layout, stored }) in self.indexes_of(view) {
            let (IndexKind::Unique { .. }, Some(stored)) = (layout.kind, stored) else { continue };
            stored.catch_up(self.time, &*self.coordinator, &self.session_context.interrupt)?;
            let Some(entries) = stored.entries().filter(|it| it.may_have_errors()) else {
                continue;
            };
            // It has nothing to say of the times before it was built.
            let hold = entries.hold_earliest(self.time);
            if hold.time() == self.time {
                let (catalog, at) = (&self.private.catalog, (&entries, self.time));
                check_unique(catalog, (object, layout), at, &self.session_context, false)?;
            }
        }
        Ok(())
    }
}

/// Fails with the values of a key that repeats.
pub(super) fn check_unique(
    catalog: &Catalog,
    (index, layout): (&Object, &IndexLayout),
    (entries, time): (&Arc<Shard>, Time),
    session_context: &SessionContext,
    is_new: bool,
) -> Result<()> {
    let (Some(entry), Some(view)) =
        (repeated_entry(entries, time)?, catalog.stored_relation_of(index))
    else {
        return Ok(());
    };
    let (arena, mut row) = (Arena::new(), vec![Datum::Null; layout.width()]);
    layout.stored.iter().zip(entry.iter()).for_each(|(column, value)| row[*column] = value);
    let (mut names, mut values) = (Vec::new(), Vec::new());
    for part in &layout.parts[..layout.declared] {
        let Some(column) = session_context.describe_part(catalog, view, &part.value) else {
            continue;
        };
        values.push(match part.value.eval(&row, &arena, &layout.context)? {
            Datum::Null => "null".to_owned(),
            value => {
                let mut text = String::new();
                codec::write_text(value, &column.ty, &&*session_context.context, &mut text)
                    .map(|()| text)?
            }
        });
        names.push(column.name);
    }
    let name = &index.name;
    let mut error = match is_new {
        true => error!(UNIQUE_VIOLATION, "could not create unique index \"{name}\""),
        false => error!(
            UNIQUE_VIOLATION,
            "materialized view \"{}\" violates its unique index \"{name}\"", view.name
        )
        .with_hint("Correct the rows that it is made from, or drop the index."),
    };
    (error.table, error.constraint) = (Some(view.name.clone()), Some(name.clone()));
    error.schema = catalog.schema_of(view).map(|schema| schema.name.clone());
    Err(error.with_detail(format!(
        "Key ({})=({}) is duplicated.",
        names.join(", "),
        values.join(", ")
    )))
}
