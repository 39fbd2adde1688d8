//! What a cluster needs in order to start a dataflow.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_catalog::{Item, Object};
use freshet_expr::Scalar;
use freshet_plan::physical::{PinnedPlan, Plan};
use freshet_repr::{ClusterId, CollectionId, Error, ObjectId, Result, Time};
use freshet_storage::{Hold, Shard, ViewWriter};

use super::saved::SavedStates;
use crate::collection::{Inputs, Status};
use crate::snapshot::World;
use crate::switch::Switch;
use crate::{Collection, Lineage};

/// The history of an input that a loop may hold until it has shown that it converges.
const UNPROVEN_LOOP_HISTORY: u64 = 32 << 20;

/// What a dataflow computes, apart from any time.
#[derive(Clone)]
pub struct Recipe {
    /// A subscription's dataflow has an id that no object has.
    pub id: ObjectId,
    /// That of its object when it was made.
    pub name: Option<Arc<str>>,
    pub cluster: ClusterId,
    pub plan: Arc<PinnedPlan>,
    pub revision: u64,
    pub inputs: Inputs,
    pub product: Product,
    /// Set once its object is gone or has another plan, while a switch needs the times before this.
    pub until: Option<Time>,
    /// Whether it is starting again because it has fallen too far behind.
    pub is_rebuilt: bool,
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
    /// While a former plan still writes the views, the sink writes these.
    pub stand_ins: Vec<Arc<Shard>>,
}

pub enum Sink {
    /// Each holds the inputs until their effect on it is saved.
    Views(Vec<ViewWriter>),
    Index(Vec<Hold>),
}

