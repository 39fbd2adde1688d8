//! A snapshot plus private overlays of catalog and rows.

mod aftermath;
mod alter;
mod entries;
mod establish;
mod footprint;
mod keyed;
mod load;
mod lock;
mod overlay;
mod partitions;
mod read;
mod reads;
mod reference;
mod rehearsal;
mod savepoints;
mod upsert;
mod violation;
mod write;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use freshet_catalog::{Catalog, CatalogEnvironment, CatalogReads, Item, Object, Operation};
use freshet_connectors::files::Purge;
use freshet_coordinator::{Commit, Coordinator, Footprint, Priority, Snapshot, Understudy};
use freshet_expr::Context;
use freshet_plan::Environment;
use freshet_plan::logical::Relation;
use freshet_query::{Rows, Source};
use freshet_repr::{ClusterId, CollectionId, Error, Interrupt, Result, ShardId, Time};
use freshet_storage::Shard;
use freshet_system::{ReadLog, SessionCatalog};

pub use self::aftermath::Aftermath;
use self::aftermath::Deferred;
use self::overlay::Overlay;
use self::read::Reader;
use self::reads::Reads;
pub use self::savepoints::Savepoints;
pub use self::upsert::Upsert;
pub use self::write::{Change, Written};

/// Dropping it rolls back.
pub struct Transaction {
    coordinator: Arc<Coordinator>,
    snapshot: Arc<Snapshot>,
    priority: Option<Priority>,
    private: Savepoint,
    /// Cursors go on reading after their statement, and a rollback does not unread anything.
    reads: Rc<RefCell<Reads>>,
}

/// All that a transaction has changed. A copy costs next to nothing and stays as it is.
#[derive(Clone)]
pub struct Savepoint {
    catalog: Catalog,
    operations: imbl::Vector<Operation>,
    /// The tables and unique keys that were created or written.
    tables: imbl::OrdMap<ShardId, Overlay>,
    deferred: Deferred,
    understudies: imbl::Vector<Arc<Understudy>>,
    /// The relations that have, or read a view that has, another plan than in the snapshot.
    redefined: imbl::OrdSet<CollectionId>,
    purges: imbl::Vector<Rc<Purge>>,
}

impl Savepoint {
    fn shard<'a>(&'a self, id: ShardId, snapshot: &'a Snapshot) -> Result<&'a Arc<Shard>> {
        let shard =
            self.tables.get(&id).map(|overlay| &overlay.shard).or_else(|| snapshot.shard(id));
        shard.ok_or_else(|| Error::internal(format!("shard {id} is unknown")))
    }

    fn overlay(&self, id: ShardId, snapshot: &Snapshot) -> Result<Overlay> {
        match self.tables.get(&id) {
            Some(overlay) => Ok(overlay.clone()),
            None => self
                .shard(id, snapshot)
                .map(|shard| Overlay::new(Arc::clone(shard), snapshot.time())),
        }
    }
}

/// What a statement runs under.
#[derive(Clone)]
pub struct Surroundings {
    pub cluster: ClusterId,
    pub context: Rc<dyn Context>,
    /// Absent for the server's own work, which reads no system relation.
    pub subject: Option<Rc<SessionCatalog>>,
    pub interrupt: Interrupt,
    /// The bytes that one query may hold.
    pub memory_limit: usize,
}

/// Calls `plan` with what the optimizer may know.
pub fn with_environment<T>(
    coordinator: &Coordinator,
    catalog: &Catalog,
    cluster: ClusterId,
    plan: impl FnOnce(&dyn Environment) -> T,
) -> T {
    plan(&CatalogEnvironment {
        catalog,
        cluster,
        shard_rows: &|shard| coordinator.shard_rows(shard),
    })
}

