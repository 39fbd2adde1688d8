//! Where rows leave a dataflow: responses for a shard, or an arrangement for others to read.

use std::collections::VecDeque;
use std::time::Duration;

use crossbeam_channel::Sender;
use differential_dataflow::trace::{Cursor, Navigable};
use freshet_expr::Scalar;
use freshet_repr::{Datum, Row, Time, Update};
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::operators::vec::{Broadcast, Map};
use timely::dataflow::operators::{Concat, Concatenate, Operator};
use timely::progress::frontier::MutableAntichain;

use super::operator::as_keys;
use super::source::Flagged;
use super::{Change, Renderer, Rows, Updates};
use crate::arrangement::Batch;
use crate::export::Export;
use crate::protocol::{DataflowId, Response};
use crate::stamp::Stamp;

const OUTPUT_BYTES: usize = 256 << 10;
/// How long a sink leaves the worker to other dataflows when the controller is behind.
const BACKOFF: Duration = Duration::from_millis(1);

/// Tells the controller about one dataflow on one worker.
pub struct Reporter {
    pub dataflow: DataflowId,
    pub worker: usize,
    pub responses: Sender<Response>,
    pub reported: Time,
}

impl Reporter {
    fn report_upper(&mut self, frontiers: &[MutableAntichain<Stamp>]) {
        let times =
            frontiers.iter().filter_map(|f| f.frontier().iter().map(|stamp| stamp.time).min());
        if let Some(upper) = times.min().filter(|upper| *upper > self.reported) {
            self.reported = upper;
            self.send(Response::Upper { dataflow: self.dataflow, worker: self.worker, upper });
        }
    }

    fn send(&self, response: Response) {
        // The controller hangs up only when the cluster stops.
        let _ = self.responses.send(response);
    }
}

/// A batch of output that is being sent.
struct Outgoing {
    batch: Batch,
    cursor: <Batch as Navigable>::Cursor,
}

impl Outgoing {
    /// The next updates; none at the end.
    fn take(&mut self) -> Vec<Update> {
        let (batch, cursor) = (&self.batch, &mut self.cursor);
        let (mut updates, mut bytes) = (Vec::new(), 0);
        while let Some(row) = cursor.get_key(batch).filter(|_| bytes < OUTPUT_BYTES) {
            while let Some(marker) = cursor.get_val(batch) {
                let is_error = !marker.0.bytes().is_empty();
                cursor.map_times(batch, |stamp, diff| {
                    let update =
                        Update { time: stamp.time, is_error, row: row.0.to_row(), diff: *diff };
                    bytes += update.size();
                    updates.push(update);
                });
                cursor.step_val(batch);
            }
            cursor.step_key(batch);
        }
        updates
    }
}

impl<'scope> Renderer<'scope> {
    fn all_errors(&mut self) -> Updates<'scope, Change> {
        self.scope.concatenate(std::mem::take(&mut self.errors))
    }

    /// Sends what the plan computes, less what is `stored` already.
    pub(super) fn write_shard(
        &mut self,
        rows: Rows<'scope>,
        stored: Updates<'scope, Flagged>,
        upper: Time,
        mut reporter: Reporter,
    ) {
        let keyed = move |is_error, row, stamp: Stamp, diff| {
            let marker = if is_error { Row::pack([Datum::Null]) } else { Row::default() };
            ((row, marker), Stamp::at(stamp.time.max(upper)), diff)
        };
        let parts = [
            rows.inner.map(move |(row, stamp, diff)| keyed(false, row, stamp, diff)),
            self.all_errors().map(move |(row, stamp, diff)| keyed(true, row, stamp, diff)),
            stored.map(move |((is_error, row), stamp, diff)| keyed(is_error, row, stamp, -diff)),
        ];
        let batches = self.sort(self.scope.concatenate(parts), "Output").stream;

        let mut builder = OperatorBuilder::new("WriteShard".to_owned(), self.scope);
        let activator = self.scope.activator_for(builder.operator_info().address);
        let mut input = builder.new_input(batches, Pipeline);
        let mut queue = VecDeque::new();
        builder.build(move |_| {
            move |frontiers| {
                input.for_each(|_, spans| {
                    let batches = spans.drain(..).filter_map(|span| span.inner);
                    queue.extend(batches.map(|batch| Outgoing { cursor: batch.cursor(), batch }));
                });
                while let Some(outgoing) = queue.front_mut() {
                    // Half of the channel stays free for the responses of other dataflows.
                    if 2 * reporter.responses.len()
                        >= reporter.responses.capacity().unwrap_or(usize::MAX)
                    {
                        return activator.activate_after(BACKOFF);
                    }
                    match outgoing.take() {
                        updates if updates.is_empty() => drop(queue.pop_front()),
                        updates => {
                            reporter.send(Response::Output { dataflow: reporter.dataflow, updates })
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
        clock: Updates<'scope, Flagged>,
        key: &[Scalar],
        mut reporter: Reporter,
    ) -> Export {
        let keyed = self.key_rows(rows, key, |_| true);
        let rows = self.arrange(keyed, "Index");
        let errors = self.all_errors().concat(clock.flat_map(|_| None)).broadcast();
        let errors = self.sort_by(as_keys(errors), Pipeline, "IndexErrors");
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
