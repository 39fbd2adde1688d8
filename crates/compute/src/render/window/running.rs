//! Ranks and running aggregates. Each step of a partition keeps its tallies of all up to there. A change
//! corrects them from its place on, until they are again what they were.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};

use freshet_expr::{Sweep, Tally, Window};
use freshet_repr::{Diff, Result, Row, RowRef, memory};
use smallvec::{SmallVec, smallvec};

use super::placed::Placed;
use super::{MAX_PARTITION_ROWS, too_many_rows};
use crate::evaluator::{Evaluator, Scratch};
use crate::protocol::Footprint;
use crate::render::stateful::{Emit, Stateful};

/// One for each call.
type Tallies = SmallVec<[Tally; 1]>;

struct Step {
    rows: Rows,
    /// Of this step and all before it.
    through: Tallies,
}

enum Rows {
    /// Of the row in its key.
    Copies(Diff),
    Peers(Box<Peers>),
}

struct Peers {
    rows: BTreeMap<Row, Diff>,
    row_bytes: usize,
    tallies: Tallies,
}

impl Step {
    fn footprint(&self, placed: &Placed) -> Footprint {
        // The nodes of a tree are about half full, and have room for eleven entries.
        let entry = size_of::<(Row, Diff)>();
        let (rows, bytes) = match &self.rows {
            Rows::Copies(count) => (usize::from(*count != 0), 0),
            Rows::Peers(it) => (
                it.rows.len(),
                size_of::<Peers>() + it.row_bytes + (2 * it.rows.len()).max(11) * entry,
            ),
        };
        let own =
            2 * size_of::<(Placed, Step)>() + placed.heap_bytes() + size_of_val(&self.through[..]);
        Footprint { rows: rows as u64, bytes: if rows == 0 { 0 } else { (own + bytes) as u64 } }
    }
}

/// The tallies before some step, without the changes and with them.
type Before = [Tallies; 2];
type Change<'a> = (Placed, RowRef<'a>, Diff);

struct Calls {
    window: Window,
    evaluator: Evaluator,
}

pub struct Running {
    calls: Calls,
    sweep: Sweep,
    steps: BTreeMap<Placed, Step>,
    held: Footprint,
}

impl Calls {
    fn nothing(&self) -> Tallies {
        smallvec![Tally::Empty; self.window.calls.len()]
    }

    fn tally(&mut self, row: RowRef<'_>, copies: Diff) -> Result<Tallies> {
        let calls = self.window.calls.iter();
        self.evaluator.run(&[row], |Scratch { columns, arena, context }| {
            calls.map(|(call, _)| call.tally(columns, copies, arena, *context)).collect()
        })
    }

    /// For a row that has been tallied before.
    fn add(&mut self, tallies: &mut Tallies, row: RowRef<'_>, copies: Diff) {
        let more = self.tally(row, copies).unwrap_or_default();
        (self.window.calls.iter().zip(tallies).zip(&more))
            .for_each(|(((call, _), it), more)| call.add(it, more));
    }

    fn advanced(&self, before: &Tallies, step: &Tallies) -> Tallies {
        let mut after = before.clone();
        (self.window.calls.iter().zip(&mut after).zip(step))
            .for_each(|(((call, _), it), step)| call.advance(it, step));
        after
    }

    fn results(&mut self, before: &Tallies, after: &Tallies) -> Result<Row> {
        let calls = self.window.calls.iter().zip(before.iter().zip(after));
        self.evaluator.run(&[], |scratch| {
            let mut results = Row::default();
            for ((call, frame), (before, after)) in calls {
                results.push(call.result(frame, [before, after], scratch.arena)?);
            }
            Ok(results)
        })
    }

