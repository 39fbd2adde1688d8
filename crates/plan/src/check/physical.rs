//! Checking a physical plan. It states few arities, so the columns of an empty constant, of a
//! failure and of what lies above them are `None`, up to the next operator that states them.

use freshet_expr::{Aggregate, Comparison, Maintenance, Mfp};
use freshet_repr::Type;

use super::columns::{ColumnType, Columns};
use super::{Checked, Checker, Scope, require};
use crate::physical::{JoinKey, Plan, TimeBound};

impl Checker<'_> {
    pub(super) fn closed_plan(&mut self, plan: &Plan) -> Checked<Option<Columns>> {
        Scope::closed(|scope| self.plan(plan, scope))
    }

    fn plan(&mut self, plan: &Plan, scope: &mut Scope) -> Checked<Option<Columns>> {
        match plan {
            Plan::Constant(rows) => {
                require!(rows.iter().all(|(_, count)| *count > 0), "a constant retracts a row");
                Columns::of_rows(rows.iter().map(|(row, _)| row))
            }
            Plan::Fail(_) => Ok(None),
            Plan::Get(collection) => self.collection(*collection),
            Plan::View { collection, definition } => {
                if let Some(known) = self.views.get(collection) {
                    return Ok(known.clone());
                }
                let columns = self.closed_plan(definition)?;
                self.views.insert(*collection, columns.clone());
                Ok(columns)
            }
            Plan::Local(id) => scope.local(*id),
            Plan::Let { id, value, body } => {
                let value = self.plan(value, scope)?;
                scope.bind(*id, value)?;
                self.plan(body, scope).inspect(|_| scope.unbind(*id))
            }
            Plan::LetRec { bindings, limit: _, body } => {
                bindings.iter().try_for_each(|(id, _)| scope.bind_recursive(*id))?;
                for (id, value) in bindings {
                    let value = self.plan(value, scope)?;
                    scope.define_recursive(*id, value);
                }
                let body = self.plan(body, scope);
                bindings.iter().for_each(|(id, _)| scope.unbind(*id));
                body
            }
            Plan::Mfp { input, mfp } | Plan::Clocked { input, mfp } => {
                let input = self.plan(input, scope)?;
                scope.mfp(input, mfp).map(Some)
            }
            Plan::Temporal { input, bounds } => self.over(input, scope, |scope, input| {
                bounds.iter().try_for_each(|bound| scope.time_bound(bound, &input)).map(|()| input)
            }),
            Plan::FlatMap { input, calls, ordinality } => {
                self.over(input, scope, |scope, input| scope.flat_map(input, calls, *ordinality))
            }
            Plan::Join { left, right, keys, then }
            | Plan::RangeJoin { left, right, keys, then, .. }
            | Plan::Lookup { left, right, keys, then, .. } => {
                let sides = self.plan(left, scope)?.zip(self.plan(right, scope)?);
                let pair = sides.map(|(left, right)| scope.join(left, &right, keys)).transpose()?;
                scope.mfp(pair, then).map(Some)
            }
            Plan::Reduce { input, key, aggregates, by } => {
                aggregates.iter().try_for_each(|aggregate| check_maintenance(aggregate, *by))?;
                self.over(input, scope, |scope, input| scope.reduce(&input, key, aggregates))
            }
            Plan::Distinct(input) => self.over(input, scope, |_, input| input.compared()),
            Plan::TopK { input, group, order_by, slice } => {
                self.over(input, scope, |scope, input| scope.top_k(input, group, order_by, slice))
            }
            Plan::Window { input, window } => {
                self.over(input, scope, |scope, input| scope.window(input, window))
            }
            Plan::Union(inputs) => self.union(inputs.iter().map(without_negation), scope),
            Plan::Negate(_) => Err("a negation is not an input of a union".into()),
            Plan::Except { left, right } | Plan::Intersect { left, right } => {
                self.union([&**left, right], scope)?.map(Columns::compared).transpose()
            }
        }
    }

    fn over(
        &mut self,
        input: &Plan,
        scope: &mut Scope,
        operator: impl FnOnce(&Scope, Columns) -> Checked<Columns>,
    ) -> Checked<Option<Columns>> {
        self.plan(input, scope)?.map(|input| operator(scope, input)).transpose()
    }

    fn union<'p>(
        &mut self,
        inputs: impl IntoIterator<Item = &'p Plan>,
        scope: &mut Scope,
    ) -> Checked<Option<Columns>> {
        inputs.into_iter().try_fold(None, |all: Option<Columns>, input| {
            match (all, self.plan(input, scope)?) {
                (Some(all), Some(input)) => all.union(&input).map(Some),
                (all, input) => Ok(all.or(input)),
            }
        })
    }
}

impl Scope {
    fn mfp(&self, input: Option<Columns>, mfp: &Mfp) -> Checked<Columns> {
        let input = Columns::stated(input, mfp.input_arity, "the input of a pass")?;
        let mapped = self.map(input, &mfp.maps)?;
        self.conditions(mfp.filters(), &mapped)?;
        mapped.project(&mfp.projection)
    }

    fn join(&self, left: Columns, right: &Columns, keys: &[JoinKey]) -> Checked<Columns> {
        for key in keys {
            self.alike([&key.right], self.scalar(&key.left, &left)?, right, "a join's key")?;
        }
        Ok(left.beside(right))
    }

    fn time_bound(&self, bound: &TimeBound, input: &Columns) -> Checked<()> {
        require!(bound.comparison != Comparison::NotEq, "now() is compared by <>");
        let instant = ColumnType::of(&Type::TimestampTz);
        self.alike([&bound.value], instant, input, "a bound on now()").map(drop)
    }
}

fn without_negation(plan: &Plan) -> &Plan {
    if let Plan::Negate(input) = plan { input } else { plan }
}

fn check_maintenance(aggregate: &Aggregate, by: Maintenance) -> Checked<()> {
    let fits = match by {
        Maintenance::Accumulate | Maintenance::Select => {
            aggregate.function.maintenance() == by && !aggregate.distinct
        }
        Maintenance::Collect => true,
    };
    require!(fits, "{} cannot be maintained by {by:?}", aggregate.function.name());
    Ok(())
}
