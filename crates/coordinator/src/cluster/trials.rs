//! What a transaction's uncommitted changes would do to a view. They pass through its dataflow and out
//! again between two times, which costs as little as committing them would.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crossbeam_channel::Sender;
use freshet_compute::protocol::{Command, DataflowId, Order, Trial};
use freshet_repr::{CollectionId, Interrupt, Result, ShardId, Time, Update};

use super::Message;
use super::dataflow::Dataflow;
use super::feed::Outbox;
use super::graph::Graph;
use super::status::await_answer;
use crate::{Collection, Coordinator};

/// Beyond this many changes of the inputs, the view's other readers would wait too long.
pub const MAX_TRIED_UPDATES: usize = 20_000;
const MAX_EFFECT_BYTES: usize = 32 << 20;

/// The changes that one transaction has made beneath a view.
#[derive(Clone)]
pub struct Uncommitted {
    pub snapshot: Time,
    pub inputs: BTreeMap<CollectionId, Arc<[Update]>>,
    /// All tables that it has changed.
    pub tables: BTreeSet<ShardId>,
}

pub struct TrialRequest {
    view: Arc<Collection>,
    changes: Uncommitted,
    /// Dropping it refuses.
    answer: Sender<Answer>,
}

enum Answer {
    Effect(Vec<Update>),
    /// It can be asked again after the next time.
    NoMoments,
}

/// Its dataflows stop at `upper` until all have got there.
struct Gathering {
    request: TrialRequest,
    /// The view's, and all that it imports from.
    runs: Vec<DataflowId>,
    upper: Time,
}

struct Running {
    runs: Vec<DataflowId>,
    part: usize,
    effect: Vec<Update>,
    bytes: usize,
    /// `None` once the effect has grown too large.
    answer: Option<Sender<Answer>>,
}

#[derive(Default)]
pub struct Trials {
    gathering: Vec<Gathering>,
    running: BTreeMap<(DataflowId, Trial), Running>,
}

impl Coordinator {
    /// The updates that turn the view at the snapshot into what the transaction sees. `None` if
    /// its dataflow cannot tell.
    pub fn try_changes(
        &self,
        view: &Arc<Collection>,
        changes: Uncommitted,
        interrupt: &Interrupt,
    ) -> Result<Option<Vec<Update>>> {
        for _ in 0..2 {
            let (answer, answers) = crossbeam_channel::bounded(1);
            let request = TrialRequest { view: Arc::clone(view), changes: changes.clone(), answer };
            view.tell_home(Message::Try(request));
            match await_answer(&answers, interrupt)? {
                Some(Answer::Effect(updates)) => return Ok(Some(updates)),
                Some(Answer::NoMoments) => self.tick(std::time::Duration::ZERO)?,
                None => break,
            }
        }
        Ok(None)
    }
}

impl Trials {
    /// Returns the dataflows that must complete a time for it, and that time.
    pub fn add(
        &mut self,
        request: TrialRequest,
        graph: &Graph,
        now: Time,
    ) -> Option<(Vec<DataflowId>, Time)> {
        let [run] = graph.writers_of(request.view.shard.id)[..] else { return None };
        let (mut runs, mut upper, mut next) = (vec![run], request.changes.snapshot + 1, 0);
        while let Some(run) = runs.get(next) {
            let dataflow = graph.dataflows.get(run).filter(|it| it.takes_trials())?;
            let Trial { upper: fed, number } = dataflow.next_trial();
            upper = upper.max(if number < Trial::LIMIT { fed } else { fed.max(now + 1) });
            runs.extend(Vec::from_iter(
                dataflow.imports.iter().copied().filter(|it| !runs.contains(it)),
            ));
            next += 1;
        }
        self.gathering.push(Gathering { request, runs: runs.clone(), upper });
        Some((runs, upper - 1))
    }

    pub fn gathering(&self) -> impl Iterator<Item = DataflowId> {
        self.gathering.iter().flat_map(|it| &it.runs).copied()
    }

    /// The dataflow must not be fed past this.
    pub fn bound(&self, run: DataflowId) -> Time {
        let own = self.gathering.iter().filter(|it| it.runs.contains(&run));
        own.map(|it| it.upper).fold(Time::MAX, Time::min)
    }

