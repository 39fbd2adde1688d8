//! Writes too large for memory go to disk early, and stay invisible until their commit.

use std::sync::Arc;

use freshet_repr::{Diff, Result, Time};

use crate::commit::{RowChange, log_of, put_versions};
use crate::engine::Family;
use crate::layout::{self, Log};
use crate::shard::Shard;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StageState {
    Open,
    Committed(Time),
    /// Compaction removes its rows.
    Abandoned,
}

/// Rows on disk that only their transaction sees. Dropping it before a commit abandons them.
pub struct Stage {
    shard: Arc<Shard>,
    pub(crate) stamp: Time,
    pub(crate) added_rows: Diff,
}

impl Shard {
    /// `stamp` is a new time from the clock, and so later than the transaction's snapshot. No other
    /// transaction can commit a write to these keys before this one does, without making it lose,
    /// so the versions of a key have the same order by stamp as by commit.
    pub fn stage(self: &Arc<Self>, stamp: Time, changes: Vec<RowChange>) -> Result<Stage> {
        self.state.write().stages.insert(stamp, StageState::Open);
        let mut stage = Stage { shard: Arc::clone(self), stamp, added_rows: 0 };
        let mut writer = self.engine.writer();
        writer.put(Family::Records, &layout::stage_key(self.id, stamp), &[]);
        put_versions(&mut writer, self.id, stamp, &changes);
        let updates = log_of(changes, stamp);
        stage.added_rows = updates.iter().map(|update| update.diff).sum();
        writer.put_log(self, Log::ByStage, stamp, &updates);
        writer.write()?;
        Ok(stage)
    }
}

impl Stage {
    pub fn stamp(&self) -> Time {
        self.stamp
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        if let Some(state @ StageState::Open) = self.shard.state.write().stages.get_mut(&self.stamp)
        {
            *state = StageState::Abandoned;
        }
        self.shard.mark_dirty();
    }
}
