//! The meaning of `OFFSET` and `LIMIT`, for both executors.

use freshet_expr::{Context, Scalar};
use freshet_repr::{Arena, Datum, Diff, Result, bail};

use super::Slice;

impl Slice {
    /// The offset and the limit for the group that has a row of these `columns`.
    pub fn eval<'a>(
        &'a self,
        columns: &[Datum<'a>],
        arena: &'a Arena,
        context: &dyn Context,
    ) -> Result<(Diff, Option<Diff>)> {
        let count = |scalar: &'a Option<Scalar>| -> Result<Option<Diff>> {
            let datum = scalar.as_ref().map(|it| it.eval(columns, arena, context)).transpose()?;
            Ok(if let Some(Datum::Int(count)) = datum { Some(count) } else { None })
        };
        let offset = count(&self.offset)?.unwrap_or(0);
        if offset < 0 {
            bail!(INVALID_ROW_COUNT_IN_RESULT_OFFSET_CLAUSE, "OFFSET must not be negative");
        }
        let limit = count(&self.limit)?;
        if limit.is_some_and(|limit| limit < 0) {
            bail!(INVALID_ROW_COUNT_IN_LIMIT_CLAUSE, "LIMIT must not be negative");
        }
        Ok((offset, limit))
    }
}
