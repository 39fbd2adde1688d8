//! The few general operators from which the others are made.

use std::cell::Cell;
use std::rc::Rc;

use differential_dataflow::AsCollection;
use differential_dataflow::batcher::{self, Extract};
use differential_dataflow::lattice::Lattice;
use differential_dataflow::operators::arrange::arrangement::arrange_core;
use differential_dataflow::trace::{Cursor, Navigable, TraceReader};
use freshet_repr::{Datum, Diff, Error, Result, Row, RowRef};
use timely::Container;
use timely::container::CapacityContainerBuilder;
use timely::dataflow::Stream;
use timely::dataflow::channels::pact::{Exchange, ParallelizationContract, Pipeline};
use timely::dataflow::operators::Operator;
use timely::dataflow::operators::generic::OutputBuilder;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::operators::vec::Map;
use timely::progress::frontier::AntichainRef;
use timely::progress::operate::FrontierInterest;

use super::{Change, Renderer, Rows, Updates};
use crate::arrangement::{
    self, Arrangement, Batcher, Builder, Keyed, Packed, RowColumn, Trace, Weight,
};
use crate::protocol::{Footprint, key_hash};
use crate::stamp::Stamp;

/// The output of an operator that can fail.
pub struct Outcome<D> {
    pub items: Vec<D>,
    pub errors: Vec<Change>,
}

impl<D> Default for Outcome<D> {
    fn default() -> Self {
        Outcome { items: Vec::new(), errors: Vec::new() }
    }
}

impl<D> Outcome<D> {
    pub fn fail(&mut self, error: &Error, stamp: Stamp, diff: Diff) {
        self.errors.push((error.to_row(), stamp, diff));
    }
}

/// The values of one key, in the order of their bytes.
pub type Group<'a, 'b, R = Diff> = &'a [(Packed<'b>, R)];

impl<'scope> Renderer<'scope> {
    /// An operator with a second output, which joins the errors of the dataflow.
    pub(super) fn fallible<C: Container, D: 'static>(
        &mut self,
        input: Stream<'scope, Stamp, C>,
        name: &str,
        mut logic: impl FnMut(&mut C, &mut Outcome<D>) + 'static,
    ) -> Updates<'scope, D> {
        let mut builder = OperatorBuilder::new(name.to_owned(), self.scope);
        let mut input = builder.new_input(input, Pipeline);
        builder.set_notify_for(0, FrontierInterest::Never);
        let (items, item_stream) = builder.new_output::<Vec<D>>();
        let (errors, error_stream) = builder.new_output::<Vec<Change>>();
        let mut items = OutputBuilder::<_, CapacityContainerBuilder<_>>::from(items);
        let mut errors = OutputBuilder::<_, CapacityContainerBuilder<_>>::from(errors);
        builder.build(move |_| {
            move |_| {
                let (mut items, mut errors) = (items.activate(), errors.activate());
                input.for_each(|capability, container| {
                    let mut outcome = Outcome::default();
                    logic(container, &mut outcome);
                    items.session(&capability).give_container(&mut outcome.items);
                    errors.session(&capability).give_container(&mut outcome.errors);
                });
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
        self.fallible(input.inner, name, move |changes, outcome| {
            outcome.items.reserve(changes.len());
            for (row, stamp, diff) in changes.drain(..) {
                match logic(row) {
                    Ok(item) => outcome.items.extend(item.map(|item| (item, stamp, diff))),
                    Err(error) => outcome.fail(&error, stamp, diff),
                }
            }
        })
    }

    pub(super) fn arrange<R: Weight>(
        &mut self,
        input: Updates<'scope, Keyed<R>>,
        name: &str,
    ) -> Arrangement<'scope, R> {
        let arrangement = self.sort(input, name);
        self.gauge(&arrangement);
        arrangement
    }

    /// As `arrange`, for a caller that wants the batches only: the trace is freed with its handle.
    pub(super) fn sort<R: Weight>(
        &mut self,
        input: Updates<'scope, Keyed<R>>,
        name: &str,
    ) -> Arrangement<'scope, R> {
        let by_key = Exchange::new(|((key, _), _, _): &Keyed<R>| key_hash(key.bytes()));
        self.sort_by(input, by_key, name)
    }

    pub(super) fn sort_by<R: Weight>(
        &mut self,
        input: Updates<'scope, Keyed<R>>,
        pact: impl ParallelizationContract<Stamp, Vec<Keyed<R>>>,
        name: &str,
    ) -> Arrangement<'scope, R> {
        let waiting = Rc::new(Cell::new(Footprint::default()));
        let gauge = Rc::clone(&waiting);
        self.gauges.push(Box::new(move || gauge.get()));
        arrange_core(input, pact, name, |logger, id| GaugedBatcher {
            batcher: Batcher::new(logger, id),
            waiting,
        })
    }

    fn gauge<R: Weight>(&mut self, arrangement: &Arrangement<'scope, R>) {
        let mut trace = arrangement.trace.clone();
        trace.set_logical_compaction(AntichainRef::new(&[]));
        trace.set_physical_compaction(AntichainRef::new(&[]));
        self.gauges.push(Box::new(move || {
            let mut batches = Vec::new();
            trace.map_spans(|span| batches.extend(span.inner.as_ref().map(arrangement::footprint)));
            batches.into_iter().sum()
        }));
    }

    /// Keeps, for each key that has values, the values that `logic` makes of them.
    pub(super) fn reduce<R: Weight>(
        &mut self,
        input: Updates<'scope, Keyed<R>>,
        name: &str,
        logic: impl FnMut(RowRef<'_>, Group<'_, '_, R>, &mut Vec<(Row, Diff)>) + 'static,
    ) -> Arrangement<'scope> {
        let input = self.arrange(input, name);
        let output = reduce_boxed(input, name, Box::new(logic));
        self.gauge(&output);
        output
    }

    /// As `reduce`, where the values are the output rows and a group may fail as a whole.
    pub(super) fn try_reduce<R: Weight>(
        &mut self,
        input: Updates<'scope, Keyed<R>>,
        name: &str,
        mut logic: impl FnMut(RowRef<'_>, Group<'_, '_, R>) -> Result<Vec<(Row, Diff)>> + 'static,
    ) -> Rows<'scope> {
        let flagged = |is_error, row: Row| {
            let mut flagged = Row::pack([Datum::Bool(is_error)]);
            flagged.append(row.as_ref());
            flagged
        };
        let output = self.reduce(input, name, move |key, group, output| match logic(key, group) {
            Ok(rows) => {
                output.extend(rows.into_iter().map(|(row, diff)| (flagged(false, row), diff)))
            }
            Err(error) => output.push((flagged(true, error.to_row()), 1)),
        });
        let output = self.flatten(output, |_, value| {
            let mut datums = value.iter();
            (datums.next() == Some(Datum::Bool(true)), datums.rest().to_row())
        });
        self.split_errors(output.inner)
    }

    pub(super) fn split_errors(
        &mut self,
        flagged: Updates<'scope, ((bool, Row), Stamp, Diff)>,
    ) -> Rows<'scope> {
        let rows = self.fallible(flagged, "SplitErrors", |changes, outcome| {
            for ((is_error, row), stamp, diff) in changes.drain(..) {
                let side = if is_error { &mut outcome.errors } else { &mut outcome.items };
                side.push((row, stamp, diff));
            }
        });
        rows.as_collection()
    }

    /// The updates of an arrangement. An imported one can have times before `as_of`.
    pub(super) fn flatten<D: Clone + 'static>(
        &self,
        arrangement: Arrangement<'scope>,
        logic: impl Fn(RowRef<'_>, RowRef<'_>) -> D + 'static,
    ) -> differential_dataflow::VecCollection<'scope, Stamp, D, Diff> {
        let as_of = Stamp::at(self.as_of);
        let stream = arrangement.stream.unary(Pipeline, "Flatten", move |_, _| {
            move |input, output| {
                input.for_each(|capability, spans| {
                    let mut session = output.session(&capability);
                    for batch in spans.drain(..).filter_map(|span| span.inner) {
                        let mut cursor = batch.cursor();
                        while let Some(key) = cursor.get_key(&batch) {
                            while let Some(value) = cursor.get_val(&batch) {
                                cursor.map_times(&batch, |stamp, diff| {
                                    session.give((
                                        logic(key.0, value.0),
                                        stamp.join(&as_of),
                                        *diff,
                                    ));
                                });
                                cursor.step_val(&batch);
                            }
                            cursor.step_key(&batch);
                        }
                    }
                });
            }
        });
        stream.as_collection()
    }

    /// Holds updates back until their stamp is complete, and drops those that cancel.
    pub(super) fn consolidate(&mut self, rows: Rows<'scope>) -> Rows<'scope> {
        let sorted = self.sort(as_keys(rows.inner), "Consolidate");
        self.flatten(sorted, |row, _| row.to_row())
    }
}

