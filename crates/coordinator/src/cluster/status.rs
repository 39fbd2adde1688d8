//! What the cluster says of its dataflows.

use std::time::Duration;

use crossbeam_channel::RecvTimeoutError;
use freshet_compute::protocol::Footprint;
use freshet_repr::{Error, Interrupt, ObjectId, Result, Time};

use super::{Cluster, Message};

pub struct ClusterStatus {
    /// `None` while it has none.
    pub workers: Option<usize>,
    /// Why its workers are gone or silent.
    pub trouble: Option<String>,
    /// What the processes with its workers have resident, in bytes.
    pub memory: Vec<Option<u64>>,
    pub dataflows: Vec<DataflowStatus>,
}

pub struct DataflowStatus {
    /// That of its object; a subscription's dataflow has an id that no object has.
    pub id: ObjectId,
    pub is_built: bool,
    /// How long it has owed its oldest unfinished work.
    pub lag: Duration,
    pub footprint: Footprint,
    /// The part of its inputs' first contents that it has been given.
    pub progress: f64,
    /// The time of its saved state.
    pub saved_at: Option<Time>,
    pub error: Option<Error>,
}

impl DataflowStatus {
    pub fn without_state(id: ObjectId, is_built: bool) -> DataflowStatus {
        let (lag, footprint, saved_at, error) = Default::default();
        DataflowStatus { id, is_built, lag, footprint, progress: is_built.into(), saved_at, error }
    }
}

impl Cluster {
    /// `None` once it has stopped.
    pub fn status(&self, interrupt: &Interrupt) -> Result<Option<ClusterStatus>> {
        let (answerer, answers) = crossbeam_channel::bounded(1);
        self.send(Message::Status(answerer));
        await_answer(&answers, interrupt)
    }
}

/// `None` if the controller will give none.
pub fn await_answer<T>(
    answers: &crossbeam_channel::Receiver<T>,
    interrupt: &Interrupt,
) -> Result<Option<T>> {
    loop {
        match answers.recv_timeout(Interrupt::POLL) {
            Ok(answer) => return Ok(Some(answer)),
            Err(RecvTimeoutError::Disconnected) => return Ok(None),
            Err(RecvTimeoutError::Timeout) => interrupt.check_waiting()?,
        }
    }
}
