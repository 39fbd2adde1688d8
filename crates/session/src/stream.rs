//! The rows of a running statement, one at a time, and the rules of `FETCH`.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, Instant};

use freshet_query::Rows;
use freshet_repr::{Diff, Error, Interrupt, Result, Row};

use crate::cursor::Cursor;
use crate::subscription::{Event, Subscription};

/// How long a `FETCH` goes on taking what is ready, since a busy subscription never runs dry.
const CATCH_UP: Duration = Duration::from_millis(50);

pub enum Stream {
    Query(Box<dyn Iterator<Item = Result<Row>>>),
    Feed(Box<Feed>),
    /// All that remains of a portal.
    Shared(Rc<RefCell<Cursor>>),
    Fetch(Fetch),
}

pub enum Next {
    Row(Row),
    /// The next call may wait, so the client should get the rows up to here.
    Pause,
    Warning(Error),
    End,
}

/// Each row as often as its count says.
pub fn repeat_rows(mut rows: Rows) -> impl Iterator<Item = Result<Row>> {
    let mut current: (Row, Diff) = Default::default();
    std::iter::from_fn(move || {
        while current.1 <= 0 {
            current = match rows.next()? {
                Ok(next) => next,
                Err(error) => return Some(Err(error)),
            };
        }
        current.1 -= 1;
        Some(Ok(if current.1 == 0 { std::mem::take(&mut current.0) } else { current.0.clone() }))
    })
}

impl Stream {
    pub fn query(rows: Rows) -> Stream {
        Stream::Query(Box::new(repeat_rows(rows).fuse()))
    }

    pub fn of(rows: Vec<Row>) -> Stream {
        Stream::Query(Box::new(rows.into_iter().map(Ok)))
    }

    pub fn subscription(subscription: Subscription) -> Stream {
        let subscription = Some(subscription);
        Stream::Feed(Box::new(Feed { subscription, ready: VecDeque::new(), paused: false }))
    }

    pub fn fetch(
        cursor: Rc<RefCell<Cursor>>,
        count: Option<u64>,
        timeout: Option<Duration>,
    ) -> Stream {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let until_first_row = timeout.is_none();
        Stream::Fetch(Fetch { cursor, remaining: count, deadline, until_first_row })
    }

    /// The deadline ends the wait for a subscription. Queries take no notice of it.
    pub fn next(&mut self, deadline: Option<Instant>, interrupt: &Interrupt) -> Result<Next> {
        match self {
            Stream::Query(rows) => Ok(rows.next().transpose()?.map_or(Next::End, Next::Row)),
            Stream::Feed(feed) => feed.next(deadline, interrupt),
            Stream::Shared(cursor) => cursor.borrow_mut().next(deadline, interrupt),
            Stream::Fetch(fetch) => fetch.next(interrupt),
        }
    }
}

pub struct Feed {
    /// Absent once it has ended.
    subscription: Option<Subscription>,
    ready: VecDeque<Row>,
    paused: bool,
}

impl Feed {
    fn next(&mut self, deadline: Option<Instant>, interrupt: &Interrupt) -> Result<Next> {
        loop {
            if let Some(row) = self.ready.pop_front() {
                self.paused = false;
                return Ok(Next::Row(row));
            }
            let Some(subscription) = &mut self.subscription else { return Ok(Next::End) };
            let overdue = deadline.and_then(|at| Instant::now().checked_duration_since(at));
            match overdue {
                // The deadline counts only between times.
                _ if subscription.is_within_time() => {}
                Some(overdue) if overdue > CATCH_UP && !self.paused => {
                    self.paused = true;
                    return Ok(Next::End);
                }
                None if !self.paused => {
                    self.paused = true;
                    return Ok(Next::Pause);
                }
                _ => {}
            }
            match subscription.next(deadline, interrupt)? {
                Event::Rows(rows) => self.ready = rows.into(),
                Event::Warning(warning) => return Ok(Next::Warning(warning)),
                Event::Idle => {
                    self.paused = true;
                    return Ok(Next::End);
                }
                Event::End => self.subscription = None,
            }
        }
    }
}

pub struct Fetch {
    cursor: Rc<RefCell<Cursor>>,
    remaining: Option<u64>,
    deadline: Option<Instant>,
    /// Without a timeout, the first row ends the waiting.
    until_first_row: bool,
}

impl Fetch {
    fn next(&mut self, interrupt: &Interrupt) -> Result<Next> {
        if self.remaining == Some(0) {
            return Ok(Next::End);
        }
        let next = self.cursor.borrow_mut().next(self.deadline, interrupt)?;
        match next {
            Next::Row(_) => {
                self.remaining = self.remaining.map(|remaining| remaining - 1);
                if std::mem::take(&mut self.until_first_row) {
                    self.deadline = Some(Instant::now());
                }
            }
            Next::End => self.remaining = Some(0),
            Next::Pause | Next::Warning(_) => {}
        }
        Ok(next)
    }
}
