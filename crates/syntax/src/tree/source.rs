//! Connections, sources and sinks, as they were written.

use std::collections::BTreeMap;

use freshet_catalog::source::{Envelope, Field};

use super::{Ident, NewName, ObjectName, TypeName};

/// Options whose names may be several words, such as `SSL MODE 'require'`.
pub type Phrases = BTreeMap<String, PhraseValue>;

#[derive(Debug)]
pub enum PhraseValue {
    Text(String),
    Secret(ObjectName),
}

/// Whether a password or the like is written out. That is refused, but only once it is bound.
pub fn spells_secret(options: &Phrases) -> bool {
    options.iter().any(|(name, value)| match value {
        PhraseValue::Text(text) => {
            ["password", "secret", "token", "ssl key"].iter().any(|word| name.contains(word))
                || (["url", "endpoint"].contains(&&**name) && text.contains('@'))
        }
        PhraseValue::Secret(_) => false,
    })
}

#[derive(Debug)]
pub enum UpstreamSyntax {
    Postgres(ObjectName, Phrases),
    Kafka(ObjectName, Phrases),
    /// With the word for its kind.
    Generator(&'static str, Phrases),
}

#[derive(Debug)]
pub struct CreateSource {
    pub name: NewName,
    pub upstream: UpstreamSyntax,
    /// The rest makes it old-style.
    pub shape: TableShape,
    pub subsources: Option<Subsources>,
    pub progress: Option<ObjectName>,
}

#[derive(Debug)]
pub enum Subsources {
    /// Of these schemas, or without any of all.
    All(Vec<Ident>),
    /// Each with the name that it gets here, if that is another.
    Named(Vec<(ObjectName, Option<ObjectName>)>),
}

#[derive(Debug)]
pub struct CreateSourceTable {
    pub name: NewName,
    pub source: ObjectName,
    pub reference: Option<ObjectName>,
    pub shape: TableShape,
}

#[derive(Debug)]
pub struct CreateSourceTables {
    pub if_not_exists: bool,
    pub into: Option<Ident>,
    pub source: ObjectName,
    /// Upstream's. Without any, all.
    pub schemas: Vec<Ident>,
    pub retain_history: u64,
}

#[derive(Debug, Default)]
pub struct TableShape {
    pub columns: Vec<(Ident, Option<TypeName>)>,
    pub key_format: Option<FormatSyntax>,
    pub format: Option<FormatSyntax>,
    /// Each with its name, if it has one of its own. The key stands there as `Field::Key(0)`.
    pub include: Vec<(Field, Option<Ident>)>,
    pub envelope: Option<Envelope>,
    /// In microseconds.
    pub retain_rows: Option<u64>,
    pub retain_history: u64,
}

#[derive(Clone, Debug)]
pub enum FormatSyntax {
    Text,
    Bytes,
    Json,
    Csv {
        columns: Option<i64>,
        delimiter: Option<String>,
    },
    /// With the connection to its registry.
    Avro(ObjectName),
    Protobuf {
        registry: ObjectName,
        message: Option<String>,
    },
}

#[derive(Debug)]
pub struct CreateSink {
    pub name: NewName,
    pub from: ObjectName,
    pub connection: ObjectName,
    pub options: Phrases,
    pub key: Vec<Ident>,
    pub headers: Option<Ident>,
    pub format: FormatSyntax,
    pub envelope: Envelope,
    /// Those after `WITH`.
    pub parameters: Phrases,
}

impl TableShape {
    /// Whether it says anything that only Kafka's records have.
    pub fn is_for_records(&self) -> bool {
        self.format.is_some()
            || !self.include.is_empty()
            || self.retain_rows.is_some()
            || self.envelope.is_some_and(|it| it != Envelope::None)
    }
}
