//! Where a cluster's workers run.

use freshet_repr::ObjectId;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cluster {
    /// The threads of each process. `None` leaves that to its `--workers`.
    pub workers: Option<u16>,
    /// `None` for threads of the server.
    pub remote: Option<Remote>,
}

/// `freshet worker` processes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remote {
    pub addresses: Vec<String>,
    pub secret: ObjectId,
    /// How long a process may be silent before the cluster starts anew, in milliseconds.
    pub timeout: u64,
}
