//! Grouping by SQL equality.

use std::rc::Rc;

use foldhash::HashMap;
use freshet_repr::{Arena, Diff, Result, Row, RowRef};

use crate::runtime::{Reservation, Runtime};
use crate::store::Multiset;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    /// The first of its group, and the only spelling that the group can have.
    First,
    /// The first of its group; a lesser spelling may follow.
    FirstSpelling,
    /// The least spelling so far of a known group.
    LesserSpelling,
    Again,
}

/// Keys that differ by SQL equality, numbered in order of arrival, each with its least spelling.
pub struct Groups {
    canonical: Multiset,
    spellings: HashMap<usize, Row>,
    arena: Arena,
    memory: Reservation,
}

impl Groups {
    pub fn new(runtime: &Rc<Runtime>) -> Groups {
        Groups {
            canonical: Multiset::new(runtime),
            spellings: HashMap::default(),
            arena: Arena::new(),
            memory: Reservation::new(runtime),
        }
    }

    pub fn len(&self) -> usize {
        self.canonical.rows().len()
    }

    pub fn bytes(&self) -> usize {
        self.canonical.rows().bytes()
    }

    pub fn add(&mut self, key: RowRef<'_>, count: Diff) -> Result<(usize, Arrival)> {
        let Some(canonical) = self.respell(key) else {
            let (group, is_new) = self.canonical.add(key, count)?;
            return Ok((group, if is_new { Arrival::First } else { Arrival::Again }));
        };
        let (group, is_new) = self.canonical.add(canonical.as_ref(), count)?;
        if is_new {
            self.memory.grow(size_of::<(usize, Row)>() + key.bytes().len())?;
        } else if self.key(group) <= key {
            return Ok((group, Arrival::Again));
        }
        self.spellings.insert(group, key.to_row());
        Ok((group, if is_new { Arrival::FirstSpelling } else { Arrival::LesserSpelling }))
    }

    /// The number of the group that the `columns` of `row` form.
    pub fn number(&mut self, row: &Row, columns: &[usize]) -> Result<usize> {
        let mut key = Row::default();
        columns.iter().filter_map(|column| row.iter().nth(*column)).for_each(|it| key.push(it));
        Ok(self.add(key.as_ref(), 0)?.0)
    }

    pub fn find(&mut self, key: RowRef<'_>) -> Option<usize> {
        let canonical = self.respell(key);
        self.canonical.find(canonical.as_ref().map_or(key, Row::as_ref))
    }

    pub fn key(&self, group: usize) -> RowRef<'_> {
        self.spellings.get(&group).map_or_else(|| self.canonical.rows().row(group), Row::as_ref)
    }

    pub fn count(&self, group: usize) -> Diff {
        self.canonical.rows().count(group)
    }

    /// The canonical form of a key that has several spellings.
    fn respell(&mut self, key: RowRef<'_>) -> Option<Row> {
        key.iter().any(|datum| datum.has_spellings()).then(|| {
            self.arena.reset();
            Row::pack(key.iter().map(|datum| datum.canonical(&self.arena)))
        })
    }
}
