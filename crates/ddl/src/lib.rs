//! Definitions to catalog operations.
//!
//! A module for each kind of object holds what is its own. [`object`] holds what all kinds share:
//! names, owners, privileges, comments and dropping.
//!
//! `CREATE TABLE t (id serial PRIMARY KEY)` goes to [`table::create`], which adds a sequence, the
//! table and its key to a [`Draft`], each against the catalog as the ones before leave it. The
//! session gets the draft's steps and carries them out. Nothing here does I/O.

mod cluster;
mod collation;
mod composite;
mod connection;
mod database;
mod domain;
mod draft;
mod enum_type;
mod extension;
mod index;
mod materialized_view;
#[cfg(test)]
mod mutation_tests;
mod object;
mod pinned_plan;
mod policy;
mod publication;
mod role;
mod routine;
mod schema;
mod secret;
mod sequence;
mod sink;
mod source;
mod stage;
mod statistics;
mod table;
mod trigger;
mod user_type;
mod view;
mod webhook;

use crate::object::show::list_clause;
use std::sync::Arc;

use freshet_bind::{BindContext, Bound, Command, Described, Naming, edited_sql};
use freshet_catalog::{Item, Object, builtin};
use freshet_repr::{Result, Type};
use freshet_syntax::Statement;
use freshet_syntax::tree::{Change, Ddl, Syntax, ViewKind};

use crate::draft::Draft;
use crate::object::comment::comment;
use crate::object::create::check_creations;
use crate::object::drop::drop_named;
use crate::object::grant::{grant, set_default_privileges};
use crate::object::owner::{drop_owned, reassign_owned, set_owner};
use crate::object::rename::{check_may_name, rename_object, set_schema, swap_names};
use crate::object::show::{show_create, show_objects, storage_options};
use crate::object::{command_tag, configure, object_to_alter};
pub use crate::pinned_plan::replan;
pub use crate::role::password::{Verifier, verifier_for};
pub use crate::source::schema_change::follow_upstream;
pub use crate::statistics::{parts_sql as statistics_parts, sql as statistics_sql};
use crate::table::constraint::alter::rename_constraint;
use crate::table::show::constraint_sql;

/// Binds any statement. Queries, writes and the like go on to [`freshet_bind::bind`].
pub fn bind(
    statement: &Statement,
    parameters: Option<&[Type]>,
    session: &BindContext<'_>,
) -> Result<Bound> {
    let drafting = |bind: &dyn Fn(&mut Draft<'_>) -> Result<Described>| {
        let mut draft = Draft::new(session, statement);
        let described = bind(&mut draft)?;
        draft.finish(described, parameters.unwrap_or_default())
    };

    match &*statement.syntax {
        Syntax::Ddl(ddl) => drafting(&|draft| {
            let tag = define(draft, ddl)?;
            pinned_plan::sources::follow_sources(draft).map(|()| (draft.command(&tag), None))
        }),
        Syntax::CreateTableAs(create) => {
            let query = freshet_bind::bind(statement, &create.query, parameters, session)?;
            let bound = drafting(&|draft| Ok((table::create_as(draft, create, &query)?, None)))?;
            Ok(Bound { parameters: query.parameters, ..bound })
        }
        Syntax::Truncate(it) => {
            drafting(&|draft| Ok((table::truncate::truncate(draft, it)?, None)))
        }
        Syntax::MigrateSources => drafting(&source::migration::migrate_sources),
        Syntax::Explain { statement: inner, start, options } => {
            let bound = bind(&statement.rest(inner, *start), parameters, session)?;
            let command = Command::Explain { command: Box::new(bound.command), options: *options };
            let (command, columns) = freshet_bind::explained(command, options.format);
            Ok(Bound { command, columns, ..bound })
        }
        Syntax::ExplainObject { kind, name, aspect, format } => {
            drafting(&|draft| pinned_plan::explain(draft, *kind, name, *aspect, *format))
        }
        Syntax::ShowReplacements(schema) => {
            drafting(&|draft| materialized_view::replacement::show(draft, schema.as_ref()))
        }
        Syntax::ShowObjects { kind, schema } => {
            drafting(&|draft| show_objects(draft, *kind, schema.as_ref()))
        }
        Syntax::ShowCreate(kind, name) => drafting(&|draft| show_create(draft, *kind, name)),
        other => freshet_bind::bind(statement, other, parameters, session),
    }
}

