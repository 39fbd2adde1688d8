//! The savepoints of a transaction block.
//!
//! A whole copy of the transaction's state keeps alive each node of its maps that a later write
//! replaces, which is some kilobytes for one row. So only the newest savepoints are whole, and each
//! older one is what undoes the changes up to the next.

use freshet_table::{WriteSet, WriteSetUndo};
use std::rc::Rc;

use super::Savepoint;

/// At twice this many whole savepoints, the older half is folded. So savepoints that come and go
/// at the top do not fold and unfold the same one over and over.
const WHOLE: usize = 16;

/// Oldest first.
#[derive(Default)]
pub struct Savepoints {
    folded: Vec<Undo>,
    /// Empty only if `folded` is.
    whole: Vec<Savepoint>,
}

struct Undo {
    writes: WriteSetUndo,
    /// Set if more than its writes differs. It has none of its own.
    rest: Option<Box<Savepoint>>,
}

impl Savepoints {
    pub fn push(&mut self, savepoint: Savepoint) {
        self.whole.push(savepoint);
        if self.whole.len() == 2 * WHOLE {
            let pairs = self.whole.windows(2).take(WHOLE);
            self.folded.extend(pairs.map(|pair| pair[0].undo_from(&pair[1])));
            self.whole.drain(..WHOLE);
        }
    }

    pub fn last(&self) -> Option<&Savepoint> {
        self.whole.last()
    }

    /// Keeps the first `count`.
    pub fn truncate(&mut self, count: usize) {
        if count == 0 {
            *self = Savepoints::default();
        } else if count > self.folded.len() {
            self.whole.truncate(count - self.folded.len());
        } else {
            self.whole.truncate(1);
            self.folded.drain(count - 1..).rev().for_each(|undo| self.whole[0].undo(undo));
        }
    }
}

impl Savepoint {
    fn undo_from(&self, later: &Savepoint) -> Undo {
        let Savepoint { catalog, operations, writes, replacements, redefined, purges, .. } = self;
        // The lists only grow, and the indexes follow from the catalog.
        let is_rest_same = catalog.is_same(&later.catalog)
            && operations.len() == later.operations.len()
            && replacements.len() == later.replacements.len()
            && purges.len() == later.purges.len()
            && self.agenda.as_ref().map(Rc::as_ptr) == later.agenda.as_ref().map(Rc::as_ptr)
            && *redefined == later.redefined;
        let rest = || Box::new(Savepoint { writes: WriteSet::default(), ..self.clone() });
        Undo { writes: writes.undo_from(&later.writes), rest: (!is_rest_same).then(rest) }
    }

    fn undo(&mut self, Undo { writes, rest }: Undo) {
        self.writes.undo(writes);
        if let Some(rest) = rest {
            *self = Savepoint { writes: std::mem::take(&mut self.writes), ..*rest };
        }
    }
}
