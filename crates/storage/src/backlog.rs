//! How much history a shard has piled up since a time, which is what a hold on that time costs.

use std::collections::VecDeque;

use freshet_repr::{Diff, Result, Time, Update};

use crate::layout;

/// A sample is kept for each time that this much has been logged.
const SAMPLE_BYTES: u64 = 256 << 10;
/// So many of them outlast a restart, which would otherwise give each hold a new allowance.
const STORED_SAMPLES: usize = 32;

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
    pub logged: Volume,
    pub rows: Diff,
}

#[derive(Default)]
pub struct Backlog {
    samples: VecDeque<Sample>,
    /// What was logged before the server started.
    earlier: Volume,
}

impl Backlog {
    /// `sample` counts from the server's start. Returns whether it is kept.
    pub fn add(&mut self, mut sample: Sample, since: Time) -> bool {
        while self.samples.pop_front_if(|first| first.time <= since).is_some() {}
        sample.logged.add(self.earlier);
        let last = self.samples.back();
        let is_kept = last.is_none_or(|it| sample.logged.bytes >= it.logged.bytes + SAMPLE_BYTES);
        self.samples.extend(is_kept.then_some(sample));
        is_kept
    }

    /// Whether more than the newest sample is held.
    pub fn is_long(&self, since: Time) -> bool {
        self.samples.iter().rev().nth(1).is_some_and(|it| it.time > since)
    }

    pub fn encode(&self) -> Vec<u8> {
        let step = self.samples.len().div_ceil(STORED_SAMPLES).max(1);
        let samples = self.samples.iter().step_by(step).chain(self.samples.back());
        let numbers = |it: &Sample| [it.time, it.logged.bytes, it.logged.updates, it.rows as u64];
        layout::numbers(&Vec::from_iter(samples.flat_map(numbers)))
    }

    pub fn decode(record: &[u8]) -> Result<Backlog> {
        let sample = |numbers| {
            let [time, bytes, updates, rows] = layout::read_numbers(numbers)?;
            Ok(Sample { time, logged: Volume { bytes, updates }, rows: rows as Diff })
        };
        let samples: VecDeque<_> = record.chunks(32).map(sample).collect::<Result<_>>()?;
        Ok(Backlog { earlier: samples.back().map(|it| it.logged).unwrap_or_default(), samples })
    }

    /// Whether what was logged after `start`, up to `end`, is more than `allowance` and two copies
    /// of the rows. So loading or rewriting a relation, however large, ends no hold.
    pub fn exceeds(&self, times: (Time, Time), allowance: u64) -> bool {
        let (logged, copies) = self.between(times);
        logged > allowance.saturating_add(copies)
    }

    /// The bytes that were logged, and those of two copies of the rows.
    pub fn between(&self, (start, end): (Time, Time)) -> (u64, u64) {
        let samples = &self.samples;
        let [first, end] = [start, end].map(|time| samples.partition_point(|it| it.time <= time));
        if first + 1 >= end {
            return (0, 0);
        }
        let (first, last) = (samples[first], samples[end - 1]);
        let row_bytes = last.logged.bytes / last.logged.updates.max(1);
        let copy = row_bytes.saturating_mul(first.rows.max(last.rows).max(0) as u64);
        (last.logged.bytes - first.logged.bytes, copy.saturating_mul(2))
    }
}
