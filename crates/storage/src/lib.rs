//! Durable shards and the commit batch. `layout` describes what is on disk.

mod answers;
mod backup;
mod changes;
mod commit;
mod compaction;
mod engine;
mod folder;
mod hold;
mod ingest;
mod layout;
mod recovery;
mod scan;
mod sequence;
mod shard;
mod stage;
#[cfg(test)]
mod tests;
mod version;
mod view;

pub use changes::Changes;
pub use commit::{Batch, RowChange, TableWrite};
pub use engine::Storage;
pub use hold::{Hold, TimeCounts};
pub use layout::view_order;
pub use recovery::{Counters, Recovered};
pub use scan::{Probe, ReadAt, Scan};
pub use sequence::SequenceValue;
pub use shard::{Descriptor, Shard, ShardData, ShardKind};
pub use stage::Stage;
pub use version::RowLayout;
pub use view::ViewWriter;
