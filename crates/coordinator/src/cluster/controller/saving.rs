//! Deciding when dataflows save their state, and recording what they have saved.

use std::collections::BTreeMap;
use std::ops::RangeBounds;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, select};
use freshet_compute::protocol::{Command, DataflowId, Order, SavedPart, SavedState};
use freshet_repr::Time;
use freshet_storage::{Hold, Storage};

use super::Controller;
use crate::cluster::dataflow::Dataflow;
use crate::cluster::saved::{Saved, hold_inputs};

/// With fewer rows in its inputs and arrangements, a dataflow is built again as quickly.
const LEAST_ROWS: u64 = 100_000;
/// The saves that start in one period of upkeep.
const SAVES_AT_ONCE: usize = 8;
/// The next save waits so many times as long as the last one took, up to a limit.
const RESTING: u32 = 10;
const LONGEST_REST: Duration = Duration::from_secs(20);
/// How long a server that is stopping waits for saves. Service managers often kill it after ten seconds.
const LAST_SAVES: Duration = Duration::from_secs(6);

pub struct Saves {
    pub storage: Storage,
    /// That of the cluster's workers in this process.
    pub folder: PathBuf,
    interval: Duration,
    /// The dataflows that have advanced since they were saved.
    due: BTreeMap<DataflowId, Instant>,
    under_way: BTreeMap<DataflowId, Save>,
    /// Whether there may be files, or records, that no dataflow has taken up.
    pub has_leftovers: bool,
}

struct Save {
    state: SavedState,
    holds: Vec<Hold>,
    /// By worker. One that has failed has `None`.
    parts: BTreeMap<usize, Option<SavedPart>>,
}

impl Saves {
    pub fn new(storage: Storage, folder: PathBuf, interval: Duration) -> Saves {
        let (due, under_way, has_leftovers) = Default::default();
        Saves { storage, folder, interval, due, under_way, has_leftovers }
    }

    pub fn note_progress(&mut self, run: DataflowId) {
        self.due.entry(run).or_insert_with(|| Instant::now() + self.interval);
    }

    pub fn is_idle(&self) -> bool {
        self.due.is_empty() && self.under_way.is_empty() && !self.has_leftovers
    }

    /// For when the workers are gone.
    pub fn abandon(&mut self) {
        (self.due, self.under_way) = Default::default();
    }

    pub fn is_disk_short(&self) -> bool {
        self.storage.free_space() < self.storage.room_for_commits()
    }
}

fn is_worth_saving(dataflow: &Dataflow) -> bool {
    let (inputs, footprint) = (dataflow.recipe.inputs.values(), dataflow.footprint());
    let rows = inputs.map(|input| input.shard.row_count()).sum::<u64>() + footprint.rows;
    rows >= LEAST_ROWS || footprint.disk_bytes > 0
}

impl Controller {
    pub(super) fn tend_saves(&mut self) {
        let now = Instant::now();
        let due = self.saves.due.iter().filter(|(_, at)| **at <= now).map(|(run, at)| (*at, *run));
        let mut due = Vec::from_iter(due);
        due.sort_unstable();
        let most = self.saves.under_way.len() + SAVES_AT_ONCE;
        for (_, run) in due {
            if self.saves.under_way.len() < most {
                self.start_save(run);
            }
        }
        self.record_saves(..);
        if self.outbox.workers.are_present() && std::mem::take(&mut self.saves.has_leftovers) {
            let kept = self.graph.forget_unused_states();
            freshet_compute::sweep(&self.saves.folder, &kept);
            self.outbox.workers.broadcast(&Command::Sweep(kept));
        }
    }

    /// It stays due if it cannot be saved yet.
    fn start_save(&mut self, run: DataflowId) {
        let dataflow = self.graph.dataflows.get(&run).filter(|it| it.is_of_an_object());
        if dataflow.is_some_and(|it| !it.is_settled()) || self.saves.under_way.contains_key(&run) {
            return;
        }
        self.saves.due.remove(&run);
        let Some(dataflow) = dataflow else { return };
        let (last, time) =
            (self.graph.saved.0.get(&dataflow.recipe.id), dataflow.next_trial().upper - 1);
        // One that has been saved must go on, or it would hold its inputs' history.
        if last.map_or_else(
            || self.saves.interval.is_zero() || is_worth_saving(dataflow),
            |last| last.state.time < time,
        ) && let Some(holds) = hold_inputs(&dataflow.recipe, time)
        {
            let state = dataflow.state_to_save(self.outbox.workers.count());
            self.saves.under_way.insert(run, Save { state, holds, parts: BTreeMap::new() });
            self.outbox.workers.broadcast(&Command::Order(run, Order::Save));
        }
    }

