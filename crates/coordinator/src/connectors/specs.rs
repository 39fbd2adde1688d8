//! What the catalog asks of sources and sinks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use freshet_catalog::source::Origin;
use freshet_catalog::{Catalog, Item, Object, TableKey};
use freshet_connectors::{Delivery, Ingestion, SourceTable};
use freshet_repr::quote::quote_identifier;
use freshet_repr::{CollectionId, Error, ObjectId, Result, ShardId, Time};
use freshet_storage::Shard;
use freshet_table::IndexedShard;

use super::pause;
use crate::snapshot::World;
use crate::{Collection, Coordinator};

fn shard(world: &World, id: Option<ShardId>) -> Result<Arc<Shard>> {
    id.and_then(|id| world.shards.get(&id))
        .cloned()
        .ok_or_else(|| Error::internal("a source has no shard"))
}

/// `None` unless a source writes its data.
pub fn source_table(
    catalog: &Catalog,
    object: &Object,
    shard: impl Fn(ShardId) -> Result<Arc<Shard>>,
) -> Result<Option<Arc<SourceTable>>> {
    let (Item::Table(table), Some(export)) =
        (&object.item, object.item.origin().and_then(Origin::export))
    else {
        return Ok(None);
    };
    let schema = catalog.schema_of(object).map_or("", |it| &it.name);
    Ok(Some(Arc::new(SourceTable {
        id: object.id,
        name: format!("{}.{}", quote_identifier(schema), quote_identifier(&object.name)),
        collection: table.collection,
        shard: IndexedShard::of_table(catalog, table, shard)?,
        columns: table.columns.clone(),
        key: if let TableKey::Primary { columns } = &table.key {
            columns.clone()
        } else {
            Vec::new()
        },
        export: export.clone(),
    })))
}

pub fn ingestion(world: &World, time: Time, source: &Arc<Object>) -> Result<Option<Ingestion>> {
    let catalog = &world.catalog;
    let Some(upstream) = source.item.origin().and_then(|origin| origin.upstream()) else {
        return Ok(None);
    };
    let mut tables = Vec::new();
    for object in catalog.tables_of(source) {
        tables.extend(source_table(catalog, object, |id| world.shard(id))?);
    }
    tables.sort_by_key(|table| table.shard.id);
    let connections =
        tables.iter().flat_map(|table| table.export.registries()).chain(upstream.connection());
    let accesses = connections.map(|id| Ok((id, catalog.access(id)?))).collect::<Result<_>>();
    let (obstacle, accesses) = (accesses.as_ref().err().cloned(), accesses.unwrap_or_default());
    let progress = shard(world, catalog.progress_of(source))?;
    Ok(Some(Ingestion { time, upstream: upstream.clone(), accesses, obstacle, progress, tables }))
}

pub fn ingestions(world: &World, time: Time) -> Result<BTreeMap<u64, Ingestion>> {
    let specs =
        world.catalog.connectors().filter_map(|object| ingestion(world, time, object).transpose());
    specs.map(|spec| spec.map(|spec| (spec.progress.id.0, spec))).collect()
}

/// Those that a relation is made from.
fn source_tables(world: &World, relation: &Collection) -> Vec<Arc<Shard>> {
    let tables = world.catalog.connectors().flat_map(|source| world.catalog.tables_of(source));
    let shards = BTreeSet::from_iter(tables.filter_map(|it| Some(it.item.durable()?.shard)));
    relation.lineage().bases.iter().filter(|base| shards.contains(&base.id)).cloned().collect()
}

pub fn deliveries(
    world: &World,
    coordinator: &Arc<Coordinator>,
) -> Result<BTreeMap<u64, Delivery>> {
    let mut specs = BTreeMap::new();
    for object in world.catalog.connectors() {
        let Item::Sink(sink) = &object.item else { continue };
        let input = world.collections.get(&sink.from).cloned();
        let (input, coordinator) =
            (input.ok_or_else(|| Error::internal("a sink has no input"))?, Arc::clone(coordinator));
        let registry = sink.value.format.registry().map(|id| world.catalog.access(id)).transpose();
        let (id, from, kafka) = (object.id, sink.from, world.catalog.access(sink.connection));
        let spec = Delivery {
            source_tables: source_tables(world, &input),
            sink: sink.clone(),
            obstacle: kafka.as_ref().err().or(registry.as_ref().err()).cloned(),
            kafka: kafka.unwrap_or_default(),
            registry: registry.ok().flatten().unwrap_or_default(),
            shard: Arc::clone(&input.shard),
            upper: Box::new(move || coordinator.upper_for_sink((id, from), &input)),
        };
        specs.insert(object.id.0, spec);
    }
    Ok(specs)
}

impl Coordinator {
    fn upper_for_sink(
        &self,
        (id, from): (ObjectId, CollectionId),
        input: &Collection,
    ) -> Result<Time> {
        input.check_maintained()?;
        let (upper, bases) = (input.complete_upper(self.now()), &input.lineage().bases);
        // Taken after the time, so that nothing gets through which commits after a `REVOKE`.
        let world = Arc::clone(&self.registry.lock().world);
        // One whose columns have changed waits until its task knows of that.
        let is_current = |it: &&Arc<Object>| matches!(&it.item, Item::Sink(it) if it.from == from);
        let Some(sink) = world.catalog.get(id).filter(is_current) else { return Ok(0) };
        if sink.paused_at.is_some() {
            return Err(pause::refusal(sink));
        }
        world.catalog.check_sink_may_read(sink)?;
        let is_loaded =
            |base: &Arc<Shard>| !world.loading.contains(&base.id) && base.valid_from() < upper;
        Ok(if bases.iter().all(is_loaded) { upper } else { 0 })
    }
}
