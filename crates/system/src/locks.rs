//! Who holds and awaits which lock.

use freshet_catalog::Object;
use freshet_catalog::builtin::PG_CATALOG;
use freshet_expr::LockKey;
use freshet_repr::{Datum, ObjectId};
use freshet_table::locks::{CATALOG, LockStatus, Target};

use crate::SessionCatalog;
use crate::declaration::{Declaration, NULL, relations};

pub fn declare(list: &mut Vec<Declaration>) {
    relations! { list, PG_CATALOG, session, object;
        view 12073 pg_locks of Server for (it, place) in (session.locks()) {
            locktype: text = place.kind,
            database: oid = place.database,
            relation: oid = place.relation,
            page: int4 = NULL,
            tuple: int2 = NULL,
            virtualxid: text = NULL,
            transactionid: xid = NULL,
            classid: oid = place.key.map(|key| key.0),
            objid: oid = place.key.map(|key| key.1),
            objsubid: int2 = place.key.map(|key| key.2),
            virtualtransaction: text = format!("{}/0", it.owner),
            pid: int4 = it.owner,
            mode: text = it.mode.shown().name(),
            granted: bool = it.waiting_since.is_none(),
            fastpath: bool = false,
            waitstart: timestamptz = it.waiting_since.map(Datum::Timestamp),
        }
    }
}

/// What a lock is on, in PostgreSQL's columns.
#[derive(Default)]
pub struct Place {
    pub kind: &'static str,
    database: Option<ObjectId>,
    relation: Option<ObjectId>,
    key: Option<(u32, u32, i16)>,
}

impl SessionCatalog {
    fn locks(&self) -> impl Iterator<Item = (LockStatus, Place)> {
        // Every new name is locked, which is of interest only to those who wait for one.
        let is_shown = |it: &LockStatus| match it.target {
            Target::Name(_) => it.waiting_since.is_some(),
            target => it.owner > 0 && target != Target::Object(CATALOG),
        };
        let all = self.coordinator.locks().list().into_iter().filter(is_shown);
        all.map(|it| (self.place_of(it.target), it)).map(|(place, it)| (it, place))
    }

    pub(crate) fn place_of(&self, target: Target) -> Place {
        let catalog = &self.catalog;
        let within = |kind, object: Option<&Object>| Place {
            kind,
            database: object.and_then(|it| catalog.schema_of(it)?.parent),
            relation: object.map(|it| it.id),
            key: None,
        };
        match target {
            Target::Object(id) => match catalog.get(id) {
                Some(object)
                    if object.item.relation().is_none() && object.item.indexed().is_none() =>
                {
                    Place {
                        relation: None,
                        key: Some((0, id.0 as u32, 0)),
                        ..within("object", Some(object))
                    }
                }
                object => {
                    Place { relation: Some(id), ..within("relation", object.map(|it| &**it)) }
                }
            },
            Target::Name(_) => Place { kind: "object", ..Place::default() },
            Target::Row(shard, _) => {
                let stored = catalog
                    .objects()
                    .find(|it| it.item.durable().is_some_and(|it| it.shard == shard));
                within("tuple", stored.map(|it| &**catalog.table_of(it).unwrap_or(it)))
            }
            Target::Advisory(database, key) => {
                let key = match key {
                    LockKey::One(key) => ((key >> 32) as u32, key as u32, 1),
                    LockKey::Two(first, second) => (first as u32, second as u32, 2),
                    LockKey::Load(shard) => ((shard >> 32) as u32, shard as u32, 3),
                };
                Place { kind: "advisory", database: Some(database), relation: None, key: Some(key) }
            }
        }
    }
}
