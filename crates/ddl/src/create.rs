//! What all `CREATE` statements share, and those for schemas and types.

use std::collections::HashSet;
use std::sync::Arc;

use freshet_catalog::{Durable, Item, Name, Namespace, Object, Operation, Privileges};
use freshet_repr::{EnumType, Error, ObjectId, Result, ShardId, bail, error};
use freshet_syntax::syntax::{Ddl, NewName, ObjectKind, ViewKind};
use freshet_syntax::{MAX_NAME_BYTES, clip};

use super::StatementBinder;
use crate::Command;

/// A name that is free, and the id of the object that will have it.
pub(crate) struct Place {
    pub id: ObjectId,
    pub parent: ObjectId,
    pub name: String,
}

/// A name as PostgreSQL makes one up: `relation_columns_label`, cut to fit, and with a number after
/// it if that is needed to make it free.
pub(crate) fn make_up_name(
    (relation, columns, label): (&str, &str, &str),
    mut is_free: impl FnMut(&str) -> bool,
) -> String {
    let (mut suffix, mut attempt) = (label.to_owned(), 0);
    loop {
        let room = MAX_NAME_BYTES - suffix.len() - 1 - usize::from(!columns.is_empty());
        // The longer part is shortened first.
        let for_columns = columns.len().min((room / 2).max(room.saturating_sub(relation.len())));
        let parts = [clip(relation, room - for_columns), clip(columns, for_columns), &suffix];
        let name = parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("_");
        if is_free(&name) {
            return name;
        }
        attempt += 1;
        suffix = format!("{label}{attempt}");
    }
}

pub(crate) fn check_schema_name(name: &str) -> Result<()> {
    if name.starts_with("pg_") {
        return Err(error!(RESERVED_NAME, "unacceptable schema name \"{name}\"")
            .with_detail("The prefix \"pg_\" is reserved for system schemas."));
    }
    Ok(())
}

pub(crate) fn name_taken(namespace: Namespace, name: &str) -> Error {
    match namespace {
        Namespace::Database => error!(DUPLICATE_DATABASE, "database \"{name}\" already exists"),
        Namespace::Schema(_) => error!(DUPLICATE_SCHEMA, "schema \"{name}\" already exists"),
        Namespace::Role => error!(DUPLICATE_OBJECT, "role \"{name}\" already exists"),
        Namespace::Cluster => error!(DUPLICATE_OBJECT, "cluster \"{name}\" already exists"),
        Namespace::Secret(_) => error!(DUPLICATE_OBJECT, "secret \"{name}\" already exists"),
        Namespace::Connection(_) => {
            error!(DUPLICATE_OBJECT, "connection \"{name}\" already exists")
        }
        Namespace::Sink(_) => error!(DUPLICATE_OBJECT, "sink \"{name}\" already exists"),
        Namespace::Stage(_) => error!(DUPLICATE_OBJECT, "stage \"{name}\" already exists"),
        Namespace::Type(_) => error!(DUPLICATE_OBJECT, "type \"{name}\" already exists"),
        _ => error!(DUPLICATE_TABLE, "relation \"{name}\" already exists"),
    }
}

pub(crate) fn check_label(label: &str) -> Result<()> {
    if label.len() > MAX_NAME_BYTES {
        return Err(error!(INVALID_NAME, "invalid enum label \"{label}\"")
            .with_detail(format!("Labels must be {MAX_NAME_BYTES} bytes or less.")));
    }
    Ok(())
}

