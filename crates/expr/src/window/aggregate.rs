//! Aggregates over moving frames.

use std::ops::Range;

use freshet_repr::{Datum, Diff, Result, Row, RowRef, bail};

use super::Frame;
use super::frame::Pieces;
use super::partition::Partition;
use crate::aggregate::packed_size;
use crate::{Accumulator, Aggregate, AggregateFunction, Maintenance};

/// Results that grow with their frames take quadratic space.
const MAX_RESULT_BYTES: usize = 1 << 30;

/// The arguments of each row, or `None` where the filter drops it.
type Inputs<'a> = Vec<Option<RowRef<'a>>>;

impl<'a> Partition<'a, '_> {
    pub fn aggregate(&self, aggregate: &'a Aggregate, frame: &'a Frame) -> Result<Vec<Datum<'a>>> {
        let inputs: Inputs =
            (0..self.len()).map(|row| self.inputs(aggregate, row)).collect::<Result<_>>()?;
        let function = &aggregate.function;
        match function.maintenance() {
            Maintenance::Accumulate => {
                let (mut state, mut held) = (Accumulator::default(), Pieces::default());
                self.each_frame(frame, |pieces| {
                    for (held, wanted) in held.iter_mut().zip(pieces) {
                        slide(held, wanted, |row, diff| {
                            if let Some(arguments) = inputs[row] {
                                function.accumulate_row(&mut state, arguments, diff);
                            }
                        });
                    }
                    function.finish(&state, self.arena)
                })
            }
            Maintenance::Select => {
                let tree = Tournament::new(function, &inputs);
                self.each_frame(frame, |pieces| {
                    let winners = pieces.iter().map(|piece| tree.winner(piece.clone()));
                    Ok(winners.fold(Datum::Null, |left, right| function.select(left, right)))
                })
            }
            Maintenance::Collect => self.each_frame(frame, |pieces| {
                self.context.check_interrupt()?;
                let rows = pieces.iter().cloned().flatten().filter_map(|row| inputs[row]);
                let rows: Vec<_> = rows.map(|row| (row, 1)).collect();
                function.collect(&rows, self.arena, self.context)
            }),
        }
    }

    fn inputs(&self, aggregate: &'a Aggregate, row: usize) -> Result<Option<RowRef<'a>>> {
        let (columns, mut inputs) = (self.columns(row), Row::default());
        let passes =
            aggregate.eval_inputs(columns, self.arena, self.context, |it| inputs.push(it))?;
        Ok(passes.then(|| RowRef::from_bytes(self.arena.alloc_slice_copy(inputs.bytes()))))
    }

    /// Rows in a run with one frame share one result.
    fn each_frame(
        &self,
        frame: &'a Frame,
        mut result: impl FnMut(&Pieces) -> Result<Datum<'a>>,
    ) -> Result<Vec<Datum<'a>>> {
        let (mut last, mut bytes) = (None, 0);
        self.each_row(|row| {
            let pieces = self.frame(frame, row)?;
            let datum = match &last {
                Some((last, datum)) if *last == pieces => *datum,
                _ => result(&pieces)?,
            };
            last = Some((pieces, datum));
            bytes += packed_size(datum);
            if bytes > MAX_RESULT_BYTES {
                bail!(OUT_OF_MEMORY, "the results of a window aggregate do not fit in memory");
            }
            Ok(datum)
        })
    }
}

/// Moves `held` to `wanted`, reporting the rows that enter and leave.
fn slide(held: &mut Range<usize>, wanted: &Range<usize>, mut change: impl FnMut(usize, Diff)) {
    let outside = |range: &Range<usize>, other: &Range<usize>| {
        (range.start..range.end.min(other.start)).chain(range.start.max(other.end)..range.end)
    };
    outside(wanted, held).for_each(|row| change(row, 1));
    outside(held, wanted).for_each(|row| change(row, -1));
    *held = wanted.clone();
}

/// A segment tree: node `i` holds the winner of nodes `2i` and `2i + 1`, and the rows are the leaves.
struct Tournament<'a> {
    function: &'a AggregateFunction,
    nodes: Vec<Datum<'a>>,
}

impl<'a> Tournament<'a> {
    fn new(function: &'a AggregateFunction, inputs: &Inputs<'a>) -> Self {
        let mut nodes = vec![Datum::Null; inputs.len()];
        nodes.extend(inputs.iter().map(|row| row.map_or(Datum::Null, RowRef::first)));
        for node in (1..inputs.len()).rev() {
            nodes[node] = function.select(nodes[2 * node], nodes[2 * node + 1]);
        }
        Tournament { function, nodes }
    }

    fn winner(&self, rows: Range<usize>) -> Datum<'a> {
        let leaves = self.nodes.len() / 2;
        let (mut start, mut end, mut best) = (rows.start + leaves, rows.end + leaves, Datum::Null);
        while start < end {
            if start % 2 == 1 {
                best = self.function.select(best, self.nodes[start]);
            }
            if end % 2 == 1 {
                best = self.function.select(best, self.nodes[end - 1]);
            }
            (start, end) = (start.div_ceil(2), end / 2);
        }
        best
    }
}
