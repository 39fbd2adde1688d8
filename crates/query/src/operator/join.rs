//! Joins, and the choice of their method.
//!
//! Estimates decide only whether inputs are asked for an order. Otherwise both sides are read in turns
//! until one ends, and that one is held by its key. If the other can be searched, and the rows of the
//! first are few, it is not read whole at all. If neither fits in memory, both are sorted and merged.

pub mod condition;
mod merge;
mod nested_loop;
mod probe;
pub mod table;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use freshet_expr::Scalar;
use freshet_plan::logical::JoinKind;
use freshet_plan::{Method, Size};
use freshet_repr::Result;

use self::condition::{Condition, Side};
use self::nested_loop::Lookup;
use self::table::Table;
use super::linear::Steps;
use crate::batched::JoinInputs;
use crate::meter::Meter;
use crate::node::{Node, Operator, Stamp, any_volatile};
use crate::order::Ordered;
use crate::runtime::Runtime;
use crate::store::RowStore;
use crate::{Rows, stream};

const ROWS_PER_TURN: usize = 1024;

/// What has been decided ahead of a join's run.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Strategy {
    #[default]
    Adaptive,
    /// The right side has one row at most, or only has to have one, and so may spare the left.
    RightFirst,
    /// Few rows are wanted, so this side is read no further than those need.
    Stream(Side),
    /// As `Stream`, and the output has the order of that side.
    KeepOrder(Side),
    /// Both sides are sorted by the first part of the key.
    Merge,
}

#[derive(Default)]
pub struct Plan {
    pub strategy: Strategy,
    pub meter: Meter,
    /// Those of the sides, for `EXPLAIN` and for batches.
    pub sizes: Option<[Size; 2]>,
    /// Whether its reader wants only some of the rows.
    pub may_stop_early: bool,
}

struct Join {
    inputs: [Node; 2],
    condition: Rc<Condition>,
    lookup: Option<Lookup>,
    strategy: Strategy,
    meter: Meter,
    /// The stamps of the inputs when the join last ran.
    stamps: Cell<[Option<Stamp>; 2]>,
    /// The table of an input that a loop leaves as it is.
    kept: RefCell<Option<Rc<Table>>>,
}

/// One side, partly read.
struct Reading {
    read: RowStore,
    /// `None` before the input is opened.
    unread: Option<Rows>,
}

#[derive(PartialEq, Eq)]
enum Progress {
    Ended,
    More,
    /// The rest has no room in memory.
    Short,
}

/// A join, followed by `steps`.
pub fn new(
    runtime: &Rc<Runtime>,
    inputs: [Node; 2],
    (kind, on): (JoinKind, Vec<Scalar>),
    mut steps: Steps,
    Plan { strategy, meter, sizes, may_stop_early }: Plan,
) -> Node {
    let volatile = any_volatile(&on);
    let ordered = match strategy {
        Strategy::KeepOrder(side) => Ordered { is_strict: false, ..inputs[side].ordered },
        _ => Ordered::default(),
    };
    let inputs = inputs.map(|input| input.feeding(volatile, runtime));
    let is_streamed = matches!(strategy, Strategy::Stream(_) | Strategy::KeepOrder(_));
    let may_batch = !is_streamed && !steps.volatile && runtime.source.methods().hash_joins;
    let large = sizes.filter(|_| may_batch && JoinInputs::are_large(&inputs)).map(|sizes| {
        let (nodes, on, then) = (inputs.clone(), on.clone(), steps.mfp.clone());
        JoinInputs { nodes, sizes, kind, on, then, is_for_rows: !may_stop_early }
    });
    let condition = Rc::new(Condition::new(runtime, &inputs, kind, on, &mut steps));
    let sides = match strategy {
        Strategy::Stream(side) | Strategy::KeepOrder(side) => &[side.other()][..],
        Strategy::Merge => &[],
        Strategy::Adaptive | Strategy::RightFirst => &[Side::Right, Side::Left],
    };
    let lookups = sides.iter().filter_map(|side| Lookup::new(&inputs, &condition, *side));
    let lookup = lookups.reduce(|right, left| {
        if left.read.estimated_rows() > right.read.estimated_rows() { left } else { right }
    });
    let (arity, [left, right]) = (condition.output_arity, inputs.clone());
    let (stamps, kept) = Default::default();
    let join = Join { inputs, condition, lookup, strategy, meter, stamps, kept };
    let rows = |side: Side| sizes.map_or(0.0, |sizes| sizes[side].rows);
    let is_cheap = |it: &Lookup| is_streamed || rows(it.side.other()) <= it.budget.get() as f64;
    join.describe(join.lookup.as_ref().is_some_and(is_cheap));
    let searched = join.lookup.as_ref().filter(|_| large.is_some()).map(|it| {
        let most = it
            .read
            .searches_before_batches(&it.path)
            .filter(|_| join.inputs[it.side].batched.is_some());
        (it.side, most.unwrap_or(it.budget.get() as f64))
    });
    let join = Rc::new(join);
    let mut node = Node::new(join.clone(), arity).reading(&left).reading(&right);
    node.ordered = ordered;
    let node = steps.over(runtime, node);
    let batched = large.and_then(|large| large.batched(runtime, node.clone(), searched));
    if batched.is_some() {
        join.describe_batches();
    }
    node.or_batched(runtime, batched.map(|batched| batched.metered(&join.meter)))
}

