//! A transaction's uncommitted writes to one table.

mod index;
mod staged_keys;
mod tail;
mod undo;

use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_plan::index::KeyRange;
use freshet_repr::{Result, Row, RowRef, Time, memory};
use freshet_storage::{HeapId, ReadAt, RowChange, Shard, Stage, TableWrite};

use self::index::{Indexes, StagedEntries};
use self::staged_keys::StagedKeys;
use self::tail::Tail;
use self::undo::Journal;
use crate::index::cursor::bounds;

pub use self::undo::OverlayUndo;

/// Writes beyond this size are staged on disk, and fewer when memory is scarce.
const MAX_BYTES: usize = 16 << 20;
/// About what an entry of the map takes besides its key and rows.
const ENTRY_BYTES: usize = 128;

#[derive(Clone)]
struct Versions {
    /// What the shard has, for this transaction.
    stored: Option<Row>,
    current: Option<Row>,
}

/// What has been done to the leaves of a partitioned table, which has no rows of its own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Beneath {
    Nothing,
    Rows,
    /// Some have come, gone or been emptied.
    Partitions,
}

#[derive(Clone)]
pub struct Overlay {
    pub(crate) shard: Arc<Shard>,
    /// That of the transaction's snapshot when the overlay was last lent.
    pub(crate) time: Time,
    pub(crate) beneath: Beneath,
    /// Set once the transaction has truncated the table.
    new_heap: Option<HeapId>,
    stages: Vec<Arc<Stage>>,
    pub(crate) staged_keys: StagedKeys,
    rows: imbl::OrdMap<Vec<u8>, Versions>,
    /// Ascending keys beyond those of `rows`. A load in key order searches nothing.
    tail: Tail,
    indexes: Indexes,
    staged_entries: Option<StagedEntries>,
    journal: Journal,
    bytes: usize,
}

impl Overlay {
    pub(crate) fn new(shard: Arc<Shard>, time: Time) -> Overlay {
        Overlay {
            shard,
            time,
            beneath: Beneath::Nothing,
            new_heap: None,
            stages: Vec::new(),
            staged_keys: StagedKeys::default(),
            rows: imbl::OrdMap::new(),
            tail: Tail::default(),
            indexes: Indexes::default(),
            staged_entries: None,
            journal: Journal::default(),
            bytes: 0,
        }
    }

    /// `stamp` is a new time from the clock.
    pub(crate) fn truncated(&self, stamp: Time) -> Overlay {
        Overlay {
            new_heap: Some(HeapId(stamp)),
            ..Overlay::new(Arc::clone(&self.shard), self.time)
        }
    }

    /// It must have no rows in memory.
    pub(crate) fn use_version(&mut self, shard: Arc<Shard>) {
        (self.shard, self.indexes) = (shard, Indexes::default());
    }

    pub(crate) fn has_changes(&self) -> bool {
        !self.rows.is_empty()
            || !self.tail.is_empty()
            || self.has_changes_on_disk()
            || self.beneath != Beneath::Nothing
    }

    /// Roughly, since a row in memory counts as a new one.
    pub(crate) fn row_count(&self) -> u64 {
        let committed = if self.new_heap.is_some() { 0 } else { self.shard.row_count() };
        let staged = self.stages.iter().map(|stage| stage.added_rows()).sum();
        committed.saturating_add_signed(staged) + (self.rows.len() + self.tail.len()) as u64
    }

    pub(crate) fn is_truncated(&self) -> bool {
        self.new_heap.is_some()
    }

    pub(crate) fn has_changes_on_disk(&self) -> bool {
        !self.stages.is_empty() || self.new_heap.is_some()
    }

    /// Whether all rows on disk are the transaction's own.
    pub(crate) fn began_empty_at(&self, time: Time) -> bool {
        self.new_heap.is_some() || self.shard.is_empty_at(time)
    }

    /// How to read what lies beneath the rows in memory.
    pub(crate) fn read_at(&self, time: Time) -> ReadAt {
        ReadAt::with_own(time, &self.stages, self.new_heap)
    }

