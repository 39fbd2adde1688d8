//! Filters on `now()`: a row is inserted when it starts to pass, and retracted when it stops.

use std::ops::Range;

use freshet_expr::Comparison;
use freshet_plan::physical::TimeBound;
use freshet_repr::datetime::{UNIX_EPOCH, is_finite};
use freshet_repr::{Datum, Error, Result, Time};

use super::{Change, Renderer, Rows};
use crate::evaluator::Scratch;
use crate::stamp::{Moment, moment_of};

const FOREVER: Time = Time::MAX;

/// The times at which the row passes.
fn lifetime<'a>(bounds: &'a [TimeBound], scratch: &Scratch<'a>) -> Result<Range<Moment>> {
    let (mut start, mut end) = (0, FOREVER);
    for TimeBound { offset, comparison, value, is_guard } in bounds {
        let timestamp = match scratch.eval(value) {
            Ok(Datum::Timestamp(timestamp)) => timestamp,
            Ok(_) => return Ok(0..0),
            Err(_) if *is_guard => continue,
            Err(error) => return Err(error),
        };
        let meets = match is_finite(timestamp) {
            true => i128::from(timestamp) - i128::from(*offset) - i128::from(UNIX_EPOCH),
            false => i128::from(timestamp) << 2,
        };
        let [at, after] = [meets, meets + 1].map(|time| time.clamp(0, FOREVER.into()) as Time);
        let (from, until) = match comparison {
            Comparison::Lt => (0, at),
            Comparison::LtEq => (0, after),
            Comparison::Gt => (after, FOREVER),
            Comparison::GtEq => (at, FOREVER),
            Comparison::Eq | Comparison::NotDistinct => (at, after),
            Comparison::NotEq => return Err(Error::internal("now() is compared by <>")),
        };
        (start, end) = (start.max(from), end.min(until));
    }
    Ok(moment_of(start)..moment_of(end))
}

impl<'scope> Renderer<'scope> {
    pub(super) fn temporal(&mut self, input: Rows<'scope>, bounds: Vec<TimeBound>) -> Rows<'scope> {
        let mut evaluator = self.evaluator.clone();
        let timed = self.fallible(input.inner, "Lifetimes", move |changes, outcome, activation| {
            activation.drain(changes, |(row, stamp, diff): Change| {
                match evaluator.run(&[row.as_ref()], |scratch| lifetime(&bounds, scratch)) {
                    Ok(Range { start, end }) if start.max(stamp.time) < end => {
                        if end != Moment::MAX {
                            outcome.items.push(((Some(end), row.clone()), stamp.clone(), -diff));
                        }
                        let start = Some(start).filter(|start| *start > stamp.time);
                        outcome.items.push(((start, row), stamp, diff));
                    }
                    Ok(_) => {}
                    Err(error) => outcome.fail(&error, stamp, diff),
                }
            });
        });
        self.wait(
            timed,
            Box::new(|row, stamp, diff, outlet| {
                outlet.emit(Ok(row.to_row()), stamp, diff);
                None
            }),
        )
    }
}
