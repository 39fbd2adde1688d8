//! Assignment, which casts a value in any way that there is: as to a column, or else through its text.

use std::borrow::Cow;
use std::rc::Rc;
use std::sync::Arc;

use freshet_catalog::Catalog;
use freshet_expr::{CastContext, Scalar, cast};
use freshet_repr::{Column, Datum, Result, Row, RowRef, Type, bail, error};

use super::scope::field_of;
use super::word::fitted;
use super::{Frame, Value};
use crate::host::{Host, Reach};
use crate::program::{Place, Receivers, Sql};

fn conversion(catalog: &Catalog, from: &Type, to: &Column) -> Result<Scalar> {
    let value = Scalar::Column(0);
    let direct = cast(value.clone(), from, &to.ty, to.typmod, CastContext::Assignment);
    let through_text = || {
        let read = cast(
            freshet_expr::syntax::output(value, from),
            &Type::Text,
            &to.ty,
            -1,
            CastContext::Explicit,
        )?;
        cast(read, &to.ty, &to.ty, to.typmod, CastContext::Assignment)
    };
    let value = direct
        .or_else(through_text)
        .ok_or_else(|| error!(CANNOT_COERCE, "cannot cast type {from} to {}", to.ty))?;
    Ok(catalog.checked(value, to))
}

impl<H: Host> Frame<'_, H> {
    /// As a row of one column.
    #[inline]
    pub(super) fn converted(&mut self, value: Value, to: &Column) -> Result<Row> {
        if value.ty == to.ty && to.typmod < 0 && to.domain.is_none() {
            Ok(value.row)
        } else {
            self.cast(value, to)
        }
    }

    fn cast(&mut self, mut value: Value, to: &Column) -> Result<Row> {
        if let (Datum::Record(row), [_, ..]) = (value.datum(), value.ty.fields())
            && to.ty.is_record()
            && value.ty != to.ty
        {
            if to.ty.is_any_record() {
                return Ok(value.row);
            }
            let fields = self.fitted_fields(row, value.ty.fields(), to.ty.fields())?;
            value = Value::new(Datum::Record(fields.as_ref()), to.ty.clone());
        }
        if value.datum().is_null() {
            if to.domain.is_none() {
                return Ok(value.row);
            }
            value.ty = to.ty.clone();
        }
        let is_same = |(from, own, _): &&(Type, Column, _)| {
            (from, &own.ty, own.typmod, own.domain) == (&value.ty, &to.ty, to.typmod, to.domain)
        };
        let known = self.types.casts.borrow().iter().find(is_same).map(|it| Rc::clone(&it.2));
        let scalar = match known {
            Some(scalar) => scalar,
            None => {
                let scalar = self
                    .host
                    .binding(None, |context| conversion(context.catalog, &value.ty, to))?;
                let scalar = Rc::new((Reach::of(&scalar), scalar));
                self.types.casts.borrow_mut().push((
                    value.ty.clone(),
                    to.clone(),
                    Rc::clone(&scalar),
                ));
                scalar
            }
        };
        let (Frame { host, arena, .. }, (reach, scalar)) = (self, &*scalar);
        arena.reset();
        host.evaluating(*reach, |context| {
            Ok(Row::pack([scalar.eval(&[value.datum()], arena, context)?]))
        })
    }

    /// Those that are missing are NULL, and those that are left over are dropped.
    fn fitted_fields(&mut self, row: RowRef<'_>, own: &[Column], wanted: &[Column]) -> Result<Row> {
        let (mut values, mut fields) = (row.iter().zip(own), Row::default());
        for field in wanted {
            let value = values.next().map_or_else(
                || Value::new(Datum::Null, Type::Text),
                |(it, own)| Value::new(it, own.ty.clone()),
            );
            fields.append(self.converted(value, field)?.as_ref());
        }
        Ok(fields)
    }

    /// `None`, with nothing done, unless it is plain arithmetic for a plain integer variable.
    #[inline]
    pub(super) fn assign_integer(&mut self, place: &Place, value: &Sql) -> Option<()> {
        let declared = &self.types.declared[place.variable];
        let number = fitted(self.word(value, false)?, &declared.ty)?;
        declared.domain.is_none().then(|| self.values[place.variable].set_integer(number))
    }

    #[inline]
    pub(super) fn assign(&mut self, place: &Place, value: Value) -> Result<()> {
        let (id, declared) = (place.variable, &self.types.declared[place.variable]);
        if place.field.is_none()
            && value.ty == declared.ty
            && declared.typmod < 0
            && declared.domain.is_none()
            && !value.datum().is_null()
        {
            self.values[id] = value;
            return Ok(());
        }
        self.assign_any(place, value)
    }

    fn assign_any(
        &mut self,
        Place { variable: id, field }: &Place,
        mut value: Value,
    ) -> Result<()> {
        let (variable, types) = (&self.instance.program.variables[*id], Rc::clone(&self.types));
        let declared = &types.declared[*id];
        if let Some(field) = field {
            let (at, ty) =
                (field_of(&variable.name, &self.values[*id], field)?, self.values[*id].ty.clone());
            let new = self.converted(value, &ty.fields()[at])?;
            let old = if let Datum::Record(old) = self.values[*id].datum() {
                old
            } else {
                RowRef::default()
            };
            let old = old.iter().chain(std::iter::repeat(Datum::Null)).take(ty.fields().len());
            let fields = Row::pack(
                old.enumerate()
                    .map(|(place, old)| if place == at { new.as_ref().first() } else { old }),
            );
            value = Value::new(Datum::Record(fields.as_ref()), ty);
        }
        if variable.is_not_null && value.datum().is_null() {
            bail!(
                NULL_VALUE_NOT_ALLOWED,
                "null value cannot be assigned to variable \"{}\" declared NOT NULL",
                variable.name
            );
        }
        self.values[*id] = match &declared.ty {
            Type::Unknown if value.ty.is_record() || !value.datum().is_null() => value,
            Type::Unknown => Value { ty: self.values[*id].ty.clone(), ..value },
            ty if ty.is_any_record() && value.ty.is_record() => value,
            ty => Value { row: self.converted(value, declared)?, ty: ty.clone() },
        };
        Ok(())
    }

    /// Without a row, all are NULL.
    pub(super) fn receive(
        &mut self,
        into: &Receivers,
        columns: &Arc<[Column]>,
        row: Option<&Row>,
    ) -> Result<()> {
        let nulls = || Row::pack(columns.iter().map(|_| Datum::Null));
        let row = row.map_or_else(|| Cow::Owned(nulls()), Cow::Borrowed);
        if let [place @ Place { variable, field: None }] = &into.places[..]
            && self.values[*variable].ty.is_record()
        {
            let record =
                Value::new(Datum::Record(Row::as_ref(&row)), Type::Record(Arc::clone(columns)));
            return self.assign(place, record);
        }
        let mut values = row.iter().zip(columns.iter());
        into.places.iter().try_for_each(|place| {
            self.assign(
                place,
                values.next().map_or_else(
                    || Value::new(Datum::Null, Type::Text),
                    |(it, own)| Value::new(it, own.ty.clone()),
                ),
            )
        })
    }
}
