//! A relation under construction, and the placing of expressions on it.

use std::collections::HashMap;

use freshet_expr::{ColumnOrder, Scalar};
use freshet_plan::logical::{ApplyKind, JoinKind, Relation};
use freshet_repr::{Result, Type};

use super::slot::{Slot, SlotId, UNPLACED, node_size};
use super::{Binder, NESTING_COST};

pub(super) struct Rows {
    pub relation: Relation,
    pub arity: usize,
    pub places: HashMap<SlotId, usize>,
    /// The places of slots that hold their value only where a guard column is true.
    guarded: HashMap<(SlotId, usize), usize>,
    pub groups: Option<Groups>,
    pub order: RowOrder,
}

/// What remains of a query's columns once its rows are groups.
#[derive(Clone)]
pub(super) struct Groups {
    pub level: usize,
    /// The keys that are not plain slots, with their places.
    pub computed: Vec<(Scalar, usize)>,
}

/// The order in which PostgreSQL would deliver the rows. Relations have none, so whatever
/// depends on it, as `array_agg` over a sorted subquery does, sorts by these columns.
#[derive(Clone, Default)]
pub(super) struct RowOrder {
    pub by: Vec<ColumnOrder>,
    /// Whether an `ORDER BY` asked for it. Else the rows are produced in that order.
    pub asked: bool,
}

impl RowOrder {
    pub fn ascending(column: usize) -> RowOrder {
        let by = vec![ColumnOrder { column, descending: false, nulls_first: false }];
        RowOrder { by, asked: false }
    }

    pub fn shifted(mut self, offset: usize) -> RowOrder {
        self.by.iter_mut().for_each(|key| key.column += offset);
        self
    }
}

impl Rows {
    pub fn new(relation: Relation, arity: usize) -> Rows {
        let (places, guarded, order) = Default::default();
        Rows { relation, arity, places, guarded, groups: None, order }
    }

    pub fn unit() -> Rows {
        Rows::new(Relation::unit(), 0)
    }

    /// Changes the relation in a way that appends `added` columns. Returns the first of them.
    pub fn extend(&mut self, added: usize, change: impl FnOnce(Relation) -> Relation) -> usize {
        self.relation = change(self.relation.take());
        self.arity += added;
        self.arity - added
    }

    /// The column that holds a placed expression.
    pub fn column(&mut self, placed: Scalar) -> usize {
        match placed {
            Scalar::Column(column) => column,
            other => self.extend(1, |relation| relation.map([other])),
        }
    }

    /// Whether `inner` reads any of these rows' slots.
    pub fn is_read_by(&self, inner: &Relation) -> bool {
        super::slot::unplaced_in(inner).iter().any(|slot| self.places.contains_key(slot))
    }

    /// Appends the columns of `right`, leaving `combine` to say how the relations meet.
    pub fn pair(
        mut self,
        right: Rows,
        combine: impl FnOnce(Relation, Relation) -> Relation,
    ) -> Rows {
        let offset = self.extend(right.arity, |left| combine(left, right.relation));
        self.places.extend(right.places.into_iter().map(|(slot, place)| (slot, place + offset)));
        self.order = RowOrder::default();
        self
    }

    /// Joins with `right`, which may read these rows' slots.
    pub fn lateral(self, mut right: Rows, kind: ApplyKind) -> Rows {
        link(&mut right.relation, &self.places);
        let mut order = self.order.clone();
        order.by.extend(std::mem::take(&mut right.order).shifted(self.arity).by);
        Rows { order, ..self.pair(right, |left, right| left.apply(right, kind)) }
    }

    /// Every combination of rows.
    pub fn product(self, right: Rows) -> Rows {
        if self.relation.is_unit() {
            right
        } else if self.is_read_by(&right.relation) {
            self.lateral(right, ApplyKind::Inner)
        } else {
            self.pair(right, |left, right| left.join(right, JoinKind::Inner, Vec::new()))
        }
    }

    pub fn key_place(&self, scalar: &Scalar) -> Option<usize> {
        let computed = &self.groups.as_ref()?.computed;
        computed.iter().find(|(key, _)| key == scalar).map(|(_, place)| *place)
    }

    /// The AND-ed terms of `condition`. One that is a grouping key stays whole.
    fn terms(&self, condition: Scalar) -> Vec<Scalar> {
        match condition {
            _ if self.key_place(&condition).is_some() => vec![condition],
            Scalar::And(terms) => terms.into_iter().flat_map(|term| self.terms(term)).collect(),
            term => vec![term],
        }
    }

