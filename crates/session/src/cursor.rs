//! A stream that several statements read in turn, with the rows that it keeps to go back.

use freshet_catalog::Object;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use freshet_repr::{Error, Interrupt, Result, Row, bail, error, memory};
use freshet_syntax::tree::Motion;

use crate::stream::{Next, Stream};

/// A cursor that says nothing about `SCROLL` can go back until its rows have passed this size.
const IMPLIED_SCROLL_BYTES: usize = 4 << 20;
/// A commit computes this much of a held cursor, so that a small one gives up its snapshot.
const READ_AHEAD_BYTES: usize = 1 << 20;

pub struct Cursor {
    /// Absent after an error, or a later reader would take the rows so far for all of them.
    stream: Option<Stream>,
    /// The last rows that were taken from the stream: all of them while the cursor can scroll, and
    /// else those that lie ahead.
    kept: VecDeque<Row>,
    kept_bytes: usize,
    taken: u64,
    /// The number of the current row: 0 before the first, and `taken + 1` after the last.
    position: u64,
    /// As it was declared, but for an implied `SCROLL` that has ended.
    scroll: Option<bool>,
    memory_limit: usize,
    /// Where the rows go on with the keys of these tables, for `WHERE CURRENT OF`.
    keyed: Option<(usize, Vec<Arc<Object>>)>,
    /// Those of the current row.
    keys: Row,
}

fn size(row: &Row) -> usize {
    size_of::<Row>() + row.bytes().len()
}

fn only_forward() -> Error {
    error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "cursor can only scan forward")
        .with_hint("Declare it with SCROLL option to enable backward scan.")
}

impl Cursor {
    pub fn forward(stream: Stream) -> Rc<RefCell<Cursor>> {
        Cursor::declared(stream, Some(false), usize::MAX)
    }

    pub fn declared(
        stream: Stream,
        scroll: Option<bool>,
        memory_limit: usize,
    ) -> Rc<RefCell<Cursor>> {
        let scroll = if matches!(stream, Stream::Feed(_)) { Some(false) } else { scroll };
        let (stream, kept) = (Some(stream), VecDeque::new());
        let cursor = Cursor {
            stream,
            kept,
            kept_bytes: 0,
            taken: 0,
            position: 0,
            scroll,
            memory_limit,
            keyed: None,
            keys: Row::default(),
        };
        Rc::new(RefCell::new(cursor))
    }

    pub fn has_failed(&self) -> bool {
        self.stream.is_none()
    }

    pub fn is_fetch(&self) -> bool {
        matches!(self.stream, Some(Stream::Fetch(_)))
    }

    pub fn can_scroll(&self) -> bool {
        self.scroll != Some(false)
    }

    pub fn keep_keys(&mut self, width: usize, tables: Vec<Arc<Object>>) {
        self.keyed = (!tables.is_empty()).then_some((width, tables));
    }

    /// `None` if its rows are not just those of the table.
    pub fn key_in(&self, table: &Object) -> Option<Row> {
        let (tables, mut keys) = (&self.keyed.as_ref()?.1, self.keys.iter());
        let key_of = |it: &Arc<Object>| {
            (
                it.id,
                Row::pack(
                    keys.by_ref().take(it.item.table().map_or(0, |it| it.key_columns().len())),
                ),
            )
        };
        let mut found = Vec::from_iter(tables.iter().map(key_of).filter(|(id, _)| *id == table.id));
        found.pop().filter(|_| found.is_empty()).map(|it| it.1)
    }

    fn shown(&mut self, row: Row) -> Row {
        let Some((width, _)) = self.keyed else { return row };
        let (own, keys) = row.as_ref().split_at(width);
        self.keys = keys.to_row();
        own.to_row()
    }

    pub fn next(&mut self, deadline: Option<Instant>, interrupt: &Interrupt) -> Result<Next> {
        Ok(match self.step(deadline, interrupt)? {
            Next::Row(row) => Next::Row(self.shown(row)),
            other => other,
        })
    }

    fn step(&mut self, deadline: Option<Instant>, interrupt: &Interrupt) -> Result<Next> {
        if self.position < self.taken {
            self.position += 1;
            let row = match self.can_scroll() {
                true => self.current(),
                false => self.kept.pop_front(),
            };
            return row.map(Next::Row).ok_or_else(|| Error::internal("a cursor has lost a row"));
        }
        let next = self.pull(deadline, interrupt)?;
        match &next {
            Next::Row(row) => {
                self.position = self.taken;
                if self.can_scroll() {
                    self.keep(row.clone())?;
                }
            }
            Next::End => self.position = self.taken + 1,
            Next::Pause | Next::Warning(_) => {}
        }
        Ok(next)
    }

