//! Commits that share one write: each is checked and timed in turn, then all are published.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use freshet_repr::{Result, Time};
use freshet_storage::{Batch, Counters};
use parking_lot::MutexGuard;

use super::Commit;
use super::conflict::conflict;
use super::objects::Effects;
use crate::cluster::News;
use crate::collection::Status;
use crate::snapshot::World;
use crate::{Collection, Coordinator, Understudy};

/// How far ahead an idle clock's lease reaches, in microseconds. A quick restart starts the clock
/// this far in the future, at most.
const LEASE: Time = 500_000;

pub enum Outcome {
    Decided(Result<()>),
    /// Its own thread has to look for conflicts again.
    Undecided(Box<Commit>),
}

pub struct Group<'a> {
    coordinator: &'a Coordinator,
    lease: MutexGuard<'a, Time>,
    batch: Batch<'a>,
    published: Time,
    /// Of the last commit so far.
    time: Time,
    world: Arc<World>,
    news: News,
    /// They must not end before their clusters have heard that they take over.
    understudies: Vec<Arc<Understudy>>,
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
            news: News::default(),
            understudies: Vec::new(),
            dropped: Vec::new(),
        }
    }

    /// A commit that fails here, or is undecided, leaves no trace.
    pub fn add(&mut self, mut commit: Commit) -> Outcome {
        match self.check(&mut commit) {
            Ok(false) => Outcome::Undecided(Box::new(commit)),
            checked => Outcome::Decided(checked.and_then(|_| self.take(commit))),
        }
    }

    /// False if it is undecided.
    fn check(&self, commit: &mut Commit) -> Result<bool> {
        if !commit
            .catalog_reads
            .iter()
            .all(|it| it.agree(commit.snapshot.catalog(), &self.world.catalog))
        {
            return Err(conflict("a concurrent change to the catalog"));
        }
        if commit.views_read.iter().any(|it| it.lineage().redefined_at > commit.snapshot.time()) {
            return Err(conflict("the replacement of a view"));
        }
        crate::connectors::check_unpaused(&self.world.catalog, &commit.steps)?;
        commit.check_remaining(self.published, &self.batch)
    }

    fn take(&mut self, commit: Commit) -> Result<()> {
        let mut time = self.coordinator.clock.next();
        if !commit.operations.is_empty() {
            self.alter_catalog(&commit, time)?;
        }
        for write in commit.writes {
            self.batch.write_table(time, write);
        }
        for step in commit.steps {
            time = self.coordinator.clock.next();
            step.into_iter().for_each(|write| self.batch.write_table(time, write));
        }
        for shard in commit.loaded {
            // It may have been dropped meanwhile.
            if Arc::make_mut(&mut self.world).loading.remove(&shard.id).is_some() {
                self.batch.alter_shard(&shard, Some(time));
            }
        }
        self.understudies.extend(commit.understudies);
        self.time = time;
        Ok(())
    }

    fn alter_catalog(&mut self, commit: &Commit, time: Time) -> Result<()> {
        let mut effects = Effects::of(commit, &self.world, self.coordinator, time)?;
        effects.write(&mut self.batch, time)?;
        self.dropped.extend(effects.dropped);
        self.news.append(effects.news);
        self.world = Arc::new(effects.world);
        Ok(())
    }

    /// Makes the commits durable, and only then lets anybody hear of them.
    pub fn write(mut self) -> Result<()> {
        if self.time == self.published {
            return Ok(());
        }
        let lease = self.time.max(*self.lease);
        self.finish(Some(lease))
    }

    /// Publishes a new time at which nothing happens.
    pub fn tick(mut self) -> Result<()> {
        self.time = self.coordinator.clock.next();
        self.finish((self.time > *self.lease).then_some(self.time + LEASE))
    }

    fn finish(&mut self, new_lease: Option<Time>) -> Result<()> {
        let coordinator = self.coordinator;
        let mut changed = Vec::new();
        if let Some(lease) = new_lease {
            let (next_id, starts) =
                (coordinator.next_id.load(Ordering::Relaxed), coordinator.starts);
            let batch = std::mem::replace(&mut self.batch, coordinator.storage.batch());
            changed = batch.commit(Counters { lease, next_id, starts })?;
            *self.lease = lease;
        }
        let tables: Vec<_> = changed.iter().map(|shard| shard.id).collect();
        // Under one lock, so that a cluster hears of a time before any peek at that time does,
        // and produces nothing for a time that a new snapshot would not have.
        let mut registry = coordinator.registry.lock();
        (registry.time, self.published) = (self.time, self.time);
        let replaced = std::mem::replace(&mut registry.world, Arc::clone(&self.world));
        coordinator.clusters.publish(self.time, &tables, std::mem::take(&mut self.news));
        drop(registry);
        changed.iter().for_each(|shard| shard.announce());
        if !Arc::ptr_eq(&replaced, &self.world) {
            coordinator.connectors.ring();
        }
        self.dropped.iter().for_each(|collection| collection.set_status(Status::Dropped));
        Ok(())
    }
}
