//! Sums and counts. The running state is the difference itself, so a group is one record.

use std::rc::Rc;

use differential_dataflow::difference::{IsZero, Semigroup};
use foldhash::HashMap;
use freshet_expr::{Accumulator, Aggregate, Scalar};
use freshet_repr::{Datum, Diff, Error, Result, Row};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use timely::dataflow::operators::Concat;

use super::source::Flagged;
use super::{Change, Renderer, Rows, Updates};
use crate::arrangement::{Router, Weight};
use crate::evaluator::{Key, Scratch};
use crate::stamp::Stamp;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Sums {
    pub rows: Diff,
    pub states: Vec<Accumulator>,
}

impl Sums {
    pub fn to_row(&self, key: &Row) -> Result<Row> {
        let bytes = bincode::serialize(self).map_err(Error::internal)?;
        Ok(Row::pack([Datum::Record(key.as_ref()), Datum::Bytes(&bytes)]))
    }

    fn from_row(row: &Row) -> Option<(Key, Sums)> {
        let mut datums = row.iter();
        let (Datum::Record(key), Datum::Bytes(bytes)) = (datums.next()?, datums.next()?) else {
            return None;
        };
        Some((Key::of(key.to_row()), bincode::deserialize(bytes).ok()?))
    }
}

impl IsZero for Sums {
    fn is_zero(&self) -> bool {
        self.rows == 0 && self.states.iter().all(Accumulator::is_zero)
    }
}

impl Semigroup for Sums {
    fn plus_equals(&mut self, other: &Sums) {
        self.rows = self.rows.wrapping_add(other.rows);
        self.states.iter_mut().zip(&other.states).for_each(|(state, other)| state.merge(other));
    }
}

impl Weight for Sums {
    fn heap_bytes(&self) -> usize {
        size_of_val(&self.states[..])
    }
}

type Groups = HashMap<((Row, Row), Stamp), Sums>;

/// Adds one update to its group, or changes nothing if an expression fails.
fn add<'a>(
    scratch: &Scratch<'a>,
    key: &'a [Scalar],
    aggregates: &'a [Aggregate],
    (stamp, diff): (&Stamp, Diff),
    groups: &mut Groups,
) -> Result<()> {
    let Key { canonical, spelled } = scratch.key(key)?;
    let Scratch { columns, arena, context } = scratch;
    let mut arguments = SmallVec::<[_; 8]>::new();
    let mut ranges = SmallVec::<[_; 8]>::new();
    for aggregate in aggregates {
        let start = arguments.len();
        let passes = aggregate.eval_inputs(columns, arena, *context, |it| arguments.push(it))?;
        ranges.push(passes.then_some(start..arguments.len()));
    }
    let empty = || Sums { rows: 0, states: vec![Accumulator::default(); aggregates.len()] };
    let sums = groups.entry(((canonical, spelled), stamp.clone())).or_insert_with(empty);
    sums.rows = sums.rows.wrapping_add(diff);
    for ((aggregate, state), range) in aggregates.iter().zip(&mut sums.states).zip(ranges) {
        if let Some(range) = range {
            aggregate.function.accumulate(state, &arguments[range], diff);
        }
    }
    Ok(())
}

impl<'scope> Renderer<'scope> {
    pub(super) fn accumulate(
        &mut self,
        (input, added_up): (Rows<'scope>, Option<Updates<'scope, Flagged>>),
        key: Vec<Scalar>,
        aggregates: Rc<[Aggregate]>,
    ) -> Rows<'scope> {
        let scalars = key.iter().chain(aggregates.iter().flat_map(Aggregate::scalars));
        let (calls, mut evaluator) = (Rc::clone(&aggregates), self.evaluator.reading(scalars));
        let mut router = Router::new(self.scope.peers());
        let mut sums =
            self.fallible(input.inner, "PartialSums", move |changes, outcome, activation| {
                let mut groups = Groups::default();
                activation.drain(changes, |(row, stamp, diff): Change| {
                    let logic =
                        |scratch: &mut _| add(scratch, &key, &calls, (&stamp, diff), &mut groups);
                    if let Err(error) = evaluator.run(&[row.as_ref()], logic) {
                        outcome.fail(&error, stamp, diff);
                    }
                });
                router.expect(groups.len());
                for (((key, spelled), stamp), sums) in groups {
                    router.push(key.as_ref(), spelled.as_ref(), &stamp, sums);
                }
                outcome.items.extend(router.take());
            });
        if let Some(added_up) = added_up {
            let mut router = Router::new(self.scope.peers());
            let added_up = self.fallible(added_up, "ReadSums", move |rows, outcome, _| {
                router.expect(rows.len());
                for ((_, row), stamp, diff) in rows.drain(..) {
                    match Sums::from_row(&row) {
                        Some((key, sums)) => {
                            router.push(key.canonical.as_ref(), key.spelled.as_ref(), &stamp, sums)
                        }
                        None => outcome.fail(&Error::internal("sums are malformed"), stamp, diff),
                    }
                }
                outcome.items.extend(router.take());
            });
            sums = sums.concat(added_up);
        }

        let mut evaluator = self.evaluator.clone();
        self.try_reduce(sums, "Accumulate", move |key, spellings| {
            let Some(((least, first), others)) = spellings.split_first() else {
                return Ok(Vec::new());
            };
            let mut total = std::borrow::Cow::Borrowed(first);
            others.iter().for_each(|(_, sums)| total.to_mut().plus_equals(sums));
            evaluator.run(&[], |scratch| {
                let mut row = Key::spelling(key, *least).to_row();
                for (aggregate, state) in aggregates.iter().zip(&total.states) {
                    row.push(aggregate.function.finish(state, scratch.arena)?);
                }
                Ok(vec![(row, 1)])
            })
        })
    }
}
