//! Starting a dataflow, from its inputs' contents or from its saved state.

use std::collections::VecDeque;
use std::sync::Arc;

use freshet_compute::protocol::{
    self, Command, DataflowId, Footprint, Import, Input, Order, Output, SavedState, Trial,
};
use freshet_repr::{CollectionId, Time};

use super::Dataflow;
use crate::cluster::feed::{Feed, Outbox};
use crate::cluster::handover::Handover;
use crate::cluster::job::{Job, Product};
use crate::collection::Status;

/// The indexes of a collection that can be read from a time on.
type Available<'a> = &'a dyn Fn(CollectionId, Time) -> Vec<Import>;

impl Job {
    /// With `saved` if that is the state of this very dataflow.
    pub fn describe(
        &self,
        run: DataflowId,
        available: Available<'_>,
        saved: Option<&SavedState>,
        workers: usize,
    ) -> protocol::Dataflow {
        let output = match &self.recipe.product {
            Product::Views(views) if !self.stand_ins.is_empty() => {
                Output::Shards { uppers: vec![self.as_of; views.len()] }
            }
            Product::Views(views) => Output::Shards {
                uppers: views.iter().map(|it| it.shard.upper().max(self.as_of)).collect(),
            },
            Product::Index { key, .. } => Output::Arrangement { key: key.clone() },
        };
        let describe = |as_of, available: &dyn Fn(CollectionId) -> Vec<Import>| {
            protocol::Dataflow::new(
                run,
                Arc::clone(&self.recipe.plan),
                as_of,
                output.clone(),
                available,
            )
        };
        let resumed = saved.and_then(|saved| {
            // It keeps its own arrangement of what has got an index since.
            let is_known = |import: &Import| saved.has_import(import.collection, &import.key);
            let fresh = describe(saved.time, &|id| {
                available(id, saved.time).into_iter().filter(is_known).collect()
            });
            let is_same = fresh.identity(workers) == saved.identity;
            is_same.then(|| protocol::Dataflow {
                state: saved.name,
                saved: saved.roots.clone(),
                ..fresh
            })
        });
        resumed.unwrap_or_else(|| describe(self.as_of, &|id| available(id, self.as_of)))
    }
}

impl Dataflow {
    /// Tells the workers to build it. `saved` is the state that the description has.
    pub fn start(
        job: Job,
        description: protocol::Dataflow,
        saved: Option<&SavedState>,
        outbox: &mut Outbox,
    ) -> Dataflow {
        let Job { recipe, sink, stand_ins, .. } = job;
        let (run, as_of, mut feeds) = (description.id, description.as_of, Vec::new());
        let fed = if saved.is_some() { as_of + 1 } else { as_of };
        let first_time = match &description.output {
            Output::Shards { uppers } => uppers.iter().copied().fold(fed, Time::max),
            Output::Arrangement { .. } => fed,
        };
        let stored =
            recipe.views().iter().enumerate().filter(|_| stand_ins.is_empty() && saved.is_none());
        for (part, view) in stored.filter(|(_, it)| it.is_built()) {
            feeds.push(Feed::new(Input::Stored(part), Arc::clone(view), view.shard.upper() - 1));
        }
        for (id, input) in recipe.inputs.iter().filter(|(id, _)| description.inputs.contains(id)) {
            let mut feed = Feed::new(Input::Collection(*id), Arc::clone(input), as_of);
            saved
                .and_then(|it| it.inputs.iter().find(|it| it.id == *id))
                .inspect(|it| feed.resume(it));
            feeds.push(feed);
        }
        let views = recipe.inputs.values().filter(|input| input.shard.is_view());
        let followings = views.map(|view| view.follow(&outbox.mailbox)).collect();
        recipe.for_own_views(|view| view.set_home(&outbox.mailbox));
        recipe.set_status(&Status::Starting);
        let imports = Vec::from_iter(description.imports.iter().map(|import| import.from));
        let is_inert =
            imports.is_empty() && !recipe.views().is_empty() && !recipe.plan.follows_clock();
        let always_ends = recipe.plan.always_ends();
        let (description, since) = (Arc::new(description), saved.map_or(as_of, |it| it.since));
        outbox.workers.broadcast(&Command::Create(Arc::clone(&description)));
        if saved.is_some() {
            outbox.workers.broadcast(&Command::Order(run, Order::Compact { since }));
        }
        let progress = vec![Trial { upper: fed, number: 0 }; outbox.workers.count()];
        let handover = (!stand_ins.is_empty())
            .then(|| Handover::new(as_of, stand_ins, &recipe, &outbox.mailbox));
        Dataflow {
            recipe,
            run,
            sources: Vec::new(),
            imports,
            importers: 0,
            is_dropped: false,
            strikes: 0,
            since,
            footprints: vec![Footprint::default(); outbox.workers.count()],
            sink,
            handover,
            _followings: followings,
            target: fed,
            owed: None,
            previewed: 0,
            feeds,
            fed,
            open_advances: VecDeque::new(),
            trials: 0,
            heard: progress.clone(),
            progress,
            spilling: None,
            is_output_held: false,
            has_taken_room: false,
            description,
            is_inert,
            always_ends,
            warned_at: None,
            first_time,
        }
    }
}
