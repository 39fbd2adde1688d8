//! Hash aggregation. Once memory is short, the rows of further groups wait on disk for a later turn.

use std::rc::Rc;

use freshet_expr::{Accumulator, Aggregate, Context, Maintenance, Scalar};
use freshet_repr::{Arena, Datum, Diff, Result, Row, RowRef};
use smallvec::SmallVec;

use crate::groups::Groups;
use crate::meter::Meter;
use crate::node::{Node, any_volatile, width};
use crate::overflow::Overflow;
use crate::runtime::{Reservation, Runtime};
use crate::scratch::Scratch;
use crate::store::Multiset;
use crate::{Rows, stream};

struct Reduce {
    runtime: Rc<Runtime>,
    key: Vec<Scalar>,
    /// Those that need no other.
    aggregates: Vec<Aggregate>,
    /// Those that take the rows in one order, and their places among all, ascending.
    sharing: Vec<Aggregate>,
    sharing_places: Vec<usize>,
    width: usize,
    meter: Meter,
}

/// What one aggregate keeps, for all groups.
enum States {
    Accumulate(Vec<Accumulator>),
    /// The winner so far, as a row of one column.
    Select(Vec<Row>),
    Collect(Collected),
}

/// The rows of inputs of all groups.
struct Collected {
    /// Each row once, behind the number of its group.
    all: Multiset,
    /// By group.
    members: Vec<Vec<usize>>,
}

const GROUP_PREFIX: usize = size_of::<usize>();

pub fn new(
    runtime: &Rc<Runtime>,
    input: Node,
    (key, aggregates): (Vec<Scalar>, Vec<Aggregate>),
    meter: Meter,
) -> Node {
    let scalars = || key.iter().chain(aggregates.iter().flat_map(Aggregate::scalars));
    let (volatile, width) = (any_volatile(scalars()), width(scalars()));
    let arity = key.len() + aggregates.len();
    let batched =
        input.batched.as_ref().and_then(|it| it.reduced(key.clone(), aggregates.clone(), runtime));
    let mut sharing_places = Aggregate::sharing_order(&aggregates);
    if sharing_places.len() == 1 {
        sharing_places.clear();
    }
    sharing_places.sort_unstable();
    let (mut sharing, mut others) = (Vec::new(), Vec::new());
    for (at, aggregate) in aggregates.into_iter().enumerate() {
        if sharing_places.contains(&at) { &mut sharing } else { &mut others }.push(aggregate);
    }
    let reduce = Rc::new(Reduce {
        runtime: Rc::clone(runtime),
        key,
        aggregates: others,
        sharing,
        sharing_places,
        width,
        meter,
    });
    // A volatile key would differ when it is evaluated again.
    let may_spill = !reduce.key.is_empty() && !any_volatile(&reduce.key);
    input
        .feeding(volatile, runtime)
        .then(arity, move |rows| Rc::clone(&reduce).run(rows, may_spill))
        .or_batched(runtime, batched)
}

