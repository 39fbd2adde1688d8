//! The transactions that bring partition trees and collations up to date, before any client connects.

use freshet_catalog::Item;
use freshet_expr::Scalar;
use freshet_repr::ShardId;
use std::sync::Arc;

use freshet_catalog::{Object, Operation};
use freshet_coordinator::Coordinator;
use freshet_repr::Result;
use freshet_table::{has_own_copies, needs_time_zone};

use super::{SessionContext, Transaction};

impl Transaction {
    /// Gives new entries to the unique and foreign keys that have those of another version of a collation.
    /// Indexes and views are derived, and notice that by themselves.
    pub fn upgrade_collations(coordinator: &Arc<Coordinator>) {
        let renew = |object: &Arc<Object>| {
            let mut item = matches!(object.item, Item::UniqueKey(_) | Item::ForeignKey(_))
                .then(|| object.item.clone())?;
            let (parts, durable) = match &mut item {
                Item::UniqueKey(key) => (&mut key.key, key.durable.as_mut()?),
                Item::ForeignKey(key) => (&mut key.key, &mut key.durable),
                _ => return None,
            };
            parts
                .iter_mut()
                .map(Scalar::renew_collations)
                .reduce(|any, own| any | own)
                .filter(|any| *any)?;
            durable.shard = ShardId(coordinator.new_id());
            Some(Arc::new(Object { item, ..Object::clone(object) }))
        };
        let mut renewed = Vec::from_iter(coordinator.catalog().objects().filter_map(renew));
        if renewed.is_empty() {
            return;
        }
        renewed.sort_by_key(|it| matches!(it.item, Item::ForeignKey(_)));
        let rebuilt = run(coordinator, |transaction, session_context| {
            let drops = renewed.iter().rev().map(|it| Operation::Drop(it.id));
            let operations = drops.chain(renewed.iter().cloned().map(Operation::Create));
            transaction.alter_catalog(operations.collect(), session_context).map(|()| 0)
        });
        match rebuilt {
            Ok(_) => tracing::info!(
                keys = renewed.len(),
                "rebuilt keys for a new version of their collations"
            ),
            Err(error) => tracing::error!(
                "keys under a collation of another version may miss duplicates until they are rebuilt: {error}"
            ),
        }
    }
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
