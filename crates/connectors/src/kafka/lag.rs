//! How far a source is behind its topic.
//!
//! At 12:00:00 the topic ends at offset 90, and at 12:00:01 at 120. A source that has committed up to 100 lacks
//! 20 records, and is current as of 12:00:00. A read that waits for upstream is such a mark too, with a ticket.

use std::collections::VecDeque;

use freshet_repr::Time;

use super::topic::Offsets;
use crate::progress::{Lag, SourceProgress};

/// Beyond so many marks, a new one takes the place of the last.
const MAX_MARKS: usize = 3600;

/// Where the partitions ended, as of a time.
struct Mark {
    time: Time,
    ends: Offsets,
    ticket: Option<u64>,
}

pub struct Marks<'a> {
    progress: &'a SourceProgress,
    unreached: VecDeque<Mark>,
    last_ticket: Option<u64>,
    current_at: Time,
    /// The ends from before the consumer began.
    first_ends: Offsets,
    /// Those of `first_ends` that it has passed. The records before them may have been compacted away, so
    /// that no offset shows it.
    passed: Offsets,
}

impl<'a> Marks<'a> {
    /// `last_commit` stands in for the time at which the source was current, until it has been.
    pub fn new(progress: &'a SourceProgress, first_ends: Offsets, last_commit: Time) -> Marks<'a> {
        let current_at = progress.lag().map_or(last_commit, |lag| lag.current_at);
        let (unreached, last_ticket, passed) = Default::default();
        Marks { progress, unreached, last_ticket, current_at, first_ends, passed }
    }

    /// That of the reads which wait, unless it has its mark.
    pub fn new_ticket(&self) -> Option<u64> {
        self.progress.awaited().filter(|ticket| Some(*ticket) > self.last_ticket)
    }

    /// `ends` were asked for after `time`, and after `ticket` was taken.
    pub fn add(&mut self, time: Time, ends: Offsets, ticket: Option<u64>) {
        self.unreached.truncate(MAX_MARKS);
        self.last_ticket = ticket.or(self.last_ticket);
        self.unreached.push_back(Mark { time, ends, ticket: self.last_ticket });
    }

    /// Says that the consumer has come to the end of a partition.
    pub fn pass(&mut self, partition: i32) {
        self.passed.extend(self.first_ends.remove_entry(&partition));
    }

    /// `committed` are the next offsets to read.
    pub fn report(&mut self, committed: &Offsets) {
        let lacking = |Mark { ends, .. }: &Mark| -> u64 {
            let reached = |partition| {
                committed.get(partition).max(self.passed.get(partition)).map_or(0, |it| *it)
            };
            ends.iter().map(|(partition, end)| (end - reached(partition)).max(0) as u64).sum()
        };
        let Some(records) = self.unreached.back().map(lacking) else { return };
        let mut reached = None;
        while let Some(mark) =
            self.unreached.pop_front_if(|mark| records == 0 || lacking(mark) == 0)
        {
            (self.current_at, reached) = (mark.time, mark.ticket);
        }
        self.progress.set_lag(Lag {
            bytes: None,
            records: Some(records),
            current_at: self.current_at,
        });
        reached.into_iter().for_each(|ticket| self.progress.reach(ticket));
    }
}
