//! Reading tables as a transaction sees them: the snapshot under its own writes.

use std::cell::RefCell;
use std::sync::Arc;

use freshet_catalog::partition::places_in;
use freshet_catalog::{Catalog, Object};
use freshet_expr::Scalar;
use freshet_plan::Condition;
use freshet_repr::{Datum, Diff, Error, LockMode, LockWait, Result, Row, RowRef, ShardId, Time};
use freshet_storage::{Scan, Shard};

use crate::locks::Locker;
use crate::partitions::{leaves_passing, leaves_with_key};
use crate::workspace::table_of;
use crate::{KeyedWriter, Overlay, ReadSet, Server, Snapshot, Workspace, WriteSet};

pub struct Tables<'a> {
    pub snapshot: &'a dyn Snapshot,
    pub catalog: &'a Catalog,
    pub reads: &'a RefCell<ReadSet>,
    pub writes: &'a WriteSet,
    pub locker: &'a Locker,
    /// The snapshot's, or with an empty write set any that is held.
    pub time: Time,
}

/// A shard that has rows of the table that is read: that table's own, or a leaf's.
pub(crate) struct Part {
    pub overlay: Overlay,
    /// For each of the table's stored columns, the leaf's. `None` if they are the same.
    places: Option<Vec<usize>>,
}

/// It never shows writes that are made after it.
pub struct TableScan {
    /// Last first, each with the scan of what is on disk.
    parts: Vec<(Part, Scan)>,
    prefix: Vec<u8>,
}

impl Part {
    pub fn is_in_order(&self) -> bool {
        self.places.is_none()
    }

    pub fn as_the_tables(&self, row: Row) -> Row {
        let Some(places) = &self.places else { return row };
        let values = Vec::from_iter(row.iter());
        Row::pack(places.iter().map(|place| values[*place]))
    }
}

impl TableScan {
    fn new(parts: Vec<Part>, time: Time, prefix: Vec<u8>) -> TableScan {
        let start = |part: Part| {
            let scan = part.overlay.shard.scan_prefix(part.overlay.read_at(time), prefix.clone());
            (part, scan)
        };
        TableScan { parts: parts.into_iter().rev().map(start).collect(), prefix }
    }

    /// Of the rows that lie in the overlay's own shard.
    pub(crate) fn of(overlay: Overlay) -> TableScan {
        let time = overlay.time;
        TableScan::new(vec![Part { overlay, places: None }], time, Vec::new())
    }

    /// The next rows, perhaps none; `None` at the end.
    pub fn next_page(&mut self) -> Result<Option<Vec<(Row, Diff)>>> {
        let Some((part, scan)) = self.parts.last_mut() else { return Ok(None) };
        let is_replaced = |key: &[u8]| part.overlay.get(key).is_some();
        let once = |row| (part.as_the_tables(row), 1);
        if let Some(chunk) = scan.next_chunk(is_replaced)? {
            return Ok(Some(chunk.into_iter().map(|update| once(update.row)).collect()));
        }
        let page = part.overlay.starting_with(&self.prefix).cloned().map(once).collect();
        self.parts.pop();
        Ok(Some(page))
    }
}

