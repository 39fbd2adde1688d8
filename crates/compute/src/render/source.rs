//! Where rows enter a dataflow: inputs that the controller feeds, and imported arrangements.

use std::collections::BTreeMap;

use differential_dataflow::AsCollection;
use differential_dataflow::operators::arrange::Arranged;
use freshet_expr::Mfp;
use freshet_plan::physical::Plan;
use freshet_repr::{CollectionId, Diff, Row, Time, Update};
use timely::container::CapacityContainerBuilder;
use timely::dataflow::operators::core::{UnorderedHandle, UnorderedInput};
use timely::dataflow::operators::{ActivateCapability, Concat};

use super::{Export, Renderer, Rows, Shared, Updates};
use crate::evaluator::Pass;
use crate::protocol::{Dataflow, Import, Input, Output, Trial};
use crate::pushdown::summing_operator;
use crate::stamp::{Stamp, moment_of};

/// An update whose flag says that its row is an error.
pub type Flagged = ((bool, Row), Stamp, Diff);

#[derive(Clone, Copy)]
enum Arrival {
    Row,
    Error,
    /// A row that has been through its pass.
    Passed,
}

type Tagged<F> = ((F, Row), Stamp, Diff);
type Handle<F> =
    (UnorderedHandle<Stamp, CapacityContainerBuilder<Vec<Tagged<F>>>>, ActivateCapability<Stamp>);

#[derive(Default)]
pub struct Inputs {
    open: BTreeMap<Input, Handle<bool>>,
    /// A collection that only passes read enters at each of them, by its number.
    passes: BTreeMap<(CollectionId, usize), Handle<Arrival>>,
    /// Inputs without rows, which only tell the time.
    clocks: Vec<ActivateCapability<Stamp>>,
    /// All stored rows and sums are before this time, or at it.
    stored_until: Time,
}

fn give<F: Clone + 'static>(
    (handle, capability): &mut Handle<F>,
    updates: Vec<Update>,
    flag: impl Fn(bool) -> F,
) {
    let flagged = |it: Update| ((flag(it.is_error), it.row), Stamp::at(it.time), it.diff);
    handle
        .activate()
        .session(capability)
        .give_container(&mut updates.into_iter().map(flagged).collect());
}

impl Inputs {
    pub fn send(&mut self, input: Input, mut updates: Vec<Update>) {
        updates.iter_mut().for_each(|update| update.time = moment_of(update.time));
        self.give(input, updates);
    }

    pub fn try_out(
        &mut self,
        trial: Trial,
        input: CollectionId,
        commits: Vec<Update>,
        changes: Vec<Update>,
    ) {
        let [back, forth, end] = trial.moments();
        let undone = commits.into_iter().map(|it| Update { time: back, diff: -it.diff, ..it });
        let made = undone.chain(changes.into_iter().map(|it| Update { time: forth, ..it }));
        let both = made.flat_map(|it| [Update { time: end, diff: -it.diff, ..it.clone() }, it]);
        self.give(Input::Collection(input), both.collect());
    }

    /// Their times are moments.
    fn give(&mut self, input: Input, updates: Vec<Update>) {
        if let Some(handle) = self.open.get_mut(&input) {
            give(handle, updates, |is_error| is_error);
        } else if let Input::Collection(id) = input {
            let mut passes = self.passes.range_mut((id, 0)..=(id, usize::MAX)).map(|(_, it)| it);
            let (first, flag) =
                (passes.next(), |is_error| if is_error { Arrival::Error } else { Arrival::Row });
            let rows = || updates.iter().filter(|update| !update.is_error).cloned().collect();
            passes.for_each(|handle| give(handle, rows(), flag));
            if let Some(first) = first {
                give(first, updates, flag);
            }
        } else if let Input::Passed(id, number) = input
            && let Some(handle) = self.passes.get_mut(&(id, number))
        {
            give(handle, updates, |_| Arrival::Passed);
        }
    }

    pub fn advance(&mut self, next: Trial) {
        // Each open input adds to the progress that workers track and exchange in a step.
        let has_collection = !self.passes.is_empty() || self.open.keys().any(is_collection);
        if next.upper > self.stored_until && has_collection {
            self.open.retain(|input, _| is_collection(input));
        }
        let of_passes = self.passes.values_mut().map(|(_, capability)| capability);
        let capabilities = self
            .open
            .values_mut()
            .map(|(_, capability)| capability)
            .chain(of_passes)
            .chain(&mut self.clocks);
        capabilities.for_each(|capability| capability.downgrade(&Stamp::at(next.moments()[0])));
    }
}

