//! The savepoints of a transaction block.
//!
//! A whole copy of the transaction's state keeps alive each node of its maps that a later write
//! replaces, which is some kilobytes for one row. So only the newest savepoints are whole, and each
//! older one is what undoes the changes up to the next.

use freshet_repr::ShardId;

use super::Savepoint;
use super::aftermath::DeferredLength;
use super::overlay::{Overlay, OverlayUndo};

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
    tables: Box<[(ShardId, TableUndo)]>,
    rest: RestUndo,
}

enum TableUndo {
    Remove,
    Rows(OverlayUndo),
    Restore(Box<Overlay>),
}

enum RestUndo {
    ForgetChecks(DeferredLength),
    /// Without its tables.
    Restore(Box<Savepoint>),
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
        let Savepoint { catalog, operations, tables, deferred, understudies, redefined, purges } =
            self;
        let changed = tables.iter().filter_map(|(id, overlay)| {
            match later.tables.get(id).and_then(|later| overlay.undo_from(later)) {
                Some(rows) => (!rows.is_empty()).then_some((*id, TableUndo::Rows(rows))),
                None => Some((*id, TableUndo::Restore(Box::new(overlay.clone())))),
            }
        });
        let added = later.tables.keys().filter(|id| !tables.contains_key(id));
        let tables = changed.chain(added.map(|id| (*id, TableUndo::Remove))).collect();

        // The lists only grow.
        let is_rest_same = catalog.is_same(&later.catalog)
            && operations.len() == later.operations.len()
            && understudies.len() == later.understudies.len()
            && purges.len() == later.purges.len()
            && *redefined == later.redefined;
        let rest = match deferred.length_within(&later.deferred).filter(|_| is_rest_same) {
            Some(length) => RestUndo::ForgetChecks(length),
            None => RestUndo::Restore(Box::new(Savepoint {
                tables: Default::default(),
                ..self.clone()
            })),
        };
        Undo { tables, rest }
    }

    fn undo(&mut self, Undo { tables, rest }: Undo) {
        for (id, undo) in tables {
            match undo {
                TableUndo::Remove => drop(self.tables.remove(&id)),
                TableUndo::Rows(rows) => self.tables[&id].undo(rows),
                TableUndo::Restore(overlay) => drop(self.tables.insert(id, *overlay)),
            }
        }
        match rest {
            RestUndo::ForgetChecks(length) => self.deferred.truncate(length),
            RestUndo::Restore(rest) => {
                *self = Savepoint { tables: std::mem::take(&mut self.tables), ..*rest }
            }
        }
    }
}
