//! Walking the versions of a shard's rows, and telling which of them a reader sees.

use freshet_repr::{Diff, Result, Row, RowRef, Time};
use rocksdb::DBRawIterator;

use super::ReadAt;
use super::cursor::Cursor;
use crate::engine::{Blocks, Engine, Family};
use crate::heap::HeapId;
use crate::layout;
use crate::shard::{Shard, State};
use crate::stage::StageState;

/// After this many versions of one key, a seek is cheaper than more steps.
pub const STEPS_BEFORE_SEEK: usize = 4;
/// Keys that are looked up in order are often neighbours.
const STEPS_TO_NEXT_KEY: usize = 2;

/// The key, stamp and value.
type Version<'a> = (&'a [u8], Time, &'a [u8]);

/// Walks the stored versions of a shard in key order.
pub struct Versions<'a> {
    pub heap: HeapId,
    pub(super) iterator: Cursor<'a>,
    stages: imbl::OrdMap<Time, StageState>,
    at: ReadAt,
}

impl<'a> Versions<'a> {
    /// Over the keys that start with `prefix`. The caller holds the lock on `state`, so that every
    /// staged version that the iterator can meet has its stage in there.
    pub fn new(
        shard: &'a Shard,
        state: &State,
        prefix: &[u8],
        at: &ReadAt,
        blocks: Blocks,
    ) -> Versions<'a> {
        Versions::within(&shard.engine, shard, state, prefix, at, blocks)
    }

    /// Over the keys from `start` up to `end`, or up to the last.
    pub(super) fn between(
        shard: &'a Shard,
        state: &State,
        (start, end): (&[u8], Option<&[u8]>),
        at: &ReadAt,
        blocks: Blocks,
    ) -> Versions<'a> {
        let heap = shard.heap_at(state, at);
        let stored = layout::row_prefix(heap, end.unwrap_or_default());
        let end = if end.is_some() { stored } else { layout::prefix_end(&stored) };
        Versions::open(shard, state, at, (layout::row_prefix(heap, start), end), |(start, end)| {
            let mut options = rocksdb::ReadOptions::default();
            options.set_iterate_lower_bound(start.clone());
            shard.engine.iterator_with(options, Family::Rows, end.clone(), blocks)
        })
    }

    pub(super) fn within(
        engine: &'a Engine,
        shard: &Shard,
        state: &State,
        prefix: &[u8],
        at: &ReadAt,
        blocks: Blocks,
    ) -> Versions<'a> {
        let end = layout::prefix_end(&layout::row_prefix(shard.heap_at(state, at), prefix));
        let open = |(_, end): &(_, Vec<u8>)| engine.iterator(Family::Rows, end.clone(), blocks);
        Versions::open(shard, state, at, (Vec::new(), end), open)
    }

    /// Over one key at a time, for which it passes over the files that lack it.
    pub(super) fn of_single_keys(engine: &'a Engine, shard: &Shard, at: &ReadAt) -> Versions<'a> {
        let state = shard.state.read();
        let blocks = shard.blocks_of_look_ups(&state);
        let end = layout::prefix_end(&layout::row_prefix(shard.heap_at(&state, at), &[]));
        Versions::open(shard, &state, at, (Vec::new(), end), |_| engine.row_iterator(blocks))
    }

    pub(super) fn open(
        shard: &Shard,
        state: &State,
        at: &ReadAt,
        bounds: (Vec<u8>, Vec<u8>),
        open: impl FnOnce(&(Vec<u8>, Vec<u8>)) -> DBRawIterator<'a>,
    ) -> Versions<'a> {
        let (heap, iterator) = (shard.heap_at(state, at), Cursor::new(shard, bounds, open));
        Versions { heap, iterator, stages: state.stages.clone(), at: at.clone() }
    }

    pub(super) fn seek_single(&mut self, key: &[u8]) {
        self.iterator.seek(&layout::version_key(self.heap, key, Time::MAX));
    }

    /// Moves on to the next key, if it is at `key`.
    pub(super) fn pass(&mut self, key: &[u8]) -> Result<()> {
        while self.current()?.is_some_and(|(found, ..)| found == key) {
            self.iterator.next();
        }
        Ok(())
    }

    pub fn seek(&mut self, key: &[u8]) {
        self.iterator.seek(&layout::row_prefix(self.heap, key));
    }

    /// As `seek`, but free when the iterator is there already. It never moves back.
    pub fn seek_forward(&mut self, key: &[u8]) -> Result<()> {
        for steps_left in (0..=STEPS_TO_NEXT_KEY).rev() {
            match self.current()? {
                Some((current, ..)) if current < key && steps_left > 0 => self.iterator.next(),
                Some((current, ..)) if current < key => self.seek(key),
                _ => break,
            }
        }
        Ok(())
    }

    #[inline]
    pub(super) fn current(&self) -> Result<Option<Version<'_>>> {
        let Some((stored, value)) = self.iterator.item()? else { return Ok(None) };
        layout::split_version_key(stored).map(|(key, stamp)| Some((key, stamp, value)))
    }

    #[inline]
    pub(super) fn is_visible(&self, stamp: Time) -> bool {
        if self.stages.is_empty() {
            return stamp <= self.at.time;
        }
        match self.stages.get(&stamp) {
            None => stamp <= self.at.time,
            Some(StageState::Committed(time)) if *time <= self.at.time => true,
            Some(_) => self.at.stages.binary_search(&stamp).is_ok(),
        }
    }

    /// Shows `each` the visible versions of `key`, newest first, until it returns false.
    pub fn visit(
        &mut self,
        key: &[u8],
        mut each: impl FnMut(Time, &[u8]) -> Result<bool>,
    ) -> Result<()> {
        let mut skipped = 0;
        while let Some((_, stamp, value)) = self.current()?.filter(|(found, ..)| *found == key) {
            if self.is_visible(stamp) {
                if !each(stamp, value)? {
                    break;
                }
            } else {
                skipped += 1;
                let newest =
                    self.at.stages.last().map_or(self.at.time, |own| self.at.time.max(*own));
                if skipped > STEPS_BEFORE_SEEK && stamp > newest {
                    self.iterator.seek(&layout::version_key(self.heap, key, newest));
                    continue;
                }
            }
            self.iterator.next();
        }
        Ok(())
    }

    /// What `read` makes of the stored row.
    pub(super) fn table_row(
        &mut self,
        key: &[u8],
        read: impl Fn(RowRef<'_>) -> Row,
    ) -> Result<Option<Row>> {
        let mut row = None;
        self.visit(key, |_, value| {
            row = stored_row(value).map(&read);
            Ok(false)
        })?;
        Ok(row)
    }

    pub(super) fn view_count(&mut self, key: &[u8]) -> Result<Diff> {
        let mut count = 0;
        self.visit(key, |_, mut value| {
            count += layout::take_diff(&mut value)?;
            Ok(true)
        })?;
        Ok(count)
    }
}

/// The row in the value of a table's version, unless that is a deletion.
#[inline]
pub fn stored_row(value: &[u8]) -> Option<RowRef<'_>> {
    value.strip_prefix(&[layout::ROW_TAG]).map(RowRef::from_bytes)
}
