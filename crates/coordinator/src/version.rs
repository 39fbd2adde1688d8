//! The versions of a table at run time. A subscription goes on reading the one that it began with.

use std::sync::Arc;

use freshet_catalog::{FormerVersion, Item, Layout, Object, Slot, reads_alike};
use freshet_plan::physical::Reliance;
use freshet_repr::{Column, Time};
use freshet_storage::{Descriptor, RowLayout, Shard, ShardKind};

use crate::{Collection, Snapshot};

/// The version that took the place of a relation's collection.
pub struct Succession {
    pub time: Time,
    pub relation: Arc<Object>,
    pub collection: Arc<Collection>,
}

pub fn row_layout(layout: &Layout, slots: &[Slot]) -> RowLayout {
    let Layout { places, generation, has_leftovers, .. } = *layout;
    let columns = slots.iter().map(|slot| (slot.place, slot.missing.clone())).collect();
    RowLayout { columns, places, generation, has_leftovers }
}

pub fn type_oids(columns: &[Column]) -> Vec<u32> {
    columns.iter().map(|column| column.ty.oid()).collect()
}

/// A handle on the `shard` of `item` that dataflows can read. Nothing looks up a key in it.
pub fn former_shard(shard: &Arc<Shard>, item: &Item, version: &FormerVersion) -> Arc<Shard> {
    let (kind, layout) = match item {
        Item::Table(table) => {
            let layout = table.layout.as_ref().map(|layout| row_layout(layout, &version.slots));
            (ShardKind::Table { key: Vec::new() }, layout)
        }
        _ => (ShardKind::View, None),
    };
    shard.version(Descriptor {
        kind,
        types: type_oids(&version.columns),
        retain_history: 0,
        layout,
    })
}

/// Looks out for an `ALTER TABLE` that takes away what a reader relies on. The catalog does not
/// know of such a reader, so the statement cannot be refused for its sake.
pub struct Watch {
    version: FormerVersion,
    reliance: Reliance,
    /// The newest version that is known to serve.
    collection: Arc<Collection>,
}

impl Snapshot {
    /// `None` for what has no shard.
    pub fn watch(&self, reliance: Reliance) -> Option<Watch> {
        let version = self.catalog().owner_of(reliance.collection)?.item.versions().pop()?;
        let collection = Arc::clone(self.collection(reliance.collection)?);
        Some(Watch { version, reliance, collection })
    }
}

impl Watch {
    /// The first time at which the relation no longer serves.
    pub fn end(&mut self) -> Option<Time> {
        loop {
            let Succession { time, relation, collection } = self.collection.succession.get()?;
            let is_lost = if let Item::Table(table) = &relation.item {
                table.takes_away(&self.version, &self.reliance).is_some()
            } else {
                let (then, now) = (&self.version.columns, relation.item.stored_columns());
                !self.reliance.columns.iter().all(|at| reads_alike(&then[*at], &now[*at]))
            };
            if is_lost {
                return Some(*time);
            }
            self.collection = Arc::clone(collection);
        }
    }
}
