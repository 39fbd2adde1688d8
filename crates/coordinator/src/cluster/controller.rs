//! Decides which dataflows to advance, and relays between the shards and the workers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, select};
use freshet_compute::Workers;
use freshet_compute::protocol::{Command, DataflowId, Footprint, Response};
use freshet_repr::{Error, Result, Time};
use parking_lot::Mutex;

use super::budget::{Budget, Suspended};
use super::dataflow::{Dataflow, Turn};
use super::feed::Outbox;
use super::graph::Graph;
use super::job::{Job, Recipe};
use super::pace::Pace;
use super::peek::Peeks;
use super::status::DataflowStatus;
use super::{CLOCK, Mail, Message};
use crate::collection::Status;

/// How often dataflows that are at work are measured.
const UPKEEP_PERIOD: Duration = Duration::from_millis(100);
/// An index keeps its history for one to two such periods, so that recent snapshots can read it.
const COMPACTION_PERIOD: Duration = Duration::from_millis(500);

pub struct Controller {
    outbox: Outbox,
    now: Time,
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
    /// The footprints that were asked for and have not come.
    open_measurements: usize,
    peeks: Peeks,
    /// Why the workers are gone, if they are.
    crash: Option<Error>,
}

impl Controller {
    pub fn new(workers: Workers, budget: Budget, follows_clock: Arc<AtomicBool>) -> Controller {
        Controller {
            outbox: Outbox::new(workers),
            now: 0,
            follows_clock,
            graph: Graph::default(),
            runnable: BTreeSet::new(),
            last_turn: DataflowId(0),
            pace: Pace::new(),
            compactions: BTreeMap::new(),
            next_compaction: Instant::now(),
            next_upkeep: Instant::now(),
            budget,
            open_measurements: 0,
            peeks: Peeks::default(),
            crash: None,
        }
    }

    pub fn run(mut self, mail: &Mutex<Mail>, bell: &Receiver<()>, responses: &Receiver<Response>) {
        let mut responses = responses.clone();
        loop {
            let has_upkeep = !self.compactions.is_empty() || !self.budget.is_idle();
            let alarm =
                self.pace.next_wake().into_iter().chain(has_upkeep.then_some(self.next_upkeep));
            let timeout = match alarm.min() {
                _ if self.can_feed() => Duration::ZERO,
                Some(alarm) => alarm.saturating_duration_since(Instant::now()),
                None => Duration::MAX,
            };
            mail.lock().is_dozing = self.pace.is_dozing();
            select! {
                recv(bell) -> _ => {}
                recv(responses) -> response => match response {
                    Ok(response) => self.take_response(response),
                    Err(_) => responses = crossbeam_channel::never(),
                },
                default(timeout) => {}
            }
            // A fixed number, so that a flood of output cannot keep the mail waiting.
            responses.try_iter().take(8).for_each(|response| self.take_response(response));
            if Instant::now() >= self.next_upkeep {
                self.next_upkeep = Instant::now() + UPKEEP_PERIOD;
                self.compact();
                self.enforce_budget();
            }
            if !self.take_mail(mail) {
                return;
            }
            let follows_clock = self.graph.readers_of(CLOCK).next().is_some();
            self.follows_clock.store(follows_clock, Ordering::Relaxed);
            self.runnable.append(&mut self.pace.wake());
            self.feed();
            self.outbox.workers.flush();
        }
    }

