//! The optimizer: a fixed sequence of rules.
//!
//! A rule may remove an error but never adds one, with one exception that PostgreSQL makes too:
//! each side of an equality that joins two inputs is evaluated on all rows of its input.

mod fold_relations;
pub(crate) mod fold_scalars;
mod hoist_left_joins;
mod inline_lets;
mod inline_views;
mod join_order;
mod outer_joins;
pub(crate) mod prune;
mod pushdown;
mod rank_filter;
mod semi_joins;
mod transfer;
mod use_keys;

use freshet_expr::Context;
use freshet_repr::Result;

use crate::Environment;
use crate::decorrelate::decorrelate;
use crate::logical::{LocalIds, Relation};

/// Decorrelates and rewrites a one-shot query. Parameters are already bound. Only immutable calls
/// are folded, under the time zone of `context`.
pub fn optimize(
    relation: Relation,
    environment: &dyn Environment,
    context: &dyn Context,
) -> Result<Relation> {
    Optimizer { environment, context, executor: Executor::OneShot }.run(relation).map(|done| done.0)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Executor {
    OneShot,
    Dataflow,
}

#[derive(Clone, Copy)]
pub(crate) struct Optimizer<'a> {
    pub environment: &'a dyn Environment,
    pub context: &'a dyn Context,
    pub executor: Executor,
}

impl Optimizer<'_> {
    pub fn run(self, mut relation: Relation) -> Result<(Relation, LocalIds)> {
        let mut ids = LocalIds::after_renumbering(&mut relation);
        self.rewrite(&mut relation, &mut ids);
        // Rules give up quietly when the statement is cancelled.
        self.context.check_interrupt()?;
        Ok((relation, ids))
    }

    fn rewrite(self, relation: &mut Relation, ids: &mut LocalIds) {
        let Optimizer { environment, context, .. } = self;
        if is_plain_scan(relation) {
            return fold_relations::run(relation, context);
        }
        inline_views::run(relation, environment, &mut |definition| self.rewrite(definition, ids));
        // Filters go first, so that a subquery runs only for the rows that pass them.
        self.place_filters(relation);
        if relation.any(&mut |node| matches!(node, Relation::Apply { .. })) {
            *relation = decorrelate(relation.take(), self, ids);
            self.place_filters(relation);
        }
        rank_filter::run(relation);
        use_keys::run(relation, environment);
        fold_relations::run(relation, context);
        if relation.any(&mut |node| matches!(node, Relation::Join { .. })) {
            semi_joins::run(relation, self);
            hoist_left_joins::run(relation, environment);
            *relation = join_order::run(relation.take(), self);
        }
        *relation = prune::run(relation.take(), environment);
        inline_lets::run(relation);
    }

    fn place_filters(self, relation: &mut Relation) {
        fold_relations::run(relation, self.context);
        inline_lets::run(relation);
        outer_joins::run(relation);
        *relation = pushdown::push(relation.take(), Vec::new());
        fold_relations::run(relation, self.context);
    }
}

/// The shape of point queries and writes, for which only folding is worth its time.
fn is_plain_scan(relation: &Relation) -> bool {
    match relation {
        Relation::Map { input, .. } | Relation::Project { input, .. } => is_plain_scan(input),
        Relation::Filter { input, .. } => matches!(**input, Relation::Get { .. }),
        Relation::Get { .. } | Relation::Values { .. } | Relation::Constant { .. } => true,
        _ => false,
    }
}
