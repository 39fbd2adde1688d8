//! Filters on `now()`: a row is inserted when it starts to pass, and retracted when it stops.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use differential_dataflow::AsCollection;
use freshet_expr::Comparison;
use freshet_plan::physical::TimeBound;
use freshet_repr::datetime::{UNIX_EPOCH, is_finite};
use freshet_repr::{Datum, Error, Result, Time};
use timely::dataflow::channels::pact::Exchange;
use timely::dataflow::operators::{CapabilitySet, Concat, Operator};

use super::waiting::Waiting;
use super::{Change, Renderer, Rows, Updates};
use crate::evaluator::Scratch;
use crate::protocol::key_hash;
use crate::stamp::{Moment, Stamp, moment_of};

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
                            outcome.items.push((row.clone(), stamp.not_before(end), -diff));
                        }
                        outcome.items.push((row, stamp.not_before(start), diff));
                    }
                    Ok(_) => {}
                    Err(error) => outcome.fail(&error, stamp, diff),
                }
            });
        });
        // Within a loop, the next arrangement holds what is not due.
        (if self.depth == 0 { self.delay(timed) } else { timed }).as_collection()
    }

    /// Holds back the future. An arrangement would too, but passes over all of it at each time.
    fn delay(&mut self, input: Updates<'scope, Change>) -> Updates<'scope, Change> {
        let waiting = Rc::new(RefCell::new(Waiting::default()));
        let gauge = Rc::clone(&waiting);
        self.metering.add_gauge(move || gauge.borrow().footprint());
        let account = Rc::clone(&self.account);
        let by_row = Exchange::new(|(row, _, _): &Change| key_hash(row.bytes()));
        // An input of constants ends, and time goes on.
        input.concat(self.clock()).unary_frontier(by_row, "Delay", |capability, _| {
            // It follows the input's frontier, and so covers all that arrives and all that waits.
            let mut held = CapabilitySet::from_elem(capability);
            move |(input, frontier), output| {
                if held.is_empty() {
                    return;
                }
                let _turn = account.activation();
                let now = frontier.frontier().iter().map(|stamp| stamp.time).min();
                let (mut waiting, mut session) = (waiting.borrow_mut(), output.session(&held));
                input.for_each(|_, changes| {
                    for (row, stamp, diff) in changes.drain(..) {
                        match now.is_some_and(|now| stamp.time <= now) {
                            true => session.give((row, stamp, diff)),
                            false => waiting.add((row, stamp, diff)),
                        }
                    }
                });
                session.give_iterator(std::iter::from_fn(|| waiting.take_before(now? + 1)));
                drop(session);
                held.downgrade(now.map(Stamp::at));
            }
        })
    }
}
