//! From a logical plan to the physical plan of a dataflow, which has fewer and simpler operators.
//!
//! A dataflow has only inner joins, for example. So `a LEFT JOIN b ON a.x = b.id` becomes the pairs,
//! and the rows of `a` less those that are in a pair:
//!
//! ```text
//! With pairs
//!   Join on a.x = b.id
//!     Read a
//!     Read b
//! Union All
//!   Read pairs
//!   Map NULL, NULL, NULL
//!     Union All
//!       Read a
//!       Negate
//!         Project (the columns of a)
//!           Read pairs
//! ```

mod clock;
mod delta_join;
mod join;
mod long_text;
mod range_join;
mod recursion;
mod reduce;
mod reliance;
mod temporal;
#[cfg(test)]
mod tests;
mod window;

use std::collections::BTreeMap;

use freshet_expr::{Context, Mfp, Scalar};
use freshet_repr::{Arena, Error, Result, Row, TimeZone};

use crate::Environment;
use crate::check::Checker;
use crate::facts::Analysis;
use crate::logical::{LocalId, LocalIds, Relation};
use crate::optimize::{Executor, Optimizer};
use crate::order::limit_as_top_k;
use crate::physical::{PinnedPlan, Plan};

/// Optimizes a bound query and turns it into the plan of a dataflow. Refuses what cannot be
/// maintained.
pub fn lower(
    relation: Relation,
    environment: &dyn Environment,
    context: &dyn Context,
) -> Result<PinnedPlan> {
    let plan = lower_view(relation, environment, context)?;
    plan.check_all_stored().map(|()| plan)
}

/// As [`lower`], for a materialized view, whose readers can compute some of its columns.
pub fn lower_view(
    mut relation: Relation,
    environment: &dyn Environment,
    context: &dyn Context,
) -> Result<PinnedPlan> {
    let context = &Pinning(context);
    relation.remove_locks();
    relation.visit_scalars_mut(&mut |scalar, _| scalar.spell_with_now());
    clock::check_calls(&relation)?;
    let relies_on = reliance::of(&relation, environment);
    let optimizer = Optimizer::new(&mut relation, environment, context, Executor::Dataflow);
    optimizer.run(&mut relation)?;
    recursion::stop_at_limits(&mut relation, &optimizer.ids);
    let on_read = clock::defer_flowing_columns(&mut relation, environment, context.time_zone())?;
    let output = Checker::new(environment).bound(&relation)?;
    let mut lowering =
        Lowering { analysis: Analysis::new(environment), context, ids: optimizer.ids, loops: 0 };
    let mut root = lowering.lower(relation)?.plan;
    clock::separate_passes(&mut root);
    Checker::new(environment).after_lowering(&root, output)?;
    let time_zone = context.time_zone().name().to_owned();
    Ok(PinnedPlan { root, time_zone, relies_on, parts: Vec::new(), on_read })
}

/// Of the session's settings a plan keeps the time zone alone, so its constants depend on no other.
struct Pinning<'a>(&'a dyn Context);

impl Context for Pinning<'_> {
    fn time_zone(&self) -> &TimeZone {
        self.0.time_zone()
    }

    fn check_interrupt(&self) -> Result<()> {
        self.0.check_interrupt()
    }
}

struct Lowering<'a> {
    analysis: Analysis<'a>,
    context: &'a dyn Context,
    ids: LocalIds,
    /// Around what is being lowered.
    loops: usize,
}

/// A plan and its number of columns.
#[derive(Clone)]
struct Rows {
    plan: Plan,
    arity: usize,
}

impl Rows {
    fn unit() -> Rows {
        Rows { plan: Plan::Constant(vec![(Row::default(), 1)]), arity: 0 }
    }

    /// Adds steps to the pass on top, or starts one.
    fn then(mut self, steps: impl FnOnce(Mfp) -> Mfp) -> Rows {
        match self.plan {
            Plan::Let { id, value, body } => {
                let body = Rows { plan: *body, arity: self.arity }.then(steps);
                body.wrap(|body| Plan::Let { id, value, body })
            }
            Plan::Join { ref mut then, .. } | Plan::RangeJoin { ref mut then, .. } => {
                *then = steps(std::mem::replace(then, Mfp::identity(0)));
                Rows { arity: then.output_arity(), plan: self.plan }
            }
            Plan::Mfp { input, mfp } => Rows::pass(input, steps(mfp)),
            plan => Rows::pass(Box::new(plan), steps(Mfp::identity(self.arity))),
        }
    }

    fn pass(input: Box<Plan>, mfp: Mfp) -> Rows {
        let arity = mfp.output_arity();
        Rows { plan: if mfp.is_identity() { *input } else { Plan::Mfp { input, mfp } }, arity }
    }

    fn project(self, columns: impl IntoIterator<Item = usize>) -> Rows {
        self.then(|mfp| mfp.project(columns))
    }

    fn select(self, scalars: Vec<Scalar>) -> Rows {
        let columns = self.arity..self.arity + scalars.len();
        self.then(|mfp| mfp.map(scalars).project(columns))
    }

    /// Puts an operator on top that keeps the columns.
    fn wrap(self, operator: impl FnOnce(Box<Plan>) -> Plan) -> Rows {
        Rows { plan: operator(Box::new(self.plan)), arity: self.arity }
    }

    fn distinct(self) -> Rows {
        if matches!(self.plan, Plan::Distinct(_)) { self } else { self.wrap(Plan::Distinct) }
    }

