//! Arithmetic and tests on integer variables, which is most of what a loop computes, over bare words.

use freshet_expr::{Comparison, Scalar};
use freshet_repr::{Datum, Type};

use super::Value;
use super::scope::Reference;
use crate::program::VariableId;

/// An expression whose value is an integer, or a boolean as 0 or 1.
pub(super) enum Word {
    Constant(i64),
    Variable(VariableId),
    /// With the bits that the type of its result leaves unused.
    Arithmetic(Operation, u32, Box<[Word; 2]>),
    Compare(Comparison, Box<[Word; 2]>),
    Not(Box<Word>),
    /// `AND` if the value that decides is 0, and `OR` if it is 1.
    Junction(i64, Vec<Word>),
}

#[derive(Clone, Copy)]
pub(super) enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

fn unused_bits(ty: &Type) -> Option<u32> {
    match ty {
        Type::Int2 => Some(48),
        Type::Int4 => Some(32),
        Type::Int8 => Some(0),
        _ => None,
    }
}

#[inline]
fn word_of(datum: Datum<'_>) -> Option<i64> {
    match datum {
        Datum::Int(number) => Some(number),
        Datum::Bool(truth) => Some(truth.into()),
        _ => None,
    }
}

/// `None` unless the type has the number.
#[inline]
pub(super) fn fitted(number: i64, ty: &Type) -> Option<i64> {
    within(number, unused_bits(ty)?)
}

#[inline]
fn within(number: i64, unused: u32) -> Option<i64> {
    ((number << unused) >> unused == number).then_some(number)
}

impl Word {
    /// The columns of `scalar` are the references.
    pub fn compile(scalar: &Scalar, references: &[Reference]) -> Option<Word> {
        let one = |scalar| Word::compile(scalar, references);
        let both = |left, right| Some(Box::new([one(left)?, one(right)?]));
        Some(match scalar {
            Scalar::Literal(_) => Word::Constant(word_of(scalar.as_literal()?)?),
            Scalar::Column(at) => {
                let Reference { variable, field, ty } = &references[*at];
                let is_word = field.is_none() && (*ty == Type::Bool || unused_bits(ty).is_some());
                Word::Variable(is_word.then_some(*variable)?)
            }
            Scalar::Compare(test, left, right) => Word::Compare(*test, both(left, right)?),
            Scalar::Not(operand) => Word::Not(Box::new(one(operand)?)),
            Scalar::And(all) => Word::Junction(0, all.iter().map(one).collect::<Option<_>>()?),
            Scalar::Or(all) => Word::Junction(1, all.iter().map(one).collect::<Option<_>>()?),
            Scalar::Call(function, arguments) => {
                let unused = unused_bits(function.returns())?;
                function.argument_types().iter().try_for_each(|it| unused_bits(it).map(drop))?;
                let (operation, operands) = match (function.name(), &arguments[..]) {
                    ("::", [operand]) if function.keeps_datum() => return one(operand),
                    ("+", [left, right]) => (Operation::Add, both(left, right)?),
                    ("-", [left, right]) => (Operation::Subtract, both(left, right)?),
                    ("*", [left, right]) => (Operation::Multiply, both(left, right)?),
                    ("/", [left, right]) => (Operation::Divide, both(left, right)?),
                    ("%" | "mod", [left, right]) => (Operation::Remainder, both(left, right)?),
                    _ => return None,
                };
                Word::Arithmetic(operation, unused, operands)
            }
            _ => return None,
        })
    }

    /// `None` where a NULL or an error comes into play. The general evaluation then decides.
    #[inline]
    pub fn eval(&self, values: &[Value]) -> Option<i64> {
        match self {
            Word::Constant(word) => Some(*word),
            Word::Variable(id) => word_of(values[*id].datum()),
            _ => self.compute(values),
        }
    }

    fn compute(&self, values: &[Value]) -> Option<i64> {
        let both = |[left, right]: &[Word; 2]| Some((left.eval(values)?, right.eval(values)?));
        match self {
            Word::Constant(_) | Word::Variable(_) => self.eval(values),
            Word::Arithmetic(operation, unused, operands) => {
                let (left, right) = both(operands)?;
                let result = match operation {
                    Operation::Add => left.checked_add(right),
                    Operation::Subtract => left.checked_sub(right),
                    Operation::Multiply => left.checked_mul(right),
                    Operation::Divide => left.checked_div(right),
                    Operation::Remainder => left.checked_rem(right),
                };
                within(result?, *unused)
            }
            Word::Compare(test, operands) => {
                both(operands).map(|(left, right)| test.holds(left.cmp(&right)).into())
            }
            Word::Not(operand) => Some(1 - operand.eval(values)?),
            Word::Junction(decisive, operands) => {
                for operand in operands {
                    if operand.eval(values)? == *decisive {
                        return Some(*decisive);
                    }
                }
                Some(1 - decisive)
            }
        }
    }
}
