//! The threads that make what can be made again: the entries of indexes, segments and statistics.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use freshet_repr::{Error, Interrupt, Result, stack, vital};
use parking_lot::Mutex;

use crate::indexer::{self, Indexer};
use crate::{Coordinator, analyzer, segmenter};

#[derive(Default)]
pub struct Background {
    stopping: Interrupt,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Coordinator {
    pub(crate) fn start_background(self: &Arc<Self>) -> Result<()> {
        let mut indexer = Indexer::default();
        self.repeat("indexer", indexer::PAUSE, move |this, stopping| indexer.pass(this, stopping))?;
        self.repeat("segmenter", segmenter::PAUSE, segmenter::pass)?;
        self.repeat("slots", crate::slots::PAUSE, |this, _| {
            if let Err(error) = this.slots.enforce_bound(|| this.catalog()) {
                tracing::warn!(%error, "a replication slot cannot be stored");
            }
        })?;
        self.repeat("analyzer", analyzer::PAUSE, analyzer::pass)
    }

    fn repeat(
        self: &Arc<Self>,
        name: &str,
        pause: Duration,
        mut pass: impl FnMut(&Coordinator, &Interrupt) + Send + 'static,
    ) -> Result<()> {
        let (coordinator, stopping) = (Arc::downgrade(self), self.background.stopping.clone());
        let run = move || {
            while let Some(coordinator) = coordinator.upgrade().filter(|_| !stopping.is_fatal()) {
                pass(&coordinator, &stopping);
                drop(coordinator);
                std::thread::park_timeout(pause);
            }
        };
        let thread = stack::thread(name).spawn(vital(run)).map_err(Error::internal)?;
        self.background.threads.lock().push(thread);
        Ok(())
    }
}

impl Background {
    pub fn stop(&self) {
        self.stopping.shut_down();
        for thread in self.threads.lock().drain(..) {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}
