//! What a transaction leaves for its commit, besides its writes: deferred triggers, and notifications.

use std::rc::Rc;

use freshet_coordinator::Message;
use freshet_repr::{Result, bail, memory};
use freshet_syntax::tree::Notification;

use crate::session::Session;
use crate::trigger::Firing;

const MAX_CHANNEL_BYTES: usize = 63;
const MAX_PAYLOAD_BYTES: usize = 7999;

#[derive(Clone, Default)]
pub struct Agenda {
    pub firings: imbl::Vector<Rc<Firing>>,
    notifications: imbl::Vector<Rc<Notification>>,
    /// A transaction sends each only once.
    sent: imbl::HashSet<Rc<Notification>>,
}

pub fn check_notification(channel: &str, payload: &str) -> Result<()> {
    let problem = match (channel.len(), payload.len()) {
        (0, _) => "channel name cannot be empty",
        (length, _) if length > MAX_CHANNEL_BYTES => "channel name too long",
        (_, length) if length > MAX_PAYLOAD_BYTES => "payload string too long",
        _ => return memory::check(),
    };
    bail!(INVALID_PARAMETER_VALUE, "{problem}")
}

impl Agenda {
    /// Returns the command tag.
    pub fn add(&mut self, notification: Notification) -> Result<&'static str> {
        let notification = Rc::new(notification);
        let tag = match &*notification {
            Notification::Listen(_) => "LISTEN",
            Notification::Unlisten(_) => "UNLISTEN",
            Notification::Notify(channel, payload) => {
                check_notification(channel, payload).map(|()| "NOTIFY")?
            }
        };
        if tag != "NOTIFY" || self.sent.insert(Rc::clone(&notification)).is_none() {
            self.notifications.push_back(notification);
        }
        Ok(tag)
    }

    pub fn messages(&self, process_id: i32) -> Vec<Message> {
        let message = |it: &Rc<Notification>| match &**it {
            Notification::Notify(channel, payload) => {
                Some(Message { process_id, channel: channel.clone(), payload: payload.clone() })
            }
            Notification::Listen(_) | Notification::Unlisten(_) => None,
        };
        self.notifications.iter().filter_map(message).collect()
    }
}

impl Session {
    /// Once the transaction has committed.
    pub fn follow_channels(&self, agenda: &Agenda) {
        let listener = &mut *self.effects.listener.borrow_mut();
        for notification in &agenda.notifications {
            match &**notification {
                Notification::Listen(channel) => {
                    listener
                        .get_or_insert_with(|| {
                            self.coordinator.notifications.listener(self.database, self.process_id)
                        })
                        .listen(channel);
                }
                Notification::Unlisten(Some(channel)) => {
                    listener.iter().for_each(|it| it.unlisten(channel))
                }
                Notification::Unlisten(None) => *listener = None,
                Notification::Notify(..) => {}
            }
        }
    }
}
