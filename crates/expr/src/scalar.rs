//! Scalar expressions. The serde form is part of the stored plan format.

use freshet_repr::{Arena, Datum, Error, Result, Row, Type};
use serde::{Deserialize, Serialize};

use crate::{Context, Function, Volatility};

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

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Literal {
    /// A row of one column.
    value: Row,
    #[serde(rename = "type")]
    pub ty: Type,
}

impl Literal {
    pub fn new(datum: Datum<'_>, ty: Type) -> Literal {
        Literal { value: Row::pack([datum]), ty }
    }

    pub fn datum(&self) -> Datum<'_> {
        self.value.iter().next().unwrap_or(Datum::Null)
    }
}

impl Scalar {
    pub fn literal(datum: Datum<'_>, ty: Type) -> Scalar {
        Scalar::Literal(Literal::new(datum, ty))
    }

    /// `needle IN (values)`, where each value is a row of one column of type `ty`.
    pub fn in_set(_needle: Scalar, _ty: Type, _values: Vec<Row>) -> Scalar {
        todo!()
    }

    pub fn eval<'a>(
        &'a self,
        _columns: &[Datum<'a>],
        _arena: &'a Arena,
        _context: &dyn Context,
    ) -> Result<Datum<'a>> {
        todo!()
    }

    pub fn children(&self) -> Vec<&Scalar> {
        todo!()
    }

    pub fn children_mut(&mut self) -> Vec<&mut Scalar> {
        todo!()
    }

    /// Visits every node, parents first.
    pub fn visit<'a>(&'a self, _f: &mut impl FnMut(&'a Scalar)) {
        todo!()
    }

    /// Visits every node, children first.
    pub fn visit_mut(&mut self, _f: &mut impl FnMut(&mut Scalar)) {
        todo!()
    }

    pub fn volatility(&self) -> Volatility {
        todo!()
    }

    /// False only when no input can make evaluation fail.
    pub fn can_fail(&self) -> bool {
        todo!()
    }

    /// SQL-like text, with `name` giving the name of each column.
    pub fn display(&self, _name: &dyn Fn(usize) -> String) -> String {
        todo!()
    }
}
