//! Window functions. Where each row reads only its neighbours, a change evaluates just those.
//! Otherwise it evaluates its partition again. Either way only the rows that differ are emitted.

mod sliding;

use std::cell::RefCell;
use std::rc::Rc;

use freshet_expr::{Scalar, Window};
use freshet_repr::{Diff, Error, RowRef, error, memory};
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::Operator;

use self::sliding::Sliding;
use super::operator::OutputBuffer;
use super::source::Flagged;
use super::{Keyed, Renderer, Rows};
use crate::arrangement::{self, Batch};
use crate::memory_account::Activation;

/// Equal rows are stored once but evaluated one by one, so their number needs a bound of its own.
const MAX_PARTITION_ROWS: Diff = 50_000_000;

fn too_many_rows() -> Error {
    error!(PROGRAM_LIMIT_EXCEEDED, "a window partition has more than {MAX_PARTITION_ROWS} rows")
}

impl<'scope> Renderer<'scope> {
    pub(super) fn window(&mut self, input: Rows<'scope>, window: Window) -> Rows<'scope> {
        let key: Vec<_> = window.partition_by.iter().copied().map(Scalar::Column).collect();
        let rows = self.key_rows(input, &key, |_| true);
        if self.depth == 0 && window.reads_neighbours_only(self.has_fixed_zone) {
            return self.slide(rows, window);
        }
        let mut evaluator = self.evaluator.clone();
        self.try_reduce(rows, "Window", move |_, partition| {
            let count = partition.iter().fold(0i64, |sum, (_, count)| sum.saturating_add(*count));
            if count > MAX_PARTITION_ROWS {
                return Err(too_many_rows());
            }
            memory::check_room(count.max(0) as usize * size_of::<RowRef<'_>>())?;
            let copies = partition
                .iter()
                .map(|(row, count)| std::iter::repeat_n(*row, (*count).max(0) as usize));
            let rows: Vec<_> = copies.flatten().collect();
            let rows =
                evaluator.run(&[], |scratch| window.eval_partition(&rows, scratch.context))?;
            Ok(rows.into_iter().map(|row| (row, 1)).collect())
        })
    }

    fn slide(&mut self, rows: Keyed<'scope>, window: Window) -> Rows<'scope> {
        let sliding = Rc::new(RefCell::new(Sliding::new(window, self.evaluator.clone())));
        let gauge = Rc::clone(&sliding);
        self.metering.add_gauge(move || gauge.borrow().footprint());
        let batches = self.sort(rows, "WindowInput").stream;
        let account = Rc::clone(&self.account);
        let flagged = batches.unary(Pipeline, "SlidingWindow", move |_, _| {
            move |input, output| {
                let activation = account.activation();
                input.for_each(|capability, spans| {
                    let (mut session, mut buffer) =
                        (output.session(&capability), OutputBuffer::default());
                    for batch in spans.drain(..).filter_map(|span| span.inner) {
                        slide_over(&batch, &mut sliding.borrow_mut(), &activation, &mut |update| {
                            let bytes = update.0.1.bytes().len();
                            buffer.push(update, bytes);
                            if buffer.is_full() {
                                session.give_container(&mut buffer.take());
                            }
                        });
                    }
                    session.give_container(&mut buffer.take());
                    drop(session);
                    if activation.is_spent() {
                        account.keep(capability);
                    }
                });
            }
        });
        self.split_errors(flagged)
    }
}

/// Stops once the activation is spent.
fn slide_over(
    batch: &Batch,
    sliding: &mut Sliding,
    activation: &Activation<'_>,
    emit: &mut dyn FnMut(Flagged),
) {
    let mut changes = Vec::new();
    for (key, values) in arrangement::keys(batch) {
        changes.clear();
        for at in values {
            let (row, updates) = (arrangement::value(batch, at), arrangement::updates(batch, at));
            changes.extend(updates.map(|(stamp, diff)| (stamp, row, *diff)));
        }
        changes.sort_by_key(|(stamp, ..)| stamp.time);
        for changes in changes.chunk_by(|a, b| a.0 == b.0) {
            let rows = changes.iter().map(|(_, row, diff)| (*row, *diff));
            if activation.lacks_room(rows.clone().map(|(row, _)| Sliding::size_of(row)).sum()) {
                return;
            }
            sliding
                .apply(key.row, rows, &mut |item, diff| emit((item, changes[0].0.clone(), diff)));
        }
    }
}
