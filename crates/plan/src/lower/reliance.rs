//! What a plan assumes about its inputs.

use crate::Environment;
use crate::logical::Relation;
use crate::optimize::prune_columns::columns_read;
use crate::physical::Reliance;

/// The columns that the bound query reads, and the constraints among them, since rules use no
/// others. The optimized plan cannot tell: a rule may have deleted the very part that it reasoned
/// about.
pub fn of(relation: &Relation, environment: &dyn Environment) -> Vec<Reliance> {
    let mut relation = relation.clone();
    relation.renumber_locals(&mut 0);
    let reliances = columns_read(relation).into_iter().map(|(collection, read)| {
        let mut keys = environment.unique_keys(collection);
        keys.retain(|key| key.iter().all(|column| read.contains(column)));
        let columns: Vec<usize> = read.into_iter().collect();
        let not_null =
            columns.iter().copied().filter(|&at| environment.is_not_null(collection, at));
        Reliance { collection, not_null: not_null.collect(), columns, keys }
    });
    reliances.collect()
}
