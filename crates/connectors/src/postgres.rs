//! Following PostgreSQL's tables through logical replication.
//!
//! One slot streams the changes of all of a source's tables (`stream`), and the `router` gives each to the
//! tables that have its rows. A table gets its first contents from a `snapshot` that joins the stream at a
//! transaction's end.
//!
//! The stream says nothing of DDL, so `upkeep` takes a `survey` of upstream's catalog each second. After
//! `ALTER TABLE t ALTER id TYPE bigint`, that shows a wider column, so the table gets a `revision`. It
//! also shows another file: upstream has written the rows anew, and a `USING` may have changed them. So an
//! `audit` compares a checksum of both sides, and only if they differ is the table copied again.

mod apply;
mod audit;
mod catalog;
mod client;
mod copy;
mod history;
mod leaf;
mod login;
mod members;
mod message;
mod revision;
mod router;
mod slot;
mod snapshot;
mod spool;
mod stream;
mod survey;
mod surveyor;
mod tls;
mod upkeep;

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
