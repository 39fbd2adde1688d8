//! The objects that exist without a `CREATE`. Their ids are fixed, and PostgreSQL's where it has them.

use freshet_repr::{ClusterId, ObjectId, ShardId};

use crate::{Attribute, Cluster, Database, Durable, Item, Object, Privileges, Rights, Role};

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
/// It exists from the first `ALTER SYSTEM` on.
pub const CONFIGURATION: ObjectId = ObjectId(15003);

/// The database `postgres`, to which tools connect to create or list others, and its `public`.
const POSTGRES: ObjectId = ObjectId(15010);
const POSTGRES_PUBLIC: ObjectId = ObjectId(15011);

/// What `CREATE EXTENSION` can name. All that it has is built in.
pub struct Extension {
    pub name: &'static str,
    pub version: &'static str,
    pub comment: &'static str,
}

/// Every PostgreSQL database has it, and frameworks ask for it unprompted.
pub const PLPGSQL: Extension =
    Extension { name: "plpgsql", version: "1.0", comment: "PL/pgSQL procedural language" };
pub const CITEXT: Extension = Extension {
    name: "citext",
    version: "1.6",
    comment: "data type for case-insensitive character strings",
};
const STATEMENT_STATISTICS: Extension = Extension {
    name: "pg_stat_statements",
    version: "1.10",
    comment: "track planning and execution statistics of all SQL statements executed",
};
pub const EXTENSIONS: [Extension; 3] = [PLPGSQL, CITEXT, STATEMENT_STATISTICS];

/// The first role. It stays a superuser.
pub const SUPERUSER: &str = "freshet";
pub const SUPERUSER_ID: ObjectId = ObjectId(10);
/// `PUBLIC`, as a grantee.
pub const EVERYBODY: ObjectId = ObjectId(0);

pub const READ_ALL_STATS: ObjectId = ObjectId(3375);
pub const SIGNAL_BACKEND: ObjectId = ObjectId(4200);
pub const READ_SERVER_FILES: ObjectId = ObjectId(4569);
pub const WRITE_SERVER_FILES: ObjectId = ObjectId(4570);
pub const DATABASE_OWNER: ObjectId = ObjectId(6171);
pub const READ_ALL_DATA: ObjectId = ObjectId(6181);
pub const WRITE_ALL_DATA: ObjectId = ObjectId(6182);
pub const CREATE_CLUSTER: ObjectId = ObjectId(15020);
pub const CREATE_CONNECTION: ObjectId = ObjectId(15021);

const PREDEFINED_ROLES: [(ObjectId, &str); 9] = [
    (READ_ALL_STATS, "pg_read_all_stats"),
    (SIGNAL_BACKEND, "pg_signal_backend"),
    (READ_SERVER_FILES, "pg_read_server_files"),
    (WRITE_SERVER_FILES, "pg_write_server_files"),
    (DATABASE_OWNER, "pg_database_owner"),
    (READ_ALL_DATA, "pg_read_all_data"),
    (WRITE_ALL_DATA, "pg_write_all_data"),
    (CREATE_CLUSTER, "pg_create_cluster"),
    (CREATE_CONNECTION, "pg_create_connection"),
];

pub fn is_predefined_role(id: ObjectId) -> bool {
    PREDEFINED_ROLES.iter().any(|role| role.0 == id)
}

/// By OID. All sort by code point.
pub const COLLATIONS: [(u32, &str); 4] =
    [(100, "default"), (950, "C"), (951, "POSIX"), (962, "ucs_basic")];

/// What a new data folder stores. Users may drop `public`, so these live in storage.
pub fn initial_objects() -> Vec<Object> {
    let ledger = Item::Ledger(Durable { shard: LEDGER, retain_history: 0 });
    let cluster = Item::Cluster(Cluster::default());
    let superuser = Item::Role(Role::with(Attribute::ALL.map(|(attribute, _)| attribute)));
    vec![
        Object::builtin(SUPERUSER_ID, None, SUPERUSER, superuser),
        Object::builtin(DATABASE, None, "freshet", Item::Database(Database::default())),
        public_schema(PUBLIC, DATABASE),
        Object::builtin(POSTGRES, None, "postgres", Item::Database(Database::default())),
        public_schema(POSTGRES_PUBLIC, POSTGRES),
        Object::builtin(ObjectId(DEFAULT_CLUSTER.0), None, DEFAULT_CLUSTER_NAME, cluster)
            .open_to_all(Privileges::USAGE | Privileges::CREATE),
        Object::builtin(ObjectId(LEDGER.0), None, "ledger", ledger),
    ]
}

pub fn empty_configuration() -> Object {
    Object::builtin(CONFIGURATION, None, "configuration", Item::Configuration(Default::default()))
}

/// The schema that each database starts with.
pub fn public_schema(id: ObjectId, database: ObjectId) -> Object {
    let mut schema = Object::builtin(id, Some(database), "public", Item::Schema);
    schema.comments.own = Some("standard public schema".to_owned());
    Object { rights: Rights::owned_by(DATABASE_OWNER), ..schema }.open_to_all(Privileges::USAGE)
}

/// The schemas of system relations and the predefined roles, which each version of the server
/// supplies afresh.
pub fn supplied_objects() -> Vec<Object> {
    let schemas = [
        (PG_CATALOG, "pg_catalog"),
        (FRESHET_CATALOG, "freshet_catalog"),
        (INFORMATION_SCHEMA, "information_schema"),
    ];
    let schema = |(id, name)| {
        Object::builtin(id, Some(DATABASE), name, Item::Schema).open_to_all(Privileges::USAGE)
    };
    let role =
        |(id, name)| Object::builtin(id, None, name, Item::Role(Role::with([Attribute::Inherit])));
    schemas.map(schema).into_iter().chain(PREDEFINED_ROLES.map(role)).collect()
}

/// Whether users may neither drop the object nor create anything in it.
pub fn is_system(id: ObjectId) -> bool {
    let users = [PUBLIC, POSTGRES, POSTGRES_PUBLIC, ObjectId(DEFAULT_CLUSTER.0)];
    id.0 < FIRST_USER_ID && !users.contains(&id)
}