impl Transaction {
    /// Takes the snapshot.
    pub fn begin(coordinator: &Arc<Coordinator>) -> Transaction {
        let snapshot = Arc::new(coordinator.snapshot());
        let (operations, tables, deferred, understudies, redefined, purges) = Default::default();
        let private = Savepoint {
            catalog: snapshot.catalog().clone(),
            operations,
            tables,
            deferred,
            understudies,
            redefined,
            purges,
        };
        Transaction {
            coordinator: Arc::clone(coordinator),
            snapshot,
            priority: None,
            private,
            reads: Rc::default(),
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
        self.has_changed_catalog() || self.private.tables.values().any(Overlay::has_changes)
    }

    pub fn read_log(&self) -> ReadLog {
        self.reads.clone()
    }

    pub fn note_catalog_reads(&mut self, reads: &Arc<CatalogReads>) {
        self.reads.borrow_mut().add_statement(reads);
    }

    pub fn alter_catalog(
        &mut self,
        operations: Vec<Operation>,
        surroundings: &Surroundings,
    ) -> Result<()> {
        self.withdraw_dropped(&operations, surroundings)?;
        for operation in operations {
            let before = self.catalog().get(operation.target()).cloned();
            self.private.catalog.apply(&operation)?;
            match &operation {
                Operation::Create(object) => {
                    self.create_shard(object);
                    self.establish(object, None, surroundings)?
                }
                Operation::Replace(object) => {
                    self.establish(object, before.as_deref(), surroundings)?
                }
                Operation::Drop(_) => {
                    if let Some(durable) = before.and_then(|object| object.item.durable()) {
                        self.private.tables.remove(&durable.shard);
                    }
                }
            }
            self.private.operations.push_back(operation);
        }
        Ok(())
    }

    /// For objects that the transaction itself writes. A view's shard is made by the commit.
    fn create_shard(&mut self, Object { item, .. }: &Object) {
        if let Some(durable) = item.durable().filter(|_| !matches!(item, Item::MaterializedView(_)))
        {
            let shard = self.coordinator.new_table_shard(durable.shard, item, self.time());
            self.private.tables.insert(durable.shard, Overlay::new(shard, self.time()));
        }
    }

    /// Optimizes a relation whose parameters are bound.
    pub fn optimize(&self, relation: Relation, surroundings: &Surroundings) -> Result<Relation> {
        with_environment(&self.coordinator, self.catalog(), surroundings.cluster, |environment| {
            freshet_plan::optimize(relation, environment, &*surroundings.context)
        })
    }

    /// Runs an optimized relation. Its rows never show writes that are made after this call.
    pub fn query(
        &self,
        relation: Relation,
        as_of: Option<Time>,
        surroundings: &Surroundings,
    ) -> Result<Rows> {
        let reader = Reader::new(self, as_of, surroundings);
        if let Some(time) = as_of {
            reader.hold_all(&relation)?;
            self.coordinator.wait_for_time(time, &surroundings.interrupt)?;
        }
        reader.execute(relation)
    }

    /// What [`Transaction::query`] would read from.
    pub fn source(&self, surroundings: &Surroundings) -> Rc<dyn Source> {
        Reader::new(self, None, surroundings)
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
        let Transaction { coordinator, snapshot, priority: _priority, private, reads } = self;
        let mut reads = reads.take();
        let views_read = reads.maintained();
        reads.trace_views(&coordinator, &snapshot, interrupt)?;
        let (mut shards, mut writes) = (BTreeMap::new(), Vec::new());
        for (id, mut overlay) in private.tables {
            shards.insert(id, Arc::clone(&overlay.shard));
            let read = reads.table(&overlay.shard, &snapshot);
            if overlay.is_large() {
                overlay.stage(coordinator.new_stamp(), read)?;
            }
            writes.extend(overlay.into_write(read)?);
        }
        let commit = Commit {
            catalog_reads: reads
                .first_statement
                .into_iter()
                .chain([Arc::new(reads.catalog)])
                .collect(),
            operations: private.operations.into_iter().collect(),
            shards,
            reads: reads.tables,
            views_read,
            understudies: private.understudies.into_iter().collect(),
            writes,
            ..Commit::nothing(snapshot)
        };
        coordinator.commit(commit, interrupt)
    }
}
