//! A snapshot plus private overlays of catalog and rows.

mod footprint;
mod index;
mod index_build;
mod load;
mod lock;
mod read;
mod replacement;
mod savepoints;
mod scratch;
mod upgrade;
mod view_reads;
mod write;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use freshet_catalog::{Catalog, CatalogEnvironment, CatalogReads, Contents, Operation};
use freshet_coordinator::{
    Commit, Coordinator, Footprint, Priority, ReplacementDataflow, Snapshot,
};
use freshet_expr::Context;
use freshet_files::Purge;
use freshet_plan::Environment;
use freshet_plan::logical::Relation;
use freshet_plan::statistics::Statistics;
use freshet_query::Methods;
use freshet_query::{Rows, Source};
use freshet_repr::ShardId;
use freshet_repr::{ClusterId, CollectionId, Interrupt, Result, Time};
use freshet_system::{ReadLog, SessionCatalog};
use freshet_table::index::Indexes;
use freshet_table::{ReadSet, Tables, WriteSet};

use self::read::Reader;
pub use self::savepoints::Savepoints;
use self::view_reads::ViewReads;
use crate::explain::{RecordedQuery, Recorder};

/// Dropping it rolls back.
pub struct Transaction {
    coordinator: Arc<Coordinator>,
    snapshot: Arc<Snapshot>,
    priority: Option<Priority>,
    private: Savepoint,
    /// Cursors go on reading after their statement, and a rollback does not unread anything.
    reads: Rc<RefCell<ReadSet>>,
    view_reads: Rc<RefCell<ViewReads>>,
}

/// All that a transaction has changed. A copy costs next to nothing and stays as it is.
#[derive(Clone)]
pub struct Savepoint {
    catalog: Catalog,
    operations: imbl::Vector<Operation>,
    writes: WriteSet,
    /// Those of `catalog` as it was after this many `operations`.
    indexes: Indexes,
    indexed_operations: usize,
    replacements: imbl::Vector<Arc<ReplacementDataflow>>,
    /// The relations that have, or read a view that has, another plan than in the snapshot.
    redefined: imbl::OrdSet<CollectionId>,
    purges: imbl::Vector<Rc<Purge>>,
}

impl Savepoint {
    fn planning<T>(
        &self,
        snapshot: &Snapshot,
        cluster: ClusterId,
        plan: impl FnOnce(&dyn Environment) -> T,
    ) -> T {
        let contents = &OwnContents(snapshot, &self.writes);
        plan(&CatalogEnvironment { catalog: &self.catalog, cluster, contents })
    }

    fn tables<'a>(
        &'a self,
        snapshot: &'a Snapshot,
        reads: &'a RefCell<ReadSet>,
        time: Time,
    ) -> Tables<'a> {
        Tables { snapshot, catalog: &self.catalog, reads, writes: &self.writes, time }
    }
}

/// What a statement runs under.
#[derive(Clone)]
pub struct SessionContext {
    pub cluster: ClusterId,
    pub context: Rc<dyn Context>,
    /// Absent for the server's own work, which reads no system relation.
    pub subject: Option<Rc<SessionCatalog>>,
    pub interrupt: Interrupt,
    /// The bytes that one query may hold.
    pub memory_limit: usize,
    /// The bytes that one of its operators may have on disk.
    pub scratch_limit: Option<u64>,
    pub methods: Methods,
    /// Set under `EXPLAIN`.
    pub recorder: Option<Rc<Recorder>>,
}

/// The snapshot's rows under the transaction's writes.
struct OwnContents<'a>(&'a Snapshot, &'a WriteSet);

impl Contents for OwnContents<'_> {
    fn rows(&self, shard: ShardId) -> Option<u64> {
        self.1.row_count(shard).or_else(|| self.0.rows(shard))
    }

    fn statistics(&self, collection: CollectionId) -> Option<Arc<Statistics>> {
        self.0.statistics(collection)
    }
}

impl Transaction {
    /// Takes the snapshot.
    pub fn begin(coordinator: &Arc<Coordinator>) -> Transaction {
        let snapshot = Arc::new(coordinator.snapshot());
        let (operations, writes, replacements, redefined, purges) = Default::default();
        let private = Savepoint {
            catalog: snapshot.catalog().clone(),
            operations,
            writes,
            indexes: snapshot.indexes().clone(),
            indexed_operations: 0,
            replacements,
            redefined,
            purges,
        };
        Transaction {
            coordinator: Arc::clone(coordinator),
            snapshot,
            priority: None,
            private,
            reads: Rc::default(),
            view_reads: Rc::default(),
        }
    }

