//! Reading a collection: by key where the predicates or a join supply one, and else by a scan.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use freshet_expr::{Mfp, Scalar};
use freshet_plan::Condition;
use freshet_plan::logical::Relation;
use freshet_repr::{CollectionId, Datum, Result, Row, RowRef};

use super::key_values::{self, KeyValues};
use super::linear::{self, Steps};
use crate::compile::Compiler;
use crate::node::{Node, Operator};
use crate::runtime::Runtime;
use crate::scratch::Scratch;
use crate::store::Multiset;
use crate::{Filter, Rows, stream};

/// This many look-ups are always worth it: unlike a scan, they conflict with few writes.
const FREE_LOOKUPS: usize = 64;
/// About as many rows can be scanned for the price of one look-up.
const ROWS_PER_LOOKUP: u64 = 16;
const UNKNOWN_ROWS: u64 = 10_000;

pub struct Access {
    runtime: Rc<Runtime>,
    collection: CollectionId,
    view: Option<Definition>,
    keys: Vec<Rc<[Scalar]>>,
    origins: Origins,
    mfp: Rc<Mfp>,
    /// The path that the predicates supply by themselves.
    fixed_path: Option<Path>,
}

/// A view's definition, compiled only if its index cannot be read.
struct Definition {
    relation: Cell<Option<Relation>>,
    compiled: OnceCell<Result<Node>>,
}

/// A way to find rows by a key, of which each part is fixed or comes from a join.
pub struct Path {
    key: Rc<[Scalar]>,
    /// For each part, its place among the join's keys.
    joined: Vec<Option<usize>>,
    alternatives: Vec<KeyValues>,
}

/// The predicates and output columns of some steps, as expressions of the collection's columns.
struct Origins {
    filter: Filter,
    columns: Vec<Option<Scalar>>,
}

pub fn new(
    runtime: &Rc<Runtime>,
    collection: CollectionId,
    definition: Option<Relation>,
    mut steps: Steps,
) -> Node {
    let fused = steps.take_fusible();
    let output_arity = fused.output_arity();
    let keys: Vec<_> = runtime.source.lookup_keys(collection).into_iter().map(Rc::from).collect();
    let mut access = Access {
        runtime: Rc::clone(runtime),
        collection,
        view: definition
            .map(|view| Definition { relation: Cell::new(Some(view)), compiled: OnceCell::new() }),
        origins: Origins::trace(&fused),
        keys,
        mfp: Rc::new(fused),
        fixed_path: None,
    };
    access.fixed_path = access.path(&[]).filter(|path| {
        path.lookups_per_key() <= FREE_LOOKUPS || path.lookups_per_key() <= access.lookup_budget()
    });
    let access = Rc::new(access);
    let mut node = Node::new(access.clone(), output_arity);
    node.access = Some(access);
    steps.over(runtime, node)
}

impl Operator for Access {
    fn open(self: Rc<Self>) -> Result<Rows> {
        if let Some(path) = &self.fixed_path
            && let Some(rows) = self.look_up(path, [RowRef::default()])?
        {
            return Ok(rows);
        }
        Ok(self.finish(self.scan(&self.origins.filter)?))
    }
}

impl Access {
    /// A path for a join whose keys, on this side, are `join_keys`.
    pub fn join_path(&self, join_keys: &[Scalar]) -> Option<Path> {
        if self.keys.is_empty() || self.fixed_path.is_some() {
            return None;
        }
        let join_keys: Vec<_> = join_keys.iter().map(|key| self.origins.resolve(key)).collect();
        self.path(&join_keys).filter(|path| path.joined.iter().any(Option::is_some))
    }

    /// A guess at the number of rows that pass the predicates.
    pub fn estimated_rows(&self) -> u64 {
        self.stored_rows() >> (2 * self.origins.filter.predicates.len()).min(8)
    }

    /// How many look-ups cost less than a scan.
    pub fn lookup_budget(&self) -> usize {
        usize::try_from(self.stored_rows() / ROWS_PER_LOOKUP).unwrap_or(0).max(FREE_LOOKUPS)
    }

