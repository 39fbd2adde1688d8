//! Keeps a thread running for each source and sink of the catalog, and cleans up after dropped ones.

mod gateway;
mod pause;
mod sink_start;
mod specs;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use freshet_catalog::source::{Offer, Revising, SchemaChange};
use freshet_catalog::{Catalog, Item, Object, builtin};
use freshet_connectors::ledger::{self, Note};
use freshet_connectors::{Delivery, Health, Host, Ingestion, OutdatedKeys, Progress, Task};
use freshet_repr::{Error, Interrupt, ObjectId, Result, ShardId, Time, vital};
use freshet_storage::{Hold, Shard};
use parking_lot::{Mutex, RwLock};

pub(crate) use self::gateway::Gateway;
pub(crate) use self::pause::check_unpaused;
pub(crate) use self::sink_start::set_sink_starts;
use crate::Coordinator;
use crate::snapshot::World;

/// How often the ledger is searched for what has been dropped, and a clean-up is tried again.
const SWEEP: Duration = Duration::from_secs(5);
/// How long a shutdown waits for threads that are in a call to another system.
const LAST_WAIT: Duration = Duration::from_secs(6);

/// Tells how a table of this catalog becomes like what its upstream offers.
pub type Reviser = fn(&Coordinator, &Catalog, &Object, &Offer, Revising) -> Result<SchemaChange>;

/// A source is known by the shard of its progress, which no migration changes, and a sink by its id.
pub struct Connectors {
    running: Mutex<BTreeMap<u64, Running>>,
    /// Of sources, their tables, and sinks.
    failures: RwLock<BTreeMap<u64, Error>>,
    has_failures: AtomicBool,
    /// Since when each has been stalled, or a table has differed from its upstream. It is 0 for one
    /// that has not run since it was started.
    stalls: RwLock<BTreeMap<u64, Time>>,
    has_stalls: AtomicBool,
    /// For the sinks that have not started yet.
    holds: Mutex<BTreeMap<u64, Hold>>,
    bell: (Sender<()>, Receiver<()>),
    stopping: Interrupt,
    reviser: Reviser,
}

struct Running {
    work: Work,
    thread: JoinHandle<()>,
}

enum Work {
    Source(Arc<Task<Ingestion>>),
    Sink(Arc<Task<Delivery>>),
    Cleaning(Interrupt),
}

impl Work {
    fn interrupt(&self) -> &Interrupt {
        match self {
            Work::Source(task) => &task.interrupt,
            Work::Sink(task) => &task.interrupt,
            Work::Cleaning(interrupt) => interrupt,
        }
    }
}

impl Connectors {
    /// Call it before anything is compacted.
    pub(crate) fn open(world: &World, reviser: Reviser) -> Result<Connectors> {
        let (ledger, mut failures, mut holds) =
            (&world.shards[&builtin::LEDGER], BTreeMap::new(), BTreeMap::new());
        let mut stalls = BTreeMap::new();
        for owner in ledger::owners(ledger)? {
            stalls.extend(OutdatedKeys::load(ledger, owner)?.since.map(|since| (owner, since)));
            failures
                .extend(ledger::note(ledger, owner, Note::Failure)?.map(|cause| (owner, cause)));
            if let Some(Item::Sink(sink)) = world.catalog.get(ObjectId(owner)).map(|it| &it.item)
                && let Some(input) =
                    world.collections.get(&sink.from).filter(|_| !failures.contains_key(&owner))
                && let Some(Progress { time, .. }) = ledger::note(ledger, owner, Note::Delivered)?
            {
                holds.insert(owner, input.shard.hold_earliest(time));
            }
        }
        for sink in world.catalog.connectors().filter(|it| !failures.contains_key(&it.id.0)) {
            if !holds.contains_key(&sink.id.0) {
                holds.extend(sink_start::hold(sink, world));
            }
        }
        Ok(Connectors {
            running: Mutex::default(),
            has_failures: AtomicBool::new(!failures.is_empty()),
            failures: RwLock::new(failures),
            has_stalls: AtomicBool::new(!stalls.is_empty()),
            stalls: RwLock::new(stalls),
            holds: Mutex::new(holds),
            bell: crossbeam_channel::bounded(1),
            stopping: Interrupt::default(),
            reviser,
        })
    }

