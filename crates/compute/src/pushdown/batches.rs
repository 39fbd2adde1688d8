//! A pushdown over the blocks of a segment.

use std::panic::{AssertUnwindSafe, catch_unwind};

use freshet_batch::Reduction;
use freshet_expr::FixedContext;
use freshet_repr::vector::{Batch, Morsel};
use freshet_repr::{Result, Row, bail};

use super::Pushdown;

/// A batch that would give more goes to the workers as it is, since only their memory has a limit.
const MAX_PASSED_BYTES: usize = 4 << 20;

/// Takes morsels on one thread.
pub struct BatchEvaluator<'a> {
    pushdown: &'a Pushdown,
    context: FixedContext,
    reduction: Option<Reduction<'a>>,
    rows: Vec<Row>,
    passed: Vec<Vec<Row>>,
    bytes: usize,
    summed_rows: usize,
}

/// What the workers get of some morsels.
pub struct Thinned {
    pub rows: Vec<Row>,
    /// The output of each reader.
    pub passed: Vec<Vec<Row>>,
    pub sums: Vec<Row>,
    /// The number of rows that are in those sums.
    pub summed_rows: usize,
}

fn size(rows: &[Row]) -> usize {
    size_of_val(rows) + rows.iter().map(|row| row.bytes().len()).sum::<usize>()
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
            passed: vec![Vec::new(); self.passes.len()],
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
            self.bytes += size(&self.rows[known..]);
            Ok(())
        })
    }

    fn take(&mut self, batch: &Batch) -> Result<()> {
        let Pushdown { summing, passes, .. } = self.pushdown;
        if let Some((summing, reduction)) = summing.as_ref().zip(self.reduction.as_mut()) {
            self.summed_rows += summing.add(reduction, batch.clone(), &self.context)?;
            return Ok(());
        }
        let (mut outputs, mut bytes) = (Vec::new(), 0);
        for pass in passes {
            let rows = pass.apply(batch.clone(), &self.context)?.into_rows().map(|row| {
                bytes += size(std::slice::from_ref(&row));
                if bytes > MAX_PASSED_BYTES {
                    bail!(OUT_OF_MEMORY, "the rows are too large for a batch");
                }
                Ok(row)
            });
            outputs.push(rows.collect::<Result<Vec<_>>>()?);
        }
        self.passed.iter_mut().zip(outputs).for_each(|(passed, rows)| passed.extend(rows));
        self.bytes += bytes;
        if passes.is_empty() {
            self.rows.extend(batch.rows());
        }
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
            passed: self.passed,
            sums: sums.transpose()?.unwrap_or_default(),
            summed_rows: self.summed_rows,
        })
    }
}
