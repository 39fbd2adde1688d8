//! What one aggregate keeps, for all groups. Words of one lane are added up as integers, and all
//! other values go the way that they go by row.

use freshet_expr::{Accumulator, Aggregate, AggregateFunction, Maintenance, Total};
use freshet_repr::vector::{Batch, Lane, Vector, VectorBuilder, Words};
use freshet_repr::{Arena, Datum, Result, Row, Type};

use crate::eval::as_words;
use crate::groups::Groups;
use crate::key::Equality;
use crate::pipeline::cut;

pub enum States {
    Sums(Sums),
    Winners(Winners),
    /// Each group's number with its distinct inputs.
    Distinct(Groups),
}

/// The vectors go by group, and grow when they are used.
#[derive(Default)]
pub struct Sums {
    lane: Option<Lane>,
    counts: Vec<i64>,
    sums: Vec<i128>,
    others: Vec<Accumulator>,
}

#[derive(Default)]
pub struct Winners {
    lane: Option<Lane>,
    words: Vec<Option<i64>>,
    /// Rows of one column, or empty.
    others: Vec<Row>,
    other_bytes: usize,
}

/// The first lane that comes is the one that is kept.
fn in_lane<'a>(
    lane: &mut Option<Lane>,
    input: &'a Vector,
    len: usize,
) -> Option<std::borrow::Cow<'a, Words>> {
    as_words(input, len)
        .filter(|it| it.lane != Lane::Float && *lane.get_or_insert(it.lane) == it.lane)
}

impl Sums {
    fn add(
        &mut self,
        function: &AggregateFunction,
        inputs: &[Vector],
        groups: &[u32],
        count: usize,
    ) {
        match (function.total(), inputs.first()) {
            (Some(Total::Count), None) => self.count_rows(groups, count, None),
            (Some(Total::Count), Some(Vector::Words(input))) if input.nulls.is_empty() => {
                self.count_rows(groups, count, None);
            }
            (Some(Total::Count), input) => self.count_rows(groups, count, input),
            (Some(Total::Sum | Total::Average), Some(input))
                if let Some(values) = in_lane(&mut self.lane, input, groups.len()) =>
            {
                self.count_rows(groups, count, (!values.nulls.is_empty()).then_some(input));
                self.sums.resize(count, 0);
                if let [only] = &mut self.sums[..] {
                    *only += values.words.iter().map(|word| i128::from(*word)).sum::<i128>();
                } else {
                    let pairs = groups.iter().zip(&values.words);
                    pairs.for_each(|(group, word)| self.sums[*group as usize] += i128::from(*word));
                }
            }
            _ => {
                self.others.resize(count, Accumulator::default());
                let (arena, mut values) = (Arena::new(), Vec::new());
                for (at, group) in groups.iter().enumerate() {
                    values.clear();
                    values.extend(inputs.iter().map(|input| input.datum(at, &arena)));
                    function.accumulate(&mut self.others[*group as usize], &values, 1);
                }
            }
        }
    }

    /// Leaves out the rows in which `input` is NULL.
    fn count_rows(&mut self, groups: &[u32], count: usize, input: Option<&Vector>) {
        self.counts.resize(count, 0);
        match (&mut self.counts[..], input) {
            ([only], None) => *only += groups.len() as i64,
            (counts, None) => groups.iter().for_each(|group| counts[*group as usize] += 1),
            (counts, Some(input)) => {
                let rows = groups.iter().enumerate();
                rows.for_each(|(at, group)| {
                    counts[*group as usize] += i64::from(!input.is_null(at))
                });
            }
        }
    }

    fn scale(&self) -> u8 {
        if let Some(Lane::Numeric(scale)) = self.lane { scale } else { 0 }
    }

    fn accumulator(&self, group: usize) -> Accumulator {
        let (count, sum) = (self.counts.get(group).copied(), self.sums.get(group).copied());
        let mut all = Accumulator::of_total(count.unwrap_or(0), sum.unwrap_or(0), self.scale());
        self.others.get(group).inspect(|others| all.merge(others));
        all
    }

    fn merge(&mut self, other: Sums, groups: &[u32], count: usize) {
        self.lane = self.lane.or(other.lane);
        let groups = || groups.iter().map(|group| *group as usize);
        if other.others.is_empty() && other.lane.is_none_or(|lane| self.lane == Some(lane)) {
            self.counts.resize(count, 0);
            self.sums.resize(if self.lane.is_some() { count } else { 0 }, 0);
            groups().zip(other.counts).for_each(|(group, count)| self.counts[group] += count);
            groups().zip(other.sums).for_each(|(group, sum)| self.sums[group] += sum);
        } else {
            self.others.resize(count, Accumulator::default());
            groups()
                .enumerate()
                .for_each(|(own, group)| self.others[group].merge(&other.accumulator(own)));
        }
    }

    fn finish(mut self, function: &AggregateFunction, count: usize) -> Result<Vector> {
        self.counts.resize(count, 0);
        self.sums.resize(count, 0);
        match function.total().filter(|_| self.others.is_empty()) {
            Some(Total::Count) => return Ok(Words::new(Lane::Int, self.counts).into()),
            Some(Total::Sum)
                if let Ok(words) = self.sums.iter().map(|sum| i64::try_from(*sum)).collect() =>
            {
                let is_numeric = *function.returns() == Type::Numeric;
                let lane = if is_numeric { Lane::Numeric(self.scale()) } else { Lane::Int };
                let nulls = Vec::from_iter(self.counts.iter().map(|count| *count == 0));
                let nulls = if nulls.contains(&true) { nulls } else { Vec::new() };
                return Ok(Words { lane, words, nulls }.into());
            }
            Some(Total::Sum | Total::Average) | None => {}
        }
        let (mut results, mut arena) = (VectorBuilder::default(), Arena::new());
        for group in 0..count {
            arena.reset();
            results.push(function.finish(&self.accumulator(group), &arena)?);
        }
        Ok(results.finish())
    }
}

