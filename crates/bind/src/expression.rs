//! Expressions, by kind.

use freshet_catalog::builtin::COLLATIONS;
use freshet_expr::{Comparison, Scalar, syntax};
use freshet_repr::{Error, Result, Type};
use freshet_syntax as parse;
use freshet_syntax::ast::{
    BinaryOperator, CastKind, DataType, Expr, Ident, InTarget, ObjectName, Spanned, UnaryOperator,
};

use super::coerce::Typed;
use super::operator::Quantifier;

use super::{Binder, Position, name_parts};

pub(super) fn is_default(expr: &Expr) -> bool {
    matches!(expr, Expr::Identifier(ident) if ident.value == parse::DEFAULT)
}

pub(super) fn negate_if(negated: bool, scalar: Scalar) -> Scalar {
    if negated { !scalar } else { scalar }
}

fn unsupported(expr: &Expr) -> Error {
    Position::of(expr.span()).mark(Error::unsupported("this kind of expression"))
}

/// The operands of a tree of one logical operator, in order.
fn operands<'e>(expr: &'e Expr, operator: &BinaryOperator, found: &mut Vec<&'e Expr>) {
    match expr {
        Expr::BinaryOp { left, op, right } if op == operator => {
            operands(left, operator, found);
            operands(right, operator, found);
        }
        operand => found.push(operand),
    }
}

