//! What `pg_stat_statements` shows: sums over the runs of statements that differ only in constants.

use std::time::Duration;

use foldhash::HashMap;
use freshet_repr::ObjectId;
use parking_lot::Mutex;

/// Beyond this many, the tenth that has run least is forgotten.
const MAX_STATEMENTS: usize = 5_000;
const MAX_TEXT_BYTES: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct StatementKey {
    pub role: ObjectId,
    pub database: ObjectId,
    pub fingerprint: u64,
}

/// Its times are in milliseconds.
#[derive(Clone, Default)]
pub struct StatementTotals {
    pub text: String,
    pub calls: u64,
    pub rows: u64,
    pub total_time: f64,
    pub min_time: f64,
    pub max_time: f64,
    squares: f64,
}

impl StatementTotals {
    pub fn mean_time(&self) -> f64 {
        self.total_time / self.calls as f64
    }

    pub fn standard_deviation(&self) -> f64 {
        (self.squares / self.calls as f64 - self.mean_time().powi(2)).max(0.0).sqrt()
    }
}

#[derive(Default)]
pub struct Statements(Mutex<HashMap<StatementKey, StatementTotals>>);

impl Statements {
    /// `text` is asked for the first time only.
    pub fn note(
        &self,
        key: StatementKey,
        (time, rows): (Duration, u64),
        text: impl FnOnce() -> String,
    ) {
        let (time, mut all) = (time.as_secs_f64() * 1000.0, self.0.lock());
        if !all.contains_key(&key) {
            let mut text = parking_lot::MutexGuard::unlocked(&mut all, text);
            text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
            text.shrink_to_fit();
            forget_rare(&mut all);
            all.entry(key).or_insert(StatementTotals {
                text,
                min_time: time,
                ..Default::default()
            });
        }
        all.entry(key).and_modify(|totals| {
            (totals.calls, totals.rows) = (totals.calls + 1, totals.rows + rows);
            (totals.min_time, totals.max_time) =
                (totals.min_time.min(time), totals.max_time.max(time));
            totals.total_time += time;
            totals.squares += time * time;
        });
    }

    pub fn all(&self) -> Vec<(StatementKey, StatementTotals)> {
        self.0.lock().iter().map(|(key, totals)| (*key, totals.clone())).collect()
    }

    pub fn forget(&self, goes: impl Fn(&StatementKey) -> bool) {
        self.0.lock().retain(|key, _| !goes(key));
    }
}

fn forget_rare(all: &mut HashMap<StatementKey, StatementTotals>) {
    if all.len() >= MAX_STATEMENTS {
        let mut keys = Vec::from_iter(all.iter().map(|(key, totals)| (totals.calls, *key)));
        let (rare, ..) = keys.select_nth_unstable_by_key(MAX_STATEMENTS / 10, |(calls, _)| *calls);
        rare.iter().for_each(|(_, key)| drop(all.remove(key)));
    }
}
