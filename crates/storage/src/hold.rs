//! Holds keep a shard's history from being compacted.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use freshet_repr::{Result, Time, error};

use crate::shard::Shard;

/// A multiset of times.
#[derive(Default)]
pub struct TimeCounts(BTreeMap<Time, usize>);

impl TimeCounts {
    pub fn insert(&mut self, time: Time) {
        *self.0.entry(time).or_default() += 1;
    }

    pub fn remove(&mut self, time: Time) {
        if let Entry::Occupied(mut entry) = self.0.entry(time) {
            *entry.get_mut() -= 1;
            if *entry.get() == 0 {
                entry.remove();
            }
        }
    }

    pub fn earliest(&self) -> Option<Time> {
        self.0.keys().next().copied()
    }
}

#[derive(Default)]
pub struct History {
    pub since: Time,
    holds: TimeCounts,
    lapsing_holds: TimeCounts,
    /// The log has nothing before this time.
    pub log_start: Time,
}

/// How far a lapsing hold may fall behind, in microseconds.
const MAX_LAG: Time = 600_000_000;

impl History {
    fn holds(&mut self, is_lapsing: bool) -> &mut TimeCounts {
        if is_lapsing { &mut self.lapsing_holds } else { &mut self.holds }
    }

    /// Moves `since` towards `limit`, as far as the holds allow, and returns it.
    pub fn advance(&mut self, limit: Time, now: Time) -> Time {
        let lapsing =
            self.lapsing_holds.earliest().map(|held| held.max(now.saturating_sub(MAX_LAG)));
        let limit = self.holds.earliest().into_iter().chain(lapsing).fold(limit, Time::min);
        self.since = self.since.max(limit);
        self.since
    }
}

/// While it lives, the shard can be read at its time, and all later changes can be replayed.
pub struct Hold {
    shard: Arc<Shard>,
    time: Time,
    is_lapsing: bool,
}

impl Shard {
    pub fn hold(self: &Arc<Self>, time: Time) -> Result<Hold> {
        let hold = self.hold_earliest(time);
        let valid_from = self.valid_from.load(Ordering::Acquire);
        if hold.time.max(valid_from) > time {
            let earliest = hold.time.max(valid_from);
            let error = error!(
                INVALID_PARAMETER_VALUE,
                "time {time} is before the retained history: the earliest time is {earliest}"
            );
            return Err(error.with_hint(match earliest == valid_from {
                true => "ALTER TABLE has rewritten the table or added a constraint at that time.",
                false => "RETAIN HISTORY keeps more of it.",
            }));
        }
        Ok(hold)
    }

    /// Holds the earliest readable time that is not before `time`.
    pub fn hold_earliest(self: &Arc<Self>, time: Time) -> Hold {
        let mut history = self.history.lock();
        let time = time.max(history.since);
        history.holds.insert(time);
        Hold { shard: Arc::clone(self), time, is_lapsing: false }
    }
}

impl Hold {
    pub fn time(&self) -> Time {
        self.time
    }

    /// For a reader that a client paces. Once it is ten minutes behind a shard that has changed,
    /// compaction passes it, and its next read fails.
    pub fn lapsing(mut self) -> Hold {
        let mut history = self.shard.history.lock();
        history.holds(self.is_lapsing).remove(self.time);
        history.lapsing_holds.insert(self.time);
        drop(history);
        self.is_lapsing = true;
        self
    }

    /// Gives up the history before `time`.
    pub fn advance(&mut self, time: Time) {
        if time > self.time {
            let mut history = self.shard.history.lock();
            history.holds(self.is_lapsing).insert(time);
            history.holds(self.is_lapsing).remove(std::mem::replace(&mut self.time, time));
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.shard.history.lock().holds(self.is_lapsing).remove(self.time);
    }
}