    /// Gives the row its `counts` of copies, and moves `before` past them.
    fn pass_row(
        &mut self,
        row: RowRef<'_>,
        counts: [Diff; 2],
        before: &mut Before,
        emit: Emit<'_>,
    ) {
        let is_oversized = counts.map(|count| count > MAX_PARTITION_ROWS);
        if is_oversized[0] != is_oversized[1] {
            emit(Err(too_many_rows()), if is_oversized[1] { 1 } else { -1 });
        }
        let counts = counts.map(|count| if count > MAX_PARTITION_ROWS { 0 } else { count });
        let same = if before[0] == before[1] { counts[0].min(counts[1]).max(0) } else { 0 };
        if same > 0 {
            before.iter_mut().for_each(|before| self.add(before, row, same));
        }
        let one = self.tally(row, 1).unwrap_or_default();
        for copy in (same..counts[0].max(counts[1])).take_while(|_| memory::check().is_ok()) {
            let [old, new] = [0, 1].map(|side| {
                let after = (copy < counts[side]).then(|| self.advanced(&before[side], &one))?;
                let results = self.results(&before[side], &after);
                before[side] = after;
                Some(results)
            });
            if old != new {
                old.iter().for_each(|results| emit(with_results(row, results), -1));
                new.iter().for_each(|results| emit(with_results(row, results), 1));
            }
        }
    }

