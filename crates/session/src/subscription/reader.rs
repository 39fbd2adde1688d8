//! A shard's contents and then its changes, as batches of output rows of bounded size.

use std::collections::VecDeque;
use std::sync::Arc;

use freshet_repr::sorter::{Record, ScratchSpace, Sorter};
use freshet_repr::{Interrupt, Result, Row, Time, Update, memory};
use freshet_storage::{Changes, Scan};

use super::envelope::{Envelope, Outgoing};

const BATCH_BYTES: usize = 128 << 10;

const SORTING_BYTES: usize = 2 << 20;

pub struct Contents {
    pub scan: Scan,
    pub time: Time,
    /// Whether each chunk can go out without a look at the others.
    pub is_streamed: bool,
}

pub struct Reader {
    pub envelope: Envelope,
    /// Until they have been read.
    contents: Option<Contents>,
    changes: Changes,
    /// The rest of the last chunk.
    unsorted: VecDeque<Update>,
    sorter: Sorter,
    /// The time of what the sorter has, if it has anything.
    sorting: Option<Time>,
    outgoing: Option<Outgoing>,
    /// The time of the last row that was returned.
    last_time: Option<Time>,
}

impl Reader {
    pub fn new(
        contents: Option<Contents>,
        changes: Changes,
        envelope: Envelope,
        scratch: Arc<dyn ScratchSpace>,
    ) -> Reader {
        let sorter = Sorter::new(scratch, SORTING_BYTES);
        let (unsorted, sorting, outgoing, last_time) = Default::default();
        Reader { envelope, contents, changes, unsorted, sorter, sorting, outgoing, last_time }
    }

    pub fn is_in_contents(&self) -> bool {
        self.contents.is_some()
    }

    /// The shard is not read before this time any more.
    pub fn read_position(&self) -> Time {
        self.contents.as_ref().map_or(self.changes.position(), |contents| contents.time)
    }

    fn unsorted_position(&self) -> Time {
        self.unsorted.front().map_or(self.read_position(), |update| update.time)
    }

    /// All times before this one have been returned.
    pub fn position(&self) -> Time {
        let begun = self.outgoing.as_ref().map(|outgoing| outgoing.time).or(self.sorting);
        begun.unwrap_or(self.unsorted_position())
    }

    /// Whether it has returned rows of a time that may have more.
    pub fn is_within_time(&self) -> bool {
        self.last_time == Some(self.position())
    }

    /// Appends the next rows of times before `upper`, up to the first time that has an error.
    pub fn read(&mut self, upper: Time, rows: &mut Vec<Row>, interrupt: &Interrupt) -> Result<()> {
        let mut bytes = 0;
        while bytes < BATCH_BYTES {
            memory::check()?;
            let is_streamed = self.contents.as_ref().is_some_and(|contents| contents.is_streamed);
            let is_whole =
                |time| time < self.unsorted_position() || (is_streamed && self.unsorted.is_empty());
            let whole = self.sorting.filter(|time| is_whole(*time));
            if let Some(outgoing) = &mut self.outgoing {
                let time = outgoing.time;
                let emit = &mut |row: Row| {
                    bytes += size_of::<Row>() + row.bytes().len();
                    self.last_time = Some(time);
                    rows.push(row);
                };
                if !self.envelope.write(outgoing, emit)? {
                    self.outgoing = None;
                }
            } else if let Some(time) = whole {
                self.outgoing =
                    Some(Outgoing::new(time, self.sorter.finish(&|| interrupt.check())?));
                self.sorting = None;
            } else if let Some(update) = self.unsorted.pop_front() {
                self.sorting = Some(update.time);
                self.sort(update, interrupt)?;
            } else if self.read_position() < upper && (rows.is_empty() || self.is_within_time()) {
                interrupt.check()?;
                self.unsorted = self.next_chunk(upper)?.into();
            } else {
                break;
            }
        }
        Ok(())
    }

    fn next_chunk(&mut self, upper: Time) -> Result<Vec<Update>> {
        let Some(contents) = &mut self.contents else { return self.changes.next_chunk(upper) };
        let chunk = contents.scan.next_chunk(|_| false)?;
        self.contents.take_if(|_| chunk.is_none());
        Ok(chunk.unwrap_or_default())
    }

    fn sort(&mut self, update: Update, interrupt: &Interrupt) -> Result<()> {
        let Update { is_error, row, diff: count, .. } = update;
        // Without a table's row id.
        let row =
            if is_error { row.as_ref() } else { row.as_ref().split_at(self.envelope.width).0 };
        let key = &self.envelope.key(row, is_error);
        self.sorter.push(Record { key, value: row.bytes(), count }, &|| interrupt.check())
    }
}
