//! Deciding what a join asks of its inputs.

use freshet_expr::Scalar;
use freshet_plan::as_join_key;
use freshet_plan::logical::{JoinKind, Relation};
use freshet_repr::Result;

use super::{Compiler, reads_one_collection};
use crate::meter::Meter;
use crate::node::{Node, any_volatile};
use crate::operator::join::condition::{Side, terms_for};
use crate::operator::join::{self, Plan, Strategy};
use crate::operator::linear::Steps;
use crate::order::{Wanted, ascending};

/// To keep the order of one side, the other is held if it has about this many rows at most.
const MAX_HELD_ROWS: f64 = 100_000.0;
/// Below this many rows on a side, a hash table of it costs next to nothing.
const LEAST_MERGED_ROWS: f64 = 50_000.0;
/// With sides that differ more in size, look-ups beat reading both.
const MAX_MERGED_RATIO: f64 = 16.0;

impl Compiler {
    pub(super) fn join(
        &mut self,
        relation: Relation,
        steps: Steps,
        wanted: &Wanted,
        meter: Meter,
    ) -> Result<Node> {
        let source = std::rc::Rc::clone(&self.runtime.source);
        let pairs = wanted.rows.map(|_| source.size_of(&relation).rows);
        let Relation::Join { left, right, kind, on } = relation else {
            unreachable!("the caller has found a join")
        };
        let (inputs, wanted) = ([*left, *right], steps.wanted_of_input(wanted));
        let (arities, first_key) =
            (inputs.each_ref().map(Relation::arity), self.first_key(&inputs, &on));
        let may_merge = inputs.iter().all(reads_one_collection) && source.methods().merge_joins;
        let is_large = |node: &Relation| match node {
            Relation::Get { collection, .. } => source.batches(*collection).is_some(),
            Relation::Local { id, .. } => {
                self.locals.get(id).is_some_and(|it| it.batched.is_some())
            }
            _ => false,
        };
        let is_sized = meter.is_running()
            || pairs.is_some()
            || may_merge
            || first_key.is_none()
            || inputs.iter().any(|input| input.any(&mut { is_large }));
        let sizes = is_sized.then(|| inputs.each_ref().map(|input| source.size_of(input)));
        let rows = sizes.map_or([0.0; 2], |sizes| sizes.map(|size| size.rows));
        let places = [self.next_node, self.next_node + self.count_nodes(&inputs[0])];
        let mut inputs = inputs.map(Some);
        let mut compile = |this: &mut Self, side: Side, wanted: &Wanted| {
            this.next_node = places[side];
            this.compile_for(inputs[side].take().expect("a side is compiled once"), wanted)
        };

        let outer = match wanted.order.first() {
            Some(first) if first.column >= arities[0] => Side::Right,
            _ => Side::Left,
        };
        let may_stream = !any_volatile(&on)
            && (kind == JoinKind::Inner || (kind != JoinKind::Full && outer == Side::Left));
        let is_gate = first_key.is_none()
            && (matches!(kind, JoinKind::Semi | JoinKind::Anti)
                || sizes.is_some_and(|sizes| sizes[Side::Right].has_at_most_one_row));
        let (strategy, nodes) = if let (Some(limit), Some(pairs), true) =
            (wanted.rows, pairs, may_stream)
            && !(is_gate && wanted.order.is_empty())
        {
            let inner = compile(self, outer.other(), &Wanted::default())?;
            let terms = terms_for(&on, arities, outer.other());
            let can_search =
                inner.read.as_ref().and_then(|it| it.path_for(&terms, arities[outer])).is_some();
            let start = if outer == Side::Left { 0 } else { arities[0] };
            let mut own =
                wanted.of_input(|at| at.checked_sub(start).filter(|at| *at < arities[outer]));
            own.rows = Some(limit * (rows[outer] / pairs.max(1.0)).max(1.0));
            let is_cheap = can_search || rows[outer.other()] <= MAX_HELD_ROWS;
            let is_useful = is_cheap && own.order.is_empty() == wanted.order.is_empty();
            let node = compile(self, outer, &if is_useful { own } else { Wanted::default() })?;
            let strategy = match node.ordered.length {
                1.. => Strategy::KeepOrder(outer),
                0 if can_search && wanted.order.is_empty() => Strategy::Stream(outer),
                0 if is_gate => Strategy::RightFirst,
                0 => Strategy::Adaptive,
            };
            (strategy, outer.order(node, inner))
        } else {
            let (least, most) = (rows[0].min(rows[1]), rows[0].max(rows[1]));
            let is_large = least >= LEAST_MERGED_ROWS && most <= least * MAX_MERGED_RATIO;
            let is_wanted = may_merge && (is_large || !source.methods().hash_joins);
            let columns = first_key.flatten().filter(|_| is_wanted && !any_volatile(&on));
            let by_key = |side: Side| Wanted {
                order: Vec::from_iter(columns.map(|it| ascending(it[side]))),
                rows: None,
            };
            let left = compile(self, Side::Left, &by_key(Side::Left))?;
            let wanted =
                if left.ordered.length > 0 { by_key(Side::Right) } else { Wanted::default() };
            let right = compile(self, Side::Right, &wanted)?;
            let strategy = match right.ordered.length {
                1.. => Strategy::Merge,
                0 if is_gate => Strategy::RightFirst,
                0 => Strategy::Adaptive,
            };
            (strategy, [left, right])
        };
        Ok(join::new(
            &self.runtime,
            nodes,
            (kind, on),
            steps,
            Plan {
                strategy,
                meter,
                sizes,
                may_stop_early: wanted.rows.is_some() && wanted.order.is_empty(),
            },
        ))
    }

    /// If the join has a key: the column of each side that its first part is, if both are columns.
    fn first_key(&self, [left, _]: &[Relation; 2], on: &[Scalar]) -> Option<Option<[usize; 2]>> {
        let terms = on.iter().flat_map(freshet_plan::conjuncts);
        let key = terms.into_iter().find_map(|term| as_join_key(term, left.arity()))?;
        Some(key.left.as_column().zip(key.right.as_column()).map(<[_; 2]>::from))
    }
}
