//! Ordering rows.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::rc::Rc;

use freshet_expr::{ColumnOrder, compare_rows};
use freshet_plan::Method;
use freshet_repr::sorter::Record;
use freshet_repr::{Diff, Result, Row};
use smallvec::SmallVec;

use crate::meter::Meter;
use crate::node::Node;
use crate::order::Ordered;
use crate::runtime::{Reservation, Runtime};
use crate::scratch::Scratch;
use crate::{Rows, stream};

/// Of rows that are sorted but for their ties, this many are sorted at once, and then their peers.
const MAX_BATCH_ROWS: i64 = 256;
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

/// The input was asked for `order`. Only the rows that tie in as much of that as it has are sorted.
pub fn new(
    runtime: &Rc<Runtime>,
    input: Node,
    (order_by, order): (Vec<ColumnOrder>, Vec<ColumnOrder>),
    meter: Meter,
) -> Node {
    let (runtime, arity, Ordered { length, is_strict }) =
        (Rc::clone(runtime), input.arity, input.ordered);
    if length > 0 {
        meter
            .describe(|| Method::named(if is_strict { "Index Order" } else { "Incremental Sort" }));
    }
    let (sorted_by, order) = (order[..length].to_vec(), Rc::<[ColumnOrder]>::from(order_by));
    let batched = input.batched.clone().filter(|_| length == 0 && !is_strict);
    let in_batches = batched.map(|input| (input, Rc::clone(&runtime), Rc::clone(&order)));
    let by_row = input.then(arity, move |rows| match length {
        _ if is_strict => Ok(rows),
        0 => sorted(&runtime, rows, &order, &meter),
        _ => {
            let (runtime, order, meter) = (Rc::clone(&runtime), Rc::clone(&order), meter.clone());
            let batches = batches(rows, sorted_by.clone());
            Ok(stream::concat(batches.map(move |batch| sorted(&runtime, batch, &order, &meter))))
        }
    });
    match in_batches {
        Some((input, runtime, order)) => {
            by_row.trying_first(move || input.sorted(&order, &runtime))
        }
        None => by_row,
    }
}

/// Streams that each end where the `order` moves on. Each must be read before the next.
fn batches(rows: Rows, order: Vec<ColumnOrder>) -> impl Iterator<Item = Rows> {
    let (rest, mut size) = (Rc::new(RefCell::new(rows.peekable())), 1);
    std::iter::from_fn(move || {
        rest.borrow_mut().peek()?;
        let (rest, mut left, mut last) = (Rc::clone(&rest), size, Peers::new(order.clone()));
        size = MAX_BATCH_ROWS.min(2 * size);
        Some(Box::new(std::iter::from_fn(move || {
            let belongs = |row: &Result<(Row, Diff)>| {
                left -= 1;
                // Only the last of the rows that every batch has needs to be remembered.
                left > 0 || row.as_ref().map_or(true, |(row, _)| last.admits(row) || left == 0)
            };
            rest.borrow_mut().next_if(belongs)
        })) as Rows)
    })
}

/// Tells where rows that are sorted stop being peers.
pub struct Peers {
    order: Vec<ColumnOrder>,
    last: Option<Row>,
}

impl Peers {
    pub fn new(order: Vec<ColumnOrder>) -> Peers {
        Peers { order, last: None }
    }

    /// Whether the row is the first, or a peer of that.
    pub fn admits(&mut self, row: &Row) -> bool {
        let first = self.last.get_or_insert_with(|| row.clone());
        self.order.iter().all(|by| first.iter().nth(by.column) == row.iter().nth(by.column))
    }
}

pub fn sorted(
    runtime: &Rc<Runtime>,
    mut rows: Rows,
    order: &[ColumnOrder],
    meter: &Meter,
) -> Result<Rows> {
    let (mut encoder, mut memory) = (SortKeyEncoder::new(order), Reservation::new(runtime));
    let (mut all, mut bytes) = (Vec::new(), 0);
    while let Some((row, count)) = stream::pull(&mut rows)? {
        let ranked = encoder.rank(row, count);
        bytes += ranked.bytes();
        memory.grow(ranked.bytes())?;
        all.push(ranked);
        if runtime.should_spill(bytes) {
            meter.note_spill();
            let rest = rows.map(|row| row.map(|(row, count)| encoder.rank(row, count)));
            drop(memory);
            return sorted_on_disk(runtime, all.into_iter().map(Ok).chain(rest));
        }
    }
    sort(&mut all, runtime)?;
    Ok(into_stream(all, memory))
}

fn sorted_on_disk(
    runtime: &Rc<Runtime>,
    entries: impl Iterator<Item = Result<SortEntry>>,
) -> Result<Rows> {
    let (mut sorter, mut key, check) =
        (runtime.sorter(), Vec::new(), &|| runtime.context().check_interrupt());
    for entry in entries {
        let SortEntry { rank, row, count } = entry?;
        rank[..].clone_into(&mut key);
        row.iter().for_each(|value| freshet_repr::key::push(&mut key, value));
        sorter.push(Record { key: &key, value: row.bytes(), count }, check)?;
    }
    Ok(crate::overflow::sorted_rows(sorter.finish(check)?, Rc::clone(runtime)))
}

pub fn sort<T: Ord>(rows: &mut [T], runtime: &Runtime) -> Result<()> {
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
