//! An earlier state of an overlay, as the few rows in which it differs from a later one.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use freshet_repr::Row;

use super::Overlay;

/// The keys that were set since the rows were last staged, each behind its length. All states
/// append to one list, so it also has keys that were rolled back.
#[derive(Clone, Default)]
pub struct Journal {
    keys: Option<Rc<RefCell<Vec<u8>>>>,
    /// Where the last key of this state ends.
    end: usize,
}

impl Journal {
    pub fn note(&mut self, key: &[u8]) {
        let mut keys = self.keys.get_or_insert_default().borrow_mut();
        keys.extend_from_slice(&(key.len() as u32).to_le_bytes());
        keys.extend_from_slice(key);
        self.end = keys.len();
    }

    /// `None` unless `later` goes on from this one.
    fn keys_until(&self, later: &Journal) -> Option<Vec<Vec<u8>>> {
        let (own, all) = match (&self.keys, &later.keys) {
            (None, None) => return Some(Vec::new()),
            (own, all) => own.as_ref().zip(all.as_ref())?,
        };
        let all = Rc::ptr_eq(own, all).then(|| all.borrow())?;
        let (mut rest, mut keys) = (all.get(self.end..later.end)?, Vec::new());
        while let Some((length, after)) = rest.split_first_chunk() {
            let (key, after) = after.split_at(u32::from_le_bytes(*length) as usize);
            keys.push(key.to_vec());
            rest = after;
        }
        keys.sort_unstable();
        keys.dedup();
        Some(keys)
    }
}

pub struct OverlayUndo {
    rows: Box<[EarlierRow]>,
    journal_end: usize,
    bytes: usize,
}

struct EarlierRow {
    key: Box<[u8]>,
    /// What [`Overlay::get`] gave.
    row: Option<Option<Row>>,
}

impl OverlayUndo {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }
}

impl Overlay {
    /// What turns `later` back into this. `None` if more than rows in memory have changed.
    pub(crate) fn undo_from(&self, later: &Overlay) -> Option<OverlayUndo> {
        let Overlay {
            shard,
            time: _,
            beneath,
            new_heap,
            stages,
            staged_keys: _,
            rows: _,
            tail: _,
            indexes: _,
            staged_entries: _,
            journal,
            bytes,
        } = self;
        let stage_addresses = stages.iter().map(Arc::as_ptr);
        if !Arc::ptr_eq(shard, &later.shard)
            || *beneath != later.beneath
            || *new_heap != later.new_heap
            || !stage_addresses.eq(later.stages.iter().map(Arc::as_ptr))
        {
            return None;
        }
        let earlier = |key: Vec<u8>| EarlierRow {
            row: self.get(&key).map(|it| it.cloned()),
            key: key.into(),
        };
        let keys = journal.keys_until(&later.journal)?;
        let rows = keys.into_iter().map(earlier).collect();
        Some(OverlayUndo { rows, journal_end: journal.end, bytes: *bytes })
    }

    pub(crate) fn undo(&mut self, OverlayUndo { rows, journal_end, bytes }: OverlayUndo) {
        self.merge_tail();
        for EarlierRow { key, row } in rows {
            if let Some(versions) = self.rows.get(&key[..]) {
                let earlier = row.as_ref().unwrap_or(&versions.stored);
                self.indexes.set(|| versions.current.as_ref(), earlier.as_ref());
            }
            match (row, self.rows.get_mut(&key[..])) {
                (Some(row), Some(versions)) => versions.current = row,
                _ => drop(self.rows.remove(&key[..])),
            }
        }
        (self.journal.end, self.bytes) = (journal_end, bytes);
    }
}
