//! A cluster: workers, and the controller thread that feeds them and stores what they compute.

mod budget;
mod controller;
mod dataflow;
mod feed;
mod graph;
mod job;
mod pace;
mod peek;
mod status;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::JoinHandle;

use crossbeam_channel::Sender;
use freshet_compute::Workers;
use freshet_compute::protocol::PeekId;
use freshet_repr::{Error, ObjectId, Result, ShardId, Time};
use parking_lot::Mutex;

use self::budget::Budget;
use self::controller::Controller;
pub use self::job::{Job, Product, Recipe};
pub use self::pace::HURRY;
pub use self::peek::IndexRows;
use self::peek::PeekRequest;
pub use self::status::DataflowStatus;

/// Plans are dropped recursively. Only the pages that are touched take memory.
const STACK_SIZE: usize = 256 << 20;

/// Stands for the passing of time among the sources of a dataflow. No shard has this id.
const CLOCK: ShardId = ShardId(0);

pub enum Message {
    Start(Job),
    Drop(ObjectId),
    /// Somebody reads the view with this shard.
    Hurry(ShardId),
    Peek(PeekRequest),
    NextPage(PeekId, usize),
    EndPeek(PeekId),
    Status(Sender<Vec<DataflowStatus>>),
    Stop,
}

/// What the controller has not seen yet. Commits merge here, so a slow controller never blocks
/// a writer and costs no memory for each commit: it reads the updates from the shards.
#[derive(Default)]
struct Mail {
    now: Time,
    changed: BTreeSet<ShardId>,
    messages: Vec<Message>,
    /// Whether the controller will look soon, so that a commit need not wake it.
    is_dozing: bool,
}

#[derive(Clone)]
struct Mailbox {
    mail: Arc<Mutex<Mail>>,
    bell: Sender<()>,
}

impl Mailbox {
    fn send(&self, message: Message) {
        self.mail.lock().messages.push(message);
        self.ring();
    }

    fn ring(&self) {
        // A full channel means that the bell has been rung already.
        let _ = self.bell.try_send(());
    }
}

pub struct Cluster {
    mailbox: Mailbox,
    next_peek: AtomicU64,
    /// Whether some dataflow has [`CLOCK`] as a source.
    follows_clock: Arc<AtomicBool>,
    controller: Mutex<Option<JoinHandle<()>>>,
}

impl Cluster {
    pub fn start(workers: usize, dataflow_memory: Option<u64>) -> Result<Cluster> {
        let (workers, responses) = Workers::start(workers)?;
        let (bell, rung) = crossbeam_channel::bounded(1);
        let mailbox = Mailbox { mail: Arc::default(), bell };
        let mail = Arc::clone(&mailbox.mail);
        let follows_clock = Arc::new(AtomicBool::new(false));
        let controller =
            Controller::new(workers, Budget::new(dataflow_memory), Arc::clone(&follows_clock));
        let run = move || controller.run(&mail, &rung, &responses);
        let thread =
            std::thread::Builder::new().name("controller".to_owned()).stack_size(STACK_SIZE);
        Ok(Cluster {
            mailbox,
            next_peek: AtomicU64::new(0),
            follows_clock,
            controller: Mutex::new(Some(thread.spawn(run).map_err(Error::internal)?)),
        })
    }

    /// Tells of the commits up to `now`.
    pub fn publish(
        &self,
        now: Time,
        changed: impl IntoIterator<Item = ShardId>,
        messages: impl IntoIterator<Item = Message>,
    ) {
        let mut mail = self.mailbox.mail.lock();
        mail.now = now;
        mail.changed.extend(changed);
        mail.messages.extend(messages);
        let has_news = !mail.changed.is_empty() || self.follows_clock();
        let must_ring = !mail.messages.is_empty() || (has_news && !mail.is_dozing);
        drop(mail);
        if must_ring {
            self.mailbox.ring();
        }
    }

    pub fn follows_clock(&self) -> bool {
        self.follows_clock.load(Ordering::Relaxed)
    }

    pub fn send(&self, message: Message) {
        self.mailbox.send(message);
    }

    pub fn stop(&self) {
        self.send(Message::Stop);
        if let Some(controller) = self.controller.lock().take() {
            let _ = controller.join();
        }
    }
}
