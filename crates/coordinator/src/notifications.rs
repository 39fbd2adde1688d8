//! `NOTIFY` on its way to those who listen.
//!
//! A transaction takes a ticket before it commits, and messages go out in the order of the tickets. So one
//! that has seen the work of another never overtakes it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use freshet_repr::{ObjectId, Result, error, memory};
use parking_lot::Mutex;

/// Of the messages that wait for one session, unless that is more than its part of the memory.
const MAX_QUEUED_BYTES: usize = 256 << 20;
const PARTS_OF_MEMORY: u64 = 16;

pub struct Message {
    pub process_id: i32,
    pub channel: String,
    pub payload: String,
}

#[derive(Clone, Default)]
pub struct Notifications(Arc<Mutex<Hub>>);

#[derive(Default)]
struct Hub {
    /// By process id, here and in `channels`.
    queues: BTreeMap<i32, Queue>,
    channels: BTreeMap<ObjectId, BTreeMap<String, BTreeSet<i32>>>,
    /// From `first_ticket` on. `None` until its transaction has ended.
    tickets: VecDeque<Option<(ObjectId, Vec<Message>)>>,
    first_ticket: usize,
}

#[derive(Default)]
struct Queue {
    messages: Vec<Arc<Message>>,
    bytes: usize,
    wake: Option<Box<dyn Fn() + Send>>,
}

/// Dropping it sends nothing.
pub struct Ticket {
    hub: Notifications,
    /// `None` if it has no messages.
    number: Option<usize>,
    database: ObjectId,
    messages: Vec<Message>,
    has_committed: bool,
}

/// Dropping it leaves all its channels.
pub struct Listener {
    hub: Notifications,
    database: ObjectId,
    process_id: i32,
}

fn limit() -> usize {
    memory::available()
        .map_or(usize::MAX, |all| (all / PARTS_OF_MEMORY) as usize)
        .min(MAX_QUEUED_BYTES)
}

impl Message {
    fn size(&self) -> usize {
        size_of::<Message>() + self.channel.len() + self.payload.len()
    }
}

impl Hub {
    fn listeners(&self, database: ObjectId, channel: &str) -> impl Iterator<Item = i32> + use<'_> {
        self.channels.get(&database).and_then(|it| it.get(channel)).into_iter().flatten().copied()
    }

    fn deliver(&mut self, database: ObjectId, message: Message) {
        let message = Arc::new(message);
        for listener in Vec::from_iter(self.listeners(database, &message.channel)) {
            let Some(queue) = self.queues.get_mut(&listener) else { continue };
            queue.bytes += message.size();
            queue.messages.push(Arc::clone(&message));
            queue.wake.iter().filter(|_| queue.messages.len() == 1).for_each(|wake| wake());
        }
    }
}

impl Notifications {
    /// Fails if a listener has no room for the messages.
    pub fn reserve(&self, database: ObjectId, messages: Vec<Message>) -> Result<Ticket> {
        let (mut hub, mut added, limit) = (self.0.lock(), BTreeMap::new(), limit());
        for message in &messages {
            for listener in hub.listeners(database, &message.channel) {
                let bytes = added
                    .entry(listener)
                    .or_insert_with(|| hub.queues.get(&listener).map_or(0, |it| it.bytes));
                *bytes += message.size();
                if *bytes > limit {
                    return Err(error!(PROGRAM_LIMIT_EXCEEDED, "too many notifications in the NOTIFY queue")
                        .with_hint(format!("The session with PID {listener} has to end its transaction, or to read what it was sent.")));
                }
            }
        }
        let number = (!messages.is_empty()).then_some(hub.first_ticket + hub.tickets.len());
        hub.tickets.extend(number.map(|_| None));
        Ok(Ticket { hub: self.clone(), number, database, messages, has_committed: false })
    }

    pub fn listener(&self, database: ObjectId, process_id: i32) -> Listener {
        self.0.lock().queues.insert(process_id, Queue::default());
        Listener { hub: self.clone(), database, process_id }
    }

    /// Of the fullest queue, from 0 to 1.
    pub fn usage(&self) -> f64 {
        self.0.lock().queues.values().map(|it| it.bytes).max().unwrap_or(0) as f64 / limit() as f64
    }
}

impl Ticket {
    pub fn publish(mut self) {
        self.has_committed = true;
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let Some(number) = self.number else { return };
        let hub = &mut *self.hub.0.lock();
        let messages =
            if self.has_committed { std::mem::take(&mut self.messages) } else { Vec::new() };
        hub.tickets[number - hub.first_ticket] = Some((self.database, messages));
        while let Some((database, messages)) = hub.tickets.front_mut().and_then(Option::take) {
            hub.tickets.pop_front();
            hub.first_ticket += 1;
            messages.into_iter().for_each(|message| hub.deliver(database, message));
        }
    }
}

impl Listener {
    pub fn listen(&self, channel: &str) {
        self.hub
            .0
            .lock()
            .channels
            .entry(self.database)
            .or_default()
            .entry(channel.to_owned())
            .or_default()
            .insert(self.process_id);
    }

    pub fn unlisten(&self, channel: &str) {
        if let Some(channels) = self.hub.0.lock().channels.get_mut(&self.database)
            && let Some(listeners) = channels.get_mut(channel)
            && listeners.remove(&self.process_id)
            && listeners.is_empty()
        {
            channels.remove(channel);
        }
    }

    pub fn channels(&self) -> Vec<String> {
        let hub = self.hub.0.lock();
        let all = hub.channels.get(&self.database).into_iter().flatten();
        all.filter(|(_, listeners)| listeners.contains(&self.process_id))
            .map(|(name, _)| name.clone())
            .collect()
    }

    /// Asks `waker` only once, for what is called when a message comes to the empty queue.
    pub fn wake_with(&self, waker: impl FnOnce() -> Result<Box<dyn Fn() + Send>>) -> Result<()> {
        if let Some(queue) =
            self.hub.0.lock().queues.get_mut(&self.process_id).filter(|it| it.wake.is_none())
        {
            queue.wake = Some(waker()?);
        }
        Ok(())
    }

    pub fn take(&self) -> Vec<Arc<Message>> {
        let mut hub = self.hub.0.lock();
        hub.queues.get_mut(&self.process_id).map_or_else(Vec::new, |queue| {
            queue.bytes = 0;
            std::mem::take(&mut queue.messages)
        })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.channels().iter().for_each(|channel| self.unlisten(channel));
        self.hub.0.lock().queues.remove(&self.process_id);
    }
}