    /// Says that the catalog has changed.
    pub(crate) fn ring(&self) {
        let _ = self.bell.0.try_send(());
    }

    pub fn has_failures(&self) -> bool {
        self.has_failures.load(Ordering::Acquire)
    }

    /// Why a source, a table or a sink has been given up.
    pub fn failure(&self, owner: u64) -> Option<Error> {
        self.has_failures().then(|| self.failures.read().get(&owner).cloned())?
    }

    fn change_failures(&self, change: impl FnOnce(&mut BTreeMap<u64, Error>)) {
        let mut failures = self.failures.write();
        change(&mut failures);
        self.has_failures.store(!failures.is_empty(), Ordering::Release);
    }

    pub fn has_stalls(&self) -> bool {
        self.has_stalls.load(Ordering::Acquire)
    }

    /// For a source that is stalled, the last time at which it is known to have followed.
    pub fn stalled_since(&self, progress: &Shard) -> Option<Time> {
        let since = *self.stalls.read().get(&progress.id.0)?;
        Some(if since > 0 { since } else { progress.upper() })
    }

    fn change_stalls(&self, change: impl FnOnce(&mut BTreeMap<u64, Time>)) {
        let mut stalls = self.stalls.write();
        change(&mut stalls);
        self.has_stalls.store(!stalls.is_empty(), Ordering::Release);
    }

    pub fn health(&self, owner: u64) -> Health {
        match self.running.lock().get(&owner).map(|running| &running.work) {
            Some(Work::Source(task)) => task.health.lock().clone(),
            Some(Work::Sink(task)) => task.health.lock().clone(),
            _ => Health::Starting,
        }
    }

    /// The source whose progress has this shard, once it has been started.
    pub fn source(&self, owner: u64) -> Option<Arc<Task<Ingestion>>> {
        let running = self.running.lock();
        if let Work::Source(task) = &running.get(&owner)?.work {
            Some(Arc::clone(task))
        } else {
            None
        }
    }

