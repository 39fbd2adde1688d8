//! Saying where the error of a materialized view comes from. Dataflows carry only the error, so a read
//! that meets one looks for a row that gives it.

use std::rc::Rc;
use std::time::{Duration, Instant};

use freshet_catalog::{Object, Privileges};
use freshet_coordinator::Culprit;
use freshet_expr::{Context, Scalar};
use freshet_plan::Suspect;
use freshet_repr::{Arena, CollectionId, Datum, Error, Result, Row, codec};

use super::read::Reader;

/// After this long, the error goes without its expression and row.
const PATIENCE: Duration = Duration::from_secs(1);
/// The finding of a search that takes longer is kept, for this many times as long as it took.
const QUICK: Duration = Duration::from_millis(10);
const REST: u32 = 20;

/// The part of `scalar` that raises the error.
fn innermost<'a>(scalar: &'a Scalar, raises: &dyn Fn(&'a Scalar) -> bool) -> &'a Scalar {
    let mut inner = None;
    scalar.for_each_child(|child| inner = inner.or(raises(child).then_some(child)));
    inner.map_or(scalar, |inner| innermost(inner, raises))
}

impl Reader {
    /// The error that `view` holds as `row`, with what the session may know of its cause.
    pub(super) fn traced(&self, view: CollectionId, row: &Row) -> Error {
        let mut error = Error::from_row(row.as_ref());
        let subject =
            self.session_context.subject.as_ref().zip(self.private.catalog.owner_of(view));
        if let Some((_, view)) =
            subject.filter(|(subject, view)| subject.authority().is_restricted(view))
        {
            // Its message may quote a row that a policy hides.
            error = Error::new(
                error.state,
                format!("materialized view \"{}\" has an error", view.name),
            );
            return error.with_hint("Its owner can read the cause.");
        }
        // A search that meets an error must not start another.
        match (!self.is_evaluating).then(|| self.describe_cause(view, row)).flatten() {
            Some(context) => error.with_context(context),
            None => error,
        }
    }

    fn describe_cause(&self, view: CollectionId, error: &Row) -> Option<String> {
        let (catalog, authority) =
            (&self.private.catalog, self.session_context.subject.as_ref()?.authority());
        let origin = self
            .snapshot
            .collection(view)?
            .origin_of(error, self.time, &self.session_context.interrupt)
            .ok()?;
        let has_shard =
            |object: &Object| object.item.durable().is_some_and(|it| it.shard == origin.shard.id);
        let object = catalog
            .with_dependencies(&[catalog.owner_of(view)?.id])
            .into_iter()
            .find(|it| has_shard(it))?;
        let is_readable =
            |it: &Object| authority.may(Privileges::SELECT, it) && !authority.is_restricted(it);
        if !is_readable(object) {
            return None;
        }
        let is_committed = self.private.writes.is_empty() && self.holds.is_none();
        let culprit = origin.recent_culprit(error).filter(|_| is_committed).or_else(|| {
            let start = Instant::now();
            let culprit =
                self.find_culprit(object.item.relation()?.0, error, start + PATIENCE).ok()?;
            if is_committed && start.elapsed() > QUICK {
                origin.keep_culprit(error, &culprit, start.elapsed() * REST);
            }
            Some(culprit)
        });
        let Culprit { expression, keys } = culprit.unwrap_or_default();
        let mut parts = vec![format!("materialized view \"{}\"", object.name)];
        parts.extend(expression.map(|expression| format!("expression {expression}")));
        for (table, key) in keys {
            let table = catalog.owner_of(table).filter(|table| is_readable(table));
            parts.extend(table.map(|table| format!("row {key} of \"{}\"", table.name)));
        }
        Some(parts.join(", "))
    }

    fn find_culprit(&self, view: CollectionId, error: &Row, deadline: Instant) -> Result<Culprit> {
        let reader = self.without_reads().within_definition(view)?;
        let (context, mut arena) = (Rc::clone(&reader.session_context.context), Arena::new());
        let definition = freshet_bind::bind_definition(&self.private.catalog, view)?;
        let suspects = self
            .planning(|environment| freshet_plan::suspects(definition, environment, &*context))?;
        for Suspect { rows, scalar, names, keys } in suspects {
            for (row, _) in reader.execute(reader.optimize(rows)?)?.map_while(Result::ok) {
                if Instant::now() > deadline {
                    return Ok(Culprit::default());
                }
                arena.reset();
                let values = Vec::from_iter(row.iter());
                let raises = |part: &Scalar| {
                    part.eval(&values, &arena, &*context).is_err_and(|it| it.to_row() == *error)
                };
                if raises(&scalar) {
                    let expression =
                        innermost(&scalar, &raises).display(&|column| names[column].clone());
                    let key = |(table, key): (CollectionId, Vec<_>)| {
                        Some((table, self.key_text(table, &key, &values, &*context)?))
                    };
                    return Ok(Culprit {
                        expression: Some(expression),
                        keys: keys.into_iter().filter_map(key).collect(),
                    });
                }
            }
        }
        Ok(Culprit::default())
    }

    /// `None` for a row id.
    fn key_text(
        &self,
        table: CollectionId,
        key: &[(usize, usize)],
        row: &[Datum<'_>],
        context: &dyn Context,
    ) -> Option<String> {
        let (columns, mut names, mut values) =
            (self.object(table).ok()?.item.columns(), Vec::new(), Vec::new());
        for (at, column) in key {
            let (column, mut text) = (columns.get(*column)?, String::new());
            (!row[*at].is_null())
                .then(|| codec::write_text(row[*at], &column.ty, &context, &mut text).ok())??;
            names.push(column.name.as_str());
            values.push(text);
        }
        Some(format!("({})=({})", names.join(", "), values.join(", ")))
    }
}
