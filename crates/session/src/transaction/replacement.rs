//! Getting an object's next plan ready, so that the commit leaves no gap for its readers.

use std::sync::Arc;

use freshet_repr::{Error, Interrupt, ObjectId, Result};

use super::Transaction;

impl Transaction {
    /// For an object that has just been given the plan of `replacement`, or a new one.
    pub fn await_plan(
        &mut self,
        object: ObjectId,
        replacement: Option<ObjectId>,
        interrupt: &Interrupt,
    ) -> Result<()> {
        let catalog = &self.private.catalog;
        let target = catalog.get(object).ok_or_else(|| Error::internal("an object has gone"))?;
        if let Some(dataflow) =
            self.coordinator.start_replacement(&self.snapshot, target, replacement)?
        {
            self.coordinator.await_replacement(&dataflow, interrupt)?;
            self.private.replacements.push_back(Arc::new(dataflow));
        }
        if replacement.is_some() {
            self.redefine(object);
        }
        Ok(())
    }

    /// From now on it evaluates the view, and all above it, from their definitions.
    pub fn redefine(&mut self, view: ObjectId) {
        let above = self.private.catalog.with_dependents(&[view]).into_iter();
        self.private.redefined.extend(above.filter_map(|it| Some(it.item.relation()?.0)));
    }
}
