//! Writes too large for memory go to disk early, and stay invisible until their commit.

use std::sync::Arc;

use freshet_repr::{Diff, Result, Row, Time};

use crate::backlog::Volume;
use crate::changes::Logged;
use crate::commit::{RowChange, put_versions, versions};
use crate::engine::Family;
use crate::heap::HeapId;
use crate::ingest::LEAST_ENTRIES;
use crate::layout::{self, Log};
use crate::scan::ReadAt;
use crate::shard::Shard;

/// A smaller part of a stage is not worth a thread and a file.
const LEAST_FILE_BYTES: u64 = 1 << 20;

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
    /// How its transaction read the table before it.
    at: ReadAt,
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
    /// Nothing may read or commit the changes before [`Stage::write`] has returned.
    pub fn open_stage(
        self: &Arc<Self>,
        stamp: Time,
        at: &ReadAt,
        changes: &[RowChange],
    ) -> Result<Stage> {
        let (mut added_rows, mut volume) = (0, Volume::default());
        for (_, row, diff) in logged(changes) {
            added_rows += diff;
            volume.add_row(row.bytes().len());
        }
        self.engine.space.check_room(RowChange::need(changes), 2 * volume.bytes as usize)?;
        let mut state = self.state.write();
        state.stages.insert(stamp, StageState::Open);
        let heap = self.heap_at(&state, at);
        drop(state);
        let summary = StageSummary { stamp, added_rows, volume, writes: RowChange::count(changes) };
        Ok(Stage { shard: Arc::clone(self), heap, at: at.clone(), summary })
    }

    /// Opens a stage and writes it, on all cores.
    pub fn stage(
        self: &Arc<Self>,
        stamp: Time,
        at: &ReadAt,
        changes: &[RowChange],
    ) -> Result<Stage> {
        let stage = self.open_stage(stamp, at, changes)?;
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get());
        let files = (stage.summary.volume.bytes / LEAST_FILE_BYTES) as usize;
        stage.write(changes, files.clamp(1, cores)).map(|()| stage)
    }
}

impl Stage {
    /// If the changes are many and in order, they go to this many `files`, each on a thread.
    pub fn write(&self, changes: &[RowChange], files: usize) -> Result<()> {
        let (Stage { shard, heap, .. }, stamp) = (self, self.stamp());
        let (engine, log) =
            (&shard.engine, || layout::chunks(shard.key_form.as_ref(), logged(changes)));
        let (mut writer, key) =
            (engine.writer(), layout::timed_key(shard.id, layout::STAGE, stamp));
        writer.put(Family::Records, &key, &layout::numbers(&[0, heap.0]));
        let is_sorted = changes.is_sorted_by(|a, b| a.key < b.key);
        if is_sorted {
            shard.start_draft(stamp, &self.at, changes);
        }
        if changes.len() < LEAST_ENTRIES || !is_sorted {
            put_versions(&mut writer, *heap, stamp, changes);
            log().for_each(|chunk| writer.put_log_entry(shard.id, Log::ByStage, stamp, &chunk));
            return writer.write();
        }
        writer.write()?;
        let write = |part: Option<&[RowChange]>| match part {
            Some(rows) => engine.stage_file(|put| versions(*heap, stamp, rows, put)),
            None => engine.table_file(Family::Log, |put| {
                log().try_for_each(|it| {
                    put(&engine.next_log_key(shard.id, Log::ByStage, stamp), &it)
                })
            }),
        };
        // The log goes first, since it is how the rows of an abandoned stage are found.
        let parts =
            [None].into_iter().chain(changes.chunks(changes.len().div_ceil(files)).map(Some));
        let files = std::thread::scope(|scope| {
            let start = |part| {
                let thread = std::thread::Builder::new().name("stager".to_owned());
                (part, thread.spawn_scoped(scope, move || write(part)).ok())
            };
            let threads = Vec::from_iter(parts.map(start)).into_iter();
            let files = threads.map(|(part, thread)| {
                thread.and_then(|it| it.join().ok()).unwrap_or_else(|| write(part))
            });
            files.collect::<Result<Vec<_>>>()
        });
        engine.ingest(&files?)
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
        self.shard.drafts.lock().abandon(self.summary.stamp);
        self.shard.mark_dirty();
    }
}
