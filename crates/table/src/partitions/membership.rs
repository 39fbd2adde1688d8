//! When a table becomes a partition, or stops being one.

use std::collections::BTreeSet;
use std::sync::Arc;

use freshet_catalog::partition::places_in;
use freshet_catalog::{Catalog, Object, Operation, Slot};
use freshet_repr::{Arena, ObjectId, Result, ShardId, error};
use freshet_storage::{Membership, Shard};

use super::PartitionTree;
use crate::overlay::Beneath;
use crate::workspace::table_of;
use crate::{StatementChecks, Workspace};

#[derive(Clone, Copy, PartialEq)]
enum Movement {
    Attach,
    Detach,
    /// The partition is dropped or emptied. So is each foreign key that could refer to its rows.
    Withdraw,
}

/// The unions that have the rows of a leaf: those of all tables above it.
pub fn memberships(
    catalog: &Catalog,
    leaf: &Object,
    shard: impl Fn(ShardId) -> Result<Arc<Shard>>,
) -> Result<Vec<Membership>> {
    let own = table_of(leaf)?.full_layout().slots;
    let membership = |above: &Arc<Object>| {
        let table = table_of(above)?;
        let places = places_in(leaf, above).into_iter().chain([own.len() - 1]);
        let column = |(Slot { place, .. }, at): (Slot, usize)| {
            (place, (own[at].place, own[at].missing.clone()))
        };
        let columns = table.full_layout().slots.into_iter().zip(places).map(column).collect();
        Ok(Membership { union: shard(table.durable.shard)?, columns })
    };
    catalog.lineage(leaf.id).skip(1).map(membership).collect()
}

impl Workspace<'_> {
    /// For a table that has just been created, or has replaced `before`.
    pub(crate) fn move_in_tree(&mut self, table: &Object, before: Option<&Object>) -> Result<()> {
        let parent = |table: &Object| table.item.partition().map(|it| it.parent);
        match (before.and_then(parent), parent(table)) {
            (None, Some(parent)) => {
                self.check_default_partition(table, parent)?;
                self.carry_up(table, parent, Movement::Attach)
            }
            (Some(parent), None) => self.carry_up(table, parent, Movement::Detach),
            (None, None) | (Some(_), Some(_)) => Ok(()),
        }
    }

    /// Takes the rows of these tables out of those above them that are not among them.
    pub(crate) fn withdraw(&mut self, tables: &BTreeSet<ObjectId>) -> Result<()> {
        for id in tables {
            if let Some(table) = self.catalog.get(*id).cloned()
                && let Some(partition) =
                    table.item.partition().filter(|it| !tables.contains(&it.parent))
            {
                self.carry_up(&table, partition.parent, Movement::Withdraw)?;
            }
        }
        Ok(())
    }

    /// Call it before any of the operations is applied.
    pub fn withdraw_dropped(&mut self, operations: &[Operation]) -> Result<()> {
        let dropped = operations.iter().filter(|it| matches!(it, Operation::Drop(_)));
        self.withdraw(&dropped.map(Operation::target).collect())
    }

    fn check_default_partition(&self, new: &Object, parent: ObjectId) -> Result<()> {
        let Some(parent) = self.catalog.get(parent) else { return Ok(()) };
        let Some(router) = self.catalog.router(parent) else { return Ok(()) };
        let Some(default) = router.default.filter(|it| it.id != new.id) else { return Ok(()) };
        let places = places_in(default, parent);
        self.for_each_row(default, |row| {
            let (values, arena) = (Vec::from_iter(places.iter().map(|place| row[*place])), Arena::new());
            if router.find(&router.key(&values, &arena)?).is_some_and(|it| it.id == default.id) {
                return Ok(());
            }
            let leaf = self.catalog.leaf_for(default, row)?.unwrap_or(default);
            let error = error!(CHECK_VIOLATION, "updated partition constraint for default partition \"{}\" would be violated by some row", leaf.name);
            Err(self.violations(leaf).located(error, None))
        })
    }

    /// Adds all rows of `table` to the keys of `parent` and of the tables above that, or removes them.
    fn carry_up(&mut self, table: &Object, parent: ObjectId, movement: Movement) -> Result<()> {
        let adds = movement == Movement::Attach;
        let mut checks = StatementChecks::default();
        let mut tree = PartitionTree::new(self, table, Some(parent));
        let ancestors = tree.ancestors.clone();
        for above in &ancestors {
            tree.member(above)?;
        }
        tree.writers().for_each(|above| above.stored.rows.note_beneath(Beneath::Partitions));
        if adds || tree.writers().any(|above| above.needs_rows()) {
            self.for_each_row(table, |row| {
                if adds && !tree.fits(row)? {
                    let leaf = self.catalog.leaf_for(table, row)?.unwrap_or(table);
                    let error = error!(
                        CHECK_VIOLATION,
                        "partition constraint of relation \"{}\" is violated by some row",
                        leaf.name
                    );
                    return Err(self.violations(leaf).located(error, None));
                }
                let rows = if adds { [None, Some(row)] } else { [Some(row), None] };
                ancestors
                    .iter()
                    .try_for_each(|above| tree.write(above, None, rows, &mut checks))?;
                self.check_memory(checks.bytes)
            })?;
        }
        let overlays = tree.finish(&mut checks)?;
        self.keep(overlays)?;
        checks.removals.retain(|_| movement == Movement::Detach);
        self.settle_without_actions(checks)
    }
}
