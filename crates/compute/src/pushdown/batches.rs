//! A pushdown over the blocks of a segment.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use freshet_batch::{Pass, Reduction};
use freshet_expr::FixedContext;
use freshet_repr::vector::{Batch, Morsel};
use freshet_repr::{Result, Row};

use super::Pushdown;

/// Takes morsels on one thread.
pub struct BatchEvaluator<'a> {
    pushdown: &'a Pushdown,
    context: FixedContext,
    reduction: Option<Reduction<'a>>,
    rows: Vec<Row>,
    bytes: usize,
    summed_rows: usize,
}

/// What the workers get of some morsels.
pub struct Thinned {
    pub rows: Vec<Row>,
    pub sums: Vec<Row>,
    /// The number of rows that are in those sums.
    pub summed_rows: usize,
}

impl Pushdown {
    pub fn batch_evaluator(&self) -> BatchEvaluator<'_> {
        let context = FixedContext { time_zone: self.time_zone.clone() };
        let reduction = self.summing.as_ref().map(|summing| summing.start());
        BatchEvaluator {
            pushdown: self,
            context,
            reduction,
            rows: Vec::new(),
            bytes: 0,
            summed_rows: 0,
        }
    }
}

impl BatchEvaluator<'_> {
    pub fn read(&mut self, morsel: Box<dyn Morsel>) -> Result<()> {
        let pushdown = self.pushdown;
        morsel.read(&pushdown.request, &mut |batch| {
            let known = self.rows.len();
            match catch_unwind(AssertUnwindSafe(|| self.take(&batch))) {
                Ok(Ok(())) => {}
                // The dataflow raises the error itself.
                Ok(Err(_)) | Err(_) => {
                    let mut by_row = pushdown.evaluator();
                    self.rows
                        .extend(batch.into_rows().filter_map(|row| by_row.apply(row.as_ref())));
                }
            }
            self.bytes += self.rows[known..]
                .iter()
                .map(|row| size_of::<Row>() + row.bytes().len())
                .sum::<usize>();
            Ok(())
        })
    }

    fn take(&mut self, batch: &Batch) -> Result<()> {
        let Pushdown { filters, summing, is_read, .. } = self.pushdown;
        if let Some((summing, reduction)) = summing.as_ref().zip(self.reduction.as_mut()) {
            self.summed_rows += summing.add(reduction, batch.clone(), &self.context)?;
            return Ok(());
        }
        let mut is_kept = vec![filters.is_empty(); batch.len];
        for filter in filters {
            let passing = Pass::new(filter.clone()).passing(batch, &self.context)?;
            passing.iter().for_each(|row| is_kept[*row as usize] = true);
        }
        let kept = Arc::new((0..batch.len as u32).filter(|row| is_kept[*row as usize]).collect());
        self.rows.extend(batch.pick_only(&kept, |column| is_read[column]).into_rows());
        Ok(())
    }

    /// About the bytes of what it has for the workers.
    pub fn size(&self) -> usize {
        self.bytes + self.reduction.as_ref().map_or(0, Reduction::size)
    }

    pub fn finish(self) -> Result<Thinned> {
        let sums = self
            .pushdown
            .summing
            .as_ref()
            .zip(self.reduction)
            .map(|(it, reduction)| it.rows(reduction));
        Ok(Thinned {
            rows: self.rows,
            sums: sums.transpose()?.unwrap_or_default(),
            summed_rows: self.summed_rows,
        })
    }
}
