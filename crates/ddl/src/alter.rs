//! `ALTER` and `COMMENT`. A statement becomes steps, each bound against what the earlier ones leave.

mod carry;
mod column;
mod comment;
mod constraint;
mod database;
mod default;
mod grant;
mod migration;
mod owner;
mod pause;
mod rename;
mod replacement;
mod retype;
pub mod revision;
mod role;
mod table;
mod tuning;

use std::collections::BTreeSet;
use std::sync::Arc;

use freshet_catalog::{Catalog, Item, Object, Operation, builtin};
use freshet_repr::{Error, ObjectId, Result, SqlState, bail, error};
use freshet_syntax::ast::{Ident, ObjectName};
use freshet_syntax::syntax::{Alteration, Change, ObjectKind};

use super::{StatementBinder, check_kind};
use crate::{AlterStep, Command};

/// The steps so far, and the catalog as they leave it.
pub(crate) struct Draft<'b, 'a> {
    pub outer: &'b mut StatementBinder<'a>,
    pub catalog: Catalog,
    pub steps: Vec<AlterStep>,
}

impl StatementBinder<'_> {
    pub(crate) fn alteration(&mut self, alteration: &Alteration) -> Result<Command> {
        let mut draft = Draft::new(self);
        let tag = match alteration {
            Alteration::Alter { kind, name, if_exists, is_only, change } => {
                if let Some(object) = draft.subject(*kind, name, *if_exists, change)? {
                    draft.alter(&object, change, *is_only)?;
                }
                tag(*kind)
            }
            Alteration::Access(access) => draft.access(access)?,
            Alteration::Comment(subject, text) => {
                draft.comment(subject, text).map(|()| "COMMENT")?
            }
            Alteration::CreateDatabase { name, if_not_exists, options } => {
                draft.create_database(name, *if_not_exists, options).map(|()| "CREATE DATABASE")?
            }
            Alteration::DropDatabase { name, if_exists, force } => {
                draft.drop_database(name, *if_exists, *force).map(|()| "DROP DATABASE")?
            }
        };
        Ok(Command::Alter { steps: draft.steps, tag })
    }
}

pub(crate) fn tag(kind: ObjectKind) -> &'static str {
    match kind {
        ObjectKind::Schema => "ALTER SCHEMA",
        ObjectKind::Table => "ALTER TABLE",
        ObjectKind::View => "ALTER VIEW",
        ObjectKind::MaterializedView => "ALTER MATERIALIZED VIEW",
        ObjectKind::Index => "ALTER INDEX",
        ObjectKind::Sequence => "ALTER SEQUENCE",
        ObjectKind::Type => "ALTER TYPE",
        ObjectKind::Cluster => "ALTER CLUSTER",
        ObjectKind::Secret => "ALTER SECRET",
        ObjectKind::Connection => "ALTER CONNECTION",
        ObjectKind::Source => "ALTER SOURCE",
        ObjectKind::Sink => "ALTER SINK",
        ObjectKind::Stage => "ALTER STAGE",
        ObjectKind::Role => "ALTER ROLE",
        ObjectKind::Database => "ALTER DATABASE",
    }
}

pub(crate) fn column_of(relation: &Object, name: &Ident) -> Result<usize> {
    let columns = relation.item.relation().map_or(&[][..], |(_, columns)| columns);
    let index = columns.iter().position(|column| column.name == name.value);
    index.ok_or_else(|| super::missing_column(relation)(&name.value))
}

pub(crate) fn taken_column(relation: &Object, name: &str) -> Error {
    let relation = &relation.name;
    error!(DUPLICATE_COLUMN, "column \"{name}\" of relation \"{relation}\" already exists")
}

impl<'b, 'a> Draft<'b, 'a> {
    pub(crate) fn new(outer: &'b mut StatementBinder<'a>) -> Draft<'b, 'a> {
        Draft { catalog: outer.context.catalog.clone(), outer, steps: Vec::new() }
    }

