//! Following PostgreSQL's tables through logical replication.
//!
//! One slot streams the changes of all of a source's tables. A table gets its first contents, and
//! any repair, from a snapshot that joins the stream at a transaction's end.

mod apply;
mod client;
mod login;
mod message;
mod partitions;
mod slot;
mod snapshot;
mod spool;
mod stream;
mod survey;

pub use self::slot::{disown_slots, drop_slot, seal_slot_notes};
pub use self::stream::replicate;
pub use self::survey::offers;

/// A place in the write-ahead log.
type Lsn = u64;

fn parse_lsn(text: &str) -> freshet_repr::Result<Lsn> {
    let half = |text| u32::from_str_radix(text, 16).ok().map(u64::from);
    let lsn = text.split_once('/').and_then(|(high, low)| Some(half(high)? << 32 | half(low)?));
    lsn.ok_or_else(|| message::garbled("a log position"))
}
