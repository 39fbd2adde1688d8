//! Connections: the address of another system, and the login there.
//!
//! `CREATE CONNECTION c TO KAFKA (BROKER 'b:9092')` checks its options against [`options_of`] and
//! calls nobody. A source, a table or a sink does.

use std::collections::{BTreeMap, BTreeSet};

use freshet_bind::Naming;
use freshet_catalog::{
    Connection, ConnectionOption, Item, Namespace, Object, ObjectKind, Privileges, System, builtin,
};
use freshet_repr::quote::quote_string;
use freshet_repr::{Error, ObjectId, Result, bail, error};
use freshet_syntax::tree::{NewName, ObjectName, PhraseValue, Phrases};

use crate::cluster::check_address;
use crate::draft::Draft;
use crate::object::create::{claim_in_schema, create_at};
use crate::object::show::{comma_list, qualified_name};

pub fn create(
    draft: &mut Draft<'_>,
    name: &NewName,
    system: System,
    options: &Phrases,
) -> Result<()> {
    let Some(place) = claim_in_schema(draft, Namespace::Connection, name)? else { return Ok(()) };
    let connection;
    (connection, draft.dependencies) =
        with_connection_options(draft, Connection { system, options: BTreeMap::new() }, options)?;
    create_at(draft, place, Item::Connection(connection))
}

pub fn alter(draft: &mut Draft<'_>, object: &Object, options: &Phrases) -> Result<()> {
    let Item::Connection(old) = &object.item else {
        return Err(Error::internal("not a connection"));
    };
    let (connection, secrets) = with_connection_options(draft, old.clone(), options)?;
    draft.change(object.id, |it| (it.item, it.depends_on) = (Item::Connection(connection), secrets))
}

pub fn sql(naming: Naming<'_>, name: &str, Connection { system, options }: &Connection) -> String {
    let option = |(name, value): (&String, &ConnectionOption)| match value {
        ConnectionOption::Text(text) => {
            format!("{} {}", name.to_uppercase(), quote_string(text))
        }
        ConnectionOption::Secret(id) => {
            format!("{} SECRET {}", name.to_uppercase(), qualified_name(naming, *id))
        }
    };
    format!(
        "CREATE CONNECTION {name} TO {} ({})",
        system.words().to_uppercase(),
        comma_list(options.iter().map(option))
    )
}

#[derive(Clone, Copy, PartialEq)]
enum OptionKind {
    Required,
    Optional,
    /// `SHOW CREATE` would show it otherwise.
    Secret,
    TextOrSecret,
    OneOf(&'static [&'static str]),
}

const AUTHORITY: (&str, OptionKind) = ("ssl certificate authority", OptionKind::TextOrSecret);
const CERTIFICATE: (&str, OptionKind) = ("ssl certificate", OptionKind::TextOrSecret);
const KEY: (&str, OptionKind) = ("ssl key", OptionKind::Secret);

