//! Opening a data folder: the catalog, the shards, and the dataflows from their stored plans.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use freshet_catalog::{Catalog, Item, Object, Operation, RESULTS_VERSION, builtin, stored};
use freshet_plan::physical::PinnedPlan;
use freshet_repr::{ClusterId, Error, ObjectId, Result, Time};
use freshet_storage::{Batch, Counters, Policy, Recovered, StateRecord, Storage};
use freshet_table::index::IndexRegistry;
use parking_lot::Mutex;

use crate::bookmarks::Resumption;
use crate::clock::Clock;
use crate::cluster::{Cluster, Clusters, Message, News, Recipe, SavedStates, Site, resume};
use crate::collection::descriptor;
use crate::connectors::{Connectors, Reviser};
use crate::maintenance::Maintenance;
use crate::sequence::Sequences;
use crate::snapshot::{Registry, World};
use crate::{Config, Coordinator, restoration, sealing, switch};

const SYSTEM_ID: &str = "system";

/// Makes a new plan for a materialized view or index.
pub type Planner<'a> = &'a dyn Fn(&Catalog, &Object) -> Result<PinnedPlan>;

impl Coordinator {
    /// `system_relations` join the catalog without being stored.
    pub fn open(
        config: &Config,
        system_relations: Vec<Object>,
        planner: Planner<'_>,
        reviser: Reviser,
    ) -> Result<Arc<Coordinator>> {
        let Config { accepts_log_damage, history_limit, segment_rows, .. } = *config;
        let is_backup = freshet_storage::is_backup(&config.data_dir)?;
        let storage = Storage::open_with(
            &config.data_dir,
            Policy { accepts_log_damage, history_limit, segment_rows },
        )?;
        let mut recovered = storage.recover()?;
        let mut batch = storage.batch();
        let key = sealing::read_key(config)?;
        let stored::Opened { mut objects, upgraded, unplanned, version } =
            stored::open(&recovered.catalog_entries, &key)?;
        upgraded.iter().for_each(|(id, entry)| batch.set_catalog_entry(*id, Some(entry)));
        if recovered.counters.starts == 0 {
            for object in builtin::initial_objects() {
                batch.set_catalog_entry(object.id, Some(&stored::encode(&object)?));
                objects.push(object);
            }
        }
        let objects =
            objects.into_iter().chain(builtin::supplied_objects()).chain(system_relations);
        let mut catalog = Catalog::from_objects(objects).with_sealing_key(key);
        sealing::check_secrets(&catalog);
        if version < stored::FIRST_WITH_ENUM_KEYS {
            upgrade_enum_keys(&catalog, &recovered)?;
        }
        if is_backup {
            for object in restoration::pause_all(&catalog, recovered.counters.lease) {
                replace(&mut catalog, object, &mut batch)?;
            }
        }
        for (id, cause) in &unplanned {
            replan(&mut catalog, (*id, cause), planner, &mut batch)?;
        }
        let mut redefined = Vec::from_iter(unplanned.iter().map(|(id, _)| *id));
        redefined.extend(adopt_outdated_views(&mut catalog, &mut batch)?);
        let mut world = open_collections(catalog, &mut recovered, &redefined, &mut batch)?;
        let index_registry = open_indexes(&mut world, &mut recovered)?;
        world.recover_statistics(&mut recovered);
        let retired = switch::resume(&world, &mut recovered);
        let sequences =
            Sequences::open(&world.catalog, std::mem::take(&mut recovered.sequences), &storage)?;

        let clock = Clock::after(recovered.counters.lease);
        let counters = Counters {
            lease: clock.next(),
            next_id: recovered.counters.next_id.max(builtin::FIRST_USER_ID),
            starts: recovered.counters.starts + 1,
        };
        let downtime = recovered.counters.lease + 1..counters.lease;
        // After a restore, or a loss of commits, what was saved may be of another history.
        let mut states = std::mem::take(&mut recovered.states);
        states.retain(|_| !is_backup && !accepts_log_damage);
        let notes = std::mem::take(&mut recovered.notes);
        recovered.finish()?;
        batch.commit(counters)?;
        let news = start_clusters(&world, (retired, states), (config, &storage), counters.lease)?;
        tracing::info!(
            shards = world.shards.len(),
            dataflows = news.messages.len() - news.created.len(),
            "opened the data folder"
        );

        let connectors = Connectors::open(&world, reviser)?;
        let loss = (is_backup || accepts_log_damage)
            .then_some("the server was restored, and may lack commits that it had sent");
        let slots = crate::Slots::open(&storage, &notes, &world, loss)?;
        let system_id = match notes.get(SYSTEM_ID).and_then(|it| it.first_chunk()) {
            Some(id) => u64::from_be_bytes(*id),
            None => {
                let id = counters.lease << 10 | u64::from(std::process::id() % 1024);
                storage.save_note(SYSTEM_ID, Some(&id.to_be_bytes())).map(|()| id)?
            }
        };
        let resumption = Mutex::new(Resumption::open(&world, downtime)?);
        let registry = Arc::new(Mutex::new(Registry::new(counters.lease, world)));
        let clusters = Clusters::default();
        clusters.publish(counters.lease, &[], news);
        let coordinator = Arc::new(Coordinator {
            locks: freshet_table::locks::Locks::new(Arc::new(storage.clone())),
            maintenance: Maintenance::start(storage.clone(), Arc::clone(&registry))?,
            storage,
            clock,
            registry,
            queue: Default::default(),
            lease: Mutex::new(counters.lease),
            next_id: AtomicU64::new(counters.next_id),
            starts: counters.starts,
            row_counter: AtomicU64::new(0),
            reloads: AtomicU64::new(0),
            notifications: Default::default(),
            sequences,
            config: config.clone(),
            clusters,
            connectors,
            slots,
            exports: Default::default(),
            system_id,
            resumption,
            temporary_views: Default::default(),
            backends: Default::default(),
            background: Default::default(),
            index_registry,
            statistics: Default::default(),
            statements: Default::default(),
        });
        // Their readers may have seen commits that this folder lacks.
        if is_backup || accepts_log_damage {
            coordinator.forget_bookmarks()?;
        }
        if is_backup {
            coordinator.finish_restoration()?;
        }
        coordinator.erase_clear_secrets()?;
        coordinator.start_ticking()?;
        coordinator.start_background()?;
        coordinator.start_connectors()?;
        Ok(coordinator)
    }
}

