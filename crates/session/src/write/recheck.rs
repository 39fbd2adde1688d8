//! `READ COMMITTED` for a row that another transaction has changed since an `UPDATE` or `DELETE` began.
//!
//! As in PostgreSQL, the statement's condition and new values are computed again for that row alone,
//! beside all other rows as the statement found them.

use std::cell::Cell;

use freshet_bind::WriteKind;
use freshet_plan::logical::Relation;
use freshet_repr::{Result, Row};
use freshet_table::locks::Isolation;

use super::Inputs;
use crate::transaction::Transaction;

/// With a join or a subquery, each row may cost as much as the statement. After so many it starts again.
const MAX_COSTLY_ROWS: usize = 16;

pub struct Rechecker {
    source: Relation,
    before: Transaction,
    rows: Cell<usize>,
}

/// The binder puts the table that is written to the left of all others.
fn target(relation: &mut Relation) -> &mut Relation {
    let inputs = relation.children().len();
    let place = match relation {
        _ if inputs == 0 => return relation,
        Relation::Let { .. } | Relation::LetRec { .. } => inputs - 1,
        _ => 0,
    };
    target(relation.children_mut().swap_remove(place))
}

impl Rechecker {
    /// `None` where the statement starts again instead.
    pub fn for_write(
        kind: WriteKind,
        source: &Relation,
        before: &Transaction,
    ) -> Option<Rechecker> {
        let is_rechecked = matches!(kind, WriteKind::Update | WriteKind::Delete)
            && before.isolation() == Isolation::ReadCommitted;
        is_rechecked.then(|| Rechecker {
            source: source.clone(),
            before: before.reading_copy(),
            rows: Cell::new(0),
        })
    }

    pub(super) fn run(&self, newest: Row, inputs: &Inputs<'_>) -> Result<Option<Row>> {
        let is_costly = self.source.any(&mut |node| node.children().len() > 1);
        if self.rows.replace(self.rows.get() + 1) >= MAX_COSTLY_ROWS && is_costly {
            return Err(self.before.locker().restart("concurrent update"));
        }
        let mut source = self.source.clone();
        let target = target(&mut source);
        *target = Relation::Constant { rows: vec![newest], arity: target.arity() };
        let first = inputs.read(&self.before, source, None)?.next().transpose()?;
        Ok(first.map(|(row, _)| row))
    }
}
