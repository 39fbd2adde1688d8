//! A relation under construction, and where its slots are.

use std::collections::HashMap;

use freshet_expr::{ColumnOrder, Scalar};
use freshet_plan::logical::{ApplyKind, JoinKind, Relation};
use freshet_repr::{Error, Type, error};
use freshet_syntax::tree::Position;

use crate::planner::slot::{SlotId, UNPLACED, unplaced_in};

pub(crate) struct Rows {
    pub relation: Relation,
    pub arity: usize,
    pub places: HashMap<SlotId, usize>,
    /// The places of slots that hold their value only where a guard column is true.
    pub(crate) guarded: HashMap<(SlotId, usize), usize>,
    pub groups: Option<Groups>,
    pub order: RowOrder,
}

/// What remains of a query's columns once its rows are groups.
#[derive(Clone)]
pub(crate) struct Groups {
    pub level: usize,
    /// The keys that are not plain slots, with their places.
    pub computed: Vec<(Scalar, usize)>,
    /// The other columns that the query reads, each with its name and its first use.
    pub ungrouped: HashMap<SlotId, (String, Position)>,
}

impl Groups {
    /// The error for reading a column that is no key.
    pub fn not_grouped(&self, slot: SlotId, in_subquery: bool) -> Error {
        let (name, position) = self.ungrouped.get(&slot).cloned().unwrap_or_default();
        position.mark(match in_subquery {
            true => error!(GROUPING_ERROR, "subquery uses ungrouped column \"{name}\" from outer query"),
            false => error!(
                GROUPING_ERROR,
                "column \"{name}\" must appear in the GROUP BY clause or be used in an aggregate function"
            ),
        })
    }
}

/// The order in which PostgreSQL would deliver the rows. Relations have none, so whatever
/// depends on it, as `array_agg` over a sorted subquery does, sorts by these columns.
#[derive(Clone, Default)]
pub(crate) struct RowOrder {
    pub by: Vec<ColumnOrder>,
    /// Whether an `ORDER BY` asked for it. Else the rows are produced in that order.
    pub asked: bool,
    /// Whether it is the order in which the rows were locked.
    pub is_locked: bool,
}

impl RowOrder {
    pub fn ascending(column: usize) -> RowOrder {
        let by = vec![ColumnOrder { column, descending: false, nulls_first: false }];
        RowOrder { by, asked: false, is_locked: false }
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

    /// Another relation, whose slots are in the same places.
    pub fn over(&self, relation: Relation) -> Rows {
        Rows {
            places: self.places.clone(),
            groups: self.groups.clone(),
            ..Rows::new(relation, self.arity)
        }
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
        unplaced_in(inner).iter().any(|slot| self.places.contains_key(slot))
    }

    /// Appends the columns of `right`, leaving `combine` to say how the relations meet.
    pub fn pair(
        mut self,
        right: Rows,
        combine: impl FnOnce(Relation, Relation) -> Relation,
    ) -> Rows {
        let offset = self.extend(right.arity, |left| combine(left, right.relation));
        self.places.extend(right.places.into_iter().map(|(slot, place)| (slot, place + offset)));
        // A sorted subquery keeps its order: on the left that of the rows, and on the right that of
        // each left row's matches, as far as an aggregate can tell.
        let sorted = |order: RowOrder| if order.asked { order } else { RowOrder::default() };
        self.order = sorted(std::mem::take(&mut self.order));
        self.order.by.extend(sorted(right.order).shifted(offset).by);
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
    pub fn terms(&self, condition: Scalar) -> Vec<Scalar> {
        match condition {
            _ if self.key_place(&condition).is_some() => vec![condition],
            Scalar::And(terms) => terms.into_iter().flat_map(|term| self.terms(term)).collect(),
            term => vec![term],
        }
    }

    pub fn find(&self, slot: SlotId, guards: &[usize]) -> Option<usize> {
        let guarded = || guards.iter().find_map(|guard| self.guarded.get(&(slot, *guard)));
        self.places.get(&slot).or_else(guarded).copied()
    }

    /// A column with the value of `placed` where the last guard holds, and NULL elsewhere.
    pub fn guarded_column(&mut self, placed: Scalar, guards: &[usize]) -> usize {
        self.column(match guards.last() {
            Some(guard) if placed.can_fail() => {
                when(Scalar::Column(*guard), placed, Scalar::null(Type::Unknown))
            }
            _ => placed,
        })
    }

    /// A guard, never NULL, that holds where the last one and `condition` both do.
    pub fn narrow(&mut self, guards: &[usize], condition: Scalar) -> usize {
        let holds = Scalar::Coalesce(vec![condition, Scalar::boolean(false)]);
        self.column(match guards.last() {
            Some(guard) => when(Scalar::Column(*guard), holds, Scalar::boolean(false)),
            None => holds,
        })
    }
}

pub(crate) fn when(condition: Scalar, then: Scalar, otherwise: Scalar) -> Scalar {
    Scalar::Case { branches: vec![(condition, then)], otherwise: Box::new(otherwise) }
}

/// Makes `right` read these slots from the left side of the `Apply` that is about to hold it.
pub(crate) fn link(right: &mut Relation, places: &HashMap<SlotId, usize>) {
    right.visit_scalars_mut(&mut |scalar, depth| {
        if let Scalar::Outer { level: UNPLACED, column: slot } = scalar
            && let Some(column) = places.get(slot)
        {
            *scalar = Scalar::Outer { level: depth + 1, column: *column };
        }
    });
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SortKey {
    pub value: Scalar,
    pub descending: bool,
    pub nulls_first: bool,
}

impl SortKey {
    /// The same order, of a column that holds the key.
    pub fn at(&self, column: usize) -> ColumnOrder {
        ColumnOrder { column, descending: self.descending, nulls_first: self.nulls_first }
    }
}
