//! Partitions kept in order, so that a change is evaluated on a slice around it.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::ops::Range;

use differential_dataflow::consolidation::consolidate;
use foldhash::HashMap;
use freshet_expr::{Neighbourhood, Window};
use freshet_repr::{Diff, Error, Result, Row, RowRef, memory};

use super::placed::Placed;
use super::{MAX_PARTITION_ROWS, too_many_rows};
use crate::evaluator::Evaluator;
use crate::protocol::Footprint;
use crate::render::stateful::{Emit, Stateful};

/// A row with its number of copies before a change and after it.
type Entry<'a> = (RowRef<'a>, [Diff; 2]);

/// Consecutive entries of a partition.
struct Slice<'a> {
    entries: Vec<Entry<'a>>,
    /// The entries whose results may change.
    wanted: Range<usize>,
    /// Whether the partition goes on before it, and after it.
    is_cut: [bool; 2],
    /// How many of the changes it holds.
    changes: usize,
}

pub struct Sliding {
    window: Window,
    evaluator: Evaluator,
    rows: BTreeMap<Placed, Diff>,
    bytes: usize,
    /// For the partitions that have equal rows: the copies beyond the first of each.
    repeats: HashMap<Row, i128>,
}

impl Stateful for Sliding {
    fn footprint(&self) -> Footprint {
        // The nodes of the tree are about two thirds full.
        let bytes = self.bytes + self.rows.len() * size_of::<(Placed, Diff)>() * 3 / 2;
        Footprint { rows: self.rows.len() as u64, bytes: bytes as u64 }
    }

    fn apply(&mut self, partition: RowRef<'_>, changes: &[(RowRef<'_>, Diff)], emit: Emit<'_>) {
        let with_counts = |(row, diff): (_, Diff)| {
            let placed = Placed::new(partition, row, &self.window);
            let before = self.rows.get(&placed).copied().unwrap_or(0);
            (placed, [before, before.wrapping_add(diff)])
        };
        let mut changes: Vec<_> = changes.iter().copied().map(with_counts).collect();
        changes.sort_unstable_by(|a, b| a.0.cmp(&b.0));

        // An oversized partition has an error in place of all its rows.
        let is_oversized = self.count_repeats(partition, &changes);
        if is_oversized[0] != is_oversized[1] {
            emit(Err(too_many_rows()), if is_oversized[1] { 1 } else { -1 });
        }
        let mut margin = if is_oversized == [false; 2] { 2 } else { usize::MAX / 2 };
        let mut changes = std::collections::VecDeque::from(changes);
        while !changes.is_empty() {
            let done = if is_oversized == [true; 2] {
                changes.len()
            } else {
                let slice = slice(&self.rows, partition, changes.make_contiguous(), margin);
                let Some(mut output) =
                    slice.evaluate(&self.window, &mut self.evaluator, is_oversized)
                else {
                    margin *= 2;
                    continue;
                };
                consolidate(&mut output);
                output.into_iter().for_each(|(item, diff)| emit(item, diff));
                slice.changes
            };
            changes.drain(..done).for_each(|(placed, counts)| self.store(placed, counts));
        }
    }
}

impl Sliding {
    pub fn new(window: Window, evaluator: Evaluator) -> Sliding {
        let (rows, repeats) = Default::default();
        Sliding { window, evaluator, rows, bytes: 0, repeats }
    }

    /// Whether the partition is too large before the changes, and after them.
    fn count_repeats(
        &mut self,
        partition: RowRef<'_>,
        changes: &[(Placed, [Diff; 2])],
    ) -> [bool; 2] {
        let repeats = |count: Diff| i128::from(count.max(1) - 1);
        let added: i128 = changes.iter().map(|(_, [old, new])| repeats(*new) - repeats(*old)).sum();
        let partition = partition.to_row();
        let before = self.repeats.remove(&partition).unwrap_or(0);
        if before + added != 0 {
            self.repeats.insert(partition, before + added);
        }
        [before, before + added].map(|repeats| repeats >= MAX_PARTITION_ROWS.into())
    }

