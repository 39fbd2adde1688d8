//! Giving a time zone to the partition keys that depend on one and have none.
//!
//! Format 1 routed each write in its session's time zone, and so could also miss a row's leaf when it
//! updated or deleted the row. A root always got the change, so the tables beneath are made to agree
//! with it. The zone and the moved rows commit together.

use std::sync::Arc;

use freshet_catalog::partition::places_in;
use freshet_catalog::{Catalog, Database, Item, Object, Operation, Role};
use freshet_coordinator::Coordinator;
use freshet_expr::Volatility;
use freshet_plan::logical::Relation;
use freshet_repr::{Datum, Result, Row, TimeZone, error};

use super::Kin;
use crate::transaction::keyed::KeyedWriter;
use crate::transaction::write::table_of;
use crate::transaction::{Aftermath, Surroundings, Transaction};

fn lacks_zone(table: &Object) -> bool {
    table.item.partitioning().is_some_and(|it| {
        it.time_zone.is_none()
            && it.key.iter().any(|part| part.volatility() != Volatility::Immutable)
    })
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
    catalog.tree(root.id).into_iter().filter(|it| lacks_zone(it)).map(zoned).collect()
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

fn row_id(row: &[Datum<'_>]) -> Row {
    Row::pack(row.last().copied())
}

impl Transaction {
    /// A tree for which it fails is routed in UTC, and tried again at the next start.
    pub fn fix_partition_zones(coordinator: &Arc<Coordinator>) {
        let (catalog, surroundings) = (coordinator.catalog(), &Surroundings::of_the_server());
        let roots =
            catalog.objects().filter(|it| it.item.partition().is_none() && it.item.is_in_tree());
        for root in roots.filter(|root| catalog.tree(root.id).into_iter().any(|it| lacks_zone(it)))
        {
            let mut transaction = Transaction::begin(coordinator);
            let changed = transaction.fix_zone(root, surroundings);
            match changed
                .and_then(|rows| transaction.commit(&surroundings.interrupt).map(|()| rows))
            {
                Ok(0) => {}
                Ok(rows) => tracing::warn!(
                    "table \"{}\": {rows} rows were added to or removed from its partitions, which \
                 did not agree with it",
                    root.name
                ),
                Err(error) => tracing::error!(
                    "table \"{}\": its partitions may not agree with it, and could not be corrected: {error}",
                    root.name
                ),
            }
        }
    }

    /// Returns how many rows it has written to partitions.
    fn fix_zone(&mut self, root: &Object, surroundings: &Surroundings) -> Result<u64> {
        let zone = self.choose_zone(root, surroundings)?;
        self.alter_catalog(zoning(self.catalog(), root, &zone), surroundings)?;
        let tables = Vec::from_iter(self.catalog().tree(root.id).into_iter().cloned());
        let parents = tables.iter().filter(|it| it.item.partitioning().is_some());
        parents.map(|table| self.refill_partitions(table, surroundings)).sum()
    }

    /// A default zone in which no row has to move, or else any in which each row has a leaf.
    fn choose_zone(&self, root: &Object, surroundings: &Surroundings) -> Result<String> {
        let defaults = default_zones(self.catalog());
        let others = TimeZone::all().map(|zone| zone.name().to_owned());
        let with_moves = defaults.clone().into_iter().chain(others).map(|zone| (zone, true));
        for (zone, may_move) in defaults.into_iter().map(|zone| (zone, false)).chain(with_moves) {
            if self.suits(root, &zone, may_move, surroundings)? {
                return Ok(zone);
            }
        }
        Err(error!(
            CHECK_VIOLATION,
            "in each time zone some row has no partition; add a default one"
        ))
    }

    fn suits(
        &self,
        root: &Object,
        zone: &str,
        may_move: bool,
        surroundings: &Surroundings,
    ) -> Result<bool> {
        let (mut catalog, table) = (self.catalog().clone(), table_of(root)?);
        zoning(self.catalog(), root, zone).iter().try_for_each(|it| catalog.apply(it))?;
        let zoned = catalog.get(root.id).map_or(root, |it| it);
        let all = Relation::Get { collection: table.collection, arity: table.arity() };
        for row in self.query(all, None, surroundings)? {
            let (row, _) = row?;
            let values = Vec::from_iter(row.iter());
            let Some(leaf) = catalog.leaf_for(zoned, &values)? else { return Ok(false) };
            let shard = table_of(leaf)?.durable.shard;
            if !may_move && !KeyedWriter::new(self, shard)?.has(row_id(&values).as_ref())? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Gives each partition of `table` just those of its rows that are routed there.
    fn refill_partitions(&mut self, table: &Object, surroundings: &Surroundings) -> Result<u64> {
        let (mut aftermath, mut overlays, mut written) = (Aftermath::default(), Vec::new(), 0);
        let mut kin = Kin::new(self, table, None, surroundings);
        let mut own_rows = KeyedWriter::new(self, table_of(table)?.durable.shard)?;
        for partition in self.catalog().partitions(table.id) {
            let mut places = places_in(partition, table);
            places.push(places.len());
            self.for_each_row(partition, surroundings, |row| {
                let row = Vec::from_iter(places.iter().map(|place| row[*place]));
                if own_rows.get(row_id(&row).as_ref())? == Some(Row::pack(row.iter().copied()))
                    && matches!(kin.route(table, &row)?, Some(Ok(it)) if it.id == partition.id)
                {
                    return Ok(());
                }
                written += 1;
                kin.write(partition, None, [Some(&row), None], &mut aftermath)
            })?;
        }
        drop(own_rows);
        self.for_each_row(table, surroundings, |row| {
            let Some(partition) = kin.route(table, row)?.transpose()? else { return Ok(()) };
            let member = kin.member(partition)?;
            let values = Row::pack(member.values(row));
            let Some(writer) = &mut member.writer else { return Ok(()) };
            if writer.rows.has(row_id(row).as_ref())? {
                return Ok(());
            }
            writer.check_values(&values)?;
            written += 1;
            kin.write(partition, None, [None, Some(row)], &mut aftermath)
        })?;
        for writer in kin.into_writers() {
            overlays.extend(writer.finish(&mut aftermath)?);
        }
        self.keep(overlays)?;
        for removal in std::mem::take(&mut aftermath.removals) {
            self.refuse_removal(&removal, surroundings)?;
        }
        self.settle(aftermath, surroundings).map(|()| written)
    }
}
