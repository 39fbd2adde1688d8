//! Function calls.

use freshet_expr::{
    Resolved, Routine, Scalar, declarations_named, resolve_function, resolve_named,
    resolve_variadic,
};
use freshet_plan::logical::TableCall;
use freshet_repr::{Datum, Error, Result, Type, bail};
use freshet_syntax as parse;
use freshet_syntax::ast::{
    DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause,
    FunctionArgumentList, FunctionArguments, ObjectName, OrderByExpr, WindowType,
};

use super::coerce::{Typed, types_of};
use super::json_record::json_record_kind;
use super::operator::apply;
use super::rows::when;
use super::scope::Field;
use super::slot::Slot;
use super::{Binder, Position, name_parts, refuse};

/// PostgreSQL's limit.
const MAX_ARGUMENTS: usize = 100;

/// A call as it is written.
#[derive(Default)]
pub(super) struct Call<'q> {
    pub name: String,
    pub position: Position,
    pub arguments: &'q [FunctionArg],
    pub distinct: bool,
    pub order_by: &'q [OrderByExpr],
    pub within_group: &'q [OrderByExpr],
    pub filter: Option<&'q Expr>,
    pub over: Option<&'q WindowType>,
}

impl Call<'_> {
    pub fn is_star(&self) -> bool {
        matches!(self.arguments, [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)])
    }

    /// Fails if it has a clause that only aggregates and window functions take.
    fn check_plain(&self) -> Result<()> {
        let (name, position) = (&self.name, self.position);
        let star = format!("{name}(*)");
        let clauses = [
            (self.is_star(), star.as_str()),
            (self.distinct, "DISTINCT"),
            (!self.within_group.is_empty(), "WITHIN GROUP"),
            (!self.order_by.is_empty(), "ORDER BY"),
            (self.filter.is_some(), "FILTER"),
        ];
        if let Some((_, clause)) = clauses.iter().find(|(present, _)| *present) {
            fail!(
                position,
                WRONG_OBJECT_TYPE,
                "{clause} specified, but {name} is not an aggregate function"
            );
        }
        if self.over.is_some() {
            fail!(
                position,
                WRONG_OBJECT_TYPE,
                "OVER specified, but {name} is not a window function nor an aggregate function"
            );
        }
        Ok(())
    }
}

/// The bound arguments of a call.
#[derive(Default)]
struct Arguments {
    values: Vec<Typed>,
    /// Those of the last arguments.
    names: Vec<String>,
    variadic: bool,
}

