//! Removing what no reader can ask for, so that disk use follows the live data.

use std::sync::Arc;

use freshet_repr::{Error, Result, ShardId, Time};

use crate::changes::Logged;
use crate::engine::{Blocks, Engine, Family, Storage, Writer};
use crate::heap::HeapId;
use crate::hold::Readers;
use crate::layout::{self, Chunk, Log, LogEntry};
use crate::recovery::ShardRecords;
use crate::scan::{ReadAt, Versions};
use crate::shard::Shard;
use crate::stage::StageState;
use crate::view::put_version;

/// The logged updates that one write of compaction deals with.
const STEP_UPDATES: usize = 16_384;
/// A range deletion slows all reads until it is compacted, so small ranges go key by key.
const MAX_SINGLE_DELETIONS: usize = 4096;
/// Scans pass over deleted rows until RocksDB compacts them. It is asked to once a shard has lost
/// this many, and more than it has left.
const MANY_DELETED_ROWS: u64 = 50_000;
/// The history of a shard that a snapshot may hold while the disk is nearly full.
const SHORT_ALLOWANCE: u64 = 16 << 20;

#[derive(Default)]
pub struct Compaction {
    /// Whether it should go on at once.
    pub is_unfinished: bool,
    /// Of some shard, which the next pass tries again. The others have had their turn.
    pub failure: Option<Error>,
}

impl Storage {
    /// Saves views, and does a bounded amount of cleaning for each shard that needs it. `snapshots`
    /// has the times of the open ones in ascending order, and none is taken before `published`.
    /// Only one thread may call it.
    pub fn compact(&self, snapshots: &[Time], published: Time, now: Time) -> Compaction {
        let (engine, mut pass) = (&*self.0, Compaction::default());
        pass.failure = engine.tend_journal().err();
        let dirty = std::mem::take(&mut *engine.dirty.lock());
        let allowance = match !dirty.is_empty() && engine.space.is_short() {
            true => engine.history_limit.min(SHORT_ALLOWANCE),
            false => engine.history_limit,
        };
        for shard in dirty.values().filter_map(std::sync::Weak::upgrade) {
            match shard.compact(Readers { snapshots, allowance, published, now }) {
                Ok(is_unfinished) => pass.is_unfinished |= is_unfinished,
                Err(error) => {
                    shard.mark_dirty();
                    pass.failure = Some(error);
                }
            }
        }
        let garbage = std::mem::take(&mut *engine.garbage.lock());
        for shard in garbage {
            if let Err(error) = engine.purge(shard) {
                engine.garbage.lock().push(shard);
                pass.failure = Some(error);
            }
        }
        pass
    }

    /// Also those that [`Storage::compact`] would leave for later.
    pub fn save_views(&self) -> Result<()> {
        let dirty =
            Vec::from_iter(self.0.dirty.lock().values().filter_map(std::sync::Weak::upgrade));
        dirty.iter().filter(|it| it.is_view()).try_for_each(|it| it.save(&mut it.state.write()))
    }

    /// Gives back the room of what has been deleted in bulk. That can take long.
    pub fn vacuum(&self) {
        let engine = &*self.0;
        let littered = std::mem::take(&mut *engine.littered.lock());
        littered.iter().for_each(|(family, prefix)| engine.compact_prefix(*family, prefix));
        if !littered.is_empty() && engine.space.is_short() {
            // This frees the write-ahead log. If it fails, so does the next commit.
            let _ = self.flush();
        }
        engine.space.review(self.size());
    }
}

impl Shard {
    pub(crate) fn compact(self: &Arc<Self>, readers: Readers<'_>) -> Result<bool> {
        let mut deleted_rows = self.compacting.lock();
        let since = self.advance_since(readers)?;
        if self.unsaved_rows.lock().start() <= since {
            self.engine.save_commits()?;
        }
        let mut state = self.state.write();
        if self.is_view() {
            if !self.is_due(&mut state) {
                drop(state);
                self.mark_dirty();
                return Ok(false);
            }
            self.save(&mut state)?;
        }
        state.recent.forget_before(since + 1);
        let logged = self.unsaved_rows.lock().start().min(state.upper);
        state.recent.shrink(logged);
        let abandoned = state.stages.iter().find_map(|(stamp, state)| match state {
            StageState::Abandoned(heap) => Some((*stamp, *heap)),
            StageState::Open | StageState::Committed(_) => None,
        });
        let log_end = state.log_end;
        // An unfinished first build has versions at `since` that must stay as they are.
        let is_readable = !self.is_view() || since < state.upper;
        let heap = self.heap_at(&state, &ReadAt::committed(since));
        drop(state);

        let (log_start, mut unfinished) = (self.history.lock().log_start, true);
        match abandoned {
            Some((stamp, heap)) => {
                self.remove_stage(stamp, Fate::Undone(heap), &mut deleted_rows)?
            }
            None => unfinished = is_readable && self.trim_log(since, log_end, &mut deleted_rows)?,
        }
        self.release_members(since)?;
        if unfinished || log_end > since + 1 || self.drafts.lock().are_coming() {
            self.mark_dirty();
        }
        let has_worked = abandoned.is_some() || self.history.lock().log_start > log_start;
        let is_pressing = has_worked && self.engine.space.is_short();
        let many = if is_pressing { 1 } else { MANY_DELETED_ROWS.max(self.row_count()) };
        let has_shrunk = !unfinished && *deleted_rows >= many;
        if has_shrunk {
            *deleted_rows = 0;
            self.engine.litter(Family::Rows, layout::row_prefix(heap, &[]));
        }
        if has_shrunk || is_pressing {
            self.engine.litter(Family::Log, layout::log_prefix(self.id));
        }
        Ok(unfinished)
    }

