//! A view's change from one plan to the next, at the time of a commit.
//!
//! Say the commit has time 20, and the view is complete up to 17. Only the former plan can tell what
//! the view held at 18 and 19, so its dataflow runs on until then, and so do those of dropped views
//! that it reads. The commit waits for none of that. It stores the former plan with all beneath it,
//! and after a crash those dataflows start again.

use std::collections::BTreeSet;
use std::sync::Arc;

use freshet_catalog::{Catalog, Item, Object, stored};
use freshet_repr::{ClusterId, Error, ObjectId, Result, Time};
use freshet_storage::Recovered;
use parking_lot::Mutex;

use crate::Collection;
use crate::cluster::Recipe;
use crate::collection::descriptor;
use crate::snapshot::World;
use crate::version::former_shard;

pub struct Switch {
    pub time: Time,
    former_revision: u64,
    /// The next plan has taken over, or the former one has been given up.
    is_over: Mutex<bool>,
}

/// What one view has to do with switches.
#[derive(Default)]
pub struct Switches {
    own: Option<Arc<Switch>>,
    /// Of views above it.
    served: Vec<Arc<Switch>>,
}

impl Switch {
    /// `former` is the view's recipe up to `time`.
    pub fn begin(former: &Recipe, time: Time) {
        let is_over = Mutex::new(false);
        let switch = Arc::new(Switch { time, former_revision: former.revision, is_over });
        former.views().iter().for_each(|view| view.switches().own = Some(Arc::clone(&switch)));
        let (mut pending, mut seen) =
            (Vec::from_iter(former.inputs.values().cloned()), BTreeSet::new());
        while let Some(input) = pending.pop() {
            if input.shard.is_view() && seen.insert(input.shard.id) {
                pending.extend(input.inputs());
                let served = &mut input.switches().served;
                served.retain(|it| !it.is_over());
                served.push(Arc::clone(&switch));
            }
        }
    }

    pub fn is_over(&self) -> bool {
        *self.is_over.lock()
    }

    /// It does not end while `act` runs.
    pub fn unless_over<T>(&self, act: impl FnOnce() -> T) -> Option<T> {
        let is_over = self.is_over.lock();
        (!*is_over).then(act)
    }

    /// If the view is not complete by now, it starts afresh.
    pub fn end(&self) {
        *self.is_over.lock() = true;
    }
}

impl Collection {
    pub(crate) fn last_switch(&self) -> Option<Arc<Switch>> {
        self.switches().own.clone()
    }

    /// Makes it do without its former plan.
    pub(crate) fn end_switch(&self) {
        self.last_switch().inspect(|switch| switch.end());
    }

    /// Whether a former plan is still completing it.
    pub(crate) fn is_switching(&self) -> bool {
        self.last_switch().is_some_and(|it| !it.is_over() && self.shard.upper() < it.time)
    }

    pub(crate) fn is_former_plan(&self, revision: u64) -> bool {
        self.last_switch().is_some_and(|it| it.former_revision == revision)
    }

    /// The switches that wait for its dataflow of this revision.
    pub(crate) fn switches_awaiting(&self, revision: u64) -> Vec<Arc<Switch>> {
        let mut switches = match self.is_former_plan(revision) {
            true => Vec::from_iter(self.last_switch()),
            false => self.switches().served.clone(),
        };
        switches.retain(|it| !it.is_over() && self.shard.upper() < it.time);
        switches
    }
}

