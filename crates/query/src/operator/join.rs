//! Hash joins, and the choice of the side to hold.
//!
//! No estimate decides that. Both sides are read in turns until one ends, and that one is held.
//! If the other can be read by key, and the keys are few, it is not scanned at all.

pub mod condition;
mod probe;
pub mod table;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use freshet_expr::Scalar;
use freshet_plan::logical::JoinKind;
use freshet_repr::Result;

use self::condition::{Condition, Side};
use self::table::Table;
use super::access::{Access, Path};
use super::linear::Steps;
use crate::node::{Node, Operator, Stamp, any_volatile};
use crate::runtime::Runtime;
use crate::store::RowStore;
use crate::{Rows, stream};

const ROWS_PER_TURN: usize = 1024;

struct Join {
    inputs: [Node; 2],
    condition: Rc<Condition>,
    lookup: Option<Lookup>,
    /// The stamps of the inputs when the join last ran.
    stamps: Cell<[Option<Stamp>; 2]>,
    /// The table of an input that a loop leaves as it is.
    kept: RefCell<Option<Rc<Table>>>,
}

/// A side that can be read by the keys of the other.
struct Lookup {
    side: Side,
    access: Rc<Access>,
    path: Path,
    /// For how many more rows that beats a scan, over all rounds of a loop.
    budget: Cell<usize>,
}

/// One side, partly read.
struct Reading {
    read: RowStore,
    /// `None` before the input is opened.
    unread: Option<Rows>,
}

/// A join, followed by `steps`.
pub fn new(
    runtime: &Rc<Runtime>,
    inputs: [Node; 2],
    kind: JoinKind,
    on: Vec<Scalar>,
    mut steps: Steps,
) -> Node {
    let volatile = any_volatile(&on);
    let inputs = inputs.map(|input| input.feeding(volatile, runtime));
    let condition = Rc::new(Condition::new(runtime, &inputs, kind, on, &mut steps));
    let lookups = [Side::Right, Side::Left].map(|side| Lookup::new(&inputs, &condition, side));
    let lookup = lookups.into_iter().flatten().reduce(|right, left| {
        if left.access.estimated_rows() > right.access.estimated_rows() { left } else { right }
    });
    let (arity, [left, right]) = (condition.output_arity, inputs.clone());
    let join =
        Join { inputs, condition, lookup, stamps: Cell::default(), kept: RefCell::default() };
    steps.over(runtime, Node::new(Rc::new(join), arity).reading(&left).reading(&right))
}

impl Lookup {
    fn new(inputs: &[Node; 2], condition: &Condition, side: Side) -> Option<Lookup> {
        let access = inputs[side].access.clone().filter(|_| !condition.keeps_unmatched(side))?;
        let path = access.join_path(condition.keys(side))?;
        let budget = Cell::new(access.lookup_budget() / path.lookups_per_key());
        Some(Lookup { side, access, path, budget })
    }
}

impl Operator for Join {
    fn open(self: Rc<Self>) -> Result<Rows> {
        let stamps = self.stamps.replace(self.inputs.each_ref().map(Node::stamp));
        let is_unchanged = |side: Side| self.inputs[side].is_unchanged_since(stamps[side]);
        let mut sides = [(); 2]
            .map(|()| Reading { read: RowStore::new(&self.condition.runtime), unread: None });

        if let Some(table) = self.kept.take().filter(|table| is_unchanged(table.side)) {
            return self.keep_and_probe(table, &mut sides);
        }
        if let Some(lookup) = &self.lookup {
            let driver = lookup.side.other();
            if self.read(&mut sides, driver, lookup.budget.get())? {
                lookup.budget.update(|budget| budget - sides[driver].read.len());
                return self.probe_by_lookup(self.hold(&mut sides, driver)?, lookup);
            }
            lookup.budget.set(0);
        }
        if let Some(side) = [Side::Right, Side::Left].into_iter().find(|side| is_unchanged(*side)) {
            self.read(&mut sides, side, usize::MAX)?;
            return self.keep_and_probe(self.hold(&mut sides, side)?, &mut sides);
        }
        // An empty left side spares the right one. After that the right one has a head start,
        // because holding it keeps the order of the left.
        let (mut side, mut turn) = (Side::Left, 1);
        while !self.read(&mut sides, side, turn)? {
            (side, turn) = (side.other(), ROWS_PER_TURN);
        }
        self.probe(self.hold(&mut sides, side)?, &mut sides)
    }
}

impl Join {
    /// Reads up to `most` more rows of a side. Returns whether it has ended.
    fn read(&self, sides: &mut [Reading; 2], side: Side, most: usize) -> Result<bool> {
        let Reading { read, unread } = &mut sides[side];
        let rows = match unread {
            Some(rows) => rows,
            None => unread.insert(self.inputs[side].open()?),
        };
        read.fill(rows, most)
    }

    fn take_read(&self, reading: &mut Reading) -> RowStore {
        std::mem::replace(&mut reading.read, RowStore::new(&self.condition.runtime))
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
        let unread = sides[side].unread.take().map_or_else(|| self.inputs[side].open(), Ok)?;
        let read = self.take_read(&mut sides[side]);
        let rows =
            if read.is_empty() { unread } else { Box::new(read.into_stream().chain(unread)) };
        Ok(probe::start(table, rows))
    }

    fn probe_by_lookup(&self, table: Rc<Table>, lookup: &Lookup) -> Result<Rows> {
        let found = table.all_keys().map(|keys| lookup.access.look_up(&lookup.path, keys));
        let found = found.transpose()?.flatten();
        let rows = found.map_or_else(|| self.inputs[lookup.side].open(), Ok)?;
        Ok(probe::start(table, rows))
    }
}
