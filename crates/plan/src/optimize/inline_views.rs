//! Replaces a view by its definition, unless an index already holds its rows.

use freshet_repr::{CollectionId, Result};

use super::Optimizer;
use crate::Environment;
use crate::logical::Relation;

pub fn run(relation: &mut Relation, optimizer: &Optimizer<'_>) {
    while let Relation::View { collection, definition } = relation
        && !is_kept(*collection, definition, optimizer.environment)
    {
        *relation = definition.take();
    }
    relation.inputs_mut().into_iter().for_each(|input| run(input, optimizer));
}

/// Visits the definition of each outermost view that stays, which is optimized on its own.
pub fn for_each_kept(
    relation: &mut Relation,
    environment: &dyn Environment,
    visit: &mut dyn FnMut(&mut Relation) -> Result<()>,
) -> Result<()> {
    if let Relation::View { collection, definition } = relation
        && is_kept(*collection, definition, environment)
    {
        return visit(definition);
    }
    let mut children = relation.children_mut().into_iter();
    children.try_for_each(|child| for_each_kept(child, environment, visit))
}

/// An index would not lock the rows.
fn is_kept(view: CollectionId, definition: &Relation, environment: &dyn Environment) -> bool {
    !environment.index_keys(view).is_empty() && definition.row_marks().is_empty()
}

#[cfg(test)]
mod tests {
    use crate::testing::*;

    #[test]
    fn only_an_indexed_view_stays_and_is_optimized_alone() {
        let indexed = view(INDEXED, view(7, get(B).distinct()));
        let plan = view(8, view(9, get(A))).union(view(6, indexed));
        assert_eq!(optimized(plan), get(A).union(view(INDEXED, get(B))));
    }
}