    /// Applies the `changes` to the peers, and moves `before` past them.
    fn pass_peers(
        &mut self,
        peers: &mut Peers,
        changes: &[Change<'_>],
        before: &mut Before,
        emit: Emit<'_>,
    ) {
        let mut pass = |this: &mut Calls, side: usize, peers: &Peers| {
            let after =
                (!peers.rows.is_empty()).then(|| this.advanced(&before[side], &peers.tallies))?;
            let results = this.results(&before[side], &after);
            before[side] = after;
            Some(results)
        };
        let (old, mut has_lost_winner) = (pass(self, 0, peers), false);
        for (_, row, diff) in changes {
            let count =
                peers.rows.get(&row.to_row()).map_or(*diff, |count| count.wrapping_add(*diff));
            let known = if count == 0 {
                peers.rows.remove(&row.to_row())
            } else {
                peers.rows.insert(row.to_row(), count)
            };
            peers.row_bytes += usize::from(count != 0) * row.bytes().len();
            peers.row_bytes -= usize::from(known.is_some()) * row.bytes().len();
            let own = self.tally(*row, *diff).unwrap_or_default();
            for (((call, _), tally), own) in
                self.window.calls.iter().zip(&mut peers.tallies).zip(&own)
            {
                call.add(tally, own);
                has_lost_winner |= count == 0 && !tally.can_lose(own);
            }
        }
        if has_lost_winner {
            peers.tallies = self.nothing();
            peers
                .rows
                .iter()
                .for_each(|(row, count)| self.add(&mut peers.tallies, row.as_ref(), *count));
        }
        let new = pass(self, 1, peers);
        // The old results are those of the present rows, less the changes.
        if let Some(old) = &old {
            changes.iter().for_each(|(_, row, diff)| emit(with_results(*row, old), *diff));
        }
        if old != new {
            for (row, count) in peers.rows.iter().take_while(|_| memory::check().is_ok()) {
                old.iter().for_each(|results| emit(with_results(row.as_ref(), results), -count));
                new.iter().for_each(|results| emit(with_results(row.as_ref(), results), *count));
            }
        }
    }

    /// Returns whether the step still has rows.
    fn pass(
        &mut self,
        (placed, step): (&Placed, &mut Step),
        changes: &[Change<'_>],
        before: &mut Before,
        emit: Emit<'_>,
    ) -> bool {
        let has_rows = match &mut step.rows {
            Rows::Copies(count) => {
                let old = *count;
                *count = changes.iter().fold(old, |count, (.., diff)| count.wrapping_add(*diff));
                self.pass_row(placed.row(), [old, *count], before, emit);
                *count != 0
            }
            Rows::Peers(peers) => {
                self.pass_peers(peers, changes, before, emit);
                !peers.rows.is_empty()
            }
        };
        step.through.clone_from(&before[1]);
        has_rows
    }
}

fn with_results(row: RowRef<'_>, results: &Result<Row>) -> Result<Row> {
    let mut row = row.to_row();
    row.append(results.as_ref().map_err(Clone::clone)?.as_ref());
    Ok(row)
}

impl Running {
    pub fn new(mut window: Window, sweep: Sweep, evaluator: Evaluator) -> Running {
        for by in window.order_by.iter_mut().filter(|_| sweep.is_backward) {
            (by.descending, by.nulls_first) = (!by.descending, !by.nulls_first);
        }
        Running {
            calls: Calls { window, evaluator },
            sweep,
            steps: BTreeMap::new(),
            held: Footprint::default(),
        }
    }

    /// Takes the first change, and all those that the tallies differ up to. Returns the others.
    fn correct<'c, 'r>(
        &mut self,
        partition: RowRef<'_>,
        mut changes: &'c [Change<'r>],
        emit: Emit<'_>,
    ) -> &'c [Change<'r>] {
        let (Running { calls, sweep, steps, held }, first) = (self, &changes[0].0);
        let earlier = steps.range((Unbounded, Excluded(first))).next_back();
        let earlier = earlier.filter(|(placed, _)| placed.is_in(partition));
        let start = earlier.map_or_else(|| calls.nothing(), |(_, step)| step.through.clone());
        let (mut before, mut added, mut removed) = ([start.clone(), start], Vec::new(), Vec::new());
        let later = steps.range_mut((Included(first), Unbounded));
        let mut later = later.take_while(|(placed, _)| placed.is_in(partition)).peekable();
        while memory::check().is_ok() {
            let next = changes.first().map(|(placed, ..)| placed);
            let known = later.next_if(|(placed, _)| next.is_none_or(|next| *placed <= next));
            let Some(placed) = known.as_ref().map(|(placed, _)| *placed).or(next) else { break };
            let own;
            (own, changes) =
                changes.split_at(changes.iter().take_while(|it| it.0 == *placed).count());
            if own.is_empty() && before[0] == before[1] {
                break;
            }
            let mut new = None;
            let step = known.map(|(_, step)| step).unwrap_or_else(|| {
                let peers = || {
                    Box::new(Peers {
                        rows: BTreeMap::new(),
                        row_bytes: 0,
                        tallies: calls.nothing(),
                    })
                };
                let rows = if sweep.by_peers { Rows::Peers(peers()) } else { Rows::Copies(0) };
                new.insert(Step { rows, through: Tallies::new() })
            });
            let old = step.footprint(placed);
            let has_rows = calls.pass((placed, step), own, &mut before, emit);
            let now = step.footprint(placed);
            *held = Footprint {
                rows: held.rows + now.rows - old.rows,
                bytes: held.bytes + now.bytes - old.bytes,
            };
            match new {
                Some(step) => added.extend(has_rows.then(|| (placed.clone(), step))),
                None => removed.extend((!has_rows).then(|| placed.clone())),
            }
        }
        drop(later);
        removed.iter().for_each(|placed| drop(steps.remove(placed)));
        steps.extend(added);
        changes
    }
}

impl Stateful for Running {
    fn apply(&mut self, partition: RowRef<'_>, rows: &[(RowRef<'_>, Diff)], emit: Emit<'_>) {
        let mut changes = Vec::with_capacity(rows.len());
        for (row, diff) in rows.iter().copied() {
            match self.calls.tally(row, diff) {
                Ok(_) => changes.push((
                    Placed::swept(partition, row, &self.calls.window, self.sweep),
                    row,
                    diff,
                )),
                Err(error) => emit(Err(error), diff),
            }
        }
        changes.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let mut rest = &changes[..];
        while !rest.is_empty() && memory::check().is_ok() {
            rest = self.correct(partition, rest, emit);
        }
    }

    fn footprint(&self) -> Footprint {
        self.held
    }
}
