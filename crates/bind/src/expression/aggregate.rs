//! Calls of aggregates, and of `GROUPING`.

use freshet_expr::{Aggregate, AggregateFunction, Scalar, WindowCall};
use freshet_plan::logical::Relation;
use freshet_repr::{Result, Type, error};
use freshet_syntax::tree::Position;

use crate::expression::call::Call;
use crate::expression::conditional::LATERAL_HINT;
use crate::planner::slot::Slot;
use crate::query::ordering::sort_key;
use crate::typing::Typed;
use crate::{Binder, Clause, refuse};

/// The result has one bit an argument.
const MAX_GROUPING_ARGUMENTS: usize = 31;

fn check_form(call: &Call<'_>, function: &AggregateFunction, arguments: usize) -> Result<()> {
    let (name, position) = (&call.name, call.position);
    match (function.is_ordered_set(), !call.within_group.is_empty()) {
        (true, false) => fail!(
            position,
            WRONG_OBJECT_TYPE,
            "WITHIN GROUP is required for ordered-set aggregate {name}"
        ),
        (false, true) => fail!(
            position,
            WRONG_OBJECT_TYPE,
            "{name} is not an ordered-set aggregate, so it cannot have WITHIN GROUP"
        ),
        (true, true) if call.over.is_some() => {
            fail!(
                position,
                FEATURE_NOT_SUPPORTED,
                "OVER is not supported for ordered-set aggregate {name}"
            )
        }

        (true, true) if call.distinct => {
            fail!(position, SYNTAX_ERROR, "cannot use DISTINCT with WITHIN GROUP")
        }
        (true, true) if !call.order_by.is_empty() => {
            fail!(position, SYNTAX_ERROR, "cannot use multiple ORDER BY clauses with WITHIN GROUP")
        }
        _ if arguments == 0 && !call.is_star => fail!(
            position,
            WRONG_OBJECT_TYPE,
            "{name}(*) must be used to call a parameterless aggregate function"
        ),
        _ => Ok(()),
    }
}

impl Binder<'_> {
    /// `uses` says how many column uses each query had before the arguments were bound.
    pub(crate) fn aggregate(
        &mut self,
        call: &Call<'_>,
        function: AggregateFunction,
        arguments: Vec<Typed>,
        uses: &[usize],
    ) -> Result<Scalar> {
        let position = call.position;
        check_form(call, &function, arguments.len())?;
        let inputs = arguments.iter().map(|argument| argument.scalar.clone()).collect();
        let mut bound = Aggregate { distinct: call.distinct, ..Aggregate::new(function, inputs) };
        if call.distinct {
            arguments.iter().try_for_each(|argument| argument.check_comparable(false))?;
        }
        let direct = arguments.len() - call.within_group.len();
        for (column, key) in (direct..).zip(call.within_group) {
            bound
                .order_by
                .push(sort_key(&mut self.typing(), arguments[column].clone(), key)?.at(column));
        }
        self.order_inputs(&mut bound, call)?;
        if let Some(filter) = call.filter {
            let filter =
                self.in_clause(Clause::Filter, |binder| binder.condition(filter, "FILTER"))?;
            bound.filter = Some(filter);
        }
        if call.over.is_some() {
            return self.window_call(call, WindowCall::Aggregate(bound));
        }
        if self.planner.slots.any(bound.scalars(), Slot::is_set) {
            let error = error!(
                FEATURE_NOT_SUPPORTED,
                "aggregate function calls cannot contain set-returning function calls"
            );
            return Err(position.mark(error.with_hint(LATERAL_HINT)));
        }
        if self.planner.slots.any(bound.scalars(), Slot::is_window) {
            fail!(
                position,
                GROUPING_ERROR,
                "aggregate function calls cannot contain window function calls"
            );
        }
        let level =
            self.owning_level(bound.scalars().collect(), "aggregate functions", position)?;
        let direct = if call.within_group.is_empty() { 0 } else { direct };
        // Direct arguments are read once a group, so they count as used outside the aggregate.
        let kept: Vec<_> = bound.inputs[..direct].iter().flat_map(Scalar::support).collect();
        let used = self.scopes.levels[level].uses.split_off(uses[level]);
        self.scopes.levels[level]
            .uses
            .extend(used.into_iter().filter(|(slot, _)| kept.contains(slot)));
        Ok(self.planner.slots.add(Slot::Aggregate { level, call: bound, direct }))
    }

    /// Binds the `ORDER BY` among the arguments.
    fn order_inputs(&mut self, bound: &mut Aggregate, call: &Call<'_>) -> Result<()> {
        for key in call.order_by {
            let value = self.expr(&key.value)?;
            let position = value.position;
            let key = sort_key(&mut self.typing(), value, key)?;
            let column = match bound.inputs.iter().position(|input| *input == key.value) {
                Some(column) => column,
                None if call.distinct => fail!(
                    position,
                    INVALID_COLUMN_REFERENCE,
                    "in an aggregate with DISTINCT, ORDER BY expressions must appear in argument list"
                ),
                None => {
                    bound.inputs.push(key.value.clone());
                    bound.inputs.len() - 1
                }
            };
            bound.order_by.push(key.at(column));
        }
        Ok(())
    }

    /// The query that an aggregate over `scalars` belongs to: the nearest whose columns it reads.
    fn owning_level(
        &mut self,
        scalars: Vec<&Scalar>,
        what: &str,
        position: Position,
    ) -> Result<usize> {
        let read = self.planner.slots.reachable(scalars, |_, slot| slot.is_on_demand());
        let depth = self.scopes.depth();
        let level = read.iter().filter_map(|(_, slot)| slot.level()).max().unwrap_or(depth);
        let is_own = |slot: &Slot| slot.is_aggregate() && slot.level() == Some(level);
        if read.iter().any(|(_, slot)| is_own(slot)) {
            fail!(position, GROUPING_ERROR, "aggregate function calls cannot be nested");
        }
        let clause = self.scopes.levels[level].clause;
        if !clause.allows_aggregates() {
            fail!(position, GROUPING_ERROR, "{what} are not allowed in {}", clause.name());
        }
        // The call moves out to its query, where the `WITH` items in between are out of scope.
        let reads_cte = |slot: &Slot| matches!(slot, Slot::Subquery { relation, .. } if relation.any(&mut |node| matches!(node, Relation::Local { .. })));
        let moves_cte = level < depth && read.iter().any(|(_, slot)| reads_cte(slot));
        refuse(moves_cte, "a WITH query inside an aggregate of an outer query")?;
        Ok(level)
    }

    pub(crate) fn grouping_call(
        &mut self,
        values: Vec<Typed>,
        position: Position,
    ) -> Result<Typed> {
        if values.len() > MAX_GROUPING_ARGUMENTS {
            fail!(position, TOO_MANY_ARGUMENTS, "GROUPING must have fewer than 32 arguments");
        }
        let arguments: Vec<_> = values.into_iter().map(|value| value.scalar).collect();
        let level =
            self.owning_level(arguments.iter().collect(), "grouping operations", position)?;
        Ok(Typed::new(
            self.planner.slots.add(Slot::Grouping { level, arguments }),
            Type::Int4,
            position,
        ))
    }
}