    fn find(&self, slot: SlotId, guards: &[usize]) -> Option<usize> {
        let guarded = || guards.iter().find_map(|guard| self.guarded.get(&(slot, *guard)));
        self.places.get(&slot).or_else(guarded).copied()
    }

    /// A column with the value of `placed` where the last guard holds, and NULL elsewhere.
    fn guarded_column(&mut self, placed: Scalar, guards: &[usize]) -> usize {
        self.column(match guards.last() {
            Some(guard) if placed.can_fail() => {
                when(Scalar::Column(*guard), placed, Scalar::null(Type::Unknown))
            }
            _ => placed,
        })
    }

    /// A guard, never NULL, that holds where the last one and `condition` both do.
    fn narrow(&mut self, guards: &[usize], condition: Scalar) -> usize {
        let holds = Scalar::Coalesce(vec![condition, Scalar::boolean(false)]);
        self.column(match guards.last() {
            Some(guard) => when(Scalar::Column(*guard), holds, Scalar::boolean(false)),
            None => holds,
        })
    }
}

pub(super) fn when(condition: Scalar, then: Scalar, otherwise: Scalar) -> Scalar {
    Scalar::Case { branches: vec![(condition, then)], otherwise: Box::new(otherwise) }
}

/// Makes `right` read these slots from the left side of the `Apply` that is about to hold it.
fn link(right: &mut Relation, places: &HashMap<SlotId, usize>) {
    right.visit_scalars_mut(&mut |scalar, depth| {
        if let Scalar::Outer { level: UNPLACED, column: slot } = scalar
            && let Some(column) = places.get(slot)
        {
            *scalar = Scalar::Outer { level: depth + 1, column: *column };
        }
    });
}

