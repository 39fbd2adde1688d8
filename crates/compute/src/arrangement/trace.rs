//! The batches of an arrangement. Like the digits of a binary counter, those of about one size are merged.
//! Each new update pays for a little of every merge under way, and no step does much of one.

use std::collections::VecDeque;

use differential_dataflow::trace::{self, Description, ExertionLogic, Span, TraceReader};
use freshet_repr::Diff;
use timely::PartialOrder;
use timely::dataflow::operators::generic::OperatorInfo;
use timely::progress::frontier::AntichainRef;
use timely::progress::{Antichain, Timestamp};
use timely::scheduling::Activator;

use super::merge::Merger;
use super::{Batch, Weight};
use crate::stamp::Stamp;

/// The values that a merge owes for each new update.
const EFFORT: usize = 8;
/// The most that all merges do at a time.
const SLICE_VALUES: usize = 16_384;
/// So few can wait until their operator runs anyway.
const PATIENT_UPDATES: usize = 64;

struct Layer<R: Weight> {
    /// Several while they are being merged.
    batches: Vec<Batch<R>>,
    merger: Option<Box<Merger<R>>>,
    debt: usize,
}

pub struct Trace<R: Weight = Diff> {
    /// From the oldest on. No reader tells their batches apart.
    layers: Vec<Layer<R>>,
    layers_upper: Antichain<Stamp>,
    /// The later ones, as they came.
    pending: VecDeque<Span<Stamp, Batch<R>>>,
    logical: Antichain<Stamp>,
    physical: Antichain<Stamp>,
    /// The updates that have settled since it last merged.
    unpaid: usize,
    activator: Option<Activator>,
}

fn start() -> Antichain<Stamp> {
    Antichain::from_elem(Stamp::minimum())
}

impl<R: Weight> Layer<R> {
    fn of(batch: Batch<R>) -> Layer<R> {
        Layer { batches: vec![batch], merger: None, debt: 0 }
    }

    /// `None` while it is being merged.
    fn updates(&self) -> Option<usize> {
        self.merger.is_none().then(|| self.batches[0].updates)
    }
}

impl<R: Weight> Trace<R> {
    /// `batches` lie before all that will come. `activator` is that of an operator which calls `exert`.
    pub fn starting_with(batches: Vec<Batch<R>>, activator: Option<Activator>) -> Trace<R> {
        let layers = batches.into_iter().map(Layer::of).collect();
        let (layers_upper, logical, physical) = (start(), start(), start());
        Trace {
            layers,
            layers_upper,
            pending: VecDeque::new(),
            logical,
            physical,
            unpaid: 0,
            activator,
        }
    }

    fn settled(&self) -> impl Iterator<Item = &Batch<R>> {
        self.layers.iter().flat_map(|layer| &layer.batches)
    }

    pub fn batches(&self) -> impl Iterator<Item = &Batch<R>> {
        self.settled().chain(self.pending.iter().flat_map(|span| &span.inner))
    }

    pub fn has_debt(&self) -> bool {
        self.layers.iter().any(|layer| layer.debt > 0)
    }

    /// It reads no page, since it is also called when a reader is dropped.
    fn settle(&mut self) {
        while let Some(span) =
            self.pending.pop_front_if(|it| PartialOrder::less_equal(it.upper(), &self.physical))
        {
            self.layers_upper.clone_from(span.upper());
            self.unpaid += span.inner.as_ref().map_or(0, |batch| batch.updates);
            self.layers.extend(span.inner.map(Layer::of));
        }
        if let Some(activator) = self.activator.as_ref().filter(|_| self.unpaid > PATIENT_UPDATES) {
            activator.activate();
        }
    }

    fn start_merges(&mut self) {
        let mut end = self.layers.len();
        while end > 1 {
            let (mut start, mut total) = (end - 1, self.layers[end - 1].updates());
            while let Some((before, sum)) =
                self.layers[..start].last().and_then(Layer::updates).zip(total)
                && before.ilog2() <= sum.ilog2()
            {
                (start, total) = (start - 1, Some(before + sum));
            }
            if end - start > 1 {
                let later =
                    Vec::from_iter(self.layers.drain(start + 1..end).flat_map(|it| it.batches));
                let layer = &mut self.layers[start];
                layer.batches.extend(later);
                let merger = Merger::new(
                    layer.batches.clone(),
                    Some(self.logical.clone()),
                    Antichain::new(),
                );
                layer.merger = Some(Box::new(merger));
            }
            end = start;
        }
    }

