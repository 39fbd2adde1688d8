//! What reads the clock. Nothing else that depends on the session or on chance can be maintained.

mod defer;

use std::collections::HashMap;

use freshet_expr::{Mfp, Scalar, Volatility};
use freshet_repr::{Result, TimeZone, error};

use self::defer::{Deferred, Deferrer};
use crate::Environment;
use crate::logical::Relation;
use crate::physical::Plan;
use crate::predicate::{permuted, reads_only};

/// Refuses every call but `now()` whose result does not follow from its arguments.
pub fn check_calls(relation: &Relation) -> Result<()> {
    let mut refused = None;
    relation.visit_functions(&mut |function| {
        if !function.is_now() && !function.volatility().is_maintainable() {
            refused.get_or_insert((
                function.shown_name().to_owned(),
                function.volatility(),
                function.user_routine().is_some(),
            ));
        }
    });
    let Some((name, volatility, is_users)) = refused else { return Ok(()) };
    if is_users {
        return Err(error!(FEATURE_NOT_SUPPORTED, "cannot maintain a query that calls {name}")
            .with_detail(format!("{name} is not IMMUTABLE, and cannot be inlined."))
            .with_hint("Declare it IMMUTABLE if it is. Else write it in SQL as one query, without SECURITY DEFINER or SET."));
    }
    let cause = if volatility == Volatility::Volatile {
        "changes from call to call"
    } else {
        "depends on the session"
    };
    Err(error!(FEATURE_NOT_SUPPORTED, "cannot maintain a query that calls {name}")
        .with_detail(format!("The result of {name} {cause}."))
        .with_hint("Call it in the query that reads the view, or store its result in a table."))
}

/// Leaves the clock only in maps, filters and the conditions of joins, where all results step. Returns
/// the columns that flow, as [`crate::physical::PinnedPlan::on_read`] has them.
pub fn defer_flowing_columns(
    relation: &mut Relation,
    environment: &dyn Environment,
    time_zone: &TimeZone,
) -> Result<Vec<(usize, Scalar)>> {
    let has_flowing = |id| environment.view_plan(id).is_some_and(|plan| !plan.on_read.is_empty());
    let reads_clock = relation.any(&mut |node| node.any_scalar(Scalar::reads_clock));
    if !reads_clock && !relation.collections().into_iter().any(has_flowing) {
        return Ok(Vec::new());
    }
    let mut deferrer = Deferrer { environment, time_zone, locals: HashMap::new() };
    let Deferred { relation: rows, mut outputs } = deferrer.defer(relation.take())?;
    let mut on_read = Vec::new();
    for (column, output) in
        outputs.iter_mut().enumerate().filter(|it| !it.1.drift().can_be_stored())
    {
        let mut parts = Vec::new();
        take_stored_parts(output, &mut parts);
        on_read.push((column, std::mem::replace(output, Scalar::bundle(parts))));
    }
    *relation = rows.select(outputs);
    Ok(on_read)
}

/// Numbers the columns in the order of their first use, so that the stored form follows from the query.
fn take_stored_parts(value: &mut Scalar, parts: &mut Vec<Scalar>) {
    value.substitute(|column| {
        let known = parts.iter().position(|part| part.as_column() == Some(column));
        parts.extend(known.is_none().then_some(Scalar::Column(column)));
        Scalar::Column(known.unwrap_or(parts.len() - 1))
    });
}

/// Makes each pass that reads the clock an operator of its own.
pub fn separate_passes(root: &mut Plan) {
    root.visit_mut(&mut |plan| {
        let (Plan::Mfp { mfp, .. }
        | Plan::Join { then: mfp, .. }
        | Plan::RangeJoin { then: mfp, .. }) = plan
        else {
            return;
        };
        if mfp.reads_clock() {
            let timed;
            (*mfp, timed) = split(mfp.clone());
            let input = match std::mem::replace(plan, Plan::Union(Vec::new())) {
                Plan::Mfp { input, mfp } if mfp.is_identity() => input,
                before => Box::new(before),
            };
            *plan = Plan::Clocked { input, mfp: timed };
        }
    });
}

/// What can be done once for each row, so that fewer and narrower rows wait for their time, and the rest.
fn split(mut mfp: Mfp) -> (Mfp, Mfp) {
    let arity = mfp.input_arity;
    let is_early = |(_, term): &mut (usize, Scalar)| {
        !term.reads_clock() && !term.can_fail() && reads_only(term, |column| column < arity)
    };
    let early = Vec::from_iter(mfp.filters.extract_if(.., is_early).map(|(_, term)| term));
    let read = mfp.demand();
    let place = |column| match column < arity {
        true => read.partition_point(|it| *it < column),
        false => column - arity + read.len(),
    };
    let moved = |scalar: &Scalar| permuted(scalar.clone(), place);
    let timed =
        Mfp::identity(read.len()).map(mfp.maps.iter().map(moved)).filter(mfp.filters().map(moved));
    let timed = timed.project(mfp.projection.iter().copied().map(place));
    (Mfp::identity(arity).filter(early).project(read), timed)
}
