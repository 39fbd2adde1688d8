//! `json_to_record` and its kin, whose columns the query declares.

use freshet_expr::{CastContext, Comparison, Scalar};
use freshet_repr::{Column, Datum, Error, Result, Type, error};
use freshet_syntax::tree::{Alias, Argument};

use crate::expression::call::Call;
use crate::planner::rows::{Rows, when};
use crate::query::cte::declared_columns;
use crate::query::ordering::Projection;
use crate::query::table_function::forbid_sets_in_from;
use crate::query::{Output, Tail};
use crate::scope::Field;
use crate::typing::Typed;
use crate::{Binder, Clause, Typing};

/// The type that a function of this family reads, and whether it reads an array of objects.
pub(crate) fn json_record_kind(name: &str) -> Option<(Type, bool)> {
    match name {
        "json_to_record" => Some((Type::Json, false)),
        "json_to_recordset" => Some((Type::Json, true)),
        "jsonb_to_record" => Some((Type::Jsonb, false)),
        "jsonb_to_recordset" => Some((Type::Jsonb, true)),
        _ => None,
    }
}

fn text(text: &str) -> Scalar {
    Scalar::literal(Datum::Text(text), Type::Text)
}

pub(crate) fn json_records(
    binder: &mut Binder<'_>,
    call: &Call<'_>,
    (json, many): (Type, bool),
    alias: Option<&Alias>,
) -> Result<Rows> {
    let (name, position) = (&call.name, call.position);
    let is_typed = |alias: &&Alias| alias.columns.first().is_some_and(|first| first.1.is_some());
    let Some(alias) = alias.filter(is_typed) else {
        fail!(
            position,
            SYNTAX_ERROR,
            "a column definition list is required for functions returning \"record\""
        );
    };
    let ([Argument { name: None, value: argument }], false) =
        (call.arguments, call.written.is_variadic)
    else {
        fail!(position, UNDEFINED_FUNCTION, "function {name} takes one argument of type {json}");
    };
    call.check_plain()?;
    let columns = declared_columns(&mut binder.names, alias)?;
    let output = binder.seeing(0, Clause::FromFunction, |binder| -> Result<Output> {
        let document = binder.expr(argument)?;
        forbid_sets_in_from(&binder.planner.slots, [&document.scalar], position)?;
        let document =
            binder.typing().coerce_or(document, &json, -1, CastContext::Implicit, |found| {
                error!(UNDEFINED_FUNCTION, "function {name}({found}) does not exist")
            })?;
        let mut object = Typed::new(document, json.clone(), position);
        if many {
            object = binder.builtin(&format!("{json}_array_elements"), object)?;
        }
        binder.share(&mut object.scalar, 2)?;
        let kind = binder.builtin(&format!("{json}_typeof"), object.clone())?.scalar;
        let objects = if many { "an array of objects" } else { "an object" };
        let refusal = error!(INVALID_PARAMETER_VALUE, "argument of {name} must be {objects}");
        let is_other = kind.compare(Comparison::NotEq, text("object"));
        object.scalar = when(is_other, Scalar::Error(refusal), object.scalar);
        binder.share(&mut object.scalar, columns.len())?;
        let targets =
            columns.iter().map(|column| json_field(&mut binder.typing(), &object, column));
        let projection = Projection::of(targets.collect::<Result<_>>()?);
        binder.project(Rows::unit(), projection, Tail::default())
    })?;
    binder.add_range(output, Some(&alias.name.value), None)
}

/// The member of `object` that `column` names, as that column's type.
fn json_field(typing: &mut Typing<'_, '_>, object: &Typed, column: &Column) -> Result<Field> {
    let position = object.position;
    let mut member = |operator| {
        let key = Typed::new(text(&column.name), Type::Text, position);
        typing.operator(operator, vec![object.clone(), key], position)
    };
    let mut value = member("->>")?;
    match column.ty {
        Type::Json | Type::Jsonb => {
            let nested = member("->")?;
            let scalar =
                when(value.scalar.is_null(), Scalar::null(nested.ty.clone()), nested.scalar);
            value = Typed { scalar, ..nested };
        }
        Type::Array(_) | Type::Record(_) => {
            let feature = format_args!("reading a column of type {} from JSON", column.ty);
            return Err(position.mark(Error::unsupported(feature)));
        }
        _ => {}
    }
    let value = Typed::new(typing.coerce(value, &column.ty)?, column.ty.clone(), position);
    let scalar = typing.assign(value.clone(), column, "expression")?;
    Ok(Field { name: column.name.clone(), value: Typed { scalar, typmod: column.typmod, ..value } })
}
