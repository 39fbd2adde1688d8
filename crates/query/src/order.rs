//! Asking an input for its rows in an order, and what it then promises.

use freshet_expr::ColumnOrder;
use freshet_plan::logical::Slice;
use freshet_repr::Datum;

/// What the reader of some rows would gain by. An input may ignore it.
#[derive(Clone, Default)]
pub struct Wanted {
    pub order: Vec<ColumnOrder>,
    /// About how many rows it takes, if they come in that order.
    pub rows: Option<f64>,
}

/// How far rows come in the order that was wanted.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Ordered {
    /// They are sorted by this many of its first columns.
    pub length: usize,
    /// Whether no two of them agree in those.
    pub is_strict: bool,
}

pub fn ascending(column: usize) -> ColumnOrder {
    ColumnOrder { column, descending: false, nulls_first: false }
}

impl Wanted {
    /// `order_by`, and then the order that breaks its ties.
    pub fn total(order_by: &[ColumnOrder], arity: usize, rows: Option<f64>) -> Wanted {
        let ties = (0..arity).filter(|column| order_by.iter().all(|by| by.column != *column));
        Wanted { order: order_by.iter().copied().chain(ties.map(ascending)).collect(), rows }
    }

    /// As far as `place` finds its columns in an input.
    pub fn of_input(&self, place: impl Fn(usize) -> Option<usize>) -> Wanted {
        let moved = |by: &ColumnOrder| Some(ColumnOrder { column: place(by.column)?, ..*by });
        Wanted { order: self.order.iter().map_while(moved).collect(), rows: self.rows }
    }
}

/// How many leading rows reach to the end of a slice, if its numbers are there to see.
pub fn end_of(slice: &Slice) -> Option<f64> {
    let number = |scalar: &freshet_expr::Scalar| match scalar.as_literal() {
        Some(Datum::Int(number)) => Some(number.max(0) as f64),
        _ => None,
    };
    Some(number(slice.limit.as_ref()?)? + slice.offset.as_ref().and_then(number).unwrap_or(0.0))
}
