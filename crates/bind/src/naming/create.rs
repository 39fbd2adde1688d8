//! The statement that would create an object as it is now.

use std::fmt::Write;

use freshet_catalog::{
    Attribute, Cluster, ColumnDefault, DefaultKind, Durable, Item, Object, Remote, Sequence, Table,
    builtin,
};
use freshet_expr::quote_identifier;
use freshet_repr::{ObjectId, Result};

use super::Naming;
use super::spelling::quote_string;
use crate::view_sql::view_sql;

fn sequence_options(sequence: &Sequence) -> String {
    let Sequence { start, increment, min, max, cache, cycle, .. } = sequence;
    let cycle = if *cycle { " CYCLE" } else { "" };
    format!(
        "START WITH {start} INCREMENT BY {increment} MINVALUE {min} MAXVALUE {max} CACHE {cache}{cycle}"
    )
}

fn storage_options(durable: Durable, parameters: &[String]) -> String {
    let history = format!("RETAIN HISTORY FOR '{} microseconds'", durable.retain_history);
    let history = (durable.retain_history != 0).then_some(history);
    match Vec::from_iter(history.into_iter().chain(parameters.iter().cloned())).join(", ") {
        list if list.is_empty() => list,
        list => format!(" WITH ({list})"),
    }
}

impl<'a> Naming<'a> {
    /// The statement as it was written, or else, once an `ALTER` has outdated that, one that is
    /// made from the catalog and names everything with its schema. `None` for a built-in object.
    pub fn create_sql(&self, object: &'a Object) -> Result<Option<String>> {
        if !object.create_sql.is_empty() || builtin::is_system(object.id) {
            return Ok(Some(object.create_sql.clone()).filter(|sql| !sql.is_empty()));
        }
        Naming { search_path: &[], ..*self }.made_up(object)
    }

    fn made_up(&self, object: &'a Object) -> Result<Option<String>> {
        let name = self.fully_qualified(object);
        if let Some(table) = self.catalog.constrained_by(object) {
            let (table, constraint) = (self.fully_qualified(table), self.named_constraint(object)?);
            return Ok(Some(format!("ALTER TABLE {table} ADD {constraint}")));
        }
        let query = |view| view_sql(*self, view);
        Ok(Some(match &object.item {
            Item::Database(_) => format!("CREATE DATABASE {name}"),
            Item::Schema => format!("CREATE SCHEMA {name}"),
            Item::Role(role) => {
                let differs =
                    |it: &&(Attribute, &str)| role.has(it.0) != (it.0 == Attribute::Inherit);
                let words = Attribute::ALL.iter().filter(differs).map(|(attribute, word)| {
                    format!(
                        " {}{}",
                        if role.has(*attribute) { "" } else { "NO" },
                        word.to_uppercase()
                    )
                });
                let limit = role.connection_limit.map(|limit| format!(" CONNECTION LIMIT {limit}"));
                format!("CREATE ROLE {name}{}", String::from_iter(words.chain(limit)))
            }
            Item::Table(table) if let Some(origin) = &table.origin => {
                self.create_from_origin(object, table, origin)
                    + &storage_options(table.durable, &[])
            }
            Item::Connection(connection) => self.create_connection(&name, connection),
            Item::Sink(sink) => self.create_sink(&name, sink),
            Item::Stage(stage) => {
                let connection =
                    stage.connection.map(|id| format!(" CONNECTION = {}", self.name_of(id)));
                format!(
                    "CREATE STAGE {name} URL = {}{}",
                    quote_string(&stage.url),
                    connection.unwrap_or_default()
                )
            }
            Item::Table(table) => self.create_table(object, table)?,
            Item::View(view) => format!("CREATE VIEW {name} AS {}", query(view)?),
            Item::MaterializedView(view) => format!(
                "CREATE {} IN CLUSTER {}{} AS {}",
                match view.replaces {
                    Some(target) =>
                        format!("REPLACEMENT MATERIALIZED VIEW {name} FOR {}", self.name_of(target)),
                    None => format!("MATERIALIZED VIEW {name}"),
                },
                self.name_of(ObjectId(view.cluster.0)),
                storage_options(view.durable, &[]),
                query(&view.view)?
            ),
            Item::Cluster(cluster) => {
                format!("CREATE CLUSTER {name}{}", self.cluster_options(cluster))
            }
            Item::Secret(_) => format!("CREATE SECRET {name} AS '********'"),
            Item::Index(index) if let Some(view) = self.index(object) => {
                let (sql, cluster) =
                    (self.index_definition(&view, false)?, self.name_of(ObjectId(index.cluster.0)));
                let start = format!("CREATE INDEX {}", quote_identifier(&object.name));
                match cluster == quote_identifier(builtin::DEFAULT_CLUSTER_NAME) {
                    true => sql,
                    false => format!("{start} IN CLUSTER {cluster}{}", &sql[start.len()..]),
                }
            }
            Item::Sequence(sequence) => {
                format!("CREATE SEQUENCE {name} AS {} {}", sequence.ty, sequence_options(sequence))
            }
            Item::Enum(ty) => {
                let labels: Vec<_> = ty.labels.iter().map(|label| quote_string(label)).collect();
                format!("CREATE TYPE {name} AS ENUM ({})", labels.join(", "))
            }
            _ => return self.index(object).map(|it| self.index_definition(&it, false)).transpose(),
        }))
    }

