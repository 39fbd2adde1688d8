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

const fn extension(name: &'static str, version: &'static str, comment: &'static str) -> Extension {
    Extension { name, version, comment }
}

#[rustfmt::skip]
pub const EXTENSIONS: [Extension; 12] = [
    PLPGSQL,
    extension("btree_gin", "1.3", "support for indexing common datatypes in GIN"),
    extension("btree_gist", "1.7", "support for indexing common datatypes in GiST"),
    extension("citext", "1.6", "data type for case-insensitive character strings"),
    extension("fuzzystrmatch", "1.1", "determine similarities and distance between strings"),
    extension("hstore", "1.8", "data type for storing sets of (key, value) pairs"),
    extension("ltree", "1.2", "data type for hierarchical tree-like structures"),
    extension("pg_stat_statements", "1.10", "track planning and execution statistics of all SQL statements executed"),
    extension("pg_trgm", "1.6", "text similarity measurement and index searching based on trigrams"),
    extension("pgcrypto", "1.3", "cryptographic functions"),
    extension("unaccent", "1.1", "text search dictionary that removes accents"),
    extension("uuid-ossp", "1.1", "generate universally unique identifiers (UUIDs)"),
];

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

/// Each with the type that it is for, and whether it is that type's default. Every method has all.
#[rustfmt::skip]
pub const OPERATOR_CLASSES: &[(&str, u32, bool)] = &[
    ("array_ops", 2277, true), ("bool_ops", 16, true), ("bpchar_ops", 1042, true),
    ("bytea_ops", 17, true), ("char_ops", 18, true), ("date_ops", 1082, true),
    ("enum_ops", 3500, true), ("float4_ops", 700, true), ("float8_ops", 701, true),
    ("int2_ops", 21, true), ("int4_ops", 23, true), ("int8_ops", 20, true),
    ("interval_ops", 1186, true), ("jsonb_ops", 3802, true), ("name_ops", 19, true),
    ("numeric_ops", 1700, true), ("oid_ops", 26, true), ("record_ops", 2249, true),
    ("text_ops", 25, true), ("time_ops", 1083, true), ("timestamp_ops", 1114, true),
    ("timestamptz_ops", 1184, true), ("uuid_ops", 2950, true), ("bpchar_pattern_ops", 1042, false),
    ("jsonb_path_ops", 3802, false), ("text_pattern_ops", 25, false), ("varchar_ops", 25, false),
    ("varchar_pattern_ops", 25, false), ("citext_ops", 15030, true),
    ("citext_pattern_ops", 15030, false), ("inet_ops", 869, true), ("cidr_ops", 869, false),
    ("macaddr_ops", 829, true), ("macaddr8_ops", 774, true), ("bit_ops", 1560, true),
    ("varbit_ops", 1562, true), ("timetz_ops", 1266, true), ("range_ops", 3831, true),
    ("multirange_ops", 4537, true), ("tsvector_ops", 3614, true), ("tsquery_ops", 3615, true),
    ("hstore_ops", 15032, true), ("gin_hstore_ops", 15032, false), ("gist_hstore_ops", 15032, false),
    ("ltree_ops", 15034, true), ("gist_ltree_ops", 15034, false), ("gin_trgm_ops", 25, false),
    ("gist_trgm_ops", 25, false),
];

/// Its place in [`OPERATOR_CLASSES`]. The classes of btree_gist and of BRIN stand for their type's default.
pub fn operator_class(name: &str) -> Option<usize> {
    let place = |name: &str| OPERATOR_CLASSES.iter().position(|class| class.0 == name);
    place(name).or_else(|| place(name.strip_prefix("gist_")?)).or_else(|| {
        let kinds = ["_minmax_ops", "_minmax_multi_ops", "_bloom_ops", "_inclusion_ops"];
        place(&format!("{}_ops", kinds.iter().find_map(|kind| name.strip_suffix(kind))?))
    })
}
