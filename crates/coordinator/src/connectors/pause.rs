//! Sources and sinks that are paused. Their threads wait, and a sink's keeps its hold.

use freshet_catalog::{Catalog, Object};
use freshet_repr::{Error, Result, error};
use freshet_storage::TableWrite;

/// What a source or sink is known by.
pub fn owner_of(catalog: &Catalog, connector: &Object) -> u64 {
    catalog.progress_of(connector).map_or(connector.id.0, |shard| shard.0)
}

pub fn refusal(connector: &Object) -> Error {
    let (kind, name) = (connector.item.kind(), &connector.name);
    error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "{kind} \"{name}\" is paused")
}

/// Called in the order of commits, so no write of a source follows the commit that pauses it.
pub fn check_unpaused(catalog: &Catalog, steps: &[Vec<TableWrite>]) -> Result<()> {
    for source in catalog.paused().take_while(|_| !steps.is_empty()) {
        let tables = catalog.tables_of(source).filter_map(|it| Some(it.item.durable()?.shard));
        let shards = Vec::from_iter(tables.chain(catalog.progress_of(source)));
        if steps.iter().flatten().any(|write| shards.contains(&write.shard.id)) {
            return Err(refusal(source));
        }
    }
    Ok(())
}
