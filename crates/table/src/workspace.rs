//! What writing needs of the server, the transaction and the statement.

use std::cell::RefCell;
use std::sync::Arc;

use freshet_catalog::{Catalog, Object, Table};
use freshet_expr::{Context, Scalar};
use freshet_repr::{
    CollectionId, Column, Error, Interrupt, LockMode, Result, ShardId, Time, error,
};
use freshet_storage::{Segments, Shard, Storage};

use crate::locks::Locker;
use crate::violation::Violations;
use crate::{KeyedWriter, Overlay, ReadSet, Tables, WriteSet};

pub trait Server {
    fn storage(&self) -> &Storage;
    /// A new time from the clock, for a stage or a heap.
    fn new_stamp(&self) -> Time;
    /// A hidden key for a table without a primary key. Later ones are greater.
    fn new_row_id(&self) -> Result<i64>;
}

/// The committed shards at one time.
pub trait Snapshot {
    fn time(&self) -> Time;
    fn shard(&self, id: ShardId) -> Option<&Arc<Shard>>;
    fn segments(&self, table: CollectionId) -> Option<&Segments>;
    fn catalog(&self) -> &Catalog;
    /// `None` if it is still the snapshot's.
    fn newest_catalog(&self) -> Option<Catalog>;
    /// Fails once it has expired.
    fn check(&self) -> Result<()>;
}

pub trait StatementContext {
    fn context(&self) -> &dyn Context;
    fn interrupt(&self) -> &Interrupt;
    /// The bytes that the statement may hold.
    fn memory_limit(&self) -> usize;
    /// Whether `session_replication_role` suspends foreign keys.
    fn is_replica(&self) -> bool;

    /// As an error shows a part of a unique key.
    fn name_key_part(&self, catalog: &Catalog, key: &Object, part: &Scalar) -> Option<String>;
    /// Likewise for any expression of the columns of `table`, with its type.
    fn describe_part(&self, catalog: &Catalog, table: &Object, part: &Scalar) -> Option<Column>;
}

/// The tables of one transaction, lent to one statement. After an error, the transaction must go
/// back to an earlier [`WriteSet`].
pub struct Workspace<'t> {
    pub server: &'t dyn Server,
    pub snapshot: &'t dyn Snapshot,
    /// With the transaction's own changes.
    pub catalog: &'t Catalog,
    pub reads: &'t RefCell<ReadSet>,
    pub writes: &'t mut WriteSet,
    pub locker: &'t Locker,
    pub statement: &'t dyn StatementContext,
}

pub fn table_of(object: &Object) -> Result<&Table> {
    object.item.table().ok_or_else(|| Error::internal("only tables are written"))
}

impl<'t> Workspace<'t> {
    pub(crate) fn tables(&self) -> Tables<'_> {
        let Workspace { snapshot, catalog, reads, locker, .. } = *self;
        Tables { snapshot, catalog, reads, locker, writes: self.writes, time: snapshot.time() }
    }

    /// What it writes counts once its overlay is given to [`Workspace::keep`].
    pub(crate) fn keyed(&self, shard: ShardId) -> Result<KeyedWriter<'t>> {
        let tables = self.tables();
        let overlay = tables.overlay(shard)?;
        Ok(KeyedWriter::new(self.server, overlay, Some((self.locker, tables.is_private(shard)))))
    }

    pub(crate) fn keep(&mut self, overlays: impl IntoIterator<Item = Overlay>) -> Result<()> {
        self.snapshot.check()?;
        overlays.into_iter().for_each(|overlay| self.writes.keep(overlay));
        Ok(())
    }

    pub(crate) fn stage(&self, overlay: &mut Overlay) -> Result<()> {
        overlay.stage(self.server.new_stamp())
    }

    pub(crate) fn violations<'a>(&self, table: &'a Object) -> Violations<'a>
    where
        't: 'a,
    {
        Violations { catalog: self.catalog, table, statement: self.statement }
    }

    /// Keeps others from changing the definition, and relies on its constraints.
    pub(crate) fn lock_for_writing(&self, object: &Object, table: &Table) -> Result<()> {
        self.reads.borrow_mut().relied.written.insert(table.collection);
        self.tables().lock_table(object, LockMode::RowExclusive)
    }

    /// For a definition that holds only for the rows which it has seen, at any isolation level.
    pub(crate) fn rely_on_rows(&self, shard: &Arc<Shard>) {
        self.reads.borrow_mut().table(shard, self.snapshot.time()).rely_on_everything();
    }

    pub(crate) fn check_memory(&self, bytes: usize) -> Result<()> {
        freshet_repr::memory::check_growth(bytes)?;
        if bytes > self.statement.memory_limit() {
            let error =
                error!(OUT_OF_MEMORY, "out of memory: too many keys change or await a check");
            return Err(error.with_hint("Write fewer rows at a time, or raise query_memory_limit."));
        }
        Ok(())
    }
}
