//! The open connections: their limit, and the ways to interrupt them.

use std::collections::HashMap;
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;

use freshet_repr::{Interrupt, Result, bail};
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::sync::Notify;

/// Sockets beyond the limit on sessions, so that a full server can still cancel and explain itself.
const SPARE_SOCKETS: usize = 256;

#[cfg(target_os = "linux")]
const HANG_UP: PollFlags = PollFlags::RDHUP;
#[cfg(not(target_os = "linux"))]
const HANG_UP: PollFlags = PollFlags::HUP;

pub struct Registry {
    max_sessions: usize,
    state: Mutex<State>,
    left: Notify,
}

#[derive(Default)]
struct State {
    entries: HashMap<i32, Entry>,
    sessions: usize,
    last_id: i32,
}

struct Entry {
    secret: i32,
    socket: Arc<TcpStream>,
    interrupt: Interrupt,
    is_session: bool,
    hung_up: bool,
}

/// What a client must know to cancel a statement.
#[derive(Clone, Copy)]
pub struct CancelKey {
    pub process_id: i32,
    pub secret: i32,
}

/// A connection's place in the registry, given up on drop.
pub struct Registration {
    pub registry: Arc<Registry>,
    pub key: CancelKey,
    pub socket: Arc<TcpStream>,
    pub interrupt: Interrupt,
}

pub fn terminate(socket: &TcpStream, interrupt: &Interrupt) {
    interrupt.shut_down();
    // This wakes a session that waits for its client. It fails only on a closed socket.
    let _ = socket.shutdown(Shutdown::Read);
}

impl Registry {
    pub fn new(max_sessions: usize) -> Registry {
        Registry { max_sessions, state: Mutex::default(), left: Notify::new() }
    }

    /// Closes the socket if there is no room even to refuse it politely.
    pub fn register(self: &Arc<Self>, socket: TcpStream) -> Option<Registration> {
        let mut state = self.state.lock();
        if state.entries.len() >= self.max_sessions.saturating_add(SPARE_SOCKETS) {
            return None;
        }
        let process_id = loop {
            state.last_id = state.last_id % i32::MAX + 1;
            if !state.entries.contains_key(&state.last_id) {
                break state.last_id;
            }
        };
        let (socket, interrupt, secret) = (Arc::new(socket), Interrupt::default(), rand::random());
        let entry = Entry {
            secret,
            socket: Arc::clone(&socket),
            interrupt: interrupt.clone(),
            is_session: false,
            hung_up: false,
        };
        state.entries.insert(process_id, entry);
        let key = CancelKey { process_id, secret };
        Some(Registration { registry: Arc::clone(self), key, socket, interrupt })
    }

    pub fn cancel(&self, key: CancelKey) {
        let state = self.state.lock();
        if let Some(entry) = state.entries.get(&key.process_id)
            && entry.secret == key.secret
        {
            entry.interrupt.cancel();
        }
    }

    /// Stops the statements of clients that have gone. That takes two calls, so that a client may
    /// send a short statement and close its end without waiting.
    pub fn notice_hang_ups(&self) {
        let mut state = self.state.lock();
        let sockets = state.entries.values().map(|entry| PollFd::new(&entry.socket, HANG_UP));
        let mut sockets: Vec<_> = sockets.collect();
        if !poll(&mut sockets, Some(&Timespec::default())).is_ok_and(|ready| ready > 0) {
            return;
        }
        let closed: Vec<_> = sockets.iter().map(|socket| !socket.revents().is_empty()).collect();
        for (entry, closed) in state.entries.values_mut().zip(closed) {
            if std::mem::replace(&mut entry.hung_up, closed) && closed {
                entry.interrupt.disconnect();
            }
        }
    }

    pub fn shut_down(&self) {
        for entry in self.state.lock().entries.values() {
            terminate(&entry.socket, &entry.interrupt);
        }
    }

    pub async fn emptied(&self) {
        while !self.state.lock().entries.is_empty() {
            self.left.notified().await;
        }
    }
}

impl Registration {
    /// Counts the connection against the limit on sessions.
    pub fn admit(&self) -> Result<()> {
        let mut state = self.registry.state.lock();
        if state.sessions >= self.registry.max_sessions {
            bail!(TOO_MANY_CONNECTIONS, "sorry, too many clients already");
        }
        state.sessions += 1;
        state.entries.entry(self.key.process_id).and_modify(|entry| entry.is_session = true);
        Ok(())
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut state = self.registry.state.lock();
        if state.entries.remove(&self.key.process_id).is_some_and(|entry| entry.is_session) {
            state.sessions -= 1;
        }
        self.registry.left.notify_one();
    }
}