    /// At least the rows that have one of the canonical `join_keys`. `None` if one cannot be
    /// looked up.
    pub fn look_up<'a>(
        self: &Rc<Self>,
        path: &Path,
        join_keys: impl IntoIterator<Item = RowRef<'a>>,
    ) -> Result<Option<Rows>> {
        let mut wanted = Multiset::new(&self.runtime);
        for join_key in join_keys {
            for fixed in &path.alternatives {
                let Some(values) = path.values(fixed, join_key) else { return Ok(None) };
                wanted.add(values.as_ref(), 0)?;
            }
        }
        let (access, key, wanted) = (Rc::clone(self), Rc::clone(&path.key), Rc::new(wanted));
        let mut pending = 0..wanted.rows().len();
        let streams = std::iter::from_fn(move || {
            let index = pending.next()?;
            let found = access.runtime.tick().and_then(|()| {
                let values = wanted.rows().row(index).to_row();
                let filter = &access.origins.filter;
                access.runtime.source.lookup(access.collection, &key, &values, filter)
            });
            Some(found.transpose().unwrap_or_else(|| {
                pending = 0..0;
                access.scan_for_the_rest(&key, &wanted, index)
            }))
        });
        Ok(Some(self.finish(stream::concat(streams))))
    }

    fn stored_rows(&self) -> u64 {
        self.runtime.source.estimated_rows(self.collection).unwrap_or(UNKNOWN_ROWS)
    }

    fn path(&self, join_keys: &[Option<Scalar>]) -> Option<Path> {
        self.keys.iter().find_map(|key| {
            let place = |part| join_keys.iter().position(|key| key.as_ref() == Some(part));
            let joined: Vec<_> = key.iter().map(place).collect();
            let alternatives = if joined.iter().all(Option::is_some) {
                vec![vec![None; key.len()]]
            } else {
                key_values::alternatives(
                    &self.origins.filter.predicates,
                    key,
                    self.runtime.context(),
                )
            };
            let is_whole = |fixed: &KeyValues| {
                fixed.iter().zip(&joined).all(|(value, place)| value.is_some() || place.is_some())
            };
            let usable = !key.is_empty() && alternatives.iter().all(is_whole);
            usable.then(|| Path { key: Rc::clone(key), joined, alternatives })
        })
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

    /// All rows but those of the first `done` keys, which were looked up before that way closed.
    fn scan_for_the_rest(
        &self,
        key: &Rc<[Scalar]>,
        wanted: &Rc<Multiset>,
        done: usize,
    ) -> Result<Rows> {
        let rest: Vec<_> =
            (done..wanted.rows().len()).map(|index| wanted.rows().row(index).to_row()).collect();
        let mut predicates = Condition::among(key, &rest);
        predicates.extend_from_slice(&self.origins.filter.predicates);
        let rows = self.scan(&Filter::new(predicates))?;
        if done == 0 {
            return Ok(rows);
        }
        let (runtime, key, wanted) = (Rc::clone(&self.runtime), Rc::clone(key), Rc::clone(wanted));
        let mut scratch = Scratch::default();
        Ok(stream::filter_map(rows, move |row| {
            let values = scratch.with(row.iter(), |columns, arena| {
                key.iter().try_fold(Row::default(), |mut values, part| {
                    values
                        .push(part.eval(columns, arena, runtime.context()).ok()?.canonical(arena));
                    Some(values)
                })
            });
            let place = values.and_then(|it| wanted.find(it.as_ref()));
            Ok(place.is_none_or(|at| at >= done).then_some(row))
        }))
    }

    fn finish(&self, rows: Rows) -> Rows {
        let runtime = Rc::clone(&self.runtime);
        let rows = Box::new(rows.map(move |row| runtime.tick().and(row)));
        linear::apply(&self.runtime, &self.mfp, rows)
    }
}

impl Path {
    pub fn lookups_per_key(&self) -> usize {
        self.alternatives.len().max(1)
    }

    /// `None` if a value is NULL.
    fn values(&self, fixed: &KeyValues, join_key: RowRef<'_>) -> Option<Row> {
        let mut values = Row::default();
        for (value, place) in fixed.iter().zip(&self.joined) {
            match place {
                Some(place) => {
                    values.push(join_key.iter().nth(*place).filter(|it| !Datum::is_null(it))?)
                }
                None => values.append(value.as_ref()?.as_ref()),
            }
        }
        Some(values)
    }
}

impl Origins {
    fn trace(mfp: &Mfp) -> Origins {
        let columns = (0..mfp.input_arity).map(|column| Some(Scalar::Column(column))).collect();
        let mut all = Origins { filter: Filter::default(), columns };
        for scalar in &mfp.maps {
            // Following chains of computed columns could take exponential space.
            all.columns.push(all.substitute(scalar, |origin| origin.as_column().is_some()));
        }
        let filter = Filter::new(mfp.filters().filter_map(|one| all.resolve(one)).collect());
        let columns = mfp.projection.iter().map(|at| all.columns[*at].clone()).collect();
        Origins { filter, columns }
    }

    fn resolve(&self, scalar: &Scalar) -> Option<Scalar> {
        self.substitute(scalar, |_| true)
    }

    fn substitute(&self, scalar: &Scalar, allowed: impl Fn(&Scalar) -> bool) -> Option<Scalar> {
        let (mut scalar, mut known) = (scalar.clone(), true);
        scalar.visit_mut(&mut |scalar| {
            if let Scalar::Column(column) = *scalar {
                match self.columns[column].as_ref().filter(|origin| allowed(origin)) {
                    Some(origin) => *scalar = origin.clone(),
                    None => known = false,
                }
            }
        });
        known.then_some(scalar)
    }
}
