//! `OFFSET` and `LIMIT`.

use std::rc::Rc;

use freshet_expr::Context;
use freshet_plan::logical::Slice;
use freshet_repr::{Arena, Diff, Result, RowRef};

use crate::node::Node;
use crate::runtime::Runtime;
use crate::stream;

/// What is left of a slice, as rows go by.
#[derive(Clone, Copy)]
pub struct Bounds {
    skip: Diff,
    take: Option<Diff>,
}

impl Bounds {
    /// Evaluates `slice` for the group that `row` belongs to.
    pub fn new(slice: &Slice, row: RowRef<'_>, context: &dyn Context) -> Result<Bounds> {
        let (columns, arena) = (row.iter().collect::<Vec<_>>(), Arena::new());
        let (skip, take) = slice.eval(&columns, &arena, context)?;
        Ok(Bounds { skip, take })
    }

    /// How many leading rows reach to the end of the slice.
    pub fn end(&self) -> Option<i128> {
        self.take.map(|take| i128::from(take) + i128::from(self.skip))
    }

    pub fn is_exhausted(&self) -> bool {
        self.take == Some(0)
    }

    /// Passes `count` copies of a row. Returns how many lie in the slice, and how many beyond it.
    pub fn pass(&mut self, count: Diff) -> (Diff, Diff) {
        let skipped = count.min(self.skip);
        self.skip -= skipped;
        let rest = count - skipped;
        let taken = self.take.map_or(rest, |take| take.min(rest));
        self.take = self.take.map(|take| take - taken);
        (taken, rest - taken)
    }
}

/// The rows that come first. The input is not read beyond them.
pub fn limit(runtime: &Rc<Runtime>, input: Node, slice: Slice) -> Node {
    let (runtime, opened) = (Rc::clone(runtime), input.clone());
    let open = move || {
        let mut bounds = Bounds::new(&slice, RowRef::default(), runtime.context())?;
        if bounds.is_exhausted() {
            return Ok(stream::empty());
        }
        if slice.with_ties {
            // Without an order, all rows tie.
            bounds.take = None;
        }
        let mut rows = opened.open()?;
        Ok(stream::generate(move || {
            while !bounds.is_exhausted()
                && let Some((row, count)) = stream::pull(&mut rows)?
            {
                if let (taken @ 1.., _) = bounds.pass(count) {
                    return Ok(Some((row, taken)));
                }
            }
            Ok(None)
        }))
    };
    Node::new(Rc::new(open), input.arity).reading(&input)
}
