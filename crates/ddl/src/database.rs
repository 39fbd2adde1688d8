//! Databases.

mod template;

use freshet_catalog::Collation;
use std::sync::Arc;

use freshet_bind::AlterStep;
use freshet_catalog::{
    Attribute, Database, Item, Name, Namespace, Object, ObjectKind, Operation, builtin,
};
use freshet_repr::charset::Encoding;
use freshet_repr::{Error, ObjectId, Result, bail, error};
use freshet_syntax::tree::{Ident, NamedOption, NewName, OptionValue, RoleName, locate};

use crate::draft::Draft;
use crate::object::create::{is_available, with_owner};
use crate::object::drop::required_by_system;
use crate::object::look_up;
use crate::role::{require_attribute, require_member, role_id};

pub fn create(draft: &mut Draft<'_>, new: &NewName, options: &[NamedOption]) -> Result<()> {
    let name = new.name.bare();
    require_attribute(draft, Attribute::CreateDatabase, "create database")?;
    let (mut database, mut owner) = (Database::default(), draft.session.role);
    for option in options {
        if let ("owner", Ok(role)) = (&*option.name.value, option.text()) {
            owner = role_id(draft, &RoleName::Named(role.to_owned()))?;
            require_member(draft, owner)?;
        } else if !check_creation_option(option)? {
            set_option(&mut database, option)?;
        }
    }
    let given =
        |name| options.iter().find(|it| it.name.value == name).and_then(|it| it.text().ok());
    if given("lc_ctype")
        .or(given("locale"))
        .is_some_and(|it| ["c", "posix"].contains(&&*it.to_ascii_lowercase()))
    {
        database.ctype = freshet_repr::Ctype::Ascii;
    }

    database.collation = default_collation(draft, &given)?;
    let template = given("template").map(|name| find_template(draft, name)).transpose()?.flatten();
    if let Some(own) = template.as_deref().map(database_of).transpose()? {
        let names_locale = ["locale", "lc_collate", "lc_ctype", "icu_locale"]
            .into_iter()
            .any(|it| given(it).is_some());
        if names_locale && (own.ctype, &own.collation) != (database.ctype, &database.collation) {
            return Err(error!(
                INVALID_PARAMETER_VALUE,
                "new locale is incompatible with that of the template database"
            )
            .with_hint(
                "Use the same locale as in the template database, or use template0 as template.",
            ));
        }
        (database.ctype, database.collation) = (own.ctype, own.collation.clone());
    }
    if !is_available(draft, Namespace::Database, name, new.if_not_exists)? {
        return Ok(());
    }
    let [id, schema] = [(); 2].map(|()| ObjectId(draft.new_id()));
    let database =
        with_owner(draft, Object::builtin(id, None, name, Item::Database(database)), owner);
    draft.create(Object { create_sql: draft.statement.text().to_owned(), ..database })?;
    match template {
        Some(template) => template::copy(draft, &template, id),
        None => draft.create(builtin::public_schema(schema, id)),
    }
}

/// `None` for PostgreSQL's two empty ones.
fn find_template(draft: &mut Draft<'_>, name: &str) -> Result<Option<Arc<Object>>> {
    match draft.find(Name(Namespace::Database, name.to_owned())) {
        Some(found) if database_of(&found)?.is_template || draft.authority.owns(&found) => {
            Ok(Some(found))
        }
        Some(_) => bail!(INSUFFICIENT_PRIVILEGE, "permission denied to copy database \"{name}\""),
        None if matches!(name, "template0" | "template1") => Ok(None),
        None => bail!(INVALID_CATALOG_NAME, "template database \"{name}\" does not exist"),
    }
}

fn default_collation<'a>(
    draft: &mut Draft<'_>,
    given: &dyn Fn(&'static str) -> Option<&'a str>,
) -> Result<Option<Collation>> {
    let is_icu = given("locale_provider").is_some_and(|it| it.eq_ignore_ascii_case("icu"));
    let locale = match given(if is_icu { "icu_locale" } else { "lc_collate" }).or(given("locale")) {
        _ if !is_icu && given("icu_locale").is_some() => {
            bail!(
                INVALID_OBJECT_DEFINITION,
                "ICU locale cannot be specified unless locale provider is ICU"
            )
        }
        None if is_icu => bail!(INVALID_PARAMETER_VALUE, "ICU locale must be specified"),
        None => return Ok(None),
        Some(locale) => locale.to_owned(),
    };
    let collation = Collation { locale, is_icu, is_deterministic: true };
    match crate::collation::check(&collation) {
        Err(error) if is_icu => Err(error),
        // A dump names the locale of its source, which may be one of Windows, and must still be restorable.
        Err(_) => {
            let warning = error!(WARNING, "locale \"{}\" is not used", collation.locale);
            draft.notices.push(warning.with_detail("Text sorts by code point in this database."));
            Ok(None)
        }
        Ok(()) => Ok(Some(collation).filter(Collation::is_linguistic)),
    }
}

