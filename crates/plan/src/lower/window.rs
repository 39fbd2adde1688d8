//! Splits the calls of a `Window` by the way in which each is kept current.

use std::collections::BTreeMap;

use freshet_expr::{
    Comparison, Frame, FrameBound, FrameUnits, Maintenance, Scalar, Sweep, Window, WindowCall,
};
use freshet_repr::Result;

use super::{Lowering, Rows};
use crate::logical::{JoinKind, Relation};
use crate::physical::Plan;
use crate::predicate::columns;

/// In the order of their operators.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Method {
    Neighbours,
    Swept(Sweep),
    /// An aggregate of the whole partition, which is joined to its rows.
    Grouped,
}

impl Method {
    fn of((call, frame): &(WindowCall, Frame), is_ordered: bool) -> Method {
        let is_summed = matches!(call, WindowCall::Aggregate(it) if it.function.maintenance() != Maintenance::Collect);
        match is_summed && frame.is_whole(is_ordered) {
            true => Method::Grouped,
            false => call.sweep(frame).map_or(Method::Neighbours, Method::Swept),
        }
    }

    fn tells_peers_apart(self) -> bool {
        matches!(self, Method::Neighbours | Method::Swept(Sweep { by_peers: false, .. }))
    }
}

fn over(rows: Rows, window: Window) -> Rows {
    Rows {
        arity: rows.arity + window.calls.len(),
        plan: Plan::Window { input: Box::new(rows.plan), window },
    }
}

impl Lowering<'_> {
    /// A share of a partition comes of the row's position, and of a count that is joined to it.
    pub(super) fn window(&mut self, input: Relation, window: Window) -> Result<Rows> {
        let (arity, mut simpler) = (input.arity(), window.clone());
        let (size, mut results) = (Scalar::Column(arity + window.calls.len()), columns(0..arity));
        for (call, column) in simpler.calls.iter_mut().zip((arity..).map(Scalar::Column)) {
            let share = call.0.as_share(column.clone(), size.clone());
            let result;
            (*call, result) = share.unwrap_or((call.clone(), column));
            results.push(result);
        }
        let is_fixed = self.context.time_zone().is_fixed();
        let is_ordered = !window.order_by.is_empty();
        let rest =
            simpler.calls.iter().filter(|call| Method::of(call, is_ordered) == Method::Neighbours);
        let rest = Window { calls: rest.cloned().collect(), ..window.clone() };
        // Once a partition is read whole for one call, the others come almost for free.
        if self.loops > 0 || !rest.calls.is_empty() && !rest.reads_neighbours_only(is_fixed) {
            return Ok(over(self.lower(input)?, window));
        } else if simpler == window {
            return self.split_calls(input, window);
        }
        simpler.calls.push(WindowCall::count_through(FrameBound::UnboundedFollowing));
        Ok(self.split_calls(input, simpler)?.select(results))
    }

    fn split_calls(&mut self, input: Relation, mut window: Window) -> Result<Rows> {
        let (arity, facts) = (input.arity(), self.analysis.facts(&input));
        let is_ordered = !window.order_by.is_empty();
        let is_sorted_by = |at| {
            window.partition_by.contains(&at) || window.order_by.iter().any(|by| by.column == at)
        };
        let has_no_peers = facts.is_unique_on(is_sorted_by);
        let (mut places, mut parts) = (vec![0; window.calls.len()], BTreeMap::<_, Vec<_>>::new());
        for (at, mut call) in std::mem::take(&mut window.calls).into_iter().enumerate() {
            if has_no_peers && matches!(Method::of(&call, is_ordered), Method::Swept(_)) {
                call.1.units = FrameUnits::Rows;
            }
            parts.entry(Method::of(&call, is_ordered)).or_default().push((at, call));
        }
        let with_calls = |calls: &[(usize, (WindowCall, Frame))]| Window {
            calls: calls.iter().map(|(_, call)| call.clone()).collect(),
            ..window.clone()
        };
        let mut rows = self.lower(input)?;
        // Equal rows are numbered first, so that each operator has them in the same order.
        if parts.keys().filter(|it| it.tells_peers_apart()).count() > 1
            && !facts.is_unique_on(|_| true)
        {
            let calls = vec![(WindowCall::row_number(), Frame::default())];
            rows = over(
                rows,
                Window { partition_by: (0..arity).collect(), order_by: Vec::new(), calls },
            );
        }
        for (method, calls) in parts {
            calls.iter().zip(rows.arity..).for_each(|((at, _), place)| places[*at] = place);
            rows = match method {
                Method::Neighbours | Method::Swept(_) => over(rows, with_calls(&calls)),
                Method::Grouped => self.with_totals(rows, with_calls(&calls))?,
            };
        }
        Ok(rows.project((0..arity).chain(places)))
    }

    fn with_totals(
        &mut self,
        rows: Rows,
        Window { partition_by, calls, .. }: Window,
    ) -> Result<Rows> {
        let (id, arity, width) = (self.ids.fresh(), rows.arity, partition_by.len());
        let aggregates = calls.into_iter().filter_map(|(call, _)| match call {
            WindowCall::Aggregate(aggregate) => Some(aggregate),
            WindowCall::Function(..) => None,
        });
        let same = |(at, column): (usize, &usize)| {
            Scalar::Column(*column).compare(Comparison::NotDistinct, Scalar::Column(arity + at))
        };
        let (local, on) =
            (Relation::Local { id, arity }, partition_by.iter().enumerate().map(same).collect());
        let totals = local.clone().reduce(columns(partition_by), aggregates.collect());
        let kept = (0..arity).chain(arity + width..arity + totals.arity());
        let joined = self.lower(local.join(totals, JoinKind::Inner, on).project(kept))?;
        Ok(joined.wrap(|body| Plan::Let { id, value: Box::new(rows.plan), body }))
    }
}
