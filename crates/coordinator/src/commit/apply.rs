//! Applying records to the catalog and the shards.

use std::sync::Arc;

use freshet_repr::{Result, Time};
use freshet_storage::Batch;

use super::objects::Effects;
use super::record::{Prepared, Record};
use crate::cluster::News;
use crate::snapshot::World;
use crate::{Collection, Coordinator};

/// The state after some records, which nobody sees until it is written and published.
pub struct NextState<'a> {
    coordinator: &'a Coordinator,
    pub batch: Batch<'a>,
    /// Of the last record so far.
    pub time: Time,
    pub world: Arc<World>,
    pub news: News,
    pub dropped: Vec<Arc<Collection>>,
}

impl<'a> NextState<'a> {
    pub fn new(coordinator: &'a Coordinator, time: Time, world: Arc<World>) -> NextState<'a> {
        let batch = coordinator.storage.batch();
        NextState { coordinator, batch, time, world, news: News::default(), dropped: Vec::new() }
    }

    /// It fails only if a cluster or dataflow cannot be started, and then changes nothing.
    pub fn apply(&mut self, record: Record, prepared: &Prepared) -> Result<()> {
        let Record { time, operations, changes, loaded } = record;
        let mut leaves = Vec::new();
        if !operations.is_empty() {
            let mut effects =
                Effects::of(&operations, prepared, &self.world, self.coordinator, time)?;
            effects.write(&mut self.batch, time)?;
            self.dropped.extend(effects.dropped);
            self.news.append(effects.news);
            (self.world, leaves) = (Arc::new(effects.world), effects.leaves);
            self.coordinator.connectors.hold_for_new_sinks(&operations, &self.world);
            self.coordinator.slots.follow_catalog(&self.world, time);
        }
        leaves.iter().for_each(|(leaf, unions)| self.batch.leave_unions(time, leaf, unions));
        for (id, changes) in changes {
            // A source may write to a table that has just been dropped.
            if let Some(shard) = self.world.shards.get(&id) {
                self.batch.write_table(time, shard, changes);
            }
        }
        leaves.iter().for_each(|(leaf, unions)| self.batch.join_unions(time, leaf, unions));
        for id in loaded {
            if Arc::make_mut(&mut self.world).loading.remove(&id).is_some() {
                self.batch.alter_shard(&self.world.shards[&id], Some(time));
            }
        }
        self.time = time;
        Ok(())
    }
}