    /// `None` if the shard decides; `Some(None)` if the row is deleted.
    pub(crate) fn get(&self, key: &[u8]) -> Option<Option<&Row>> {
        match (self.tail.iter().next(), self.tail.iter().next_back()) {
            (_, Some(last)) if *key > *last.key => None,
            (Some(first), _) if *key >= *first.key => self.tail.find(key).map(|it| it.new.as_ref()),
            _ => self.rows.get(key).map(|versions| versions.current.as_ref()),
        }
    }

    /// The row that has these values in its key, over the commits up to `time`.
    pub(crate) fn row_at(&self, time: Time, values: RowRef<'_>) -> Result<Option<Row>> {
        let key = self.shard.key_prefix(values);
        self.get(&key)
            .map_or_else(|| self.shard.get(&self.read_at(time), &key), |it| Ok(it.cloned()))
    }

    pub(crate) fn starting_with(&self, prefix: &[u8]) -> impl Iterator<Item = &Row> {
        self.within(prefix, prefix)
    }

    /// The rows from `start` on, as far as their keys have the prefix.
    pub(crate) fn within(&self, start: &[u8], prefix: &[u8]) -> impl Iterator<Item = &Row> {
        let rows = self.rows.range(start.to_vec()..).map(|(key, it)| (key, &it.current));
        let tail = self.tail.between(move |key| key < start, |_| true);
        let entries = rows.chain(tail.map(|change| (&change.key, &change.new)));
        entries.take_while(|(key, _)| key.starts_with(prefix)).filter_map(|(_, row)| row.as_ref())
    }

    /// The keys in memory, in ascending order.
    pub(crate) fn keys(&self) -> impl Iterator<Item = &Vec<u8>> {
        self.rows.keys().chain(self.tail.iter().map(|change| &change.key))
    }

    /// The first row in memory within a range of stored keys, or the last.
    pub(crate) fn first_within(&self, range: &KeyRange, is_last: bool) -> Option<(Vec<u8>, Row)> {
        if range.is_empty() {
            return None;
        }
        let rows = self.rows.range::<_, [u8]>(bounds(range)).map(|(key, it)| (key, &it.current));
        let tail = self.tail.between(|key| *key < *range.start, |key| range.ends_after(key));
        let entries = rows.chain(tail.map(|change| (&change.key, &change.new)));
        let mut rows = entries.filter_map(|(key, row)| Some((key, row.as_ref()?)));
        let found = if is_last { rows.next_back() } else { rows.next() };
        found.map(|(key, row)| (key.clone(), row.clone()))
    }

