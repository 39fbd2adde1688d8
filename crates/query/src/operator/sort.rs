//! Ordering rows.

use std::cmp::Ordering;
use std::rc::Rc;

use freshet_expr::{ColumnOrder, compare_rows};
use freshet_repr::{Diff, Result, Row};
use smallvec::SmallVec;

use crate::node::Node;
use crate::runtime::{Reservation, Runtime};
use crate::scratch::Scratch;
use crate::{Rows, stream};

/// This many rows are sorted without a look at the interrupt.
const UNINTERRUPTED_ROWS: usize = 1 << 15;

/// A row behind bytes that sort as the order demands, and are equal for peers.
pub struct SortEntry {
    rank: SmallVec<[u8; 24]>,
    pub row: Row,
    pub count: Diff,
}

impl SortEntry {
    pub fn is_peer_of(&self, other: &SortEntry) -> bool {
        self.rank == other.rank
    }

    pub fn bytes(&self) -> usize {
        size_of::<SortEntry>() + self.rank.len() + self.row.bytes().len()
    }
}

impl Ord for SortEntry {
    fn cmp(&self, other: &SortEntry) -> Ordering {
        (self.rank.as_slice().cmp(&other.rank))
            .then_with(|| compare_rows(self.row.as_ref(), other.row.as_ref()))
    }
}

impl PartialOrd for SortEntry {
    fn partial_cmp(&self, other: &SortEntry) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for SortEntry {
    fn eq(&self, other: &SortEntry) -> bool {
        self.row == other.row
    }
}

impl Eq for SortEntry {}

pub struct SortKeyEncoder<'a> {
    order: &'a [ColumnOrder],
    width: usize,
    scratch: Scratch,
    rank: Vec<u8>,
}

impl<'a> SortKeyEncoder<'a> {
    pub fn new(order: &'a [ColumnOrder]) -> SortKeyEncoder<'a> {
        let width = order.iter().map(|by| by.column + 1).max().unwrap_or(0);
        SortKeyEncoder { order, width, scratch: Scratch::default(), rank: Vec::new() }
    }

    pub fn rank(&mut self, row: Row, count: Diff) -> SortEntry {
        let rank = &mut self.rank;
        rank.clear();
        self.scratch.with(row.iter().take(self.width), |columns, _| {
            self.order.iter().for_each(|by| by.push_key(rank, columns[by.column]));
        });
        SortEntry { rank: SmallVec::from_slice(rank), row, count }
    }
}

pub fn new(runtime: &Rc<Runtime>, input: Node, order_by: Vec<ColumnOrder>) -> Node {
    let (runtime, arity) = (Rc::clone(runtime), input.arity);
    input.then(arity, move |mut rows| {
        let (mut encoder, mut memory) =
            (SortKeyEncoder::new(&order_by), Reservation::new(&runtime));
        let mut all = Vec::new();
        while let Some((row, count)) = stream::pull(&mut rows)? {
            let ranked = encoder.rank(row, count);
            memory.grow(ranked.bytes())?;
            all.push(ranked);
        }
        sort(&mut all, &runtime)?;
        Ok(into_stream(all, memory))
    })
}

pub fn sort(rows: &mut [SortEntry], runtime: &Runtime) -> Result<()> {
    if rows.len() <= UNINTERRUPTED_ROWS {
        rows.sort_unstable();
        return runtime.tick();
    }
    runtime.context().check_interrupt()?;
    let (before, _, after) = rows.select_nth_unstable(rows.len() / 2);
    sort(before, runtime)?;
    sort(after, runtime)
}

pub fn into_stream(rows: Vec<SortEntry>, memory: Reservation) -> Rows {
    let mut rows = rows.into_iter();
    stream::generate(move || {
        memory.runtime().tick()?;
        Ok(rows.next().map(|ranked| (ranked.row, ranked.count)))
    })
}
