//! Removes a `Let` that nothing reads, and inlines one that is read once or costs nothing.
//!
//! Nothing that does work moves into a loop, and loops themselves are never touched, so every
//! recursive reference sees the round that it saw before.

use std::collections::HashMap;

use freshet_expr::Volatility;

use super::Optimizer;
use crate::logical::{LocalId, Relation};

/// How many loops and right sides of `Apply`s are around a node.
#[derive(Clone, Copy, Default)]
struct Nesting {
    loops: usize,
    applies: usize,
}

impl Nesting {
    fn of_child(mut self, parent: &Relation, place: usize) -> Nesting {
        match parent {
            Relation::LetRec { bindings, .. } => self.loops += usize::from(place < bindings.len()),
            Relation::RecursiveUnion { .. } => self.loops += place,
            Relation::Apply { .. } => self.applies += place,
            Relation::Values { .. }
            | Relation::Constant { .. }
            | Relation::Get { .. }
            | Relation::View { .. }
            | Relation::Local { .. }
            | Relation::Let { .. }
            | Relation::Map { .. }
            | Relation::Filter { .. }
            | Relation::Project { .. }
            | Relation::FlatMap { .. }
            | Relation::Join { .. }
            | Relation::Reduce { .. }
            | Relation::Distinct { .. }
            | Relation::Window { .. }
            | Relation::Union { .. }
            | Relation::Except { .. }
            | Relation::Intersect { .. }
            | Relation::TopK { .. }
            | Relation::Sort { .. }
            | Relation::Lock { .. }
            | Relation::Limit { .. } => {}
        }
        self
    }
}

#[derive(Default)]
struct Inliner {
    reads: HashMap<LocalId, Vec<Nesting>>,
    inlined: HashMap<LocalId, (Relation, Nesting)>,
}

pub fn run(relation: &mut Relation, _: &Optimizer<'_>) {
    if relation.any(&mut |node| matches!(node, Relation::Let { .. })) {
        let mut inliner = Inliner::default();
        inliner.count(relation, Nesting::default());
        inliner.inline(relation, Nesting::default());
    }
}

impl Inliner {
    fn count(&mut self, relation: &Relation, nesting: Nesting) {
        match relation {
            Relation::Local { id, .. } => self.reads.entry(*id).or_default().push(nesting),
            Relation::Let { id, value, body } => {
                self.count(body, nesting);
                // A value that is copied to every reader reads its own inputs as often.
                let copies =
                    self.reads.get(id).map_or(0, Vec::len).min(1 + usize::from(is_free(value)));
                (0..copies).for_each(|_| self.count(value, nesting));
            }
            _ => {
                for (place, input) in relation.children().into_iter().enumerate() {
                    self.count(input, nesting.of_child(relation, place));
                }
            }
        }
    }

    fn inline(&mut self, relation: &mut Relation, nesting: Nesting) {
        match relation {
            Relation::Local { id, .. } => {
                let Some((value, bound_at)) = self.inlined.get_mut(id) else { return };
                *relation = if is_free(value) { value.clone() } else { value.take() };
                if nesting.applies > bound_at.applies {
                    relation.shift_levels((nesting.applies - bound_at.applies) as isize);
                }
            }
            Relation::Let { id, value, body } => {
                if let Some(reads) = self.reads.remove(id) {
                    self.inline(value, nesting);
                    if !is_free(value) && !runs_once(value, &reads, nesting) {
                        return self.inline(body, nesting);
                    }
                    self.inlined.insert(*id, (value.take(), nesting));
                }
                *relation = body.take();
                self.inline(relation, nesting);
            }
            _ => {
                let count = relation.inputs_mut().len();
                let nestings: Vec<_> =
                    (0..count).map(|at| nesting.of_child(relation, at)).collect();
                for (input, nesting) in relation.inputs_mut().into_iter().zip(nestings) {
                    self.inline(input, nesting);
                }
            }
        }
    }
}

fn runs_once(value: &Relation, reads: &[Nesting], bound_at: Nesting) -> bool {
    matches!(reads, [read] if read.loops == bound_at.loops
        && (read.applies == bound_at.applies || value.volatility() != Volatility::Volatile))
}

/// Whether reading it again is no dearer than keeping its rows.
fn is_free(value: &Relation) -> bool {
    match value {
        Relation::Get { .. } | Relation::Local { .. } => true,
        Relation::Project { input, .. } => is_free(input),
        _ => value.is_unit() || value.is_empty(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::logical::ApplyKind;
    use crate::testing::*;
    use freshet_expr::Scalar;

    #[test]
    fn work_is_inlined_once_at_most() {
        let with = |body| get(A).distinct().let_in(LocalId(0), body);
        assert_eq!(rewritten(run, with(get(B))), get(B));
        assert_eq!(rewritten(run, with(local(0, 3).project([1]))), get(A).distinct().project([1]));
        let twice = with(local(0, 3).union(local(0, 3)));
        assert_eq!(rewritten(run, twice.clone()), twice);
        let through_alias = with(local(0, 3).let_in(LocalId(1), local(1, 3).union(local(1, 3))));
        assert_eq!(rewritten(run, through_alias), twice);
    }

    #[test]
    fn a_loop_stays_outside_the_loop_that_reads_it() {
        let inner = looping(1, get(A).union(local(1, 3)).distinct());
        let plan = inner.let_in(LocalId(0), looping(2, local(0, 3).union(local(2, 3)).distinct()));
        assert_eq!(rewritten(run, plan.clone()), plan);
    }

    #[test]
    fn outer_columns_follow_a_value_into_a_subquery() {
        let value = |level| get(A).filter([eq(col(0), Scalar::Outer { level, column: 0 })]);
        let plan = value(1).let_in(LocalId(0), get(B).apply(local(0, 3), ApplyKind::Exists));
        let within = |subquery| get(C).apply(subquery, ApplyKind::Inner);
        assert_eq!(rewritten(run, within(plan)), within(get(B).apply(value(2), ApplyKind::Exists)));
    }
}
