//! Slots: the values that bound expressions refer to before they have a place in a relation.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use freshet_expr::{Aggregate, Frame, Scalar, Volatility, WindowCall};
use freshet_plan::logical::{ApplyKind, Relation, TableCall};
use freshet_repr::Result;

use crate::Binder;
use crate::planner::rows::SortKey;
use crate::planner::window::edge;

/// The number in a `Scalar::Column` that is not placed yet.
pub(crate) type SlotId = usize;

/// The level of a `Scalar::Outer` that holds a slot, until the `Apply` that supplies it is built.
pub(crate) const UNPLACED: usize = 0;

/// An expression of more nodes than this is computed once, however often it is needed.
const CHEAP_TO_REPEAT: usize = 24;

/// A subquery's bindings are numbered from here, above those around it, so that equal subqueries
/// compare equal.
const FIRST_SUBQUERY_LOCAL: u32 = 1 << 30;

/// A `level` is the depth of the query that supplies the value.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) enum Slot {
    /// A column of something in `FROM`.
    Column {
        level: usize,
    },
    /// An expression that is needed in several places.
    Shared(Scalar),
    Subquery {
        relation: Relation,
        kind: ApplyKind,
    },
    /// The first `direct` inputs are the direct arguments of an ordered-set aggregate.
    Aggregate {
        level: usize,
        call: Aggregate,
        direct: usize,
    },
    /// `GROUPING(…)`.
    Grouping {
        level: usize,
        arguments: Vec<Scalar>,
    },
    Window {
        level: usize,
        partition: Vec<Scalar>,
        order: Vec<SortKey>,
        call: WindowCall,
        frame: Frame,
    },
    /// A set-returning function outside `FROM`, with what makes one value of its columns.
    Set {
        level: usize,
        call: TableCall,
        value: Scalar,
    },
}

struct Entry {
    slot: Rc<Slot>,
    /// The slots that it is computed from.
    reads: Vec<SlotId>,
    /// Whether placing it on a row that does not need it could raise an error.
    risky: bool,
}

#[derive(Default)]
pub(crate) struct Slots {
    entries: Vec<Entry>,
    /// Equal calls and subqueries get one slot, so that expressions over them compare equal.
    known: HashMap<Rc<Slot>, SlotId>,
    /// The values of `known`.
    known_ids: BTreeSet<SlotId>,
    any_risky: bool,
    any_set: bool,
}

impl Slots {
    pub fn get(&self, id: SlotId) -> &Rc<Slot> {
        &self.entries[id].slot
    }

    pub fn reads(&self, id: SlotId) -> &[SlotId] {
        &self.entries[id].reads
    }

    pub fn is_risky(&self, id: SlotId) -> bool {
        self.entries[id].risky
    }

    pub fn any_risky(&self) -> bool {
        self.any_risky
    }

    pub fn any_set(&self) -> bool {
        self.any_set
    }

    pub fn column(&mut self, level: usize) -> SlotId {
        let slot = Rc::new(Slot::Column { level });
        self.entries.push(Entry { slot, reads: Vec::new(), risky: false });
        self.entries.len() - 1
    }

    pub fn add(&mut self, mut slot: Slot) -> Scalar {
        if let Slot::Subquery { relation, .. } = &mut slot {
            relation.renumber_locals(&mut { FIRST_SUBQUERY_LOCAL });
        }
        if let Some(id) = self.known.get(&slot) {
            return Scalar::Column(*id);
        }
        let mut reads = BTreeSet::new();
        let mut volatility = Volatility::Immutable;
        for scalar in slot.scalars() {
            volatility = volatility.max(scalar.volatility());
            reads.extend(scalar.support());
        }
        let risky = match &slot {
            Slot::Shared(scalar) => scalar.can_fail() || reads.iter().any(|id| self.is_risky(*id)),
            Slot::Subquery { relation, kind } => {
                volatility = relation.volatility();
                reads = unplaced_in(relation);
                can_fail(relation, *kind) || reads.iter().any(|id| self.is_risky(*id))
            }
            Slot::Column { .. }
            | Slot::Aggregate { .. }
            | Slot::Grouping { .. }
            | Slot::Window { .. }
            | Slot::Set { .. } => false,
        };
        let (slot, id) = (Rc::new(slot), self.entries.len());
        if volatility != Volatility::Volatile {
            self.known.insert(slot.clone(), id);
            self.known_ids.insert(id);
        }
        self.any_risky |= risky;
        self.any_set |= slot.is_set();
        self.entries.push(Entry { slot, reads: reads.into_iter().collect(), risky });
        Scalar::Column(id)
    }

    pub fn subquery(&mut self, relation: Relation, kind: ApplyKind) -> Scalar {
        self.add(Slot::Subquery { relation, kind })
    }

    pub fn next_id(&self) -> SlotId {
        self.entries.len()
    }

    /// Forgets the slots from `first` on that `subquery` keeps to itself. Slots are placed in the
    /// order of their ids, so an equal subquery that found some of them would come out different.
    pub fn forget_inner(&mut self, first: SlotId, subquery: &Relation) {
        let outer: Vec<_> = unplaced_in(subquery).into_iter().map(Scalar::Column).collect();
        let outer = self.reachable(&outer, |id, _| id >= first);
        let is_inner = |id: &SlotId| outer.binary_search_by_key(id, |(id, _)| *id).is_err();
        for id in self.known_ids.extract_if(first.., is_inner) {
            self.known.remove(&self.entries[id].slot);
        }
    }