    /// Removes a piece of the log up to `since`, with the versions that its updates made
    /// obsolete. Returns whether there is more.
    fn trim_log(&self, since: Time, log_end: Time, deleted_rows: &mut u64) -> Result<bool> {
        let (start, end) = (self.history.lock().log_start, log_end.min(since + 1));
        if start >= end {
            return Ok(false);
        }
        // What came before that is in a heap which goes whole.
        let truncated_at = self.state.read().truncation_by(since).map_or(0, |(time, _)| time);
        let fate = |time| if time < truncated_at { Fate::Truncated } else { Fate::Passed(since) };
        let mut writer = self.engine.writer();
        let (mut keys, mut count, mut bulk, mut reached) = (Vec::new(), 0, None, end);
        self.walk_log(Log::ByTime, (start, 0), end, |Logged { time, value, key, .. }| {
            match layout::read_log_entry(value, time)? {
                LogEntry::Updates(logged) => {
                    count += logged.updates.len();
                    keys.extend(self.superseding(&logged).filter(|_| time >= truncated_at));
                }
                entry @ (LogEntry::Stage(_) | LogEntry::Truncation) => bulk = Some((time, entry)),
                LogEntry::Member(..) => count += 1,
            }
            key.inspect(|key| writer.delete(Family::Log, key));
            let go_on = bulk.is_none() && (count < STEP_UPDATES || key.is_none());
            reached = if go_on { end } else { time };
            Ok(go_on)
        })?;
        // The new `since` must be on disk before anything that relies on it.
        let mut first = self.engine.writer();
        first.put_record(self.id, layout::SINCE, &[since]);
        first.write()?;
        match bulk {
            Some((time, LogEntry::Stage(stamp))) => {
                self.remove_stage(stamp, fate(time), deleted_rows)?;
            }
            Some((time, LogEntry::Truncation)) => self.remove_heap_before(time)?,
            Some((_, LogEntry::Updates(_) | LogEntry::Member(..))) | None => {}
        }
        *deleted_rows += self.fold_versions(&mut writer, keys, since)?;
        writer.write()?;
        self.history.lock().log_start = reached;
        Ok(reached < end)
    }

    /// The keys of which `logged` makes earlier versions obsolete. An insertion into a table
    /// supersedes nothing but a deletion, which is dealt with itself.
    fn superseding(&self, logged: &Chunk) -> impl Iterator<Item = Vec<u8>> {
        logged.keys(|update| self.is_view() || update.diff < 0)
    }

    /// Leaves at most one version up to `since` of each key. Returns how many have none.
    fn fold_versions(
        &self,
        writer: &mut Writer<'_>,
        mut keys: Vec<Vec<u8>>,
        since: Time,
    ) -> Result<u64> {
        keys.sort_unstable();
        keys.dedup();
        let Some(first) = keys.first() else { return Ok(0) };
        let at = ReadAt::committed(since);
        let mut versions = Versions::new(self, &self.state.read(), &[], &at, Blocks::Cached);
        versions.seek(first);
        let (mut stamps, mut deleted_rows) = (Vec::new(), 0);
        for key in &keys {
            let (mut count, mut is_live) = (0, false);
            stamps.clear();
            versions.seek_forward(key)?;
            versions.visit(key, |stamp, mut value| {
                if self.is_view() {
                    count += layout::take_diff(&mut value)?;
                }
                is_live |= stamps.is_empty() && value.first() == Some(&layout::ROW_TAG);
                stamps.push(stamp);
                Ok(true)
            })?;
            let keeps_newest = is_live || (self.is_view() && stamps.len() == 1);
            for stamp in stamps.iter().skip(usize::from(keeps_newest)) {
                writer.delete(Family::Rows, &layout::version_key(versions.heap, key, *stamp));
            }
            if count != 0 && !keeps_newest {
                put_version(writer, self.id, key, stamps[0], count);
            }
            deleted_rows += u64::from(count == 0 && !keeps_newest);
        }
        Ok(deleted_rows)
    }