    pub(super) fn take_saved(&mut self, run: DataflowId, worker: usize, part: Option<SavedPart>) {
        self.saves.under_way.entry(run).and_modify(|save| _ = save.parts.insert(worker, part));
        self.record_saves(run..=run);
    }

    /// Records those that are written, once their time is durable and their views have it.
    fn record_saves(&mut self, runs: impl RangeBounds<DataflowId>) {
        let (workers, now, dataflows) =
            (self.outbox.workers.count(), self.now, &self.graph.dataflows);
        let is_over = |run: &DataflowId, save: &mut Save| {
            let has_reached =
                |it: &Dataflow| it.upper() > save.state.time && now >= save.state.time;
            dataflows.get(run).is_none_or(|it| save.parts.len() == workers && has_reached(it))
        };
        for (run, save) in Vec::from_iter(self.saves.under_way.extract_if(runs, is_over)) {
            let time_taken =
                save.parts.values().flatten().map(|part| part.time_taken).sum::<Duration>();
            let rest = Instant::now() + (RESTING * time_taken).min(LONGEST_REST);
            self.saves.due.entry(run).and_modify(|due| *due = rest.max(*due));
            if self.record(run, save).is_none()
                && let Some(dataflow) = self.graph.dataflows.get(&run)
            {
                // The disk may be full, and the last state would keep a TRUNCATE from making room.
                self.graph.saved.0.remove(&dataflow.recipe.id);
                self.outbox.workers.broadcast(&Command::Order(run, Order::Recorded));
                self.saves.due.insert(run, Instant::now() + LONGEST_REST);
            }
        }
    }

    fn record(&mut self, run: DataflowId, Save { mut state, holds, parts }: Save) -> Option<()> {
        let dataflow = self.graph.dataflows.get(&run).filter(|it| it.is_of_an_object())?;
        let recipe = Some(&dataflow.recipe)
            .filter(|it| (it.id, it.revision) == (state.object, state.revision))?;
        state.roots = parts.into_values().map(|part| Some(part?.root)).collect::<Option<_>>()?;
        for input in &mut state.inputs {
            let view = recipe.inputs.get(&input.id).filter(|it| it.shard.is_view());
            input.view_upper = view.map_or(0, |view| view.shard.upper());
        }
        let views = recipe.inputs.values().chain(recipe.views()).filter(|it| it.shard.is_view());
        let record = self
            .saves
            .storage
            .record_state((state.object, state.time), &state.encode(), views.map(|it| &*it.shard))
            .ok()?;
        self.graph.saved.0.insert(recipe.id, Saved { state, holds, record });
        self.outbox.workers.broadcast(&Command::Order(run, Order::Recorded));
        self.budget.unmeasured.insert(run);
        for index in dataflow.imports.iter().filter_map(|it| self.graph.dataflows.get(it)) {
            self.compactions.entry(index.run).or_insert(index.since);
        }
        Some(())
    }

    /// For each index that some saved state imports, the time from which that needs it.
    pub(super) fn times_needed_by_saves(&self) -> BTreeMap<DataflowId, Time> {
        let recorded =
            self.graph.saved.0.iter().map(|(id, it)| (self.graph.of_object(*id), it.state.time));
        let under_way = self
            .saves
            .under_way
            .iter()
            .map(|(run, it)| (self.graph.dataflows.get(run), it.state.time));
        let mut times = BTreeMap::new();
        for (importer, time) in recorded.chain(under_way) {
            for index in importer.iter().flat_map(|importer| &importer.imports) {
                times.entry(*index).and_modify(|least| *least = time.min(*least)).or_insert(time);
            }
        }
        times
    }

    /// Nothing advances any more, so the next start has little to replay.
    pub(super) fn save_before_stopping(&mut self, bell: &Receiver<()>) {
        let deadline = Instant::now() + LAST_SAVES;
        while self.outbox.workers.are_present() && Instant::now() < deadline {
            Vec::from_iter(self.saves.due.keys().copied())
                .into_iter()
                .for_each(|run| self.start_save(run));
            self.record_saves(..);
            self.saves.due.retain(|run, _| self.saves.under_way.contains_key(run));
            self.outbox.workers.flush();
            if self.saves.under_way.values().all(|save| save.state.time > self.now) {
                break;
            }
            select! {
                recv(bell) -> _ => { self.take_mail(); }
                recv(self.responses) -> response => match response {
                    Ok(response) => {
                        let ready = Vec::from_iter(self.responses.try_iter().take(self.responses.len()));
                        [response].into_iter().chain(ready).for_each(|it| self.take_response(it));
                    }
                    Err(_) => break,
                },
                default(deadline.saturating_duration_since(Instant::now())) => {}
            }
        }
        std::mem::take(&mut self.graph.saved).keep_for_next_start();
    }
}
