//! `LIMIT` and `OFFSET` within groups.

use std::rc::Rc;

use freshet_expr::{ColumnOrder, Scalar, compare_rows};
use freshet_plan::logical::Slice;
use freshet_repr::{Diff, Result, Row, RowRef};

use super::group::{Group, flagging, read_flag};
use super::winners::Pair;
use super::{Renderer, Rows};
use crate::evaluator::Evaluator;

#[derive(Clone)]
struct Slicer {
    order_by: Rc<[ColumnOrder]>,
    slice: Rc<Slice>,
    evaluator: Evaluator,
}

impl Slicer {
    /// The positions in the group at which the slice starts and ends.
    fn bounds(&mut self, group: Group<'_, '_>) -> Result<(Diff, Diff)> {
        let slice = &*self.slice;
        self.evaluator.run(&[group[0].0], |scratch| {
            let (offset, limit) = slice.eval(&scratch.columns, scratch.arena, scratch.context)?;
            Ok((offset, offset.saturating_add(limit.unwrap_or(Diff::MAX))))
        })
    }

    fn take(&self, group: Group<'_, '_>, start: Diff, end: Diff) -> Vec<(Row, Diff)> {
        let width = self.order_by.iter().map(|by| by.column + 1).max().unwrap_or(0);
        let datums: Vec<_> = group.iter().flat_map(|(row, _)| row.iter().take(width)).collect();
        let columns = |index: usize| &datums[index * width..][..width];
        let by_order = |a, b| ColumnOrder::compare(&self.order_by, columns(a), columns(b));
        let total = |a: &usize, b: &usize| {
            by_order(*a, *b).then_with(|| compare_rows(group[*a].0, group[*b].0))
        };
        let mut order: Vec<_> = (0..group.len()).filter(|index| group[*index].1 > 0).collect();
        // Each row counts at least once, so without ties the rest need not be sorted.
        if let Some(needed) =
            usize::try_from(end).ok().filter(|end| *end < order.len() && !self.slice.with_ties)
        {
            order.select_nth_unstable_by(needed, total);
            order.truncate(needed);
        }
        order.sort_unstable_by(total);

        let (mut taken, mut position, mut last) = (Vec::new(), 0 as Diff, None);
        for index in order {
            let (row, count) = group[index];
            let is_tie =
                last.is_some_and(|last| self.slice.with_ties && by_order(last, index).is_eq());
            if start >= end || (position >= end && !is_tie) {
                break;
            }
            let next = position.saturating_add(count);
            let copies =
                if self.slice.with_ties { next } else { next.min(end) } - position.max(start);
            if copies > 0 {
                taken.push((row.to_row(), copies));
                last = Some(index);
            }
            position = next;
        }
        taken
    }
}

impl<'scope> Renderer<'scope> {
    pub(super) fn top_k(
        &mut self,
        input: Rows<'scope>,
        group: &[usize],
        order_by: &[ColumnOrder],
        slice: &Slice,
    ) -> Rows<'scope> {
        let key: Vec<_> = group.iter().copied().map(Scalar::Column).collect();
        let mut slicer = Slicer {
            order_by: order_by.into(),
            slice: Rc::new(slice.clone()),
            evaluator: self.evaluator.clone(),
        };
        let mut thinner = slicer.clone();
        let take = move |_: RowRef<'_>, group: Group<'_, '_>| {
            let (start, end) = slicer.bounds(group)?;
            Ok(slicer.take(group, start, end))
        };
        if slice.limit.is_none() {
            let rows = self.key_rows(input, &key, |_| true);
            return self.try_reduce(rows, "TopK", take);
        }
        let (input, mut evaluator) = ((input, key.is_empty()), self.evaluator.reading(&key));
        let pair = move |row: RowRef<'_>, pair: Pair<'_>| {
            let key = evaluator.run(&[row], |scratch| scratch.key(&key));
            key.map(|key| pair(key.canonical.as_ref(), row))
        };
        let contest = self.contest(input, pair, move |group, output| {
            // One row is enough to raise the error.
            let end = thinner.bounds(group).map_or(1, |(_, end)| end.max(1));
            output.extend(thinner.take(group, 0, end));
        });
        let flagged = self.decide(contest, "TopK", flagging(take), read_flag);
        self.split_errors(flagged)
    }
}
