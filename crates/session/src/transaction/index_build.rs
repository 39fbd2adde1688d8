//! Making the entries of the indexes that a statement has created or changed. Writers wait only while
//! those take in what has been written meanwhile.

use std::sync::Arc;

use freshet_catalog::{Catalog, Item, Object, Operation};
use freshet_coordinator::{Coordinator, IndexBuild, Snapshot};
use freshet_plan::index::IndexKind;
use freshet_repr::{Error, LockMode, LockWait, ObjectId, Result, ShardId};
use freshet_storage::TableWrite;
use freshet_table::index::{Index, Indexes, StoredIndex};

use super::index::check_unique;
use super::{Savepoint, SessionContext, Transaction};

impl Savepoint {
    /// For the operations from the `first` on. Returns the indexes that are new.
    pub(super) fn refresh_indexes(
        &mut self,
        first: usize,
        snapshot: &Snapshot,
        coordinator: &Coordinator,
    ) -> Result<Vec<ObjectId>> {
        let changed = self.operations.skip(first);
        // A view that the transaction has created, or given other columns, gets its shard at the commit.
        let shard = |relation: &Item| match relation.table() {
            Some(table) => self
                .writes
                .handle(table.durable.shard)
                .or_else(|| snapshot.shard(table.durable.shard))
                .cloned(),
            None => Some(Arc::clone(&snapshot.collection(relation.relation()?.0)?.shard)),
        };
        let changed = (&self.catalog, changed.iter().map(Operation::target));
        let fresh = coordinator.index_registry().refresh(&mut self.indexes, changed, shard)?;
        self.indexed_operations = self.operations.len();
        Ok(fresh)
    }
}

impl Transaction {
    /// Ends a statement that has built indexes or validated constraints of `tables` beside their writers.
    /// `before` is from its start.
    pub(crate) fn finish_building(
        &mut self,
        tables: &[ObjectId],
        before: &Savepoint,
        process_id: i32,
        session_context: &SessionContext,
    ) -> Result<()> {
        let mut is_written = false;
        for id in tables {
            self.locker.lock_object(*id, LockMode::Share, LockWait::Block)?;
            let shard = self
                .catalog()
                .get(*id)
                .and_then(|it| self.snapshot.shard(it.item.durable()?.shard));
            is_written |= shard.is_some_and(|it| it.upper() > self.time() + 1);
        }
        if !is_written {
            return Ok(());
        }
        let (built, seen) = (
            Arc::clone(&self.snapshot),
            std::mem::take(&mut self.reads.tables.borrow_mut().tables),
        );
        self.advance(&session_context.interrupt).map_err(|it| self.locker.restart_for(it))?;
        for operation in self.private.operations.skip(before.operations.len()) {
            let Operation::Create(object) = operation else { continue };
            self.workspace(session_context).catch_up_unique_key(&object, built.time())?;
            if self.private.indexes.contains_key(&object.id) {
                self.build_index(object.id, process_id, session_context)?;
            }
        }
        self.coordinator.edit_activity(process_id, |activity| activity.index_build = None);
        // A source takes no lock.
        let mut reads = self.reads.tables.borrow_mut();
        seen.values().for_each(|read| reads.table(&read.shard, self.time()).rely_on_everything());
        Ok(())
    }

    /// Call it at the end of a statement that has changed the catalog.
    pub fn build_indexes(
        &mut self,
        process_id: i32,
        session_context: &SessionContext,
    ) -> Result<()> {
        let first = self.private.indexed_operations;
        let fresh = self.private.refresh_indexes(first, &self.snapshot, &self.coordinator)?;
        let built =
            fresh.into_iter().try_for_each(|id| self.build_index(id, process_id, session_context));
        self.coordinator.edit_activity(process_id, |activity| activity.index_build = None);
        built
    }

    fn build_index(
        &mut self,
        id: ObjectId,
        process_id: i32,
        session_context: &SessionContext,
    ) -> Result<()> {
        let (catalog, index) = (self.catalog().clone(), Arc::clone(&self.private.indexes[&id]));
        let found = catalog.get(id).and_then(|it| Some((it, catalog.stored_relation_of(it)?)));
        let (object, relation) = found.ok_or_else(|| Error::internal("an index is on nothing"))?;
        let (Index { layout, stored: Some(stored) }, Some(durable)) =
            (&*index, relation.item.durable())
        else {
            return Ok(());
        };
        let (time, interrupt) = (self.time(), &session_context.interrupt);
        let is_unique = matches!(layout.kind, IndexKind::Unique { .. });
        let is_written = match relation.item {
            Item::Table(_) => self.private.writes.changes(durable.shard),
            _ if self.view_is_as_stored(relation, is_unique, session_context)? => false,
            _ => return Ok(()),
        };
        if !self.private.writes.hides_committed_rows(durable.shard, time) {
            let build = IndexBuild { relation: relation.id, index: id, stored: Arc::clone(stored) };
            self.coordinator
                .edit_activity(process_id, |activity| activity.index_build = Some(build));
            // Nothing that it waits for needs the others to stand still.
            interrupt.note_wait();
            stored.catch_up(time, &*self.coordinator, interrupt)?;
        }
        if is_written {
            let workspace = self.workspace(session_context);
            return if layout.can_fail() {
                workspace.check_entries(relation, layout)
            } else {
                Ok(())
            };
        }
        let Some(entries) = stored.entries() else { return Ok(()) };
        let hold = entries.hold_earliest(time);
        check_unique(&catalog, (object, layout), (&entries, hold.time()), session_context, true)?;
        // What is maintained of a view never fails its definition.
        let fault = StoredIndex::fault(&entries, hold.time())?;
        fault.filter(|_| relation.item.table().is_some()).map_or(Ok(()), Err)
    }

    /// Whether the transaction sees the rows that a materialized view has stored.
    fn view_is_as_stored(
        &self,
        view: &Object,
        waits: bool,
        session_context: &SessionContext,
    ) -> Result<bool> {
        let id = view
            .item
            .relation()
            .map(|(id, _)| id)
            .filter(|id| !self.private.redefined.contains(id));
        let Some(view) = id.and_then(|id| self.snapshot.collection(id)) else { return Ok(false) };
        let is_changed =
            view.lineage().bases.iter().any(|base| self.private.writes.changes(base.id));
        Ok(!is_changed
            && (!waits || view.wait_until_readable(self.time(), &session_context.interrupt)?))
    }
}

/// The indexes of the tables that get a bulk of rows. Their committer catches them up, so that a load
/// cannot outrun its indexes and leave that work to a reader.
pub fn far_behind_after(
    writes: &[TableWrite],
    catalog: &Catalog,
    indexes: &Indexes,
) -> Vec<Arc<StoredIndex>> {
    let bulks = writes.iter().filter(|write| !write.stages.is_empty());
    let shards: Vec<ShardId> = bulks.map(|write| write.shard.id).collect();
    let is_written = |id: &ObjectId| {
        let relation = catalog.get(*id).and_then(|index| catalog.stored_relation_of(index));
        relation.and_then(|it| it.item.durable()).is_some_and(|it| shards.contains(&it.shard))
    };
    let all = indexes.iter().take_while(|_| !shards.is_empty());
    all.filter(|(id, _)| is_written(id)).filter_map(|(_, index)| index.stored.clone()).collect()
}
