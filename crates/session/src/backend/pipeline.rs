//! The steps that are yet to run, and those that are kept to run again unseen by the client.
//!
//! From the first statement of an implicit transaction on, its output is held back and its steps are
//! kept. Once any of that output has left, or too much has piled up, it cannot be replayed.

use std::collections::VecDeque;

use bytes::Bytes;
use freshet_repr::Result;
use freshet_syntax::Statement;

use crate::client::{Client, Request, Response};
use crate::dispatch::Caller;
use crate::reuse::Instance;
use crate::session::Notices;

/// The size of the requests that are kept.
const MAX_KEPT: usize = 64 << 20;

/// The unit of work that fails, and that a retry repeats.
pub enum Step {
    Request(Request),
    /// One statement of a `Request::Query`.
    Statement {
        statement: Statement,
        instance: Option<Instance>,
        alone: bool,
        last: bool,
    },
}

impl Step {
    pub fn runs_statement(&self) -> bool {
        matches!(self, Step::Statement { .. } | Step::Request(Request::Execute { .. }))
    }

    /// Whether the client sends no `Sync` after it.
    pub fn awaits_ready(&self) -> bool {
        let Step::Request(request) = self else { return true };
        matches!(
            request,
            Request::Query(_) | Request::Sync | Request::Invalid { awaits_ready: true, .. }
        )
    }

    fn heap_size(&self) -> usize {
        let Step::Request(request) = self else { return 0 };
        match request {
            Request::Query(text) | Request::Parse { text, .. } | Request::CopyFail(text) => {
                text.len()
            }
            Request::CopyData(data) => data.len(),
            Request::Bind(bind) => {
                let values = bind.parameters.iter().flatten().map(|value| value.len());
                size_of_val(&*bind.parameters) + values.sum::<usize>()
            }
            Request::Describe(..)
            | Request::Execute { .. }
            | Request::Close(..)
            | Request::Flush
            | Request::Sync
            | Request::CopyDone
            | Request::Invalid { .. }
            | Request::Terminate => 0,
        }
    }
}

pub struct Pipeline<'a> {
    pub client: &'a mut dyn Client,
    /// What runs before the next request is read.
    pub pending: VecDeque<Step>,
    /// Whether the running statement is the last of its query. `None` in the extended protocol.
    pub ends_query: Option<bool>,
    replay: Option<Replay>,
}

#[derive(Default)]
struct Replay {
    steps: Vec<Step>,
    size: usize,
    /// All that the client sent, if the first step is a `COPY FROM STDIN`.
    copy_input: Option<Vec<Bytes>>,
    /// The output from before the first of `steps`.
    queued: usize,
}

impl Pipeline<'_> {
    pub fn new(client: &mut dyn Client) -> Pipeline<'_> {
        Pipeline { client, pending: VecDeque::new(), ends_query: None, replay: None }
    }

    pub fn send_notices(&mut self, notices: &mut Notices) {
        for (severity, notice) in notices.take() {
            self.client.send(Response::Report(severity, &notice));
        }
    }

    pub fn begin_replay(&mut self) {
        self.replay = Some(Replay { queued: self.client.queued(), ..Replay::default() });
    }

    pub fn end_replay(&mut self) {
        self.replay = None;
    }

    pub fn can_replay(&self) -> bool {
        self.replay.is_some()
    }

    pub fn record(&mut self, step: Step) {
        // The statements of a query follow as steps of their own.
        if let Some(replay) = &mut self.replay
            && !matches!(step, Step::Request(Request::Query(_)))
        {
            replay.size += size_of::<Step>() + step.heap_size();
            replay.steps.push(step);
            self.replay.take_if(|replay| replay.size > MAX_KEPT);
        }
    }

    /// Takes back the output of the steps that are kept.
    pub fn retract(&mut self) {
        self.replay.iter().for_each(|replay| self.client.retract(replay.queued));
    }

    /// Queues the steps to run again, up to the one that `failed`.
    pub fn replay(&mut self, failed: Step) {
        self.retract();
        self.pending.push_front(failed);
        if let Some(replay) = &mut self.replay {
            replay.steps.drain(..).rev().for_each(|step| self.pending.push_front(step));
            replay.size = 0;
        }
    }

    /// Sends output that says nothing about the data. In a first step, no retry would take it back.
    fn flush_early(&mut self) -> Result<()> {
        self.replay.take_if(|replay| !replay.steps.is_empty());
        self.replay.iter_mut().for_each(|replay| replay.queued = 0);
        self.client.flush()
    }

    /// The input that the running `COPY` had in an earlier try.
    pub fn kept_copy_input(&self) -> Option<Vec<Bytes>> {
        self.replay.as_ref().filter(|replay| replay.steps.is_empty())?.copy_input.clone()
    }

    /// Sends the request for a `COPY`'s input, all of which is then to go to `keep_chunk`.
    pub fn begin_copy(&mut self) -> Result<()> {
        self.replay.iter_mut().for_each(|replay| replay.copy_input = Some(Vec::new()));
        self.flush_early()
    }

    pub fn keep_chunk(&mut self, chunk: &Bytes) {
        if let Some(Replay { copy_input: Some(input), size, .. }) = &mut self.replay {
            input.push(chunk.clone());
            *size += size_of::<Bytes>() + chunk.len();
            self.replay.take_if(|replay| replay.size > MAX_KEPT);
        }
    }
}

impl Caller for Pipeline<'_> {
    fn is_last_statement(&mut self) -> Result<bool> {
        if let Some(ends_query) = self.ends_query {
            return Ok(ends_query);
        }
        if self.pending.is_empty() && self.client.has_request() {
            self.pending.extend(self.client.receive(None)?.map(Step::Request));
        }
        Ok(matches!(self.pending.front(), Some(Step::Request(Request::Sync))))
    }

    fn flush_notices(&mut self, notices: &mut Notices) -> Result<()> {
        self.send_notices(notices);
        self.flush_early()
    }
}
