//! A standard recursive CTE as a loop of `WITH MUTUALLY RECURSIVE`.

use freshet_expr::{Aggregate, ColumnOrder, Comparison, Scalar};
use freshet_repr::Datum;

use crate::logical::{JoinKind, LocalId, LocalIds, Relation, Slice};

/// `rows` while a binding without columns has a row, or while it has none.
fn when(rows: Relation, kind: JoinKind, id: LocalId) -> Relation {
    rows.join(Relation::Local { id, arity: 0 }, kind, Vec::new())
}

/// `step` reads the rows that were new in the last round as `id`.
pub fn as_rounds(
    id: LocalId,
    base: Relation,
    step: Relation,
    distinct: bool,
    ids: &LocalIds,
) -> Relation {
    let arity = base.arity();
    let local = |id| Relation::Local { id, arity };
    let (bindings, result) = if distributes(&step, id, distinct) {
        // Stepping from all rows finds just what stepping from each round's rows does.
        let all = base.union(step);
        (vec![(id, if distinct { all.distinct() } else { all })], id)
    } else {
        let (total, goes_on, started) = (ids.fresh(), ids.fresh(), ids.fresh());
        let mut new =
            when(base, JoinKind::Anti, started).union(when(step, JoinKind::Semi, goes_on));
        if distinct {
            new =
                Relation::Except { left: Box::new(new.distinct()), right: Box::new(local(total)) };
        }
        // The step runs once even after an empty base, and then until it finds nothing.
        let is_first = when(Relation::unit(), JoinKind::Anti, started);
        let bindings = vec![
            (id, new),
            (total, local(total).union(local(id))),
            (goes_on, local(id).project([]).union(is_first).distinct()),
            (started, Relation::unit()),
        ];
        (bindings, total)
    };
    Relation::LetRec { bindings, limit: None, body: Box::new(local(result)) }
}

/// Lets each recursive CTE under a `LIMIT` end once that has its rows, as it does in a query.
pub fn stop_at_limits(relation: &mut Relation, ids: &LocalIds) {
    if let Relation::Limit { input, slice } = relation
        && let Some(wanted) = rows_wanted(slice)
        && let Some(recursion) = streamed_recursion(input)
    {
        let (new, arity) = (ids.fresh(), recursion.arity());
        let recursion = std::mem::replace(recursion, Relation::Local { id: new, arity });
        *relation = until_found(recursion, (new, input.take()), (wanted, slice.clone()), ids);
    }
    relation.inputs_mut().into_iter().for_each(|input| stop_at_limits(input, ids));
}

fn rows_wanted(Slice { offset, limit, .. }: &Slice) -> Option<i64> {
    let count = |count: &Scalar| match count.as_literal() {
        Some(Datum::Int(count @ 0..)) => Some(count),
        _ => None,
    };
    count(limit.as_ref()?)?.checked_add(offset.as_ref().map_or(Some(0), count)?)
}

/// One whose rows each give rows of `relation`, whatever the others are.
fn streamed_recursion(relation: &mut Relation) -> Option<&mut Relation> {
    match relation {
        Relation::RecursiveUnion { .. } => Some(relation),
        Relation::Map { input, .. }
        | Relation::Filter { input, .. }
        | Relation::Project { input, .. }
        | Relation::FlatMap { input, .. } => streamed_recursion(input),
        Relation::Join { left, right, kind: JoinKind::Inner, .. } => {
            streamed_recursion(left).or_else(|| streamed_recursion(right))
        }
        Relation::Join { left, kind, .. } if *kind != JoinKind::Full => streamed_recursion(left),
        _ => None,
    }
}

/// `results` reads the rows of a round as `new`. Those of earlier rounds come first in the slice.
fn until_found(
    recursion: Relation,
    (new, results): (LocalId, Relation),
    (wanted, slice): (i64, Slice),
    ids: &LocalIds,
) -> Relation {
    let Relation::RecursiveUnion { id, base, step, distinct } = recursion else { return recursion };
    let (arity, width) = (base.arity(), results.arity());
    let [total, ticks, found, goes_on, started] = [(); 5].map(|()| ids.fresh());
    let local = |id, arity| Relation::Local { id, arity };
    let count = |rows: Relation| rows.project([]).reduce(Vec::new(), vec![Aggregate::count_rows()]);
    let mut rows = when(*base, JoinKind::Anti, started).union(when(*step, JoinKind::Semi, goes_on));
    let mut bindings = Vec::new();
    if distinct {
        rows = Relation::Except {
            left: Box::new(rows.distinct()),
            right: Box::new(local(total, arity)),
        };
        bindings.push((total, local(total, arity).union(local(new, arity))));
    }
    bindings.insert(0, (new, rows));
    let has_new = local(new, arity).project([]).distinct();
    let numbered = results.join(count(local(ticks, 0)), JoinKind::Inner, Vec::new());
    let lacks_rows = Scalar::Column(0).compare(Comparison::Lt, Scalar::int8(wanted));
    let lacks_rows = count(local(found, width + 1)).filter([lacks_rows]).project([]);
    // The step runs once even after an empty base.
    let has_work = has_new.clone().union(when(Relation::unit(), JoinKind::Anti, started));
    bindings.extend([
        (ticks, local(ticks, 0).union(has_new)),
        (found, local(found, width + 1).union(numbered)),
        (goes_on, lacks_rows.join(has_work, JoinKind::Semi, Vec::new())),
        (id, when(local(new, arity), JoinKind::Semi, goes_on)),
        (started, Relation::unit()),
    ]);
    let input = Box::new(Relation::LetRec {
        bindings,
        limit: None,
        body: Box::new(local(found, width + 1)),
    });
    let order_by = vec![ColumnOrder { column: width, descending: false, nulls_first: false }];
    Relation::TopK { input, group: Vec::new(), order_by, slice }.project(0..width)
}

/// Whether the step of a union of rows is the union of their steps: as sets, or counting copies.
fn distributes(step: &Relation, id: LocalId, as_sets: bool) -> bool {
    let passes = |input: &Relation| distributes(input, id, as_sets);
    match step {
        Relation::Local { id: read, .. } => *read == id,
        Relation::Map { input, .. }
        | Relation::Filter { input, .. }
        | Relation::Project { input, .. }
        | Relation::FlatMap { input, .. }
        | Relation::Sort { input, .. } => passes(input),
        Relation::Distinct { input } => as_sets && passes(input),
        Relation::Let { value, body, .. } => !value.reads_local(id) && passes(body),
        Relation::Join { left, right, kind: JoinKind::Inner, .. } if !left.reads_local(id) => {
            passes(right)
        }
        Relation::Join { left, right, kind, .. } => {
            *kind != JoinKind::Full && !right.reads_local(id) && passes(left)
        }
        Relation::Union { inputs } => inputs.iter().all(passes),
        _ => false,
    }
}
