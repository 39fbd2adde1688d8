//! A process that lends its threads to a cluster.

use std::collections::VecDeque;
use std::io::{self, BufReader};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender, bounded};
use freshet_repr::stack;
use timely::communication::allocator::ProcessBuilder;
use timely::communication::allocator::zero_copy::initialize::initialize_networking_from_sockets;
use timely::communication::{AllocatorBuilder, Hooks};

use super::channel::Channel;
use super::handshake::{Credentials, PATIENCE, VERSION};
use super::wire::{self, BUFFER_BYTES, Caller, Commands, HEARTBEAT, Membership, Report};
use crate::Memory;
use crate::protocol::{Command, Response};
use crate::threads::{RESPONSE_QUEUE, Threads};

/// For each link. Left to itself, timely keeps all the buffers of its busiest moment.
const SPARE_BUFFERS: usize = 2;

/// Of those that have not proved the secret yet. Beyond this, the oldest is hung up on.
const MAX_CALLS: usize = 256;

struct Host {
    secret: String,
    offer: usize,
    folder: PathBuf,
    is_claimed: AtomicBool,
    /// Calls from other processes of a cluster, each with its incarnation and index.
    peers: (Sender<Peer>, Receiver<Peer>),
    end: Sender<String>,
}

type Peer = (u128, usize, Channel);

/// Waits for a controller and works for it. Returns the reason once the cluster has fallen apart.
///
/// Timely cannot take down a cluster that has lost a member, so its threads are left as they are,
/// and the process must then be replaced.
pub fn host(
    listener: TcpListener,
    secret: String,
    workers: usize,
    folder: PathBuf,
) -> io::Result<String> {
    let (end, ended) = bounded(1);
    halt_on_lost_peer(end.clone());
    let (is_claimed, peers) = (AtomicBool::new(false), bounded(MAX_CALLS));
    let host = Arc::new(Host { secret, offer: workers, folder, is_claimed, peers, end });
    spawn("listener", move || {
        let mut unproved = VecDeque::<Weak<TcpStream>>::new();
        for socket in listener.incoming() {
            unproved.retain(|socket| socket.strong_count() > 0);
            if unproved.len() >= MAX_CALLS {
                let oldest = unproved.pop_front().and_then(|socket| socket.upgrade());
                oldest.inspect(|socket| _ = socket.shutdown(Shutdown::Both));
            }
            let host = Arc::clone(&host);
            let answered = socket.map(Arc::new).and_then(|socket| {
                unproved.push_back(Arc::downgrade(&socket));
                spawn("call", move || host.take_call(socket))
            });
            if let Err(error) = answered {
                tracing::warn!(%error, "a call was not taken");
                std::thread::sleep(HEARTBEAT);
            }
        }
    })?;
    ended.recv().map_err(io::Error::other)
}

fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<()> {
    stack::thread(name).spawn(freshet_repr::vital(run)).map(drop)
}

/// Timely's network threads report a lost peer by panicking, and unwinding them can abort.
fn halt_on_lost_peer(end: Sender<String>) {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        let thread = std::thread::current();
        let name = thread.name().unwrap_or_default();
        if !name.starts_with("timely:send") && !name.starts_with("timely:recv") {
            return report(panic);
        }
        let _ = end.try_send(format!("a peer: {}", panic.payload_as_str().unwrap_or_default()));
        loop {
            std::thread::park();
        }
    }));
}

