//! Workers in other processes. The controller has one link to each process, and the processes
//! have timely's own connections among themselves.

mod channel;
mod handshake;
mod host;
mod link;
mod wire;

use std::time::Duration;

pub use self::host::host;
pub(crate) use self::link::Link;

/// The `freshet worker` processes of one cluster.
#[derive(Clone, PartialEq, Eq)]
pub struct Processes {
    pub addresses: Vec<String>,
    pub secret: String,
    /// In each process. `None` is as many as the smallest offers.
    pub workers: Option<usize>,
    /// How long either end of a link may be silent.
    pub timeout: Duration,
}
