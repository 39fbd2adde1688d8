//! `DROP`.

use std::collections::BTreeSet;

use freshet_catalog::builtin;
use freshet_catalog::source::Origin;
use freshet_catalog::{Catalog, Item, Namespace, Object, Operation, UniqueKey};
use freshet_expr::quote_identifier;
use freshet_repr::{Error, ObjectId, Result, SqlState, Type, error};
use freshet_syntax::ast::{Ident, ObjectName};
use freshet_syntax::syntax::ObjectKind;

use super::{StatementBinder, check_kind, with_article};

use crate::Command;

/// How many dependents a message lists.
const MAX_LISTED: usize = 100;

fn tag(kind: ObjectKind) -> &'static str {
    match kind {
        ObjectKind::Schema => "DROP SCHEMA",
        ObjectKind::Table => "DROP TABLE",
        ObjectKind::View => "DROP VIEW",
        ObjectKind::MaterializedView => "DROP MATERIALIZED VIEW",
        ObjectKind::Index => "DROP INDEX",
        ObjectKind::Type => "DROP TYPE",
        ObjectKind::Sequence => "DROP SEQUENCE",
        ObjectKind::Cluster => "DROP CLUSTER",
        ObjectKind::Secret => "DROP SECRET",
        ObjectKind::Connection => "DROP CONNECTION",
        ObjectKind::Source => "DROP SOURCE",
        ObjectKind::Sink => "DROP SINK",
        ObjectKind::Stage => "DROP STAGE",
        ObjectKind::Role => "DROP ROLE",
        ObjectKind::Database => "DROP DATABASE",
    }
}

/// An object that goes only with `CASCADE`, and the one that takes it along.
struct Casualty<'a> {
    object: &'a Object,
    cause: &'a Object,
}

/// In the order in which PostgreSQL lists them. An index, constraint, owned sequence, partition or
/// subsource goes with its relation unasked.
fn casualties<'a>(
    catalog: &'a Catalog,
    roots: &[ObjectId],
    doomed: &BTreeSet<ObjectId>,
) -> Vec<Casualty<'a>> {
    let goes_unasked = |object: &Object| {
        let on = object.item.indexed().and_then(|on| catalog.owner_of(on));
        let source =
            object.item.origin().filter(|it| it.kind() == "subsource").and_then(Origin::source);
        let owner = on
            .map(|on| on.id)
            .or(object.attached_to().next())
            .or(source)
            .or(object.item.partition().map(|it| it.parent));
        owner.is_some_and(|owner| doomed.contains(&owner))
    };
    let mut seen = BTreeSet::from_iter(roots.iter().copied());
    let mut found = Vec::new();
    // Each entry is an object, its cause, and whether its own dependents are done.
    let mut stack: Vec<(&Object, Option<&Object>, bool)> =
        roots.iter().rev().filter_map(|id| Some((&**catalog.get(*id)?, None, false))).collect();
    while let Some((object, cause, is_expanded)) = stack.pop() {
        if is_expanded {
            found.extend(
                cause.filter(|_| !goes_unasked(object)).map(|cause| Casualty { object, cause }),
            );
        } else if cause.is_none() || seen.insert(object.id) {
            stack.push((object, cause, true));
            let group = object.item.group().iter().filter_map(|id| catalog.get(*id));
            let next = catalog.bound_to(object).chain(group);
            stack.extend(next.map(|next| (&**next, Some(object), false)));
            if matches!(object.item, Item::Sequence(_)) {
                let users = catalog.dependents(object.id).filter(|it| !doomed.contains(&it.id));
                stack.extend(users.map(|table| (&**table, Some(object), true)));
            }
        }
    }
    found.reverse();
    found
}

pub(crate) fn listing(lines: impl ExactSizeIterator<Item = String>) -> String {
    let unlisted = lines.len().saturating_sub(MAX_LISTED);
    let more = (unlisted > 0).then(|| format!("and {unlisted} more"));
    lines.take(MAX_LISTED).chain(more).collect::<Vec<_>>().join("\n")
}

