//! A view that lasts as long as its readers: what `SUBSCRIBE` to a query or a plain view follows.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use freshet_plan::logical::Relation;
use freshet_plan::physical::PinnedPlan;
use freshet_repr::{ClusterId, Interrupt, ObjectId, Result, ShardId, Time};
use freshet_storage::{Descriptor, Hold, ShardKind};
use parking_lot::Mutex;

use crate::cluster::{Cluster, Message, Product, Recipe};
use crate::collection::Inputs;
use crate::{Collection, Coordinator, Snapshot};

/// Readers that ask the same share one view.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Question {
    pub relation: Relation,
    pub time_zone: String,
    pub cluster: ClusterId,
}

#[derive(Default)]
pub struct TemporaryViews(Mutex<HashMap<Arc<Question>, Weak<TemporaryView>>>);

/// Dropping it frees the dataflow and the shard.
pub struct TemporaryView {
    coordinator: Arc<Coordinator>,
    cluster: Arc<Cluster>,
    id: ObjectId,
    question: Arc<Question>,
    pub collection: Arc<Collection>,
    pub inputs: Vec<Arc<Collection>>,
}

impl TemporaryView {
    /// Returns a view that runs `plan` or an equal one, with a hold on `as_of`.
    pub fn join_or_start(
        coordinator: &Arc<Coordinator>,
        snapshot: &Snapshot,
        (question, plan): (Question, PinnedPlan),
        as_of: Time,
        interrupt: &Interrupt,
    ) -> Result<(Arc<TemporaryView>, Hold)> {
        let inputs = snapshot.world().inputs_of(&plan)?;
        let _held =
            inputs.values().map(|input| input.shard.hold(as_of)).collect::<Result<Vec<_>>>()?;
        coordinator.wait_for_time(as_of, interrupt)?;

        // It outlives the lock, which dropping the last reference to a view takes.
        let running;
        let mut views = coordinator.temporary_views.0.lock();
        running = views.get(&question).and_then(Weak::upgrade);
        if let Some(view) = running.as_ref().filter(|it| it.collection.check_maintained().is_ok())
            && let Ok(hold) = view.collection.shard.hold(as_of)
        {
            return Ok((Arc::clone(view), hold));
        }
        let (id, cluster) =
            (ObjectId(coordinator.new_id()), coordinator.clusters.get(question.cluster)?);
        let collection = coordinator.unnamed_view(&plan, &inputs, as_of);
        let hold = collection.shard.hold(as_of)?;
        let product = Product::Views(vec![Arc::clone(&collection)]);
        let recipe = Recipe::new((id, question.cluster), Arc::new(plan), inputs.clone(), product);
        cluster.send(Message::Start(recipe.start_at(as_of)?));
        let view = Arc::new(TemporaryView {
            coordinator: Arc::clone(coordinator),
            cluster,
            id,
            question: Arc::new(question),
            collection,
            inputs: inputs.into_values().collect(),
        });
        views.insert(Arc::clone(&view.question), Arc::downgrade(&view));
        Ok((view, hold))
    }
}

impl Coordinator {
    /// Its shard lasts for as long as it is used.
    pub(crate) fn unnamed_view(
        &self,
        plan: &PinnedPlan,
        inputs: &Inputs,
        time: Time,
    ) -> Arc<Collection> {
        let descriptor = Descriptor {
            kind: ShardKind::View,
            types: Vec::new(),
            retain_history: 0,
            layout: None,
        };
        let shard = self.storage.new_shard(ShardId(self.new_id()), descriptor, time);
        Collection::view(shard, (plan, 0), inputs)
    }
}

impl Drop for TemporaryView {
    fn drop(&mut self) {
        self.cluster.send(Message::Drop(self.id));
        let mut views = self.coordinator.temporary_views.0.lock();
        if views.get(&self.question).is_some_and(|view| view.strong_count() == 0) {
            views.remove(&self.question);
        }
    }
}
