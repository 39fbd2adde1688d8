//! What a cluster needs in order to start a dataflow.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_catalog::{Item, Object};
use freshet_expr::Scalar;
use freshet_plan::physical::PinnedPlan;
use freshet_repr::{ClusterId, CollectionId, Error, ObjectId, Result, Time};
use freshet_storage::{Hold, ViewWriter};

use crate::collection::{Inputs, Status};
use crate::snapshot::World;
use crate::{Collection, Lineage};

/// What a dataflow computes, apart from any time.
#[derive(Clone)]
pub struct Recipe {
    /// A subscription's dataflow has an id that no object has.
    pub id: ObjectId,
    pub cluster: ClusterId,
    pub plan: Arc<PinnedPlan>,
    pub revision: u64,
    pub inputs: Inputs,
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
        let (plan, cluster, history, product) = match &object.item {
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
                (&view.plan, view.cluster, &view.history, Product::Views(views))
            }
            Item::Index(index) => {
                let product = Product::Index { on: index.on, key: index.key.clone() };
                (&index.plan, index.cluster, &index.history, product)
            }
            _ => return Ok(None),
        };
        let (id, revision, inputs) = (object.id, history.revision, world.inputs_of(plan)?);
        Ok(Some(Recipe { id, cluster, plan: Arc::clone(plan), revision, inputs, product }))
    }

    pub fn views(&self) -> &[Arc<Collection>] {
        match &self.product {
            Product::Views(views) => views,
            Product::Index { .. } => &[],
        }
    }

    pub fn lineage(&self) -> Lineage {
        let lineage = Lineage::of(self.inputs.values());
        Lineage { follows_clock: lineage.follows_clock || self.plan.reads_clock(), ..lineage }
    }

    /// Does `act` for each view that has not been given another plan.
    pub fn for_own_views(&self, act: impl Fn(&Collection)) {
        self.views().iter().for_each(|view| _ = view.under(self.revision, || act(view)));
    }

    pub fn set_status(&self, status: &Status) {
        self.for_own_views(|view| view.set_status(status.clone()));
    }

    /// Starts at `time`, or as soon after as the inputs' history allows. A view goes on from what
    /// it has stored if that reaches up to there, and else starts afresh.
    pub fn start_at(self, mut time: Time) -> Result<Job> {
        if self.views().is_empty() {
            time = self.inputs.values().map(|input| input.shard.valid_from()).fold(time, Time::max);
        }
        let hold_inputs = || -> Vec<_> {
            self.inputs.values().map(|input| input.shard.hold_earliest(time)).collect()
        };
        let holds = hold_inputs();
        let as_of = holds.iter().map(Hold::time).fold(time, Time::max);
        let writer = |view: &Arc<Collection>| {
            view.under(self.revision, || view.shard.view_writer(as_of, hold_inputs()))
                .unwrap_or_else(|| Err(Error::internal("the view has another plan by now")))
        };
        let sink = match &self.product {
            Product::Views(views) => Sink::Views(views.iter().map(writer).collect::<Result<_>>()?),
            Product::Index { .. } => Sink::Index(holds),
        };
        Ok(Job { recipe: self, as_of, sink })
    }
}

/// Makes each view go on from where it is. `recipes` has inputs before their readers, since a view
/// that has to start afresh moves the start of those. Indexes come first in the result, and start
/// early enough for every view of their cluster to share them.
pub fn resume(recipes: Vec<Recipe>, now: Time) -> Vec<(Recipe, Result<Job>)> {
    let (indexes, views): (Vec<_>, Vec<_>) =
        recipes.into_iter().partition(|it| it.views().is_empty());
    let mut earliest = BTreeMap::new();
    let mut start = |recipe: Recipe| {
        let earliest = earliest.entry(recipe.cluster).or_insert(now);
        let own = recipe.views().iter().map(|view| view.shard.resume_time()).min();
        let time = own.unwrap_or(*earliest);
        *earliest = time.min(*earliest);
        (recipe.clone(), recipe.start_at(time))
    };
    let views: Vec<_> = views.into_iter().map(&mut start).collect();
    indexes.into_iter().map(start).chain(views).collect()
}
