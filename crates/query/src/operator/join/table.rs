//! One side of a join, held by key.

use std::rc::Rc;

use freshet_repr::{Diff, Result, Row, RowRef};

use super::condition::{Condition, KeyOutcome, Side};
use crate::runtime::Reservation;
use crate::scratch::Scratch;
use crate::store::{Multiset, RowStore};

const END: usize = usize::MAX;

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
    memory: Reservation,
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

    /// The distinct keys; `None` if that of some row is an error.
    pub fn all_keys(&self) -> Option<impl Iterator<Item = RowRef<'_>>> {
        self.failed.is_empty().then(|| self.keys.rows().iter().map(|(key, _)| key))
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
