//! The definition of a sequence. Its present value is not transactional, and is kept elsewhere.

use freshet_repr::{CollectionId, Column, ObjectId, Type};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sequence {
    /// As a relation, it has one row of [`Sequence::columns`].
    pub collection: CollectionId,
    #[serde(rename = "type")]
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OwningColumn {
    pub table: ObjectId,
    pub column: usize,
}

/// Names a sequence's present value. A restart makes a new one, so that it can be rolled back.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Counter {
    pub id: u64,
    /// The first value that it gives.
    pub first: i64,
}

impl Sequence {
    pub fn columns() -> &'static [Column] {
        static COLUMNS: std::sync::LazyLock<[Column; 3]> = std::sync::LazyLock::new(|| {
            [("last_value", Type::Int8), ("log_cnt", Type::Int8), ("is_called", Type::Bool)]
                .map(|(name, ty)| Column { nullable: false, ..Column::new(name, ty) })
        });
        &*COLUMNS
    }
}
