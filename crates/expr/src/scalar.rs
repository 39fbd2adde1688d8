//! Scalar expressions.

mod display;
mod eval;
mod walk;

use std::cmp::Ordering;

use freshet_repr::{Arena, Datum, Error, Row, RowRef, Type};
use serde::{Deserialize, Serialize};

use crate::Function;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scalar {
    Column(usize),
    /// A column of the left input of an enclosing `Apply`; level 1 is the nearest. Decorrelation
    /// removes these.
    Outer {
        level: usize,
        column: usize,
    },
    /// `$1` is 0. Replaced by a literal before evaluation.
    Parameter(usize),
    Literal(Literal),
    /// Fails when evaluated.
    Error(Error),
    Call(Function, Vec<Scalar>),
    /// Compares by the order of [`Datum`]; both sides have the same kind of datum.
    Compare(Comparison, Box<Scalar>, Box<Scalar>),
    IsNull(Box<Scalar>),
    Not(Box<Scalar>),
    /// A false operand wins over an error in another, so the order of operands never matters.
    And(Vec<Scalar>),
    /// A true operand wins over an error in another.
    Or(Vec<Scalar>),
    /// Evaluates conditions up to the first that is true, and only that one's result.
    Case {
        branches: Vec<(Scalar, Scalar)>,
        otherwise: Box<Scalar>,
    },
    Coalesce(Vec<Scalar>),
    /// `IN` over constants, which [`Scalar::in_set`] sorts for binary search.
    InSet(Box<Scalar>, Type, Vec<Row>),
    /// True where the operand fails, and its value otherwise. It lets a filter that can fail move
    /// to where it sees more rows.
    Guard(Box<Scalar>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Comparison {
    Eq,
    NotEq,
    Lt,
    LtEq,
    Gt,
    GtEq,
    /// Equality under which NULL equals NULL; never NULL itself.
    NotDistinct,
}

impl Comparison {
    pub fn symbol(self) -> &'static str {
        match self {
            Comparison::Eq => "=",
            Comparison::NotEq => "<>",
            Comparison::Lt => "<",
            Comparison::LtEq => "<=",
            Comparison::Gt => ">",
            Comparison::GtEq => ">=",
            Comparison::NotDistinct => "IS NOT DISTINCT FROM",
        }
    }

    #[inline]
    pub fn holds(self, ordering: Ordering) -> bool {
        match self {
            Comparison::Eq | Comparison::NotDistinct => ordering.is_eq(),
            Comparison::NotEq => ordering.is_ne(),
            Comparison::Lt => ordering.is_lt(),
            Comparison::LtEq => ordering.is_le(),
            Comparison::Gt => ordering.is_gt(),
            Comparison::GtEq => ordering.is_ge(),
        }
    }

    /// The same test with its operands swapped.
    pub fn flipped(self) -> Comparison {
        match self {
            Comparison::Lt => Comparison::Gt,
            Comparison::LtEq => Comparison::GtEq,
            Comparison::Gt => Comparison::Lt,
            Comparison::GtEq => Comparison::LtEq,
            Comparison::Eq | Comparison::NotEq | Comparison::NotDistinct => self,
        }
    }

    /// The comparison that is `NOT` of this one, if there is one.
    pub fn negated(self) -> Option<Comparison> {
        Some(match self {
            Comparison::Eq => Comparison::NotEq,
            Comparison::NotEq => Comparison::Eq,
            Comparison::Lt => Comparison::GtEq,
            Comparison::LtEq => Comparison::Gt,
            Comparison::Gt => Comparison::LtEq,
            Comparison::GtEq => Comparison::Lt,
            Comparison::NotDistinct => return None,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Literal {
    /// A row of one column.
    pub value: Row,
    #[serde(rename = "type")]
    pub ty: Type,
}

impl Literal {
    pub fn new(datum: Datum<'_>, ty: Type) -> Literal {
        Literal { value: Row::pack([datum]), ty }
    }

    pub fn datum(&self) -> Datum<'_> {
        self.value.as_ref().first()
    }
}

/// A copy that borrows from nothing but the arena.
pub(crate) fn copy_into<'a>(arena: &'a Arena, datum: Datum<'_>) -> Datum<'a> {
    RowRef::pack_in(arena, [datum]).first()
}

impl Scalar {
    pub fn literal(datum: Datum<'_>, ty: Type) -> Scalar {
        Scalar::Literal(Literal::new(datum, ty))
    }

    pub fn null(ty: Type) -> Scalar {
        Scalar::literal(Datum::Null, ty)
    }

    pub fn boolean(value: bool) -> Scalar {
        Scalar::literal(Datum::Bool(value), Type::Bool)
    }

    pub fn int8(value: i64) -> Scalar {
        Scalar::literal(Datum::Int(value), Type::Int8)
    }

    pub fn compare(self, comparison: Comparison, right: Scalar) -> Scalar {
        Scalar::Compare(comparison, Box::new(self), Box::new(right))
    }

    pub fn is_null(self) -> Scalar {
        Scalar::IsNull(Box::new(self))
    }

    /// The AND of any number of terms.
    pub fn conjunction(terms: impl IntoIterator<Item = Scalar>) -> Scalar {
        let terms: Vec<_> = terms.into_iter().flat_map(Scalar::into_conjuncts).collect();
        Scalar::connect(terms, true, Scalar::And)
    }

    /// The OR of any number of terms.
    pub fn disjunction(terms: impl IntoIterator<Item = Scalar>) -> Scalar {
        Scalar::connect(terms.into_iter().collect(), false, Scalar::Or)
    }

    fn connect(terms: Vec<Scalar>, neutral: bool, join: fn(Vec<Scalar>) -> Scalar) -> Scalar {
        match <[Scalar; 1]>::try_from(terms) {
            Ok([only]) => only,
            Err(terms) if terms.is_empty() => Scalar::boolean(neutral),
            Err(terms) => join(terms),
        }
    }

    /// The AND-ed terms, without any that is the literal `true`.
    pub fn into_conjuncts(self) -> Vec<Scalar> {
        match self {
            Scalar::And(terms) => terms.into_iter().flat_map(Scalar::into_conjuncts).collect(),
            _ if matches!(self.as_literal(), Some(Datum::Bool(true))) => Vec::new(),
            _ => vec![self],
        }
    }

    /// `needle IN (values)`, where each value is a row of one column of type `ty`.
    pub fn in_set(needle: Scalar, ty: Type, mut values: Vec<Row>) -> Scalar {
        values.sort_by(|left, right| crate::compare_rows(left.as_ref(), right.as_ref()));
        values.dedup_by(|right, left| left.iter().eq(right.iter()));
        Scalar::InSet(Box::new(needle), ty, values)
    }

    /// The packed bytes of the values, as a `bytea` that tells `1.0` from `1.00`.
    pub fn spelling(values: Vec<Scalar>) -> Scalar {
        Scalar::Call(Function::builtin("spelling", Vec::new(), Type::Bytea, Vec::new()), values)
    }

    /// A `uuid` that no other text gives, as far as anybody can find.
    pub fn digest(self) -> Scalar {
        Scalar::Call(
            Function::builtin("text_digest", vec![Type::Text], Type::Uuid, Vec::new()),
            vec![self],
        )
    }

    pub fn as_column(&self) -> Option<usize> {
        match self {
            Scalar::Column(column) => Some(*column),
            _ => None,
        }
    }

    pub fn as_literal(&self) -> Option<Datum<'_>> {
        match self {
            Scalar::Literal(literal) => Some(literal.datum()),
            _ => None,
        }
    }
}

impl std::ops::Not for Scalar {
    type Output = Scalar;

    fn not(self) -> Scalar {
        Scalar::Not(Box::new(self))
    }
}
