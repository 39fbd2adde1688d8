//! System relations: the schema `freshet_catalog`.

use std::sync::Arc;

use freshet_catalog::{Catalog, Item, Object, SystemRelation, builtin};
use freshet_coordinator::{Config, Coordinator};
use freshet_repr::{CollectionId, Column, Datum, Error, ObjectId, Result, Row, Type};

struct Declaration {
    /// The OID of the relation and the id of its collection. Stored views refer to it.
    id: u64,
    name: &'static str,
    columns: &'static [(&'static str, Type)],
    rows: fn(&Catalog) -> Vec<Row>,
}

static RELATIONS: [Declaration; 1] = [Declaration {
    id: 15100,
    name: "objects",
    columns: &[
        ("id", Type::Int8),
        ("schema", Type::Text),
        ("name", Type::Text),
        ("type", Type::Text),
        ("collection_id", Type::Int8),
        ("shard_id", Type::Int8),
        ("cluster", Type::Text),
        ("create_sql", Type::Text),
    ],
    rows: objects,
}];

/// Opens the data folder and starts its views. Needs a large stack, as sessions do.
pub fn open(config: Config) -> Result<Arc<Coordinator>> {
    let object = |relation: &Declaration| {
        let columns =
            relation.columns.iter().map(|(name, ty)| Column::new(*name, ty.clone())).collect();
        let item = Item::System(SystemRelation { collection: CollectionId(relation.id), columns });
        Object::builtin(ObjectId(relation.id), Some(builtin::FRESHET_CATALOG), relation.name, item)
    };
    Coordinator::open(&config, RELATIONS.iter().map(object).collect()).map(Arc::new)
}

pub fn rows(collection: CollectionId, catalog: &Catalog) -> Result<Vec<Row>> {
    let relation = RELATIONS.iter().find(|relation| relation.id == collection.0);
    let relation = relation.ok_or_else(|| Error::internal("a system relation is not declared"))?;
    Ok((relation.rows)(catalog))
}

fn number(id: Option<u64>) -> Datum<'static> {
    id.map_or(Datum::Null, |id| Datum::Int(id as i64))
}

fn name_of(catalog: &Catalog, id: Option<ObjectId>) -> Datum<'_> {
    id.and_then(|id| catalog.get(id)).map_or(Datum::Null, |object| Datum::Text(&object.name))
}

/// What users have created inside schemas.
fn objects(catalog: &Catalog) -> Vec<Row> {
    let is_listed = |object: &&Arc<Object>| {
        object.id.0 >= builtin::FIRST_USER_ID && !matches!(object.item, Item::Schema)
    };
    let row = |object: &Arc<Object>| {
        Row::pack([
            number(Some(object.id.0)),
            name_of(catalog, object.parent),
            Datum::Text(&object.name),
            Datum::Text(object.item.kind()),
            number(object.item.relation().map(|(collection, _)| collection.0)),
            number(object.item.durable().map(|durable| durable.shard.0)),
            name_of(catalog, object.item.cluster().map(|cluster| ObjectId(cluster.0))),
            Datum::Text(&object.create_sql),
        ])
    };
    catalog.objects().filter(is_listed).map(row).collect()
}
