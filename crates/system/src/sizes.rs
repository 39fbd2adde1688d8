//! The sizes of relations: estimates of their committed rows, before compression.

use std::sync::Arc;

use freshet_catalog::{Contents, Item, Object};
use freshet_expr::RelationSize;
use freshet_repr::ObjectId;
use freshet_storage::{ReadAt, Shard};

use crate::SessionCatalog;

const PAGE_BYTES: i64 = 8192;

impl SessionCatalog {
    pub(crate) fn size_of(&self, relation: &Object) -> RelationSize {
        let indexes = self.indexes_of(relation).map(|index| self.own_size(index.object)).sum();
        RelationSize { own: self.own_size(relation), indexes }
    }

    pub(crate) fn size_of_database(&self, database: ObjectId) -> i64 {
        self.catalog.objects_in(database).map(|object| self.stored_size(object)).sum()
    }

    pub(crate) fn rows_of(&self, object: &Object) -> Option<u64> {
        let entries = self.stored_index(object).and_then(|index| index.entries());
        let relation = || self.catalog.stored_relation_of(object).unwrap_or(object).item.durable();
        entries.map(|it| it.row_count()).or_else(|| self.present().rows(relation()?.shard))
    }

    /// From the widths in its statistics, since `pg_class` is read too often to look at rows.
    pub(crate) fn pages_of(&self, object: &Object) -> i32 {
        let collection = object.item.relation().and_then(|(id, _)| self.present().collection(id));
        let bytes =
            collection.and_then(|it| Some(it.sampled_row_width()? * it.shard.row_count() as f64));
        (bytes.unwrap_or(0.0) / PAGE_BYTES as f64).ceil() as i32
    }

    fn own_size(&self, object: &Object) -> i64 {
        let arranged = || {
            let Item::Index(index) = &object.item else { return None };
            let (_, status) =
                self.clusters().ok()?.iter().find(|(it, _)| it.id.0 == index.cluster.0)?;
            let dataflows = &status.as_ref()?.dataflows;
            let place = dataflows.binary_search_by_key(&object.id, |status| status.id).ok()?;
            Some(dataflows[place].footprint.bytes as i64)
        };
        self.stored_size(object) + arranged().unwrap_or(0)
    }

    fn stored_size(&self, object: &Object) -> i64 {
        let own = object.item.durable().and_then(|it| self.present().shard(it.shard));
        let entries = self.stored_index(object).and_then(|index| index.entries());
        own.into_iter().chain(&entries).filter_map(|shard| self.shard_size(shard)).sum()
    }

    /// Takes the first rows to be typical.
    fn shard_size(&self, shard: &Arc<Shard>) -> Option<i64> {
        let hold = shard.hold_earliest(self.present().time());
        let sample = shard.scan(ReadAt::committed(hold.time())).next_chunk(|_| false).ok()??;
        let bytes: usize = sample.iter().map(|update| update.row.bytes().len()).sum();
        (bytes as u64 * shard.row_count()).checked_div(sample.len() as u64).map(|size| size as i64)
    }
}
