//! Expressions outside any query: over one row, or over nothing.

use crate::expression::collation::{Derived, needs_bytes};
use freshet_catalog::Object;
use freshet_expr::{Scalar, resolve_function};
use freshet_plan::logical::Relation;
use freshet_repr::{Column, Datum, ObjectId, Result, Type};
use freshet_syntax::tree::Expr;

use crate::object::columns_of;
use crate::planner::rows::Rows;
use crate::query::Output;
use crate::scope::Field;
use crate::typing::{Typed, apply};
use crate::{Binder, Clause, Typing};

/// The row that an expression can read. `Scalar::Column(n)` is `columns[n]`.
pub struct RowScope<'a> {
    pub name: &'a str,
    pub columns: &'a [Column],
    pub object: Option<ObjectId>,
}

impl RowScope<'_> {
    pub fn of(relation: &Object) -> RowScope<'_> {
        RowScope { name: &relation.name, columns: columns_of(relation), object: Some(relation.id) }
    }
}

/// What an expression's value is for.
#[derive(Clone, Copy)]
pub enum Assigned<'a> {
    /// An unknown literal stays one.
    Any,
    /// An unknown literal is text.
    Resolved,
    Condition,
    Column(&'a Column),
    /// A `bigint` or `timestamptz`, as microseconds since the Unix epoch.
    Time,
}

impl Binder<'_> {
    pub fn standalone(
        &mut self,
        expr: &Expr,
        clause: Clause,
        scope: Option<&RowScope<'_>>,
        assigned: Assigned<'_>,
    ) -> Result<(Scalar, Type)> {
        self.in_level(clause, |binder| {
            let mut row = enter(binder, scope)?;
            let value = binder.expr(expr)?;
            let (scalar, ty) = match assigned {
                Assigned::Any => (value.scalar, value.ty),
                Assigned::Resolved => {
                    let value = binder.typing().resolve(value)?;
                    key_part(binder, value, clause)?
                }
                Assigned::Condition => {
                    let what = if clause == Clause::Check { "CHECK" } else { "WHERE" };
                    (binder.typing().coerce_operand(value, &Type::Bool, what)?, Type::Bool)
                }
                Assigned::Column(column) => {
                    let is_default = matches!(clause, Clause::Default | Clause::Generation);
                    let what = if is_default { "default expression" } else { "expression" };
                    (binder.typing().assign(value, column, what)?, column.ty.clone())
                }
                Assigned::Time => (time(&mut binder.typing(), value)?, Type::Int8),
            };
            Ok((binder.planner.place(&mut row, scalar)?, ty))
        })
    }

    /// Whether the values of an expression over a row sort otherwise than by code point.
    pub fn is_linguistic(&mut self, expr: &Expr, scope: &RowScope<'_>) -> Result<bool> {
        self.in_level(Clause::PartitionKey, |binder| {
            let value = enter(binder, Some(scope)).and_then(|_| binder.expr(expr))?;
            Ok(binder.names.order_of(&value)?.is_some())
        })
    }

    /// A condition on the rows of a relation.
    pub fn row_condition(&mut self, expr: &Expr, clause: Clause, on: &Object) -> Result<Scalar> {
        Ok(self.standalone(expr, clause, Some(&RowScope::of(on)), Assigned::Condition)?.0)
    }
}

/// An index is in the order of a collation only if it names one, so that others serve equality.
fn key_part(binder: &Binder<'_>, value: Typed, clause: Clause) -> Result<(Scalar, Type)> {
    let collating = match (clause, value.collation) {
        (Clause::Index, Derived::Explicit(_)) => binder.names.order_of(&value)?,
        (Clause::Index | Clause::PartitionKey, _) => binder.names.equality_of(&value)?,
        _ => None,
    };
    match collating {
        Some(_) if clause == Clause::PartitionKey => Err(needs_bytes("partition keys")),
        Some(collating) => Ok((collating.key(value.scalar), Type::Bytea)),
        None => Ok((value.scalar, value.ty)),
    }
}

fn enter(binder: &mut Binder<'_>, scope: Option<&RowScope<'_>>) -> Result<Rows> {
    let Some(RowScope { name, columns, object }) = scope else { return Ok(Rows::unit()) };
    let object = object.and_then(|id| binder.names.catalog.get(id)).map(|object| &**object);
    let output = Output::new(Relation::empty(columns.len()), Field::of_columns(columns, object));
    binder.add_range(output, Some(name), None)
}

fn time(typing: &mut Typing<'_, '_>, value: Typed) -> Result<Scalar> {
    let is_timestamp = match (&value.ty, value.scalar.as_literal()) {
        (Type::Unknown, Some(Datum::Text(text))) => text.trim().parse::<i64>().is_err(),
        (ty, _) => matches!(ty, Type::Date | Type::Timestamp | Type::TimestampTz),
    };
    if !is_timestamp {
        return typing.coerce_operand(value, &Type::Int8, "AS OF or UP TO");
    }
    let position = value.position;
    let extract = resolve_function("extract", &[Type::Text, Type::TimestampTz])?;
    let field = Scalar::literal(Datum::Text("epoch"), Type::Text);
    let seconds = apply(extract.routine, vec![field, typing.coerce(value, &Type::TimestampTz)?])?;
    let million = Typed::literal(Datum::Int(1_000_000), Type::Int4, position);
    let seconds = Typed::new(seconds, extract.returns, position);
    let micros = typing.operator("*", vec![seconds, million], position)?;
    typing.coerce(micros, &Type::Int8)
}
