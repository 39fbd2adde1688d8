//! Searching one side of a join for each row of the other, whose order it so keeps.

use std::cell::Cell;
use std::rc::Rc;

use freshet_plan::logical::JoinKind;
use freshet_repr::{Diff, Result, Row};

use super::Join;
use super::condition::{Condition, KeyOutcome, Side};
use crate::node::Node;
use crate::operator::access::{Path, Read};
use crate::scratch::Scratch;
use crate::stream::{Pulled, multiply_counts};
use crate::{Rows, stream};

/// A side that can be searched by the rows of the other.
pub struct Lookup {
    pub side: Side,
    pub read: Rc<Read>,
    pub path: Path,
    /// For how many more rows that beats reading it all, over all rounds of a loop.
    pub budget: Cell<usize>,
}

impl Lookup {
    pub fn new(inputs: &[Node; 2], condition: &Condition, side: Side) -> Option<Lookup> {
        // With other terms, two right rows could find the same left one.
        let is_semi = condition.kind == JoinKind::Semi && side == Side::Left;
        if condition.keeps_unmatched(side) || (is_semi && !condition.is_only_sure_keys()) {
            return None;
        }
        let read = inputs[side].read.clone()?;
        let (path, budget) =
            read.path_for(&condition.terms_for(side), inputs[side.other()].arity)?;
        Some(Lookup { side, read, path, budget: Cell::new(budget) })
    }
}

/// The outer row whose matches are being found.
struct Current {
    row: Row,
    count: Diff,
    key: KeyOutcome,
    found: Rows,
    matched: bool,
}

struct NestedLoop {
    join: Rc<Join>,
    outer: Rows,
    current: Option<Current>,
    /// Set once the remaining outer rows are joined in another way.
    rest: Option<Rows>,
    /// Set once that has turned out to need too much memory.
    is_bound: bool,
    keys: [Row; 2],
    scratch: Scratch,
}

/// `outer` has the rows of the side that is not looked up.
pub fn start(join: Rc<Join>, outer: Rows) -> Rows {
    let (keys, scratch) = Default::default();
    let mut state =
        NestedLoop { join, outer, current: None, rest: None, is_bound: false, keys, scratch };
    stream::generate(move || state.next())
}

impl NestedLoop {
    fn next(&mut self) -> Pulled {
        let join = Rc::clone(&self.join);
        let (Some(lookup), condition) = (&join.lookup, &*join.condition) else { return Ok(None) };
        let side = lookup.side.other();
        loop {
            if let Some(rest) = &mut self.rest {
                return stream::pull(rest);
            }
            if let Some(row) = self.next_match(lookup.side)? {
                return Ok(Some(row));
            }
            if let Some(Current { row, count, matched, .. }) = self.current.take() {
                match matched {
                    true if condition.kind == JoinKind::Semi && side == Side::Left => {
                        return Ok(Some((row, count)));
                    }
                    false if condition.keeps_unmatched(side) => {
                        return Ok(Some((condition.unmatched(side, row.as_ref()), count)));
                    }
                    true | false => {}
                }
            }
            let Some((row, count)) = stream::pull(&mut self.outer)? else { return Ok(None) };
            self.begin(lookup, row, count)?;
        }
    }

    fn begin(&mut self, lookup: &Lookup, row: Row, count: Diff) -> Result<()> {
        let (join, side) = (&self.join, lookup.side.other());
        let key = join.condition.key(side, row.as_ref(), &mut self.keys[side], &mut self.scratch);
        let mut table = None;
        if lookup.budget.get() == 0 && !self.is_bound {
            table = join.hold_if_it_fits(lookup.side)?;
            self.is_bound = table.is_none();
        }
        let found = match key {
            _ if table.is_some() => None,
            KeyOutcome::Null => Some(stream::empty()),
            KeyOutcome::Found | KeyOutcome::Failed => {
                lookup.read.access.rows(&lookup.path, row.as_ref())?
            }
        };
        let Some(found) = found else {
            let rest = std::mem::replace(&mut self.outer, stream::empty());
            let rest = Box::new(std::iter::once(Ok((row, count))).chain(rest));
            lookup.budget.set(0);
            self.rest = Some(join.go_on_without_lookups(side, rest, table)?);
            return Ok(());
        };
        lookup.budget.update(|budget| budget.saturating_sub(1));
        self.current = Some(Current { row, count, key, found, matched: false });
        Ok(())
    }

    fn next_match(&mut self, inner: Side) -> Pulled {
        let (Some(current), condition) = (&mut self.current, &*self.join.condition) else {
            return Ok(None);
        };
        while let Some((row, count)) = stream::pull(&mut current.found)? {
            let pair = inner.order(row.as_ref(), current.row.as_ref());
            let key = condition.key(inner, row.as_ref(), &mut self.keys[inner], &mut self.scratch);
            let output = match (key, current.key) {
                (KeyOutcome::Null, _) => None,
                (KeyOutcome::Found, KeyOutcome::Found) if self.keys[0] != self.keys[1] => None,
                (KeyOutcome::Found, KeyOutcome::Found) => {
                    condition.pair(pair, &mut self.scratch)?
                }
                _ => condition.check_failed(pair, &mut self.scratch).map(|()| None)?,
            };
            let Some(output) = output else { continue };
            current.matched = true;
            match (condition.filters_left(), inner) {
                (false, _) => return Ok(Some((output, multiply_counts(current.count, count)?))),
                (true, Side::Left) => return Ok(Some((row, count))),
                (true, Side::Right) => break,
            }
        }
        Ok(None)
    }
}