fn replace(catalog: &mut Catalog, object: Object, batch: &mut Batch<'_>) -> Result<()> {
    batch.set_catalog_entry(object.id, Some(&stored::encode(&object)?));
    catalog.apply(&Operation::Replace(Arc::new(object)))
}

/// Of the tables that have an enum, and of their unique keys and foreign keys.
fn upgrade_enum_keys(catalog: &Catalog, recovered: &Recovered) -> Result<()> {
    let types = Vec::from_iter(catalog.objects().filter_map(|it| Some(it.item.user_type()?.id)));
    let users = catalog.with_dependents(&types).into_iter().filter(|it| it.item.view().is_none());
    users
        .filter_map(|it| it.item.durable())
        .try_for_each(|it| recovered.upgrade_enum_keys(it.shard))
}

/// If no plan can be made either, reads of the object fail, and its entry stays as it is stored.
fn replan(
    catalog: &mut Catalog,
    (id, cause): (ObjectId, &Error),
    planner: Planner<'_>,
    batch: &mut Batch<'_>,
) -> Result<()> {
    let Some(mut object) = catalog.get(id).map(|object| Object::clone(object)) else {
        return Ok(());
    };
    let (plan, outcome) = match planner(catalog, &object) {
        Ok(plan) => (Some(Arc::new(plan)), "it was planned anew".to_owned()),
        Err(error) => (None, format!("it cannot be planned anew: {error}")),
    };
    let warning = format!("its stored plan could not be read ({cause}), and {outcome}");
    tracing::warn!("{} \"{}\": {warning}", object.item.kind(), object.name);
    let is_planned = plan.is_some();
    if let Some(plan) = plan.or(object.item.plan().cloned()) {
        object.item.pin(plan, Some(warning));
    }
    if is_planned {
        batch.set_catalog_entry(id, Some(&stored::encode(&object)?));
    }
    catalog.apply(&Operation::Replace(Arc::new(object)))
}

