//! Opening a data folder: the catalog, the shards, and the dataflows from their stored plans.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use freshet_catalog::{Catalog, Item, Object, builtin, stored};
use freshet_repr::{Result, Time};
use freshet_storage::{Counters, Recovered, Storage};
use parking_lot::Mutex;

use crate::clock::Clock;
use crate::cluster::{Cluster, Job, Message, Recipe};
use crate::collection::descriptor;
use crate::maintenance::Maintenance;
use crate::sequence::Sequences;
use crate::snapshot::{Registry, World};
use crate::{Config, Coordinator};

impl Coordinator {
    /// `system_relations` join the catalog without being stored.
    pub fn open(config: &Config, system_relations: Vec<Object>) -> Result<Arc<Coordinator>> {
        let storage = Storage::open(&config.data_dir)?;
        let mut recovered = storage.recover()?;
        let mut batch = storage.batch();
        let mut objects = Vec::new();
        for entry in &recovered.catalog_entries {
            objects.push(stored::decode(entry)?);
        }
        if recovered.counters.starts == 0 {
            for object in builtin::initial_objects() {
                batch.set_catalog_entry(object.id, Some(&stored::encode(&object)?));
                objects.push(object);
            }
        }
        let objects = objects.into_iter().chain(builtin::system_schemas()).chain(system_relations);
        let world = open_collections(Catalog::from_objects(objects), &mut recovered)?;
        let sequences =
            Sequences::open(&world.catalog, std::mem::take(&mut recovered.sequences), &storage)?;
        let jobs = resume_jobs(&world)?;

        let clock = Clock::after(recovered.counters.lease);
        let counters = Counters {
            lease: clock.next(),
            next_id: recovered.counters.next_id.max(builtin::FIRST_USER_ID),
            starts: recovered.counters.starts + 1,
        };
        batch.commit(counters)?;
        tracing::info!(
            shards = world.shards.len(),
            dataflows = jobs.len(),
            "opened the data folder"
        );

        let registry = Arc::new(Mutex::new(Registry::new(counters.lease, world)));
        let cluster = Cluster::start(config.workers, config.dataflow_memory)?;
        cluster.publish(counters.lease, [], jobs.into_iter().map(Message::Start));
        let coordinator = Arc::new(Coordinator {
            maintenance: Maintenance::start(storage.clone(), Arc::clone(&registry))?,
            storage,
            clock,
            registry,
            queue: Default::default(),
            lease: Mutex::new(counters.lease),
            next_id: AtomicU64::new(counters.next_id),
            starts: counters.starts,
            row_counter: AtomicU64::new(0),
            sequences,
            cluster,
            locks: Default::default(),
            temporary_views: Default::default(),
            visitors: Default::default(),
        });
        coordinator.start_ticking()?;
        Ok(coordinator)
    }
}

fn open_collections(catalog: Catalog, recovered: &mut Recovered) -> Result<World> {
    let mut world = World { catalog: catalog.clone(), ..World::default() };
    let ids: Vec<_> = catalog.objects().map(|object| object.id).collect();
    for object in catalog.with_dependencies(&ids) {
        if let Some(durable) = object.item.durable() {
            world.add(
                &object.item,
                recovered.open_shard(durable.shard, descriptor(&object.item))?,
            )?;
        }
    }
    Ok(world)
}

/// Indexes come first, and start early enough for every view to share them.
fn resume_jobs(world: &World) -> Result<Vec<Job>> {
    let views = world.shards.values().filter(|shard| shard.is_view());
    let tables = world.shards.values().map(|shard| shard.upper());
    let earliest: Time = views.map(|view| view.resume_time()).min().or(tables.max()).unwrap_or(0);
    let ids: Vec<_> = world.catalog.objects().map(|object| object.id).collect();
    // A view that has to start afresh moves the start of all that reads it, so views go first here.
    let mut objects = world.catalog.with_dependencies(&ids);
    objects.sort_by_key(|object| matches!(object.item, Item::Index(_)));
    let mut jobs = Vec::new();
    for object in objects {
        let Some(recipe) = Recipe::of(object, world)? else { continue };
        let time = recipe.views().iter().map(|view| view.shard.resume_time()).min();
        jobs.push(recipe.start_at(time.unwrap_or(earliest))?);
    }
    jobs.sort_by_key(|job| !job.recipe.views().is_empty());
    Ok(jobs)
}