impl Operator for Join {
    fn open(self: Rc<Self>) -> Result<Rows> {
        let stamps = self.stamps.replace(self.inputs.each_ref().map(Node::stamp));
        let is_unchanged = |side: Side| self.inputs[side].is_unchanged_since(stamps[side]);
        let sides = &mut self.unopened();
        if let Some(table) = self.kept.take().filter(|table| is_unchanged(table.side)) {
            return self.keep_and_probe(table, sides);
        }
        match self.strategy {
            Strategy::Adaptive => {}
            Strategy::RightFirst => {
                if let Some(rows) = self.decide_by_right(sides)? {
                    return Ok(rows);
                }
            }
            Strategy::Stream(side) | Strategy::KeepOrder(side) if self.lookup.is_some() => {
                let outer = self.inputs[side].open()?;
                return Ok(nested_loop::start(self, outer));
            }
            Strategy::Stream(_) | Strategy::KeepOrder(_) => {}
            Strategy::Merge => {
                let inputs = [self.inputs[Side::Right].open()?, self.inputs[Side::Left].open()?];
                return merge::join(&self.condition, Side::Right, inputs, 1);
            }
        }
        if let Some(lookup) = &self.lookup {
            let outer = lookup.side.other();
            if self.read(sides, outer, lookup.budget.get().saturating_add(1))? == Progress::Ended {
                self.describe(true);
                let rows = match self.condition.filters_left() && outer == Side::Right {
                    true => self.hold(sides, outer)?.first_of_each_key(),
                    false => self.take_read(&mut sides[outer]).into_stream(),
                };
                return Ok(nested_loop::start(self, rows));
            }
            lookup.budget.set(0);
        }
        let may_keep =
            |side: &Side| is_unchanged(*side) && self.strategy != Strategy::KeepOrder(*side);
        if let Some(side) = [Side::Right, Side::Left].into_iter().find(may_keep)
            && self.read(sides, side, usize::MAX)? == Progress::Ended
        {
            return self.keep_and_probe(self.hold(sides, side)?, sides);
        }
        self.hash(sides)
    }
}

impl Join {
    fn describe(&self, is_looked_up: bool) {
        let has_keys = !self.condition.keys(Side::Left).is_empty();
        self.meter.describe(|| {
            let lookup = self.lookup.as_ref();
            lookup.inspect(|it| it.read.describe_as(is_looked_up.then_some(&it.path)));
            Method::named(match self.strategy {
                Strategy::Merge => "Merge Join",
                _ if is_looked_up => "Nested Loop",
                _ if has_keys => "Hash Join",
                _ if self.condition.arrangements(Side::Right).is_empty() => "Nested Loop",
                _ => "Range Join",
            })
        });
    }

    fn describe_batches(&self) {
        self.inputs
            .iter()
            .filter(|it| it.batched.is_some())
            .flat_map(|it| &it.read)
            .for_each(|it| it.describe_scan());
        let has_keys = !self.condition.keys(Side::Left).is_empty();
        self.meter.describe(|| Method::named(if has_keys { "Hash Join" } else { "Nested Loop" }));
    }

    fn unopened(&self) -> [Reading; 2] {
        [(); 2].map(|()| Reading { read: RowStore::new(&self.condition.runtime), unread: None })
    }

    /// `None` unless the first row of the right side settles the result.
    fn decide_by_right(&self, sides: &mut [Reading; 2]) -> Result<Option<Rows>> {
        let (condition, left) = (&self.condition, &self.inputs[Side::Left]);
        if let Err(error) = self.read(sides, Side::Right, 1) {
            // Without a left row, nobody has asked.
            return stream::pull(&mut left.open()?)?
                .map_or(Ok(Some(stream::empty())), |_| Err(error));
        }
        let has_row = !sides[Side::Right].read.is_empty();
        Ok(match condition.kind {
            JoinKind::Inner | JoinKind::Semi if !has_row => Some(stream::empty()),
            JoinKind::Anti if !has_row => Some(left.open()?),
            JoinKind::Semi if condition.is_trivial() => Some(left.open()?),
            JoinKind::Anti if condition.is_trivial() => Some(stream::empty()),
            JoinKind::Inner | JoinKind::Left | JoinKind::Full | JoinKind::Semi | JoinKind::Anti => {
                None
            }
        })
    }

