//! The statements that would create connections, sources, their tables, and sinks as they are now.

use freshet_catalog::source::{
    Encoding, Envelope, Export, Field, Format, Generator, Load, Origin, Sink, TopicLayout, Upstream,
};
use freshet_catalog::{Connection, ConnectionOption, Object, Table};
use freshet_expr::quote_identifier;
use freshet_repr::Column;

use super::Naming;
use super::spelling::quote_string;

fn list(items: impl IntoIterator<Item = impl Into<String>>) -> String {
    Vec::from_iter(items.into_iter().map(Into::into)).join(", ")
}

fn envelope(envelope: Envelope) -> String {
    format!(" ENVELOPE {}", format!("{envelope:?}").to_uppercase())
}

fn generator(Generator { load, tick, up_to }: &Generator) -> String {
    let (kind, own) = match load {
        Load::Counter { max_cardinality } => {
            ("COUNTER", max_cardinality.map(|it| format!("MAX CARDINALITY {it}")))
        }
        Load::Tpch { scale_factor } => ("TPCH", Some(format!("SCALE FACTOR {scale_factor}"))),
        Load::Nexmark { events_per_tick, .. } => {
            ("NEXMARK", Some(format!("EVENTS PER TICK {events_per_tick}")))
        }
    };
    let tick = tick.map(|tick| format!("TICK INTERVAL '{tick} microseconds'"));
    format!(
        "LOAD GENERATOR {kind} ({})",
        list([own, tick, up_to.map(|it| format!("UP TO {it}"))].into_iter().flatten())
    )
}

fn reference(export: &Export) -> Option<String> {
    match export {
        Export::Replica(it) => {
            Some(format!("{}.{}", quote_identifier(&it.schema), quote_identifier(&it.name)))
        }
        Export::Generated(name) => Some(quote_identifier(name).into_owned()),
        Export::Topic(_) => None,
    }
}

