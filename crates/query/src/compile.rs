//! From a logical plan to operators.

mod extremes;
mod join;

use std::rc::Rc;

use foldhash::HashMap;
use freshet_expr::{ColumnOrder, Scalar, Volatility};
use freshet_plan::logical::{ApplyKind, LocalId, Relation};
use freshet_repr::{Error, LockWait, Result};

use crate::meter::{Meter, Profile};
use crate::node::Node;
use crate::operator::access::{self, Correlation, Request};
use crate::operator::linear::Steps;
use crate::operator::{
    apply, constant, flat_map, lock, reduce, set, shared, slice, sort, top_k, window,
};
use crate::order::{Wanted, end_of};
use crate::recursion::{mutual, standard};
use crate::runtime::Runtime;

/// A longer slice of sorted rows is taken from a sort, which can go to disk.
const MAX_TOP_ROWS: f64 = 10_000.0;

pub struct Compiler {
    pub runtime: Rc<Runtime>,
    locals: HashMap<LocalId, Node>,
    /// Set within a subquery that runs for each outer row.
    correlation: Option<Correlation>,
    /// Set for `EXPLAIN`.
    pub profile: Option<Profile>,
    /// The position in the profile of the node that is compiled next.
    next_node: usize,
}

fn reads_one_collection(relation: &Relation) -> bool {
    match relation {
        Relation::Map { input, .. }
        | Relation::Filter { input, .. }
        | Relation::Project { input, .. } => reads_one_collection(input),
        other => matches!(other, Relation::Get { .. }),
    }
}

impl Compiler {
    pub fn new(runtime: Rc<Runtime>) -> Compiler {
        Compiler {
            runtime,
            locals: HashMap::default(),
            correlation: None,
            profile: None,
            next_node: 0,
        }
    }

    pub fn bind(&mut self, id: LocalId, node: Node) {
        self.locals.insert(id, node);
    }

    /// 0 unless there is a profile.
    fn count_nodes(&self, relation: &Relation) -> usize {
        let mut count = 0;
        self.profile.iter().for_each(|_| relation.visit(&mut |_| count += 1));
        count
    }

    /// For the operator beneath the steps at the top of `relation`, and for those steps. The next node
    /// is then that operator's first input.
    fn meters_of(&mut self, mut relation: &Relation) -> [Meter; 2] {
        let Some(Profile(nodes)) = &mut self.profile else { return Default::default() };
        let ([own, top], mut is_filtered) = ([Meter::running(), Meter::running()], false);
        loop {
            nodes.resize(nodes.len().max(self.next_node + 1), Default::default());
            let (node, counting) =
                (&mut nodes[self.next_node], if is_filtered { &own } else { &top });
            self.next_node += 1;
            let (Relation::Map { input, .. }
            | Relation::Filter { input, .. }
            | Relation::Project { input, .. }) = relation
            else {
                // A join applies the filter above it as it goes.
                let is_fused = matches!(relation, Relation::Join { .. });
                *node = [own.clone(), if is_fused { &top } else { &own }.clone()];
                return [own, top];
            };
            *node = [Meter::default(), counting.clone()];
            is_filtered |= matches!(relation, Relation::Filter { .. });
            relation = input;
        }
    }

    /// For a part that is compiled in a way of its own, and so has no meters.
    pub fn unmetered<T>(
        &mut self,
        relation: Relation,
        compile: impl FnOnce(&mut Self, Relation) -> T,
    ) -> T {
        let (end, profile) = (self.next_node + self.count_nodes(&relation), self.profile.take());
        let compiled = compile(self, relation);
        (self.next_node, self.profile) = (end, profile);
        compiled
    }

    pub fn compile(&mut self, relation: Relation) -> Result<Node> {
        self.compile_for(relation, &Wanted::default())
    }

    pub fn compile_for(&mut self, relation: Relation, wanted: &Wanted) -> Result<Node> {
        let (end, meters) =
            (self.next_node + self.count_nodes(&relation), self.meters_of(&relation));
        let node = self.compile_metered(relation, wanted, meters);
        self.next_node = end;
        node
    }