pub fn alter(draft: &mut Draft<'_>, object: &Object, options: &[NamedOption]) -> Result<()> {
    let mut database = database_of(object)?.clone();
    options.iter().try_for_each(|option| set_option(&mut database, option))?;
    if !database.allows_connections && object.id == draft.session.database {
        bail!(INVALID_PARAMETER_VALUE, "cannot disallow connections for current database");
    }
    draft.change(object.id, |object| object.item = Item::Database(database))
}

pub fn drop(draft: &mut Draft<'_>, name: &Ident, if_exists: bool, force: bool) -> Result<()> {
    let database = match look_up(draft, ObjectKind::Database, &name.clone().into())? {
        Ok(database) => database,
        Err(missing) => return draft.skip_or_fail(if_exists, missing),
    };
    draft.authority.require_owner(&database)?;
    if database_of(&database)?.is_template {
        bail!(WRONG_OBJECT_TYPE, "cannot drop a template database");
    }
    if database.id == draft.session.database {
        bail!(OBJECT_IN_USE, "cannot drop the currently open database");
    }
    if builtin::is_system(database.id) {
        return Err(required_by_system(&format!("database {}", database.name)));
    }
    let doomed = draft.catalog.with_dependents(&[database.id]);
    let operations: Vec<_> = doomed.iter().map(|object| Operation::Drop(object.id)).collect();
    draft.steps.push(AlterStep::Vacate { database, force });
    draft.apply_all(operations)
}

pub fn prepare_rename(draft: &mut Draft<'_>, database: &Arc<Object>) -> Result<()> {
    if database.id == draft.session.database {
        bail!(FEATURE_NOT_SUPPORTED, "current database cannot be renamed");
    }
    draft.steps.push(AlterStep::Vacate { database: Arc::clone(database), force: false });
    Ok(())
}

fn database_of(object: &Object) -> Result<&Database> {
    if let Item::Database(it) = &object.item { Ok(it) } else { Err(Error::internal("no database")) }
}

/// The options that `ALTER DATABASE` has too.
fn set_option(database: &mut Database, option: &NamedOption) -> Result<()> {
    let is_default = matches!(option.value, OptionValue::Absent);
    match &*option.name.value {
        "allow_connections" => database.allows_connections = option.boolean()?,
        "is_template" => database.is_template = !is_default && option.boolean()?,
        "connection_limit" if is_default => database.connection_limit = None,
        "connection_limit" => match option.text()?.parse::<i32>() {
            Ok(limit @ -1..) => database.connection_limit = limit.try_into().ok(),
            Ok(limit) => bail!(INVALID_PARAMETER_VALUE, "invalid connection limit: {limit}"),
            Err(_) => bail!(SYNTAX_ERROR, "connection_limit requires an integer value"),
        },
        _ => return Err(option.unrecognized()),
    }
    Ok(())
}

/// False if it is not one of the options that only `CREATE DATABASE` has.
fn check_creation_option(option: &NamedOption) -> Result<bool> {
    #[rustfmt::skip]
    const NAMES: [&str; 12] = [
        "collation_version", "encoding", "icu_locale", "lc_collate", "lc_ctype", "locale",
        "locale_provider", "oid", "owner", "strategy", "tablespace", "template",
    ];
    let name = &*option.name.value;
    let (true, Ok(value)) = (NAMES.contains(&name), option.text()) else {
        return Ok(NAMES.contains(&name));
    };
    let folded = value.to_ascii_lowercase().replace('-', "");
    let refuse = |feature| Err(locate(Error::unsupported(feature), option.name.span));
    match (name, &*folded) {
        ("template", _)
        | ("locale" | "lc_collate" | "lc_ctype" | "icu_locale" | "collation_version", _)
        | ("locale_provider", "libc" | "icu")
        | ("strategy", "wal_log" | "file_copy")
        | ("tablespace", "pg_default") => {}
        ("encoding", _) => {
            match value.parse().map_or_else(|_| Encoding::named(value), Encoding::numbered) {
                Some(Encoding::UTF8) => {}
                Some(_) => return refuse(format!("ENCODING \"{value}\"")),
                None => bail!(UNDEFINED_OBJECT, "{value} is not a valid encoding name"),
            }
        }

        ("tablespace", _) => bail!(UNDEFINED_OBJECT, "tablespace \"{value}\" does not exist"),
        _ => return refuse(format!("{} \"{value}\"", name.to_ascii_uppercase())),
    }
    Ok(true)
}
