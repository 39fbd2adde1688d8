//! Updates whose time has not come. Those of a row that is deleted before then cancel here.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use freshet_repr::{Diff, Row};

use super::Change;
use crate::protocol::Footprint;
use crate::stamp::{Moment, Stamp};

#[derive(Default)]
pub struct Waiting {
    updates: BTreeMap<(Stamp, Row), Diff>,
    row_bytes: usize,
}

impl Waiting {
    pub fn add(&mut self, (row, stamp, diff): Change) {
        let size = row.bytes().len();
        match self.updates.entry((stamp, row)) {
            Entry::Vacant(entry) => {
                entry.insert(diff);
                self.row_bytes += size;
            }
            Entry::Occupied(entry) if entry.get().wrapping_add(diff) == 0 => {
                entry.remove();
                self.row_bytes -= size;
            }
            Entry::Occupied(mut entry) => *entry.get_mut() = entry.get().wrapping_add(diff),
        }
    }

    pub fn take_before(&mut self, upper: Moment) -> Option<Change> {
        let entry = self.updates.first_entry().filter(|entry| entry.key().0.time < upper)?;
        let ((stamp, row), diff) = entry.remove_entry();
        self.row_bytes -= row.bytes().len();
        Some((row, stamp, diff))
    }

    pub fn footprint(&self) -> Footprint {
        let bytes = self.updates.len() * size_of::<Change>() + self.row_bytes;
        Footprint { rows: self.updates.len() as u64, bytes: bytes as u64 }
    }
}
