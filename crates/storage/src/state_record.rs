//! The records that say where dataflows have saved their state. Each follows in the log all that it
//! relies on, so whatever a crash leaves of the log has no record that is ahead of it.

use std::path::PathBuf;

use freshet_repr::{ObjectId, Result, Time};

use crate::engine::{Family, Storage};
use crate::layout;
use crate::shard::Shard;

/// Dropping it removes the record.
pub struct StateRecord {
    pub(crate) storage: Option<Storage>,
    pub(crate) name: [u64; 2],
}

fn key(name: [u64; 2]) -> Vec<u8> {
    [&[layout::STATE][..], &layout::numbers(&name)].concat()
}

impl Storage {
    /// Has a folder for the state of each cluster.
    pub fn state_folder(&self) -> PathBuf {
        self.0.folder.path.join("state")
    }

    /// It is written after all that is complete in `views`, and outlasts the process but maybe not the machine.
    pub fn record_state<'a>(
        &self,
        (object, time): (ObjectId, Time),
        bytes: &[u8],
        mut views: impl Iterator<Item = &'a Shard>,
    ) -> Result<StateRecord> {
        views.try_for_each(|view| view.save(&mut view.state.write()))?;
        let (name, mut writer) = ([object.0, time], self.0.writer());
        writer.put(Family::Records, &key(name), bytes);
        writer.write_at_once()?;
        self.0.hand_log_to_system()?;
        Ok(StateRecord { storage: Some(self.clone()), name })
    }

    /// The free bytes of the volume that state must leave, so that commits go on.
    pub fn room_for_commits(&self) -> u64 {
        self.0.space.room_for_commits()
    }
}

impl StateRecord {
    /// For the next start.
    pub fn keep(mut self) {
        self.storage = None;
    }
}

impl Drop for StateRecord {
    fn drop(&mut self) {
        if let Some(storage) = &self.storage {
            let mut writer = storage.0.writer();
            writer.delete(Family::Records, &key(self.name));
            // A start checks what it finds.
            let _ = writer.write_at_once();
        }
    }
}
