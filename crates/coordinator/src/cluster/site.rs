//! Where a cluster's workers run, and getting them back when they are lost.

use std::path::Path;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use freshet_catalog::{Catalog, Cluster, Object};
use freshet_compute::Workers;
use freshet_compute::protocol::Response;
use freshet_compute::remote::Processes;
use freshet_repr::{Result, vital};

use super::{Mailbox, Message};
use crate::Config;

/// The wait after a failure doubles from the first to the last.
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LAST_RETRY: Duration = Duration::from_secs(2);

#[derive(Clone, PartialEq)]
pub enum Site {
    Threads(usize),
    Processes(Processes),
    /// It is paused, or its secret cannot be opened. With the reason.
    Unreachable(String),
}

impl Site {
    pub fn of((object, cluster): (&Object, &Cluster), catalog: &Catalog, config: &Config) -> Site {
        if object.paused_at.is_some() {
            return Site::Unreachable("it is paused until ALTER CLUSTER ... RESUME".to_owned());
        }
        let workers = cluster.workers.map(usize::from);
        let Some(remote) = &cluster.remote else {
            return Site::Threads(workers.unwrap_or(config.workers));
        };
        let secret = match catalog.secret(remote.secret) {
            Ok(secret) => secret.reveal().to_owned(),
            Err(cause) => return Site::Unreachable(cause.to_string()),
        };
        Site::Processes(Processes {
            addresses: remote.addresses.clone(),
            secret,
            workers,
            timeout: Duration::from_millis(remote.timeout),
        })
    }
}

pub type ConnectedWorkers = (Workers, Receiver<Response>);

/// The outcome of one attempt to get workers.
pub struct Arrival(u64, Result<ConnectedWorkers, String>);

#[derive(Default)]
pub struct Supervisor {
    site: Option<Site>,
    attempt: u64,
    wait: Duration,
    pub next_attempt: Option<Instant>,
    /// Why there are no workers, once that is known.
    pub outage: Option<String>,
}

impl Supervisor {
    /// Returns whether the present workers must go.
    pub fn move_to(&mut self, site: Site) -> bool {
        let is_new = self.site.as_ref() != Some(&site);
        if is_new {
            let (attempt, next_attempt) = (self.attempt + 1, Some(Instant::now()));
            *self = Supervisor { site: Some(site), attempt, next_attempt, ..Supervisor::default() };
        }
        is_new
    }

    pub fn fail(&mut self, cause: String) {
        if self.outage.as_ref() != Some(&cause) {
            tracing::warn!(cause, "a cluster has no workers");
        }
        self.wait = (2 * self.wait).clamp(FIRST_RETRY, LAST_RETRY);
        (self.outage, self.next_attempt) = (Some(cause), Some(Instant::now() + self.wait));
    }

    /// Makes an attempt if one is due. Processes arrive by mail, since calling them takes time.
    pub fn try_again(&mut self, mailbox: &Mailbox, folder: &Path) -> Option<ConnectedWorkers> {
        self.next_attempt.take_if(|due| *due <= Instant::now())?;
        self.attempt += 1;
        let (attempt, mailbox) = (self.attempt, mailbox.clone());
        let processes = match self.site.clone()? {
            Site::Threads(count) => {
                return self.receive(Arrival(attempt, Workers::start(count, folder)));
            }
            Site::Unreachable(cause) => return self.receive(Arrival(attempt, Err(cause))),
            Site::Processes(processes) => processes,
        };
        let call =
            move || mailbox.send(Message::Arrived(Arrival(attempt, Workers::connect(&processes))));
        if let Err(error) = std::thread::Builder::new().name("caller".to_owned()).spawn(vital(call))
        {
            self.fail(error.to_string());
        }
        None
    }

    pub fn receive(&mut self, Arrival(attempt, outcome): Arrival) -> Option<ConnectedWorkers> {
        if attempt != self.attempt {
            return None;
        }
        let workers = outcome.map_err(|cause| self.fail(cause)).ok()?;
        self.wait = Duration::ZERO;
        self.outage.take().inspect(|_| tracing::info!("a cluster has workers again"));
        Some(workers)
    }
}
