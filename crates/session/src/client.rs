//! What a session and its client say to each other, whatever carries it.

use freshet_coordinator::Message;
use freshet_repr::Charset;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use freshet_bind::OutputColumn;
use freshet_coordinator::Peer;
use freshet_repr::codec::TextContext;
use freshet_repr::{Error, ObjectId, Result, Row, Type};

/// The other end of a session. An error from any method ends the session.
pub trait Client {
    /// Waits for the next request. `None` means that the deadline has passed, or that it was woken.
    fn receive(&mut self, deadline: Option<Instant>) -> Result<Option<Request>>;

    /// Whether `receive` would return without waiting.
    fn has_request(&self) -> bool;

    /// Queues a response. Nothing leaves before `flush`.
    fn send(&mut self, response: Response<'_>);

    /// The bytes that are queued.
    fn queued(&self) -> usize;

    /// Takes back everything that was sent since `queued` returned `size`.
    fn retract(&mut self, size: usize);

    fn flush(&mut self) -> Result<()>;

    /// Whether what is flushed reaches the client before the statement ends, as a subscription needs.
    fn can_stream(&self) -> bool {
        true
    }

    /// Converts all further text to and from this encoding, if it carries bytes.
    fn set_charset(&mut self, _: Option<&Arc<Charset>>) {}

    /// The encoding of its parameters and the data of `COPY`, unless that is UTF-8.
    fn charset(&self) -> Option<Arc<Charset>> {
        None
    }

    /// What ends the session from another thread, also while it waits for a request.
    fn terminator(&self) -> Box<dyn Fn() + Send>;

    /// What makes the current or the next `receive` return early, from another thread.
    fn waker(&mut self) -> Result<Box<dyn Fn() + Send>>;
}

pub struct Login {
    pub user: String,
    /// Set once the client has proved to be it.
    pub role: Option<ObjectId>,
    pub peer: Peer,
    pub database: String,
    pub settings: Vec<(String, String)>,
    /// What `pg_backend_pid()` returns.
    pub process_id: i32,
    pub max_connections: usize,
    /// Whether it takes the commands of logical replication too.
    pub is_replication: bool,
}

/// The empty name is that of the unnamed statement or portal.
pub enum Request {
    Query(String),
    Parse {
        name: String,
        text: String,
        /// 0 asks for the type to be inferred.
        type_oids: Vec<u32>,
    },
    Bind(Bind),
    Describe(Target, String),
    Execute {
        portal: String,
        limit: Option<u64>,
    },
    Close(Target, String),
    Flush,
    Sync,
    CopyData(Bytes),
    CopyDone,
    CopyFail(String),
    /// A request that could not be read. With `awaits_ready`, no `Sync` follows it.
    Invalid {
        error: Error,
        awaits_ready: bool,
    },
    Terminate,
}

/// A list of formats is empty for all text, has one entry for all values, or has one for each.
pub struct Bind {
    pub portal: String,
    pub statement: String,
    pub parameter_formats: Vec<Format>,
    pub parameters: Vec<Option<Bytes>>,
    pub result_formats: Vec<Format>,
}

#[derive(Clone, Copy)]
pub enum Target {
    Statement,
    Portal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Binary,
}

impl Format {
    /// The format of value `index`, by a list such as those of [`Bind`].
    pub fn of(formats: &[Format], index: usize) -> Format {
        formats.get(index).or(formats.first()).copied().unwrap_or(Format::Text)
    }
}

pub enum Response<'a> {
    LoggedIn,
    Setting {
        name: &'a str,
        value: &'a str,
    },
    Ready(Status),
    Parsed,
    Bound,
    Closed,
    Parameters(&'a [Type]),
    Columns(&'a [OutputColumn], &'a [Format]),
    NoColumns,
    Row {
        row: &'a Row,
        columns: &'a [OutputColumn],
        formats: &'a [Format],
        text: &'a dyn TextContext,
    },

    /// A row for a client that has a `charset`.
    ConvertedRow(&'a [Option<Vec<u8>>]),
    Suspended,
    Complete(&'a str),
    EmptyQuery,
    Report(Severity, &'a Error),
    Notification(&'a Message),
    CopyIn {
        format: Format,
        columns: usize,
    },
    CopyOut {
        format: Format,
        columns: usize,
    },
    CopyBoth,
    CopyData(&'a [u8]),
    CopyDone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Debug,
    Log,
    Info,
    Notice,
    Warning,
    Error,
    Fatal,
}

/// Where a session stands with `BEGIN`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Status {
    /// Statements run in an implicit transaction.
    #[default]
    Idle,
    InBlock,
    Failed,
}
