//! Counts of commits since the start.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// The upper bounds of the histogram's buckets, in microseconds.
pub const LATENCY_BOUNDS: [u64; 12] = [
    250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 1_000_000, 10_000_000,
];

#[derive(Default)]

pub struct CommitStatistics {
    pub started_at: Start,
    /// The last is for those beyond all bounds.
    pub commits: [AtomicU64; LATENCY_BOUNDS.len() + 1],
    pub commit_micros: AtomicU64,
    pub conflicts: AtomicU64,
}

/// When the counting began, as a `timestamptz`.
pub struct Start(pub i64);

impl Default for Start {
    fn default() -> Start {
        Start(freshet_repr::datetime::wall_clock())
    }
}

impl CommitStatistics {
    pub(crate) fn note_commit(&self, time: Duration) {
        let micros = time.as_micros() as u64;
        let bucket = LATENCY_BOUNDS.partition_point(|bound| *bound < micros);
        self.commits[bucket].fetch_add(1, Ordering::Relaxed);
        self.commit_micros.fetch_add(micros, Ordering::Relaxed);
    }

    /// At a statement or at the commit.
    pub fn note_conflict(&self) {
        self.conflicts.fetch_add(1, Ordering::Relaxed);
    }
}
