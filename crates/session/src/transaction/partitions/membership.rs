//! When a table becomes a partition, or stops being one.

use std::collections::BTreeSet;

use freshet_catalog::{Object, Operation};
use freshet_repr::{Arena, ObjectId, Result, error};

use super::Kin;
use crate::transaction::{Aftermath, Surroundings, Transaction};

#[derive(Clone, Copy, PartialEq)]
enum Movement {
    Attach,
    Detach,
    /// The partition is dropped or emptied. So is each foreign key that could refer to its rows.
    Withdraw,
}

impl Transaction {
    /// For a table that has just been created, or has replaced `before`.
    pub(in crate::transaction) fn move_in_tree(
        &mut self,
        table: &Object,
        before: Option<&Object>,
        surroundings: &Surroundings,
    ) -> Result<()> {
        let parent = |table: &Object| table.item.partition().map(|it| it.parent);
        match (before.and_then(parent), parent(table)) {
            (None, Some(parent)) => {
                self.check_default_partition(table, parent, surroundings)?;
                self.carry_up(table, parent, Movement::Attach, surroundings)
            }
            (Some(parent), None) => self.carry_up(table, parent, Movement::Detach, surroundings),
            _ => Ok(()),
        }
    }

    /// Takes the rows of these tables out of those above them that are not among them.
    pub(in crate::transaction) fn withdraw(
        &mut self,
        tables: &BTreeSet<ObjectId>,
        surroundings: &Surroundings,
    ) -> Result<()> {
        for id in tables {
            if let Some(table) = self.catalog().get(*id).cloned()
                && let Some(partition) =
                    table.item.partition().filter(|it| !tables.contains(&it.parent))
            {
                self.carry_up(&table, partition.parent, Movement::Withdraw, surroundings)?;
            }
        }
        Ok(())
    }

    /// Call it before any of the operations is applied.
    pub(in crate::transaction) fn withdraw_dropped(
        &mut self,
        operations: &[Operation],
        surroundings: &Surroundings,
    ) -> Result<()> {
        let dropped = operations.iter().filter(|it| matches!(it, Operation::Drop(_)));
        self.withdraw(&dropped.map(Operation::target).collect(), surroundings)
    }

    fn check_default_partition(
        &self,
        new: &Object,
        parent: ObjectId,
        surroundings: &Surroundings,
    ) -> Result<()> {
        let Some(parent) = self.catalog().get(parent) else { return Ok(()) };
        let Some(router) = self.catalog().router(parent) else { return Ok(()) };
        let Some(default) = router.default.filter(|it| it.id != new.id) else { return Ok(()) };
        let places = freshet_catalog::partition::places_in(default, parent);
        self.for_each_row(default, surroundings, |row| {
            let (values, arena) = (Vec::from_iter(places.iter().map(|place| row[*place])), Arena::new());
            if router.find(&router.key(&values, &arena)?).is_some_and(|it| it.id == default.id) {
                return Ok(());
            }
            let leaf = self.catalog().leaf_for(default, row)?.unwrap_or(default);
            let error = error!(CHECK_VIOLATION, "updated partition constraint for default partition \"{}\" would be violated by some row", leaf.name);
            Err(self.violations(leaf, surroundings).located(error, None))
        })
    }

    /// Adds all rows of `table` to `parent` and the tables above that, or removes them.
    fn carry_up(
        &mut self,
        table: &Object,
        parent: ObjectId,
        movement: Movement,
        surroundings: &Surroundings,
    ) -> Result<()> {
        let adds = movement == Movement::Attach;
        let (mut aftermath, mut overlays) = (Aftermath::default(), Vec::new());
        let mut kin = Kin::new(self, table, Some(parent), surroundings);
        let ancestors = kin.ancestors.clone();
        // Even without rows, it relies on them as they are.
        ancestors.iter().try_for_each(|above| kin.member(above).map(drop))?;
        self.for_each_row(table, surroundings, |row| {
            if adds && !kin.fits(row)? {
                let leaf = self.catalog().leaf_for(table, row)?.unwrap_or(table);
                let error = error!(
                    CHECK_VIOLATION,
                    "partition constraint of relation \"{}\" is violated by some row", leaf.name
                );
                return Err(self.violations(leaf, surroundings).located(error, None));
            }
            let rows = if adds { [None, Some(row)] } else { [Some(row), None] };
            ancestors.iter().try_for_each(|above| kin.write(above, None, rows, &mut aftermath))?;
            crate::transaction::aftermath::check_memory(aftermath.bytes, surroundings)
        })?;
        for writer in kin.into_writers() {
            overlays.extend(writer.finish(&mut aftermath)?);
        }
        self.keep(overlays)?;
        // No row is deleted, so no action of a foreign key applies.
        let removals = std::mem::take(&mut aftermath.removals);
        for removal in removals.iter().filter(|_| movement == Movement::Detach) {
            self.refuse_removal(removal, surroundings)?;
        }
        self.settle(aftermath, surroundings)
    }
}
