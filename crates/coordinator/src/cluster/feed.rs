//! Feeding a dataflow's inputs: their contents at the start, then their changes.

use std::sync::Arc;

use freshet_compute::Workers;
use freshet_compute::protocol::{Command, DataflowId, Input};
use freshet_repr::{Result, Time, Update};
use freshet_storage::{Changes, ReadAt, Scan};

use crate::Collection;

/// Large chunks of input that the workers have not taken yet, at most.
const MAX_CHUNKS_IN_FLIGHT: usize = 16;
/// Smaller chunks need no acknowledgement: the limit on open advances bounds them.
const LARGE_CHUNK_BYTES: usize = 16 << 10;

/// The way to the workers.
pub struct Outbox {
    pub workers: Workers,
    chunks_in_flight: usize,
    next_worker: usize,
}

impl Outbox {
    pub fn new(workers: Workers) -> Outbox {
        Outbox { workers, chunks_in_flight: 0, next_worker: 0 }
    }

    pub fn has_room(&self) -> bool {
        self.chunks_in_flight < MAX_CHUNKS_IN_FLIGHT
    }

    pub fn send_input(&mut self, dataflow: DataflowId, input: Input, updates: Vec<Update>) {
        if updates.is_empty() {
            return;
        }
        let acknowledge = updates.iter().map(Update::size).sum::<usize>() > LARGE_CHUNK_BYTES;
        self.chunks_in_flight += usize::from(acknowledge);
        self.next_worker = (self.next_worker + 1) % self.workers.count();
        self.workers
            .send(self.next_worker, Command::Input { dataflow, input, updates, acknowledge });
    }

    pub fn input_taken(&mut self) {
        self.chunks_in_flight -= 1;
    }
}

pub struct Feed {
    pub input: Input,
    source: Arc<Collection>,
    as_of: Time,
    contents: Option<Scan>,
    changes: Changes,
}

impl Feed {
    pub fn new(input: Input, source: Arc<Collection>, as_of: Time) -> Feed {
        let contents = Some(source.shard.scan(ReadAt::committed(as_of)));
        Feed { input, changes: source.shard.changes(as_of + 1), source, as_of, contents }
    }

    /// All updates before this time have been read.
    pub fn position(&self) -> Time {
        if self.contents.is_some() { self.as_of } else { self.changes.position() }
    }

    /// The time up to which there is something to read.
    pub fn limit(&self, now: Time) -> Time {
        match self.input {
            Input::Collection(_) => self.source.complete_upper(now),
            Input::Stored(_) => Time::MAX,
        }
    }

    /// Whether it will never have anything more.
    pub fn is_spent(&self) -> bool {
        matches!(self.input, Input::Stored(_)) && self.contents.is_none()
    }

    /// The next updates before `to`, which lies after the position and within the limit.
    pub fn next_chunk(&mut self, to: Time) -> Result<Vec<Update>> {
        let Some(contents) = &mut self.contents else { return self.changes.next_chunk(to) };
        let chunk = contents.next_chunk(|_| false)?;
        if chunk.is_none() {
            self.contents = None;
        }
        Ok(chunk.unwrap_or_default())
    }
}
