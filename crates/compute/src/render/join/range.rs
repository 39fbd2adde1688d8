//! Joins on inequalities. Each row is an interval, and a pair passes the bounds if its two overlap. Each
//! side has its rows in a map by their keys and starts, which knows the greatest end beneath each node.

use freshet_expr::{ColumnOrder, Comparison, Mfp, Scalar};
use freshet_plan::physical::{JoinBound, JoinKey, Plan};
use freshet_repr::{Datum, Diff, Row, RowRef};
use serde::{Deserialize, Serialize};
use timely::dataflow::operators::Concat;

use super::{can_match, too_many_copies};
use crate::evaluator::{Pass, Scratch};
use crate::paged_map::{PagedMap, Part, Step, Summary, count_in};
use crate::render::backlog::RowOutlet;
use crate::render::stateful::{Changes, Stateful, mark_parts, parts};
use crate::render::{Keyed, Renderer, Rows};

/// An entry's key is its start and its row. Its value is the copies, the length of the row, and the end.
/// The join's key is in front of both ends.
const END_OFFSET: usize = 2 * size_of::<Diff>();

#[derive(Clone, Default, Serialize, Deserialize)]
struct GreatestEnd(smallvec::SmallVec<[u8; 32]>);

impl GreatestEnd {
    fn raise(&mut self, end: &[u8]) {
        if *end > *self.0 {
            self.0.clear();
            self.0.extend_from_slice(end);
        }
    }
}

impl Summary for GreatestEnd {
    fn add_value(&mut self, value: &[u8]) {
        self.raise(&value[END_OFFSET..]);
    }

    fn add(&mut self, later: &GreatestEnd) {
        self.raise(&later.0);
    }
}

/// One end of the intervals of one side.
struct End {
    value: Scalar,
    order: ColumnOrder,
    is_strict: bool,
    passes_null: bool,
}

/// The start and the end of the intervals of one side; `None` is open.
struct Shape([Option<End>; 2]);

impl Shape {
    /// The first bound is between the left start and the right end, and the second the other way.
    fn of(side: usize, bounds: &[JoinBound]) -> Shape {
        let end = |number: usize| {
            let JoinBound { left, comparison, right, passes_null } = bounds.get(number)?;
            let is_less = matches!(comparison, Comparison::Lt | Comparison::LtEq);
            Some(End {
                value: [left, right][side].clone(),
                order: ColumnOrder {
                    column: 0,
                    descending: is_less != (number == 0),
                    nulls_first: false,
                },
                is_strict: matches!(comparison, Comparison::Lt | Comparison::Gt),
                passes_null: *passes_null,
            })
        };
        Shape([end(side), end(1 - side)])
    }

    /// False if the row can match nothing.
    fn push_end<'a>(&'a self, is_start: bool, scratch: &Scratch<'a>, bytes: &mut Vec<u8>) -> bool {
        let end = self.0[usize::from(!is_start)].as_ref();
        match end.and_then(|end| Some((end, scratch.eval(&end.value).ok()?))) {
            Some((end, value)) if value.is_null() && !end.passes_null => return false,
            Some((end, value)) if !value.is_null() => {
                end.order.push_key(bytes, value);
                bytes.extend((is_start && end.is_strict).then_some(1));
            }
            _ => bytes.push(if is_start { 0 } else { u8::MAX }),
        }
        true
    }
}

struct RangeJoin {
    sides: [PagedMap<GreatestEnd>; 2],
    then: Pass,
}

