//! Lifts any subquery, by running it for the *domain*: the distinct values that the left rows have
//! in the columns that it reads. Every relation inside gets the domain's columns in front of its
//! own, and every operator works on each domain row apart.

use std::collections::{BTreeSet, HashMap, HashSet};

use freshet_expr::{Comparison, Scalar};

use super::gate::Gate;
use super::{Decorrelator, Lifted, or_empty_result, outer, reads_left, rebase};
use crate::logical::{JoinKind, LocalId, Relation};
use crate::order::limit_as_top_k;
use crate::predicate::{columns, permuted, visit_spelled};

pub fn lift(owner: &mut Decorrelator<'_>, left: Relation, right: Relation, gate: Gate) -> Lifted {
    let (mut read, mut spelled) = (BTreeSet::new(), BTreeSet::new());
    let add = |found: &mut BTreeSet<usize>, scalar: &Scalar| {
        if let Scalar::Outer { level: 0, column } = scalar {
            found.insert(*column);
        }
    };
    right.visit(&mut |node| {
        node.for_each_scalar(|root| {
            root.visit(&mut |scalar| add(&mut read, scalar));
            visit_spelled(root, &mut |leaf| add(&mut spelled, leaf));
        });
    });
    // Where the subquery can tell 1.0 from 1.00, they are two rows of the domain.
    let key = |column: fn(usize) -> Scalar| {
        let spelling = (!spelled.is_empty())
            .then(|| Scalar::spelling(spelled.iter().copied().map(column).collect()));
        read.iter().copied().map(column).chain(spelling).collect::<Vec<_>>()
    };
    let (values, outer_key) = (left.select(key(Scalar::Column)).distinct(), key(outer));
    let (width, arity) = (outer_key.len(), right.arity());
    let read = read.into_iter().collect();
    let id = owner.ids.fresh();
    let (widened, widened_gates) = Default::default();
    let mut domain = Domain { owner, id, read, width, gate, widened, widened_gates };
    let conditions = outer_key.into_iter().zip(columns(0..width));
    Lifted {
        relation: values.let_in(id, domain.push(right)),
        conditions: conditions
            .map(|(outer, own)| outer.compare(Comparison::NotDistinct, own))
            .collect(),
        outputs: columns(width..width + arity),
    }
}

struct Domain<'a, 'b> {
    owner: &'a mut Decorrelator<'b>,
    id: LocalId,
    /// The left columns that it starts with, in order.
    read: Vec<usize>,
    width: usize,
    gate: Gate,
    /// The bindings that have got the domain's columns.
    widened: HashSet<LocalId>,
    /// The gate of an inner subquery keeps its id for "open for some domain row", so that what
    /// depends on nothing else is still computed once. This is its id for each row apart.
    widened_gates: HashMap<LocalId, LocalId>,
}

impl Domain<'_, '_> {
    fn rows(&self) -> Relation {
        Relation::Local { id: self.id, arity: self.width }
    }

    fn depends(&self, relation: &Relation) -> bool {
        relation.any(&mut |node| match node {
            Relation::Local { id, .. } => self.widened.contains(id),
            _ => node.any_scalar(reads_left),
        })
    }

    fn rebase(&self, scalar: &mut Scalar) {
        rebase(scalar, self.width, |column| self.read.partition_point(|&read| read < column));
    }

    /// That the domain columns at the front equal those from `second` on.
    fn same_row(&self, second: usize) -> impl Iterator<Item = Scalar> + use<> {
        (0..self.width).map(move |at| {
            Scalar::Column(at).compare(Comparison::NotDistinct, Scalar::Column(second + at))
        })
    }

