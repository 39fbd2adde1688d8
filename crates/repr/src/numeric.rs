//! PostgreSQL's `numeric`.

/// A `numeric` as rows hold it.
#[derive(Clone, Copy, Debug)]
pub struct PackedNumeric<'a>(&'a [u8]);
