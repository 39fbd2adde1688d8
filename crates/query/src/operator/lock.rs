//! `FOR UPDATE` and its kin. Rows are locked as they are pulled, so a limit spares the rest.

use std::rc::Rc;

use freshet_expr::ColumnOrder;
use freshet_plan::logical::{RowMark, Slice};
use freshet_repr::{Arena, Result, Row};

use super::slice::Bounds;
use super::sort::Peers;
use crate::node::Node;
use crate::runtime::Runtime;
use crate::stream;

/// About how many rows `SKIP LOCKED` passes over.
pub const SKIPPED_ROWS: f64 = 8.0;

/// False if the row is skipped.
fn lock_all(runtime: &Runtime, marks: &[RowMark], row: &Row) -> Result<bool> {
    let (arena, columns) = (Arena::new(), Vec::from_iter(row.iter()));
    for mark in marks {
        let mut stored = Row::default();
        for value in &mark.row {
            stored.push(value.eval(&columns, &arena, runtime.context())?);
        }
        if !runtime.source.lock(mark, &stored)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// `input` is sorted by `group` and then by `order_by`.
pub fn new(
    runtime: &Rc<Runtime>,
    input: Node,
    marks: Box<[RowMark]>,
    (group, order_by, slice): (Vec<ColumnOrder>, Vec<ColumnOrder>, Slice),
) -> Node {
    let (runtime, arity, marks) = (Rc::clone(runtime), input.arity, Rc::<[RowMark]>::from(marks));
    let lock = move |mut rows| {
        let (runtime, marks) = (Rc::clone(&runtime), Rc::clone(&marks));
        let (group, order_by, slice) = (group.clone(), order_by.clone(), slice.clone());
        // What is left of the present group's slice, and the peers of its last row once it has ended.
        let (mut members, mut bounds, mut ties) =
            (Peers::new(group.clone()), None::<Bounds>, None::<Peers>);
        Ok(stream::generate(move || {
            loop {
                let has_ended = |it: &Bounds| it.is_exhausted() && ties.is_none();
                if group.is_empty() && bounds.as_ref().is_some_and(has_ended) {
                    return Ok(None);
                }
                let Some((row, count)) = stream::pull(&mut rows)? else { return Ok(None) };
                runtime.tick()?;
                if !members.admits(&row) {
                    (members, bounds, ties) = (Peers::new(group.clone()), None, None);
                    members.admits(&row);
                }
                let bounds = match &mut bounds {
                    Some(bounds) => bounds,
                    none => none.insert(Bounds::new(&slice, row.as_ref(), runtime.context())?),
                };
                ties.take_if(|peers| !peers.admits(&row));
                if (bounds.is_exhausted() && ties.is_none()) || !lock_all(&runtime, &marks, &row)? {
                    continue;
                }
                let (mut taken, beyond) = bounds.pass(count);
                if slice.with_ties && bounds.is_exhausted() {
                    ties.get_or_insert_with(|| Peers::new(order_by.clone())).admits(&row);
                    taken += beyond;
                }
                if taken > 0 {
                    return Ok(Some((row, taken)));
                }
            }
        }))
    };
    input.then(arity, lock).volatile_if(true)
}
