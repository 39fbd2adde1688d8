//! Putting the query of an SQL function in the place of its call.
//!
//! With `total(c)` as `SELECT sum(amount) FROM orders WHERE customer = $1`, the call becomes that subquery, and
//! `$1` the slot of `c`. So a view that calls it is a join, and follows the changes of `orders`.

use std::mem::{replace, take};
use std::sync::Arc;

use freshet_catalog::{Object, Privileges, RoutineBody};
use freshet_expr::{Scalar, Volatility};
use freshet_plan::logical::{ApplyKind, JoinKind};
use freshet_repr::{Column, Error, ObjectId, Result, Type};
use freshet_syntax::tree::{Ident, Syntax};
use freshet_syntax::{parse, parse_standard_body};

use super::fit::{Fit, fit_columns};
use super::{Invocation, routine_of};
use crate::expression::call::Call;
use crate::names::Names;
use crate::planner::rows::{Rows, when};
use crate::planner::slot::{Slot, UNPLACED, has_one_row};
use crate::planner::{first_of_each, too_complex};
use crate::query::Output;
use crate::routine::Chosen;
use crate::scope::Field;
use crate::statement::plain_columns;
use crate::typing::Typed;
use crate::variables::sole_value;
use crate::{Binder, without_position};

const MAX_DEPTH: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Inlining<'a> {
    /// For a stored expression, and for a view that others read, since a function runs as its caller.
    Never,
    /// Where that changes no result, for a statement with this search path.
    Once(&'a [String]),
    /// Wherever it can be, since a dataflow can call only what is immutable.
    Maintained,
}

/// A function whose body or default is being bound.
pub(crate) struct Inlined {
    id: ObjectId,
    name: String,
    /// Each with its name.
    arguments: Vec<(String, Typed)>,
}

impl Inlined {
    /// With the number of parts that name it.
    pub fn argument(&self, parts: &[Ident]) -> Option<(Typed, usize)> {
        let named = |name: &Ident| {
            let number = name
                .value
                .strip_prefix('$')
                .and_then(|it| it.parse::<usize>().ok()?.checked_sub(1));
            let found = number.map_or_else(
                || self.arguments.iter().find(|it| it.0 == name.value),
                |at| self.arguments.get(at),
            );
            found.map(|it| it.1.clone())
        };
        let qualified = parts.get(1).filter(|_| parts[0].value == self.name).and_then(named);
        qualified.map(|it| (it, 2)).or_else(|| Some((named(parts.first()?)?, 1)))
    }
}

