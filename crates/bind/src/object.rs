//! Finding the objects and columns that a statement names, and checking what they are.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use freshet_catalog::{Item, Name, Object, ObjectKind, Table};
use freshet_repr::{Column, Error, Result, bail, error};
use freshet_syntax::tree::{Ident, ObjectName, Subject, locate};

use crate::Resolver;

pub fn denied(system: &Object) -> Error {
    error!(INSUFFICIENT_PRIVILEGE, "permission denied: \"{}\" is a system catalog", system.name)
}

/// The table that `object` must be to be changed.
pub fn table_of(object: &Object) -> Result<&Table> {
    let (kind, name) = (object.item.kind(), &object.name);
    match &object.item {
        Item::Table(table) if table.origin.is_some() => {
            Err(error!(WRONG_OBJECT_TYPE, "cannot change {kind} \"{name}\"")
                .with_detail("It is read-only, since a source writes it."))
        }
        Item::Table(table) => Ok(table),
        Item::System(_) => Err(denied(object)),
        Item::View(_) => Err(error!(FEATURE_NOT_SUPPORTED, "cannot change view \"{name}\"")
            .with_hint("Change the tables that it reads.")),
        Item::Index(_) | Item::UniqueKey(_) => bail!(WRONG_OBJECT_TYPE, "\"{name}\" is an index"),
        _ => bail!(WRONG_OBJECT_TYPE, "cannot change {kind} \"{name}\""),
    }
}

pub fn with_article(kind: &str) -> String {
    format!(
        "{} {kind}",
        if matches!(kind, "index" | "extension" | "aggregate") { "an" } else { "a" }
    )
}

pub fn check_kind(object: &Object, kind: ObjectKind) -> Result<()> {
    if !object.item.object_kind().is_some_and(|own| kind.covers(own)) {
        bail!(WRONG_OBJECT_TYPE, "\"{}\" is not {}", object.name, with_article(kind.word()));
    }
    Ok(())
}

/// For what cannot be done with a relation of this kind.
pub fn wrong_kind(message: String, relation: &Object) -> Error {
    let kind = relation.item.kind();
    let ending = if kind.ends_with('x') { "es" } else { "s" };
    error!(WRONG_OBJECT_TYPE, "{message}")
        .with_detail(format!("This operation is not supported for {kind}{ending}."))
}

/// None for what is no relation.
pub fn columns_of(relation: &Object) -> &[Column] {
    relation.item.relation().map_or(&[], |(_, columns)| columns)
}

pub fn column_named(relation: &Object, name: &str) -> Result<usize> {
    let index = columns_of(relation).iter().position(|column| column.name == name);
    index.ok_or_else(|| missing_column(relation)(name))
}

/// Finds each name among `columns`. `missing` and `repeated` make the errors.
pub fn column_numbers(
    columns: &[Column],
    names: &[Ident],
    missing: impl Fn(&str) -> Error,
    repeated: impl Fn(&str) -> Error,
) -> Result<Vec<usize>> {
    let mut seen = vec![false; columns.len()];
    let mut next = 0;
    let number = |name: &Ident| {
        // Lists tend to follow the table's order, so the search starts after the last find.
        let mut order = (next..columns.len()).chain(0..next);
        let Some(number) = order.find(|number| columns[*number].name == name.value) else {
            return Err(locate(missing(&name.value), name.span));
        };
        if std::mem::replace(&mut seen[number], true) {
            return Err(locate(repeated(&name.value), name.span));
        }
        next = number + 1;
        Ok(number)
    };
    names.iter().map(number).collect()
}

pub fn missing_column(relation: &Object) -> impl Fn(&str) -> Error {
    let relation = &relation.name;
    move |name| {
        error!(UNDEFINED_COLUMN, "column \"{name}\" of relation \"{relation}\" does not exist")
    }
}

pub fn unknown_column(name: &str) -> Error {
    error!(UNDEFINED_COLUMN, "column \"{name}\" does not exist")
}

pub fn repeated_column(name: &str) -> Error {
    error!(DUPLICATE_COLUMN, "column \"{name}\" specified more than once")
}

pub fn missing_constraint(table: &Object, name: &str) -> Error {
    error!(UNDEFINED_OBJECT, "constraint \"{name}\" for table \"{}\" does not exist", table.name)
}

