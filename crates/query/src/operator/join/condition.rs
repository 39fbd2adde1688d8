//! A join's condition, split into keys and the rest.

use std::ops::{Index, IndexMut};
use std::rc::Rc;

use freshet_expr::{Mfp, Scalar};
use freshet_plan::as_join_key;
use freshet_plan::logical::JoinKind;
use freshet_repr::{Datum, Result, Row, RowRef};

use crate::node::{Node, width};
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
    /// A NULL that matches nothing.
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
        for term in &terms {
            if let Some(key) = as_join_key(term, left_arity) {
                keys[Side::Left].push(key.left);
                keys[Side::Right].push(key.right);
                nulls_match.push(key.nulls_match);
            } else {
                rest.push(term.clone());
            }
        }
        let whole = (keys.iter().flatten().any(Scalar::can_fail))
            .then(|| Mfp::identity(arity).filter(terms).project([]));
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
            key_widths: keys.each_ref().map(width),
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

fn concatenate([left, right]: [RowRef<'_>; 2]) -> Row {
    let mut row = left.to_row();
    row.append(right);
    row
}