impl Binder<'_> {
    pub(super) fn function(&mut self, function: &Function) -> Result<Typed> {
        let Function {
            name,
            uses_odbc_syntax,
            parameters,
            args,
            within_group,
            filter,
            null_treatment,
            over,
        } = function;
        refuse(*uses_odbc_syntax || *parameters != FunctionArguments::None, "this form of call")?;
        refuse(null_treatment.is_some(), "IGNORE NULLS or RESPECT NULLS")?;
        let (filter, over) = (filter.as_deref(), over.as_ref());
        let mut call = Call { within_group, filter, over, ..self.call_named(name, &[])? };
        match args {
            FunctionArguments::None => {}
            FunctionArguments::Subquery(query) => return self.array_subquery(query, call.position),
            FunctionArguments::List(FunctionArgumentList {
                duplicate_treatment,
                args,
                clauses,
            }) => {
                call.arguments = args;
                call.distinct = *duplicate_treatment == Some(DuplicateTreatment::Distinct);
                call.order_by = match &clauses[..] {
                    [] => &[],
                    [FunctionArgumentClause::OrderBy(keys)] => keys,
                    _ => return Err(Error::unsupported("this clause in a call")),
                };
            }
        }
        self.call(&call)
    }

    pub(super) fn call_named<'q>(
        &mut self,
        name: &ObjectName,
        arguments: &'q [FunctionArg],
    ) -> Result<Call<'q>> {
        let (parts, position) = (name_parts(name)?, Position::of_name(name));
        let name = match self.split(&parts, position)? {
            (None | Some("pg_catalog"), name) => name.to_owned(),
            // Other schemas hold no functions, so this name finds none.
            (Some(schema), _) => self.schema(schema, position).map(|_| parts.join("."))?,
        };
        Ok(Call { name, position, arguments, ..Call::default() })
    }

    pub(super) fn call(&mut self, call: &Call<'_>) -> Result<Typed> {
        let position = call.position;
        let uses: Vec<usize> = self.levels.iter().map(|level| level.uses.len()).collect();
        let mut arguments = self.arguments(call)?;
        if is_syntax(call) && arguments.names.is_empty() && !arguments.variadic {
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
        for key in call.within_group {
            arguments.values.push(self.expr(&key.expr)?);
        }
        let resolved = match choose(call, &arguments) {
            Ok(resolved) => resolved,
            Err(error) => return self.cast_by_call(call, arguments.values, position.mark(error)),
        };
        let Resolved { routine, arguments: types, returns } = resolved;
        let given = arguments.values.iter().map(|value| value.position).collect::<Vec<_>>();
        let scalars = self.coerce_all(arguments.values, &types)?;
        let typed = |scalars: Vec<Scalar>| -> Vec<Typed> {
            let parts = scalars.into_iter().zip(types).zip(given);
            parts.map(|((scalar, ty), position)| Typed::new(scalar, ty, position)).collect()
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
                apply(routine, scalars)?
            }
        };
        Ok(Typed::new(scalar, returns, position))
    }

    /// A call of a scalar or set-returning function that the binder itself makes.
    pub(super) fn builtin(&mut self, name: &str, argument: Typed) -> Result<Typed> {
        let Resolved { routine, returns, .. } = resolve_function(name, &[argument.ty])?;
        let (arguments, position) = (vec![argument.scalar], argument.position);
        match routine {
            Routine::Table(function) => self.set_call(TableCall { function, arguments }, position),
            routine => Ok(Typed::new(apply(routine, arguments)?, returns, position)),
        }
    }

    fn arguments(&mut self, call: &Call<'_>) -> Result<Arguments> {
        let mut bound = Arguments::default();
        for argument in call.arguments.iter().filter(|_| !call.is_star()) {
            let (name, value) = match argument {
                FunctionArg::Unnamed(value) => (None, value),
                FunctionArg::Named { name, arg, operator: _ } => (Some(&name.value), arg),
                FunctionArg::ExprNamed { .. } => {
                    return Err(Error::unsupported("this kind of argument"));
                }
            };
            let value = match value {
                FunctionArgExpr::Expr(expr) => self.expr(expr)?,
                FunctionArgExpr::QualifiedWildcard(table) => {
                    self.whole_row(&name_parts(table)?, Position::of_name(table))?
                }
                _ => fail!(call.position, SYNTAX_ERROR, "syntax error at or near \"*\""),
            };
            match name {
                _ if bound.variadic => {
                    fail!(value.position, SYNTAX_ERROR, "VARIADIC must mark the last argument")
                }
                Some(name) if name == parse::VARIADIC => bound.variadic = true,
                Some(name) if bound.names.contains(name) => {
                    fail!(
                        value.position,
                        SYNTAX_ERROR,
                        "argument name \"{name}\" used more than once"
                    )
                }
                Some(name) if bound.names.len() <= MAX_ARGUMENTS => bound.names.push(name.clone()),
                None if !bound.names.is_empty() => {
                    fail!(
                        value.position,
                        SYNTAX_ERROR,
                        "positional argument cannot follow named argument"
                    )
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
            ("current_timestamp" | "localtimestamp" | "localtime", 1)
                if let Some(Datum::Int(digits)) = values[0].scalar.as_literal() =>
            {
                let time =
                    self.call(&Call { name: name.to_owned(), position, ..Call::default() })?;
                let (ty, typmod) = (time.ty.clone(), time.ty.typmod(&[digits])?);
                Ok(Typed { typmod, ..Typed::new(self.cast_to(time, &ty, typmod)?, ty, position) })
            }
            ("pg_typeof", 1) => {
                let value = values.remove(0);
                let ty = Type::Reg(freshet_repr::Registry::Type);
                let oid = Scalar::literal(Datum::Int(value.ty.oid().into()), ty.clone());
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
        mut values: Vec<Typed>,
        missing: Error,
    ) -> Result<Typed> {
        let (Some(ty), 1, Ok(())) =
            (Type::from_catalog_name(&call.name), values.len(), call.check_plain())
        else {
            return Err(missing);
        };
        let context = freshet_expr::CastContext::Explicit;
        let scalar = self.coerce_or(values.remove(0), &ty, -1, context, |_| missing)?;
        Ok(Typed::new(scalar, ty, call.position))
    }

    fn set_call(&mut self, call: TableCall, position: Position) -> Result<Typed> {
        let clause = self.level().clause;
        if !clause.allows_sets() {
            let clause = clause.name();
            fail!(
                position,
                FEATURE_NOT_SUPPORTED,
                "set-returning functions are not allowed in {clause}"
            );
        }
        let mut fields = Field::of_columns(&call.function.columns(), None);
        let value = match fields.len() {
            1 => fields.remove(0).value,
            _ => super::record::record(fields, position)?,
        };
        let slot = Slot::Set { level: self.depth(), call, value: value.scalar };
        Ok(Typed::new(self.slots.add(slot), value.ty, position))
    }
}

fn is_syntax(call: &Call<'_>) -> bool {
    match call.name.as_str() {
        "coalesce" | "greatest" | "least" | "grouping" | "nullif" => true,
        "pg_typeof" | "current_timestamp" | "localtimestamp" | "localtime" => {
            call.arguments.len() == 1
        }
        _ => false,
    }
}

fn choose(call: &Call<'_>, arguments: &Arguments) -> Result<Resolved> {
    let (name, types) = (&call.name, types_of(&arguments.values));
    let is_hypothetical = ["rank", "dense_rank", "percent_rank", "cume_dist"].contains(&&**name);
    refuse(is_hypothetical && !call.within_group.is_empty(), "a hypothetical-set aggregate")?;
    if json_record_kind(name).is_some() {
        return Err(Error::unsupported(format_args!("{name} anywhere but alone in FROM")));
    }
    if declarations_named(name).next().is_none() && super::absent::is_absent_function(name) {
        return Err(Error::unsupported(format_args!("the function {name}")));
    }
    if call.within_group.len() > 1 {
        // The last argument alone is the sort key of each ordered-set aggregate.
        let types: Vec<_> = types.iter().map(Type::to_string).collect();
        bail!(UNDEFINED_FUNCTION, "function {name}({}) does not exist", types.join(", "));
    }
    match &arguments.names[..] {
        [] if arguments.variadic => resolve_variadic(name, &types),
        [] => resolve_function(name, &types),
        _ if arguments.variadic || !call.within_group.is_empty() => {
            Err(Error::unsupported("a named argument in this kind of call"))
        }
        names => resolve_named(name, &types, &names.iter().map(String::as_str).collect::<Vec<_>>()),
    }
}
