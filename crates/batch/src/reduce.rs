//! Grouping batches, and aggregating each group.

mod states;

use std::sync::Arc;

use freshet_expr::{Accumulator, Aggregate, Context, Maintenance, Scalar};
use freshet_repr::Result;
use freshet_repr::vector::{Batch, Vector, gather};

use self::states::States;
use crate::eval::{all_rows, eval, eval_rows, rows_where, truth};
use crate::groups::Groups;
use crate::key::Equality;

#[derive(Clone)]
pub struct Reduce {
    pub key: Vec<Scalar>,
    pub aggregates: Vec<Aggregate>,
    pub equality: Equality,
}

/// The groups of the batches so far.
pub struct Reduction<'a> {
    reduce: &'a Reduce,
    groups: Groups,
    /// By aggregate.
    states: Vec<States>,
}

impl Reduce {
    /// Whether it can do without the rows of a group.
    pub fn takes(aggregate: &Aggregate) -> bool {
        aggregate.function.maintenance() != Maintenance::Collect && aggregate.order_by.is_empty()
    }

    pub fn start(&self) -> Reduction<'_> {
        let groups = Groups::new(self.key.len(), self.equality);
        Reduction {
            reduce: self,
            groups,
            states: self.aggregates.iter().map(States::new).collect(),
        }
    }
}

impl Reduction<'_> {
    /// After a failure it has a part of the batch.
    pub fn add(&mut self, batch: &Batch, context: &dyn Context) -> Result<()> {
        let columns =
            self.reduce.key.iter().map(|part| eval(part, batch, context)).collect::<Result<_>>()?;
        let groups = self.groups.assign(&Batch { len: batch.len, columns });
        let every_row = all_rows(batch.len);
        for (aggregate, states) in self.reduce.aggregates.iter().zip(&mut self.states) {
            let (mut rows, mut chosen) = (Arc::clone(&every_row), None);
            if let Some(filter) = &aggregate.filter {
                let holds = truth(&eval(filter, batch, context)?, batch.len).into_owned();
                rows = rows_where(&rows, |at| holds.words[at] != 0);
                chosen = Some(gather(&groups, &rows));
            }
            let inputs =
                aggregate.inputs.iter().map(|input| eval_rows(input, batch, &rows, context));
            let inputs = inputs.collect::<Result<Vec<Vector>>>()?;
            states.add(
                &aggregate.function,
                &inputs,
                chosen.as_ref().unwrap_or(&groups),
                self.groups.count(),
            );
        }
        Ok(())
    }

    pub fn count(&self) -> usize {
        self.groups.count()
    }

    pub fn size(&self) -> usize {
        self.groups.size() + self.states.iter().map(States::size).sum::<usize>()
    }

    pub(crate) fn merge(&mut self, other: Reduction<'_>) {
        let keys = other.groups.into_keys();
        let groups =
            Vec::from_iter(crate::pipeline::cut(&keys).flat_map(|it| self.groups.assign(&it)));
        for ((states, other), aggregate) in
            self.states.iter_mut().zip(other.states).zip(&self.reduce.aggregates)
        {
            states.merge(&aggregate.function, other, &groups, self.groups.count());
        }
    }

    /// The keys, then the aggregates. Without a key there is exactly one row.
    pub(crate) fn finish(mut self) -> Result<Batch> {
        if self.reduce.key.is_empty() {
            self.groups.assign(&Batch { len: 1, columns: Vec::new() });
        }
        let mut batch = self.groups.into_keys();
        for (states, aggregate) in self.states.into_iter().zip(&self.reduce.aggregates) {
            batch.columns.push(states.finish(&aggregate.function, batch.len)?);
        }
        Ok(batch)
    }

    /// For aggregates that accumulate, without `DISTINCT`: the keys, and each one's states by group.
    pub fn into_accumulators(self) -> (Batch, Vec<Vec<Accumulator>>) {
        let keys = self.groups.into_keys();
        let states =
            self.states.into_iter().map(|states| states.into_accumulators(keys.len)).collect();
        (keys, states)
    }
}
