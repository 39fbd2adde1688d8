//! Arrangements of packed rows. A trace has batches, and a batch has chunks, which can go to disk.
//!
//! Keys are ordered by their hash, so that sorting and seeking compare integers, and a key's place
//! can be guessed. The values of a key are ordered by their bytes.

mod batch;
mod buffer;
mod builder;
mod chunk;
mod columns;
mod cursor;
mod merge;
mod reader;
mod section;
mod sorter;
#[cfg(test)]
mod tests;
mod trace;

use differential_dataflow::difference::Semigroup;
use differential_dataflow::operators::arrange::{Arranged, TraceAgent};
use differential_dataflow::trace::Span;
use freshet_repr::Diff;

pub use self::batch::{Batch, take_up};
pub use self::buffer::{RoutedBuffer, Router};
pub use self::builder::Builder;
use self::chunk::Chunk;
pub use self::columns::Hashed;
pub use self::cursor::{Place, TraceCursor};
pub use self::merge::Merged;
pub use self::reader::{Keys, Reader, Run};
pub use self::section::Section;
pub use self::sorter::Sorter;
pub use self::trace::Trace;
use crate::stamp::Stamp;

pub type Agent<R = Diff> = TraceAgent<Trace<R>>;
pub type Arrangement<'scope, R = Diff> = Arranged<'scope, Agent<R>>;
pub type Batches<'scope, R = Diff> =
    timely::dataflow::Stream<'scope, Stamp, Vec<Span<Stamp, Batch<R>>>>;

/// What the types of differences in arrangements have in common.
pub trait Weight: differential_dataflow::ExchangeData + Semigroup + Default + Sync {
    /// The memory that it owns.
    fn heap_bytes(&self) -> usize {
        0
    }
}

impl Weight for Diff {}

/// All that the trace has.
pub fn batches_of<R: Weight>(agent: &Agent<R>) -> Vec<Batch<R>> {
    agent.trace_box_unstable().borrow().trace().batches().cloned().collect()
}
