//! The controller's record of one dataflow: how far it is fed, and how far it has come.

mod output;
mod start;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use freshet_compute::protocol::{
    self, Command, DataflowId, Footprint, Input, Order, SavedInput, SavedState, StateName, Trial,
};
use freshet_plan::Measures;
use freshet_plan::physical::Plan;
use freshet_repr::{CollectionId, Result, ShardId, Time};

use super::CLOCK;
use super::feed::{Feed, Outbox};
use super::handover::Handover;
use super::job::{Job, Recipe, Sink};
use super::scanner::Scanned;
use super::sieve::Sieves;
use super::status::DataflowStatus;
use crate::Lineage;
use crate::collection::{Collection, Following, Status};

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
    handover: Option<Handover>,
    _followings: Vec<Following>,
    /// The upper that it must reach: one past the last commit that concerns it.
    target: Time,
    /// Some earlier target, and when it was set; the oldest that has not been reached.
    owed: Option<(Time, Instant)>,
    /// The last time of the commits that it was told of before they were durable.
    previewed: Time,
    feeds: Vec<Feed>,
    /// The inputs are complete before this time.
    fed: Time,
    /// How many trials have come since `fed` was reached.
    trials: u64,
    open_advances: VecDeque<Time>,
    /// By worker: how far its output has been stored, and how far it has come.
    progress: Vec<Trial>,
    heard: Vec<Trial>,
    /// While some output is being written, how far that was complete.
    spilling: Option<Vec<Trial>>,
    is_output_held: bool,
    /// Whether its last input was large enough to count against the workers' room.
    has_taken_room: bool,
    description: Arc<protocol::Dataflow>,
    /// Whether its output can change only with the updates that it is fed.
    is_inert: bool,
    always_ends: bool,
    warned_at: Option<Instant>,
    /// It is built once its upper is past this.
    first_time: Time,
}

/// What a turn of feeding leaves to do.
pub enum Turn {
    /// It can go on at once.
    More,
    /// It waits for a commit, for an input, or for its own workers.
    Done,
    /// It waits for the scanner, and its turn is not over.
    Paused,
}

impl Dataflow {
    /// All but the tables that it reads as these `sifted` inputs alone.
    pub fn find_sources(&self, sifted: &[CollectionId]) -> Vec<ShardId> {
        let inputs =
            self.recipe.inputs.iter().filter(|(id, _)| !sifted.contains(id)).map(|(_, it)| it);
        let (views, lineage) =
            (inputs.clone().filter(|input| input.shard.is_view()), Lineage::of(inputs));
        let shards = views.map(|view| &view.shard).chain(&lineage.bases).map(|shard| shard.id);
        shards.chain(self.recipe.lineage().follows_clock.then_some(CLOCK)).collect()
    }

    pub fn fed_inputs(&self) -> impl Iterator<Item = (CollectionId, &Arc<Collection>)> {
        self.feeds.iter().filter_map(|feed| match feed.input {
            Input::Collection(id) => Some((id, &feed.source)),
            Input::Sums(_) | Input::Passed(..) | Input::Stored(_) => None,
        })
    }

    /// How far it has read an input.
    pub fn position(&self, input: CollectionId) -> Time {
        self.feeds
            .iter()
            .find(|feed| feed.input == Input::Collection(input))
            .map_or(0, Feed::position)
    }

    /// Uncommitted rows must not be able to keep it busy for good.
    pub fn takes_trials(&self) -> bool {
        self.always_ends && self.is_settled() && self.recipe.until.is_none()
    }

    pub fn next_trial(&self) -> Trial {
        Trial { upper: self.fed, number: self.trials }
    }

    pub fn end_trial(&mut self, trial: Trial, outbox: &mut Outbox) {
        self.trials = trial.number + 1;
        outbox.workers.broadcast(&Command::Order(self.run, Order::Advance(self.next_trial())));
    }

    /// Whether it is running, and has gone no further than the time of `job`.
    pub fn can_take(&self, job: &Job) -> bool {
        self.is_settled() && self.fed <= job.as_of
    }

