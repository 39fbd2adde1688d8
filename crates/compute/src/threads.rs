//! The worker threads of one process.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::thread::Thread;

use crossbeam_channel::{Sender, unbounded};
use timely::WorkerConfig;
use timely::communication::{Allocator, AllocatorBuilder, initialize_from};

use crate::memory_account::{Accounts, Sizes};
use crate::pages::Damage;
use crate::protocol::{Command, Response};
use crate::worker::Worker;

pub const RESPONSE_QUEUE: usize = 64;

/// The command queues are not bounded here: the controller limits what it has in flight.
pub struct Threads {
    threads: Vec<(Sender<Command>, Thread)>,
    /// By worker: whether it has commands that it was not woken for.
    has_news: Vec<bool>,
}

impl Threads {
    /// `network` is kept for as long as they run.
    pub fn start(
        builders: Vec<AllocatorBuilder>,
        network: Box<dyn Any + Send>,
        responder: Sender<Response>,
        folder: PathBuf,
    ) -> Result<Threads, String> {
        let count = builders.len();
        let (senders, receivers): (Vec<_>, Vec<_>) = (0..count).map(|_| unbounded()).unzip();
        let sizes = Sizes::default();
        let run = move |allocator: Allocator| {
            let (index, now) = (allocator.index(), Some(std::time::Instant::now()));
            let timely = timely::worker::Worker::new(WorkerConfig::default(), allocator, now);
            let accounts = Accounts::new(sizes.clone(), responder.clone());
            let mut worker = Worker::new(timely, accounts, folder.clone());
            let outcome = catch_unwind(AssertUnwindSafe(|| worker.run(&receivers[index % count])));
            worker.close_files();
            if let Err(cause) = outcome {
                if let Some(Damage(dataflow)) = cause.downcast_ref() {
                    let _ = responder.send(Response::Damaged(*dataflow));
                    let _ = responder
                        .send(Response::Lost("the state of a dataflow was damaged".to_owned()));
                } else {
                    tracing::error!(worker = index, "a worker panicked");
                    let _ = responder.send(Response::Crashed(worker.culprit()));
                }
                // Its operators are in a state that may panic again.
                std::mem::forget(worker);
            }
        };
        let on_large_stack =
            move |allocator| stacker::grow(freshet_repr::stack::size(), || run(allocator));
        let guards = initialize_from(builders, network, on_large_stack)?;
        let threads = guards.guards().iter().map(|guard| guard.thread().clone());
        let threads = senders.into_iter().zip(threads).collect();
        // Nobody else waits: a worker may be in the middle of a long step, and holds nothing durable.
        let guards = std::mem::ManuallyDrop::new(guards);
        let reap = move || drop(std::mem::ManuallyDrop::into_inner(guards).join());
        let _ =
            std::thread::Builder::new().name("reaper".to_owned()).spawn(freshet_repr::vital(reap));
        Ok(Threads { threads, has_news: vec![false; count] })
    }

    pub fn count(&self) -> usize {
        self.threads.len()
    }

    /// The worker may not notice before [`Threads::flush`].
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

impl Drop for Threads {
    fn drop(&mut self) {
        self.broadcast(&Command::Stop);
        self.flush();
    }
}