/// Returns the command tag.
fn define(draft: &mut Draft<'_>, ddl: &Ddl) -> Result<String> {
    let (done, tag) = match ddl {
        Ddl::CreateSchema { name, if_not_exists, owner } => {
            (schema::create(draft, name.as_ref(), *if_not_exists, owner), "CREATE SCHEMA")
        }
        Ddl::CreateTable(it) => (table::create(draft, it), "CREATE TABLE"),
        Ddl::CreateSequence(it) => (sequence::create(draft, it), "CREATE SEQUENCE"),
        Ddl::CreateView(it) => match &it.kind {
            &ViewKind::Plain { or_replace, is_temporary, .. } => {
                (view::create(draft, it, or_replace, is_temporary), "CREATE VIEW")
            }
            ViewKind::Materialized(placement) => {
                (materialized_view::create(draft, it, placement), "CREATE MATERIALIZED VIEW")
            }
        },
        Ddl::CreateRecursiveViews(it) => {
            (materialized_view::recursive::create(draft, it), "CREATE MATERIALIZED VIEWS")
        }
        Ddl::CopyView(it) => {
            (materialized_view::copy::create(draft, it), "CREATE MATERIALIZED VIEW")
        }
        Ddl::Refresh(name) => {
            (materialized_view::refresh(draft, name), "REFRESH MATERIALIZED VIEW")
        }
        Ddl::CreateIndex(it) => (index::create(draft, std::slice::from_ref(it)), "CREATE INDEX"),
        Ddl::CreateIndexes(it) => (index::create(draft, it), "CREATE INDEXES"),
        Ddl::CopyIndex(it) => (index::copy(draft, it), "CREATE INDEX"),
        Ddl::CreateExtension(name, schema, version) => (
            extension::create(draft, name, schema.as_ref(), version.as_deref()),
            "CREATE EXTENSION",
        ),
        Ddl::CreateEnum { name, labels } => (enum_type::create(draft, name, labels), "CREATE TYPE"),
        Ddl::CreateComposite(name, fields) => {
            (composite::create(draft, name, fields), "CREATE TYPE")
        }

        Ddl::CreateCollation { name, original, options } => {
            (collation::create(draft, name, original.as_ref(), options), "CREATE COLLATION")
        }
        Ddl::CreatePublication { name, objects, options } => {
            (publication::create(draft, name, objects.as_ref(), options), "CREATE PUBLICATION")
        }
        Ddl::CreateWebhookTable(it) => (webhook::create_table(draft, it), "CREATE TABLE"),
        Ddl::CreateStatistics { name, kinds, parts, table } => {
            (statistics::create(draft, name, kinds, parts, table), "CREATE STATISTICS")
        }
        Ddl::DropAbsent { kind, subject } => {
            let subject = draft.statement.excerpt(*subject);
            draft.notice(format!("{kind} {subject} does not exist, skipping"));
            return Ok(format!(
                "DROP {}",
                kind.trim_start_matches("procedural ").to_ascii_uppercase()
            ));
        }

        Ddl::Reindex(kind, name) => (index::reindex(draft, *kind, name), "REINDEX"),
        Ddl::CreateDomain(it) => (domain::create(draft, it), "CREATE DOMAIN"),
        Ddl::CreateRoutine(it) => (
            routine::create(draft, it),
            if it.is_procedure { "CREATE PROCEDURE" } else { "CREATE FUNCTION" },
        ),
        Ddl::CreateAggregate(it) => (routine::aggregate::create(draft, it), "CREATE AGGREGATE"),
        Ddl::CreateTrigger(it) => (trigger::create(draft, it), "CREATE TRIGGER"),
        Ddl::CreatePolicy(it) => (policy::create(draft, it), "CREATE POLICY"),
        Ddl::CreateSecret(name, value) => (secret::create(draft, name, value), "CREATE SECRET"),
        Ddl::CreateCluster(name, it) => (cluster::create(draft, name, it), "CREATE CLUSTER"),
        Ddl::CopyCluster(it) => (cluster::copy::create(draft, it), "CREATE CLUSTER"),
        Ddl::CreateConnection(name, system, options) => {
            (connection::create(draft, name, *system, options), "CREATE CONNECTION")
        }
        Ddl::CreateSource(it) => (source::create(draft, it), "CREATE SOURCE"),
        Ddl::CreateSourceTable(it) => (source::table::create(draft, it), "CREATE TABLE"),
        Ddl::CreateSourceTables(it) => (source::table::create_all(draft, it), "CREATE TABLES"),
        Ddl::CreateSink(it) => (sink::create(draft, it), "CREATE SINK"),
        Ddl::CreateStage { name, url, connection } => {
            (stage::create(draft, name, url, connection.as_ref()), "CREATE STAGE")
        }
        Ddl::Drop { kind, names, if_exists, cascade, is_concurrent: _ } => {
            drop_named(draft, *kind, names, *if_exists, *cascade)?;
            return Ok(command_tag("DROP", *kind));
        }
        Ddl::Alter { kind, name, if_exists, is_only, change } => {
            let object = object_to_alter(draft, *kind, name, *if_exists, change)?;
            object.map_or(Ok(()), |it| alter(draft, &it, change, *is_only))?;
            return Ok(command_tag("ALTER", *kind));
        }
        Ddl::CreateDatabase(name, options) => {
            // It takes an attribute of the role, and no privilege.
            database::create(draft, name, options)?;
            return Ok("CREATE DATABASE".to_owned());
        }
        Ddl::DropDatabase { name, if_exists, force } => {
            (database::drop(draft, name, *if_exists, *force), "DROP DATABASE")
        }
        Ddl::Comment(subject, text) => (comment(draft, subject, text.clone()), "COMMENT"),
        Ddl::CreateRole(name, options) => (role::create(draft, name, options), "CREATE ROLE"),
        Ddl::AlterRole(name, change) => (role::alter(draft, name, change), "ALTER ROLE"),
        Ddl::AlterSystem(name, values) => (
            (draft.authority.require_superuser("execute ALTER SYSTEM"))
                .and_then(|()| configure(draft, builtin::CONFIGURATION, name, values)),
            "ALTER SYSTEM",
        ),
        Ddl::DropRoles { roles, if_exists } => (role::drop(draft, roles, *if_exists), "DROP ROLE"),
        Ddl::Membership { groups, members, how } => (
            role::grant(draft, groups, members, how),
            if how.revokes { "REVOKE ROLE" } else { "GRANT ROLE" },
        ),
        Ddl::Privileges { on, list } => {
            (grant(draft, on, list), if list.how.revokes { "REVOKE" } else { "GRANT" })
        }
        Ddl::Defaults { creators, schemas, class, list } => (
            set_default_privileges(draft, creators, schemas, *class, list),
            "ALTER DEFAULT PRIVILEGES",
        ),
        Ddl::Reassign { from, to } => (reassign_owned(draft, from, to), "REASSIGN OWNED"),
        Ddl::DropOwned { roles, cascade } => (drop_owned(draft, roles, *cascade), "DROP OWNED"),
    };
    done.and_then(|()| check_creations(draft)).map(|()| tag.to_owned())
}