impl<'a> Tables<'a> {
    /// What it writes counts once its overlay is given to [`WriteSet::keep`].
    pub fn keyed<'w>(&self, server: &'w dyn Server, shard: ShardId) -> Result<KeyedWriter<'w>>
    where
        'a: 'w,
    {
        let locking = (self.locker, self.is_private(shard));
        Ok(KeyedWriter::new(server, self.overlay(shard)?, Some(locking)))
    }

    /// Whether the transaction has created or emptied the shard, so that no other gets at its rows.
    pub(crate) fn is_private(&self, shard: ShardId) -> bool {
        self.snapshot.shard(shard).is_none()
            || self.writes.overlays.get(&shard).is_some_and(|it| it.is_truncated())
    }

    /// For a table whose rows are to be written or locked.
    pub fn lock_table(&self, table: &Object, mode: LockMode) -> Result<()> {
        if self.locker.holds(table.id, mode) {
            return Ok(());
        }
        self.locker.lock_object(table.id, mode, LockWait::Block)?;
        self.check_current(table)
    }

    /// For a table that has just been locked. Fails unless it is defined and stored as in the snapshot.
    pub fn check_current(&self, table: &Object) -> Result<()> {
        let is_alike =
            |newest: Catalog| self.snapshot.catalog().is_written_alike(&newest, table.id);
        if !self.snapshot.newest_catalog().is_none_or(is_alike) {
            return Err(self.locker.restart("a concurrent change to the catalog"));
        }
        let shard = table.item.durable().and_then(|it| self.snapshot.shard(it.shard));
        if shard.is_some_and(|it| it.is_truncated_within(self.snapshot.time() + 1, Time::MAX)) {
            return Err(self.locker.restart("a concurrent TRUNCATE"));
        }
        Ok(())
    }

    pub fn shard(&self, id: ShardId) -> Result<&Arc<Shard>> {
        let shard = self.writes.handle(id).or_else(|| self.snapshot.shard(id));
        shard.ok_or_else(|| Error::internal(format!("shard {id} is unknown")))
    }

    pub(crate) fn overlay(&self, id: ShardId) -> Result<Overlay> {
        self.shard(id).map(|shard| self.overlay_on(Arc::clone(shard)))
    }

    pub(crate) fn overlay_on(&self, shard: Arc<Shard>) -> Overlay {
        let written = self.writes.overlays.get(&shard.id).map(|it| Overlay::clone(it));
        let mut overlay = written.unwrap_or_else(|| Overlay::new(shard, self.snapshot.time()));
        overlay.time = self.snapshot.time();
        overlay
    }

    pub(crate) fn part(&self, table: &Object, leaf: &Object) -> Result<Part> {
        let mut places = (table.id != leaf.id).then(|| places_in(leaf, table));
        places.take_if(|places| places.is_sorted());
        // The row id.
        places.iter_mut().for_each(|places| places.push(places.len()));
        Ok(Part { overlay: self.overlay(table_of(leaf)?.durable.shard)?, places })
    }

    fn parts(&self, table: &Object, leaves: Vec<&Object>) -> Result<Vec<Part>> {
        leaves.into_iter().map(|leaf| self.part(table, leaf)).collect()
    }

    /// The rows whose stored key starts with `values`, and some of those that fail `condition` left
    /// out. The caller notes the read, on the table itself: the changes of its leaves are its own too.
    pub fn scan(
        &self,
        table: &Object,
        values: RowRef<'_>,
        condition: &Condition,
    ) -> Result<TableScan> {
        if table.item.partitioning().is_some() {
            let leaves = leaves_passing(self.catalog, table, condition);
            return Ok(TableScan::new(self.parts(table, leaves)?, self.time, Vec::new()));
        }
        let part = self.part(table, table)?;
        let prefix = part.overlay.shard.key_prefix(values);
        Ok(TableScan::new(vec![part], self.time, prefix))
    }

    /// The row of a shard that has these values in its key. It notes the read.
    pub fn row(&self, shard: ShardId, values: RowRef<'_>) -> Result<Option<Row>> {
        let overlay = self.overlay(shard)?;
        let key = overlay.shard.key_prefix(values);
        // What the transaction has written, it has locked.
        if let Some(row) = overlay.get(&key) {
            return Ok(row.cloned());
        }
        let row = overlay.shard.get(&overlay.read_at(self.time), &key)?;
        self.snapshot.check()?;
        self.reads.borrow_mut().table(&overlay.shard, self.snapshot.time()).add_key(key);
        Ok(row)
    }

    /// The row that an entry of a key stands for. `key` has the parts of the entry that come before
    /// the table's own key.
    pub fn row_of_entry(&self, table: &Object, key: &[Scalar], entry: &Row) -> Result<Option<Row>> {
        let (values, stored_key) = entry.as_ref().split_at(key.len());
        if table.item.partitioning().is_none() {
            return self.row(table_of(table)?.durable.shard, stored_key);
        }
        for leaf in leaves_with_key(self.catalog, table, key, values) {
            if let Some(row) = self.row(table_of(leaf)?.durable.shard, stored_key)? {
                return Ok(Some(self.part(table, leaf)?.as_the_tables(row)));
            }
        }
        Ok(None)
    }
}

impl Workspace<'_> {
    /// Shows `each` the stored columns of every row, and notes the read.
    pub(crate) fn for_each_row(
        &self,
        table: &Object,
        mut each: impl FnMut(&[Datum<'_>]) -> Result<()>,
    ) -> Result<()> {
        let tables = self.tables();
        self.rely_on_rows(tables.shard(table_of(table)?.durable.shard)?);
        let scan = tables.scan(table, RowRef::default(), &Condition::default())?;
        self.for_each_of(scan, |row| each(&Vec::from_iter(row.iter())))
    }

    pub(crate) fn for_each_of(
        &self,
        mut scan: TableScan,
        mut each: impl FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        while let Some(page) = scan.next_page()? {
            self.statement.interrupt().check()?;
            self.snapshot.check()?;
            page.into_iter().try_for_each(|(row, _)| each(row))?;
        }
        Ok(())
    }
}
