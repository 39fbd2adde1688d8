//! System relations: the schema `freshet_catalog`.

use std::sync::{Arc, LazyLock};

use freshet_catalog::{Catalog, Item, Object, SystemRelation, builtin};
use freshet_coordinator::{Config, Coordinator, DataflowStatus};
use freshet_repr::{
    Arena, Array, CollectionId, Column, Datum, Error, Interrupt, Interval, ObjectId, Result, Row,
    Type,
};

struct Declaration {
    /// The OID of the relation and the id of its collection. Stored views refer to it.
    id: u64,
    name: &'static str,
    columns: Vec<(&'static str, Type)>,
    rows: fn(&Subject<'_>) -> Result<Vec<Row>>,
}

/// What system relations describe.
pub struct Subject<'a> {
    pub catalog: &'a Catalog,
    pub coordinator: &'a Coordinator,
    pub interrupt: &'a Interrupt,
}

fn declarations() -> &'static [Declaration] {
    static RELATIONS: LazyLock<Vec<Declaration>> = LazyLock::new(|| {
        let objects_columns = vec![
            ("id", Type::Int8),
            ("schema", Type::Text),
            ("name", Type::Text),
            ("type", Type::Text),
            ("collection_id", Type::Int8),
            ("shard_id", Type::Int8),
            ("cluster", Type::Text),
            ("create_sql", Type::Text),
        ];
        let dataflows_columns = vec![
            ("id", Type::Int8),
            ("cluster", Type::Text),
            ("objects", Type::array_of(Type::Text)),
            ("hydrated", Type::Bool),
            ("lag", Type::Interval),
            ("arranged_rows", Type::Int8),
            ("arranged_bytes", Type::Int8),
            ("error", Type::Text),
        ];
        vec![
            Declaration { id: 15100, name: "objects", columns: objects_columns, rows: objects },
            Declaration {
                id: 15101,
                name: "dataflows",
                columns: dataflows_columns,
                rows: dataflows,
            },
        ]
    });
    &RELATIONS
}

/// Opens the data folder and starts its views. Needs a large stack, as sessions do.
pub fn open(config: Config) -> Result<Arc<Coordinator>> {
    let object = |relation: &Declaration| {
        let columns =
            relation.columns.iter().map(|(name, ty)| Column::new(*name, ty.clone())).collect();
        let item = Item::System(SystemRelation { collection: CollectionId(relation.id), columns });
        Object::builtin(ObjectId(relation.id), Some(builtin::FRESHET_CATALOG), relation.name, item)
    };
    let coordinator = Coordinator::open(&config, declarations().iter().map(object).collect())?;
    crate::temporary::drop_leftovers(&coordinator).map(|()| coordinator)
}

pub fn rows(collection: CollectionId, subject: &Subject<'_>) -> Result<Vec<Row>> {
    let relation = declarations().iter().find(|relation| relation.id == collection.0);
    let relation = relation.ok_or_else(|| Error::internal("a system relation is not declared"))?;
    (relation.rows)(subject)
}

fn number(id: Option<u64>) -> Datum<'static> {
    id.map_or(Datum::Null, |id| Datum::Int(id as i64))
}

fn name_of(catalog: &Catalog, id: Option<ObjectId>) -> Datum<'_> {
    id.and_then(|id| catalog.get(id)).map_or(Datum::Null, |object| Datum::Text(&object.name))
}

/// What users have created inside schemas.
fn objects(Subject { catalog, .. }: &Subject<'_>) -> Result<Vec<Row>> {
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
    Ok(catalog.objects().filter(is_listed).map(row).collect())
}

/// As they are now, whatever the transaction's snapshot. A subscription's has no objects.
fn dataflows(Subject { catalog, coordinator, interrupt }: &Subject<'_>) -> Result<Vec<Row>> {
    let row = |status: DataflowStatus| {
        let group = catalog.get(status.id).map_or(&[][..], |object| object.item.group());
        let ids = if group.is_empty() { &[status.id][..] } else { group };
        let (arena, names) = (Arena::new(), ids.iter().map(|id| name_of(catalog, Some(*id))));
        Row::pack([
            number(Some(status.id.0)),
            name_of(catalog, Some(ObjectId(builtin::DEFAULT_CLUSTER.0))),
            Datum::Array(Array::list(&arena, names.filter(|name| !name.is_null()))),
            Datum::Bool(status.is_built),
            Datum::Interval(Interval::from_micros(status.lag.as_micros() as i64)),
            number(Some(status.footprint.rows)),
            number(Some(status.footprint.bytes)),
            status.error.as_ref().map_or(Datum::Null, |error| Datum::Text(&error.message)),
        ])
    };
    Ok(coordinator.dataflows(interrupt)?.into_iter().map(row).collect())
}
