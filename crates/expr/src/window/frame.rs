//! Which rows of a sorted partition are in each row's frame.

use std::cmp::Ordering;
use std::ops::Range;

use freshet_repr::numeric::Numeric;
use freshet_repr::{Datum, Error, Result, SqlState, datetime, error};

use super::partition::Partition;
use super::{Frame, FrameBound, FrameExclusion, FrameUnits};
use crate::Scalar;

/// The rows of one frame: what lies on either side of the excluded rows, and between those the
/// current row, if `EXCLUDE TIES` keeps it.
pub(super) type Pieces = [Range<usize>; 3];

#[derive(Clone, Copy, PartialEq)]
enum Edge {
    Start,
    End,
}

impl Edge {
    fn of(self, rows: Range<usize>) -> usize {
        if self == Edge::Start { rows.start } else { rows.end }
    }

    fn bad_offset(self, offset: Datum<'_>) -> Error {
        let which = if self == Edge::Start { "starting" } else { "ending" };
        match offset {
            Datum::Null => error!(NULL_VALUE_NOT_ALLOWED, "frame {which} offset must not be null"),
            _ => error!(
                INVALID_PRECEDING_OR_FOLLOWING_SIZE,
                "frame {which} offset must not be negative"
            ),
        }
    }
}

impl<'a> Partition<'a, '_> {
    /// Where the frame starts and ends, which may be before its start.
    pub fn edges(&self, frame: &'a Frame, row: usize) -> Result<Range<usize>> {
        let start = self.edge(frame.units, &frame.start, Edge::Start, row)?;
        Ok(start..self.edge(frame.units, &frame.end, Edge::End, row)?)
    }

    pub fn frame(&self, frame: &'a Frame, row: usize) -> Result<Pieces> {
        let Range { start, end } = self.edges(frame, row)?;
        let end = end.max(start);
        let excluded = match frame.exclusion {
            FrameExclusion::NoOthers => return Ok([start..end, 0..0, 0..0]),
            FrameExclusion::CurrentRow => row..row + 1,
            FrameExclusion::Group | FrameExclusion::Ties => self.peers(row),
        };
        let keeps_row = frame.exclusion == FrameExclusion::Ties && (start..end).contains(&row);
        Ok([
            start..excluded.start.clamp(start, end),
            row..row + usize::from(keeps_row),
            excluded.end.clamp(start, end)..end,
        ])
    }

    fn edge(
        &self,
        units: FrameUnits,
        bound: &'a FrameBound,
        edge: Edge,
        row: usize,
    ) -> Result<usize> {
        let (scalar, side) = match bound {
            FrameBound::UnboundedPreceding => return Ok(0),
            FrameBound::UnboundedFollowing => return Ok(self.len()),
            FrameBound::CurrentRow if units == FrameUnits::Rows => return Ok(edge.of(row..row + 1)),
            FrameBound::CurrentRow => return Ok(edge.of(self.peers(row))),
            FrameBound::Preceding(scalar) => (scalar, Ordering::Less),
            FrameBound::Following(scalar) => (scalar, Ordering::Greater),
        };
        if units == FrameUnits::Range {
            return self.range_edge(scalar, side, edge, row);
        }
        let offset = match self.eval(scalar, row)? {
            Datum::Int(offset @ 0..) => offset * side as i64,
            offset => return Err(edge.bad_offset(offset)),
        };
        let step = |from: usize, count: usize| {
            let place = offset.saturating_add(edge.of(from..from + 1) as i64);
            place.clamp(0, count as i64) as usize
        };
        Ok(match units {
            FrameUnits::Groups => self.group_start(step(self.group(row), self.group_count())),
            FrameUnits::Rows | FrameUnits::Range => step(row, self.len()),
        })
    }

    /// `limit` is the order key moved by the offset, which should put it on `side` of the row.
    fn range_edge(
        &self,
        limit: &'a Scalar,
        side: Ordering,
        edge: Edge,
        row: usize,
    ) -> Result<usize> {
        let by = self.order_by[0];
        let key = self.columns(row)[by.column];
        if key.is_null() {
            return Ok(edge.of(self.peers(row)));
        }
        let mut reaches_all = false;
        let limit = match self.eval(limit, row) {
            Ok(Datum::Null) => return Err(edge.bad_offset(Datum::Null)),
            // An infinite offset from the opposite infinity reaches everything but NaN.
            Ok(limit) if is_nan(limit) && is_infinite(key) => {
                reaches_all = true;
                None
            }
            Ok(limit) if is_nan(limit) && !is_nan(key) => return Err(bad_size()),
            Ok(limit) => Some(limit),
            // The limit lies beyond all values of the type.
            Err(error) if is_overflow(error.state) => None,
            Err(error) => return Err(error),
        };
        let outermost = |is_first| if is_first { Ordering::Less } else { Ordering::Greater };
        let place = |key: Datum<'_>| match limit {
            _ if key.is_null() => outermost(by.nulls_first),
            Some(limit) if by.descending => compare(key, limit).reverse(),
            Some(limit) => compare(key, limit),
            None if is_nan(key) => outermost(by.descending),
            None if reaches_all => Ordering::Equal,
            None => side.reverse(),
        };
        if place(key) == side {
            return Err(bad_size());
        }
        Ok(self.count_while(|columns| match edge {
            Edge::Start => place(columns[by.column]).is_lt(),
            Edge::End => place(columns[by.column]).is_le(),
        }))
    }
}

fn bad_size() -> Error {
    error!(
        INVALID_PRECEDING_OR_FOLLOWING_SIZE,
        "invalid preceding or following size in window function"
    )
}

fn is_infinite(datum: Datum<'_>) -> bool {
    match datum {
        Datum::Float(value) => value.is_infinite(),
        Datum::Numeric(value) => !value.unpack().is_finite() && !is_nan(datum),
        _ => false,
    }
}

fn is_overflow(state: SqlState) -> bool {
    state == SqlState::NUMERIC_VALUE_OUT_OF_RANGE || state == SqlState::DATETIME_FIELD_OVERFLOW
}

fn is_nan(datum: Datum<'_>) -> bool {
    match datum {
        Datum::Float(value) => value.is_nan(),
        Datum::Numeric(value) => value.unpack().is_nan(),
        _ => false,
    }
}

/// Adding the offset may have widened the key's type.
fn compare(key: Datum<'_>, limit: Datum<'_>) -> Ordering {
    match (key, limit) {
        (Datum::Int(key), Datum::Numeric(limit)) => Numeric::from(key).cmp(&limit.unpack()),
        (Datum::Date(key), Datum::Timestamp(limit)) => {
            datetime::date_to_timestamp(key).map_or(Ordering::Greater, |key| key.cmp(&limit))
        }
        (Datum::Time(key), Datum::Interval(limit)) => i128::from(key).cmp(&limit.span()),
        _ => key.cmp(&limit),
    }
}
