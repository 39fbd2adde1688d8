//! The changes of one shape, and the positions among them.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Range;
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering};

use freshet_repr::{Result, Time};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::message::PAGE_BYTES;
use crate::spool::{Kept, Piece, Spool};

/// The position after all commits up to `time`, and after `part` messages of the next one. Time 0
/// counts the pieces of the snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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
    /// Those of its latest restarts. Only a copy of the server can have been at such a time.
    pub downtimes: Vec<Range<Time>>,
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
    pub fn after(start: Offset, downtimes: Vec<Range<Time>>) -> Log {
        let state = Mutex::new(State { start, pieces: VecDeque::new() });
        Log { downtimes, state, is_open: AtomicBool::new(true), news: watch::Sender::new(()) }
    }

    /// Takes a whole commit, so that the end of the log is always the end of one.
    pub fn append(&self, time: Time, pieces: Vec<Piece>) {
        let Some(last) = pieces.len().checked_sub(1) else { return };
        let mut part = 0;
        let placed = pieces.into_iter().enumerate().map(|(index, piece)| {
            part += piece.messages;
            (
                piece,
                if index == last { Offset::after(time) } else { Offset { time: time - 1, part } },
            )
        });
        self.state.lock().pieces.extend(placed);
        self.wake();
    }

    pub fn wake(&self) {
        self.news.send_replace(());
    }

    pub fn reaches_back_to(&self, offset: Offset) -> bool {
        self.state.lock().start <= offset
    }

    /// The earliest position from which on it has no message up to `time`.
    pub fn quiet_since(&self, time: Time) -> Offset {
        let state = self.state.lock();
        let count = state.pieces.partition_point(|(_, end)| *end <= Offset::after(time));
        // The rest of a commit is of no use without its start.
        let start = Offset::after(state.start.time + Time::from(state.start.part > 0));
        count.checked_sub(1).map_or(start, |last| state.pieces[last].1.max(start))
    }

    /// `None` if it cannot say what has happened since `offset`.
    pub fn read(&self, mut offset: Offset, spool: &Spool) -> Result<Option<Stretch>> {
        let news = self.news.subscribe();
        let state = self.state.lock();
        if offset < state.start || !self.is_open() {
            return Ok(None);
        }
        let first = state.pieces.partition_point(|(_, end)| *end <= offset);
        let before = first.checked_sub(1).map_or(state.start, |last| state.pieces[last].1);
        // A filter on `now()` makes changes at times when the server is down.
        let is_own = offset == before || offset.part > 0;
        if !is_own && self.downtimes.iter().any(|it| it.contains(&offset.time)) {
            return Ok(None);
        }
        // After a restart, the pieces of a commit can end elsewhere than they did.
        let known = offset.part - if before.time == offset.time { before.part } else { 0 };
        let next = state.pieces.get(first);
        let is_within = |(piece, end): &(Piece, Offset)| {
            known < piece.messages && end.time - Time::from(end.part == 0) == offset.time
        };
        if known > 0 && !next.is_some_and(is_within) {
            return Ok(None);
        }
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
        let lines = messages.split_inclusive(|byte| *byte == b'\n');
        let length = lines.take(known as usize).map(<[u8]>::len).sum::<usize>();
        messages.drain(..length);
        Ok(Some((messages, offset, is_end.then_some(news))))
    }

    pub fn trim(&self, kept: &Kept) {
        let mut state = self.state.lock();
        while let Some((_, end)) = state.pieces.pop_front_if(|(piece, _)| kept.lacks(*piece)) {
            state.start = state.start.max(end);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_position_within_a_commit_holds_however_that_is_cut() {
        let spool = Spool::new(&std::env::temp_dir());
        let piece = |text: &str| spool.write(text.as_bytes(), text.lines().count() as u32).unwrap();
        let log = Log::after(Offset::after(5), Vec::from_iter(std::iter::once(7..9)));
        log.append(10, vec![piece("a\nb\n"), piece("c\nd\ne\n")]);
        let read = |time, part| {
            let stretch = log.read(Offset { time, part }, &spool).unwrap()?;
            Some(String::from_utf8(stretch.0).unwrap().replace('\n', ""))
        };
        for (part, rest) in (0..).zip(["abcde", "bcde", "cde", "de", "e"]) {
            assert_eq!(read(9, part).as_deref(), Some(rest));
        }
        assert_eq!((read(6, 0).as_deref(), read(10, 0).as_deref()), (Some("abcde"), Some("")));
        for (time, part) in [(4, 0), (8, 0), (6, 1), (9, 5), (10, 1)] {
            assert_eq!(read(time, part), None, "{time}_{part}");
        }
    }
}
