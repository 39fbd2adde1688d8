//! Every kind of join, from inner equi-joins and differences.

use std::collections::BTreeSet;

use freshet_expr::{Mfp, Scalar};
use freshet_repr::Result;

use super::{Lowering, Rows, Shared};
use crate::logical::{JoinKind, Relation, nulls};
use crate::physical::{JoinKey, Plan};
use crate::predicate::{as_join_key, columns, permuted, reads_only, visit_spelled};

#[derive(Clone, Default)]
pub struct Condition {
    pub keys: Vec<JoinKey>,
    /// Reads the left columns followed by the right ones.
    pub residual: Vec<Scalar>,
    /// Whether the keys leave many rows on both sides, so that trying all their pairs may be too slow.
    pub is_wide: bool,
}

impl Condition {
    pub fn new(on: Vec<Scalar>, left_arity: usize) -> Condition {
        let mut condition = Condition { is_wide: true, ..Condition::default() };
        for term in on {
            match as_join_key(&term, left_arity).filter(|_| !term.reads_clock()) {
                Some(key) => condition.keys.push(key),
                None => condition.residual.push(term),
            }
        }
        // One order for one set of keys lets joins share an arrangement.
        condition.keys.sort_by(|a, b| (&a.left, &a.right).cmp(&(&b.left, &b.right)));
        condition
    }

    fn flipped(&self, left_arity: usize, right_arity: usize) -> Condition {
        let flip =
            |key: &JoinKey| JoinKey { left: key.right.clone(), right: key.left.clone(), ..*key };
        let place = |at| if at < left_arity { at + right_arity } else { at - left_arity };
        Condition {
            keys: self.keys.iter().map(flip).collect(),
            residual: self.residual.iter().map(|term| permuted(term.clone(), place)).collect(),
            is_wide: self.is_wide,
        }
    }

    fn side(&self, of: fn(&JoinKey) -> &Scalar) -> Vec<Scalar> {
        self.keys.iter().map(of).cloned().collect()
    }
}

/// How to find the left rows that have a match.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Matching {
    /// A left row is in one pair at most.
    OnePair,
    /// The keys of the right rows decide.
    RightKeys,
    /// Only the pairs tell, and there may be several.
    Pairs,
}

impl Matching {
    fn of(condition: &Condition, left_arity: usize, is_right_unique: bool) -> Matching {
        if is_right_unique {
            Matching::OnePair
        } else if condition.residual.iter().all(|term| reads_only(term, |at| at < left_arity)) {
            Matching::RightKeys
        } else {
            Matching::Pairs
        }
    }
}

