//! The server, as sources and sinks see it.

use std::sync::Arc;

use freshet_catalog::{SealingKey, builtin};
use freshet_connectors::Host;
use freshet_repr::{Error, Interrupt, Result, Time};
use freshet_storage::{Shard, Storage, TableWrite};
use freshet_table::{Committer, IndexedShard, Server};

use super::pause::owner_of;
use crate::{Commit, Coordinator};

pub struct Gateway {
    coordinator: Arc<Coordinator>,
    ledger: IndexedShard,
    sealing_key: SealingKey,
}

impl Gateway {
    pub fn new(coordinator: &Arc<Coordinator>) -> Result<Gateway> {
        let ledger = IndexedShard::plain(coordinator.registry.lock().world.shard(builtin::LEDGER)?);
        let sealing_key = coordinator.catalog().sealing_key()?.clone();
        Ok(Gateway { coordinator: Arc::clone(coordinator), ledger, sealing_key })
    }
}

impl Committer for Gateway {
    fn ledger(&self) -> &IndexedShard {
        &self.ledger
    }

    fn commit(&self, steps: Vec<Vec<TableWrite>>, loaded: Vec<Arc<Shard>>) -> Result<()> {
        let commit =
            Commit { steps, loaded, ..Commit::nothing(Arc::new(self.coordinator.snapshot())) };
        self.coordinator.commit(commit, &Interrupt::default())
    }
}

impl Server for Gateway {
    fn storage(&self) -> &Storage {
        &self.coordinator.storage
    }

    fn new_stamp(&self) -> Time {
        self.coordinator.new_stamp()
    }

    fn new_row_id(&self) -> Result<i64> {
        self.coordinator.new_row_id()
    }
}

impl Host for Gateway {
    fn sealing_key(&self) -> &SealingKey {
        &self.sealing_key
    }

    fn set_failure(&self, owner: u64, cause: Error) {
        self.coordinator.connectors.change_failures(|failures| _ = failures.insert(owner, cause));
    }

    fn failure(&self, owner: u64) -> Option<Error> {
        self.coordinator.connectors.failure(owner)
    }

    fn is_paused(&self, owner: u64) -> bool {
        let catalog = self.coordinator.catalog();
        catalog.paused().any(|object| owner_of(&catalog, object) == owner)
    }

    fn set_stalled(&self, owner: u64, since: Option<Time>) {
        self.coordinator.connectors.change_stalls(|stalls| match since {
            Some(since) => _ = stalls.insert(owner, since),
            None => _ = stalls.remove(&owner),
        });
    }
}
