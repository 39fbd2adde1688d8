//! Hash aggregation.

use std::rc::Rc;

use freshet_expr::{Accumulator, Aggregate, Context, Maintenance, Scalar};
use freshet_repr::{Arena, Datum, Diff, Result, Row, RowRef};
use smallvec::SmallVec;

use crate::groups::Groups;
use crate::node::{Node, any_volatile, width};
use crate::runtime::{Reservation, Runtime};
use crate::scratch::Scratch;
use crate::store::Tally;
use crate::{Rows, stream};

struct Reduce {
    runtime: Rc<Runtime>,
    key: Vec<Scalar>,
    aggregates: Vec<Aggregate>,
    width: usize,
}

/// What one aggregate keeps, for all groups.
enum States {
    Accumulate(Vec<Accumulator>),
    /// The winner so far, as a row of one column.
    Select(Vec<Row>),
    /// Each input once, behind the number of its group; and each group's inputs.
    Collect(Tally, Vec<Vec<usize>>),
}

const GROUP_PREFIX: usize = size_of::<usize>();

pub fn new(
    runtime: &Rc<Runtime>,
    input: Node,
    key: Vec<Scalar>,
    aggregates: Vec<Aggregate>,
) -> Node {
    let scalars =
        key.iter().chain(aggregates.iter().flat_map(|it| it.inputs.iter().chain(&it.filter)));
    let (volatile, width) = (any_volatile(scalars.clone()), width(scalars));
    let arity = key.len() + aggregates.len();
    let reduce = Rc::new(Reduce { runtime: Rc::clone(runtime), key, aggregates, width });
    input.feeding(volatile, runtime).then(arity, move |rows| Rc::clone(&reduce).run(rows))
}

impl Reduce {
    fn run(self: Rc<Self>, mut rows: Rows) -> Result<Rows> {
        let runtime = Rc::clone(&self.runtime);
        let context = runtime.context();
        let (mut groups, mut memory) = (Groups::new(&runtime), Reservation::new(&runtime));
        let mut states: Vec<_> =
            self.aggregates.iter().map(|it| States::new(it, &runtime)).collect();
        let mut group_of = |key: &Row, states: &mut [States], memory: &mut Reservation| {
            let known = groups.len();
            let (group, _) = groups.add(key.as_ref(), 0)?;
            if group == known {
                states.iter_mut().try_for_each(|states| states.add_group(memory))?;
            }
            Result::<usize>::Ok(group)
        };
        let (mut scratch, mut key) = (Scratch::default(), Row::default());
        if self.key.is_empty() {
            group_of(&key, &mut states, &mut memory)?;
        }
        while let Some((row, count)) = stream::pull(&mut rows)? {
            scratch.with(row.iter().take(self.width), |columns, arena| {
                key.clear();
                for scalar in &self.key {
                    key.push(scalar.eval(columns, arena, context)?);
                }
                let group =
                    if self.key.is_empty() { 0 } else { group_of(&key, &mut states, &mut memory)? };
                for (aggregate, states) in self.aggregates.iter().zip(&mut states) {
                    if let Some(inputs) = inputs(aggregate, columns, arena, context)? {
                        states.add(aggregate, group, &inputs, count, &mut memory)?;
                    }
                }
                Result::<()>::Ok(())
            })?;
        }
        let mut arena = Arena::new();
        Ok(stream::indexed(&runtime, 0..groups.len(), move |group| {
            let _held = &memory;
            arena.reset();
            let mut row = groups.key(group).to_row();
            for (aggregate, states) in self.aggregates.iter().zip(&states) {
                row.push(states.finish(aggregate, group, &arena, self.runtime.context())?);
            }
            Ok(Some((row, 1)))
        }))
    }
}

/// `None` if the aggregate's filter rejects the row.
fn inputs<'a>(
    aggregate: &'a Aggregate,
    columns: &[Datum<'a>],
    arena: &'a Arena,
    context: &dyn Context,
) -> Result<Option<SmallVec<[Datum<'a>; 2]>>> {
    if let Some(filter) = &aggregate.filter
        && !matches!(filter.eval(columns, arena, context)?, Datum::Bool(true))
    {
        return Ok(None);
    }
    let mut inputs = SmallVec::new();
    for input in &aggregate.inputs {
        inputs.push(input.eval(columns, arena, context)?);
    }
    Ok(Some(inputs))
}

fn only_datum(row: &Row) -> Datum<'_> {
    row.iter().next().unwrap_or(Datum::Null)
}

impl States {
    fn new(aggregate: &Aggregate, runtime: &Rc<Runtime>) -> States {
        let is_plain = !aggregate.distinct && aggregate.order_by.is_empty();
        match aggregate.function.maintenance() {
            Maintenance::Accumulate if is_plain => States::Accumulate(Vec::new()),
            Maintenance::Select if is_plain => States::Select(Vec::new()),
            _ => States::Collect(Tally::new(runtime), Vec::new()),
        }
    }

    fn add_group(&mut self, memory: &mut Reservation) -> Result<()> {
        fn push<T: Default>(states: &mut Vec<T>, memory: &mut Reservation) -> Result<()> {
            states.push(T::default());
            memory.grow(size_of::<T>())
        }
        match self {
            States::Accumulate(accumulators) => push(accumulators, memory),
            States::Select(winners) => push(winners, memory),
            States::Collect(_, members) => push(members, memory),
        }
    }

    fn add(
        &mut self,
        aggregate: &Aggregate,
        group: usize,
        inputs: &[Datum<'_>],
        count: Diff,
        memory: &mut Reservation,
    ) -> Result<()> {
        match self {
            States::Accumulate(accumulators) => {
                aggregate.function.accumulate(&mut accumulators[group], inputs, count);
            }
            States::Select(winners) => {
                let old = &mut winners[group];
                let winner = Row::pack([aggregate.function.select(only_datum(old), inputs[0])]);
                memory.shrink(old.bytes().len());
                memory.grow(winner.bytes().len())?;
                *old = winner;
            }
            States::Collect(all, members) => {
                let mut entry = RowRef::from_bytes(&group.to_ne_bytes()).to_row();
                inputs.iter().for_each(|input| entry.push(*input));
                if let (index, true) = all.add(entry.as_ref(), count)? {
                    memory.grow(size_of::<usize>())?;
                    members[group].push(index);
                }
            }
        }
        Ok(())
    }

    fn finish<'a>(
        &'a self,
        aggregate: &Aggregate,
        group: usize,
        arena: &'a Arena,
        context: &dyn Context,
    ) -> Result<Datum<'a>> {
        match self {
            States::Accumulate(accumulators) => {
                aggregate.function.finish(&accumulators[group], arena)
            }
            States::Select(winners) => Ok(only_datum(&winners[group])),
            States::Collect(all, members) => {
                let inputs = members[group].iter().map(|index| {
                    let bytes = &all.rows().row(*index).bytes()[GROUP_PREFIX..];
                    (RowRef::from_bytes(bytes), all.rows().count(*index))
                });
                aggregate.eval_group(&inputs.collect::<Vec<_>>(), arena, context)
            }
        }
    }
}
