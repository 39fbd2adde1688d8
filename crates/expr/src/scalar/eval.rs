//! Evaluating an expression over one row.

use freshet_repr::{Arena, Datum, Error, Result, Row};
use smallvec::SmallVec;

use super::{Comparison, Scalar};
use crate::Context;

impl Scalar {
    #[inline]
    pub fn eval<'a>(
        &'a self,
        columns: &[Datum<'a>],
        arena: &'a Arena,
        context: &dyn Context,
    ) -> Result<Datum<'a>> {
        // Most nodes are columns, and this spares them a call.
        match self {
            Scalar::Column(column) if *column < columns.len() => Ok(columns[*column]),
            _ => self.eval_node(columns, arena, context),
        }
    }

    fn eval_node<'a>(
        &'a self,
        columns: &[Datum<'a>],
        arena: &'a Arena,
        context: &dyn Context,
    ) -> Result<Datum<'a>> {
        let eval = |scalar: &'a Scalar| scalar.eval(columns, arena, context);
        match self {
            Scalar::Column(_) | Scalar::Outer { .. } | Scalar::Parameter(_) => Err(unbound(self)),
            Scalar::Literal(literal) => Ok(literal.datum()),
            Scalar::Error(error) => Err(error.clone()),
            Scalar::Call(function, arguments) => match &arguments[..] {
                [only] => function.eval(&[eval(only)?], arena, context),
                [left, right] => function.eval(&[eval(left)?, eval(right)?], arena, context),
                _ => {
                    let values: Result<SmallVec<[_; 4]>> = arguments.iter().map(eval).collect();
                    function.eval(&values?, arena, context)
                }
            },
            Scalar::Compare(comparison, left, right) => {
                Ok(comparison.apply(eval(left)?, eval(right)?))
            }
            Scalar::IsNull(operand) => Ok(Datum::Bool(eval(operand)?.is_null())),
            Scalar::Not(operand) => Ok(match eval(operand)? {
                Datum::Bool(value) => Datum::Bool(!value),
                _ => Datum::Null,
            }),
            Scalar::And(operands) => connect(operands.iter().map(eval), false),
            Scalar::Or(operands) => connect(operands.iter().map(eval), true),
            Scalar::Case { branches, otherwise } => {
                for (condition, result) in branches {
                    if let Datum::Bool(true) = eval(condition)? {
                        return eval(result);
                    }
                }
                eval(otherwise)
            }
            Scalar::Coalesce(operands) => (operands.iter().map(eval))
                .find(|result| !matches!(result, Ok(Datum::Null)))
                .unwrap_or(Ok(Datum::Null)),
            Scalar::InSet(needle, _, values) => Ok(Scalar::search(eval(needle)?, values)),
            Scalar::Guard(operand) => {
                eval(operand).or_else(|_| context.check_interrupt().map(|()| Datum::Bool(true)))
            }
        }
    }
}

#[cold]
fn unbound(scalar: &Scalar) -> Error {
    Error::internal(format_args!("{scalar:?} has no value"))
}

impl Comparison {
    #[inline]
    pub fn apply(self, left: Datum<'_>, right: Datum<'_>) -> Datum<'static> {
        match (left, right) {
            (Datum::Int(left), Datum::Int(right)) => Datum::Bool(self.holds(left.cmp(&right))),
            (Datum::Null, _) | (_, Datum::Null) if self != Comparison::NotDistinct => Datum::Null,
            _ => Datum::Bool(self.holds(left.cmp(&right))),
        }
    }
}

/// AND or OR, which an operand that is `decisive` settles.
#[inline]
fn connect<'a>(
    operands: impl Iterator<Item = Result<Datum<'a>>>,
    decisive: bool,
) -> Result<Datum<'a>> {
    let mut outcome = Datum::Bool(!decisive);
    let mut failure: Option<Error> = None;
    for operand in operands {
        match operand {
            Ok(Datum::Bool(value)) if value == decisive => return operand,
            Ok(Datum::Bool(_)) => {}
            Ok(_) => outcome = Datum::Null,
            Err(error) => failure = failure.into_iter().chain([error]).min(),
        }
    }
    failure.map_or(Ok(outcome), Err)
}

impl Scalar {
    /// As [`Scalar::InSet`] does.
    pub fn search(needle: Datum<'_>, values: &[Row]) -> Datum<'static> {
        let Some(last) = values.last() else { return Datum::Bool(false) };
        if needle.is_null() {
            return Datum::Null;
        }
        match values.binary_search_by(|value| value.as_ref().first().cmp(&needle)) {
            Ok(_) => Datum::Bool(true),
            // NULL sorts last.
            Err(_) if last.as_ref().first().is_null() => Datum::Null,
            Err(_) => Datum::Bool(false),
        }
    }
}
