//! The shards that a transaction concerns, as far as others need to know.

use std::collections::BTreeSet;

use freshet_catalog::{Catalog, CatalogReads, builtin};
use freshet_coordinator::{Footprint, Lineage};
use freshet_repr::ShardId;

use super::{Reads, Transaction};

impl Transaction {
    /// Adds all that another commit would have to change in order to make this one lose.
    pub fn add_to_footprint(&self, footprint: &mut Footprint) {
        footprint.shards.extend(self.private.writes.shards());
        for Reads { tables, views } in self.all_reads() {
            let (reads, beneath_views) =
                (tables.borrow(), Lineage::of(&views.borrow().maintained()).bases);
            footprint
                .shards
                .extend(reads.tables.keys().copied().chain(beneath_views.iter().map(|it| it.id)));
            footprint.has_catalog |= reads.of_catalog().any(CatalogReads::has_listings);
        }
    }

    /// For one that runs no further statement: gives up the history that those so far cannot need.
    pub fn release_unneeded_history(&self) {
        if !self.has_written() {
            self.has_only_to_read.set(true);
            let beneath =
                |it: &Reads| shards_beneath(self.catalog(), it.tables.borrow().of_catalog());
            self.snapshot.keep_only(self.all_reads().flat_map(beneath));
        }
    }
}

/// A view that is dropped meanwhile is computed from its inputs, so they count too.
fn shards_beneath<'a>(
    catalog: &Catalog,
    reads: impl Iterator<Item = &'a CatalogReads>,
) -> BTreeSet<ShardId> {
    let mut pending = Vec::new();
    for CatalogReads { names, objects, .. } in reads {
        pending.extend(names.iter().filter_map(|name| catalog.find(name)));
        pending.extend(objects.iter().filter_map(|id| catalog.get(*id)));
    }
    let (mut seen, mut shards) = (BTreeSet::new(), BTreeSet::from([builtin::LEDGER]));
    while let Some(object) = pending.pop() {
        let Some((collection, _)) = object.item.relation().filter(|_| seen.insert(object.id))
        else {
            continue;
        };
        let keys = catalog.unique_keys(collection).map(|(_, key)| key.durable);
        shards.extend(keys.chain([object.item.durable()]).flatten().map(|durable| durable.shard));
        pending.extend(catalog.partitions(object.id));
        if object.item.view().is_some() {
            pending.extend(object.depends_on.iter().filter_map(|id| catalog.get(*id)));
        }
    }
    shards
}
