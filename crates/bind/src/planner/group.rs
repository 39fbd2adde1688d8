//! Groups: a `Reduce` for each grouping set.

use freshet_expr::{AggregateFunction, Collating};
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use freshet_expr::{Aggregate, ColumnOrder, Maintenance, Scalar};
use freshet_plan::logical::Relation;
use freshet_repr::{Datum, Result, Type, error};

use crate::planner::Planner;
use crate::planner::rows::{Groups, Rows};
use crate::planner::slot::{Slot, SlotId, scalar_size};

/// Numbers of keys.
pub(crate) type Set = BTreeSet<usize>;

pub(crate) struct Grouping {
    pub keys: Vec<Scalar>,
    /// How many of the keys `GROUP BY` has. The others depend on those.
    pub written: usize,

    /// For each of those, the collation that says which of its values are equal.
    pub equalities: Vec<Option<Collating>>,
    pub sets: Vec<Set>,
}

impl Default for Grouping {
    /// All rows are one group.
    fn default() -> Grouping {
        Grouping { keys: Vec::new(), written: 0, equalities: Vec::new(), sets: vec![Set::new()] }
    }
}

fn key_numbers(arguments: &[Scalar], keys: &[Scalar]) -> Result<Vec<usize>> {
    let numbers = arguments.iter().map(|argument| keys.iter().position(|key| key == argument));
    numbers.collect::<Option<_>>().ok_or_else(|| {
        error!(
            GROUPING_ERROR,
            "arguments to GROUPING must be grouping expressions of the associated query level"
        )
    })
}

impl Planner {
    /// One row a group, with the keys, the aggregates of `calls` and then its `GROUPING`s.
    pub fn group(
        &mut self,
        mut input: Rows,
        grouping: Grouping,
        calls: &[(SlotId, Rc<Slot>)],
        mut groups: Groups,
    ) -> Result<Rows> {
        let (mut masks, mut aggregates, mut slots) = (Vec::new(), Vec::new(), Vec::new());
        self.expand_sets(&mut input, &grouping.keys)?;
        for (id, slot) in calls {
            match &**slot {
                Slot::Grouping { arguments, .. } => {
                    masks.push((*id, key_numbers(arguments, &grouping.keys[..grouping.written])?))
                }
                Slot::Aggregate { call, .. } => {
                    aggregates.push(self.place_aggregate(&mut input, call.clone())?);
                    slots.push(*id);
                }
                Slot::Column { .. }
                | Slot::Shared(_)
                | Slot::Subquery { .. }
                | Slot::Window { .. }
                | Slot::Set { .. } => {}
            }
        }

        let Grouping { keys, sets, equalities, .. } = grouping;
        let columns = self.place_columns(&mut input, &keys)?;
        let size: usize = aggregates.iter().flat_map(Aggregate::scalars).map(scalar_size).sum();
        self.spend(sets.len().saturating_mul(size + aggregates.len() + keys.len() + masks.len()))?;

        let reduce = |input: Relation, set: &Set| {
            let mut key = Vec::from_iter(set.iter().map(|key| Scalar::Column(columns[*key])));
            let mut places: HashMap<usize, usize> = set.iter().copied().zip(0..).collect();
            // A group of texts that its collation takes for equal shows the least of them.
            let mut all = aggregates.clone();
            for (number, part) in set.iter().zip(&mut key) {
                let Some(Some(collating)) = equalities.get(*number) else { continue };
                places.insert(*number, set.len() + all.len());
                all.push(Aggregate::new(AggregateFunction::least(), vec![part.clone()]));
                *part = collating.key(part.clone());
            }
            let absent = || Scalar::null(Type::Unknown);
            let keys = (0..keys.len())
                .map(|key| places.get(&key).map_or_else(absent, |at| Scalar::Column(*at)));
            let results = (set.len()..).take(aggregates.len()).map(Scalar::Column);
            let masks = masks.iter().map(|(_, arguments)| {
                let bits =
                    arguments.iter().fold(0, |bits, key| bits * 2 + i64::from(!set.contains(key)));
                Scalar::literal(Datum::Int(bits), Type::Int4)
            });

            input.reduce(key, all).select(keys.chain(results).chain(masks))
        };
        let relation = match &sets[..] {
            [set] => reduce(input.relation, set),
            _ => {
                let (id, arity) = (self.new_local(), input.arity);
                let inputs =
                    sets.iter().map(|set| reduce(Relation::Local { id, arity }, set)).collect();
                input.relation.let_in(id, Relation::Union { inputs })
            }
        };
        slots.extend(masks.iter().map(|(id, _)| *id));
        let mut rows = Rows::new(relation, keys.len() + slots.len());
        rows.places.extend(slots.into_iter().zip(keys.len()..));

        for (place, key) in keys.into_iter().enumerate() {
            match key {
                Scalar::Column(slot) => rows.places.extend([(slot, place)]),
                key => groups.computed.push((key, place)),
            }
        }
        rows.groups = Some(groups);
        self.check_direct_arguments(&rows, calls)?;
        Ok(rows)
    }

    fn place_aggregate(&mut self, input: &mut Rows, mut call: Aggregate) -> Result<Aggregate> {
        self.place_filtered(input, &mut call.inputs, call.filter.as_mut())?;
        if call.function.maintenance() == Maintenance::Collect
            && call.order_by.is_empty()
            && !call.distinct
        {
            for key in &input.order.by {
                call.order_by.push(ColumnOrder { column: call.inputs.len(), ..*key });
                call.inputs.push(Scalar::Column(key.column));
            }
        }
        Ok(call)
    }

    /// The direct arguments of an ordered-set aggregate must be the same for a whole group.
    fn check_direct_arguments(
        &mut self,
        groups: &Rows,
        calls: &[(SlotId, Rc<Slot>)],
    ) -> Result<()> {
        for (_, slot) in calls {
            if let Slot::Aggregate { call, direct: direct @ 1.., .. } = &**slot {
                let mut trial = groups.over(Relation::empty(groups.arity));
                self.place_filtered(&mut trial, &mut call.inputs[..*direct].to_vec(), None).map_err(|error| {
                    error.with_detail("Direct arguments of an ordered-set aggregate must use only grouped columns.")
                })?;
            }
        }
        Ok(())
    }
}
