//! Which operators can raise an error.

use freshet_expr::{Aggregate, Frame, FrameBound, FrameUnits, Maintenance, Scalar, WindowCall};
use freshet_repr::{Datum, Type};

use crate::logical::{Relation, Slice};

impl Relation {
    /// Whether this operator itself can fail.
    pub(crate) fn node_can_fail(&self) -> bool {
        self.fails_otherwise() || self.any_scalar(Scalar::can_fail)
    }

    /// Whether it can fail though none of its expressions does. A loop can, by never ending.
    pub(crate) fn fails_otherwise(&self) -> bool {
        match self {
            Relation::FlatMap { .. } | Relation::LetRec { .. } => true,
            Relation::RecursiveUnion { .. } => true,
            Relation::Reduce { aggregates, .. } => aggregates.iter().any(aggregate_can_fail),
            Relation::Window { window, .. } => window.calls.iter().any(window_call_can_fail),
            Relation::TopK { slice, .. }
            | Relation::Limit { slice, .. }
            | Relation::Lock { slice, .. } => slice_can_fail(slice),
            Relation::Values { .. }
            | Relation::Constant { .. }
            | Relation::Get { .. }
            | Relation::View { .. }
            | Relation::Local { .. }
            | Relation::Let { .. }
            | Relation::Map { .. }
            | Relation::Filter { .. }
            | Relation::Project { .. }
            | Relation::Join { .. }
            | Relation::Apply { .. }
            | Relation::Distinct { .. }
            | Relation::Union { .. }
            | Relation::Except { .. }
            | Relation::Intersect { .. }
            | Relation::Sort { .. } => false,
        }
    }
}

/// An exact sum does not count: it overflows only past billions of rows, or 131,072 digits.
fn aggregate_can_fail(Aggregate { function, .. }: &Aggregate) -> bool {
    let is_exact_sum = function.maintenance() == Maintenance::Accumulate
        && matches!(function.returns(), Type::Int8 | Type::Numeric);
    function.can_fail() && !is_exact_sum
}

fn is_count(scalar: &Scalar) -> bool {
    matches!(scalar.as_literal(), Some(Datum::Int(0..)))
}

fn slice_can_fail(slice: &Slice) -> bool {
    !slice.offset.iter().chain(&slice.limit).all(is_count)
}

fn window_call_can_fail((call, frame): &(WindowCall, Frame)) -> bool {
    let bound_can_fail = |bound: &FrameBound| match bound {
        FrameBound::Preceding(offset) | FrameBound::Following(offset) => {
            frame.units != FrameUnits::Range && !is_count(offset)
        }
        FrameBound::UnboundedPreceding
        | FrameBound::CurrentRow
        | FrameBound::UnboundedFollowing => false,
    };
    bound_can_fail(&frame.start)
        || bound_can_fail(&frame.end)
        || match call {
            WindowCall::Function(function, _) => function.can_fail(),
            WindowCall::Aggregate(aggregate) => aggregate_can_fail(aggregate),
        }
}
