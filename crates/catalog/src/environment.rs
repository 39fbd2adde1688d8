//! The catalog, as the optimizer sees it.

use std::sync::Arc;

use freshet_expr::Scalar;
use freshet_plan::Environment;
use freshet_plan::physical::PinnedPlan;
use freshet_plan::statistics::Statistics;
use freshet_repr::{ClusterId, CollectionId, Column, ShardId, Type};

use crate::{Catalog, Item, Slot, Table};

/// What is known of the rows of tables and materialized views. `()` knows nothing.
pub trait Contents {
    fn rows(&self, _: ShardId) -> Option<u64> {
        None
    }

    fn statistics(&self, _: CollectionId) -> Option<Arc<Statistics>> {
        None
    }
}

impl Contents for () {}

pub struct CatalogEnvironment<'a> {
    pub catalog: &'a Catalog,
    pub cluster: ClusterId,
    pub contents: &'a dyn Contents,
}

impl CatalogEnvironment<'_> {
    fn item(&self, collection: CollectionId) -> Option<&Item> {
        self.catalog.owner_of(collection).map(|object| &object.item)
    }
}

impl Environment for CatalogEnvironment<'_> {
    fn is_not_null(&self, collection: CollectionId, column: usize) -> bool {
        let Some(Item::Table(table)) = self.item(collection) else { return false };
        // Past the table's own columns lies the row id.
        table.columns.get(column).is_none_or(|column| !column.nullable)
    }

    fn unique_keys(&self, collection: CollectionId) -> Vec<Vec<usize>> {
        Vec::from_iter(self.item(collection).and_then(Item::table).map(Table::key_columns))
    }

    fn index_keys(&self, collection: CollectionId) -> Vec<Vec<Scalar>> {
        let indexes = self.catalog.indexes_on(collection, self.cluster);
        indexes.map(|(_, index)| index.key.clone()).collect()
    }

    fn ordered_keys(&self, collection: CollectionId) -> Vec<Vec<Scalar>> {
        self.catalog.ordered_keys(collection)
    }

    fn statistics(&self, collection: CollectionId) -> Option<Arc<Statistics>> {
        self.contents.statistics(collection)
    }

    fn view_plan(&self, collection: CollectionId) -> Option<&PinnedPlan> {
        let Item::MaterializedView(view) = self.item(collection)? else { return None };
        Some(&view.plan)
    }

    fn estimated_rows(&self, collection: CollectionId) -> Option<u64> {
        self.contents.rows(self.item(collection)?.durable()?.shard)
    }

    fn column_types(&self, collection: CollectionId) -> Option<Vec<Type>> {
        let item = self.item(collection)?;
        let former = item.former_versions().iter().find(|it| it.collection == collection);
        let columns = former.map_or_else(|| item.stored_columns(), |it| it.columns.clone());
        Some(columns.into_iter().map(|column| column.ty).collect())
    }

    fn names(&self, collection: CollectionId) -> (String, Vec<String>) {
        let Some(object) = self.catalog.owner_of(collection) else {
            return (format!("collection {collection}"), Vec::new());
        };
        let item = &object.item;
        let mut names: Vec<_> = item.stored_columns().into_iter().map(|it| it.name).collect();
        if let Some(former) = item.former_versions().iter().find(|it| it.collection == collection) {
            let name = |(slot, column): (&Slot, &Column)| {
                item.column_index(slot.number).map_or(&column.name, |index| &names[index]).clone()
            };
            names = former.slots.iter().zip(&former.columns).map(name).collect();
        }
        (object.name.clone(), names)
    }
}
