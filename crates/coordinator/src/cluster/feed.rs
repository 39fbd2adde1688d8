//! Feeding a dataflow's inputs: their contents at the start, then their changes.

use std::sync::Arc;

use freshet_compute::protocol::{Command, DataflowId, Input, Order, SavedInput};
use freshet_compute::{Pushdown, Workers};
use freshet_plan::physical::PinnedPlan;
use freshet_repr::{Diff, Interrupt, Result, Time, Update, memory};
use freshet_storage::{Changes, ReadAt, Scan};

use super::Mailbox;
use super::scanner::{Part, Scanned, Scanner, Task};
use crate::Collection;

/// Large chunks of input that are being read, or that the workers have not taken yet, at most.
const MAX_CHUNKS_IN_FLIGHT: usize = 24;
/// And their bytes, if memory allows.
const MAX_BYTES_IN_FLIGHT: usize = 32 << 20;
/// Smaller chunks need no acknowledgement: the limit on open advances bounds them.
const LARGE_CHUNK_BYTES: usize = 16 << 10;
/// The controller reads the contents of smaller inputs itself.
const LARGE_INPUT_ROWS: u64 = 4096;

/// The way to the workers.
pub struct Outbox {
    pub workers: Workers,
    pub mailbox: Mailbox,
    pub scanner: Scanner,
    pub chunks_in_flight: usize,
    bytes_in_flight: usize,
    open_scans: usize,
    next_worker: usize,
}

impl Outbox {
    pub fn new(mailbox: Mailbox) -> Outbox {
        let (workers, scanner) = (Workers::default(), Scanner::new());
        Outbox {
            workers,
            mailbox,
            scanner,
            chunks_in_flight: 0,
            bytes_in_flight: 0,
            open_scans: 0,
            next_worker: 0,
        }
    }

    pub fn set_workers(&mut self, workers: Workers) {
        (self.workers, self.chunks_in_flight, self.bytes_in_flight) = (workers, 0, 0);
    }

    pub fn has_room(&self) -> bool {
        self.workers.are_present()
            && self.chunks_in_flight + self.open_scans < MAX_CHUNKS_IN_FLIGHT
            && self.bytes_in_flight < memory::buffer_size(MAX_BYTES_IN_FLIGHT)
    }

    fn send_input(&mut self, dataflow: DataflowId, input: Input, updates: Vec<Update>) {
        if updates.is_empty() {
            return;
        }
        let bytes = updates.iter().map(Update::size).sum::<usize>();
        let acknowledge = (bytes > LARGE_CHUNK_BYTES).then_some(bytes);
        if acknowledge.is_some() {
            self.chunks_in_flight += 1;
            self.bytes_in_flight += bytes;
        }
        self.next_worker = (self.next_worker + 1) % self.workers.count();
        let order = Order::Input { input, updates, acknowledge };
        self.workers.send(self.next_worker, Command::Order(dataflow, order));
    }

    pub fn input_taken(&mut self, bytes: usize) {
        self.chunks_in_flight -= 1;
        self.bytes_in_flight = self.bytes_in_flight.saturating_sub(bytes);
    }

    pub fn scan_ended(&mut self) {
        self.open_scans -= 1;
    }
}

pub struct Feed {
    pub input: Input,
    /// The rows of its contents that were never sent, since the plan would drop, add or change them.
    pub filtered_out: Diff,
    /// Those of them that were sent as sums.
    pub summed: Diff,
    pub source: Arc<Collection>,
    /// The rows of its contents that have been read.
    rows_read: u64,
    /// All that it has sent lies before this time.
    pub sent_upper: Time,
    as_of: Time,
    contents: Contents,
    changes: Changes,
}

enum Contents {
    Whole(Scan),
    /// With the number of parts that the scanner has.
    Parts {
        waiting: Vec<Part>,
        away: usize,
        pushdown: Arc<Pushdown>,
    },
    Sent,
}

impl Feed {
    pub fn new(input: Input, source: Arc<Collection>, as_of: Time) -> Feed {
        let contents = Contents::Whole(source.shard.scan(ReadAt::committed(as_of)));
        let changes = source.shard.changes(as_of + 1);
        Feed {
            input,
            filtered_out: 0,
            summed: 0,
            rows_read: 0,
            changes,
            source,
            sent_upper: as_of + 1,
            as_of,
            contents,
        }
    }

    /// For a dataflow whose saved state has the contents.
    pub fn resume(&mut self, saved: &SavedInput) {
        (self.contents, self.filtered_out, self.summed) =
            (Contents::Sent, saved.filtered_out, saved.summed);
    }

