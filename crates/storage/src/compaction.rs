//! Removing what no reader can ask for, so that disk use follows the live data.

use std::sync::Arc;

use freshet_repr::{Result, ShardId, Time};

use crate::engine::{Blocks, Engine, Family, Storage, Writer};
use crate::layout::{self, Chunk, Log, LogEntry};
use crate::scan::{ReadAt, Versions};
use crate::shard::Shard;
use crate::stage::StageState;
use crate::view::put_version;

/// The logged updates that one write of compaction deals with.
const STEP_UPDATES: usize = 16_384;
/// A range deletion slows all reads until it is compacted, so small ranges go key by key.
const MAX_SINGLE_DELETIONS: usize = 4096;

impl Storage {
    /// Saves views, and does a bounded amount of cleaning for each shard that needs it. No
    /// transaction reads before `oldest_read`. Returns whether it should be called again at once.
    /// Only one thread may call it.
    pub fn compact(&self, oldest_read: Time, now: Time) -> Result<bool> {
        let dirty = std::mem::take(&mut *self.0.dirty.lock());
        let mut unfinished = false;
        for shard in dirty.values().filter_map(std::sync::Weak::upgrade) {
            let retained = now.saturating_sub(shard.descriptor.retain_history);
            unfinished |= shard.compact(oldest_read.min(retained), now)?;
        }
        let garbage = std::mem::take(&mut *self.0.garbage.lock());
        garbage.into_iter().try_for_each(|shard| self.0.purge(shard))?;
        Ok(unfinished)
    }
}

impl Shard {
    fn compact(self: &Arc<Self>, limit: Time, now: Time) -> Result<bool> {
        let _compacting = self.compacting.lock();
        let limit = if self.is_view() { limit.min(self.upper().saturating_sub(1)) } else { limit };
        let since = self.advance_since(limit, now)?;
        let mut state = self.state.write();
        if self.is_view() {
            self.save(&mut state)?;
        }
        state.recent.forget_before(since + 1);
        let abandoned = state.stages.iter().find(|(_, state)| **state == StageState::Abandoned);
        let (abandoned, log_end) = (abandoned.map(|(stamp, _)| *stamp), state.log_end);
        // An unfinished first build has versions at `since` that must stay as they are.
        let is_readable = !self.is_view() || since < state.upper;
        drop(state);

        if let Some(stamp) = abandoned {
            self.remove_stage(stamp, None)?;
        }
        let unfinished = abandoned.is_some() || (is_readable && self.trim_log(since, log_end)?);
        if unfinished || log_end > since + 1 {
            self.mark_dirty();
        }
        Ok(unfinished)
    }

    /// Removes a piece of the log up to `since`, with the versions that its updates made
    /// obsolete. Returns whether there is more.
    fn trim_log(&self, since: Time, log_end: Time) -> Result<bool> {
        let (start, end) = (self.history.lock().log_start, log_end.min(since + 1));
        if start >= end {
            return Ok(false);
        }
        let mut writer = self.engine.writer();
        let (mut keys, mut count, mut stage, mut reached) = (Vec::new(), 0, None, end);
        self.walk_log(Log::ByTime, (start, 0), end, |time, sequence, value| {
            match layout::read_log_entry(value, time)? {
                LogEntry::Updates(logged) => {
                    count += logged.updates.len();
                    keys.extend(self.superseding(&logged));
                }
                LogEntry::Stage(stamp) => stage = Some(stamp),
            }
            writer.delete(Family::Log, &layout::log_key(self.id, Log::ByTime, time, sequence));
            let go_on = stage.is_none() && count < STEP_UPDATES;
            reached = if go_on { end } else { time };
            Ok(go_on)
        })?;
        // The new `since` must be on disk before anything that relies on it.
        let mut first = self.engine.writer();
        first.put_record(self.id, layout::SINCE, &[since]);
        first.write()?;
        if let Some(stamp) = stage {
            self.remove_stage(stamp, Some(since))?;
        }
        self.fold_versions(&mut writer, keys, since)?;
        writer.write()?;
        self.history.lock().log_start = reached;
        Ok(reached < end)
    }

