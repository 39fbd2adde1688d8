//! Snapshots that other sessions can take over, for as long as whoever has exported them keeps them.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use freshet_repr::{ObjectId, Result, bail};
use parking_lot::Mutex;

use crate::{Coordinator, Snapshot};

#[derive(Default)]
pub struct Exports(Mutex<BTreeMap<String, (ObjectId, Weak<Snapshot>)>>);

impl Coordinator {
    /// Returns its name, and the copy that has to be kept.
    pub fn export_snapshot(
        &self,
        snapshot: &Snapshot,
        database: ObjectId,
    ) -> (String, Arc<Snapshot>) {
        let (stamp, copy, mut exports) =
            (self.new_stamp(), Arc::new(snapshot.duplicate()), self.exports.0.lock());
        let name = format!("{:08X}-{:08X}-1", stamp >> 32, stamp as u32);
        exports.retain(|_, (_, snapshot)| snapshot.strong_count() > 0);
        exports.insert(name.clone(), (database, Arc::downgrade(&copy)));
        (name, copy)
    }

    pub fn import_snapshot(&self, name: &str, database: ObjectId) -> Result<Arc<Snapshot>> {
        let found = self
            .exports
            .0
            .lock()
            .get(name)
            .and_then(|(own, snapshot)| Some((*own, snapshot.upgrade()?)));
        match found {
            None => bail!(INVALID_PARAMETER_VALUE, "invalid snapshot identifier: \"{name}\""),
            Some((own, _)) if own != database => {
                bail!(FEATURE_NOT_SUPPORTED, "cannot import a snapshot from a different database")
            }
            Some((_, snapshot)) => Ok(Arc::new(snapshot.duplicate())),
        }
    }
}
