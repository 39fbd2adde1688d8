//! Decides which dataflows to advance, and relays between the shards and the workers.

mod retirement;
mod saving;
mod suspension;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, select};
use freshet_compute::Workers;
use freshet_compute::protocol::{Command, DataflowId, Order, Response};
use freshet_repr::{Error, ObjectId, Result, ShardId, Time, error};

pub use self::saving::Saves;
use super::analysis::Analyses;
use super::budget::{Budget, out_of_memory};
use super::dataflow::{Dataflow, Turn};
use super::feed::Outbox;
use super::graph::Graph;
use super::job::{Job, Recipe, resume};
use super::pace::Pace;
use super::peek::Peeks;
use super::saved::SavedStates;
use super::site::{ConnectedWorkers, Supervisor};
use super::status::{ClusterStatus, DataflowStatus};
use super::trials::Trials;
use super::{CLOCK, Mailbox, Message};
use crate::collection::Status;

/// How often dataflows that are at work are measured.
const UPKEEP_PERIOD: Duration = Duration::from_millis(100);
/// An index keeps its history for one to two such periods, so that recent snapshots can read it.
const COMPACTION_PERIOD: Duration = Duration::from_millis(500);
/// How many sifted dataflows catch up in each period of upkeep.
const SWEPT_DATAFLOWS: usize = 64;
/// A trial may wait for a time that no commit tells of.
const TRIAL_PATIENCE: Duration = Duration::from_millis(1);

pub struct Controller {
    outbox: Outbox,
    responses: Receiver<Response>,
    supervisor: Supervisor,
    now: Time,
    /// The dataflows that have been fed commits which were not durable, and are yet to show them.
    ahead: BTreeSet<DataflowId>,
    follows_clock: Arc<AtomicBool>,
    graph: Graph,
    /// Dataflows that may be able to advance. They take turns in the order of their ids.
    runnable: BTreeSet<DataflowId>,
    last_turn: DataflowId,
    pace: Pace,
    /// Indexes with history to give up, each with the time to compact to next.
    compactions: BTreeMap<DataflowId, Time>,
    next_compaction: Instant,
    next_upkeep: Instant,
    budget: Budget,
    saves: Saves,
    /// The footprints that were asked for and have not come.
    open_measurements: usize,
    peeks: Peeks,
    analyses: Analyses,
    trials: Trials,
    /// The dataflows that run on only for a switch.
    retired: BTreeSet<ObjectId>,
    is_closing: bool,
}

impl Controller {
    pub fn new(
        mailbox: Mailbox,
        budget: Budget,
        (saves, saved): (Saves, SavedStates),
        follows_clock: Arc<AtomicBool>,
    ) -> Controller {
        let mut graph = Graph::default();
        graph.saved = saved;
        Controller {
            outbox: Outbox::new(mailbox),
            responses: crossbeam_channel::never(),
            supervisor: Supervisor::default(),
            now: 0,
            ahead: BTreeSet::new(),
            follows_clock,
            graph,
            runnable: BTreeSet::new(),
            last_turn: DataflowId(0),
            pace: Pace::new(),
            compactions: BTreeMap::new(),
            next_compaction: Instant::now(),
            next_upkeep: Instant::now(),
            budget,
            saves,
            open_measurements: 0,
            peeks: Peeks::default(),
            analyses: Analyses::default(),
            trials: Trials::default(),
            retired: BTreeSet::new(),
            is_closing: false,
        }
    }

    pub fn run(mut self, bell: &Receiver<()>) {
        loop {
            self.wait(bell);
            // A fixed number, so that a flood of output cannot keep the mail waiting.
            for _ in 0..8 {
                let Ok(response) = self.responses.try_recv() else { break };
                self.take_response(response);
            }
            let has_upkeep = Instant::now() >= self.next_upkeep;
            if has_upkeep {
                self.next_upkeep = Instant::now() + UPKEEP_PERIOD;
                self.compact();
                self.enforce_budget();
                let swept = self.graph.sieves.sweep(SWEPT_DATAFLOWS);
                self.demand(swept, self.now);
            }
            if !self.take_mail() {
                break;
            }
            self.review_retired();
            if self.is_closing && self.retired.is_empty() {
                break;
            }
            self.reconnect();
            let follows_clock = self.graph.readers_of(CLOCK).next().is_some();
            self.follows_clock.store(follows_clock, Ordering::Relaxed);
            self.runnable.append(&mut self.pace.wake());
            self.runnable.extend(self.trials.gathering());
            self.feed();
            if has_upkeep {
                self.tend_saves();
            }

            self.runnable.extend(self.trials.launch(&mut self.graph, &mut self.outbox));
            self.outbox.workers.flush();
        }
        match self.is_closing {
            true => _ = std::fs::remove_dir_all(&self.saves.folder),
            false => self.save_before_stopping(bell),
        }
        self.outbox.mailbox.close();
        let stopped = Status::Stopped(super::dropped());
        self.graph.clear().iter().for_each(|dataflow| dataflow.recipe.set_status(&stopped));
    }

