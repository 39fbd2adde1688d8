//! Casts.

use freshet_repr::{Result, Type};

use crate::{CastContext, Scalar};

/// Converts `value` and applies `typmod` (-1 for none), if `context` allows that cast. The caller
/// parses unknown literals itself, so that their errors have a position.
pub fn cast(
    _value: Scalar,
    _from: &Type,
    _to: &Type,
    _typmod: i32,
    _context: CastContext,
) -> Option<Scalar> {
    todo!()
}

/// The type that the branches of a `construct` such as `UNION` or `CASE` are cast to.
pub fn common_type(_construct: &str, _types: &[Type]) -> Result<Type> {
    todo!()
}