    fn merge(&mut self) {
        let mut slice = SLICE_VALUES;
        for layer in self.layers.iter_mut().rev().filter(|layer| layer.debt > 0) {
            let size = layer.batches.iter().map(|batch| batch.updates).sum();
            let values = layer.debt.min(slice).min(size);
            (layer.debt, slice) = (layer.debt - values, slice - values);
            if let Some(merger) = layer.merger.take_if(|merger| merger.work(values)) {
                layer.batches.clear();
                layer.batches.extend(merger.done().into_iter().flatten());
                layer.debt = 0;
            }
        }
        self.layers.retain(|layer| !layer.batches.is_empty());
        if let Some(activator) = self.activator.as_ref().filter(|_| self.has_debt()) {
            activator.activate();
        }
    }

    fn span(&self, batch: Option<&Batch<R>>) -> Span<Stamp, Batch<R>> {
        Span::new(Description::new(start(), self.layers_upper.clone(), start()), batch.cloned())
    }

    fn pending_through(
        &self,
        upper: AntichainRef<'_, Stamp>,
    ) -> impl Iterator<Item = &Span<Stamp, Batch<R>>> {
        let count = self
            .pending
            .iter()
            .take_while(|it| PartialOrder::less_equal(&it.upper().borrow(), &upper))
            .count();
        self.pending.range(..count)
    }
}

impl<R: Weight> TraceReader for Trace<R> {
    type Time = Stamp;
    type Batch = Batch<R>;

    fn spans_through(
        &mut self,
        upper: AntichainRef<'_, Stamp>,
    ) -> Option<Vec<Span<Stamp, Batch<R>>>> {
        let settled = self.settled().map(|batch| self.span(Some(batch)));
        Some(
            settled
                .chain(self.pending_through(upper).filter(|it| it.has_updates()).cloned())
                .collect(),
        )
    }

    fn set_logical_compaction(&mut self, frontier: AntichainRef<'_, Stamp>) {
        self.logical = frontier.to_owned();
    }

    fn get_logical_compaction(&mut self) -> AntichainRef<'_, Stamp> {
        self.logical.borrow()
    }

    fn set_physical_compaction(&mut self, frontier: AntichainRef<'_, Stamp>) {
        self.physical = frontier.to_owned();
        self.settle();
    }

    fn get_physical_compaction(&mut self) -> AntichainRef<'_, Stamp> {
        self.physical.borrow()
    }

    /// The settled batches all have the span from the start up to the pending ones.
    fn map_spans<F: FnMut(&Span<Stamp, Batch<R>>)>(&self, mut each: F) {
        let mut span = self.span(None);
        if self.layers.is_empty() {
            each(&span);
        }
        for batch in self.settled() {
            span.inner = Some(Batch::clone(batch));
            each(&span);
        }
        self.pending.iter().for_each(each);
    }
}

impl<R: Weight> trace::Trace for Trace<R> {
    fn new(
        _: OperatorInfo,
        _: Option<differential_dataflow::logging::Logger>,
        activator: Option<Activator>,
    ) -> Self {
        Trace::starting_with(Vec::new(), activator)
    }

    fn exert(&mut self) {
        if self.unpaid > 0 {
            self.start_merges();
            let debt = EFFORT * std::mem::take(&mut self.unpaid);
            self.layers
                .iter_mut()
                .filter(|layer| layer.merger.is_some())
                .for_each(|it| it.debt += debt);
        }
        if self.has_debt() {
            self.merge();
        }
    }

    fn set_exert_logic(&mut self, _: ExertionLogic) {}

    fn insert(&mut self, span: Span<Stamp, Batch<R>>) {
        self.pending.push_back(span);
        self.settle();
    }

    fn close(&mut self) {}
}
