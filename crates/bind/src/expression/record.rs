//! Rows as values: constructors, fields, and `.*`.

use freshet_expr::{Scalar, syntax};
use freshet_repr::{Column, Error, Result, Type};
use freshet_syntax::tree::{Expr, Ident, ObjectName, Position, Selector};

use crate::planner::too_complex;
use crate::query::MAX_COLUMNS;
use crate::scope::Field;
use crate::typing::Typed;
use crate::{Binder, Typing};

/// Bounds a record's fields, those of records inside it included. Types are walked as trees.
const MAX_NESTED_FIELDS: usize = 20_000;

fn nested_fields(ty: &Type) -> usize {
    ty.element().unwrap_or(ty).fields().iter().map(|field| 1 + nested_fields(&field.ty)).sum()
}

pub(crate) fn record(fields: Vec<Field>, position: Position) -> Result<Typed> {
    if fields.len() > MAX_COLUMNS {
        fail!(position, TOO_MANY_COLUMNS, "ROW expressions can have at most {MAX_COLUMNS} entries");
    }
    let ty = Type::Record(fields.iter().map(Field::column).collect());
    if nested_fields(&ty) > MAX_NESTED_FIELDS {
        return Err(too_complex());
    }
    let scalars = fields.into_iter().map(|field| field.value.scalar).collect();
    Ok(Typed::new(syntax::row(scalars, &ty), ty, position))
}

pub(crate) fn field(record: Typed, name: &Ident) -> Result<Typed> {
    let (ty, at) = (&record.ty, record.position);
    let Some(columns) = ty.is_record().then(|| ty.fields()) else {
        fail!(
            at,
            WRONG_OBJECT_TYPE,
            "column notation .{name} applied to type {ty}, which is not a composite type"
        );
    };
    let Some(index) = columns.iter().position(|column| column.name == name.value) else {
        if let Type::User(_) = ty {
            fail!(at, UNDEFINED_COLUMN, "column \"{name}\" not found in data type {ty}");
        }
        fail!(at, UNDEFINED_COLUMN, "could not identify column \"{name}\" in record data type");
    };
    Ok(field_at(record.scalar, columns, index, at))
}

fn field_at(record: Scalar, columns: &[Column], index: usize, position: Position) -> Typed {
    let Column { ty, typmod, domain, .. } = &columns[index];
    let ty = if *ty == Type::Unknown { Type::Text } else { ty.clone() };
    Typed {
        typmod: *typmod,
        domain: *domain,
        ..Typed::new(syntax::field(record, columns, index), ty, position)
    }
}

impl Binder<'_> {
    pub(crate) fn row(&mut self, fields: &[Expr]) -> Result<Typed> {
        let values = self.expanded(fields, Self::expr)?;
        anonymous_record(&mut self.typing(), values)
    }

    /// Binds a list in which `table.*` and `(row).*` stand for their columns.
    pub(crate) fn expanded<T: From<Typed>>(
        &mut self,
        list: &[Expr],
        bind: fn(&mut Self, &Expr) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut values = Vec::with_capacity(list.len());
        for expr in list {
            match self.expansion(expr)? {
                Some(fields) => values.extend(fields.into_iter().map(|field| field.value.into())),
                None => values.push(bind(self, expr)?),
            }
        }
        Ok(values)
    }

    /// The columns that `expr` stands for, if it ends in `*`.
    pub(crate) fn expansion(&mut self, expr: &Expr) -> Result<Option<Vec<Field>>> {
        if let Expr::Star(table, position) = expr {
            self.star(table, *position).map(Some)
        } else if let Expr::Indirection(root, selectors) = expr
            && let [selectors @ .., Selector::AllFields] = &selectors[..]
        {
            let record = self.indirection(root, selectors)?;
            self.fields_of(record).map(Some)
        } else {
            Ok(None)
        }
    }

    pub(crate) fn fields_of(&mut self, mut record: Typed) -> Result<Vec<Field>> {
        if !record.ty.is_record() {
            fail!(record.position, WRONG_OBJECT_TYPE, "type {} is not composite", record.ty);
        } else if record.ty.is_any_record() && record.scalar.user_volatility().is_some() {
            fail!(record.position, WRONG_OBJECT_TYPE, "record type has not been registered");
        }
        let columns = record.ty.fields();
        self.planner.spend(columns.len())?;
        self.share(&mut record.scalar, columns.len())?;
        let field = |(index, column): (usize, &Column)| Field {
            name: column.name.clone(),
            value: field_at(record.scalar.clone(), columns, index, record.position),
        };
        Ok(columns.iter().enumerate().map(field).collect())
    }

    pub(crate) fn indirection(&mut self, root: &Expr, selectors: &[Selector]) -> Result<Typed> {
        let (value, selectors) = match (root.as_ident(), selectors) {
            (Some(table), [Selector::Field(column), rest @ ..])
                if self.names_row(&table.value)? =>
            {
                (self.column_reference(&ObjectName(vec![table.clone(), column.clone()]))?, rest)
            }
            _ => (self.expr(root)?, selectors),
        };
        // The result is named after the root, and not after a subquery in a subscript.
        let name = self.subquery_column.clone();
        let selected = selectors.iter().try_fold(value, |value, selector| match selector {
            Selector::Field(name) => field(value, name),
            Selector::Subscripts(subscripts) => self.subscripts(value, subscripts),
            Selector::AllFields => Err(value
                .position
                .mark(Error::unsupported("row expansion via \"*\" in this place"))),
        });
        self.subquery_column = name;
        selected
    }
}

pub(crate) fn anonymous_record(typing: &mut Typing<'_, '_>, values: Vec<Typed>) -> Result<Typed> {
    let position = values.first().map(|first| first.position).unwrap_or_default();
    let field = |(number, value): (usize, Typed)| {
        // A bare NULL stays untyped, so that the row matches one with any type there.
        let is_null = value.scalar.as_literal().is_some_and(|datum| datum.is_null());
        let value = if is_null { value } else { typing.resolve(value)? };
        Ok(Field { name: format!("f{number}"), value })
    };
    record((1..).zip(values).map(field).collect::<Result<_>>()?, position)
}
