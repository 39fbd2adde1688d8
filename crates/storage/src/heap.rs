//! Emptying a table in constant time.
//!
//! A table's rows lie in a *heap*: the keys that start with one id. `TRUNCATE` at time 20 starts a
//! new heap and logs one entry. A read at 19 still goes to the old heap, a replay of 20 scans that
//! for the retractions, and once `since` has reached 20 it is deleted as one range.

use freshet_repr::{Result, ShardId, Time};

use crate::engine::Family;
use crate::layout;
use crate::scan::ReadAt;
use crate::shard::{Shard, State};

/// A shard's first heap has the shard's id. Later ones have a stamp, which is greater than any id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HeapId(pub u64);

impl From<ShardId> for HeapId {
    fn from(shard: ShardId) -> HeapId {
        HeapId(shard.0)
    }
}

impl State {
    /// The last truncation up to `time`, with the heap that it started.
    pub fn truncation_by(&self, time: Time) -> Option<(Time, HeapId)> {
        self.heaps.range(..=time).next_back().map(|(start, heap)| (*start, *heap))
    }
}

impl Shard {
    pub(crate) fn heap_at(&self, state: &State, at: &ReadAt) -> HeapId {
        at.heap.unwrap_or_else(|| state.truncation_by(at.time).map_or(self.id.into(), |it| it.1))
    }

    /// Whether a commit from `start` up to `end` has truncated the table.
    pub fn is_truncated_within(&self, start: Time, end: Time) -> bool {
        self.state.read().truncation_by(end - 1).is_some_and(|(time, _)| time >= start)
    }

    /// Deletes the heap that the truncation at `time` has replaced.
    pub(crate) fn remove_heap_before(&self, time: Time) -> Result<()> {
        let Some((start, heap)) = self.state.read().truncation_by(time - 1) else {
            return self.engine.clear_heap(self.id, self.id.into());
        };
        self.engine.clear_heap(self.id, heap)?;
        let mut writer = self.engine.writer();
        writer.delete(Family::Records, &layout::timed_key(self.id, layout::HEAP, start));
        writer.write()?;
        self.state.write().heaps.remove(&start);
        Ok(())
    }
}