    fn hash(&self, sides: &mut [Reading; 2]) -> Result<Rows> {
        self.describe(false);
        let (condition, runtime) = (&self.condition, &self.condition.runtime);
        if let Strategy::KeepOrder(side) = self.strategy {
            while self.read(sides, side.other(), usize::MAX)? != Progress::Ended {}
            return self.probe(self.hold(sides, side.other())?, sides);
        }
        // An empty left side spares the right one. After that the right one has a head start,
        // because holding it keeps the order of the left.
        let (mut side, mut turn) = (Side::Left, 1);
        loop {
            match self.read(sides, side, turn)? {
                Progress::Ended => break,
                Progress::Short if !condition.keys(side).is_empty() => {
                    self.meter.describe(|| Method::named("Merge Join"));
                    self.meter.note_spill();
                    let inputs =
                        [self.all_of(sides, Side::Left)?, self.all_of(sides, Side::Right)?];
                    return merge::sort_and_join(condition, inputs);
                }
                Progress::Short | Progress::More => (side, turn) = (side.other(), ROWS_PER_TURN),
            }
            runtime.tick()?;
        }
        // A search of the right rows ends with its first match, where one of the left rows would
        // meet those again that have theirs.
        if side == Side::Left
            && condition.filters_left()
            && sides[side].read.len() > 1
            && !condition.arrangements(Side::Right).is_empty()
            && self.read(sides, Side::Right, usize::MAX)? == Progress::Ended
        {
            side = Side::Right;
        }
        self.probe(self.hold(sides, side)?, sides)
    }

    /// For a nested loop that has used up its budget.
    fn hold_if_it_fits(&self, side: Side) -> Result<Option<Rc<Table>>> {
        let sides = &mut self.unopened();
        let has_ended = self.read(sides, side, usize::MAX)? == Progress::Ended;
        has_ended.then(|| self.hold(sides, side)).transpose()
    }

    /// Joins the `rest` of one side with the other, which may be in a `table` already.
    fn go_on_without_lookups(
        &self,
        side: Side,
        rest: Rows,
        table: Option<Rc<Table>>,
    ) -> Result<Rows> {
        let sides = &mut self.unopened();
        sides[side].unread = Some(rest);
        self.describe(false);
        match table {
            Some(table) => self.probe(table, sides),
            None => self.hash(sides),
        }
    }

    /// Reads up to `most` more rows of a side.
    fn read(&self, sides: &mut [Reading; 2], side: Side, most: usize) -> Result<Progress> {
        let others = sides[side.other()].read.bytes();
        let Reading { read, unread } = &mut sides[side];
        let rows = match unread {
            Some(rows) => rows,
            None => unread.insert(self.inputs[side].open()?),
        };
        for _ in 0..most {
            let Some((row, count)) = stream::pull(rows)? else {
                *rows = stream::empty();
                return Ok(Progress::Ended);
            };
            read.push(row.as_ref(), count)?;
            if self.condition.runtime.should_spill(others + read.bytes()) {
                return Ok(Progress::Short);
            }
        }
        Ok(Progress::More)
    }

    fn take_read(&self, reading: &mut Reading) -> RowStore {
        std::mem::replace(&mut reading.read, RowStore::new(&self.condition.runtime))
    }

    fn all_of(&self, sides: &mut [Reading; 2], side: Side) -> Result<Rows> {
        let unread = sides[side].unread.take().map_or_else(|| self.inputs[side].open(), Ok)?;
        let read = self.take_read(&mut sides[side]);
        Ok(if read.is_empty() { unread } else { Box::new(read.into_stream().chain(unread)) })
    }

    fn hold(&self, sides: &mut [Reading; 2], side: Side) -> Result<Rc<Table>> {
        Table::new(&self.condition, side, self.take_read(&mut sides[side])).map(Rc::new)
    }

    fn keep_and_probe(&self, table: Rc<Table>, sides: &mut [Reading; 2]) -> Result<Rows> {
        self.kept.replace(Some(Rc::clone(&table)));
        self.probe(table, sides)
    }

    fn probe(&self, table: Rc<Table>, sides: &mut [Reading; 2]) -> Result<Rows> {
        let side = table.side.other();
        if table.rows().is_empty() && !self.condition.keeps_unmatched(side) {
            return Ok(stream::empty());
        }
        Ok(probe::start(table, self.all_of(sides, side)?))
    }
}
