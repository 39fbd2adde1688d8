//! One side of a join, held by key.

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashMap;
use freshet_plan::index::Known;
use freshet_repr::{Datum, Diff, Result, Row, RowRef};

use super::condition::{Condition, KeyOutcome, Side};
use crate::memory_index::{Matches, MemoryIndex};
use crate::runtime::Reservation;
use crate::scratch::Scratch;
use crate::store::{Multiset, RowStore};
use crate::{Rows, stream};

const END: usize = usize::MAX;
/// Up to this many rows with one key are all tried, even if the condition could tell them apart.
const MAX_TRIED_ROWS: usize = 16;

pub struct Table {
    pub condition: Rc<Condition>,
    pub side: Side,
    rows: RowStore,
    keys: Multiset,
    /// For each key, its first row and its last.
    chains: Vec<(usize, usize)>,
    /// For each row, the next with its key.
    next: Vec<usize>,
    /// The rows whose key is an error.
    failed: Vec<usize>,
    /// By the first row of a key that has many.
    indexes: RefCell<HashMap<usize, Rc<[MemoryIndex]>>>,
    memory: Reservation,
}

/// The rows that may match one of the other side.
pub enum Candidates {
    Chain(Option<usize>),
    /// With what is left of the search of each index. A row can come from several.
    Search(Rc<[MemoryIndex]>, Vec<Matches>),
}

/// The space for finding the key of a row.
#[derive(Default)]
pub struct KeySpace {
    pub scratch: Scratch,
    key: Row,
}

impl Table {
    pub fn empty(condition: &Rc<Condition>, side: Side) -> Table {
        let runtime = &condition.runtime;
        Table {
            condition: Rc::clone(condition),
            side,
            rows: RowStore::new(runtime),
            keys: Multiset::new(runtime),
            chains: Vec::new(),
            next: Vec::new(),
            failed: Vec::new(),
            indexes: RefCell::default(),
            memory: Reservation::new(runtime),
        }
    }

    pub fn new(condition: &Rc<Condition>, side: Side, rows: RowStore) -> Result<Table> {
        let mut table = Table { rows, ..Table::empty(condition, side) };
        let mut space = KeySpace::default();
        (0..table.rows.len()).try_for_each(|index| table.link(index, &mut space))?;
        Ok(table)
    }

    pub fn push(&mut self, row: RowRef<'_>, count: Diff, space: &mut KeySpace) -> Result<()> {
        self.rows.push(row, count)?;
        self.link(self.rows.len() - 1, space)
    }

    pub fn rows(&self) -> &RowStore {
        &self.rows
    }

    pub fn first_of_each_key(self: Rc<Self>) -> Rows {
        let runtime = Rc::clone(&self.condition.runtime);
        let keys = 0..self.chains.len();
        stream::indexed(&runtime, keys, move |key| Ok(Some(self.rows.get(self.chains[key].0))))
    }

    /// For a table that gets no more rows.
    pub fn candidates(&self, row: RowRef<'_>, space: &mut KeySpace) -> Result<Candidates> {
        let (first, condition) = (self.first(row, space)?, &self.condition);
        let chain = || std::iter::successors(first, |index| self.after(*index));
        let arrangements =
            if condition.is_only_keys() { &[] } else { condition.arrangements(self.side) };
        let Some(first) =
            first.filter(|_| !arrangements.is_empty() && chain().nth(MAX_TRIED_ROWS).is_some())
        else {
            return Ok(Candidates::Chain(first));
        };
        let known = self.indexes.borrow().get(&first).cloned();
        let index = |it| MemoryIndex::new(it, &self.rows, chain(), &condition.runtime);
        let indexes = known.map_or_else(|| arrangements.iter().map(index).collect(), Ok)?;
        self.indexes.borrow_mut().insert(first, Rc::clone(&indexes));
        let own = self.rows.row(first).iter().map(|_| Datum::Null);
        let searches = space.scratch.with(own.chain(row.iter()), |columns, arena| {
            let known = Known { first: 0, columns, arena, context: condition.runtime.context() };
            indexes.iter().map(|index| index.search(&known, false)).collect()
        });
        Ok(Candidates::Search(indexes, searches))
    }

    #[inline]
    pub fn next_of(&self, candidates: &mut Candidates) -> Option<usize> {
        match candidates {
            Candidates::Chain(next) => next.inspect(|index| *next = self.after(*index)),
            Candidates::Search(indexes, searches) => {
                indexes.iter().zip(searches).find_map(|(index, matches)| index.next(matches))
            }
        }
    }

    /// The first row that has the key of `row`, which is of the other side.
    pub fn first(&self, row: RowRef<'_>, space: &mut KeySpace) -> Result<Option<usize>> {
        let KeySpace { scratch, key } = space;
        let outcome = self.condition.key(self.side.other(), row, key, scratch);
        let mut check = |index: usize| {
            self.condition.check_failed(self.side.order(self.rows.row(index), row), scratch)
        };
        match outcome {
            KeyOutcome::Null => Ok(None),
            KeyOutcome::Failed => (0..self.rows.len()).try_for_each(check).map(|()| None),
            KeyOutcome::Found => {
                self.failed.iter().try_for_each(|index| check(*index))?;
                Ok(self.keys.find(key.as_ref()).map(|key| self.chains[key].0))
            }
        }
    }

    /// The next row with the key of this one.
    pub fn after(&self, index: usize) -> Option<usize> {
        Some(self.next[index]).filter(|next| *next != END)
    }

    /// The output for the row at `index` and `row` of the other side, if they match.
    pub fn pair(&self, index: usize, row: RowRef<'_>, space: &mut KeySpace) -> Result<Option<Row>> {
        self.condition.pair(self.side.order(self.rows.row(index), row), &mut space.scratch)
    }

    fn link(&mut self, index: usize, KeySpace { scratch, key }: &mut KeySpace) -> Result<()> {
        self.condition.runtime.tick()?;
        self.memory.grow(size_of::<usize>())?;
        self.next.push(END);
        match self.condition.key(self.side, self.rows.row(index), key, scratch) {
            KeyOutcome::Null => {}
            KeyOutcome::Failed => self.failed.push(index),
            KeyOutcome::Found => match self.keys.add(key.as_ref(), 0)? {
                (_, true) => {
                    self.memory.grow(size_of::<(usize, usize)>())?;
                    self.chains.push((index, index));
                }
                (key, false) => {
                    let last = std::mem::replace(&mut self.chains[key].1, index);
                    self.next[last] = index;
                }
            },
        }
        Ok(())
    }
}
