//! Replaces a view by its definition, unless an index already holds its rows.

use crate::Environment;
use crate::logical::Relation;

/// Calls `optimize` on the definition of each view that stays.
pub fn run(
    relation: &mut Relation,
    environment: &dyn Environment,
    optimize: &mut dyn FnMut(&mut Relation),
) {
    while let Relation::View { collection, definition } = relation {
        if !environment.index_keys(*collection).is_empty() {
            return optimize(definition);
        }
        *relation = definition.take();
    }
    relation.children_mut().into_iter().for_each(|input| run(input, environment, optimize));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn only_an_indexed_view_stays_and_is_optimized_alone() {
        let mut plan = view(8, view(9, get(A))).union(view(INDEXED, get(B)));
        run(&mut plan, &Catalog, &mut |definition| *definition = definition.take().distinct());
        assert_eq!(plan, get(A).union(view(INDEXED, get(B).distinct())));
    }
}
