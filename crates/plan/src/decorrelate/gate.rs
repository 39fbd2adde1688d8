//! Keeps a part of a subquery that reads no outer column from failing while there is no outer row.

use crate::logical::{JoinKind, LocalId, Relation};

/// Stands for a relation that has one row if the left input has any, and none otherwise.
pub struct Gate(LocalId);

impl Gate {
    pub fn new(id: LocalId) -> Gate {
        Gate(id)
    }

    /// Defines the gate for `body`.
    pub fn bind(self, left: Relation, body: Relation) -> Relation {
        if body.reads_local(self.0) {
            left.project([]).distinct().let_in(self.0, body)
        } else {
            body
        }
    }

    /// The same rows while there is an outer row. While there is none, any rows, but no error.
    pub fn protect(&self, mut relation: Relation) -> Relation {
        self.cover(&mut relation);
        relation
    }

    /// As `protect`, but without rows while there is no outer row.
    pub fn close(&self, mut relation: Relation) -> Relation {
        if self.cover(&mut relation) { relation } else { self.behind(relation) }
    }

    fn behind(&self, relation: Relation) -> Relation {
        relation.join(Relation::Local { id: self.0, arity: 0 }, JoinKind::Semi, Vec::new())
    }

    /// Closes the inputs of what can fail. Returns whether that closes `relation` too.
    fn cover(&self, relation: &mut Relation) -> bool {
        let can_fail = relation.node_can_fail();
        if let Relation::Values { rows, .. } = relation
            && can_fail
        {
            let rows = std::mem::take(rows).into_iter();
            let inputs = rows.map(|row| self.behind(Relation::unit()).map(row)).collect();
            *relation = Relation::Union { inputs };
            return true;
        }
        let mut closed = Vec::new();
        for input in relation.inputs_mut() {
            let is_closed = self.cover(input);
            if can_fail && !is_closed {
                *input = self.behind(input.take());
            }
            closed.push(can_fail || is_closed);
        }
        match relation {
            Relation::Reduce { key, .. } if key.is_empty() => false,
            Relation::Let { .. } => closed[1],
            Relation::Join { kind: JoinKind::Inner, .. } => closed.contains(&true),
            _ => !closed.is_empty() && !closed.contains(&false),
        }
    }
}
