//! Partitions kept in order, so that a change is evaluated on a slice around it.

use std::collections::VecDeque;
use std::ops::Range;

use differential_dataflow::consolidation::consolidate;
use freshet_expr::{Neighbourhood, Window};
use freshet_repr::{Diff, Error, Result, Row, RowRef, memory};

use super::{MAX_PARTITION_ROWS, too_many_rows};
use crate::evaluator::Evaluator;
use crate::memory_account::TURN_BYTES;
use crate::paged_map::{self, PagedMap, count_in};
use crate::render::backlog::RowOutlet;
use crate::render::stateful::{Changes, Stateful, parts};

/// So many changes are made at a time, and fewer if they are long, unless their slices have needed more rows than that.
const CHANGES_AT_ONCE: usize = 512;

/// A row with its number of copies before a change and after it.
type Entry = (Row, [Diff; 2]);
/// With its key in the map.
type Change = (Vec<u8>, Entry);

/// Consecutive entries of a partition.
struct Slice {
    entries: Vec<Entry>,
    /// The entries whose results may change.
    wanted: Range<usize>,
    /// Whether the partition goes on before it, and after it.
    is_cut: [bool; 2],
    /// How many of the changes it holds.
    changes: usize,
}

pub struct Sliding {
    pub window: Window,
    pub evaluator: Evaluator,
    /// By partition and place: the copies, and the row.
    pub rows: PagedMap,
    /// For the partitions that have equal rows: the copies beyond the first of each.
    pub repeats: PagedMap,
}

impl Stateful for Sliding {
    async fn apply(&mut self, all: &mut Changes, outlet: &RowOutlet) {
        let mut margin = 2;
        while all.peek().is_some() {
            let (mut changes, mut held) = (VecDeque::new(), 0);
            let takes_more = |count: usize, held: usize| {
                let is_wanted = count < margin || (count < CHANGES_AT_ONCE && held < TURN_BYTES);
                count == 0 || (is_wanted && memory::check().is_ok())
            };
            while let Some((bytes, diff)) = all.peek().filter(|_| takes_more(changes.len(), held)) {
                held += bytes.len();
                let (place, row) = parts(bytes);
                let key = [&all.prefix, place].concat();
                let before = self.rows.get(&key).map_or(0, |entry| count_in(entry.value()));
                changes.push_back((
                    key,
                    (RowRef::from_bytes(row).to_row(), [before, before.wrapping_add(diff)]),
                ));
                all.advance();
            }
            // An oversized partition has an error in place of all its rows.
            let is_oversized = self.count_repeats(&all.prefix, changes.make_contiguous());
            if is_oversized[0] != is_oversized[1] {
                outlet.emit(Err(too_many_rows()), &all.stamp, if is_oversized[1] { 1 } else { -1 });
                margin = usize::MAX / 2;
            }
            while !changes.is_empty() {
                let (mut done, mut work) = (changes.len(), 0);
                if is_oversized != [true; 2] {
                    let slice = slice(&self.rows, &all.prefix, changes.make_contiguous(), margin);
                    let Some(mut output) =
                        slice.evaluate(&self.window, &mut self.evaluator, is_oversized)
                    else {
                        margin *= 2;
                        continue;
                    };
                    consolidate(&mut output);
                    output
                        .into_iter()
                        .for_each(|(result, diff)| outlet.emit(result, &all.stamp, diff));
                    (done, work) = (slice.changes, slice.entries.len());
                }
                for (key, (row, [before, after])) in changes.drain(..done) {
                    self.rows.add(&key, after.wrapping_sub(before), row.bytes());
                }
                outlet.spend(done + work).await;
            }
        }
    }
}

impl Sliding {
    /// Whether the partition is too large before the changes, and after them.
    fn count_repeats(&mut self, partition: &[u8], changes: &[Change]) -> [bool; 2] {
        let repeats = |count: Diff| count.clamp(1, MAX_PARTITION_ROWS + 1) - 1;
        let added = changes.iter().map(|(_, (_, [old, new]))| repeats(*new) - repeats(*old)).sum();
        let before = match added {
            0 => self.repeats.get(partition).map_or(0, |entry| count_in(entry.value())),
            _ => self.repeats.add(partition, added, &[]),
        };
        [before, before + added].map(|repeats| repeats >= MAX_PARTITION_ROWS)
    }
}

/// The first change and those near it, with twice `margin` unchanged rows on either side. The inner
/// half of those is wanted.
fn slice(rows: &PagedMap, partition: &[u8], changes: &[Change], margin: usize) -> Slice {
    // An operator that is refused memory sends nothing more.
    let in_partition =
        |entry: &paged_map::Entry| entry.key().starts_with(partition) && memory::check().is_ok();
    let unchanged = |entry: paged_map::Entry| {
        (
            RowRef::from_bytes(&entry.value()[size_of::<Diff>()..]).to_row(),
            [count_in(entry.value()); 2],
        )
    };
    let first = &changes[0].0;
    let mut earlier = rows.before(first).take_while(in_partition);
    let mut entries: Vec<_> = earlier.by_ref().take(2 * margin).map(unchanged).collect();
    entries.reverse();
    let is_cut_before = entries.len() == 2 * margin && earlier.next().is_some();
    let start = entries.len().saturating_sub(margin);

    let mut later = rows.from(first).take_while(in_partition).peekable();
    let (mut taken, mut quiet) = (0, 0);
    while quiet < 2 * margin && (taken == 0 || memory::check().is_ok()) {
        let is_next = |(key, _): &&Change| later.peek().is_none_or(|next| **key <= *next.key());
        if let Some((_, entry)) = changes.get(taken).filter(is_next) {
            later.next_if(|_| entry.1[0] != 0);
            entries.push(entry.clone());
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

impl Slice {
    /// The wanted rows' new results, and their old ones negated. `None` if the slice is too short
    /// to be sure of them, or of all others staying as they are.
    fn evaluate(
        &self,
        window: &Window,
        evaluator: &mut Evaluator,
        is_skipped: [bool; 2],
    ) -> Option<Vec<(Result<Row>, Diff)>> {
        let is_changed = |(_, [old, new]): &Entry| old != new;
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
                rows.flat_map(|((row, _), n)| std::iter::repeat_n(row.as_ref(), n)).collect();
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
