//! Checking a logical plan.

use super::columns::{ColumnType, Columns};
use super::{Checked, Checker, Scope, require};
use crate::logical::{ApplyKind, JoinKind, Relation};

impl Checker<'_> {
    pub(super) fn closed_relation(&mut self, relation: &Relation) -> Checked<Columns> {
        Scope::closed(|scope| self.relation(relation, scope))
    }

    fn relation(&mut self, relation: &Relation, scope: &mut Scope) -> Checked<Columns> {
        match relation {
            Relation::Values { rows, arity } => {
                rows.iter().try_fold(Columns::unknown(*arity), |all, row| {
                    all.union(&scope.scalars(row, &Columns::default())?)
                })
            }
            Relation::Constant { rows, arity } => {
                Columns::stated(Columns::of_rows(rows.iter())?, *arity, "a constant")
            }
            Relation::Get { collection, arity } => {
                Columns::stated(self.collection(*collection)?, *arity, "a collection")
            }
            Relation::View { collection, definition } => {
                if let Some(Some(known)) = self.views.get(collection) {
                    return Ok(known.clone());
                }
                let columns = self.closed_relation(definition)?;
                self.views.insert(*collection, Some(columns.clone()));
                Ok(columns)
            }
            Relation::Local { id, arity } => {
                Columns::stated(scope.local(*id)?, *arity, "a binding")
            }
            Relation::Let { id, value, body } => {
                let value = self.relation(value, scope)?;
                scope.bind(*id, Some(value))?;
                self.relation(body, scope).inspect(|_| scope.unbind(*id))
            }
            Relation::LetRec { bindings, limit: _, body } => {
                bindings.iter().try_for_each(|(id, _)| scope.bind_recursive(*id))?;
                for (id, value) in bindings {
                    let value = self.relation(value, scope)?;
                    scope.define_recursive(*id, Some(value));
                }
                let body = self.relation(body, scope);
                bindings.iter().for_each(|(id, _)| scope.unbind(*id));
                body
            }
            Relation::RecursiveUnion { id, base, step, distinct: _ } => {
                let base = self.relation(base, scope)?;
                scope.bind(*id, Some(base.clone()))?;
                let step = self.relation(step, scope)?;
                scope.unbind(*id);
                base.union(&step)?.compared()
            }
            Relation::Map { input, scalars } => {
                let input = self.relation(input, scope)?;
                scope.map(input, scalars)
            }
            Relation::Filter { input, predicates } => {
                let input = self.relation(input, scope)?;
                scope.conditions(predicates, &input).map(|_| input)
            }
            Relation::Project { input, columns } => self.relation(input, scope)?.project(columns),
            Relation::FlatMap { input, calls, ordinality } => {
                let input = self.relation(input, scope)?;
                scope.flat_map(input, calls, *ordinality)
            }
            Relation::Join { left, right, kind, on } => {
                let (left, right) = (self.relation(left, scope)?, self.relation(right, scope)?);
                let pair = left.clone().beside(&right);
                scope.conditions(on, &pair)?;
                Ok(match kind {
                    JoinKind::Inner | JoinKind::Left | JoinKind::Full => pair,
                    JoinKind::Semi | JoinKind::Anti => left,
                })
            }
            Relation::Apply { left, right, kind } => {
                let left = self.relation(left, scope)?;
                scope.outer.push(left.clone());
                let right = self.relation(right, scope)?;
                scope.outer.pop();
                Ok(left.beside(&appended_by(*kind, right)?))
            }
            Relation::Reduce { input, key, aggregates } => {
                let input = self.relation(input, scope)?;
                scope.reduce(&input, key, aggregates)
            }
            Relation::Distinct { input } => self.relation(input, scope)?.compared(),
            Relation::Window { input, window } => {
                let input = self.relation(input, scope)?;
                scope.window(input, window)
            }
            Relation::Union { inputs } => {
                let [first, rest @ ..] = &inputs[..] else {
                    return Err("a union has no input".into());
                };
                let first = self.relation(first, scope)?;
                rest.iter().try_fold(first, |all, input| all.union(&self.relation(input, scope)?))
            }
            Relation::Except { left, right } | Relation::Intersect { left, right } => {
                self.relation(left, scope)?.union(&self.relation(right, scope)?)?.compared()
            }
            Relation::TopK { input, group, order_by, slice } => {
                let input = self.relation(input, scope)?;
                scope.top_k(input, group, order_by, slice)
            }
            Relation::Lock { input, marks, group, order_by, slice } => {
                let input = self.relation(input, scope)?;
                scope.scalars(marks.iter().flat_map(|mark| &mark.row), &input)?;
                scope.top_k(input, group, order_by, slice)
            }
            Relation::Sort { input, order_by } => {
                let input = self.relation(input, scope)?;
                input.check_key(order_by.iter().map(|by| by.column)).map(|()| input)
            }
            Relation::Limit { input, slice } => {
                let input = self.relation(input, scope)?;
                scope.top_k(input, &[], &[], slice)
            }
        }
    }
}

fn appended_by(kind: ApplyKind, right: Columns) -> Checked<Columns> {
    match kind {
        ApplyKind::Inner | ApplyKind::Left | ApplyKind::Scalar => Ok(right),
        ApplyKind::Exists => Ok(Columns(vec![ColumnType::BOOL])),
        ApplyKind::Any => {
            require!(right.arity() == 1, "the test of ANY has {} columns", right.arity());
            Ok(Columns(vec![right.read(0)?.unify(ColumnType::BOOL, "the test of ANY")?]))
        }
    }
}
