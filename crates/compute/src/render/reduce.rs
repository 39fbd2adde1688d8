//! Aggregates that need the rows of their group: a few of them if they select one, else all.
//!
//! A value is the spelled key as a record, followed by one column for each aggregate.

use std::rc::Rc;

use differential_dataflow::AsCollection;
use freshet_expr::{Aggregate, Scalar};
use freshet_repr::{Datum, Result, Row, RowRef};
use smallvec::SmallVec;

use super::group::Group;
use super::winners::Pair;
use super::{Renderer, Rows};
use crate::evaluator::{Key, Scratch};

fn spelled_key(value: RowRef<'_>) -> RowRef<'_> {
    match value.iter().next() {
        Some(Datum::Record(spelled)) => spelled,
        _ => RowRef::default(),
    }
}

fn least_spelling<'a>(group: Group<'_, 'a>) -> RowRef<'a> {
    group.iter().map(|(value, _)| spelled_key(*value)).min().unwrap_or_default()
}

/// For each aggregate, the position in the group of its winner, and that.
fn winners<'a>(
    aggregates: &[Aggregate],
    group: Group<'_, 'a>,
) -> SmallVec<[(usize, Datum<'a>); 4]> {
    let mut winners = SmallVec::<[_; 4]>::from_elem((0, Datum::Null), aggregates.len());
    for (at, (value, _)) in group.iter().enumerate() {
        for ((winner, aggregate), input) in
            winners.iter_mut().zip(aggregates).zip(value.split_at(1).1.iter())
        {
            if aggregate.function.beats(input, winner.1) {
                *winner = (at, input);
            }
        }
    }
    winners
}

impl<'scope> Renderer<'scope> {
    /// What makes the key and value of a row. `column` packs the inputs of one aggregate; a filtered one is NULL.
    fn pairing(
        &self,
        key: Vec<Scalar>,
        aggregates: Rc<[Aggregate]>,
        column: fn(&Row, &mut Row),
    ) -> impl FnMut(RowRef<'_>, Pair<'_>) -> Result<()> + use<> {
        let scalars = key.iter().chain(aggregates.iter().flat_map(Aggregate::scalars));
        let (mut evaluator, mut value) = (self.evaluator.reading(scalars), Row::default());
        move |row, pair| {
            let key = evaluator.run(&[row], |scratch| {
                let key = scratch.key(&key)?;
                value.clear();
                value.push(Datum::Record(key.spelled.as_ref()));
                let Scratch { columns, arena, context } = scratch;
                for aggregate in aggregates.iter() {
                    let mut inputs = Row::default();
                    match aggregate.eval_inputs(columns, arena, *context, |it| inputs.push(it))? {
                        true => column(&inputs, &mut value),
                        false => value.push(Datum::Null),
                    }
                }
                Ok(key.canonical)
            })?;
            pair(key.as_ref(), value.as_ref());
            Ok(())
        }
    }

    pub(super) fn select(
        &mut self,
        input: Rows<'scope>,
        key: Vec<Scalar>,
        aggregates: Rc<[Aggregate]>,
    ) -> Rows<'scope> {
        let first_input =
            |inputs: &Row, value: &mut Row| value.append(inputs.as_ref().split_at(1).0);
        let (input, calls) = ((input, key.is_empty()), Rc::clone(&aggregates));
        let pair = self.pairing(key, Rc::clone(&aggregates), first_input);
        let contest = self.contest(input, pair, move |group, output| {
            let least = (0..group.len()).min_by_key(|at| spelled_key(group[*at].0));
            let winners = winners(&calls, group).into_iter().map(|(at, _)| at);
            let mut kept = SmallVec::<[_; 8]>::from_iter(winners.chain(least));
            kept.sort_unstable();
            kept.dedup();
            output.extend(kept.into_iter().map(|at| (group[at].0.to_row(), 1)));
        });
        let select = move |key: RowRef<'_>, group: Group<'_, '_>, output: &mut Vec<_>| {
            let mut row = Key::spelling(key, least_spelling(group)).to_row();
            row.extend(winners(&aggregates, group).into_iter().map(|(_, winner)| winner));
            output.push((row, 1));
        };
        self.decide(contest, "Select", select, |_, row| row).as_collection()
    }

    pub(super) fn collect(
        &mut self,
        input: Rows<'scope>,
        key: Vec<Scalar>,
        aggregates: Rc<[Aggregate]>,
    ) -> Rows<'scope> {
        let all_inputs = |inputs: &Row, value: &mut Row| value.push(Datum::Record(inputs.as_ref()));
        let mut pair = self.pairing(key, Rc::clone(&aggregates), all_inputs);
        let values = self.try_pack(input, "AggregateInputs", move |row, stamp, diff, router| {
            pair(row, &mut |key, value| router.push(key, value, stamp, diff))
        });
        let mut evaluator = self.evaluator.clone();
        self.try_reduce(values, "Collect", move |key, group| {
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
