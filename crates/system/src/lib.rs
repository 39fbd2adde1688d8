//! System relations: the schemas `pg_catalog`, `information_schema` and `freshet_catalog`.
//!
//! Their rows are computed from the transaction's catalog when they are read, object by object.
//! For `SELECT relkind FROM pg_class WHERE relname = 't'`, [`lookup_keys`] says that `relname` is a
//! key. [`SessionCatalog::lookup`] finds the objects named `t`, notes that the transaction has read
//! them, and runs the declaration of `pg_class` in `relations.rs` on each.

mod activity;
mod collations;
mod connectors;
mod constraints;
mod declaration;
mod definitions;
mod dependencies;
mod empty;
mod freshet;
mod functions;
mod health;
mod indexes;
mod information_schema;
mod listing;
mod loads;
mod locks;
mod metrics;
mod mutable;
mod open_statements;
mod partitions;
mod privileges;
mod procedures;
mod relations;
mod replication;
mod roles;
mod routines;
mod rules;
mod server;
mod session_catalog;
mod settings;
mod sizes;
mod statements;
mod statistics;
mod types;
mod usage;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use freshet_catalog::{Catalog, Item, Object, Privileges, SystemRelation, builtin};
use freshet_expr::Scalar;
use freshet_repr::{CollectionId, Datum, Error, ObjectId, Result, Row};

use self::declaration::{About, Declaration};
use self::listing::Listing;
pub use self::metrics::metrics;
pub use self::mutable::warn_of_mutable_expressions;
pub use self::open_statements::{CursorInfo, PreparedInfo};
pub use self::replication::require_replication;
pub use self::session_catalog::{ReadLog, SessionCatalog};
pub use self::settings::{SessionSettings, SettingInfo};

static DECLARATIONS: LazyLock<BTreeMap<u64, Declaration>> = LazyLock::new(|| {
    let mut list = Vec::new();
    activity::declare(&mut list);

    collations::declare(&mut list);
    connectors::declare(&mut list);
    constraints::declare(&mut list);
    dependencies::declare(&mut list);
    empty::declare(&mut list);
    freshet::declare(&mut list);
    health::declare(&mut list);
    indexes::declare(&mut list);
    information_schema::declare(&mut list);
    loads::declare(&mut list);
    locks::declare(&mut list);
    mutable::declare(&mut list);

    open_statements::declare(&mut list);
    partitions::declare(&mut list);
    relations::declare(&mut list);
    replication::declare(&mut list);
    roles::declare(&mut list);
    routines::declare(&mut list);
    procedures::declare(&mut list);
    rules::declare(&mut list);
    server::declare(&mut list);
    settings::declare(&mut list);
    statements::declare(&mut list);
    statistics::declare(&mut list);
    types::declare(&mut list);
    usage::declare(&mut list);
    list.into_iter().map(|declaration| (declaration.id.into(), declaration)).collect()
});

/// The system relations as objects of the catalog. They are made at each start, and never stored.
pub fn objects() -> Result<Vec<Object>> {
    let object = |(id, relation): (&u64, &Declaration)| {
        let (collection, mut columns) = (CollectionId(*id), relation.columns.clone());
        // It identifies the row, and so shows whether an outer join found one.
        columns[0].nullable = relation.is_view;
        let item = Item::System(SystemRelation { collection, columns });
        let object = Object::builtin(ObjectId(*id), Some(relation.schema), relation.name, item);
        if [roles::PG_AUTHID, roles::PG_SHADOW].contains(id) {
            object
        } else {
            object.open_to_all(Privileges::SELECT)
        }
    };
    let mut objects: Vec<_> = DECLARATIONS.iter().map(object).collect();
    let known = builtin::initial_objects().into_iter().chain(builtin::supplied_objects());
    objects.extend(definitions::views(&Catalog::from_objects(known.chain(objects.clone())))?);
    Ok(objects)
}

fn declaration(collection: CollectionId) -> Result<&'static Declaration> {
    let found = DECLARATIONS.get(&collection.0);
    found.ok_or_else(|| Error::internal("a system relation is not declared"))
}

/// The keys by which [`SessionCatalog::lookup`] finds rows. None for other collections.
pub fn lookup_keys(collection: CollectionId) -> Vec<Vec<Scalar>> {
    let keys = DECLARATIONS.get(&collection.0).into_iter().flat_map(|relation| &relation.keys);
    keys.map(|column| vec![Scalar::Column(*column)]).collect()
}