impl Recipe {
    pub fn new(
        (id, cluster): (ObjectId, ClusterId),
        plan: Arc<PinnedPlan>,
        inputs: Inputs,
        product: Product,
    ) -> Recipe {
        Recipe {
            id,
            name: None,
            cluster,
            plan,
            revision: 0,
            inputs,
            product,
            until: None,
            is_rebuilt: false,
        }
    }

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
        let recipe =
            Recipe::new((object.id, cluster), Arc::clone(plan), world.inputs_of(plan)?, product);
        Ok(Some(Recipe {
            name: Some(object.name.as_str().into()),
            revision: history.revision,
            ..recipe
        }))
    }

    /// With an id that no object has.
    pub fn retired(self, until: Time) -> Recipe {
        let shard = self.views().first().map_or(0, |view| view.shard.id.0);
        let id = ObjectId(u64::MAX - 2 * shard - self.revision % 2);
        Recipe { id, until: Some(until), ..self }
    }

    /// Those that wait for its output.
    pub fn switches(&self) -> Vec<Arc<Switch>> {
        self.views().iter().flat_map(|view| view.switches_awaiting(self.revision)).collect()
    }

    pub fn views(&self) -> &[Arc<Collection>] {
        match &self.product {
            Product::Views(views) => views,
            Product::Index { .. } => &[],
        }
    }

    /// For the index of a table or materialized view: that relation, and the key by which it is arranged
    /// while some dataflow joins by it. Queries read the index's entries instead.
    pub fn on_demand(&self) -> Option<(CollectionId, &[Scalar])> {
        match &self.product {
            Product::Index { on, key } if self.plan.root == Plan::Get(*on) => Some((*on, key)),
            Product::Index { .. } | Product::Views(_) => None,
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
    /// it has stored if that reaches up to there or is retained, and else starts afresh.
    pub fn start_at(self, mut time: Time) -> Result<Job> {
        let views = self.views();
        if views.is_empty() {
            time = self.inputs.values().map(|input| input.shard.valid_from()).fold(time, Time::max);
        }
        let first = views.first().filter(|view| !view.is_former_plan(self.revision));
        let switch = first.and_then(|view| view.last_switch()).map_or(0, |switch| switch.time);
        let holds = self.hold_inputs(time.max(switch));
        let as_of = holds.iter().map(Hold::time).fold(time.max(switch), Time::max);
        if self.until.is_some_and(|until| as_of >= until) {
            return Err(Error::internal("the history that a former plan needs is gone"));
        }
        let is_waiting = as_of == switch && views.iter().any(|view| view.is_switching());
        let stand_in = |view: &Arc<Collection>| view.shard.stand_in(as_of);
        let stand_ins = Vec::from_iter(views.iter().filter(|_| is_waiting).map(stand_in));
        let sink = match &self.product {
            Product::Views(_) if is_waiting => {
                let writer = |shard: &Arc<Shard>| shard.view_writer(as_of, self.hold_inputs(as_of));
                Sink::Views(stand_ins.iter().map(writer).collect::<Result<_>>()?)
            }
            Product::Views(_) => Sink::Views(self.take_views(as_of)?),
            Product::Index { .. } => Sink::Index(holds),
        };
        Ok(Job { recipe: self, as_of, sink, stand_ins })
    }

    /// Makes its dataflow the one writer of the views, from `as_of` on.
    pub fn take_views(&self, as_of: Time) -> Result<Vec<ViewWriter>> {
        let take = |view: &Arc<Collection>| {
            let writer = || view.shard.view_writer(as_of, self.hold_inputs(as_of));
            let taken = view.under(self.revision, || {
                view.end_switch();
                writer()
            });
            let is_former = self.until.is_some() && view.is_former_plan(self.revision);
            let as_former = || view.last_switch().filter(|_| is_former)?.unless_over(writer);
            taken
                .or_else(as_former)
                .unwrap_or_else(|| Err(Error::internal("the view has another plan by now")))
        };
        self.views().iter().map(take).collect()
    }

    fn hold_inputs(&self, time: Time) -> Vec<Hold> {
        let retained = self.views().iter().map(|view| view.shard.promised_history()).max();
        let has_loop =
            self.plan.operators().iter().any(|operator| matches!(operator, Plan::LetRec { .. }));
        let is_unproven =
            has_loop && !self.is_rebuilt && !self.views().iter().any(|view| view.is_built());
        let hold = |input: &Arc<Collection>| {
            let hold = input.shard.hold_earliest(time).retaining(retained.unwrap_or(0));
            if is_unproven { hold.at_first_within(UNPROVEN_LOOP_HISTORY) } else { hold }
        };
        self.inputs.values().map(hold).collect()
    }

    /// While no dataflow runs: completes its views that retain history, up to the next change of an input.
    pub fn pass_quiet_times(&self, now: Time) {
        let pass = |shard: &Shard| -> Result<()> {
            let (from, mut until) = (shard.upper(), now + 1);
            for input in self.inputs.values() {
                let to = until.min(input.complete_upper(now));
                until = input.shard.changes(from).first_time_before(to)?.unwrap_or(to);
                input.shard.check_retained(from - 1)?;
            }
            shard.complete_until(until)
        };
        self.for_own_views(|view| {
            let is_known = view.is_built() && view.shard.redefined_at() < view.shard.upper();
            if is_known && view.shard.promised_history() > 0 && !self.plan.reads_clock() {
                // If it fails, those times count as suspended.
                let _ = pass(&view.shard);
            }
        });
    }

    /// The time from which its views would go on without a gap.
    pub fn resume_time(&self) -> Option<Time> {
        self.views().iter().map(|view| view.shard.resume_time()).min()
    }
}

/// Makes each view go on from where it is. `recipes` has inputs before their readers, since a view
/// that has to start afresh moves the start of those. Indexes come first in the result, and start
/// early enough for every view of their cluster to share them.
pub fn resume(recipes: Vec<Recipe>, saved: &SavedStates, now: Time) -> Vec<(Recipe, Result<Job>)> {
    let (indexes, views): (Vec<_>, Vec<_>) =
        recipes.into_iter().partition(|it| it.views().is_empty());
    let mut earliest = BTreeMap::new();
    let mut start = |recipe: Recipe| {
        let earliest = earliest.entry(recipe.cluster).or_insert(now);
        let time = recipe.resume_time().unwrap_or(*earliest);
        *earliest = time.min(*earliest);
        let time = time.min(saved.needed_from(&recipe));
        (recipe.clone(), recipe.start_at(time))
    };
    let views: Vec<_> = views.into_iter().map(&mut start).collect();
    indexes.into_iter().map(start).chain(views).collect()
}
