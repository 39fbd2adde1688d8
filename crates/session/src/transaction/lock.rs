//! What locks mean for a transaction that never waits for a row.

use std::sync::Arc;

use freshet_coordinator::Lineage;
use freshet_repr::CollectionId;

use super::Transaction;

impl Transaction {
    /// `LOCK`: the commit fails if another one has changed these collections since the snapshot.
    pub fn lock(&self, collections: &[CollectionId]) {
        let found = collections.iter().filter_map(|id| self.snapshot.collection(*id));
        for table in &Lineage::of(found).bases {
            self.reads.borrow_mut().table(table, self.time()).add_everything();
        }
    }

    /// Only for a transaction that has read no rows. Returns whether it has a new snapshot.
    pub fn renew_snapshot(&mut self) -> bool {
        let snapshot = self.coordinator.snapshot();
        let renews = !self.has_written()
            && self
                .reads
                .borrow()
                .of_catalog()
                .all(|it| it.agree(self.snapshot.catalog(), snapshot.catalog()));
        if renews {
            self.private.writes.forget_shards();
            self.private.catalog = snapshot.catalog().clone();
            self.snapshot = Arc::new(snapshot);
        }
        renews
    }
}