    /// The keys of which `logged` makes earlier versions obsolete. An insertion into a table
    /// supersedes nothing but a deletion, which is dealt with itself.
    fn superseding(&self, logged: &Chunk) -> impl Iterator<Item = Vec<u8>> {
        logged.keys(|update| self.is_view() || update.diff < 0)
    }

    /// Leaves at most one version up to `since` of each key.
    fn fold_versions(
        &self,
        writer: &mut Writer<'_>,
        mut keys: Vec<Vec<u8>>,
        since: Time,
    ) -> Result<()> {
        keys.sort_unstable();
        keys.dedup();
        let Some(first) = keys.first() else { return Ok(()) };
        let at = ReadAt::committed(since);
        let mut versions = Versions::new(self, &self.state.read().stages, &[], &at, Blocks::Cached);
        versions.seek(first);
        let mut stamps = Vec::new();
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
                writer.delete(Family::Rows, &layout::version_key(self.id, key, *stamp));
            }
            if count != 0 && !keeps_newest {
                put_version(writer, self.id, key, stamps[0], count);
            }
        }
        Ok(())
    }

    /// Removes the log from `start` up to `end`. If it was committed by the time `since`, the
    /// versions that it made obsolete go with it; if it never was, its own versions do.
    pub(crate) fn remove_log(
        &self,
        log: Log,
        (start, end): (Time, Time),
        since: Option<Time>,
    ) -> Result<()> {
        self.walk_log(log, (start, 0), end, |stamp, sequence, value| {
            let mut writer = self.engine.writer();
            match (layout::read_log_entry(value, stamp)?, since) {
                (LogEntry::Updates(logged), Some(since)) => {
                    self.fold_versions(&mut writer, self.superseding(&logged).collect(), since)?;
                }
                (LogEntry::Updates(logged), None) => {
                    for key in logged.keys(|_| true) {
                        writer.delete(Family::Rows, &layout::version_key(self.id, &key, stamp));
                    }
                }
                (LogEntry::Stage(_), _) => return Err(layout::damaged("a stage")),
            }
            writer.delete(Family::Log, &layout::log_key(self.id, log, stamp, sequence));
            writer.write().map(|()| true)
        })
    }

    /// Afterwards the stage's remaining versions count as written at the time of their stamp.
    fn remove_stage(&self, stamp: Time, since: Option<Time>) -> Result<()> {
        self.remove_log(Log::ByStage, (stamp, stamp + 1), since)?;
        let mut writer = self.engine.writer();
        writer.delete(Family::Records, &layout::stage_key(self.id, stamp));
        writer.write()?;
        self.state.write().stages.remove(&stamp);
        Ok(())
    }
}

impl Engine {
    /// Removes a shard altogether. Its records go last, so that a crash leaves them as a reminder.
    pub fn purge(&self, shard: ShardId) -> Result<()> {
        self.clear(shard)?;
        self.delete_prefix(Family::Records, &layout::record_prefix(shard))
    }

    /// Removes a shard's rows and log.
    pub fn clear(&self, shard: ShardId) -> Result<()> {
        let prefix = layout::row_prefix(shard, &[]);
        self.delete_prefix(Family::Rows, &prefix)?;
        self.delete_prefix(Family::Log, &prefix)
    }

    fn delete_prefix(&self, family: Family, prefix: &[u8]) -> Result<()> {
        let end = layout::prefix_end(prefix);
        let (mut writer, mut keys, mut bytes) = (self.writer(), 0, 0);
        let is_small = |keys, bytes| keys <= MAX_SINGLE_DELETIONS && bytes < 4 << 20;
        self.walk(family, prefix, end.clone(), |key, value| {
            writer.delete(family, key);
            (keys, bytes) = (keys + 1, bytes + value.len());
            Ok(is_small(keys, bytes))
        })?;
        if is_small(keys, bytes) {
            return writer.write();
        }
        let mut writer = self.writer();
        writer.delete_range(family, prefix, &end);
        writer.write()?;
        // No key equals `end`, since every key is longer than its prefix.
        self.free_files(family, prefix, &end)
    }
}
