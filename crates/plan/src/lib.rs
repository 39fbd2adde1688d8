//! Logical plans, the optimizer and stored physical plans.

mod condition;
mod decorrelate;
mod explain;
mod facts;
mod failure;
pub mod logical;
mod lower;
mod optimize;
mod order;
pub mod physical;
mod predicate;
#[cfg(test)]
mod testing;

use freshet_expr::Scalar;
use freshet_repr::CollectionId;

pub use crate::condition::Condition;
pub use crate::explain::{Explanation, Measures, explain_pinned, explain_relation};
pub use crate::lower::lower;
pub use crate::optimize::optimize;

/// What the optimizer may know about collections.
pub trait Environment {
    /// Whether the column never holds NULL.
    fn is_not_null(&self, collection: CollectionId, column: usize) -> bool;

    /// Sets of columns that identify a row.
    fn unique_keys(&self, collection: CollectionId) -> Vec<Vec<usize>>;

    /// The keys of the indexes on the collection in the cluster that is planned for.
    fn index_keys(&self, collection: CollectionId) -> Vec<Vec<Scalar>>;

    /// A rough row count, if one is known.
    fn estimated_rows(&self, collection: CollectionId) -> Option<u64>;

    /// The name of the collection and those of its columns, for `EXPLAIN`.
    fn names(&self, collection: CollectionId) -> (String, Vec<String>);
}
