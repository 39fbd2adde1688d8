//! The published state, and the holds of those who read it.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use freshet_catalog::{Catalog, Item};
use freshet_plan::physical::PinnedPlan;
use freshet_repr::datetime::wall_time;
use freshet_repr::{CollectionId, Error, ObjectId, Result, ShardId, Time, error};
use freshet_storage::{Hold, Shard, TimeCounts};
use freshet_table::index::{IndexRegistry, Indexes};
use parking_lot::Mutex;

use crate::Collection;
use crate::collection::Inputs;
use crate::version::former_shard;

/// What changes with DDL.
#[derive(Clone, Default)]
pub struct World {
    pub catalog: Catalog,
    pub collections: imbl::OrdMap<CollectionId, Arc<Collection>>,
    pub shards: imbl::OrdMap<ShardId, Arc<Shard>>,
    pub indexes: Indexes,
    /// The tables of sources that do not have their first contents yet.
    pub loading: imbl::OrdSet<ShardId>,
}

impl World {
    /// The tables and materialized views that a plan can read.
    pub fn inputs_of(&self, plan: &PinnedPlan) -> Result<Inputs> {
        let input = |id| {
            let missing = || Error::internal(format!("a plan reads the unknown collection {id}"));
            Ok((id, Arc::clone(self.collections.get(&id).ok_or_else(missing)?)))
        };
        plan.inputs().into_iter().map(input).collect()
    }

    pub fn shard(&self, id: ShardId) -> Result<Arc<Shard>> {
        self.shards
            .get(&id)
            .cloned()
            .ok_or_else(|| Error::internal(format!("shard {id} is unknown")))
    }

    /// Call it once the objects that have `changed` have their shards.
    pub fn refresh_indexes(
        &mut self,
        registry: &IndexRegistry,
        changed: impl Iterator<Item = ObjectId>,
    ) -> Result<()> {
        let shard = |relation: &Item| self.shards.get(&relation.durable()?.shard).cloned();
        registry.refresh(&mut self.indexes, (&self.catalog, changed), shard).map(drop)
    }

    /// Adds an object that has a shard, after its inputs.
    pub fn add(&mut self, item: &Item, shard: Arc<Shard>) -> Result<()> {
        let collection = match item {
            Item::MaterializedView(view) => {
                let inputs = self.inputs_of(&view.plan)?;
                Collection::view(shard, (&view.plan, view.history.revision), &inputs)
            }
            _ => Collection::table(shard),
        };
        self.insert(item, collection);
        Ok(())
    }

    /// `present` is the collection of the object's present version.
    pub fn insert(&mut self, item: &Item, present: Arc<Collection>) {
        self.shards.insert(present.shard.id, Arc::clone(&present.shard));
        if item.origin().is_some_and(|it| it.export().is_some()) && present.shard.valid_from() == 0
        {
            self.loading.insert(present.shard.id);
        }
        for version in item.former_versions() {
            let shard = former_shard(&present.shard, item, version);
            let former =
                if shard.is_view() { present.version(shard) } else { Collection::table(shard) };
            self.collections.insert(version.collection, former);
        }
        self.collections.extend(item.relation().map(|(id, _)| (id, present)));
    }

    /// Returns the shard, and the collection if it has one.
    pub fn remove(&mut self, item: &Item) -> Option<(Arc<Shard>, Option<Arc<Collection>>)> {
        let shard = self.shards.remove(&item.durable()?.shard)?;
        self.loading.remove(&shard.id);
        for version in item.former_versions() {
            self.collections.remove(&version.collection);
        }
        Some((shard, item.relation().and_then(|(id, _)| self.collections.remove(&id))))
    }
}

#[derive(Default)]
pub struct Registry {
    /// Every commit up to this time is durable and visible, and no other will get such a time.
    pub time: Time,
    pub world: Arc<World>,
    /// Gets the first time at which `world` may no longer hold.
    pub world_end: Arc<OnceLock<Time>>,
    holds: TimeCounts,
    expiring_holds: Vec<(Instant, Time)>,
    /// Until when so much of the recent past is held.
    recent_past: Option<(Instant, Duration)>,
}

impl Registry {
    pub fn new(time: Time, world: World) -> Registry {
        Registry { time, world: Arc::new(world), ..Registry::default() }
    }

    /// For the next minute.
    pub fn hold_recent_past(&mut self, past: Duration) {
        let now = Instant::now();
        if self.recent_past.is_none_or(|(deadline, longest)| longest <= past || deadline <= now) {
            self.recent_past = Some((now + Duration::from_secs(60), past));
        }
    }

    /// The times of the snapshots that hold all shards, in ascending order, and the published time.
    pub fn reads(&mut self) -> (Vec<Time>, Time) {
        let now = Instant::now();
        self.expiring_holds.retain(|(deadline, _)| *deadline > now);
        let expiring = self.expiring_holds.iter().map(|(_, time)| *time);
        self.recent_past.take_if(|(deadline, _)| *deadline <= now);
        let past = self
            .recent_past
            .map(|(_, past)| wall_time().saturating_sub(past.as_micros() as Time).min(self.time));
        let mut times = Vec::from_iter(expiring.chain(past).chain(self.holds.distinct()));
        times.sort_unstable();
        (times, self.time)
    }
}

