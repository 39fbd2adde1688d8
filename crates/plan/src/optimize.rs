//! The optimizer: the rules in [`PASSES`], each run once, in that order.
//!
//! `SELECT a.id FROM a WHERE a.y < 5 AND EXISTS (SELECT FROM c WHERE c.x = a.x)` goes like this:
//!
//! ```text
//! as bound                   after push_filters         after decorrelate and the rest
//!
//! Project (a.id)             Project (a.id)             Project (a.id)
//!   Filter a.y < 5 AND #3      Filter #3                  Semi Join on a.x = c.x
//!     Exists Apply               Exists Apply               Project (a.id, a.x)
//!       Read a                     Filter a.y < 5             Filter a.y < 5
//!       Filter c.x = a.x             Read a                     Read a
//!         Read c                   Filter c.x = a.x         Project (c.x)
//!                                    Read c                   Read c
//! ```
//!
//! A rule keeps the rows of the plan. It may remove an error but never adds one, with one exception
//! that PostgreSQL makes too: each side of an equality that joins two inputs is evaluated on all rows
//! of its input. A rule that chooses by size asks [`crate::facts`], which holds all estimates.

mod as_of_to_ranges;
mod decorrelate;
mod fold_constants;
mod hoist_left_joins;
mod inline_lets;
mod inline_views;
pub(crate) mod order_joins;
pub(crate) mod prune_columns;
mod push_filters;
mod ranks_to_top_k;
mod reduce_outer_joins;
mod semi_to_inner_joins;
mod use_keys;

use freshet_expr::Context;
use freshet_repr::Result;

use crate::Environment;
use crate::check::{Checker, Columns};
use crate::logical::{JoinKind, LocalIds, Relation};

pub(crate) use self::fold_constants::scalar::fold as fold_scalar;