impl Binder<'_> {
    /// Makes `scalar` read the columns of `rows`, to which it first adds the subqueries it needs.
    pub(super) fn place(&mut self, rows: &mut Rows, mut scalar: Scalar) -> Result<Scalar> {
        self.place_under(rows, &mut scalar, &[])?;
        Ok(scalar)
    }

    pub(super) fn place_column(&mut self, rows: &mut Rows, scalar: Scalar) -> Result<usize> {
        let placed = self.place(rows, scalar)?;
        Ok(rows.column(placed))
    }

    /// Places `scalars`, which are evaluated only for rows that pass `condition`, and it too.
    pub(super) fn place_filtered(
        &mut self,
        rows: &mut Rows,
        scalars: &mut [Scalar],
        condition: Option<&mut Scalar>,
    ) -> Result<()> {
        let mut guards = Vec::new();
        if let Some(condition) = condition {
            self.place_under(rows, condition, &[])?;
            if scalars.iter().any(|scalar| self.needs_guard(rows, scalar)) {
                guards.push(rows.narrow(&[], condition.clone()));
                *condition = Scalar::Column(guards[0]);
            }
        }
        scalars.iter_mut().try_for_each(|scalar| self.place_under(rows, scalar, &guards))
    }

    /// Keeps the rows that pass. A subquery sees only rows that passed the terms without one.
    pub(super) fn filter(&mut self, rows: &mut Rows, condition: Scalar) -> Result<()> {
        let terms = rows.terms(condition);
        let (late, early): (Vec<_>, Vec<_>) =
            terms.into_iter().partition(|term| self.adds_columns(term));
        for terms in std::iter::once(early).chain(late.into_iter().map(|term| vec![term])) {
            let placed = terms.into_iter().map(|term| self.place(rows, term));
            let placed = placed.collect::<Result<Vec<_>>>()?;
            rows.extend(0, |relation| relation.filter(placed));
        }
        Ok(())
    }

    /// Whether placing `scalar` may add columns to the rows.
    pub(super) fn adds_columns(&self, scalar: &Scalar) -> bool {
        scalar.support().into_iter().any(|slot| self.slots.get(slot).is_on_demand())
    }

    fn needs_guard(&self, rows: &Rows, scalar: &Scalar) -> bool {
        let pending = |slot| self.slots.is_risky(slot) && !rows.places.contains_key(&slot);
        self.slots.any_risky() && scalar.support().into_iter().any(pending)
    }

    /// `guards` are columns that say, ever more narrowly, for which rows the value is needed.
    fn place_under(
        &mut self,
        rows: &mut Rows,
        scalar: &mut Scalar,
        guards: &[usize],
    ) -> Result<()> {
        // A constant stays one, even where an equal grouping key is NULL.
        if !matches!(scalar, Scalar::Literal(_))
            && let Some(column) = rows.key_place(scalar)
        {
            *scalar = Scalar::Column(column);
            return Ok(());
        }
        let lazy = matches!(
            scalar,
            Scalar::Case { .. } | Scalar::Coalesce(_) | Scalar::And(_) | Scalar::Or(_)
        );
        if lazy && self.needs_guard(rows, scalar) {
            return self.place_lazily(rows, scalar, guards);
        }
        if let Scalar::Column(slot) = *scalar {
            *scalar = match self.place_slot(rows, slot, guards, false)? {
                Some(column) => Scalar::Column(column),
                None => Scalar::Outer { level: UNPLACED, column: slot },
            };
            return Ok(());
        }
        scalar
            .children_mut()
            .into_iter()
            .try_for_each(|child| self.place_under(rows, child, guards))
    }

    /// Places an expression that skips operands, so that their subqueries are skipped too.
    fn place_lazily(
        &mut self,
        rows: &mut Rows,
        scalar: &mut Scalar,
        outer: &[usize],
    ) -> Result<()> {
        let mut guards = outer.to_vec();
        let take = |scalar: &mut Scalar| std::mem::replace(scalar, Scalar::Column(0));
        let (operands, goes_on): (_, fn(Scalar) -> Scalar) = match scalar {
            Scalar::Case { branches, otherwise } => {
                for (condition, result) in branches {
                    self.place_under(rows, condition, &guards)?;
                    let taken = rows.narrow(&guards, take(condition));
                    *condition = Scalar::Column(taken);
                    self.place_under(rows, result, &[&guards[..], &[taken]].concat())?;
                    guards.push(rows.narrow(&guards, Scalar::Not(Box::new(condition.clone()))));
                    self.spend(NESTING_COST + guards.len())?;
                }
                return self.place_under(rows, otherwise, &guards);
            }
            Scalar::Coalesce(operands) => (operands, |value| Scalar::IsNull(Box::new(value))),
            Scalar::And(operands) => {
                (operands, |value| Scalar::Coalesce(vec![value, Scalar::boolean(true)]))
            }
            Scalar::Or(operands) => (operands, |value| {
                Scalar::Coalesce(vec![Scalar::Not(Box::new(value)), Scalar::boolean(true)])
            }),
            _ => return Ok(()),
        };
        let last = operands.iter().rposition(|operand| self.needs_guard(rows, operand));
        for (index, operand) in operands.iter_mut().enumerate() {
            self.place_under(rows, operand, &guards)?;
            if Some(index) < last {
                *operand = Scalar::Column(rows.guarded_column(take(operand), &guards));
                guards.push(rows.narrow(&guards, goes_on(operand.clone())));
                self.spend(NESTING_COST)?;
            }
        }
        Ok(())
    }

    /// The column for `slot`, or `None` if a query around this one supplies it.
    fn place_slot(
        &mut self,
        rows: &mut Rows,
        slot: SlotId,
        guards: &[usize],
        for_subquery: bool,
    ) -> Result<Option<usize>> {
        if let Some(column) = rows.find(slot, guards) {
            return Ok(Some(column));
        }
        let guard = guards.last().copied().filter(|_| self.slots.is_risky(slot));
        let guards = if guard.is_some() { guards } else { &[] };
        let column = match &*self.slots.get(slot).clone() {
            Slot::Shared(scalar) => {
                let mut scalar = scalar.clone();
                self.place_under(rows, &mut scalar, guards)?;
                rows.guarded_column(scalar, guards)
            }
            Slot::Subquery { relation, kind } => {
                let mut places = HashMap::new();
                for read in self.slots.reads(slot).to_vec() {
                    places.extend(self.place_slot(rows, read, guards, true)?.map(|at| (read, at)));
                }
                let mut size = NESTING_COST;
                relation.visit(&mut |node| size += node_size(node));
                self.spend(size)?;
                let mut right = relation.clone();
                if let Some(column) = guard {
                    let gate = Relation::unit().filter([Scalar::Outer { level: 1, column }]);
                    right = gate.apply(right, ApplyKind::Inner);
                }
                link(&mut right, &places);
                rows.extend(1, |left| left.apply(right, *kind))
            }
            Slot::Column { level } if rows.groups.as_ref().is_some_and(|g| g.level == *level) => {
                return Err(self.ungrouped(*level, slot, for_subquery));
            }
            _ => return Ok(None),
        };
        match guard {
            Some(guard) => rows.guarded.insert((slot, guard), column),
            None => rows.places.insert(slot, column),
        };
        Ok(Some(column))
    }
}