fn alter(
    draft: &mut Draft<'_>,
    object: &Arc<Object>,
    change: &Change,
    is_only: bool,
) -> Result<()> {
    match change {
        Change::Rename(name) => {
            check_may_name(draft, object).and_then(|()| rename_object(draft, object, &name.value))
        }
        Change::SetSchema(schema) => set_schema(draft, object, schema),
        Change::Swap(other) => swap_names(draft, object, other),
        Change::Owner(role) => set_owner(draft, object, role),
        Change::RenameColumn(old, new) => table::column::rename(draft, object, old, new, is_only),
        Change::RenameConstraint(old, new) => rename_constraint(draft, object, old, &new.value),
        Change::Actions(actions) => table::alter::alter(draft, object, actions, is_only),
        Change::AddLabel { label, if_not_exists, neighbour } => {
            enum_type::add_label(draft, object, label, *if_not_exists, neighbour.as_ref())
        }
        Change::RenameLabel(old, new) => enum_type::rename_label(draft, object, old, new),
        Change::Attributes(changes) => composite::alter(draft, object, changes),
        Change::Domain(change) => domain::alter(draft, object, change),
        Change::RoutineOptions(options) => routine::alter(draft, object, options),
        Change::Policy(clauses) => policy::alter(draft, object, clauses),
        Change::Publication(change) => publication::alter(draft, object, change),
        Change::Webhook(clauses) => webhook::set(draft, object, clauses.as_deref()),
        Change::RefreshSchema => source::table::refresh_schema(draft, object),
        Change::Pause => source::set_paused(draft, object, true),
        Change::Resume => source::set_paused(draft, object, false),
        Change::Replan => pinned_plan::pin_anew(draft, object),
        Change::ApplyReplacement(name) => {
            materialized_view::replacement::apply(draft, object, name)
        }
        Change::SequenceOptions(options) => sequence::change_sequence(draft, object, options),
        Change::ClusterOptions(options) => cluster::alter(draft, object, options),
        Change::ConnectionOptions(options) => connection::alter(draft, object, options),
        Change::Secret(value) => secret::alter(draft, object, value),
        Change::DatabaseOptions(options) => database::alter(draft, object, options),
        Change::Setting(name, values) => configure(draft, object.id, name, values),
    }
}