    fn wait(&mut self, bell: &Receiver<()>) {
        let has_upkeep = !self.compactions.is_empty()
            || !self.budget.is_idle()
            || !self.saves.is_idle()
            || !self.retired.is_empty()
            || !self.graph.sieves.are_swept();
        let census = self.budget.next_census.map(|at| at.max(self.next_upkeep));
        let upkeep = has_upkeep.then_some(self.next_upkeep).or(census);
        let trial = self.trials.gathering().next().map(|_| Instant::now() + TRIAL_PATIENCE);
        let alarms = [self.pace.next_wake(), upkeep, trial, self.supervisor.next_attempt];
        let timeout = match alarms.into_iter().flatten().min() {
            _ if self.next_to_feed().is_some() => return,
            Some(alarm) => alarm.saturating_duration_since(Instant::now()),
            None => Duration::MAX,
        };
        self.outbox.mailbox.set_pace(&self.pace);
        select! {
            recv(bell) -> _ => {}
            recv(self.responses) -> response => {
                self.take_response(response.unwrap_or(Response::Crashed(None)));
            }
            default(timeout) => {}
        }
    }

    /// False once it is time to stop.
    fn take_mail(&mut self) -> bool {
        let mail = self.outbox.mailbox.take();
        let clock = (std::mem::replace(&mut self.now, mail.now) < mail.now).then_some(CLOCK);
        if !mail.changed.is_empty() {
            self.pace.note_commits();
        }
        let changed = mail.changed.into_iter().chain(clock);
        let concerned =
            changed.flat_map(|shard| self.graph.concerned_by(shard, self.now)).collect();
        self.demand(concerned, self.now);
        if clock.is_some() {
            self.show_output();
        }
        // The last saves wait for what may come after the message to stop.
        let mut goes_on = true;
        mail.messages.into_iter().for_each(|message| goes_on &= self.obey(message));
        mail.moved.into_iter().filter(|_| goes_on).for_each(|view| self.follow(view));
        if let Some((time, tables)) = mail.preview.filter(|(time, _)| *time > self.now) {
            self.run_ahead(time, &tables);
        }
        goes_on
    }

    /// Lets the hurried readers of `tables` go on to `time`, which is not published yet.
    fn run_ahead(&mut self, time: Time, tables: &[ShardId]) {
        let readers = tables.iter().flat_map(|table| self.graph.readers_of(*table));
        for run in Vec::from_iter(readers.filter(|run| self.pace.is_hurried(*run))) {
            if self.graph.dataflows.get_mut(&run).is_some_and(|it| it.run_ahead(time)) {
                self.ahead.insert(run);
                self.runnable.insert(run);
                self.budget.unmeasured.insert(run);
            }
        }
    }

    fn show_output(&mut self) {
        let now = self.now;
        for run in std::mem::take(&mut self.ahead) {
            let is_still_ahead = self.update(run, |dataflow, _| dataflow.show_output(now));
            self.ahead.extend((is_still_ahead == Some(true)).then_some(run));
        }
    }

