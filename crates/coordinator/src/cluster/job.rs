//! What a cluster needs in order to start a dataflow.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_catalog::{Item, Object};
use freshet_expr::Scalar;
use freshet_plan::physical::PinnedPlan;
use freshet_repr::{CollectionId, Error, ObjectId, Result, Time};
use freshet_storage::{Hold, ViewWriter};

use crate::Collection;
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
    View(Arc<Collection>),
    Index { on: CollectionId, key: Vec<Scalar> },
}

/// A recipe with a time. It holds the inputs at that time from the moment that it is made.
pub struct Job {
    pub recipe: Recipe,
    pub as_of: Time,
    pub sink: Sink,
}

pub enum Sink {
    /// It holds the inputs until their effect is saved.
    View(ViewWriter),
    Index(Vec<Hold>),
}

impl Recipe {
    /// For an index or a materialized view.
    pub fn of(object: &Object, world: &World) -> Result<Option<Recipe>> {
        let (plan, product) = match &object.item {
            Item::MaterializedView(view) => {
                let collection = world.collections.get(&view.view.collection).cloned();
                let collection =
                    collection.ok_or_else(|| Error::internal("a view has no shard"))?;
                (&view.plan, Product::View(collection))
            }
            Item::Index(index) => {
                (&index.plan, Product::Index { on: index.on, key: index.key.clone() })
            }
            _ => return Ok(None),
        };
        let (id, inputs) = (object.id, world.inputs_of(plan)?);
        Ok(Some(Recipe { id, plan: Arc::clone(plan), inputs, product }))
    }

    pub fn view(&self) -> Option<&Arc<Collection>> {
        match &self.product {
            Product::View(view) => Some(view),
            Product::Index { .. } => None,
        }
    }

    /// Starts at `time`, or as soon after as the inputs' history allows. A view goes on from what
    /// it has stored if that reaches up to there, and else starts afresh.
    pub fn start_at(self, time: Time) -> Result<Job> {
        let holds: Vec<_> =
            self.inputs.values().map(|input| input.shard.hold_earliest(time)).collect();
        let as_of = holds.iter().map(Hold::time).fold(time, Time::max);
        let sink = match self.view() {
            Some(view) => Sink::View(view.shard.view_writer(as_of, holds)?),
            None => Sink::Index(holds),
        };
        Ok(Job { recipe: self, as_of, sink })
    }
}
