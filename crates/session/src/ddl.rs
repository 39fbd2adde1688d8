//! Carrying out the steps of an `ALTER`.

use freshet_bind::AlterStep;
use freshet_repr::Result;

use crate::session::Session;

impl Session<'_> {
    pub fn alter(&mut self, steps: Vec<AlterStep>, statement: &str) -> Result<()> {
        self.check_writable(statement)?;
        for step in &steps {
            if let AlterStep::Revise { table, rewrite: Some(_) } = step {
                self.block.open()?.require_settled(table)?;
            }
        }
        for step in steps {
            // Expressions must see the objects that earlier steps have made.
            let surroundings = &self.surroundings()?;
            match step {
                AlterStep::Catalog(operations) => {
                    self.define(operations, statement, surroundings)?
                }
                AlterStep::Revise { table, rewrite } => {
                    self.block.open()?.revise_table(&table, rewrite, surroundings)?;
                }
                AlterStep::RequireValues { table, column } => {
                    self.block.open()?.require_values(table, column, surroundings)?;
                }
                AlterStep::Rehearse { object, replacement } => {
                    self.block.open()?.rehearse(object, replacement, &surroundings.interrupt)?;
                }
                AlterStep::Vacate { database, force } => self.vacate(&database, force)?,
                AlterStep::Configure { object, name, values } => {
                    let operation = self.configure(object, name.as_deref(), &values)?;
                    self.define(vec![operation], statement, surroundings)?;
                }
            }
        }
        Ok(())
    }
}
