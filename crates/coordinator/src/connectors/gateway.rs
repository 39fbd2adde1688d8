//! The server, as sources and sinks see it.

use std::sync::Arc;

use freshet_catalog::source::{Offer, Revising, SchemaChange};
use freshet_catalog::{SealingKey, builtin};
use freshet_connectors::{Host, Ingestion, Revision, SourceTable};
use freshet_repr::{Error, Result, Time};
use freshet_storage::{Shard, Storage, TableWrite};
use freshet_table::{Committer, IndexedShard, Server, conflict};
use parking_lot::Mutex;

use super::pause::owner_of;
use super::specs;
use crate::{Commit, Coordinator, descriptor};

pub struct Gateway {
    coordinator: Arc<Coordinator>,
    ledger: IndexedShard,
    sealing_key: SealingKey,
    /// A change of the catalog that the next commit makes too.
    pending: Mutex<Option<Commit>>,
}

impl Gateway {
    pub fn new(coordinator: &Arc<Coordinator>) -> Result<Gateway> {
        let ledger = IndexedShard::plain(coordinator.registry.lock().world.shard(builtin::LEDGER)?);
        let sealing_key = coordinator.catalog().sealing_key()?.clone();
        Ok(Gateway {
            coordinator: Arc::clone(coordinator),
            ledger,
            sealing_key,
            pending: Mutex::default(),
        })
    }
}

impl Committer for Gateway {
    fn ledger(&self) -> &IndexedShard {
        &self.ledger
    }

    fn commit(&self, steps: Vec<Vec<TableWrite>>, loaded: Vec<Arc<Shard>>) -> Result<()> {
        let commit = match self.pending.lock().take() {
            Some(pending) => pending,
            None if steps.is_empty() && loaded.is_empty() => return Ok(()),
            None => Commit::nothing(Arc::new(self.coordinator.snapshot())),
        };
        self.coordinator
            .commit(Commit { steps, loaded, ..commit }, &self.coordinator.connectors.stopping)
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

    fn clear_failure(&self, owner: u64) {
        self.coordinator.connectors.change_failures(|failures| _ = failures.remove(&owner));
    }

    fn ingestion(&self, owner: u64) -> Result<Option<Ingestion>> {
        let (time, world) = self.coordinator.newest_world();
        let source = world.catalog.connectors().find(|it| owner_of(&world.catalog, it) == owner);
        source.map_or(Ok(None), |source| specs::ingestion(&world, time, source))
    }

    fn revise(&self, table: &SourceTable, offer: &Offer, revising: Revising) -> Result<Revision> {
        let (coordinator, snapshot) = (&self.coordinator, Arc::new(self.coordinator.snapshot()));
        // The rows may take long to copy.
        snapshot.keep_only(std::iter::empty());
        let (mut catalog, changed) =
            (snapshot.catalog().clone(), || conflict("a change of the table"));
        let before = catalog.owner_of(table.collection).cloned().ok_or_else(changed)?;
        let SchemaChange { operations, reads, notices } =
            (coordinator.connectors.reviser)(coordinator, &catalog, &before, offer, revising)?;
        operations.iter().try_for_each(|operation| catalog.apply(operation))?;
        let after = catalog.get(before.id).ok_or_else(changed)?;
        let mut shard = Arc::clone(&table.shard);
        if after.item.relation().is_some_and(|(collection, _)| collection != table.collection) {
            shard = shard.version(descriptor(&after.item));
        }
        let table = specs::source_table(&catalog, after, |_| Ok(Arc::clone(&shard)))?
            .ok_or_else(changed)?;
        let (catalog_reads, shards) = (vec![reads], [(shard.id, shard)].into());
        let commit = Commit { catalog_reads, operations, shards, ..Commit::nothing(snapshot) };
        let pending = Mutex::new(Some(commit).filter(|it| !it.operations.is_empty()));
        Ok(Revision {
            table,
            notices,
            committer: Box::new(Gateway { pending, ..Gateway::new(coordinator)? }),
        })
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