    fn compile_metered(
        &mut self,
        relation: Relation,
        wanted: &Wanted,
        meters: [Meter; 2],
    ) -> Result<Node> {
        let runtime = &Rc::clone(&self.runtime);
        let (steps, relation) = Steps::peel(relation);
        let (collection, definition) = match relation {
            Relation::Get { collection, .. } => (collection, None),
            Relation::View { collection, definition } => (collection, Some(*definition)),
            Relation::Join { .. } => {
                let [own, top] = meters;
                return Ok(self.join(relation, steps, wanted, own)?.metered(top));
            }
            Relation::Map { .. } | Relation::Filter { .. } | Relation::Project { .. } => {
                let inner = [meters[0].clone(), Meter::default()];
                let node = self.compile_metered(relation, &steps.wanted_of_input(wanted), inner)?;
                return Ok(steps.over(runtime, node).metered(meters[1].clone()));
            }
            _ => {
                let ([own, top], volatile) =
                    (meters, relation.node_volatility() == Volatility::Volatile);
                let node = self.operator(relation, &steps.wanted_of_input(wanted), &own)?;
                return Ok(steps
                    .over(runtime, node.volatile_if(volatile).metered(own))
                    .metered(top));
            }
        };
        let correlation = self.correlation.clone();
        Ok(access::new(
            runtime,
            Request { collection, definition, correlation, wanted, meters },
            steps,
        ))
    }