pub fn as_keys<'scope>(rows: Updates<'scope, Change>) -> Updates<'scope, Keyed> {
    rows.map(|(row, stamp, diff)| ((row, Row::default()), stamp, diff))
}

type ReduceLogic<R> = Box<dyn FnMut(RowRef<'_>, Group<'_, '_, R>, &mut Vec<(Row, Diff)>)>;

// Boxing the logic compiles the large operator once for each type of difference.
fn reduce_boxed<'scope, R: Weight>(
    input: Arrangement<'scope, R>,
    name: &str,
    mut logic: ReduceLogic<R>,
) -> Arrangement<'scope> {
    input.reduce_abelian::<_, Builder, Trace, RowColumn, _>(
        name,
        move |key, group, output| logic(key.0, group, output),
        |staged, key, updates| {
            staged.clear();
            let keyed = |(value, stamp, diff)| ((key.0.to_row(), value), stamp, diff);
            staged.extend(updates.drain(..).map(keyed));
        },
    )
}

/// Counts what has arrived since the last batch, which can be far more than what is arranged. It
/// is an upper bound, since the batcher drops updates that cancel.
struct GaugedBatcher<R: Weight> {
    batcher: Batcher<R>,
    waiting: Rc<Cell<Footprint>>,
}

impl<R: Weight> batcher::Batcher<Vec<Keyed<R>>> for GaugedBatcher<R> {
    fn insert(&mut self, updates: &mut Vec<Keyed<R>>) {
        let size = |((key, value), _, _): &Keyed<R>| {
            size_of::<Keyed<R>>() + key.bytes().len() + value.bytes().len()
        };
        let bytes = updates.iter().map(size).sum::<usize>() as u64;
        let added = Footprint { rows: updates.len() as u64, bytes };
        self.waiting.set([self.waiting.get(), added].into_iter().sum());
        self.batcher.insert(updates);
    }
}

impl<R: Weight> Extract for GaugedBatcher<R> {
    type Time = Stamp;
    type Output = <Batcher<R> as Extract>::Output;

    fn extract<'a>(
        &'a mut self,
        upper: AntichainRef<'_, Stamp>,
    ) -> (Option<Self::Output>, AntichainRef<'a, Stamp>) {
        self.waiting.take();
        self.batcher.extract(upper)
    }
}
