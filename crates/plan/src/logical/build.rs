//! Builders. Each leaves out a node that would do nothing.

use std::cell::Cell;

use freshet_expr::{Aggregate, Scalar};
use freshet_repr::{Row, Type};

use super::{ApplyKind, JoinKind, LocalId, Relation};

pub(crate) fn nulls(count: usize) -> impl Iterator<Item = Scalar> {
    std::iter::repeat_n(Scalar::null(Type::Unknown), count)
}

/// Hands out the ids that a renumbered plan does not use yet.
pub(crate) struct LocalIds(Cell<u32>);

impl LocalIds {
    pub fn after_renumbering(relation: &mut Relation) -> LocalIds {
        let mut next = 0;
        relation.renumber_locals(&mut next);
        LocalIds(Cell::new(next))
    }

    pub fn fresh(&self) -> LocalId {
        LocalId(self.0.replace(self.0.get() + 1))
    }
}

impl Relation {
    /// One row of no columns: the input of a `SELECT` without `FROM`.
    pub fn unit() -> Relation {
        Relation::Constant { rows: vec![Row::default()], arity: 0 }
    }

    pub fn empty(arity: usize) -> Relation {
        Relation::Constant { rows: Vec::new(), arity }
    }

    pub fn is_unit(&self) -> bool {
        matches!(self, Relation::Constant { rows, arity: 0 } if rows.len() == 1)
    }

    /// Whether this is the constant without rows.
    pub fn is_empty(&self) -> bool {
        matches!(self, Relation::Constant { rows, .. } if rows.is_empty())
    }

    /// Moves the relation out, leaving a placeholder that does not allocate.
    pub fn take(&mut self) -> Relation {
        std::mem::replace(self, Relation::empty(0))
    }

    pub fn map(mut self, more: impl IntoIterator<Item = Scalar>) -> Relation {
        if let Relation::Map { scalars, .. } = &mut self {
            scalars.extend(more);
            return self;
        }
        let scalars: Vec<Scalar> = more.into_iter().collect();
        if scalars.is_empty() { self } else { Relation::Map { input: Box::new(self), scalars } }
    }

    pub fn filter(self, predicates: impl IntoIterator<Item = Scalar>) -> Relation {
        let predicates: Vec<Scalar> = predicates.into_iter().collect();
        if predicates.is_empty() {
            return self;
        }
        Relation::Filter { input: Box::new(self), predicates }
    }

    pub fn project(self, columns: impl IntoIterator<Item = usize>) -> Relation {
        let (input, columns): (Relation, Vec<usize>) = match self {
            Relation::Project { input, columns: inner } => {
                (*input, columns.into_iter().map(|column| inner[column]).collect())
            }
            input => (input, columns.into_iter().collect()),
        };
        if columns.iter().copied().eq(0..columns.len()) && columns.len() == input.arity() {
            return input;
        }
        Relation::Project { input: Box::new(input), columns }
    }

    /// Exactly these expressions, which read the input only: a `Map` and a `Project`.
    pub fn select(self, scalars: impl IntoIterator<Item = Scalar>) -> Relation {
        let arity = self.arity();
        let mut computed = Vec::new();
        let place = |scalar| match scalar {
            Scalar::Column(column) => column,
            scalar => {
                computed.push(scalar);
                arity + computed.len() - 1
            }
        };
        let columns: Vec<usize> = scalars.into_iter().map(place).collect();
        self.map(computed).project(columns)
    }

    pub fn join(self, right: Relation, kind: JoinKind, on: Vec<Scalar>) -> Relation {
        match kind {
            JoinKind::Inner if self.is_unit() => right.filter(on),
            JoinKind::Inner if right.is_unit() => self.filter(on),
            _ => Relation::Join { left: Box::new(self), right: Box::new(right), kind, on },
        }
    }

    pub fn apply(self, right: Relation, kind: ApplyKind) -> Relation {
        Relation::Apply { left: Box::new(self), right: Box::new(right), kind }
    }

    pub fn reduce(self, key: Vec<Scalar>, aggregates: Vec<Aggregate>) -> Relation {
        Relation::Reduce { input: Box::new(self), key, aggregates }
    }

    pub fn distinct(self) -> Relation {
        match self {
            Relation::Distinct { .. } => self,
            input => Relation::Distinct { input: Box::new(input) },
        }
    }

    /// `UNION ALL`. A chain of them stays one node.
    pub fn union(self, other: Relation) -> Relation {
        let mut inputs = match self {
            Relation::Union { inputs } => inputs,
            first => vec![first],
        };
        inputs.push(other);
        Relation::Union { inputs }
    }

    /// Appends `count` NULLs.
    pub(crate) fn pad(self, count: usize) -> Relation {
        self.map(nulls(count))
    }

    /// `body`, in which `id` stands for this relation.
    pub fn let_in(self, id: LocalId, body: Relation) -> Relation {
        Relation::Let { id, value: Box::new(self), body: Box::new(body) }
    }
}
