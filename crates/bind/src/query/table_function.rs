//! Set-returning functions, in `FROM` and in the select list.

use std::sync::Arc;

use freshet_catalog::Object;
use freshet_expr::{Routine, Scalar, resolve_function};
use freshet_plan::logical::TableCall;
use freshet_repr::{Datum, Error, Result, Type};
use freshet_syntax::tree::{Alias, Expr, Position};

use crate::expression::column_name::column_name;
use crate::planner::rows::{Rows, when};
use crate::planner::sets::flat_map;
use crate::planner::slot::{Slot, Slots};
use crate::query::ordering::Projection;
use crate::query::{Output, Tail, check_width};
use crate::routine::Chosen;
use crate::scope::Field;
use crate::typing::Typed;
use crate::{Binder, Clause};

/// A call that yields one row.
fn one_row() -> Result<TableCall> {
    let one = Scalar::literal(Datum::Int(1), Type::Int4);
    match resolve_function("generate_series", &[Type::Int4, Type::Int4])?.routine {
        Routine::Table(function) => Ok(TableCall { function, arguments: vec![one.clone(), one] }),
        _ => Err(Error::internal("generate_series returns no set")),
    }
}

impl Binder<'_> {
    /// A function in `FROM`, or `ROWS FROM`.
    pub(crate) fn function_range(
        &mut self,
        calls: &[Expr],
        ordinality: bool,
        alias: Option<&Alias>,
    ) -> Result<Rows> {
        // The types among the names of an alias are the column definition list of the call.
        if let Some(alias) = alias.filter(|it| it.columns.iter().any(|(_, ty)| ty.is_some())) {
            let mut call = match calls {
                [Expr::Call(call)] if call.columns.is_empty() && !ordinality => call.clone(),
                _ => fail!(
                    alias.name.position(),
                    SYNTAX_ERROR,
                    "a column definition list belongs to one call without WITH ORDINALITY"
                ),
            };
            call.columns.clone_from(&alias.columns);
            return self.function_range(
                &[Expr::Call(call)],
                false,
                Some(&Alias { name: alias.name.clone(), columns: Vec::new() }),
            );
        }
        if let ([Expr::Call(written)], false) = (calls, ordinality) {
            let name = alias.map_or(written.name.bare(), |it| &it.name.value);
            let inlined = self.seeing(0, Clause::FromFunction, |binder| {
                binder.named_call(written).and_then(|call| binder.inline_set(&call, name))
            })?;
            if let Some((output, returns)) = inlined {
                return self.add_function_range(output, (Some(name), alias), Some(returns));
            }
        }
        let mut functions =
            self.seeing(0, Clause::FromFunction, |binder| binder.functions(calls))?;
        let name = functions.first().map(|function| function.name.clone());
        if let ([function], Some(alias)) = (&mut functions[..], alias) {
            function.name.clone_from(&alias.name.value);
        }
        for function in &mut functions {
            if function.value.ty.is_any_record()
                && !matches!(&function.value.scalar, Scalar::Call(it, _) if it.name() == "row")
            {
                fail!(
                    function.value.position,
                    SYNTAX_ERROR,
                    "a column definition list is required for functions returning \"record\""
                );
            }
        }
        for (function, call) in functions.iter_mut().zip(calls) {
            function.name =
                self.output_name(call, &function.value)?.unwrap_or(function.name.clone());
        }
        let returns = functions
            .first()
            .filter(|_| functions.len() == 1 && !ordinality)
            .map(|it| it.value.ty.clone());
        let output = self.function_rows(functions, ordinality)?;
        self.add_function_range(output, (name.as_deref(), alias), returns)
    }

    /// `returns` is the type of the only call.
    fn add_function_range(
        &mut self,
        output: Output,
        (name, alias): (Option<&str>, Option<&Alias>),
        returns: Option<Type>,
    ) -> Result<Rows> {
        let rows = self.add_range(output, name, alias)?;
        if let Some((range, returns)) = self.scopes.level().ranges.last_mut().zip(returns) {
            range.is_scalar = !returns.is_record();
            range.row_type =
                Some(returns).filter(|it| matches!(it, Type::User(_)) && it.is_record());
        }
        Ok(rows)
    }

    /// That of the only output parameter of a user's function.
    fn output_name(&mut self, call: &Expr, value: &Typed) -> Result<Option<String>> {
        let Expr::Call(written) = call else { return Ok(None) };
        let call = self.named_call(written)?;
        let has_one_output =
            |it: &Arc<Object>| it.item.routine().is_some_and(|it| it.outputs().count() == 1);
        if value.ty.is_record() || !call.routines.iter().any(has_one_output) {
            return Ok(None);
        }
        let chosen = self.seeing(0, Clause::FromFunction, |binder| {
            binder.arguments(&call).and_then(|given| binder.choose_routine(&call, &given))
        })?;
        Ok(if let Chosen::User(it) = chosen {
            Some(it.returns.name).filter(|it| !it.is_empty())
        } else {
            None
        })
    }

    /// The calls that one item of `FROM` makes, each with the function's name.
    fn functions(&mut self, calls: &[Expr]) -> Result<Vec<Field>> {
        let mut functions = Vec::new();
        for expr in calls {
            let name = column_name(expr, "");
            match expr {
                // `unnest(a, b)` is `ROWS FROM (unnest(a), unnest(b))`.
                Expr::Call(call) if name == "unnest" && call.arguments.len() > 1 => {
                    let mut call = self.named_call(call)?;
                    for argument in call.arguments.chunks(1) {
                        call.arguments = argument;
                        functions.push(Field { name: name.clone(), value: self.call(&call)? });
                    }
                }
                _ => functions.push(Field { name, value: self.expr(expr)? }),
            }
        }
        Ok(functions)
    }

    fn function_rows(&mut self, functions: Vec<Field>, ordinality: bool) -> Result<Output> {
        let mut rows = Rows::unit();
        let (mut calls, mut columns) = (Vec::new(), Vec::new());
        let mut width = 0;
        // Each column is an expression over the columns of the calls, or over those of `rows`.
        for Field { name, value } in functions {
            let slot = value.scalar.as_column().map(|id| self.planner.slots.get(id).clone());
            let (mut call, single) = match slot.as_deref() {
                Some(Slot::Set { call, .. }) => (call.clone(), None),
                _ => (one_row()?, Some(value.clone())),
            };
            let inner = call.arguments.iter().chain(single.iter().map(|value| &value.scalar));
            forbid_sets_in_from(&self.planner.slots, inner, value.position)?;
            self.planner.place_filtered(&mut rows, &mut call.arguments, None)?;
            let produced = Field::of_columns(&call.function.columns(), None);
            for mut field in produced.iter().cloned() {
                if field.name.is_empty() {
                    field.name.clone_from(&name);
                }
                field.value.position = value.position;
                columns.push((width, field, single.clone()));
                width += 1;
            }
            calls.push(call);
        }
        let first = flat_map(&mut rows, calls);
        let mut fields = Vec::new();
        for (column, mut field, single) in columns {
            let produced = Scalar::Column(self.slot_at(&mut rows, first + column));
            field.value = match single {
                Some(value) => {
                    let absent = Scalar::null(value.ty.clone());
                    Typed { scalar: when(produced.is_null(), absent, value.scalar), ..value }
                }
                None => Typed { scalar: produced, ..field.value },
            };
            match field.value.ty.is_record() {
                true => fields.extend(self.fields_of(field.value)?),
                false => fields.push(field),
            }
        }
        if ordinality {
            let number = Scalar::Column(self.slot_at(&mut rows, first + width));
            let value = Typed::new(number, Type::Int8, Position::default());
            fields.push(Field { name: "ordinality".to_owned(), value });
        }
        check_width(fields.len())?;
        self.project(rows, Projection::of(fields), Tail::default())
    }
}

fn forbid_sets_in_from<'s>(
    slots: &Slots,
    scalars: impl IntoIterator<Item = &'s Scalar>,
    position: Position,
) -> Result<()> {
    if slots.any(scalars, Slot::is_set) {
        fail!(
            position,
            FEATURE_NOT_SUPPORTED,
            "set-returning functions must appear at top level of FROM"
        );
    }
    Ok(())
}