impl StatementBinder<'_> {
    pub(crate) fn drop(
        &mut self,
        kind: ObjectKind,
        names: &[ObjectName],
        if_exists: bool,
        cascade: bool,
    ) -> Result<Command> {
        let mut roots = Vec::new();
        for name in names {
            if kind == ObjectKind::Type {
                refuse_builtin_type(name)?;
            }
            match self.binder.look_up(kind, name)? {
                Ok(object) => {
                    check_droppable(&object, kind)?;
                    let schema = self.context.catalog.schema_of(&object);
                    if !schema.is_some_and(|schema| self.authority.owns(schema)) {
                        self.authority.require_owner(&object)?;
                    }
                    self.refuse_constraint(&object)?;
                    self.refuse_heir(&object)?;
                    roots.push(object.id);
                    roots.extend(self.context.catalog.heirs(&object).iter().map(|it| it.id));
                }
                Err(missing) if if_exists => {
                    let message = format!("{missing}, skipping");
                    self.notices.push(Error::new(SqlState::SUCCESSFUL_COMPLETION, message));
                }
                Err(missing) => return Err(missing),
            }
        }
        if cascade && let Some(steps) = self.drop_with_columns(&roots)? {
            return Ok(Command::Alter { steps, tag: tag(kind) });
        }
        Ok(Command::Ddl { operations: self.drop_objects(&roots, cascade)?, tag: tag(kind) })
    }

    /// Drops `roots`, and with `cascade` what depends on them.
    pub(crate) fn drop_objects(
        &mut self,
        roots: &[ObjectId],
        cascade: bool,
    ) -> Result<Vec<Operation>> {
        let catalog = self.context.catalog;
        if !cascade {
            super::recursive_views::check_whole_groups(roots, |id| catalog.get(id))?;
        }
        let operations = catalog.dropping(roots);
        let dropped = operations.iter().filter(|it| matches!(it, Operation::Drop(_)));
        let doomed: BTreeSet<_> = dropped.map(Operation::target).collect();
        roots.iter().try_for_each(|id| self.refuse_identity(*id, &doomed))?;
        for object in doomed.iter().filter_map(|id| catalog.get(*id)) {
            if matches!(object.item.origin(), Some(Origin::Progress { source }) if !doomed.contains(source))
            {
                let message =
                    format!("cannot drop {} because its source requires it", self.describe(object));
                return Err(Error::new(SqlState::DEPENDENT_OBJECTS_STILL_EXIST, message));
            }
        }
        let casualties = casualties(catalog, roots, &doomed);
        if !cascade && !casualties.is_empty() {
            return Err(self.restricted(roots, &casualties));
        }
        // PostgreSQL would drop only the default that names it, and keep the table's rows.
        if let Some(Casualty { object, cause }) = casualties.iter().find(|casualty| {
            let is_in_doomed_schema = casualty.object.parent.is_some_and(|id| doomed.contains(&id));
            matches!(&casualty.object.item, Item::Table(table) if table.origin.is_none())
                && doomed.contains(&casualty.object.id)
                && !is_in_doomed_schema
        }) {
            let (table, ty) = (self.describe(object), self.describe(cause));
            return Err(error!(FEATURE_NOT_SUPPORTED, "cannot drop {ty} while {table} uses it")
                .with_hint("Drop the table first."));
        }
        let others = casualties.iter().map(|it| self.describe_casualty(it)).collect();
        self.announce_drops(others);
        self.binder.reads.objects.extend(operations.iter().map(Operation::target));
        let relations = doomed.iter().filter_map(|id| catalog.get(*id)?.item.relation());
        self.binder.reads.constrained.extend(relations.map(|(collection, _)| collection));
        Ok(operations)
    }

    fn refuse_identity(&mut self, id: ObjectId, doomed: &BTreeSet<ObjectId>) -> Result<()> {
        let catalog = self.context.catalog;
        let owner =
            catalog.get(id).and_then(|sequence| Some((sequence, catalog.identity_of(sequence)?)));
        let Some((sequence, owner)) = owner.filter(|(_, owner)| !doomed.contains(&owner.table))
        else {
            return Ok(());
        };
        let Some(table) = catalog.get(owner.table) else { return Ok(()) };
        let (sequence, column) =
            (self.describe(sequence), self.describe_column(table, owner.column));
        Err(error!(
            DEPENDENT_OBJECTS_STILL_EXIST,
            "cannot drop {sequence} because {column} requires it"
        )
        .with_hint(format!("You can drop {column} instead.")))
    }

    pub(crate) fn describe_column(&mut self, table: &Object, column: usize) -> String {
        let name = table.item.relation().map_or("", |(_, columns)| &columns[column].name);
        format!("column {name} of {}", self.describe(table))
    }

    /// Of a table, a sequence takes only a default along.
    fn describe_casualty(&mut self, Casualty { object, cause }: &Casualty<'_>) -> String {
        if let (Item::Table(table), Item::Sequence(_)) = (&object.item, &cause.item)
            && let Some(column) = table
                .defaults
                .iter()
                .position(|it| it.as_ref().is_some_and(|it| it.names(cause.id)))
        {
            return format!("default value for {}", self.describe_column(object, column));
        }
        self.describe(object)
    }

    fn refuse_constraint(&mut self, object: &Object) -> Result<()> {
        let Item::UniqueKey(UniqueKey { on, constraint: Some(_), .. }) = &object.item else {
            return Ok(());
        };
        let table = self.context.catalog.owner_of(*on).map(|table| self.describe(table));
        let (index, name, table) = (self.describe(object), &object.name, table.unwrap_or_default());
        Err(error!(
            DEPENDENT_OBJECTS_STILL_EXIST,
            "cannot drop {index} because constraint {name} on {table} requires it"
        )
        .with_hint(format!("You can drop constraint {name} on {table} instead.")))
    }

    fn refuse_heir(&mut self, index: &Object) -> Result<()> {
        let Some(original) = self.context.catalog.inherited_from(index) else { return Ok(()) };
        let [index, original] = [index, original].map(|it| self.describe(it));
        Err(error!(
            DEPENDENT_OBJECTS_STILL_EXIST,
            "cannot drop {index} because {original} requires it"
        )
        .with_hint(format!("You can drop {original} instead.")))
    }

    fn restricted(&mut self, roots: &[ObjectId], casualties: &[Casualty<'_>]) -> Error {
        let message = match roots {
            [id] if let Some(root) = self.context.catalog.get(*id) => {
                format!("cannot drop {} because other objects depend on it", self.describe(root))
            }
            _ => "cannot drop desired object(s) because other objects depend on them".to_owned(),
        };
        let lines = casualties.iter().map(|casualty| {
            format!(
                "{} depends on {}",
                self.describe_casualty(casualty),
                self.describe(casualty.cause)
            )
        });
        Error::new(SqlState::DEPENDENT_OBJECTS_STILL_EXIST, message)
            .with_detail(listing(lines))
            .with_hint("Use DROP ... CASCADE to drop the dependent objects too.")
    }

    /// Tells which other objects go, each as [`Self::describe`] gives it.
    pub(crate) fn announce_drops(&mut self, others: Vec<String>) {
        let lines = listing(others.iter().map(|other| format!("drop cascades to {other}")));
        self.notices.extend(match others.len() {
            0 => None,
            1 => Some(error!(SUCCESSFUL_COMPLETION, "{lines}")),
            count => Some(
                error!(SUCCESSFUL_COMPLETION, "drop cascades to {count} other objects")
                    .with_detail(lines),
            ),
        });
    }

    /// The kind and the name, with its schema unless the search path finds it without.
    pub(crate) fn describe(&mut self, object: &Object) -> String {
        let kind = object.item.kind();
        let namespace = match object.item {
            Item::Schema | Item::Cluster(_) | Item::Database(_) => {
                return format!("{kind} {}", object.name);
            }
            Item::Secret(_) => Namespace::Secret,
            Item::Connection(_) => Namespace::Connection,
            Item::Sink(_) => Namespace::Sink,
            Item::Stage(_) => Namespace::Stage,
            Item::Check(_) | Item::ForeignKey(_) => {
                let table = object.parent.and_then(|id| self.context.catalog.get(id));
                let table = table.map(|table| self.describe(table)).unwrap_or_default();
                return format!("constraint {} on {table}", object.name);
            }
            Item::Enum(_) => Namespace::Type,
            _ => Namespace::Relation,
        };
        let found = self.binder.find_object(&Ident::new(&object.name).into(), namespace);
        let is_visible = found.is_ok_and(|found| found.is_some_and(|found| found.id == object.id));
        let name = quote_identifier(&object.name);
        match object.parent.and_then(|id| self.context.catalog.get(id)) {
            Some(schema) if !is_visible => {
                format!("{kind} {}.{name}", quote_identifier(&schema.name))
            }
            _ => format!("{kind} {name}"),
        }
    }
}

