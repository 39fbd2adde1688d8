//! One-shot evaluation of logical plans.

use std::rc::Rc;

use freshet_expr::{Context, Scalar};
use freshet_plan::logical::Relation;
use freshet_repr::{CollectionId, Diff, Result, Row};

/// A lazy stream of rows, each with a positive count. It ends after the first error.
pub type Rows = Box<dyn Iterator<Item = Result<(Row, Diff)>>>;

/// The collections of one snapshot.
pub trait Source {
    fn scan(&self, collection: CollectionId) -> Result<Rows>;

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
    ) -> Result<Option<Rows>>;

    /// All rows of an indexed plain view, or `None` as for `lookup`.
    fn scan_view(&self, collection: CollectionId) -> Result<Option<Rows>>;

    /// A rough row count, if one is known.
    fn estimated_rows(&self, collection: CollectionId) -> Option<u64>;
}

/// Starts an optimized `relation`. Work happens as rows are pulled, and polls
/// [`Context::check_interrupt`]. Holding more than `memory_limit` bytes is error 53200.
pub fn execute(
    _relation: Relation,
    _source: Rc<dyn Source>,
    _context: Rc<dyn Context>,
    _memory_limit: usize,
) -> Result<Rows> {
    todo!()
}
