//! Makes the order that a `Limit` relies on explicit, for plans in which rows have none.

use freshet_expr::ColumnOrder;

use crate::logical::{Relation, Slice};

/// `Limit` as a `TopK`.
pub fn limit_as_top_k(input: Relation, slice: Slice) -> Relation {
    let Ordered { relation, visible, .. } = Ordered::of(input).limit(slice);
    relation.project(visible)
}

/// A relation with extra columns, by which its rows are in order.
struct Ordered {
    relation: Relation,
    visible: Vec<usize>,
    order_by: Vec<ColumnOrder>,
}

impl Ordered {
    fn new(relation: Relation, order_by: Vec<ColumnOrder>) -> Ordered {
        Ordered { visible: (0..relation.arity()).collect(), relation, order_by }
    }

    fn of(mut relation: Relation) -> Ordered {
        if !has_order(&relation) {
            return Ordered::new(relation, Vec::new());
        }
        match relation {
            Relation::Sort { input, order_by } => Ordered::new(*input, order_by),
            Relation::TopK { ref order_by, .. } | Relation::Lock { ref order_by, .. } => {
                let order_by = order_by.clone();
                Ordered::new(relation, order_by)
            }
            Relation::Limit { input, slice } => Ordered::of(*input).limit(slice),
            Relation::Project { input, columns } => {
                let input = Ordered::of(*input);
                let visible = columns.iter().map(|&column| input.visible[column]).collect();
                Ordered { visible, ..input }
            }
            _ => {
                let appended = relation.arity();
                let Some(input) = relation.children_mut().pop() else {
                    return Ordered::new(relation, Vec::new());
                };
                let Ordered { relation: wide, mut visible, mut order_by } =
                    Ordered::of(input.take());
                let width = wide.arity();
                *input = wide;
                visible.extend(width..width + appended - visible.len());
                relation.for_each_scalar_mut(|scalar| scalar.permute(|column| visible[column]));
                if let Relation::FlatMap { ordinality, .. } = &mut relation {
                    // The rows of one input row stay together, in the order of their making.
                    *ordinality = true;
                    let columns = (0..width).chain([relation.arity() - 1]);
                    order_by.extend(columns.map(ascending));
                }
                Ordered { relation, visible, order_by }
            }
        }
    }

    fn limit(self, slice: Slice) -> Ordered {
        let (input, order_by) = (Box::new(self.relation), self.order_by.clone());
        Ordered { relation: Relation::TopK { input, group: Vec::new(), order_by, slice }, ..self }
    }
}

fn ascending(column: usize) -> ColumnOrder {
    ColumnOrder { column, descending: false, nulls_first: false }
}

fn has_order(relation: &Relation) -> bool {
    match relation {
        Relation::Sort { .. } => true,
        Relation::TopK { group, .. } | Relation::Lock { group, .. } => group.is_empty(),
        Relation::FlatMap { input, .. } => input.has_exactly_one_row() || has_order(input),
        Relation::Map { input, .. }
        | Relation::Filter { input, .. }
        | Relation::Project { input, .. }
        | Relation::Limit { input, .. }
        | Relation::Let { body: input, .. }
        | Relation::LetRec { body: input, .. } => has_order(input),
        Relation::Values { .. }
        | Relation::Constant { .. }
        | Relation::Get { .. }
        | Relation::View { .. }
        | Relation::Local { .. }
        | Relation::RecursiveUnion { .. }
        | Relation::Join { .. }
        | Relation::Apply { .. }
        | Relation::Reduce { .. }
        | Relation::Distinct { .. }
        | Relation::Window { .. }
        | Relation::Union { .. }
        | Relation::Except { .. }
        | Relation::Intersect { .. } => false,
    }
}

#[cfg(test)]
mod tests {
    use super::limit_as_top_k;
    use crate::logical::Relation;
    use crate::testing::*;

    #[test]
    fn a_limit_follows_a_sort_by_a_hidden_column() {
        let sorted = Relation::Sort { input: Box::new(get(A)), order_by: ascending(2) };
        let expected = top_k(get(A).map([risky(1)]), &[], 2, 5).project([1, 3]);
        assert_eq!(limit_as_top_k(sorted.project([1]).map([risky(0)]), first(5)), expected);
    }
}
