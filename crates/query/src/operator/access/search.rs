//! Reading a collection in a way that has been chosen.

use std::rc::Rc;

use freshet_expr::Scalar;
use freshet_plan::Condition;
use freshet_plan::index::{IndexKind, Known, Search, Target, key_ranges, terms_for};
use freshet_repr::{Datum, Result, Row, RowRef};

use super::{Access, HeldWay, IndexWay, Path, Way};
use crate::memory_index::MemoryIndex;
use crate::operator::key_values;
use crate::scratch::Scratch;
use crate::store::{Multiset, RowStore};
use crate::{Filter, LookupKey, Rows, stream};

impl Access {
    /// At least the rows that pass `predicates`. `None` if that way is closed.
    pub(super) fn search(
        self: &Rc<Self>,
        (path, way): (&Path, &Way),
        predicates: &[Scalar],
        (known, outer): (&Known<'_>, RowRef<'_>),
    ) -> Result<Option<Rows>> {
        match way {
            Way::Scan => self.scan(&self.origins.filter).map(Some),
            Way::Keys(key) => self.look_up(key, predicates, known),
            Way::Index(way) => self.search_index((path, way), predicates, known),
            Way::Held(way) => self.search_held(way, known),
            Way::Union(arms) => {
                let mut streams = Vec::new();
                for (number, (_, predicates, way)) in arms.iter().enumerate() {
                    let Some(rows) = self.search((path, way), predicates, (known, outer))? else {
                        return Ok(None);
                    };
                    let arms = Vec::from_iter(arms[..=number].iter().map(|it| it.0.clone()));
                    streams.push(Ok(self.first_passing_last(arms, outer.to_row(), rows)));
                }
                Ok(Some(stream::concat(streams.into_iter())))
            }
        }
    }

    /// The rows that pass the last of `arms`, and no other.
    fn first_passing_last(&self, arms: Vec<Scalar>, outer: Row, rows: Rows) -> Rows {
        let (runtime, mut scratch) = (Rc::clone(&self.runtime), Scratch::default());
        stream::filter_map(rows, move |row| {
            runtime.tick()?;
            let passes = scratch.with(row.iter().chain(outer.iter()), |columns, arena| {
                let passes = |arm: &Scalar| {
                    arm.eval(columns, arena, runtime.context()) == Ok(Datum::Bool(true))
                };
                arms.iter().position(passes)
            });
            Ok((passes == Some(arms.len() - 1)).then_some(row))
        })
    }

    fn search_index(
        &self,
        (path, way): (&Path, &IndexWay),
        predicates: &[Scalar],
        known: &Known<'_>,
    ) -> Result<Option<Rows>> {
        let IndexWay { index, is_backward, needs_rows, reader } = way;
        let target = match index.layout.kind {
            IndexKind::Inverted => terms_for(&index.layout, predicates, known).map(Target::Terms),
            IndexKind::Primary | IndexKind::Ordered | IndexKind::Unique { .. } => {
                Some(Target::Ranges(key_ranges(&index.layout.parts, predicates, known)))
            }
        };
        let Some(target) = target else { return Ok(None) };
        let open = || self.runtime.source.open_index(self.collection, index, &self.origins.filter);
        let Some(reader) = reader.get_or_init(open).clone()? else { return Ok(None) };
        let search = Search {
            target,
            is_backward: *is_backward,
            needs_rows: *needs_rows,
            wanted: path.first_rows,
            is_narrower_than_filter: path.may_stop_early || known.columns.len() > self.arity,
        };
        reader.rows(search).map(Some)
    }

    fn search_held(&self, way: &HeldWay, known: &Known<'_>) -> Result<Option<Rows>> {
        let build = || {
            let (mut rows, filter) = (RowStore::new(&self.runtime), &self.origins.filter);
            let passing = freshet_expr::Mfp::identity(self.arity)
                .filter(filter.predicates.iter().cloned().map(freshet_plan::guard));
            let scanned = self.ticking(self.scan(filter)?);
            rows.fill(
                &mut crate::operator::linear::apply(&self.runtime, &Rc::new(passing), scanned),
                usize::MAX,
            )?;
            let index = MemoryIndex::new(&way.arrangement, &rows, 0..rows.len(), &self.runtime)?;
            Ok(Rc::new((rows, index)))
        };
        let held = way.held.get_or_init(build).clone()?;
        // Those rows would come out of order.
        if held.1.has_failures() {
            return Ok(None);
        }
        let mut matches = held.1.search(known, way.is_backward);
        Ok(Some(stream::generate(move || Ok(held.1.next(&mut matches).map(|at| held.0.get(at))))))
    }

    fn look_up(
        self: &Rc<Self>,
        key: &Rc<LookupKey>,
        predicates: &[Scalar],
        known: &Known<'_>,
    ) -> Result<Option<Rows>> {
        let mut wanted = Multiset::new(&self.runtime);
        for alternative in key_values::alternatives_knowing(predicates, &key.parts, known) {
            let mut values = Row::default();
            for value in alternative {
                let Some(value) = value else { return Ok(None) };
                values.append(value.as_ref());
            }
            wanted.add(values.as_ref(), 0)?;
        }
        let (access, key, count) = (Rc::clone(self), Rc::clone(key), wanted.rows().len());
        let find = |access: &Access, key: &LookupKey, values: RowRef<'_>| {
            let Access { runtime, collection, origins, .. } = access;
            runtime.tick()?;
            runtime.source.lookup(*collection, &key.parts, &values.to_row(), &origins.filter)
        };
        let first = match count {
            0 => Some(stream::empty()),
            _ => find(self, &key, wanted.rows().row(0))?,
        };
        let Some(first) = first else { return Ok(None) };
        if count <= 1 {
            return Ok(Some(first));
        }
        let (mut pending, wanted) = (1..count, Rc::new(wanted));
        let others = std::iter::from_fn(move || {
            let index = pending.next()?;
            Some(find(&access, &key, wanted.rows().row(index)).transpose().unwrap_or_else(|| {
                pending = 0..0;
                access.scan_for_the_rest(&key, &wanted, index)
            }))
        });
        Ok(Some(stream::concat(std::iter::once(Ok(first)).chain(others))))
    }

    /// All rows but those of the first `done` keys, which were looked up before that way closed.
    fn scan_for_the_rest(
        &self,
        key: &Rc<LookupKey>,
        wanted: &Rc<Multiset>,
        done: usize,
    ) -> Result<Rows> {
        let rest: Vec<_> =
            (done..wanted.rows().len()).map(|index| wanted.rows().row(index).to_row()).collect();
        let mut predicates = Condition::among(&key.parts, &rest);
        predicates.extend_from_slice(&self.origins.filter.predicates);
        let rows = self.scan(&Filter::new(predicates))?;
        let (runtime, key, wanted) = (Rc::clone(&self.runtime), Rc::clone(key), Rc::clone(wanted));
        let mut scratch = Scratch::default();
        Ok(stream::filter_map(rows, move |row| {
            let values = scratch.with(row.iter(), |columns, arena| {
                key.parts.iter().try_fold(Row::default(), |mut values, part| {
                    values
                        .push(part.eval(columns, arena, runtime.context()).ok()?.canonical(arena));
                    Some(values)
                })
            });
            let place = values.and_then(|it| wanted.find(it.as_ref()));
            Ok(place.is_none_or(|at| at >= done).then_some(row))
        }))
    }
}
