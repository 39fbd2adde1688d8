//! Where a sink with `SNAPSHOT = false` starts.
//!
//! If it commits at time 100, it is stored as starting `After(100)`. From that commit, or from the start of the
//! server, a hold keeps its relation's history from 100 on until the sink's thread takes over.

use std::sync::Arc;

use freshet_catalog::source::{Sink, SinkStart};
use freshet_catalog::{Item, Object, Operation};
use freshet_repr::Time;
use freshet_storage::Hold;

use super::Connectors;
use crate::snapshot::World;

/// For the operations of a commit that has this time.
pub fn set_sink_starts(mut operations: Vec<Operation>, time: Time) -> Vec<Operation> {
    for operation in &mut operations {
        if let Operation::Create(object) | Operation::Replace(object) = operation
            && matches!(object.item, Item::Sink(Sink { start: SinkStart::AtCommit, .. }))
            && let Item::Sink(sink) = &mut Arc::make_mut(object).item
        {
            sink.start = SinkStart::After(time);
        }
    }
    operations
}

/// With the sink's id.
pub fn hold(object: &Object, world: &World) -> Option<(u64, Hold)> {
    let Item::Sink(Sink { from, start: SinkStart::After(time), .. }) = &object.item else {
        return None;
    };
    Some((object.id.0, world.collections.get(from)?.shard.hold_earliest(*time)))
}

impl Connectors {
    /// `world` is the one after the operations, which is not published yet.
    pub(crate) fn hold_for_new_sinks(&self, operations: &[Operation], world: &World) {
        let created = operations.iter().filter(|it| matches!(it, Operation::Create(_)));
        let holds = created.filter_map(|it| hold(world.catalog.get(it.target())?, world));
        self.holds.lock().extend(holds);
    }
}
