//! The clock, commit order, read holds and clusters.

mod activity;
mod clock;
mod cluster;
mod collection;
mod commit;
mod connectors;
mod coordinator;
mod lineage;
mod locks;
mod maintenance;
mod replacement;
mod restoration;
mod sealing;
mod sequence;
mod snapshot;
mod startup;
mod statistics;
mod switch;
mod temporary;
mod ticker;
mod version;

pub use activity::{Activity, ActivitySlot, Peer};
pub use cluster::{ClusterStatus, DataflowStatus, IndexRows};
pub use collection::{Collection, descriptor};
pub use commit::{Commit, Footprint, Priority};
pub use connectors::Connectors;
pub use coordinator::{Config, Coordinator};
pub use lineage::Lineage;
pub use locks::{LockOwner, Locks};
pub use replacement::ReplacementDataflow;
pub use snapshot::Snapshot;
pub use startup::Planner;
pub use statistics::{CommitStatistics, LATENCY_BOUNDS};
pub use temporary::{Question, TemporaryView};
pub use version::Watch;