impl SessionCatalog {
    /// All rows of a system relation.
    pub fn scan(&self, collection: CollectionId) -> Result<Vec<Row>> {
        let relation = declaration(collection)?;
        self.note(|reads| match relation.about {
            About::Server => {}
            About::Schemas => _ = reads.depended_on.insert(self.database),
            About::Databases => _ = reads.kinds.insert("database"),
            About::Roles => _ = reads.kinds.insert("role"),
            About::Shared => reads.kinds.extend(["database", "role"]),
            About::Types => reads.kinds.extend(["type", "domain"]),
            About::Routines => reads.kinds.extend(["function", "procedure", "aggregate"]),
            About::Objects | About::Homes | About::Grantable => reads.everything = true,
        });
        match relation.about {
            About::Server => self.rows(relation, self.catalog.get(builtin::PG_CATALOG)),
            About::Schemas => self.rows(relation, self.catalog.schemas(self.database)),
            About::Roles => self.rows(relation, self.catalog.roles().map(|(role, _)| role)),
            About::Databases
            | About::Shared
            | About::Homes
            | About::Grantable
            | About::Routines
            | About::Types
            | About::Objects => self.rows(relation, self.catalog.objects()),
        }
    }

    /// The rows of a system relation that have these `values` under one of its [`lookup_keys`].
    pub fn lookup(
        &self,
        collection: CollectionId,
        key: &[Scalar],
        values: &Row,
    ) -> Result<Vec<Row>> {
        let (Some(column), Some(value)) = (key[0].as_column(), values.iter().next()) else {
            return Err(Error::internal("a system relation has no such key"));
        };
        let mut objects: Vec<_> = match value {
            Datum::Int(oid) => {
                self.note(|reads| _ = reads.objects.insert(ObjectId(oid as u64)));
                u32::try_from(oid).ok().and_then(|oid| self.holder_of(oid)).into_iter().collect()
            }
            Datum::Text(name) => {
                self.note(|reads| _ = reads.bare_names.insert((self.database, name.to_owned())));
                self.catalog.all_named(self.database, name).collect()
            }
            _ => Vec::new(),
        };
        objects.extend(Vec::from_iter(objects.iter().filter_map(|it| self.catalog.table_of(it))));
        objects.sort_by_key(|object| object.id);
        objects.dedup_by_key(|object| object.id);
        objects.iter().for_each(|object| self.note_described(object));
        let mut rows = self.rows(declaration(collection)?, objects)?;
        rows.retain(|row| row.iter().nth(column) == Some(value));
        Ok(rows)
    }

    /// A guess at the number of rows of a system relation.
    pub fn estimated_rows(&self, collection: CollectionId) -> Option<u64> {
        let relation = DECLARATIONS.get(&collection.0)?;
        Some(if relation.about == About::Objects { 4 * self.catalog.size() as u64 } else { 100 })
    }

    fn is_about(&self, about: About, object: &Object) -> bool {
        let (listing, is_in) = (Listing::of(object), || self.catalog.is_in(self.database, object));
        match about {
            About::Server => true,
            About::Databases => listing == Listing::Database,
            About::Roles => listing == Listing::Role,
            About::Shared => matches!(listing, Listing::Database | Listing::Role),
            About::Schemas => listing == Listing::Schema && is_in(),
            About::Homes => object.id == self.database || (listing == Listing::Schema && is_in()),
            About::Grantable => {
                matches!(object.item, Item::Database(_) | Item::Cluster(_)) || is_in()
            }
            About::Types => {
                let has_type =
                    matches!(listing, Listing::Type | Listing::Relation("r" | "v" | "m"));
                object.id == builtin::PG_CATALOG || (has_type && is_in())
            }
            About::Objects => is_in(),
            About::Routines => {
                object.id == builtin::PG_CATALOG || (listing == Listing::Routine && is_in())
            }
        }
    }

    /// Tools take every schema that PostgreSQL lacks for a user's, and would dump or drop it. So
    /// `freshet_catalog` is listed only for a session that has it in its search path.
    fn is_listed(&self, object: &Object) -> bool {
        let schema = builtin::FRESHET_CATALOG;
        (object.id != schema && object.parent != Some(schema))
            || self.settings.search_path().iter().any(|it| Some(&**it) == self.name_of(schema))
    }

    fn rows<'a>(
        &self,
        relation: &Declaration,
        objects: impl IntoIterator<Item = &'a Arc<Object>>,
    ) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        for (count, object) in objects.into_iter().enumerate() {
            if count % 1024 == 0 {
                self.interrupt.check()?;
            }
            if self.is_about(relation.about, object) && self.is_listed(object) {
                (relation.rows)(self, object, &mut rows)?;
            }
        }
        Ok(rows)
    }
}
