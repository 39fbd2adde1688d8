//! One-shot evaluation of logical plans.
//!
//! A plan is compiled into a tree of operators. Opening an operator gives a stream of its rows;
//! those inside a loop are opened once a round.
//!
//! `SELECT x, count(*) FROM a WHERE id IN (1, 2) GROUP BY x` becomes two operators. The lower one
//! (`operator/access.rs`) takes in the filter, finds that it fixes the key of `a`, and calls
//! [`Source::lookup`] twice in place of a scan. The upper one (`operator/reduce.rs`) pulls those
//! rows into a hash table and then gives its groups. Nothing is read until the first row is pulled.

mod compile;
mod filter;
mod groups;
mod keyed;
mod node;
mod operator;
mod recursion;
mod runtime;
mod scratch;
mod store;
mod stream;
#[cfg(test)]
mod tests;

use std::rc::Rc;

use freshet_expr::{Context, Scalar};
use freshet_plan::logical::Relation;
use freshet_repr::{CollectionId, Diff, Result, Row};

use crate::compile::Compiler;
pub use crate::filter::Filter;
pub use crate::keyed::KeyedQuery;
pub use crate::operator::key_values::alternatives;
use crate::runtime::Runtime;

/// A lazy stream of rows, each with a positive count. It ends after the first error.
pub type Rows = Box<dyn Iterator<Item = Result<(Row, Diff)>>>;

/// The collections of one snapshot. Each read comes with a filter, and may leave out the rows that
/// do not pass it.
pub trait Source {
    fn scan(&self, collection: CollectionId, filter: &Filter) -> Result<Rows>;

    /// The keys by which `lookup` may find rows without a scan, cheapest first. The expressions
    /// read the collection's columns.
    fn lookup_keys(&self, collection: CollectionId) -> Vec<Vec<Scalar>>;

    /// The rows whose `key` equals `values`, which holds no NULL. `None` means that this way is
    /// closed just now, so the caller must scan, or evaluate the view's definition.
    fn lookup(
        &self,
        collection: CollectionId,
        key: &[Scalar],
        values: &Row,
        filter: &Filter,
    ) -> Result<Option<Rows>>;

    /// The rows of an indexed plain view, or `None` as for `lookup`.
    fn scan_view(&self, collection: CollectionId, filter: &Filter) -> Result<Option<Rows>>;

    /// A rough row count, if one is known.
    fn estimated_rows(&self, collection: CollectionId) -> Option<u64>;
}

/// Starts an optimized `relation`. Work happens as rows are pulled, and polls
/// [`Context::check_interrupt`]. Holding more than `memory_limit` bytes is error 53200.
pub fn execute(
    relation: Relation,
    source: Rc<dyn Source>,
    context: Rc<dyn Context>,
    memory_limit: usize,
) -> Result<Rows> {
    let runtime = Rc::new(Runtime::new(source, context, memory_limit));
    let root = Compiler::new(runtime).compile(relation)?;
    Ok(stream::concat(std::iter::once_with(move || root.open())))
}
