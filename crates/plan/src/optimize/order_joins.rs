//! Takes each tree of inner joins apart, and puts it together again in a good order.

mod graph;
mod greedy;
mod implied;

use freshet_expr::Scalar;

pub use self::graph::{Graph, is_tree};
use self::implied::restrictions;
use super::Optimizer;
use super::push_filters::push;
use crate::facts::Analysis;
use crate::logical::{JoinKind, LocalId, Relation};
use crate::predicate::{join_keys, oriented, permuted};

pub fn run(relation: &mut Relation, optimizer: &Optimizer<'_>) {
    let analysis = Analysis::new(optimizer.environment);
    *relation = Orderer { optimizer, analysis, changing: Vec::new() }.order(relation.take());
}

struct Orderer<'a> {
    optimizer: &'a Optimizer<'a>,
    analysis: Analysis<'a>,
    /// The bindings that change from round to round of a loop.
    changing: Vec<LocalId>,
}

impl Orderer<'_> {
    fn order(&mut self, relation: Relation) -> Relation {
        if is_tree(&relation) {
            let mut graph = Graph::of(relation);
            graph.filter_inputs();
            graph.inputs.iter_mut().for_each(|input| *input = self.order(input.take()));
            return greedy::join(graph, self);
        }
        match relation {
            Relation::Let { id, value, body } => {
                let value = self.order(*value);
                self.analysis.bind(id, &value);
                if self.changes(&value) {
                    self.changing.push(id);
                }
                value.let_in(id, self.order(*body))
            }
            Relation::LetRec { bindings, limit, body } => {
                let outside = self.changing.len();
                self.changing.extend(bindings.iter().map(|(id, _)| *id));
                let bindings =
                    bindings.into_iter().map(|(id, value)| (id, self.order(value))).collect();
                self.changing.truncate(outside);
                Relation::LetRec { bindings, limit, body: Box::new(self.order(*body)) }
            }
            Relation::RecursiveUnion { id, .. } => {
                self.changing.push(id);
                relation.map_inputs(|input| self.order(input))
            }
            Relation::Join { left, right, kind, on } => {
                let arity = left.arity();
                let on: Vec<Scalar> = on.into_iter().map(|term| oriented(term, arity)).collect();
                let implied =
                    if kind == JoinKind::Full { Vec::new() } else { implied_on_right(&left, &on) };
                let right = if implied.is_empty() { *right } else { push(*right, implied) };
                self.order(*left).join(self.order(right), kind, on)
            }
            _ => relation.map_inputs(|input| self.order(input)),
        }
    }

    fn changes(&self, relation: &Relation) -> bool {
        !self.changing.is_empty()
            && relation.any(&mut |node| {
                matches!(node, Relation::Local { id, .. } if self.changing.contains(id))
            })
    }
}

/// What a right row must pass to match any row of `left`.
fn implied_on_right(left: &Relation, on: &[Scalar]) -> Vec<Scalar> {
    let mut implied = Vec::new();
    for key in join_keys(on, left.arity()) {
        if let (Some(from), Some(to)) = (key.left.as_column(), key.right.as_column()) {
            implied.extend(restrictions(left, from).into_iter().map(|term| permuted(term, |_| to)));
        }
    }
    implied
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn a_shuffled_chain_of_64_tables_has_no_cross_join() {
        let tables = (10..74).map(get).reduce(cross).unwrap();
        let place = |link: usize| link * 27 % 64 * 3;
        let links = (1..64).map(|link| eq(col(place(link - 1) + 1), col(place(link))));
        let mut joins = 0;
        optimized(tables.filter(links)).visit(&mut |node| {
            if let Relation::Join { left, on, .. } = node {
                joins += join_keys(on, left.arity()).len().min(1);
            }
        });
        assert_eq!(joins, 63);
    }

    #[test]
    fn small_inputs_meet_first_and_constants_reach_equal_columns() {
        let terms = [eq(col(1), col(3)), eq(col(4), col(6)), lt(col(6), int(5))];
        let plan = cross(cross(get(A), get(B)), get(C)).filter(terms).project([2]);
        assert_optimized(
            plan,
            "
            Project (a.y)
              Inner Join on a.x = b.id
                Project (a.x, a.y)
                  Read a
                Project (b.id)
                  Inner Join on b.x = c.id
                    Project (b.id, b.x)
                      Filter b.x < 5
                        Read b
                    Project (c.id)
                      Filter c.id < 5
                        Read c",
        );
    }
}