    fn obey(&mut self, message: Message) -> bool {
        let workers = &mut self.outbox.workers;
        match message {
            Message::Start(job) => self.start(job, 0),
            Message::HandOver { from, job } => self.hand_over(from, job),
            Message::Drop(id) => self.drop_object(id),
            Message::Redefined => self.find_sources_again(),
            Message::Hurry(view) => self.hurry(self.graph.writers_of(view)),
            Message::CatchUp(view) => self.demand(self.graph.writers_of(view), self.now),
            Message::Try(request) => {
                let request = Some(request).filter(|_| workers.are_present());
                if let Some((runs, time)) =
                    request.and_then(|it| self.trials.add(it, &self.graph, self.now))
                {
                    self.hurry(runs.clone());
                    self.demand(runs, time);
                }
            }
            Message::Peek(request) => {
                let index = self.graph.of_object(request.index);
                let behind = index.filter(|index| index.is_behind()).map(|index| index.run);
                self.peeks.start(index, request, workers);
                self.hurry(behind);
            }
            Message::NextPage(peek, worker) => self.peeks.go_on(peek, worker, workers),
            Message::EndPeek(peek) => self.peeks.end(peek, workers),
            Message::Analyze(request) => {
                if let Some(dataflow) = self.graph.of_object(request.object) {
                    self.analyses.start(dataflow, request, workers);
                }
            }
            Message::Status(answer) => drop(answer.try_send(self.status())),
            Message::Configure(site) => {
                if self.supervisor.move_to(site) {
                    self.detach();
                    self.reconnect();
                }
            }
            Message::Arrived(arrival) => {
                if let Some(workers) = self.supervisor.receive(arrival) {
                    self.attach(workers);
                }
            }
            Message::Scanned(scanned) => {
                self.outbox.scan_ended();
                let run = scanned.task.run;
                self.update(run, |dataflow, outbox| dataflow.take_scanned(scanned, outbox));
                self.runnable.insert(run);
            }
            Message::Spilled(run, outcome) => {
                let now = self.now;
                self.take_progress(run, |it, outbox| {
                    outcome.and_then(|()| it.take_spilled(now, outbox))
                });
            }
            Message::Close => self.is_closing = true,
            Message::Stop => return false,
        }
        true
    }

    fn reconnect(&mut self) {
        if let Some(workers) = self.supervisor.try_again(&self.outbox.mailbox, &self.saves.folder) {
            self.attach(workers);
        }
    }

    /// The dataflows stay on record, and their views keep the history that they need to go on.
    fn detach(&mut self) {
        self.outbox.set_workers(Workers::default());
        self.responses = crossbeam_channel::never();
        (self.peeks, self.analyses, self.trials, self.open_measurements) = Default::default();
        self.compactions.clear();
        self.saves.abandon();
        self.graph.dataflows.values_mut().for_each(Dataflow::release_index);
    }

    /// Builds every dataflow again, on new workers.
    fn attach(&mut self, (workers, responses): ConnectedWorkers) {
        self.outbox.set_workers(workers);
        (self.responses, self.saves.has_leftovers) = (responses, true);
        self.outbox.workers.broadcast(&Command::Budget(self.budget.limit(&self.outbox.workers)));
        let recipes = self.graph.clear().into_iter().map(|dataflow| dataflow.recipe);
        for (recipe, job) in resume(recipes.collect(), &self.graph.saved, self.now) {
            self.try_start(recipe, job, 0);
        }
    }

    fn hand_over(&mut self, from: ObjectId, job: Job) {
        let running = self.graph.of_object(from).filter(|dataflow| dataflow.can_take(&job));
        let Some(run) = running.map(|dataflow| dataflow.run) else {
            self.drop_object(from);
            return self.start(job, 0);
        };
        self.graph.revise(run, |dataflow| dataflow.take_over(job, &self.outbox));
        self.demand(vec![run], self.now);
        self.hurry([run]);
    }

    fn find_sources_again(&mut self) {
        let is_affected =
            |dataflow: &&Dataflow| dataflow.recipe.lineage().redefined_at >= dataflow.since;
        let runs: Vec<_> =
            self.graph.dataflows.values().filter(is_affected).map(|it| it.run).collect();
        runs.iter().for_each(|run| self.graph.revise(*run, |_| {}));
        self.demand(runs, self.now);
    }

    /// Lets the readers of a view, and its next writer, go on. Stops the readers if it has stopped.
    fn follow(&mut self, view: ShardId) {
        self.runnable.extend(self.graph.writers_of(view));
        let readers: Vec<_> = self.graph.readers_of(view).collect();
        self.runnable.extend(&readers);
        let reader = readers.first().and_then(|run| self.graph.dataflows.get(run));
        let mut inputs = reader.into_iter().flat_map(|reader| reader.recipe.inputs.values());
        if let Some(Err(cause)) =
            inputs.find(|it| it.shard.id == view).map(|it| it.check_maintained())
        {
            self.suspend(readers, &cause);
        }
    }

