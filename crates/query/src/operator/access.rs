//! Reading a collection: by a key or an index where that is cheaper, and else by a scan.
//!
//! Within a join or a subquery, a read is for an *outer row*. Its predicates then read the collection's
//! columns followed by those of that row.

mod choice;
mod origins;
mod search;

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

use freshet_expr::{ColumnOrder, Mfp, Scalar};
use freshet_plan::Method;
use freshet_plan::index::{KeyPart, Known};
use freshet_plan::logical::Relation;
use freshet_repr::{Arena, CollectionId, Datum, Result, Row, RowRef};

use self::choice::{Choice, Chooser, FREE_LOOKUPS};
use self::origins::Origins;
pub use self::origins::replace_columns;
use super::linear::{self, Steps};
use super::sort;
use crate::batched::Batched;
use crate::compile::Compiler;
use crate::memory_index::{Arrangement, MemoryIndex};
use crate::meter::Meter;
use crate::node::{Node, Operator};
use crate::order::{Ordered, Wanted};
use crate::runtime::Runtime;
use crate::scratch::Scratch;
use crate::store::RowStore;
use crate::{Filter, Index, IndexReader, LookupKey, Rows, stream};

const UNKNOWN_ROWS: u64 = 10_000;
/// A search starts with this many rows at most, unless a limit asks for more.
const FIRST_ROWS: f64 = 64.0;

pub struct Access {
    runtime: Rc<Runtime>,
    collection: CollectionId,
    arity: usize,
    view: Option<Definition>,
    keys: Vec<Rc<LookupKey>>,
    indexes: OnceCell<Vec<Rc<Index>>>,
    origins: Origins,
    mfp: Rc<Mfp>,
    /// Of the rows that are read, and of those that the steps make of them.
    meters: [Meter; 2],
}

/// A view's definition, compiled only if its index cannot be read.
struct Definition {
    relation: Cell<Option<Relation>>,
    compiled: OnceCell<Result<Node>>,
}

enum Way {
    Scan,
    Keys(Rc<LookupKey>),
    Index(IndexWay),
    /// The arms of an `OR`, each with the predicates that hold under it.
    Union(Vec<(Scalar, Vec<Scalar>, Way)>),
    Held(HeldWay),
}

struct IndexWay {
    index: Rc<Index>,
    is_backward: bool,
    needs_rows: bool,
    reader: OnceCell<Result<Option<Rc<dyn IndexReader>>>>,
}

/// An index in memory, for a subquery that has no other.
struct HeldWay {
    arrangement: Rc<Arrangement>,
    is_backward: bool,
    held: OnceCell<Result<Rc<(RowStore, MemoryIndex)>>>,
}

/// A way, with all that it takes to read by it.
pub struct Path {
    way: Way,
    predicates: Vec<Scalar>,
    /// From a row of the collection and an outer row to the output.
    mfp: Rc<Mfp>,
    ordered: Ordered,
    first_rows: usize,
    may_stop_early: bool,
    cost: f64,
}

/// The predicates of a subquery that read its outer row, and where that row is put.
#[derive(Clone)]
pub struct Correlation {
    pub predicates: Vec<Scalar>,
    pub arity: usize,
    pub row: Rc<RefCell<Row>>,
}

/// An access with the path that it has for itself.
pub struct Read {
    pub access: Rc<Access>,
    path: Path,
    /// For a subquery whose path is closed.
    spare: Option<Path>,
    outer: Option<Rc<RefCell<Row>>>,
    order: Vec<ColumnOrder>,
}

pub struct Request<'a> {
    pub collection: CollectionId,
    pub definition: Option<Relation>,
    pub correlation: Option<Correlation>,
    pub wanted: &'a Wanted,
    pub meters: [Meter; 2],
}

