//! A pass that reads the clock. Each row waits for the next time at which it may give something else.

use std::panic::{AssertUnwindSafe, catch_unwind};

use freshet_expr::{ClockContext, Mfp};
use freshet_repr::datetime::{time_of, timestamp_of};
use freshet_repr::{Arena, Error, Result, Row, RowRef, Time, TimeZone};

use super::{Change, Renderer, Rows};
use crate::stamp::{LAST_TIME, Moment, moment_of, time_at};

struct Timeline {
    mfp: Mfp,
    time_zone: TimeZone,
    arena: Arena,
    /// The last change that was found. Rows often share theirs.
    likely: i64,
}

impl Timeline {
    fn at(&mut self, row: RowRef<'_>, time: Time) -> Option<Result<Row>> {
        self.arena.reset();
        let context = ClockContext { time_zone: &self.time_zone, now: timestamp_of(time) };
        let eval = || self.mfp.eval(&mut row.iter().collect(), &self.arena, &context);
        let result = catch_unwind(AssertUnwindSafe(eval));
        result.unwrap_or_else(|_| Err(Error::internal("an expression panicked"))).transpose()
    }

    fn next_change(&mut self, row: RowRef<'_>, time: Time) -> Option<Moment> {
        let (columns, during) = (Vec::from_iter(row.iter()), [time, LAST_TIME].map(timestamp_of));
        self.likely =
            self.mfp.next_change(&columns, during, self.likely, &self.time_zone, &self.arena)?;
        Some(moment_of(time_of(self.likely)))
    }
}

impl<'scope> Renderer<'scope> {
    pub(super) fn clocked(&mut self, input: Rows<'scope>, mfp: &Mfp) -> Rows<'scope> {
        let [mut arriving, mut waiting] = [(); 2].map(|()| {
            let (mfp, time_zone) = (mfp.clone(), self.time_zone.clone());
            Timeline { mfp, time_zone, arena: Arena::new(), likely: 0 }
        });
        let timed = self.fallible(input.inner, "Clocked", move |changes, outcome, activation| {
            activation.drain(changes, |(row, stamp, diff): Change| {
                let time = time_at(stamp.time);
                match arriving.at(row.as_ref(), time) {
                    Some(Ok(result)) => outcome.items.push(((None, result), stamp.clone(), diff)),
                    Some(Err(error)) => outcome.fail(&error, stamp.clone(), diff),
                    None => {}
                }
                if let Some(next) = arriving.next_change(row.as_ref(), time) {
                    outcome.items.push(((Some(next), row), stamp, diff));
                }
            });
        });
        self.wait(
            timed,
            Box::new(move |row, stamp, diff, outlet| {
                let time = time_at(stamp.time);
                let [old, new] = [time - 1, time].map(|time| waiting.at(row, time));
                if old != new {
                    old.into_iter().for_each(|result| outlet.emit(result, stamp, -diff));
                    new.into_iter().for_each(|result| outlet.emit(result, stamp, diff));
                }
                waiting.next_change(row, time)
            }),
        )
    }
}
