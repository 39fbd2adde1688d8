//! Set-returning functions, in `FROM` and in the select list.

use std::collections::HashMap;

use freshet_expr::{Routine, Scalar, resolve_function};
use freshet_plan::logical::{Relation, TableCall};
use freshet_repr::{Datum, Error, Result, Type};
use freshet_syntax::tree::{Alias, Expr, Position};

use super::coerce::Typed;
use super::column_name::column_name;
use super::json_record::json_record_kind;
use super::ordering::Projection;
use super::query::{Output, Tail, check_width};
use super::rows::{RowOrder, Rows, when};
use super::scope::Field;
use super::slot::{Slot, SlotId};
use super::{Binder, Clause, NESTING_COST, refuse};

fn slots_outside_keys<'s>(scalar: &'s Scalar, rows: &Rows, found: &mut Vec<&'s Scalar>) {
    if rows.key_place(scalar).is_none() {
        found.extend(scalar.as_column().map(|_| scalar));
        scalar.for_each_child(|child| slots_outside_keys(child, rows, found));
    }
}

/// Runs `calls` in lockstep. Returns the first of their columns; the last is the row number.
fn flat_map(rows: &mut Rows, calls: Vec<TableCall>) -> usize {
    let width: usize = calls.iter().map(|call| call.function.columns().len()).sum();
    let first = rows.extend(width + 1, |input| Relation::FlatMap {
        input: Box::new(input),
        calls,
        ordinality: true,
    });
    rows.order.by.extend(RowOrder::ascending(first + width).by);
    first
}

/// A call that yields one row.
fn one_row() -> Result<TableCall> {
    let one = Scalar::literal(Datum::Int(1), Type::Int4);
    match resolve_function("generate_series", &[Type::Int4, Type::Int4])?.routine {
        Routine::Table(function) => Ok(TableCall { function, arguments: vec![one.clone(), one] }),
        _ => Err(Error::internal("generate_series returns no set")),
    }
}

impl Binder<'_> {
    /// Gives each row as many rows as the set-returning calls in `scalars` yield. Calls that are
    /// nested equally deep run in lockstep.
    pub(super) fn expand_sets(&mut self, rows: &mut Rows, scalars: &[Scalar]) -> Result<()> {
        if !self.slots.any_set() {
            return Ok(());
        }
        let pending = |id: SlotId| !rows.places.contains_key(&id);
        let mut roots = Vec::new();
        scalars.iter().for_each(|scalar| slots_outside_keys(scalar, rows, &mut roots));
        let mut depths: HashMap<SlotId, usize> = HashMap::new();
        let mut rounds: Vec<Vec<_>> = Vec::new();
        for (id, slot) in self.slots.reachable(roots, |id, _| pending(id)) {
            let inner = self.slots.reads(id).iter().filter_map(|read| depths.get(read)).max();
            let depth = inner.copied().unwrap_or(0);
            let expands = slot.is_set() && pending(id);
            depths.insert(id, depth + usize::from(expands));
            if expands {
                rounds.resize_with(rounds.len().max(depth + 1), Vec::new);
                rounds[depth].push((id, slot));
            }
        }
        for round in rounds {
            self.spend(NESTING_COST)?;
            let (mut calls, mut values) = (Vec::new(), Vec::new());
            for (id, slot) in round {
                let Slot::Set { call, value, .. } = &*slot else { continue };
                let mut call = call.clone();
                self.place_filtered(rows, &mut call.arguments, None)?;
                values.push((id, value.clone(), call.function.columns().len()));
                calls.push(call);
            }
            let mut first = flat_map(rows, calls);
            for (id, mut value, width) in values {
                value.permute(|column| first + column);
                let place = rows.column(value);
                rows.places.insert(id, place);
                first += width;
            }
        }
        Ok(())
    }

    /// A function in `FROM`, or `ROWS FROM`.
    pub(super) fn function_range(
        &mut self,
        calls: &[Expr],
        ordinality: bool,
        alias: Option<&Alias>,
    ) -> Result<Rows> {
        if let ([Expr::Call(call)], false) = (calls, ordinality)
            && let call = self.named_call(call)?
            && let Some(kind) = json_record_kind(&call.name)
        {
            return self.json_records(&call, kind, alias);
        }
        let mut functions =
            self.seeing(0, Clause::FromFunction, |binder| binder.functions(calls))?;
        let name = functions.first().map(|function| function.name.clone());
        if let ([function], Some(alias)) = (&mut functions[..], alias) {
            function.name.clone_from(&alias.name.value);
        }
        let is_record =
            matches!(&functions[..], [only] if matches!(only.value.ty, Type::Record(_)));
        let mut columns = alias.iter().flat_map(|alias| &alias.columns);
        if let Some((typed, _)) = columns.find(|(_, ty)| ty.is_some()) {
            refuse(is_record, "a column definition list for this function")?;
            fail!(
                typed.position(),
                SYNTAX_ERROR,
                "a column definition list is only allowed for functions returning \"record\""
            );
        }
        let scalar = functions.len() == 1 && !is_record;
        let output = self.function_rows(functions, ordinality)?;
        let rows = self.add_range(output, name.as_deref(), alias)?;
        if let Some(range) = self.level().ranges.last_mut() {
            range.is_scalar = scalar && !ordinality;
        }
        Ok(rows)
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
            let slot = value.scalar.as_column().map(|id| self.slots.get(id).clone());
            let (mut call, single) = match slot.as_deref() {
                Some(Slot::Set { call, .. }) => (call.clone(), None),
                _ => (one_row()?, Some(value.clone())),
            };
            let inner = call.arguments.iter().chain(single.iter().map(|value| &value.scalar));
            self.forbid_sets_in_from(inner, value.position)?;
            self.place_filtered(&mut rows, &mut call.arguments, None)?;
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
            match field.value.ty {
                Type::Record(_) => fields.extend(self.fields_of(field.value)?),
                _ => fields.push(field),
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

    pub(super) fn forbid_sets_in_from<'s>(
        &self,
        scalars: impl IntoIterator<Item = &'s Scalar>,
        position: Position,
    ) -> Result<()> {
        if self.slots.any(scalars, Slot::is_set) {
            fail!(
                position,
                FEATURE_NOT_SUPPORTED,
                "set-returning functions must appear at top level of FROM"
            );
        }
        Ok(())
    }
}
