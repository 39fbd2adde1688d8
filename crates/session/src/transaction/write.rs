//! Lending the transaction's tables to a statement that writes.

use std::sync::Arc;

use freshet_bind::{Naming, Rewrite};
use freshet_catalog::{Catalog, Item, Object, Operation};
use freshet_coordinator::descriptor;
use freshet_expr::{Context, Scalar};
use freshet_repr::memory::{self, Claimant};
use freshet_repr::{Column, Interrupt, Result, error};
use freshet_table::{StatementContext, Workspace};

use super::{SessionContext, Transaction};

impl StatementContext for SessionContext {
    fn context(&self) -> &dyn Context {
        &*self.context
    }

    fn interrupt(&self) -> &Interrupt {
        &self.interrupt
    }

    fn memory_limit(&self) -> usize {
        self.memory_limit
    }

    fn is_replica(&self) -> bool {
        self.is_replica
    }

    fn name_key_part(&self, catalog: &Catalog, key: &Object, part: &Scalar) -> Option<String> {
        let search_path = ["public".to_owned()];
        let naming = self.naming(catalog, key, &search_path)?;
        naming.key_part(part, naming.index(key)?.columns, true).ok()
    }

    fn describe_part(&self, catalog: &Catalog, table: &Object, part: &Scalar) -> Option<Column> {
        let (naming, (_, columns)) = (self.naming(catalog, table, &[])?, table.item.relation()?);
        let name = naming.key_part(part, columns, true).ok()?;
        Some(Column::new(name, naming.expression_type(part, columns).ok()?))
    }
}

impl SessionContext {
    fn naming<'a>(
        &self,
        catalog: &'a Catalog,
        object: &Object,
        search_path: &'a [String],
    ) -> Option<Naming<'a>> {
        let database = catalog.schema_of(object)?.parent?;
        let styles = self.context.styles();
        Some(Naming { catalog, database, search_path, temporary_schema: "", styles })
    }
}

fn check_room_for_dataflow(object: &Object) -> Result<()> {
    if memory::has_room(Claimant::Definition, 0) {
        return Ok(());
    }
    Err(error!(OUT_OF_MEMORY, "out of memory: there is no room to maintain \"{}\"", object.name)
        .with_hint("Drop materialized views or indexes, or raise --memory."))
}

impl Transaction {
    pub fn workspace<'a>(&'a mut self, session_context: &'a SessionContext) -> Workspace<'a> {
        Workspace {
            server: &*self.coordinator,
            snapshot: &*self.snapshot,
            catalog: &self.private.catalog,
            reads: &self.reads.tables,
            locker: &self.locker,
            writes: &mut self.private.writes,
            statement: session_context,
        }
    }

    pub fn truncate(
        &mut self,
        tables: &[Arc<Object>],
        session_context: &SessionContext,
    ) -> Result<()> {
        self.workspace(session_context).truncate(tables)?;
        let mut shards = tables.iter().filter_map(|table| table.item.durable());
        shards.try_for_each(|table| self.forget_files(table.shard))
    }

    pub fn alter_catalog(
        &mut self,
        operations: Vec<Operation>,
        session_context: &SessionContext,
    ) -> Result<()> {
        self.workspace(session_context).withdraw_dropped(&operations)?;
        for operation in operations {
            let before = self.catalog().get(operation.target()).cloned();
            self.private.catalog.apply(&operation)?;
            match &operation {
                Operation::Create(object) => {
                    self.create(object)?;
                    self.workspace(session_context).establish(object, None)?;
                }
                Operation::Replace(object) => {
                    if let Item::Sequence(sequence) = &object.item {
                        sequence
                            .check_bounds("RESTART", self.coordinator.sequence_value(sequence).0)?;
                    }
                    self.workspace(session_context).establish(object, before.as_deref())?;
                }
                Operation::Drop(_) => {
                    if let Some(durable) = before.and_then(|object| object.item.durable()) {
                        self.private.writes.remove_shard(durable.shard);
                    }
                }
            }
            self.private.operations.push_back(operation);
        }
        Ok(())
    }

    /// Makes the shard of an object that the transaction itself writes. A view's is made by the commit.
    fn create(&mut self, object: &Object) -> Result<()> {
        if object.item.plan().is_some() && self.catalog().stored_relation_of(object).is_none() {
            return check_room_for_dataflow(object);
        }
        if let Some(durable) = object.item.durable() {
            let shard = self.coordinator.new_table_shard(durable.shard, &object.item, self.time());
            self.private.writes.add_shard(shard, self.snapshot.time());
        }
        Ok(())
    }

    /// `object` has a new collection over the shard of the table whose id it has.
    pub fn revise_table(
        &mut self,
        object: &Arc<Object>,
        rewrite: Option<Rewrite>,
        session_context: &SessionContext,
    ) -> Result<()> {
        let rewrite = rewrite.as_ref().map(|it| (&it.values[..], &it.key_name[..]));
        self.workspace(session_context).revise(object, descriptor(&object.item), rewrite)?;
        self.alter_catalog(vec![Operation::Replace(Arc::clone(object))], session_context)
    }
}
