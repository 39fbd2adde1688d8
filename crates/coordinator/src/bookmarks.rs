//! What the last run has left to readers that go on after a restart.

use std::ops::Range;
use std::sync::Arc;

use freshet_catalog::builtin;
use freshet_connectors::bookmarks::{self, Key};
use freshet_repr::{Result, Time};
use freshet_storage::Hold;

use crate::Coordinator;
use crate::connectors::Gateway;
use crate::snapshot::World;

/// While it lives, no shard gives up history that it had at the start.
#[derive(Default)]
pub struct Resumption {
    pub bookmarks: Vec<(Key, Vec<u8>)>,
    /// No run of this data folder has published these times. A reader that knows one of them has
    /// followed a copy of the folder, which has gone another way.
    pub downtime: Range<Time>,
    _holds: Vec<Hold>,
}

impl Resumption {
    /// Call it before anything is compacted.
    pub(crate) fn open(world: &World, downtime: Range<Time>) -> Result<Resumption> {
        let bookmarks = bookmarks::all(&world.shards[&builtin::LEDGER])?;
        let shards = world.shards.values().filter(|_| !bookmarks.is_empty());
        let holds = shards.map(|shard| shard.hold_earliest(0)).collect();
        Ok(Resumption { bookmarks, downtime, _holds: holds })
    }
}

impl Coordinator {
    /// Only the first call gets anything.
    pub fn take_resumption(&self) -> Resumption {
        std::mem::take(&mut self.resumption.lock())
    }

    pub fn set_bookmarks(self: &Arc<Self>, changes: &[(Key, Option<Vec<u8>>)]) -> Result<()> {
        bookmarks::set(&Gateway::new(self)?, changes)
    }

    /// For a start after which no reader may go on.
    pub fn forget_bookmarks(self: &Arc<Self>) -> Result<()> {
        let keys = self.take_resumption().bookmarks.into_iter().map(|(key, _)| (key, None));
        self.set_bookmarks(&Vec::from_iter(keys))
    }
}