impl Host {
    fn credentials(&self) -> Credentials<'_> {
        Credentials { secret: &self.secret, version: VERSION }
    }

    fn take_call(&self, socket: Arc<TcpStream>) {
        let caller = socket.peer_addr().map(|address| address.to_string()).unwrap_or_default();
        if let Err(error) = self.answer(socket) {
            tracing::warn!(caller, cause = wire::cause(&error), "a call has failed");
        }
    }

    fn answer(&self, unproved: Arc<TcpStream>) -> io::Result<()> {
        let mut socket = self.credentials().answer(unproved.try_clone()?)?;
        drop(unproved);
        if let Caller::Peer { incarnation, index } = wire::receive(&mut socket)? {
            return self.peers.0.try_send((incarnation, index, socket)).map_err(io::Error::other);
        }
        if self.is_claimed.swap(true, Ordering::AcqRel) {
            return wire::send(&mut socket, &None::<usize>);
        }
        let membership = socket.set_read_timeout(Some(4 * PATIENCE)).and_then(|()| {
            wire::send(&mut socket, &Some(self.offer))?;
            wire::receive(&mut socket)
        });
        match membership {
            Ok(membership) => {
                let Err(error) = self.work(socket, &membership);
                let _ = self.end.try_send(format!("the server: {}", wire::cause(&error)));
            }
            // The controller has not reached some other process.
            Err(_) => self.is_claimed.store(false, Ordering::Release),
        }
        Ok(())
    }

    fn work(
        &self,
        mut socket: Channel,
        membership: &Membership,
    ) -> io::Result<std::convert::Infallible> {
        let (responder, responses) = bounded(RESPONSE_QUEUE);
        let threads = self.join_peers(membership, responder);
        let joined = threads.as_ref().map(|_| Memory::of_this_process(&self.folder));
        wire::send(&mut socket, &joined)?;
        // They must not stop by themselves, as their peers would take that for a fault.
        let mut threads = std::mem::ManuallyDrop::new(threads.map_err(io::Error::other)?);
        let Membership { index, workers, addresses, .. } = membership;
        tracing::info!(index, workers, processes = addresses.len(), "joined a cluster");

        socket.set_read_timeout(Some(membership.timeout))?;
        let (out, folder) = (socket.clone(), self.folder.clone());
        let heartbeat = move || Report::Heartbeat(Memory::of_this_process(&folder));
        spawn("link", move || drop(wire::relay(&responses, out, Report::Response, heartbeat)))?;
        let mut input = BufReader::with_capacity(BUFFER_BYTES, socket);
        loop {
            let commands = wire::receive::<Commands>(&mut input)?;
            if commands.is_empty() {
                freshet_repr::memory::reclaim();
            }
            for (worker, command) in commands {
                match worker {
                    Some(worker) if worker >= *workers => return Err(wire::unknown_worker()),
                    Some(worker) => threads.send(worker, command),
                    None if let Command::Sweep(kept) = &command => crate::sweep(&self.folder, kept),
                    None => threads.broadcast(&command),
                }
            }
            threads.flush();
        }
    }

    /// Each process calls those before it.
    fn join_peers(
        &self,
        Membership { incarnation, addresses, index, workers, .. }: &Membership,
        responder: Sender<Response>,
    ) -> Result<Threads, String> {
        let mut sockets: Vec<_> = addresses.iter().map(|_| None).collect();
        for (address, place) in addresses.iter().zip(&mut sockets).take(*index) {
            let caller = Caller::Peer { incarnation: *incarnation, index: *index };
            let called = self.credentials().call(address);
            let called = called.and_then(|mut it| wire::send(&mut it, &caller).map(|()| it));
            let blame = |error| format!("it cannot reach {address}: {}", wire::cause(&error));
            *place = Some(called.map_err(blame)?);
        }
        let deadline = Instant::now() + 2 * PATIENCE;
        while let Some(missing) = (index + 1..sockets.len()).find(|at| sockets[*at].is_none()) {
            let blame = |_| format!("{} has not called it", addresses[missing]);
            let (its, at, socket) = self.peers.1.recv_deadline(deadline).map_err(blame)?;
            if let Some(place) = sockets.get_mut(at).filter(|_| its == *incarnation) {
                *place = Some(socket);
            }
        }
        let mut hooks = Hooks::default();
        hooks.refill.limit = Some(SPARE_BUFFERS);
        let local =
            ProcessBuilder::new_typed_vector(*workers, hooks.refill.clone(), hooks.spill.clone());
        let untimed = sockets.iter().flatten().try_for_each(|it| it.set_read_timeout(None));
        let (builders, network) = untimed
            .and_then(|()| {
                initialize_networking_from_sockets(local, sockets, *index, *workers, hooks)
            })
            .map_err(|error| error.to_string())?;
        let builders = builders.into_iter().map(AllocatorBuilder::Tcp).collect();
        Threads::start(builders, Box::new(network), responder, self.folder.clone())
    }
}
