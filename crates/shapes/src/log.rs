//! The changes of one shape, and the positions among them.

use std::collections::VecDeque;
use std::fmt;
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering};

use freshet_repr::{Result, Time};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::message::PAGE_BYTES;
use crate::spool::{Kept, Piece, Spool};

/// The position after all commits up to `time`, and after `part` pieces of the next one. Time 0
/// counts the pieces of the snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Offset {
    pub time: Time,
    pub part: u32,
}

impl Offset {
    pub const START: Offset = Offset { time: 0, part: 0 };

    pub fn after(time: Time) -> Offset {
        Offset { time, part: 0 }
    }

    pub fn is_in_snapshot(self) -> bool {
        self.time == 0
    }
}

impl fmt::Display for Offset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}", self.time, self.part)
    }
}

impl FromStr for Offset {
    type Err = ();

    fn from_str(text: &str) -> Result<Offset, ()> {
        let (time, part) = text.split_once('_').ok_or(())?;
        Ok(Offset { time: time.parse().map_err(drop)?, part: part.parse().map_err(drop)? })
    }
}

/// Messages, the position after them, and at the end of the log a way to hear of more.
pub type Stretch = (Vec<u8>, Offset, Option<watch::Receiver<()>>);

pub struct Log {
    state: Mutex<State>,
    is_open: AtomicBool,
    news: watch::Sender<()>,
}

struct State {
    /// Nothing after this is missing.
    start: Offset,
    /// Each with the position after it.
    pieces: VecDeque<(Piece, Offset)>,
}

impl Log {
    pub fn after(time: Time) -> Log {
        let state = Mutex::new(State { start: Offset::after(time), pieces: VecDeque::new() });
        Log { state, is_open: AtomicBool::new(true), news: watch::Sender::new(()) }
    }

    /// Takes a whole commit, so that the end of the log is always the end of one.
    pub fn append(&self, time: Time, pieces: Vec<Piece>) {
        let Some(last) = pieces.len().checked_sub(1) else { return };
        let end = |index| match index == last {
            true => Offset::after(time),
            false => Offset { time: time - 1, part: index as u32 + 1 },
        };
        let placed = pieces.into_iter().enumerate().map(|(index, piece)| (piece, end(index)));
        self.state.lock().pieces.extend(placed);
        self.wake();
    }

    pub fn wake(&self) {
        self.news.send_replace(());
    }

    pub fn reaches_back_to(&self, offset: Offset) -> bool {
        self.state.lock().start <= offset
    }

    /// `None` if it cannot say what has happened since `offset`.
    pub fn read(&self, mut offset: Offset, spool: &Spool) -> Result<Option<Stretch>> {
        let news = self.news.subscribe();
        let state = self.state.lock();
        if offset < state.start || !self.is_open() {
            return Ok(None);
        }
        let first = state.pieces.partition_point(|(_, end)| *end <= offset);
        let (mut chosen, mut size) = (Vec::new(), 0);
        for (piece, end) in state.pieces.range(first..) {
            if size >= PAGE_BYTES {
                break;
            }
            chosen.push(*piece);
            (size, offset) = (size + piece.length, *end);
        }
        let is_end = first + chosen.len() == state.pieces.len();
        drop(state);
        let mut messages = Vec::with_capacity(size + 128);
        for piece in chosen {
            if !spool.read(piece, &mut messages)? {
                return Ok(None);
            }
        }
        Ok(Some((messages, offset, is_end.then_some(news))))
    }

    pub fn trim(&self, kept: &Kept) {
        let mut state = self.state.lock();
        while let Some((_, end)) = state.pieces.pop_front_if(|(piece, _)| kept.lacks(*piece)) {
            state.start = end;
        }
    }

    pub fn is_open(&self) -> bool {
        self.is_open.load(Ordering::Acquire)
    }

    pub fn is_awaited(&self) -> bool {
        self.news.receiver_count() > 0
    }

    /// It gets no further changes, so its clients must start again.
    pub fn close(&self) {
        self.is_open.store(false, Ordering::Release);
        self.wake();
    }
}
