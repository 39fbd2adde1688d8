//! Reading what sources write: a table has no rows to show before its snapshot, or after it has failed,
//! and only old ones while its source is stalled or paused.

pub mod schema;
mod upstream;

use std::collections::BTreeSet;
use std::sync::Arc;

use freshet_bind::Bound;
use freshet_catalog::source::Export;
use freshet_catalog::{Catalog, Object};
use freshet_coordinator::{Collection, Coordinator};
use freshet_repr::datetime::{self, Style};
use freshet_repr::{Error, Interrupt, Result, TimeZone, bail, error};
use freshet_storage::Shard;

use crate::block::TransactionBlock;
use crate::client::Severity;
use crate::dispatch::{Access, access};
use crate::session::Notices;
use crate::settings::Settings;
use crate::transaction::Transaction;

/// The sources and their tables beneath these relations.
fn sources_beneath<'a>(
    catalog: &'a Catalog,
    named: impl Iterator<Item = &'a Arc<Object>>,
) -> Vec<Arc<Object>> {
    let (mut pending, mut seen, mut found) = (Vec::from_iter(named), BTreeSet::new(), Vec::new());
    while let Some(object) = pending.pop() {
        if object.item.origin().is_some() {
            found.push(Arc::clone(object));
        } else if object.item.view().is_some() && seen.insert(object.id) {
            pending.extend(object.depends_on.iter().filter_map(|id| catalog.get(*id)));
        }
    }
    found
}

/// The relations that sources write, among the bases of `collection`.
pub fn source_tables<'a>(catalog: &'a Catalog, collection: &Collection) -> Vec<&'a Arc<Object>> {
    let bases = &collection.lineage().bases;
    let is_base = |table: &&Arc<Object>| {
        bases.iter().any(|it| Some(it.id) == table.item.durable().map(|it| it.shard))
    };
    let near = catalog.connectors().flat_map(|it| catalog.dependents(it.id).chain([it]));
    near.filter(|it| it.item.origin().is_some()).filter(is_base).collect()
}

/// Whether some source may be stalled or paused.
fn has_idle_source(coordinator: &Coordinator) -> bool {
    coordinator.connectors().has_stalls() || coordinator.catalog().paused().next().is_some()
}

/// For each source beneath `collection` that is not at work: since when, and a warning of that.
pub fn stalls_beneath(
    coordinator: &Coordinator,
    collection: &Collection,
    zone: &TimeZone,
) -> BTreeSet<(i64, Error)> {
    if !has_idle_source(coordinator) {
        return BTreeSet::new();
    }
    let catalog = coordinator.catalog();
    let tables = source_tables(&catalog, collection).into_iter();
    tables.filter_map(|table| staleness(coordinator, table, zone)).collect()
}

/// Fails if the table no longer follows its upstream.
pub fn check_followed(coordinator: &Coordinator, catalog: &Catalog, table: &Object) -> Result<()> {
    let is_table = table.item.origin().is_some_and(|origin| origin.export().is_some());
    let owners =
        table.item.durable().map(|it| it.shard).into_iter().chain(catalog.progress_of(table));
    match owners.filter(|_| is_table).find_map(|owner| coordinator.connectors().failure(owner.0)) {
        Some(cause) => Err(error!(
            OBJECT_NOT_IN_PREREQUISITE_STATE,
            "\"{}\" no longer follows its source: {cause}", table.name
        )
        .with_hint(format!(
            "{} To read the rows that it has, SET allow_failed_sources = on.",
            cause.hint.as_deref().unwrap_or("Create it anew.")
        ))),
        None => Ok(()),
    }
}

/// How old the rows of the table may be, if its source is not at work, and a warning of that.
fn staleness(coordinator: &Coordinator, table: &Object, zone: &TimeZone) -> Option<(i64, Error)> {
    let snapshot = coordinator.snapshot();
    let catalog = snapshot.catalog();
    let source = catalog.source_of(catalog.get(table.id)?)?;
    let since = |shard| {
        Some(datetime::timestamp_of(
            coordinator.connectors().stalled_since(snapshot.shard(shard)?)?,
        ))
    };
    let (kind, name, state, since, hint) = if let Some(since) = source.paused_at {
        ("source", &source.name, "paused", since, "ALTER SOURCE ... RESUME lets it go on.")
    } else if let Some(since) = since(catalog.progress_of(source)?) {
        ("source", &source.name, "stalled", since, "freshet_catalog.sources has the cause.")
    } else {
        let since = since(table.item.durable()?.shard)?;
        let hint = match table.item.origin()?.export()? {
            Export::Topic(_) => {
                "The newest record of a key is in freshet_catalog.rejected_records. Send that key again."
            }
            Export::Replica(_) | Export::Generated(_) => "It is being copied again.",
        };
        ("table", &table.name, "unlike its upstream", since, hint)
    };
    let mut message = format!("{kind} \"{name}\" has been {state} since ");
    datetime::write_timestamp(since, Some(zone), Style::Sql, &mut message);
    let detail = "The result lacks what has changed upstream since then.";
    Some((since, error!(WARNING, "{message}").with_detail(detail).with_hint(hint)))
}

