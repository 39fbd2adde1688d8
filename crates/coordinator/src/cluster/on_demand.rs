//! The indexes of tables and materialized views. Each is arranged only while a dataflow joins by its key.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use freshet_compute::protocol::{Dataflow, DataflowId, Import, Output};
use freshet_repr::{CollectionId, ObjectId};

use super::job::{Job, Recipe};

#[derive(Default)]
pub struct OnDemand {
    recipes: BTreeMap<ObjectId, Recipe>,
    by_relation: BTreeSet<(CollectionId, ObjectId)>,
}

impl OnDemand {
    pub fn insert(&mut self, recipe: Recipe) {
        self.remove(recipe.id);
        self.by_relation.extend(recipe.on_demand().map(|(on, _)| (on, recipe.id)));
        self.recipes.insert(recipe.id, recipe);
    }

    pub fn remove(&mut self, id: ObjectId) {
        if let Some((on, _)) = self.recipes.remove(&id).as_ref().and_then(Recipe::on_demand) {
            self.by_relation.remove(&(on, id));
        }
    }

    pub fn ids(&self) -> impl Iterator<Item = ObjectId> {
        self.recipes.keys().copied()
    }

    /// Those that the job's dataflow would import if all were running.
    pub fn wanted_by(&self, job: &Job) -> Vec<Recipe> {
        let import = |(collection, id): &(CollectionId, ObjectId)| {
            let key = self.recipes.get(id)?.on_demand()?.1.to_vec();
            Some(Import { collection: *collection, key, from: DataflowId(id.0) })
        };
        let available = |on| {
            let indexes = self.by_relation.range((on, ObjectId(0))..=(on, ObjectId(u64::MAX)));
            indexes.filter_map(import).collect()
        };
        let (plan, output) = (Arc::clone(&job.recipe.plan), Output::Shards { uppers: Vec::new() });
        let imports = Dataflow::new(DataflowId(0), plan, job.as_of, output, &available).imports;
        imports.iter().filter_map(|it| self.recipes.get(&ObjectId(it.from.0)).cloned()).collect()
    }
}
