//! Window calls: a pass over the rows for each partitioning and order.

use freshet_expr::{
    Aggregate, Frame, FrameBound, FrameExclusion, FrameUnits, Maintenance, Scalar, Window,
    WindowCall,
};
use freshet_plan::logical::Relation;
use freshet_repr::Result;

use crate::planner::rows::Rows;
use crate::planner::slot::Slot;
use crate::planner::{NESTING_COST, Planner};

/// The functions whose result depends on the order of peers, and on no frame.
const POSITIONAL: [&str; 4] = ["row_number", "ntile", "lag", "lead"];

pub(crate) fn edge(bound: &FrameBound) -> Option<&Scalar> {
    match bound {
        FrameBound::Preceding(edge) | FrameBound::Following(edge) => Some(edge),
        FrameBound::UnboundedPreceding
        | FrameBound::CurrentRow
        | FrameBound::UnboundedFollowing => None,
    }
}

/// Where all rows are peers, a frame that has the current row's is the whole partition. Said in
/// rows, it keeps that meaning once they are put in the order of a sorted subquery.
fn count_peers_as_rows(frame: &mut Frame) {
    use FrameBound::{CurrentRow, UnboundedFollowing, UnboundedPreceding};
    if frame.units != FrameUnits::Rows
        && matches!(frame.start, UnboundedPreceding | CurrentRow)
        && matches!(frame.end, CurrentRow | UnboundedFollowing)
        && matches!(frame.exclusion, FrameExclusion::NoOthers | FrameExclusion::CurrentRow)
    {
        (frame.units, frame.start, frame.end) =
            (FrameUnits::Rows, UnboundedPreceding, UnboundedFollowing);
    }
}

impl Planner {
    /// Computes the window calls of `scalars`; those with one partitioning and order share a pass.
    pub fn compute_windows(&mut self, rows: &mut Rows, scalars: &[Scalar]) -> Result<()> {
        let mut passes: Vec<(Window, Vec<usize>)> = Vec::new();
        let mut keys = std::collections::HashMap::new();
        for (id, slot) in self.slots.reachable(scalars, |_, slot| !slot.is_aggregate()) {
            let Slot::Window { partition, order, call, frame, .. } = &*slot else { continue };
            let mut column = |key: &Scalar| match keys.get(key) {
                Some(column) => Ok(*column),
                None => {
                    self.expand_sets(rows, std::slice::from_ref(key))?;
                    let column = self.place_column(rows, key.clone())?;
                    Ok(*keys.entry(key.clone()).or_insert(column))
                }
            };
            let partition_by = partition.iter().map(&mut column).collect::<Result<Vec<_>>>()?;
            let order_by = order.iter().map(|key| Ok(key.at(column(&key.value)?)));
            let mut order_by = order_by.collect::<Result<Vec<_>>>()?;
            let (mut call, mut frame) = (call.clone(), frame.clone());
            if let WindowCall::Aggregate(aggregate) = &call
                && aggregate.function.maintenance() == Maintenance::Collect
                && order_by.is_empty()
                && !rows.order.by.is_empty()
            {
                count_peers_as_rows(&mut frame);
            }
            let by_position = frame.units == FrameUnits::Rows
                && matches!(frame.exclusion, FrameExclusion::NoOthers | FrameExclusion::CurrentRow);
            let positional = match &mut call {
                WindowCall::Function(function, arguments) => {
                    self.place_filtered(rows, arguments, None)?;
                    POSITIONAL.contains(&function.name())
                        || (by_position && function.name().ends_with("_value"))
                }
                WindowCall::Aggregate(Aggregate { inputs, filter, .. }) => {
                    self.place_filtered(rows, inputs, filter.as_mut())?;
                    by_position
                }
            };
            // All rows are peers then, and a call that counts positions takes them as they come.
            if order_by.is_empty() && positional {
                order_by.clone_from(&rows.order.by);
            }
            for bound in [&mut frame.start, &mut frame.end] {
                if let FrameBound::Preceding(edge) | FrameBound::Following(edge) = bound {
                    self.place_filtered(rows, std::slice::from_mut(edge), None)?;
                }
            }
            let same = |(window, _): &&mut (Window, _)| {
                window.partition_by == partition_by && window.order_by == order_by
            };
            if let Some((window, slots)) = passes.iter_mut().find(same) {
                window.calls.push((call, frame));
                slots.push(id);
            } else {
                let calls = vec![(call, frame)];
                passes.push((Window { partition_by, order_by, calls }, vec![id]));
            }
            self.spend(NESTING_COST + passes.len())?;
        }
        for (window, slots) in passes {
            let first = rows
                .extend(slots.len(), |input| Relation::Window { input: Box::new(input), window });
            rows.places.extend(slots.into_iter().zip(first..));
        }
        Ok(())
    }
}
