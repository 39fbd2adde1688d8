//! Carrying out the operations and steps that DDL is bound to.

use crate::calls::Calls;
use freshet_bind::AlterStep;
use freshet_catalog::Item;
use freshet_catalog::Operation;
use freshet_repr::Result;

use crate::session::Session;
use crate::signal::vacate;
use crate::transaction::SessionContext;

impl Session {
    pub fn define(
        &mut self,
        operations: Vec<Operation>,
        statement: &str,
        session_context: &SessionContext,
    ) -> Result<()> {
        self.settings.current().check_writable(statement)?;
        self.temporary.may_exist = true;
        let transaction = self.block.open()?;
        self.effects.sequences.creating(operations, |operations| {
            transaction.alter_catalog(operations, session_context)
        })
    }

    pub fn alter(&mut self, steps: Vec<AlterStep>, statement: &str) -> Result<()> {
        self.settings.current().check_writable(statement)?;
        for step in &steps {
            if let AlterStep::Revise { table, rewrite: Some(_) } = step {
                self.workspace(&self.session_context())?.require_settled(table)?;
            }
        }
        for step in steps {
            // Expressions must see the objects that earlier steps have made.
            let session_context = &self.calling_context(Calls::of_definitions(&self.catalog()));
            match step {
                AlterStep::Catalog(operations) => {
                    self.define(operations, statement, session_context)?
                }
                AlterStep::Revise { table, rewrite } => {
                    self.block.open()?.revise_table(&table, rewrite, session_context)?;
                }
                AlterStep::RequireValues { table, column } => {
                    self.workspace(session_context)?.require_values(table, column)?;
                }
                AlterStep::RequireDomain { table, column } => {
                    self.workspace(session_context)?.require_domain(table, column)?
                }
                AlterStep::AwaitPlan { object, replacement } => {
                    self.block.open()?.await_plan(object, replacement, &self.interrupt)?;
                }
                AlterStep::Redefine(view) => self.block.open()?.redefine(view),
                AlterStep::CopyContents(copies) => {
                    let catalog = self.catalog();
                    for (original, copy) in &copies {
                        if let (Item::Sequence(original), Some(Item::Sequence(copy))) =
                            (&original.item, catalog.get(*copy).map(|it| &it.item))
                        {
                            let (value, is_called) = self.coordinator.sequence_value(original);
                            self.coordinator.set_value(copy, value, is_called)?;
                        }
                    }
                    // Rows that a foreign key has never checked are copied too.
                    self.workspace(&SessionContext {
                        is_replica: true,
                        ..session_context.clone()
                    })?
                    .copy_rows(&copies)?;
                }
                AlterStep::RefreshSchema(table) => self.refresh_schema(&table)?,
                AlterStep::Vacate { database, force } => {
                    if force {
                        self.block.refuse_block("DROP DATABASE ... WITH (FORCE)")?;
                    }
                    vacate(&self.session_catalog(), &database, force)?;
                }
                AlterStep::Configure { object, name, values } => {
                    if object == freshet_catalog::builtin::CONFIGURATION {
                        self.block.refuse_block("ALTER SYSTEM")?;
                    }
                    let (settings, catalog) = (self.settings.current(), &self.catalog());
                    let operation =
                        settings.configure(object, name.as_deref(), &values, catalog)?;
                    self.define(vec![operation], statement, session_context)?;
                }
            }
        }
        let session_context = &self.calling_context(Calls::of_definitions(&self.catalog()));
        self.workspace(session_context)?.establish_postponed()?;
        self.block.open()?.build_indexes(self.process_id, session_context)
    }
}
