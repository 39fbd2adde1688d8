//! Choosing the way to read a collection. A cost is in the time that a scan takes for one row.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;

use freshet_expr::{Scalar, Volatility};
use freshet_plan::index::{
    IndexKind, IndexLayout, KeyPart, Known, Restriction, as_test, is_searchable, restriction,
};
use freshet_plan::statistics::{Estimator, Statistics};
use freshet_repr::Arena;

use super::{Access, IndexWay, Way};
use crate::order::Ordered;
use crate::{Index, LookupKey};

/// This many look-ups are always worth it: unlike a scan, they conflict with few writes.
pub const FREE_LOOKUPS: usize = 64;
const LOOKUP_COST: f64 = 16.0;
const SEEK_COST: f64 = 20.0;
/// For the row of an entry.
const FETCH_COST: f64 = 8.0;
const SORT_COST: f64 = 2.0;
/// Of a way that a setting has turned off.
const DISABLED_COST: f64 = 1e12;
/// Without statistics, this many rows are taken to equal a value, or else this share of all.
const EQUAL_ROWS: f64 = 10.0;
const EQUAL_SHARE: f64 = 0.005;
/// The share of rows that has the terms of one predicate.
const TERM_SHARE: f64 = 0.005;
/// An `OR` of more arms is a list of values, which one index must serve.
const MAX_ARMS: usize = 16;

pub struct Choice {
    pub way: Way,
    pub ordered: Ordered,
    /// How many rows it reads if it is read to its end.
    pub rows: f64,
    startup: f64,
    per_row: f64,
    /// The rows that tie with one in the order that it gives.
    peers: f64,
    uses_outer: bool,
}

impl Choice {
    pub fn cost(&self) -> f64 {
        self.startup + self.rows * self.per_row
    }
}

pub struct Chooser<'a> {
    access: &'a Access,
    /// The columns that are read of each row.
    demand: Vec<usize>,
    rows: f64,
    statistics: OnceCell<Option<Arc<Statistics>>>,
    arena: Arena,
}

/// What predicates do for the leading parts of a key.
struct Fit<'p> {
    used: Vec<&'p Scalar>,
    /// How many parts have single values, or lists of them.
    fixed: usize,
    ranges: usize,
}

impl<'a> Chooser<'a> {
    pub fn new(access: &'a Access, demand: Vec<usize>) -> Chooser<'a> {
        let (rows, statistics, arena) = (access.stored_rows(), OnceCell::new(), Arena::new());
        Chooser { access, demand, rows, statistics, arena }
    }

    fn known(&self) -> Known<'_> {
        let (first, context) = (self.access.arity, self.access.runtime.context());
        Known { first, columns: &[], arena: &self.arena, context }
    }

    fn statistics(&self) -> Option<&Statistics> {
        let Access { runtime, collection, .. } = self.access;
        self.statistics.get_or_init(|| runtime.source.statistics(*collection)).as_deref()
    }

