//! The running dataflows, and who reads from whom.

use std::collections::{BTreeMap, BTreeSet};

use freshet_compute::protocol::{Command, DataflowId, Import, StateName};
use freshet_expr::{Scalar, Volatility};
use freshet_plan::physical::Plan;
use freshet_repr::{CollectionId, ObjectId, ShardId, Time};

use super::dataflow::Dataflow;
use super::feed::Outbox;
use super::job::{Job, Product, Recipe};
use super::on_demand::OnDemand;
use super::saved::SavedStates;
use super::sieve::Sieves;

/// Each run of a dataflow has a new id, so that no late response of an earlier run is mistaken.
#[derive(Default)]
pub struct Graph {
    pub dataflows: BTreeMap<DataflowId, Dataflow>,
    /// The current run of each object that is not dropped.
    runs: BTreeMap<ObjectId, DataflowId>,
    last_run: u64,
    /// `(a, b)` says that `a` is among the sources of `b`.
    readers: BTreeSet<(ShardId, DataflowId)>,
    /// By the shard of a view, which has two during a switch.
    writers: BTreeSet<(ShardId, DataflowId)>,
    /// The indexes that new dataflows may import.
    indexes: BTreeSet<(CollectionId, DataflowId)>,
    pub on_demand: OnDemand,
    pub sieves: Sieves,
    pub saved: SavedStates,
}

fn paired_with<K: Ord + Copy>(
    set: &BTreeSet<(K, DataflowId)>,
    key: K,
) -> impl Iterator<Item = DataflowId> {
    set.range((key, DataflowId(0))..=(key, DataflowId(u64::MAX))).map(|(_, id)| *id)
}

/// Whether an index has what a dataflow in this time zone would compute.
fn serves_in(index: &Recipe, time_zone: &str) -> bool {
    let Product::Index { key, .. } = &index.product else { return false };
    let is_immutable = |part: &Scalar| part.volatility() == Volatility::Immutable;
    index.plan.time_zone == time_zone
        || (matches!(index.plan.root, Plan::Get(_)) && key.iter().all(is_immutable))
}

impl Graph {
    pub fn of_object(&self, id: ObjectId) -> Option<&Dataflow> {
        self.dataflows.get(self.runs.get(&id)?)
    }

    pub fn writers_of(&self, view: ShardId) -> Vec<DataflowId> {
        paired_with(&self.writers, view).collect()
    }

    /// Without those that are sifted.
    pub fn readers_of(&self, shard: ShardId) -> impl Iterator<Item = DataflowId> {
        paired_with(&self.readers, shard).chain(self.sieves.unsifted(shard))
    }

    /// The readers whom the shard's changes up to `now` may concern.
    pub fn concerned_by(&mut self, shard: ShardId, now: Time) -> Vec<DataflowId> {
        let position = |run, input| self.dataflows.get(&run).map_or(0, |it| it.position(input));
        let sifted = self.sieves.sift(shard, now, position);
        paired_with(&self.readers, shard).chain(sifted).collect()
    }

    fn readers_of_views(&self, writer: &Dataflow) -> impl Iterator<Item = DataflowId> {
        writer.recipe.views().iter().flat_map(|view| self.readers_of(view.shard.id))
    }

    fn importable(&self, collection: CollectionId, as_of: Time, time_zone: &str) -> Vec<Import> {
        let import = |index: &Dataflow| match &index.recipe.product {
            Product::Index { key, .. }
                if index.since <= as_of && serves_in(&index.recipe, time_zone) =>
            {
                Some(Import { collection, key: key.clone(), from: index.run })
            }
            Product::Index { .. } | Product::Views(_) => None,
        };
        paired_with(&self.indexes, collection)
            .filter_map(|id| self.dataflows.get(&id))
            .filter_map(import)
            .collect()
    }

    /// Starts the arrangements that it joins by first.
    pub fn start(&mut self, job: Job, outbox: &mut Outbox) -> &mut Dataflow {
        let imported = self.saved.for_job(&job).map(|saved| saved.imports.clone());
        for index in self.on_demand.wanted_by(&job) {
            let is_imported = |imports: &Vec<_>| {
                imports.iter().any(|(on, key): &(_, Vec<_>)| index.on_demand() == Some((*on, key)))
            };
            if !self.runs.contains_key(&index.id)
                && serves_in(&index, &job.recipe.plan.time_zone)
                && imported.as_ref().is_none_or(is_imported)
                && let time = job.as_of.min(self.saved.needed_from(&index))
                && let Ok(arranging) = index.start_at(time)
                && arranging.as_of <= job.as_of
            {
                let dataflow = self.start_alone(arranging, outbox);
                if !outbox.workers.are_present() {
                    dataflow.release_index();
                }
            }
        }
        self.start_alone(job, outbox)
    }

    fn start_alone(&mut self, job: Job, outbox: &mut Outbox) -> &mut Dataflow {
        self.last_run += 1;
        let (run, saved) = (DataflowId(self.last_run), self.saved.for_job(&job));
        let importable = |id, time| self.importable(id, time, &job.recipe.plan.time_zone);
        let description = job.describe(run, &importable, saved, outbox.workers.count());
        let (id, saved) = (job.recipe.id, saved.filter(|_| description.is_resumed()));
        let is_resumed = saved.is_some();
        let dataflow = Dataflow::start(job, description, saved, outbox);
        if is_resumed && outbox.workers.are_present() {
            tracing::info!(object = id.0, "a dataflow takes up its saved state");
        } else if outbox.workers.are_present() && self.saved.0.remove(&id).is_some() {
            tracing::info!(
                object = id.0,
                "a dataflow cannot use its saved state, and is built anew"
            );
        }
        for import in &dataflow.imports {
            self.dataflows.entry(*import).and_modify(|index| index.importers += 1);
        }
        if let Product::Index { on, .. } = &dataflow.recipe.product {
            self.indexes.insert((*on, run));
        }
        self.insert(dataflow)
    }

