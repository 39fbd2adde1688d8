//! Reading one input of a dataflow: its contents at the start, then its changes.

use std::sync::Arc;

use freshet_compute::protocol::Input;
use freshet_repr::{Result, Time, Update};
use freshet_storage::{Changes, ReadAt, Scan};

use crate::Collection;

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
            Input::Stored => Time::MAX,
        }
    }

    /// Whether it will never have anything more.
    pub fn is_spent(&self) -> bool {
        self.input == Input::Stored && self.contents.is_none()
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