    pub fn rows_passing<'p>(&self, predicates: impl IntoIterator<Item = &'p Scalar>) -> f64 {
        let statistics =
            &|column: usize| Some((&**self.statistics()?.columns.get(column)?, self.rows));
        let equality = EQUAL_SHARE.min(EQUAL_ROWS / self.rows);
        let predicates = Vec::from_iter(predicates);
        let estimator = Estimator { statistics, known: Some(self.known()), equality };
        (self.rows * estimator.all(predicates.iter().copied())).max(1.0)
    }

    /// `order` is over the collection's columns. With `needs_outer`, a way must go by the outer row.
    pub fn choose(
        &self,
        predicates: &[Scalar],
        (order, limit): (&[KeyPart], Option<f64>),
        needs_outer: bool,
    ) -> Option<Choice> {
        let mut choices = Vec::new();
        for key in &self.access.keys {
            let Some(choice) = self.by_key(key, predicates) else { continue };
            let is_sure = key.is_unique || self.access.indexes().is_empty();
            let is_few = choice.startup <= LOOKUP_COST * FREE_LOOKUPS as f64;
            if is_sure && is_few && choice.uses_outer >= needs_outer {
                return Some(choice);
            }
            choices.push(choice);
        }
        let indexes = self.access.indexes().iter();
        choices.extend(indexes.filter_map(|index| self.by_index(index, predicates, order)));
        choices.extend(predicates.iter().filter_map(|it| self.by_arms(it, predicates)));
        choices.retain(|choice| choice.uses_outer || !needs_outer);
        if !needs_outer {
            let is_allowed = self.access.runtime.source.methods().scans;
            let startup = SEEK_COST + if is_allowed { 0.0 } else { DISABLED_COST };
            let (ordered, rows) = (Ordered::default(), self.rows);
            let scan = Choice {
                way: Way::Scan,
                ordered,
                rows,
                startup,
                per_row: 1.0,
                peers: 0.0,
                uses_outer: false,
            };
            choices.push(scan);
        }
        if choices.len() < 2 {
            return choices.pop();
        }
        let result =
            if order.is_empty() && limit.is_none() { 1.0 } else { self.rows_passing(predicates) };
        let cost = |choice: &Choice| {
            let is_in_order = order.is_empty() || choice.ordered.length > 0;
            let share =
                limit.filter(|_| is_in_order).map_or(1.0, |limit| (limit / result).min(1.0));
            let read = (choice.rows * share + choice.peers).min(choice.rows);
            choice.startup
                + read * choice.per_row
                + if is_in_order { 0.0 } else { result * SORT_COST }
        };
        choices.into_iter().min_by(|a, b| cost(a).total_cmp(&cost(b)))
    }

    fn fit<'p, 'k>(
        &self,
        parts: impl Iterator<Item = &'k Scalar>,
        predicates: &'p [Scalar],
    ) -> Fit<'p> {
        let mut fit = Fit { used: Vec::new(), fixed: 0, ranges: 1 };
        for part in parts {
            let (mut best, mut count) = (Restriction::Nothing, 1);
            for predicate in predicates {
                let (own, own_count) = restriction(predicate, part, self.access.arity);
                let is_known = || fit.used.iter().any(|used| std::ptr::eq(*used, predicate));
                if own > Restriction::Nothing && is_known() {
                    best = best.max(own);
                } else if own > Restriction::Nothing {
                    fit.used.push(predicate);
                    (best, count) = (best, count).max((own, own_count));
                }
            }
            fit.ranges = fit.ranges.saturating_mul(count);
            if best < Restriction::Values {
                break;
            }
            fit.fixed += 1;
        }
        fit
    }

    fn reads_outer(&self, predicates: &[&Scalar]) -> bool {
        predicates.iter().any(|predicate| predicate.width() > self.access.arity)
    }

    fn by_key(&self, key: &Rc<LookupKey>, predicates: &[Scalar]) -> Option<Choice> {
        let Fit { used, fixed, ranges } = self.fit(key.parts.iter(), predicates);
        // A look-up cannot ask for NULL.
        let asks_for_null = |it: &&Scalar| it.contains(|node| matches!(node, Scalar::IsNull(_)));
        if fixed == 0 || fixed < key.parts.len() || used.iter().any(asks_for_null) {
            return None;
        }
        let is_plain = key.is_unique || self.access.indexes().is_empty();
        let rows = if is_plain { ranges as f64 } else { self.rows_passing(used.iter().copied()) };
        let (way, uses_outer) = (Way::Keys(Rc::clone(key)), self.reads_outer(&used));
        let (ordered, startup) = (Ordered::default(), LOOKUP_COST * ranges as f64);
        Some(Choice { way, ordered, rows, startup, per_row: 1.0, peers: 0.0, uses_outer })
    }

    fn by_index(
        &self,
        index: &Rc<Index>,
        predicates: &[Scalar],
        order: &[KeyPart],
    ) -> Option<Choice> {
        let (layout, first) = (&*index.layout, self.access.arity);
        let (mut used, ranges, (ordered, is_backward, matched)) = match layout.kind {
            IndexKind::Inverted => {
                let used = predicates.iter().filter(|it| is_searchable(layout, it, first));
                (Vec::from_iter(used), 1, Default::default())
            }
            IndexKind::Primary | IndexKind::Ordered | IndexKind::Unique { .. } => {
                let fit = self.fit(layout.parts.iter().map(|part| &part.value), predicates);
                let is_total = !layout.row_key.is_empty();
                (fit.used, fit.ranges, self.order_of((&layout.parts, is_total), predicates, order))
            }
        };
        let is_useful = !used.is_empty() || ordered.length > 0 || !layout.predicate.is_empty();
        if !is_useful || !layout.has_all_passing(predicates, &self.known()) {
            return None;
        }
        let uses_outer = self.reads_outer(&used);
        let rows = if layout.kind == IndexKind::Inverted && !used.is_empty() {
            self.rows_passing(&layout.predicate) * TERM_SHARE.powi(used.len() as i32)
        } else {
            used.extend(
                layout.predicate.iter().filter(|it| !used.contains(it)).collect::<Vec<_>>(),
            );
            self.rows_passing(used.iter().copied())
        };
        let is_covered = |column: &usize| layout.stored.contains(column);
        let needs_rows = layout.kind != IndexKind::Primary && !self.demand.iter().all(is_covered);
        let per_row = 1.0 + if needs_rows { FETCH_COST } else { 0.0 };
        let peers = if ordered.is_strict { 0.0 } else { self.peers(layout, matched, rows) };
        let way = Way::Index(IndexWay {
            index: Rc::clone(index),
            is_backward,
            needs_rows,
            reader: OnceCell::new(),
        });
        // With nothing else between them, an index wins over a scan, as it conflicts with fewer writes.
        let startup = SEEK_COST * ranges as f64 - 1.0;
        Some(Choice { way, ordered, rows, startup, per_row, peers, uses_outer })
    }

    fn peers(&self, layout: &IndexLayout, matched: Vec<usize>, rows: f64) -> f64 {
        let values = |part: &usize| {
            let column = self.statistics()?.columns.get(layout.parts[*part].value.as_column()?)?;
            Some(column.distinct_among(self.rows))
        };
        let values: Option<f64> = matched.iter().map(values).product();
        values.filter(|_| !matched.is_empty()).map_or(0.0, |values| rows / values)
    }

    /// How far rows that are sorted by `parts` have `order`, whether that takes reading them backward,
    /// and the parts that give it. If the parts are `total`, no two rows agree in all of them.
    pub fn order_of(
        &self,
        (parts, is_total): (&[KeyPart], bool),
        predicates: &[Scalar],
        order: &[KeyPart],
    ) -> (Ordered, bool, Vec<usize>) {
        let (Access { arity, runtime, collection, .. }, mut matched) =
            (self.access, Vec::<usize>::new());
        let is_fixed = |value: &Scalar| {
            let fixes = |it| restriction(it, value, *arity).0 == Restriction::OneValue;
            value.volatility() != Volatility::Volatile && predicates.iter().any(fixes)
        };
        let lacks_nulls = |value: &Scalar| {
            let mut tests = predicates.iter().filter_map(|it| as_test(it, *arity));
            tests.any(|(subject, test)| subject == value && test.rejects_null())
                || value.as_column().is_some_and(|it| runtime.source.is_not_null(*collection, it))
        };
        if order.is_empty() {
            return Default::default();
        }
        let mut free = (0..parts.len()).filter(|at| !is_fixed(&parts[*at].value)).peekable();
        let (mut length, mut direction) = (0, None);
        for wanted in order {
            let Some(&next) = free.peek() else { break };
            if !is_fixed(&wanted.value) && matched.iter().all(|at| parts[*at].value != wanted.value)
            {
                let (part, is_backward) =
                    (&parts[next], parts[next].descending != wanted.descending);
                if part.value != wanted.value
                    || *direction.get_or_insert(is_backward) != is_backward
                    || ((part.nulls_first != wanted.nulls_first) != is_backward
                        && !lacks_nulls(&part.value))
                {
                    break;
                }
                matched.extend(free.next());
            }
            length += 1;
        }
        let ordered = Ordered { length, is_strict: is_total && free.peek().is_none() };
        match matched.is_empty() {
            true => Default::default(),
            false => (ordered, direction == Some(true), matched),
        }
    }

    /// A search for each arm of an `OR`.
    fn by_arms(&self, predicate: &Scalar, predicates: &[Scalar]) -> Option<Choice> {
        let Scalar::Or(arms) = freshet_plan::unguarded(predicate) else { return None };
        if arms.len() > MAX_ARMS || predicate.volatility() == Volatility::Volatile {
            return None;
        }
        let others =
            predicates.iter().filter(|it| !matches!(freshet_plan::unguarded(it), Scalar::Or(_)));
        let (mut ways, mut rows, mut cost, mut uses_outer) = (Vec::new(), 0.0, 0.0, false);
        for arm in arms {
            let own = Vec::from_iter(
                arm.clone().into_conjuncts().into_iter().chain(others.clone().cloned()),
            );
            let choice =
                self.choose(&own, (&[], None), false).filter(|it| !matches!(it.way, Way::Scan))?;
            (rows, cost) = (rows + choice.rows, cost + choice.cost());
            uses_outer |= choice.uses_outer;
            ways.push((arm.clone(), own, choice.way));
        }
        let (way, ordered, per_row) = (Way::Union(ways), Ordered::default(), cost / rows.max(1.0));
        Some(Choice {
            way,
            ordered,
            rows: rows.max(1.0),
            startup: 0.0,
            per_row,
            peers: 0.0,
            uses_outer,
        })
    }
}