    fn operator(&mut self, relation: Relation, wanted: &Wanted, meter: &Meter) -> Result<Node> {
        let runtime = &Rc::clone(&self.runtime);
        Ok(match relation {
            Relation::Get { .. }
            | Relation::View { .. }
            | Relation::Join { .. }
            | Relation::Map { .. }
            | Relation::Filter { .. }
            | Relation::Project { .. } => unreachable!("these are fused with their steps"),
            Relation::Values { rows, arity } => constant::values(runtime, rows, arity),
            Relation::Constant { rows, arity } => constant::rows(runtime, rows, arity),
            Relation::Local { id, .. } => (self.locals.get(&id).cloned())
                .ok_or_else(|| Error::internal("a plan reads a name that it does not bind"))?,
            Relation::Let { id, value, body } => shared::bind(self, id, *value, (*body, wanted))?,
            Relation::LetRec { bindings, limit, body } => {
                mutual::new(self, bindings, limit, *body)?
            }
            Relation::RecursiveUnion { id, base, step, distinct } => {
                standard::new(self, id, *base, *step, distinct)?
            }
            Relation::FlatMap { input, calls, ordinality } => {
                flat_map::new(runtime, self.compile(*input)?, calls, ordinality)
            }
            Relation::Apply {
                left,
                mut right,
                kind: kind @ (ApplyKind::Inner | ApplyKind::Left),
            } => {
                let arity = left.arity();
                let mut own = wanted.of_input(|column| (column < arity).then_some(column));
                own.rows.take_if(|_| own.order.is_empty() != wanted.order.is_empty());
                let left = self.compile_for(*left, &own)?;
                let (correlation, columns) = apply::uncorrelate(&mut right);
                let outer = Rc::clone(&self.correlation.insert(correlation).row);
                let right = self.compile(*right);
                self.correlation = None;
                meter.describe(|| freshet_plan::Method::named("Nested Loop"));
                apply::new(runtime, [left, right?], (outer, columns), kind == ApplyKind::Left)
            }
            Relation::Apply { .. } => return Err(Error::internal("a plan was not decorrelated")),
            Relation::Reduce { input, key, aggregates } => {
                let start = self.next_node;
                let ends = self.extremes(&input, &key, &aggregates)?;
                self.next_node = start;
                let input = ends.map_or_else(|| self.compile(*input), Ok)?;
                reduce::new(runtime, input, (key, aggregates), meter.clone())
            }
            Relation::Distinct { input } => {
                let rows = (input.arity() == 0).then_some(1.0);
                let input = self.compile_for(*input, &Wanted { order: Vec::new(), rows })?;
                // By row it gives each as soon as it is met.
                let is_whole =
                    input.arity > 0 && (wanted.rows.is_none() || !wanted.order.is_empty());
                let key = || (0..input.arity).map(Scalar::Column).collect();
                let batched = input.batched.as_ref().filter(|_| is_whole);
                let batched = batched.and_then(|it| it.reduced(key(), Vec::new(), runtime));
                set::distinct(runtime, input, meter.clone()).or_batched(runtime, batched)
            }
            Relation::Window { input, window } => {
                window::new(runtime, self.compile(*input)?, window, meter.clone())
            }
            Relation::Union { inputs } => {
                let inputs = inputs.into_iter().map(|input| self.compile(input));
                set::union(inputs.collect::<Result<_>>()?)
            }
            Relation::Except { left, right } => {
                set::except(runtime, [self.compile(*left)?, self.compile(*right)?], meter.clone())
            }
            Relation::Intersect { left, right } => set::intersect(
                runtime,
                [self.compile(*left)?, self.compile(*right)?],
                meter.clone(),
            ),
            Relation::TopK { input, group, order_by, slice } if group.is_empty() => {
                let end = end_of(&slice);
                let total = Wanted::total(&order_by, input.arity(), end.or(Some(MAX_TOP_ROWS)));
                let total = Wanted { rows: total.rows.filter(|_| slice.limit.is_some()), ..total };
                let input = self.compile_for(*input, &total)?;
                let is_long = slice.limit.is_none() || end.is_some_and(|end| end > MAX_TOP_ROWS);
                if (input.ordered.is_strict || is_long) && !slice.with_ties {
                    slice::limit(
                        runtime,
                        sort::new(runtime, input, (order_by, total.order), meter.clone()),
                        slice,
                    )
                } else {
                    top_k::new(runtime, input, (group, order_by, slice), total.order, meter.clone())
                }
            }
            Relation::TopK { input, group, order_by, slice } => top_k::new(
                runtime,
                self.compile(*input)?,
                (group, order_by, slice),
                Vec::new(),
                meter.clone(),
            ),
            Relation::Lock { input, marks, group, order_by, slice } => {
                let ascending =
                    |column| ColumnOrder { column, descending: false, nulls_first: false };
                let group = Vec::from_iter(group.into_iter().map(ascending));
                let (sorted_by, rows) =
                    ([&group[..], &order_by].concat(), end_of(&slice).filter(|_| group.is_empty()));
                let skips = marks.iter().any(|mark| mark.wait == LockWait::SkipLocked);
                let rows = rows.map(|rows| if skips { rows + lock::SKIPPED_ROWS } else { rows });
                let wanted = match sorted_by.is_empty() {
                    true => Wanted { order: Vec::new(), rows },
                    false => Wanted::total(&sorted_by, input.arity(), rows),
                };
                // Its rows count as read, and the locks keep them as they are.
                if skips {
                    self.runtime = Rc::new(runtime.over(runtime.source.without_read_set()));
                }
                let input = self.compile_for(*input, &wanted);
                self.runtime = Rc::clone(runtime);
                let input = match sorted_by.is_empty() {
                    true => input?,
                    false => sort::new(runtime, input?, (sorted_by, wanted.order), meter.clone()),
                };
                lock::new(runtime, input, marks, (group, order_by, slice))
            }
            Relation::Sort { input, order_by } => {
                let rows = wanted.rows.filter(|_| wanted.order.is_empty());
                let total = Wanted::total(&order_by, input.arity(), rows);
                sort::new(
                    runtime,
                    self.compile_for(*input, &total)?,
                    (order_by, total.order),
                    meter.clone(),
                )
            }
            Relation::Limit { input, slice } => {
                let wanted = Wanted { order: Vec::new(), rows: end_of(&slice) };
                slice::limit(runtime, self.compile_for(*input, &wanted)?, slice)
            }
        })
    }
}
