//! Ending the dataflows that cannot go on, and trying them again.

use freshet_compute::protocol::{Command, DataflowId, Footprint};
use freshet_repr::{Error, SqlState, Time};

use super::Controller;
use super::retirement::abandon;
use crate::cluster::Recipe;
use crate::cluster::budget::{Suspended, blamed_on, out_of_disk};
use crate::cluster::dataflow::Dataflow;
use crate::collection::Status;

impl Controller {
    pub(super) fn enforce_budget(&mut self) {
        if !self.outbox.workers.are_present() {
            self.budget.next_census = None;
            return self.budget.unmeasured.clear();
        }
        if self.budget.take_census(&self.graph.dataflows)
            && self.outbox.workers.are_here()
            && self.saves.is_disk_short()
        {
            self.relieve_disk(|footprint| footprint.disk_bytes);
        }
        if let Some((run, cause)) =
            self.budget.find_offender(&self.graph.dataflows, &self.outbox.workers)
        {
            self.suspend(vec![run], &cause);
        }
        if self.open_measurements == 0 {
            self.budget.unmeasured.retain(|run| {
                self.outbox.workers.broadcast(&Command::Measure(*run));
                self.open_measurements += self.outbox.workers.count();
                self.graph.dataflows.get(run).is_some_and(Dataflow::is_behind)
            });
        }
        for Suspended { recipe, strikes, .. } in self.budget.take_due() {
            recipe.pass_quiet_times(self.now);
            self.try_start(recipe.clone(), recipe.start_at(self.now), strikes);
        }
    }

    pub(super) fn relieve_disk(&mut self, size: fn(Footprint) -> u64) {
        if let Some(run) = self.budget.find_disk_offender(&self.graph.dataflows, size) {
            self.suspend(vec![run], &out_of_disk());
        }
    }

    /// Ends the dataflows and their dependents. Their reads fail with `cause` until a later try. The first
    /// try is at once if they have only fallen behind their inputs' history or lost their files, or if
    /// uncommitted rows may be the cause.
    pub(super) fn suspend(&mut self, runs: Vec<DataflowId>, cause: &Error) {
        let may_pass = |it: &Dataflow| {
            let Footprint { bytes, memory_bytes, .. } = it.footprint();
            let was_only_saved =
                cause.state == SqlState::DISK_FULL && memory_bytes >= bytes && it.is_built();
            self.trials.burden(it) || was_only_saved
        };
        let may_pass = cause.state == SqlState::DATA_CORRUPTED
            || runs.iter().filter_map(|run| self.graph.dataflows.get(run)).any(may_pass);
        let cause = &match runs[..] {
            [run] if let Some(it) = self.graph.dataflows.get(&run) => blamed_on(&it.recipe, cause),
            _ => cause.clone(),
        };
        for dataflow in self.graph.end_with_dependents(runs, &mut self.outbox).into_iter().rev() {
            let (object, reached, strikes) =
                (dataflow.recipe.id.0, dataflow.upper(), dataflow.strikes);
            let is_behind = cause.state == SqlState::SNAPSHOT_TOO_OLD;
            let is_rebuilt = is_behind || dataflow.recipe.is_rebuilt;
            let recipe = Recipe { is_rebuilt, ..dataflow.recipe };
            if (is_behind || may_pass) && strikes == 0 {
                tracing::warn!(object, %cause, "a dataflow is built anew");
                let job = recipe.clone().start_at(recipe.resume_time().unwrap_or(self.now));
                self.try_start(recipe, job, 1);
            } else {
                tracing::warn!(object, %cause, "a dataflow is suspended");
                self.set_aside(recipe, cause.clone(), strikes + 1, reached);
            }
        }
    }

    pub(super) fn set_aside(&mut self, recipe: Recipe, cause: Error, strikes: u32, reached: Time) {
        self.saves.has_leftovers |= self.graph.saved.0.remove(&recipe.id).is_some();
        if recipe.until.is_some() || recipe.on_demand().is_some() {
            return abandon(&recipe);
        }
        recipe.pass_quiet_times(self.now);
        recipe.for_own_views(|view| view.shard.release_inputs());
        recipe.set_status(&Status::Stopped(cause.clone()));
        self.budget.suspend(recipe, cause, strikes, reached);
    }
}