impl StatementBinder<'_> {
    pub(crate) fn ddl(&mut self, ddl: &Ddl) -> Result<Command> {
        let (operations, tag) = match ddl {
            Ddl::CreateSchema { name, if_not_exists, owner } => {
                let owner = self.role(owner)?;
                let own_name = self.context.catalog.get(owner).map_or("", |role| &role.name);
                let name = name.as_ref().map_or(own_name, |name| &name.value);
                (Vec::from_iter(self.create_schema(name, owner, *if_not_exists)?), "CREATE SCHEMA")
            }
            Ddl::CreateTable(table) => (self.create_table(table)?, "CREATE TABLE"),
            Ddl::CreateSequence(create) => (self.create_sequence(create)?, "CREATE SEQUENCE"),
            Ddl::AlterSequence(alter) => (self.alter_sequence(alter)?, "ALTER SEQUENCE"),
            Ddl::CreateView(view) => {
                let tag = match view.kind {
                    ViewKind::Plain { .. } => "CREATE VIEW",
                    ViewKind::Materialized { .. } => "CREATE MATERIALIZED VIEW",
                };
                (self.create_view(view)?, tag)
            }
            Ddl::CreateRecursiveViews(views) => {
                (self.create_recursive_views(views)?, "CREATE MATERIALIZED VIEWS")
            }
            Ddl::CreateIndex(index) => {
                (self.create_indexes(std::slice::from_ref(index))?, "CREATE INDEX")
            }
            Ddl::CreateIndexes(indexes) => (self.create_indexes(indexes)?, "CREATE INDEXES"),
            Ddl::CreateExtension { name, if_not_exists } => {
                self.create_extension(&name.value, *if_not_exists)?;
                (Vec::new(), "CREATE EXTENSION")
            }
            Ddl::CreateEnum { name, labels } => {
                (Vec::from_iter(self.create_enum(name, labels)?), "CREATE TYPE")
            }
            Ddl::CreateSecret(name, secret) => {
                let place = self.claim_in_schema(Namespace::Secret, name)?;
                let sealed = self.context.catalog.seal(secret)?;
                let object = place
                    .map(|it| self.own(Object::builtin(it.id, Some(it.parent), &it.name, sealed)));
                (Vec::from_iter(object.map(Arc::new).map(Operation::Create)), "CREATE SECRET")
            }
            Ddl::CreateCluster { name, if_not_exists, options } => {
                let cluster = self.create_cluster(name, *if_not_exists, options)?;
                (Vec::from_iter(cluster.map(Arc::new).map(Operation::Create)), "CREATE CLUSTER")
            }
            Ddl::CreateConnection(name, system, options) => (
                Vec::from_iter(self.create_connection(name, *system, options)?),
                "CREATE CONNECTION",
            ),
            Ddl::CreateSource(create) => (self.create_source(create)?, "CREATE SOURCE"),
            Ddl::CreateSourceTable(create) => {
                (Vec::from_iter(self.create_source_table(create)?), "CREATE TABLE")
            }
            Ddl::CreateSink(create) => (Vec::from_iter(self.create_sink(create)?), "CREATE SINK"),
            Ddl::CreateStage { name, url, connection } => {
                (Vec::from_iter(self.create_stage(name, url, connection.as_ref())?), "CREATE STAGE")
            }
            Ddl::CopyView(copy) => {
                (Vec::from_iter(self.copy_view(copy)?), "CREATE MATERIALIZED VIEW")
            }
            Ddl::CopyIndex(copy) => (Vec::from_iter(self.copy_index(copy)?), "CREATE INDEX"),
            Ddl::CopyCluster(copy) => (self.copy_cluster(copy)?, "COPY CLUSTER"),
            Ddl::Refresh(name) => {
                let view = self.binder.own_relation(name)?;
                super::check_kind(&view, ObjectKind::MaterializedView)?;
                (Vec::new(), "REFRESH MATERIALIZED VIEW")
            }
            Ddl::Drop { kind, names, if_exists, cascade } => {
                return self.drop(*kind, names, *if_exists, *cascade);
            }
        };
        Ok(Command::Ddl { operations, tag })
    }

    pub(crate) fn new_id(&self) -> u64 {
        (self.context.new_id)()
    }

    pub(crate) fn new_shard(&self, retain_history: u64) -> Durable {
        Durable { shard: ShardId(self.new_id()), retain_history }
    }

    /// Claims a name in `parent`. `None` when it is taken and `IF NOT EXISTS` allows that.
    pub(crate) fn claim(
        &mut self,
        namespace: fn(ObjectId) -> Namespace,
        (parent, name): (ObjectId, String),
        if_not_exists: bool,
    ) -> Result<Option<Place>> {
        let full_name = Name(namespace(parent), name.clone());
        if self.is_free(&full_name) {
            self.claimed.insert(full_name);
            return Ok(Some(Place { id: ObjectId(self.new_id()), parent, name }));
        }
        self.skip_or_fail(namespace(parent), &name, if_not_exists).map(|()| None)
    }

    pub(crate) fn is_free(&mut self, name: &Name) -> bool {
        !self.claimed.contains(name) && self.binder.find(name.clone()).is_none()
    }

    /// Reports that `name` is taken.
    pub(crate) fn skip_or_fail(
        &mut self,
        namespace: Namespace,
        name: &str,
        skip: bool,
    ) -> Result<()> {
        let mut taken = name_taken(namespace, name);
        if !skip {
            return Err(taken);
        }
        taken.message.push_str(", skipping");
        self.notices.push(taken);
        Ok(())
    }

    pub(crate) fn claim_in_schema(
        &mut self,
        namespace: fn(ObjectId) -> Namespace,
        NewName { name, if_not_exists }: &NewName,
    ) -> Result<Option<Place>> {
        let name = self.binder.creation_schema(name)?;
        self.claim(namespace, name, *if_not_exists)
    }

    /// The object at `place`. It depends on all that has been named since the last one was made.
    pub(crate) fn new_object(&mut self, Place { id, parent, name }: Place, item: Item) -> Object {
        let depends_on = std::mem::take(&mut self.binder.dependencies);
        let create_sql = self.statement.text().to_owned();
        self.own(Object {
            create_sql,
            depends_on,
            ..Object::builtin(id, Some(parent), &name, item)
        })
    }

    pub(crate) fn create(&mut self, place: Place, item: Item) -> Operation {
        Operation::Create(Arc::new(self.new_object(place, item)))
    }

    pub(crate) fn claim_relation(&mut self, schema: ObjectId, name: String) -> Result<Place> {
        let place = self.claim(Namespace::Relation, (schema, name), false)?;
        place.ok_or_else(|| Error::internal("a relation was skipped"))
    }

    /// A name for a relation that the statement gives none.
    pub(crate) fn generate_name(&mut self, schema: ObjectId, parts: (&str, &str, &str)) -> String {
        make_up_name(parts, |name| {
            self.is_free(&Name(Namespace::Relation(schema), name.to_owned()))
        })
    }

    pub(crate) fn create_schema(
        &mut self,
        name: &str,
        owner: ObjectId,
        if_not_exists: bool,
    ) -> Result<Option<Operation>> {
        let name = name.to_owned();
        self.authority.require_on(Privileges::CREATE, self.context.database)?;
        self.require_member(owner)?;
        check_schema_name(&name)?;
        if self.binder.find_schema(&name).is_some() {
            let namespace = Namespace::Schema(self.context.database);
            return self.skip_or_fail(namespace, &name, if_not_exists).map(|()| None);
        }
        let place = self.claim(Namespace::Schema, (self.context.database, name), if_not_exists)?;
        let schema = place.map(|place| self.new_object(place, Item::Schema));
        Ok(schema.map(|schema| Operation::Create(Arc::new(self.give(schema, owner)))))
    }

    fn create_extension(&mut self, name: &str, if_not_exists: bool) -> Result<()> {
        if name != freshet_catalog::builtin::EXTENSION {
            bail!(FEATURE_NOT_SUPPORTED, "extension \"{name}\" is not available");
        } else if !if_not_exists {
            bail!(DUPLICATE_OBJECT, "extension \"{name}\" already exists");
        }
        self.notices
            .push(error!(DUPLICATE_OBJECT, "extension \"{name}\" already exists, skipping"));
        Ok(())
    }

    fn create_enum(&mut self, name: &NewName, labels: &[String]) -> Result<Option<Operation>> {
        let Some(place) = self.claim_in_schema(Namespace::Type, name)? else { return Ok(None) };
        let mut seen = HashSet::new();
        for label in labels {
            check_label(label)?;
            if !seen.insert(label) {
                bail!(UNIQUE_VIOLATION, "enum label \"{label}\" used more than once");
            }
        }
        let ty = EnumType { id: place.id, name: place.name.clone(), labels: labels.to_vec() };
        Ok(Some(self.create(place, Item::Enum(Arc::new(ty)))))
    }
}
