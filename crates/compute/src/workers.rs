//! A cluster of worker threads in this process.

use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::Thread;

use crossbeam_channel::{Receiver, Sender};
use freshet_repr::{Error, Result};
use timely::{CommunicationConfig, WorkerConfig};

use crate::protocol::{Command, Response};
use crate::worker::Worker;

/// Plans and expressions are walked recursively. Only the pages that are touched take memory.
const STACK_SIZE: usize = 256 << 20;
const RESPONSE_QUEUE: usize = 64;

/// The command queues are not bounded here: the controller limits what it has in flight.
pub struct Workers {
    threads: Vec<(Sender<Command>, Thread)>,
    /// By worker: whether it has commands that it was not woken for.
    has_news: Vec<bool>,
}

impl Workers {
    pub fn start(count: usize) -> Result<(Workers, Receiver<Response>)> {
        let (responder, responses) = crossbeam_channel::bounded(RESPONSE_QUEUE);
        let (senders, receivers): (Vec<_>, Vec<_>) =
            (0..count).map(|_| crossbeam_channel::unbounded()).unzip();
        let run = move |allocator| {
            let now = Some(std::time::Instant::now());
            let timely = timely::worker::Worker::new(WorkerConfig::default(), allocator, now);
            let index = timely.index();
            let mut worker = Worker::new(timely, responder.clone());
            if catch_unwind(AssertUnwindSafe(|| worker.run(&receivers[index]))).is_err() {
                tracing::error!(worker = index, "a worker panicked");
                let _ = responder.send(Response::Crashed);
            }
            // The process is ending, or the operators are in a state that may panic again.
            std::mem::forget(worker);
        };
        let on_large_stack = move |allocator| stacker::grow(STACK_SIZE, || run(allocator));
        let guards =
            timely::communication::initialize(CommunicationConfig::Process(count), on_large_stack);
        // Dropping the guards would wait for the threads.
        let guards = ManuallyDrop::new(guards.map_err(Error::internal)?);
        let threads = guards.guards().iter().map(|guard| guard.thread().clone());
        let threads = senders.into_iter().zip(threads).collect();
        Ok((Workers { threads, has_news: vec![false; count] }, responses))
    }

    pub fn count(&self) -> usize {
        self.threads.len()
    }

    /// The worker may not notice before [`Workers::flush`].
    pub fn send(&mut self, worker: usize, command: Command) {
        // A worker that has died has said so with `Crashed`.
        let _ = self.threads[worker].0.send(command);
        self.has_news[worker] = true;
    }

    pub fn broadcast(&mut self, command: &Command) {
        (0..self.count()).for_each(|worker| self.send(worker, command.clone()));
    }

    pub fn flush(&mut self) {
        for ((_, thread), has_news) in self.threads.iter().zip(&mut self.has_news) {
            if std::mem::take(has_news) {
                thread.unpark();
            }
        }
    }
}

impl Drop for Workers {
    /// Does not wait: a worker may be in the middle of a long step, and it holds nothing durable.
    fn drop(&mut self) {
        self.broadcast(&Command::Stop);
        self.flush();
    }
}

#[cfg(test)]
mod tests;
