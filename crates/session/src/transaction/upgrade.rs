//! The transactions that bring partition trees up to date, before any client connects.

use std::sync::Arc;

use freshet_catalog::{Object, Operation};
use freshet_coordinator::Coordinator;
use freshet_repr::Result;
use freshet_table::{has_own_copies, needs_time_zone};

use super::{SessionContext, Transaction};

impl Transaction {
    /// Each step is one commit, and finds out by itself whether it is still to be done.
    pub fn upgrade_partitions(coordinator: &Arc<Coordinator>) -> Result<()> {
        let catalog = coordinator.catalog();
        let is_root = |it: &&Arc<Object>| it.item.partition().is_none() && it.item.is_in_tree();
        for root in catalog.objects().filter(is_root) {
            let name = &root.name;
            if has_own_copies(&catalog, root, &coordinator.snapshot()) {
                let stale = run(coordinator, |transaction, session_context| {
                    let stale = transaction.workspace(session_context).remove_copies(root)?;
                    let replacement = vec![Operation::Replace(Arc::clone(root))];
                    transaction.alter_catalog(replacement, session_context).map(|()| stale)
                })?;
                if stale > 0 {
                    tracing::warn!(
                        "table \"{name}\": its partitions had {stale} rows that it had not"
                    );
                }
            }
            if !needs_time_zone(&catalog, root) {
                continue;
            }
            let moved = run(coordinator, |transaction, session_context| {
                let operations = transaction.workspace(session_context).choose_time_zone(root)?;
                transaction.alter_catalog(operations, session_context)?;
                transaction.workspace(session_context).reroute(root)
            });
            match moved {
                Ok(0) => {}
                Ok(rows) => {
                    tracing::warn!("table \"{name}\": {rows} rows have moved to other partitions")
                }
                Err(error) => tracing::error!(
                    "table \"{name}\": rows may lie in the wrong partitions until the next start: {error}"
                ),
            }
        }
        Ok(())
    }
}

fn run(
    coordinator: &Arc<Coordinator>,
    work: impl FnOnce(&mut Transaction, &SessionContext) -> Result<u64>,
) -> Result<u64> {
    let (mut transaction, session_context) =
        (Transaction::begin(coordinator), SessionContext::of_the_server());
    let rows = work(&mut transaction, &session_context)?;
    transaction.commit(&session_context.interrupt).map(|()| rows)
}