    /// Removes the log from `start` up to `end`. Returns the number of rows that go with it.
    pub(crate) fn remove_log(
        &self,
        log: Log,
        (start, end): (Time, Time),
        fate: Fate,
    ) -> Result<u64> {
        let mut deleted_rows = 0;
        self.walk_log(log, (start, 0), end, |Logged { time: stamp, value, key, .. }| {
            let mut writer = self.engine.writer();
            let logged = || match layout::read_log_entry(value, stamp)? {
                LogEntry::Updates(logged) => Ok(logged),
                LogEntry::Stage(_) | LogEntry::Truncation | LogEntry::Member(..) => {
                    Err(layout::damaged("a stage"))
                }
            };
            match fate {
                Fate::Passed(since) => {
                    let keys = self.superseding(&logged()?).collect();
                    deleted_rows += self.fold_versions(&mut writer, keys, since)?;
                }
                Fate::Undone(heap) => {
                    for key in logged()?.keys(|_| true) {
                        writer.delete(Family::Rows, &layout::version_key(heap, &key, stamp));
                        deleted_rows += 1;
                    }
                }
                Fate::Truncated => self.engine.litter(Family::Log, layout::log_prefix(self.id)),
            }
            key.inspect(|key| writer.delete(Family::Log, key));
            writer.write().map(|()| true)
        })?;
        Ok(deleted_rows)
    }

    /// Afterwards the stage's remaining versions count as written at the time of their stamp.
    fn remove_stage(&self, stamp: Time, fate: Fate, deleted_rows: &mut u64) -> Result<()> {
        *deleted_rows += self.remove_log(Log::ByStage, (stamp, stamp + 1), fate)?;
        let mut writer = self.engine.writer();
        writer.delete(Family::Records, &layout::timed_key(self.id, layout::STAGE, stamp));
        writer.write()?;
        self.state.write().stages.remove(&stamp);
        Ok(())
    }
}

/// What has become of the updates in a piece of the log that is removed.
#[derive(Clone, Copy)]
pub enum Fate {
    /// They were committed by this time, so the versions that they made obsolete go.
    Passed(Time),
    /// They never were, so their own versions go.
    Undone(HeapId),
    /// Their heap goes whole.
    Truncated,
}

impl Engine {
    fn litter(&self, family: Family, prefix: Vec<u8>) {
        self.littered.lock().insert((family, prefix));
    }

    /// Removes a shard altogether. Its records go last, so that a crash leaves them as a reminder.
    pub fn purge(&self, shard: ShardId) -> Result<()> {
        let (prefix, mut records) = (layout::record_prefix(shard), ShardRecords::default());
        self.walk(Family::Records, &prefix, layout::prefix_end(&prefix), |key, value| {
            records.read(shard, &key[prefix.len()..], value).map(|()| true)
        })?;
        let _ = std::fs::remove_dir_all(self.folder.segments_of(shard));
        // No start may take what is left of a derived shard for the whole.
        let mut writer = self.writer();
        writer.delete(Family::Records, &layout::record_key(shard, layout::LABEL));
        writer.write()?;
        records.heaps(shard).into_iter().try_for_each(|heap| self.clear_heap(shard, heap))?;
        self.delete_prefix(Family::Log, &layout::log_prefix(shard))?;
        self.delete_prefix(Family::Records, &prefix).map(drop)
    }

    /// Removes a view's rows and log.
    pub fn clear(&self, view: ShardId) -> Result<()> {
        self.clear_heap(view, view.into())?;
        self.delete_prefix(Family::Log, &layout::log_prefix(view)).map(drop)
    }

    pub fn clear_heap(&self, shard: ShardId, heap: HeapId) -> Result<()> {
        if self.delete_prefix(Family::Rows, &layout::row_prefix(heap, &[]))? {
            // The files that logged these rows may still be there, under their deletions.
            self.litter(Family::Log, layout::log_prefix(shard));
        }
        Ok(())
    }

    /// Returns whether that was much.
    fn delete_prefix(&self, family: Family, prefix: &[u8]) -> Result<bool> {
        let end = layout::prefix_end(prefix);
        let (mut writer, mut keys, mut bytes) = (self.writer(), 0, 0);
        let is_small = |keys, bytes| keys <= MAX_SINGLE_DELETIONS && bytes < 1 << 20;
        let walked = self.walk(family, prefix, end.clone(), |key, value| {
            writer.delete(family, key);
            (keys, bytes) = (keys + 1, bytes + value.len());
            Ok(is_small(keys, bytes))
        });
        // What is damaged can still be deleted as a range.
        let is_small = walked.is_ok() && is_small(keys, bytes);
        if is_small {
            writer.write()?;
        } else {
            let mut writer = self.writer();
            writer.delete_range(family, prefix, &end);
            writer.write()?;
            // No key equals `end`, since every key is longer than its prefix.
            self.free_files(family, prefix, &end)?;
        }
        if !is_small || self.space.is_short() {
            self.litter(family, prefix.to_vec());
        }
        Ok(!is_small)
    }
}
