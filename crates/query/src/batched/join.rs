//! Joining in batches, unless look-ups in an index are cheaper.

use std::cell::Cell;
use std::rc::Rc;

use freshet_batch::{Join, Kept, Pass, Pipeline};
use freshet_expr::{Mfp, Scalar};
use freshet_plan::logical::JoinKind;
use freshet_plan::{Size, as_join_key};

use super::{Batched, hold_rows, settle, settled};
use crate::node::Node;
use crate::operator::join::condition::Side;
use crate::runtime::Runtime;

pub struct JoinInputs {
    pub nodes: [Node; 2],
    pub sizes: [Size; 2],
    pub kind: JoinKind,
    pub on: Vec<Scalar>,
    /// What follows the join.
    pub then: Mfp,
    pub is_for_rows: bool,
}

impl JoinInputs {
    /// Whether batches could serve. Most joins are small, and this spares them the rest.
    pub fn are_large(nodes: &[Node; 2]) -> bool {
        nodes.iter().any(|node| node.batched.is_some()) && nodes.iter().all(Node::is_fixed)
    }

    /// `by_row` gives the same rows. `searched` is a side that it can search, and for how many rows
    /// of the other that is cheaper than batches.
    pub fn batched(
        self,
        runtime: &Rc<Runtime>,
        by_row: Node,
        searched: Option<(Side, f64)>,
    ) -> Option<Batched> {
        let JoinInputs { nodes, sizes, kind, on, then, is_for_rows } = self;
        if searched.is_some_and(|(side, most)| sizes[side.other()].rows <= most) {
            return None;
        }
        let (left_arity, arity) = (nodes[0].arity, nodes[0].arity + nodes[1].arity);
        let (mut keys, mut nulls_match, mut rest) =
            ([Vec::new(), Vec::new()], Vec::new(), Vec::new());
        for mut term in on.into_iter().flat_map(Scalar::into_conjuncts) {
            settle(&mut term, runtime).then_some(())?;
            let Some(key) = as_join_key(&term, left_arity) else {
                rest.push(term);
                continue;
            };
            keys[Side::Left].push(key.left);
            keys[Side::Right].push(key.right);
            nulls_match.push(key.nulls_match);
        }
        let held = match nulls_match.is_empty() {
            true => [Side::Right, Side::Left]
                .into_iter()
                .find(|side| sizes[*side].has_at_most_one_row)?,
            false if sizes[Side::Left].rows < sizes[Side::Right].rows => Side::Left,
            false => Side::Right,
        };
        let (keeps_pairs, kept) = match kind {
            JoinKind::Inner => (true, [Kept::None; 2]),
            JoinKind::Left => (true, [Kept::Unmatched, Kept::None]),
            JoinKind::Full => (true, [Kept::Unmatched; 2]),
            JoinKind::Semi => (false, [Kept::Matched, Kept::None]),
            JoinKind::Anti => (false, [Kept::Unmatched, Kept::None]),
        };
        let then = Mfp::identity(arity).project(0..then.input_arity).then(settled(then, runtime)?);
        let mut demand = vec![false; arity];
        then.demand().into_iter().for_each(|column| demand[column] = true);
        let join = Join {
            is_left_held: held == Side::Left,
            arities: [held, held.other()].map(|side| nodes[side].arity),
            keys: [held, held.other()].map(|side| std::mem::take(&mut keys[side])),
            nulls_match,
            rest: (!rest.is_empty())
                .then(|| Pass::new(Mfp::identity(arity).filter(rest).project([]))),
            keeps_pairs,
            kept: [kept[held], kept[held.other()]],
            demand,
        };
        let most_searches = searched.filter(|(side, _)| *side != held).map(|(_, most)| most);
        let is_searched = Cell::new(false);
        Some(Batched::new(is_for_rows, move |job, _| {
            if !is_searched.get() {
                let rows = nodes[held].pipeline(job)?.collect()?;
                if most_searches.is_none_or(|most| rows.0.len as f64 > most) {
                    let joined = Pipeline::join(job, (join.clone(), rows), || {
                        nodes[held.other()].pipeline(job)
                    })?;
                    return Ok(joined.then(then.clone()));
                }
            }
            // The estimate was too high.
            is_searched.set(true);
            hold_rows(by_row.open()?, by_row.arity, job)
        }))
    }
}