    pub(crate) fn bind<T>(
        &mut self,
        bind: impl FnOnce(&mut StatementBinder<'_>) -> Result<T>,
    ) -> Result<T> {
        self.outer.within(&self.catalog, bind)
    }

    pub(crate) fn get(&self, id: ObjectId) -> Result<Arc<Object>> {
        let object = self.catalog.get(id).cloned();
        object.ok_or_else(|| Error::internal(format_args!("object {id} has gone")))
    }

    pub(crate) fn apply(&mut self, operation: Operation) -> Result<()> {
        self.catalog.apply(&operation)?;
        self.outer.binder.reads.objects.insert(operation.target());
        match self.steps.last_mut() {
            Some(AlterStep::Catalog(operations)) => operations.push(operation),
            _ => self.steps.push(AlterStep::Catalog(vec![operation])),
        }
        Ok(())
    }

    pub(crate) fn apply_all(
        &mut self,
        operations: impl IntoIterator<Item = Operation>,
    ) -> Result<()> {
        operations.into_iter().try_for_each(|operation| self.apply(operation))
    }

    /// Changes an object so that the statement that created it no longer describes it.
    pub(crate) fn change(&mut self, id: ObjectId, change: impl FnOnce(&mut Object)) -> Result<()> {
        let mut object = Object::clone(&*self.get(id)?);
        object.create_sql.clear();
        if let Some(view) = object.item.view_mut() {
            view.definition.bound.take();
        }
        change(&mut object);
        self.apply(Operation::Replace(Arc::new(object)))
    }

    /// The statement relies on there being no others.
    pub(crate) fn dependents(&mut self, id: ObjectId) -> Vec<Arc<Object>> {
        self.outer.binder.reads.depended_on.insert(id);
        self.catalog.dependents(id).cloned().collect()
    }

    /// Forgets the statements that name these objects, and the bound queries that read them.
    pub(crate) fn outdate_dependents(&mut self, ids: &[ObjectId]) -> Result<()> {
        let mut outdated = BTreeSet::new();
        for id in ids {
            for dependent in self.dependents(*id) {
                outdated.extend(self.catalog.constrained_by(&dependent).map(|table| table.id));
                outdated.insert(dependent.id);
            }
        }
        for id in outdated {
            let object = self.get(id)?;
            if !object.create_sql.is_empty() || object.item.view().is_some() {
                self.change(id, |_| {})?;
            }
        }
        Ok(())
    }

    /// Fails, unless the statement has an `IF [NOT] EXISTS` that allows it.
    pub(crate) fn skip_or_fail(&mut self, is_allowed: bool, reason: Error) -> Result<()> {
        if !is_allowed {
            return Err(reason);
        }
        let is_duplicate =
            [SqlState::DUPLICATE_COLUMN, SqlState::DUPLICATE_OBJECT, SqlState::DUPLICATE_DATABASE]
                .contains(&reason.state);
        let state = if is_duplicate { reason.state } else { SqlState::SUCCESSFUL_COMPLETION };
        self.outer.notices.push(Error::new(state, format!("{}, skipping", reason.message)));
        Ok(())
    }

    pub(crate) fn look_up(
        &mut self,
        kind: ObjectKind,
        name: &ObjectName,
    ) -> Result<Result<Arc<Object>>> {
        let written = freshet_bind::name_parts(name)?.join(".");
        Ok(self.outer.binder.look_up(kind, name)?.map_err(|missing| match kind {
            _ if missing.state == SqlState::INVALID_SCHEMA_NAME => missing,
            ObjectKind::Database => database::missing(&written),
            _ if !kind.is_relation() => missing,
            _ => error!(UNDEFINED_TABLE, "relation \"{written}\" does not exist"),
        }))
    }

    pub(crate) fn subject(
        &mut self,
        kind: ObjectKind,
        name: &ObjectName,
        if_exists: bool,
        change: &Change,
    ) -> Result<Option<Arc<Object>>> {
        let object = match self.look_up(kind, name)? {
            Ok(object) => object,
            Err(missing) => return self.skip_or_fail(if_exists, missing).map(|()| None),
        };
        if builtin::is_system(object.id) && kind != ObjectKind::Database {
            return Err(crate::denied(&object));
        }
        self.outer.binder.check_reachable(&object)?;
        self.outer.authority.require_owner(&object)?;
        // As in PostgreSQL, ALTER TABLE serves for every relation, and so does ALTER INDEX RENAME.
        if !matches!(
            (kind, change),
            (ObjectKind::Table, _) | (ObjectKind::Index, Change::Rename(_))
        ) {
            check_kind(&object, kind)?;
        }
        Ok(Some(object))
    }

    pub(crate) fn alter(
        &mut self,
        object: &Arc<Object>,
        change: &Change,
        is_only: bool,
    ) -> Result<()> {
        match change {
            Change::Rename(name) => {
                self.check_may_name(object)?;
                self.rename(object, &name.value)
            }
            Change::SetSchema(schema) => self.set_schema(object, schema),
            Change::RenameColumn(old, _) if object.item.partition().is_some() => {
                column_of(object, old)?;
                bail!(INVALID_TABLE_DEFINITION, "cannot rename inherited column \"{}\"", old.value)
            }
            Change::RenameColumn(old, _) if is_only && !self.partitions(object).is_empty() => {
                bail!(
                    INVALID_TABLE_DEFINITION,
                    "inherited column \"{}\" must be renamed in child tables too",
                    old.value
                )
            }
            Change::RenameColumn(old, new) => self
                .down_the_tree(object.id, &mut |this, it| this.rename_column(it, old, &new.value)),
            Change::RenameConstraint(old, new) => self.rename_constraint(object, old, &new.value),
            Change::Owner(role) => self.set_owner(object, role),
            Change::Actions(actions) if matches!(&object.item, Item::Table(it) if it.origin.is_none()) => {
                self.alter_table(object.id, actions, is_only)
            }
            Change::Actions(actions) => {
                actions.iter().try_for_each(|action| self.act_on_other(object.id, action))
            }
            Change::AddLabel { label, if_not_exists, neighbour } => {
                self.add_label(object, label, *if_not_exists, neighbour.as_ref())
            }
            Change::RenameLabel(old, new) => self.rename_label(object, old, new),
            Change::Pause => self.set_paused(object, true),
            Change::Resume => self.set_paused(object, false),
            Change::Replan => self.replan(object),
            Change::ApplyReplacement(name) => self.apply_replacement(object, name),
            Change::Swap(other) => self.swap(object, other),
            Change::ClusterOptions(options) => {
                let (cluster, secret) = self.outer.cluster_of(options, Some(object))?;
                self.change(object.id, |it| {
                    (it.item, it.depends_on) = (Item::Cluster(cluster), secret)
                })
            }
            Change::ConnectionOptions(options) => {
                let Item::Connection(old) = &object.item else {
                    return Err(Error::internal("not a connection"));
                };
                let (connection, secrets) = self.outer.connection(old.clone(), options)?;
                self.change(object.id, |it| {
                    (it.item, it.depends_on) = (Item::Connection(connection), secrets)
                })
            }
            Change::Secret(secret) => {
                let sealed = self.catalog.seal(secret)?;
                self.change(object.id, |it| it.item = sealed)
            }
            Change::DatabaseOptions(options) => self.set_database_options(object, options),
            Change::Setting(name, values) => self.configure(object, name.as_deref(), values),
        }
    }
}
