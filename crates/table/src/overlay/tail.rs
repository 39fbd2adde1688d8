//! Changes in ascending order of keys, which the states of an overlay share.

use std::cell::OnceCell;
use std::rc::Rc;

use freshet_storage::RowChange;

/// The room for statements that add one row each, as those of a trigger do.
const SPARE_CELLS: usize = 128;

/// Each state sees the first `len` cells, so a later one can fill the next without a copy.
#[derive(Clone, Default)]
pub(super) struct Tail {
    cells: Rc<Vec<OnceCell<RowChange>>>,
    len: usize,
}

impl Tail {
    pub fn with_room() -> Tail {
        Tail { cells: Rc::new(vec![OnceCell::new(); SPARE_CELLS]), len: 0 }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &RowChange> {
        self.cells[..self.len].iter().filter_map(OnceCell::get)
    }

    /// From the first key that is not `is_before` up to the last that `is_within`.
    pub fn between(
        &self,
        is_before: impl Fn(&[u8]) -> bool,
        is_within: impl Fn(&[u8]) -> bool,
    ) -> impl DoubleEndedIterator<Item = &RowChange> {
        let all = &self.cells[..self.len];
        let rest = &all[all.partition_point(|it| it.get().is_some_and(|it| is_before(&it.key)))..];
        let end = rest.partition_point(|it| it.get().is_some_and(|it| is_within(&it.key)));
        rest[..end].iter().filter_map(OnceCell::get)
    }

    pub fn find(&self, key: &[u8]) -> Option<&RowChange> {
        let all = &self.cells[..self.len];
        all[all.binary_search_by_key(&Some(key), |it| Some(&it.get()?.key[..])).ok()?].get()
    }

    /// Gives the change back if another state has the next cell, or shares a tail that is full.
    pub fn push(&mut self, change: RowChange) -> Option<RowChange> {
        if let Some(cells) = Rc::get_mut(&mut self.cells) {
            match cells.get_mut(self.len) {
                Some(cell) => *cell = change.into(),
                None => cells.push(change.into()),
            }
        } else {
            let Some(cell) = self.cells.get(self.len) else { return Some(change) };
            if let Err(change) = cell.set(change) {
                return Some(change);
            }
        }
        self.len += 1;
        None
    }

    pub fn take(&mut self) -> Vec<RowChange> {
        let Tail { cells, len } = std::mem::take(self);
        let mut cells = Rc::try_unwrap(cells).unwrap_or_else(|shared| shared[..len].to_vec());
        cells.truncate(len);
        cells.into_iter().filter_map(OnceCell::into_inner).collect()
    }
}
