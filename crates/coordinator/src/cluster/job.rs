//! What a cluster needs in order to start a dataflow.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_catalog::{Item, Object};
use freshet_compute::protocol::DataflowId;
use freshet_expr::Scalar;
use freshet_plan::physical::PinnedPlan;
use freshet_repr::{CollectionId, Error, Result, Time};
use freshet_storage::{Hold, ViewWriter};

use crate::Collection;
use crate::snapshot::World;

/// It holds its inputs at `as_of` from the moment that it is made.
pub struct Job {
    /// That of the object, where there is one.
    pub id: DataflowId,
    pub plan: Arc<PinnedPlan>,
    pub as_of: Time,
    pub inputs: BTreeMap<CollectionId, Arc<Collection>>,
    pub sink: Sink,
}

pub enum Sink {
    View { collection: Arc<Collection>, writer: ViewWriter },
    Index { on: CollectionId, key: Vec<Scalar>, holds: Vec<Hold> },
}

impl Job {
    /// For an index, which starts at `time` or as soon after as it can, or a materialized view,
    /// which goes on where its shard ends.
    pub fn for_object(object: &Object, world: &World, time: Time) -> Result<Option<Job>> {
        let id = DataflowId(object.id.0);
        match &object.item {
            Item::MaterializedView(view) => {
                let collection = world.collections.get(&view.view.collection);
                let collection =
                    collection.ok_or_else(|| Error::internal("a view has no shard"))?;
                Job::for_view(id, Arc::clone(&view.plan), world, collection).map(Some)
            }
            Item::Index(index) => {
                let inputs = world.inputs_of(&index.plan)?;
                let holds: Vec<_> =
                    inputs.values().map(|input| input.shard.hold_earliest(time)).collect();
                let as_of = holds.iter().map(Hold::time).fold(time, Time::max);
                let sink = Sink::Index { on: index.on, key: index.key.clone(), holds };
                Ok(Some(Job { id, plan: Arc::clone(&index.plan), as_of, inputs, sink }))
            }
            _ => Ok(None),
        }
    }

    pub fn for_view(
        id: DataflowId,
        plan: Arc<PinnedPlan>,
        world: &World,
        collection: &Arc<Collection>,
    ) -> Result<Job> {
        let (inputs, as_of) = (world.inputs_of(&plan)?, collection.shard.resume_time());
        let holds = inputs.values().map(|input| input.shard.hold(as_of)).collect::<Result<_>>()?;
        let sink = Sink::View {
            collection: Arc::clone(collection),
            writer: collection.shard.view_writer(holds),
        };
        Ok(Job { id, plan, as_of, inputs, sink })
    }
}
