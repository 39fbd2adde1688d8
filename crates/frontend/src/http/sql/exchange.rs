//! One request and its answer, as the client of a session.

use std::collections::VecDeque;
use std::time::Instant;

use freshet_repr::{Error, Interrupt, Result, SqlState, bail, error};
use freshet_session::{Client, Format, Request, Response, Severity, Status};
use tokio::runtime::Handle;
use tokio::sync::mpsc::Sender;

use super::document::Document;
use super::event::{Event, Kind};

const MAX_DOCUMENT_BYTES: usize = 64 << 20;

pub enum Piece {
    /// The whole answer, with the state of its error.
    Document(Option<SqlState>, String),
    Lines(String),
}

pub struct Exchange {
    pub requests: VecDeque<Request>,
    outlet: Outlet,
    process_id: i32,
    wants_stream: bool,
    queue: Vec<Event>,
    queued_bytes: usize,
    document: Document,
    /// Until then, an error gets a status of its own even if a stream was asked for.
    is_logged_in: bool,
    /// Whether the session has answered all requests, and where it then stood.
    ended_as: Option<Status>,
    copy_format: Format,
    /// Ends the session at the next flush.
    failure: Option<Error>,
}

/// The way to the task that answers the client.
pub struct Outlet {
    pub sender: Sender<Piece>,
    pub runtime: Handle,
    pub interrupt: Interrupt,
}

impl Outlet {
    /// Waits while the client does not read, unless the session is to end.
    fn send(&self, piece: Piece) -> Result<()> {
        loop {
            let room = async { tokio::time::timeout(Interrupt::POLL, self.sender.reserve()).await };
            match self.runtime.block_on(room) {
                Ok(Ok(permit)) => {
                    permit.send(piece);
                    return Ok(());
                }
                Ok(Err(_)) => bail!(CONNECTION_FAILURE, "connection to client lost"),
                Err(_) if self.interrupt.is_fatal() => self.interrupt.check()?,
                Err(_) => {}
            }
        }
    }

    /// Leaves the waiting to the runtime, so that a client that does not read keeps no thread.
    fn send_last(self, piece: Piece) {
        self.runtime.spawn(async move { self.sender.send(piece).await });
    }
}

impl Exchange {
    pub fn new(outlet: Outlet, process_id: i32, wants_stream: bool) -> Exchange {
        Exchange {
            requests: VecDeque::new(),
            outlet,
            process_id,
            wants_stream,
            queue: Vec::new(),
            queued_bytes: 0,
            document: Document::default(),
            is_logged_in: false,
            ended_as: None,
            copy_format: Format::Text,
            failure: None,
        }
    }

    /// Sends the rest of the answer, once the session has ended.
    pub fn finish(mut self, outcome: Result<()>) {
        if let Some(error) = self.failure.take().or(outcome.err()) {
            self.push(Event::report(Severity::Fatal, &error));
        } else if self.ended_as == Some(Status::InBlock) {
            let message = "the request ended inside a transaction, which was rolled back";
            let error = Error::new(SqlState::ACTIVE_SQL_TRANSACTION, message)
                .with_hint("Send BEGIN, the statements and COMMIT together.");
            self.push(Event::report(Severity::Error, &error));
        }
        self.push(Event::new(Kind::Done, true));
        let piece = self.take_queue().unwrap_or_else(|| {
            let document = std::mem::take(&mut self.document);
            Piece::Document(document.failure(), document.into_json())
        });
        self.outlet.send_last(piece);
    }

    fn push(&mut self, event: Event) {
        if self.failure.is_none() {
            self.queued_bytes += event.json.len();
            self.queue.push(event);
        }
    }

    /// `None` if the events have gone into the document.
    fn take_queue(&mut self) -> Option<Piece> {
        self.queued_bytes = 0;
        if !(self.wants_stream && self.is_logged_in) {
            self.queue.drain(..).for_each(|event| self.document.add(event));
            return None;
        }
        let mut lines = String::new();
        self.queue.drain(..).for_each(|event| event.append_line(&mut lines));
        Some(Piece::Lines(lines))
    }
}

impl Client for Exchange {
    fn receive(&mut self, _: Option<Instant>) -> Result<Option<Request>> {
        Ok(Some(self.requests.pop_front().unwrap_or(Request::Terminate)))
    }

    fn has_request(&self) -> bool {
        true
    }

    fn send(&mut self, response: Response<'_>) {
        match response {
            Response::LoggedIn => self.push(Event::new(Kind::Pid, self.process_id)),
            Response::Ready(_) if !self.is_logged_in => self.is_logged_in = true,
            Response::Ready(status) => self.ended_as = Some(status),
            Response::Columns(columns, _) => self.push(Event::columns(columns)),
            Response::Row { row, columns, text, .. } => match Event::row(row, columns, text) {
                Ok(event) => self.push(event),
                Err(error) => _ = self.failure.get_or_insert(error),
            },
            Response::Complete(tag) => self.push(Event::new(Kind::Tag, tag)),
            Response::Report(severity, error) => self.push(Event::report(severity, error)),
            Response::CopyIn { .. } => {
                let hint = "Use INSERT, COPY INTO from a stage, or a PostgreSQL client.";
                self.failure =
                    Some(Error::unsupported("COPY FROM STDIN over HTTP").with_hint(hint));
            }
            Response::CopyOut { format, .. } => {
                self.copy_format = format;
                self.push(Event::copy_columns(format));
            }
            Response::CopyData(data) => self.push(Event::copy_row(self.copy_format, data)),
            // It has no `charset`, since JSON is always UTF-8.
            Response::ConvertedRow(_)
            | Response::Setting { .. }
            | Response::Parsed
            | Response::Bound
            | Response::Closed
            | Response::Parameters(_)
            | Response::NoColumns
            | Response::Suspended
            | Response::EmptyQuery
            | Response::Notification(_)
            | Response::CopyBoth
            | Response::CopyDone => {}
        }
    }

    fn queued(&self) -> usize {
        self.queued_bytes
    }

    fn retract(&mut self, size: usize) {
        while self.queued_bytes > size
            && let Some(event) = self.queue.pop()
        {
            self.queued_bytes -= event.json.len();
        }
    }

    fn flush(&mut self) -> Result<()> {
        if let Some(error) = &self.failure {
            return Err(error.clone());
        }
        let has_events = !self.queue.is_empty();
        match self.take_queue() {
            Some(piece) if has_events => self.outlet.send(piece),
            // What has committed is reported, whatever its size.
            None if self.ended_as.is_none() && self.document.size() > MAX_DOCUMENT_BYTES => {
                Err(error!(PROGRAM_LIMIT_EXCEEDED, "the answer exceeds {MAX_DOCUMENT_BYTES} bytes")
                    .with_hint("Ask for a stream, with \"Accept: application/x-ndjson\"."))
            }
            _ => Ok(()),
        }
    }

    fn can_stream(&self) -> bool {
        self.wants_stream
    }

    fn terminator(&self) -> Box<dyn Fn() + Send> {
        let interrupt = self.outlet.interrupt.clone();
        Box::new(move || interrupt.shut_down())
    }

    /// It never waits for a request.
    fn waker(&mut self) -> Result<Box<dyn Fn() + Send>> {
        Ok(Box::new(|| {}))
    }
}