    /// Whether it, or an arrangement that it imports, is busy with one.
    pub fn burden(&self, dataflow: &Dataflow) -> bool {
        let is_own = |run: &DataflowId| *run == dataflow.run || dataflow.imports.contains(run);
        self.running.values().any(|trial| trial.runs.iter().any(is_own))
    }

    /// Starts those that have gathered, and refuses those whose dataflows have ended. Returns the
    /// dataflows that they had stopped: nothing else would tell these to go on.
    pub fn launch(&mut self, graph: &mut Graph, outbox: &mut Outbox) -> Vec<DataflowId> {
        self.running.retain(|(run, _), _| graph.dataflows.contains_key(run));
        let mut released = Vec::new();
        for gathering in std::mem::take(&mut self.gathering) {
            let able = |run| graph.dataflows.get(run).filter(|it| it.takes_trials());
            let all = gathering.runs.iter().map(|run| able(run).map(Dataflow::next_trial));

            let all = all.collect::<Option<Vec<_>>>().unwrap_or_default();
            if all.iter().any(|next| next.upper < gathering.upper) {
                self.gathering.push(gathering);
                continue;
            }
            released.extend(&gathering.runs);
            match all.into_iter().max() {
                Some(trial) if trial.number < Trial::LIMIT => {
                    _ = self.start(gathering, trial, graph, outbox)
                }
                Some(_) => _ = gathering.request.answer.try_send(Answer::NoMoments),
                None => {}
            }
        }
        released
    }

    fn start(
        &mut self,
        Gathering { request, runs, .. }: Gathering,
        trial: Trial,
        graph: &mut Graph,
        outbox: &mut Outbox,
    ) -> Option<()> {
        let TrialRequest { view, changes: Uncommitted { snapshot, inputs, tables }, answer } =
            request;
        let recipe = &graph.dataflows[&runs[0]].recipe;
        let part = recipe.views().iter().position(|it| it.shard.id == view.shard.id)?;
        let lineage = view.lineage();
        // Commits can be taken back, but the clock and a new plan cannot.
        let has_moved =
            |it: &Dataflow| it.recipe.plan.follows_clock() && trial.upper > snapshot + 1;
        if lineage.redefined_at > snapshot
            || runs.iter().any(|run| has_moved(&graph.dataflows[run]))
        {
            return None;
        }
        let (mut commands, mut room) = (Vec::new(), MAX_TRIED_UPDATES);
        for dataflow in runs.iter().map(|run| &graph.dataflows[run]) {
            for (input, source) in dataflow.fed_inputs() {
                let is_changed =
                    || source.lineage().bases.iter().any(|base| tables.contains(&base.id));
                let changes = inputs.get(&input).map(|it| it.to_vec());
                let changes = changes.or_else(|| (!is_changed()).then(Vec::new))?;
                let (mut log, mut commits) = (source.shard.changes(snapshot + 1), Vec::new());
                while log.position() < trial.upper && commits.len() <= room {
                    commits.extend(log.next_chunk(trial.upper).ok()?);
                }
                room = room.checked_sub(commits.len() + changes.len())?;
                commands.push(Command::Order(
                    dataflow.run,
                    Order::Try { trial, input, commits, changes },
                ));
            }
        }
        commands.into_iter().for_each(|command| outbox.workers.send(0, command));
        for run in &runs {
            graph.dataflows.get_mut(run)?.end_trial(trial, outbox);
        }
        let running = Running { runs, part, effect: Vec::new(), bytes: 0, answer: Some(answer) };
        self.running.insert((running.runs[0], trial), running);
        Some(())
    }

    pub fn take_effect(
        &mut self,
        (run, trial): (DataflowId, Trial),
        part: usize,
        updates: Vec<Update>,
    ) {
        let Some(running) = self.running.get_mut(&(run, trial)).filter(|it| it.part == part) else {
            return;
        };
        running.bytes += updates.iter().map(Update::size).sum::<usize>();
        match running.bytes > MAX_EFFECT_BYTES {
            true => (running.answer, running.effect) = (None, Vec::new()),
            false => running.effect.extend(updates),
        }
    }

    /// Answers those that the dataflow has finished.
    pub fn finish(&mut self, dataflow: &Dataflow) {
        let finished = (dataflow.run, Trial::default())..(dataflow.run, dataflow.progress());
        for (_, Running { effect, answer, .. }) in self.running.extract_if(finished, |_, _| true) {
            answer.inspect(|answer| _ = answer.try_send(Answer::Effect(effect)));
        }
    }
}
