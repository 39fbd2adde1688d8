//! The definition of a sequence. Its present value is not transactional, and is kept elsewhere.

use std::sync::{Arc, LazyLock};

use freshet_repr::{CollectionId, Column, ObjectId, Result, Type, bail};

#[derive(Clone, Debug)]
pub struct Sequence {
    /// As a relation, it has one row of [`Sequence::columns`].
    pub collection: CollectionId,
    pub ty: Type,
    pub start: i64,
    pub increment: i64,
    pub min: i64,
    pub max: i64,
    pub cache: i64,
    pub cycle: bool,
    /// `OWNED BY`. The sequence goes with that column, but does not depend on it: the table depends
    /// on the sequence, through the column's default.
    pub owner: Option<OwningColumn>,
    pub counter: Counter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OwningColumn {
    pub table: ObjectId,
    pub column: usize,
}

/// Names a sequence's present value. A restart makes a new one, so that it can be rolled back.
#[derive(Clone, Debug)]
pub struct Counter {
    pub id: u64,
    /// The first value that it gives.
    pub first: i64,
    /// Shared by all copies, so that the keeper of the value can tell when none is left.
    pub lifetime: Arc<()>,
}

impl Counter {
    pub fn new(id: u64, first: i64) -> Counter {
        Counter { id, first, lifetime: Arc::default() }
    }
}

impl Sequence {
    /// For the value of the option `START` or `RESTART`.
    pub fn check_bounds(&self, option: &str, value: i64) -> Result<()> {
        let problem = match *self {
            Sequence { min, .. } if value < min => format!("less than MINVALUE ({min})"),
            Sequence { max, .. } if value > max => format!("greater than MAXVALUE ({max})"),
            _ => return Ok(()),
        };
        bail!(INVALID_PARAMETER_VALUE, "{option} value ({value}) cannot be {problem}")
    }

    pub fn columns() -> &'static [Column] {
        static COLUMNS: LazyLock<[Column; 3]> = LazyLock::new(|| {
            [("last_value", Type::Int8), ("log_cnt", Type::Int8), ("is_called", Type::Bool)]
                .map(|(name, ty)| Column { nullable: false, ..Column::new(name, ty) })
        });
        &*COLUMNS
    }
}
