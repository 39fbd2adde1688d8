//! Running an implicit transaction again after a lost conflict, unseen by the client.
//!
//! From its first statement on, the session holds the transaction's output back and keeps its steps.
//! Once any of that output has left, or too much has piled up, a conflict is the client's to handle.

use bytes::Bytes;
use freshet_coordinator::Footprint;
use freshet_repr::Result;

use crate::client::{Client, Request, Status};
use crate::locks::LockCounts;
use crate::portal::Portals;
use crate::prepared::PreparedStatements;
use crate::session::{Session, Step};
use crate::settings::SettingsStack;
use crate::transaction::Transaction;

/// Output is written in pieces of about this size.
const WRITE_SIZE: usize = 64 << 10;
/// The output that is held back for a transaction that has only read so far.
const HELD_FOR_READER: usize = 1 << 20;
/// The output that is held back for a transaction that has written, and the requests that are kept.
const HELD_FOR_WRITER: usize = 64 << 20;
const LOSSES_BEFORE_PRIORITY: u32 = 2;
/// With priority it loses only if it has had to wait for somebody, or has touched other tables.
const MAX_LOSSES: u32 = 20;

pub struct Attempt {
    steps: Vec<Step>,
    steps_size: usize,
    losses: u32,
    /// Of the tries after the first.
    footprint: Footprint,
    /// All that the client sent, if the first step is a `COPY FROM STDIN`.
    copy_input: Option<Vec<Bytes>>,
    /// The session as it was before the first of `steps`.
    queued: usize,
    settings: SettingsStack,
    prepared: PreparedStatements,
    portals: Portals,
    locks: LockCounts,
}

impl Attempt {
    fn has_priority(&self) -> bool {
        self.losses >= LOSSES_BEFORE_PRIORITY
    }

    /// What the next try should have priority over, if it is time for that.
    pub fn priority(&self) -> Option<Footprint> {
        self.has_priority().then(|| self.footprint.clone())
    }

    /// Call it before the commit.
    pub fn note_footprint(&mut self, transaction: &Transaction) {
        if self.losses > 0 {
            transaction.add_to_footprint(&mut self.footprint);
        }
    }
}

pub fn keep_chunk(attempt: &mut Option<Attempt>, chunk: &Bytes) {
    if let Some(Attempt { copy_input: Some(input), steps_size, .. }) = attempt {
        input.push(chunk.clone());
        *steps_size += size_of::<Bytes>() + chunk.len();
        if *steps_size > HELD_FOR_WRITER {
            *attempt = None;
        }
    }
}

/// Sends what a running statement has to say. If it comes first, that tells the client nothing
/// that a retry would take back.
pub fn flush_notices(attempt: &mut Option<Attempt>, client: &mut dyn Client) -> Result<()> {
    if attempt.as_ref().is_some_and(Attempt::has_priority) {
        return Ok(());
    }
    *attempt =
        attempt.take().filter(|it| it.steps.is_empty()).map(|it| Attempt { queued: 0, ..it });
    client.flush()
}

impl Session<'_> {
    /// Starts keeping steps, if `step` may be the one that takes an implicit snapshot.
    pub fn begin_attempt(&mut self, step: &Step) {
        let fresh = self.block.status == Status::Idle && !self.block.has_snapshot();
        if step.runs_statement() && fresh && self.attempt.is_none() {
            self.attempt = Some(Attempt {
                steps: Vec::new(),
                steps_size: 0,
                losses: 0,
                footprint: Footprint::default(),
                copy_input: None,
                queued: self.client.queued(),
                settings: self.settings.clone(),
                prepared: self.prepared.clone(),
                portals: self.portals.before_transaction(),
                locks: self.effects.locks.borrow().counts(),
            });
        }
    }

    /// Whether the running statement is the first of an implicit transaction.
    pub fn is_first_step(&self) -> bool {
        self.attempt.as_ref().is_some_and(|attempt| attempt.steps.is_empty())
    }

    /// The input that the running `COPY` had in an earlier try.
    pub fn kept_copy_input(&self) -> Option<Vec<Bytes>> {
        self.attempt.as_ref().filter(|_| self.is_first_step())?.copy_input.clone()
    }

    /// Sends the request for a `COPY`'s input. That tells the client nothing about the data, so a
    /// `COPY` that comes first can still be retried, if [`keep_chunk`] gets all of its input.
    pub fn flush_before_copy(&mut self) -> Result<()> {
        let attempt = self.attempt.take_if(|attempt| attempt.steps.is_empty());
        self.flush()?;
        self.attempt =
            attempt.map(|attempt| Attempt { queued: 0, copy_input: Some(Vec::new()), ..attempt });
        Ok(())
    }

    pub fn record(&mut self, step: Step) {
        let Some(attempt) = &mut self.attempt else { return };
        attempt.steps_size += size_of::<Step>();
        attempt.steps_size += match &step {
            // Its statements follow as steps of their own.
            Step::Request(Request::Query(_)) => return,
            Step::Request(Request::Parse { text, .. }) => text.len(),
            Step::Request(Request::CopyData(data)) => data.len(),
            Step::Request(Request::Bind(bind)) => {
                let values = bind.parameters.iter().flatten().map(|value| value.len());
                size_of_val(&*bind.parameters) + values.sum::<usize>()
            }
            _ => 0,
        };
        attempt.steps.push(step);
        if attempt.steps_size > HELD_FOR_WRITER {
            self.attempt = None;
        }
    }

    /// Queues the transaction's steps to run again, up to the one that `failed`, if that is possible.
    pub fn retry(&mut self, failed: Step) -> bool {
        let Some(mut attempt) = self.attempt.take() else { return false };
        if attempt.losses >= MAX_LOSSES {
            return false;
        }
        self.roll_back();
        self.client.retract(attempt.queued);
        self.settings = attempt.settings.clone();
        self.prepared = attempt.prepared.clone();
        self.portals = attempt.portals.before_transaction();
        self.effects.locks.borrow_mut().restore_counts(attempt.locks.clone());
        self.pending.push_front(failed);
        attempt.steps.drain(..).rev().for_each(|step| self.pending.push_front(step));
        attempt.steps_size = 0;
        attempt.losses += 1;
        self.attempt = Some(attempt);
        true
    }

    pub fn retract_attempt(&mut self) {
        if let Some(attempt) = self.attempt.take() {
            self.client.retract(attempt.queued);
        }
    }

    pub fn flush_if_full(&mut self) -> Result<()> {
        let queued = self.client.queued();
        if queued < WRITE_SIZE {
            return Ok(());
        }
        let limit = match &self.attempt {
            None => WRITE_SIZE,
            Some(attempt) if attempt.losses > 0 || self.block.has_written() => {
                freshet_repr::memory::buffer_size(HELD_FOR_WRITER).max(HELD_FOR_READER)
            }
            Some(_) => HELD_FOR_READER,
        };
        if queued < limit { Ok(()) } else { self.flush() }
    }

    pub fn flush(&mut self) -> Result<()> {
        self.attempt = None;
        self.interrupt.note_wait();
        self.flush_due = false;
        self.release_locks();
        self.client.flush().inspect_err(|_| self.interrupt.disconnect())
    }
}
