//! Sorting rows, and finding the first few of them.

use std::sync::Arc;

use freshet_expr::ColumnOrder;
use freshet_repr::sorter::{Record, Sorted, Sorter};
use freshet_repr::vector::Batch;
use freshet_repr::{Arena, Result, Row, key};

use crate::job::Reservation;
use crate::pipeline::Pipeline;

/// Rows are dropped once there are this many more than twice those that are wanted.
const SPARE_ROWS: usize = 256;

/// Gives rows bytes that sort as they do.
struct Ranker<'a> {
    order: &'a [ColumnOrder],
    arena: Arena,
    rank: Vec<u8>,
}

impl Ranker<'_> {
    fn new(order: &[ColumnOrder]) -> Ranker<'_> {
        Ranker { order, arena: Arena::new(), rank: Vec::new() }
    }

    /// Those of peers are equal.
    #[inline]
    fn rank(&mut self, batch: &Batch, at: usize) {
        self.arena.reset();
        self.rank.clear();
        for by in self.order {
            by.push_key(&mut self.rank, batch.columns[by.column].datum(at, &self.arena));
        }
    }

    /// Adds what breaks ties, and packs the row.
    #[inline]
    fn complete(&mut self, batch: &Batch, at: usize, row: &mut Row, breaks_ties: bool) {
        row.clear();
        for (number, column) in batch.columns.iter().enumerate() {
            column.append_to(row, at, &self.arena);
            if breaks_ties && self.order.iter().all(|by| by.column != number) {
                key::push(&mut self.rank, column.datum(at, &self.arena));
            }
        }
    }
}

/// The rows that one thread has found to be among the first so far.
struct Leaders<'a> {
    ranker: Ranker<'a>,
    rows: Vec<(Vec<u8>, Row)>,
    /// No row with a greater rank is wanted.
    limit: Option<Vec<u8>>,
    room: usize,
    memory: Reservation,
}

impl Leaders<'_> {
    fn is_beyond(&self) -> bool {
        self.limit.as_ref().is_some_and(|limit| self.ranker.rank > *limit)
    }

    fn add(&mut self, batch: &Batch, (count, with_ties): (usize, bool)) -> Result<()> {
        let mut row = Row::default();
        for at in 0..batch.len {
            self.ranker.rank(batch, at);
            if self.is_beyond() {
                continue;
            }
            self.ranker.complete(batch, at, &mut row, !with_ties);
            self.rows.extend((!self.is_beyond()).then(|| (self.ranker.rank.clone(), row.clone())));
            if self.rows.len() > self.room.max(2 * count) + SPARE_ROWS {
                let last =
                    self.rows.select_nth_unstable_by(count, |a, b| a.0.cmp(&b.0)).1.0.clone();
                self.rows.retain(|(rank, _)| *rank <= last);
                (self.limit, self.room) = (Some(last), 2 * self.rows.len());
            }
        }
        let width = size_of::<(Vec<u8>, Row)>() + self.ranker.rank.len() + row.bytes().len();
        self.memory.grow_to(self.rows.len() * width)
    }
}

impl Pipeline {
    /// Each thread fills a sorter of its own. The values of the records are the rows.
    pub fn sort(self, order: &[ColumnOrder], new: impl Fn() -> Sorter + Sync) -> Result<Sorted> {
        let job = Arc::clone(self.job());
        let check = || freshet_expr::Context::check_interrupt(&*job);
        let start = || (new(), Ranker::new(order), Row::default());
        let parts = self.fold(start, |(sorter, ranker, row), batch| {
            (0..batch.len).try_for_each(|at| {
                ranker.rank(&batch, at);
                ranker.complete(&batch, at, row, true);
                sorter.push(Record { key: &ranker.rank, value: row.bytes(), count: 1 }, &check)
            })
        })?;
        let sorters = parts.into_iter().map(|(sorter, ..)| sorter).collect();
        let sorted = job.fold_by(1, sorters, Vec::new, |all, mut sorter: Sorter| {
            sorter.finish(&check).map(|sorted| all.push(sorted))
        })?;
        Sorted::merge(sorted.into_iter().flatten())
    }

    /// In no order, at least the first `count` rows and those that tie with them.
    pub fn leading(self, order: &[ColumnOrder], count: usize, with_ties: bool) -> Result<Vec<Row>> {
        let job = Arc::clone(self.job());
        let start = || {
            let (ranker, memory) = (Ranker::new(order), Reservation::new(&job));
            Leaders { ranker, rows: Vec::new(), limit: None, room: 0, memory }
        };
        let parts = self.fold(start, |leaders, batch| leaders.add(&batch, (count, with_ties)))?;
        Ok(parts.into_iter().flat_map(|it| it.rows).map(|(_, row)| row).collect())
    }
}
