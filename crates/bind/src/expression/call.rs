//! Function calls.

use std::sync::Arc;

use freshet_catalog::Object;
use freshet_expr::{
    CastContext, Resolved, Routine, Scalar, declarations_named, resolve_function, resolve_named,
    resolve_variadic,
};
use freshet_plan::logical::TableCall;
use freshet_repr::{Datum, Error, Result, Type, bail};
use freshet_syntax::tree::{self, Argument, Ident, Position, TypeName};

use crate::expression::record::record;
use crate::names::absent::is_absent_function;
use crate::planner::rows::when;
use crate::planner::slot::Slot;
use crate::routine::Chosen;
use crate::scope::Field;
use crate::typing::{Typed, apply, types_of};
use crate::{Binder, Clause, refuse};

/// PostgreSQL's limit.
const MAX_ARGUMENTS: usize = 100;

/// A call, once it is known which functions its name can mean.
pub(crate) struct Call<'q> {
    pub name: String,
    pub position: Position,
    /// All that were written, or one of those of `unnest(a, b)`.
    pub arguments: &'q [Argument],
    pub written: &'q tree::Call,
    /// Those of users that have the name.
    pub routines: Vec<Arc<Object>>,
}

impl Call<'_> {
    /// Fails if it has a clause that only aggregates and window functions take.
    pub fn check_plain(&self) -> Result<()> {
        let (name, written) = (&self.name, self.written);
        let clauses = [
            (written.is_star, &*format!("{name}(*)")),
            (written.distinct, "DISTINCT"),
            (!written.within_group.is_empty(), "WITHIN GROUP"),
            (!written.order_by.is_empty(), "ORDER BY"),
            (written.filter.is_some(), "FILTER"),
        ];
        let (clause, kind) = match clauses.iter().find(|(present, _)| *present) {
            Some((_, clause)) => (*clause, "an aggregate function"),
            None if written.over.is_some() => {
                ("OVER", "a window function nor an aggregate function")
            }
            None => return Ok(()),
        };
        fail!(self.position, WRONG_OBJECT_TYPE, "{clause} specified, but {name} is not {kind}")
    }
}

/// The bound arguments of a call.
#[derive(Default)]
pub(crate) struct Arguments {
    pub values: Vec<Typed>,
    /// Those of the last arguments.
    pub names: Vec<String>,
}

fn is_syntax(call: &Call<'_>) -> bool {
    match call.name.as_str() {
        "coalesce" | "greatest" | "least" | "grouping" | "nullif" => true,
        "pg_input_is_valid" => call.arguments.len() == 2,
        "pg_typeof" | "current_time" | "current_timestamp" | "localtimestamp" | "localtime" => {
            call.arguments.len() == 1
        }
        _ => false,
    }
}

/// Such a function is found in every schema, as the extension's type is.
fn is_of_extension(name: &str) -> bool {
    // `pgcrypto` has this one too.
    let is_its = |it: &freshet_expr::Parameter| matches!(&it.pattern, freshet_expr::Pattern::Exact(ty) if ty.extension().is_some());
    declarations_named(name).any(|it| it.extension.is_some() || it.parameters.iter().any(is_its))
        || name == "gen_random_uuid"
}

fn choose(call: &Call<'_>, arguments: &Arguments) -> Result<Resolved> {
    let (name, types) = (&call.name, types_of(&arguments.values));
    let is_hypothetical = ["rank", "dense_rank", "percent_rank", "cume_dist"].contains(&&**name);
    refuse(
        is_hypothetical && !call.written.within_group.is_empty(),
        "a hypothetical-set aggregate",
    )?;

    if declarations_named(name).next().is_none() && is_absent_function(name) {
        return Err(Error::unsupported(format_args!("the function {name}")));
    }
    if call.written.within_group.len() > 1 {
        // The last argument alone is the sort key of each ordered-set aggregate.
        let types: Vec<_> = types.iter().map(Type::to_string).collect();
        bail!(UNDEFINED_FUNCTION, "function {name}({}) does not exist", types.join(", "));
    }
    match &arguments.names[..] {
        [] if call.written.is_variadic => resolve_variadic(name, &types),
        [] => resolve_function(name, &types),
        _ if call.written.is_variadic || !call.written.within_group.is_empty() => {
            Err(Error::unsupported("a named argument in this kind of call"))
        }
        names => resolve_named(name, &types, &names.iter().map(String::as_str).collect::<Vec<_>>()),
    }
}