    /// False once it is time to stop.
    fn take_mail(&mut self, mail: &Mutex<Mail>) -> bool {
        let mut mail = mail.lock();
        mail.is_dozing = false;
        let clock = (std::mem::replace(&mut self.now, mail.now) < mail.now).then_some(CLOCK);
        let (changed, messages) =
            (std::mem::take(&mut mail.changed), std::mem::take(&mut mail.messages));
        drop(mail);
        let changed = changed.into_iter().chain(clock);
        self.demand(changed.flat_map(|shard| self.graph.readers_of(shard)).collect(), self.now);
        for message in messages {
            let workers = &mut self.outbox.workers;
            match message {
                Message::Start(job) => self.start(job, 0),
                Message::Drop(id) => {
                    self.graph.drop_object(id, &mut self.outbox);
                    self.budget.suspended.remove(&id);
                }
                Message::Hurry(view) => self.hurry(self.graph.writer_of(view)),
                Message::Peek(request) => {
                    let index = self.graph.of_object(request.index);
                    let behind = index.filter(|index| index.is_behind()).map(|index| index.run);
                    self.peeks.start(index, request, workers);
                    self.hurry(behind);
                }
                Message::NextPage(peek, worker) => workers.send(worker, Command::NextPage(peek)),
                Message::EndPeek(peek) => self.peeks.end(peek, workers),
                Message::Status(answer) => drop(answer.try_send(self.status())),
                Message::Stop => return false,
            }
        }
        true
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
            }
        }
    }

    /// Lets a dataflow, and all that it reads from, advance without pauses for a while.
    fn hurry(&mut self, run: Option<DataflowId>) {
        let (mut pending, mut seen) = (Vec::from_iter(run), BTreeSet::new());
        while let Some(run) = pending.pop() {
            let Some(dataflow) = self.graph.dataflows.get(&run).filter(|_| seen.insert(run)) else {
                continue;
            };
            self.runnable.extend(self.pace.hurry(run).then_some(run));
            let writers = dataflow.sources.iter().filter_map(|it| self.graph.writer_of(*it));
            pending.extend(writers.chain(dataflow.imports.iter().copied()));
        }
    }

    fn start(&mut self, job: Job, strikes: u32) {
        let stopped_input =
            job.recipe.inputs.values().find_map(|input| input.check_maintained().err());
        if let Some(cause) = self.crash.clone().or(stopped_input) {
            return self.set_aside(job.recipe, cause, strikes, job.as_of);
        }
        let time = self.now.max(job.as_of);
        let dataflow = self.graph.start(job, &mut self.outbox);
        dataflow.strikes = strikes;
        let run = dataflow.run;
        self.demand(vec![run], time);
    }

    fn can_feed(&self) -> bool {
        !self.runnable.is_empty() && self.outbox.has_room()
    }

    /// Gives each runnable dataflow one turn, as far as the workers have room.
    fn feed(&mut self) {
        for _ in 0..self.runnable.len() {
            let later = self.runnable.range(DataflowId(self.last_turn.0 + 1)..).next();
            let Some(run) = later.or(self.runnable.first()).copied().filter(|_| self.can_feed())
            else {
                return;
            };
            self.last_turn = run;
            if !self.pace.admits(run) {
                self.runnable.remove(&run);
                continue;
            }
            let turn =
                self.graph.dataflows.get_mut(&run).map(|it| it.feed(self.now, &mut self.outbox));
            if !matches!(turn, Some(Ok(Turn::More))) {
                self.runnable.remove(&run);
                self.pace.end_turn(run);
            }
            if let Some(Err(error)) = turn {
                self.suspend(vec![run], &error);
            }
        }
    }

    fn take_response(&mut self, response: Response) {
        match response {
            Response::InputTaken => self.outbox.input_taken(),
            Response::Output { dataflow: run, part, updates } => {
                self.update(run, |dataflow| dataflow.take_output(part, updates));
            }
            Response::Upper { dataflow: run, worker, upper } => {
                if self.update(run, |dataflow| dataflow.take_upper(worker, upper)) == Some(true) {
                    self.runnable.insert(run);
                    let dataflow = &self.graph.dataflows[&run];
                    self.runnable.extend(self.graph.readers_of_views(dataflow));
                    if dataflow.recipe.views().is_empty() {
                        self.compactions.entry(run).or_insert(dataflow.since);
                    }
                }
            }
            Response::Footprint { dataflow: run, worker, footprint } => {
                self.open_measurements -= 1;
                self.graph.dataflows.entry(run).and_modify(|it| it.footprints[worker] = footprint);
            }
            Response::Page { peek, worker, page } => {
                self.peeks.relay(peek, worker, page, &mut self.outbox.workers)
            }
            Response::Crashed => {
                let cause =
                    Error::internal("a worker has crashed").with_hint("Restart the server.");
                self.crash = Some(cause.clone());
                self.suspend(self.graph.dataflows.keys().copied().collect(), &cause);
                self.peeks = Peeks::default();
            }
        }
    }

    /// Applies `change` to a dataflow that still runs, and suspends it if that fails.
    fn update<T>(
        &mut self,
        run: DataflowId,
        change: impl FnOnce(&mut Dataflow) -> Result<T>,
    ) -> Option<T> {
        let outcome = change(self.graph.dataflows.get_mut(&run)?);
        outcome.inspect_err(|error| self.suspend(vec![run], error)).ok()
    }

    fn compact(&mut self) {
        if Instant::now() < self.next_compaction {
            return;
        }
        self.next_compaction = Instant::now() + COMPACTION_PERIOD;
        self.compactions.retain(|run, since| {
            let Some(index) = self.graph.dataflows.get_mut(run) else { return false };
            if *since > index.since {
                index.since = *since;
                self.outbox.workers.broadcast(&Command::Compact { dataflow: *run, since: *since });
            }
            *since = index.upper() - 1;
            *since > index.since
        });
    }

    fn enforce_budget(&mut self) {
        if let Some((run, cause)) = self.budget.find_offender(&self.graph.dataflows) {
            self.suspend(vec![run], &cause);
        }
        if self.open_measurements == 0 {
            self.budget.unmeasured.retain(|run| {
                self.outbox.workers.broadcast(&Command::Measure(*run));
                self.open_measurements += self.outbox.workers.count();
                self.graph.dataflows.get(run).is_some_and(Dataflow::is_behind)
            });
        }
        for Suspended { recipe, strikes, .. } in self.budget.take_due(self.crash.is_none()) {
            match recipe.clone().start_at(self.now) {
                Ok(job) => self.start(job, strikes),
                Err(cause) => self.set_aside(recipe, cause, strikes + 1, self.now),
            }
        }
    }

    /// Ends the dataflows and their dependents. Their reads fail with `cause` until a later try.
    fn suspend(&mut self, runs: Vec<DataflowId>, cause: &Error) {
        for dataflow in self.graph.end_with_dependents(runs, &mut self.outbox) {
            tracing::warn!(object = dataflow.recipe.id.0, %cause, "a dataflow is suspended");
            let reached = dataflow.upper();
            self.set_aside(dataflow.recipe, cause.clone(), dataflow.strikes + 1, reached);
        }
    }

    fn set_aside(&mut self, recipe: Recipe, cause: Error, strikes: u32, reached: Time) {
        for view in recipe.views() {
            view.shard.release_inputs();
            view.set_status(Status::Stopped(cause.clone()));
        }
        self.budget.suspend(recipe, cause, strikes, reached);
    }

    fn status(&self) -> Vec<DataflowStatus> {
        let suspended = self.budget.suspended.values().map(|suspended| DataflowStatus {
            id: suspended.recipe.id,
            is_built: false,
            lag: suspended.since.elapsed(),
            footprint: Footprint::default(),
            error: Some(suspended.cause.clone()),
        });
        self.graph.dataflows.values().map(Dataflow::status).chain(suspended).collect()
    }
}
