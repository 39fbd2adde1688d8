//! The arrangement of an index, and reading it at one time, page by page.

use differential_dataflow::trace::TraceReader;
use freshet_repr::{Diff, Row, RowRef, Time};
use timely::progress::Antichain;
use timely::progress::frontier::AntichainRef;

use crate::arrangement::{Agent, Hashed, Merged, TraceCursor, batches_of};
use crate::protocol::{Page, Peek};
use crate::stamp::{Moment, Stamp, moment_of};

const PAGE_BYTES: usize = 256 << 10;

/// An index: rows by key, spread over the workers, and errors, of which each worker has all.
#[derive(Clone)]
pub struct Export {
    pub rows: Agent,
    pub errors: Agent,
}

/// Owns the batches that it reads, so later changes and compaction do not disturb it.
pub struct PeekCursor {
    rows: Rows,
    time: Moment,
}

enum Rows {
    All(Merged<Diff>),
    OfKey(TraceCursor),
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
        (is_readable && is_sound).then(|| PeekCursor::new(&self.rows, peek.time, peek.key.as_ref()))
    }
}

impl PeekCursor {
    fn new(trace: &Agent, time: Time, key: Option<&Row>) -> PeekCursor {
        let rows = match key {
            Some(key) => {
                let mut cursor = TraceCursor::new(batches_of(trace));
                cursor.seek(Hashed::new(key.as_ref()));
                Rows::OfKey(cursor)
            }
            None => Rows::All(Merged::new(batches_of(trace))),
        };
        PeekCursor { rows, time: moment_of(time) }
    }

    pub fn next_page(&mut self) -> Page {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        let counted = |stamp: &Stamp, diff: &Diff| if stamp.time <= self.time { *diff } else { 0 };
        while bytes <= PAGE_BYTES {
            let mut add = |row: RowRef<'_>, count: Diff| {
                if count > 0 {
                    bytes += size_of::<(Row, Diff)>() + row.bytes().len();
                    rows.push((row.to_row(), count));
                }
            };
            let has_more = match &mut self.rows {
                Rows::All(merged) => merged.next(|_, row, updates| {
                    add(row, updates.iter().map(|(stamp, diff)| counted(stamp, diff)).sum());
                }),
                Rows::OfKey(cursor) => {
                    for same in cursor.next_piece().then(|| cursor.by_value()).into_iter().flatten()
                    {
                        add(
                            cursor.value(same[0]),
                            cursor.updates(same).map(|it| counted(it.0, it.1)).sum(),
                        );
                    }
                    cursor.has_pieces()
                }
            };
            if !has_more {
                return Page { rows, is_last: true };
            }
        }
        Page { rows, is_last: false }
    }
}
