//! What sessions share.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use freshet_catalog::{Catalog, Item, Object};
use freshet_plan::Measures;
use freshet_repr::datetime::wall_time;
use freshet_repr::sorter::ScratchSpace;
use freshet_repr::{ClusterId, Interrupt, ObjectId, Result, Row, ShardId, Time, bail};
use freshet_storage::{Need, Shard, Storage};
use freshet_table::Server;
use freshet_table::index::IndexRegistry;
use freshet_table::locks::Locks;
use parking_lot::Mutex;

use crate::activity::Backends;
use crate::background::Background;
use crate::bookmarks::Resumption;
use crate::clock::Clock;
use crate::cluster::{ClusterStatus, Clusters, IndexRows};
use crate::collection::descriptor;
use crate::commit::Queue;
use crate::connectors::Connectors;
use crate::maintenance::{Maintenance, compact};
use crate::sequence::Sequences;
use crate::snapshot::{Registry, Snapshot, World};
use crate::statements::Statements;
use crate::statistics::CommitStatistics;
use crate::temporary::TemporaryViews;

/// A row id is the number of the server's start, followed by this many bits of a counter.
const ROW_COUNTER_BITS: u32 = 40;

#[derive(Clone)]
pub struct Config {
    pub data_dir: PathBuf,
    /// Threads of a cluster that does not say how many it has.
    pub workers: usize,
    /// The bytes that one dataflow may hold; by default a quarter of the disk.
    pub dataflow_memory: Option<u64>,
    /// How long a dataflow that changes waits before it saves its state.
    pub save_interval: Duration,
    /// The folder within which local stages must lie.
    pub file_root: Option<PathBuf>,
    /// The folder that gets backups.
    pub backup_dir: Option<PathBuf>,
    /// Has the key that seals secrets; by default a file in the data folder.
    pub key_file: Option<PathBuf>,
    pub accepts_log_damage: bool,
    /// The bytes of one relation's history that a reader may hold.
    pub history_limit: Option<u64>,
    /// The rows from which a table gets segments.
    pub segment_rows: Option<u64>,
}

pub struct Coordinator {
    pub(crate) storage: Storage,
    pub(crate) clock: Clock,
    pub(crate) registry: Arc<Mutex<Registry>>,
    pub(crate) queue: Queue,
    /// The durable bound on the times that may be published. Holding it is the right to commit.
    pub(crate) lease: Mutex<Time>,
    pub(crate) next_id: AtomicU64,
    pub(crate) starts: u64,
    pub(crate) row_counter: AtomicU64,
    pub(crate) sequences: Sequences,
    pub(crate) locks: Arc<Locks>,
    pub(crate) config: Config,
    pub(crate) clusters: Clusters,
    pub(crate) connectors: Connectors,
    pub(crate) slots: crate::Slots,
    pub(crate) exports: crate::exports::Exports,
    /// Tells this data folder and its copies from all others.
    pub system_id: u64,
    pub(crate) resumption: Mutex<Resumption>,
    pub(crate) temporary_views: TemporaryViews,
    pub(crate) backends: Backends,
    pub(crate) maintenance: Maintenance,
    pub(crate) background: Background,
    pub(crate) index_registry: IndexRegistry,
    pub statistics: CommitStatistics,
    pub statements: Statements,
    pub notifications: crate::Notifications,
    /// The calls of `pg_reload_conf`, which sessions watch.
    pub reloads: AtomicU64,
}

impl Server for Coordinator {
    fn storage(&self) -> &Storage {
        &self.storage
    }

    fn new_stamp(&self) -> Time {
        self.clock.next()
    }

    fn new_row_id(&self) -> Result<i64> {
        let counter = self.row_counter.fetch_add(1, Ordering::Relaxed);
        if counter >> ROW_COUNTER_BITS != 0 {
            bail!(PROGRAM_LIMIT_EXCEEDED, "the row ids are used up; a restart gives new ones");
        }
        Ok(((self.starts - 1) << ROW_COUNTER_BITS | counter) as i64)
    }
}

impl Coordinator {
    /// Takes the present time and a hold on it, in one step.
    pub fn snapshot(&self) -> Snapshot {
        self.keep_up_for_reading();
        Snapshot::take(&self.registry)
    }

    /// The time of the newest snapshot.
    pub fn now(&self) -> Time {
        self.registry.lock().time
    }

    /// For readers that may go back so far.
    pub fn keep_history_for(&self, past: Duration) {
        self.registry.lock().hold_recent_past(past);
    }

    /// The newest catalog.
    pub fn catalog(&self) -> Catalog {
        self.registry.lock().world.catalog.clone()
    }

