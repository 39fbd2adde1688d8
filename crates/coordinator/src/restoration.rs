//! The first start from a backup. The server that made it may still be running, so this one must
//! neither take its changes or workers nor repeat its messages until somebody says so.

use std::sync::Arc;

use freshet_catalog::{Catalog, Item, Object};
use freshet_repr::{Result, Time, datetime};

use crate::Coordinator;
use crate::connectors::Gateway;

/// The sources, sinks and clusters of processes that would run, paused as of the backup's `time`.
pub fn pause_all(catalog: &Catalog, time: Time) -> Vec<Object> {
    let paused_at = Some(datetime::timestamp_of(time));
    let is_remote =
        |it: &&Arc<Object>| matches!(&it.item, Item::Cluster(it) if it.remote.is_some());
    let outward = catalog.connectors().chain(catalog.objects().filter(is_remote));
    let running = outward.filter(|object| object.paused_at.is_none());
    running.map(|object| Object { paused_at, ..Object::clone(object) }).collect()
}

impl Coordinator {
    /// Call it once all is paused. A crash before it returns repeats both.
    pub(crate) fn finish_restoration(self: &Arc<Self>) -> Result<()> {
        freshet_connectors::disown_slots(&Gateway::new(self)?)?;
        let paused = self.catalog().paused().count();
        if paused > 0 {
            tracing::warn!(
                paused,
                "started from a backup: sources, sinks and worker processes wait for RESUME"
            );
        }
        freshet_storage::unmark_backup(&self.config.data_dir)
    }
}
