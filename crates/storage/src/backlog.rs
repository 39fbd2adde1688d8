//! How much history a shard has piled up since a time, which is what a hold on that time costs.

use std::collections::VecDeque;

use freshet_repr::{Diff, Time, Update};

/// A sample is kept for each time that this much has been logged.
const SAMPLE_BYTES: u64 = 256 << 10;

/// An amount of updates.
#[derive(Clone, Copy, Debug, Default)]
pub struct Volume {
    pub bytes: u64,
    pub updates: u64,
}

impl Volume {
    pub fn add_row(&mut self, bytes: usize) {
        // About what its key and its stamp take.
        self.bytes += 24 + bytes as u64;
        self.updates += 1;
    }

    pub fn add_updates(&mut self, updates: &[Update]) {
        updates.iter().for_each(|update| self.add_row(update.row.bytes().len()));
    }

    pub fn add(&mut self, other: Volume) {
        self.bytes += other.bytes;
        self.updates += other.updates;
    }
}

#[derive(Clone, Copy)]
pub struct Sample {
    pub time: Time,
    /// Since the server started.
    pub logged: Volume,
    pub rows: Diff,
}

#[derive(Default)]
pub struct Backlog(VecDeque<Sample>);

impl Backlog {
    pub fn add(&mut self, sample: Sample, since: Time) {
        while self.0.pop_front_if(|first| first.time <= since).is_some() {}
        if self.0.back().is_none_or(|last| sample.logged.bytes >= last.logged.bytes + SAMPLE_BYTES)
        {
            self.0.push_back(sample);
        }
    }

    /// Whether what was logged after `start`, up to `end`, is more than `allowance` and two copies
    /// of the rows. So loading or rewriting a relation, however large, ends no hold.
    pub fn exceeds(&self, (start, end): (Time, Time), allowance: u64) -> bool {
        let [first, end] = [start, end].map(|time| self.0.partition_point(|it| it.time <= time));
        if first + 1 >= end {
            return false;
        }
        let (first, last) = (self.0[first], self.0[end - 1]);
        let row_bytes = last.logged.bytes / last.logged.updates.max(1);
        let copy = row_bytes.saturating_mul(first.rows.max(last.rows).max(0) as u64);
        last.logged.bytes - first.logged.bytes > allowance.saturating_add(copy.saturating_mul(2))
    }
}