    /// Does `job` from its time on, which has the same plan.
    pub fn take_over(&mut self, Job { recipe, as_of, .. }: Job, outbox: &Outbox) {
        if !recipe.views().is_empty() {
            let own = self.recipe.views().iter().map(|own| Arc::clone(&own.shard)).collect();
            self.handover = Some(Handover::new(as_of, own, &recipe, &outbox.mailbox));
            recipe.for_own_views(|view| view.set_home(&outbox.mailbox));
        }
        self.recipe = recipe;
    }

    /// For a dataflow whose workers are gone. Only a view needs its inputs' history to go on.
    pub fn release_index(&mut self) {
        if let Sink::Index(holds) = &mut self.sink {
            holds.clear();
        }
    }

    /// For each operator of the plan, the rows that it would have yielded but for the pushdowns.
    pub fn filtered_out(&self) -> Vec<Measures> {
        let measures = |operator: &Plan| {
            let feed_of = |read: &Plan| {
                let Plan::Get(id) = read else { return None };
                self.feeds.iter().find(|feed| feed.input == Input::Collection(*id))
            };
            let rows = match operator {
                Plan::Mfp { input, .. } => feed_of(input).map(|feed| feed.summed),
                other => feed_of(other).map(|feed| feed.filtered_out),
            };
            Measures { rows: rows.filter(|rows| *rows != 0), ..Measures::default() }
        };
        self.recipe.plan.operators().into_iter().map(measures).collect()
    }

    /// The output is complete before this time.
    pub fn upper(&self) -> Time {
        self.progress().upper
    }

