//! The few general operators from which the others are made.

use std::collections::VecDeque;
use std::rc::Rc;

use differential_dataflow::AsCollection;
use freshet_expr::Scalar;
use freshet_repr::{Diff, Error, Result, Row, RowRef};
use timely::Container;
use timely::container::CapacityContainerBuilder;
use timely::dataflow::Stream;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::Operator;
use timely::dataflow::operators::generic::OutputBuilder;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::progress::operate::FrontierInterest;

use super::meter::{Counted, add_to};
use super::{Change, Keyed, Renderer, Rows, Updates};
use crate::arrangement::Router;
use crate::memory_account::Activation;
use crate::stamp::Stamp;

/// An operator that makes many updates sends them when it has this many, or this many bytes.
const CONTAINER_UPDATES: usize = 1024;
pub const CONTAINER_BYTES: usize = 256 << 10;

/// Updates that are gathered to be sent together.
pub struct OutputBuffer<D> {
    updates: Vec<(D, Stamp, Diff)>,
    bytes: usize,
}

impl<D> Default for OutputBuffer<D> {
    fn default() -> Self {
        OutputBuffer { updates: Vec::new(), bytes: 0 }
    }
}

impl<D> OutputBuffer<D> {
    /// `bytes` are those of the update's rows.
    #[inline]
    pub fn push(&mut self, update: (D, Stamp, Diff), bytes: usize) {
        self.updates.push(update);
        self.bytes += bytes;
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.updates.len() >= CONTAINER_UPDATES || self.bytes >= CONTAINER_BYTES
    }

    pub fn take(&mut self) -> Vec<(D, Stamp, Diff)> {
        std::mem::take(self).updates
    }
}

/// The output of an operator that can fail.
pub struct FallibleOutput<D> {
    pub items: Vec<D>,
    pub errors: Vec<Change>,
}

impl<D> Default for FallibleOutput<D> {
    fn default() -> Self {
        FallibleOutput { items: Vec::new(), errors: Vec::new() }
    }
}

impl<D> FallibleOutput<D> {
    pub fn fail(&mut self, error: &Error, stamp: Stamp, diff: Diff) {
        self.errors.push((error.to_row(), stamp, diff));
    }
}

