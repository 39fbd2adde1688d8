//! How far a source has got, and what sessions wait for it to do.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use freshet_repr::{Error, Interrupt, Result, Time};
use parking_lot::{Condvar, Mutex};

/// For so long after it was measured, a lag of nothing counts as none.
const FRESH: Time = 5_000_000;

#[derive(Clone, Copy)]
pub struct Lag {
    pub bytes: Option<u64>,
    pub records: Option<u64>,
    /// All that upstream had at this time is here.
    pub current_at: Time,
}

/// What is being done to a table, besides following the stream.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mending {
    /// Upstream may have changed rows without saying so, and the two are being compared.
    Verifying,
    /// It differs from upstream, and is being copied again.
    Repairing,
}

/// Of the copy of a table that is under way.
#[derive(Clone, Copy, Default)]
pub struct Copied {
    pub rows: u64,
    /// Upstream's guess of how many there are.
    pub estimate: Option<u64>,
}

/// A session's wish for `REFRESH SCHEMA`. It is withdrawn by dropping it.
pub struct Refresh {
    pub(crate) table: u64,
    /// With the notices for the client.
    pub outcome: OnceLock<Result<Vec<Error>>>,
}

#[derive(Default)]
pub struct SourceProgress {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// The last ticket that a read has taken, and the last that the source has caught up with.
    asked: u64,
    reached: u64,
    lag: Option<Lag>,
    mending: BTreeMap<u64, Mending>,
    copied: BTreeMap<u64, Copied>,
    refreshes: Vec<Weak<Refresh>>,
    wake: Option<Box<dyn Fn() + Send>>,
}

impl Lag {
    pub fn age(self, now: Time) -> Duration {
        let (age, is_level) =
            (now.saturating_sub(self.current_at), self.bytes.or(self.records) == Some(0));
        Duration::from_micros(if is_level && age < FRESH { 0 } else { age })
    }
}

/// For sessions. A table is known by its shard.
impl SourceProgress {
    /// The ticket stands for all that upstream has committed by now.
    pub fn ask(&self) -> u64 {
        let mut state = self.state.lock();
        state.asked += 1;
        state.wake.iter().for_each(|wake| wake());
        state.asked
    }

    /// Whether these tables have all that the ticket stands for. It waits for a moment at most.
    pub fn await_ticket(&self, ticket: u64, tables: &[u64]) -> bool {
        let is_behind = |state: &mut State| {
            state.reached < ticket || tables.iter().any(|it| state.mending.contains_key(it))
        };
        !self.changed.wait_while_for(&mut self.state.lock(), is_behind, Interrupt::POLL).timed_out()
    }

    pub fn refresh(&self, table: u64) -> Arc<Refresh> {
        let (refresh, mut state) =
            (Arc::new(Refresh { table, outcome: OnceLock::new() }), self.state.lock());
        state.refreshes.push(Arc::downgrade(&refresh));
        state.wake.iter().for_each(|wake| wake());
        refresh
    }

    pub fn lag(&self) -> Option<Lag> {
        self.state.lock().lag
    }

    pub fn mending(&self, table: u64) -> Option<Mending> {
        self.state.lock().mending.get(&table).copied()
    }

    pub fn copied(&self, table: u64) -> Option<Copied> {
        self.state.lock().copied.get(&table).copied()
    }
}

/// For the source.
impl SourceProgress {
    /// `wake` is called when a session has asked for something.
    pub(crate) fn on_request(&self, wake: impl Fn() + Send + 'static) {
        self.state.lock().wake = Some(Box::new(wake));
    }

    /// The ticket of the reads that wait. It stands for what upstream has after this call.
    pub(crate) fn awaited(&self) -> Option<u64> {
        let state = self.state.lock();
        (state.asked > state.reached).then_some(state.asked)
    }

    pub(crate) fn reach(&self, ticket: u64) {
        self.state.lock().reached = ticket;
        self.changed.notify_all();
    }

    pub(crate) fn set_lag(&self, lag: Lag) {
        self.state.lock().lag = Some(lag);
    }

    pub(crate) fn set_mending(&self, table: u64, mending: Option<Mending>) {
        let all = &mut self.state.lock().mending;
        match mending {
            Some(mending) => all.insert(table, mending),
            None => all.remove(&table).inspect(|_| _ = self.changed.notify_all()),
        };
    }

    pub(crate) fn set_copied(&self, table: u64, copied: Option<Copied>) {
        let all = &mut self.state.lock().copied;
        match copied {
            Some(copied) => all.insert(table, copied),
            None => all.remove(&table),
        };
    }

    /// Those that still wait for an answer, oldest first.
    pub(crate) fn refreshes(&self) -> Vec<Arc<Refresh>> {
        let all = &mut self.state.lock().refreshes;
        all.retain(|it| it.upgrade().is_some_and(|it| it.outcome.get().is_none()));
        all.iter().filter_map(Weak::upgrade).collect()
    }
}
