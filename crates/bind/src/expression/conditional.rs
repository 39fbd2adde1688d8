//! `CASE`, `COALESCE`, `NULLIF`, `GREATEST` and `LEAST`.

use freshet_expr::{Scalar, resolve_operator, syntax};
use freshet_repr::{Datum, Result, Type, error};
use freshet_syntax::tree::{Case, Position};

use crate::planner::slot::{Slot, Slots};
use crate::typing::{Typed, apply, types_of};
use crate::{Binder, Typing};

pub(crate) const LATERAL_HINT: &str =
    "You might be able to move the set-returning function into a LATERAL FROM item.";

impl Binder<'_> {
    pub(crate) fn case(&mut self, case: &Case) -> Result<Typed> {
        let (whens, position) = (&case.branches, case.position);
        let operand = case.operand.as_ref().map(|operand| self.expr(operand)).transpose()?;
        let mut operand = operand.map(|operand| self.typing().resolve(operand)).transpose()?;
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
                    self.typing().comparison("=", operand.clone(), value, position)?
                }
                None => self.condition(condition, "CASE/WHEN")?,
            });
            results.push(self.expr(result)?);
        }
        if let Some(otherwise) = &case.otherwise {
            results[0] = self.expr(otherwise)?;
        }
        let (mut results, common) = self.typing().unify("CASE", results)?;
        let otherwise = Box::new(results.remove(0));
        let scalar =
            Scalar::Case { branches: conditions.into_iter().zip(results).collect(), otherwise };
        without_sets(&self.planner.slots, Typed { scalar, position, ..common }, "CASE")
    }

    pub(crate) fn coalesce(&mut self, values: Vec<Typed>, position: Position) -> Result<Typed> {
        let (scalars, common) = self.typing().unify("COALESCE", values)?;
        without_sets(
            &self.planner.slots,
            Typed { scalar: Scalar::Coalesce(scalars), position, ..common },
            "COALESCE",
        )
    }
}

fn without_sets(slots: &Slots, value: Typed, construct: &str) -> Result<Typed> {
    if slots.any_set() && slots.any([&value.scalar], Slot::is_set) {
        let error =
            error!(FEATURE_NOT_SUPPORTED, "set-returning functions are not allowed in {construct}");
        return Err(value.position.mark(error.with_hint(LATERAL_HINT)));
    }
    Ok(value)
}

/// `GREATEST` or `LEAST`.
pub(crate) fn extreme(
    typing: &mut Typing<'_, '_>,
    name: &str,
    values: Vec<Typed>,
    position: Position,
) -> Result<Typed> {
    let (scalars, common) = typing.unify(&name.to_uppercase(), values)?;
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

pub(crate) fn nullif(
    typing: &mut Typing<'_, '_>,
    values: [Typed; 2],
    position: Position,
) -> Result<Typed> {
    let resolved =
        resolve_operator("=", &types_of(&values)).map_err(|error| position.mark(error))?;
    let [value, other] = values;
    let ty = resolved.arguments[0].clone();
    let typmod = if value.ty == ty { value.typmod } else { -1 };
    let (value, other) =
        (typing.coerce(value, &ty)?, typing.coerce(other, &resolved.arguments[1])?);
    let equal = apply(resolved.routine, vec![Scalar::Column(0), Scalar::Column(1)])?;
    Ok(Typed { typmod, ..Typed::new(syntax::nullif(value, other, equal, &ty), ty, position) })
}
