//! Keeps a part of a subquery that reads no outer column from failing while there is no outer row.

use freshet_expr::Scalar;

use crate::logical::{JoinKind, LocalId, Relation};
use crate::predicate::{is_volatile, reads_only};

/// Names a relation that has one row if the left input has any, and none otherwise.
#[derive(Clone, Copy)]
pub struct Gate(pub LocalId);

impl Gate {
    /// The gate that the right input of a join consults, if that is all it does.
    pub fn consulted_by(right: &mut Relation) -> Option<&mut LocalId> {
        match right {
            Relation::Local { id, arity: 0 } => Some(id),
            Relation::Join { left, right, kind: JoinKind::Anti, .. } if left.is_unit() => {
                Gate::consulted_by(right)
            }
            _ => None,
        }
    }

    /// Defines the gate for `body`.
    pub fn bind(self, left: Relation, body: Relation) -> Relation {
        left.project([]).distinct().let_in(self.0, body)
    }

    /// The same rows while there is an outer row. While there is none, any rows, but no error.
    pub fn protect(self, mut relation: Relation) -> Relation {
        relation = relation.map_inputs(|input| self.protect(input));
        if !relation.node_can_fail() {
            return relation;
        }
        match (row_failures(&relation), relation) {
            (Some(fails), relation) => relation.map_inputs(|input| self.hold_back(input, &fails)),
            (None, Relation::Values { rows, .. }) => {
                let inputs = rows.into_iter().map(|row| self.close(Relation::unit()).map(row));
                Relation::Union { inputs: inputs.collect() }
            }
            (None, relation) => relation.map_inputs(|input| self.close(input)),
        }
    }

    /// Has no rows while there is no outer row.
    fn close(self, relation: Relation) -> Relation {
        relation.join(self.rows(), JoinKind::Semi, Vec::new())
    }

    /// Lacks the rows on which `scalar` fails while there is no outer row.
    pub fn protect_from(self, relation: Relation, scalar: &Scalar) -> Relation {
        self.hold_back(relation, &fails(scalar))
    }

    /// Cheaper than `close`, since a dataflow need not keep the other rows, nor redo their work
    /// when the first outer row comes.
    fn hold_back(self, relation: Relation, which: &Scalar) -> Relation {
        let no_outer_row = Relation::unit().join(self.rows(), JoinKind::Anti, Vec::new());
        relation.join(no_outer_row, JoinKind::Anti, vec![which.clone()])
    }

    fn rows(self) -> Relation {
        Relation::Local { id: self.0, arity: 0 }
    }
}

/// True where `scalar` fails, and false elsewhere.
fn fails(scalar: &Scalar) -> Scalar {
    let branches = vec![(scalar.clone().is_null(), Scalar::boolean(false))];
    Scalar::Guard(Box::new(Scalar::Case { branches, otherwise: Box::new(Scalar::boolean(false)) }))
}

/// A test for the input rows on which the operator fails, if each row can be judged alone.
fn row_failures(relation: &Relation) -> Option<Scalar> {
    let (Relation::Map { input, .. }
    | Relation::Filter { input, .. }
    | Relation::Reduce { input, .. }) = relation
    else {
        return None;
    };
    let (arity, mut tests, mut is_exact) = (input.arity(), Vec::new(), !relation.fails_otherwise());
    relation.for_each_scalar(|scalar| {
        if scalar.can_fail() {
            is_exact &= !is_volatile(scalar) && reads_only(scalar, |column| column < arity);
            tests.push(fails(scalar));
        }
    });
    is_exact.then(|| Scalar::disjunction(tests))
}
