//! Databases.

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
        } else if !check_creation_option(draft, option)? {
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
    if !is_available(draft, Namespace::Database, name, new.if_not_exists)? {
        return Ok(());
    }
    let [id, schema] = [(); 2].map(|()| ObjectId(draft.new_id()));
    let database =
        with_owner(draft, Object::builtin(id, None, name, Item::Database(database)), owner);
    draft.create(Object { create_sql: draft.statement.text().to_owned(), ..database })?;
    draft.create(builtin::public_schema(schema, id))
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
fn check_creation_option(draft: &mut Draft<'_>, option: &NamedOption) -> Result<bool> {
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
        ("template", "template0" | "template1")
        | ("locale" | "lc_collate", "c" | "posix" | "c.utf8")
        | ("lc_ctype", _)
        | ("locale_provider", "libc")
        | ("strategy", "wal_log" | "file_copy")
        | ("tablespace", "pg_default") => {}
        ("encoding", _) => {
            match value.parse().map_or_else(|_| Encoding::named(value), Encoding::numbered) {
                Some(Encoding::UTF8) => {}
                Some(_) => return refuse(format!("ENCODING \"{value}\"")),
                None => bail!(UNDEFINED_OBJECT, "{value} is not a valid encoding name"),
            }
        }
        // A dump names the locale of its source, and must still be restorable.
        ("locale" | "lc_collate", _) => draft.notices.push(
            error!(WARNING, "locale \"{value}\" is not used")
                .with_detail("Text sorts by code point in every database."),
        ),
        ("template", _) => {
            let template = Name(Namespace::Database, value.to_owned());
            if draft.find(template).is_none() {
                bail!(INVALID_CATALOG_NAME, "template database \"{value}\" does not exist");
            }
            return refuse("copying a database".to_owned());
        }
        ("tablespace", _) => bail!(UNDEFINED_OBJECT, "tablespace \"{value}\" does not exist"),
        _ => return refuse(format!("{} \"{value}\"", name.to_ascii_uppercase())),
    }
    Ok(true)
}
