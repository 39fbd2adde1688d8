//! Sums and counts that are added up where their input is read.
//!
//! For `SELECT day, sum(total) FROM orders GROUP BY day`, a worker gets one row for each day of some
//! blocks, with the state that their orders would have made. Later changes come as usual.

use freshet_batch::{Equality, Pass, Reduce, Reduction};
use freshet_expr::{Aggregate, Context, Maintenance, Mfp, Scalar};
use freshet_plan::physical::{PinnedPlan, Plan};
use freshet_repr::vector::Batch;
use freshet_repr::{Arena, CollectionId, Datum, Result, Row};

use crate::render::Sums;

pub struct Summing {
    /// It computes all that can fail, so that a batch is added whole or not at all.
    pass: Pass,
    /// Its last aggregate counts the rows.
    reduce: Reduce,
}

/// The operator that adds up `input`, if nothing else reads that, with the steps between them.
pub fn summing_operator(plan: &PinnedPlan, input: CollectionId) -> Option<(&Plan, Option<&Mfp>)> {
    let (operators, read) = (plan.operators(), Plan::Get(input));
    (operators.iter().filter(|node| ***node == read).count() == 1).then_some(())?;
    operators.into_iter().find_map(|node| match node {
        Plan::Reduce { input, by: Maintenance::Accumulate, .. } => match &**input {
            Plan::Mfp { input, mfp } if **input == read => Some((node, Some(mfp))),
            input => (*input == read).then_some((node, None)),
        },
        _ => None,
    })
}

impl Summing {
    pub fn of(plan: &PinnedPlan, input: CollectionId, arity: usize) -> Option<Summing> {
        let (Plan::Reduce { key, aggregates, .. }, steps) = summing_operator(plan, input)? else {
            return None;
        };
        let (mut key, mut aggregates, mut computed) = (key.clone(), aggregates.clone(), Vec::new());
        aggregates.iter().all(Reduce::takes).then_some(())?;
        let inputs =
            aggregates.iter_mut().flat_map(|it| it.inputs.iter_mut().chain(&mut it.filter));
        for scalar in key.iter_mut().chain(inputs) {
            computed.push(std::mem::replace(scalar, Scalar::Column(computed.len())));
        }
        aggregates.push(Aggregate::count_rows());
        let steps = steps.cloned().unwrap_or_else(|| Mfp::identity(arity));
        let outputs = steps.output_arity()..steps.output_arity() + computed.len();
        // A later retraction has to find the spelling that it takes away.
        let reduce = Reduce { key, aggregates, equality: Equality::Spelling };
        Some(Summing { pass: Pass::new(steps.map(computed).project(outputs)), reduce })
    }

    /// The columns of the input that it reads.
    pub fn demand(&self) -> Vec<usize> {
        self.pass.mfp.demand()
    }

    pub fn start(&self) -> Reduction<'_> {
        self.reduce.start()
    }

    /// Returns how many rows have passed the filters.
    pub fn add(
        &self,
        reduction: &mut Reduction<'_>,
        batch: Batch,
        context: &dyn Context,
    ) -> Result<usize> {
        let passed = self.pass.apply(batch, context)?;
        if passed.len > 0 {
            reduction.add(&passed, context)?;
        }
        Ok(passed.len)
    }

    /// For [`crate::protocol::Input::Sums`].
    pub fn rows(&self, reduction: Reduction<'_>) -> Result<Vec<Row>> {
        let ((keys, mut states), arena) = (reduction.into_accumulators(), Arena::new());
        let (counts, count_rows) = (states.pop().unwrap_or_default(), Aggregate::count_rows());
        let row = |(group, key): (usize, Row)| {
            let rows = count_rows.function.finish(&counts[group], &arena)?;
            let rows = if let Datum::Int(rows) = rows { rows } else { 0 };
            Sums { rows, states: states.iter().map(|it| it[group].clone()).collect() }.to_row(&key)
        };
        keys.into_rows().enumerate().map(row).collect()
    }
}
