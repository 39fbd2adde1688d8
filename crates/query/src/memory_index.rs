//! An index that a statement makes for itself, over rows that it holds.
//!
//! For `held.lo <= $1 AND held.hi > $1`, the rows are sorted by `lo`, and a tree has the greatest `hi`
//! of each stretch of them. A search then costs a logarithm for each row that it finds.

use std::ops::Range;
use std::rc::Rc;

use freshet_expr::{Comparison, Scalar};
use freshet_plan::index::{
    KeyPart, KeyRange, Known, Restriction, Test, as_test, key_ranges, restriction,
};
use freshet_repr::Result;
use smallvec::SmallVec;

use crate::runtime::{Reservation, Runtime};
use crate::scratch::Scratch;
use crate::store::RowStore;

type Key = SmallVec<[u8; 16]>;

/// How rows are arranged for some predicates, which read their columns and then those of an outer row.
pub struct Arrangement {
    pub parts: Vec<KeyPart>,
    /// An expression of which the predicates ask that it lies after something, in this order.
    second: Option<KeyPart>,
    predicates: Vec<Scalar>,
    arity: usize,
}

impl Arrangement {
    /// `None` if no predicate compares an expression of the rows with the outer row. Among those that
    /// it could sort by, it prefers the `leading` one.
    pub fn new(
        predicates: Vec<Scalar>,
        arity: usize,
        leading: Option<&Scalar>,
    ) -> Option<Arrangement> {
        let (mut equal, mut bounded) = (Vec::new(), Vec::<(&Scalar, Vec<Comparison>)>::new());
        for predicate in predicates.iter().filter(|it| it.width() > arity) {
            let Some((subject, Test::Compare(how, _))) = as_test(predicate, arity) else {
                continue;
            };
            match (
                restriction(predicate, subject, arity).0,
                bounded.iter_mut().find(|it| it.0 == subject),
            ) {
                _ if subject.width() > arity => {}
                (Restriction::Nothing, _) => {}
                (Restriction::Values | Restriction::OneValue, _) => equal.push(subject),
                (Restriction::Range, Some((_, bounds))) => bounds.push(how),
                (Restriction::Range, None) => bounded.push((subject, vec![how])),
            }
        }
        bounded.sort_by_key(|(subject, bounds)| (bounds.len() < 2, Some(*subject) != leading));
        let sorted = equal.into_iter().chain(bounded.first().map(|it| it.0));
        let parts = Vec::from_iter(sorted.cloned().map(KeyPart::ascending));
        let second = bounded.get(1).map(|(value, bounds)| {
            let descending = matches!(bounds[0], Comparison::Lt | Comparison::LtEq);
            KeyPart { descending, nulls_first: true, ..KeyPart::ascending((*value).clone()) }
        });
        (!parts.is_empty()).then_some(Arrangement { parts, second, predicates, arity })
    }
}

pub struct MemoryIndex {
    arrangement: Rc<Arrangement>,
    /// Each row's key, its second value and its number.
    entries: Vec<(Key, Key, usize)>,
    /// A heap whose leaves are the entries. Each node has the one with the greatest second value.
    tree: Vec<usize>,
    /// The rows of which an expression fails. They may pass any search.
    failed: Vec<usize>,
    _memory: Reservation,
}

/// What is left of one search.
#[derive(Default)]
pub struct Matches {
    /// Of the entries, the next one last.
    stretches: Vec<Range<usize>>,
    least_second: Vec<u8>,
    failed: Range<usize>,
    is_backward: bool,
}