impl Binder<'_> {
    pub(super) fn expr(&mut self, expr: &Expr) -> Result<Typed> {
        match expr {
            Expr::Value(value) => self.value(value),
            Expr::Identifier(ident) => self.identifier(std::slice::from_ref(ident)),
            Expr::CompoundIdentifier(parts) => self.identifier(parts),
            Expr::QualifiedWildcard(name, _) => {
                self.whole_row(&name_parts(name)?, Position::of_name(name))
            }
            Expr::CompoundFieldAccess { root, access_chain } => self.access(root, access_chain),
            Expr::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
                self.logic(expr, op)
            }
            Expr::BinaryOp { left, op, right } => self.binary(left, op, right),
            Expr::UnaryOp { op, expr } => self.unary(op, expr),
            Expr::IsNull(operand) => self.is_null(operand, false),
            Expr::IsNotNull(operand) => self.is_null(operand, true),
            Expr::IsTrue(operand) => self.truth_test(operand, Some(true), false),
            Expr::IsNotTrue(operand) => self.truth_test(operand, Some(true), true),
            Expr::IsFalse(operand) => self.truth_test(operand, Some(false), false),
            Expr::IsNotFalse(operand) => self.truth_test(operand, Some(false), true),
            Expr::IsUnknown(operand) => self.truth_test(operand, None, false),
            Expr::IsNotUnknown(operand) => self.truth_test(operand, None, true),
            Expr::IsDistinctFrom(left, right) => self.distinct_from(left, right, true),
            Expr::IsNotDistinctFrom(left, right) => self.distinct_from(left, right, false),
            Expr::Between { expr, negated, low, high } => self.between(expr, *negated, low, high),
            Expr::In { expr, target: InTarget::List(list), negated, global: false } => {
                self.in_list(expr, list, *negated)
            }
            Expr::In { expr, target: InTarget::Subquery(query), negated, global: false } => {
                self.in_subquery(expr, query, *negated)
            }
            Expr::AnyOp { left, compare_op, right, is_some: _ } => {
                self.quantified(left, compare_op, Quantifier::Any, right)
            }
            Expr::AllOp { left, compare_op, right } => {
                self.quantified(left, compare_op, Quantifier::All, right)
            }
            Expr::Exists { subquery, negated } => self.exists(subquery, *negated),
            Expr::Subquery(query) => self.scalar_subquery(query),
            Expr::Cast {
                kind: CastKind::Cast | CastKind::DoubleColon,
                expr,
                data_type,
                format: None,
            } => self.cast(expr, data_type),
            Expr::Collate { expr, collation } => self.collate(expr, collation),
            Expr::Case { case_token, end_token: _, operand, conditions, else_result } => {
                let position = Position::of(case_token.0.span);
                self.case(operand.as_deref(), conditions, else_result.as_deref(), position)
            }
            Expr::Function(function) => self.function(function),
            Expr::Array(array) => self.array(array, None),
            Expr::Tuple(fields) => self.row(fields),
            other => Err(unsupported(other)),
        }
    }

    /// A boolean operand of `construct`.
    pub(super) fn condition(&mut self, expr: &Expr, construct: &str) -> Result<Scalar> {
        Ok(self.located_condition(expr, construct)?.scalar)
    }

    fn located_condition(&mut self, expr: &Expr, construct: &str) -> Result<Typed> {
        let value = self.expr(expr)?;
        let position = value.position;
        let is_set = |id: usize| self.slots.get(id).is_set();
        if self.slots.any_set() && value.scalar.support().into_iter().any(is_set) {
            fail!(position, DATATYPE_MISMATCH, "argument of {construct} must not return a set");
        }
        Ok(Typed::boolean(self.coerce_operand(value, &Type::Bool, construct)?, position))
    }

    fn identifier(&mut self, parts: &[Ident]) -> Result<Typed> {
        let position =
            parts.first().map_or_else(Position::default, |first| Position::of(first.span));
        let parts: Vec<String> = parts.iter().map(|part| part.value.clone()).collect();
        if parts == [parse::DEFAULT] {
            fail!(position, SYNTAX_ERROR, "DEFAULT is not allowed in this context");
        }
        self.column_reference(&parts, position)
    }

    fn logic(&mut self, expr: &Expr, operator: &BinaryOperator) -> Result<Typed> {
        let mut found = Vec::new();
        operands(expr, operator, &mut found);
        let and = *operator == BinaryOperator::And;
        let (mut terms, mut position) = (Vec::new(), Position::default());
        for operand in found {
            let term = self.located_condition(operand, if and { "AND" } else { "OR" })?;
            position = position.or(term.position);
            terms.push(term.scalar);
        }
        Ok(Typed::boolean(if and { Scalar::And(terms) } else { Scalar::Or(terms) }, position))
    }

    fn unary(&mut self, operator: &UnaryOperator, operand: &Expr) -> Result<Typed> {
        if *operator == UnaryOperator::Not {
            let operand = self.located_condition(operand, "NOT")?;
            return Ok(Typed::boolean(!operand.scalar, operand.position));
        }
        let operand = self.expr(operand)?;
        let position = operand.position;
        self.operator(&operator.to_string(), vec![operand], position)
    }

    fn is_null(&mut self, operand: &Expr, negated: bool) -> Result<Typed> {
        let Typed { scalar, ty, position, .. } = self.expr(operand)?;
        Ok(Typed::boolean(syntax::is_null(scalar, &ty, negated), position))
    }

    /// `IS [NOT] TRUE`, `FALSE` or, for `None`, `UNKNOWN`.
    fn truth_test(&mut self, operand: &Expr, truth: Option<bool>, negated: bool) -> Result<Typed> {
        let word = truth.map_or("UNKNOWN", |truth| if truth { "TRUE" } else { "FALSE" });
        let construct = format!("IS {}{word}", if negated { "NOT " } else { "" });
        let Typed { scalar, position, .. } = self.located_condition(operand, &construct)?;
        let test = match truth {
            Some(truth) => scalar.compare(Comparison::NotDistinct, Scalar::boolean(truth)),
            None => scalar.is_null(),
        };
        Ok(Typed::boolean(negate_if(negated, test), position))
    }

    fn cast(&mut self, operand: &Expr, data_type: &DataType) -> Result<Typed> {
        let (ty, typmod) = self.data_type(data_type)?;
        let value = match (operand, ty.element()) {
            (Expr::Array(array), Some(element)) if !matches!(ty, Type::Array(_)) => {
                let array = self.array(array, Some(element))?;
                Typed::new(syntax::vector(array.scalar, &ty), ty.clone(), array.position)
            }
            (Expr::Array(array), Some(element)) => self.array(array, Some(element))?,
            _ => self.expr(operand)?,
        };
        // The type `record` has no fields of its own, so a row keeps those that it has.
        if matches!((&value.ty, &ty), (Type::Record(_), Type::Record(_))) {
            return Ok(value);
        }
        let position = value.position;
        let origin = value.origin.filter(|_| value.ty == ty && value.typmod == typmod);
        Ok(Typed { scalar: self.cast_to(value, &ty, typmod)?, ty, typmod, position, origin })
    }

    fn collate(&mut self, operand: &Expr, collation: &ObjectName) -> Result<Typed> {
        let value = self.expr(operand)?;
        let (parts, position) = (name_parts(collation)?, Position::of_name(collation));
        let element = value.ty.element().unwrap_or(&value.ty);
        if !matches!(
            element,
            Type::Text | Type::Varchar | Type::Bpchar | Type::Name | Type::Unknown
        ) {
            fail!(position, DATATYPE_MISMATCH, "collations are not supported by type {}", value.ty);
        }
        match self.split(&parts, position)? {
            (None | Some("pg_catalog"), name) if COLLATIONS.iter().any(|known| known.1 == name) => {
                Ok(Typed { origin: None, ..value })
            }
            _ => fail!(
                position,
                UNDEFINED_OBJECT,
                "collation \"{}\" for encoding \"UTF8\" does not exist",
                parts.join(".")
            ),
        }
    }
}
