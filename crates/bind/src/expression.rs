//! Expressions, by kind. Each becomes a [`Typed`]: a scalar over slots, with its type.
//!
//! In `a BETWEEN 1 AND max(b)`, the column and the aggregate call get a slot each, and the result is
//! `slot 0 >= 1 AND slot 0 <= slot 2`.

mod aggregate;
mod array;
pub mod call;
pub(crate) mod collation;
pub mod column;
pub mod column_name;
mod conditional;
mod predicate;
pub mod record;
pub mod replace;
pub mod standalone;
mod subquery;
pub mod window;

use freshet_expr::{Comparison, Scalar, syntax};
use freshet_repr::{Result, Type};
use freshet_syntax::tree::{Expr, Operator, Position, TypeName};

use crate::typing::Typed;
use crate::view::mentions::address;
use crate::{Binder, Clause};

pub(crate) fn negate_if(negated: bool, scalar: Scalar) -> Scalar {
    if negated { !scalar } else { scalar }
}

impl Binder<'_> {
    pub(crate) fn expr(&mut self, expr: &Expr) -> Result<Typed> {
        let value = self.collated(expr, |binder| binder.node(expr))?;
        if let Some(mentions) = &mut self.names.mentions {
            mentions
                .values
                .insert(address(expr), (value.ty.clone(), !value.scalar.support().is_empty()));
        }
        Ok(value)
    }

    #[inline(always)]
    fn node(&mut self, expr: &Expr) -> Result<Typed> {
        match expr {
            Expr::Constant(constant, position) => self.typing().constant(constant, *position),
            Expr::Parameter(name, position) => self.numbered_value(name, *position),
            Expr::Default(position) => {
                fail!(position, SYNTAX_ERROR, "DEFAULT is not allowed in this context")
            }
            Expr::Column(name) => self.column_reference(name),
            Expr::Star(table, _) => self.whole_row(table),
            Expr::Indirection(root, selectors) => self.indirection(root, selectors),
            Expr::And(terms) => self.logic(terms, true),
            Expr::Or(terms) => self.logic(terms, false),
            Expr::Not(operand) => {
                let operand = self.located_condition(operand, "NOT")?;
                Ok(Typed::boolean(!operand.scalar, operand.position))
            }
            Expr::Prefix(Operator { name, position }, operand) => {
                let operand = self.expr(operand)?;
                let result = self.typing().operator(name, vec![operand], *position)?;
                Ok(Typed { position: *position, ..result })
            }
            Expr::Infix(left, operator, right) => self.infix(left, operator, right),
            Expr::Quantified { left, operator, quantifier, right } => {
                self.quantified(left, operator, *quantifier, right)
            }
            Expr::IsNull { operand, negated } => {
                let Typed { scalar, ty, position, .. } = self.expr(operand)?;
                Ok(Typed::boolean(syntax::is_null(scalar, &ty, *negated), position))
            }
            Expr::IsTruth { operand, truth, negated } => self.truth_test(operand, *truth, *negated),
            Expr::IsDistinct { left, right, negated } => self.distinct_from(left, right, !negated),
            Expr::Between { operand, low, high, negated } => {
                self.between(operand, *negated, low, high)
            }
            Expr::InList { operand, list, negated } => self.in_list(operand, list, *negated),
            Expr::Subquery(query) => self.scalar_subquery(query),
            Expr::Exists(query) => self.exists(query),
            Expr::ArraySubquery(query) => self.array_subquery(query),
            Expr::Array(items) => self.array(items, None),
            Expr::Row(fields) => self.row(fields),
            Expr::Cast(operand, ty) => self.cast(operand, ty),
            Expr::TryCast(operand, ty) => self.try_cast(operand, ty),
            Expr::Collate(operand, collation) => self.collate(operand, collation),
            Expr::Case(case) => self.case(case),
            Expr::Call(call) => self.named_call(call).and_then(|call| self.call(&call)),
            Expr::Replaced(whole, selectors, value) => {
                let (whole, value) = (self.expr(whole)?, self.expr(value)?);
                Ok(Typed {
                    scalar: self.replaced(whole.clone(), selectors, value, None)?,
                    domain: None,
                    ..whole
                })
            }
        }
    }

    /// A boolean operand of `construct`.
    pub(crate) fn condition(&mut self, expr: &Expr, construct: &str) -> Result<Scalar> {
        Ok(self.located_condition(expr, construct)?.scalar)
    }

    /// All of `WHERE`, `HAVING` or `FILTER`.
    pub(crate) fn clause_condition(&mut self, expr: &Expr, clause: Clause) -> Result<Scalar> {
        self.in_clause(clause, |binder| binder.condition(expr, clause.name()))
    }

    fn located_condition(&mut self, expr: &Expr, construct: &str) -> Result<Typed> {
        let value = self.expr(expr)?;
        let position = value.position;
        let is_set = |id: usize| self.planner.slots.get(id).is_set();
        if self.planner.slots.any_set() && value.scalar.support().into_iter().any(is_set) {
            fail!(position, DATATYPE_MISMATCH, "argument of {construct} must not return a set");
        }
        Ok(Typed::boolean(self.typing().coerce_operand(value, &Type::Bool, construct)?, position))
    }

    fn logic(&mut self, operands: &[Expr], is_and: bool) -> Result<Typed> {
        let (mut terms, mut position) = (Vec::new(), Position::default());
        for operand in operands {
            let term = self.located_condition(operand, if is_and { "AND" } else { "OR" })?;
            position = position.or(term.position);
            terms.push(term.scalar);
        }
        Ok(Typed::boolean(if is_and { Scalar::And(terms) } else { Scalar::Or(terms) }, position))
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

    fn cast(&mut self, operand: &Expr, data_type: &TypeName) -> Result<Typed> {
        let column = self.names.column_type(data_type)?;
        let (ty, typmod) = (column.ty.clone(), column.typmod);
        let value = match (operand, ty.element()) {
            (Expr::Array(array), Some(element)) if !matches!(ty, Type::Array(_)) => {
                let array = self.array(array, Some(element))?;
                Typed::new(syntax::vector(array.scalar, &ty), ty.clone(), array.position)
            }
            (Expr::Array(array), Some(element)) => self.array(array, Some(element))?,
            _ => self.expr(operand)?,
        };
        // The type `record` has no fields of its own, so a row keeps those that it has.
        if value.ty.is_record() && ty.is_any_record() {
            return Ok(value);
        }
        let position = value.position;
        let origin = value.origin.filter(|_| value.ty == ty && value.typmod == typmod);
        let scalar = self.typing().cast_to(value, &ty, typmod)?;
        Ok(Typed {
            origin,
            ..Typed::of(self.names.catalog.checked(scalar, &column), &column, position)
        })
    }

    fn try_cast(&mut self, operand: &Expr, data_type: &TypeName) -> Result<Typed> {
        let ((ty, typmod), mut value) = (self.names.data_type(data_type)?, self.expr(operand)?);
        if value.ty == Type::Unknown {
            value = Typed::new(
                self.typing().coerce(value.clone(), &Type::Text)?,
                Type::Text,
                value.position,
            );
        }
        let cast = self.typing().cast_to(
            Typed { scalar: Scalar::Column(0), ..value.clone() },
            &ty,
            typmod,
        )?;
        let scalar = syntax::try_cast(value.scalar, &value.ty, cast, &ty);
        Ok(Typed { typmod, ..Typed::new(scalar, ty, value.position) })
    }
}
