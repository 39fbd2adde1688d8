//! Commits that share one write: each is checked and timed in turn, then all are published.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use freshet_catalog::{Catalog, Object, Operation, stored};
use freshet_repr::{ObjectId, Result, Time};
use freshet_storage::{Batch, Counters, Shard};
use parking_lot::MutexGuard;

use super::Commit;
use super::conflict::conflict;
use crate::cluster::{Message, Recipe};
use crate::collection::{Status, descriptor};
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

/// What a commit does to one object, all its operations taken together.
struct ObjectChange {
    id: ObjectId,
    before: Option<Arc<Object>>,
    /// With its stored form.
    after: Option<(Arc<Object>, Vec<u8>)>,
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
        let mut world = World::clone(&self.world);
        let changes = apply(&mut world.catalog, &commit.operations)?;
        let (mut created, mut dropped, mut messages) = (Vec::new(), Vec::new(), Vec::new());
        for change in &changes {
            match (&change.before, &change.after) {
                (None, Some((object, _))) => {
                    if let Some(shard) = self.shard_for(object, commit, time) {
                        world.add(&object.item, Arc::clone(&shard))?;
                        created.push(shard);
                    }
                }
                (Some(object), None) => {
                    dropped.extend(world.remove(&object.item));
                    messages.extend(object.item.cluster().map(|_| Message::Drop(object.id)));
                }
                _ => {}
            }
        }
        // Only now do all views that share a dataflow have their shards.
        let new = changes.iter().filter(|change| change.before.is_none());
        for (object, _) in new.filter_map(|change| change.after.as_ref()) {
            if let Some(recipe) = Recipe::of(object, &world)? {
                messages.push(Message::Start(recipe.start_at(time)?));
            }
        }

        for change in &changes {
            self.batch
                .set_catalog_entry(change.id, change.after.as_ref().map(|(_, entry)| &entry[..]));
        }
        created.iter().for_each(|shard| self.batch.create_shard(shard, time));
        dropped.iter().for_each(|(shard, _)| self.batch.drop_shard(shard));
        self.dropped.extend(dropped.into_iter().filter_map(|(_, collection)| collection));
        self.messages.extend(messages);
        self.world = Arc::new(world);
        Ok(())
    }

    fn shard_for(&self, object: &Object, commit: &Commit, time: Time) -> Option<Arc<Shard>> {
        let id = object.item.durable()?.shard;
        let new = || self.coordinator.storage.new_shard(id, descriptor(&object.item), time);
        Some(commit.shards.get(&id).map_or_else(new, Arc::clone))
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

/// Applies the operations, and returns their net effect in the order in which objects appear.
fn apply(catalog: &mut Catalog, operations: &[Operation]) -> Result<Vec<ObjectChange>> {
    let before = catalog.clone();
    for operation in operations {
        let raced = |cause: freshet_repr::Error| {
            conflict("a concurrent change to the catalog").with_detail(cause.to_string())
        };
        catalog.apply(operation).map_err(raced)?;
    }
    let mut seen = BTreeSet::new();
    let ids = operations.iter().map(Operation::target).filter(|id| seen.insert(*id));
    let change = |id| {
        let encoded =
            |object: &Arc<Object>| stored::encode(object).map(|entry| (Arc::clone(object), entry));
        Ok(ObjectChange {
            id,
            before: before.get(id).cloned(),
            after: catalog.get(id).map(encoded).transpose()?,
        })
    };
    ids.map(change).collect()
}
