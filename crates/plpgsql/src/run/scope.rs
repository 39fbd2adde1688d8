//! The variables that one place in a body sees, as the parameters of its statement.

use std::cell::RefCell;

use freshet_bind::{Precedence, Variable, Variables};
use freshet_expr::Literal;
use freshet_repr::{Column, Datum, Result, Row, Type, error};
use freshet_syntax::tree::Ident;

use super::Value;
use crate::host::Arguments;
use crate::instance::TriggerCall;
use crate::program::{Program, VariableId, find};

/// What a parameter stands for.
#[derive(PartialEq)]
pub(crate) struct Reference {
    pub variable: VariableId,
    pub field: Option<usize>,
    /// That of the variable when the statement was bound. A record can get another.
    pub ty: Type,
}

impl Reference {
    #[inline]
    pub fn read<'v>(&self, values: &'v [Value]) -> Datum<'v> {
        match (values[self.variable].datum(), self.field) {
            (whole, None) => whole,
            (Datum::Record(fields), Some(at)) => fields.iter().nth(at).unwrap_or(Datum::Null),
            (_, Some(_)) => Datum::Null,
        }
    }
}

#[derive(Default)]
pub(crate) struct References {
    pub all: Vec<Reference>,
    /// Whether the statement has the rows of a transition table built in.
    pub are_for_one_run: bool,
}

pub(crate) struct Scope<'a> {
    pub program: &'a Program,
    /// The innermost one that it sees.
    pub names: usize,
    pub values: &'a [Value],
    pub declared: &'a [Column],
    pub references: &'a RefCell<References>,
    pub trigger: Option<&'a TriggerCall<'a>>,
}

pub(super) fn field_of(name: &str, record: &Value, field: &str) -> Result<usize> {
    if record.ty.is_any_record() && record.datum().is_null() {
        return Err(error!(
            OBJECT_NOT_IN_PREREQUISITE_STATE,
            "record \"{name}\" is not assigned yet"
        )
        .with_detail("The tuple structure of a not-yet-assigned record is indeterminate."));
    }
    let at = record.ty.fields().iter().position(|it| it.name == field);
    at.ok_or_else(|| error!(UNDEFINED_COLUMN, "record \"{name}\" has no field \"{field}\""))
}

impl Scope<'_> {
    fn find(&self, parts: &[Ident]) -> Option<(VariableId, usize)> {
        let parts = Vec::from_iter(parts.iter().map(|it| &*it.value));
        find(&self.program.names, self.names, &parts, |id| self.values[id].ty.is_record())
    }
}

impl Variables for Scope<'_> {
    fn named(&self, parts: &[Ident]) -> Result<Option<Variable>> {
        let Some((variable, used)) = self.find(parts) else { return Ok(None) };
        let (value, declared) = (&self.values[variable], &self.declared[variable]);
        let field = parts
            .get(used)
            .map(|it| field_of(&parts[used - 1].value, value, &it.value))
            .transpose()?;
        let column = match field.map(|at| &value.ty.fields()[at]) {
            Some(field) if field.ty == Type::Unknown => Column::new("", Type::Text),
            Some(field) => field.clone(),
            None => Column { ty: value.ty.clone(), ..declared.clone() },
        };
        let (reference, all) = (
            Reference { variable, field, ty: value.ty.clone() },
            &mut self.references.borrow_mut().all,
        );
        let parameter = all.iter().position(|it| *it == reference).unwrap_or(all.len());
        all.extend((parameter == all.len()).then_some(reference));
        Ok(Some(Variable { parameter, column, parts: used + usize::from(field.is_some()) }))
    }

    fn precedence(&self) -> Precedence {
        self.program.precedence
    }

    fn relation(&self, name: &str) -> Option<(Vec<Column>, Vec<Row>)> {
        let TriggerCall { trigger, table, transitions, .. } = self.trigger?;
        let at = [&trigger.old_table, &trigger.new_table]
            .iter()
            .position(|it| it.as_deref() == Some(name))?;
        self.references.borrow_mut().are_for_one_run = true;
        Some((table.item.columns().to_vec(), transitions[at].to_vec()))
    }

    fn cursor(&self, variable: &Ident) -> Option<String> {
        let value = &self.values[self.find(std::slice::from_ref(variable))?.0];
        if let (Type::RefCursor, Datum::Text(name)) = (&value.ty, value.datum()) {
            Some(name.to_owned())
        } else {
            None
        }
    }
}

impl Arguments for Scope<'_> {
    fn values(&self) -> Vec<Literal> {
        let value = |it: &Reference| {
            Literal::new(
                it.read(self.values),
                it.field.map_or(&it.ty, |at| &it.ty.fields()[at].ty).clone(),
            )
        };
        self.references.borrow().all.iter().map(value).collect()
    }
}

/// The values after the `USING` of a dynamic statement.
pub(super) struct Using<'a> {
    pub values: Vec<Literal>,
    pub scope: Scope<'a>,
}

impl Variables for Using<'_> {
    fn named(&self, parts: &[Ident]) -> Result<Option<Variable>> {
        let number = parts[0]
            .value
            .strip_prefix('$')
            .and_then(|it| it.parse::<usize>().ok()?.checked_sub(1));
        let variable = |parameter: usize| {
            Some(Variable {
                parameter,
                column: Column::new("", self.values.get(parameter)?.ty.clone()),
                parts: 1,
            })
        };
        Ok(number.and_then(variable))
    }

    fn precedence(&self) -> Precedence {
        Precedence::Column
    }

    fn relation(&self, name: &str) -> Option<(Vec<Column>, Vec<Row>)> {
        self.scope.relation(name)
    }
}

impl Arguments for Using<'_> {
    fn values(&self) -> Vec<Literal> {
        self.values.clone()
    }
}