    fn pull(&mut self, deadline: Option<Instant>, interrupt: &Interrupt) -> Result<Next> {
        let Some(stream) = &mut self.stream else {
            bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "a cursor cannot be run after it has failed");
        };
        let next = stream.next(deadline, interrupt).inspect_err(|_| self.stream = None)?;
        self.taken += u64::from(matches!(next, Next::Row(_)));
        Ok(next)
    }

    fn keep(&mut self, row: Row) -> Result<()> {
        self.kept_bytes += size(&row);
        self.kept.push_back(row);
        if self.scroll.is_none() && self.kept_bytes > IMPLIED_SCROLL_BYTES.min(self.memory_limit) {
            self.scroll = Some(false);
            self.kept.drain(..self.position as usize);
            self.kept_bytes = self.kept.iter().map(size).sum();
        }
        memory::check().inspect_err(|_| self.stream = None)?;
        if self.kept_bytes > self.memory_limit {
            self.stream = None;
            return Err(error!(OUT_OF_MEMORY, "the rows of a cursor exceed the memory limit")
                .with_hint("Select less, or raise query_memory_limit."));
        }
        Ok(())
    }

    /// The row under a cursor that can scroll.
    fn current(&self) -> Option<Row> {
        self.kept.get(usize::try_from(self.position.checked_sub(1)?).ok()?).cloned()
    }

    /// Prepares a `WITH HOLD` cursor for the commit of its transaction. If that `has_written`, the
    /// commit takes away what the remaining rows would be computed from.
    pub fn read_ahead(&mut self, has_written: bool, interrupt: &Interrupt) -> Result<()> {
        let enough = self.kept_bytes + READ_AHEAD_BYTES.min(self.memory_limit / 2);
        let mut rows = 0_u64;
        while matches!(self.stream, Some(Stream::Query(_)))
            && (has_written || self.kept_bytes < enough)
        {
            let Next::Row(row) = self.pull(None, interrupt)? else {
                self.stream = Some(Stream::of(Vec::new()));
                break;
            };
            self.keep(row)?;
            rows += 1;
            if rows.is_multiple_of(256) {
                interrupt.check()?;
            }
        }
        Ok(())
    }

    /// Any motion but a forward one, which streams. Returns the rows that `FETCH` shows.
    pub fn jump(&mut self, motion: Motion, interrupt: &Interrupt) -> Result<Vec<Row>> {
        Ok(self.pass(motion, interrupt)?.into_iter().map(|row| self.shown(row)).collect())
    }

    fn pass(&mut self, motion: Motion, interrupt: &Interrupt) -> Result<Vec<Row>> {
        if matches!(self.stream, Some(Stream::Feed(_))) {
            return Err(only_forward().with_hint("A subscription has no rows to go back to."));
        }
        let target = match motion {
            Motion::Forward(_) => return Err(Error::internal("a forward fetch does not jump")),
            Motion::Backward(count) => return self.back(count.unwrap_or(u64::MAX)),
            Motion::Relative(0) if !self.is_on_row() => return Ok(Vec::new()),
            Motion::Relative(offset) => self.position.saturating_add_signed(offset),
            Motion::Absolute(0) if self.position == 0 => return Ok(Vec::new()),
            Motion::Absolute(number @ 0..) => number.unsigned_abs(),
            Motion::Absolute(from_end) => {
                self.advance_to(u64::MAX, interrupt)?;
                self.position.saturating_add_signed(from_end)
            }
        };
        if target > self.position {
            return self.advance_to(target, interrupt).map(Vec::from_iter);
        }
        if !self.can_scroll() {
            return Err(only_forward());
        }
        self.position = target;
        Ok(self.current().into_iter().collect())
    }

    pub fn is_on_row(&self) -> bool {
        (1..=self.taken).contains(&self.position)
    }

    fn advance_to(&mut self, target: u64, interrupt: &Interrupt) -> Result<Option<Row>> {
        while let Next::Row(row) = self.step(None, interrupt)? {
            if self.position == target {
                return Ok(Some(row));
            }
            if self.position.is_multiple_of(256) {
                interrupt.check()?;
            }
        }
        Ok(None)
    }

    fn back(&mut self, count: u64) -> Result<Vec<Row>> {
        if !self.can_scroll() {
            return Err(only_forward());
        }
        let step = || {
            self.position = self.position.saturating_sub(1);
            self.current().map(|row| memory::check().map(|()| row))
        };
        std::iter::from_fn(step).take(usize::try_from(count).unwrap_or(usize::MAX)).collect()
    }
}
