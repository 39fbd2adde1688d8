//! Where rows enter a dataflow: inputs that the controller feeds, and imported arrangements.

use std::collections::BTreeMap;

use freshet_repr::{Diff, Row, Time, Update};
use timely::container::CapacityContainerBuilder;
use timely::dataflow::operators::ActivateCapability;
use timely::dataflow::operators::core::{UnorderedHandle, UnorderedInput};

use super::{Export, Renderer, Shared, Updates};
use crate::protocol::{Dataflow, Import, Input, Output};
use crate::pushdown::summing_operator;
use crate::stamp::Stamp;

/// An update whose flag says that its row is an error.
pub type Flagged = ((bool, Row), Stamp, Diff);

type Handle = UnorderedHandle<Stamp, CapacityContainerBuilder<Vec<Flagged>>>;

pub struct Inputs {
    open: BTreeMap<Input, (Handle, ActivateCapability<Stamp>)>,
    /// All stored rows and sums are before this time, or at it.
    stored_until: Time,
}

impl Inputs {
    pub fn send(&mut self, input: Input, updates: Vec<Update>) {
        let Some((handle, capability)) = self.open.get_mut(&input) else { return };
        let flagged = |u: Update| ((u.is_error, u.row), Stamp::at(u.time), u.diff);
        handle
            .activate()
            .session(capability)
            .give_container(&mut updates.into_iter().map(flagged).collect());
    }

    pub fn advance(&mut self, upper: Time) {
        // Each open input adds to the progress that workers track and exchange in a step.
        let is_collection = |input: &Input| matches!(input, Input::Collection(_));
        if upper > self.stored_until && self.open.keys().any(is_collection) {
            self.open.retain(|input, _| is_collection(input));
        }
        self.open.values_mut().for_each(|(_, capability)| capability.downgrade(&Stamp::at(upper)));
    }
}

impl<'scope> Renderer<'scope> {
    /// Binds the input collections, and returns the streams of [`Input::Stored`]. Every dataflow
    /// has one, so that even a constant's output never runs ahead of the controller.
    pub(super) fn open_inputs(
        &mut self,
        dataflow: &Dataflow,
    ) -> (Inputs, Vec<Updates<'scope, Flagged>>) {
        let stored_until = match &dataflow.output {
            Output::Shards { uppers } => uppers.iter().copied().fold(dataflow.as_of, Time::max),
            Output::Arrangement { .. } => dataflow.as_of,
        };
        let mut inputs = Inputs { open: BTreeMap::new(), stored_until };
        for collection in &dataflow.inputs {
            let (handle, stream) = self.scope.new_unordered_input();
            inputs.open.insert(Input::Collection(*collection), handle);
            let rows = self.split_errors(stream);
            self.bindings.entry(Shared::Collection(*collection)).or_default().rows = Some(rows);
            if let Some((operator, _)) = summing_operator(&dataflow.plan, *collection) {
                let (handle, stream) = self.scope.new_unordered_input();
                inputs.open.insert(Input::Sums(*collection), handle);
                self.sums.insert(std::ptr::from_ref(operator), stream);
            }
        }
        let mut stored = Vec::new();
        for part in 0..dataflow.plan.parts.len().max(1) {
            let (handle, stream) = self.scope.new_unordered_input();
            inputs.open.insert(Input::Stored(part), handle);
            stored.push(stream);
        }
        inputs.advance(dataflow.as_of);
        (inputs, stored)
    }

    pub(super) fn import(&mut self, import: &Import, mut export: Export) {
        let binding = self.bindings.entry(Shared::Collection(import.collection)).or_default();
        binding.arrangements.push((import.key.clone(), export.rows.import(self.scope)));
        // Every worker has all the errors, and one copy is enough.
        let is_first = self.scope.index() == 0;
        let errors = self.flatten(export.errors.import(self.scope), |error, _| error.to_row());
        self.errors.push(errors.filter(move |_| is_first).inner);
    }
}
