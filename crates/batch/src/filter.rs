//! Map, filter and project over a batch.

use std::sync::Arc;

use freshet_expr::{Comparison, Context, Mfp, Scalar};
use freshet_repr::vector::{Batch, ColumnRange, Positions, Vector};
use freshet_repr::{Result, Row};

use crate::eval::{all_rows, eval, eval_rows, rows_where, truth};

/// An [`Mfp`], ready for batches.
#[derive(Clone)]
pub struct Pass {
    pub mfp: Arc<Mfp>,
    /// For each input and mapped column, the last map that needs it: all if a filter behind a map or the output does.
    needed_until: Vec<Option<usize>>,
}

impl Pass {
    pub fn new(mfp: Mfp) -> Pass {
        let mut needed_until = vec![None; mfp.input_arity + mfp.maps.len()];
        for (index, map) in mfp.maps.iter().enumerate() {
            map.visit_columns(&mut |column| needed_until[column] = Some(index));
        }
        let mut keep = |column| needed_until[column] = Some(usize::MAX);
        let late = mfp.filters.iter().filter(|(before, _)| *before > mfp.input_arity);
        late.for_each(|(_, filter)| filter.visit_columns(&mut keep));
        mfp.projection.iter().copied().for_each(keep);
        Pass { mfp: Arc::new(mfp), needed_until }
    }

    /// The output may be empty, and the input may not.
    pub fn apply(&self, batch: Batch, context: &dyn Context) -> Result<Batch> {
        let (batch, rows) = self.run(batch, context)?;
        if rows.as_ref().is_some_and(|rows| rows.is_empty()) {
            return Ok(Batch::default());
        }
        let column = |at: &usize| match &rows {
            Some(rows) => batch.columns[*at].pick(rows),
            None => batch.columns[*at].clone(),
        };
        let columns = self.mfp.projection.iter().map(column).collect();
        Ok(Batch { len: rows.map_or(batch.len, |rows| rows.len()), columns })
    }

    /// The rows of the input that pass. It projects nothing.
    pub fn passing(&self, batch: &Batch, context: &dyn Context) -> Result<Positions> {
        let mut kept = all_rows(batch.len);
        let (_, rows) = self.run_tracing(batch.clone(), context, |rows| {
            kept = Arc::new(freshet_repr::vector::gather(&kept, rows));
        })?;
        Ok(rows
            .map_or(Arc::clone(&kept), |rows| Arc::new(freshet_repr::vector::gather(&kept, &rows))))
    }

    fn run(&self, batch: Batch, context: &dyn Context) -> Result<(Batch, Option<Positions>)> {
        self.run_tracing(batch, context, |_| {})
    }

    /// Returns all columns, and which of their rows pass unless all do. Before a map it drops the
    /// rows that have failed, and shows `narrowed` the others.
    fn run_tracing(
        &self,
        mut batch: Batch,
        context: &dyn Context,
        mut narrowed: impl FnMut(&[u32]),
    ) -> Result<(Batch, Option<Positions>)> {
        let (mut filters, mut rows) = (&self.mfp.filters[..], None::<Positions>);
        for index in 0.. {
            while let [(before, filter), rest @ ..] = filters
                && *before <= batch.columns.len()
            {
                let open = rows.take().unwrap_or_else(|| all_rows(batch.len));
                let values = eval_rows(filter, &batch, &open, context)?;
                let holds = &truth(&values, open.len()).words[..open.len()];
                let passing = rows_where(&open, |at| holds[at] != 0);
                if passing.is_empty() {
                    return Ok((batch, Some(passing)));
                }
                (filters, rows) = (rest, Some(passing).filter(|it| it.len() < batch.len));
            }
            let Some(map) = self.mfp.maps.get(index) else { break };
            if let Some(rows) = rows.take() {
                narrowed(&rows);
                batch = batch.pick_only(&rows, |column| self.needed_until[column] >= Some(index));
            }
            let column: Vector = eval(map, &batch, context)?;
            batch.columns.push(column);
        }
        Ok((batch, rows))
    }
}

/// Ranges of input columns, outside of which no row passes.
pub fn ranges(mfp: &Mfp) -> Vec<ColumnRange> {
    let range = |filter: &Scalar| {
        let (column, least, greatest): (&Scalar, Option<&Row>, Option<&Row>) = match filter {
            Scalar::Compare(comparison, left, right) => {
                let (comparison, column, value) = match (&**left, &**right) {
                    (column, Scalar::Literal(it)) => (*comparison, column, &it.value),
                    (Scalar::Literal(it), column) => (comparison.flipped(), column, &it.value),
                    _ => return None,
                };
                match comparison {
                    Comparison::Eq => (column, Some(value), Some(value)),
                    Comparison::Lt | Comparison::LtEq => (column, None, Some(value)),
                    Comparison::Gt | Comparison::GtEq => (column, Some(value), None),
                    Comparison::NotEq | Comparison::NotDistinct => return None,
                }
            }
            Scalar::InSet(column, _, values) => (column, values.first(), values.last()),
            _ => return None,
        };
        let column = column.as_column().filter(|column| *column < mfp.input_arity)?;
        Some(ColumnRange { column, least: least.cloned(), greatest: greatest.cloned() })
    };
    mfp.filters().filter_map(range).collect()
}
