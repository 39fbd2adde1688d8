//! The ordered entries of indexes on tables and materialized views.
//!
//! They are made from the log of their relation, so no writer waits for them and a crash cannot part
//! them from their rows. Take `CREATE INDEX ON orders (at)`:
//!
//! 1. `build` scans `orders` at one time, sorts the entries, and loads them into a new shard.
//! 2. An order is inserted. Whoever comes first, the indexer or a reader, has `stored` replay that
//!    commit, so that the shard has the entry at the commit's time.
//! 3. A `reader` merges a range of the shard with what its own transaction has written, and fetches the
//!    rows of the entries.

mod build;
pub(crate) mod cursor;
mod inverted;
mod reader;
mod stored;
mod uniqueness;

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Weak};

use freshet_catalog::{Catalog, Item, Object};
use freshet_plan::index::{IndexKind, IndexLayout};
use freshet_repr::{Error, ObjectId, Result};
use freshet_storage::Shard;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

pub use self::build::BuildProgress;
pub(crate) use self::build::index_stage;
pub use self::reader::{IndexReader, IndexScan, IndexedPart};
pub use self::stored::StoredIndex;
pub use self::uniqueness::repeated_entry;

/// Raise it when entries change their form or their order, so that all are made again.
const ENTRY_VERSION: u8 = 1;

/// A digest of all that an index's entries depend on. Indexes with the same one share them.
pub type Label = [u8; 32];

/// An index or key of a table or materialized view.
pub struct Index {
    pub layout: Arc<IndexLayout>,
    /// `None` for a primary key, which is its table, and on a partitioned table, whose leaves have theirs.
    pub stored: Option<Arc<StoredIndex>>,
}

/// The entries that some catalog, committed or not, has a use for.
#[derive(Default)]
pub struct IndexRegistry(Mutex<HashMap<Label, Weak<StoredIndex>>>);

/// By the id of their objects.
pub type Indexes = imbl::OrdMap<ObjectId, Arc<Index>>;

impl IndexRegistry {
    /// Makes `indexes` those of `catalog`, in which these objects have come, gone or changed. Returns
    /// the indexes that have other entries than before.
    pub fn refresh(
        &self,
        indexes: &mut Indexes,
        (catalog, changed): (&Catalog, impl Iterator<Item = ObjectId>),
        shard: impl Fn(&Item) -> Option<Arc<Shard>>,
    ) -> Result<Vec<ObjectId>> {
        let (mut ids, mut fresh) = (BTreeSet::new(), Vec::new());
        for id in changed {
            let relation = catalog.get(id).and_then(|object| object.item.relation());
            ids.extend(
                relation.into_iter().flat_map(|(on, _)| catalog.indexing(on)).map(|it| it.id),
            );
            ids.insert(id);
        }
        let label = |index: &Index| index.stored.as_ref().map(|stored| stored.label);
        for id in ids {
            let index = catalog.get(id).map_or(Ok(None), |it| self.open(catalog, it, &shard))?;
            let before = indexes.remove(&id);
            if let Some(index) = index {
                fresh.extend((label(&index) != before.as_deref().and_then(label)).then_some(id));
                indexes.insert(id, index);
            }
        }
        Ok(fresh)
    }

    /// `None` unless `object` is an index or key of a relation for which there is a `shard`.
    fn open(
        &self,
        catalog: &Catalog,
        object: &Object,
        shard: impl Fn(&Item) -> Option<Arc<Shard>>,
    ) -> Result<Option<Arc<Index>>> {
        let found = catalog.layout_of(object)?.zip(catalog.stored_relation_of(object));
        let Some((layout, relation)) = found else { return Ok(None) };
        let layout = Arc::new(layout);
        if layout.kind == IndexKind::Primary || relation.item.partitioning().is_some() {
            return Ok(Some(Arc::new(Index { layout, stored: None })));
        }
        let Some(base) = shard(&relation.item) else {
            return Ok(None);
        };
        let (label, mut all) = (label(&layout, relation, &base)?, self.0.lock());
        let stored = all.get(&label).and_then(Weak::upgrade).unwrap_or_else(|| {
            if all.len() == all.capacity() {
                all.retain(|_, stored| stored.strong_count() > 0);
            }
            let stored = Arc::new(StoredIndex::new(label, Arc::clone(&layout), base));
            all.insert(label, Arc::downgrade(&stored));
            stored
        });
        Ok(Some(Arc::new(Index { layout, stored: Some(stored) })))
    }
}

/// It names columns by their places, so it outlasts a change to the table's other columns.
fn label(layout: &IndexLayout, relation: &Object, base: &Shard) -> Result<Label> {
    let table = relation.item.table().map(|table| table.full_layout());
    let slot = |column: usize| table.as_ref().map(|table| &table.slots[column]);
    let (columns, mut read) = (relation.item.stored_columns(), layout.stored.clone());
    read.extend(layout.scalars().flat_map(|scalar| scalar.support()));
    let read = read.iter().map(|at| (columns[*at].ty.oid(), slot(*at).map(|it| &it.missing)));
    let placed = layout.permuted(|column| slot(column).map_or(column, |slot| slot.place));
    let IndexLayout { kind, parts, declared, row_key, stored, predicate, context } = &placed;
    let generation = table.as_ref().map(|table| table.generation);
    let all = (
        (ENTRY_VERSION, base.id, generation, base.retained_history(), Vec::from_iter(read)),
        (kind, parts, declared, row_key, stored, predicate, context.time_zone.name()),
    );

    let mut text = serde_json::to_string(&all).map_err(Error::internal)?;
    if layout.scalars().any(|it| it.contains(|node| node.as_collated().is_some())) {
        text += freshet_repr::collator::VERSION;
    }
    Ok(Sha256::digest(text).into())
}
