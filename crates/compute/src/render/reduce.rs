//! Aggregates that need the rows of their group: through a tree if they select one, else whole.
//!
//! A value is the spelled key as a record, followed by one column for each aggregate.

use std::rc::Rc;

use freshet_expr::{Aggregate, Scalar};
use freshet_repr::{Datum, Diff, Row, RowRef};
use smallvec::SmallVec;
use timely::dataflow::operators::vec::Map;

use super::operator::Group;
use super::{Renderer, Rows, Updates};
use crate::arrangement::Keyed;
use crate::evaluator::Key;
use crate::protocol::key_hash;

/// Each node of a tree has this many children, at most.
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
    group.iter().map(|(value, _)| spelled_key(value.0)).min().unwrap_or_default()
}

fn winners<'a>(aggregates: &[Aggregate], group: Group<'_, 'a>) -> SmallVec<[Datum<'a>; 4]> {
    let mut winners = SmallVec::from_elem(Datum::Null, aggregates.len());
    for (value, _) in group {
        for ((winner, aggregate), input) in
            winners.iter_mut().zip(aggregates).zip(value.0.iter().skip(1))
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
        input: Updates<'scope, Keyed>,
        thin: impl FnMut(Group<'_, '_>, &mut Vec<(Row, Diff)>) + Clone + 'static,
    ) -> Updates<'scope, Keyed> {
        let in_bucket = |bucket: i64, key: RowRef<'_>| {
            let mut bucketed = Row::pack([Datum::Int(bucket)]);
            bucketed.append(key);
            bucketed
        };
        let mut stream = input.map(move |((key, value), stamp, diff)| {
            let bucket = key_hash(value.bytes()) % FAN_IN.pow(LEVELS_BELOW_ROOT) as u64;
            ((in_bucket(bucket as i64, key.as_ref()), value), stamp, diff)
        });
        for level in (0..LEVELS_BELOW_ROOT).rev() {
            let mut thin = thin.clone();
            let thinned =
                self.reduce(stream, "TreeLevel", move |_, group, output| thin(group, output));
            let parents = self.flatten(thinned, move |key, value| {
                let mut datums = key.iter();
                let key = match datums.next() {
                    Some(Datum::Int(bucket)) if level > 0 => {
                        in_bucket(bucket / FAN_IN, datums.rest())
                    }
                    _ => datums.rest().to_row(),
                };
                (key, value.to_row())
            });
            stream = parents.inner;
        }
        stream
    }

    /// Makes the values. `column` packs the inputs of one aggregate; a filtered one is NULL.
    fn group_inputs(
        &mut self,
        input: Rows<'scope>,
        key: Vec<Scalar>,
        aggregates: Rc<[Aggregate]>,
        column: fn(&Row, &mut Row),
    ) -> Updates<'scope, Keyed> {
        let mut evaluator = self.evaluator.clone();
        self.try_map(input, "AggregateInputs", move |row| {
            evaluator.run(&[row.as_ref()], |scratch| {
                let key = scratch.key(&key)?;
                let mut value = Row::pack([Datum::Record(key.spelled.as_ref())]);
                for aggregate in aggregates.iter() {
                    let mut inputs = Row::default();
                    match scratch.aggregate_inputs(aggregate, &mut inputs)? {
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
        let finalists = self.tree(values, move |group, output| {
            let spelled = Datum::Record(least_spelling(group));
            output.push((Row::pack([spelled].into_iter().chain(winners(&calls, group))), 1));
        });
        let rows = self.reduce(finalists, "Select", move |key, group, output| {
            let mut row = Key::spelling(key, least_spelling(group)).to_row();
            row.extend(winners(&aggregates, group));
            output.push((row, 1));
        });
        self.flatten(rows, |_, row| row.to_row())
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
        self.try_reduce(values, "Collect", move |key, group| {
            evaluator.run(&[], |scratch| {
                let mut row = Key::spelling(key, least_spelling(group)).to_row();
                for (index, aggregate) in aggregates.iter().enumerate() {
                    let inputs = group.iter().filter_map(|(value, count)| {
                        match value.0.iter().nth(1 + index) {
                            Some(Datum::Record(inputs)) if *count > 0 => Some((inputs, *count)),
                            _ => None,
                        }
                    });
                    let inputs: Vec<_> = inputs.collect();
                    row.push(aggregate.eval_group(&inputs, scratch.arena, scratch.context)?);
                }
                Ok(vec![(row, 1)])
            })
        })
    }
}
