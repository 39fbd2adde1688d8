//! The rows of one collection that a transaction has asked for, whether or not they existed.

use std::sync::Arc;

use foldhash::HashSet;
use freshet_expr::{Context, Scalar};
use freshet_plan::Condition;
use freshet_plan::index::IndexLayout;
use freshet_repr::{Arena, Datum, Interrupt, Result, Row, RowRef, TimeZone};

use super::ReadRanges;

/// Each changed row is tested against this many kinds of read at most. Further kinds are widened.
const MAX_KINDS: usize = 1024;
/// Beyond this many constants, the reads count as one of every row.
const MAX_VALUES: usize = 1 << 20;

/// The default holds no row.
#[derive(Default)]
pub struct Selections {
    has_everything: bool,
    kinds: Vec<Kind>,
    values: usize,
}

/// Reads that differ only in the values that they ask of `key`.
struct Kind {
    key: Vec<Scalar>,
    values: HashSet<Row>,
    rest: Arc<[Scalar]>,
    /// If set, rows outside these have not been read.
    within: Option<Arc<ReadRanges>>,
    time_zone: TimeZone,
    /// The columns that a row needs to be tested.
    width: usize,
    has_calls: bool,
}

impl Selections {
    pub fn is_empty(&self) -> bool {
        !self.has_everything && self.kinds.is_empty()
    }

    pub fn add_everything(&mut self) {
        *self = Selections { has_everything: true, ..Selections::default() };
    }

    pub fn absorb(&mut self, other: Selections) {
        if self.is_empty() || other.has_everything {
            return *self = other;
        }
        for Kind { key, values, rest, within, time_zone, .. } in other.kinds {
            let condition = Condition { rest, time_zone, ..Condition::default() };
            let index = within.as_ref().map(|it| &it.layout);
            let add = |values: &Row| self.add_kind((&key, values.as_ref()), index, &condition);
            // All values of a kind go to the same one.
            if let Some((own, other)) = values.iter().filter_map(add).last().zip(within.as_ref()) {
                own.absorb(other);
            }
        }
    }

    /// Adds the rows that meet `condition` and whose `key` has the canonical `values`.
    pub fn add(&mut self, key: &[Scalar], values: RowRef<'_>, condition: &Condition) {
        self.add_kind((key, values), None, condition);
    }

    /// Adds the rows that meet `condition`, and lie in the ranges of an index that are put into the
    /// result. Without one, they are all added.
    pub fn add_within(
        &mut self,
        index: &Arc<IndexLayout>,
        condition: &Condition,
    ) -> Option<Arc<ReadRanges>> {
        self.add_kind((&[], RowRef::default()), Some(index), condition)
    }

