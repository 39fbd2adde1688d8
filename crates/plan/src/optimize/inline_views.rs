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