/// What a snapshot holds in place of all shards for good.
enum Narrowed {
    Until(Instant),
    To { _holds: Vec<Hold> },
}

/// The catalog and all collections at one time. It holds their history, each up to a bound.
pub struct Snapshot {
    registry: Arc<Mutex<Registry>>,
    time: Time,
    world: Arc<World>,
    narrowed: OnceLock<Narrowed>,
}

impl Snapshot {
    pub(crate) fn take(registry: &Arc<Mutex<Registry>>) -> Snapshot {
        let mut locked = registry.lock();
        let (time, world) = (locked.time, Arc::clone(&locked.world));
        locked.holds.insert(time);
        Snapshot { registry: Arc::clone(registry), time, world, narrowed: OnceLock::new() }
    }

    /// With a hold of its own.
    pub(crate) fn duplicate(&self) -> Snapshot {
        self.registry.lock().holds.insert(self.time);
        Snapshot {
            registry: Arc::clone(&self.registry),
            time: self.time,
            world: Arc::clone(&self.world),
            narrowed: OnceLock::new(),
        }
    }

    /// It gets the first time at which the catalog may be another. `None` if that has passed.
    pub fn catalog_end(&self) -> Option<Arc<OnceLock<Time>>> {
        let registry = self.registry.lock();
        Arc::ptr_eq(&registry.world, &self.world).then(|| Arc::clone(&registry.world_end))
    }

    pub fn time(&self) -> Time {
        self.time
    }

    pub fn catalog(&self) -> &Catalog {
        &self.world.catalog
    }

    pub fn collection(&self, id: CollectionId) -> Option<&Arc<Collection>> {
        self.world.collections.get(&id)
    }

    pub fn shard(&self, id: ShardId) -> Option<&Arc<Shard>> {
        self.world.shards.get(&id)
    }

    pub fn indexes(&self) -> &Indexes {
        &self.world.indexes
    }

    /// The tables of sources that do not have their first contents.
    pub fn loading(&self) -> &imbl::OrdSet<ShardId> {
        &self.world.loading
    }

    /// The tables and materialized views that a plan can read.
    pub fn inputs_of(&self, plan: &PinnedPlan) -> Result<Vec<Arc<Collection>>> {
        Ok(self.world.inputs_of(plan)?.into_values().collect())
    }

    pub(crate) fn world(&self) -> &World {
        &self.world
    }

    /// Gives up the hold after `delay`, for a transaction that may stay open for days.
    pub fn expire_after(&self, delay: Duration) {
        self.narrowed.get_or_init(|| {
            let (deadline, mut registry) = (Instant::now() + delay, self.registry.lock());
            registry.expiring_holds.push((deadline, self.time));
            registry.holds.remove(self.time);
            Narrowed::Until(deadline)
        });
    }

    /// Gives up the history of all other shards.
    pub fn keep_only(&self, shards: impl Iterator<Item = ShardId>) {
        self.narrowed.get_or_init(|| {
            let shards = shards.filter_map(|id| self.shard(id));
            let holds = shards.map(|shard| shard.hold_earliest(self.time)).collect();
            self.registry.lock().holds.remove(self.time);
            Narrowed::To { _holds: holds }
        });
    }

    /// Fails once it has expired.
    pub fn check(&self) -> Result<()> {
        if matches!(self.narrowed.get(), Some(Narrowed::Until(end)) if Instant::now() >= *end) {
            let error = error!(SNAPSHOT_TOO_OLD, "snapshot too old");
            return Err(error.with_hint("A transaction gives up its snapshot a minute after it subscribes. Start a new one."));
        }
        Ok(())
    }
}

impl freshet_table::Snapshot for Snapshot {
    fn time(&self) -> Time {
        self.time
    }

    fn shard(&self, id: ShardId) -> Option<&Arc<Shard>> {
        self.shard(id)
    }

    fn segments(&self, table: CollectionId) -> Option<&freshet_storage::Segments> {
        self.collection(table).map(|collection| &collection.segments)
    }

    fn catalog(&self) -> &Catalog {
        self.catalog()
    }

    fn newest_catalog(&self) -> Option<Catalog> {
        let newest = &self.registry.lock().world;
        (!Arc::ptr_eq(newest, &self.world)).then(|| newest.catalog.clone())
    }

    fn check(&self) -> Result<()> {
        self.check()
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        match self.narrowed.get() {
            None => self.registry.lock().holds.remove(self.time),
            Some(Narrowed::Until(deadline)) => {
                let expiring = &mut self.registry.lock().expiring_holds;
                let own = expiring.iter().position(|hold| *hold == (*deadline, self.time));
                own.map(|index| expiring.swap_remove(index));
            }
            Some(Narrowed::To { .. }) => {}
        }
    }
}
