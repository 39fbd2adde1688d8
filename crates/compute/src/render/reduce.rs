//! Aggregates that need the rows of their group: through a tree if they select one, else whole.
//!
//! A value is the spelled key as a record, followed by one column for each aggregate.

use std::rc::Rc;

use differential_dataflow::AsCollection;
use freshet_expr::{Aggregate, Scalar};
use freshet_repr::{Datum, Diff, Row, RowRef};
use smallvec::SmallVec;

use super::group::Group;
use super::{Keyed, Renderer, Rows, Updates};
use crate::evaluator::{Key, Scratch};
use crate::protocol::key_hash;
use crate::stamp::Stamp;

/// Updates of a key and a value.
type Pairs<'scope> = Updates<'scope, ((Row, Row), Stamp, Diff)>;

/// Each node of the tree of `min` and `max` has this many children, at most.
const FAN_IN: i64 = 256;
/// With the root, that makes a change to a group of 16 million rows read three times `FAN_IN`.
const LEVELS_BELOW_ROOT: u32 = 2;

fn spelled_key(value: RowRef<'_>) -> RowRef<'_> {
    match value.iter().next() {
        Some(Datum::Record(spelled)) => spelled,
        _ => RowRef::default(),
    }
}

fn least_spelling<'a>(group: Group<'_, 'a>) -> RowRef<'a> {
    group.iter().map(|(value, _)| spelled_key(*value)).min().unwrap_or_default()
}

fn winners<'a>(aggregates: &[Aggregate], group: Group<'_, 'a>) -> SmallVec<[Datum<'a>; 4]> {
    let mut winners = SmallVec::from_elem(Datum::Null, aggregates.len());
    for (value, _) in group {
        for ((winner, aggregate), input) in
            winners.iter_mut().zip(aggregates).zip(value.iter().skip(1))
        {
            *winner = aggregate.function.select(*winner, input);
        }
    }
    winners
}

impl<'scope> Renderer<'scope> {
    /// Thins out each group by running `thin` over ever larger parts of it.
    pub(super) fn tree(
        &mut self,
        input: Pairs<'scope>,
        fan_in: i64,
        thin: impl FnMut(Group<'_, '_>, &mut Vec<(Row, Diff)>) + Clone + 'static,
    ) -> Keyed<'scope> {
        let in_bucket = |bucket: i64, key: RowRef<'_>| {
            let mut bucketed = Row::pack([Datum::Int(bucket)]);
            bucketed.append(key);
            bucketed
        };
        let mut keyed = self.pack(input, move |(key, value), stamp, diff, router| {
            let bucket = key_hash(value.bytes()) % fan_in.pow(LEVELS_BELOW_ROOT) as u64;
            let key = in_bucket(bucket as i64, key.as_ref());
            router.push(key.as_ref(), value.as_ref(), stamp, diff);
        });
        for level in (0..LEVELS_BELOW_ROOT).rev() {
            let mut thin = thin.clone();
            let for_parent = move |key: RowRef<'_>, value| {
                let mut datums = key.iter();
                let key = match datums.next() {
                    Some(Datum::Int(bucket)) if level > 0 => {
                        in_bucket(bucket / fan_in, datums.rest())
                    }
                    _ => datums.rest().to_row(),
                };
                (key, value)
            };
            let thinned =
                self.reduce(keyed, "TreeLevel", move |_, group, out| thin(group, out), for_parent);
            keyed = self.pack_pairs(thinned);
        }
        keyed
    }

    fn pack_pairs(&self, pairs: Pairs<'scope>) -> Keyed<'scope> {
        self.pack(pairs, |(key, value), stamp, diff, router| {
            router.push(key.as_ref(), value.as_ref(), stamp, diff)
        })
    }

    /// Makes the values. `column` packs the inputs of one aggregate; a filtered one is NULL.
    fn group_inputs(
        &mut self,
        input: Rows<'scope>,
        key: Vec<Scalar>,
        aggregates: Rc<[Aggregate]>,
        column: fn(&Row, &mut Row),
    ) -> Pairs<'scope> {
        let scalars = key.iter().chain(aggregates.iter().flat_map(Aggregate::scalars));
        let mut evaluator = self.evaluator.reading(scalars);
        self.try_map(input, "AggregateInputs", move |row| {
            evaluator.run(&[row.as_ref()], |scratch| {
                let key = scratch.key(&key)?;
                let mut value = Row::pack([Datum::Record(key.spelled.as_ref())]);
                let Scratch { columns, arena, context } = scratch;
                for aggregate in aggregates.iter() {
                    let mut inputs = Row::default();
                    match aggregate.eval_inputs(columns, arena, *context, |it| inputs.push(it))? {
                        true => column(&inputs, &mut value),
                        false => value.push(Datum::Null),
                    }
                }
                Ok(Some((key.canonical, value)))
            })
        })
    }

    pub(super) fn select(
        &mut self,
        input: Rows<'scope>,
        key: Vec<Scalar>,
        aggregates: Rc<[Aggregate]>,
    ) -> Rows<'scope> {
        let first_input =
            |inputs: &Row, value: &mut Row| value.append(inputs.as_ref().split_at(1).0);
        let values = self.group_inputs(input, key, Rc::clone(&aggregates), first_input);
        let calls = Rc::clone(&aggregates);
        let finalists = self.tree(values, FAN_IN, move |group, output| {
            let spelled = Datum::Record(least_spelling(group));
            output.push((Row::pack([spelled].into_iter().chain(winners(&calls, group))), 1));
        });
        let select = move |key: RowRef<'_>, group: Group<'_, '_>, output: &mut Vec<_>| {
            let mut row = Key::spelling(key, least_spelling(group)).to_row();
            row.extend(winners(&aggregates, group));
            output.push((row, 1));
        };
        self.reduce(finalists, "Select", select, |_, row| row).as_collection()
    }

    pub(super) fn collect(
        &mut self,
        input: Rows<'scope>,
        key: Vec<Scalar>,
        aggregates: Rc<[Aggregate]>,
    ) -> Rows<'scope> {
        let all_inputs = |inputs: &Row, value: &mut Row| value.push(Datum::Record(inputs.as_ref()));
        let values = self.group_inputs(input, key, Rc::clone(&aggregates), all_inputs);
        let mut evaluator = self.evaluator.clone();
        self.try_reduce(self.pack_pairs(values), "Collect", move |key, group| {
            evaluator.run(&[], |scratch| {
                let mut row = Key::spelling(key, least_spelling(group)).to_row();
                let present = group.iter().filter(|(_, count)| *count > 0);
                let inputs =
                    Vec::from_iter(present.map(|(value, count)| (value.split_at(1).1, *count)));
                row.extend(Aggregate::eval_together(
                    &aggregates,
                    &inputs,
                    scratch.arena,
                    scratch.context,
                )?);
                Ok(vec![(row, 1)])
            })
        })
    }
}
