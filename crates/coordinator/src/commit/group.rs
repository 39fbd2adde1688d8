//! Commits that share one write: each is checked and timed in turn, then all are published.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use freshet_repr::{Result, Time};
use freshet_storage::{Batch, Counters};
use parking_lot::MutexGuard;

use super::Commit;
use super::conflict::conflict;
use super::objects::Effects;
use crate::cluster::Message;
use crate::collection::Status;
use crate::snapshot::World;
use crate::{Collection, Coordinator};

/// How far ahead an idle clock's lease reaches, in microseconds. A quick restart starts the clock
/// this far in the future, at most.
const LEASE: Time = 500_000;

pub struct Group<'a> {
    coordinator: &'a Coordinator,
    lease: MutexGuard<'a, Time>,
    batch: Batch<'a>,
    published: Time,
    /// Of the last commit so far.
    time: Time,
    world: Arc<World>,
    messages: Vec<Message>,
    dropped: Vec<Arc<Collection>>,
}

impl<'a> Group<'a> {
    pub fn new(coordinator: &'a Coordinator) -> Group<'a> {
        let lease = coordinator.lease.lock();
        let registry = coordinator.registry.lock();
        Group {
            coordinator,
            lease,
            batch: coordinator.storage.batch(),
            published: registry.time,
            time: registry.time,
            world: Arc::clone(&registry.world),
            messages: Vec::new(),
            dropped: Vec::new(),
        }
    }

    /// A commit that fails here leaves no trace.
    pub fn add(&mut self, mut commit: Commit) -> Result<()> {
        if !commit.catalog_reads.agree(commit.snapshot.catalog(), &self.world.catalog) {
            return Err(conflict("a concurrent change to the catalog"));
        }
        commit.check_remaining(self.published, &self.batch)?;
        let time = self.coordinator.clock.next();
        if !commit.operations.is_empty() {
            self.alter_catalog(&commit, time)?;
        }
        for write in commit.writes {
            self.batch.write_table(time, write);
        }
        self.time = time;
        Ok(())
    }

    fn alter_catalog(&mut self, commit: &Commit, time: Time) -> Result<()> {
        let mut effects = Effects::of(commit, &self.world, &self.coordinator.storage, time)?;
        effects.write(&mut self.batch, time);
        self.dropped.extend(effects.dropped);
        self.messages.extend(effects.messages);
        self.world = Arc::new(effects.world);
        Ok(())
    }

    /// Makes the commits durable, and only then lets anybody hear of them.
    pub fn write(self) -> Result<()> {
        if self.time == self.published {
            return Ok(());
        }
        let lease = self.time.max(*self.lease);
        self.finish(Some(lease))
    }

    /// Publishes a new time at which nothing happens.
    pub fn tick(mut self) -> Result<()> {
        self.time = self.coordinator.clock.next();
        let lease = (self.time > *self.lease).then_some(self.time + LEASE);
        self.finish(lease)
    }

    fn finish(mut self, new_lease: Option<Time>) -> Result<()> {
        let coordinator = self.coordinator;
        let mut changed = Vec::new();
        if let Some(lease) = new_lease {
            let next_id = coordinator.next_id.load(Ordering::Relaxed);
            changed = self.batch.commit(Counters { lease, next_id, starts: coordinator.starts })?;
            *self.lease = lease;
        }
        // Under one lock, so that the cluster hears of a time before any peek at that time does,
        // and produces nothing for a time that a new snapshot would not have.
        let mut registry = coordinator.registry.lock();
        registry.time = self.time;
        let _replaced = std::mem::replace(&mut registry.world, self.world);
        coordinator.cluster.publish(self.time, changed.iter().map(|shard| shard.id), self.messages);
        drop(registry);
        changed.iter().for_each(|shard| shard.announce());
        self.dropped.iter().for_each(|collection| collection.set_status(Status::Dropped));
        Ok(())
    }
}