/// Returns the views whose rows were stored by a version that computed some results differently.
fn adopt_outdated_views(catalog: &mut Catalog, batch: &mut Batch<'_>) -> Result<Vec<ObjectId>> {
    let is_outdated = |object: &&Arc<Object>| matches!(&object.item, Item::MaterializedView(view) if view.history.results_version < RESULTS_VERSION);
    let outdated = Vec::from_iter(catalog.objects().filter(is_outdated).cloned());
    for mut object in outdated.iter().map(|object| Object::clone(object)) {
        if let Item::MaterializedView(view) = &mut object.item {
            view.history.results_version = RESULTS_VERSION;
        }
        replace(catalog, object, batch)?;
    }
    Ok(outdated.iter().map(|object| object.id).collect())
}

fn open_collections(
    catalog: Catalog,
    recovered: &mut Recovered,
    redefined: &[ObjectId],
    batch: &mut Batch<'_>,
) -> Result<World> {
    let mut world = World { catalog: catalog.clone(), ..World::default() };
    let ids: Vec<_> = catalog.objects().map(|object| object.id).collect();
    for object in catalog.with_dependencies(&ids) {
        let Some(durable) = object.item.durable() else { continue };
        let shard = match recovered.counters.starts {
            0 => batch.create_empty_shard(durable.shard, descriptor(&object.item)),
            _ => recovered.open_shard(durable.shard, descriptor(&object.item))?,
        };
        if redefined.contains(&object.id) {
            // What is stored need not be what its plan yields now.
            let time = recovered.counters.lease + 1;
            batch.redefine_view(&shard, time);
        }
        world.add(&object.item, shard)?;
    }
    Ok(world)
}

/// Those whose entries the folder lacks are built once the server runs.
fn open_indexes(world: &mut World, recovered: &mut Recovered) -> Result<IndexRegistry> {
    let (registry, catalog) = (IndexRegistry::default(), world.catalog.clone());
    let indexes = catalog.objects().filter(|object| object.item.indexed().is_some());
    world.refresh_indexes(&registry, indexes.map(|object| object.id))?;
    let mut stored = world.indexes.values().filter_map(|index| index.stored.as_ref());
    stored.try_for_each(|stored| stored.recover(recovered)).map(|()| registry)
}

fn start_clusters(
    world: &World,
    (retired, states): (Vec<Recipe>, Vec<(StateRecord, Vec<u8>)>),
    (config, storage): (&Config, &Storage),
    now: Time,
) -> Result<News> {
    let (mut news, mut recipes, catalog) = (News::default(), Vec::new(), &world.catalog);
    let ids: Vec<_> = catalog.objects().map(|object| object.id).collect();
    for object in catalog.with_dependencies(&ids) {
        recipes.extend(Recipe::of(object, world)?);
    }
    let mut saved = SavedStates::recall(states, &recipes);
    recipes.extend(retired);
    let jobs = resume(recipes, &saved, now);
    freshet_compute::leave_free_on_disk(storage.room_for_commits());
    for object in catalog.objects() {
        if let Item::Cluster(cluster) = &object.item {
            let id = ClusterId(object.id.0);
            let own = jobs.iter().filter(|(recipe, _)| recipe.cluster == id);
            let own = SavedStates(
                own.filter_map(|(recipe, _)| saved.0.remove_entry(&recipe.id)).collect(),
            );
            news.created.push((id, Cluster::start(id, config, storage, own)?));
            let site = Site::of((object, cluster), catalog, config);
            news.messages.push((id, Message::Configure(site)));
        }
    }
    for folder in std::fs::read_dir(storage.state_folder()).into_iter().flatten().flatten() {
        if !news.created.iter().any(|(id, _)| folder.file_name() == *id.0.to_string()) {
            let _ = std::fs::remove_dir_all(folder.path());
        }
    }
    for (recipe, job) in jobs {
        match job {
            Ok(job) => news.messages.push((recipe.cluster, Message::Start(job))),
            Err(_) if recipe.until.is_some() => recipe.switches().iter().for_each(|it| it.end()),
            Err(error) => return Err(error),
        }
    }
    Ok(news)
}