pub(crate) fn required(what: &str) -> Error {
    error!(
        DEPENDENT_OBJECTS_STILL_EXIST,
        "cannot drop {what} because it is required by the database system"
    )
}

fn refuse_builtin_type(name: &ObjectName) -> Result<()> {
    let written = freshet_syntax::ast::DataType::Custom(name.clone(), Vec::new());
    let bare = match &*freshet_bind::name_parts(&freshet_syntax::type_name(&written)?.name)? {
        [bare] => bare.clone(),
        [schema, bare] if schema == "pg_catalog" => bare.clone(),
        _ => return Ok(()),
    };
    Type::from_catalog_name(&bare).map_or(Ok(()), |ty| Err(required(&format!("type {ty}"))))
}

fn check_droppable(object: &Object, kind: ObjectKind) -> Result<()> {
    if kind == ObjectKind::Cluster && object.name == builtin::DEFAULT_CLUSTER_NAME {
        return Err(required("cluster default"));
    }
    if builtin::is_system(object.id) {
        return Err(match object.item {
            Item::Schema => required(&format!("schema {}", object.name)),
            _ => crate::denied(object),
        });
    }
    check_kind(object, kind).map_err(|error| {
        let actual = object.item.kind();
        let (statement, thing) =
            (actual.trim_start_matches("sub").to_ascii_uppercase(), with_article(actual));
        error.with_hint(format!("Use DROP {statement} to remove {thing}."))
    })
}
