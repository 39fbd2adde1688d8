//! Joining inputs that are sorted by their key. One is held a few keys at a time, and the rows of the
//! other with those keys stream past.

use std::cell::RefCell;
use std::rc::Rc;

use freshet_repr::{Diff, Result, Row, key};

use super::condition::{Condition, Side};
use super::probe;
use super::table::Table;
use crate::overflow::Overflow;
use crate::scratch::Scratch;
use crate::store::RowStore;
use crate::{Rows, stream};

/// A table ends with the key that takes it past this size.
const TABLE_BYTES: usize = 32 << 10;

/// An input, with its next row in view.
struct Ranked {
    condition: Rc<Condition>,
    side: Side,
    /// It is sorted by this many parts of the key.
    parts: usize,
    rows: Rows,
    next: Option<(Row, Diff)>,
    /// The bytes of the next row's key. `None` if a NULL keeps it from matching, wherever it stands.
    rank: Option<Vec<u8>>,
    scratch: Scratch,
}

impl Ranked {
    fn advance(&mut self) -> Result<Option<(Row, Diff)>> {
        let taken = std::mem::replace(&mut self.next, stream::pull(&mut self.rows)?);
        if let Some((row, _)) = &self.next {
            let mut rank = self.rank.take().unwrap_or_default();
            rank.clear();
            let push = &mut |value: freshet_repr::Datum<'_>| key::push(&mut rank, value);
            let matches =
                self.condition.visit_key((self.side, self.parts), row, &mut self.scratch, push)?;
            self.rank = matches.then_some(rank);
        }
        Ok(taken)
    }
}

/// The `held` side comes first in `inputs`. Both are sorted by the first `parts` of the key.
pub fn join(
    condition: &Rc<Condition>,
    held: Side,
    inputs: [Rows; 2],
    parts: usize,
) -> Result<Rows> {
    let ranked = |side, rows| {
        let (condition, scratch) = (Rc::clone(condition), Scratch::default());
        let mut ranked = Ranked { condition, side, parts, rows, next: None, rank: None, scratch };
        ranked.advance().map(|_| ranked)
    };
    let [own, other] = inputs;
    let (mut own, other) =
        (ranked(held, own)?, Rc::new(RefCell::new(ranked(held.other(), other)?)));
    let (condition, mut has_ended) = (Rc::clone(condition), false);
    let mut next_table = move || -> Result<Option<Rows>> {
        if has_ended {
            return Ok(None);
        }
        let (mut rows, mut last) = (RowStore::new(&condition.runtime), None);
        while own.next.is_some()
            && (rows.bytes() < TABLE_BYTES || (own.rank.is_some() && own.rank == last))
        {
            if own.rank.is_some() {
                last.clone_from(&own.rank);
            }
            own.advance()?.map_or(Ok(()), |(row, count)| rows.push(row.as_ref(), count))?;
        }
        has_ended = own.next.is_none();
        let takes_rest = has_ended && condition.keeps_unmatched(held.other());
        let other = Rc::clone(&other);
        let streamed = stream::generate(move || {
            let mut other = other.borrow_mut();
            if other.next.is_some() && (takes_rest || other.rank <= last) {
                other.advance()
            } else {
                Ok(None)
            }
        });
        Ok(Some(probe::start(Rc::new(Table::new(&condition, held, rows)?), streamed)))
    };
    Ok(stream::concat(std::iter::from_fn(move || next_table().transpose())))
}

/// Sorts both inputs on disk first. The left one comes first.
pub fn sort_and_join(condition: &Rc<Condition>, inputs: [Rows; 2]) -> Result<Rows> {
    let (parts, mut sorted) = (condition.keys(Side::Left).len(), Vec::new());
    for (side, mut rows) in [Side::Left, Side::Right].into_iter().zip(inputs) {
        let (mut overflow, mut scratch, mut key) =
            (Overflow::new(&condition.runtime), Scratch::default(), Row::default());
        while let Some((row, count)) = stream::pull(&mut rows)? {
            key.clear();
            let matches =
                condition.visit_key((side, parts), &row, &mut scratch, &mut |it| key.push(it))?;
            if matches || condition.keeps_unmatched(side) {
                overflow.push(key.iter(), row.as_ref(), count)?;
            }
        }
        sorted.push((overflow.bytes, side, overflow.into_rows()?));
    }
    sorted.sort_by_key(|(bytes, ..)| *bytes);
    let [(_, held, own), (.., other)] =
        <[_; 2]>::try_from(sorted).ok().expect("a join has two sides");
    join(condition, held, [own, other], parts)
}