impl Naming<'_> {
    pub(super) fn create_connection(
        &self,
        name: &str,
        Connection { system, options }: &Connection,
    ) -> String {
        let option = |(name, value): (&String, &ConnectionOption)| match value {
            ConnectionOption::Text(text) => {
                format!("{} {}", name.to_uppercase(), quote_string(text))
            }
            ConnectionOption::Secret(id) => {
                format!("{} SECRET {}", name.to_uppercase(), self.name_of(*id))
            }
        };
        format!(
            "CREATE CONNECTION {name} TO {} ({})",
            system.words().to_uppercase(),
            list(options.iter().map(option))
        )
    }

    pub(super) fn create_sink(&self, name: &str, sink: &Sink) -> String {
        let from =
            self.catalog.owner_of(sink.from).map(|it| self.fully_qualified(it)).unwrap_or_default();
        let key =
            list(sink.key.iter().map(|part| quote_identifier(&sink.value.columns[*part].name)));
        format!(
            "CREATE SINK {name} FROM {from} INTO KAFKA CONNECTION {} (TOPIC {}){} FORMAT {}{}",
            self.name_of(sink.connection),
            quote_string(&sink.topic),
            if key.is_empty() { key } else { format!(" KEY ({key})") },
            self.format(&sink.value),
            envelope(sink.envelope)
        )
    }

    /// A subsource is made by the statement of its source.
    pub(super) fn create_from_origin(
        &self,
        object: &Object,
        table: &Table,
        origin: &Origin,
    ) -> String {
        let name = self.fully_qualified(object);
        let (columns, records) =
            origin.export().map(|it| self.shape(it, &table.columns)).unwrap_or_default();
        match origin {
            Origin::Source(upstream) => {
                format!("CREATE SOURCE {name} FROM {}", self.upstream(upstream))
            }
            Origin::Export { source, export, is_subsource: false } => {
                let reference =
                    reference(export).map(|it| format!(" (REFERENCE {it})")).unwrap_or_default();
                format!(
                    "CREATE TABLE {name}{columns} FROM SOURCE {}{reference}{records}",
                    self.name_of(*source)
                )
            }
            Origin::OldSource { upstream, progress, .. } => {
                let subsource = |it: &std::sync::Arc<Object>| {
                    let origin = it.item.origin().filter(|origin| origin.kind() == "subsource")?;
                    Some(format!(
                        "{} AS {}",
                        reference(origin.export()?)?,
                        self.fully_qualified(it)
                    ))
                };
                let tables = list(self.catalog.dependents(object.id).filter_map(subsource));
                let tables =
                    if tables.is_empty() { tables } else { format!(" FOR TABLES ({tables})") };
                let (upstream, progress) = (self.upstream(upstream), self.name_of(*progress));
                format!(
                    "CREATE SOURCE {name}{columns} FROM {upstream}{records}{tables} EXPOSE PROGRESS AS {progress}"
                )
            }
            Origin::Export { source, .. } | Origin::Progress { source } => {
                let source = self.catalog.get(*source).and_then(|it| Some((it, it.item.origin()?)));
                source.map(|(source, origin)| self.source_alone(source, origin)).unwrap_or_default()
            }
        }
    }

    fn source_alone(&self, source: &Object, origin: &Origin) -> String {
        let freshet_catalog::Item::Table(table) = &source.item else { return String::new() };
        self.create_from_origin(source, table, origin)
    }

    fn upstream(&self, upstream: &Upstream) -> String {
        match upstream {
            Upstream::Postgres { connection, publication, .. } => {
                format!(
                    "POSTGRES CONNECTION {} (PUBLICATION {})",
                    self.name_of(*connection),
                    quote_string(publication)
                )
            }
            Upstream::Kafka { connection, topic } => {
                format!(
                    "KAFKA CONNECTION {} (TOPIC {})",
                    self.name_of(*connection),
                    quote_string(topic)
                )
            }
            Upstream::Generator(it) => generator(it),
        }
    }

    /// The list of columns, and what says how records are read.
    fn shape(&self, export: &Export, columns: &[Column]) -> (String, String) {
        let (listed, records) = match export {
            Export::Generated(_) => Default::default(),
            Export::Replica(replica) => {
                (list(replica.columns.iter().map(|it| quote_identifier(&it.0))), String::new())
            }
            Export::Topic(layout) => {
                let typed = |it: &Column| {
                    format!(
                        "{} {}",
                        quote_identifier(&it.name),
                        self.format_type(&it.ty, it.typmod)
                    )
                };
                let listed = match layout.value.format {
                    Format::Json { by_member: true } | Format::Csv { .. } => {
                        list(layout.value.columns.iter().map(typed))
                    }
                    _ => list(columns.iter().map(|it| quote_identifier(&it.name))),
                };
                (listed, self.records(layout, columns))
            }
        };
        (if listed.is_empty() { listed } else { format!(" ({listed})") }, records)
    }

    fn records(&self, layout: &TopicLayout, columns: &[Column]) -> String {
        let key = layout.key.as_ref().map(|key| format!(" KEY FORMAT {} VALUE", self.format(key)));
        let included = |(field, column): (&Field, &Column)| match field {
            Field::Key(0) if layout.fields.contains(&Field::Key(1)) => Some("KEY".to_owned()),
            Field::Key(0) => Some(format!("KEY AS {}", quote_identifier(&column.name))),
            Field::Key(_) | Field::Value(_) => None,
            _ => Some(format!(
                "{} AS {}",
                format!("{field:?}").to_uppercase(),
                quote_identifier(&column.name)
            )),
        };
        let include = list(layout.fields.iter().zip(columns).filter_map(included));
        let include = if include.is_empty() { include } else { format!(" INCLUDE {include}") };
        format!(
            "{} FORMAT {}{include}{}",
            key.unwrap_or_default(),
            self.format(&layout.value),
            envelope(layout.envelope)
        )
    }

    fn format(&self, Encoding { format, columns }: &Encoding) -> String {
        match format {
            Format::Text => "TEXT".to_owned(),
            Format::Bytes => "BYTES".to_owned(),
            Format::Json { .. } => "JSON".to_owned(),
            Format::Csv { delimiter } => {
                format!(
                    "CSV WITH {} COLUMNS DELIMITED BY {}",
                    columns.len(),
                    quote_string(&char::from(*delimiter).to_string())
                )
            }
            Format::Avro { registry, .. } => {
                format!("AVRO USING SCHEMA REGISTRY CONNECTION {}", self.name_of(*registry))
            }
        }
    }
}