    pub(super) fn name_of(&self, id: ObjectId) -> String {
        self.catalog.get(id).map_or_else(String::new, |object| self.fully_qualified(object))
    }

    fn cluster_options(&self, Cluster { workers, remote }: &Cluster) -> String {
        let remote = remote.as_ref().map(|Remote { addresses, secret, timeout }| {
            let addresses = Vec::from_iter(addresses.iter().map(|it| quote_string(it))).join(", ");
            let secret = self.name_of(*secret);
            format!("ADDRESSES = ({addresses}), SECRET = {secret}, TIMEOUT = '{timeout} ms'")
        });
        let workers = workers.map(|count| format!("WORKERS = {count}"));
        match Vec::from_iter(remote.into_iter().chain(workers)).join(", ") {
            list if list.is_empty() => list,
            list => format!(" ({list})"),
        }
    }

    fn named_constraint(&self, object: &'a Object) -> Result<String> {
        let definition = self.constraint_definition(object, true)?.unwrap_or_default();
        Ok(format!("CONSTRAINT {} {definition}", quote_identifier(&object.name)))
    }

    fn create_table(&self, object: &'a Object, table: &Table) -> Result<String> {
        let mut elements = Vec::new();
        for (column, default) in table.columns.iter().zip(&table.defaults) {
            let ty = self.format_type(&column.ty, column.typmod);
            let mut element = format!("{} {ty}", quote_identifier(&column.name));
            if let Some(default) = default {
                let _ = write!(element, " {}", self.value_clause(default, table)?);
            }
            elements.push(element + if column.nullable { "" } else { " NOT NULL" });
        }
        for dependent in self.catalog.dependents(object.id) {
            if self.catalog.constrained_by(dependent).is_some_and(|owner| owner.id == object.id) {
                elements.push(self.named_constraint(dependent)?);
            }
        }
        let (name, key) = (self.fully_qualified(object), self.partition_key(object).transpose()?);
        let attachment = table.partition.as_ref().map(|it| {
            let bound = self.bound(&it.bound, self);
            format!("; ALTER TABLE {} ATTACH PARTITION {name} {bound}", self.name_of(it.parent))
        });
        Ok(format!(
            "CREATE {}TABLE {name} ({}){}{}{}",
            if table.options.unlogged { "UNLOGGED " } else { "" },
            elements.join(", "),
            key.map(|key| format!(" PARTITION BY {key}")).unwrap_or_default(),
            storage_options(table.durable, &table.options.storage),
            attachment.unwrap_or_default()
        ))
    }

    fn value_clause(&self, default: &ColumnDefault, table: &Table) -> Result<String> {
        let value = self.default_value(default, &table.columns, false)?;
        Ok(match default.kind {
            DefaultKind::Plain => format!("DEFAULT {value}"),
            DefaultKind::Generated => format!("GENERATED ALWAYS AS ({value}) STORED"),
            DefaultKind::Identity { always, sequence } => {
                let options = match self.catalog.get(sequence).map(|object| &object.item) {
                    Some(Item::Sequence(sequence)) => format!(" ({})", sequence_options(sequence)),
                    _ => String::new(),
                };
                format!(
                    "GENERATED {} AS IDENTITY{options}",
                    if always { "ALWAYS" } else { "BY DEFAULT" }
                )
            }
        })
    }
}