    fn union(self, other: Rows) -> Rows {
        let inputs = |plan| if let Plan::Union(inputs) = plan { inputs } else { vec![plan] };
        let mut all = inputs(self.plan);
        all.extend(inputs(other.plan));
        Rows { plan: Plan::Union(all), arity: self.arity }
    }

    /// Takes away `some`, all of which are among these rows.
    fn without(self, some: Rows) -> Rows {
        self.union(some.wrap(Plan::Negate))
    }
}

/// The plans that an operator reads more than once.
#[derive(Default)]
struct Shared(Vec<(LocalId, Plan)>);

impl Shared {
    /// Returns a plan that is free to copy.
    fn add(&mut self, rows: Rows, ids: &LocalIds) -> Rows {
        if matches!(rows.plan, Plan::Get(_) | Plan::Local(_)) {
            return rows;
        }
        let id = ids.fresh();
        self.0.push((id, rows.plan));
        Rows { plan: Plan::Local(id), arity: rows.arity }
    }

    fn around(self, body: Rows) -> Rows {
        self.0.into_iter().rfold(body, |body, (id, value)| {
            body.wrap(|body| Plan::Let { id, value: Box::new(value), body })
        })
    }
}

impl Lowering<'_> {
    fn boxed(&mut self, relation: Relation) -> Result<Box<Plan>> {
        Ok(Box::new(self.lower(relation)?.plan))
    }

    fn lower(&mut self, mut relation: Relation) -> Result<Rows> {
        if self.loops == 0 {
            long_text::abbreviate(&mut relation, self.analysis.environment, &self.ids);
        }
        let arity = relation.arity();
        let plan = match relation {
            Relation::Values { rows, .. } => self.values(&rows)?,
            Relation::Constant { rows, .. } => constant(rows),
            Relation::Get { collection, .. } => Plan::Get(collection),
            Relation::View { collection, definition } => {
                Plan::View { collection, definition: self.boxed(*definition)? }
            }
            Relation::Local { id, .. } => Plan::Local(id),
            Relation::Let { id, value, body } => {
                self.analysis.bind(id, &value);
                Plan::Let { id, value: self.boxed(*value)?, body: self.boxed(*body)? }
            }
            Relation::LetRec { bindings, limit, body } => {
                self.loops += 1;
                let bindings =
                    bindings.into_iter().map(|(id, value)| Ok((id, self.lower(value)?.plan)));
                let bindings = bindings.collect::<Result<_>>()?;
                self.loops -= 1;
                Plan::LetRec { bindings, limit, body: self.boxed(*body)? }
            }
            Relation::RecursiveUnion { id, base, step, distinct } => {
                let rounds = recursion::as_rounds(id, *base, *step, distinct, &self.ids);
                return self.lower(rounds);
            }
            Relation::Map { input, scalars } => {
                return Ok(self.lower(*input)?.then(|mfp| mfp.map(scalars)));
            }
            Relation::Filter { input, predicates } => {
                let input = self.lower(*input)?;
                return Ok(self.filter(input, predicates));
            }
            Relation::Project { input, columns } => {
                return Ok(self.lower(*input)?.project(columns));
            }
            Relation::FlatMap { input, calls, ordinality } => {
                Plan::FlatMap { input: self.boxed(*input)?, calls, ordinality }
            }
            Relation::Join { .. } if let Some(join) = self.plan_delta_join(&relation) => {
                return self.delta_join(join);
            }
            Relation::Join { left, right, kind, on } => return self.join(*left, *right, kind, on),
            Relation::Apply { .. } => {
                return Err(Error::internal("a subquery is still correlated"));
            }
            Relation::Reduce { input, key, aggregates } => {
                return self.reduce(*input, key, aggregates);
            }
            Relation::Distinct { input } => return Ok(self.lower(*input)?.distinct()),
            Relation::Window { input, window } => return self.window(*input, window),
            Relation::Union { inputs } => {
                let inputs = inputs.into_iter().map(|input| Ok(self.lower(input)?.plan));
                Plan::Union(inputs.collect::<Result<_>>()?)
            }
            Relation::Except { left, right } => {
                Plan::Except { left: self.boxed(*left)?, right: self.boxed(*right)? }
            }
            Relation::Intersect { left, right } => {
                Plan::Intersect { left: self.boxed(*left)?, right: self.boxed(*right)? }
            }
            Relation::TopK { input, group, order_by, slice } => {
                Plan::TopK { input: self.boxed(*input)?, group, order_by, slice }
            }
            Relation::Sort { input, .. } => return self.lower(*input),
            Relation::Lock { .. } => return Err(Error::internal("a maintained plan locks rows")),
            Relation::Limit { input, slice } => return self.lower(limit_as_top_k(*input, slice)),
        };
        Ok(Rows { plan, arity })
    }

    fn values(&self, rows: &[Vec<Scalar>]) -> Result<Plan> {
        let evaluate = |row: &Vec<Scalar>| {
            let arena = Arena::new();
            let datums = row.iter().map(|scalar| scalar.eval(&[], &arena, self.context));
            Ok(Row::pack(datums.collect::<Result<Vec<_>>>()?))
        };
        let plan =
            rows.iter().map(evaluate).collect::<Result<_>>().map_or_else(Plan::Fail, constant);
        self.context.check_interrupt()?;
        Ok(plan)
    }
}

fn constant(rows: Vec<Row>) -> Plan {
    let mut counts = BTreeMap::new();
    rows.into_iter().for_each(|row| *counts.entry(row).or_default() += 1);
    Plan::Constant(counts.into_iter().collect())
}
