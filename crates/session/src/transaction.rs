//! A snapshot plus private overlays of catalog and rows.

mod batches;
mod footprint;
mod index;
mod index_build;
mod load;
mod offers;
mod read;
mod reads;
mod replacement;
mod savepoints;
mod scratch;
mod staleness;
mod upgrade;
mod view_effects;
mod view_errors;
mod view_reads;
mod write;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use freshet_catalog::{Catalog, CatalogEnvironment, CatalogReads, Contents, Object, Operation};
use freshet_coordinator::{Commit, Coordinator, ReplacementDataflow, Snapshot};
use freshet_expr::Context;
use freshet_files::Purge;
use freshet_plan::Environment;
use freshet_plan::logical::Relation;
use freshet_plan::statistics::Statistics;
use freshet_query::{Methods, Rows, Source};
use freshet_repr::{ClusterId, CollectionId, Interrupt, LockWait, Result, ShardId, Time};
use freshet_system::{ReadLog, SessionCatalog};
use freshet_table::index::Indexes;
use freshet_table::locks::{Isolation, Locker};
use freshet_table::{ReadSet, Tables, WriteSet, conflict};

use self::read::Reader;
use self::reads::{EarlierReads, Reads};
use self::view_reads::ViewReads;
use crate::agenda::Agenda;
use crate::calls::Calls;
use crate::explain::{RecordedQuery, Recorder};

pub use self::savepoints::Savepoints;

/// Dropping it rolls back.
pub struct Transaction {
    coordinator: Arc<Coordinator>,
    snapshot: Arc<Snapshot>,
    locker: Rc<Locker>,
    private: Savepoint,
    reads: Reads,
    earlier: EarlierReads,
    began: Instant,
    /// Set once it is known that it will never write.
    has_only_to_read: std::cell::Cell<bool>,
}

