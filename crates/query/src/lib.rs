//! One-shot evaluation of logical plans.
//!
//! A plan is compiled into a tree of operators. Opening an operator gives a stream of its rows;
//! those inside a loop are opened once a round.
//!
//! `SELECT x, count(*) FROM a WHERE id IN (1, 2) GROUP BY x` becomes two operators. The lower one
//! (`operator/access.rs`) takes in the filter, finds that it fixes the key of `a`, and calls
//! [`Source::lookup`] twice in place of a scan. The upper one (`operator/reduce.rs`) pulls those
//! rows into a hash table and then gives its groups. Nothing is read until the first row is pulled.
//! Over a large collection, the same operators work in batches where they can (`batched.rs`).

mod batched;
mod compile;
mod direct;
mod filter;
mod groups;
mod keyed;
mod memory_index;
mod meter;
mod node;
mod operator;
mod order;
mod overflow;
mod recursion;
mod runtime;
mod scratch;
mod store;
mod stream;
#[cfg(test)]
mod tests;

use std::rc::Rc;
use std::sync::Arc;

use freshet_expr::{Context, Scalar};
use freshet_plan::Size;
use freshet_plan::index::{IndexLayout, Search};
use freshet_plan::logical::{Relation, RowMark};
use freshet_plan::statistics::Statistics;
use freshet_repr::ObjectId;
use freshet_repr::sorter::ScratchSpace;
use freshet_repr::vector::Morsel;
use freshet_repr::{CollectionId, Diff, Interrupt, Result, Row};

use crate::compile::Compiler;
pub use crate::direct::DirectQuery;
pub use crate::filter::Filter;
pub use crate::meter::Profile;
pub use crate::operator::key_values::alternatives;
use crate::runtime::Runtime;

/// A lazy stream of rows, each with a positive count. It ends after the first error.
pub type Rows = Box<dyn Iterator<Item = Result<(Row, Diff)>>>;

/// Expressions of a collection's columns, by whose values its rows can be found without a scan.
pub struct LookupKey {
    pub parts: Vec<Scalar>,
    pub is_unique: bool,
}

/// An index, or a key, of which ranges or terms can be read.
pub struct Index {
    pub id: ObjectId,
    pub name: String,
    pub layout: Arc<IndexLayout>,
}

pub trait IndexReader {
    fn rows(&self, search: Search) -> Result<Rows>;
}

/// Those that settings have not turned off. One that is off is still used where there is no other.
#[derive(Clone, Copy)]
pub struct Methods {
    pub scans: bool,
    pub indexes: bool,
    pub hash_joins: bool,
    pub merge_joins: bool,
}

impl Default for Methods {
    fn default() -> Methods {
        Methods { scans: true, indexes: true, hash_joins: true, merge_joins: true }
    }
}

/// How a large collection can be read in batches.
#[derive(Clone, Copy)]
pub struct Batches {
    /// Whether that is much faster than by row.
    pub has_segments: bool,
    /// Whether rows that are read without need cost nothing but time. Else they can cause a conflict.
    pub is_reading_free: bool,
    /// A scan costs no less than this many rows do by row.
    pub least_cost: f64,
}

/// The collections of one snapshot. Each read comes with a filter, and may leave out the rows that
/// do not pass it.
pub trait Source {
    fn scan(&self, collection: CollectionId, filter: &Filter) -> Result<Rows>;

    /// `None` for a collection that is small, or that is not stored.
    fn batches(&self, collection: CollectionId) -> Option<Batches>;

    /// As `scan`. `None` if it has to be read by row, or if they have to be short and are not.
    fn morsels(
        &self,
        collection: CollectionId,
        filter: &Filter,
        are_short: bool,
    ) -> Result<Option<Vec<Box<dyn Morsel>>>>;

    fn interrupt(&self) -> Interrupt;

    /// The keys by which `lookup` may find rows without a scan, cheapest first.
    fn lookup_keys(&self, collection: CollectionId) -> Vec<LookupKey>;

    /// That of the index behind one of those.
    fn name_of_key(&self, collection: CollectionId, key: &[Scalar]) -> Option<String>;

    fn indexes(&self, collection: CollectionId) -> Vec<Index>;

    /// `None` as for `lookup`.
    fn open_index(
        &self,
        collection: CollectionId,
        index: &Index,
        filter: &Rc<Filter>,
    ) -> Result<Option<Rc<dyn IndexReader>>>;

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

    /// False if the row, which has the table's stored columns, is skipped.
    fn lock(&self, mark: &RowMark, row: &Row) -> Result<bool>;

    /// The same rows. Reading them there conflicts with no other transaction.
    fn without_read_set(&self) -> Rc<dyn Source>;

    /// A rough row count, if one is known.
    fn estimated_rows(&self, collection: CollectionId) -> Option<u64>;

    fn statistics(&self, collection: CollectionId) -> Option<Arc<Statistics>>;

    fn is_not_null(&self, collection: CollectionId, column: usize) -> bool;

    fn size_of(&self, relation: &Relation) -> Size;

    fn methods(&self) -> Methods;

    fn scratch_space(&self) -> Arc<dyn ScratchSpace>;
}

/// Starts an optimized `relation`. Work happens as rows are pulled, and polls
/// [`Context::check_interrupt`]. What needs more than `memory_limit` bytes goes to disk, or else is
/// error 53200.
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

/// Does all the work for `rows` now. They wait on the disk if they are many.
pub fn run_to_end(
    mut rows: Rows,
    source: Rc<dyn Source>,
    context: Rc<dyn Context>,
    memory_limit: usize,
) -> Result<Rows> {
    let runtime = &Rc::new(Runtime::new(source, context, memory_limit));
    let mut first = store::RowStore::new(runtime);
    while !runtime.should_spill(first.bytes()) {
        let Some((row, count)) = stream::pull(&mut rows)? else { return Ok(first.into_stream()) };
        first.push(row.as_ref(), count)?;
    }
    let mut rest = overflow::Overflow::new(runtime);
    while let Some((row, count)) = stream::pull(&mut rows)? {
        rest.push([], row.as_ref(), count)?;
    }
    Ok(Box::new(first.into_stream().chain(rest.into_rows()?)))
}

/// As [`execute`], with meters that say how each node of `relation` works, and what it has done.
pub fn profile(
    relation: Relation,
    source: Rc<dyn Source>,
    context: Rc<dyn Context>,
    memory_limit: usize,
) -> Result<(Rows, Profile)> {
    let mut compiler = Compiler::new(Rc::new(Runtime::new(source, context, memory_limit)));
    compiler.profile = Some(Profile::default());
    let root = compiler.compile(relation)?;
    let rows = stream::concat(std::iter::once_with(move || root.open()));
    Ok((rows, compiler.profile.unwrap_or_default()))
}
