//! A standard recursive CTE as a loop of `WITH MUTUALLY RECURSIVE`.

use crate::logical::{JoinKind, LocalId, LocalIds, Relation};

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
        let when = |rows: Relation, kind, id| {
            rows.join(Relation::Local { id, arity: 0 }, kind, Vec::new())
        };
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
