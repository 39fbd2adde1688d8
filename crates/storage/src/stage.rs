//! Writes too large for memory go to disk early, and stay invisible until their commit.

use std::sync::Arc;

use freshet_repr::{Diff, Result, Row, Time};

use crate::backlog::Volume;
use crate::changes::Logged;
use crate::commit::{RowChange, log_of, put_versions, versions};
use crate::engine::Family;
use crate::heap::HeapId;
use crate::ingest::LEAST_ENTRIES;
use crate::layout::{self, Log};
use crate::scan::ReadAt;
use crate::shard::Shard;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StageState {
    Open,
    Committed(Time),
    /// Compaction removes its rows.
    Abandoned(HeapId),
}

/// Rows on disk that only their transaction sees. Dropping it before a commit abandons them.
pub struct Stage {
    shard: Arc<Shard>,
    heap: HeapId,
    pub(crate) summary: StageSummary,
}

#[derive(Clone, Copy)]
pub struct StageSummary {
    pub(crate) stamp: Time,
    pub(crate) added_rows: Diff,
    pub(crate) volume: Volume,
    pub(crate) writes: [u64; 3],
}

impl Shard {
    /// `stamp` is a new time from the clock, and so later than the transaction's snapshot. It has
    /// locked these keys, so no other transaction can commit a write to them before this one does, and
    /// the versions of a key have the same order by stamp as by commit.
    /// `at` is how the transaction reads the table.
    pub fn stage(
        self: &Arc<Self>,
        stamp: Time,
        at: &ReadAt,
        changes: Vec<RowChange>,
    ) -> Result<Stage> {
        let (mut added_rows, mut volume) = (0, Volume::default());
        for (_, row, diff) in logged(&changes) {
            added_rows += diff;
            volume.add_row(row.bytes().len());
        }
        self.engine.space.check_room(RowChange::need(&changes), 2 * volume.bytes as usize)?;
        let mut state = self.state.write();
        state.stages.insert(stamp, StageState::Open);
        let heap = self.heap_at(&state, at);
        drop(state);
        let stage = Stage {
            shard: Arc::clone(self),
            heap,
            summary: StageSummary { stamp, added_rows, volume, writes: RowChange::count(&changes) },
        };
        let (mut writer, key) =
            (self.engine.writer(), layout::timed_key(self.id, layout::STAGE, stamp));
        writer.put(Family::Records, &key, &layout::numbers(&[0, heap.0]));
        if changes.len() >= LEAST_ENTRIES && changes.is_sorted_by(|a, b| a.key < b.key) {
            writer.write()?;
            self.ingest_stage(heap, stamp, &changes)?;
        } else {
            put_versions(&mut writer, heap, stamp, &changes);
            writer.put_log(self, Log::ByStage, stamp, &log_of(changes, stamp));
            writer.write()?;
        }
        Ok(stage)
    }

    fn ingest_stage(&self, heap: HeapId, stamp: Time, changes: &[RowChange]) -> Result<()> {
        let (id, engine) = (self.id, &self.engine);
        let write_log = || {
            engine.table_file(Family::Log, |put| {
                layout::chunks(self.key_form.as_ref(), logged(changes)).try_for_each(|chunk| {
                    put(&engine.next_log_key(id, Log::ByStage, stamp), &chunk)
                })
            })
        };
        let (log, rows) = std::thread::scope(|scope| {
            let log = std::thread::Builder::new().spawn_scoped(scope, write_log);
            let rows = engine.table_file(Family::Rows, |put| versions(heap, stamp, changes, put));
            (log.ok().and_then(|thread| thread.join().ok()), rows)
        });
        // The log goes first, since it is how the rows of an abandoned stage are found.
        engine.ingest(&[log.unwrap_or_else(write_log)?, rows?])
    }
}

fn logged(changes: &[RowChange]) -> impl Iterator<Item = (bool, &Row, Diff)> {
    changes.iter().flat_map(|RowChange { old, new, .. }| {
        let update = |diff| move |row| (false, row, diff);
        old.iter().map(update(-1)).chain(new.iter().map(update(1)))
    })
}

impl ReadAt {
    /// For a writer that has these stages, and has perhaps truncated the table.
    pub fn with_own(time: Time, stages: &[Arc<Stage>], heap: Option<HeapId>) -> ReadAt {
        ReadAt { time, stages: stages.iter().map(|stage| stage.summary.stamp).collect(), heap }
    }
}

impl Stage {
    pub fn added_rows(&self) -> Diff {
        self.summary.added_rows
    }

    pub fn stamp(&self) -> Time {
        self.summary.stamp
    }

    /// Shows `each` its updates, with the columns of `version`.
    pub fn visit(
        &self,
        version: &Shard,
        mut each: impl FnMut(Vec<freshet_repr::Update>) -> Result<()>,
    ) -> Result<()> {
        let stamp = self.stamp();
        self.shard.walk_log(Log::ByStage, (stamp, 0), stamp + 1, |Logged { value, .. }| {
            if let layout::LogEntry::Updates(mut logged) = layout::read_log_entry(value, stamp)? {
                version.read_updates(&mut logged.updates);
                each(logged.updates)?;
            }
            Ok(true)
        })
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        if let Some(state @ StageState::Open) =
            self.shard.state.write().stages.get_mut(&self.summary.stamp)
        {
            *state = StageState::Abandoned(self.heap);
        }
        self.shard.mark_dirty();
    }
}