    pub fn progress(&self) -> Trial {
        self.progress.iter().copied().min().unwrap_or_default()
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

    /// Makes it complete `time` before that is published. False if it cannot, as for an input that
    /// is a view, which takes itself for unchanged until then.
    pub fn run_ahead(&mut self, time: Time) -> bool {
        let can = self.is_built()
            && self.imports.is_empty()
            && self.handover.is_none()
            && self.recipe.until.is_none()
            && self.recipe.inputs.values().all(|input| !input.shard.is_view());
        if can {
            self.previewed = time;
            self.raise_target(time + 1);
        }
        can
    }

    /// Lets readers see its output up to `now`. Returns whether it has, or will have, later output.
    pub fn show_output(&mut self, now: Time) -> Result<bool> {
        let upper = self.upper().min(now + 1);
        if let (Sink::Views(writers), None) = (&mut self.sink, &self.spilling) {
            writers.iter_mut().try_for_each(|writer| writer.advance(upper))?;
        }
        self.recipe.views().iter().for_each(|view| view.tell_followers());
        Ok(self.previewed > now)
    }

    pub fn is_built(&self) -> bool {
        self.upper() > self.first_time
    }

    pub fn is_behind(&self) -> bool {
        self.owed.is_some() || self.handover.is_some()
    }

    pub fn footprint(&self) -> Footprint {
        self.footprints.iter().copied().sum()
    }

    /// Whether it maintains a view or an index of the catalog.
    pub fn is_of_an_object(&self) -> bool {
        self.recipe.name.is_some() && self.recipe.until.is_none() && !self.is_dropped
    }

    pub fn is_light(&self) -> bool {
        self.is_built() && !self.has_taken_room
    }

    pub fn is_settled(&self) -> bool {
        self.is_built() && self.handover.is_none()
    }

    /// As of the last time that it has been fed. It lacks what the workers will say.
    pub fn state_to_save(&self, workers: usize) -> SavedState {
        let input = |id: &CollectionId| {
            let feed = self.feeds.iter().find(|feed| feed.input == Input::Collection(*id));
            let (filtered_out, summed) = feed.map_or((0, 0), |it| (it.filtered_out, it.summed));
            SavedInput { id: *id, view_upper: 0, filtered_out, summed }
        };
        SavedState {
            object: self.recipe.id,
            revision: self.recipe.revision,
            identity: self.description.identity(workers),
            name: self.state_name(),
            time: self.fed - 1,
            since: self.since,
            imports: self
                .description
                .imports
                .iter()
                .map(|it| (it.collection, it.key.clone()))
                .collect(),
            inputs: self.recipe.inputs.keys().map(input).collect(),
            roots: Vec::new(),
        }
    }

    pub fn state_name(&self) -> StateName {
        self.description.state
    }

    pub fn status(&self, saved_at: Option<Time>) -> DataflowStatus {
        let sum = |at: usize| self.feeds.iter().map(|feed| feed.progress()[at]).sum::<u64>() as f64;
        DataflowStatus {
            id: self.recipe.id,
            is_built: self.is_built(),
            lag: self.owed.map(|(_, since)| since.elapsed()).unwrap_or_default(),
            footprint: self.footprint(),
            progress: if self.is_built() { 1.0 } else { (sum(0) / sum(1).max(1.0)).min(0.99) },
            saved_at,
            error: None,
        }
    }

    /// Sends one chunk of each input that is furthest behind, and advances if that completes a time.
    /// It stops at `pause`.
    pub fn feed(
        &mut self,
        [now, pause]: [Time; 2],
        sieves: &Sieves,
        outbox: &mut Outbox,
    ) -> Result<Turn> {
        let bound = self.handover.as_ref().map_or(Time::MAX, |handover| handover.time + 1);
        if self.upper() >= bound && self.spilling.is_none() {
            return self.hand_over();
        }
        let bound = bound.min(pause).min(self.recipe.until.unwrap_or(Time::MAX));
        // A later commit that it cannot bear must not cost it its first time too.
        let bound = if self.is_built() { bound } else { bound.min(self.first_time + 1) };
        let limits = self.feeds.iter().map(|feed| feed.limit(now.max(self.previewed)));
        let to = limits.fold(self.target.min(bound), Time::min);
        if to <= self.fed || self.open_advances.len() >= MAX_OPEN_ADVANCES {
            return Ok(Turn::Done);
        }
        let in_flight = outbox.chunks_in_flight;
        for feed in self.feeds.iter_mut().filter(|feed| feed.position() <= self.fed) {
            if let Input::Collection(id) = feed.input {
                feed.skip_to(sieves.next_of_interest(
                    self.run,
                    (id, feed.source.shard.id),
                    feed.position(),
                ));
            }
            feed.step((self.run, &self.recipe.plan), to, outbox)?;
        }
        self.has_taken_room = outbox.chunks_in_flight > in_flight;
        self.feeds.retain(|feed| !feed.is_spent());
        let reached = self.feeds.iter().map(Feed::position).fold(to, Time::min);
        let is_idle = self.is_built() && self.progress() >= self.next_trial();
        if reached > self.fed
            && self.is_inert
            && is_idle
            && self.feeds.iter().all(|it| it.sent_upper <= self.fed)
        {
            // The workers have nothing to do, and need not hear of it.
            (self.fed, self.trials) = (reached, 0);
            self.heard = vec![self.next_trial(); self.heard.len()];
            self.store_output(now, outbox)?;
        } else if reached > self.fed {
            (self.fed, self.trials) = (reached, 0);
            self.open_advances.push_back(reached);
            outbox.workers.broadcast(&Command::Order(self.run, Order::Advance(self.next_trial())));
            if let (true, Sink::Index(holds)) = (self.is_built(), &mut self.sink) {
                holds.iter_mut().for_each(|hold| hold.advance(reached - 1));
            }
        }
        let mut hindmost = self.feeds.iter().filter(|feed| feed.position() <= self.fed);
        Ok(match reached < to {
            true if hindmost.all(|feed| feed.is_waiting(outbox)) => Turn::Paused,
            true => Turn::More,
            false => Turn::Done,
        })
    }

    fn hand_over(&mut self) -> Result<Turn> {
        if self.recipe.views().iter().any(|view| view.is_switching()) {
            return Ok(Turn::Done);
        }
        let is_done = self.handover.as_mut().map_or(Ok(false), |it| it.step(&self.recipe))?;
        if let Some(handover) = self.handover.take_if(|_| is_done) {
            self.sink = Sink::Views(handover.finish()?);
            self.recipe.set_status(&Status::Running);
        }
        Ok(Turn::More)
    }

    pub fn take_scanned(&mut self, scanned: Scanned, outbox: &mut Outbox) -> Result<()> {
        let feed = self.feeds.iter_mut().find(|feed| feed.input == scanned.task.input);
        feed.map_or(Ok(()), |feed| feed.take(scanned, outbox))?;
        self.feeds.retain(|feed| !feed.is_spent());
        Ok(())
    }
}
