//! The delta of an inner join or semi-join of which both sides grow.

use std::cell::RefCell;
use std::rc::Rc;

use freshet_repr::{Diff, Result, Row};

use super::delta::RoundState;
use crate::Rows;
use crate::node::{Node, Operator};
use crate::operator::join::condition::{Condition, Side};
use crate::operator::join::table::{KeySpace, Table};
use crate::stream::{self, Pulled, multiply_counts};

/// Each new row meets the rows that the other side has had so far, and then joins its own side.
pub struct SymmetricJoin {
    inputs: [Node; 2],
    condition: Rc<Condition>,
    state: RefCell<State>,
}

struct State {
    tables: [Table; 2],
    /// For a semi-join, which left rows have been passed on.
    passed: Vec<bool>,
    space: KeySpace,
}

/// A new row, and the next row of the other side that it has to meet.
struct Arrival {
    row: Row,
    count: Diff,
    candidate: Option<usize>,
}

impl SymmetricJoin {
    pub fn new(inputs: [Node; 2], condition: Condition) -> SymmetricJoin {
        let condition = Rc::new(condition);
        SymmetricJoin { inputs, state: RefCell::new(State::new(&condition)), condition }
    }

    fn delta_from(self: Rc<Self>, side: Side) -> Result<Rows> {
        let mut rows = self.inputs[side].open()?;
        let mut arrival = Arrival { row: Row::default(), count: 0, candidate: None };
        Ok(stream::generate(move || {
            let state = &mut *self.state.borrow_mut();
            loop {
                if let Some(row) = state.next_match(&self.condition, side, &mut arrival)? {
                    return Ok(Some(row));
                }
                let Some((row, count)) = stream::pull(&mut rows)? else { return Ok(None) };
                state.tables[side].push(row.as_ref(), count, &mut state.space)?;
                state.passed.resize(state.tables[Side::Left].rows().len(), false);
                let candidate = state.tables[side.other()].first(row.as_ref(), &mut state.space)?;
                arrival = Arrival { row, count, candidate };
            }
        }))
    }
}

impl State {
    fn new(condition: &Rc<Condition>) -> State {
        let tables = [Side::Left, Side::Right].map(|side| Table::empty(condition, side));
        State { tables, passed: Vec::new(), space: KeySpace::default() }
    }

    fn next_match(&mut self, condition: &Condition, side: Side, arrival: &mut Arrival) -> Pulled {
        let (table, left_rows) = (&self.tables[side.other()], self.tables[Side::Left].rows());
        while let Some(index) = arrival.candidate {
            arrival.candidate = table.after(index);
            let left = if side == Side::Left { left_rows.len() - 1 } else { index };
            if self.passed[left] {
                if side == Side::Left || condition.is_only_keys() {
                    // Rows with one key are passed on together, or else as they arrive.
                    break;
                }
                condition.runtime.tick()?;
            } else if let Some(pair) = table.pair(index, arrival.row.as_ref(), &mut self.space)? {
                if condition.filters_left() {
                    self.passed[left] = true;
                    return Ok(Some(left_rows.get(left)));
                }
                return Ok(Some((
                    pair,
                    multiply_counts(arrival.count, table.rows().count(index))?,
                )));
            }
        }
        Ok(None)
    }
}

impl Operator for SymmetricJoin {
    fn open(self: Rc<Self>) -> Result<Rows> {
        let sides = [Side::Right, Side::Left].into_iter();
        Ok(stream::concat(sides.map(move |side| Rc::clone(&self).delta_from(side))))
    }
}

impl RoundState for SymmetricJoin {
    fn holds(&self) -> bool {
        true
    }

    fn forget(&self) {
        self.state.replace(State::new(&self.condition));
    }
}
