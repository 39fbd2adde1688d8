//! The operator that sorts updates into batches, and keeps those as a trace for as long as that is read.

use std::cell::Cell;
use std::rc::Rc;

use differential_dataflow::lattice::Lattice;
use differential_dataflow::operators::arrange::{Arranged, TraceAgent};
use differential_dataflow::trace::{Description, Span, TraceReader};
use differential_dataflow::{AsCollection, VecCollection};
use freshet_repr::{Diff, RowRef};
use timely::dataflow::channels::pact::{ParallelizationContract, Pipeline};
use timely::dataflow::operators::{CapabilitySet, Operator};
use timely::progress::Antichain;
use timely::progress::frontier::AntichainRef;

use super::backlog::{Outlet, each_batch};
use super::exchange::to_their_workers;
use super::{Keyed, Renderer, Rows};
use crate::arrangement::{
    self, Arrangement, Batch, Batches, Reader, RoutedBuffer, Sorter, Trace, Weight, batches_of,
};
use crate::protocol::Footprint;
use crate::stamp::Stamp;
use crate::turn::{Task, resume};

/// The making of one batch.
struct Sealing<R: Weight> {
    upper: Antichain<Stamp>,
    /// For all that its sorter has, complete or not.
    held: CapabilitySet<Stamp>,
    task: Task<(Option<Batch<R>>, Sorter<R>)>,
}

