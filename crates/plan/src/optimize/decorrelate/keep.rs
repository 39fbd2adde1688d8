//! The subqueries that a one-shot query runs for each outer row, as a search of one relation.
//!
//! As a join, `(SELECT hi FROM band WHERE lo <= e.at ORDER BY lo DESC LIMIT 1)` would pair each outer
//! row with half of `band`, only to keep one pair.

use freshet_expr::{Comparison, Scalar, Volatility};
use freshet_repr::CollectionId;

use super::pull::sides;
use super::{Decorrelator, RESTRICTION_FACTOR, reads_left};
use crate::logical::{ApplyKind, Relation};
use crate::optimize::Executor;
use crate::predicate::conjuncts;

/// A chain of operators over one relation, of which only its filter reads the left row.
struct Chain<'a> {
    collection: CollectionId,
    rows: &'a Relation,
    predicates: &'a [Scalar],
    groups: bool,
    /// Whether a few rows of an index may be enough for it.
    stops_early: bool,
}

fn as_chain(mut relation: &Relation) -> Option<Chain<'_>> {
    let (mut groups, mut stops_early) = (false, false);
    loop {
        match relation {
            Relation::Filter { input, predicates } => {
                if let Relation::Get { collection, .. } = **input {
                    return Some(Chain {
                        collection,
                        rows: input,
                        predicates,
                        groups,
                        stops_early,
                    });
                }
            }
            Relation::Map { .. } | Relation::Project { .. } | Relation::Sort { .. } => {}
            Relation::Limit { .. } | Relation::TopK { .. } => (groups, stops_early) = (true, true),
            Relation::Distinct { input } => (groups, stops_early) = (true, input.arity() == 0),
            Relation::Reduce { aggregates, .. } => {
                let is_extreme =
                    |it: &freshet_expr::Aggregate| matches!(it.function.name(), "min" | "max");
                (groups, stops_early) = (true, aggregates.iter().all(is_extreme));
            }
            _ => return None,
        }
        if relation.any_scalar(reads_left) {
            return None;
        }
        relation = relation.children()[0];
    }
}

impl Decorrelator<'_> {
    pub(super) fn should_keep(&mut self, left: &Relation, right: &Relation) -> bool {
        let is_possible = self.optimizer.executor == Executor::OneShot && self.nesting == 0;
        let Some(chain) = as_chain(right).filter(|chain| is_possible && chain.groups) else {
            return false;
        };
        let terms = Vec::from_iter(chain.predicates.iter().flat_map(conjuncts).filter_map(sides));
        if terms.is_empty() || right.volatility() == Volatility::Volatile {
            return false;
        }
        let is_bound =
            |how| !matches!(how, Comparison::Eq | Comparison::NotEq | Comparison::NotDistinct);
        if terms.iter().any(|(how, ..)| is_bound(*how)) {
            return true;
        }
        let keys = self.optimizer.environment.ordered_keys(chain.collection);
        let is_indexed = |(how, inner, _): &(_, &Scalar, _)| {
            *how == Comparison::Eq && keys.iter().any(|key| key[0] == **inner)
        };
        let factor = RESTRICTION_FACTOR * if chain.stops_early { 1.0 } else { 4.0 };
        terms.iter().any(is_indexed)
            && self.estimated_rows(left) * factor < self.analysis.facts(chain.rows).estimate.rows
    }
}

pub fn apply(left: Relation, mut right: Relation, kind: ApplyKind) -> Relation {
    right.visit_scalars_mut(&mut |scalar, _| {
        if let Scalar::Outer { level, .. } = scalar {
            *level += 1;
        }
    });
    left.apply(right, kind)
}
