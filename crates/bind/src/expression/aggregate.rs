//! Calls of aggregates, and of `GROUPING`.

use crate::expression::collation::needs_bytes;
use freshet_expr::{Aggregate, AggregateFunction, Scalar, WindowCall};
use freshet_expr::{Collating, ColumnOrder, Maintenance};
use freshet_expr::{Routine, resolve_function};
use freshet_plan::logical::Relation;
use freshet_repr::{Result, Type, error};
use freshet_syntax::tree::{self, Position, SortBy};

use super::conditional::misplaced_set;
use crate::expression::call::Call;
use crate::planner::slot::Slot;
use crate::query::ordering::sort_key;
use crate::typing::Typed;
use crate::{Binder, Clause, refuse};

/// The result has one bit an argument.
const MAX_GROUPING_ARGUMENTS: usize = 31;

fn check_form(call: &Call<'_>, function: &AggregateFunction, arguments: usize) -> Result<()> {
    let (name, tree::Call { is_star, distinct, order_by, within_group, over, .. }) =
        (&call.name, call.written);
    let error = match (function.is_ordered_set(), !within_group.is_empty()) {
        (true, false) => {
            error!(WRONG_OBJECT_TYPE, "WITHIN GROUP is required for ordered-set aggregate {name}")
        }
        (false, true) => error!(
            WRONG_OBJECT_TYPE,
            "{name} is not an ordered-set aggregate, so it cannot have WITHIN GROUP"
        ),
        (true, true) if over.is_some() => {
            error!(FEATURE_NOT_SUPPORTED, "OVER is not supported for ordered-set aggregate {name}")
        }
        (true, true) if *distinct => error!(SYNTAX_ERROR, "cannot use DISTINCT with WITHIN GROUP"),
        (true, true) if !order_by.is_empty() => {
            error!(SYNTAX_ERROR, "cannot use multiple ORDER BY clauses with WITHIN GROUP")
        }
        _ if arguments == 0 && !is_star => error!(
            WRONG_OBJECT_TYPE,
            "{name}(*) must be used to call a parameterless aggregate function"
        ),
        _ => return Ok(()),
    };
    Err(call.position.mark(error))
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
        let (name, is_users) = (function.name(), !call.routines.is_empty());
        let [value] = &arguments[..] else {
            return self.plain_aggregate(call, function, arguments, uses);
        };
        if matches!(name, "min" | "max")
            && !is_users
            && let Some(collating) = self.names.order_of(value)?
        {
            let (ty, pair) = (
                value.ty.clone(),
                Typed::new(
                    collating.pair(value.scalar.clone()),
                    Type::any_record(),
                    value.position,
                ),
            );
            let function = if name == "min" {
                AggregateFunction::least()
            } else {
                AggregateFunction::greatest()
            };
            return Ok(Collating::value(
                self.plain_aggregate(call, function, vec![pair], uses)?,
                &ty,
            ));
        }
        if name == "count" && call.written.distinct && self.names.equality_of(value)?.is_some() {
            let key = Typed::new(self.names.equality_key(value)?, Type::Bytea, value.position);
            if let Routine::Aggregate(function) = resolve_function(name, &[Type::Bytea])?.routine {
                return self.plain_aggregate(call, function, vec![key], uses);
            }
        }
        self.plain_aggregate(call, function, arguments, uses)
    }

    fn plain_aggregate(
        &mut self,
        call: &Call<'_>,
        function: AggregateFunction,
        arguments: Vec<Typed>,
        uses: &[usize],
    ) -> Result<Scalar> {
        let (position, tree::Call { distinct, within_group, filter, over, .. }) =
            (call.position, call.written);
        check_form(call, &function, arguments.len())?;
        let inputs = arguments.iter().map(|argument| argument.scalar.clone()).collect();
        let mut bound = Aggregate { distinct: *distinct, ..Aggregate::new(function, inputs) };
        if *distinct {
            for argument in &arguments {
                argument.check_comparable(false)?;
                if self.names.equality_of(argument)?.is_some() {
                    return Err(needs_bytes("DISTINCT in this aggregate"));
                }
            }
        }
        let direct = arguments.len() - within_group.len();
        for (column, key) in (direct..).zip(within_group) {
            let key = sort_key(&mut self.typing(), arguments[column].clone(), key)?;

            // Which of equally frequent values `mode` gives is open.
            let is_open = bound.function.name() == "mode"
                && self.names.equality_of(&arguments[column])?.is_none();
            refuse(
                key.value.as_collated().is_some() && !is_open,
                "an ordered-set aggregate under a linguistic collation",
            )?;
            bound.order_by.push(key.at(column));
        }
        self.order_inputs(&mut bound, &call.written.order_by)?;
        // PostgreSQL sorts the values to find the distinct ones, and that order shows.
        if *distinct
            && bound.order_by.is_empty()
            && bound.function.maintenance() == Maintenance::Collect
            && let Some(first) = arguments.first()
            && let Some(collating) = self.names.order_of(first)?
        {
            bound.order_by.push(ColumnOrder {
                column: bound.inputs.len(),
                descending: false,
                nulls_first: false,
            });
            bound.inputs.push(collating.key(first.scalar.clone()));
        }
        bound.filter =
            filter.as_ref().map(|it| self.clause_condition(it, Clause::Filter)).transpose()?;
        if over.is_some() {
            return self.window_call(call, WindowCall::Aggregate(bound));
        }
        if self.planner.slots.any(bound.scalars(), Slot::is_set) {
            let message = "aggregate function calls cannot contain set-returning function calls";
            return Err(misplaced_set(position, message.to_owned()));
        } else if self.planner.slots.any(bound.scalars(), Slot::is_window) {
            fail!(
                position,
                GROUPING_ERROR,
                "aggregate function calls cannot contain window function calls"
            );
        }
        let level =
            self.owning_level(bound.scalars().collect(), "aggregate functions", position)?;
        let direct = if within_group.is_empty() { 0 } else { direct };
        // Direct arguments are read once a group, so they count as used outside the aggregate.
        let kept: Vec<_> = bound.inputs[..direct].iter().flat_map(Scalar::support).collect();
        let all = &mut self.scopes.levels[level].uses;
        all.extract_if(uses[level].., |(slot, _)| !kept.contains(slot)).for_each(drop);
        Ok(self.planner.slots.add(Slot::Aggregate { level, call: bound, direct }))
    }

    /// Binds the `ORDER BY` among the arguments.
    fn order_inputs(&mut self, bound: &mut Aggregate, keys: &[SortBy]) -> Result<()> {
        for key in keys {
            let value = self.expr(&key.value)?;
            let position = value.position;
            let key = sort_key(&mut self.typing(), value, key)?;
            let column = match bound.inputs.iter().position(|input| *input == key.value) {
                Some(column) => column,

                None if bound.distinct && !bound.inputs.contains(key.value.uncollated()) => fail!(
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
        let levels = read.iter().filter_map(|(_, slot)| slot.level());
        let level = levels.max().filter(|it| *it >= self.scopes.floor).unwrap_or(depth);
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
        let slot = self.planner.slots.add(Slot::Grouping { level, arguments });
        Ok(Typed::new(slot, Type::Int4, position))
    }
}
