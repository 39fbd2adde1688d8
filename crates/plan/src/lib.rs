//! Logical plans, the optimizer and stored physical plans.

pub mod logical;
pub mod physical;

use freshet_expr::{Context, Scalar};
use freshet_repr::{CollectionId, Result};

use crate::logical::Relation;
use crate::physical::PinnedPlan;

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

/// Decorrelates and rewrites `relation`, for either executor. Parameters are already bound.
/// Only immutable calls are folded, under the time zone of `context`.
pub fn optimize(
    _relation: Relation,
    _environment: &dyn Environment,
    _context: &dyn Context,
) -> Result<Relation> {
    todo!()
}

/// Turns an optimized relation into the plan of a dataflow. Refuses what cannot be maintained.
pub fn lower(
    _relation: Relation,
    _environment: &dyn Environment,
    _context: &dyn Context,
) -> Result<PinnedPlan> {
    todo!()
}

/// The lines of `EXPLAIN` for a one-shot query.
pub fn explain_relation(_relation: &Relation, _environment: &dyn Environment) -> Vec<String> {
    todo!()
}

/// The lines of `EXPLAIN` for a stored plan.
pub fn explain_pinned(_plan: &PinnedPlan, _environment: &dyn Environment) -> Vec<String> {
    todo!()
}
