//! Several versions of a schema over one shard.
//!
//! Each column has a place in the stored rows that no other column ever has. A [`Shard`] is a
//! handle on one version: it takes and gives rows with that version's columns, whichever version
//! wrote them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use freshet_repr::{Datum, Result, Row, RowRef, Time, Update, key};
use smallvec::SmallVec;

use crate::commit::RowChange;
use crate::scan::{Probe, ReadAt};
use crate::shard::{Descriptor, Shard, ShardKind};

/// No datum's key starts with it.
const GENERATION_TAG: u8 = 0xf0;

#[derive(Clone, Debug, Default)]
pub struct RowLayout {
    /// By column: its place, and its value in rows that end before there, unless that is NULL.
    pub columns: Vec<(usize, Option<Row>)>,
    /// The length of the rows that this version writes. Places without a column get NULL.
    pub places: usize,
    /// Leads every key, unless it is 0, so that rows can move to other keys within one commit.
    pub generation: u64,
    /// Whether stored rows may have values at places without a column.
    pub has_leftovers: bool,
}

/// How keys are made from stored rows. Each entry of a table's log has its own.
#[derive(Clone, Debug, Default)]
pub struct KeyForm {
    pub generation: u64,
    pub places: Vec<usize>,
}

fn key_from<'a>(generation: u64, values: impl Iterator<Item = Datum<'a>>) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(16);
    if generation != 0 {
        bytes.push(GENERATION_TAG);
        key::push(&mut bytes, Datum::Int(generation as i64));
    }
    values.for_each(|value| key::push(&mut bytes, value));
    bytes
}

fn pick<'a>(row: RowRef<'a>, columns: &[usize]) -> impl Iterator<Item = Datum<'a>> {
    columns.iter().filter_map(move |column| row.iter().nth(*column))
}

impl KeyForm {
    /// `None` for a view.
    pub fn of(descriptor: &Descriptor) -> Option<KeyForm> {
        let ShardKind::Table { key } = &descriptor.kind else { return None };
        Some(match &descriptor.layout {
            Some(layout) => KeyForm {
                generation: layout.generation,
                places: key.iter().map(|column| layout.columns[*column].0).collect(),
            },
            None => KeyForm { generation: 0, places: key.clone() },
        })
    }

    pub fn key_of(&self, stored: RowRef<'_>) -> Vec<u8> {
        key_from(self.generation, pick(stored, &self.places))
    }
}

impl Descriptor {
    fn generation(&self) -> u64 {
        self.layout.as_ref().map_or(0, |layout| layout.generation)
    }

    pub(crate) fn key_of(&self, row: RowRef<'_>, is_error: bool) -> Vec<u8> {
        match &self.kind {
            ShardKind::Table { key } => key_from(self.generation(), pick(row, key)),
            ShardKind::View => crate::layout::view_key(is_error, row),
        }
    }
}

impl RowLayout {
    fn read(&self, stored: RowRef<'_>) -> Row {
        let mut datums = stored.iter();
        let values: SmallVec<[_; 16]> = std::iter::from_fn(|| datums.next_packed()).collect();
        let mut row = Row::default();
        for (place, missing) in &self.columns {
            match values.get(*place).copied().or_else(|| missing.as_ref().map(Row::as_ref)) {
                Some(value) => row.append(value),
                None => row.push(Datum::Null),
            }
        }
        row
    }

    fn store(&self, row: &Row) -> Row {
        let mut values: SmallVec<[_; 16]> = smallvec::smallvec![None; self.places];
        let mut datums = row.iter();
        self.columns.iter().for_each(|(place, _)| values[*place] = datums.next_packed());
        let mut stored = Row::default();
        for value in values {
            match value {
                Some(value) => stored.append(value),
                None => stored.push(Datum::Null),
            }
        }
        stored
    }
}

impl Shard {
    /// A handle on the same data under another schema.
    pub fn version(self: &Arc<Self>, descriptor: Descriptor) -> Arc<Shard> {
        self.has_versions.store(true, Ordering::Release);
        Arc::new(Shard {
            key_form: KeyForm::of(&descriptor),
            descriptor,
            valid_from: AtomicU64::new(self.valid_from.load(Ordering::Acquire)),
            first: Some(Arc::clone(self.first.as_ref().unwrap_or(self))),
            data: Arc::clone(&self.data),
        })
    }

    /// None for a view.
    pub(crate) fn key_columns(&self) -> &[usize] {
        if let ShardKind::Table { key } = &self.descriptor.kind { key } else { &[] }
    }

    /// The key under which a row is stored.
    pub fn key_of(&self, row: RowRef<'_>, is_error: bool) -> Vec<u8> {
        self.descriptor.key_of(row, is_error)
    }

    /// How the keys of the table's rows start that have these values in their first key columns.
    pub fn key_prefix(&self, values: RowRef<'_>) -> Vec<u8> {
        key_from(self.descriptor.generation(), values.iter())
    }

    /// Shows `read` a stored row with this version's columns.
    #[inline]
    pub(crate) fn with_row<T>(&self, stored: RowRef<'_>, read: impl FnOnce(RowRef<'_>) -> T) -> T {
        match &self.descriptor.layout {
            Some(layout) => read(layout.read(stored).as_ref()),
            None if self.has_versions.load(Ordering::Acquire) => {
                read(stored.split_at(self.descriptor.types.len()).0)
            }
            None => read(stored),
        }
    }

    pub(crate) fn read_row(&self, stored: RowRef<'_>) -> Row {
        self.with_row(stored, |row| row.to_row())
    }

    /// The row for a stored one that is not on disk yet, unless [`Shard::prepare`] would look for it there.
    pub fn to_build_on(&self, stored: &Row) -> Option<Row> {
        let has_leftovers = self.descriptor.layout.as_ref().is_some_and(|it| it.has_leftovers);
        (!has_leftovers).then(|| self.read_row(stored.as_ref()))
    }

    pub(crate) fn read_updates(&self, updates: &mut [Update]) {
        if self.has_versions.load(Ordering::Acquire) {
            for update in updates.iter_mut().filter(|update| !update.is_error) {
                update.row = self.read_row(update.row.as_ref());
            }
        }
    }

    /// Earlier rows may not have this version's columns or constraints.
    pub fn valid_from(&self) -> Time {
        self.valid_from.load(Ordering::Acquire)
    }

    /// Gives the rows of `changes` their stored form. `at` is how the transaction reads the table.
    /// An old row that is not `on_disk` under its key is one that this version has written.
    pub fn prepare(
        &self,
        changes: &mut [RowChange],
        at: &ReadAt,
        on_disk: impl Fn(&[u8]) -> bool,
    ) -> Result<()> {
        let Some(layout) = &self.descriptor.layout else { return Ok(()) };
        // If the newest row is not the one that the transaction saw, it cannot commit.
        let mut probe = Probe::new(&self.engine, ReadAt { time: Time::MAX, ..at.clone() });
        for RowChange { key, old, new } in changes {
            // Readers of earlier versions must retract the very values that they were given.
            let exact = match old.is_some() && layout.has_leftovers && on_disk(key) {
                true => probe.find(self, key, |stored| stored.to_row())?,
                false => None,
            };
            *old = exact.or_else(|| old.as_ref().map(|row| layout.store(row)));
            *new = new.as_ref().map(|row| layout.store(row));
        }
        Ok(())
    }
}
