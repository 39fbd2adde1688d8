//! The controller's record of one dataflow: how far it is fed, and how far it has come.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use freshet_compute::protocol::{self, Command, DataflowId, Footprint, Import, Input, Output};
use freshet_repr::{CollectionId, Error, Result, ShardId, Time, Update};

use super::CLOCK;
use super::feed::{Feed, Outbox};
use super::job::{Job, Product, Recipe, Sink};
use super::status::DataflowStatus;
use crate::collection::{Status, bases_of};

/// While this many advances are unfinished, later commits gather into one larger advance.
const MAX_OPEN_ADVANCES: usize = 2;

pub struct Dataflow {
    pub recipe: Recipe,
    /// What the workers call this run of it.
    pub run: DataflowId,
    /// The shards whose progress lets it advance: its inputs, and the tables beneath them.
    pub sources: Vec<ShardId>,
    /// The runs of the indexes that it imports.
    pub imports: Vec<DataflowId>,
    /// The running dataflows that import its arrangement. It outlives them.
    pub importers: usize,
    pub is_dropped: bool,
    /// How often in a row it has been suspended.
    pub strikes: u32,
    /// Its arrangement cannot be read before this time.
    pub since: Time,
    /// By worker.
    pub footprints: Vec<Footprint>,
    sink: Sink,
    /// The upper that it must reach: one past the last commit that concerns it.
    target: Time,
    /// Some earlier target, and when it was set; the oldest that has not been reached.
    owed: Option<(Time, Instant)>,
    feeds: Vec<Feed>,
    /// The inputs are complete before this time.
    fed: Time,
    open_advances: VecDeque<Time>,
    worker_uppers: Vec<Time>,
    /// It is built once its upper is past this.
    first_time: Time,
}

/// What a turn of feeding leaves to do.
pub enum Turn {
    /// It can go on at once.
    More,
    /// It waits for a commit, for an input, or for its own workers.
    Done,
}

impl Dataflow {
    /// Tells the workers to build it.
    pub fn start(
        job: Job,
        run: DataflowId,
        available: &dyn Fn(CollectionId) -> Vec<Import>,
        outbox: &mut Outbox,
    ) -> Dataflow {
        let Job { recipe, as_of, sink } = job;
        let mut feeds = Vec::new();
        let (output, first_time) = match &recipe.product {
            Product::Views(views) => {
                let uppers: Vec<_> = views.iter().map(|view| view.shard.upper()).collect();
                for (part, (view, upper)) in views.iter().zip(&uppers).enumerate() {
                    if *upper > as_of.max(view.shard.since()) {
                        feeds.push(Feed::new(Input::Stored(part), Arc::clone(view), upper - 1));
                    }
                    view.set_status(Status::Starting);
                }
                let first_time = uppers.iter().copied().fold(as_of, Time::max);
                (Output::Shards { uppers }, first_time)
            }
            Product::Index { key, .. } => (Output::Arrangement { key: key.clone() }, as_of),
        };
        let description =
            protocol::Dataflow::new(run, Arc::clone(&recipe.plan), as_of, output, available);
        let fed_inputs = recipe.inputs.iter().filter(|(id, _)| description.inputs.contains(id));
        feeds.extend(
            fed_inputs
                .map(|(id, input)| Feed::new(Input::Collection(*id), Arc::clone(input), as_of)),
        );
        let views = recipe
            .inputs
            .values()
            .filter(|input| input.shard.is_view())
            .map(|input| input.shard.id);
        let bases = bases_of(recipe.inputs.values());
        let clock = recipe.follows_clock().then_some(CLOCK);
        let sources = bases.iter().map(|base| base.id).chain(views).chain(clock).collect();
        let imports = description.imports.iter().map(|import| import.from).collect();
        outbox.workers.broadcast(&Command::Create(Arc::new(description)));
        Dataflow {
            recipe,
            run,
            sources,
            imports,
            importers: 0,
            is_dropped: false,
            strikes: 0,
            since: as_of,
            footprints: vec![Footprint::default(); outbox.workers.count()],
            sink,
            target: as_of,
            owed: None,
            feeds,
            fed: as_of,
            open_advances: VecDeque::new(),
            worker_uppers: vec![as_of; outbox.workers.count()],
            first_time,
        }
    }

    /// The output is complete before this time.
    pub fn upper(&self) -> Time {
        self.worker_uppers.iter().copied().min().unwrap_or(0)
    }

    pub fn target(&self) -> Time {
        self.target
    }

    /// Returns whether the target was lower.
    pub fn raise_target(&mut self, target: Time) -> bool {
        let is_raised = target > self.target;
        if is_raised {
            self.target = target;
            self.owed.get_or_insert_with(|| (target, Instant::now()));
        }
        is_raised
    }

    pub fn is_built(&self) -> bool {
        self.upper() > self.first_time
    }

    pub fn is_behind(&self) -> bool {
        self.owed.is_some()
    }

    pub fn footprint(&self) -> Footprint {
        self.footprints.iter().copied().sum()
    }

    pub fn status(&self) -> DataflowStatus {
        DataflowStatus {
            id: self.recipe.id,
            is_built: self.is_built(),
            lag: self.owed.map(|(_, since)| since.elapsed()).unwrap_or_default(),
            footprint: self.footprint(),
            error: None,
        }
    }

    /// Sends one chunk of each input that is furthest behind, and advances if that completes a time.
    pub fn feed(&mut self, now: Time, outbox: &mut Outbox) -> Result<Turn> {
        let to = self.feeds.iter().map(|feed| feed.limit(now)).fold(self.target, Time::min);
        if to <= self.fed || self.open_advances.len() >= MAX_OPEN_ADVANCES {
            return Ok(Turn::Done);
        }
        for feed in self.feeds.iter_mut().filter(|feed| feed.position() <= self.fed) {
            outbox.send_input(self.run, feed.input, feed.next_chunk(to)?);
        }
        self.feeds.retain(|feed| !feed.is_spent());
        let reached = self.feeds.iter().map(Feed::position).fold(to, Time::min);
        if reached > self.fed {
            self.fed = reached;
            self.open_advances.push_back(reached);
            outbox.workers.broadcast(&Command::Advance { dataflow: self.run, upper: reached });
            if let Sink::Index(holds) = &mut self.sink {
                holds.iter_mut().for_each(|hold| hold.advance(reached - 1));
            }
        }
        Ok(if reached < to { Turn::More } else { Turn::Done })
    }

    pub fn take_output(&mut self, part: usize, updates: Vec<Update>) -> Result<()> {
        match &mut self.sink {
            Sink::Views(writers) => writers[part].push(updates),
            Sink::Index(_) => Err(Error::internal("an index has sent output")),
        }
    }

    /// Returns whether the dataflow as a whole has advanced.
    pub fn take_upper(&mut self, worker: usize, upper: Time) -> Result<bool> {
        let (before, was_built) = (self.upper(), self.is_built());
        self.worker_uppers[worker] = self.worker_uppers[worker].max(upper);
        let upper = self.upper();
        if upper == before {
            return Ok(false);
        }
        self.open_advances.retain(|advance| *advance > upper);
        if self.owed.is_some_and(|(target, _)| target <= upper) {
            self.owed = (upper < self.target).then(|| (self.target, Instant::now()));
        }
        if let Sink::Views(writers) = &mut self.sink {
            writers.iter_mut().try_for_each(|writer| writer.advance(upper))?;
        }
        if self.is_built() && !was_built {
            self.strikes = 0;
            self.recipe.views().iter().for_each(|view| view.set_status(Status::Running));
        }
        Ok(true)
    }
}