pub(crate) struct Rule {
    pub name: &'static str,
    pub run: fn(&mut Relation, &Optimizer<'_>),
}

/// A rule is a module with a function `run`.
macro_rules! rules {
    ($($module:ident),+ $(,)?) => { &[$(Rule { name: stringify!($module), run: $module::run }),+] };
}

/// Rules that are skipped together when a plan has nothing for them.
struct Pass {
    is_needed: fn(&Relation) -> bool,
    rules: &'static [Rule],
}

const PASSES: &[Pass] = &[
    Pass { is_needed: always, rules: rules![inline_views] },
    // Filters go first, so that a subquery runs only for the rows that pass them.
    Pass {
        is_needed: always,
        rules: rules![
            fold_constants,
            inline_lets,
            reduce_outer_joins,
            push_filters,
            fold_constants
        ],
    },
    Pass {
        is_needed: has_subquery,
        rules: rules![
            as_of_to_ranges,
            decorrelate,
            fold_constants,
            inline_lets,
            reduce_outer_joins,
            push_filters,
            fold_constants,
        ],
    },
    Pass { is_needed: always, rules: rules![ranks_to_top_k, use_keys, fold_constants] },
    Pass { is_needed: has_uneven_join, rules: rules![semi_to_inner_joins, hoist_left_joins] },
    Pass { is_needed: has_join, rules: rules![order_joins] },
    Pass { is_needed: always, rules: rules![prune_columns, inline_lets] },
];

/// For point queries and writes, only folding is worth its time.
const PLAIN_SCAN_PASSES: &[Pass] = &[Pass { is_needed: always, rules: rules![fold_constants] }];

fn always(_: &Relation) -> bool {
    true
}

fn has_subquery(relation: &Relation) -> bool {
    relation.any(&mut |node| matches!(node, Relation::Apply { .. }))
}

fn has_join(relation: &Relation) -> bool {
    relation.any(&mut |node| matches!(node, Relation::Join { .. }))
}

fn has_uneven_join(relation: &Relation) -> bool {
    relation
        .any(&mut |node| matches!(node, Relation::Join { kind, .. } if *kind != JoinKind::Inner))
}

fn is_plain_scan(mut relation: &Relation) -> bool {
    while let Relation::Map { input, .. } | Relation::Project { input, .. } = relation {
        relation = input;
    }
    if let Relation::Filter { input, .. } = relation {
        return matches!(**input, Relation::Get { .. });
    }
    matches!(relation, Relation::Get { .. } | Relation::Values { .. } | Relation::Constant { .. })
}

/// Whether it is a plain scan but for `ORDER BY` and `LIMIT`. That computes no column that it drops.
fn is_page_of_scan(mut relation: &Relation) -> bool {
    if let Relation::Project { input, .. } = relation {
        relation = input;
    }
    let (Relation::Limit { input, .. }
    | Relation::Lock { input, .. }
    | Relation::Sort { input, .. }
    | Relation::TopK { input, .. }) = relation
    else {
        return false;
    };
    let has_map = input.any(&mut |node| matches!(node, Relation::Map { .. }));
    !has_map && (is_plain_scan(input) || is_page_of_scan(input))
}

/// Decorrelates and rewrites a one-shot query. Parameters are already bound. Only immutable calls
/// are folded, under the time zone of `context`.
pub fn optimize(
    mut relation: Relation,
    environment: &dyn Environment,
    context: &dyn Context,
) -> Result<Relation> {
    Optimizer::new(&mut relation, environment, context, Executor::OneShot).run(&mut relation)?;
    Ok(relation)
}

/// As [`optimize`], for any values of its parameters. The checker cannot tell their types.
pub fn optimize_generic(
    mut relation: Relation,
    environment: &dyn Environment,
    context: &dyn Context,
) -> Result<Relation> {
    let optimizer = Optimizer::new(&mut relation, environment, context, Executor::OneShot);
    optimizer.rewrite(&mut relation, &mut Checker::idle(environment))?;
    context.check_interrupt().map(|()| relation)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Executor {
    OneShot,
    Dataflow,
}

/// All that a rule knows besides the plan.
pub(crate) struct Optimizer<'a> {
    pub environment: &'a dyn Environment,
    pub context: &'a dyn Context,
    pub executor: Executor,
    pub ids: LocalIds,
}

impl<'a> Optimizer<'a> {
    /// Renumbers the bindings of `relation`, so that rules can add their own.
    pub fn new(
        relation: &mut Relation,
        environment: &'a dyn Environment,
        context: &'a dyn Context,
        executor: Executor,
    ) -> Optimizer<'a> {
        Optimizer { environment, context, executor, ids: LocalIds::after_renumbering(relation) }
    }

    /// Returns what the checker has found of the plan's columns.
    pub fn run(&self, relation: &mut Relation) -> Result<Columns> {
        let output = self.rewrite(relation, &mut Checker::new(self.environment))?;
        // Rules give up quietly when the statement is cancelled.
        self.context.check_interrupt().map(|()| output)
    }

    /// All passes but the last, after which columns that nothing reads are gone.
    pub fn run_keeping_columns(&self, relation: &mut Relation) -> Result<()> {
        for pass in &PASSES[..PASSES.len() - 1] {
            if (pass.is_needed)(relation) {
                pass.rules.iter().for_each(|rule| (rule.run)(relation, self));
            }
        }
        self.context.check_interrupt()
    }

    fn rewrite(&self, relation: &mut Relation, checker: &mut Checker<'_>) -> Result<Columns> {
        let mut output = checker.bound(relation)?;
        inline_views::for_each_kept(relation, self.environment, &mut |definition| {
            self.rewrite(definition, checker).map(drop)
        })?;
        let is_plain = is_plain_scan(relation)
            || (self.executor == Executor::OneShot && is_page_of_scan(relation));
        for pass in if is_plain { PLAIN_SCAN_PASSES } else { PASSES } {
            if (pass.is_needed)(relation) {
                for rule in pass.rules {
                    (rule.run)(relation, self);
                    checker.after_rule(rule.name, relation, &mut output)?;
                }
            }
        }
        Ok(output)
    }
}
