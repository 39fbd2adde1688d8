//! Databases. Each has its own schemas, and all share those of the system.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_repr::{Ctype, ObjectId};

use crate::{Catalog, Item, Name, Namespace, Object, builtin};

#[derive(Clone, Debug)]
pub struct Database {
    /// What `ALTER DATABASE ... SET` gives each new session.
    pub settings: BTreeMap<String, String>,
    /// As in PostgreSQL, it does not bind a superuser.
    pub connection_limit: Option<u32>,
    pub allows_connections: bool,
    pub is_template: bool,
    pub ctype: Ctype,
    /// `None` sorts by code point.
    pub collation: Option<crate::Collation>,
}

impl Default for Database {
    fn default() -> Database {
        let (settings, connection_limit, is_template) = Default::default();
        Database {
            settings,
            connection_limit,
            allows_connections: true,
            is_template,
            ctype: Ctype::Unicode,
            collation: None,
        }
    }
}

fn is_shared(schema: &Object) -> bool {
    matches!(schema.item, Item::Schema) && builtin::is_system(schema.id)
}

impl Catalog {
    pub fn ctype(&self, database: ObjectId) -> Ctype {
        match self.get(database).map(|it| &it.item) {
            Some(Item::Database(database)) => database.ctype,
            _ => Ctype::default(),
        }
    }
    /// Where an extension that has only functions was put. All others count as being in `pg_catalog`,
    /// so that a dump's operators and types mean the same under any search path.
    pub fn extension_schema(&self, database: ObjectId, name: &str) -> Option<&Arc<Object>> {
        let has_only_functions =
            matches!(name, "fuzzystrmatch" | "pgcrypto" | "unaccent" | "uuid-ossp");
        let extension = self
            .find(&Name(Namespace::Extension(database), name.to_owned()))
            .filter(|_| has_only_functions)?;
        extension.depends_on.iter().find_map(|id| self.get(*id))
    }

    pub fn find_schema(&self, database: ObjectId, name: &str) -> Option<&Arc<Object>> {
        let within = |database| self.find(&Name(Namespace::Schema(database), name.to_owned()));
        within(database).or_else(|| within(builtin::DATABASE).filter(|schema| is_shared(schema)))
    }

    pub fn schemas(&self, database: ObjectId) -> impl Iterator<Item = &Arc<Object>> {
        let shared = self.dependents(builtin::DATABASE).filter(|schema| is_shared(schema));
        let own = self.dependents(database).filter(|it| matches!(it.item, Item::Schema));
        shared.chain(own.filter(|schema| !is_shared(schema)))
    }

    /// The schema of this name, and the relations and types that have it in any schema.
    pub fn all_named(&self, database: ObjectId, name: &str) -> impl Iterator<Item = &Arc<Object>> {
        let spaces = (self.schemas(database))
            .flat_map(|schema| [Namespace::Relation(schema.id), Namespace::Type(schema.id)]);
        let found = spaces.filter_map(move |space| self.find(&Name(space, name.to_owned())));
        found.chain(self.find_schema(database, name))
    }

    /// Whether a session of `database` sees the object. Databases and clusters are in none.
    pub fn is_in(&self, database: ObjectId, object: &Object) -> bool {
        let schema = match object.item {
            Item::Schema | Item::Extension | Item::Publication(_) => Some(object),
            _ => self.schema_of(object).map(|schema| &**schema),
        };
        schema.is_some_and(|schema| schema.parent == Some(database) || is_shared(schema))
    }

    /// The schemas of `database` and all that is in them, in the order of their ids.
    pub fn objects_in(&self, database: ObjectId) -> impl Iterator<Item = &Arc<Object>> {
        self.objects().filter(move |object| self.is_in(database, object))
    }
}
