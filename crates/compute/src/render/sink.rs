//! Where rows leave a dataflow: responses for a shard, or an arrangement for others to read.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use freshet_expr::Scalar;
use freshet_repr::{Datum, Row, RowRef, Time, Update};
use timely::container::CapacityContainerBuilder;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::generic::OutputBuilder;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::operators::vec::{Broadcast, Map};
use timely::dataflow::operators::{Concat, Concatenate, InputCapability, Operator};
use timely::progress::frontier::MutableAntichain;
use timely::progress::operate::FrontierInterest;

use super::source::Flagged;
use super::{Change, Keyed, Renderer, Rows, Updates};
use crate::arrangement::{Reader, RoutedBuffer, Router};
use crate::export::Export;
use crate::memory_account::Accounts;
use crate::protocol::{DataflowId, Response, Trial};
use crate::stamp::{Moment, Stamp, moment_of, time_at};

const OUTPUT_BYTES: usize = 256 << 10;
/// How long a sink leaves the worker to other dataflows when the controller is behind.
const BACKOFF: Duration = Duration::from_millis(1);

/// Tells the controller about one dataflow on one worker.
#[derive(Clone)]
pub struct Reporter {
    pub dataflow: DataflowId,
    pub worker: usize,
    pub accounts: Rc<Accounts>,
    pub reported: Rc<Cell<Trial>>,
    /// Whether the controller has no room for more of its output.
    pub is_held: Rc<Cell<bool>>,
}

impl Reporter {
    fn report_upper(&self, frontiers: &[MutableAntichain<Stamp>]) {
        let times =
            frontiers.iter().filter_map(|f| f.frontier().iter().map(|stamp| stamp.time).min());
        if let Some(next) = times.min().map(Trial::at).filter(|next| *next > self.reported.get()) {
            self.reported.set(next);
            let (dataflow, worker) = (self.dataflow, self.worker);
            self.accounts.respond(Response::Upper { dataflow, worker, next });
        }
    }
}

/// Tells apart the outputs of one dataflow. The rows of the first need no bytes for it.
fn marker(part: usize, is_error: bool) -> Row {
    match 2 * part + usize::from(is_error) {
        0 => Row::default(),
        number => Row::pack([Datum::Int(number as i64)]),
    }
}

fn read_marker(marker: RowRef<'_>) -> (usize, bool) {
    match marker.iter().next() {
        Some(Datum::Int(number)) => (number as usize / 2, number % 2 == 1),
        _ => (0, false),
    }
}

/// The shard of a row, and its columns. With several shards, a row starts with its position.
fn split_part<'a>(row: RowRef<'a>, widths: &[usize]) -> (usize, RowRef<'a>) {
    let mut datums = row.iter();
    match widths.first().and_then(|_| datums.next()) {
        Some(Datum::Int(part)) => (part as usize, datums.rest().split_at(widths[part as usize]).0),
        _ => (0, row),
    }
}

/// The next updates, by shard and by the trial that they are the effect of. At the end it drops the reader.
fn take_output(outgoing: &mut Option<Reader>) -> BTreeMap<(usize, Option<Trial>), Vec<Update>> {
    let (mut parts, mut bytes) = (BTreeMap::<_, Vec<_>>::new(), 0);
    while let Some(reader) = outgoing.as_ref().filter(|_| bytes < OUTPUT_BYTES) {
        let (part, is_error) = read_marker(reader.value());
        for (stamp, diff) in reader.updates() {
            let time = time_at(stamp.time);
            let trial = (stamp.time != moment_of(time)).then(|| Trial::at(stamp.time));
            if trial.is_none_or(|trial| trial.moments()[1] == stamp.time) {
                let update = Update { time, is_error, row: reader.key().row.to_row(), diff: *diff };
                bytes += update.size();
                parts.entry((part, trial)).or_default().push(update);
            }
        }
        outgoing.take_if(|reader| !reader.next_value());
    }
    parts
}

