//! The schema `freshet_catalog`.

use freshet_catalog::builtin::{self, FRESHET_CATALOG};
use freshet_catalog::{Item, Object};
use freshet_repr::{Interval, ObjectId};

use super::Subject;
use super::declaration::{Declaration, relations};

pub fn declare(list: &mut Vec<Declaration>) {
    relations! { list, FRESHET_CATALOG, subject, object;
        view 15100 objects of Objects for () in (is_listed(object).then_some(())) {
            id: int8 = object.id,
            schema: text = subject.schema_name(object),
            name: text = object.name,
            type: text = object.item.kind(),
            collection_id: int8 = object.item.relation().map(|(collection, _)| collection.0),
            shard_id: int8 = object.item.durable().map(|durable| durable.shard.0),
            cluster: text = object.item.cluster().and_then(|id| subject.name_of(ObjectId(id.0))),
            create_sql: text = subject.naming().create_sql(object)?.unwrap_or_default(),
        }
        // As they are now, whatever the transaction's snapshot. A subscription's has no objects.
        view 15101 dataflows of Server for status in (subject.dataflows()?) {
            id: int8 = status.id,
            cluster: text = subject.name_of(ObjectId(builtin::DEFAULT_CLUSTER.0)),
            objects: _text = subject.maintained_with(status.id),
            hydrated: bool = status.is_built,
            lag: interval = Interval::from_micros(status.lag.as_micros() as i64),
            arranged_rows: int8 = status.footprint.rows,
            arranged_bytes: int8 = status.footprint.bytes,
            error: text = status.error.as_ref().map(|error| &error.message),
        }
    }
}

/// What users have created inside schemas.
fn is_listed(object: &Object) -> bool {
    object.id.0 >= builtin::FIRST_USER_ID && !matches!(object.item, Item::Schema)
}

impl Subject {
    /// The names of an object and of those that share its dataflow.
    fn maintained_with(&self, id: ObjectId) -> Vec<&str> {
        let group = self.catalog.get(id).map_or(&[][..], |object| object.item.group());
        let ids = if group.is_empty() { &[id][..] } else { group };
        ids.iter().filter_map(|id| self.name_of(*id)).collect()
    }
}
