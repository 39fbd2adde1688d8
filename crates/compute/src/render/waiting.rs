//! Rows whose time has not come. Those of a row that is deleted before then cancel here.

use std::collections::VecDeque;
use std::rc::Rc;

use freshet_repr::{Datum, Diff, Row, RowRef};
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::{CapabilitySet, Operator};

use super::backlog::{Outlet, RowOutlet};
use super::stateful::{mark_parts, parts, split_time};
use super::{Change, Renderer, Rows, Updates};
use crate::arrangement::{Batch, Reader};
use crate::paged_map::{PagedMap, count_in};
use crate::stamp::{Moment, Stamp};
use crate::turn::{Task, resume};

/// Sends what a row does at the stamp that it has waited for. Returns the next time that it waits for.
pub type OnDue = Box<dyn FnMut(RowRef<'_>, &Stamp, Diff, &RowOutlet) -> Option<Moment>>;

/// A row with the time that it waits for, if it waits.
pub type Timed = ((Option<Moment>, Row), Stamp, Diff);

struct Waiting {
    /// By time, rounds and row.
    rows: PagedMap,
    /// No row waits for an earlier time.
    first: Moment,
    on_due: OnDue,
}

impl Waiting {
    fn add(&mut self, key: &[u8], diff: Diff) {
        self.first = self.first.min(split_time(key).0);
        self.rows.add(key, diff, &[]);
    }

    async fn work(mut self, batches: Vec<Batch>, upper: Moment, outlet: Rc<RowOutlet>) -> Waiting {
        for batch in batches {
            let mut reader = Some(Reader::new(batch));
            while let Some(at) = &reader {
                self.add(
                    at.value().bytes(),
                    at.updates().fold(0, |sum, (_, diff)| diff.wrapping_add(sum)),
                );
                reader.take_if(|reader| !reader.next_value());
                outlet.spend(1).await;
            }
        }
        let mut key = Vec::new();
        while self.first < upper {
            let entry = self.rows.from(&[]).next();
            self.first = entry.as_ref().map_or(Moment::MAX, |entry| split_time(entry.key()).0);
            let Some(entry) = entry.filter(|_| self.first < upper) else { break };
            let diff = count_in(entry.value());
            entry.key().clone_into(&mut key);
            drop(entry);
            self.rows.put(&key, &[]);
            let (place, row) = parts(&key);
            let stamp = Stamp::from_rounds(self.first, split_time(place).1);
            if let Some(next) = (self.on_due)(RowRef::from_bytes(row), &stamp, diff, &outlet) {
                key[..size_of::<Moment>()].copy_from_slice(&next.to_be_bytes());
                self.add(&key, diff);
            }
            outlet.spend(1).await;
        }
        self
    }
}

impl<'scope> Renderer<'scope> {
    /// Passes on the rows that wait for nothing, and shows the others to `on_due` at their times.
    pub(super) fn wait(&mut self, timed: Updates<'scope, Timed>, on_due: OnDue) -> Rows<'scope> {
        let present = self.fallible(timed.clone(), "Present", |timed, outcome, _| {
            let present = timed.drain(..).filter(|((due, _), ..)| due.is_none());
            outcome.items.extend(present.map(|((_, row), stamp, diff)| (row, stamp, diff)));
        });
        let future = self.pack(timed, |(due, row): (Option<Moment>, Row), stamp, diff, router| {
            if let Some(due) = due {
                router.push(
                    row.as_ref(),
                    Row::pack([Datum::Int(due as i64)]).as_ref(),
                    stamp,
                    diff,
                );
            }
        });
        let batches = self.sort_as(future, "Future", false, |row, due, stamp, bytes| {
            let Datum::Int(due) = due.first() else { return false };
            bytes.extend(due.to_be_bytes());
            stamp.push_rounds(bytes);
            let place = bytes.len();
            bytes.extend_from_slice(row.bytes());
            mark_parts(bytes, place);
            true
        });
        let mut idle = Some(Waiting { rows: self.paged_map(true), first: 0, on_due });
        let (scope, account) = (self.scope, Rc::clone(&self.account));
        // The clock goes on when an input of constants has ended, or while a loop lags.
        let due =
            batches.binary_frontier(self.clock(), Pipeline, Pipeline, "Wait", |start, info| {
                let (activator, outlet) =
                    (scope.activator_for(info.address), Outlet::new(&account.turn));
                // It covers the time that all waiting rows lie beyond, and the batches that the task has.
                let mut held = CapabilitySet::from_elem(start);
                let (mut backlog, mut task) = (VecDeque::new(), None::<(Task<Waiting>, Moment)>);
                move |(input, _), (ticks, clock), output| {
                    let activation = account.activation();
                    ticks.for_each(|_, ticks: &mut Vec<Change>| ticks.clear());
                    input.for_each(|capability, spans| {
                        let batches = Vec::from_iter(spans.drain(..).filter_map(|span| span.inner));
                        backlog.push_back((capability.retain_stamp(0), batches));
                    });
                    let Some(now) = clock.frontier().iter().map(|stamp| stamp.time).min() else {
                        return;
                    };
                    while !activation.is_spent() {
                        if let Some(waiting) =
                            idle.take_if(|it| it.first < now || !backlog.is_empty())
                        {
                            let mut all = Vec::new();
                            for (capabilities, batches) in backlog.drain(..) {
                                capabilities.iter().for_each(|it| held.insert(it.clone()));
                                all.extend(batches);
                            }
                            task =
                                Some((Box::pin(waiting.work(all, now, Rc::clone(&outlet))), now));
                        }
                        let Some((running, upper)) = &mut task else {
                            return held.downgrade([Stamp::at(now)]);
                        };
                        idle = (!account.turn.must_wait()).then(|| resume(running)).flatten();
                        if activation.is_spent() {
                            return;
                        }
                        outlet.send(|it| output.session(&held).give_container(it));
                        if idle.is_none() {
                            return activator.activate();
                        }
                        held.downgrade([Stamp::at(*upper)]);
                        task = None;
                    }
                }
            });
        let due = self.split_errors(due);
        due.concat(differential_dataflow::AsCollection::as_collection(present))
    }
}
