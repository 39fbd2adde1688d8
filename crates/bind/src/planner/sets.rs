//! Set-returning calls, which give each row as many rows as they yield.

use std::collections::HashMap;

use freshet_expr::Scalar;
use freshet_plan::logical::{Relation, TableCall};
use freshet_repr::Result;

use crate::planner::rows::{RowOrder, Rows};
use crate::planner::slot::{Slot, SlotId};
use crate::planner::{NESTING_COST, Planner};

fn slots_outside_keys<'s>(scalar: &'s Scalar, rows: &Rows, found: &mut Vec<&'s Scalar>) {
    if rows.key_place(scalar).is_none() {
        found.extend(scalar.as_column().map(|_| scalar));
        scalar.for_each_child(|child| slots_outside_keys(child, rows, found));
    }
}

/// Runs `calls` in lockstep. Returns the first of their columns; the last is the row number.
pub(crate) fn flat_map(rows: &mut Rows, calls: Vec<TableCall>) -> usize {
    let width: usize = calls.iter().map(|call| call.function.columns().len()).sum();
    let expand = |input| Relation::FlatMap { input: Box::new(input), calls, ordinality: true };
    let first = rows.extend(width + 1, expand);
    rows.order.by.extend(RowOrder::ascending(first + width).by);
    first
}

impl Planner {
    /// Gives each row as many rows as the set-returning calls in `scalars` yield. Calls that are
    /// nested equally deep run in lockstep.
    pub fn expand_sets(&mut self, rows: &mut Rows, scalars: &[Scalar]) -> Result<()> {
        if !self.slots.any_set() {
            return Ok(());
        }
        let pending = |id: SlotId| !rows.places.contains_key(&id);
        let mut roots = Vec::new();
        scalars.iter().for_each(|scalar| slots_outside_keys(scalar, rows, &mut roots));
        let mut depths: HashMap<SlotId, usize> = HashMap::new();
        let mut rounds: Vec<Vec<_>> = Vec::new();
        for (id, slot) in self.slots.reachable(roots, |id, _| pending(id)) {
            let inner = self.slots.reads(id).iter().filter_map(|read| depths.get(read)).max();
            let depth = inner.copied().unwrap_or(0);
            let expands = slot.is_set() && pending(id);
            depths.insert(id, depth + usize::from(expands));
            if expands {
                rounds.resize_with(rounds.len().max(depth + 1), Vec::new);
                rounds[depth].push((id, slot));
            }
        }
        for round in rounds {
            self.spend(NESTING_COST)?;
            let (mut calls, mut values) = (Vec::new(), Vec::new());
            for (id, slot) in round {
                let Slot::Set { call, value, .. } = &*slot else { continue };
                let mut call = call.clone();
                self.place_filtered(rows, &mut call.arguments, None)?;
                values.push((id, value.clone(), call.function.columns().len()));
                calls.push(call);
            }
            let mut first = flat_map(rows, calls);
            for (id, mut value, width) in values {
                value.permute(|column| first + column);
                let place = rows.column(value);
                rows.places.insert(id, place);
                first += width;
            }
        }
        Ok(())
    }
}