/// The stored form of a view's plan: the entries of all shards beneath it, then those of the views
/// of its dataflow and of their types. A NUL parts them, which no entry has.
pub fn encode_former_plan(catalog: &Catalog, view: &Object) -> Result<Vec<u8>> {
    fn add<'a>(catalog: &'a Catalog, view: &'a Object, objects: &mut Vec<&'a Object>) {
        if objects.iter().any(|known| known.id == view.id) {
            return;
        }
        let inputs = view.item.plan().into_iter().flat_map(|plan| plan.inputs());
        inputs.filter_map(|id| catalog.owner_of(id)).for_each(|it| add(catalog, it, objects));
        match view.item.group() {
            [] => objects.push(view),
            group => objects.extend(group.iter().filter_map(|id| catalog.get(*id)).map(|it| &**it)),
        }
    }
    let mut objects = Vec::new();
    add(catalog, view, &mut objects);
    let beneath = catalog.with_dependencies(&Vec::from_iter(objects.iter().map(|it| it.id)));
    objects
        .extend(beneath.into_iter().map(|it| &**it).filter(|it| matches!(it.item, Item::Type(_))));
    Ok(objects.into_iter().map(stored::encode).collect::<Result<Vec<_>>>()?.join(&0))
}

/// Takes up the switches that a crash has interrupted. Returns the dataflows that they need, inputs
/// first.
pub fn resume(world: &World, recovered: &mut Recovered) -> Vec<Recipe> {
    let (mut former_world, mut recipes) = (world.clone(), Vec::new());
    for (shard, entries) in std::mem::take(&mut recovered.former_plans) {
        let mut views = world.catalog.objects();
        let last = views.find(|it| it.item.durable().is_some_and(|it| it.shard == shard));
        let first =
            last.and_then(|it| world.catalog.get(*it.item.group().first().unwrap_or(&it.id)));
        let Some((view, Ok(Some(present)))) = first.map(|it| (it, Recipe::of(it, world))) else {
            continue;
        };
        let time = present.views()[0].shard.redefined_at();
        if present.views().iter().all(|view| view.shard.upper() >= time) {
            continue;
        }
        match former_recipes(&mut former_world, recovered, (view.id, time), &entries) {
            Ok(former) => {
                former.last().inspect(|former| Switch::begin(former, time));
                let home = |id: ClusterId| match world.catalog.get(ObjectId(id.0)) {
                    Some(_) => id,
                    None => present.cluster,
                };
                let retire = |it: Recipe| Recipe { cluster: home(it.cluster), ..it }.retired(time);
                recipes.extend(former.into_iter().map(retire));
            }
            Err(cause) => {
                tracing::warn!(%cause, "\"{}\" starts afresh: its former plan cannot run", view.name);
                Switch::begin(&Recipe { revision: u64::MAX, ..present.clone() }, time);
                present.views().iter().for_each(|view| view.end_switch());
            }
        }
    }
    recipes
}

/// Adds to `world` what it lacks of the stored entries. The recipe of `view` comes last.
fn former_recipes(
    world: &mut World,
    recovered: &mut Recovered,
    (view, time): (ObjectId, Time),
    entries: &[u8],
) -> Result<Vec<Recipe>> {
    let entries = Vec::from_iter(entries.split(|byte| *byte == 0));
    let stored::Opened { objects, mut unplanned, .. } =
        stored::open(&entries, world.catalog.sealing_key()?)?;
    unplanned.pop().map_or(Ok(()), |(_, cause)| Err(cause))?;
    let mut needed = Vec::new();
    for object in &objects {
        let item = &object.item;
        let Some(id) = item.durable().map(|it| it.shard) else { continue };
        let Some(present) = world.collections.values().find(|it| it.shard.id == id).cloned() else {
            let shard = recovered.open_dropped_shard(id, descriptor(item))?;
            if (shard.upper() + 1..=time).contains(&shard.redefined_at()) {
                return Err(Error::internal("a dropped input was changing its own plan"));
            }
            world.add(item, shard)?;
            needed.push(object);
            continue;
        };
        for version in item.versions() {
            if !world.collections.contains_key(&version.collection) {
                let shard = former_shard(&present.shard, item, &version);
                world.collections.insert(version.collection, present.version(shard));
            }
        }
    }
    needed.extend(objects.iter().find(|object| object.id == view));
    let key = world.catalog.sealing_key()?.clone();
    world.catalog = Catalog::from_objects(objects.iter().cloned()).with_sealing_key(key);
    needed.into_iter().filter_map(|object| Recipe::of(object, world).transpose()).collect()
}