    fn push(&mut self, mut relation: Relation) -> Relation {
        if !self.depends(&relation) {
            return self.rows().join(self.gate.protect(relation), JoinKind::Inner, Vec::new());
        }
        let width = self.width;
        match relation {
            Relation::Local { id, arity } => return Relation::Local { id, arity: width + arity },
            Relation::Limit { input, slice } => return self.push(limit_as_top_k(*input, slice)),
            Relation::Sort { input, .. } => return self.push(*input),
            Relation::Let { id, value, body } if !self.depends(&value) => {
                return self.gate.protect(*value).let_in(id, self.push(*body));
            }
            Relation::Let { id, value, body } if self.owner.gates.contains(&id) => {
                let each = self.owner.ids.fresh();
                self.widened.insert(each);
                self.widened_gates.insert(id, each);
                let value = self.push(*value);
                let body =
                    Gate(id).bind(Relation::Local { id: each, arity: width }, self.push(*body));
                return value.let_in(each, body);
            }
            Relation::LetRec { ref bindings, ref mut body, .. }
                if !bindings.iter().any(|(_, value)| self.depends(value)) =>
            {
                let pushed = self.push(body.take());
                let mut looped = self.gate.protect(relation);
                if let Relation::LetRec { body, .. } = &mut looped {
                    **body = pushed;
                }
                return looped;
            }
            Relation::Let { id, .. } | Relation::RecursiveUnion { id, .. } => {
                self.widened.extend([id])
            }
            Relation::LetRec { ref bindings, .. } => {
                self.widened.extend(bindings.iter().map(|(id, _)| id))
            }
            _ => {}
        }
        relation.for_each_scalar_mut(|scalar| self.rebase(scalar));
        let widen = |columns: &mut Vec<usize>| {
            *columns = (0..width).chain(columns.iter().map(|at| width + at)).collect()
        };
        let (group, order_by) = relation.keys_mut();
        group.into_iter().for_each(widen);
        order_by.iter_mut().for_each(|by| by.column += width);
        if let Relation::Project { columns, .. } = &mut relation {
            widen(columns);
        }
        match relation {
            Relation::Values { rows, .. } => Relation::Union {
                inputs: rows.into_iter().map(|row| self.rows().map(row)).collect(),
            },
            Relation::Join { left, right, kind, on } => self.join(*left, *right, kind, on),
            Relation::Reduce { input, key, aggregates } if key.is_empty() => {
                let results = aggregates.iter().zip(2 * width..);
                let results = results
                    .map(|(call, at)| or_empty_result(at, call, self.owner.optimizer.context));
                let outputs: Vec<Scalar> = columns(0..width).into_iter().chain(results).collect();
                let groups = self.push(*input).reduce(columns(0..width), aggregates);
                self.rows()
                    .join(groups, JoinKind::Left, self.same_row(width).collect())
                    .select(outputs)
            }
            Relation::Reduce { input, key, aggregates } => {
                self.push(*input).reduce([columns(0..width), key].concat(), aggregates)
            }
            _ => relation.map_inputs(|input| self.push(input)),
        }
    }

    /// `on` reads the domain's columns, the left ones and the right ones.
    fn join(
        &mut self,
        left: Relation,
        mut right: Relation,
        kind: JoinKind,
        on: Vec<Scalar>,
    ) -> Relation {
        if let Some(gate) = Gate::consulted_by(&mut right) {
            *gate = self.widened_gates.get(gate).copied().unwrap_or(*gate);
        }
        let (width, left_arity, right_arity) = (self.width, left.arity(), right.arity());
        let moved = |place: &dyn Fn(usize) -> usize| {
            on.iter().map(|term| permuted(term.clone(), place)).collect::<Vec<_>>()
        };
        if kind != JoinKind::Full && !self.depends(&right) {
            return self.push(left).join(self.gate.protect(right), kind, on);
        }
        if kind == JoinKind::Inner && !self.depends(&left) {
            let place = |column| match column {
                _ if column < width => left_arity + column,
                _ if column < width + left_arity => column - width,
                _ => column,
            };
            let joined = self.gate.protect(left).join(self.push(right), kind, moved(&place));
            return joined.project((0..width + left_arity + right_arity).map(place));
        }
        let second = width + left_arity;
        let place = |column| if column < second { column } else { width + column };
        let on = self.same_row(second).chain(moved(&place)).collect();
        let joined = self.push(left).join(self.push(right), kind, on);
        let all = 0..second + right_arity;
        match kind {
            JoinKind::Semi | JoinKind::Anti => joined,
            JoinKind::Inner | JoinKind::Left => joined.project(all.map(place)),
            JoinKind::Full => joined.select(all.map(|column| match column < width {
                true => Scalar::Coalesce(columns([column, second + column])),
                false => Scalar::Column(place(column)),
            })),
        }
    }
}