/// The statement as it was written, or else, once an `ALTER` has outdated that, one that is made
/// from the catalog and names everything with its schema. `None` for a built-in object.
pub fn create_sql(naming: Naming<'_>, object: &Object) -> Result<Option<String>> {
    if !object.create_sql.is_empty() || builtin::is_system(object.id) {
        return Ok(Some(object.create_sql.clone()).filter(|sql| !sql.is_empty()));
    }
    let naming = Naming { search_path: &[], ..naming };
    let name = &naming.fully_qualified(object);
    if let Some(table) = naming.catalog.constrained_by(object) {
        let (table, constraint) = (naming.fully_qualified(table), constraint_sql(naming, object)?);
        return Ok(Some(format!("ALTER TABLE {table} ADD {constraint}")));
    }
    Ok(Some(match &object.item {
        Item::Database(_) => format!("CREATE DATABASE {name}"),
        Item::Schema => format!("CREATE SCHEMA {name}"),
        Item::Role(it) => role::sql(name, it),
        Item::Cluster(it) => cluster::sql(naming, name, it),
        Item::Secret(_) => secret::sql(name),
        Item::Connection(it) => connection::sql(naming, name, it),
        Item::Sink(it) => sink::sql(naming, name, it),
        Item::Stage(it) => stage::sql(naming, name, it),
        Item::Extension => extension::sql(naming, object),
        Item::Collation(it) => collation::sql(name, it),
        Item::Statistics(it) => statistics::sql(naming, name, it),
        Item::Table(it) => match &it.origin {
            Some(origin) => {
                source::show::sql(naming, object, origin) + &storage_options(it.durable, &[])
            }
            None => table::show::sql(naming, object, it)?,
        },
        Item::View(it) => format!(
            "CREATE VIEW {name}{} AS {}",
            list_clause(" WITH", it.options.listed()),
            edited_sql(naming, it)?
        ),
        Item::MaterializedView(it) => materialized_view::sql(naming, name, it)?,
        Item::Index(_) | Item::UniqueKey(_) => return index::sql(naming, object),
        Item::Sequence(it) => sequence::sql(name, it),
        Item::Type(it) => user_type::sql(naming, name, it),
        Item::Domain(it) => domain::sql(naming, name, it)?,
        Item::Routine(it) => naming.routine_sql(object, it),
        Item::Trigger(it) => naming.trigger_sql(object, it, false)?,
        Item::Policy(it) => naming.policy_sql(object, it)?,
        Item::Publication(it) => publication::sql(naming, object, it)?,
        Item::Check(_)
        | Item::PublicationMember(_)
        | Item::Webhook(_)
        | Item::ForeignKey(_)
        | Item::Ledger(_)
        | Item::Configuration(_)
        | Item::System(_) => {
            return Ok(None);
        }
    }))
}
