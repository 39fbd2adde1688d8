//! PostgreSQL's `jsonb`.

/// A `jsonb` value as rows hold it.
#[derive(Clone, Copy, Debug)]
pub struct Jsonb<'a>(&'a [u8]);
