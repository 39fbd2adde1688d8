//! A cluster: workers, and the controller thread that feeds them and stores what they compute.

mod analysis;
mod budget;
mod controller;
mod dataflow;
mod feed;
mod graph;
mod handover;
mod job;
mod mail;
mod on_demand;
mod pace;
mod peek;
mod saved;
mod scanner;
mod sieve;
mod site;
mod status;
mod trials;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::JoinHandle;

use freshet_repr::{ClusterId, Error, Result, ShardId, Time, error, stack, vital};
use freshet_storage::Storage;
use parking_lot::{Mutex, RwLock};

use self::budget::Budget;
use self::controller::{Controller, Saves};
pub use self::job::{Job, Product, Recipe, resume};
pub use self::mail::{Mailbox, Message};
pub use self::pace::HURRY;
pub use self::peek::IndexRows;
pub use self::saved::SavedStates;
pub use self::site::Site;
pub use self::status::{ClusterStatus, DataflowStatus};
pub use self::trials::{MAX_TRIED_UPDATES, Uncommitted};
use crate::Config;

/// Stands for the passing of time among the sources of a dataflow. No shard has this id.
const CLOCK: ShardId = ShardId(0);

/// Dropping it closes it, without waiting.
pub struct Cluster {
    mailbox: Mailbox,
    next_request: AtomicU64,
    /// Whether some dataflow has [`CLOCK`] as a source.
    follows_clock: Arc<AtomicBool>,
    controller: Mutex<Option<JoinHandle<()>>>,
}

impl Cluster {
    /// It has no workers before [`Message::Configure`].
    pub fn start(
        id: ClusterId,
        config: &Config,
        storage: &Storage,
        saved: SavedStates,
    ) -> Result<Cluster> {
        let (mailbox, bell) = Mailbox::new();
        let follows_clock = Arc::new(AtomicBool::new(false));
        let budget = Budget::new(config.dataflow_memory);
        let folder = storage.state_folder().join(id.0.to_string());
        let saves = Saves::new(storage.clone(), folder, config.save_interval);
        let controller =
            Controller::new(mailbox.clone(), budget, (saves, saved), Arc::clone(&follows_clock));
        let run = vital(move || controller.run(&bell));
        let thread = stack::thread("controller").spawn(run).map_err(Error::internal)?;
        let (next_request, controller) = (AtomicU64::new(0), Mutex::new(Some(thread)));
        Ok(Cluster { mailbox, next_request, follows_clock, controller })
    }

    fn follows_clock(&self) -> bool {
        self.follows_clock.load(Ordering::Relaxed)
    }

    pub fn send(&self, message: Message) {
        self.mailbox.send(message);
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.send(Message::Close);
    }
}

/// What the commits up to one time mean for the clusters.
#[derive(Default)]
pub struct News {
    pub created: Vec<(ClusterId, Cluster)>,
    pub messages: Vec<(ClusterId, Message)>,
    pub dropped: Vec<ClusterId>,
    /// Whether some view has another plan.
    pub has_redefinitions: bool,
}

impl News {
    pub fn append(&mut self, later: News) {
        self.created.extend(later.created);
        self.messages.extend(later.messages);
        self.dropped.extend(later.dropped);
        self.has_redefinitions |= later.has_redefinitions;
    }
}

#[derive(Default)]
pub struct Clusters(RwLock<BTreeMap<ClusterId, Arc<Cluster>>>);

fn dropped() -> Error {
    error!(UNDEFINED_OBJECT, "the cluster has been dropped")
}

impl Clusters {
    pub fn get(&self, id: ClusterId) -> Result<Arc<Cluster>> {
        self.0.read().get(&id).cloned().ok_or_else(dropped)
    }

    /// Tells of the commits up to `now`, which have `changed` these tables.
    pub fn publish(&self, now: Time, changed: &[ShardId], mut news: News) {
        for (id, cluster) in news.created {
            self.0.write().insert(id, Arc::new(cluster));
        }
        for (id, cluster) in self.0.read().iter() {
            let own = news.messages.extract_if(.., |(to, _)| to == id).map(|(_, message)| message);
            let last = news.has_redefinitions.then_some(Message::Redefined);
            let stop = news.dropped.contains(id).then_some(Message::Close);
            let messages = own.chain(last).chain(stop);
            cluster.mailbox.publish(now, changed, messages, cluster.follows_clock());
        }
        for id in news.dropped {
            self.0.write().remove(&id);
        }
    }

    /// Whether somebody reads or follows a view.
    pub fn has_readers(&self) -> bool {
        self.0.read().values().any(|cluster| cluster.mailbox.has_readers())
    }

    /// Tells of commits up to `time` that are not durable yet, and whose updates these tables have.
    pub fn preview(&self, time: Time, tables: &[ShardId]) {
        self.0.read().values().for_each(|cluster| cluster.mailbox.preview(time, tables));
    }

    pub fn follow_clock(&self) -> bool {
        self.0.read().values().any(|cluster| cluster.follows_clock())
    }

    /// Waits for the controllers.
    pub fn stop(&self) {
        let clusters = std::mem::take(&mut *self.0.write());
        clusters.values().for_each(|cluster| cluster.send(Message::Stop));
        for controller in clusters.values().filter_map(|cluster| cluster.controller.lock().take()) {
            let _ = controller.join();
        }
    }
}
