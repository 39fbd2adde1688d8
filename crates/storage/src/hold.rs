//! Holds keep a shard's history from being compacted.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use freshet_repr::{Result, Time, error};

use crate::shard::Shard;

/// A multiset.
#[derive(Default)]
pub struct TimeCounts<T = Time>(BTreeMap<T, usize>);

impl<T: Ord + Copy> TimeCounts<T> {
    pub fn insert(&mut self, time: T) {
        *self.0.entry(time).or_default() += 1;
    }

    pub fn remove(&mut self, time: T) {
        if let Entry::Occupied(mut entry) = self.0.entry(time) {
            *entry.get_mut() -= 1;
            if *entry.get() == 0 {
                entry.remove();
            }
        }
    }

    pub fn earliest(&self) -> Option<T> {
        self.0.keys().next().copied()
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Claim {
    time: Time,
    /// How long a later change may wait for the holder, in microseconds.
    patience: Time,
}

#[derive(Default)]
pub struct History {
    pub since: Time,
    claims: TimeCounts<Claim>,
    /// The log has nothing before this time.
    pub log_start: Time,
}

impl History {
    /// Those that compaction has not passed, earliest first.
    fn live_claims(&self) -> impl Iterator<Item = Claim> {
        self.claims.0.range(Claim { time: self.since, patience: 0 }..).map(|(claim, _)| *claim)
    }
}

/// While it lives, the shard can be read at its time, and all later changes can be replayed.
pub struct Hold {
    shard: Arc<Shard>,
    claim: Claim,
}

impl Shard {
    /// Moves `since` towards `limit`, as far as the holds allow, and returns it.
    pub(crate) fn advance_since(self: &Arc<Self>, limit: Time, now: Time) -> Result<Time> {
        let deadline = |claim: &Claim| now.saturating_sub(claim.patience).min(limit);
        let overdue: Vec<_> =
            self.history.lock().live_claims().filter(|it| it.time < deadline(it)).collect();
        let mut lapsed = Vec::new();
        for claim in overdue {
            if self.changes(claim.time + 1).has_any_before(deadline(&claim) + 1)? {
                lapsed.push(claim);
            }
        }
        let mut history = self.history.lock();
        let held = history.live_claims().find(|claim| lapsed.binary_search(claim).is_err());
        history.since = history.since.max(held.map_or(limit, |claim| claim.time.min(limit)));
        Ok(history.since)
    }

    pub fn hold(self: &Arc<Self>, time: Time) -> Result<Hold> {
        let hold = self.hold_earliest(time);
        let valid_from = self.valid_from.load(Ordering::Acquire);
        if hold.time().max(valid_from) > time {
            let earliest = hold.time().max(valid_from);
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
        let claim = Claim { time: time.max(history.since), patience: Time::MAX };
        history.claims.insert(claim);
        Hold { shard: Arc::clone(self), claim }
    }
}

impl Hold {
    pub fn time(&self) -> Time {
        self.claim.time
    }

    /// For a reader that a client paces. Once a change has waited for it longer than `patience`,
    /// compaction passes it, and its next read fails.
    pub fn lapsing(mut self, patience: Duration) -> Hold {
        let patience = patience.as_micros().try_into().unwrap_or(Time::MAX);
        self.exchange(Claim { patience, ..self.claim });
        self
    }

    /// Gives up the history before `time`.
    pub fn advance(&mut self, time: Time) {
        if time > self.claim.time {
            self.exchange(Claim { time, ..self.claim });
        }
    }

    fn exchange(&mut self, claim: Claim) {
        let mut history = self.shard.history.lock();
        history.claims.insert(claim);
        history.claims.remove(std::mem::replace(&mut self.claim, claim));
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.shard.history.lock().claims.remove(self.claim);
    }
}