impl<'scope> Renderer<'scope> {
    /// An operator with a second output, which joins the errors of the dataflow. `logic` gets a
    /// container again until it has emptied it.
    pub(super) fn fallible<C: Container, D: Counted + 'static>(
        &mut self,
        input: Stream<'scope, Stamp, C>,
        name: &str,
        mut logic: impl FnMut(&mut C, &mut FallibleOutput<D>, &Activation<'_>) + 'static,
    ) -> Updates<'scope, D> {
        let mut builder = OperatorBuilder::new(name.to_owned(), self.scope);
        let mut input = builder.new_input(input, Pipeline);
        builder.set_notify_for(0, FrontierInterest::Never);
        let (items, item_stream) = builder.new_output::<Vec<D>>();
        let (errors, error_stream) = builder.new_output::<Vec<Change>>();
        let mut items = OutputBuilder::<_, CapacityContainerBuilder<_>>::from(items);
        let mut errors = OutputBuilder::<_, CapacityContainerBuilder<_>>::from(errors);
        let counter = self.metering.counter(*item_stream.name());
        let activator = self.scope.activator_for(builder.operator_info().address);
        let (account, mut backlog) = (Rc::clone(&self.account), VecDeque::new());
        builder.build(move |_| {
            let mut has_backlog = false;
            move |_| {
                let (mut items, mut errors) = (items.activate(), errors.activate());
                let activation = account.activation();
                input.for_each(|capability, container| {
                    backlog.push_back((capability, std::mem::take(container)));
                });
                while let Some((capability, container)) = backlog.front_mut() {
                    if activation.is_over() || account.turn.is_over_after(1) {
                        account.turn.note_backlog(&mut has_backlog, true);
                        return activator.activate();
                    }
                    let mut outcome = FallibleOutput::default();
                    logic(container, &mut outcome, &activation);
                    if activation.is_spent() {
                        return;
                    }
                    add_to(&counter, &outcome.items);
                    items.session(&*capability).give_container(&mut outcome.items);
                    errors.session(&*capability).give_container(&mut outcome.errors);
                    if container.is_empty() {
                        backlog.pop_front();
                    }
                }
                account.turn.note_backlog(&mut has_backlog, false);
                backlog.shrink_to(1);
            }
        });
        self.errors.push(error_stream);
        item_stream
    }

    /// Replaces each row by at most one item, or by an error.
    pub(super) fn try_map<D: 'static>(
        &mut self,
        input: Rows<'scope>,
        name: &str,
        mut logic: impl FnMut(Row) -> Result<Option<D>> + 'static,
    ) -> Updates<'scope, (D, Stamp, Diff)> {
        self.fallible(input.inner, name, move |changes, outcome, activation| {
            outcome.items.reserve(changes.len());
            activation.drain(changes, |(row, stamp, diff)| match logic(row) {
                Ok(item) => outcome.items.extend(item.map(|item| (item, stamp, diff))),
                Err(error) => outcome.fail(&error, stamp, diff),
            });
        })
    }

    /// Makes each update into those of keys and values.
    pub(super) fn pack<D: 'static>(
        &self,
        input: Updates<'scope, (D, Stamp, Diff)>,
        mut logic: impl FnMut(D, &Stamp, Diff, &mut Router) + 'static,
    ) -> Keyed<'scope> {
        let (mut router, account) = (Router::new(self.scope.peers()), Rc::clone(&self.account));
        input.unary(Pipeline, "Pack", move |_, _| {
            move |input, output| {
                let _turn = account.activation();
                input.for_each(|capability, updates| {
                    router.expect(updates.len());
                    for (item, stamp, diff) in updates.drain(..) {
                        logic(item, &stamp, diff, &mut router);
                    }
                    output.session(&capability).give_container(&mut router.take().collect());
                });
            }
        })
    }

    /// As `pack`, where a row may fail before it has packed anything.
    pub(super) fn try_pack(
        &mut self,
        input: Rows<'scope>,
        name: &str,
        mut logic: impl FnMut(RowRef<'_>, &Stamp, Diff, &mut Router) -> Result<()> + 'static,
    ) -> Keyed<'scope> {
        let mut router = Router::new(self.scope.peers());
        self.fallible(input.inner, name, move |changes: &mut Vec<Change>, outcome, activation| {
            router.expect(changes.len());
            activation.drain(changes, |(row, stamp, diff)| {
                if let Err(error) = logic(row.as_ref(), &stamp, diff, &mut router) {
                    outcome.fail(&error, stamp, diff);
                }
            });
            outcome.items.extend(router.take());
        })
    }

    /// Pairs each row with its canonical key, if `keep` is true of that.
    pub(super) fn key_rows(
        &mut self,
        rows: Rows<'scope>,
        key: &[Scalar],
        keep: impl Fn(RowRef<'_>) -> bool + 'static,
    ) -> Keyed<'scope> {
        let (mut evaluator, key) = (self.evaluator.reading(key), key.to_vec());
        self.try_pack(rows, "Key", move |row, stamp, diff, router| {
            let key = evaluator.run(&[row], |scratch| scratch.key(&key))?.canonical;
            if keep(key.as_ref()) {
                router.push(key.as_ref(), row, stamp, diff);
            }
            Ok(())
        })
    }

    /// Each row as a key without a value.
    pub(super) fn as_keys(&self, rows: Updates<'scope, Change>) -> Keyed<'scope> {
        self.pack(rows, |row, stamp, diff, router| {
            router.push(row.as_ref(), RowRef::default(), stamp, diff)
        })
    }

    pub(super) fn split_errors(
        &mut self,
        flagged: Updates<'scope, ((bool, Row), Stamp, Diff)>,
    ) -> Rows<'scope> {
        let rows = self.fallible(flagged, "SplitErrors", |changes, outcome, _| {
            outcome.items.reserve(changes.len());
            for ((is_error, row), stamp, diff) in changes.drain(..) {
                let side = if is_error { &mut outcome.errors } else { &mut outcome.items };
                side.push((row, stamp, diff));
            }
        });
        rows.as_collection()
    }
}
