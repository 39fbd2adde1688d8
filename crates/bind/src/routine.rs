//! Calls of the functions, procedures and aggregates that users define.
//!
//! `f(1, c => 3)` may mean each `f` on the search path. Each is asked what it would take at those two
//! arguments, and the usual rules choose among them and the built-in ones. The call that is made then has a
//! value for every parameter, in their order.

pub mod fit;
pub mod inline;
mod lookup;
mod package;

use std::sync::Arc;

use freshet_catalog::{
    Catalog, Mode, Object, ObjectKind, Routine, RoutineBody, RoutineParameter, RoutineType,
    UserAggregate,
};
use freshet_expr::{
    AggregateFunction, Overload, Pattern, Polymorphism, Resolved, Scalar, UserRoutine, Volatility,
    resolve_among, resolve_function, syntax,
};
use freshet_plan::logical::TableCall;
use freshet_repr::{Column, Datum, Error, ObjectId, Result, Type, bail, error};
use freshet_syntax::parse_expression;
use freshet_syntax::tree::{self, Alias, Ident, ObjectName, Position};

use crate::expression::call::{Arguments, Call};
use crate::planner::rows::when;
use crate::query::cte::declared_columns;
use crate::routine::inline::Inlining;
use crate::statement::Described;
use crate::typing::{Typed, apply, types_of};
use crate::{Binder, Clause, Command, computed};

/// One routine, held against one call.
struct Offer<'r> {
    object: &'r Arc<Object>,
    routine: &'r Routine,
    /// For each argument, its place among the routine's.
    places: Vec<usize>,
    patterns: Vec<Pattern>,
    /// Whether its last arguments make up an array.
    is_spread: bool,
    /// Of two that take the same, the lesser counts.
    rank: (usize, usize, bool),
}

/// A routine, with a value for each of its arguments.
pub(crate) struct Invocation {
    pub object: Arc<Object>,
    pub arguments: Vec<Typed>,
    /// For a procedure, the record of its outputs.
    pub returns: Column,
    /// For each argument, the parameter of the statement that was given for it.
    pub parameters: Vec<Option<usize>>,
    /// Of an aggregate.
    pub state: Option<Column>,
}

pub(crate) enum Chosen {
    Builtin(Resolved),
    User(Invocation),
}

pub(crate) fn routine_of(object: &Object) -> Result<&Routine> {
    object.item.routine().ok_or_else(|| Error::internal("it is no routine"))
}

fn element_pattern(array: Pattern) -> Pattern {
    match array {
        Pattern::Exact(ty) => Pattern::Exact(ty.element().unwrap_or(&ty).clone()),
        Pattern::AnyCompatibleArray => Pattern::AnyCompatible,
        _ => Pattern::AnyElement,
    }
}

impl<'r> Offer<'r> {
    fn new(
        object: &'r Arc<Object>,
        schema_rank: usize,
        (given, is_variadic): (&Arguments, bool),
        catalog: &Catalog,
    ) -> Option<Offer<'r>> {
        let routine = object.item.routine()?;
        let (own, count) = (Vec::from_iter(routine.arguments()), given.values.len());
        let takes_many = own.last().is_some_and(|it| it.mode == Mode::Variadic);
        let is_spread = takes_many && !is_variadic && count >= own.len();
        if (count > own.len() && !is_spread) || (is_spread && !given.names.is_empty()) {
            return None;
        }
        let mut places =
            Vec::from_iter((0..count - given.names.len()).map(|at| at.min(own.len() - 1)));
        for name in &given.names {
            places.push(
                own.iter()
                    .position(|it| it.name == *name)
                    .filter(|place| !places.contains(place))?,
            );
        }
        if !(0..own.len()).all(|at| places.contains(&at) || own[at].default.is_some()) {
            return None;
        }
        let pattern = |place: &usize| match own[*place].ty.pattern(catalog) {
            array if is_spread && place + 1 == own.len() => element_pattern(array),
            pattern => pattern,
        };
        let differs = |(place, value): &(&usize, &Typed)| {
            own[**place].ty.value().and_then(|it| it.domain) != value.domain
        };
        let rank =
            (places.iter().zip(&given.values).filter(differs).count(), schema_rank, is_spread);
        Some(Offer {
            object,
            routine,
            patterns: places.iter().map(pattern).collect(),
            places,
            is_spread,
            rank,
        })
    }
}