    pub(crate) fn entry_size<'r>(key: &[u8], rows: impl IntoIterator<Item = &'r Row>) -> usize {
        ENTRY_BYTES + key.len() + rows.into_iter().map(|row| row.bytes().len()).sum::<usize>()
    }

    /// `old` is the row that the transaction sees under `key`.
    pub(crate) fn set(&mut self, key: Vec<u8>, old: Option<Row>, new: Option<Row>) {
        self.bytes += Overlay::entry_size(&key, old.iter().chain(&new));
        self.journal.note(&key);
        let last = self.tail.iter().next_back().map(|change| &change.key);
        let is_last = last.or_else(|| Some(&self.rows.get_max()?.0)).is_none_or(|last| key > *last);
        if is_last {
            self.indexes.set(|| old.as_ref(), new.as_ref());
            if let Some(change) = self.tail.push(RowChange { key, old, new }) {
                let has_rows = !self.tail.is_empty();
                self.merge_tail();
                if has_rows {
                    self.tail = Tail::with_room();
                }
                let refused = self.tail.push(change);
                debug_assert!(refused.is_none());
            }
            return;
        }
        self.merge_tail();
        let seen = || self.rows.get(&key).map_or(&old, |versions| &versions.current).as_ref();
        self.indexes.set(seen, new.as_ref());
        match self.rows.get_mut(&key) {
            Some(versions) => versions.current = new,
            None => drop(self.rows.insert(key, Versions { stored: old, current: new })),
        }
    }

    fn merge_tail(&mut self) {
        for RowChange { key, old, new } in self.tail.take() {
            self.rows.insert(key, Versions { stored: old, current: new });
        }
    }

    /// Whether a commit is quicker, and holds up others less, if it stages the rows first.
    pub(crate) fn is_large(&self) -> bool {
        self.bytes > MAX_BYTES / 4
    }

    pub(crate) fn is_full_with(&self, more: usize) -> bool {
        self.bytes + more > memory::SMALL / 2 && self.bytes + more > memory::buffer_size(MAX_BYTES)
    }

    /// A key that ends as it began is not written.
    fn take_changes(&mut self) -> Vec<RowChange> {
        (self.bytes, self.indexes, self.journal) = Default::default();
        let rows = std::mem::take(&mut self.rows).into_iter();
        let rows = rows.map(|(key, it)| RowChange { key, old: it.stored, new: it.current });
        let mut changes = self.tail.take();
        changes.splice(..0, rows);
        changes.retain(|it| it.old != it.new);
        changes
    }

    pub(crate) fn stage(&mut self, stamp: Time) -> Result<()> {
        let changes = self.take_changes();
        self.stage_changes(&Arc::clone(&self.shard), stamp, changes)
    }

    /// Whether insertions of so many bytes that it has not filed are due for a stage of their own. The
    /// first ones are small, so that other cores have work soon.
    pub(crate) fn can_open_stage(&self, bytes: usize) -> bool {
        let is_due = self.is_full_with(bytes) || (bytes > MAX_BYTES / 3 && self.stages.len() < 3);
        is_due && self.rows.is_empty() && self.tail.is_empty()
    }

    pub(crate) fn can_end_with_stage(&self, bytes: usize) -> bool {
        bytes > MAX_BYTES / 16 && self.rows.is_empty() && self.tail.is_empty()
    }

    /// Nothing may read them before they have been written.
    pub(crate) fn open_stage(&mut self, stamp: Time, rows: &mut [RowChange]) -> Result<Arc<Stage>> {
        (self.bytes, self.indexes, self.journal) = Default::default();
        let at = self.read_at(self.time);
        self.shard.prepare(rows, &at, |_| true)?;
        let stage = Arc::new(self.shard.open_stage(stamp, &at, rows)?);
        self.add_stage(Arc::clone(&stage), rows);
        Ok(stage)
    }

    fn add_stage(&mut self, stage: Arc<Stage>, changes: &[RowChange]) {
        self.staged_keys.add(changes);
        self.staged_entries.get_or_insert_default();
        self.stages.push(stage);
    }

    /// The changes have the columns of `version`, which is some version of the overlay's shard.
    pub(crate) fn stage_changes(
        &mut self,
        version: &Arc<Shard>,
        stamp: Time,
        mut changes: Vec<RowChange>,
    ) -> Result<()> {
        if !changes.is_empty() {
            let at = self.read_at(self.time);
            version.prepare(&mut changes, &at, |_| true)?;
            self.add_stage(Arc::new(version.stage(stamp, &at, &changes)?), &changes);
        }
        Ok(())
    }

    pub(crate) fn into_write(mut self) -> Result<Option<TableWrite>> {
        let mut changes = self.take_changes();
        self.shard.prepare(&mut changes, &self.read_at(self.time), |_| true)?;
        Ok(self.with_changes(changes))
    }

    /// For a step of an intake. `sealed` has the rows of its earlier steps that are not on disk, and gets these.
    pub(crate) fn into_step(
        mut self,
        sealed: &mut BTreeMap<Vec<u8>, Option<Row>>,
    ) -> Result<Option<TableWrite>> {
        let mut changes = self.take_changes();
        let rows =
            Vec::from_iter(changes.iter().map(|change| (change.key.clone(), change.new.clone())));
        self.shard
            .prepare(&mut changes, &self.read_at(self.time), |key| !sealed.contains_key(key))?;
        sealed.extend(rows);
        Ok(self.with_changes(changes))
    }

    fn with_changes(self, changes: Vec<RowChange>) -> Option<TableWrite> {
        let has_effect = !changes.is_empty() || self.has_changes_on_disk();
        let Overlay { shard, new_heap, stages, .. } = self;
        has_effect.then_some(TableWrite { shard, new_heap, stages, changes })
    }
}
