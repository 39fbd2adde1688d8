//! Writing a table's rows together with the entries of its unique keys.

use std::sync::Arc;

use freshet_catalog::{Catalog, Object, Table, Timing};
use freshet_repr::{Datum, ObjectId, Result, Row, RowRef, ShardId};
use freshet_storage::Shard;

use crate::checks::{Cause, StatementChecks};
use crate::entries::Entries;
use crate::keyed::{Duplicate, KeyedWriter};
use crate::locks::RowMode;
use crate::overlay::Beneath;

/// The shard of a table, and those that must change with it.
#[derive(Clone)]
pub struct IndexedShard {
    rows: Arc<Shard>,
    indexes: Vec<(Entries, Arc<Shard>)>,
}

impl IndexedShard {
    pub fn of_table(
        catalog: &Catalog,
        table: &Table,
        shard: impl Fn(ShardId) -> Result<Arc<Shard>>,
    ) -> Result<IndexedShard> {
        let mut indexes = Vec::new();
        for (object, unique) in catalog.unique_keys(table.collection) {
            if let Some(durable) = unique.durable {
                indexes.push((Entries::new(object, table)?, shard(durable.shard)?));
            }
        }
        Ok(IndexedShard { rows: shard(table.durable.shard)?, indexes })
    }

    /// For one that nobody can index.
    pub fn plain(rows: Arc<Shard>) -> IndexedShard {
        IndexedShard { rows, indexes: Vec::new() }
    }
}

impl std::ops::Deref for IndexedShard {
    type Target = Arc<Shard>;

    fn deref(&self) -> &Arc<Shard> {
        &self.rows
    }
}

pub struct IndexedWriter<'a> {
    pub rows: KeyedWriter<'a>,
    pub indexes: Vec<IndexWriter<'a>>,
    /// False for a partitioned table, which has entries of its own for the rows of its leaves.
    pub stores_rows: bool,
}

pub struct IndexWriter<'a> {
    pub entries: Entries,
    pub writer: KeyedWriter<'a>,
}

/// What could not be inserted.
pub enum Taken {
    Row(Row),
    /// With its unique key.
    Entry(Arc<Object>, Row),
    /// With its exclusion constraint, its key, and the key that it collides with.
    Excluded(Arc<Object>, [Row; 2]),
}

impl IndexWriter<'_> {
    fn is_deferrable(&self) -> bool {
        self.entries.constraint.item.timing() != Timing::NotDeferrable
    }

    /// Each of the equal entries of a deferrable key is stored under a key of its own.
    fn lock_equals(&self, key: RowRef<'_>) -> Result<()> {
        self.writer.lock_values(key, RowMode::KeyWrite)
    }

    pub fn collision(&mut self, entry: RowRef<'_>) -> Result<Option<Taken>> {
        self.entries.collision(&mut self.writer, entry)
    }

    fn taken(&self, duplicate: Option<Duplicate>) -> Option<Taken> {
        duplicate.map(|Duplicate(entry)| Taken::Entry(Arc::clone(&self.entries.constraint), entry))
    }
}

