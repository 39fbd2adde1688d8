//! The aggregates of one group take its rows in one order, so that their results line up.
//!
//! That order must not depend on how the rows arrive. It is that of the first aggregate's inputs,
//! then of the second's, and so on. An aggregate's own `ORDER BY` goes before it.

use std::cmp::Ordering;

use freshet_repr::{Arena, Datum, Diff, Result, RowRef};

use super::{Aggregate, Method};
use crate::order::{Unpacked, compare_unpacked, unpack};
use crate::{ColumnOrder, Context};

/// An aggregate's inputs in one row. `None` if its filter rejects the row.
type Inputs<'a> = Option<Unpacked<'a>>;

fn inputs_of(datum: Datum<'_>) -> Option<RowRef<'_>> {
    if let Datum::Record(inputs) = datum { Some(inputs) } else { None }
}

fn compare_inputs(left: &Inputs<'_>, right: &Inputs<'_>) -> Ordering {
    match (left, right) {
        (Some(left), Some(right)) => compare_unpacked(&[], *left, *right),
        _ => left.is_none().cmp(&right.is_none()),
    }
}

impl Aggregate {
    /// The places of those whose results show the order of rows, as their inputs decide it. None of
    /// them depends on a later one.
    pub fn sharing_order(aggregates: &[Aggregate]) -> Vec<usize> {
        let shows_order = |at: &usize| {
            let Aggregate { function, distinct, .. } = &aggregates[*at];
            !distinct && matches!(function.method(), Some(Method::Collect(_)))
        };
        let mut places = Vec::from_iter((0..aggregates.len()).filter(shows_order));
        places.sort_by_key(|at| {
            (!aggregates[*at].order_by.is_empty(), aggregates[*at].filter.is_some())
        });
        places
    }

    /// The results of all `aggregates` over one group. A row has a column for each of them: a record
    /// of its inputs, or NULL if its filter rejects the row. Rows come in any order, with positive counts.
    pub fn eval_together<'a>(
        aggregates: &[Aggregate],
        rows: &[(RowRef<'a>, Diff)],
        arena: &'a Arena,
        context: &dyn Context,
    ) -> Result<Vec<Datum<'a>>> {
        let column =
            |at: usize| rows.iter().map(move |(row, _)| row.iter().nth(at).and_then(inputs_of));
        let (mut sharing, scratch) = (Aggregate::sharing_order(aggregates), Arena::new());
        if sharing.len() == 1 {
            sharing.clear();
        }
        let unpacked = |at: &usize| -> Vec<Inputs<'_>> {
            column(*at).map(|inputs| inputs.map(|it| (it, unpack(it, &scratch)))).collect()
        };
        let shared = Vec::from_iter(sharing.iter().map(unpacked));
        let mut order = Vec::from_iter(0..if sharing.is_empty() { 0 } else { rows.len() });
        order.sort_unstable_by(|left, right| {
            let mut orders = shared.iter().map(|all| compare_inputs(&all[*left], &all[*right]));
            orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
        });
        let result = |(at, aggregate): (usize, &Aggregate)| {
            let own = Vec::from_iter(column(at));
            let counted = |row: usize| Some((own[row]?, rows[row].1));
            let Some(rank) = sharing.iter().position(|place| *place == at) else {
                let group = Vec::from_iter((0..rows.len()).filter_map(counted));
                return aggregate.eval_group(&group, arena, context);
            };
            let mut passed =
                Vec::from_iter(order.iter().filter_map(|row| Some((*row, shared[rank][*row]?.1))));
            passed
                .sort_by(|left, right| ColumnOrder::compare(&aggregate.order_by, left.1, right.1));
            let group = Vec::from_iter(passed.into_iter().filter_map(|(row, _)| counted(row)));
            aggregate.function.collect(&group, arena, context)
        };
        aggregates.iter().enumerate().map(result).collect()
    }
}
