//! Before a commit that gives materialized views other plans.

use std::time::{Duration, Instant};

use freshet_catalog::{Item, Operation};
use freshet_repr::{Interrupt, Result};

use super::Commit;
use crate::Coordinator;

/// A view that has never been built, and is not within this time, starts afresh.
const FIRST_BUILD: Duration = Duration::from_secs(10);

impl Coordinator {
    /// Waits until the present plans have caught up. That leaves them little to do after the commit,
    /// when reads wait for them, and ends any earlier switch.
    pub(super) fn await_redefined_views(
        &self,
        commit: &Commit,
        interrupt: &Interrupt,
    ) -> Result<()> {
        let view = |operation: &Operation| {
            let Operation::Replace(after) = operation else { return None };
            let before = &commit.snapshot.catalog().get(after.id)?.item;
            let Item::MaterializedView(view) = before else { return None };
            let view = commit.snapshot.collection(view.view.collection);
            view.filter(|_| after.item.is_repinned(before))
        };
        let mut first_build = None;
        for view in commit.operations.iter().filter_map(view) {
            let deadline = *first_build.get_or_insert_with(|| Instant::now() + FIRST_BUILD);
            // One that is not maintained starts afresh too.
            let _ = view.await_time(self.now(), (!view.is_built()).then_some(deadline), interrupt);
            interrupt.check()?;
        }
        Ok(())
    }
}
