//! The arrangement of an index, and reading it at one time, page by page.

use differential_dataflow::trace::cursor::{CursorList, cursor_list};
use differential_dataflow::trace::{Cursor, Navigable, TraceReader};
use freshet_repr::{Diff, Row, Time};
use timely::progress::Antichain;
use timely::progress::frontier::AntichainRef;

use crate::arrangement::{Agent, Batch, Hashed};
use crate::protocol::{Page, Peek};
use crate::stamp::{Stamp, moment_of};

const PAGE_BYTES: usize = 256 << 10;

/// An index: rows by key, spread over the workers, and errors, of which each worker has all.
#[derive(Clone)]
pub struct Export {
    pub rows: Agent,
    pub errors: Agent,
}

/// Owns the batches that it reads, so later changes and compaction do not disturb it.
pub struct PeekCursor {
    batches: Vec<Batch>,
    cursor: CursorList<<Batch as Navigable>::Cursor>,
    time: Time,
    key: Option<Row>,
}

impl Export {
    pub fn allow_compaction(&mut self, since: Time) {
        for trace in [&mut self.rows, &mut self.errors] {
            trace.set_logical_compaction(AntichainRef::new(&[Stamp::at(moment_of(since))]));
        }
        self.allow_merging();
    }

    /// Lets the batches so far be merged. A later importer takes them all at once.
    pub fn allow_merging(&mut self) {
        let mut upper = Antichain::new();
        for trace in [&mut self.rows, &mut self.errors] {
            trace.read_upper(&mut upper);
            trace.set_physical_compaction(upper.borrow());
        }
    }

    pub fn is_complete_at(&mut self, time: Time) -> bool {
        let mut upper = Antichain::new();
        [&mut self.rows, &mut self.errors].into_iter().all(|trace| {
            trace.read_upper(&mut upper);
            upper.iter().all(|stamp| stamp.time > moment_of(time))
        })
    }

    /// `None` if the time is compacted away, or if there are errors at that time.
    pub fn open(&mut self, peek: &Peek) -> Option<PeekCursor> {
        let is_readable = self
            .rows
            .get_logical_compaction()
            .iter()
            .all(|since| since.time <= moment_of(peek.time));
        let is_sound = PeekCursor::new(&self.errors, peek.time, None).next_page().rows.is_empty();
        (is_readable && is_sound).then(|| PeekCursor::new(&self.rows, peek.time, peek.key.clone()))
    }
}

impl PeekCursor {
    fn new(trace: &Agent, time: Time, key: Option<Row>) -> PeekCursor {
        let mut batches = Vec::new();
        trace.map_spans(|span| batches.extend(span.inner.clone()));
        let (mut cursor, batches) = cursor_list(batches);
        if let Some(key) = &key {
            cursor.seek_key(&batches, Hashed::new(key.as_ref()));
        }
        PeekCursor { batches, cursor, time, key }
    }

    pub fn next_page(&mut self) -> Page {
        let (batches, cursor) = (&self.batches, &mut self.cursor);
        let (mut rows, mut bytes) = (Vec::new(), 0);
        let is_wanted =
            |found: Hashed<'_>| self.key.as_ref().is_none_or(|key| found.row == key.as_ref());
        while cursor.get_key(batches).is_some_and(is_wanted) {
            while let Some(row) = cursor.get_val(batches) {
                if bytes > PAGE_BYTES {
                    return Page { rows, is_last: false };
                }
                let mut count: Diff = 0;
                cursor.map_times(batches, |stamp, diff| {
                    count += if stamp.time <= moment_of(self.time) { *diff } else { 0 }
                });
                if count > 0 {
                    bytes += size_of::<(Row, Diff)>() + row.bytes().len();
                    rows.push((row.to_row(), count));
                }
                cursor.step_val(batches);
            }
            cursor.step_key(batches);
        }
        Page { rows, is_last: true }
    }
}