impl Winners {
    fn add(&mut self, function: &AggregateFunction, input: &Vector, groups: &[u32], count: usize) {
        if let Some(values) = in_lane(&mut self.lane, input, groups.len()) {
            self.words.resize(count, None);
            let takes_greater =
                matches!(function.select(Datum::Int(0), Datum::Int(1)), Datum::Int(1));
            for (at, (group, new)) in groups.iter().zip(&values.words).enumerate() {
                let winner = &mut self.words[*group as usize];
                if winner.is_none_or(|old| (*new > old) == takes_greater) && !values.is_null(at) {
                    *winner = Some(*new);
                }
            }
            return;
        }
        self.others.resize(count, Row::default());
        let arena = Arena::new();
        for (at, group) in groups.iter().enumerate() {
            let old = &mut self.others[*group as usize];
            let winner =
                Row::pack([function.select(old.as_ref().first(), input.datum(at, &arena))]);
            self.other_bytes += winner.bytes().len().saturating_sub(old.bytes().len());
            *old = winner;
        }
    }

    fn finish(&self, function: &AggregateFunction, count: usize) -> Vector {
        let (mut results, mut arena) = (VectorBuilder::default(), Arena::new());
        for group in 0..count {
            arena.reset();
            let word = self.lane.zip(self.words.get(group).copied().flatten());
            let word = word.map_or(Datum::Null, |(lane, word)| lane.datum(word, &arena));
            results.push(function.select(
                word,
                self.others.get(group).map_or(Datum::Null, |it| it.as_ref().first()),
            ));
        }
        results.finish()
    }
}

fn numbers(groups: impl Iterator<Item = u32>) -> Vector {
    Words::new(Lane::Int, groups.map(i64::from).collect()).into()
}

/// Splits a batch of `States::Distinct` into the groups and the inputs.
fn split(mut pairs: Batch) -> (Vec<u32>, Vec<Vector>) {
    let numbers = pairs.columns.remove(0);
    let groups =
        as_words(&numbers, pairs.len).map(|it| it.words.iter().map(|it| *it as u32).collect());
    (groups.unwrap_or_default(), pairs.columns)
}

impl States {
    pub fn new(aggregate: &Aggregate) -> States {
        match aggregate.distinct {
            true => States::Distinct(Groups::new(1 + aggregate.inputs.len(), Equality::Sql)),
            false => States::plain(&aggregate.function),
        }
    }

    fn plain(function: &AggregateFunction) -> States {
        match function.maintenance() {
            Maintenance::Select => States::Winners(Winners::default()),
            Maintenance::Accumulate | Maintenance::Collect => States::Sums(Sums::default()),
        }
    }

    /// `groups` has that of each row of `inputs`, and `count` is the number of all.
    pub fn add(
        &mut self,
        function: &AggregateFunction,
        inputs: &[Vector],
        groups: &[u32],
        count: usize,
    ) {
        match self {
            _ if groups.is_empty() => {}
            States::Sums(sums) => sums.add(function, inputs, groups, count),
            States::Winners(winners) => winners.add(function, &inputs[0], groups, count),
            States::Distinct(pairs) => {
                let columns = [&[numbers(groups.iter().copied())], inputs].concat();
                pairs.assign(&Batch { len: groups.len(), columns });
            }
        }
    }

    /// `groups` has the number here of each group of `other`.
    pub fn merge(
        &mut self,
        function: &AggregateFunction,
        other: States,
        groups: &[u32],
        count: usize,
    ) {
        match (&mut *self, other) {
            (States::Sums(sums), States::Sums(other)) => sums.merge(other, groups, count),
            (_, States::Winners(other)) => {
                self.add(function, &[other.finish(function, groups.len())], groups, count)
            }
            (_, States::Distinct(other)) => {
                for (own, inputs) in cut(&other.into_keys()).map(split) {
                    self.add(function, &inputs, &freshet_repr::vector::gather(groups, &own), count);
                }
            }
            (_, States::Sums(_)) => unreachable!("both are of one aggregate"),
        }
    }

    pub fn finish(self, function: &AggregateFunction, count: usize) -> Result<Vector> {
        match self {
            States::Sums(sums) => sums.finish(function, count),
            States::Winners(winners) => Ok(winners.finish(function, count)),
            States::Distinct(pairs) => {
                let mut plain = States::plain(function);
                for (groups, inputs) in cut(&pairs.into_keys()).map(split) {
                    plain.add(function, &inputs, &groups, count);
                }
                plain.finish(function, count)
            }
        }
    }

    pub fn into_accumulators(self, count: usize) -> Vec<Accumulator> {
        let States::Sums(sums) = self else { return Vec::new() };
        (0..count).map(|group| sums.accumulator(group)).collect()
    }

    pub fn size(&self) -> usize {
        match self {
            // An accumulator of floats owns about as much again.
            States::Sums(it) => 24 * it.counts.len() + 2 * size_of_val(&it.others[..]),
            States::Winners(it) => {
                size_of_val(&it.words[..]) + size_of_val(&it.others[..]) + it.other_bytes
            }
            States::Distinct(pairs) => pairs.size(),
        }
    }
}
