//! Calls whose result follows from a tally of all earlier rows: ranks and running aggregates.

use freshet_repr::{Arena, Datum, Diff, Result, Row};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Frame, FrameBound, FrameExclusion, FrameUnits, Method, Window, WindowCall};
use crate::declaration::Body;
use crate::{Accumulator, Context, Maintenance};

/// How a partition is gone through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sweep {
    /// Whether a step takes all peers at once, or else one row.
    pub by_peers: bool,
    pub is_backward: bool,
}

/// What one call knows of some rows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Tally {
    #[default]
    Empty,
    Count(Diff),
    Sum(Accumulator),
    /// A row of one column.
    Value(Row),
}

impl Tally {
    /// Whether it stays right without the row that has the tally `row`, once that is added with negative copies.
    pub fn can_lose(&self, row: &Tally) -> bool {
        !matches!(row, Tally::Value(_)) || row != self
    }

    fn count(&self) -> Diff {
        if let Tally::Count(count) = self { *count } else { 0 }
    }

    fn value(&self) -> Datum<'_> {
        if let Tally::Value(value) = self { value.as_ref().first() } else { Datum::Null }
    }
}

impl Frame {
    /// Whether it is the whole partition for each row, of a window with or without an order.
    pub fn is_whole(&self, is_ordered: bool) -> bool {
        let is_peer = |bound: &FrameBound| {
            *bound == FrameBound::CurrentRow && self.units != FrameUnits::Rows && !is_ordered
        };
        (self.start == FrameBound::UnboundedPreceding || is_peer(&self.start))
            && (self.end == FrameBound::UnboundedFollowing || is_peer(&self.end))
            && self.exclusion == FrameExclusion::NoOthers
    }

    /// For a frame from one end of the partition up to the row, and whether it stops short of that.
    fn sweep(&self) -> Option<(Sweep, bool)> {
        let (is_backward, offset) = match (&self.start, &self.end) {
            (FrameBound::UnboundedPreceding, FrameBound::CurrentRow) => (false, None),
            (FrameBound::UnboundedPreceding, FrameBound::Preceding(it)) => (false, Some(it)),
            (FrameBound::CurrentRow, FrameBound::UnboundedFollowing) => (true, None),
            (FrameBound::Following(it), FrameBound::UnboundedFollowing) => (true, Some(it)),
            _ => return None,
        };
        let is_next = offset.is_none_or(|offset| {
            self.units != FrameUnits::Range && matches!(offset.as_literal(), Some(Datum::Int(1)))
        });
        let sweep = Sweep { by_peers: self.units != FrameUnits::Rows, is_backward };
        (is_next && self.exclusion == FrameExclusion::NoOthers).then_some((sweep, offset.is_some()))
    }
}

impl WindowCall {
    pub(super) fn method(&self) -> Option<Method> {
        let WindowCall::Function(function, _) = self else { return None };
        if let Body::Window(method) = function.declaration().body { Some(method) } else { None }
    }

    /// `None` if no tally gives its result.
    pub fn sweep(&self, frame: &Frame) -> Option<Sweep> {
        use FrameBound::{CurrentRow, UnboundedFollowing, UnboundedPreceding};
        let arguments = match self {
            WindowCall::Aggregate(it) if it.function.maintenance() == Maintenance::Collect => {
                return None;
            }
            WindowCall::Aggregate(_) => return frame.sweep().map(|(sweep, _)| sweep),
            WindowCall::Function(_, arguments) => arguments,
        };
        // The argument is evaluated on rows whose value nobody asks for.
        let is_plain = frame.exclusion == FrameExclusion::NoOthers
            && !arguments.iter().any(|argument| argument.can_fail());
        let (by_peers, is_backward) = match (self.method()?, &frame.start, &frame.end) {
            (Method::RowNumber, ..) => (false, false),
            (Method::Rank | Method::DenseRank, ..) => (true, false),
            (Method::FirstValue, UnboundedPreceding, CurrentRow | UnboundedFollowing)
                if is_plain =>
            {
                (false, false)
            }
            (Method::LastValue, UnboundedPreceding | CurrentRow, UnboundedFollowing)
                if is_plain =>
            {
                (false, true)
            }
            _ => return None,
        };
        Some(Sweep { by_peers, is_backward })
    }

    /// The tally of so many `copies` of a row.
    pub fn tally<'a>(
        &'a self,
        columns: &[Datum<'a>],
        copies: Diff,
        arena: &'a Arena,
        context: &dyn Context,
    ) -> Result<Tally> {
        let value = |value| Tally::Value(Row::pack([value]));
        let aggregate = match self {
            WindowCall::Aggregate(aggregate) => aggregate,
            WindowCall::Function(_, arguments) => {
                let first = arguments.first().map(|it| it.eval(columns, arena, context));
                return first.map_or(Ok(Tally::Count(copies)), |it| it.map(value));
            }
        };
        let mut inputs = SmallVec::<[_; 2]>::new();
        Ok(match aggregate.eval_inputs(columns, arena, context, |it| inputs.push(it))? {
            false => Tally::Empty,
            true if aggregate.function.maintenance() == Maintenance::Select => value(inputs[0]),
            true => {
                let mut sum = Accumulator::default();
                aggregate.function.accumulate(&mut sum, &inputs, copies);
                Tally::Sum(sum)
            }
        })
    }

    /// Adds the tally of further rows.
    pub fn add(&self, tally: &mut Tally, more: &Tally) {
        let is_beaten = matches!((self, more), (WindowCall::Aggregate(it), Tally::Value(_))
            if !it.function.beats(more.value(), tally.value()));
        match (&mut *tally, more, self) {
            (Tally::Count(count), Tally::Count(more), _) => *count = count.wrapping_add(*more),
            (Tally::Sum(sum), Tally::Sum(more), _) => sum.merge(more),
            (Tally::Value(_), _, WindowCall::Function(..)) | (_, Tally::Empty, _) => {}
            _ if is_beaten => {}
            _ => tally.clone_from(more),
        }
        // Equal tallies must look alike, or a change would never seem to end.
        if matches!(tally, Tally::Sum(sum) if sum.is_zero()) {
            *tally = Tally::Empty;
        }
    }

    /// Adds the tally of the next step.
    pub fn advance(&self, tally: &mut Tally, step: &Tally) {
        let is_dense = matches!(self.method(), Some(Method::DenseRank));
        self.add(tally, if is_dense { &Tally::Count(1) } else { step });
    }

    /// From the tallies before a row's step, and after it.
    pub fn result<'a>(
        &self,
        frame: &Frame,
        [before, after]: [&'a Tally; 2],
        arena: &'a Arena,
    ) -> Result<Datum<'a>> {
        let WindowCall::Aggregate(aggregate) = self else {
            return Ok(match self.method() {
                Some(Method::FirstValue | Method::LastValue) => after.value(),
                _ => Datum::Int(before.count().wrapping_add(1)),
            });
        };
        match if frame.sweep().is_some_and(|(_, is_short)| is_short) { before } else { after } {
            Tally::Sum(sum) => aggregate.function.finish(sum, arena),
            tally if aggregate.function.maintenance() == Maintenance::Select => Ok(tally.value()),
            _ => aggregate.function.finish(&Accumulator::default(), arena),
        }
    }
}

impl Window {
    /// That which all its calls have.
    pub fn sweep(&self) -> Option<Sweep> {
        let mut sweeps = self.calls.iter().map(|(call, frame)| call.sweep(frame));
        sweeps.next()?.filter(|first| sweeps.all(|sweep| sweep == Some(*first)))
    }
}
