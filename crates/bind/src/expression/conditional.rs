//! `CASE`, `COALESCE`, `NULLIF`, `GREATEST` and `LEAST`.

use freshet_expr::Collating;
use freshet_expr::{Scalar, syntax};
use freshet_repr::{Datum, Error, Result, Type, error};
use freshet_syntax::tree::{Case, Position};

use crate::Binder;
use crate::planner::slot::Slot;
use crate::typing::{Typed, types_of};

pub(crate) fn misplaced_set(position: Position, message: String) -> Error {
    let hint = "You might be able to move the set-returning function into a LATERAL FROM item.";
    position.mark(error!(FEATURE_NOT_SUPPORTED, "{message}").with_hint(hint))
}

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
        self.without_sets(Typed { scalar, position, ..common }, "CASE")
    }

    pub(crate) fn coalesce(&mut self, values: Vec<Typed>, position: Position) -> Result<Typed> {
        let (scalars, common) = self.typing().unify("COALESCE", values)?;
        let scalar = Scalar::Coalesce(scalars);
        self.without_sets(Typed { scalar, position, ..common }, "COALESCE")
    }

    fn without_sets(&self, value: Typed, construct: &str) -> Result<Typed> {
        if self.planner.slots.any_set() && self.planner.slots.any([&value.scalar], Slot::is_set) {
            let message = format!("set-returning functions are not allowed in {construct}");
            return Err(misplaced_set(value.position, message));
        }
        Ok(value)
    }

    /// `GREATEST` or `LEAST`.
    pub(crate) fn extreme(
        &mut self,
        name: &str,
        values: Vec<Typed>,
        at: Position,
    ) -> Result<Typed> {
        let (scalars, common) = self.typing().unify(&name.to_uppercase(), values)?;
        let ty = &common.ty;
        if common.check_comparable(true).is_err() {
            fail!(at, UNDEFINED_FUNCTION, "could not identify a comparison function for type {ty}");
        }
        let build = if name == "greatest" { syntax::greatest } else { syntax::least };

        let scalar = match self.names.order_of(&common)? {
            Some(collating) => {
                let pairs = scalars.into_iter().map(|it| collating.pair(it)).collect();
                Collating::value(build(pairs, &Type::any_record()), ty)
            }
            None => build(scalars, ty),
        };
        Ok(Typed { scalar, position: at, ..common })
    }

    pub(crate) fn nullif(&mut self, values: [Typed; 2], position: Position) -> Result<Typed> {
        let resolved = self.names.operator("=", &types_of(&values), position)?;

        let equal = self.names.of_two_columns(&resolved, self.names.common_collation(&values)?)?;
        let ([value, other], mut typing) = (values, self.typing());
        let ty = resolved.arguments[0].clone();
        let typmod = if value.ty == ty { value.typmod } else { -1 };
        let (value, other) =
            (typing.coerce(value, &ty)?, typing.coerce(other, &resolved.arguments[1])?);

        Ok(Typed { typmod, ..Typed::new(syntax::nullif(value, other, equal, &ty), ty, position) })
    }
}
