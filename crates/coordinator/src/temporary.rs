//! A view that lasts as long as its one reader: what `SUBSCRIBE` to a query follows.

use std::sync::Arc;

use freshet_plan::physical::PinnedPlan;
use freshet_repr::{Interrupt, ObjectId, Result, ShardId, Time};
use freshet_storage::{Descriptor, Hold, ShardKind};

use crate::cluster::{Message, Product, Recipe};
use crate::{Collection, Coordinator, Snapshot};

/// Dropping it frees the dataflow and the shard.
pub struct TemporaryView {
    coordinator: Arc<Coordinator>,
    id: ObjectId,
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
        let id = ObjectId(coordinator.new_id());
        let inputs = snapshot.world().inputs_of(&plan)?;
        let _held =
            inputs.values().map(|input| input.shard.hold(as_of)).collect::<Result<Vec<_>>>()?;
        coordinator.wait_for_time(as_of, interrupt)?;

        let descriptor = Descriptor { kind: ShardKind::View, types: Vec::new(), retain_history: 0 };
        let shard = coordinator.storage.new_shard(ShardId(id.0), descriptor, as_of);
        let (hold, collection) = (shard.hold(as_of)?, Collection::view(shard, &plan, &inputs));
        let product = Product::Views(vec![Arc::clone(&collection)]);
        let recipe = Recipe { id, plan: Arc::new(plan), inputs: inputs.clone(), product };
        coordinator.cluster.send(Message::Start(recipe.start_at(as_of)?));
        let (coordinator, inputs) = (Arc::clone(coordinator), inputs.into_values().collect());
        Ok((TemporaryView { coordinator, id, collection, inputs }, hold))
    }
}

impl Drop for TemporaryView {
    fn drop(&mut self) {
        self.coordinator.cluster.send(Message::Drop(self.id));
    }
}
