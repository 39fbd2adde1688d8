//! The objects that exist without a `CREATE`. Their ids are fixed, and PostgreSQL's where it has them.

use freshet_repr::{ClusterId, ObjectId, ShardId};

use crate::{Cluster, Database, Durable, Item, Object};

/// Lower ids belong to built-in objects.
pub const FIRST_USER_ID: u64 = 16384;

pub const DATABASE: ObjectId = ObjectId(5);
pub const PG_CATALOG: ObjectId = ObjectId(11);
pub const PUBLIC: ObjectId = ObjectId(2200);
pub const FRESHET_CATALOG: ObjectId = ObjectId(15000);
pub const DEFAULT_CLUSTER: ClusterId = ClusterId(15001);
/// Some cluster always has this name. `SWAP` can give it to another.
pub const DEFAULT_CLUSTER_NAME: &str = "default";
pub const INFORMATION_SCHEMA: ObjectId = ObjectId(13000);

pub const LEDGER: ShardId = ShardId(15002);

/// The database `postgres`, to which tools connect to create or list others, and its `public`.
const POSTGRES: ObjectId = ObjectId(15010);
const POSTGRES_PUBLIC: ObjectId = ObjectId(15011);

/// The one role, which owns everything.
pub const SUPERUSER: &str = "freshet";
pub const SUPERUSER_ID: u32 = 10;

/// By OID. All sort by code point.
pub const COLLATIONS: [(u32, &str); 4] =
    [(100, "default"), (950, "C"), (951, "POSIX"), (962, "ucs_basic")];

/// What a new data folder stores. Users may drop `public`, so these live in storage.
pub fn initial_objects() -> Vec<Object> {
    let ledger = Item::Ledger(Durable { shard: LEDGER, retain_history: 0 });
    let cluster = Item::Cluster(Cluster::default());
    vec![
        Object::builtin(DATABASE, None, "freshet", Item::Database(Database::default())),
        public_schema(PUBLIC, DATABASE),
        Object::builtin(POSTGRES, None, "postgres", Item::Database(Database::default())),
        public_schema(POSTGRES_PUBLIC, POSTGRES),
        Object::builtin(ObjectId(DEFAULT_CLUSTER.0), None, DEFAULT_CLUSTER_NAME, cluster),
        Object::builtin(ObjectId(LEDGER.0), None, "ledger", ledger),
    ]
}

/// The schema that each database starts with.
pub fn public_schema(id: ObjectId, database: ObjectId) -> Object {
    let mut schema = Object::builtin(id, Some(database), "public", Item::Schema);
    schema.comments.own = Some("standard public schema".to_owned());
    schema
}

/// The schemas of system relations, which each version of the server supplies afresh.
pub fn system_schemas() -> Vec<Object> {
    vec![
        Object::builtin(PG_CATALOG, Some(DATABASE), "pg_catalog", Item::Schema),
        Object::builtin(FRESHET_CATALOG, Some(DATABASE), "freshet_catalog", Item::Schema),
        Object::builtin(INFORMATION_SCHEMA, Some(DATABASE), "information_schema", Item::Schema),
    ]
}

/// Whether users may neither drop the object nor create anything in it.
pub fn is_system(id: ObjectId) -> bool {
    let users = [PUBLIC, POSTGRES, POSTGRES_PUBLIC, ObjectId(DEFAULT_CLUSTER.0)];
    id.0 < FIRST_USER_ID && !users.contains(&id)
}