/// All that a transaction has changed. A copy costs next to nothing and stays as it is.
#[derive(Clone)]
pub struct Savepoint {
    /// The committed catalog that `operations` make `catalog` of.
    base: Catalog,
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
    agenda: Option<Rc<Agenda>>,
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
        (reads, locker): (&'a RefCell<ReadSet>, &'a Locker),
        time: Time,
    ) -> Tables<'a> {
        Tables { snapshot, catalog: &self.catalog, reads, locker, writes: &self.writes, time }
    }

    /// Makes the same changes to the catalog of another snapshot. A failure leaves it as it is.
    fn rebase(&mut self, snapshot: &Snapshot, coordinator: &Coordinator) -> Result<()> {
        if self.base.is_same(snapshot.catalog()) {
            return Ok(());
        }
        let (base, mut catalog) = (snapshot.catalog().clone(), snapshot.catalog().clone());
        let applied = self.operations.iter().try_for_each(|operation| catalog.apply(operation));
        applied.map_err(|cause| {
            conflict("a concurrent change to the catalog").with_detail(cause.to_string())
        })?;
        let mut next =
            Savepoint { base, catalog, indexes: snapshot.indexes().clone(), ..self.clone() };
        next.refresh_indexes(0, snapshot, coordinator)?;
        next.indexed_operations = self.indexed_operations;
        *self = next;
        Ok(())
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
    pub calls: Calls,
    pub is_replica: bool,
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
    /// For the server's own work.
    pub fn begin(coordinator: &Arc<Coordinator>) -> Transaction {
        Transaction::begin_with(coordinator, &Rc::new(Locker::of_the_server(coordinator.locks())))
    }

    /// Takes the snapshot. Whoever gives the locker ends its locks.
    pub(crate) fn begin_with(coordinator: &Arc<Coordinator>, locker: &Rc<Locker>) -> Transaction {
        Transaction::begin_at(coordinator, locker, Arc::new(coordinator.snapshot()))
    }

    pub(crate) fn weak_snapshot(&self) -> std::sync::Weak<Snapshot> {
        Arc::downgrade(&self.snapshot)
    }

    pub(crate) fn begin_at(
        coordinator: &Arc<Coordinator>,
        locker: &Rc<Locker>,
        snapshot: Arc<Snapshot>,
    ) -> Transaction {
        let (operations, writes, replacements, redefined, purges) = Default::default();
        let private = Savepoint {
            base: snapshot.catalog().clone(),
            catalog: snapshot.catalog().clone(),
            operations,
            writes,
            indexes: snapshot.indexes().clone(),
            indexed_operations: 0,
            replacements,
            redefined,
            purges,
            agenda: None,
        };
        Transaction {
            coordinator: Arc::clone(coordinator),
            snapshot,
            locker: Rc::clone(locker),
            private,
            reads: Reads::default(),
            earlier: EarlierReads::default(),
            began: Instant::now(),
            has_only_to_read: false.into(),
        }
    }

    /// Reads as the transaction does now, whatever that writes later. Its reads count as the original's.
    pub fn reading_copy(&self) -> Transaction {
        Transaction {
            coordinator: Arc::clone(&self.coordinator),
            snapshot: Arc::clone(&self.snapshot),
            locker: Rc::clone(&self.locker),
            private: self.private.clone(),
            reads: self.reads.clone(),
            earlier: EarlierReads::default(),
            began: Instant::now(),
            has_only_to_read: false.into(),
        }
    }

    pub(crate) fn locker(&self) -> &Rc<Locker> {
        &self.locker
    }

    pub(crate) fn isolation(&self) -> Isolation {
        self.locker.isolation.get()
    }

    fn tables(&self) -> Tables<'_> {
        self.private.tables(&self.snapshot, (&self.reads.tables, &self.locker), self.time())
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

    pub fn is_deferred(&self, constraint: &Object) -> bool {
        self.private.writes.defers(constraint)
    }

    pub(crate) fn agenda(&self) -> Option<&Rc<Agenda>> {
        self.private.agenda.as_ref()
    }

    pub(crate) fn agenda_mut(&mut self) -> &mut Agenda {
        Rc::make_mut(self.private.agenda.get_or_insert_default())
    }

    pub fn read_log(&self) -> ReadLog {
        self.reads.tables.clone()
    }

    pub fn note_catalog_reads(&mut self, reads: &Arc<CatalogReads>, are_relied_on: bool) {
        let mut all = self.reads.tables.borrow_mut();
        all.add_statement(reads);
        if are_relied_on {
            all.relied.extend(reads);
        }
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
        let context = &*session_context.context;
        self.query_by(|it| freshet_plan::optimize(relation, it, context), as_of, session_context)
    }

    /// Runs the relation that `optimize` gives.
    pub fn query_by(
        &self,
        optimize: impl FnOnce(&dyn Environment) -> Result<Relation>,
        as_of: Option<Time>,
        session_context: &SessionContext,
    ) -> Result<Rows> {
        let reader = Reader::new(self, as_of, session_context);
        let recorder = session_context.recorder.as_ref().filter(|it| it.has_room());
        let recorder = recorder.map(|recorder| (recorder, Instant::now()));
        let relation = self.planning(session_context.cluster, optimize)?;
        if let Some(time) = as_of {
            reader.hold_all(&relation)?;
            self.coordinator.wait_for_time(time, &session_context.interrupt)?;
        }
        let Some((recorder, start)) = recorder else {
            // A statement that waits for rows may have to start again, and so sends none before it has all.
            if relation.row_marks().iter().all(|mark| mark.wait == LockWait::SkipLocked) {
                return reader.execute(relation);
            }
            let (rows, context) = (reader.execute(relation)?, Rc::clone(&session_context.context));
            return freshet_query::run_to_end(rows, reader, context, session_context.memory_limit);
        };
        let (plan, context) = (relation.clone(), Rc::clone(&session_context.context));
        let (rows, profile) =
            freshet_query::profile(relation, reader, context, session_context.memory_limit)?;
        recorder.add(RecordedQuery { plan, profile, planning_time: start.elapsed() });
        Ok(rows)
    }

    /// Does all the work for the rows now.
    pub fn run_to_end(&self, rows: Rows, session_context: &SessionContext) -> Result<Rows> {
        let context = Rc::clone(&session_context.context);
        freshet_query::run_to_end(
            rows,
            self.source(session_context),
            context,
            session_context.memory_limit,
        )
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
        // The commit meets the same failure.
        let _ = self.private.rebase(&self.snapshot, &self.coordinator);
    }

    /// Returns once the commit is durable. A lost conflict is error 40001.
    pub fn commit(mut self, interrupt: &Interrupt) -> Result<()> {
        if !self.has_written() {
            // A cursor `WITH HOLD` goes on reading.
            if Arc::strong_count(&self.snapshot) > 1 {
                self.release_unneeded_history();
            }
            return Ok(());
        }
        let (mut reads, mut view_reads) = self.take_reads(interrupt)?;
        let Transaction { began, coordinator, snapshot, locker, private, .. } = self;
        view_reads.trace(&mut reads, &snapshot, interrupt)?;
        let shards = private.writes.handles();
        let writes = private.writes.into_writes(&*coordinator, snapshot.time())?;
        let lagging = index_build::far_behind_after(&writes, &private.catalog, &private.indexes);
        let queried = reads.first_statement.into_iter().chain([Arc::new(reads.catalog)]);
        let commit = Commit {
            owner: locker.owner,
            began,
            catalog_reads: vec![Arc::new(reads.relied)],
            queried: (queried.collect(), locker.objects()),
            operations: private.operations.into_iter().collect(),
            shards,
            reads: reads.tables,
            views_read: view_reads.maintained(),
            replacements: private.replacements.into_iter().collect(),
            offers: coordinator.locks().offers_of(&writes),
            writes,
            ..Commit::nothing(snapshot)
        };
        coordinator.commit(commit, interrupt)?;
        locker.end_transaction();
        // The commit stands whatever happens here, and the indexer reports a failure.
        let _ = lagging
            .iter()
            .try_for_each(|it| it.catch_up(coordinator.now(), &*coordinator, interrupt));
        Ok(())
    }
}
