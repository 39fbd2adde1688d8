//! The open connections: their limit, and the ways to interrupt them.

use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, Shutdown, TcpStream};
use std::sync::Arc;

use freshet_repr::{Interrupt, Result, bail};
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::sync::Notify;

/// Sockets that have not logged in. As many as can wait to be accepted, so that a pool which opens
/// all its connections at once loses none.
const MAX_STRANGERS: usize = 1024;

#[cfg(target_os = "linux")]
const HANG_UP: PollFlags = PollFlags::RDHUP;
#[cfg(not(target_os = "linux"))]
const HANG_UP: PollFlags = PollFlags::HUP;

pub struct Registry {
    pub max_sessions: usize,
    state: Mutex<State>,
    left: Notify,
}

#[derive(Default)]
struct State {
    entries: HashMap<i32, Entry>,
    sessions: usize,
    /// The ids of those that have not logged in, oldest first, by where they come from.
    strangers: HashMap<IpAddr, VecDeque<i32>>,
    stranger_count: usize,
    last_id: i32,
    is_shut_down: bool,
}

impl State {
    fn enter(&mut self, socket: Option<Arc<TcpStream>>) -> (CancelKey, Interrupt) {
        let process_id = loop {
            self.last_id = self.last_id % i32::MAX + 1;
            if !self.entries.contains_key(&self.last_id) {
                break self.last_id;
            }
        };
        let (interrupt, secret) = (Interrupt::default(), rand::random());
        let entry = Entry {
            secret,
            socket,
            interrupt: interrupt.clone(),
            is_session: false,
            hung_up: false,
        };
        self.entries.insert(process_id, entry);
        (CancelKey { process_id, secret }, interrupt)
    }

    fn forget_stranger(&mut self, address: IpAddr, process_id: i32) {
        let Some(ids) = self.strangers.get_mut(&address) else { return };
        let forgotten = ids.iter().position(|id| *id == process_id).and_then(|at| ids.remove(at));
        self.stranger_count -= usize::from(forgotten.is_some());
        if ids.is_empty() {
            self.strangers.remove(&address);
        }
    }

    /// The oldest of the machine that has the most. Turning the newest away instead would let
    /// silent sockets lock everybody out.
    fn close_a_stranger(&mut self) {
        let most = self.strangers.iter().max_by_key(|(_, ids)| (ids.len(), -ids[0]));
        let Some((address, id)) = most.map(|(address, ids)| (*address, ids[0])) else { return };
        self.forget_stranger(address, id);
        if let Some(entry) = self.entries.get(&id) {
            entry.interrupt.disconnect();
            entry.socket.iter().for_each(|socket| _ = socket.shutdown(Shutdown::Both));
        }
    }
}

struct Entry {
    secret: i32,
    /// A request over HTTP has none of its own.
    socket: Option<Arc<TcpStream>>,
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
    address: IpAddr,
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

    pub fn register(self: &Arc<Self>, socket: Arc<TcpStream>, address: IpAddr) -> Registration {
        let mut state = self.state.lock();
        if state.stranger_count >= MAX_STRANGERS {
            state.close_a_stranger();
        }
        let (key, interrupt) = state.enter(Some(socket));
        state.strangers.entry(address).or_default().push_back(key.process_id);
        state.stranger_count += 1;
        Registration { registry: Arc::clone(self), key, address, interrupt }
    }

    /// For a request over HTTP that has logged in.
    pub fn admit_request(self: &Arc<Self>, address: IpAddr) -> Result<Registration> {
        let (key, interrupt) = self.state.lock().enter(None);
        let registration = Registration { registry: Arc::clone(self), key, address, interrupt };
        registration.admit().map(|()| registration)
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
        let sockets = state.entries.values().filter_map(|entry| entry.socket.as_ref());
        let mut sockets = Vec::from_iter(sockets.map(|socket| PollFd::new(socket, HANG_UP)));
        if !poll(&mut sockets, Some(&Timespec::default())).is_ok_and(|ready| ready > 0) {
            return;
        }
        let closed: Vec<_> = sockets.iter().map(|socket| !socket.revents().is_empty()).collect();
        for (entry, closed) in
            state.entries.values_mut().filter(|it| it.socket.is_some()).zip(closed)
        {
            if std::mem::replace(&mut entry.hung_up, closed) && closed {
                entry.interrupt.disconnect();
            }
        }
    }

    pub fn shut_down(&self) {
        let mut state = self.state.lock();
        state.is_shut_down = true;
        for entry in state.entries.values() {
            match &entry.socket {
                Some(socket) => terminate(socket, &entry.interrupt),
                None => entry.interrupt.shut_down(),
            }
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
        // An HTTP connection that is already open can still bring requests.
        if state.is_shut_down {
            bail!(ADMIN_SHUTDOWN, "the database system is shutting down");
        }
        if state.sessions >= self.registry.max_sessions {
            bail!(TOO_MANY_CONNECTIONS, "sorry, too many clients already");
        }
        state.sessions += 1;
        state.forget_stranger(self.address, self.key.process_id);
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
        state.forget_stranger(self.address, self.key.process_id);
        self.registry.left.notify_one();
    }
}
