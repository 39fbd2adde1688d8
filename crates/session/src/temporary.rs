//! The end of temporary objects. They are ordinary ones, in a schema that only their session names.

use std::sync::Arc;

use freshet_catalog::{Catalog, Item, Object, OnCommit, temporary_schema_name};
use freshet_coordinator::{Coordinator, Footprint};
use freshet_repr::{ObjectId, Result, SqlState, bail};

use crate::session::Session;
use crate::transaction::{Surroundings, Transaction};

impl Session<'_> {
    fn temporary_schema(&self, catalog: &Catalog) -> Option<ObjectId> {
        let name = self.has_run_ddl.then(|| temporary_schema_name(self.process_id))?;
        catalog.find_schema(self.database, &name).map(|schema| schema.id)
    }

    /// The temporary tables for which `ON COMMIT` says `action`.
    fn tables_to(&self, action: OnCommit, catalog: &Catalog) -> Vec<Arc<Object>> {
        let objects =
            self.temporary_schema(catalog).into_iter().flat_map(|id| catalog.dependents(id));
        let is_due = |object: &&Arc<Object>| matches!(&object.item, Item::Table(table) if table.options.on_commit == action);
        objects.filter(is_due).cloned().collect()
    }

    /// The last step of a transaction: its deferred checks, and then what `ON COMMIT` asks for.
    pub fn prepare_commit(&mut self) -> Result<()> {
        let Some(transaction) = &self.block.transaction else { return Ok(()) };
        let (mut emptied, mut dropped) = (Vec::new(), Vec::new());
        if self.has_run_ddl && transaction.has_written() {
            emptied = self.tables_to(OnCommit::DeleteRows, transaction.catalog());
            dropped = self.tables_to(OnCommit::Drop, transaction.catalog());
        }
        if !transaction.has_deferred_checks() && emptied.is_empty() && dropped.is_empty() {
            return Ok(());
        }
        let surroundings = &self.surroundings()?;
        let transaction = self.block.open()?;
        transaction.set_constraints(None, false, surroundings)?;
        let dropped: Vec<_> = dropped.iter().map(|table| table.id).collect();
        transaction.alter_catalog(transaction.catalog().dropping(&dropped), surroundings)?;
        let catalog = transaction.catalog();
        // Some may have gone with the table above them, or have lost a default.
        let mut emptied =
            Vec::from_iter(emptied.iter().filter_map(|it| catalog.get(it.id).cloned()));
        let holders = emptied.iter().flat_map(|table| catalog.lineage(table.id));
        let mut keys = holders.flat_map(|table| catalog.references_to(table.id));
        if keys.any(|(key, _)| emptied.iter().all(|table| key.parent != Some(table.id))) {
            bail!(FEATURE_NOT_SUPPORTED, "unsupported ON COMMIT and foreign key combination");
        }
        drop(keys);
        // As in PostgreSQL, the rows of a partitioned table follow the rules of their leaves.
        emptied.retain(|table| table.item.partitioning().is_none());
        transaction.truncate(&emptied, surroundings)
    }

    /// `DISCARD TEMP`, which is part of the transaction.
    pub fn discard_temporary(&mut self) -> Result<()> {
        let Some(schema) = self.temporary_schema(&self.catalog()) else { return Ok(()) };
        self.take_snapshot()?;
        let surroundings = &self.surroundings()?;
        let transaction = self.block.open()?;
        transaction.alter_catalog(transaction.catalog().dropping(&[schema]), surroundings)
    }

    /// Call it when the session ends. What it cannot drop, the next start does.
    pub fn drop_temporary(&mut self) {
        self.roll_back();
        if let Some(schema) = self.temporary_schema(&self.coordinator.catalog())
            && let Err(error) = drop_schemas(self.coordinator, &[schema])
        {
            tracing::warn!(%error, "a session's temporary objects were not dropped");
        }
    }
}

/// Drops what sessions have left behind when the server stopped.
pub fn drop_leftovers(coordinator: &Arc<Coordinator>) -> Result<()> {
    let catalog = coordinator.catalog();
    let schemas = catalog.objects().filter(|object| object.is_temporary_schema());
    drop_schemas(coordinator, &schemas.map(|schema| schema.id).collect::<Vec<_>>())
}

fn drop_schemas(coordinator: &Arc<Coordinator>, schemas: &[ObjectId]) -> Result<()> {
    let surroundings = &Surroundings::of_the_server();
    let (interrupt, mut footprint) = (&surroundings.interrupt, Footprint::default());
    loop {
        let mut transaction =
            Transaction::begin_with_priority(coordinator, footprint.clone(), interrupt)?;
        transaction.alter_catalog(transaction.catalog().dropping(schemas), surroundings)?;
        transaction.add_to_footprint(&mut footprint);
        match transaction.commit(interrupt) {
            Err(error) if error.state == SqlState::SERIALIZATION_FAILURE => {}
            outcome => return outcome,
        }
    }
}
