//! Bringing the partition trees of storage format 1 up to date.
//!
//! That format stored a row once for each table above its leaf. It also evaluated a key that is not
//! immutable in each session's time zone, and so could miss a row's leaf when it updated or deleted
//! the row. The root always got the change, so its rows are the right ones.
//!
//! A first commit removes the stale rows and the copies. A second gives the keys a time zone, and
//! moves the rows to where they belong in it. Until that succeeds, rows are looked for in all leaves.

use std::sync::Arc;

use freshet_catalog::partition::places_in;
use freshet_catalog::{Catalog, Database, Item, Object, Operation, Role};
use freshet_expr::Volatility;
use freshet_repr::{Datum, Result, Row, TimeZone, error};

use super::{PartitionTree, leaves_of};
use crate::workspace::table_of;
use crate::writer::TableWriter;
use crate::{Snapshot, StatementChecks, TableScan, Workspace};

pub fn lacks_time_zone(table: &Object) -> bool {
    table.item.partitioning().is_some_and(|it| {
        it.time_zone.is_none()
            && it.key.iter().any(|part| part.volatility() != Volatility::Immutable)
    })
}

pub fn needs_time_zone(catalog: &Catalog, root: &Object) -> bool {
    catalog.tree(root.id).into_iter().any(|table| lacks_time_zone(table))
}

/// Whether the root of a tree still stores rows, and has no leaf as a member.
pub fn has_own_copies(catalog: &Catalog, root: &Object, snapshot: &dyn Snapshot) -> bool {
    let shard = root.item.durable().and_then(|durable| snapshot.shard(durable.shard));
    shard.is_some_and(|shard| !shard.has_members()) && !leaves_of(catalog, root).is_empty()
}

/// Replaces the tables of the tree that lack a zone.
fn zoning(catalog: &Catalog, root: &Object, zone: &str) -> Vec<Operation> {
    let zoned = |table: &Arc<Object>| {
        let mut object = Object::clone(table);
        if let Item::Table(table) = &mut object.item
            && let Some(partitioning) = &mut table.partitioning
        {
            partitioning.time_zone = Some(zone.to_owned());
        }
        Operation::Replace(Arc::new(object))
    };
    catalog.tree(root.id).into_iter().filter(|it| lacks_time_zone(it)).map(zoned).collect()
}

/// Those that sessions get without asking.
fn default_zones(catalog: &Catalog) -> Vec<String> {
    let mut zones = vec![TimeZone::UTC.name().to_owned()];
    for object in catalog.objects() {
        if let Item::Database(Database { settings, .. }) | Item::Role(Role { settings, .. }) =
            &object.item
        {
            zones.extend(settings.get("TimeZone").filter(|it| !zones.contains(it)).cloned());
        }
    }
    zones
}

/// A stored row of one table of a tree, in the columns of another.
fn moved<'r>(row: &[Datum<'r>], places: &[usize]) -> Vec<Datum<'r>> {
    places.iter().map(|place| row[*place]).chain(row.last().copied()).collect()
}

impl Workspace<'_> {
    /// Returns the number of stale rows. The commit must replace the root, so that the leaves join it.
    pub fn remove_copies(&mut self, root: &Object) -> Result<u64> {
        let (may_differ, mut stale) = (needs_time_zone(self.catalog, root), 0);
        let tree = self.catalog.tree(root.id);
        for parent in tree.into_iter().filter(|it| it.item.partitioning().is_some()) {
            if may_differ {
                stale += self.remove_stale_rows(parent)?;
            }
            self.keep([self.keyed(table_of(parent)?.durable.shard)?.clear()?])?;
        }
        Ok(stale)
    }

    /// Leaves each of the parent's rows in one partition, and no other rows.
    fn remove_stale_rows(&mut self, parent: &Object) -> Result<u64> {
        let (mut unmatched, mut stale) = (self.keyed(table_of(parent)?.durable.shard)?, 0);
        for partition in self.catalog.partitions(parent.id) {
            // For all that its users could see, a stale row was deleted long ago.
            let ignored = &mut StatementChecks::default();
            let places = places_in(partition, parent);
            let mut writer = TableWriter::alone(self, partition)?;
            writer.stored.stores_rows = true;
            let rows = TableScan::of(self.tables().overlay(writer.table.durable.shard)?);
            self.for_each_of(rows, |row| {
                let copy = Row::pack(moved(&Vec::from_iter(row.iter()), &places));
                if unmatched.current(&unmatched.key_of(copy.as_ref()))?.as_ref() == Some(&copy) {
                    return unmatched.replace(Some(copy.as_ref()), None);
                }
                stale += 1;
                writer.replace_stored(row.as_ref(), None, ignored)
            })?;
            let overlays = writer.finish(ignored)?;
            self.keep(overlays)?;
        }
        Ok(stale)
    }

    /// Gives the tree a default zone in which no row has to move, or else any in which each row has
    /// a leaf. The operations are to be followed by [`Workspace::reroute`].
    pub fn choose_time_zone(&self, root: &Object) -> Result<Vec<Operation>> {
        let defaults = default_zones(self.catalog);
        let others = TimeZone::all().map(|zone| zone.name().to_owned());
        let with_moves = defaults.clone().into_iter().chain(others).map(|zone| (zone, true));
        for (zone, may_move) in defaults.into_iter().map(|zone| (zone, false)).chain(with_moves) {
            let (mut catalog, operations) =
                (self.catalog.clone(), zoning(self.catalog, root, &zone));
            operations.iter().try_for_each(|it| catalog.apply(it))?;
            let zoned = catalog.get(root.id).map_or(root, |it| it);
            let suits =
                self.for_each_leaf_row(root, |leaf, row| match catalog.leaf_for(zoned, row)? {
                    Some(routed) if may_move || routed.id == leaf.id => Ok(()),
                    Some(_) | None => Err(error!(CHECK_VIOLATION, "a row does not fit")),
                });
            if suits.is_ok() {
                return Ok(operations);
            }
        }
        Err(error!(
            CHECK_VIOLATION,
            "in each time zone some row has no partition; add a default one"
        ))
    }

    /// Moves the rows that lie in other leaves than they are routed to. Returns their number.
    pub fn reroute(&mut self, root: &Object) -> Result<u64> {
        let root = self.catalog.get(root.id).map_or(root, |it| it);
        let (mut checks, mut count) = (StatementChecks::default(), 0);
        let mut tree = PartitionTree::new(self, root, None);
        self.for_each_leaf_row(root, |leaf, row| {
            let after = tree.holders(row)?;
            if after[0].id == leaf.id {
                return Ok(());
            }
            count += 1;
            let member = tree.member(after[0])?;
            let new = Row::pack(member.values(row));
            member.writer.iter().try_for_each(|writer| writer.check_values(&new))?;
            let before = Vec::from_iter(self.catalog.lineage(leaf.id).map(|it| &**it));
            tree.pass(None, (&before, Some(row)), (&after, Some(row)), &mut checks)
        })?;
        let overlays = tree.finish(&mut checks)?;
        self.keep(overlays)?;
        self.settle_without_actions(checks).map(|()| count)
    }

    /// Each row comes in the root's columns.
    fn for_each_leaf_row(
        &self,
        root: &Object,
        mut each: impl FnMut(&Object, &[Datum<'_>]) -> Result<()>,
    ) -> Result<()> {
        leaves_of(self.catalog, root).into_iter().try_for_each(|leaf| {
            let places = places_in(leaf, root);
            self.for_each_row(leaf, |row| each(leaf, &moved(row, &places)))
        })
    }
}