impl<'scope> Renderer<'scope> {
    pub(super) fn arrange<R: Weight>(
        &mut self,
        input: Keyed<'scope, R>,
        name: &str,
    ) -> Arrangement<'scope, R> {
        self.arrange_by(input, to_their_workers(), name)
    }

    pub(super) fn arrange_by<R: Weight>(
        &mut self,
        input: Keyed<'scope, R>,
        pact: impl ParallelizationContract<Stamp, Vec<RoutedBuffer<R>>>,
        name: &str,
    ) -> Arrangement<'scope, R> {
        let saved = self.saved_batches();
        let arrangement = self.seal(input, pact, name, saved);
        let mut trace = arrangement.trace.clone();
        trace.set_logical_compaction(AntichainRef::new(&[]));
        trace.set_physical_compaction(AntichainRef::new(&[]));
        self.keep_batches(move || batches_of(&trace));
        arrangement
    }

    /// What `keep_batches` has saved for this place in the dataflow.
    pub(super) fn saved_batches<R: Weight>(&mut self) -> Vec<Batch<R>> {
        let shelf = self.shelf();
        self.state.next_section().map_or_else(Vec::new, |it| arrangement::take_up(it, &shelf))
    }

    /// Has them measured and saved.
    pub(super) fn keep_batches<R: Weight>(
        &mut self,
        batches: impl Fn() -> Vec<Batch<R>> + Clone + 'static,
    ) {
        self.state.add_operator(batches.clone());
        self.metering.add_gauge(move || batches().iter().map(|batch| batch.footprint()).sum());
    }

    /// For a caller that wants each batch once, and no trace.
    pub(super) fn sort<R: Weight>(
        &mut self,
        input: Keyed<'scope, R>,
        name: &str,
    ) -> Batches<'scope, R> {
        self.seal(input, to_their_workers(), name, Vec::new()).stream
    }

    /// As `sort`, for updates that are with their workers.
    pub(super) fn sort_here(&mut self, input: Keyed<'scope>, name: &str) -> Batches<'scope> {
        self.seal(input, Pipeline, name, Vec::new()).stream
    }

    fn seal<R: Weight>(
        &mut self,
        input: Keyed<'scope, R>,
        pact: impl ParallelizationContract<Stamp, Vec<RoutedBuffer<R>>>,
        name: &str,
        saved: Vec<Batch<R>>,
    ) -> Arrangement<'scope, R> {
        let (scope, account, mut reader) = (self.scope, Rc::clone(&self.account), None);
        let mut sorter = Sorter::new(&self.shelf(), account.limit() / 8);
        let waiting = Rc::new(Cell::new(Footprint::default()));
        let gauge = Rc::clone(&waiting);
        self.metering.add_gauge(move || gauge.get());
        let stream = input.unary_frontier(pact, name, |_, info| {
            let activator = scope.activator_for(Rc::clone(&info.address));
            let trace = Trace::starting_with(saved, Some(activator.clone()));
            let (agent, mut writer) = TraceAgent::new(trace, info, None);
            reader = Some(agent);
            let (mut held, mut lower) =
                (CapabilitySet::new(), Antichain::from_elem(Stamp::default()));
            let mut sealing = None::<Sealing<R>>;
            move |(input, frontier), output| {
                let activation = account.activation();
                input.for_each(|capability, buffers| {
                    capability.retain_stamp(0).iter().for_each(|it| held.insert(it.clone()));
                    if !activation.is_spent() {
                        sorter.insert(buffers);
                    }
                });
                while lower.borrow() != frontier.frontier() && !activation.is_spent() {
                    if sealing.is_none() && held.iter().all(|it| frontier.less_equal(it.time())) {
                        lower = frontier.frontier().to_owned();
                        writer.seal(lower.clone());
                        break;
                    }
                    let Sealing { task, .. } = sealing.get_or_insert_with(|| {
                        let upper = frontier.frontier().to_owned();
                        let task =
                            Box::pin(sorter.take().seal(upper.clone(), Rc::clone(&account.turn)));
                        Sealing { upper, held: std::mem::take(&mut held), task }
                    });
                    let Some((batch, rest)) =
                        (!account.turn.must_wait()).then(|| resume(task)).flatten()
                    else {
                        activator.activate();
                        break;
                    };
                    let Some(Sealing { upper, held: all, .. }) = sealing.take() else { break };
                    let complete = all.iter().filter(|it| !upper.less_equal(it.time()));
                    let complete = CapabilitySet::from_iter(complete.cloned());
                    let since = Antichain::from_elem(Stamp::default());
                    let description = Description::new(
                        std::mem::replace(&mut lower, upper),
                        lower.clone(),
                        since,
                    );
                    let span = Span::new(description, batch);
                    writer.insert(
                        span.clone(),
                        complete.iter().map(|it| it.time().clone()).collect(),
                    );
                    output.session(&complete).give(span);
                    rest.frontier().iter().for_each(|stamp| held.insert(all.delayed(stamp)));
                    sorter.absorb(rest);
                }
                waiting.set(sorter.footprint());
                match account.turn.must_wait() {
                    true => activator.activate(),
                    false => writer.exert(),
                }
            }
        });
        Arranged { stream, trace: reader.expect("the operator is built") }
    }

    /// The updates of batches. Those of an import can have times before `as_of`.
    pub(super) fn flatten<D: Clone + 'static>(
        &self,
        batches: Batches<'scope>,
        logic: impl Fn(RowRef<'_>, RowRef<'_>) -> D + 'static,
    ) -> VecCollection<'scope, Stamp, D, Diff> {
        let (as_of, new_from) = (Stamp::at(self.as_of), self.new_from);
        let flatten = async move |batch, _, outlet: &Outlet<D>| {
            let mut reader = Reader::skipping_before(batch, new_from);
            while let Some(at) = &mut reader {
                let (key, value) = (at.key().row, at.value());
                for (stamp, diff) in at.updates().filter(|(stamp, _)| stamp.time >= new_from) {
                    let update = (logic(key, value), stamp.join(&as_of), *diff);
                    outlet.push(update, key.bytes().len() + value.bytes().len());
                }
                reader.take_if(|reader| !reader.next_value());
                outlet.spend(1).await;
            }
        };
        each_batch(batches, None, "Flatten", &self.account, flatten).as_collection()
    }

    /// Holds updates back until their stamp is complete, and drops those that cancel.
    pub(super) fn consolidate(&mut self, rows: Rows<'scope>) -> Rows<'scope> {
        let sorted = self.sort(self.as_keys(rows.inner), "Consolidate");
        self.flatten(sorted, |row, _| row.to_row())
    }
}
