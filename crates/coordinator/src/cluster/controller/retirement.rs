//! Ending a dataflow, which must first run on to the time of any switch that needs it.

use freshet_repr::ObjectId;

use super::Controller;
use crate::cluster::Recipe;

/// For a dataflow that has ended for good. No view goes on waiting for it.
pub fn abandon(recipe: &Recipe) {
    recipe.switches().iter().for_each(|switch| switch.end());
    recipe.for_own_views(|view| view.end_switch());
    recipe.views().iter().for_each(|view| view.tell_followers());
}

impl Controller {
    pub(super) fn drop_object(&mut self, id: ObjectId) {
        self.graph.on_demand.remove(id);
        self.saves.has_leftovers |= self.graph.saved.0.remove(&id).is_some();
        self.budget.suspended.remove(&id).inspect(|suspended| abandon(&suspended.recipe));
        let Some(dataflow) = self.graph.of_object(id) else { return };
        let Some(until) = dataflow.recipe.switches().iter().map(|switch| switch.time).max() else {
            abandon(&dataflow.recipe);
            return drop(self.graph.drop_object(id, &mut self.outbox));
        };
        let (run, retired) = (dataflow.run, dataflow.recipe.clone().retired(until));
        self.retired.insert(retired.id);
        self.graph.revise(run, |dataflow| dataflow.recipe = retired);
        self.demand(vec![run], until - 1);
        self.hurry([run]);
    }

    /// Ends the retired dataflows that no switch needs any more.
    pub(super) fn review_retired(&mut self) {
        // A dropped cluster's workers are not waited for.
        let can_go_on = !self.is_closing || self.outbox.workers.are_present();
        self.retired.retain(|id| {
            let Some(dataflow) = self.graph.of_object(*id) else { return false };
            let is_needed = can_go_on && !dataflow.recipe.switches().is_empty();
            if !is_needed {
                abandon(&dataflow.recipe);
                self.graph.drop_object(*id, &mut self.outbox);
            }
            is_needed
        });
    }
}
