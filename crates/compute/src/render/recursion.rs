//! `WITH MUTUALLY RECURSIVE`. The stamp with round `r` holds the state after `r + 1` rounds.

use differential_dataflow::AsCollection;
use differential_dataflow::operators::iterate::Variable;
use freshet_plan::logical::{LocalId, RecursionLimit};
use freshet_plan::physical::Plan;
use freshet_repr::{Datum, Diff, Row, RowRef};
use timely::container::CapacityContainerBuilder;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::generic::OutputBuilder;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::operators::vec::{Filter, Map};
use timely::dataflow::operators::{CapabilitySet, Concatenate};
use timely::progress::Antichain;
use timely::progress::operate::FrontierInterest;

use super::group::Group;
use super::join::too_many_copies;
use super::{Change, Renderer, Rows, Updates};
use crate::stamp::{Stamp, Step};

/// `UNION ALL` can double a count in each round; this stops it well before it overflows.
const MAX_COPIES: Diff = 1 << 56;

impl<'scope> Renderer<'scope> {
    /// Binds each name to its final value.
    pub(super) fn recursion(
        &mut self,
        bindings: &[(LocalId, Plan)],
        limit: Option<RecursionLimit>,
    ) {
        let rounds = limit.map(|(RecursionLimit::ReturnAt(n) | RecursionLimit::ErrorAt(n))| n);
        if rounds == Some(0) {
            bindings.iter().for_each(|(id, _)| self.bind(*id, self.constant(Vec::new())));
            return;
        }
        let depth = self.depth;
        let outer_errors = std::mem::take(&mut self.errors);
        self.depth += 1;

        let mut variables = Vec::new();
        for (id, _) in bindings {
            let (variable, last_round) = Variable::new(self.scope, Step::next_round(depth));
            self.bind(*id, last_round);
            variables.push(variable);
        }
        let mut values = Vec::new();
        for ((id, plan), variable) in bindings.iter().zip(variables) {
            let value = self.round_of(plan);
            let goes_on =
                move |(_, stamp, _): &Change| rounds.is_none_or(|n| stamp.round(depth) + 1 < n);
            variable.set(match rounds {
                Some(_) => value.inner.clone().filter(goes_on).as_collection(),
                None => value.clone(),
            });
            self.bind(*id, value.clone());
            values.push(value);
        }

        self.depth = depth;
        let errors = std::mem::replace(&mut self.errors, outer_errors);
        let errors = self.ever_changed(self.scope.concatenate(errors));
        self.errors.push(errors.inner);
        for ((id, _), value) in bindings.iter().zip(values) {
            if let Some(RecursionLimit::ErrorAt(rounds)) = limit {
                let last = value
                    .inner
                    .clone()
                    .filter(move |(_, stamp, _)| stamp.round(depth) + 1 == rounds);
                let error = RecursionLimit::exceeded(rounds).to_row();
                let overrun = self.ever_changed(last).map(move |_| error.clone());
                self.errors.push(overrun.inner);
            }
            self.bind(*id, leave(value.inner, depth).as_collection());
        }
    }

    /// A binding's value, consolidated: updates that cancel would go around the loop forever.
    fn round_of(&mut self, plan: &Plan) -> Rows<'scope> {
        let value = self.rows(plan);
        if matches!(plan, Plan::Distinct(_) | Plan::Reduce { .. }) {
            return value;
        }
        let value = self.consolidate(value);
        let bounded =
            self.fallible(value.inner, "BoundCopies", |changes: &mut Vec<Change>, outcome, _| {
                for (_, stamp, diff) in
                    changes.extract_if(.., |(_, _, diff)| diff.unsigned_abs() > MAX_COPIES as u64)
                {
                    outcome.fail(&too_many_copies(), stamp, diff.signum());
                }
                std::mem::swap(changes, &mut outcome.items);
            });
        bounded.as_collection()
    }

    /// Leaves the loop with one copy of each row whose count some round changed. The rounds are
    /// kept apart, since a row that comes in one and goes in the next would cancel.
    fn ever_changed(&mut self, changes: Updates<'scope, Change>) -> Rows<'scope> {
        let depth = self.depth;
        let by_round = changes.map(move |(row, stamp, diff)| {
            let round = Row::pack([Datum::Int(stamp.round(depth) as i64)]);
            ((row, round), stamp, diff)
        });
        let keyed =
            self.pack(leave(by_round, depth), |(row, round): (Row, Row), stamp, diff, router| {
                router.push(row.as_ref(), round.as_ref(), stamp, diff)
            });
        let once =
            |_: RowRef<'_>, _: Group<'_, '_>, output: &mut Vec<_>| output.push((Row::default(), 1));
        self.reduce(keyed, "EverChanged", once, |row, _| row.to_row()).as_collection()
    }
}

/// Forgets the rounds of the loop within `depth` others, which sums its updates to the final state.
fn leave<'scope, D: 'static>(
    input: Updates<'scope, (D, Stamp, Diff)>,
    depth: usize,
) -> Updates<'scope, (D, Stamp, Diff)> {
    let step = Step::leave(depth);
    let mut builder = OperatorBuilder::new("LeaveLoop".to_owned(), input.scope());
    let (output, stream) = builder.new_output::<Vec<_>>();
    let mut output = OutputBuilder::<_, CapacityContainerBuilder<_>>::from(output);
    let mut input =
        builder.new_input_connection(input, Pipeline, [(0, Antichain::from_elem(step.clone()))]);
    builder.set_notify_for(0, FrontierInterest::Never);
    builder.build(move |_| {
        move |_| {
            let mut output = output.activate();
            input.for_each(|capability, updates| {
                let outside = |stamp| capability.delayed(&step.apply(stamp), 0);
                let capabilities: CapabilitySet<_> =
                    capability.stamp().iter().map(outside).collect();
                updates.iter_mut().for_each(|(_, stamp, _)| *stamp = step.apply(stamp));
                output.session(&capabilities).give_container(updates);
            });
        }
    });
    stream
}
