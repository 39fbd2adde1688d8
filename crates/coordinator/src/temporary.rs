//! A view that lasts as long as its one reader: what `SUBSCRIBE` to a query follows.

use std::sync::Arc;

use freshet_compute::protocol::DataflowId;
use freshet_plan::physical::PinnedPlan;
use freshet_repr::{Interrupt, Result, ShardId, Time};
use freshet_storage::{Descriptor, Hold, ShardKind};

use crate::cluster::{Job, Message};
use crate::{Collection, Coordinator, Snapshot};

/// Dropping it frees the dataflow and the shard.
pub struct TemporaryView {
    coordinator: Arc<Coordinator>,
    id: DataflowId,
    pub collection: Arc<Collection>,
    pub inputs: Vec<Arc<Collection>>,
}

impl TemporaryView {
    /// Returns the view with a hold on its first time.
    pub fn start(
        coordinator: &Arc<Coordinator>,
        snapshot: &Snapshot,
        plan: PinnedPlan,
        as_of: Time,
        interrupt: &Interrupt,
    ) -> Result<(TemporaryView, Hold)> {
        let id = coordinator.new_id();
        let descriptor = Descriptor { kind: ShardKind::View, types: Vec::new(), retain_history: 0 };
        let inputs = snapshot.world().inputs_of(&plan)?;
        let collection = Collection::view(
            coordinator.storage.new_shard(ShardId(id), descriptor, as_of),
            inputs.values(),
        );
        let hold = collection.shard.hold(as_of)?;
        let job = Job::for_view(DataflowId(id), Arc::new(plan), snapshot.world(), &collection)?;
        coordinator.wait_for_time(as_of, interrupt)?;
        coordinator.cluster.send(Message::Start(job));
        let (coordinator, inputs) = (Arc::clone(coordinator), inputs.into_values().collect());
        Ok((TemporaryView { coordinator, id: DataflowId(id), collection, inputs }, hold))
    }
}

impl Drop for TemporaryView {
    fn drop(&mut self) {
        self.coordinator.cluster.send(Message::Drop(self.id));
    }
}
