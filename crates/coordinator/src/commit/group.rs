//! Commits that share one write: each is decided and applied in turn, then all are published.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use freshet_repr::{Result, Time};
use freshet_storage::Counters;
use freshet_table::conflict;
use freshet_table::locks::{Offers, Owner};
use parking_lot::MutexGuard;

use super::Commit;
use super::apply::NextState;
use super::record::Prepared;
use crate::Coordinator;
use crate::collection::Status;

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
    published: Time,
    next: NextState<'a>,
    prepared: Vec<Prepared>,
    offers: Vec<(Owner, Time, Offers)>,
    has_only_rows: bool,
}

impl<'a> Group<'a> {
    pub fn new(coordinator: &'a Coordinator) -> Group<'a> {
        let lease = coordinator.lease.lock();
        let registry = coordinator.registry.lock();
        let next = NextState::new(coordinator, registry.time, Arc::clone(&registry.world));
        Group {
            coordinator,
            lease,
            published: registry.time,
            next,
            prepared: Vec::new(),
            offers: Vec::new(),
            has_only_rows: true,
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
        let catalog = &self.next.world.catalog;
        let raced = || conflict("a concurrent change to the catalog");
        let (before, (queried, locked)) = (commit.snapshot.catalog(), &commit.queried);
        if !commit.catalog_reads.iter().all(|it| it.agree(before, catalog))
            || !queried.iter().all(|it| it.agree_but_for(locked, before, catalog))
        {
            return Err(raced());
        }
        if !commit.operations.is_empty() && !catalog.is_same(commit.snapshot.catalog()) {
            let mut trial = catalog.clone();
            let applied = commit.operations.iter().try_for_each(|it| trial.apply(it));
            applied.map_err(|cause| raced().with_detail(cause.to_string()))?;
        }
        if commit.views_read.iter().any(|it| it.lineage().redefined_at > commit.snapshot.time()) {
            return Err(conflict("the replacement of a view"));
        }
        crate::connectors::check_unpaused(catalog, &commit.steps)?;
        commit.check_remaining(self.published, &self.next.batch)
    }

    fn take(&mut self, mut commit: Commit) -> Result<()> {
        self.has_only_rows &= commit.operations.is_empty();
        let (owner, offers) = (commit.owner, std::mem::take(&mut commit.offers));
        let (records, prepared) = commit.decide(&self.coordinator.clock);
        records.into_iter().try_for_each(|record| self.next.apply(record, &prepared))?;
        self.prepared.push(prepared);
        self.offers.push((owner, self.next.time, offers));
        Ok(())
    }

    /// Makes the commits durable, and only then lets anybody hear of them.
    pub fn write(mut self) -> Result<()> {
        if self.next.time == self.published {
            return Ok(());
        }
        // Dataflows that somebody reads work during the sync, and hold back what they find.
        let clusters = &self.coordinator.clusters;
        if clusters.has_readers()
            && self.has_only_rows
            && let Some(tables) = self.next.batch.preview()
        {
            clusters.preview(self.next.time, &tables);
        }
        if self.has_only_rows {
            self.coordinator.locks.offer(self.offers.drain(..));
        }
        let lease = self.next.time.max(*self.lease);
        self.finish(Some(lease))
    }

    /// Publishes a new time at which nothing happens.
    pub fn tick(mut self) -> Result<()> {
        // It would pass the times of commits that have failed, and which dataflows may have seen.
        self.coordinator.storage.failure().cloned().map_or(Ok(()), Err)?;
        self.next.time = self.coordinator.clock.next();
        self.finish((self.next.time > *self.lease).then_some(self.next.time + LEASE))
    }

    fn finish(&mut self, new_lease: Option<Time>) -> Result<()> {
        let coordinator = self.coordinator;
        let mut changed = Vec::new();
        if let Some(lease) = new_lease {
            let (next_id, starts) =
                (coordinator.next_id.load(Ordering::Relaxed), coordinator.starts);
            let batch = std::mem::replace(&mut self.next.batch, coordinator.storage.batch());
            changed = batch.commit(Counters { lease, next_id, starts })?;
            *self.lease = lease;
        }
        let tables: Vec<_> = changed.iter().map(|shard| shard.id).collect();
        // Under one lock, so that a cluster hears of a time before any peek at that time does,
        // and produces nothing for a time that a new snapshot would not have.
        let mut registry = coordinator.registry.lock();
        if !Arc::ptr_eq(&registry.world, &self.next.world) {
            std::mem::take(&mut registry.world_end).get_or_init(|| self.published + 1);
        }
        (registry.time, self.published) = (self.next.time, self.next.time);
        let replaced = std::mem::replace(&mut registry.world, Arc::clone(&self.next.world));
        coordinator.clusters.publish(self.next.time, &tables, std::mem::take(&mut self.next.news));
        drop(registry);
        changed.iter().for_each(|shard| shard.announce());
        if !Arc::ptr_eq(&replaced, &self.next.world) {
            coordinator.connectors.ring();
        }
        self.next.dropped.iter().for_each(|collection| collection.set_status(Status::Dropped));
        Ok(())
    }
}