impl Lowering<'_> {
    pub(super) fn condition(&mut self, inputs: [&Relation; 2], on: Vec<Scalar>) -> Condition {
        let condition = Condition::new(on, inputs[0].arity());
        let mut is_unique =
            |input, side| self.analysis.facts(input).is_unique_by(&condition.side(side));
        let is_wide = !condition.residual.is_empty()
            && !is_unique(inputs[0], |key| &key.left)
            && !is_unique(inputs[1], |key| &key.right);
        Condition { is_wide, ..condition }
    }

    pub(super) fn join(
        &mut self,
        left: Relation,
        right: Relation,
        kind: JoinKind,
        on: Vec<Scalar>,
    ) -> Result<Rows> {
        let (left_arity, right_arity) = (left.arity(), right.arity());
        let condition = self.condition([&left, &right], on);
        if kind == JoinKind::Inner {
            let (left, right) = (self.lower(left)?, self.lower(right)?);
            return Ok(self.pairs(left, right, condition));
        }
        let flipped = condition.flipped(left_arity, right_arity);
        let mut matching = |other: &Relation, condition: &Condition, arity| {
            let is_unique =
                self.analysis.facts(other).is_unique_by(&condition.side(|key| &key.right));
            Matching::of(condition, arity, is_unique)
        };
        let of_left = matching(&right, &condition, left_arity);
        let of_right = (kind == JoinKind::Full).then(|| matching(&left, &flipped, right_arity));

        let (mut left, mut right) = (self.lower(left)?, self.lower(right)?);
        let mut shared = Shared::default();
        if kind != JoinKind::Semi || of_left == Matching::Pairs {
            left = self.share(left, &condition, &mut shared);
        }
        if kind == JoinKind::Full || (kind == JoinKind::Left && of_left == Matching::RightKeys) {
            right = self.share(right, &flipped, &mut shared);
        }
        let is_outer = matches!(kind, JoinKind::Left | JoinKind::Full);
        let mut pairs = self.pairs(left.clone(), right.clone(), condition.clone());
        if is_outer
            && [Some(of_left), of_right].into_iter().flatten().any(|by| by != Matching::RightKeys)
        {
            pairs = shared.add(pairs, &self.ids);
        }
        let matched = self.matched(&left, &right, &pairs, condition, of_left);
        let mut result = match kind {
            JoinKind::Semi => matched,
            JoinKind::Anti => left.clone().without(matched),
            JoinKind::Inner | JoinKind::Left | JoinKind::Full => pairs
                .clone()
                .union(left.clone().without(matched).then(|mfp| mfp.map(nulls(right_arity)))),
        };
        if let Some(of_right) = of_right {
            let pairs = pairs.project((left_arity..left_arity + right_arity).chain(0..left_arity));
            let matched = self.matched(&right, &left, &pairs, flipped, of_right);
            let padded = nulls(left_arity).chain(columns(0..right_arity)).collect();
            result = result.union(right.without(matched).select(padded));
        }
        Ok(shared.around(result))
    }

    /// Each use of an indexed input reads the index, and any other input is computed once.
    fn share(&mut self, left: Rows, condition: &Condition, shared: &mut Shared) -> Rows {
        let is_indexed = self.index_order(&left, &condition.side(|key| &key.left)).is_some();
        if is_indexed { left } else { shared.add(left, &self.ids) }
    }

    /// The left rows that have a match.
    fn matched(
        &self,
        left: &Rows,
        right: &Rows,
        pairs: &Rows,
        condition: Condition,
        matching: Matching,
    ) -> Rows {
        let (witnesses, condition) = match matching {
            Matching::OnePair => return pairs.clone().project(0..left.arity),
            Matching::RightKeys => {
                let witnesses = right.clone().select(condition.side(|key| &key.right));
                let keys = condition.keys.into_iter().zip(columns(0..witnesses.arity));
                let keys = keys.map(|(key, right)| JoinKey { right, ..key }).collect();
                (witnesses, Condition { keys, residual: condition.residual, is_wide: false })
            }
            Matching::Pairs => {
                let deciding = deciding_values(&condition, left.arity);
                let key = |(at, left): (usize, &Scalar)| JoinKey {
                    left: left.clone(),
                    right: Scalar::Column(at),
                    nulls_match: true,
                };
                let keys = deciding.iter().enumerate().map(key).collect();
                (pairs.clone().select(deciding), Condition { keys, ..Condition::default() })
            }
        };
        self.pairs(left.clone(), witnesses.distinct(), condition).project(0..left.arity)
    }

    /// An inner join. An input whose source has an index on the keys is read bare, and gets its
    /// own filters after the join.
    pub(super) fn pairs(&self, mut left: Rows, right: Rows, mut condition: Condition) -> Rows {
        if condition.keys.is_empty() {
            // All left rows would meet under one key, so only those that can match go there.
            let arity = left.arity;
            let is_early =
                |term: &mut Scalar| !term.can_fail() && reads_only(term, |at| at < arity);
            left = self.filter(left, condition.residual.extract_if(.., is_early).collect());
        }
        let bounds = condition.bounds(left.arity);
        if bounds.len() < 2
            && let Some(arms) = condition.arms(left.arity)
        {
            return self.pairs_of_arms(left, right, arms);
        } else if !bounds.is_empty() {
            return self.pairs_within(left, right, condition, bounds);
        }
        let order_by = |rows: &Rows, condition: &Condition, side| {
            self.index_order(rows, &condition.side(side))
        };
        let sides: [fn(&JoinKey) -> &Scalar; 2] = [|key| &key.left, |key| &key.right];
        if let Some(order) =
            order_by(&right, &condition, sides[1]).or_else(|| order_by(&left, &condition, sides[0]))
        {
            condition.keys = order.iter().map(|&at| condition.keys[at].clone()).collect();
        }
        let [(left, before_left), (right, before_right)] = [(left, sides[0]), (right, sides[1])]
            .map(|(rows, side)| {
                let is_indexed =
                    order_by(&rows, &condition, side).is_some_and(|order| order.is_sorted());
                match rows.plan {
                    Plan::Mfp { input, mfp } if is_indexed => (input, mfp),
                    plan => (Box::new(plan), Mfp::identity(rows.arity)),
                }
            });
        for key in &mut condition.keys {
            key.left.permute(|column| before_left.projection[column]);
            key.right.permute(|column| before_right.projection[column]);
        }
        let then = side_by_side(&before_left, &before_right);
        let arity = then.output_arity();
        let plan = Plan::Join { left, right, keys: condition.keys, then };
        self.filter(Rows { plan, arity }, condition.residual)
    }

    /// The order in which `keys` are the key of an index on the source of `rows`.
    fn index_order(&self, rows: &Rows, keys: &[Scalar]) -> Option<Vec<usize>> {
        let (source, keys) = match &rows.plan {
            Plan::Mfp { input, mfp } if !keys.iter().any(Scalar::can_fail) => {
                let keys = keys.iter().map(|key| permuted(key.clone(), |at| mfp.projection[at]));
                (&**input, keys.collect())
            }
            plan => (plan, keys.to_vec()),
        };
        let (Plan::Get(collection) | Plan::View { collection, .. }) = *source else { return None };
        let orders =
            self.analysis.environment.index_keys(collection).into_iter().filter_map(|index| {
                let order = index.iter().map(|part| keys.iter().position(|key| key == part));
                let order: Vec<usize> = order.collect::<Option<_>>()?;
                let is_whole =
                    order.len() == keys.len() && (0..keys.len()).all(|at| order.contains(&at));
                is_whole.then_some(order)
            });
        orders.min()
    }
}

