//! Durable shards and the commit batch. `layout` describes what is on disk.

mod answers;
mod backlog;
mod backup;
mod changes;
mod commit;
mod compaction;
mod derived;
mod engine;
mod enum_keys;
mod erasure;
mod folder;
mod heap;
mod hold;
mod ingest;
mod layout;
mod options;
mod recovery;
mod scan;
mod sequence;
mod shard;
mod space;
mod stage;
#[cfg(test)]
mod tests;
mod union;
mod version;
mod view;
mod wal;

pub use backup::{is_backup, unmark_backup};
pub use changes::Changes;
pub use commit::{Batch, RowChange, ShardChanges, TableWrite};
pub use compaction::Compaction;
pub use derived::{Usage, Way};
pub use engine::{Policy, Storage};
pub use heap::HeapId;
pub use hold::{Hold, TimeCounts};
pub use layout::view_order;
pub use recovery::{Counters, Recovered};
pub use scan::{Probe, ReadAt, Scan};
pub use sequence::SequenceValue;
pub use shard::{Descriptor, Shard, ShardData, ShardKind};
pub use space::Need;
pub use stage::{Stage, StageSummary};
pub use union::Membership;
pub use version::RowLayout;
pub use view::{Loader, ViewWriter};
