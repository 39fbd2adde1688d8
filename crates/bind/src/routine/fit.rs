//! How the columns of the last statement of an SQL function make its result.

use freshet_catalog::Catalog;
use freshet_expr::{CastContext, Scalar, cast, syntax};
use freshet_repr::{Column, Result, Type, error};

/// Expressions over those columns.
pub enum Fit {
    Value(Scalar),
    /// Of a record.
    Fields(Vec<Scalar>),
}

impl Fit {
    pub fn into_value(self, ty: &Type) -> Scalar {
        match self {
            Fit::Value(value) => value,
            Fit::Fields(fields) => syntax::row(fields, ty),
        }
    }
}

/// No `columns` are those of a statement that returns no rows.
pub fn fit_columns(catalog: &Catalog, columns: Option<&[Column]>, result: &Column) -> Result<Fit> {
    let mismatch = |detail: String| {
        error!(
            INVALID_FUNCTION_DEFINITION,
            "return type mismatch in function declared to return {}", result.ty
        )
        .with_detail(detail)
    };
    let Some(columns) = columns else {
        return Err(mismatch(
            "Function's final statement must be SELECT or INSERT/UPDATE/DELETE RETURNING.".into(),
        ));
    };
    let fitted = |at: usize, to: &Column| {
        let value =
            cast(Scalar::Column(at), &columns[at].ty, &to.ty, to.typmod, CastContext::Assignment)?;
        Some(catalog.checked(value, to))
    };
    if !result.ty.is_record() {
        let [only] = columns else {
            return Err(mismatch("Final statement must return exactly one column.".into()));
        };
        return fitted(0, result)
            .map(Fit::Value)
            .ok_or_else(|| mismatch(format!("Actual return type is {}.", only.ty)));
    }
    let fields = result.ty.fields();
    if let [only] = columns
        && only.ty.is_record()
        && !matches!(fields, [field] if field.ty.is_record() && only.ty.oid() != result.ty.oid())
        && let Some(value) = fitted(0, result)
    {
        let differs = |(own, it): (&Column, &Column)| own.ty.oid() != it.ty.oid();
        if matches!(result.ty, Type::Record(_)) && only.ty.fields().iter().zip(fields).any(differs)
        {
            return Ok(Fit::Value(Scalar::Error(error!(
                DATATYPE_MISMATCH,
                "function return row and query-specified return row do not match"
            ))));
        }
        return Ok(Fit::Value(value));
    } else if result.ty.is_any_record() {
        return Ok(Fit::Fields((0..columns.len()).map(Scalar::Column).collect()));
    } else if columns.len() != fields.len() {
        let amount = if columns.len() > fields.len() { "many" } else { "few" };
        return Err(mismatch(format!("Final statement returns too {amount} columns.")));
    }
    let field = |(at, to): (usize, &Column)| {
        let detail = || {
            format!(
                "Final statement returns {} instead of {} at column {}.",
                columns[at].ty,
                to.ty,
                at + 1
            )
        };
        fitted(at, to).ok_or_else(|| mismatch(detail()))
    };
    let fields = Fit::Fields(fields.iter().enumerate().map(field).collect::<Result<_>>()?);
    Ok(if result.domain.is_some() {
        Fit::Value(catalog.checked(fields.into_value(&result.ty), result))
    } else {
        fields
    })
}
