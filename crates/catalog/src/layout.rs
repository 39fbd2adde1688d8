//! The versions of a table's schema, which share one shard.
//!
//! Every column ever added has a *place* of its own in the stored rows, and a row ends where the
//! table did when it was written. So adding or dropping a column rewrites nothing.

use freshet_repr::{CollectionId, Column, Row};
use serde::{Deserialize, Serialize};

use crate::{Item, Table};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layout {
    /// For each column of the collection, a row id included.
    pub slots: Vec<Slot>,
    /// How many places have been given out.
    pub places: usize,
    /// The greatest column number that has been given out.
    pub last_number: i16,
    /// Changes when all rows are written anew, and keeps their keys apart from the old ones.
    pub generation: u64,
    /// Whether stored rows may have values of dropped columns.
    pub has_leftovers: bool,
    /// The earlier versions that pinned plans read.
    pub former: Vec<FormerVersion>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Slot {
    /// As `pg_attribute.attnum`: it never changes, and is never used again. A row id has 0.
    pub number: i16,
    pub place: usize,
    /// The value in rows that end before `place`, unless it is NULL.
    pub missing: Option<Row>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FormerVersion {
    pub collection: CollectionId,
    /// A row id included.
    pub columns: Vec<Column>,
    pub slots: Vec<Slot>,
}

impl Table {
    /// Also of a table that has never been altered.
    pub fn full_layout(&self) -> Layout {
        let slot = |place| {
            let number = if place < self.columns.len() { place as i16 + 1 } else { 0 };
            Slot { number, place, missing: None }
        };
        self.layout.clone().unwrap_or_else(|| Layout {
            slots: (0..self.arity()).map(slot).collect(),
            places: self.arity(),
            last_number: self.columns.len() as i16,
            generation: 0,
            has_leftovers: false,
            former: Vec::new(),
        })
    }

    pub fn generation(&self) -> u64 {
        self.layout.as_ref().map_or(0, |layout| layout.generation)
    }
}

impl Item {
    fn layout(&self) -> Option<&Layout> {
        match self {
            Item::Table(table) => table.layout.as_ref(),
            _ => None,
        }
    }

    /// The lasting number of the column that is now at `index`.
    pub fn column_number(&self, index: usize) -> i16 {
        let slot = self.layout().and_then(|layout| layout.slots.get(index));
        slot.map_or(index as i16 + 1, |slot| slot.number)
    }

    /// Where the column with this number is now, unless it has been dropped.
    pub fn column_index(&self, number: i16) -> Option<usize> {
        let index = match self.layout() {
            Some(layout) => layout.slots.iter().position(|slot| slot.number == number)?,
            None => usize::try_from(number - 1).ok()?,
        };
        (index < self.relation()?.1.len()).then_some(index)
    }

    /// As `pg_class.relnatts`, which counts dropped columns.
    pub fn last_column_number(&self) -> i16 {
        let count = || self.relation().map_or(0, |(_, columns)| columns.len() as i16);
        self.layout().map_or_else(count, |layout| layout.last_number)
    }

    pub fn former_versions(&self) -> &[FormerVersion] {
        self.layout().map_or(&[], |layout| &layout.former)
    }

    /// The collections of all versions.
    pub fn collections(&self) -> impl Iterator<Item = CollectionId> + '_ {
        let former = self.former_versions().iter().map(|version| version.collection);
        self.relation().map(|(collection, _)| collection).into_iter().chain(former)
    }
}
