//! Joins on inequalities. Each row is an interval, and a pair passes the bounds if its two overlap. Each
//! side has its rows in a tree by their starts, which knows the greatest end beneath each node.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use freshet_expr::{ColumnOrder, Comparison, Mfp, Scalar};
use freshet_plan::physical::{JoinBound, JoinKey, Plan};
use freshet_repr::{Diff, Result, Row, RowRef, key};
use serde::{Deserialize, Serialize};
use timely::container::CapacityContainerBuilder;
use timely::dataflow::channels::pact::Exchange;
use timely::dataflow::operators::{Capability, Concat, Operator};

use super::{Joined, too_many_copies};
use crate::evaluator::{Pass, Scratch};
use crate::protocol::{Footprint, key_hash};
use crate::render::{Renderer, Rows, Updates};
use crate::stamp::{Moment, Stamp};
use crate::summary_tree::{Child, Item, Node, Size};

/// A turn ends with the row that takes it past this many rows and pairs.
const TURN_ROWS: usize = 8192;

#[derive(Clone, Serialize, Deserialize)]
struct Interval {
    /// The start, the row and the end. The join's key is in front of both ends.
    bytes: Box<[u8]>,
    row_start: u32,
    row_end: u32,
    copies: Diff,
}

impl Interval {
    fn start(&self) -> &[u8] {
        &self.bytes[..self.row_start as usize]
    }

    fn row(&self) -> RowRef<'_> {
        RowRef::from_bytes(&self.bytes[self.row_start as usize..self.row_end as usize])
    }

    fn end(&self) -> &[u8] {
        &self.bytes[self.row_end as usize..]
    }
}

impl Item for Interval {
    /// The length of the least start, and the greatest end.
    type Summary = (usize, Box<[u8]>);

    fn key(&self) -> &[u8] {
        &self.bytes[..self.row_end as usize]
    }

    fn absorb(&mut self, change: Interval) {
        self.copies = self.copies.wrapping_add(change.copies);
    }

    fn is_empty(&self) -> bool {
        self.copies == 0
    }

    fn summarize(items: &[Interval]) -> Self::Summary {
        (items[0].start().len(), items.iter().map(Interval::end).max().unwrap_or_default().into())
    }

    fn combine(children: &[Child<Interval>]) -> Self::Summary {
        let end = children.iter().map(|child| &child.summary.1).max();
        (children[0].summary.0, end.cloned().unwrap_or_default())
    }

    fn bytes(&self) -> usize {
        size_of::<Interval>() + self.bytes.len()
    }
}

impl Node<Interval> {
    fn overlapping<'a>(&'a self, wanted: &Interval, each: &mut impl FnMut(&'a Interval)) {
        let (start, end) = (wanted.start(), wanted.end());
        match self {
            Node::Leaf(items) => {
                let begun = &items[..items.partition_point(|it| it.start() <= end)];
                begun.iter().filter(|it| it.end() >= start).for_each(each);
            }
            Node::Inner(children) => {
                let begun = &children
                    [..children.partition_point(|it| it.first_key[..it.summary.0] <= *end)];
                for child in begun.iter().filter(|it| *it.summary.1 >= *start) {
                    child.node.overlapping(wanted, each);
                }
            }
        }
    }
}

/// One end of the intervals of one side.
struct End {
    value: Scalar,
    order: ColumnOrder,
    is_strict: bool,
    passes_null: bool,
}

/// How the rows of one side become intervals.
struct Shape {
    key: Vec<(Scalar, bool)>,
    /// The start and the end; `None` is open.
    ends: [Option<End>; 2],
}

impl Shape {
    /// The first bound is between the left start and the right end, and the second the other way.
    fn of(side: usize, keys: &[JoinKey], bounds: &[JoinBound]) -> Shape {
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
        let key = keys.iter().map(|key| ([&key.left, &key.right][side].clone(), key.nulls_match));
        Shape { key: key.collect(), ends: [end(side), end(1 - side)] }
    }

    /// With the hash of its key. `None` if it can match nothing.
    fn interval<'a>(
        &'a self,
        row: RowRef<'_>,
        scratch: &Scratch<'a>,
    ) -> Result<Option<(u64, Interval)>> {
        let mut bytes = Vec::with_capacity(row.bytes().len() + 48);
        for (part, nulls_match) in &self.key {
            match scratch.eval(part)? {
                value if value.is_null() && !nulls_match => return Ok(None),
                value => key::push(&mut bytes, value),
            }
        }
        let (key, hash) = (0..bytes.len(), key_hash(&bytes));
        let push = |bytes: &mut Vec<u8>, is_start: bool| {
            let end = self.ends[usize::from(!is_start)].as_ref();
            match end.and_then(|end| Some((end, scratch.eval(&end.value).ok()?))) {
                Some((end, value)) if value.is_null() && !end.passes_null => return None,
                Some((end, value)) if !value.is_null() => {
                    end.order.push_key(bytes, value);
                    bytes.extend((is_start && end.is_strict).then_some(1));
                }
                _ => bytes.push(if is_start { 0 } else { u8::MAX }),
            }
            u32::try_from(bytes.len()).ok()
        };
        let Some(row_start) = push(&mut bytes, true) else { return Ok(None) };
        bytes.extend_from_slice(row.bytes());
        let row_end = bytes.len() as u32;
        bytes.extend_from_within(key);
        let has_end = push(&mut bytes, false).is_some();
        Ok(has_end.then(|| (hash, Interval { bytes: bytes.into(), row_start, row_end, copies: 0 })))
    }
}