    /// Makes the dataflows, and those that they import from, complete `time`.
    fn demand(&mut self, mut runs: Vec<DataflowId>, time: Time) {
        while let Some(run) = runs.pop() {
            if let Some(dataflow) = self.graph.dataflows.get_mut(&run)
                && dataflow.raise_target(time + 1)
            {
                self.runnable.insert(run);
                self.budget.unmeasured.insert(run);
                runs.extend(&dataflow.imports);
                let inputs = dataflow.recipe.inputs.values();
                inputs.filter(|input| !input.is_readable(time)).for_each(|view| view.catch_up());
            }
        }
    }

    /// Lets a dataflow, and all that it reads from, advance without pauses for a while.
    fn hurry(&mut self, runs: impl IntoIterator<Item = DataflowId>) {
        let (mut pending, mut seen) = (Vec::from_iter(runs), BTreeSet::new());
        while let Some(run) = pending.pop() {
            let Some(dataflow) = self.graph.dataflows.get(&run).filter(|_| seen.insert(run)) else {
                continue;
            };
            self.runnable.extend(self.pace.hurry(run).then_some(run));
            pending.extend(&dataflow.imports);
            for input in dataflow.recipe.inputs.values() {
                match &self.graph.writers_of(input.shard.id)[..] {
                    [] => input.hurry(),
                    writers => pending.extend(writers),
                }
            }
        }
    }

    fn try_start(&mut self, recipe: Recipe, job: Result<Job>, strikes: u32) {
        match job {
            Ok(job) => self.start(job, strikes),
            Err(cause) => self.set_aside(recipe, cause, strikes + 1, self.now),
        }
    }

    fn start(&mut self, job: Job, strikes: u32) {
        if job.recipe.on_demand().is_some() {
            return self.graph.on_demand.insert(job.recipe);
        }
        let stopped_input =
            job.recipe.inputs.values().find_map(|input| input.check_maintained().err());
        if let Some(cause) = stopped_input {
            return self.set_aside(job.recipe, cause, strikes, job.as_of);
        }
        let (time, has_workers) = (self.now.max(job.as_of), self.outbox.workers.are_present());
        self.retired.extend(job.recipe.until.map(|_| job.recipe.id));
        let dataflow = self.graph.start(job, &mut self.outbox);
        dataflow.strikes = strikes;
        if !has_workers {
            dataflow.release_index();
        }
        let run = dataflow.run;
        self.demand(vec![run], time);
    }

    /// The small changes of a view that is being read need no room, which a build may have taken.
    fn next_to_feed(&self) -> Option<DataflowId> {
        if self.outbox.has_room() {
            let later = self.runnable.range(DataflowId(self.last_turn.0 + 1)..).next();
            return later.or(self.runnable.first()).copied();
        }
        let is_light = |run: &DataflowId| {
            self.runnable.contains(run)
                && self.graph.dataflows.get(run).is_some_and(Dataflow::is_light)
        };
        self.pace.hurried().filter(|_| self.outbox.workers.are_present()).find(is_light)
    }

    /// Gives each runnable dataflow one turn, as far as the workers have room.
    fn feed(&mut self) {
        for _ in 0..self.runnable.len() {
            let Some(run) = self.next_to_feed() else { return };
            self.last_turn = run;
            if !self.pace.admits(run) {
                self.runnable.remove(&run);
                continue;
            }
            let (Graph { dataflows, sieves, .. }, times) =
                (&mut self.graph, [self.now, self.trials.bound(run)]);
            let turn = dataflows.get_mut(&run).map(|it| it.feed(times, sieves, &mut self.outbox));
            if !matches!(turn, Some(Ok(Turn::More))) {
                self.runnable.remove(&run);
            }
            if matches!(turn, Some(Ok(Turn::Done))) {
                self.pace.end_turn(run);
                self.saves.note_progress(run);
            }
            if let Some(Err(error)) = turn {
                self.suspend(vec![run], &error);
            }
        }
    }