    /// As `begin`, but no commit changes `footprint` until this one ends, or waits for somebody.
    pub fn begin_with_priority(
        coordinator: &Arc<Coordinator>,
        footprint: Footprint,
        interrupt: &Interrupt,
    ) -> Result<Transaction> {
        let priority = Some(coordinator.take_priority(footprint, interrupt)?);
        Ok(Transaction { priority, ..Transaction::begin(coordinator) })
    }

    /// Reads as the transaction does now, whatever that writes later. Its reads count as the original's.
    pub fn reading_copy(&self) -> Transaction {
        Transaction {
            coordinator: Arc::clone(&self.coordinator),
            snapshot: Arc::clone(&self.snapshot),
            priority: None,
            private: self.private.clone(),
            reads: Rc::clone(&self.reads),
            view_reads: Rc::clone(&self.view_reads),
        }
    }

    pub fn coordinator(&self) -> &Arc<Coordinator> {
        &self.coordinator
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    pub fn time(&self) -> Time {
        self.snapshot.time()
    }

    /// With this transaction's own changes.
    pub fn catalog(&self) -> &Catalog {
        &self.private.catalog
    }

    pub fn has_changed_catalog(&self) -> bool {
        !self.private.operations.is_empty()
    }

    pub fn has_written(&self) -> bool {
        self.has_changed_catalog() || self.private.writes.has_changes()
    }

    pub fn has_deferred_checks(&self) -> bool {
        self.private.writes.has_deferred_checks()
    }

    pub fn read_log(&self) -> ReadLog {
        self.reads.clone()
    }

    pub fn note_catalog_reads(&mut self, reads: &Arc<CatalogReads>) {
        self.reads.borrow_mut().add_statement(reads);
    }

    /// Calls `plan` with what the optimizer may know of this transaction's catalog.
    pub fn planning<T>(&self, cluster: ClusterId, plan: impl FnOnce(&dyn Environment) -> T) -> T {
        self.private.planning(&self.snapshot, cluster, plan)
    }

    /// Optimizes and runs a relation whose parameters are bound. Its rows never show later writes.
    pub fn query(
        &self,
        relation: Relation,
        as_of: Option<Time>,
        session_context: &SessionContext,
    ) -> Result<Rows> {
        let reader = Reader::new(self, as_of, session_context);
        let recorder = session_context.recorder.as_ref().filter(|it| it.has_room());
        let recorder = recorder.map(|recorder| (recorder, Instant::now()));
        let relation = reader.optimize(relation)?;
        if let Some(time) = as_of {
            reader.hold_all(&relation)?;
            self.coordinator.wait_for_time(time, &session_context.interrupt)?;
        }
        let Some((recorder, start)) = recorder else { return reader.execute(relation) };
        let (plan, context) = (relation.clone(), Rc::clone(&session_context.context));
        let (rows, profile) =
            freshet_query::profile(relation, reader, context, session_context.memory_limit)?;
        recorder.add(RecordedQuery { plan, profile, planning_time: start.elapsed() });
        Ok(rows)
    }

    /// What [`Transaction::query`] would read from.
    pub fn source(&self, session_context: &SessionContext) -> Rc<dyn Source> {
        Reader::new(self, None, session_context)
    }

    pub fn savepoint(&self) -> Savepoint {
        self.private.clone()
    }

    pub fn rollback_to(&mut self, savepoint: &Savepoint) {
        self.private = savepoint.clone();
    }

    /// Returns once the commit is durable. A lost conflict is error 40001.
    pub fn commit(self, interrupt: &Interrupt) -> Result<()> {
        if !self.has_written() {
            // A cursor `WITH HOLD` goes on reading.
            if Arc::strong_count(&self.snapshot) > 1 {
                self.release_unneeded_history();
            }
            return Ok(());
        }
        let Transaction { coordinator, snapshot, priority: _priority, private, reads, view_reads } =
            self;
        let (mut reads, view_reads) = (reads.take(), view_reads.take());
        let views_read = view_reads.maintained();
        view_reads.trace(&mut reads, &snapshot, interrupt)?;
        let shards = private.writes.handles();
        let writes = private.writes.into_writes(&*coordinator, &mut reads)?;
        let lagging = index_build::far_behind_after(&writes, &private.catalog, &private.indexes);
        let catalog_reads = reads.first_statement.into_iter().chain([Arc::new(reads.catalog)]);
        let commit = Commit {
            catalog_reads: catalog_reads.collect(),
            operations: private.operations.into_iter().collect(),
            shards,
            reads: reads.tables,
            views_read,
            replacements: private.replacements.into_iter().collect(),
            writes,
            ..Commit::nothing(snapshot)
        };
        coordinator.commit(commit, interrupt)?;
        // The commit stands whatever happens here, and the indexer reports a failure.
        let _ = lagging
            .iter()
            .try_for_each(|it| it.catch_up(coordinator.now(), &*coordinator, interrupt));
        Ok(())
    }
}