/// With its side.
type Arrival = ((u64, usize, Interval), Stamp, Diff);

#[derive(Default)]
struct State {
    trees: [Node<Interval>; 2],
    size: Size,
    /// By time, whether they are insertions, and side. So no pair is made that exists at no time.
    waiting: BTreeMap<(Moment, bool, usize), Vec<Interval>>,
    waiting_bytes: usize,
}

impl State {
    /// Joins some of the first changes, and then keeps them.
    fn take_turn(&mut self, then: &mut Pass, fuel: &mut usize) -> Joined {
        let mut joined = Joined::default();
        let Some(mut entry) = self.waiting.first_entry() else { return joined };
        let ((time, _, side), mut done) = (*entry.key(), Vec::new());
        while let Some(change) = entry.get_mut().pop_if(|_| *fuel > 0) {
            *fuel -= 1;
            self.trees[1 - side].overlapping(&change, &mut |other| {
                *fuel = fuel.saturating_sub(1);
                joined.pairs += 1;
                let pair = if side == 0 {
                    [change.row(), other.row()]
                } else {
                    [other.row(), change.row()]
                };
                let (stamp, sign) =
                    (Stamp::at(time), change.copies.signum() * other.copies.signum());
                match (change.copies.checked_mul(other.copies), then.apply(&pair)) {
                    (_, Ok(None)) => {}
                    (Some(diff), Ok(Some(row))) => joined.outcome.items.push((row, stamp, diff)),
                    (Some(diff), Err(error)) => joined.outcome.fail(&error, stamp, diff),
                    (None, _) => joined.outcome.fail(&too_many_copies(), stamp, sign),
                }
            });
            self.waiting_bytes -= change.bytes();
            done.push(change);
        }
        if entry.get().is_empty() {
            entry.remove();
        }
        self.trees[side].update(done, &mut self.size);
        joined
    }
}

impl<'scope> Renderer<'scope> {
    fn intervals(&mut self, input: &Plan, side: usize, shape: Shape) -> Updates<'scope, Arrival> {
        let ends = shape.ends.iter().flatten().map(|end| &end.value);
        let mut evaluator = self.evaluator.reading(shape.key.iter().map(|(it, _)| it).chain(ends));
        let rows = self.rows(input);
        self.try_map(rows, "Intervals", move |row: Row| {
            let interval =
                evaluator.run(&[row.as_ref()], |scratch| shape.interval(row.as_ref(), scratch))?;
            Ok(interval.map(|(hash, interval)| (hash, side, interval)))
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
        let [left, right] =
            [0, 1].map(|side| self.intervals(inputs[side], side, Shape::of(side, keys, bounds)));
        let state = Rc::new(RefCell::new(State::default()));
        let gauge = Rc::clone(&state);
        self.metering.add_gauge(move || {
            let waiting = Footprint { rows: 0, bytes: gauge.borrow().waiting_bytes as u64 };
            [gauge.borrow().size.footprint(), waiting].into_iter().sum()
        });
        let (mut then, account, scope) =
            (Pass::new(then, &self.evaluator), Rc::clone(&self.account), self.scope);
        let by_key = Exchange::new(|((hash, ..), ..): &Arrival| *hash);
        let joined =
            left.concat(right).unary_frontier::<CapacityContainerBuilder<Joined>, _, _, _>(
                by_key,
                "RangeJoin",
                move |capability, info| {
                    let activator = scope.activator_for(info.address);
                    // It follows the first change that waits, or else the input's frontier.
                    let mut held: Option<Capability<Stamp>> = Some(capability);
                    move |(input, frontier), output| {
                        let (activation, mut state) = (account.activation(), state.borrow_mut());
                        input.for_each(|_, arrivals| {
                            for ((_, side, interval), stamp, copies) in arrivals.drain(..) {
                                state.waiting_bytes += interval.bytes();
                                let waiting = state.waiting.entry((stamp.time, copies > 0, side));
                                waiting.or_default().push(Interval { copies, ..interval });
                            }
                        });
                        let (upper, mut fuel) =
                            (frontier.frontier().iter().map(|it| it.time).min(), TURN_ROWS);
                        let first =
                            |state: &State| state.waiting.keys().next().map(|(time, ..)| *time);
                        while let Some(capability) = &held
                            && first(&state)
                                .is_some_and(|time| upper.is_none_or(|upper| time < upper))
                        {
                            if fuel == 0 {
                                activator.activate();
                                break;
                            }
                            let mut joined = state.take_turn(&mut then, &mut fuel);
                            if activation.is_spent() {
                                return;
                            }
                            output.session(capability).give_container(&mut joined);
                        }
                        match first(&state).into_iter().chain(upper).min() {
                            Some(time) => {
                                held.iter_mut().for_each(|it| it.downgrade(&Stamp::at(time)))
                            }
                            None => held = None,
                        }
                    }
                },
            );
        self.join_output(joined)
    }
}
