//! Holds keep a shard's history from being compacted, each up to a bound.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use freshet_repr::{Result, Time, error};

use crate::backlog::{Backlog, Sample};
use crate::engine::Family;
use crate::layout;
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

    /// In ascending order, each once.
    pub fn distinct(&self) -> impl Iterator<Item = T> {
        self.0.keys().copied()
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Claim {
    time: Time,
    /// How long a later change may wait for the holder, in microseconds.
    patience: Time,
    /// The bytes of history that it may hold.
    allowance: u64,
    /// The last so many microseconds stay, even past those bounds.
    retained: Time,
}

#[derive(Default)]
pub struct History {
    claims: TimeCounts<Claim>,
    pub backlog: Backlog,
    /// The log has nothing before this time.
    pub log_start: Time,
}

/// Who reads all shards at once.
#[derive(Clone, Copy)]
pub struct Readers<'a> {
    /// The times of the open snapshots, in ascending order.
    pub snapshots: &'a [Time],
    /// The bytes of each shard's history that one may hold.
    pub allowance: u64,
    /// The time that the next snapshot gets.
    pub published: Time,
    /// By the system's clock.
    pub now: Time,
}

/// While it lives, the shard can be read at its time, and all later changes can be replayed.
/// Past its bound it lapses: compaction passes it, and the next read fails with 72000.
pub struct Hold {
    pub(crate) shard: Arc<Shard>,
    claim: Claim,
}

impl Shard {
    /// Moves `since` as far as the readers, the holds and the retention allow, and returns it.
    pub(crate) fn advance_since(self: &Arc<Self>, readers: Readers<'_>) -> Result<Time> {
        let Readers { snapshots, allowance, published, now } = readers;
        let mut limit = published.min(now.saturating_sub(self.descriptor.retain_history));
        limit = self.drafts.lock().earliest(now).map_or(limit, |time| limit.min(time));
        let state = self.state.read();
        let sample = Sample { time: published, logged: state.logged, rows: state.rows };
        if self.is_view() {
            limit = limit.min(state.upper.saturating_sub(1));
        }
        drop(state);

        let deadline = |claim: &Claim| now.saturating_sub(claim.patience).min(limit);
        let is_overdue = |claim: &Claim| (self.since()..deadline(claim)).contains(&claim.time);
        let overdue = Vec::from_iter(self.history.lock().claims.distinct().filter(is_overdue));
        let mut lapsed = Vec::new();
        for claim in overdue {
            if self.changes(claim.time + 1).first_time_before(deadline(&claim) + 1)?.is_some() {
                lapsed.push(claim);
            }
        }

        let mut history = self.history.lock();
        let since = self.since();
        let record = history.backlog.add(sample, since).then(|| history.backlog.encode());
        let stands =
            |time, allowance| time >= since && !history.backlog.exceeds((time, limit), allowance);
        let held = history.claims.distinct().map(|claim| {
            match stands(claim.time, claim.allowance) && lapsed.binary_search(&claim).is_err() {
                true => claim.time,
                false => claim.time.max(now.saturating_sub(claim.retained)),
            }
        });
        let read = snapshots.iter().copied().find(|time| stands(*time, allowance));
        let since = since.max(held.chain(read).fold(limit, Time::min));
        self.since.store(since, Ordering::SeqCst);
        let is_long = history.backlog.is_long(since);
        drop(history);
        if let Some(record) = record.filter(|_| is_long) {
            let mut writer = self.engine.writer();
            writer.put(Family::Records, &layout::record_key(self.id, layout::BACKLOG), &record);
            writer.write_at_once()?;
        }
        Ok(since)
    }

    /// The microseconds of history that it retains, for itself or for a view above it.
    pub fn promised_history(&self) -> Time {
        let history = self.history.lock();
        history.claims.distinct().map(|it| it.retained).fold(self.retained_history(), Time::max)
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
        let (time, allowance) = (time.max(self.since()), self.engine.history_limit);
        let claim = Claim { time, patience: Time::MAX, allowance, retained: 0 };
        history.claims.insert(claim);
        Hold { shard: Arc::clone(self), claim }
    }
}

impl Hold {
    pub fn time(&self) -> Time {
        self.claim.time
    }

    /// For a reader that a client paces. It also lapses once a change has waited for it longer
    /// than `patience`.
    pub fn lapsing(mut self, patience: Duration) -> Hold {
        let patience = patience.as_micros().try_into().unwrap_or(Time::MAX);
        self.exchange(Claim { patience, ..self.claim });
        self
    }

    /// Lowers the bound until the hold first advances.
    pub fn at_first_within(mut self, bytes: u64) -> Hold {
        self.exchange(Claim { allowance: bytes.min(self.claim.allowance), ..self.claim });
        self
    }

    /// For a holder whose own readers have bounds.
    pub fn unbounded(mut self) -> Hold {
        self.exchange(Claim { allowance: u64::MAX, ..self.claim });
        self
    }

    /// For the input of a view that must be able to compute that much of its own history.
    pub fn retaining(mut self, microseconds: Time) -> Hold {
        self.retain(microseconds);
        self
    }

    fn retain(&mut self, microseconds: Time) {
        if microseconds > self.claim.retained {
            self.exchange(Claim { retained: microseconds, ..self.claim });
            let mut state = self.shard.state.write();
            state.input_holds.iter_mut().for_each(|hold| hold.retain(microseconds));
        }
    }

    /// The bytes that have been logged after `time`, and how many of them a bound by default overlooks.
    pub fn backlog_after(&self, time: Time) -> (u64, u64) {
        self.shard.history.lock().backlog.between((time, Time::MAX))
    }

    /// Fails if it has lapsed.
    pub fn check(&self) -> Result<()> {
        self.shard.check_retained(self.claim.time)
    }

    /// Gives up the history before `time`.
    pub fn advance(&mut self, time: Time) {
        if time > self.claim.time {
            let allowance = self.claim.allowance.max(self.shard.engine.history_limit);
            self.exchange(Claim { time, allowance, ..self.claim });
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
