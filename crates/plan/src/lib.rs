//! From what a query means to how it is computed.
//!
//! The binder makes a [`logical::Relation`] of `SELECT x, count(*) FROM a WHERE y < 5 GROUP BY x`:
//!
//! ```text
//! Reduce count(*) group by a.x
//!   Filter a.y < 5
//!     Read a
//! ```
//!
//! For a one-shot query, [`optimize`] rewrites that into a cheaper logical plan. For a materialized
//! view, [`lower`] does the same and goes on to a [`physical::Plan`], which also says how each operator
//! is kept current: here, by accumulating. That plan is stored, and runs for as long as the view
//! exists. In tests and debug builds, `check` examines the plan after each step.

mod check;
mod condition;
mod constant_filter;
mod explain;
mod facts;
mod failure;
pub mod index;
pub mod logical;
mod lower;
mod optimize;
mod order;
pub mod physical;
mod predicate;
pub mod statistics;
mod suspects;
#[cfg(test)]
mod testing;

use freshet_expr::Scalar;
use freshet_repr::{CollectionId, Type};

pub use crate::condition::Condition;
pub use crate::constant_filter::ConstantFilter;
pub use crate::explain::{Actual, Annotation, Explanation, Measures, Method};
pub use crate::explain::{explain_pinned, explain_query, explain_relation};
pub use crate::facts::{Size, size_of};
pub use crate::lower::{lower, lower_view};
pub use crate::optimize::{optimize, optimize_generic};
pub use crate::predicate::{as_join_key, conjuncts, guard, is_constant, reads_only, unguarded};
pub use crate::suspects::{Suspect, suspects};

/// What the optimizer may know about collections.
pub trait Environment {
    /// Whether the column never holds NULL.
    fn is_not_null(&self, collection: CollectionId, column: usize) -> bool;

    /// Sets of columns that identify a row.
    fn unique_keys(&self, collection: CollectionId) -> Vec<Vec<usize>>;

    /// The keys of the indexes on the collection in the cluster that is planned for.
    fn index_keys(&self, collection: CollectionId) -> Vec<Vec<Scalar>>;

    /// The keys by whose first parts a query can search the collection.
    fn ordered_keys(&self, _: CollectionId) -> Vec<Vec<Scalar>> {
        Vec::new()
    }

    fn statistics(&self, _: CollectionId) -> Option<std::sync::Arc<statistics::Statistics>> {
        None
    }

    /// That of a materialized view.
    fn view_plan(&self, _: CollectionId) -> Option<&physical::PinnedPlan> {
        None
    }

    /// A rough row count, if one is known.
    fn estimated_rows(&self, collection: CollectionId) -> Option<u64>;

    /// The types of its columns, if the collection is known. Only the checker asks.
    fn column_types(&self, collection: CollectionId) -> Option<Vec<Type>>;

    /// The name of the collection and those of its columns, for `EXPLAIN`.
    fn names(&self, collection: CollectionId) -> (String, Vec<String>);
}
