//! Sources, their tables, and sinks. A source and its tables are tables that only it writes.

mod replica;

use std::sync::Arc;

use freshet_plan::physical::PinnedPlan;
use freshet_repr::{CollectionId, Column, Error, ObjectId, Result, ShardId, Time, Type};

pub use self::replica::*;
use crate::stage;
use crate::{Access, Catalog, Item, Needs, Object, Privileges};

/// What a table is to the source that writes it.
#[derive(Clone, Debug)]
pub enum Origin {
    /// The source itself, which holds its progress.
    Source(Upstream),
    Export {
        source: ObjectId,
        export: Export,
        is_subsource: bool,
    },
    /// An old-style source. It holds its one `export`, or else nothing.
    OldSource {
        upstream: Upstream,
        progress: ObjectId,
        export: Option<Export>,
    },
    /// That of an old-style source.
    Progress {
        source: ObjectId,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Upstream {
    Postgres { connection: ObjectId, publication: String, slot: String, enums: Vec<MirroredEnum> },
    Kafka { connection: ObjectId, topic: String, start: TopicStart },
    Generator(Generator),
}

/// Where the tables of a Kafka source begin to read.
#[derive(Clone, Debug, PartialEq)]
pub enum TopicStart {
    /// For the first partitions. The others are read whole.
    Offsets(Vec<i64>),
    /// In milliseconds since 1970.
    Timestamp(i64),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Generator {
    pub load: Load,
    /// In microseconds. Without it, nothing changes.
    pub tick: Option<u64>,
    /// The offset at which it stops.
    pub up_to: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Load {
    Counter {
        max_cardinality: Option<u64>,
    },
    Tpch {
        scale_factor: f64,
    },
    /// The first event's time is in milliseconds since 1970.
    Nexmark {
        events_per_tick: u64,
        first_time: u64,
    },
}

/// Which of a source's data a table holds.
#[derive(Clone, Debug, PartialEq)]
pub enum Export {
    Replica(Replica),
    Topic(Box<TopicLayout>),
    /// With the name of the generator's table.
    Generated(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct TopicLayout {
    pub key: Option<Encoding>,
    pub value: Encoding,
    pub envelope: Envelope,
    /// For each column of the table.
    pub fields: Vec<Field>,
    /// For how many microseconds after its record's timestamp a row is kept.
    pub retain_rows: Option<u64>,
    /// False for a table of version 0.1.0. Its JSON keys keep Kafka Connect's wrapper, and the types that
    /// only Connect names in Avro stay the numbers and strings that they are written as.
    pub knows_connect: bool,
}

/// How bytes become the values of `columns`.
#[derive(Clone, Debug, PartialEq)]
pub struct Encoding {
    pub format: Format,
    pub columns: Vec<Column>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Format {
    Text,
    Bytes,
    /// With `by_member`, each column is a member of an object; without, the one column is all.
    Json {
        by_member: bool,
    },
    Csv {
        delimiter: u8,
    },
    /// A table reads every record as one of `schema`. A sink has none, and makes its own.
    Avro {
        registry: ObjectId,
        schema: SchemaText,
    },
    /// With the full name of the rows' type in `schema`.
    Protobuf {
        registry: ObjectId,
        schema: SchemaText,
        message: String,
    },
}

/// A registry's schema.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SchemaText {
    pub text: String,
    /// The names and texts of all that it needs, each after those that it needs itself.
    pub references: Vec<(String, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Envelope {
    None,
    Upsert,
    Debezium,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Field {
    Key(usize),
    Value(usize),
    Partition,
    Offset,
    Timestamp,
    Headers,
    Header { name: String, is_bytes: bool },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Sink {
    pub from: CollectionId,
    /// It never runs. It keeps `ALTER` from taking away what the sink reads.
    pub plan: Arc<PinnedPlan>,
    pub connection: ObjectId,
    pub topic: String,
    /// The columns are the first ones of `from`.
    pub value: Encoding,
    pub key: Vec<usize>,
    pub envelope: Envelope,
    /// The column that has them.
    pub headers: Option<usize>,
    /// Without this, a deletion fails a sink that has no envelope.
    pub ignores_deletes: bool,
    pub start: SinkStart,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SinkStart {
    /// With the relation's contents.
    Snapshot,
    /// Until it is committed, which makes this `After` the commit's time.
    AtCommit,
    After(Time),
}

/// A table that an upstream has.
pub struct Offer {
    pub name: String,
    pub columns: Vec<Column>,
    /// For each column, if the upstream has types of its own.
    pub arrivals: Vec<Arrival>,
    /// Empty if it has none.
    pub key: Vec<usize>,
    /// The columns without which changes cannot be followed.
    pub needed: Vec<usize>,
    pub export: Export,
}

/// Which of an upstream's tables are asked for.
#[derive(Clone, Copy)]
pub enum Wanted<'a> {
    All,
    /// By its name, which may be qualified.
    Table(&'a [String]),
    Schemas(&'a [String]),
}

/// Asks other systems what they have.
pub trait Upstreams {
    fn tables(
        &self,
        upstream: &Upstream,
        access: &Access,
        wanted: Wanted<'_>,
    ) -> Result<Vec<Offer>>;

    /// Fails unless a stage may have this URL.
    fn check_stage(&self, url: &str) -> Result<()>;

    /// The columns of the first of these files. `format` gets what else they depend on.
    fn file_columns(
        &self,
        from: &stage::Location,
        choice: &stage::FileChoice,
        format: &mut stage::FileFormat,
    ) -> Result<stage::Wanted>;

    /// `format` with the newest schema of a subject. The columns of a change are those of its rows.
    fn latest_encoding(
        &self,
        registry: &Access,
        subject: &str,
        format: Format,
        is_change: bool,
    ) -> Result<Encoding>;
}

impl Upstream {
    pub fn connection(&self) -> Option<ObjectId> {
        match self {
            Upstream::Postgres { connection, .. } | Upstream::Kafka { connection, .. } => {
                Some(*connection)
            }
            Upstream::Generator(_) => None,
        }
    }

    /// The first one is the key.
    pub fn progress_columns(&self) -> Vec<Column> {
        let column = |name, ty| Column { nullable: false, ..Column::new(name, ty) };
        match self {
            Upstream::Postgres { .. } => vec![column("lsn", Type::Int8)],
            Upstream::Kafka { .. } => {
                vec![column("partition", Type::Int4), column("offset", Type::Int8)]
            }
            Upstream::Generator(_) => vec![column("offset", Type::Int8)],
        }
    }

    pub fn has_one_output(&self) -> bool {
        matches!(
            self,
            Upstream::Kafka { .. }
                | Upstream::Generator(Generator { load: Load::Counter { .. }, .. })
        )
    }
}

impl Export {
    pub fn registries(&self) -> impl Iterator<Item = ObjectId> {
        let layout = if let Export::Topic(layout) = self { Some(layout) } else { None };
        layout
            .into_iter()
            .flat_map(|it| it.key.iter().chain([&it.value]))
            .filter_map(|it| it.format.registry())
    }
}

impl Format {
    pub fn registry(&self) -> Option<ObjectId> {
        match self {
            Format::Avro { registry, .. } | Format::Protobuf { registry, .. } => Some(*registry),
            Format::Text | Format::Bytes | Format::Json { .. } | Format::Csv { .. } => None,
        }
    }
}

impl Origin {
    pub fn kind(&self) -> &'static str {
        match self {
            Origin::Source(_) | Origin::OldSource { .. } => "source",
            Origin::Export { is_subsource: false, .. } => "table",
            Origin::Export { .. } | Origin::Progress { .. } => "subsource",
        }
    }

    pub fn upstream(&self) -> Option<&Upstream> {
        match self {
            Origin::Source(upstream) | Origin::OldSource { upstream, .. } => Some(upstream),
            _ => None,
        }
    }

    pub fn export(&self) -> Option<&Export> {
        match self {
            Origin::Export { export, .. } | Origin::OldSource { export: Some(export), .. } => {
                Some(export)
            }
            _ => None,
        }
    }

    /// `None` for the source itself.
    pub fn source(&self) -> Option<ObjectId> {
        match self {
            Origin::Export { source, .. } | Origin::Progress { source } => Some(*source),
            _ => None,
        }
    }
}

impl Item {
    pub fn origin(&self) -> Option<&Origin> {
        if let Item::Table(table) = self { table.origin.as_deref() } else { None }
    }
}

impl Catalog {
    /// Those that hold its data, which an old-style source may do itself.
    pub fn tables_of<'a>(
        &'a self,
        source: &'a Arc<Object>,
    ) -> impl Iterator<Item = &'a Arc<Object>> {
        self.dependents(source.id).chain([source]).filter(|object| {
            let origin = object.item.origin();
            origin.is_some_and(|it| {
                it.export().is_some() && it.source().unwrap_or(object.id) == source.id
            })
        })
    }

    /// The source of one of its tables, or the object itself if it is a source.
    pub fn source_of<'a>(&'a self, object: &'a Object) -> Option<&'a Object> {
        match object.item.origin()?.source() {
            Some(source) => self.get(source).map(|it| &**it),
            None => Some(object),
        }
    }

    /// A sink reads as its owner, who must be allowed to for as long as it runs.
    pub fn check_sink_may_read(&self, object: &Object) -> Result<()> {
        let Item::Sink(sink) = &object.item else { return Ok(()) };
        let database = self.schema_of(object).and_then(|schema| schema.parent);
        let Some((input, database)) = self.owner_of(sink.from).zip(database) else {
            return Err(Error::internal("a sink has no input"));
        };
        let mut needs = Needs::default();
        needs.add_at(Privileges::SELECT, input, 0..sink.value.columns.len());
        needs.check(&self.authority(object.rights.owner, database)).map_err(|denial| {
            denial.with_hint("The sink goes on once its owner may read its input again.")
        })
    }

    /// The shard with the progress of a source, or of the source of a table.
    pub fn progress_of(&self, object: &Object) -> Option<ShardId> {
        match object.item.origin()? {
            Origin::Source(_) | Origin::Progress { .. } => Some(object.item.durable()?.shard),
            Origin::Export { source: next, .. } | Origin::OldSource { progress: next, .. } => {
                self.progress_of(self.get(*next)?)
            }
        }
    }
}
