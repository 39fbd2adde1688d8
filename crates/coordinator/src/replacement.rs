//! A dataflow that runs an object's next plan ahead of the commit that pins it.

use std::sync::Arc;

use freshet_catalog::{Item, Object};
use freshet_plan::physical::PinnedPlan;
use freshet_repr::{ClusterId, Interrupt, ObjectId, Result, error};

use crate::cluster::{Cluster, Message, Product, Recipe};
use crate::{Coordinator, Snapshot};

pub struct ReplacementDataflow {
    /// The object whose dataflow it is to become.
    target: ObjectId,
    pub(crate) recipe: Recipe,
    /// Set unless it is the dataflow of a replacement, which outlives a rollback.
    started_on: Option<Arc<Cluster>>,
}

impl ReplacementDataflow {
    pub(crate) fn can_replace(
        &self,
        target: ObjectId,
        cluster: ClusterId,
        plan: &PinnedPlan,
    ) -> bool {
        (self.target, self.recipe.cluster, &*self.recipe.plan) == (target, cluster, plan)
    }
}

impl Drop for ReplacementDataflow {
    fn drop(&mut self) {
        // Once it has taken over, it has the target's id.
        self.started_on.iter().for_each(|cluster| cluster.send(Message::Drop(self.recipe.id)));
    }
}

impl Coordinator {
    /// For `target` with its next plan: the dataflow of its `replacement`, or else a new one. `None`
    /// if that has to wait for the commit, as the transaction has created something that it needs.
    pub fn start_replacement(
        &self,
        snapshot: &Snapshot,
        target: &Object,
        replacement: Option<ObjectId>,
    ) -> Result<Option<ReplacementDataflow>> {
        let (world, Some((plan, cluster))) =
            (snapshot.world(), target.item.plan().zip(target.item.cluster()))
        else {
            return Ok(None);
        };
        if let Some(replacement) = replacement.and_then(|id| world.catalog.get(id))
            && let Some(recipe) = Recipe::of(replacement, world)?.filter(|it| it.plan == *plan)
        {
            return Ok(Some(ReplacementDataflow { target: target.id, recipe, started_on: None }));
        }
        let (Some(_), Ok(inputs), Ok(running)) =
            (world.catalog.get(target.id), world.inputs_of(plan), self.clusters.get(cluster))
        else {
            return Ok(None);
        };
        if world.indexes.contains_key(&target.id) {
            return Ok(None);
        }
        // The transaction's snapshot may be long past, and the dataflow would replay all since.
        let present = self.snapshot();
        let product = match &target.item {
            Item::Index(index) => Product::Index { on: index.on, key: index.key.clone() },
            _ => {
                let view = |_| self.unnamed_view(plan, &inputs, present.time());
                Product::Views((0..plan.parts.len().max(1)).map(view).collect())
            }
        };
        let (id, plan) = (ObjectId(self.new_id()), Arc::clone(plan));
        let recipe = Recipe::new((id, cluster), plan, inputs, product);
        running.send(Message::Start(recipe.clone().start_at(present.time())?));
        Ok(Some(ReplacementDataflow { target: target.id, recipe, started_on: Some(running) }))
    }

    /// Waits until it has caught up with the commits so far.
    pub fn await_replacement(
        &self,
        dataflow: &ReplacementDataflow,
        interrupt: &Interrupt,
    ) -> Result<()> {
        let (recipe, gone) =
            (&dataflow.recipe, || error!(UNDEFINED_OBJECT, "the replacement has been dropped"));
        let Some(view) = recipe.views().first() else {
            loop {
                let all = self.status(recipe.cluster, interrupt)?.ok_or_else(gone)?.dataflows;
                let own = all.into_iter().find(|it| it.id == recipe.id).ok_or_else(gone)?;
                if own.is_built || own.error.is_some() {
                    return own.error.map_or(Ok(()), Err);
                }
                std::thread::sleep(Interrupt::POLL / 5);
                interrupt.check_waiting()?;
            }
        };
        // The first wait can be long, and the second covers what has been committed during it.
        for _ in 0..2 {
            view.wait_until_readable(self.now(), interrupt)?.then_some(()).ok_or_else(gone)?;
        }
        Ok(())
    }
}
