//! A cluster's workers as its controller sees them, wherever they run.

use std::path::{Path, PathBuf};

use crossbeam_channel::{Receiver, bounded};
use timely::CommunicationConfig;

use crate::Memory;
use crate::protocol::{Command, Response};
use crate::remote::{Link, Processes};
use crate::threads::{RESPONSE_QUEUE, Threads};

/// The default stands for workers that cannot be reached, and discards every command.
#[derive(Default)]
pub struct Workers(Place);

#[derive(Default)]
enum Place {
    #[default]
    Nowhere,
    /// With the folder for their state.
    Here(Threads, PathBuf),
    /// With the number of workers in each process.
    Remote(Vec<Link>, usize),
}

impl Workers {
    /// Threads of this process.
    pub fn start(count: usize, folder: &Path) -> Result<(Workers, Receiver<Response>), String> {
        let (responder, responses) = bounded(RESPONSE_QUEUE);
        let (builders, network) = CommunicationConfig::Process(count).try_build()?;
        let threads = Threads::start(builders, network, responder, folder.to_owned())?;
        Ok((Workers(Place::Here(threads, folder.to_owned())), responses))
    }

    /// Blocks until the processes have formed a cluster, or have failed to.
    pub fn connect(processes: &Processes) -> Result<(Workers, Receiver<Response>), String> {
        let (responder, responses) = bounded(RESPONSE_QUEUE);
        let (links, each) = processes.link(&responder)?;
        Ok((Workers(Place::Remote(links, each)), responses))
    }

    pub fn are_present(&self) -> bool {
        !matches!(self.0, Place::Nowhere)
    }

    pub fn are_here(&self) -> bool {
        matches!(self.0, Place::Here(..))
    }

    /// Never 0.
    pub fn count(&self) -> usize {
        match &self.0 {
            Place::Nowhere => 1,
            Place::Here(threads, _) => threads.count(),
            Place::Remote(links, each) => links.len() * each,
        }
    }

    /// Of each process that has workers.
    pub fn memory(&self) -> Vec<Memory> {
        match &self.0 {
            Place::Nowhere => Vec::new(),
            Place::Here(_, folder) => vec![Memory::of_this_process(folder)],
            Place::Remote(links, _) => links.iter().map(Link::memory).collect(),
        }
    }

    /// Says which process has missed its heartbeats, if any has.
    pub fn silence(&self) -> Option<String> {
        let Place::Remote(links, _) = &self.0 else { return None };
        links.iter().find_map(Link::silence)
    }

    /// The worker may not notice before [`Workers::flush`].
    pub fn send(&mut self, worker: usize, command: Command) {
        match &mut self.0 {
            Place::Nowhere => {}
            Place::Here(threads, _) => threads.send(worker, command),
            Place::Remote(links, each) => links[worker / *each].send(Some(worker % *each), command),
        }
    }

    pub fn broadcast(&mut self, command: &Command) {
        match &mut self.0 {
            Place::Nowhere => {}
            Place::Here(threads, _) => threads.broadcast(command),
            Place::Remote(links, _) => {
                links.iter_mut().for_each(|it| it.send(None, command.clone()))
            }
        }
    }

    pub fn flush(&mut self) {
        match &mut self.0 {
            Place::Nowhere => {}
            Place::Here(threads, _) => threads.flush(),
            Place::Remote(links, _) => links.iter_mut().for_each(Link::flush),
        }
    }
}

#[cfg(test)]
mod tests;