impl Stateful for RangeJoin {
    async fn apply(&mut self, changes: &mut Changes, outlet: &RowOutlet) {
        let (mut key, mut value, mut from) = (Vec::new(), Vec::new(), Vec::new());
        while let Some((bytes, copies)) = changes.peek() {
            let (first, end) = parts(bytes);
            let (start, row) = parts(first);
            let (side, start) = (usize::from(start[0] & 1), &start[1..]);
            key.clear();
            [&changes.prefix, start, row].iter().for_each(|part| key.extend_from_slice(part));
            value.clear();
            [&(row.len() as Diff).to_le_bytes()[..], &changes.prefix, end]
                .iter()
                .for_each(|it| value.extend_from_slice(it));
            let (start, end) = (&key[..key.len() - row.len()], &value[size_of::<Diff>()..]);
            from.clear();
            // Other keys' ends are less, but most keys lie within one leaf and need no summaries.
            from.extend_from_slice(if changes.key().bytes().is_empty() {
                &[]
            } else {
                &changes.prefix
            });
            loop {
                let mut stop = None;
                self.sides[1 - side].search(&from, end, |part| match part {
                    Part::Several(ends) if *ends.0 >= *start => Step::Enter,
                    Part::One { key, value } if value[END_OFFSET..] >= *start => {
                        if outlet.is_over_after(1) {
                            stop = Some(key.to_vec());
                            return Step::Stop;
                        }
                        let (its_start, other) = key
                            .split_at(key.len() - count_in(&value[size_of::<Diff>()..]) as usize);
                        if its_start <= end {
                            let pair = if side == 0 { [row, other] } else { [other, row] };
                            let (others, stamp) = (count_in(value), &changes.stamp);
                            match (
                                copies.checked_mul(others),
                                self.then.apply(&pair.map(RowRef::from_bytes)).transpose(),
                            ) {
                                (_, None) => {}
                                (Some(diff), Some(result)) => outlet.emit(result, stamp, diff),
                                (None, _) => outlet.emit(
                                    Err(too_many_copies()),
                                    stamp,
                                    copies.signum() * others.signum(),
                                ),
                            }
                        }
                        Step::Pass
                    }
                    Part::Several(_) | Part::One { .. } => Step::Pass,
                });
                let Some(stop) = stop else { break };
                from = stop;
                outlet.turn.end().await;
            }
            self.sides[side].add(&key, copies, &value);
            changes.advance();
            outlet.spend(2).await;
        }
    }
}

impl<'scope> Renderer<'scope> {
    /// Each row is behind a number: its side, and 2 if it is inserted. So deletions come first, and no pair
    /// is made that exists at no time.
    fn sided_rows(&mut self, input: &Plan, side: usize, keys: &[JoinKey]) -> Keyed<'scope> {
        let key = Vec::from_iter(keys.iter().map(|key| [&key.left, &key.right][side].clone()));
        let nulls_match = Vec::from_iter(keys.iter().map(|key| key.nulls_match));
        let (rows, mut evaluator) = (self.rows(input), self.evaluator.reading(&key));
        self.try_pack(rows, "Key", move |row, stamp, diff, router| {
            let key = evaluator.run(&[row], |scratch| scratch.key(&key))?.canonical;
            if can_match(key.as_ref(), &nulls_match) {
                let mut value = Row::pack([Datum::Int(side as i64 + 2 * i64::from(diff > 0))]);
                value.append(row);
                router.push(key.as_ref(), value.as_ref(), stamp, diff);
            }
            Ok(())
        })
    }

    /// It lies in no loop.
    pub(in crate::render) fn range_join(
        &mut self,
        inputs: [&Plan; 2],
        keys: &[JoinKey],
        bounds: &[JoinBound],
        then: &Mfp,
    ) -> Rows<'scope> {
        let [left, right] = [0, 1].map(|side| self.sided_rows(inputs[side], side, keys));
        let mut shapes = [0, 1].map(|side| {
            let shape = Shape::of(side, bounds);
            (self.evaluator.reading(shape.0.iter().flatten().map(|end| &end.value)), shape)
        });
        let by_start = move |value: RowRef<'_>, bytes: &mut Vec<u8>| {
            let (Datum::Int(number), row) = (value.first(), value.split_at(1).1) else {
                return false;
            };
            let (evaluator, shape) = &mut shapes[number as usize & 1];
            bytes.push(number as u8);
            let can_match = evaluator.run(&[row], |scratch| {
                let (has_start, start) = (shape.push_end(true, scratch, bytes), bytes.len());
                bytes.extend_from_slice(row.bytes());
                mark_parts(bytes, start);
                let (first, has_end) = (bytes.len(), shape.push_end(false, scratch, bytes));
                mark_parts(bytes, first);
                Ok(has_start && has_end)
            });
            can_match.unwrap_or(false)
        };
        let sides = [self.paged_map(true), self.paged_map(true)];
        let join = RangeJoin { sides, then: Pass::new(then, &self.evaluator) };
        self.stateful(left.concat(right), "RangeJoin", by_start, join)
    }
}
