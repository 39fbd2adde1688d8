//! The clock, commit order, read holds and clusters.

mod clock;
mod cluster;
mod collection;
mod commit;
mod connectors;
mod coordinator;
mod lineage;
mod locks;
mod maintenance;
mod restoration;
mod sealing;
mod sequence;
mod snapshot;
mod startup;
mod switch;
mod tally;
mod temporary;
mod ticker;
mod understudy;
mod version;
mod visit;

pub use cluster::{ClusterStatus, DataflowStatus, IndexRows};
pub use collection::{Collection, descriptor};
pub use commit::{Commit, Footprint, Priority};
pub use connectors::Connectors;
pub use coordinator::{Config, Coordinator};
pub use lineage::Lineage;
pub use locks::{LockOwner, Locks};
pub use snapshot::Snapshot;
pub use startup::Planner;
pub use tally::{LATENCY_BOUNDS, Tally};
pub use temporary::{Question, TemporaryView};
pub use understudy::Understudy;
pub use version::Watch;
pub use visit::{Peer, Visit, Visitor};
