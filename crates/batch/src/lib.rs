//! Expressions, joins, aggregates and sorts over batches of columns, on all cores.
//!
//! `SELECT name, sum(total) FROM orders JOIN users ON … WHERE paid GROUP BY name` is two pipelines.
//! The first reads `users` into a join's table. In the second, each thread takes a morsel of `orders`
//! and pushes its batches through the filter and that table, into a [`Reduction`] of its own.
//! At the end those are merged.
//!
//! A batch succeeds or fails as a whole, and its error need not be one that the rows would raise. So
//! after a failure the caller does the same work by row, which alone decides what is an error.

mod compare;
mod eval;
mod filter;
mod groups;
mod job;
mod join;
mod key;
mod pipeline;
mod reduce;
mod scaled;
mod sort;
#[cfg(test)]
mod tests;

pub use filter::{Pass, ranges};
pub use job::{Job, Reservation};
pub use join::{Join, Kept};
pub use key::Equality;
pub use pipeline::{Pipeline, Tally};
pub use reduce::{Reduce, Reduction};