/// Expressions of a left row such that rows that agree on them have the same matches.
fn deciding_values(condition: &Condition, left_arity: usize) -> Vec<Scalar> {
    let (mut read, mut spelled) = (BTreeSet::new(), BTreeSet::new());
    for term in &condition.residual {
        read.extend(term.support().range(..left_arity));
        visit_spelled(term, &mut |leaf| {
            spelled.extend(leaf.as_column().filter(|&at| at < left_arity))
        });
    }
    let spelling = (!spelled.is_empty()).then(|| Scalar::spelling(columns(spelled)));
    condition.side(|key| &key.left).into_iter().chain(columns(read)).chain(spelling).collect()
}

/// One pass that does `left` to the first columns and `right` to the rest.
fn side_by_side(left: &Mfp, right: &Mfp) -> Mfp {
    let mut both = Mfp::identity(left.input_arity + right.input_arity);
    let mut outputs = Vec::new();
    for (side, first) in [(left, 0), (right, left.input_arity)] {
        let (arity, mapped) = (side.input_arity, both.output_arity());
        let place = |column| if column < arity { first + column } else { mapped + column - arity };
        let moved = |scalar: &Scalar| permuted(scalar.clone(), place);
        both = both.map(side.maps.iter().map(moved)).filter(side.filters().map(moved));
        outputs.extend(side.projection.iter().copied().map(place));
    }
    both.project(outputs)
}
