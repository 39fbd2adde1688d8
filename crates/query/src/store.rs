//! Rows held in memory, counted against the statement's limit.

use std::hash::BuildHasher;
use std::rc::Rc;

use foldhash::fast::RandomState;
use freshet_repr::{Diff, Result, Row, RowRef, memory};
use hashbrown::HashTable;

use crate::Rows;
use crate::runtime::{Reservation, Runtime};
use crate::stream::{self, add_counts};

/// A list of counted rows in one buffer.
pub struct RowStore {
    bytes: Vec<u8>,
    /// Where each row ends, and its count.
    entries: Vec<(usize, Diff)>,
    memory: Reservation,
}

impl RowStore {
    pub fn new(runtime: &Rc<Runtime>) -> RowStore {
        RowStore { bytes: Vec::new(), entries: Vec::new(), memory: Reservation::new(runtime) }
    }

    pub fn runtime(&self) -> &Rc<Runtime> {
        self.memory.runtime()
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.bytes.len() + size_of_val(&self.entries[..])
    }

    pub fn push(&mut self, row: RowRef<'_>, count: Diff) -> Result<()> {
        self.memory.grow(row.bytes().len() + size_of::<(usize, Diff)>())?;
        let held = self.bytes.len();
        if held > memory::SMALL && row.bytes().len() > self.bytes.capacity() - held {
            // The buffer is there twice while it moves.
            memory::check_room(held)?;
            self.bytes.reserve_exact(held / 2 + row.bytes().len());
        }
        self.bytes.extend_from_slice(row.bytes());
        self.entries.push((self.bytes.len(), count));
        Ok(())
    }

    /// Takes up to `most` rows from `rows`. Returns whether that stream has ended.
    pub fn fill(&mut self, rows: &mut Rows, most: usize) -> Result<bool> {
        for _ in 0..most {
            let Some((row, count)) = stream::pull(rows)? else { return Ok(true) };
            self.push(row.as_ref(), count)?;
        }
        Ok(false)
    }

    pub fn row(&self, index: usize) -> RowRef<'_> {
        let start = index.checked_sub(1).map_or(0, |previous| self.entries[previous].0);
        RowRef::from_bytes(&self.bytes[start..self.entries[index].0])
    }

    pub fn count(&self, index: usize) -> Diff {
        self.entries[index].1
    }

    pub fn get(&self, index: usize) -> (Row, Diff) {
        (self.row(index).to_row(), self.count(index))
    }

    pub fn iter(&self) -> impl Iterator<Item = (RowRef<'_>, Diff)> {
        (0..self.len()).map(|index| (self.row(index), self.count(index)))
    }

    pub fn into_stream(self) -> Rows {
        let runtime = Rc::clone(self.runtime());
        stream::indexed(&runtime, 0..self.len(), move |index| Ok(Some(self.get(index))))
    }
}

/// Rows that differ in their bytes, numbered in order of arrival, each with a total count.
pub struct Multiset {
    rows: RowStore,
    slots: HashTable<Slot>,
    hasher: RandomState,
}

/// Carries the hash, so that growing the table does not touch the rows.
struct Slot {
    hash: u32,
    index: u32,
}

fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Multiset {
    pub fn new(runtime: &Rc<Runtime>) -> Multiset {
        Multiset {
            rows: RowStore::new(runtime),
            slots: HashTable::new(),
            hasher: Default::default(),
        }
    }

    pub fn rows(&self) -> &RowStore {
        &self.rows
    }

    pub fn into_rows(self) -> RowStore {
        let mut rows = self.rows;
        rows.memory.shrink(rows.len() * 2 * size_of::<Slot>());
        rows
    }

    pub fn find(&self, row: RowRef<'_>) -> Option<usize> {
        self.find_hashed(self.hash(row), row)
    }

    /// Returns the row's number, and whether it is new.
    pub fn add(&mut self, row: RowRef<'_>, count: Diff) -> Result<(usize, bool)> {
        let hash = self.hash(row);
        if let Some(index) = self.find_hashed(hash, row) {
            if count != 0 {
                self.rows.entries[index].1 = add_counts(self.rows.count(index), count)?;
            }
            return Ok((index, false));
        }
        let index = self.rows.len();
        let short = u32::try_from(index).map_err(|_| self.rows.runtime().out_of_memory())?;
        self.rows.memory.grow(2 * size_of::<Slot>())?;
        self.rows.push(row, count)?;
        self.slots.insert_unique(widen(hash), Slot { hash, index: short }, |slot| widen(slot.hash));
        Ok((index, true))
    }

    fn hash(&self, row: RowRef<'_>) -> u32 {
        self.hasher.hash_one(row.bytes()) as u32
    }

    fn find_hashed(&self, hash: u32, row: RowRef<'_>) -> Option<usize> {
        let same = |slot: &Slot| slot.hash == hash && self.rows.row(slot.index as usize) == row;
        self.slots.find(widen(hash), same).map(|slot| slot.index as usize)
    }
}