    /// The rows of its contents that have been read, and about how many there are.
    pub fn progress(&self) -> [u64; 2] {
        let all = self.source.shard.row_count();
        [if matches!(self.contents, Contents::Sent) { all } else { self.rows_read.min(all) }, all]
    }

    /// All updates before this time have been read.
    pub fn position(&self) -> Time {
        if matches!(self.contents, Contents::Sent) { self.changes.position() } else { self.as_of }
    }

    /// Leaves out the changes before `time`, none of which the plan would keep.
    pub fn skip_to(&mut self, time: Time) {
        if matches!(self.contents, Contents::Sent) && time > self.changes.position() {
            self.changes = self.source.shard.changes(time);
        }
    }

    /// The time up to which there is something to read.
    pub fn limit(&self, now: Time) -> Time {
        match self.input {
            Input::Collection(_) | Input::Sums(_) | Input::Passed(..) => {
                self.source.complete_upper(now)
            }
            Input::Stored(_) => Time::MAX,
        }
    }

    /// Whether it will never have anything more.
    pub fn is_spent(&self) -> bool {
        matches!((self.input, &self.contents), (Input::Stored(_), Contents::Sent))
    }

    /// Whether it can do nothing before the scanner answers.
    pub fn is_waiting(&self, outbox: &Outbox) -> bool {
        matches!(&self.contents, Contents::Parts { waiting, away, .. }
            if waiting.is_empty() || *away > outbox.scanner.threads)
    }

    /// `None` if the controller reads its contents itself.
    fn pushdown(&self, plan: &PinnedPlan) -> Option<Pushdown> {
        let shard = &self.source.shard;
        (shard.row_count() >= LARGE_INPUT_ROWS.min(shard.storage().segment_rows())).then_some(())?;
        match self.input {
            Input::Collection(id) | Input::Sums(id) | Input::Passed(id, _) => {
                Pushdown::of(plan, id, shard.arity())
            }
            Input::Stored(_) => Some(Pushdown::whole(shard.arity())),
        }
    }

    /// Sends, or has read, the next updates before `to`, which lies within the limit.
    pub fn step(
        &mut self,
        (run, plan): (DataflowId, &PinnedPlan),
        to: Time,
        outbox: &mut Outbox,
    ) -> Result<()> {
        let input = self.input;
        if self.is_waiting(outbox) {
            return Ok(());
        }
        self.contents = match std::mem::replace(&mut self.contents, Contents::Sent) {
            Contents::Whole(_) if let Some(pushdown) = self.pushdown(plan) => {
                let pieces = self.source.segments.pieces(self.as_of, &Interrupt::default())?;
                Contents::Parts {
                    waiting: Part::all_of(pieces),
                    away: 0,
                    pushdown: Arc::new(pushdown),
                }
            }
            Contents::Whole(mut scan) => {
                let Some(chunk) = scan.next_chunk(|_| false)? else { return Ok(()) };
                self.rows_read += chunk.len() as u64;
                outbox.send_input(run, input, chunk);
                Contents::Whole(scan)
            }
            Contents::Parts { mut waiting, away, pushdown } => {
                if let Some(part) = waiting.pop() {
                    let task = Task {
                        run,
                        input,
                        time: self.as_of,
                        part,
                        pushdown: Arc::clone(&pushdown),
                    };
                    outbox.scanner.scan(task, &outbox.mailbox)?;
                    outbox.open_scans += 1;
                }
                Contents::Parts { waiting, away: away + 1, pushdown }
            }
            Contents::Sent => {
                let updates = self.changes.next_chunk(to)?;
                self.sent_upper = updates.last().map_or(self.sent_upper, |last| last.time + 1);
                outbox.send_input(run, input, updates);
                Contents::Sent
            }
        };
        Ok(())
    }

    pub fn take(&mut self, Scanned { task, outcome }: Scanned, outbox: &mut Outbox) -> Result<()> {
        let (portion, Contents::Parts { waiting, away, .. }) = (outcome?, &mut self.contents)
        else {
            return Ok(());
        };
        self.rows_read +=
            (portion.updates.len() as u64).saturating_add_signed(portion.filtered_out);
        outbox.send_input(task.run, task.input, portion.updates);
        if let Input::Collection(id) = task.input {
            outbox.send_input(task.run, Input::Sums(id), portion.sums);
            for (number, passed) in portion.passed.into_iter().enumerate() {
                outbox.send_input(task.run, Input::Passed(id, number), passed);
            }
        }
        self.filtered_out += portion.filtered_out;
        self.summed += portion.summed;
        waiting.extend((!portion.is_last).then_some(task.part));
        *away -= 1;
        if waiting.is_empty() && *away == 0 {
            self.contents = Contents::Sent;
        }
        Ok(())
    }
}
