//! A join's condition, split into keys and the rest.

use std::cell::OnceCell;
use std::ops::{Index, IndexMut};
use std::rc::Rc;

use freshet_expr::{Mfp, Scalar};
use freshet_plan::logical::JoinKind;
use freshet_plan::{as_join_key, reads_only};
use freshet_repr::{Datum, Result, Row, RowRef};

use crate::memory_index::Arrangement;
use crate::node::{Node, any_volatile, width};
use crate::operator::linear::Steps;
use crate::runtime::Runtime;
use crate::scratch::Scratch;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Left,
    Right,
}

impl Side {
    pub fn other(self) -> Side {
        if self == Side::Left { Side::Right } else { Side::Left }
    }

    /// `own`, which is of this side, and `other`, with the left one first.
    pub fn order<T>(self, own: T, other: T) -> [T; 2] {
        if self == Side::Left { [own, other] } else { [other, own] }
    }
}

impl<T> Index<Side> for [T; 2] {
    type Output = T;

    fn index(&self, side: Side) -> &T {
        &self[side as usize]
    }
}

impl<T> IndexMut<Side> for [T; 2] {
    fn index_mut(&mut self, side: Side) -> &mut T {
        &mut self[side as usize]
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyOutcome {
    Found,
    /// A NULL, or a term about this side alone, keeps it from matching.
    Null,
    /// An error, which counts only for a pair that the rest of the condition does not reject.
    Failed,
}

pub struct Condition {
    pub runtime: Rc<Runtime>,
    pub kind: JoinKind,
    pub output_arity: usize,
    /// Each reads the columns of its own side.
    keys: [Vec<Scalar>; 2],
    key_widths: [usize; 2],
    nulls_match: Vec<bool>,
    /// The terms that read one side alone, and cannot fail. A row that fails one has no match.
    gates: [Vec<Scalar>; 2],
    terms: Vec<Scalar>,
    arities: [usize; 2],
    /// By the side that is held.
    arrangements: [OnceCell<Vec<Rc<Arrangement>>>; 2],
    /// Makes the output of a pair with equal keys; `None` if that is just the pair.
    then: Option<Mfp>,
    /// The whole condition, if a key can fail.
    whole: Option<Mfp>,
    paddings: [Row; 2],
}

impl Condition {
    /// Takes over those of the following `steps` that can run on each pair.
    pub fn new(
        runtime: &Rc<Runtime>,
        inputs: &[Node; 2],
        kind: JoinKind,
        on: Vec<Scalar>,
        steps: &mut Steps,
    ) -> Condition {
        let [left_arity, right_arity] = inputs.each_ref().map(|input| input.arity);
        let arity = left_arity + right_arity;
        let (mut keys, mut nulls_match, mut rest) = ([vec![], vec![]], Vec::new(), Vec::new());
        let terms: Vec<_> = on.into_iter().flat_map(Scalar::into_conjuncts).collect();
        let mut gates = [vec![], vec![]];
        for term in &terms {
            let is_sure = !term.can_fail() && !any_volatile([term]);
            if let Some(key) = as_join_key(term, left_arity) {
                keys[Side::Left].push(key.left);
                keys[Side::Right].push(key.right);
                nulls_match.push(key.nulls_match);
            } else if is_sure && term.width() <= left_arity {
                gates[Side::Left].push(term.clone());
            } else if is_sure && reads_only(term, |column| column >= left_arity) {
                gates[Side::Right].push_mut(term.clone()).permute(|column| column - left_arity);
            } else {
                rest.push(term.clone());
            }
        }
        let whole = (keys.iter().flatten().any(Scalar::can_fail))
            .then(|| Mfp::identity(arity).filter(terms.clone()).project([]));
        let has_rest = !rest.is_empty();
        let rest = Mfp::identity(arity).filter(rest);
        let (output_arity, then) = match kind {
            JoinKind::Inner => {
                let then = rest.then(steps.take_fusible());
                (then.output_arity(), Some(then))
            }
            JoinKind::Left | JoinKind::Full => (arity, Some(rest)),
            JoinKind::Semi | JoinKind::Anti => (left_arity, has_rest.then(|| rest.project([]))),
        };
        Condition {
            runtime: Rc::clone(runtime),
            kind,
            output_arity,
            key_widths: [0, 1].map(|side| width(keys[side].iter().chain(&gates[side]))),
            gates,
            terms,
            arities: [left_arity, right_arity],
            arrangements: Default::default(),
            keys,
            nulls_match,
            then: then.filter(|then| !then.is_identity()),
            whole,
            paddings: [left_arity, right_arity]
                .map(|arity| Row::pack(std::iter::repeat_n(Datum::Null, arity))),
        }
    }

    pub fn keys(&self, side: Side) -> &[Scalar] {
        &self.keys[side]
    }

    /// Whether the output is left rows rather than pairs.
    pub fn filters_left(&self) -> bool {
        matches!(self.kind, JoinKind::Semi | JoinKind::Anti)
    }

    /// Whether equal keys are enough for a match.
    pub fn is_only_keys(&self) -> bool {
        self.then.is_none()
    }

    /// Whether equal keys are enough for a match, and none of them can fail.
    pub fn is_only_sure_keys(&self) -> bool {
        self.is_only_keys() && self.whole.is_none()
    }

    /// Whether every pair matches.
    pub fn is_trivial(&self) -> bool {
        self.terms.is_empty()
    }

    pub fn terms_for(&self, side: Side) -> Vec<Scalar> {
        terms_for(&self.terms, self.arities, side)
    }

    /// How the rows of a side that have one key can be searched for those that may match a row of the
    /// other: in one way, or in one for each arm of an `OR`.
    pub fn arrangements(&self, side: Side) -> &[Rc<Arrangement>] {
        self.arrangements[side].get_or_init(|| {
            let (mut terms, arity) = (self.terms_for(side), self.arities[side]);
            terms.retain(|term| as_join_key(term, arity).is_none());
            let arrange = |terms| Arrangement::new(terms, arity, None).map(Rc::new);
            let of_arms = |term: &Scalar| {
                let Scalar::Or(arms) = freshet_plan::unguarded(term) else { return None };
                arms.iter().map(|arm| arrange(arm.clone().into_conjuncts())).collect()
            };
            let arms = terms.iter().find_map(of_arms);
            arms.or_else(|| arrange(terms).map(|one| vec![one])).unwrap_or_default()
        })
    }

    /// Shows `each` the first `parts` of a row's key. False if a NULL keeps it from matching.
    pub fn visit_key(
        &self,
        (side, parts): (Side, usize),
        row: &Row,
        scratch: &mut Scratch,
        each: &mut dyn FnMut(Datum<'_>),
    ) -> Result<bool> {
        scratch.with(row.iter().take(self.key_widths[side]), |columns, arena| {
            let mut keys = self.keys[side].iter().zip(&self.nulls_match).take(parts);
            keys.try_fold(true, |matches, (scalar, nulls_match)| {
                let value = scalar.eval(columns, arena, self.runtime.context())?;
                each(value);
                Ok(matches && (*nulls_match || !value.is_null()))
            })
        })
    }

    pub fn keeps_unmatched(&self, side: Side) -> bool {
        match self.kind {
            JoinKind::Inner | JoinKind::Semi => false,
            JoinKind::Left | JoinKind::Anti => side == Side::Left,
            JoinKind::Full => true,
        }
    }

    /// Writes the canonical key of `row` to `key`.
    pub fn key(
        &self,
        side: Side,
        row: RowRef<'_>,
        key: &mut Row,
        scratch: &mut Scratch,
    ) -> KeyOutcome {
        key.clear();
        scratch.with(row.iter().take(self.key_widths[side]), |columns, arena| {
            let passes = |gate: &Scalar| {
                gate.eval(columns, arena, self.runtime.context()) == Ok(Datum::Bool(true))
            };
            if !self.gates[side].iter().all(passes) {
                return KeyOutcome::Null;
            }
            let mut outcome = KeyOutcome::Found;
            for (scalar, nulls_match) in self.keys[side].iter().zip(&self.nulls_match) {
                match scalar.eval(columns, arena, self.runtime.context()) {
                    Ok(datum) if datum.is_null() && !nulls_match => return KeyOutcome::Null,
                    Ok(datum) => key.push(datum.canonical(arena)),
                    Err(_) => outcome = KeyOutcome::Failed,
                }
            }
            outcome
        })
    }

    /// The output for two rows with equal keys, if they match.
    pub fn pair(&self, pair: [RowRef<'_>; 2], scratch: &mut Scratch) -> Result<Option<Row>> {
        self.runtime.tick()?;
        match &self.then {
            Some(then) => self.evaluate(then, pair, scratch),
            None if self.filters_left() => Ok(Some(Row::default())),
            None => Ok(Some(concatenate(pair))),
        }
    }

    /// Raises the error of a pair of which a key failed, unless the condition rejects the pair.
    pub fn check_failed(&self, pair: [RowRef<'_>; 2], scratch: &mut Scratch) -> Result<()> {
        self.runtime.tick()?;
        self.whole.as_ref().map_or(Ok(()), |whole| self.evaluate(whole, pair, scratch).map(drop))
    }

    /// The output for a row that has no match.
    pub fn unmatched(&self, side: Side, row: RowRef<'_>) -> Row {
        if self.filters_left() {
            return row.to_row();
        }
        concatenate(side.order(row, self.paddings[side.other()].as_ref()))
    }

    fn evaluate(
        &self,
        mfp: &Mfp,
        [left, right]: [RowRef<'_>; 2],
        scratch: &mut Scratch,
    ) -> Result<Option<Row>> {
        scratch.with(left.iter().chain(right.iter()), |columns, arena| {
            mfp.eval(columns, arena, self.runtime.context())
        })
    }
}

/// Those of a join's terms that read both sides, over the columns of `side` and then the other's.
pub fn terms_for(on: &[Scalar], [left, right]: [usize; 2], side: Side) -> Vec<Scalar> {
    let reads_both = |term: &&Scalar| {
        term.width() > left && !reads_only(term, |column| column >= left) && !any_volatile([*term])
    };
    let place = |column| match side {
        Side::Left => column,
        Side::Right => (column + right) % (left + right),
    };
    let moved = |term: &Scalar| {
        let mut term = term.clone();
        term.permute(place);
        term
    };
    on.iter().flat_map(freshet_plan::conjuncts).filter(reads_both).map(moved).collect()
}

fn concatenate([left, right]: [RowRef<'_>; 2]) -> Row {
    let mut row = left.to_row();
    row.append(right);
    row
}
