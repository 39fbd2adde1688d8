//! `CASE`, `COALESCE`, `NULLIF`, `GREATEST` and `LEAST`.

use freshet_expr::{Scalar, resolve_operator, syntax};
use freshet_repr::{Datum, Result, Type, error};
use freshet_syntax::tree::{Case, Position};

use super::Binder;
use super::coerce::{Typed, types_of};
use super::operator::apply;
use super::slot::Slot;

pub(super) const LATERAL_HINT: &str =
    "You might be able to move the set-returning function into a LATERAL FROM item.";

impl Binder<'_> {
    pub(super) fn case(&mut self, case: &Case) -> Result<Typed> {
        let (whens, position) = (&case.branches, case.position);
        let operand = case.operand.as_ref().map(|operand| self.expr(operand)).transpose()?;
        let mut operand = operand.map(|operand| self.resolve(operand)).transpose()?;
        if let (Some(operand), 2..) = (&mut operand, whens.len()) {
            self.share(&mut operand.scalar, whens.len())?;
        }
        // PostgreSQL weighs the type of `ELSE` first.
        let mut results = vec![Typed::literal(Datum::Null, Type::Unknown, position)];
        let mut conditions = Vec::new();
        for (condition, result) in whens {
            conditions.push(match &operand {
                Some(operand) => {
                    let value = self.expr(condition)?;
                    let position = value.position;
                    self.comparison("=", operand.clone(), value, position)?
                }
                None => self.condition(condition, "CASE/WHEN")?,
            });
            results.push(self.expr(result)?);
        }
        if let Some(otherwise) = &case.otherwise {
            results[0] = self.expr(otherwise)?;
        }
        let (mut results, common) = self.unify("CASE", results)?;
        let otherwise = Box::new(results.remove(0));
        let scalar =
            Scalar::Case { branches: conditions.into_iter().zip(results).collect(), otherwise };
        self.without_sets(Typed { scalar, position, ..common }, "CASE")
    }

    fn without_sets(&self, value: Typed, construct: &str) -> Result<Typed> {
        if self.slots.any_set() && self.slots.any([&value.scalar], Slot::is_set) {
            let error = error!(
                FEATURE_NOT_SUPPORTED,
                "set-returning functions are not allowed in {construct}"
            );
            return Err(value.position.mark(error.with_hint(LATERAL_HINT)));
        }
        Ok(value)
    }

    pub(super) fn coalesce(&mut self, values: Vec<Typed>, position: Position) -> Result<Typed> {
        let (scalars, common) = self.unify("COALESCE", values)?;
        self.without_sets(
            Typed { scalar: Scalar::Coalesce(scalars), position, ..common },
            "COALESCE",
        )
    }

    /// `GREATEST` or `LEAST`.
    pub(super) fn extreme(
        &mut self,
        name: &str,
        values: Vec<Typed>,
        position: Position,
    ) -> Result<Typed> {
        let (scalars, common) = self.unify(&name.to_uppercase(), values)?;
        if common.check_comparable(true).is_err() {
            let ty = common.ty;
            fail!(
                position,
                UNDEFINED_FUNCTION,
                "could not identify a comparison function for type {ty}"
            );
        }
        let build = if name == "greatest" { syntax::greatest } else { syntax::least };
        Ok(Typed { scalar: build(scalars, &common.ty), position, ..common })
    }

    pub(super) fn nullif(&mut self, values: [Typed; 2], position: Position) -> Result<Typed> {
        let resolved =
            resolve_operator("=", &types_of(&values)).map_err(|error| position.mark(error))?;
        let [value, other] = values;
        let ty = resolved.arguments[0].clone();
        let typmod = if value.ty == ty { value.typmod } else { -1 };
        let (value, other) =
            (self.coerce(value, &ty)?, self.coerce(other, &resolved.arguments[1])?);
        let equal = apply(resolved.routine, vec![Scalar::Column(0), Scalar::Column(1)])?;
        Ok(Typed { typmod, ..Typed::new(syntax::nullif(value, other, equal, &ty), ty, position) })
    }
}