impl<'scope> Renderer<'scope> {
    fn all_errors(&mut self) -> Updates<'scope, Change> {
        self.scope.concatenate(std::mem::take(&mut self.errors))
    }

    /// The rows and errors, less what is `stored` already. Every shard gets the errors. It is one
    /// operator for all of them, since each takes kilobytes on each worker.
    fn pack_output(
        &mut self,
        rows: Rows<'scope>,
        stored: Vec<Updates<'scope, Flagged>>,
        widths: Vec<usize>,
        uppers: Vec<Time>,
    ) -> Keyed<'scope> {
        let mut builder = OperatorBuilder::new("PackOutput".to_owned(), self.scope);
        let mut rows = builder.new_input(rows.inner, Pipeline);
        let errors = std::mem::take(&mut self.errors).into_iter();
        let mut errors = Vec::from_iter(errors.map(|it| builder.new_input(it, Pipeline)));
        let mut stored =
            Vec::from_iter(stored.into_iter().map(|it| builder.new_input(it, Pipeline)));
        for input in 0..1 + errors.len() + stored.len() {
            builder.set_notify_for(input, FrontierInterest::Never);
        }
        let (output, stream) = builder.new_output::<Vec<RoutedBuffer>>();
        let mut output = OutputBuilder::<_, CapacityContainerBuilder<_>>::from(output);
        let (mut router, account) = (Router::new(self.scope.peers()), Rc::clone(&self.account));
        let (parts, is_resumed) = (stored.len(), self.new_from > 0);
        // Storage takes rows best in the order of their bytes.
        let push = move |router: &mut Router,
                         part: usize,
                         is_error,
                         row: RowRef<'_>,
                         time: Moment,
                         diff| {
            let upper = moment_of(uppers[part]);
            if time >= upper || !is_resumed {
                let stamp = Stamp::at(time.max(upper));
                router.push_ordered(row, marker(part, is_error).as_ref(), &stamp, diff);
            }
        };
        builder.build(move |_| {
            move |_| {
                let (mut output, _turn) = (output.activate(), account.activation());
                let mut send = |capability: &InputCapability<Stamp>, router: &mut Router| {
                    output.session(capability).give_container(&mut router.take().collect());
                };
                rows.for_each(|capability, changes| {
                    router.expect(changes.len());
                    for (row, stamp, diff) in changes.drain(..) {
                        let (part, own) = split_part(row.as_ref(), &widths);
                        push(&mut router, part, false, own, stamp.time, diff);
                    }
                    send(&capability, &mut router);
                });
                for errors in &mut errors {
                    errors.for_each(|capability, changes| {
                        for (error, stamp, diff) in changes.drain(..) {
                            for part in 0..parts {
                                push(&mut router, part, true, error.as_ref(), stamp.time, diff);
                            }
                        }
                        send(&capability, &mut router);
                    });
                }
                for (part, stored) in stored.iter_mut().enumerate() {
                    stored.for_each(|capability, updates| {
                        router.expect(updates.len());
                        for ((is_error, row), stamp, diff) in updates.drain(..) {
                            push(&mut router, part, is_error, row.as_ref(), stamp.time, -diff);
                        }
                        send(&capability, &mut router);
                    });
                }
            }
        });
        stream
    }

    /// Sends what the plan computes, less what is `stored` already.
    pub(super) fn write_shards(
        &mut self,
        rows: Rows<'scope>,
        stored: Vec<Updates<'scope, Flagged>>,
        widths: &[usize],
        uppers: &[Time],
        reporter: Reporter,
    ) {
        let output = self.pack_output(rows, stored, widths.to_vec(), uppers.to_vec());
        let batches = self.sort(output, "Output");

        let mut builder = OperatorBuilder::new("WriteShard".to_owned(), self.scope);
        let activator = self.scope.activator_for(builder.operator_info().address);
        let mut input = builder.new_input(batches, Pipeline);
        let (account, mut queue, mut outgoing) = (Rc::clone(&self.account), VecDeque::new(), None);
        builder.build(move |_| {
            move |frontiers| {
                let activation = account.activation();
                input.for_each(|_, spans| {
                    queue.extend(spans.drain(..).filter_map(|span| span.inner))
                });
                while outgoing.is_some() || !queue.is_empty() {
                    if activation.is_spent() {
                        return;
                    }
                    // Half of the channel stays free for the responses of other dataflows.
                    let responses = &reporter.accounts.responses;
                    if 2 * responses.len() >= responses.capacity().unwrap_or(usize::MAX)
                        && account.turn.is_heavy()
                        || reporter.is_held.get()
                    {
                        return activator.activate_after(BACKOFF);
                    } else if account.turn.must_wait() {
                        return activator.activate();
                    }
                    outgoing = outgoing.take().or_else(|| queue.pop_front().map(Reader::new));
                    let parts = take_output(&mut outgoing);
                    let count = parts.values().map(Vec::len).sum();
                    for ((part, trial), updates) in parts {
                        let dataflow = reporter.dataflow;
                        reporter.accounts.respond(match trial {
                            None => Response::Output { dataflow, part, updates },
                            Some(trial) => Response::Tried { dataflow, trial, part, updates },
                        });
                    }
                    if outgoing.is_some() {
                        account.turn.note_heavy();
                        if account.turn.is_over_after(count) {
                            return activator.activate();
                        }
                    }
                }
                reporter.report_upper(frontiers);
            }
        });
    }

    pub(super) fn export(
        &mut self,
        rows: Rows<'scope>,
        clock: Vec<Updates<'scope, Flagged>>,
        key: &[Scalar],
        reporter: Reporter,
    ) -> Export {
        let keyed = self.key_rows(rows, key, |_| true);
        let rows = self.arrange(keyed, "Index");
        let clock = self.scope.concatenate(clock).flat_map(|_| None);
        let errors = self.all_errors().concat(clock).broadcast();
        let errors = self.arrange_by(self.as_keys(errors), Pipeline, "IndexErrors");
        rows.stream.concat(errors.stream).sink(
            Pipeline,
            "ReportIndex",
            move |(input, frontier)| {
                input.for_each(|_, spans| spans.clear());
                reporter.report_upper(std::slice::from_ref(frontier));
            },
        );
        Export { rows: rows.trace, errors: errors.trace }
    }
}