    fn add_kind(
        &mut self,
        (key, values): (&[Scalar], RowRef<'_>),
        index: Option<&Arc<IndexLayout>>,
        condition: &Condition,
    ) -> Option<Arc<ReadRanges>> {
        let is_whole = key.is_empty() && index.is_none() && condition.is_trivial();
        if self.has_everything || is_whole || self.values >= MAX_VALUES {
            self.add_everything();
            return None;
        }
        let Condition { rest, time_zone, .. } = condition;
        let key = || key.iter().chain(&condition.key);
        let found = self.kinds.iter().rposition(|kind| {
            kind.key.iter().eq(key())
                && kind.within.as_ref().map(|it| Arc::as_ptr(&it.layout)) == index.map(Arc::as_ptr)
                && kind.time_zone.name() == time_zone.name()
                && (Arc::ptr_eq(&kind.rest, rest) || kind.rest == *rest)
        });
        let mut values = values.to_row();
        values.append(condition.values.as_ref());
        let kind = match found {
            Some(index) => &mut self.kinds[index],
            None if self.kinds.len() >= 2 * MAX_KINDS => {
                self.add_everything();
                return None;
            }
            None if self.kinds.len() >= MAX_KINDS && !rest.is_empty() => {
                let wider = Condition { time_zone: time_zone.clone(), ..Condition::default() };
                let key = Vec::from_iter(key().cloned());
                return self.add_kind((&key, values.as_ref()), index, &wider);
            }
            None => {
                self.values += rest.iter().map(constants).sum::<usize>();
                self.kinds.push_mut(Kind::new(key().cloned().collect(), index, condition))
            }
        };
        // The next look-up of the same statement then needs no comparison.
        kind.rest = Arc::clone(rest);
        self.values += usize::from(kind.values.insert(values));
        kind.within.clone()
    }

    /// Lists of predicates for use in `time_zone`. Each row that is held passes one of them.
    pub fn filters(&self, time_zone: &TimeZone) -> Vec<Vec<Scalar>> {
        let filter = |kind: &Kind| {
            let terms = Condition::among(&kind.key, &kind.values).into_iter();
            Condition::in_zone(terms.chain(kind.rest.iter().cloned()), &kind.time_zone, time_zone)
        };
        if self.has_everything { vec![Vec::new()] } else { self.kinds.iter().map(filter).collect() }
    }

    /// `None` if only a function could tell, and `may_call` forbids that.
    pub fn contains(
        &self,
        row: RowRef<'_>,
        arena: &mut Arena,
        (may_call, interrupt): (bool, &Interrupt),
    ) -> Option<bool> {
        if self.kinds.is_empty() {
            return Some(self.has_everything);
        }
        arena.reset();
        let (columns, mut is_known) = (Vec::from_iter(row.iter()), true);
        for kind in &self.kinds {
            let is_tested_whole = may_call || !kind.has_calls;
            if kind.may_contain(&columns, arena, (is_tested_whole, interrupt)) {
                if is_tested_whole {
                    return Some(true);
                }
                is_known = false;
            }
        }
        is_known.then_some(false)
    }
}

fn has_call(term: &Scalar) -> bool {
    term.contains(|node| matches!(node, Scalar::Call(..)))
}

impl Kind {
    fn new(key: Vec<Scalar>, index: Option<&Arc<IndexLayout>>, condition: &Condition) -> Kind {
        let Condition { rest, time_zone, .. } = condition;
        let scalars = || key.iter().chain(&**rest).chain(index.iter().flat_map(|it| it.scalars()));
        let (width, has_calls) =
            (scalars().map(Scalar::width).max().unwrap_or(0), scalars().any(has_call));
        let (rest, time_zone) = (Arc::clone(rest), time_zone.clone());
        let within = index.cloned().map(ReadRanges::new);
        Kind { key, values: HashSet::default(), rest, within, time_zone, width, has_calls }
    }

    /// A row on which the read would have failed counts as read. Unless it `is_whole`, the test
    /// leaves out all that calls a function.
    fn may_contain(
        &self,
        columns: &[Datum<'_>],
        arena: &Arena,
        (is_whole, interrupt): (bool, &Interrupt),
    ) -> bool {
        if columns.len() < self.width {
            return true;
        }
        let context = &RowTest { time_zone: &self.time_zone, interrupt };
        let is_tested = |part: &Scalar| is_whole || !has_call(part);
        let values = self.key.iter().try_fold(Row::default(), |mut values, part| {
            let part = Some(part).filter(|part| is_tested(part))?;
            values.push(part.eval(columns, arena, context).ok()?.canonical(arena));
            Some(values)
        });
        let passes = |term: &Scalar| {
            !is_tested(term)
                || matches!(term.eval(columns, arena, context), Ok(Datum::Bool(true)) | Err(_))
        };
        let is_within = |ranges: &Arc<ReadRanges>| {
            let (layout, mut key) = (&ranges.layout, Vec::new());
            let context = &RowTest { time_zone: &layout.context.time_zone, interrupt };
            !layout.parts.iter().all(|part| is_tested(&part.value))
                || layout.push_key(&mut key, columns, arena, context).is_err()
                || ranges.contains(key)
        };
        values.is_none_or(|values| self.values.contains(&values))
            && self.rest.iter().all(passes)
            && self.within.as_ref().is_none_or(is_within)
    }
}

fn constants(term: &Scalar) -> usize {
    let mut count = 0;
    term.visit(&mut |node| match node {
        Scalar::InSet(_, _, values) => count += values.len(),
        _ => count += 1,
    });
    count
}

struct RowTest<'a> {
    time_zone: &'a TimeZone,
    interrupt: &'a Interrupt,
}

impl Context for RowTest<'_> {
    fn time_zone(&self) -> &TimeZone {
        self.time_zone
    }

    fn check_interrupt(&self) -> Result<()> {
        self.interrupt.check()
    }
}