pub fn new(runtime: &Rc<Runtime>, request: Request<'_>, mut steps: Steps) -> Node {
    let Request { collection, definition, correlation, wanted, meters } = request;
    let fused = steps.take_fusible();
    let (wanted, arity) = (&steps.wanted_of_input(wanted), fused.output_arity());
    let access = Rc::new(Access {
        runtime: Rc::clone(runtime),
        collection,
        arity: fused.input_arity,
        view: definition
            .map(|view| Definition { relation: Cell::new(Some(view)), compiled: OnceCell::new() }),
        keys: runtime.source.lookup_keys(collection).into_iter().map(Rc::new).collect(),
        indexes: OnceCell::new(),
        origins: Origins::trace(&fused),
        mfp: Rc::new(linear::with_sets(fused)),
        meters,
    });
    let (terms, outer_arity) =
        correlation.as_ref().map_or((&[][..], 0), |it| (&it.predicates, it.arity));
    let plan = |way| access.plan((terms, outer_arity), wanted, way);
    let held = correlation.as_ref().and_then(|_| plan(Sought::Held));
    let searched = correlation.as_ref().and_then(|_| plan(Sought::ByOuterRow));
    let (path, spare) = match (searched, held) {
        (Some(path), spare) => (path, spare),
        (None, held) => (held.or_else(|| plan(Sought::Any)).expect("a scan is always there"), None),
    };
    let batched = correlation.is_none().then(|| access.batched(&path)).flatten();
    let is_scanned = batched.is_some() && path.ordered.length == 0 && !path.may_stop_early;
    access.describe(if is_scanned { &Way::Scan } else { &path.way });
    let (ordered, outer) = (path.ordered, correlation.map(|it| it.row));
    let order = wanted.order[..ordered.length].to_vec();
    let read = Rc::new(Read { access, path, spare, outer, order });
    let mut node = Node::new(read.clone(), arity).volatile_if(read.outer.is_some());
    (node.read, node.ordered) = (Some(read), ordered);
    steps.over(runtime, node.or_batched(runtime, batched))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sought {
    Any,
    ByOuterRow,
    Held,
}

impl Operator for Read {
    fn open(self: Rc<Self>) -> Result<Rows> {
        let (access, outer) = (&self.access, self.outer.as_ref().map(|it| it.borrow().clone()));
        let outer = outer.as_ref().map_or(RowRef::default(), Row::as_ref);
        if access.is_ruled_out() {
            return Ok(stream::empty());
        }
        let (mut rows, mut ordered) = (None, Ordered::default());
        for path in std::iter::once(&self.path).chain(&self.spare) {
            if rows.is_none() {
                (rows, ordered) = (access.rows(path, outer)?, path.ordered);
            }
        }
        let rows = match rows {
            Some(rows) if ordered.length >= self.order.len() => return Ok(rows),
            Some(rows) => rows,
            None => {
                access.describe(&Way::Scan);
                access.finish(&self.path, outer, || access.scan(&access.origins.filter))?
            }
        };
        match self.order.is_empty() {
            true => Ok(rows),
            false => sort::sorted(&access.runtime, rows, &self.order, &Meter::default()),
        }
    }
}

impl Read {
    /// A path for a join, and for how many outer rows it beats reading all. `terms` read this read's
    /// output, and then the outer row.
    pub fn path_for(&self, terms: &[Scalar], outer_arity: usize) -> Option<(Path, usize)> {
        let (access, origins) = (&self.access, &self.access.origins.columns);
        let origin = |column: usize| match column.checked_sub(origins.len()) {
            Some(outer) => Some(Scalar::Column(access.arity + outer)),
            None => origins[column].clone(),
        };
        let terms = terms.iter().filter_map(|term| replace_columns(term, origin));
        let terms = Vec::from_iter(terms.map(freshet_plan::guard));
        let path = access.plan((&terms, outer_arity), &Wanted::default(), Sought::ByOuterRow)?;
        let budget = (self.path.cost / path.cost) as usize;
        let is_narrower = matches!(self.path.way, Way::Scan) && path.cost < FIRST_ROWS * 2.0;
        Some((path, if is_narrower { budget.max(FREE_LOOKUPS) } else { budget }))
            .filter(|it| it.1 > 0)
    }

    /// For how many outer rows `path` beats reading all in batches.
    pub fn searches_before_batches(&self, path: &Path) -> Option<f64> {
        let batches = self.access.runtime.source.batches(self.access.collection)?;
        let most = batches.cost_of(self.access.stored_rows()) / path.cost;
        Some(if batches.is_reading_free { most } else { most.max(FREE_LOOKUPS as f64) })
    }

    pub fn estimated_rows(&self) -> f64 {
        Chooser::new(&self.access, Vec::new()).rows_passing(&self.access.origins.filter.predicates)
    }

    pub fn describe_scan(&self) {
        self.access.describe(&Way::Scan);
    }

    pub fn describe_as(&self, path: Option<&Path>) {
        self.access.describe(&path.unwrap_or(&self.path).way);
    }
}

impl Access {
    fn stored_rows(&self) -> f64 {
        self.runtime.source.estimated_rows(self.collection).unwrap_or(UNKNOWN_ROWS).max(1) as f64
    }

    /// `None` unless a scan in batches can beat the path.
    fn batched(&self, path: &Path) -> Option<Batched> {
        let (source, is_scan) = (&self.runtime.source, matches!(path.way, Way::Scan));
        (is_scan || (source.methods().scans && path.cost > FREE_LOOKUPS as f64)).then_some(())?;
        let batches = source.batches(self.collection).filter(|_| self.view.is_none())?;
        (is_scan || path.cost >= batches.cost_of(self.stored_rows())).then_some(())?;
        let is_for_rows = path.ordered.length == 0 && !path.may_stop_early;
        let read = (self.collection, &self.origins.filter);
        let scan = Batched::scan(&self.runtime, read, &self.mfp, &self.meters[0], is_for_rows);
        scan.filter(|_| !self.is_ruled_out()).map(|scan| scan.metered(&self.meters[1]))
    }

    /// Whether a predicate that reads no column fails all rows. Its error is left for a row to raise.
    fn is_ruled_out(&self) -> bool {
        let mut constants =
            self.origins.filter.predicates.iter().filter(|it| freshet_plan::is_constant(it));
        constants.any(|it| {
            matches!(
                it.eval(&[], &Arena::new(), self.runtime.context()),
                Ok(Datum::Bool(false) | Datum::Null)
            )
        })
    }

    fn indexes(&self) -> &[Rc<Index>] {
        let indexes = || self.runtime.source.indexes(self.collection).into_iter().map(Rc::new);
        self.indexes.get_or_init(|| indexes().collect())
    }

    /// `terms` read the collection's columns, and then those of the outer row.
    fn plan(
        &self,
        (terms, outer_arity): (&[Scalar], usize),
        wanted: &Wanted,
        sought: Sought,
    ) -> Option<Path> {
        let predicates = [&self.origins.filter.predicates[..], terms].concat();
        let mfp = match outer_arity {
            0 => Rc::clone(&self.mfp),
            _ => {
                let matching =
                    Mfp::identity(self.arity + outer_arity).filter(terms.iter().cloned());
                Rc::new(matching.project(0..self.arity).then(Mfp::clone(&self.mfp)))
            }
        };
        let part = |by: &ColumnOrder| {
            Some(KeyPart { value: self.origins.columns[by.column].clone()?, ..KeyPart::from(by) })
        };
        let order = Vec::from_iter(wanted.order.iter().map_while(part));
        let limit = wanted.rows.filter(|_| order.is_empty() == wanted.order.is_empty());
        let demand = mfp.demand().into_iter().filter(|column| *column < self.arity);
        let chooser = Chooser::new(self, demand.collect());
        let (way, ordered, rows, cost) = if sought == Sought::Held {
            let leading = order.first().map(|part| &part.value);
            let arrangement = Rc::new(Arrangement::new(predicates.clone(), self.arity, leading)?);
            let (ordered, is_backward, _) =
                chooser.order_of((&arrangement.parts, false), &predicates, &order);
            (
                Way::Held(HeldWay { arrangement, is_backward, held: OnceCell::new() }),
                ordered,
                1.0,
                0.0,
            )
        } else {
            let choice =
                chooser.choose(&predicates, (&order, limit), sought == Sought::ByOuterRow)?;
            let cost = choice.cost();
            let Choice { way, ordered, rows, .. } = choice;
            (way, ordered, rows, cost)
        };
        let limit = limit.filter(|_| order.is_empty() || ordered.length > 0);
        // One more shows that no other row ties with the last.
        let first_rows = limit.map(|rows| rows + f64::from(!ordered.is_strict));
        let first_rows =
            first_rows.unwrap_or((2.0 * rows).clamp(FIRST_ROWS / 2.0, FIRST_ROWS)) as usize;
        Some(Path {
            way,
            predicates,
            mfp,
            ordered,
            first_rows,
            may_stop_early: limit.is_some(),
            cost,
        })
    }

    fn describe(&self, way: &Way) {
        self.meters[0].describe(|| self.method(way));
    }

    fn method(&self, way: &Way) -> Method {
        let by = |name, index, is_backward| Method { name, index, is_backward };
        match way {
            Way::Scan => Method::named("Seq Scan"),
            Way::Keys(key) => match self.runtime.source.name_of_key(self.collection, &key.parts) {
                None => Method::named("Key Lookup"),
                name => by("Index Scan", name, false),
            },
            Way::Index(IndexWay { index, is_backward, needs_rows, .. }) => {
                let is_primary = index.layout.kind == freshet_plan::index::IndexKind::Primary;
                let name = if *needs_rows || is_primary { "Index Scan" } else { "Index Only Scan" };
                by(name, Some(index.name.clone()), *is_backward)
            }
            Way::Union(arms) => {
                let names = Vec::from_iter(arms.iter().filter_map(|arm| self.method(&arm.2).index));
                by("Index Scan", Some(names.join(" or ")), false)
            }
            Way::Held(way) => by("Memory Index Scan", None, way.is_backward),
        }
    }

    /// The output for one outer row. `None` if the path is closed.
    pub fn rows(self: &Rc<Self>, path: &Path, outer: RowRef<'_>) -> Result<Option<Rows>> {
        let own =
            std::iter::repeat_n(Datum::Null, if outer.bytes().is_empty() { 0 } else { self.arity });
        let mut is_closed = false;
        let rows = self.finish(path, outer, || {
            let found = Scratch::default().with(own.chain(outer.iter()), |columns, arena| {
                let known =
                    Known { first: self.arity, columns, arena, context: self.runtime.context() };
                self.search((path, &path.way), &path.predicates, (&known, outer))
            })?;
            is_closed = found.is_none();
            Ok(found.unwrap_or_else(stream::empty))
        })?;
        Ok((!is_closed).then_some(rows))
    }

    fn scan(&self, filter: &Filter) -> Result<Rows> {
        let source = &self.runtime.source;
        let Some(view) = &self.view else { return source.scan(self.collection, filter) };
        if let Some(rows) = source.scan_view(self.collection, filter)? {
            return Ok(rows);
        }
        let compiled = view.compiled.get_or_init(|| {
            let relation = view.relation.take().expect("a definition is compiled once");
            Compiler::new(Rc::clone(&self.runtime)).compile(relation)
        });
        compiled.as_ref().map_err(Clone::clone)?.open()
    }

    fn ticking(&self, rows: Rows) -> Rows {
        let runtime = Rc::clone(&self.runtime);
        Box::new(rows.map(move |row| runtime.tick().and(row)))
    }

    fn finish(
        &self,
        path: &Path,
        outer: RowRef<'_>,
        read: impl FnOnce() -> Result<Rows>,
    ) -> Result<Rows> {
        self.meters[1].measure(|| {
            let rows = self.ticking(self.meters[0].measure(read)?);
            Ok(linear::apply_beside(&self.runtime, &path.mfp, rows, outer.to_row()))
        })
    }
}
