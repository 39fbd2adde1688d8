//! A commit is *decided* and then *applied*. Deciding gives records, which say all that changes and
//! refer to everything by id. Applying them is the only way that the catalog and tables change.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_catalog::Operation;
use freshet_repr::{ShardId, Time};
use freshet_storage::{Shard, ShardChanges, Stage, TableWrite};

use super::Commit;
use crate::ReplacementDataflow;
use crate::clock::Clock;
use crate::connectors::set_sink_starts;

/// What happens at one time.
pub struct Record {
    pub time: Time,
    pub operations: Vec<Operation>,
    /// Rows, the entries of their keys, and the stages that it adopts. The positions of sources and
    /// the history of loads are rows too.
    pub changes: Vec<(ShardId, ShardChanges)>,
    /// The tables of a source that have their first contents now.
    pub loaded: Vec<ShardId>,
}

/// What this process has got ready for some records. It must live until they are published.
#[derive(Default)]
pub struct Prepared {
    /// Those that the operations create or give a new version, which may have stages already.
    pub shards: BTreeMap<ShardId, Arc<Shard>>,
    /// For the objects that get other plans. Of several for one, the last counts.
    pub replacements: Vec<Arc<ReplacementDataflow>>,
    /// Dropping one before it is committed abandons it.
    _stages: Vec<Arc<Stage>>,
}

impl Commit {
    /// For one that has passed its checks. There is a record for each of a source's steps, and else one.
    pub(super) fn decide(self, clock: &Clock) -> (Vec<Record>, Prepared) {
        let Commit { mut operations, shards, replacements, writes, mut steps, loaded, .. } = self;
        if steps.is_empty() {
            steps.push(writes);
        }
        let mut stages = Vec::new();
        let mut split = |write: TableWrite| (write.shard.id, write.into_changes(&mut stages));
        let record = |writes: Vec<TableWrite>| {
            let time = clock.next();
            operations.iter_mut().for_each(|it| it.date_publications(time));
            Record {
                time,
                operations: set_sink_starts(std::mem::take(&mut operations), time),
                changes: writes.into_iter().map(&mut split).collect(),
                loaded: Vec::new(),
            }
        };
        let mut records = Vec::from_iter(steps.into_iter().map(record));
        if let Some(last) = records.last_mut() {
            last.loaded.extend(loaded.iter().map(|shard| shard.id));
        }
        (records, Prepared { shards, replacements, _stages: stages })
    }
}
