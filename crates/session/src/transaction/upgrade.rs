//! The transactions that bring partition trees up to date, before any client connects.

use std::sync::Arc;

use freshet_catalog::{Object, Operation};
use freshet_coordinator::Coordinator;
use freshet_repr::Result;
use freshet_table::{has_own_copies, needs_time_zone};

use super::{Surroundings, Transaction};

impl Transaction {
    /// Each step is one commit, and finds out by itself whether it is still to be done.
    pub fn upgrade_partitions(coordinator: &Arc<Coordinator>) -> Result<()> {
        let catalog = coordinator.catalog();
        let is_root = |it: &&Arc<Object>| it.item.partition().is_none() && it.item.is_in_tree();
        for root in catalog.objects().filter(is_root) {
            let name = &root.name;
            if has_own_copies(&catalog, root, &coordinator.snapshot()) {
                let stale = run(coordinator, |transaction, surroundings| {
                    let stale = transaction.workspace(surroundings).remove_copies(root)?;
                    let replacement = vec![Operation::Replace(Arc::clone(root))];
                    transaction.alter_catalog(replacement, surroundings).map(|()| stale)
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
            let moved = run(coordinator, |transaction, surroundings| {
                let operations = transaction.workspace(surroundings).choose_time_zone(root)?;
                transaction.alter_catalog(operations, surroundings)?;
                transaction.workspace(surroundings).reroute(root)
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
    work: impl FnOnce(&mut Transaction, &Surroundings) -> Result<u64>,
) -> Result<u64> {
    let (mut transaction, surroundings) =
        (Transaction::begin(coordinator), Surroundings::of_the_server());
    let rows = work(&mut transaction, &surroundings)?;
    transaction.commit(&surroundings.interrupt).map(|()| rows)
}