impl Reduce {
    fn run(self: Rc<Self>, mut rows: Rows, may_spill: bool) -> Result<Rows> {
        let runtime = Rc::clone(&self.runtime);
        let context = runtime.context();
        let (mut groups, mut memory) = (Groups::new(&runtime), Reservation::new(&runtime));
        let mut states: Vec<_> =
            self.aggregates.iter().map(|it| States::new(it, &runtime)).collect();
        let group_of =
            |key: &Row, groups: &mut Groups, states: &mut [States], memory: &mut Reservation| {
                let known = groups.len();
                let (group, _) = groups.add(key.as_ref(), 0)?;
                if group == known {
                    states.iter_mut().try_for_each(|states| states.add_group(memory))?;
                }
                Result::<usize>::Ok(group)
            };
        let mut shared = Collected::new(&runtime);
        let (mut scratch, mut key) = (Scratch::default(), Row::default());
        if self.key.is_empty() {
            group_of(&key, &mut groups, &mut states, &mut memory)?;
        }
        let mut overflow = None;
        while let Some((row, count)) = stream::pull(&mut rows)? {
            let held = groups.bytes()
                + memory.bytes()
                + shared.bytes()
                + states.iter().map(States::bytes).sum::<usize>();
            if may_spill && overflow.is_none() && runtime.should_spill(held) {
                self.meter.note_spill();
                overflow = Some(Overflow::new(&runtime));
            }
            scratch.with(row.iter().take(self.width), |columns, arena| {
                key.clear();
                for scalar in &self.key {
                    key.push(scalar.eval(columns, arena, context)?);
                }
                if let Some(overflow) = &mut overflow
                    && groups.find(key.as_ref()).is_none()
                {
                    return overflow.push(key.iter(), row.as_ref().split_at(self.width).0, count);
                }
                let group = if self.key.is_empty() {
                    0
                } else {
                    group_of(&key, &mut groups, &mut states, &mut memory)?
                };
                for (aggregate, states) in self.aggregates.iter().zip(&mut states) {
                    let mut inputs = SmallVec::<[_; 2]>::new();
                    if aggregate.eval_inputs(columns, arena, context, |it| inputs.push(it))? {
                        states.add(aggregate, group, &inputs, count, &mut memory)?;
                    }
                }
                if !self.sharing.is_empty() {
                    let mut records = SmallVec::<[_; 4]>::new();
                    for aggregate in &self.sharing {
                        let mut inputs = SmallVec::<[_; 2]>::new();
                        let passes =
                            aggregate.eval_inputs(columns, arena, context, |it| inputs.push(it))?;
                        let record = passes.then(|| Datum::Record(RowRef::pack_in(arena, inputs)));
                        records.push(record.unwrap_or(Datum::Null));
                    }
                    shared.add(group, &records, count, &mut memory)?;
                }
                Result::<()>::Ok(())
            })?;
        }
        let (mut arena, again) = (Arena::new(), Rc::clone(&self));
        let rest = overflow.map(|it| it.in_batches(move |rows| Rc::clone(&again).run(rows, false)));
        let first = stream::indexed(&runtime, 0..groups.len(), move |group| {
            let _held = &memory;
            arena.reset();
            let (mut results, context) = (SmallVec::<[_; 8]>::new(), self.runtime.context());
            for (aggregate, states) in self.aggregates.iter().zip(&states) {
                results.push(states.finish(aggregate, group, &arena, context)?);
            }
            if !self.sharing.is_empty() {
                let together =
                    Aggregate::eval_together(&self.sharing, &shared.rows(group), &arena, context)?;
                self.sharing_places
                    .iter()
                    .zip(together)
                    .for_each(|(at, it)| results.insert(*at, it));
            }
            let mut row = groups.key(group).to_row();
            row.extend(results);
            Ok(Some((row, 1)))
        });
        Ok(match rest {
            Some(rest) => stream::concat([Ok(first), Ok(rest)].into_iter()),
            None => first,
        })
    }
}

impl Collected {
    fn bytes(&self) -> usize {
        self.all.rows().bytes()
    }

    fn new(runtime: &Rc<Runtime>) -> Collected {
        Collected { all: Multiset::new(runtime), members: Vec::new() }
    }

    fn add(
        &mut self,
        group: usize,
        inputs: &[Datum<'_>],
        count: Diff,
        memory: &mut Reservation,
    ) -> Result<()> {
        if let Some(missing) = (group + 1).checked_sub(self.members.len()) {
            memory.grow(missing * size_of::<Vec<usize>>())?;
            self.members.resize(group + 1, Vec::new());
        }
        let mut entry = RowRef::from_bytes(&group.to_ne_bytes()).to_row();
        inputs.iter().for_each(|input| entry.push(*input));
        if let (index, true) = self.all.add(entry.as_ref(), count)? {
            memory.grow(size_of::<usize>())?;
            self.members[group].push(index);
        }
        Ok(())
    }

    fn rows(&self, group: usize) -> Vec<(RowRef<'_>, Diff)> {
        let row = |index: &usize| {
            let bytes = &self.all.rows().row(*index).bytes()[GROUP_PREFIX..];
            (RowRef::from_bytes(bytes), self.all.rows().count(*index))
        };
        self.members.get(group).into_iter().flatten().map(row).collect()
    }
}

impl States {
    /// Beyond what the aggregation's own reservation has.
    fn bytes(&self) -> usize {
        match self {
            States::Accumulate(_) | States::Select(_) => 0,
            States::Collect(collected) => collected.bytes(),
        }
    }

    fn new(aggregate: &Aggregate, runtime: &Rc<Runtime>) -> States {
        let is_plain = !aggregate.distinct && aggregate.order_by.is_empty();
        match aggregate.function.maintenance() {
            Maintenance::Accumulate if is_plain => States::Accumulate(Vec::new()),
            Maintenance::Select if is_plain => States::Select(Vec::new()),
            Maintenance::Accumulate | Maintenance::Select | Maintenance::Collect => {
                States::Collect(Collected::new(runtime))
            }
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
            States::Collect(_) => Ok(()),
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
                let winner =
                    Row::pack([aggregate.function.select(old.as_ref().first(), inputs[0])]);
                memory.shrink(old.bytes().len());
                memory.grow(winner.bytes().len())?;
                *old = winner;
            }
            States::Collect(collected) => collected.add(group, inputs, count, memory)?,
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
            States::Select(winners) => Ok(winners[group].as_ref().first()),
            States::Collect(collected) => {
                aggregate.eval_group(&collected.rows(group), arena, context)
            }
        }
    }
}