impl Binder<'_> {
    /// For a call whose name some routine of a user has.
    pub(crate) fn choose_routine(&mut self, call: &Call<'_>, given: &Arguments) -> Result<Chosen> {
        let (catalog, is_variadic) = (self.names.catalog, call.written.is_variadic);
        let schema_rank =
            |object: &Object| call.routines.iter().position(|it| it.parent == object.parent);
        let mut offers = Vec::from_iter(
            call.routines
                .iter()
                .filter_map(|it| Offer::new(it, schema_rank(it)?, (given, is_variadic), catalog)),
        );
        offers.sort_by_key(|offer| offer.rank);
        let (types, names) =
            (types_of(&given.values), Vec::from_iter(given.names.iter().map(String::as_str)));
        let patterns = Vec::from_iter(offers.iter().map(|it| it.patterns.clone()));
        let at = match resolve_among(&call.name, (&patterns, !is_variadic), &types, &names)? {
            Overload::Builtin(resolved) => return Ok(Chosen::Builtin(resolved)),
            Overload::User(at) => at,
        };
        let chosen = &offers[at];
        if offers[at + 1..]
            .iter()
            .any(|other| (other.rank, &other.patterns) == (chosen.rank, &chosen.patterns))
        {
            let types = Vec::from_iter(types.iter().map(Type::to_string)).join(", ");
            return Err(error!(AMBIGUOUS_FUNCTION, "function {}({types}) is not unique", call.name)
                .with_hint("Could not choose a best candidate function. You might need to add explicit type casts."));
        }
        self.names.note_routine(&call.written.name, chosen.object);
        self.invocation(chosen, given.values.clone(), call.position).map(Chosen::User)
    }

    fn invocation(
        &mut self,
        offer: &Offer<'_>,
        mut values: Vec<Typed>,
        position: Position,
    ) -> Result<Invocation> {
        let (catalog, Offer { object, routine, .. }) = (self.names.catalog, offer);
        let (own, mut places, mut patterns) =
            (Vec::from_iter(routine.arguments()), offer.places.clone(), offer.patterns.clone());
        for (at, parameter) in own.iter().enumerate().filter(|(at, _)| !offer.places.contains(at)) {
            let default = parse_expression(parameter.default.as_deref().unwrap_or("NULL"))?;
            values.push(self.within_routine(object.id, true, Vec::new(), |binder| {
                binder.in_level(Clause::Default, |it| it.expr(&default))
            })?);
            places.push(at);
            patterns.push(parameter.ty.pattern(catalog));
        }
        let binding = Polymorphism::new(&Vec::from_iter(&patterns), &types_of(&values));
        let binding = binding.ok_or_else(|| {
            error!(
                DATATYPE_MISMATCH,
                "the polymorphic arguments of {} are not all alike", object.name
            )
        })?;
        let column = |name: &str, ty: &RoutineType| -> Result<Column> {
            let resolved = match ty.pattern(catalog) {
                Pattern::Record => Type::any_record(),
                pattern => binding.resolve(&pattern)?,
            };
            Ok(Column {
                domain: ty.value().and_then(|it| it.domain),
                ..Column::new(name, resolved)
            })
        };
        let (mut arguments, mut parameters) = (Vec::new(), Vec::new());
        for (at, parameter) in own.iter().enumerate() {
            let (mut scalars, mut ty) = (Vec::new(), Type::Unknown);
            for ((value, pattern), _) in
                values.iter().zip(&patterns).zip(&places).filter(|(_, place)| **place == at)
            {
                parameters.truncate(at);
                parameters.push(if let Scalar::Parameter(index) = value.scalar {
                    Some(index)
                } else {
                    None
                });
                ty = binding.argument(pattern, &value.ty)?;
                scalars.push(self.typing().coerce(value.clone(), &ty)?);
            }
            let (mut scalar, ty) = match offer.is_spread && at + 1 == own.len() {
                true => (syntax::array(scalars, &ty), Type::array_of(ty)),
                false => (scalars.remove(0), ty),
            };
            let own = Column {
                domain: parameter.ty.value().and_then(|it| it.domain),
                ..Column::new("", ty)
            };
            if own.domain.is_some() && parameter.mode != Mode::Out {
                scalar = catalog.checked(scalar, &own);
            }
            arguments.push(Typed::of(scalar, &own, position));
        }
        let output = |(number, it): (usize, &RoutineParameter)| match &*it.name {
            "" if routine.returns.is_none() || routine.outputs().count() > 1 => {
                column(&format!("column{number}"), &it.ty)
            }
            name => column(name, &it.ty),
        };
        let mut outputs = (1..).zip(routine.outputs()).map(output).collect::<Result<Vec<_>>>()?;
        let returns = match &routine.returns {
            Some(ty) if ty.is_trigger() => fail!(
                position,
                FEATURE_NOT_SUPPORTED,
                "trigger functions can only be called as triggers"
            ),
            Some(ty) if outputs.is_empty() => column("", ty)?,
            Some(_) if outputs.len() == 1 => outputs.remove(0),
            None if outputs.is_empty() => Column::new("", Type::Void),
            Some(_) | None => Column::new("", Type::Record(outputs.into())),
        };
        let state = match &routine.body {
            RoutineBody::Aggregate(aggregate) => Some(column("", &aggregate.state)?),
            _ => None,
        };
        Ok(Invocation { object: Arc::clone(object), arguments, returns, parameters, state })
    }

    pub(crate) fn user_routine(&mut self, object: &Arc<Object>) -> Result<UserRoutine> {
        let is_detached = self.names.inlining == Inlining::Maintained
            || self.scopes.level().clause.needs_no_session();
        let is_immutable = routine_of(object)?.traits.volatility == Volatility::Immutable;
        let package =
            (is_detached && is_immutable).then(|| self.names.package(object)).transpose()?;
        Ok(UserRoutine { id: object.id, name: object.name.clone(), package })
    }

    /// The call of a function that is not inlined.
    fn function_call(
        &mut self,
        Invocation { object, arguments, returns, .. }: Invocation,
    ) -> Result<Scalar> {
        let (volatility, types) =
            (self.volatility_of(&object, &arguments, &returns)?, types_of(&arguments));
        let function = self.user_routine(&object)?.scalar(volatility, types, returns.ty);
        Ok(Scalar::Call(function, arguments.into_iter().map(|it| it.scalar).collect()))
    }

    /// A cursor has to be opened by the session itself, which only a volatile call reaches.
    fn volatility_of(
        &self,
        object: &Object,
        arguments: &[Typed],
        returns: &Column,
    ) -> Result<Volatility> {
        let mut types = arguments.iter().map(|it| &it.ty).chain([&returns.ty]);
        let has_cursor = types.any(|ty| ty.any_part(&|part| *part == Type::RefCursor));
        Ok(if has_cursor { Volatility::Volatile } else { routine_of(object)?.traits.volatility })
    }

    /// `uses` is as for a built-in aggregate.
    pub(crate) fn user_call(
        &mut self,
        call: &Call<'_>,
        mut invocation: Invocation,
        uses: &[usize],
    ) -> Result<Typed> {
        let (object, position) = (Arc::clone(&invocation.object), call.position);
        let routine = routine_of(&object)?;
        if routine.returns.is_none() {
            let error = error!(WRONG_OBJECT_TYPE, "{} is a procedure", call.name);
            return Err(position.mark(error.with_hint("To call a procedure, use CALL.")));
        } else if let RoutineBody::Aggregate(aggregate) = &routine.body {
            let function = self.user_aggregate(&invocation, aggregate, position)?;
            let scalar = self.aggregate(call, function, invocation.arguments, uses)?;
            return Ok(Typed::of(scalar, &invocation.returns, position));
        }
        call.check_plain()?;
        if let Some(record) = self.declared_record(call, Some(&invocation.returns.ty))? {
            invocation.returns.ty = record;
        }
        let returns = invocation.returns.clone();
        if routine.returns_set {
            let Invocation { arguments, .. } = invocation;
            let volatility = self.volatility_of(&object, &arguments, &returns)?;
            let function = self.user_routine(&object)?.set(
                volatility,
                types_of(&arguments),
                returns.ty.clone(),
            );
            let arguments = arguments.into_iter().map(|it| it.scalar).collect();
            return Ok(Typed {
                domain: returns.domain,
                ..self.set_call(TableCall { function, arguments }, position)?
            });
        }
        let scalar = match self.inline_value(&invocation)? {
            Some(scalar) => scalar,
            None => self.function_call(invocation)?,
        };
        Ok(Typed::of(scalar, &returns, position))
    }

    /// The type that a column definition list gives to a function that `returns` any record.
    pub(crate) fn declared_record(
        &mut self,
        call: &Call<'_>,
        returns: Option<&Type>,
    ) -> Result<Option<Type>> {
        let (columns, position) = (&call.written.columns, call.position);
        if columns.is_empty() {
            return Ok(None);
        }
        let problem = match returns {
            Some(ty) if ty.is_any_record() => {
                let alias = Alias { name: Ident::new(&call.name), columns: columns.clone() };
                return Ok(Some(Type::Record(declared_columns(&mut self.names, &alias)?.into())));
            }
            Some(Type::Record(_)) if call.name == "unnest" => fail!(
                position,
                FEATURE_NOT_SUPPORTED,
                "a column definition list for unnest is not supported"
            ),
            Some(ty) if ty.is_record() => "is redundant for a function whose columns are known",
            _ => "is only allowed for functions returning \"record\"",
        };
        fail!(position, SYNTAX_ERROR, "a column definition list {problem}")
    }

    fn user_aggregate(
        &mut self,
        invocation: &Invocation,
        aggregate: &UserAggregate,
        position: Position,
    ) -> Result<AggregateFunction> {
        let Invocation { object, arguments, returns, state, .. } = invocation;
        let state = state.as_ref().ok_or_else(|| Error::internal("an aggregate has no state"))?;
        let own = || Typed::of(Scalar::Column(0), state, position);
        let inputs =
            (1..).zip(arguments).map(|(at, it)| Typed { scalar: Scalar::Column(at), ..it.clone() });
        let (mut step, is_strict) = self.support_call(
            &aggregate.step,
            std::iter::once(own()).chain(inputs).collect(),
            state,
        )?;
        let first = match &aggregate.initial {
            Some(text) => self.typing().cast_to(
                Typed::literal(Datum::Text(text), Type::Unknown, position),
                &state.ty,
                -1,
            )?,
            None => Scalar::null(state.ty.clone()),
        };
        if is_strict {
            if aggregate.initial.is_none() && !arguments.is_empty() {
                step = when(Scalar::Column(0).is_null(), Scalar::Column(1), step);
            }
            let lacks =
                Scalar::disjunction((1..=arguments.len()).map(|at| Scalar::Column(at).is_null()));
            step = when(lacks, Scalar::Column(0), step);
        }
        let finish = aggregate
            .finish
            .as_ref()
            .map(|it| self.support_call(it, vec![own()], returns))
            .transpose()?;
        let steps = [first, step, finish.map_or(Scalar::Column(0), |it| it.0)];
        self.names.note_source(object);
        let routine = UserRoutine { id: object.id, name: object.name.clone(), package: None };
        Ok(routine.aggregate(types_of(arguments), returns.ty.clone(), steps))
    }

    /// One of the functions of an aggregate, and whether it is strict.
    fn support_call(
        &mut self,
        (name, id): &(String, Option<ObjectId>),
        values: Vec<Typed>,
        result: &Column,
    ) -> Result<(Scalar, bool)> {
        let Some(object) = id.and_then(|id| self.names.catalog.get(id)) else {
            let Resolved { routine, arguments, .. } = resolve_function(name, &types_of(&values))?;
            let is_strict = matches!(&routine, freshet_expr::Routine::Scalar(it) if it.is_strict());
            return Ok((apply(routine, self.typing().coerce_all(values, &arguments)?)?, is_strict));
        };
        let given = Arguments { values, names: Vec::new() };
        let offer = Offer::new(object, 0, (&given, true), self.names.catalog);
        let offer = offer
            .ok_or_else(|| Error::internal("the function of an aggregate takes other arguments"))?;
        let invocation = self.invocation(&offer, given.values.clone(), Position::default())?;
        Ok((
            self.function_call(Invocation { returns: result.clone(), ..invocation })?,
            offer.routine.traits.is_strict,
        ))
    }

    /// For `CREATE AGGREGATE`: the function that takes these types, what it returns, and whether it is strict.
    pub fn support_function(
        &mut self,
        name: &ObjectName,
        types: &[Type],
    ) -> Result<(Option<ObjectId>, Type, bool)> {
        let values =
            types.iter().map(|ty| Typed::new(Scalar::Column(0), ty.clone(), name.position()));
        let given = Arguments { values: values.collect(), names: Vec::new() };
        let written = tree::Call { name: name.clone(), ..tree::Call::default() };
        let call = self.named_call(&written)?;
        match self.in_level(Clause::SelectList, |binder| binder.choose_routine(&call, &given))? {
            Chosen::Builtin(Resolved {
                routine: freshet_expr::Routine::Scalar(it),
                returns,
                ..
            }) => Ok((None, returns, it.is_strict())),
            Chosen::User(Invocation { ref object, returns, .. })
                if let Some(routine) = object
                    .item
                    .routine()
                    .filter(|it| it.object_kind() == ObjectKind::Function && !it.returns_set) =>
            {
                Ok((Some(object.id), returns.ty, routine.traits.is_strict))
            }
            Chosen::Builtin(_) | Chosen::User(_) => {
                bail!(DATATYPE_MISMATCH, "function {name} does not return one value")
            }
        }
    }

    /// `CALL`.
    pub(crate) fn procedure_call(&mut self, written: &tree::Call) -> Result<Described> {
        let call = self.named_call(written)?;
        call.check_plain()?;
        let chosen = self.in_level(Clause::Call, |binder| {
            let given = binder.arguments(&call)?;
            binder.choose_routine(&call, &given)
        });
        let chosen = chosen.map_err(|mut error| {
            if let Some(rest) = error.message.strip_prefix("function ") {
                error.message = format!("procedure {rest}");
            }
            call.position.mark(error)
        })?;
        let invocation = match chosen {
            Chosen::User(it) if routine_of(&it.object)?.returns.is_none() => it,
            Chosen::User(_) | Chosen::Builtin(_) => {
                let error = error!(WRONG_OBJECT_TYPE, "{} is not a procedure", call.name);
                return Err(call.position.mark(error.with_hint("To call a function, use SELECT.")));
            }
        };
        let Invocation { object, arguments, returns, parameters, .. } = invocation;
        let modes = Vec::from_iter(routine_of(&object)?.arguments().map(|it| it.mode));
        let targets = parameters
            .into_iter()
            .zip(&modes)
            .filter(|(_, mode)| mode.is_output())
            .map(|it| it.0)
            .collect();
        let columns = returns
            .ty
            .is_record()
            .then(|| returns.ty.fields().iter().cloned().map(computed).collect());
        let routine = UserRoutine { id: object.id, name: object.name.clone(), package: None };
        let function = routine.scalar(Volatility::Volatile, types_of(&arguments), returns.ty);
        let value = |(it, mode): (Typed, &Mode)| {
            if mode.is_input() { it.scalar } else { Scalar::null(it.ty) }
        };
        Ok((
            Command::Call {
                function,
                arguments: arguments.into_iter().zip(&modes).map(value).collect(),
                targets,
            },
            columns,
        ))
    }
}
