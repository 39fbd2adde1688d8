//! `CREATE CONNECTION`. It calls nobody; a source, a table or a sink does.

use std::collections::{BTreeMap, BTreeSet};

use freshet_catalog::{
    Connection, ConnectionOption, Item, Namespace, Operation, Privileges, System, builtin,
};
use freshet_repr::{Error, ObjectId, Result, bail, error};
use freshet_syntax::ast::ObjectName;
use freshet_syntax::syntax::{NewName, ObjectKind, PhraseValue, Phrases};

use super::StatementBinder;
use super::cluster::check_address;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Required,
    Optional,
    /// `SHOW CREATE` would show it otherwise.
    Secret,
    TextOrSecret,
    OneOf(&'static [&'static str]),
}

const AUTHORITY: (&str, Kind) = ("ssl certificate authority", Kind::TextOrSecret);

fn options_of(system: System) -> &'static [(&'static str, Kind)] {
    match system {
        System::Postgres => &[
            ("host", Kind::Required),
            ("port", Kind::Optional),
            ("user", Kind::Required),
            ("database", Kind::Required),
            ("password", Kind::Secret),
            (
                "ssl mode",
                Kind::OneOf(&["disable", "prefer", "require", "verify-ca", "verify-full"]),
            ),
            AUTHORITY,
        ],
        System::Kafka => &[
            ("broker", Kind::Required),
            ("security protocol", Kind::OneOf(&["plaintext", "ssl", "sasl_plaintext", "sasl_ssl"])),
            ("sasl mechanisms", Kind::OneOf(&["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])),
            ("sasl username", Kind::TextOrSecret),
            ("sasl password", Kind::Secret),
            AUTHORITY,
        ],
        System::Aws => &[
            ("access key id", Kind::TextOrSecret),
            ("secret access key", Kind::Secret),
            ("session token", Kind::Secret),
            ("region", Kind::Optional),
            ("endpoint", Kind::Optional),
            AUTHORITY,
        ],
        System::SchemaRegistry => &[
            ("url", Kind::Required),
            ("username", Kind::TextOrSecret),
            ("password", Kind::Secret),
            AUTHORITY,
        ],
    }
}

fn unrecognized(name: &str) -> Error {
    error!(SYNTAX_ERROR, "option \"{}\" not recognized", name.to_uppercase())
}

fn required(name: &str) -> Error {
    error!(INVALID_OBJECT_DEFINITION, "option {} is required", name.to_uppercase())
}

/// The texts of those options that are given. No other may be, and none is a secret.
pub(crate) fn texts<'a, const N: usize>(
    options: &'a Phrases,
    names: [&str; N],
) -> Result<[Option<&'a str>; N]> {
    let is_known = |(name, value): &(&String, &PhraseValue)| {
        names.contains(&&***name) && matches!(value, PhraseValue::Text(_))
    };
    if let Some((name, _)) = options.iter().find(|option| !is_known(option)) {
        return Err(unrecognized(name));
    }
    Ok(names.map(|name| {
        if let Some(PhraseValue::Text(text)) = options.get(name) { Some(&**text) } else { None }
    }))
}

/// The text of the one option that there must be.
pub(crate) fn only_text(options: &Phrases, name: &str) -> Result<String> {
    texts(options, [name])?[0].map(str::to_owned).ok_or_else(|| required(name))
}

fn checked_text(name: &str, kind: Kind, text: &str) -> Result<String> {
    let invalid = |hint: String| {
        error!(INVALID_PARAMETER_VALUE, "invalid value for {}", name.to_uppercase()).with_hint(hint)
    };
    match (name, kind) {
        (_, Kind::Secret) => {
            return Err(invalid("Create a secret, and write SECRET and its name here.".to_owned()));
        }
        (_, Kind::OneOf(choices)) => {
            let is_meant = |choice: &&&str| {
                choice.replace('_', "-").eq_ignore_ascii_case(&text.replace('_', "-"))
            };
            let choice = choices.iter().find(is_meant).map(|choice| choice.to_string());
            return choice.ok_or_else(|| invalid(format!("It is one of: {}.", choices.join(", "))));
        }
        ("port", _) if !matches!(text.parse::<u16>(), Ok(1..)) => {
            return Err(invalid("It is from 1 to 65535.".to_owned()));
        }
        ("region", _) if !text.chars().all(|it| it.is_ascii_alphanumeric() || it == '-') => {
            return Err(invalid("It has only letters, digits and hyphens.".to_owned()));
        }
        ("broker", _) => text.split(',').try_for_each(|address| check_address(address.trim()))?,
        ("url" | "endpoint", _)
            if text.contains('@')
                || !(text.starts_with("http://") || text.starts_with("https://")) =>
        {
            return Err(invalid(
                "It starts with http:// or https://. A login has options of its own.".to_owned(),
            ));
        }
        _ => {}
    }
    Ok(text.to_owned())
}

impl StatementBinder<'_> {
    pub(crate) fn create_connection(
        &mut self,
        name: &NewName,
        system: System,
        options: &Phrases,
    ) -> Result<Option<Operation>> {
        let Some(place) = self.claim_in_schema(Namespace::Connection, name)? else {
            return Ok(None);
        };
        let connection;
        (connection, self.binder.dependencies) =
            self.connection(Connection { system, options: BTreeMap::new() }, options)?;
        Ok(Some(self.create(place, Item::Connection(connection))))
    }

    /// With the `given` options in place of its own. Also returns its secrets.
    pub(crate) fn connection(
        &mut self,
        mut connection: Connection,
        given: &Phrases,
    ) -> Result<(Connection, BTreeSet<ObjectId>)> {
        self.authority.require_role(builtin::CREATE_CONNECTION, "set up a connection")?;
        let (known, options) = (options_of(connection.system), &mut connection.options);
        for (name, value) in given {
            let name = match &**name {
                "brokers" => "broker",
                "sasl mechanism" => "sasl mechanisms",
                name => name,
            };
            let (_, kind) =
                known.iter().find(|(known, _)| *known == name).ok_or_else(|| unrecognized(name))?;
            let value = match value {
                PhraseValue::Text(text) => ConnectionOption::Text(checked_text(name, *kind, text)?),
                PhraseValue::Secret(secret)
                    if matches!(kind, Kind::Secret | Kind::TextOrSecret) =>
                {
                    ConnectionOption::Secret(self.binder.object(ObjectKind::Secret, secret)?.id)
                }
                PhraseValue::Secret(_) => {
                    bail!(SYNTAX_ERROR, "{} cannot be a secret", name.to_uppercase())
                }
            };
            options.insert(name.to_owned(), value);
        }
        let sasl = ["sasl mechanisms", "sasl username", "sasl password"];
        let has_sasl = sasl.iter().any(|name| options.contains_key(*name));
        let is_required = |(name, kind): &&(&str, Kind)| {
            *kind == Kind::Required
                || name.contains("access key")
                || (has_sasl && sasl.contains(name))
        };
        if let Some((name, _)) =
            known.iter().filter(is_required).find(|(name, _)| !options.contains_key(*name))
        {
            return Err(required(name));
        }
        if connection.system == System::Kafka && (has_sasl || options.contains_key(AUTHORITY.0)) {
            let protocol =
                ConnectionOption::Text(if has_sasl { "sasl_ssl" } else { "ssl" }.to_owned());
            options.entry("security protocol".to_owned()).or_insert(protocol);
        }
        let secret = |option: &ConnectionOption| {
            if let ConnectionOption::Secret(id) = option { Some(*id) } else { None }
        };
        let secrets: BTreeSet<_> = options.values().filter_map(secret).collect();
        // Also those that it had, since another host would learn them.
        secrets.iter().try_for_each(|id| self.authority.require_on(Privileges::USAGE, *id))?;
        Ok((connection, secrets))
    }

    /// What is being defined comes to depend on it.
    pub(crate) fn connection_to(&mut self, system: System, name: &ObjectName) -> Result<ObjectId> {
        let object = self.binder.object(ObjectKind::Connection, name)?;
        if !matches!(&object.item, Item::Connection(connection) if connection.system == system) {
            bail!(
                WRONG_OBJECT_TYPE,
                "\"{}\" is not a connection to {}",
                object.name,
                system.words().to_uppercase()
            );
        }
        self.authority.require(Privileges::USAGE, &object)?;
        self.binder.dependencies.insert(object.id);
        Ok(object.id)
    }
}
