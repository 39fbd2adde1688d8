//! The controller's end of its connection to one process.

use std::io::{self, BufReader};
use std::net::Shutdown;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Sender, unbounded};
use freshet_repr::stack;
use freshet_repr::vital;
use parking_lot::Mutex;
use timely::communication::allocator::zero_copy::stream::Stream;

use super::Processes;
use super::channel::Channel;
use super::handshake::{Credentials, PATIENCE, VERSION};
use super::wire::{self, BUFFER_BYTES, Caller, Commands, Membership, Report};
use crate::Memory;
use crate::protocol::{Command, Response};

/// After this long without a heartbeat, a process is reported as silent.
const SILENCE: Duration = Duration::from_secs(2);

/// Dropping it ends the process's part in the cluster.
pub struct Link {
    address: String,
    socket: Channel,
    unsent: Commands,
    /// The controller limits what it has in flight, and the timeout how long that can wait.
    queue: Sender<Commands>,
    last_heard: Arc<Mutex<(Instant, Memory)>>,
}

fn blame(address: &str, error: &io::Error) -> String {
    format!("worker {address}: {}", wire::cause(error))
}

impl Processes {
    /// Returns a link to each process, and the number of workers in each.
    pub(crate) fn link(&self, responder: &Sender<Response>) -> Result<(Vec<Link>, usize), String> {
        let (mut sockets, mut least_offer) = (Vec::new(), usize::MAX);
        for address in &self.addresses {
            let (socket, offer) = self.claim(address).map_err(|error| blame(address, &error))?;
            sockets.push(socket);
            least_offer = least_offer.min(offer);
        }
        let (incarnation, workers) = (rand::random(), self.workers.unwrap_or(least_offer));
        for (index, socket) in sockets.iter_mut().enumerate() {
            let (addresses, timeout) = (self.addresses.clone(), self.timeout);
            wire::send(socket, &Membership { incarnation, addresses, index, workers, timeout })
                .map_err(|error| blame(&self.addresses[index], &error))?;
        }
        let start = |(address, socket): (&String, Channel)| {
            Link::start(
                address,
                socket,
                workers * self.addresses.len(),
                self.timeout,
                responder.clone(),
            )
            .map_err(|error| blame(address, &error))
        };
        Ok((self.addresses.iter().zip(sockets).map(start).collect::<Result<_, _>>()?, workers))
    }

    fn claim(&self, address: &str) -> io::Result<(Channel, usize)> {
        let mut socket = Credentials { secret: &self.secret, version: VERSION }.call(address)?;
        wire::send(&mut socket, &Caller::Controller)?;
        match wire::receive(&mut socket)? {
            Some(0) => Err(io::Error::other("it offers no workers")),
            Some(offer) => Ok((socket, offer)),
            None => Err(io::Error::other("it already belongs to a cluster")),
        }
    }
}

impl Link {
    fn start(
        address: &str,
        mut socket: Channel,
        all_workers: usize,
        timeout: Duration,
        responder: Sender<Response>,
    ) -> io::Result<Link> {
        socket.set_read_timeout(Some(4 * PATIENCE))?;
        let memory =
            wire::receive::<Result<Memory, String>>(&mut socket)?.map_err(io::Error::other)?;
        socket.set_read_timeout(Some(timeout))?;
        let (queue, commands) = unbounded();
        let link = Link {
            address: address.to_owned(),
            socket,
            unsent: Vec::new(),
            queue,
            last_heard: Arc::new(Mutex::new((Instant::now(), memory))),
        };
        let thread = || stack::thread("link");
        // The reader notices whatever makes the writer fail.
        let socket = link.socket.clone();
        thread().spawn(vital(move || wire::relay(&commands, socket, |it| it, Commands::new)))?;
        let (socket, last_heard) = (link.socket.clone(), Arc::clone(&link.last_heard));
        let address = address.to_owned();
        thread().spawn(vital(move || {
            if let Err(error) = listen(socket, all_workers, &responder, &last_heard) {
                let _ = responder.send(Response::Lost(blame(&address, &error)));
            }
        }))?;
        Ok(link)
    }

    /// `None` is every worker of the process.
    pub fn send(&mut self, worker: Option<usize>, command: Command) {
        self.unsent.push((worker, command));
    }

    pub fn flush(&mut self) {
        if !self.unsent.is_empty() {
            let _ = self.queue.send(std::mem::take(&mut self.unsent));
        }
    }

    pub fn memory(&self) -> Memory {
        self.last_heard.lock().1
    }

    pub fn silence(&self) -> Option<String> {
        let is_silent = self.last_heard.lock().0.elapsed() > SILENCE;
        is_silent.then(|| blame(&self.address, &io::ErrorKind::TimedOut.into()))
    }
}

fn listen(
    socket: Channel,
    all_workers: usize,
    responder: &Sender<Response>,
    last_heard: &Mutex<(Instant, Memory)>,
) -> io::Result<()> {
    let mut input = BufReader::with_capacity(BUFFER_BYTES, socket);
    loop {
        match wire::receive(&mut input)? {
            Report::Heartbeat(memory) => *last_heard.lock() = (Instant::now(), memory),
            Report::Response(
                Response::Upper { worker, .. }
                | Response::Footprint { worker, .. }
                | Response::Saved { worker, .. }
                | Response::Page { worker, .. },
            ) if worker >= all_workers => return Err(wire::unknown_worker()),
            Report::Response(response) => {
                if responder.send(response).is_err() {
                    return Ok(());
                }
                last_heard.lock().0 = Instant::now();
            }
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}
