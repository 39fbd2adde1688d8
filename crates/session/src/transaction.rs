//! A snapshot plus private overlays of catalog and rows.

use std::rc::Rc;
use std::sync::Arc;

use freshet_catalog::{Catalog, CatalogReads, Object, Operation};
use freshet_coordinator::Coordinator;
use freshet_expr::Context;
use freshet_plan::logical::Relation;
use freshet_query::Rows;
use freshet_repr::{ClusterId, Interrupt, Result, Row, Time};

/// Dropping it rolls back.
pub struct Transaction(());

pub struct Savepoint(());

/// What a statement runs under.
#[derive(Clone)]
pub struct Surroundings {
    pub cluster: ClusterId,
    pub context: Rc<dyn Context>,
    pub interrupt: Interrupt,
    /// The bytes that one query may hold.
    pub memory_limit: usize,
}

impl Transaction {
    /// Takes the snapshot.
    pub fn begin(_coordinator: &Arc<Coordinator>) -> Transaction {
        todo!()
    }

    /// As `begin`, but no other transaction commits until this one ends, so it cannot lose. Only for
    /// a retry that does not wait for its client.
    pub fn begin_with_priority(
        _coordinator: &Arc<Coordinator>,
        _interrupt: &Interrupt,
    ) -> Result<Transaction> {
        todo!()
    }

    pub fn time(&self) -> Time {
        todo!()
    }

    /// With this transaction's own changes.
    pub fn catalog(&self) -> &Catalog {
        todo!()
    }

    pub fn has_written(&self) -> bool {
        todo!()
    }

    pub fn note_catalog_reads(&mut self, _reads: &CatalogReads) {
        todo!()
    }

    pub fn alter_catalog(&mut self, _operations: Vec<Operation>) -> Result<()> {
        todo!()
    }

    /// Optimizes a relation whose parameters are bound.
    pub fn optimize(&self, _relation: Relation, _surroundings: &Surroundings) -> Result<Relation> {
        todo!()
    }

    /// Runs an optimized relation. Its rows never show writes that are made after this call.
    pub fn query(
        &self,
        _relation: Relation,
        _as_of: Option<Time>,
        _surroundings: &Surroundings,
    ) -> Result<Rows> {
        todo!()
    }

    /// Applies the rows of a `Write`, as `WriteKind` describes them, and checks all constraints.
    /// Calls `written` with the visible columns of each row, for `RETURNING`, and returns the count.
    /// After an error the transaction must be dropped, or rolled back to a savepoint.
    pub fn write(
        &mut self,
        _table: &Arc<Object>,
        _kind: freshet_sql::WriteKind,
        _rows: &mut dyn Iterator<Item = Result<Row>>,
        _written: Option<&mut dyn FnMut(&Row) -> Result<()>>,
        _surroundings: &Surroundings,
    ) -> Result<u64> {
        todo!()
    }

    pub fn savepoint(&self) -> Savepoint {
        todo!()
    }

    pub fn rollback_to(&mut self, _savepoint: &Savepoint) {
        todo!()
    }

    /// Returns once the commit is durable. A lost conflict is error 40001.
    pub fn commit(self, _interrupt: &Interrupt) -> Result<()> {
        todo!()
    }
}
