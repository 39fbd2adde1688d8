//! Looking up many rows of a table, with iterators that are made once.

use std::sync::atomic::{AtomicU64, Ordering};

use freshet_repr::{Result, Row, RowRef};

use super::{ReadAt, Versions};
use crate::engine::{Blocks, Engine};
use crate::shard::State;
use crate::{Shard, Storage};

/// An iterator over a whole shard may have to pass many deleted keys to find the next live one, so
/// a few look-ups are cheaper with one that is bounded to the key.
const SINGLE_LOOKUPS: usize = 8;
/// The rows of a search that is any larger would push all others out of the cache of answers.
const CACHED_FETCHES: usize = 8;
/// A shard is large if it has a row for so many bytes of the block cache.
const CACHE_BYTES_PER_ROW: u64 = 1024;
/// One of so many look-ups in a large shard keeps its blocks.
const ADMISSION_PERIOD: u64 = 8;

/// Ascending keys are the cheapest. `shard` is the same at each call.
pub struct Probe<'a> {
    engine: &'a Engine,
    at: ReadAt,
    lookups: usize,
    single: Option<Versions<'a>>,
    /// With the last key that it was moved to.
    cursor: Option<(Versions<'a>, Vec<u8>)>,
    last_fetched: Vec<u8>,
}

impl Shard {
    /// Keeping a block costs more than reading it, and most blocks of a large shard are not wanted
    /// again. Those that are soon get their turn.
    pub(super) fn blocks_of_look_ups(&self, state: &State) -> Blocks {
        static TURN: AtomicU64 = AtomicU64::new(0);
        let is_large =
            state.rows as u64 > self.engine.space.sizes.block_cache() / CACHE_BYTES_PER_ROW;
        match is_large && !TURN.fetch_add(1, Ordering::Relaxed).is_multiple_of(ADMISSION_PERIOD) {
            true => Blocks::ReadOnce,
            false => Blocks::Cached,
        }
    }
}

impl Storage {
    pub fn probe(&self, at: ReadAt) -> Probe<'_> {
        Probe::new(&self.0, at)
    }
}

impl<'a> Probe<'a> {
    pub(crate) fn new(engine: &'a Engine, at: ReadAt) -> Probe<'a> {
        Probe { engine, at, lookups: 0, single: None, cursor: None, last_fetched: Vec::new() }
    }

    pub fn get(&mut self, shard: &Shard, key: &[u8]) -> Result<Option<Row>> {
        let row = self.find(shard, key, |stored| shard.read_row(stored))?;
        shard.check_retained(self.at.time).map(|()| row)
    }

    /// For one of `count` rows that exist, whose keys may lie anywhere.
    pub fn fetch(&mut self, shard: &Shard, key: &[u8], count: usize) -> Result<Option<Row>> {
        if count <= CACHED_FETCHES {
            let at = self.at.clone();
            return shard.recall_or(&at, key, || self.find_single(shard, key, |it| it.to_row()));
        }
        let (last, but_last) = (&self.last_fetched[..], |key: &[u8]| key.len().saturating_sub(1));
        let is_near = last < key && last[..but_last(last)] == key[..but_last(key)];
        key.clone_into(&mut self.last_fetched);
        let read = |stored: RowRef<'_>| shard.read_row(stored);
        let row = if is_near {
            self.find_in_order(shard, key, read)
        } else {
            self.find_single(shard, key, read)
        }?;
        shard.check_retained(self.at.time).map(|()| row)
    }

    pub(crate) fn find(
        &mut self,
        shard: &Shard,
        key: &[u8],
        read: impl Fn(RowRef<'_>) -> Row,
    ) -> Result<Option<Row>> {
        self.lookups += 1;
        if self.lookups <= SINGLE_LOOKUPS {
            self.find_single(shard, key, read)
        } else {
            self.find_in_order(shard, key, read)
        }
    }

    fn find_single(
        &mut self,
        shard: &Shard,
        key: &[u8],
        read: impl Fn(RowRef<'_>) -> Row,
    ) -> Result<Option<Row>> {
        let open = || Versions::of_single_keys(self.engine, shard, &self.at);
        let versions = self.single.get_or_insert_with(open);
        versions.seek_single(key);
        versions.table_row(key, read)
    }

    fn find_in_order(
        &mut self,
        shard: &Shard,
        key: &[u8],
        read: impl Fn(RowRef<'_>) -> Row,
    ) -> Result<Option<Row>> {
        let open = || {
            let state = &shard.state.read();
            let blocks = shard.blocks_of_look_ups(state);
            (Versions::within(self.engine, shard, state, &[], &self.at, blocks), Vec::new())
        };
        let (versions, last) = self.cursor.get_or_insert_with(open);
        if !last.is_empty() && **last < *key {
            versions.seek_forward(key)?
        } else {
            versions.seek(key)
        }
        key.clone_into(last);
        versions.table_row(key, read)
    }
}