pub const MAX_COLUMNS: usize = 1600;

pub fn too_many_columns() -> Error {
    error!(TOO_MANY_COLUMNS, "tables can have at most {MAX_COLUMNS} columns")
}

/// Checks that `columns` can be those of a table or view.
pub fn check_columns(columns: &[Column]) -> Result<()> {
    if columns.len() > MAX_COLUMNS {
        return Err(too_many_columns());
    }
    let mut names = HashSet::new();
    match columns.iter().find(|column| !names.insert(&column.name)) {
        Some(column) => Err(repeated_column(&column.name)),
        None => Ok(()),
    }
}

impl Resolver<'_> {
    /// The object of this kind and name, or else the error that says which part is missing.
    pub fn look_up(&mut self, kind: ObjectKind, name: &ObjectName) -> Result<Result<Arc<Object>>> {
        let found = if kind.is_in_schema() {
            self.find_object(name, kind.namespace())?
        } else if kind == ObjectKind::Schema {
            self.find_schema(&name.to_string())
        } else {
            self.find(Name(kind.namespace()(self.database), name.to_string()))
        };
        if let Some(object) = found {
            return Ok(Ok(object));
        }
        if let [.., schema, _] = &*name.0
            && self.find_schema(&schema.value).is_none()
        {
            return Ok(Err(error!(INVALID_SCHEMA_NAME, "schema \"{schema}\" does not exist")));
        }
        let (word, bare) = (kind.word(), name.bare());
        Ok(Err(match kind {
            ObjectKind::Schema => error!(INVALID_SCHEMA_NAME, "schema \"{bare}\" does not exist"),
            ObjectKind::Extension if bare == freshet_catalog::builtin::PLPGSQL.name => {
                return Err(Error::unsupported(format_args!("changing the extension {bare}")));
            }
            ObjectKind::Type | ObjectKind::Domain => {
                error!(UNDEFINED_OBJECT, "type \"{name}\" does not exist")
            }
            ObjectKind::Table
            | ObjectKind::View
            | ObjectKind::MaterializedView
            | ObjectKind::Sequence => {
                error!(UNDEFINED_TABLE, "{word} \"{bare}\" does not exist")
            }
            _ => error!(UNDEFINED_OBJECT, "{word} \"{bare}\" does not exist"),
        }))
    }

    pub fn object(&mut self, kind: ObjectKind, name: &ObjectName) -> Result<Arc<Object>> {
        let object = self.look_up(kind, name)?.map_err(|missing| locate(missing, name.span()))?;
        check_kind(&object, kind)?;
        Ok(object)
    }

    pub fn subject(&mut self, kind: ObjectKind, subject: &Subject) -> Result<Arc<Object>> {
        let object = self
            .look_up_subject(kind, subject)?
            .map_err(|missing| locate(missing, subject.span()))?;
        // An aggregate passes for a function, but in `DROP`.
        let is_aggregate = kind == ObjectKind::Function
            && object.item.object_kind() == Some(ObjectKind::Aggregate);
        if is_aggregate { Ok(object) } else { check_kind(&object, kind).map(|()| object) }
    }

    /// Refuses system relations, whose changes no dataflow sees. Also counts the views within views
    /// as read, since a plan has their definitions built in.
    pub fn check_maintainable(&mut self) -> Result<()> {
        let mut seen = BTreeSet::new();
        let mut pending = Vec::from_iter(self.dependencies.iter().copied());
        while let Some(id) = pending.pop() {
            let Some(object) = self.catalog.get(id).filter(|_| seen.insert(id)) else {
                continue;
            };
            let kind = match &object.item {
                Item::Sequence(_) => "sequence",
                Item::System(_) => "system relation",
                item => {
                    pending
                        .extend(object.depends_on.iter().filter(|_| matches!(item, Item::View(_))));
                    continue;
                }
            };
            return Err(error!(
                FEATURE_NOT_SUPPORTED,
                "cannot maintain a query over the {kind} \"{}\"", object.name
            )
            .with_hint("Read it with SELECT, or through a plain view."));
        }
        self.reads.objects.extend(seen);
        Ok(())
    }
}
