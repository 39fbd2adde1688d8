//! The first rows of each group, in memory that follows their number.

use std::collections::BinaryHeap;
use std::rc::Rc;

use freshet_expr::ColumnOrder;
use freshet_plan::logical::Slice;
use freshet_repr::{Datum, Diff, Result, Row, RowRef};

use super::slice::Bounds;
use super::sort::{self, SortEntry, SortKeyEncoder};
use crate::groups::Groups;
use crate::meter::Meter;
use crate::node::{Node, Operator};
use crate::overflow::Overflow;
use crate::runtime::{Reservation, Runtime};
use crate::{Rows, stream};

struct TopK {
    runtime: Rc<Runtime>,
    input: Node,
    group: Vec<usize>,
    order_by: Vec<ColumnOrder>,
    slice: Slice,
    /// The input comes in this order, so no row after the peers of the slice's last is read.
    sorted_by: Vec<ColumnOrder>,
    meter: Meter,
}

/// The input was asked for the order `sorted_by`.
pub fn new(
    runtime: &Rc<Runtime>,
    input: Node,
    (group, order_by, slice): (Vec<usize>, Vec<ColumnOrder>, Slice),
    mut sorted_by: Vec<ColumnOrder>,
    meter: Meter,
) -> Node {
    sorted_by.truncate(input.ordered.length.min(if slice.with_ties {
        order_by.len()
    } else {
        usize::MAX
    }));
    let top_k = TopK {
        runtime: Rc::clone(runtime),
        input: input.clone(),
        group,
        order_by,
        slice,
        sorted_by,
        meter,
    };
    Node::new(Rc::new(top_k), input.arity).reading(&input)
}

impl Operator for TopK {
    fn open(self: Rc<Self>) -> Result<Rows> {
        if self.group.is_empty() && self.start_group(RowRef::default())?.bounds.is_exhausted() {
            return Ok(stream::empty());
        }
        let reads_all = self.group.is_empty() && self.sorted_by.is_empty();
        let batched = self.input.batched.as_ref().filter(|_| reads_all);
        let leading = batched.and_then(|it| it.leading(&self.order_by, &self.slice, &self.runtime));
        let rows = leading.map_or_else(|| self.input.open(), Ok)?;
        let may_spill = !self.group.is_empty();
        self.choose(rows, may_spill)
    }
}

impl TopK {
    fn choose(self: Rc<Self>, mut rows: Rows, may_spill: bool) -> Result<Rows> {
        let (mut memory, mut candidates) =
            (Reservation::new(&self.runtime), Vec::<Candidates>::new());
        let (mut groups, mut encoder) =
            (Groups::new(&self.runtime), SortKeyEncoder::new(&self.order_by));
        let mut peers = sort::Peers::new(self.sorted_by.clone());
        while let Some((row, count)) = stream::pull(&mut rows)? {
            let group = if self.group.is_empty() { 0 } else { groups.number(&row, &self.group)? };
            if group == candidates.len() {
                memory.grow(size_of::<Candidates>())?;
                candidates.push(self.start_group(row.as_ref())?);
            }
            if !self.sorted_by.is_empty()
                && candidates[0].is_full_with(count)
                && !peers.admits(&row)
            {
                break;
            }
            candidates[group].offer(encoder.rank(row, count), &mut memory)?;
            if may_spill && self.runtime.should_spill(memory.bytes() + groups.bytes()) {
                drop((memory, groups));
                let held = candidates.into_iter().flat_map(|it| it.heap.into_iter().chain(it.ties));
                return self.choose_on_disk(held.map(|it| Ok((it.row, it.count))).chain(rows));
            }
        }
        drop(rows);
        let mut output = Vec::new();
        for group in candidates {
            group.finish(&mut output, &self.runtime)?;
        }
        Ok(sort::into_stream(output, memory))
    }

    /// A few groups at a time.
    fn choose_on_disk(
        self: Rc<Self>,
        rows: impl Iterator<Item = Result<(Row, Diff)>>,
    ) -> Result<Rows> {
        self.meter.note_spill();
        let mut overflow = Overflow::new(&self.runtime);
        for row in rows {
            let (row, count) = row?;
            let key =
                self.group.iter().map(|column| row.iter().nth(*column).unwrap_or(Datum::Null));
            overflow.push(key, row.as_ref(), count)?;
        }
        Ok(overflow.in_batches(move |batch| Rc::clone(&self).choose(batch, false)))
    }

    fn start_group(&self, row: RowRef<'_>) -> Result<Candidates> {
        Ok(Candidates {
            bounds: Bounds::new(&self.slice, row, self.runtime.context())?,
            with_ties: self.slice.with_ties,
            heap: BinaryHeap::with_capacity(1),
            copies: 0,
            ties: Vec::new(),
        })
    }
}

/// The rows of one group that may yet be in its slice.
struct Candidates {
    bounds: Bounds,
    with_ties: bool,
    /// Just enough rows to reach the end of the slice, the last on top.
    heap: BinaryHeap<SortEntry>,
    copies: i128,
    /// Under `WITH TIES`, the peers of the heap's top that come after it.
    ties: Vec<SortEntry>,
}

impl Candidates {
    fn is_full_with(&self, count: Diff) -> bool {
        self.bounds.end().is_some_and(|end| self.copies + i128::from(count) >= end)
    }

    fn offer(&mut self, row: SortEntry, memory: &mut Reservation) -> Result<()> {
        if self.bounds.is_exhausted() {
            return Ok(());
        }
        memory.grow(row.bytes())?;
        let end = self.bounds.end().unwrap_or(i128::MAX);
        if self.copies >= end && self.heap.peek().is_some_and(|last| *last <= row) {
            self.dismiss(row, memory);
            return Ok(());
        }
        self.copies += i128::from(row.count);
        self.heap.push(row);
        while self.heap.peek().is_some_and(|last| self.copies - i128::from(last.count) >= end)
            && let Some(last) = self.heap.pop()
        {
            self.copies -= i128::from(last.count);
            if !self.ties_with_last(&last) {
                self.ties.drain(..).for_each(|tie| memory.shrink(tie.bytes()));
            }
            self.dismiss(last, memory);
        }
        Ok(())
    }

    fn ties_with_last(&self, row: &SortEntry) -> bool {
        self.with_ties && self.heap.peek().is_some_and(|last| last.is_peer_of(row))
    }

    fn dismiss(&mut self, row: SortEntry, memory: &mut Reservation) {
        if self.ties_with_last(&row) { self.ties.push(row) } else { memory.shrink(row.bytes()) }
    }

    fn finish(mut self, output: &mut Vec<SortEntry>, runtime: &Runtime) -> Result<()> {
        let mut rows = self.heap.into_vec();
        rows.append(&mut self.ties);
        sort::sort(&mut rows, runtime)?;
        for mut row in rows {
            // All that is left beyond the slice ties with its last row.
            let (inside, beyond) = self.bounds.pass(row.count);
            row.count = if self.with_ties { inside + beyond } else { inside };
            if row.count > 0 {
                output.push(row);
            }
        }
        Ok(())
    }
}