    fn store(&mut self, placed: Placed, [before, after]: [Diff; 2]) {
        if after == 0 {
            self.bytes -= placed.heap_bytes();
            self.rows.remove(&placed);
        } else {
            self.bytes += if before == 0 { placed.heap_bytes() } else { 0 };
            self.rows.insert(placed, after);
        }
    }
}

/// The first change and those near it, with twice `margin` unchanged rows on either side. The inner
/// half of those is wanted.
fn slice<'a>(
    rows: &'a BTreeMap<Placed, Diff>,
    partition: RowRef<'_>,
    changes: &'a [(Placed, [Diff; 2])],
    margin: usize,
) -> Slice<'a> {
    let in_partition = |(placed, _): &(&Placed, _)| placed.is_in(partition);
    let unchanged = |(placed, count): (&'a Placed, &Diff)| (placed.row(), [*count; 2]);
    let first = &changes[0].0;
    let mut earlier = rows.range((Unbounded, Excluded(first))).rev().take_while(in_partition);
    let mut entries: Vec<_> = earlier.by_ref().take(2 * margin).map(unchanged).collect();
    entries.reverse();
    let is_cut_before = entries.len() == 2 * margin && earlier.next().is_some();
    let start = entries.len().saturating_sub(margin);

    let mut later = rows.range((Included(first), Unbounded)).take_while(in_partition).peekable();
    let (mut taken, mut quiet) = (0, 0);
    while quiet < 2 * margin {
        let is_next =
            |(placed, _): &&(Placed, _)| later.peek().is_none_or(|(next, _)| placed <= *next);
        if let Some((placed, counts)) = changes.get(taken).filter(is_next) {
            later.next_if(|_| counts[0] != 0);
            entries.push((placed.row(), *counts));
            (taken, quiet) = (taken + 1, 0);
        } else if let Some(next) = later.next() {
            entries.push(unchanged(next));
            quiet += 1;
        } else {
            break;
        }
    }
    let wanted = start..entries.len() - quiet.saturating_sub(margin);
    Slice { entries, wanted, is_cut: [is_cut_before, later.peek().is_some()], changes: taken }
}

impl Slice<'_> {
    /// The wanted rows' new results, and their old ones negated. `None` if the slice is too short
    /// to be sure of them, or of all others staying as they are.
    fn evaluate(
        &self,
        window: &Window,
        evaluator: &mut Evaluator,
        is_skipped: [bool; 2],
    ) -> Option<Vec<(Result<Row>, Diff)>> {
        let is_changed = |(_, [old, new]): &Entry<'_>| old != new;
        let changed = self.entries.iter().position(is_changed)?
            ..self.entries.iter().rposition(is_changed)? + 1;
        let mut output = Vec::new();
        for (side, sign) in [(0, -1), (1, 1)].into_iter().filter(|(side, _)| !is_skipped[*side]) {
            let copies = self.entries.iter().map(|(_, counts)| counts[side].max(0) as usize);
            let position = |entry: usize| copies.clone().take(entry).sum::<usize>();
            if let Err(error) =
                memory::check_room(copies.clone().sum::<usize>() * size_of::<RowRef<'_>>())
            {
                return Some(vec![(Err(error), sign)]);
            }
            let rows = self.entries.iter().zip(copies.clone());
            let rows: Vec<_> =
                rows.flat_map(|((row, _), n)| std::iter::repeat_n(*row, n)).collect();
            let around = Neighbourhood {
                rows: &rows,
                wanted: position(self.wanted.start)..position(self.wanted.end),
                changed: position(changed.start)..position(changed.end),
                is_cut: self.is_cut,
            };
            let results =
                evaluator.run(&[], |scratch| Ok(window.eval_around(&around, scratch.context)));
            let results = results.unwrap_or_else(|error: Error| Some(vec![Err(error)]))?;
            output.extend(results.into_iter().map(|result| (result, sign)));
        }
        Some(output)
    }
}
