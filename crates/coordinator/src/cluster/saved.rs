//! The saved state of a cluster's dataflows, and whether a dataflow can start with it.

use std::collections::BTreeMap;

use freshet_compute::protocol::SavedState;
use freshet_repr::{ObjectId, Time};
use freshet_storage::{Hold, StateRecord};

use super::job::{Job, Product, Recipe};

pub struct Saved {
    pub state: SavedState,
    /// Of all inputs at its time. They lapse like any other, and then it is of no use.
    pub holds: Vec<Hold>,
    pub record: StateRecord,
}

/// By the object whose dataflow it is. Removing one removes its record.
#[derive(Default)]
pub struct SavedStates(pub BTreeMap<ObjectId, Saved>);

pub fn hold_inputs(recipe: &Recipe, time: Time) -> Option<Vec<Hold>> {
    let holds = Vec::from_iter(recipe.inputs.values().map(|input| input.shard.hold_earliest(time)));
    holds.iter().all(|hold| hold.time() <= time).then_some(holds)
}

impl SavedStates {
    /// At the server's start, before any history is compacted.
    pub fn recall(records: Vec<(StateRecord, Vec<u8>)>, recipes: &[Recipe]) -> SavedStates {
        let recipes = BTreeMap::from_iter(recipes.iter().map(|recipe| (recipe.id, recipe)));
        let recall = |(record, bytes): (StateRecord, Vec<u8>)| {
            let state = SavedState::decode(&bytes)?;
            let holds = hold_inputs(recipes.get(&state.object)?, state.time)?;
            Some(Saved { state, holds, record })
        };
        let mut all = Vec::from_iter(records.into_iter().filter_map(recall));
        all.sort_by_key(|saved| saved.state.time);
        SavedStates(all.into_iter().map(|saved| (saved.state.object, saved)).collect())
    }

    /// Whether it is that of the same dataflow is for its identity to say.
    pub fn for_job(&self, Job { recipe, as_of, stand_ins, .. }: &Job) -> Option<&SavedState> {
        let Saved { state, holds, .. } = self.0.get(&recipe.id)?;
        let goes_on = recipe.views().iter().all(|view| {
            let upper = view.shard.upper();
            view.is_built()
                && state.time.max(*as_of) < upper
                && view.shard.redefined_at() <= state.time
        });
        // A view that has lost some output makes it again, but maybe with a gap.
        let has_inputs = state.inputs.iter().all(|input| {
            recipe.inputs.get(&input.id).is_some_and(|it| it.shard.upper() >= input.view_upper)
        });
        let is_usable = state.revision == recipe.revision
            && stand_ins.is_empty()
            && goes_on
            && has_inputs
            && holds.iter().all(|hold| hold.check().is_ok())
            && (recipe.on_demand().is_none() || state.since <= *as_of);
        is_usable.then_some(state)
    }

    /// The time from which an index must be readable for all that import it to take up their state.
    pub fn needed_from(&self, index: &Recipe) -> Time {
        let Product::Index { on, key } = &index.product else { return Time::MAX };
        let states = self.0.values().map(|saved| &saved.state);
        states
            .filter(|state| state.has_import(*on, key))
            .map(|it| it.time)
            .min()
            .unwrap_or(Time::MAX)
    }

    pub fn keep_for_next_start(self) {
        self.0.into_values().for_each(|saved| saved.record.keep());
    }
}