    fn take_response(&mut self, response: Response) {
        match response {
            Response::InputTaken(bytes) => self.outbox.input_taken(bytes),
            Response::Exhausted(run, limit) => self.suspend(vec![run], &out_of_memory(limit)),
            Response::Output { dataflow: run, part, updates } => {
                self.update(run, |dataflow, outbox| dataflow.take_output(part, updates, outbox));
            }
            Response::Tried { dataflow: run, trial, part, updates } => {
                self.trials.take_effect((run, trial), part, updates);
            }
            Response::Upper { dataflow: run, worker, next } => {
                let now = self.now;
                self.take_progress(run, |it, outbox| it.take_progress(worker, next, now, outbox));
            }
            Response::Saved { dataflow: run, worker, part } => self.take_saved(run, worker, part),
            Response::Damaged(run) => {
                self.suspend(
                    vec![run],
                    &error!(DATA_CORRUPTED, "the state of a dataflow is damaged on disk"),
                );
            }
            Response::DiskFull => self.relieve_disk(|footprint| footprint.bytes),
            Response::Footprint { dataflow: run, worker, footprint } => {
                self.open_measurements -= 1;
                self.graph.dataflows.entry(run).and_modify(|it| it.footprints[worker] = footprint);
            }
            Response::Page { peek, worker, page } => {
                self.peeks.relay(peek, worker, page, &mut self.outbox.workers)
            }
            Response::Measures(request, measures) => self.analyses.add(request, measures),
            // The other dataflows are built again on new workers, and their readers only wait.
            Response::Crashed(culprit) => {
                let cause = Error::internal("a worker has crashed");
                let all = self.graph.dataflows.keys().copied();
                self.suspend(
                    all.filter(|run| culprit.is_none_or(|it| it == *run)).collect(),
                    &cause,
                );
                self.take_response(Response::Lost(cause.to_string()));
            }
            Response::Lost(cause) => {
                self.detach();
                self.supervisor.fail(cause);
            }
        }
    }

    /// `take` says whether the dataflow has advanced.
    fn take_progress(
        &mut self,
        run: DataflowId,
        take: impl FnOnce(&mut Dataflow, &mut Outbox) -> Result<bool>,
    ) {
        let has_advanced = self.update(run, take);
        let Some(dataflow) = self.graph.dataflows.get(&run) else { return };
        self.trials.finish(dataflow);
        if has_advanced == Some(true) {
            self.runnable.insert(run);
            if dataflow.recipe.views().is_empty() {
                self.compactions.entry(run).or_insert(dataflow.since);
            }
        }
    }

    /// Applies `change` to a dataflow that still runs, and suspends it if that fails.
    fn update<T>(
        &mut self,
        run: DataflowId,
        change: impl FnOnce(&mut Dataflow, &mut Outbox) -> Result<T>,
    ) -> Option<T> {
        let outcome = change(self.graph.dataflows.get_mut(&run)?, &mut self.outbox);
        outcome.inspect_err(|error| self.suspend(vec![run], error)).ok()
    }

    fn compact(&mut self) {
        if Instant::now() < self.next_compaction {
            return;
        }
        self.next_compaction = Instant::now() + COMPACTION_PERIOD;
        let needed = if self.compactions.is_empty() {
            BTreeMap::new()
        } else {
            self.times_needed_by_saves()
        };
        self.compactions.retain(|run, since| {
            let Some(index) = self.graph.dataflows.get_mut(run) else { return false };
            let needed = needed.get(run).copied().unwrap_or(Time::MAX);
            *since = needed.min(*since);
            if *since > index.since {
                index.since = *since;
                self.outbox
                    .workers
                    .broadcast(&Command::Order(*run, Order::Compact { since: *since }));
            }
            *since = needed.min(index.upper() - 1);
            *since > index.since
        });
    }

    fn status(&self) -> ClusterStatus {
        let suspended = self.budget.suspended.values().map(|suspended| DataflowStatus {
            lag: suspended.since.elapsed(),
            error: Some(suspended.cause.clone()),
            ..DataflowStatus::without_state(suspended.recipe.id, false)
        });
        let workers = &self.outbox.workers;
        let running = self
            .graph
            .dataflows
            .values()
            .map(|it| it.status(self.graph.saved.0.get(&it.recipe.id).map(|it| it.state.time)));
        let running = running
            .map(|it| DataflowStatus { is_built: it.is_built && workers.are_present(), ..it });
        let resting = self.graph.on_demand.ids().filter(|id| self.graph.of_object(*id).is_none());
        let resting = resting.map(|id| DataflowStatus::without_state(id, true));
        ClusterStatus {
            workers: workers.are_present().then(|| workers.count()),
            trouble: self.supervisor.outage.clone().or_else(|| workers.silence()),
            memory: workers.memory().iter().map(|memory| memory.resident).collect(),
            dataflows: running.chain(suspended).chain(resting).collect(),
        }
    }
}
