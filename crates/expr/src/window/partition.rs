//! One partition, sorted and unpacked.

use std::ops::Range;

use freshet_repr::{Arena, Datum, Result, RowRef, memory};

use crate::order::{Unpacked, compare_unpacked, unpack};
use crate::{ColumnOrder, Context, Scalar};

pub(super) struct Partition<'a, 'c> {
    pub order_by: &'a [ColumnOrder],
    pub arena: &'a Arena,
    pub context: &'c dyn Context,
    /// The rows that get results.
    pub wanted: Range<usize>,
    rows: Vec<Unpacked<'a>>,
    /// The peer group of each row.
    groups: Vec<usize>,
    /// The first row of each peer group, and then the number of rows.
    group_starts: Vec<usize>,
}

impl<'a, 'c> Partition<'a, 'c> {
    pub fn new(
        rows: &[RowRef<'a>],
        order_by: &'a [ColumnOrder],
        arena: &'a Arena,
        context: &'c dyn Context,
    ) -> Self {
        let mut rows: Vec<_> = rows.iter().map(|row| (*row, unpack(*row, arena))).collect();
        rows.sort_unstable_by(|left, right| compare_unpacked(order_by, *left, *right));
        let (mut groups, mut group_starts) = (Vec::with_capacity(rows.len()), Vec::new());
        for peers in
            rows.chunk_by(|left, right| ColumnOrder::compare(order_by, left.1, right.1).is_eq())
        {
            group_starts.push(groups.len());
            groups.resize(groups.len() + peers.len(), group_starts.len() - 1);
        }
        group_starts.push(rows.len());
        Partition { order_by, arena, context, wanted: 0..rows.len(), rows, groups, group_starts }
    }

    /// Fails if there is no memory to unpack the rows.
    pub fn check_room(rows: &[RowRef<'_>]) -> Result<()> {
        let width = rows.first().map_or(0, |row| row.iter().count());
        memory::check_room(
            rows.len() * (size_of::<Unpacked<'_>>() + width * size_of::<Datum<'_>>()),
        )
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn packed(&self, row: usize) -> RowRef<'a> {
        self.rows[row].0
    }

    pub fn columns(&self, row: usize) -> &'a [Datum<'a>] {
        self.rows[row].1
    }

    pub fn eval(&self, scalar: &'a Scalar, row: usize) -> Result<Datum<'a>> {
        scalar.eval(self.columns(row), self.arena, self.context)
    }

    /// How many rows pass a test that holds for a prefix of the partition.
    pub fn count_while(&self, test: impl Fn(&[Datum<'a>]) -> bool) -> usize {
        self.rows.partition_point(|(_, columns)| test(columns))
    }

    pub fn group(&self, row: usize) -> usize {
        self.groups[row]
    }

    pub fn group_count(&self) -> usize {
        self.group_starts.len() - 1
    }

    pub fn group_start(&self, group: usize) -> usize {
        self.group_starts[group]
    }

    pub fn peers(&self, row: usize) -> Range<usize> {
        self.group_starts[self.groups[row]]..self.group_starts[self.groups[row] + 1]
    }

    /// One result for each wanted row.
    pub fn each_row(
        &self,
        mut result: impl FnMut(usize) -> Result<Datum<'a>>,
    ) -> Result<Vec<Datum<'a>>> {
        const POLL_ROWS: usize = 1024;
        let polled = |row| {
            if row % POLL_ROWS == POLL_ROWS - 1 {
                self.context.check_interrupt()?;
            }
            memory::check()?;
            result(row)
        };
        self.wanted.clone().map(polled).collect()
    }
}
