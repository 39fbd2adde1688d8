//! Building streams of counted rows.

use std::rc::Rc;

use freshet_repr::{Diff, Error, Result, Row};

use crate::Rows;
use crate::runtime::Runtime;

/// The next row of a stream, or `None` at its end.
pub type Pulled = Result<Option<(Row, Diff)>>;

pub fn pull(rows: &mut Rows) -> Pulled {
    rows.next().transpose()
}

pub fn empty() -> Rows {
    Box::new(std::iter::empty())
}

/// The rows that `next` gives. At the end or at an error it is dropped, with all that it holds.
pub fn generate(next: impl FnMut() -> Pulled + 'static) -> Rows {
    let mut next = Some(next);
    Box::new(std::iter::from_fn(move || {
        let item = next.as_mut()?().transpose();
        if !matches!(item, Some(Ok(_))) {
            next = None;
        }
        item
    }))
}

/// What `map` makes of each row, where it makes anything.
pub fn filter_map(
    mut rows: Rows,
    mut map: impl FnMut(Row) -> Result<Option<Row>> + 'static,
) -> Rows {
    generate(move || {
        while let Some((row, count)) = pull(&mut rows)? {
            if let Some(row) = map(row)? {
                return Ok(Some((row, count)));
            }
        }
        Ok(None)
    })
}

/// The rows of each stream in turn. A stream is asked for only when the one before has ended.
pub fn concat(mut streams: impl Iterator<Item = Result<Rows>> + 'static) -> Rows {
    let mut current = empty();
    generate(move || {
        loop {
            if let Some(row) = pull(&mut current)? {
                return Ok(Some(row));
            }
            let Some(next) = streams.next() else { return Ok(None) };
            current = next?;
        }
    })
}

/// What `row` gives for each index of the range, where it gives anything.
pub fn indexed(
    runtime: &Rc<Runtime>,
    mut indexes: std::ops::Range<usize>,
    mut row: impl FnMut(usize) -> Pulled + 'static,
) -> Rows {
    let runtime = Rc::clone(runtime);
    generate(move || {
        for index in indexes.by_ref() {
            runtime.tick()?;
            if let Some(row) = row(index)? {
                return Ok(Some(row));
            }
        }
        Ok(None)
    })
}

/// The same rows, with each copy on its own.
pub fn one_by_one(runtime: &Rc<Runtime>, mut rows: Rows) -> Rows {
    let runtime = Rc::clone(runtime);
    let mut current = (Row::default(), 0);
    generate(move || {
        if current.1 == 0 {
            let Some(next) = pull(&mut rows)? else { return Ok(None) };
            current = next;
        }
        runtime.tick()?;
        current.1 -= 1;
        Ok(Some((current.0.clone(), 1)))
    })
}

pub fn add_counts(left: Diff, right: Diff) -> Result<Diff> {
    left.checked_add(right).ok_or_else(Error::too_many_copies)
}

pub fn multiply_counts(left: Diff, right: Diff) -> Result<Diff> {
    left.checked_mul(right).ok_or_else(Error::too_many_copies)
}
