//! Hash joins. One side is held, and batches of the other pass by.

mod table;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use freshet_expr::{Context, Scalar};
use freshet_repr::vector::{BATCH_ROWS, Batch, Positions, Vector, gather};
use freshet_repr::{Arena, Result, bail};

use self::table::{KeyTable, NONE, Sought};
use crate::eval::{all_rows, eval, rows_where};
use crate::filter::Pass;
use crate::job::{Job, Reservation};

/// A join gives up once it has tested in vain so many pairs for each row of its inputs. By row, it
/// can search ranges, and stop at the first match.
const MAX_WASTED_PAIRS: usize = 32;

/// The rows of one side that are output by themselves, beside NULL for the other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kept {
    None,
    Matched,
    Unmatched,
}

/// Its arrays have the held side first. The output has the columns of the left side, then the right.
#[derive(Clone)]
pub struct Join {
    pub is_left_held: bool,
    pub arities: [usize; 2],
    /// Each reads the columns of its own side.
    pub keys: [Vec<Scalar>; 2],
    pub nulls_match: Vec<bool>,
    /// What a pair has to pass besides.
    pub rest: Option<Pass>,
    pub keeps_pairs: bool,
    pub kept: [Kept; 2],
    /// For each column of the output, whether anybody reads it.
    pub demand: Vec<bool>,
}

/// A join with the rows of its held side.
pub struct Probe {
    join: Join,
    held: Batch,
    table: KeyTable,
    /// For each held row whether it has matched, if that matters.
    marks: Vec<AtomicBool>,
    /// The columns of a pair that `rest` reads.
    tested: Vec<bool>,
    /// How many more pairs may be tested in vain.
    allowance: AtomicUsize,
    _memory: [Reservation; 2],
}

fn keys_of(keys: &[Scalar], batch: &Batch, context: &dyn Context) -> Result<Batch> {
    let column =
        |part| if batch.len == 0 { Ok(Vector::null()) } else { eval(part, batch, context) };
    Ok(Batch { len: batch.len, columns: keys.iter().map(column).collect::<Result<_>>()? })
}

impl Probe {
    pub fn new(join: Join, (held, rows): (Batch, Reservation), job: &Arc<Job>) -> Result<Probe> {
        let mut memory = Reservation::new(job);
        memory.grow_to(KeyTable::size_for(held.len, join.nulls_match.len()))?;
        let table = KeyTable::new(keys_of(&join.keys[0], &held, &**job)?, &join.nulls_match);
        let marks = (0..held.len)
            .take_while(|_| join.kept[0] != Kept::None)
            .map(|_| false.into())
            .collect();
        let mut tested = vec![false; join.demand.len()];
        join.rest
            .iter()
            .flat_map(|rest| rest.mfp.demand())
            .for_each(|column| tested[column] = true);
        let allowance = (MAX_WASTED_PAIRS * (held.len + BATCH_ROWS)).into();
        Ok(Probe { join, held, table, marks, tested, allowance, _memory: [rows, memory] })
    }

    /// Whether the other side need not be read.
    pub fn is_idle(&self) -> bool {
        self.held.len == 0 && self.join.kept[1] != Kept::Unmatched
    }

    /// Each side comes with its rows, or is NULL.
    fn output(&self, sides: [Option<(&Batch, &Positions)>; 2], demand: &[bool]) -> Batch {
        let len = sides.iter().flatten().map(|(_, rows)| rows.len()).next().unwrap_or(0);
        let mut columns = Vec::with_capacity(demand.len());
        for side in if self.join.is_left_held { [0, 1] } else { [1, 0] } {
            for column in 0..self.join.arities[side] {
                let read = sides[side].filter(|_| demand[columns.len()]);
                columns.push(
                    read.map_or_else(Vector::null, |(batch, rows)| {
                        batch.columns[column].pick(rows)
                    }),
                );
            }
        }
        Batch { len, columns }
    }

    pub fn push(
        &self,
        batch: &Batch,
        job: &Job,
        each: &mut dyn FnMut(Batch) -> Result<()>,
    ) -> Result<()> {
        let Join { keys, rest, keeps_pairs, kept, demand, .. } = &self.join;
        let keys = keys_of(&keys[1], batch, job)?;
        let (sought, arena) = (Sought::new(&keys), Arena::new());
        let mut is_matched = vec![false; if kept[1] == Kept::None { 0 } else { batch.len }];
        self.allowance.fetch_add(MAX_WASTED_PAIRS * batch.len, Ordering::Relaxed);
        let mut flush = |pairs: &mut [Vec<u32>; 2]| {
            job.check_interrupt()?;
            let [mut held, mut own] = std::mem::take(pairs).map(Arc::new);
            let mut wasted = if *keeps_pairs { 0 } else { own.len() };
            if let Some(rest) = rest {
                let both =
                    self.output([Some((&self.held, &held)), Some((batch, &own))], &self.tested);
                let passing = rest.passing(&both, job)?;
                wasted = wasted.max(own.len() - passing.len());
                [held, own] = [held, own].map(|rows| Arc::new(gather(&rows, &passing)));
            }
            if self
                .allowance
                .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |it| it.checked_sub(wasted))
                .is_err()
            {
                bail!(PROGRAM_LIMIT_EXCEEDED, "a join tests too many pairs for batches");
            }
            held.iter()
                .filter_map(|row| self.marks.get(*row as usize))
                .for_each(|it| it.store(true, Ordering::Relaxed));
            own.iter()
                .take_while(|_| kept[1] != Kept::None)
                .for_each(|row| is_matched[*row as usize] = true);
            if *keeps_pairs && !own.is_empty() {
                each(self.output([Some((&self.held, &held)), Some((batch, &own))], demand))?;
            }
            Ok(())
        };
        // All rows with one key then fare alike, so the first match tells what the others would.
        let is_by_key = !keeps_pairs && rest.is_none();
        let mut pairs = [Vec::new(), Vec::new()];
        for (row, first) in self.table.candidates(&sought) {
            let mut held = self.table.find(&sought, row, first, &arena);
            while held != NONE {
                let is_known = || {
                    self.marks.get(held as usize).is_some_and(|it| it.swap(true, Ordering::Relaxed))
                };
                if is_by_key && is_known() {
                    break;
                }
                pairs[0].push(held);
                pairs[1].push(row);
                if pairs[0].len() == BATCH_ROWS {
                    flush(&mut pairs)?;
                }
                if is_by_key && self.marks.is_empty() {
                    break;
                }
                held = self.table.find(&sought, row, self.table.after(held), &arena);
            }
        }
        if !pairs[0].is_empty() {
            flush(&mut pairs)?;
        }
        if kept[1] == Kept::None {
            return Ok(());
        }
        let alone =
            rows_where(&all_rows(batch.len), |at| is_matched[at] == (kept[1] == Kept::Matched));
        if alone.is_empty() {
            Ok(())
        } else {
            each(self.output([None, Some((batch, &alone))], demand))
        }
    }

    /// After the last batch: the held rows that are output by themselves, in batches to be.
    pub fn remaining(&self) -> Vec<Positions> {
        let is_kept = |row: &u32| {
            self.marks[*row as usize].load(Ordering::Relaxed)
                == (self.join.kept[0] == Kept::Matched)
        };
        let rows = Vec::from_iter((0..self.marks.len() as u32).filter(is_kept));
        rows.chunks(BATCH_ROWS).map(|rows| Arc::new(rows.to_vec())).collect()
    }

    pub fn alone(&self, rows: &Positions) -> Batch {
        self.output([Some((&self.held, rows)), None], &self.join.demand)
    }
}
