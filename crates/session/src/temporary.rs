//! The end of temporary objects. They are ordinary ones, in a schema that only their session names.

use std::sync::Arc;

use freshet_catalog::{Catalog, Item, OnCommit, temporary_schema_name};
use freshet_coordinator::Coordinator;
use freshet_repr::{ObjectId, Result, SqlState, bail};

use crate::transaction::{SessionContext, Transaction};

#[derive(Clone, Copy)]
pub struct TemporarySchema {
    database: ObjectId,
    process_id: i32,
    /// False until the session has run DDL, which spares all other commits a look-up.
    pub may_exist: bool,
}

impl TemporarySchema {
    pub fn new(database: ObjectId, process_id: i32) -> TemporarySchema {
        TemporarySchema { database, process_id, may_exist: false }
    }

    pub fn id(&self, catalog: &Catalog) -> Option<ObjectId> {
        let name = self.may_exist.then(|| temporary_schema_name(self.process_id))?;
        catalog.find_schema(self.database, &name).map(|schema| schema.id)
    }

    /// The tables of which `ON COMMIT` says `action`.
    pub fn tables_to(&self, action: OnCommit, transaction: &Transaction) -> Vec<ObjectId> {
        let catalog = transaction.catalog();
        let schema = transaction.has_written().then(|| self.id(catalog)).flatten();
        let is_due =
            |item: &Item| matches!(item, Item::Table(it) if it.options.on_commit == action);
        let objects = schema.into_iter().flat_map(|id| catalog.dependents(id));
        objects.filter(|object| is_due(&object.item)).map(|table| table.id).collect()
    }

    /// What it cannot drop, the next start does.
    pub fn drop_at_exit(&self, coordinator: &Arc<Coordinator>) {
        if let Some(schema) = self.id(&coordinator.catalog())
            && let Err(error) = drop_schemas(coordinator, &[schema])
        {
            tracing::warn!(%error, "a session's temporary objects were not dropped");
        }
    }
}

/// Does what `ON COMMIT` says.
pub fn empty_and_drop(
    [emptied, dropped]: [Vec<ObjectId>; 2],
    transaction: &mut Transaction,
    session_context: &SessionContext,
) -> Result<()> {
    transaction.alter_catalog(transaction.catalog().dropping(&dropped), session_context)?;
    let catalog = transaction.catalog();
    // Some may have gone with the table above them, or have lost a default.
    let mut emptied = Vec::from_iter(emptied.iter().filter_map(|it| catalog.get(*it).cloned()));
    let holders = emptied.iter().flat_map(|table| catalog.lineage(table.id));
    let mut keys = holders.flat_map(|table| catalog.references_to(table.id));
    if keys.any(|(key, _)| emptied.iter().all(|table| key.parent != Some(table.id))) {
        bail!(FEATURE_NOT_SUPPORTED, "unsupported ON COMMIT and foreign key combination");
    }
    drop(keys);
    // As in PostgreSQL, the rows of a partitioned table follow the rules of their leaves.
    emptied.retain(|table| table.item.partitioning().is_none());
    transaction.truncate(&emptied, session_context)
}

/// Drops what sessions have left behind when the server stopped.
pub fn drop_leftovers(coordinator: &Arc<Coordinator>) -> Result<()> {
    let catalog = coordinator.catalog();
    let schemas = catalog.objects().filter(|object| object.is_temporary_schema());
    drop_schemas(coordinator, &schemas.map(|schema| schema.id).collect::<Vec<_>>())
}

fn drop_schemas(coordinator: &Arc<Coordinator>, schemas: &[ObjectId]) -> Result<()> {
    let session_context = &SessionContext::of_the_server();
    loop {
        let mut transaction = Transaction::begin(coordinator);
        transaction.alter_catalog(transaction.catalog().dropping(schemas), session_context)?;
        match transaction.commit(&session_context.interrupt) {
            Err(error) if error.state == SqlState::SERIALIZATION_FAILURE => {}
            outcome => return outcome,
        }
    }
}
