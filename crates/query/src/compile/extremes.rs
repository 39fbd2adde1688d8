//! `min` and `max` from the ends of indexes.
//!
//! Any rows that include the least and the greatest give the same result. So the input of
//! `SELECT min(a), max(b) FROM t` becomes the first row by `a`, followed by the last by `b`.

use freshet_expr::{Aggregate, ColumnOrder, Scalar, Volatility};
use freshet_plan::logical::Relation;
use freshet_repr::{Result, Row};

use super::{Compiler, reads_one_collection};
use crate::node::Node;
use crate::operator::set;
use crate::order::Wanted;
use crate::stream;

/// With more, one scan may well be cheaper.
const MAX_AGGREGATES: usize = 8;

impl Compiler {
    /// `None` unless each aggregate has an order that finds its row at once.
    pub(super) fn extremes(
        &mut self,
        input: &Relation,
        key: &[Scalar],
        aggregates: &[Aggregate],
    ) -> Result<Option<Node>> {
        let is_extreme = |it: &Aggregate| {
            matches!(it.function.name(), "min" | "max")
                && it.filter.is_none()
                && it.inputs.len() == 1
                && it.inputs[0].volatility() != Volatility::Volatile
        };
        if !(1..=MAX_AGGREGATES).contains(&aggregates.len())
            || !aggregates.iter().all(is_extreme)
            || !key.iter().all(|part| part.as_literal().is_some())
            || !reads_one_collection(input)
            || input.volatility() == Volatility::Volatile
        {
            return Ok(None);
        }
        let (column, first_node, mut ends) = (input.arity(), self.next_node, Vec::new());
        let meters = self.meters_of(input);
        for Aggregate { function, inputs, .. } in aggregates {
            let descending = function.name() == "max";
            let order = vec![ColumnOrder { column, descending, nulls_first: descending }];
            let values =
                input.clone().filter([!inputs[0].clone().is_null()]).map([inputs[0].clone()]);
            let end =
                self.compile_metered(values, &Wanted { order, rows: Some(1.0) }, meters.clone())?;
            self.next_node = first_node;
            if end.ordered.length == 0 {
                return Ok(None);
            }
            ends.push(end.then(column + 1, move |mut rows| {
                let mut first: Option<Row> = None;
                // Equal values that are spelled differently follow each other.
                Ok(stream::generate(move || {
                    let value = first.as_ref().and_then(|row| row.iter().nth(column));
                    if value.is_some_and(|value| !value.has_spellings()) {
                        return Ok(None);
                    }
                    let next = stream::pull(&mut rows)?;
                    let next =
                        next.filter(|(row, _)| value.is_none() || row.iter().nth(column) == value);
                    Ok(next.inspect(|(row, _)| _ = first.get_or_insert_with(|| row.clone())))
                }))
            }));
        }
        Ok(Some(set::union(ends)))
    }
}