impl Binder<'_> {
    /// Binds a part of a routine's definition, which sees nothing of the statement.
    pub(crate) fn within_routine<T>(
        &mut self,
        id: ObjectId,
        has_own_path: bool,
        arguments: Vec<(String, Typed)>,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let catalog = self.names.catalog;
        let object = catalog.get(id).ok_or_else(|| Error::internal("a routine has gone"))?;
        if self.inlined.len() >= MAX_DEPTH {
            return Err(too_complex());
        }
        let path = match self.names.inlining {
            Inlining::Once(path) if !has_own_path => path,
            _ => &routine_of(object)?.search_path,
        };
        let database =
            catalog.schema_of(object).and_then(|it| it.parent).unwrap_or(self.names.database);
        let (depth, names) = (self.scopes.levels.len(), &mut self.names);
        let of_names = (
            replace(&mut names.source, Names::SearchPath(path)),
            replace(&mut names.database, database),
            take(&mut names.meanings),
            names.mentions.take(),
        );
        let (needs, dependencies) = (take(&mut names.needs), take(&mut names.dependencies));
        let own = (
            take(&mut self.ctes),
            replace(&mut self.scopes.floor, depth),
            self.subquery_column.clone(),
            take(&mut self.parameters),
        );
        self.inlined.push(Inlined { id, name: object.name.clone(), arguments });
        let bound = bind(self).map_err(without_position);
        self.inlined.pop();
        (self.ctes, self.scopes.floor, self.subquery_column, self.parameters) = own;
        let names = &mut self.names;
        (names.source, names.database, names.meanings, names.mentions) = of_names;
        let (needs, named) =
            (replace(&mut names.needs, needs), replace(&mut names.dependencies, dependencies));
        if bound.is_ok() {
            names.inlined_needs.append(needs);
            named
                .iter()
                .chain([&id])
                .filter_map(|id| catalog.get(*id))
                .for_each(|it| names.note_source(it));
            if names.inlining == Inlining::Maintained {
                names.dependencies.extend(named);
            }
        }
        bound
    }

    /// The rows of the function's query, how they make its result, and when it is not called at all.
    fn inline(
        &mut self,
        Invocation { object, arguments, returns, .. }: &Invocation,
    ) -> Result<Option<(Output, Fit, Scalar)>> {
        let (catalog, routine) = (self.names.catalog, routine_of(object)?);
        let (is_maintained, declared) =
            (self.names.inlining == Inlining::Maintained, routine.traits.volatility);
        // An index has the call, and the query must have the same to use it.
        let is_indexed = || {
            declared == Volatility::Immutable
                && catalog.dependents(object.id).any(|it| it.item.indexed().is_some())
        };
        if self.names.inlining == Inlining::Never
            || self.scopes.levels.last().is_some_and(|it| {
                it.clause.standalone_name().is_some()
                    && (it.clause != crate::Clause::Index || !is_maintained)
            })
            || routine.has_own_settings()
            || returns.ty == Type::Void
            || returns.ty.is_any_record()
            || self.inlined.iter().any(|it| it.id == object.id)
            || (!is_maintained && is_indexed())
        {
            return Ok(None);
        }
        let (statements, has_own_path) = match &routine.body {
            RoutineBody::Sql(text) => (parse(text), false),
            RoutineBody::StandardSql(text) => (parse_standard_body(text), true),
            RoutineBody::Plpgsql(_) | RoutineBody::Aggregate(_) => return Ok(None),
        };
        let Ok([statement]) = statements.as_deref() else { return Ok(None) };
        let Syntax::Select { query, as_of: None } = &*statement.syntax else { return Ok(None) };
        // PostgreSQL computes such an argument even where the body does not use it.
        if !is_maintained
            && arguments.iter().any(|it| it.scalar.volatility() == Volatility::Volatile)
        {
            return Ok(None);
        }
        let mut named = Vec::new();
        for (parameter, argument) in routine.inputs().zip(arguments) {
            let mut argument = argument.clone();
            self.share(&mut argument.scalar, 2)?;
            named.push((parameter.name.clone(), argument));
        }
        let nulls = named
            .iter()
            .filter(|_| routine.traits.is_strict)
            .map(|(_, it)| it.scalar.clone().is_null());
        let is_skipped = Scalar::disjunction(nulls);
        let inlined = self.within_routine(object.id, has_own_path, named, |binder| {
            let first_slot = binder.planner.slots.next_id();
            let output = binder.resolved(query)?;
            binder.planner.slots.forget_inner(first_slot, &output.relation);
            let fit = fit_columns(catalog, Some(&plain_columns(output.columns())), returns)?;
            // A volatile function sees what its statement has written so far.
            let is_same =
                match (output.relation.volatility(), output.relation.collections().is_empty()) {
                    (own, true) if !routine.returns_set => own.is_maintainable() || own <= declared,
                    (own, _) => own < Volatility::Volatile && declared == Volatility::Stable,
                };
            if is_same || is_maintained {
                Ok((output, fit))
            } else {
                Err(Error::unsupported("inlining"))
            }
        });
        match inlined {
            Ok((output, fit)) => {
                self.names.inlined_needs.add(Privileges::EXECUTE, object.id, []);
                Ok(Some((output, fit, is_skipped)))
            }
            Err(error) if is_maintained => {
                Err(error.within(format_args!("SQL function \"{}\" during inlining", object.name)))
            }
            // The call itself fails, if a row ever reaches it.
            Err(_) => Ok(None),
        }
    }

    pub(crate) fn inline_value(&mut self, invocation: &Invocation) -> Result<Option<Scalar>> {
        let Some((output, fit, is_skipped)) = self.inline(invocation)? else { return Ok(None) };
        let (ty, has_one_row) = (&invocation.returns.ty, has_one_row(&output.relation));
        let mut result = fit.into_value(ty);
        let value = match sole_value(&output.relation) {
            Some(mut value) if output.fields.len() == 1 => {
                value.visit_mut(&mut |node| {
                    if let Scalar::Outer { level: UNPLACED, column } = *node {
                        *node = Scalar::Column(column);
                    }
                });
                result.substitute(|_| value.clone());
                result
            }
            _ => {
                let Output { relation, order, .. } = output;
                let first = if has_one_row {
                    relation
                } else {
                    first_of_each(relation, Vec::new(), order.by)
                };
                self.planner.slots.subquery(first.select([result]), ApplyKind::Scalar)
            }
        };
        Ok(Some(if is_skipped == Scalar::boolean(false) {
            value
        } else {
            when(is_skipped, Scalar::null(ty.clone()), value)
        }))
    }

    /// For the only call of an item of `FROM`. Also gives the type that it returns.
    pub(crate) fn inline_set(
        &mut self,
        call: &Call<'_>,
        name: &str,
    ) -> Result<Option<(Output, Type)>> {
        let is_sql_set = |it: &Arc<Object>| {
            it.item.routine().is_some_and(|it| it.returns_set && it.language() == "sql")
        };
        if self.names.inlining == Inlining::Never || !call.routines.iter().any(is_sql_set) {
            return Ok(None);
        }
        let given = self.arguments(call)?;
        let Ok(Chosen::User(mut invocation)) = self.choose_routine(call, &given) else {
            return Ok(None);
        };
        if !is_sql_set(&invocation.object)
            || call.check_plain().is_err()
            || self.planner.slots.any(given.values.iter().map(|it| &it.scalar), Slot::is_set)
        {
            return Ok(None);
        }
        if let Some(record) = self.declared_record(call, Some(&invocation.returns.ty))? {
            invocation.returns.ty = record;
        }
        let Some((output, fit, is_skipped)) = self.inline(&invocation)? else { return Ok(None) };
        let returns = invocation.returns;
        let (mut scalars, columns) = match fit {
            Fit::Fields(scalars) => (scalars, returns.ty.fields().to_vec()),
            Fit::Value(record) if returns.ty.is_record() => {
                let fields = returns.ty.fields();
                (
                    (0..fields.len())
                        .map(|at| freshet_expr::syntax::field(record.clone(), fields, at))
                        .collect(),
                    fields.to_vec(),
                )
            }
            Fit::Value(value) if returns.name.is_empty() => {
                (vec![value], vec![Column { name: name.to_owned(), ..returns.clone() }])
            }
            Fit::Value(value) => (vec![value], vec![returns.clone()]),
        };
        let Output { mut relation, mut order, .. } = output;
        if is_skipped != Scalar::boolean(false) {
            let mut gate = Rows::unit();
            self.planner.filter(&mut gate, !is_skipped)?;
            relation = gate.relation.project([]).join(relation, JoinKind::Inner, Vec::new());
        }
        for key in &mut order.by {
            let column = replace(&mut key.column, scalars.len());
            scalars.push(Scalar::Column(column));
        }
        let (arity, fields) = (scalars.len(), Field::of_columns(&columns, None));
        Ok(Some((Output { relation: relation.select(scalars), arity, fields, order }, returns.ty)))
    }
}