    fn insert(&mut self, mut dataflow: Dataflow) -> &mut Dataflow {
        let run = dataflow.run;
        let (recipe, mut sifted) = (&dataflow.recipe, Vec::new());
        for (input, source) in dataflow.fed_inputs().filter(|(_, it)| !it.shard.is_view()) {
            let is_plain =
                !recipe.views().is_empty() && recipe.until.is_none() && dataflow.imports.is_empty();
            if let Some(filters) = recipe.plan.constant_filters(input).filter(|_| is_plain) {
                self.sieves.add(run, (input, &source.shard), filters);
                recipe.views().iter().for_each(|view| view.set_sifted());
                sifted.push(input);
            }
        }
        dataflow.sources = dataflow.find_sources(&sifted);
        self.readers.extend(dataflow.sources.iter().map(|source| (*source, run)));
        self.writers.extend(dataflow.recipe.views().iter().map(|view| (view.shard.id, run)));
        self.runs.extend((!dataflow.is_dropped).then_some((dataflow.recipe.id, run)));
        self.dataflows.entry(run).or_insert(dataflow)
    }

    fn remove(&mut self, run: DataflowId) -> Option<Dataflow> {
        let dataflow = self.dataflows.remove(&run)?;
        dataflow
            .fed_inputs()
            .for_each(|(input, source)| self.sieves.remove(run, (input, source.shard.id)));
        for source in &dataflow.sources {
            self.readers.remove(&(*source, run));
        }
        for view in dataflow.recipe.views() {
            self.writers.remove(&(view.shard.id, run));
        }
        Some(dataflow)
    }

    /// Lets `change` give a dataflow another recipe, and finds its sources again.
    pub fn revise(&mut self, run: DataflowId, change: impl FnOnce(&mut Dataflow)) {
        if let Some(mut dataflow) = self.remove(run) {
            self.runs
                .extract_if(dataflow.recipe.id..=dataflow.recipe.id, |_, it| *it == run)
                .count();
            change(&mut dataflow);
            self.insert(dataflow);
        }
    }

    /// Forgets all dataflows, and returns those whose objects still exist.
    pub fn clear(&mut self) -> Vec<Dataflow> {
        let (last_run, on_demand) = (self.last_run, std::mem::take(&mut self.on_demand));
        let saved = std::mem::take(&mut self.saved);
        let old = std::mem::replace(self, Graph { last_run, on_demand, saved, ..Graph::default() });
        old.dataflows.into_values().filter(|dataflow| !dataflow.is_dropped).collect()
    }

    /// Returns the names of the state that is in use.
    pub fn forget_unused_states(&mut self) -> BTreeSet<StateName> {
        self.saved.0.retain(|id, _| self.runs.contains_key(id));
        self.dataflows.values().map(Dataflow::state_name).collect()
    }

    /// An index goes on running, unnamed, until the last dataflow that imports it is gone.
    /// Returns the object's dataflow if that has ended now.
    pub fn drop_object(&mut self, id: ObjectId, outbox: &mut Outbox) -> Option<Dataflow> {
        self.saved.0.remove(&id);
        let run = self.runs.remove(&id)?;
        let dataflow = self.dataflows.get_mut(&run)?;
        dataflow.is_dropped = true;
        if let Product::Index { on, .. } = &dataflow.recipe.product {
            self.indexes.remove(&(*on, run));
        }
        self.end_if_unused(run, outbox)
    }

    fn end_if_unused(&mut self, run: DataflowId, outbox: &mut Outbox) -> Option<Dataflow> {
        self.dataflows.get(&run).filter(|it| it.is_dropped && it.importers == 0)?;
        let dataflow = self.remove(run)?;
        outbox.workers.broadcast(&Command::Drop(run));
        for import in &dataflow.imports {
            self.dataflows.entry(*import).and_modify(|index| index.importers -= 1);
            match self.dataflows.get(import) {
                Some(index)
                    if index.importers == 0
                        && !index.is_dropped
                        && index.recipe.on_demand().is_some() =>
                {
                    self.drop_object(index.recipe.id, outbox)
                }
                _ => self.end_if_unused(*import, outbox),
            };
        }
        Some(dataflow)
    }

    /// Ends `runs` and all that reads from them. Returns those whose objects still exist.
    pub fn end_with_dependents(
        &mut self,
        mut runs: Vec<DataflowId>,
        outbox: &mut Outbox,
    ) -> Vec<Dataflow> {
        let mut doomed = BTreeSet::new();
        while let Some(run) = runs.pop() {
            let Some(dataflow) = self.dataflows.get(&run).filter(|_| doomed.insert(run)) else {
                continue;
            };
            runs.extend(self.readers_of_views(dataflow));
            if dataflow.importers > 0 {
                runs.extend(
                    self.dataflows.values().filter(|it| it.imports.contains(&run)).map(|it| it.run),
                );
            }
        }
        // An importer starts after what it imports, so the latest run goes first.
        let end = |run| self.drop_object(self.dataflows.get(&run)?.recipe.id, outbox);
        doomed.into_iter().rev().filter_map(end).collect()
    }
}
