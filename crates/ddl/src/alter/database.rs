//! `CREATE`, `ALTER` and `DROP DATABASE`.

use std::sync::Arc;

use freshet_catalog::{Attribute, Database, Item, Name, Namespace, Object, Operation, builtin};
use freshet_repr::{Error, ObjectId, Result, bail, error};
use freshet_syntax::ast::Ident;
use freshet_syntax::syntax::{ObjectKind, RoleName};
use freshet_syntax::{NamedOption, OptionValue, locate};

use super::Draft;
use crate::AlterStep;

pub(crate) fn missing(name: &str) -> Error {
    error!(INVALID_CATALOG_NAME, "database \"{name}\" does not exist")
}

fn database_of(object: &Object) -> Result<&Database> {
    match &object.item {
        Item::Database(database) => Ok(database),
        _ => Err(Error::internal("a database is of another kind")),
    }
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

impl Draft<'_, '_> {
    pub(crate) fn create_database(
        &mut self,
        name: &Ident,
        if_not_exists: bool,
        options: &[NamedOption],
    ) -> Result<()> {
        let (name, mut database, mut owner) =
            (&name.value, Database::default(), self.outer.context.role);
        if !self.outer.authority.has_attribute(Attribute::CreateDatabase) {
            bail!(INSUFFICIENT_PRIVILEGE, "permission denied to create database");
        }
        for option in options {
            if let ("owner", Ok(role)) = (&*option.name.value, option.text()) {
                owner = self.outer.role(&RoleName::Named(role.to_owned()))?;
                self.outer.require_member(owner)?;
            } else if !self.check_creation_option(option)? {
                set_option(&mut database, option)?;
            }
        }
        if self.outer.binder.find(Name(Namespace::Database, name.clone())).is_some() {
            let taken = error!(DUPLICATE_DATABASE, "database \"{name}\" already exists");
            return self.skip_or_fail(if_not_exists, taken);
        }
        let [id, schema] = [(); 2].map(|()| ObjectId(self.outer.new_id()));
        let mut database =
            self.outer.give(Object::builtin(id, None, name, Item::Database(database)), owner);
        self.outer.statement.text().clone_into(&mut database.create_sql);
        let objects = [database, builtin::public_schema(schema, id)];
        self.apply_all(objects.map(|object| Operation::Create(Arc::new(object))))
    }

    /// False if it is not one of the options that only `CREATE DATABASE` has.
    fn check_creation_option(&mut self, option: &NamedOption) -> Result<bool> {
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
            | ("encoding", "utf8" | "unicode" | "6")
            | ("locale" | "lc_collate", "c" | "posix" | "c.utf8")
            | ("lc_ctype", _)
            | ("locale_provider", "libc")
            | ("strategy", "wal_log" | "file_copy")
            | ("tablespace", "pg_default") => {}
            // A dump names the locale of its source, and must still be restorable.
            ("locale" | "lc_collate", _) => self.outer.notices.push(
                error!(WARNING, "locale \"{value}\" is not used")
                    .with_detail("Text sorts by code point in every database."),
            ),
            ("template", _) => {
                let template = Name(Namespace::Database, value.to_owned());
                if self.outer.binder.find(template).is_none() {
                    bail!(INVALID_CATALOG_NAME, "template database \"{value}\" does not exist");
                }
                return refuse("copying a database".to_owned());
            }
            ("tablespace", _) => bail!(UNDEFINED_OBJECT, "tablespace \"{value}\" does not exist"),
            _ => return refuse(format!("{} \"{value}\"", name.to_ascii_uppercase())),
        }
        Ok(true)
    }

    pub(crate) fn drop_database(
        &mut self,
        name: &Ident,
        if_exists: bool,
        force: bool,
    ) -> Result<()> {
        let database = match self.look_up(ObjectKind::Database, &name.clone().into())? {
            Ok(database) => database,
            Err(missing) => return self.skip_or_fail(if_exists, missing),
        };
        self.outer.authority.require_owner(&database)?;
        if database_of(&database)?.is_template {
            bail!(WRONG_OBJECT_TYPE, "cannot drop a template database");
        }
        if database.id == self.outer.context.database {
            bail!(OBJECT_IN_USE, "cannot drop the currently open database");
        }
        if builtin::is_system(database.id) {
            return Err(crate::drop::required(&format!("database {}", database.name)));
        }
        let doomed = self.catalog.with_dependents(&[database.id]);
        let operations: Vec<_> = doomed.iter().map(|object| Operation::Drop(object.id)).collect();
        self.steps.push(AlterStep::Vacate { database, force });
        self.apply_all(operations)
    }

    pub(crate) fn set_database_options(
        &mut self,
        object: &Object,
        options: &[NamedOption],
    ) -> Result<()> {
        let mut database = database_of(object)?.clone();
        options.iter().try_for_each(|option| set_option(&mut database, option))?;
        if !database.allows_connections && object.id == self.outer.context.database {
            bail!(INVALID_PARAMETER_VALUE, "cannot disallow connections for current database");
        }
        self.change(object.id, |object| object.item = Item::Database(database))
    }

    pub(crate) fn configure(
        &mut self,
        object: &Object,
        name: Option<&str>,
        values: &[String],
    ) -> Result<()> {
        let (name, values) = (name.map(str::to_owned), values.to_vec());
        self.outer.binder.reads.objects.insert(object.id);
        self.steps.push(AlterStep::Configure { object: object.id, name, values });
        Ok(())
    }
}