    pub(crate) fn stop(&self) {
        self.stopping.shut_down();
        self.ring();
        let (running, deadline) =
            (std::mem::take(&mut *self.running.lock()), Instant::now() + LAST_WAIT);
        running.values().for_each(|running| running.work.interrupt().shut_down());
        while running.values().any(|running| !running.thread.is_finished())
            && Instant::now() < deadline
        {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

fn spawn(name: &str, work: Work, run: impl FnOnce() + Send + 'static) -> Result<Running> {
    let thread = std::thread::Builder::new()
        .name(name.to_owned())
        .stack_size(freshet_repr::stack::size())
        .spawn(vital(run));
    Ok(Running { work, thread: thread.map_err(Error::internal)? })
}

impl Coordinator {
    pub fn connectors(&self) -> &Connectors {
        &self.connectors
    }

    /// Fails from the first step of a shutdown on.
    pub fn check_running(&self) -> Result<()> {
        self.connectors.stopping.check()
    }

    pub(crate) fn start_connectors(self: &Arc<Self>) -> Result<()> {
        let this = Arc::clone(self);
        let host: Arc<dyn Host> = Arc::new(Gateway::new(self)?);
        let supervise = move || {
            while this.connectors.stopping.check().is_ok() {
                let has_unfinished = this.reconcile(&host).unwrap_or_else(|error| {
                    tracing::error!(%error, "sources and sinks could not be brought up to date");
                    false
                });
                let _ = this.connectors.bell.1.recv_timeout(if has_unfinished {
                    Interrupt::POLL
                } else {
                    SWEEP
                });
                // A run of DDL costs one pass over the catalog for each pause.
                std::thread::sleep(Duration::from_millis(5));
            }
        };
        let thread = std::thread::Builder::new()
            .name("connectors".to_owned())
            .stack_size(freshet_repr::stack::size());
        thread.spawn(vital(supervise)).map(drop).map_err(Error::internal)
    }

    /// Returns whether some thread has been told to end, and has not.
    fn reconcile(self: &Arc<Self>, host: &Arc<dyn Host>) -> Result<bool> {
        // Whatever has entries by now is in the next world, unless it has been dropped.
        let owners = ledger::owners(host.ledger())?;
        let published = self.now();
        let (time, world) = self.newest_world();
        let exists = |owner: &u64| {
            world.shards.contains_key(&ShardId(*owner))
                || world.catalog.get(ObjectId(*owner)).is_some()
        };
        let (ingestions, deliveries) =
            (specs::ingestions(&world, time)?, specs::deliveries(&world, self)?);
        let (connectors, mut running) = (&self.connectors, self.connectors.running.lock());
        connectors.stopping.check()?;
        running.retain(|owner, it| exists(owner) || !it.thread.is_finished());
        connectors.change_failures(|failures| failures.retain(|owner, _| exists(owner)));
        connectors.change_stalls(|stalls| stalls.retain(|owner, _| exists(owner)));
        // A sink notices by itself, and first waits for the receipts of what it has sent.
        let paused = world.catalog.paused().filter_map(|it| world.catalog.progress_of(it));
        paused.filter_map(|it| running.get(&it.0)).for_each(|it| it.work.interrupt().cancel());

        for (owner, spec) in ingestions {
            match running.get(&owner).map(|running| &running.work) {
                Some(Work::Source(task)) => task.offer_spec(spec),
                Some(_) => {}
                None => {
                    let task = Arc::new(Task::new(Arc::clone(host), owner, spec));
                    let work = Work::Source(Arc::clone(&task));
                    running.insert(
                        owner,
                        spawn("source", work, move || freshet_connectors::ingest(&task))?,
                    );
                }
            }
        }
        for (owner, spec) in deliveries {
            match running.get(&owner).map(|running| &running.work) {
                Some(Work::Sink(task)) if !task.spec().is_like(&spec) => {
                    *task.spec.lock() = Arc::new(spec)
                }
                Some(_) => {}
                None => {
                    let (task, hold) = (
                        Arc::new(Task::new(Arc::clone(host), owner, spec)),
                        connectors.holds.lock().remove(&owner),
                    );
                    let work = Work::Sink(Arc::clone(&task));
                    running.insert(
                        owner,
                        spawn("sink", work, move || freshet_connectors::deliver(&task, hold))?,
                    );
                }
            }
        }
        // A later one is for a sink whose commit is under way.
        connectors.holds.lock().retain(|_, hold| hold.time() > published);

        let dropped = running
            .iter()
            .filter(|(owner, it)| !exists(owner) && !matches!(it.work, Work::Cleaning(_)));
        let has_unfinished = dropped.inspect(|(_, it)| it.work.interrupt().shut_down()).count() > 0;
        // A thread may write for its tables until it has ended.
        for owner in owners.into_iter().filter(|owner| !exists(owner) && !has_unfinished) {
            if let std::collections::btree_map::Entry::Vacant(entry) = running.entry(owner) {
                let (host, interrupt) = (Arc::clone(host), Interrupt::default());
                entry.insert(spawn("cleaning", Work::Cleaning(interrupt.clone()), move || {
                    clean(&*host, owner, &interrupt)
                })?);
            }
        }
        Ok(has_unfinished)
    }
}

fn clean(host: &dyn Host, owner: u64, interrupt: &Interrupt) {
    let cleaned = freshet_connectors::drop_slot(host, owner, interrupt)
        .and_then(|()| ledger::forget(host, owner));
    if let Err(error) = cleaned {
        tracing::warn!(%error, "the clean-up after a dropped source will be tried again");
        let _ = freshet_connectors::pause(SWEEP, interrupt);
    }
}
