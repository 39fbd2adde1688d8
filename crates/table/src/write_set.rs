//! All that a transaction has done to rows.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use freshet_repr::{ObjectId, Result, ShardId, Time};
use freshet_storage::{Shard, TableWrite};

use crate::checks::{DeferredChecks, DeferredUndo};
use crate::establish::Duty;
use crate::overlay::OverlayUndo;
use crate::{Overlay, Server};

/// A copy costs next to nothing and stays as it is.
#[derive(Clone, Default)]
pub struct WriteSet {
    /// Of the shards that were created or written.
    pub(crate) overlays: imbl::OrdMap<ShardId, Rc<Overlay>>,
    pub(crate) deferred: DeferredChecks,
    /// Set while a statement takes a partition tree to its next version, one table at a time.
    pub(crate) postponed: Option<Vec<(ObjectId, Duty)>>,
}

/// An earlier state, as the little in which it differs from a later one.
pub struct WriteSetUndo {
    overlays: Box<[(ShardId, ShardUndo)]>,
    deferred: DeferredUndo,
}

enum ShardUndo {
    Remove,
    Rows(OverlayUndo),
    Restore(Rc<Overlay>),
}

impl WriteSet {
    /// For a shard that the transaction creates. `time` is that of its snapshot.
    pub fn add_shard(&mut self, shard: Arc<Shard>, time: Time) {
        self.keep(Overlay::new(shard, time));
    }

    pub fn keep(&mut self, overlay: Overlay) {
        self.overlays.insert(overlay.shard.id, Rc::new(overlay));
    }

    pub fn remove_shard(&mut self, shard: ShardId) {
        self.overlays.remove(&shard);
    }

    pub fn shards(&self) -> impl Iterator<Item = ShardId> {
        self.overlays.keys().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.overlays.is_empty()
    }

    pub fn has_changes(&self) -> bool {
        self.overlays.values().any(|it| it.has_changes())
    }

    pub fn changes(&self, shard: ShardId) -> bool {
        self.overlays.get(&shard).is_some_and(|it| it.has_changes())
    }

    /// Whether it has written this stored key, and has that in memory.
    pub fn has_key(&self, shard: ShardId, key: &[u8]) -> bool {
        self.overlays.get(&shard).is_some_and(|it| it.get(key).is_some())
    }

    /// About how many rows the transaction sees in a shard, if it has created or written that.
    pub fn row_count(&self, shard: ShardId) -> Option<u64> {
        self.overlays.get(&shard).map(|it| it.row_count())
    }

    /// Whether the transaction has created, emptied or rewritten the table, or found it empty.
    pub fn hides_committed_rows(&self, shard: ShardId, time: Time) -> bool {
        self.overlays.get(&shard).is_some_and(|it| it.began_empty_at(time))
    }

    pub fn defers(&self, constraint: &freshet_catalog::Object) -> bool {
        self.deferred.defers(constraint)
    }

    pub fn has_deferred_checks(&self) -> bool {
        !self.deferred.is_empty()
    }

    pub fn handle(&self, shard: ShardId) -> Option<&Arc<Shard>> {
        self.overlays.get(&shard).map(|overlay| &overlay.shard)
    }

    /// The transaction's handle on each shard that it has touched.
    pub fn handles(&self) -> BTreeMap<ShardId, Arc<Shard>> {
        self.overlays.iter().map(|(id, overlay)| (*id, Arc::clone(&overlay.shard))).collect()
    }

    pub fn into_writes(self, server: &dyn Server, time: Time) -> Result<Vec<TableWrite>> {
        let mut writes = Vec::new();
        for (_, overlay) in self.overlays {
            let mut overlay = Rc::unwrap_or_clone(overlay);
            overlay.time = time;
            if overlay.is_large() {
                overlay.stage(server.new_stamp())?;
            }
            writes.extend(overlay.into_write()?);
        }
        Ok(writes)
    }

    /// What turns `later` back into this.
    pub fn undo_from(&self, later: &WriteSet) -> WriteSetUndo {
        let changed = self.overlays.iter().filter_map(|(id, overlay)| {
            match later.overlays.get(id).and_then(|later| overlay.undo_from(later)) {
                Some(rows) => (!rows.is_empty()).then_some((*id, ShardUndo::Rows(rows))),
                None => Some((*id, ShardUndo::Restore(Rc::clone(overlay)))),
            }
        });
        let added = later.shards().filter(|id| !self.overlays.contains_key(id));
        let overlays = changed.chain(added.map(|id| (id, ShardUndo::Remove))).collect();
        WriteSetUndo { overlays, deferred: self.deferred.undo_from(&later.deferred) }
    }

    pub fn undo(&mut self, WriteSetUndo { overlays, deferred }: WriteSetUndo) {
        for (id, undo) in overlays {
            match undo {
                ShardUndo::Remove => self.remove_shard(id),
                ShardUndo::Rows(rows) => Rc::make_mut(&mut self.overlays[&id]).undo(rows),
                ShardUndo::Restore(overlay) => drop(self.overlays.insert(id, overlay)),
            }
        }
        self.deferred.undo(deferred);
    }
}