fn options_of(system: System) -> &'static [(&'static str, OptionKind)] {
    match system {
        System::Postgres => &[
            ("host", OptionKind::Required),
            ("port", OptionKind::Optional),
            ("user", OptionKind::Required),
            ("database", OptionKind::Required),
            ("password", OptionKind::Secret),
            (
                "ssl mode",
                OptionKind::OneOf(&["disable", "prefer", "require", "verify-ca", "verify-full"]),
            ),
            AUTHORITY,
        ],
        System::Kafka => &[
            ("broker", OptionKind::Required),
            (
                "security protocol",
                OptionKind::OneOf(&["plaintext", "ssl", "sasl_plaintext", "sasl_ssl"]),
            ),
            ("sasl mechanisms", OptionKind::OneOf(&["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])),
            ("sasl username", OptionKind::TextOrSecret),
            ("sasl password", OptionKind::Secret),
            AUTHORITY,
            CERTIFICATE,
            KEY,
        ],
        System::Aws => &[
            ("access key id", OptionKind::TextOrSecret),
            ("secret access key", OptionKind::Secret),
            ("session token", OptionKind::Secret),
            ("region", OptionKind::Optional),
            ("endpoint", OptionKind::Optional),
            AUTHORITY,
        ],
        System::SchemaRegistry => &[
            ("url", OptionKind::Required),
            ("username", OptionKind::TextOrSecret),
            ("password", OptionKind::Secret),
            AUTHORITY,
            CERTIFICATE,
            KEY,
        ],
    }
}

fn unrecognized(name: &str) -> Error {
    error!(SYNTAX_ERROR, "option \"{}\" not recognized", name.to_uppercase())
}

pub fn missing_option(name: &str) -> Error {
    error!(INVALID_OBJECT_DEFINITION, "option {} is required", name.to_uppercase())
}

/// The texts of those options that are given. No other may be, and none is a secret.
pub fn option_texts<'a, const N: usize>(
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
pub fn only_text(options: &Phrases, name: &str) -> Result<String> {
    option_texts(options, [name])?[0].map(str::to_owned).ok_or_else(|| missing_option(name))
}

fn checked_text(name: &str, kind: OptionKind, text: &str) -> Result<String> {
    let invalid = |hint: String| {
        error!(INVALID_PARAMETER_VALUE, "invalid value for {}", name.to_uppercase()).with_hint(hint)
    };
    match (name, kind) {
        (_, OptionKind::Secret) => {
            return Err(invalid("Create a secret, and write SECRET and its name here.".to_owned()));
        }
        (_, OptionKind::OneOf(choices)) => {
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

/// With the `given` options in place of its own. Also returns its secrets.
fn with_connection_options(
    draft: &mut Draft<'_>,
    mut connection: Connection,
    given: &Phrases,
) -> Result<(Connection, BTreeSet<ObjectId>)> {
    draft.authority.require_role(builtin::CREATE_CONNECTION, "set up a connection")?;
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
                if matches!(kind, OptionKind::Secret | OptionKind::TextOrSecret) =>
            {
                ConnectionOption::Secret(draft.object(ObjectKind::Secret, secret)?.id)
            }
            PhraseValue::Secret(_) => {
                bail!(SYNTAX_ERROR, "{} cannot be a secret", name.to_uppercase())
            }
        };
        options.insert(name.to_owned(), value);
    }
    let sasl = ["sasl mechanisms", "sasl username", "sasl password"];
    let has_sasl = sasl.iter().any(|name| options.contains_key(*name));
    let identity = [CERTIFICATE.0, KEY.0];
    let has_identity = identity.iter().any(|name| options.contains_key(*name));
    let is_required = |(name, kind): &&(&str, OptionKind)| {
        *kind == OptionKind::Required
            || name.contains("access key")
            || (has_sasl && sasl.contains(name))
            || (has_identity && identity.contains(name))
    };
    if let Some((name, _)) =
        known.iter().filter(is_required).find(|(name, _)| !options.contains_key(*name))
    {
        return Err(missing_option(name));
    }
    if connection.system == System::Kafka
        && (has_sasl || has_identity || options.contains_key(AUTHORITY.0))
    {
        let protocol = ConnectionOption::Text(if has_sasl { "sasl_ssl" } else { "ssl" }.to_owned());
        options.entry("security protocol".to_owned()).or_insert(protocol);
    }
    let is_in_clear = |name| {
        matches!(options.get(name), Some(ConnectionOption::Text(text))
            if text.ends_with("plaintext") || text.starts_with("http://"))
    };
    if has_identity && (is_in_clear("security protocol") || is_in_clear("url")) {
        bail!(INVALID_OBJECT_DEFINITION, "SSL CERTIFICATE needs a connection with TLS");
    }
    let secret = |option: &ConnectionOption| {
        if let ConnectionOption::Secret(id) = option { Some(*id) } else { None }
    };
    let secrets: BTreeSet<_> = options.values().filter_map(secret).collect();
    // Also those that it had, since another host would learn them.
    secrets.iter().try_for_each(|id| draft.authority.require_on(Privileges::USAGE, *id))?;
    Ok((connection, secrets))
}

/// What is being defined comes to depend on it.
pub fn connection_to(draft: &mut Draft<'_>, system: System, name: &ObjectName) -> Result<ObjectId> {
    let object = draft.object(ObjectKind::Connection, name)?;
    if !matches!(&object.item, Item::Connection(connection) if connection.system == system) {
        bail!(
            WRONG_OBJECT_TYPE,
            "\"{}\" is not a connection to {}",
            object.name,
            system.words().to_uppercase()
        );
    }
    draft.authority.require(Privileges::USAGE, &object)?;
    draft.dependencies.insert(object.id);
    Ok(object.id)
}