    /// The slots that `scalars` need, directly or through the slots that `descend` accepts.
    /// Each comes after those that it reads.
    pub fn reachable<'s>(
        &self,
        scalars: impl IntoIterator<Item = &'s Scalar>,
        descend: impl Fn(SlotId, &Slot) -> bool,
    ) -> Vec<(SlotId, Rc<Slot>)> {
        let mut found = BTreeSet::new();
        let mut waiting: Vec<SlotId> = scalars.into_iter().flat_map(Scalar::support).collect();
        while let Some(id) = waiting.pop() {
            if found.insert(id) && descend(id, self.get(id)) {
                waiting.extend(self.reads(id));
            }
        }
        found.into_iter().map(|id| (id, self.get(id).clone())).collect()
    }

    /// Whether `scalars` need a slot that `test` accepts, outside of aggregate and window calls.
    pub fn any<'s>(
        &self,
        scalars: impl IntoIterator<Item = &'s Scalar>,
        test: impl Fn(&Slot) -> bool,
    ) -> bool {
        let descend = |_, slot: &Slot| slot.is_on_demand() || slot.is_set();
        self.reachable(scalars, descend).iter().any(|(_, slot)| test(slot))
    }
}

impl Slot {
    /// Whether it is computed wherever an expression that needs it is placed.
    pub fn is_on_demand(&self) -> bool {
        matches!(self, Slot::Shared(_) | Slot::Subquery { .. })
    }

    pub fn is_aggregate(&self) -> bool {
        matches!(self, Slot::Aggregate { .. } | Slot::Grouping { .. })
    }

    pub fn is_window(&self) -> bool {
        matches!(self, Slot::Window { .. })
    }

    pub fn is_set(&self) -> bool {
        matches!(self, Slot::Set { .. })
    }

    pub fn level(&self) -> Option<usize> {
        match self {
            Slot::Shared(_) | Slot::Subquery { .. } => None,
            Slot::Column { level }
            | Slot::Aggregate { level, .. }
            | Slot::Grouping { level, .. }
            | Slot::Window { level, .. }
            | Slot::Set { level, .. } => Some(*level),
        }
    }

    fn scalars(&self) -> Vec<&Scalar> {
        match self {
            Slot::Column { .. } | Slot::Subquery { .. } => Vec::new(),
            Slot::Shared(scalar) => vec![scalar],
            Slot::Aggregate { call, .. } => call.scalars().collect(),
            Slot::Grouping { arguments, .. }
            | Slot::Set { call: TableCall { arguments, .. }, .. } => arguments.iter().collect(),
            Slot::Window { partition, order, call, frame, .. } => {
                let mut scalars: Vec<_> = match call {
                    WindowCall::Function(_, arguments) => arguments.iter().collect(),
                    WindowCall::Aggregate(call) => call.scalars().collect(),
                };
                scalars.extend(partition.iter().chain(order.iter().map(|key| &key.value)));
                scalars.extend([&frame.start, &frame.end].into_iter().filter_map(edge));
                scalars
            }
        }
    }
}

/// The slots that `relation` reads from the queries around it.
pub(crate) fn unplaced_in(relation: &Relation) -> BTreeSet<SlotId> {
    let mut found = BTreeSet::new();
    relation.visit_scalars(&mut |scalar, _| {
        if let Scalar::Outer { level: UNPLACED, column } = scalar {
            found.insert(*column);
        }
    });
    found
}

fn can_fail(relation: &Relation, kind: ApplyKind) -> bool {
    let may_be_many = |right: &Relation, kind| kind == ApplyKind::Scalar && !has_one_row(right);
    may_be_many(relation, kind)
        || relation.any(&mut |node| {
            let mut fails = match node {
                Relation::Apply { right, kind, .. } => may_be_many(right, *kind),
                Relation::FlatMap { .. } | Relation::Window { .. } => true,
                _ => false,
            };
            node.for_each_scalar(|scalar| fails |= scalar.can_fail());
            fails
        })
}

/// Whether `relation` plainly has at most one row.
pub(crate) fn has_one_row(relation: &Relation) -> bool {
    match relation {
        Relation::Map { input, .. }
        | Relation::Filter { input, .. }
        | Relation::Project { input, .. } => has_one_row(input),
        Relation::Reduce { key, .. } => key.is_empty(),
        other => other.is_unit(),
    }
}

pub(crate) fn scalar_size(scalar: &Scalar) -> usize {
    let mut size = 0;
    scalar.visit(&mut |node| {
        size += if let Scalar::InSet(_, _, values) = node { values.len() + 1 } else { 1 };
    });
    size
}

pub(crate) fn node_size(node: &Relation) -> usize {
    let mut size = 1;
    node.for_each_scalar(|scalar| size += scalar_size(scalar));
    size
}

impl Binder<'_> {
    /// Lets `scalar` be written `copies` times, and still be computed once if that matters.
    pub(crate) fn share(&mut self, scalar: &mut Scalar, copies: usize) -> Result<()> {
        let size = scalar_size(scalar);
        let volatile = scalar.volatility() == Volatility::Volatile;
        if size <= CHEAP_TO_REPEAT && !volatile && scalar.user_volatility().is_none() {
            return Ok(());
        }
        if self.scopes.level().clause.standalone_name().is_none() {
            *scalar =
                self.planner.slots.add(Slot::Shared(std::mem::replace(scalar, Scalar::Column(0))));
            return Ok(());
        }
        if volatile {
            let clause = self.scopes.level().clause.name();
            let feature = format_args!("comparing a volatile value more than once in {clause}");
            return Err(freshet_repr::Error::unsupported(feature));
        }
        self.planner.spend(size.saturating_mul(copies))
    }
}
