//! What a cursor keeps for `WHERE CURRENT OF`.

use std::sync::Arc;

use freshet_catalog::{Catalog, Object, Table};
use freshet_plan::logical::Relation;
use freshet_repr::LockStrength;

use crate::query::locking::expose;

/// Whether each of its rows is one row of one table.
fn is_scan(relation: &Relation) -> bool {
    match relation {
        Relation::Get { .. } => true,
        Relation::View { definition: input, .. }
        | Relation::Project { input, .. }
        | Relation::Map { input, .. }
        | Relation::Filter { input, .. }
        | Relation::Sort { input, .. }
        | Relation::Limit { input, .. } => is_scan(input),
        _ => false,
    }
}

/// Appends the stored keys of the tables whose rows the query only passes on, or locks. Returns those tables.
pub fn append_keys(query: &mut Relation, catalog: &Catalog) -> Vec<Arc<Object>> {
    let has_views = query.any(&mut |node| matches!(node, Relation::View { collection, .. } if catalog.indexing(*collection).next().is_some()));
    if has_views || (!is_scan(query) && query.row_marks().is_empty()) {
        return Vec::new();
    }
    let (mut wider, mut columns) = (query.clone(), Vec::from_iter(0..query.arity()));
    let Ok(exposed) = expose(&mut wider, LockStrength::Update, catalog) else { return Vec::new() };
    let mut tables = Vec::new();
    for (object, places) in
        exposed.iter().filter_map(|(id, places)| Some((catalog.owner_of(*id)?, places)))
    {
        columns.extend(
            object.item.table().into_iter().flat_map(Table::key_columns).map(|key| places[key]),
        );
        tables.push(Arc::clone(object));
    }
    *query = wider.project(columns);
    tables
}
