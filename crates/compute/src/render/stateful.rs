//! Operators that keep each key's rows in a map. Outside loops, times follow one another, so they need
//! only the present.
//!
//! Their changes are first sorted as the map is. So a large change passes through the map once, with
//! few of its pages in memory, and can stop anywhere at the end of a turn.

use std::rc::Rc;

use freshet_repr::{Diff, RowRef};
use timely::dataflow::operators::Operator;

use super::backlog::{RowOutlet, each_batch};
use super::exchange::to_their_workers;
use super::{Keyed, Renderer, Rows};
use crate::arrangement::{Batches, Hashed, Reader, Router};
use crate::paged_map::{PagedMap, Summary};
use crate::pages::Shelf;
use crate::protocol::Footprint;
use crate::stamp::{Moment, Stamp};

pub trait Stateful: 'static {
    /// Takes all the changes.
    async fn apply(&mut self, changes: &mut Changes, outlet: &RowOutlet);
}

/// Those of one key at one time, in the order of their bytes.
pub struct Changes {
    reader: Option<Reader>,
    /// The key, as it starts the keys of a map.
    pub prefix: Vec<u8>,
    pub stamp: Stamp,
    is_over: bool,
}

/// Ends `bytes` with where their first part ends, for [`parts`].
pub fn mark_parts(bytes: &mut Vec<u8>, first: usize) {
    bytes.extend(u32::try_from(first).expect("a row has at most a gigabyte").to_le_bytes());
}

pub fn parts(bytes: &[u8]) -> (&[u8], &[u8]) {
    let (both, first) = bytes.split_last_chunk().expect("they are marked");
    both.split_at(u32::from_le_bytes(*first) as usize)
}

pub fn split_time(bytes: &[u8]) -> (Moment, &[u8]) {
    let (time, rest) = bytes.split_first_chunk().expect("they start with a time");
    (Moment::from_be_bytes(*time), rest)
}

impl Changes {
    pub fn key(&self) -> RowRef<'_> {
        RowRef::from_bytes(&self.prefix[size_of::<u32>()..])
    }

    #[inline]
    pub fn peek(&self) -> Option<(&[u8], Diff)> {
        let reader = self.reader.as_ref().filter(|_| !self.is_over)?;
        Some((split_time(reader.value().bytes()).1, *reader.updates().next()?.1))
    }

    #[inline]
    pub fn advance(&mut self) {
        self.is_over = self.reader.as_ref().is_none_or(Reader::is_at_last_value_of_key);
        self.reader.take_if(|reader| !reader.next_value());
        let time = self.reader.as_ref().map(|reader| split_time(reader.value().bytes()).0);
        self.is_over |= time != Some(self.stamp.time);
    }

    /// Goes on to those of the next time or key.
    fn begin(&mut self) -> bool {
        let Some(reader) = &self.reader else { return false };
        self.prefix.clear();
        reader.key().push_to(&mut self.prefix);
        (self.stamp, self.is_over) = (Stamp::at(split_time(reader.value().bytes()).0), false);
        true
    }
}

impl<'scope> Renderer<'scope> {
    /// A map that is measured and saved. If it `has_rows`, each entry counts as one.
    pub(super) fn paged_map<S: Summary>(&mut self, has_rows: bool) -> PagedMap<S> {
        let shelf = Shelf::new(&self.state.file);
        let map = PagedMap::new(&shelf, self.state.next_section());
        let (saved, measured) = (map.clone(), map.clone());
        self.state.add_operator(move || saved.capture());
        self.metering.add_gauge(move || Footprint {
            rows: if has_rows { measured.len() as u64 } else { 0 },
            ..shelf.footprint()
        });
        map
    }

    /// Sends the updates to their workers, and there sorts them by the bytes that `order` makes of each, if
    /// it returns true. Those are no rows, and so must not pass between processes.
    pub(super) fn sort_as(
        &mut self,
        input: Keyed<'scope>,
        name: &str,
        keeps_key: bool,
        mut order: impl FnMut(RowRef<'_>, RowRef<'_>, &Stamp, &mut Vec<u8>) -> bool + 'static,
    ) -> Batches<'scope> {
        let (mut router, account) = (Router::new(1), Rc::clone(&self.account));
        let ordered = input.unary(to_their_workers(), "Order", move |_, _| {
            move |input, output| {
                let (_turn, mut bytes) = (account.activation(), Vec::new());
                input.for_each(|capability, buffers| {
                    router.expect(buffers.iter().map(|buffer| buffer.len()).sum());
                    for buffer in buffers.drain(..) {
                        buffer.drain(|key: Hashed<'_>, value, stamp, diff| {
                            bytes.clear();
                            if order(key.row, value, stamp, &mut bytes) {
                                let key = if keeps_key { key.row } else { RowRef::default() };
                                router.push(key, RowRef::from_bytes(&bytes), stamp, diff);
                            }
                        });
                    }
                    output.session(&capability).give_container(&mut router.take().collect());
                });
            }
        });
        self.sort_here(ordered, name)
    }

    /// `order` appends the bytes that the operator gets for a row, or returns false to leave it out.
    pub(super) fn stateful(
        &mut self,
        rows: Keyed<'scope>,
        name: &str,
        mut order: impl FnMut(RowRef<'_>, &mut Vec<u8>) -> bool + 'static,
        mut state: impl Stateful,
    ) -> Rows<'scope> {
        let mut own = Vec::new();
        let batches = self.sort_as(rows, name, true, move |_, row, stamp, bytes| {
            own.clear();
            let is_kept = order(row, &mut own);
            bytes.extend(stamp.time.to_be_bytes());
            bytes.extend_from_slice(&own);
            is_kept
        });
        let apply = async move |batch, _, outlet: &RowOutlet| {
            let (reader, (prefix, stamp)) = (Some(Reader::new(batch)), Default::default());
            let mut changes = Changes { reader, prefix, stamp, is_over: true };
            while changes.begin() {
                state.apply(&mut changes, outlet).await;
            }
        };
        let flagged = each_batch(batches, None, name, &self.account, apply);
        self.split_errors(flagged)
    }
}