impl Binder<'_> {
    pub(crate) fn named_call<'q>(&mut self, call: &'q tree::Call) -> Result<Call<'q>> {
        let routines = self.names.routines(&call.name)?;
        let name = match self.names.qualifier(&call.name)? {
            None | Some("pg_catalog") => call.name.bare().to_owned(),
            Some(_) if !routines.is_empty() => call.name.to_string(),
            Some(_) if is_of_extension(call.name.bare()) => {
                // A view outlasts the schema that it has named.
                if self.names.is_resolving_afresh() {
                    self.names.given_schema(&call.name)?;
                }
                call.name.bare().to_owned()
            }
            // No built-in function has this name.
            Some(_) => self.names.given_schema(&call.name).map(|_| call.name.to_string())?,
        };
        Ok(Call {
            name,
            position: call.name.position(),
            arguments: &call.arguments,
            written: call,
            routines,
        })
    }

    pub(crate) fn call(&mut self, call: &Call<'_>) -> Result<Typed> {
        let position = call.position;
        let uses: Vec<usize> = self.scopes.levels.iter().map(|level| level.uses.len()).collect();
        let mut arguments = self.arguments(call)?;
        if is_syntax(call) && arguments.names.is_empty() && !call.written.is_variadic {
            call.check_plain()?;
            return self.syntax_call(call, arguments.values);
        }
        if arguments.values.len() > MAX_ARGUMENTS {
            fail!(
                position,
                TOO_MANY_ARGUMENTS,
                "cannot pass more than {MAX_ARGUMENTS} arguments to a function"
            );
        }
        for key in &call.written.within_group {
            arguments.values.push(self.expr(&key.value)?);
        }
        if let Some(value) = self.json_to_record(call, &arguments)? {
            return Ok(value);
        }
        let builtin = |arguments: &Arguments| choose(call, arguments).map(Chosen::Builtin);
        let chosen = match call.routines.is_empty() {
            true => builtin(&arguments),
            false => self.choose_routine(call, &arguments).or_else(|error| {
                builtin(&arguments).ok().filter(|_| call.written.is_variadic).ok_or(error)
            }),
        };
        let Resolved { routine, arguments: types, returns } = match chosen {
            Ok(Chosen::User(invocation)) => return self.user_call(call, invocation, &uses),
            Ok(Chosen::Builtin(resolved)) => {
                self.declared_record(call, Some(&resolved.returns))?;
                resolved.under(self.names.derived_ctype())
            }
            Err(error) => return self.cast_by_call(call, arguments.values, position.mark(error)),
        };

        let given = Vec::from_iter(arguments.values.iter().map(|value| {
            (value.position, self.names.common_collation([value]).unwrap_or_default())
        }));
        let (collation, first) =
            (self.names.common_collation(&arguments.values)?, types.first().cloned());
        // Its fields come from text, which must pass their domains.
        let populated = arguments
            .values
            .first()
            .filter(|_| matches!(&*call.name, "json_populate_record" | "jsonb_populate_record"));
        let populated = populated.map(|base| base.column(""));
        let scalars = self.typing().coerce_all(arguments.values, &types)?;
        let typed = |scalars: Vec<Scalar>| -> Vec<Typed> {
            let parts = scalars.into_iter().zip(types).zip(given);

            parts
                .map(|((scalar, ty), (position, collation))| Typed {
                    collation,
                    ..Typed::new(scalar, ty, position)
                })
                .collect()
        };
        let scalar = match routine {
            Routine::Aggregate(function) => {
                self.aggregate(call, function, typed(scalars), &uses)?
            }
            Routine::Window(function) => self.window_function(call, function, scalars)?,
            Routine::Table(function) => {
                call.check_plain()?;
                return self.set_call(TableCall { function, arguments: scalars }, position);
            }
            routine => {
                call.check_plain()?;
                self.names.apply_under(collation, routine, first.as_ref(), scalars)?
            }
        };
        let scalar =
            populated.iter().fold(scalar, |scalar, base| self.names.catalog.checked(scalar, base));
        Ok(Typed::new(scalar, returns, position))
    }

    /// `json_to_record` and its kin populate a record of the columns that the query declares.
    fn json_to_record(&mut self, call: &Call<'_>, given: &Arguments) -> Result<Option<Typed>> {
        let (Some((json @ ("json" | "jsonb"), shape @ ("record" | "recordset"))), [document]) =
            (call.name.split_once("_to_"), &given.values[..])
        else {
            return Ok(None);
        };
        call.check_plain()?;
        let position = call.position;
        let Some(record) = self.declared_record(call, Some(&Type::any_record()))? else {
            refuse(
                self.scopes.level().clause != Clause::FromFunction,
                &format!("{} anywhere but in FROM", call.name),
            )?;
            fail!(
                position,
                SYNTAX_ERROR,
                "a column definition list is required for functions returning \"record\""
            );
        };
        let values = vec![Typed::literal(Datum::Null, record, position), document.clone()];
        let Resolved { routine, arguments, returns } =
            resolve_function(&format!("{json}_populate_{shape}"), &types_of(&values))
                .or_else(|_| resolve_function(&call.name, &types_of(&given.values)))?;
        let arguments = self.typing().coerce_all(values, &arguments)?;
        match routine {
            Routine::Table(function) => {
                self.set_call(TableCall { function, arguments }, position).map(Some)
            }
            routine => Ok(Some(Typed::new(apply(routine, arguments)?, returns, position))),
        }
    }

    pub(crate) fn arguments(&mut self, call: &Call<'_>) -> Result<Arguments> {
        let mut bound = Arguments::default();
        for Argument { name, value } in call.arguments {
            let value = self.expr(value)?;
            let at = value.position;
            match name.as_ref().map(|name| &name.value) {
                Some(name) if bound.names.contains(name) => {
                    fail!(at, SYNTAX_ERROR, "argument name \"{name}\" used more than once")
                }
                Some(name) if bound.names.len() <= MAX_ARGUMENTS => bound.names.push(name.clone()),
                None if !bound.names.is_empty() => {
                    fail!(at, SYNTAX_ERROR, "positional argument cannot follow named argument")
                }
                _ => {}
            }
            bound.values.push(value);
        }
        Ok(bound)
    }

    /// What looks like a call but is not in the catalog of functions.
    fn syntax_call(&mut self, call: &Call<'_>, mut values: Vec<Typed>) -> Result<Typed> {
        let (name, position) = (call.name.as_str(), call.position);
        match (name, values.len()) {
            ("coalesce", 1..) => self.coalesce(values, position),
            ("greatest" | "least", 1..) => self.extreme(name, values, position),
            ("grouping", 1..) => self.grouping_call(values, position),
            ("nullif", 2) => self.nullif([values.remove(0), values.remove(0)], position),
            ("current_time" | "current_timestamp" | "localtimestamp" | "localtime", 1)
                if let Some(Datum::Int(digits)) = values[0].scalar.as_literal() =>
            {
                let time = self.call(&Call {
                    name: name.to_owned(),
                    arguments: &[],
                    routines: Vec::new(),
                    ..*call
                })?;
                let (ty, typmod) = (time.ty.clone(), time.ty.typmod(&[digits])?);
                let scalar = self.typing().cast_to(time, &ty, typmod)?;
                Ok(Typed { typmod, ..Typed::new(scalar, ty, position) })
            }
            ("pg_input_is_valid", 2) => {
                let Some(Datum::Text(name)) = values[1].scalar.as_literal() else {
                    fail!(
                        values[1].position,
                        FEATURE_NOT_SUPPORTED,
                        "the type of pg_input_is_valid must be a constant"
                    );
                };
                let (ty, typmod) = self.names.data_type_in_string(name)?;
                let text = self.typing().coerce_operand(
                    values.remove(0),
                    &Type::Text,
                    "pg_input_is_valid",
                )?;
                Ok(Typed::new(
                    freshet_expr::syntax::is_valid_input(text, &ty, typmod),
                    Type::Bool,
                    position,
                ))
            }
            ("pg_typeof", 1) => {
                let value = values.remove(0);
                let ty = Type::Reg(freshet_repr::Registry::Type);
                let oid = Scalar::literal(
                    Datum::Int(self.names.catalog.type_oid(&value.column("")).into()),
                    ty.clone(),
                );
                // The argument stays, for it may be an aggregate or a set.
                Ok(Typed::new(when(value.scalar.is_null(), oid.clone(), oid), ty, position))
            }
            _ => fail!(
                position,
                SYNTAX_ERROR,
                "wrong number of arguments for {}",
                name.to_uppercase()
            ),
        }
    }

    /// A call of no function is a cast if it names a type, as `text(x)` does.
    fn cast_by_call(
        &mut self,
        call: &Call<'_>,
        values: Vec<Typed>,
        missing: Error,
    ) -> Result<Typed> {
        let (Ok(()), Ok([value])) = (call.check_plain(), <[_; 1]>::try_from(values)) else {
            return Err(missing);
        };
        // `f(r)` is `r.f`.
        if let Ok(field) = super::record::field(value.clone(), &Ident::new(&call.name)) {
            return Ok(field);
        }
        let written = TypeName { name: call.written.name.clone(), ..TypeName::default() };
        let Some(column) = self
            .names
            .column_type(&written)
            .ok()
            .filter(|it| !it.ty.is_record() && !value.ty.is_record())
        else {
            return Err(missing);
        };
        let scalar = self.typing().coerce_or(
            value,
            &column.ty,
            column.typmod,
            CastContext::Explicit,
            |_| missing,
        )?;
        Ok(Typed::of(self.names.catalog.checked(scalar, &column), &column, call.position))
    }

    pub(crate) fn set_call(&mut self, call: TableCall, position: Position) -> Result<Typed> {
        let clause = self.scopes.level().clause;
        if !clause.allows_sets() {
            fail!(
                position,
                FEATURE_NOT_SUPPORTED,
                "set-returning functions are not allowed in {}",
                clause.name()
            );
        }
        let mut fields = Field::of_columns(&call.function.columns(), None);
        let value = match fields.len() {
            1 => fields.remove(0).value,
            _ => record(fields, position)?,
        };
        let slot = Slot::Set { level: self.scopes.depth(), call, value: value.scalar };
        Ok(Typed::new(self.planner.slots.add(slot), value.ty, position))
    }
}
