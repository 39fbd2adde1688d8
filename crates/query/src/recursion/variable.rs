//! The value of a name that a loop changes.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use freshet_repr::{Diff, Result, RowRef};

use crate::node::{Node, Version};
use crate::runtime::Runtime;
use crate::store::{Multiset, RowStore};
use crate::{Rows, stream};

/// A list of rows that is appended to for as long as the value only grows.
pub struct Variable {
    runtime: Rc<Runtime>,
    rows: RefCell<RowStore>,
    pub version: Version,
    /// How often the list has been replaced.
    replacements: Cell<u64>,
}

impl Variable {
    pub fn new(runtime: &Rc<Runtime>) -> Rc<Variable> {
        Rc::new(Variable {
            runtime: Rc::clone(runtime),
            rows: RefCell::new(RowStore::new(runtime)),
            version: Version::default(),
            replacements: Cell::new(0),
        })
    }

    /// A node that reads the whole value.
    pub fn reader(self: &Rc<Self>, arity: usize) -> Node {
        let variable = Rc::clone(self);
        Node::new(Rc::new(move || Ok(variable.read_from(0))), arity).changing_with(&self.version)
    }

    pub fn read_from(self: &Rc<Self>, start: usize) -> Rows {
        let variable = Rc::clone(self);
        stream::indexed(&self.runtime, start..self.len(), move |index| {
            Ok(Some(variable.rows.borrow().get(index)))
        })
    }

    pub fn len(&self) -> usize {
        self.rows.borrow().len()
    }

    pub fn replacements(&self) -> u64 {
        self.replacements.get()
    }

    pub fn replace(&self, rows: RowStore) {
        self.rows.replace(rows);
        self.replacements.update(|count| count + 1);
        self.version.advance();
    }

    /// Returns whether there was anything to add.
    pub fn extend<'a>(&self, rows: impl Iterator<Item = (RowRef<'a>, Diff)>) -> Result<bool> {
        let before = self.len();
        for (row, count) in rows {
            self.rows.borrow_mut().push(row, count)?;
        }
        let changed = self.len() > before;
        if changed {
            self.version.advance();
        }
        Ok(changed)
    }

    /// Takes a new value, by appending if it holds all of the old one. Returns whether they differ.
    pub fn assign(&self, value: Multiset) -> Result<bool> {
        let Some(surplus) = self.surplus_of(&value)? else {
            self.replace(value.into_rows());
            return Ok(true);
        };
        let rows = value.rows().iter().map(|(row, _)| row).zip(surplus);
        self.extend(rows.filter(|(_, count)| *count > 0))
    }

    /// How many more copies `value` has of each of its rows; `None` if it lacks any old copy.
    fn surplus_of(&self, value: &Multiset) -> Result<Option<Vec<Diff>>> {
        let mut surplus: Vec<_> = value.rows().iter().map(|(_, count)| count).collect();
        for (row, count) in self.rows.borrow().iter() {
            self.runtime.tick()?;
            match value.find(row) {
                Some(index) if surplus[index] >= count => surplus[index] -= count,
                _ => return Ok(None),
            }
        }
        Ok(Some(surplus))
    }
}
