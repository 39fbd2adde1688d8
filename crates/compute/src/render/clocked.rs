//! A pass that reads the clock. Each row waits for the next time at which it may give something else.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use freshet_expr::{ClockContext, Mfp};
use freshet_repr::datetime::{time_of, timestamp_of};
use freshet_repr::{Arena, Diff, Error, Result, Row, Time, TimeZone};
use timely::dataflow::channels::pact::{Exchange, Pipeline};
use timely::dataflow::operators::Operator;

use super::source::Flagged;
use super::waiting::Waiting;
use super::{Change, Renderer, Rows};
use crate::protocol::key_hash;
use crate::stamp::{LAST_TIME, Stamp, moment_of, time_at};

/// The rows that one turn looks at.
const TURN_ROWS: usize = 1024;

struct Timeline {
    mfp: Mfp,
    time_zone: TimeZone,
    arena: Arena,
    /// The last change that was found. Rows often share theirs.
    likely: i64,
}

impl Timeline {
    fn at(&mut self, row: &Row, time: Time) -> Option<Result<Row>> {
        self.arena.reset();
        let context = ClockContext { time_zone: &self.time_zone, now: timestamp_of(time) };
        let eval = || self.mfp.eval(&mut row.iter().collect(), &self.arena, &context);
        let result = catch_unwind(AssertUnwindSafe(eval));
        result.unwrap_or_else(|_| Err(Error::internal("an expression panicked"))).transpose()
    }

    /// Sends what the update gives at its time, or how that differs from just before if it `has_waited`.
    /// Returns its next stamp.
    fn step(
        &mut self,
        (row, stamp, diff): &Change,
        has_waited: bool,
        output: &mut Vec<Flagged>,
    ) -> Option<Stamp> {
        let time = time_at(stamp.time);
        let (old, new) = (has_waited.then(|| self.at(row, time - 1)).flatten(), self.at(row, time));
        if old != new {
            let flagged = |(result, diff): (Option<Result<Row>>, Diff)| {
                Some((
                    result?.map_or_else(|it| (true, it.to_row()), |it| (false, it)),
                    stamp.clone(),
                    diff,
                ))
            };
            output.extend([(old, -diff), (new, *diff)].into_iter().filter_map(flagged));
        }
        let (columns, during) = (Vec::from_iter(row.iter()), [time, LAST_TIME].map(timestamp_of));
        self.likely =
            self.mfp.next_change(&columns, during, self.likely, &self.time_zone, &self.arena)?;
        Some(stamp.not_before(moment_of(time_of(self.likely))))
    }
}

impl<'scope> Renderer<'scope> {
    pub(super) fn clocked(&mut self, input: Rows<'scope>, mfp: &Mfp) -> Rows<'scope> {
        let waiting = Rc::new(RefCell::new(Waiting::default()));
        let gauge = Rc::clone(&waiting);
        self.metering.add_gauge(move || gauge.borrow().footprint());
        let (account, scope, time_zone) =
            (Rc::clone(&self.account), self.scope, self.time_zone.clone());
        let mut timeline = Timeline { mfp: mfp.clone(), time_zone, arena: Arena::new(), likely: 0 };
        let by_row = Exchange::new(|(row, _, _): &Change| key_hash(row.bytes()));
        let flagged = input.inner.binary_frontier(
            self.clock(),
            by_row,
            Pipeline,
            "Clocked",
            |mut held, info| {
                let (activator, mut backlog) = (scope.activator_for(info.address), VecDeque::new());
                move |(input, _), (ticks, clock), output| {
                    let (activation, mut waiting) = (account.activation(), waiting.borrow_mut());
                    ticks.for_each(|_, ticks: &mut Vec<Change>| ticks.clear());
                    input.for_each(|capability, changes| {
                        let arrivals = changes.drain(..).map(|change| (change, false));
                        backlog.push_back((capability, Vec::from_iter(arrivals)));
                    });
                    let mut sent = Vec::new();
                    if let Some((capability, changes)) = backlog.front_mut() {
                        // A row that is late for some of its changes makes up for them under its own capability.
                        for _ in 0..TURN_ROWS {
                            let Some((change, has_waited)) = changes.pop() else { break };
                            let Some(next) = timeline.step(&change, has_waited, &mut sent) else {
                                continue;
                            };
                            match next.time < held.time().time {
                                true => changes.push(((change.0, next, change.2), true)),
                                false => waiting.add((change.0, next, change.2)),
                            }
                        }
                        if activation.is_spent() {
                            return;
                        }
                        output.session(&*capability).give_container(&mut sent);
                        backlog.pop_front_if(|(_, changes)| changes.is_empty());
                        activator.activate();
                    }
                    let Some(upper) = clock.frontier().iter().map(|stamp| stamp.time).min() else {
                        return;
                    };
                    let is_done = (0..TURN_ROWS).any(|_| {
                        let Some(change) = waiting.take_before(upper) else { return true };
                        let next = timeline.step(&change, true, &mut sent);
                        next.into_iter()
                            .for_each(|next| waiting.add((change.0.clone(), next, change.2)));
                        false
                    });
                    if !activation.is_spent() {
                        output.session(&held).give_container(&mut sent);
                        if is_done {
                            held.downgrade(&Stamp::at(upper))
                        } else {
                            activator.activate()
                        }
                    }
                }
            },
        );
        self.split_errors(flagged)
    }
}
