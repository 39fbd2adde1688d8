//! Evaluating a window on a piece of its partition.

use std::ops::Range;

use freshet_repr::{Arena, Datum, Result, Row, RowRef};

use super::partition::Partition;
use super::{FrameBound, FrameUnits, Method, Window, WindowCall};
use crate::declaration::Body;
use crate::{Context, Maintenance, Scalar};

/// Consecutive rows of a partition, in order.
pub struct Neighbourhood<'a> {
    pub rows: &'a [RowRef<'a>],
    pub wanted: Range<usize>,
    /// Where rows have come or gone. It lies within `wanted`.
    pub changed: Range<usize>,
    /// Whether the partition goes on before the rows, and after them.
    pub is_cut: [bool; 2],
}

/// What a call reads besides its own row.
enum Reads {
    /// The row at this distance.
    Shift(i64),
    Frame,
    Everything,
}

fn reads(call: &WindowCall) -> Reads {
    let WindowCall::Function(function, arguments) = call else { return Reads::Frame };
    match function.declaration().body {
        Body::Window(Method::Shift(direction)) => match arguments.get(1).map(Scalar::as_literal) {
            None => Reads::Shift(direction),
            Some(Some(Datum::Int(offset))) => Reads::Shift(direction * offset),
            Some(_) => Reads::Everything,
        },
        Body::Window(Method::FirstValue | Method::LastValue | Method::NthValue) => Reads::Frame,
        _ => Reads::Everything,
    }
}

/// Whether the bound is valid, and never moves back from one row to the next. Adding months can do
/// that, and so can adding days where there is summer time.
fn is_near(bound: &FrameBound, units: FrameUnits, has_fixed_zone: bool) -> bool {
    let offset = match bound {
        FrameBound::UnboundedPreceding | FrameBound::UnboundedFollowing => return false,
        FrameBound::CurrentRow => return true,
        FrameBound::Preceding(edge) | FrameBound::Following(edge) => match (units, edge) {
            (FrameUnits::Range, Scalar::Call(_, operands)) => {
                operands.get(1).and_then(Scalar::as_literal)
            }
            (FrameUnits::Range, _) => None,
            (FrameUnits::Rows | FrameUnits::Groups, _) => edge.as_literal(),
        },
    };
    match offset {
        Some(Datum::Int(offset)) => offset >= 0,
        Some(Datum::Float(offset)) => offset >= 0.0 && offset.is_finite(),
        Some(Datum::Numeric(offset)) => {
            let offset = offset.unpack();
            offset.is_finite() && !offset.is_negative()
        }
        Some(Datum::Interval(offset)) => {
            let has_fixed_days = offset.days == 0 || (offset.days > 0 && has_fixed_zone);
            offset.months == 0 && has_fixed_days && offset.micros >= 0
        }
        _ => false,
    }
}

/// Such results grow with their frames, and only a whole partition's are held to a limit.
fn collects(call: &WindowCall) -> bool {
    matches!(call, WindowCall::Aggregate(it) if it.function.maintenance() == Maintenance::Collect)
}

fn is_few_rows(bound: &FrameBound, units: FrameUnits) -> bool {
    let offset = match bound {
        FrameBound::Preceding(edge) | FrameBound::Following(edge) => edge.as_literal(),
        FrameBound::CurrentRow => Some(Datum::Int(0)),
        FrameBound::UnboundedPreceding | FrameBound::UnboundedFollowing => None,
    };
    units == FrameUnits::Rows && matches!(offset, Some(Datum::Int(..=100)))
}

impl Window {
    /// Whether [`Window::eval_around`] applies.
    pub fn reads_neighbours_only(&self, has_fixed_zone: bool) -> bool {
        self.calls.iter().all(|(call, frame)| match reads(call) {
            Reads::Shift(_) => true,
            Reads::Frame => [&frame.start, &frame.end].iter().all(|bound| {
                is_near(bound, frame.units, has_fixed_zone)
                    && (!collects(call) || is_few_rows(bound, frame.units))
            }),
            Reads::Everything => false,
        })
    }

    /// The wanted rows with their results. Each has an error of its own, which depends on the rows
    /// that it reads and on no others. `None` if a wanted row may read beyond the piece, or if
    /// another may read a changed one.
    pub fn eval_around(
        &self,
        Neighbourhood { rows, wanted, changed, is_cut }: &Neighbourhood<'_>,
        context: &dyn Context,
    ) -> Option<Vec<Result<Row>>> {
        if let Err(error) = Partition::check_room(rows) {
            return Some(vec![Err(error)]);
        }
        let arena = Arena::new();
        let mut partition = Partition::new(rows, &self.order_by, &arena, context);
        partition.wanted = wanted.clone();
        let reach = |row| self.reach(&partition, row);
        // A reach that ends at some place could go further, so each must stop short of its limit.
        let spares_earlier = wanted.start == 0 || reach(wanted.start - 1).end < changed.start;
        let spares_later = wanted.end == rows.len() || reach(wanted.end).start > changed.end;
        let has_earlier = || !is_cut[0] || reach(wanted.start).start > 0;
        let has_later = || !is_cut[1] || reach(wanted.end - 1).end < rows.len();
        if !(spares_earlier && spares_later && has_earlier() && has_later()) {
            return None;
        }
        if let Ok(results) = self.eval_wanted(&partition) {
            return Some(results.into_iter().map(Ok).collect());
        }
        if let Err(error) = freshet_repr::memory::check() {
            return Some(vec![Err(error)]);
        }
        let alone = |row| {
            let (reach, arena) = (reach(row), Arena::new());
            let mut own = Partition::new(&rows[reach.clone()], &self.order_by, &arena, context);
            own.wanted = row - reach.start..row - reach.start + 1;
            self.eval_wanted(&own).map(|mut results| results.remove(0))
        };
        Some(wanted.clone().map(alone).collect())
    }

    /// The shortest run of rows that holds `row` and all that it reads.
    fn reach<'a>(&'a self, partition: &Partition<'a, '_>, row: usize) -> Range<usize> {
        let all = 0..partition.len();
        self.calls.iter().fold(row..row + 1, |reach, (call, frame)| {
            let read = match reads(call) {
                Reads::Shift(offset) => {
                    let other = (row as i64 + offset).clamp(0, all.end as i64 - 1) as usize;
                    other..other + 1
                }
                Reads::Frame => partition.edges(frame, row).unwrap_or(all.clone()),
                Reads::Everything => all.clone(),
            };
            reach.start.min(read.start).min(read.end)..reach.end.max(read.start).max(read.end)
        })
    }
}
