//! The sizes of relations: estimates of their committed rows, before compression.

use freshet_catalog::{Item, Object};
use freshet_expr::RelationSize;
use freshet_repr::{ObjectId, ShardId};
use freshet_storage::ReadAt;

use crate::SessionCatalog;

impl SessionCatalog {
    pub(crate) fn size_of(&self, relation: &Object) -> RelationSize {
        let indexes = self.indexes_of(relation).map(|index| self.own_size(index.object)).sum();
        RelationSize { own: self.own_size(relation), indexes }
    }

    pub(crate) fn size_of_database(&self, database: ObjectId) -> i64 {
        let stored = self.catalog.objects_in(database).filter_map(|object| object.item.durable());
        stored.filter_map(|durable| self.shard_size(durable.shard)).sum()
    }

    fn own_size(&self, object: &Object) -> i64 {
        let size = match &object.item {
            Item::Index(index) => self.clusters().ok().and_then(|clusters| {
                let (_, status) = clusters.iter().find(|(it, _)| it.id.0 == index.cluster.0)?;
                let dataflows = &status.as_ref()?.dataflows;
                let place = dataflows.binary_search_by_key(&object.id, |status| status.id).ok()?;
                Some(dataflows[place].footprint.bytes as i64)
            }),
            item => item.durable().and_then(|durable| self.shard_size(durable.shard)),
        };
        size.unwrap_or(0)
    }

    /// Takes the first rows to be typical.
    fn shard_size(&self, shard: ShardId) -> Option<i64> {
        let snapshot = self.coordinator.snapshot();
        let shard = snapshot.shard(shard)?;
        let sample =
            shard.scan(ReadAt::committed(snapshot.time())).next_chunk(|_| false).ok()??;
        let bytes: usize = sample.iter().map(|update| update.row.bytes().len()).sum();
        (bytes as u64 * shard.row_count()).checked_div(sample.len() as u64).map(|size| size as i64)
    }
}