impl MemoryIndex {
    pub fn new(
        arrangement: &Rc<Arrangement>,
        rows: &RowStore,
        members: impl Iterator<Item = usize>,
        runtime: &Rc<Runtime>,
    ) -> Result<MemoryIndex> {
        let (mut entries, mut failed, mut memory) =
            (Vec::new(), Vec::new(), Reservation::new(runtime));
        let (mut scratch, mut bytes) = (Scratch::default(), Vec::new());
        for number in members {
            runtime.tick()?;
            let keys = scratch.with(rows.row(number).iter(), |columns, arena| {
                let mut key_of = |parts: &[KeyPart]| {
                    bytes.clear();
                    for part in parts {
                        part.push_key(
                            &mut bytes,
                            part.value.eval(columns, arena, runtime.context()).ok()?,
                        );
                    }
                    Some(Key::from_slice(&bytes))
                };
                key_of(&arrangement.parts).zip(key_of(arrangement.second.as_slice()))
            });
            match keys {
                Some((key, second)) => {
                    memory.grow(size_of::<(Key, Key, [usize; 4])>() + key.len() + second.len())?;
                    entries.push((key, second, number));
                }
                None => failed.push(number),
            }
        }
        crate::operator::sort::sort(&mut entries, runtime)?;
        let leaves = arrangement.second.as_ref().map_or(0, |_| entries.len().next_power_of_two());
        let last = entries.len().saturating_sub(1);
        let mut tree =
            Vec::from_iter((0..2 * leaves).map(|node| node.saturating_sub(leaves).min(last)));
        for node in (1..leaves).rev() {
            let [left, right] = [tree[2 * node], tree[2 * node + 1]];
            tree[node] = if entries[left].1 < entries[right].1 { right } else { left };
        }
        Ok(MemoryIndex {
            arrangement: Rc::clone(arrangement),
            entries,
            tree,
            failed,
            _memory: memory,
        })
    }

    pub fn has_failures(&self) -> bool {
        !self.failed.is_empty()
    }

    /// At least the rows that pass the predicates for this outer row.
    pub fn search(&self, known: &Known<'_>, is_backward: bool) -> Matches {
        let Arrangement { parts, second, predicates, arity } = &*self.arrangement;
        let known = &Known { first: *arity, ..*known };
        let stretch = |range: &KeyRange| {
            let start = self.entries.partition_point(|entry| *entry.0 < *range.start);
            start..self.entries.partition_point(|entry| range.ends_after(&entry.0))
        };
        let mut stretches =
            Vec::from_iter(key_ranges(parts, predicates, known).iter().map(stretch));
        if !is_backward {
            stretches.reverse();
        }
        let seconds =
            second.iter().flat_map(|it| key_ranges(std::slice::from_ref(it), predicates, known));
        let least_second = seconds.map(|range| range.start).next();
        stretches.retain(|_| second.is_none() || least_second.is_some());
        let least_second = least_second.unwrap_or_default();
        Matches { stretches, least_second, failed: 0..self.failed.len(), is_backward }
    }

    /// The number of the next row.
    pub fn next(&self, matches: &mut Matches) -> Option<usize> {
        while let Some(stretch) = matches.stretches.last_mut() {
            let found = match (self.tree.len() / 2, matches.is_backward) {
                (0, false) => stretch.clone().next(),
                (0, true) => stretch.clone().next_back(),
                (leaves, is_backward) => {
                    self.find((1, 0..leaves), stretch, &matches.least_second, is_backward)
                }
            };
            match (found, matches.is_backward) {
                (Some(found), false) => stretch.start = found + 1,
                (Some(found), true) => stretch.end = found,
                (None, _) => _ = matches.stretches.pop(),
            }
            if let Some(found) = found {
                return Some(self.entries[found].2);
            }
        }
        matches.failed.next().map(|at| self.failed[at])
    }

    /// The first or last entry within `stretch` and beneath `node` whose second value is `least` or more.
    fn find(
        &self,
        (node, beneath): (usize, Range<usize>),
        stretch: &Range<usize>,
        least: &[u8],
        is_last: bool,
    ) -> Option<usize> {
        if beneath.start.max(stretch.start) >= beneath.end.min(stretch.end)
            || *self.entries[self.tree[node]].1 < *least
        {
            return None;
        }
        if beneath.len() == 1 {
            return Some(beneath.start);
        }
        let middle = beneath.start.midpoint(beneath.end);
        let mut halves = [(2 * node, beneath.start..middle), (2 * node + 1, middle..beneath.end)];
        halves.rotate_left(usize::from(is_last));
        halves.into_iter().find_map(|half| self.find(half, stretch, least, is_last))
    }
}
