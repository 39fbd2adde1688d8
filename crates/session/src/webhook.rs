//! Adding the deliveries of webhooks to their tables.
//!
//! Each table that gets some has a thread with a session of its owner. That takes all deliveries that are waiting,
//! checks each, and inserts their rows with one statement. So 64 senders share one commit, and the table's constraints and
//! triggers apply as to any `INSERT`. If that fails, each delivery is tried alone.

mod request;
mod writer;

use std::collections::HashMap;
use std::sync::Arc;

use crossbeam_channel::{Sender, TrySendError};
use freshet_catalog::{Catalog, Name, Namespace};
use freshet_coordinator::Coordinator;
use freshet_repr::{Error, ObjectId, stack};
use parking_lot::Mutex;

use self::writer::{Job, work};

/// The deliveries that may wait for one table.
const MAX_WAITING: usize = 4096;

pub struct Delivery {
    pub body: bytes::Bytes,
    /// Their names are in lower case.
    pub headers: Vec<(String, String)>,
    /// Gets the outcome, once the rows are durable.
    pub answer: Box<dyn FnOnce(Result<(), Refusal>) + Send>,
}

#[derive(Clone)]
pub enum Refusal {
    NoWebhook,
    Forbidden,
    Busy,
    /// Sending it again cannot help.
    Invalid(Error),
    Failed(Error),
}

pub struct Webhooks {
    coordinator: Arc<Coordinator>,
    queues: Mutex<HashMap<ObjectId, Sender<Job>>>,
    /// The tables that have a retention in this catalog.
    retaining: Mutex<(Catalog, Vec<ObjectId>)>,
}

impl Webhooks {
    pub fn new(coordinator: &Arc<Coordinator>) -> Webhooks {
        Webhooks {
            coordinator: Arc::clone(coordinator),
            queues: Mutex::default(),
            retaining: Mutex::default(),
        }
    }

    /// The table with these names, if it has a webhook.
    pub fn find(&self, [database, schema, table]: [&str; 3]) -> Option<ObjectId> {
        let catalog = self.coordinator.catalog();
        let schema =
            catalog.find_schema(crate::find_database(&catalog, database).ok()?.0.id, schema)?;
        let table = catalog.find(&Name(Namespace::Relation(schema.id), table.to_owned()))?;
        catalog.webhook_of(table.id).map(|_| table.id)
    }

    /// It never waits.
    pub fn deliver(&self, table: ObjectId, delivery: Delivery) {
        if let Some(Job::Deliver(refused)) = self.enqueue(table, Job::Deliver(delivery)) {
            (refused.answer)(Err(Refusal::Busy));
        }
    }

    /// Gives the job back if there is no room for it.
    fn enqueue(&self, table: ObjectId, job: Job) -> Option<Job> {
        let mut queues = self.queues.lock();
        let queue = queues.entry(table).or_insert_with(|| {
            let ((queue, jobs), coordinator) =
                (crossbeam_channel::bounded(MAX_WAITING), Arc::clone(&self.coordinator));
            if let Err(error) =
                stack::thread("webhook").spawn(move || work(&coordinator, table, &jobs))
            {
                tracing::error!(%error, "a webhook has no thread");
            }
            queue
        });
        let refused = queue.try_send(job).err()?;
        if refused.is_disconnected() {
            queues.remove(&table);
        }
        Some(TrySendError::into_inner(refused))
    }

    /// Has old rows deleted, and ends the threads of dropped webhooks. Call it each second.
    pub fn tidy(&self) {
        let (catalog, mut retaining) = (self.coordinator.catalog(), self.retaining.lock());
        if !catalog.is_same(&retaining.0) {
            self.queues.lock().retain(|table, _| catalog.webhook_of(*table).is_some());
            let tables = catalog
                .objects()
                .filter(|it| it.item.webhook().is_some_and(|it| it.retention.is_some()));
            *retaining = (catalog.clone(), tables.filter_map(|it| it.parent).collect());
        }
        retaining.1.iter().for_each(|table| _ = self.enqueue(*table, Job::Expire));
    }
}