    pub(crate) fn newest_world(&self) -> (Time, Arc<World>) {
        let registry = self.registry.lock();
        (registry.time, Arc::clone(&registry.world))
    }

    pub fn file_root(&self) -> Option<&Path> {
        self.config.file_root.as_deref()
    }

    /// For files that need not outlast the process.
    pub fn scratch_folder(&self) -> &Path {
        self.storage.scratch_folder()
    }

    pub fn scratch_space(&self) -> Arc<dyn ScratchSpace> {
        Arc::new(self.storage.clone())
    }

    pub fn locks(&self) -> &Arc<Locks> {
        &self.locks
    }

    pub fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    /// A time from the clock that no commit will have.
    pub fn new_stamp(&self) -> Time {
        self.clock.next()
    }

    /// The shard for a table or unique key that a transaction is creating.
    pub fn new_table_shard(&self, id: ShardId, table: &Item, time: Time) -> Arc<Shard> {
        self.storage.new_shard(id, descriptor(table), time)
    }

    /// Reads the arrangement of a plain view, or one key of it. `None` if it cannot answer for that time.
    pub fn read_index(
        &self,
        (cluster, index): (ClusterId, ObjectId),
        time: Time,
        key: Option<Row>,
        interrupt: &Interrupt,
    ) -> Result<Option<IndexRows>> {
        let Ok(cluster) = self.clusters.get(cluster) else { return Ok(None) };
        cluster.peek(index, time, key, interrupt)
    }

    /// `None` for a cluster that has been dropped, or is not committed yet.
    pub fn status(&self, id: ClusterId, interrupt: &Interrupt) -> Result<Option<ClusterStatus>> {
        self.clusters.get(id).map_or(Ok(None), |cluster| cluster.status(interrupt))
    }

    /// What has been measured of each operator of a materialized view or index, if its plan runs.
    pub fn analyze(&self, object: &Object, interrupt: &Interrupt) -> Result<Option<Vec<Measures>>> {
        let cluster = object.item.cluster().and_then(|id| self.clusters.get(id).ok());
        let Some((cluster, history)) = cluster.zip(object.item.plan_history()) else {
            return Ok(None);
        };
        let owner = object.item.group().first().unwrap_or(&object.id);
        cluster.analyze((*owner, history.revision), interrupt)
    }

    /// Publishes `time` if the system clock has passed it, even though nothing has committed.
    pub fn reach_if_past(&self, time: Time) -> Result<()> {
        if self.now() < time && time <= wall_time() { self.tick(Duration::ZERO) } else { Ok(()) }
    }

    /// Waits until the published time has reached `time`.
    pub fn wait_for_time(&self, time: Time, interrupt: &Interrupt) -> Result<()> {
        while self.now() < time {
            interrupt.check_waiting()?;
            std::thread::sleep(
                Duration::from_micros(time.saturating_sub(wall_time())).min(Interrupt::POLL),
            );
            self.reach_if_past(time)?;
        }
        Ok(())
    }

    /// Returns the new folder, and a time up to which it has every commit.
    pub fn back_up(&self, name: &str, interrupt: &Interrupt) -> Result<(PathBuf, Time)> {
        let Some(folder) = &self.config.backup_dir else {
            bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "the server has no --backup-dir");
        };
        if name.is_empty() || name.starts_with('.') || name.contains('/') {
            bail!(INVALID_NAME, "the name of a backup has no slash, and starts with no dot");
        }
        let (target, time) = (folder.join(name), self.now());
        self.storage.back_up(&target, interrupt).map(|()| (target, time))
    }

    /// The bytes that storage takes, and those that its file system has left.
    pub fn disk_use(&self) -> (u64, Option<u64>) {
        (self.storage.size(), Some(self.storage.free_space()))
    }

    /// Fails while commits are refused, or some shard is not being compacted.
    pub fn check_health(&self) -> Result<()> {
        let failure = self.storage.failure().cloned().or_else(|| self.maintenance.failure());
        failure.map_or_else(|| self.storage.check_room(Need::Growth), Err)
    }

    /// Stops the workers and saves the views. Call it after the sessions have ended.
    pub fn shut_down(&self) {
        self.connectors.stop();
        self.clusters.stop();
        self.background.stop();
        self.maintenance.stop();
        if let Err(error) = self.sequences.close(&self.storage) {
            tracing::error!(%error, "sequences were not saved; they will skip some values");
        }
        let failure = compact(&self.storage, &self.registry).failure;
        let failure = self.storage.save_views().err().or(failure);
        if let Some(error) = self.storage.flush().err().or(failure) {
            tracing::error!(%error, "views were not saved; the next start catches them up");
        }
    }
}
