//! Puts a `TopK` beneath a window of ranks of which only the first few are kept. The window stays
//! and numbers what is left, since a rank depends only on the rows before it.

use freshet_expr::{Comparison, Scalar, Window, WindowCall};
use freshet_repr::Datum;

use super::Optimizer;
use crate::logical::{Relation, Slice};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Rank {
    RowNumber,
    WithGaps,
    Dense,
}

pub fn run(relation: &mut Relation, _: &Optimizer<'_>) {
    limit_ranks(relation);
}

fn limit_ranks(relation: &mut Relation) {
    relation.inputs_mut().into_iter().for_each(limit_ranks);
    let Relation::Filter { input: windowed, predicates } = relation else { return };
    let Relation::Window { input, window } = &mut **windowed else { return };
    let Some(ranks) = ranks(window) else { return };
    let arity = input.arity();
    let bounds = predicates.iter().enumerate().filter_map(|(at, term)| {
        let (column, limit, is_exact) = upper_bound(term)?;
        let rank = *ranks.get(column.checked_sub(arity)?)?;
        (rank != Rank::Dense || limit <= 1).then_some((limit.max(0), at, rank, is_exact))
    });
    let Some((limit, at, rank, is_exact)) = bounds.min_by_key(|bound| bound.0) else { return };

    let with_ties = rank != Rank::RowNumber;
    if with_ties && window.order_by.is_empty() {
        return;
    }
    let top = Relation::TopK {
        input: Box::new(input.take()),
        group: window.partition_by.clone(),
        order_by: window.order_by.clone(),
        slice: Slice { offset: None, limit: Some(Scalar::int8(limit)), with_ties },
    };
    if limit == 1 && !(with_ties && ranks.contains(&Rank::RowNumber)) {
        **windowed = top.map(ranks.iter().map(|_| Scalar::int8(1)));
    } else {
        **input = top;
    }
    if is_exact {
        predicates.remove(at);
    }
}

fn ranks(window: &Window) -> Option<Vec<Rank>> {
    let rank = |call: &WindowCall| match call {
        WindowCall::Function(function, _) => match function.name() {
            "row_number" => Some(Rank::RowNumber),
            "rank" => Some(Rank::WithGaps),
            "dense_rank" => Some(Rank::Dense),
            _ => None,
        },
        WindowCall::Aggregate(_) => None,
    };
    window.calls.iter().map(|(call, _)| rank(call)).collect()
}

/// A column, the greatest value of it that passes, and whether all ranks up to that one pass.
fn upper_bound(term: &Scalar) -> Option<(usize, i64, bool)> {
    let Scalar::Compare(comparison, left, right) = term else { return None };
    let (comparison, column, value) = match left.as_column() {
        Some(column) => (*comparison, column, right),
        None => (comparison.flipped(), right.as_column()?, left),
    };
    let Datum::Int(value) = value.as_literal()? else { return None };
    match comparison {
        Comparison::Eq => Some((column, value, value == 1)),
        Comparison::LtEq => Some((column, value, true)),
        Comparison::Lt => Some((column, value.saturating_sub(1), true)),
        Comparison::NotEq | Comparison::Gt | Comparison::GtEq | Comparison::NotDistinct => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    fn filtered(name: &str, term: Scalar) -> Relation {
        rewritten(run, window(get(A), name).filter([term]))
    }

    #[test]
    fn the_window_still_numbers_the_top_rows() {
        let expected = window(top_k(get(A), &[1], 2, 3), "row_number").filter([eq(col(3), int(3))]);
        assert_eq!(filtered("row_number", eq(col(3), int(3))), expected);
    }

    #[test]
    fn the_first_row_needs_no_window() {
        let expected = top_k(get(A), &[1], 2, 1).map([Scalar::int8(1)]);
        assert_eq!(*filtered("row_number", lt(col(3), int(2))).children()[0], expected);
    }

    #[test]
    fn a_dense_rank_bounds_no_count_of_rows() {
        let term = lt(col(3), int(3));
        assert_eq!(
            filtered("dense_rank", term.clone()),
            window(get(A), "dense_rank").filter([term])
        );
    }
}
