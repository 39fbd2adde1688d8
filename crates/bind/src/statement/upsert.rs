//! `ON CONFLICT`.

use freshet_catalog::{Name, Namespace, Object, Timing, UniqueKey};
use freshet_expr::{Comparison, FixedContext, Scalar, Volatility};
use freshet_repr::{Arena, Datum, Error, Result, Row, Type, bail, error};
use freshet_syntax::tree::{self, Arbiter, Expr};

use super::StatementBinder;
use crate::object::missing_constraint;
use crate::write::per_row::conflict_update;
use crate::write::target::Changed;
use crate::{Assigned, Clause, OnConflict, RowScope};

type Key<'a> = (&'a Object, &'a UniqueKey);

impl<'a> StatementBinder<'a> {
    pub(super) fn on_conflict(
        &mut self,
        target: &Changed<'_>,
        written: &tree::OnConflict,
    ) -> Result<OnConflict> {
        let base = self.context.catalog.get(target.base.id).and_then(|it| it.item.table());
        let base = base.ok_or_else(|| {
            Error::unsupported("ON CONFLICT on a view with an INSTEAD OF trigger")
        })?;
        let keys = self.context.catalog.unique_keys(base.collection);
        let mut keys: Vec<Key<'a>> = keys.map(|(object, key)| (&**object, key)).collect();
        match &written.arbiter {
            None => {}
            Some(Arbiter::Constraint(name)) => {
                let name = &name.value;
                keys.retain(|(object, key)| key.constraint.is_some() && object.name == *name);
                let other = Name(Namespace::Constraint(target.base.id), name.clone());
                if self.binder.names.find(other).is_some() {
                    bail!(
                        WRONG_OBJECT_TYPE,
                        "constraint in ON CONFLICT clause has no associated index"
                    );
                } else if keys.is_empty() {
                    return Err(missing_constraint(&target.base, name));
                }
            }
            Some(Arbiter::Key { parts, predicate }) => {
                self.infer(target, parts, predicate.as_deref(), &mut keys)?
            }
        }
        if let Some((key, _)) = keys.iter().find(|(_, key)| key.timing() != Timing::NotDeferrable) {
            let mut error = error!(
                OBJECT_NOT_IN_PREREQUISITE_STATE,
                "ON CONFLICT does not support deferrable unique constraints/exclusion constraints as arbiters"
            );
            error.schema = self.context.catalog.schema_of(key).map(|schema| schema.name.clone());
            error.table = Some(target.object.name.clone());
            error.constraint = Some(key.name.clone());
            return Err(error);
        }

        if written.update.is_some() && keys.iter().any(|(_, key)| key.is_exclusion()) {
            bail!(
                WRONG_OBJECT_TYPE,
                "ON CONFLICT DO UPDATE not supported with exclusion constraints"
            );
        }
        let update =
            written.update.as_ref().map(|it| conflict_update(&mut self.binder, target, it));
        let (update, has_target) = (update.transpose()?, written.arbiter.is_some());
        Ok(OnConflict {
            arbiters: keys.iter().map(|(key, _)| key.id).collect(),
            has_target,
            update,
        })
    }

    /// Keeps the keys that have just these parts, and apply wherever `predicate` holds.
    fn infer(
        &mut self,
        target: &Changed<'_>,
        parts: &[Expr],
        predicate: Option<&Expr>,
        keys: &mut Vec<Key<'a>>,
    ) -> Result<()> {
        let scope = RowScope { name: target.name(), ..RowScope::of(target.object) };
        let mut bind = |expr, clause, assigned| {
            let (mut scalar, _) = self.binder.standalone(expr, clause, Some(&scope), assigned)?;
            scalar.permute(|column| target.places[column].unwrap_or(usize::MAX));
            Ok::<_, Error>(scalar)
        };
        let parts = parts.iter().map(|part| bind(part, Clause::Index, Assigned::Resolved));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let given = predicate.map(|it| bind(it, Clause::IndexPredicate, Assigned::Condition));
        let given = with_sets(Scalar::conjunction(given.transpose()?));
        keys.retain(|(_, key)| {
            let UniqueKey { key, form, .. } = key;

            form.parts.iter().all(|part| part.excludes.is_none())
                && key.iter().all(|part| parts.contains(part))
                && parts.iter().all(|part| key.contains(part))
                && form.predicate.clone().is_none_or(|needed| implies(&given, &with_sets(needed)))
        });
        if keys.is_empty() {
            bail!(
                INVALID_COLUMN_REFERENCE,
                "there is no unique or exclusion constraint matching the ON CONFLICT specification"
            );
        }
        Ok(())
    }
}

/// Gives one form to `IN` and `= ANY` of the same constants, in whatever order.
fn with_sets(mut predicate: Scalar) -> Scalar {
    predicate.visit_mut(&mut |node| {
        if let Scalar::InSet(_, ty, _) = node {
            *ty = Type::Unknown;
        } else if let Scalar::Call(function, arguments) = node
            && let ([Scalar::Compare(comparison, left, right)], [needle, array]) =
                (function.lambdas(), &arguments[..])
            && (left.as_column(), right.as_column(), array.support().len()) == (Some(0), Some(1), 0)
            && array.volatility() == Volatility::Immutable
            && let Ok(Datum::Array(items)) =
                array.eval(&[], &Arena::new(), &FixedContext::default())
        {
            let values = items.elements().map(|item| Row::pack([item])).collect();
            let set = Scalar::in_set(needle.clone(), Type::Unknown, values);
            match (function.name(), comparison) {
                ("any", Comparison::Eq) => *node = set,
                ("all", Comparison::NotEq) => *node = !set,
                _ => {}
            }
        }
    });
    predicate
}

/// Whether `needed` plainly holds wherever `given` does.
fn implies(given: &Scalar, needed: &Scalar) -> bool {
    match (given, needed) {
        _ if given == needed => true,
        (_, Scalar::And(terms)) => terms.iter().all(|term| implies(given, term)),
        (Scalar::Or(terms), _) => terms.iter().all(|term| implies(term, needed)),
        (_, Scalar::Or(terms)) if terms.iter().any(|term| implies(given, term)) => true,
        (Scalar::And(terms), _) => terms.iter().any(|term| implies(term, needed)),
        (Scalar::Compare(Comparison::Eq, value, truth), _) if **truth == Scalar::boolean(true) => {
            implies(value, needed)
        }
        (_, Scalar::Compare(Comparison::Eq, value, truth)) if **truth == Scalar::boolean(true) => {
            implies(given, value)
        }
        (Scalar::Compare(_, left, right), Scalar::Not(test))
            if let Scalar::IsNull(value) = &**test =>
        {
            value == left || value == right
        }
        _ => false,
    }
}