fn check_unpaused(catalog: &Catalog, table: &Object) -> Result<()> {
    let source = catalog.get(table.id).and_then(|table| catalog.source_of(table));
    match source.filter(|source| source.paused_at.is_some()) {
        Some(source) => Err(error!(
            OBJECT_NOT_IN_PREREQUISITE_STATE,
            "\"{}\" has no contents yet, and its source \"{}\" is paused", table.name, source.name
        )),
        None => Ok(()),
    }
}

fn await_table(
    coordinator: &Coordinator,
    catalog: &Catalog,
    (table, shard): (&Object, &Shard),
    interrupt: &Interrupt,
) -> Result<()> {
    let is_loaded = || !coordinator.snapshot().loading().contains(&shard.id);
    let ready = || check_followed(coordinator, catalog, table).map(|()| is_loaded().then_some(()));
    while shard.wait_for(Interrupt::POLL, ready)?.is_none() {
        interrupt.check_waiting()?;
        check_unpaused(&coordinator.catalog(), table)?;
    }
    Ok(())
}

/// Waits for a table beneath `relation` that has no contents yet. False if there is none.
pub fn await_loaded(
    transaction: &Transaction,
    relation: &Arc<Object>,
    interrupt: &Interrupt,
) -> Result<bool> {
    let (catalog, snapshot) = (transaction.catalog(), transaction.snapshot());
    for table in sources_beneath(catalog, [relation].into_iter()) {
        let shard = table.item.durable().and_then(|durable| snapshot.shard(durable.shard));
        if let Some(shard) = shard.filter(|shard| snapshot.loading().contains(&shard.id)) {
            await_table(transaction.coordinator(), catalog, (&table, shard), interrupt)?;
            return Ok(true);
        }
    }
    Ok(false)
}

/// Waits for the tables beneath a statement that have no contents yet, and warns of stale ones.
pub fn await_sources(
    bound: &Bound,
    block: &mut TransactionBlock,
    settings: &Settings,
    notices: &mut Notices,
    interrupt: &Interrupt,
) -> Result<()> {
    let Some(transaction) = &block.transaction else { return Ok(()) };
    let coordinator = transaction.coordinator();
    if transaction.catalog().connectors().next().is_none() {
        return Ok(());
    }
    let is_quiet = transaction.snapshot().loading().is_empty()
        && !coordinator.connectors().has_failures()
        && !has_idle_source(coordinator)
        && !transaction.has_changed_catalog();
    if is_quiet || access(&bound.command) != Access::Evaluates {
        return Ok(());
    }
    let (catalog, snapshot) = (transaction.catalog().clone(), transaction.snapshot());
    let (mut loading, mut warnings) = (Vec::new(), BTreeSet::new());
    let named = bound.reads.names.iter().filter_map(|name| catalog.find(name));
    for table in sources_beneath(&catalog, named) {
        let Some(shard) = table.item.durable().and_then(|durable| snapshot.shard(durable.shard))
        else {
            return Err(error!(
                OBJECT_NOT_IN_PREREQUISITE_STATE,
                "\"{}\" cannot be read in the transaction that creates it", table.name
            )
            .with_detail("A source starts at COMMIT."));
        };
        if snapshot.loading().contains(&shard.id) {
            loading.push((Arc::clone(shard), table));
            continue;
        }
        if !settings.allows_failed_sources {
            check_followed(coordinator, &catalog, &table)?;
        }
        warnings.extend(staleness(coordinator, &table, &settings.time_zone).map(|it| it.1));
    }
    warnings.into_iter().for_each(|warning| notices.push(Severity::Warning, warning, settings));
    for (shard, table) in &loading {
        await_table(coordinator, &catalog, (table, shard), interrupt)?;
    }
    let Some((shard, table)) = loading.first() else { return Ok(()) };
    block.renew_snapshot(interrupt)?;
    if block.open()?.snapshot().loading().contains(&shard.id) {
        bail!(
            SERIALIZATION_FAILURE,
            "could not serialize access: \"{}\" has been loaded since the transaction began",
            table.name
        );
    }
    Ok(())
}
