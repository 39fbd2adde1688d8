//! What a cluster needs in order to start a dataflow.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_catalog::{Item, Object};
use freshet_expr::Scalar;
use freshet_plan::physical::PinnedPlan;
use freshet_repr::{CollectionId, Error, ObjectId, Result, Time};
use freshet_storage::{Hold, ViewWriter};

use crate::Collection;
use crate::collection::follows_clock;
use crate::snapshot::World;

/// What a dataflow computes, apart from any time.
#[derive(Clone)]
pub struct Recipe {
    /// A subscription's dataflow has an id that no object has.
    pub id: ObjectId,
    pub plan: Arc<PinnedPlan>,
    pub inputs: BTreeMap<CollectionId, Arc<Collection>>,
    pub product: Product,
}

#[derive(Clone)]
pub enum Product {
    /// One, unless they are mutually recursive.
    Views(Vec<Arc<Collection>>),
    Index {
        on: CollectionId,
        key: Vec<Scalar>,
    },
}

/// A recipe with a time. It holds the inputs at that time from the moment that it is made.
pub struct Job {
    pub recipe: Recipe,
    pub as_of: Time,
    pub sink: Sink,
}

pub enum Sink {
    /// Each holds the inputs until their effect on it is saved.
    Views(Vec<ViewWriter>),
    Index(Vec<Hold>),
}

impl Recipe {
    /// For an index or a materialized view. That of mutually recursive views belongs to the first.
    pub fn of(object: &Object, world: &World) -> Result<Option<Recipe>> {
        let (plan, product) = match &object.item {
            Item::MaterializedView(view) => {
                let members = if view.group.is_empty() { &[object.id][..] } else { &view.group };
                if members[0] != object.id {
                    return Ok(None);
                }
                let collection = |id: &ObjectId| {
                    let (collection, _) = world.catalog.get(*id)?.item.relation()?;
                    world.collections.get(&collection).cloned()
                };
                let views = members.iter().map(collection).collect::<Option<_>>();
                let views = views.ok_or_else(|| Error::internal("a view has no shard"))?;
                (&view.plan, Product::Views(views))
            }
            Item::Index(index) => {
                (&index.plan, Product::Index { on: index.on, key: index.key.clone() })
            }
            _ => return Ok(None),
        };
        let (id, inputs) = (object.id, world.inputs_of(plan)?);
        Ok(Some(Recipe { id, plan: Arc::clone(plan), inputs, product }))
    }

    pub fn views(&self) -> &[Arc<Collection>] {
        match &self.product {
            Product::Views(views) => views,
            Product::Index { .. } => &[],
        }
    }

    pub fn follows_clock(&self) -> bool {
        follows_clock(&self.plan, self.inputs.values())
    }

    /// Starts at `time`, or as soon after as the inputs' history allows. A view goes on from what
    /// it has stored if that reaches up to there, and else starts afresh.
    pub fn start_at(self, time: Time) -> Result<Job> {
        let hold_inputs = || -> Vec<_> {
            self.inputs.values().map(|input| input.shard.hold_earliest(time)).collect()
        };
        let holds = hold_inputs();
        let as_of = holds.iter().map(Hold::time).fold(time, Time::max);
        let writer = |view: &Arc<Collection>| view.shard.view_writer(as_of, hold_inputs());
        let sink = match &self.product {
            Product::Views(views) => Sink::Views(views.iter().map(writer).collect::<Result<_>>()?),
            Product::Index { .. } => Sink::Index(holds),
        };
        Ok(Job { recipe: self, as_of, sink })
    }
}