impl<'a> IndexedWriter<'a> {
    pub fn new(
        IndexedShard { rows, indexes }: IndexedShard,
        open: impl Fn(Arc<Shard>) -> KeyedWriter<'a>,
    ) -> IndexedWriter<'a> {
        let index = |(entries, shard)| IndexWriter { entries, writer: open(shard) };
        let indexes = indexes.into_iter().map(index).collect();
        IndexedWriter { rows: open(rows), indexes, stores_rows: true }
    }

    pub fn writers(&mut self) -> impl Iterator<Item = &mut KeyedWriter<'a>> {
        std::iter::once(&mut self.rows).chain(self.indexes.iter_mut().map(|it| &mut it.writer))
    }

    pub fn into_writers(self) -> impl Iterator<Item = KeyedWriter<'a>> {
        std::iter::once(self.rows).chain(self.indexes.into_iter().map(|it| it.writer))
    }

    /// The shard in which the columns of a unique key are the key.
    pub fn keyed_by(&mut self, key: ObjectId) -> &mut KeyedWriter<'a> {
        let index = self.indexes.iter_mut().find(|it| it.entries.constraint.id == key);
        index.map_or(&mut self.rows, |index| &mut index.writer)
    }

    /// The first key that keeps out a row with these columns, but for the one that it is stored by.
    pub fn find_taken(&mut self, columns: &[Datum<'_>]) -> Result<Option<Taken>> {
        for index in &mut self.indexes {
            let Some(entry) = index.entries.of(columns)? else { continue };
            if index.entries.exclusion.is_some() {
                if let Some(taken) =
                    index.collision(entry.as_ref())?.filter(|_| !index.is_deferrable())
                {
                    return Ok(Some(taken));
                }
            } else if index.writer.is_taken(&entry)? {
                return Ok(index.taken(Some(Duplicate(entry))));
            }
        }
        Ok(None)
    }

    /// `row` has all stored columns. If its own key `is_free`, that is not looked up.
    #[inline]
    pub fn insert(
        &mut self,
        row: Row,
        is_free: bool,
        checks: &mut StatementChecks,
    ) -> Result<Option<Taken>> {
        let copy = (!self.indexes.is_empty()).then(|| row.clone());
        if !self.stores_rows {
            self.rows.note_beneath(Beneath::Rows);
        } else if is_free {
            self.rows.insert_unchecked(row)?;
        } else if let Some(Duplicate(row)) = self.rows.insert(row)? {
            return Ok(Some(Taken::Row(row)));
        }
        let Some(copy) = copy else { return Ok(None) };
        let columns = Vec::from_iter(copy.iter());
        for index in &mut self.indexes {
            let Some(entry) = index.entries.of(&columns)? else { continue };
            let key = index.entries.split(&entry).0;

            if let Some(exclusion) = &index.entries.exclusion {
                if index.is_deferrable() {
                    exclusion.lock(&index.writer, entry.as_ref())?;
                    checks.add(index.entries.constraint.id, entry.as_ref(), Cause::Collision);
                } else if let taken @ Some(_) = index.collision(entry.as_ref())? {
                    return Ok(taken);
                }
            } else if index.is_deferrable()
                && index.lock_equals(key).and_then(|()| index.writer.count(key, 1))? > 0
            {
                checks.add(index.entries.constraint.id, key, Cause::Duplicate);
            }
            if let duplicate @ Some(_) = index.writer.insert(entry)? {
                return Ok(index.taken(duplicate));
            }
        }
        Ok(None)
    }

    /// Both rows have all stored columns. What gets another key waits for
    /// [`IndexedWriter::insert_moved`].
    pub fn replace(
        &mut self,
        old: RowRef<'_>,
        new: Option<Row>,
        checks: &mut StatementChecks,
    ) -> Result<()> {
        if !self.indexes.is_empty() {
            let before = Vec::from_iter(old.iter());
            let after = new.as_ref().map(|new| Vec::from_iter(new.iter()));
            for index in &mut self.indexes {
                let old = index.entries.of(&before)?;
                let new = after.as_ref().map_or(Ok(None), |after| index.entries.of(after))?;
                if old == new {
                    continue;
                }

                if let Some(exclusion) = &index.entries.exclusion {
                    old.iter()
                        .chain(&new)
                        .try_for_each(|it| exclusion.lock(&index.writer, it.as_ref()))?;
                    new.iter().for_each(|it| {
                        checks.add(index.entries.constraint.id, it.as_ref(), Cause::Collision)
                    });
                } else if let Some(new) = new.as_ref().filter(|_| index.is_deferrable()) {
                    let key = index.entries.split(new).0;
                    index.lock_equals(key)?;
                    checks.add(index.entries.constraint.id, key, Cause::Duplicate);
                }
                if let Some(old) = old.as_ref().filter(|_| {
                    after.is_some() && self.stores_rows && index.entries.can_be_referenced()
                }) {
                    self.rows.lock_values(index.entries.split(old).1, RowMode::Update)?;
                }
                index.writer.replace(old.as_ref().map(Row::as_ref), new)?;
            }
        }
        if !self.stores_rows {
            self.rows.note_beneath(Beneath::Rows);
            return Ok(());
        }
        self.rows.replace(Some(old), new)
    }

    pub fn insert_moved(&mut self) -> Result<Option<Taken>> {
        if let Some(Duplicate(row)) = self.rows.insert_moved()? {
            return Ok(Some(Taken::Row(row)));
        }
        for index in &mut self.indexes {
            if let duplicate @ Some(_) = index.writer.insert_moved()? {
                return Ok(index.taken(duplicate));
            }
        }
        Ok(None)
    }
}