fn is_collection(input: &Input) -> bool {
    matches!(input, Input::Collection(_))
}

impl<'scope> Renderer<'scope> {
    /// Binds the input collections, and returns the streams of [`Input::Stored`]. Every dataflow
    /// has one, so that even a constant's output never runs ahead of the controller.
    pub(super) fn open_inputs(&mut self, dataflow: &Dataflow) -> Vec<Updates<'scope, Flagged>> {
        self.inputs.stored_until = match &dataflow.output {
            Output::Shards { uppers } => uppers.iter().copied().fold(dataflow.as_of, Time::max),
            Output::Arrangement { .. } => dataflow.as_of,
        };
        for collection in &dataflow.inputs {
            if let Some(passes) = dataflow.plan.reading_passes(*collection) {
                let passes = passes.into_iter().map(|(pass, _)| std::ptr::from_ref(pass));
                self.passes.extend(passes.zip((0..).map(|number| (*collection, number))));
            } else {
                let (handle, stream) = self.scope.new_unordered_input();
                self.inputs.open.insert(Input::Collection(*collection), handle);
                let rows = self.split_errors(stream);
                self.bindings.entry(Shared::Collection(*collection)).or_default().rows = Some(rows);
            }
            if let Some((operator, _)) = summing_operator(&dataflow.plan, *collection) {
                let (handle, stream) = self.scope.new_unordered_input();
                self.inputs.open.insert(Input::Sums(*collection), handle);
                self.sums.insert(std::ptr::from_ref(operator), stream);
            }
        }
        let mut stored = Vec::new();
        for part in 0..dataflow.plan.parts.len().max(1) {
            let (handle, stream) = self.scope.new_unordered_input();
            self.inputs.open.insert(Input::Stored(part), handle);
            stored.push(stream);
        }
        stored
    }

    /// A pass that is one of the `reading_passes` of the collection that it has to `read`.
    pub(super) fn input_pass(
        &mut self,
        place: (CollectionId, usize),
        read: &Plan,
        mfp: &Mfp,
    ) -> Rows<'scope> {
        let (handle, stream) = self.scope.new_unordered_input();
        self.inputs.passes.insert(place, handle);
        let (mut pass, counter) =
            (Pass::new(mfp, &self.evaluator), self.metering.counter_for(read));
        let rows = self.fallible(stream, "Input", move |arrivals, outcome, activation| {
            outcome.items.reserve(arrivals.len());
            activation.drain(arrivals, |((arrival, row), stamp, diff): ((_, Row), _, Diff)| {
                match arrival {
                    Arrival::Passed => outcome.items.push((row, stamp, diff)),
                    Arrival::Error => outcome.errors.push((row, stamp, diff)),
                    Arrival::Row => {
                        counter.update(|count| count.wrapping_add(diff));
                        match pass.apply(&[row.as_ref()]) {
                            Ok(row) => outcome.items.extend(row.map(|row| (row, stamp, diff))),
                            Err(error) => outcome.fail(&error, stamp, diff),
                        }
                    }
                }
            });
        });
        rows.as_collection()
    }

    /// It has nothing, and its frontier is that of the inputs.
    pub(super) fn clock<D: Clone + 'static>(&mut self) -> Updates<'scope, D> {
        let ((_, capability), stream) =
            self.scope.new_unordered_input::<CapacityContainerBuilder<_>>();
        self.inputs.clocks.push(capability);
        stream
    }

    pub(super) fn import(&mut self, import: &Import, mut export: Export) {
        // An index may be ahead. No time is complete here before the inputs say so, or the state could not be saved.
        let clock = self.clock();
        let [rows, errors] = [&mut export.rows, &mut export.errors].map(|trace| {
            let Arranged { stream, trace } = trace.import(self.scope);
            Arranged { stream: stream.concat(clock.clone()), trace }
        });
        let binding = self.bindings.entry(Shared::Collection(import.collection)).or_default();
        binding.arrangements.push((import.key.clone(), rows));
        // Every worker has all the errors, and one copy is enough.
        let is_first = self.scope.index() == 0;
        let errors = self.flatten(errors.stream, |error, _| error.to_row());
        self.errors.push(errors.filter(move |_| is_first).inner);
    }
}
