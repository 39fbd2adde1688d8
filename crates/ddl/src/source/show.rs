//! The statements that would create sources and their tables as they are now.

use std::sync::Arc;

use freshet_bind::Naming;
use freshet_catalog::Object;
use freshet_catalog::source::{
    Encoding, Envelope, Export, Field, Format, Generator, Load, Origin, TopicLayout, Upstream,
};
use freshet_repr::Column;
use freshet_repr::quote::{quote_identifier, quote_string};

use crate::object::show::{comma_list, list_clause, qualified_name};

/// A subsource is made by the statement of its source.
pub fn sql(naming: Naming<'_>, object: &Object, origin: &Origin) -> String {
    let name = naming.fully_qualified(object);
    let (columns, records) = origin
        .export()
        .map(|it| shape_sql(naming, it, object.item.relation().map_or(&[], |it| it.1)))
        .unwrap_or_default();
    match origin {
        Origin::Source(upstream) => {
            format!("CREATE SOURCE {name} FROM {}", upstream_sql(naming, upstream))
        }
        Origin::Export { source, export, is_subsource: false } => {
            let reference =
                reference(export).map(|it| format!(" (REFERENCE {it})")).unwrap_or_default();
            format!(
                "CREATE TABLE {name}{columns} FROM SOURCE {}{reference}{records}",
                qualified_name(naming, *source)
            )
        }
        Origin::OldSource { upstream, progress, .. } => {
            let subsource = |it: &Arc<Object>| {
                let origin = it.item.origin().filter(|origin| origin.kind() == "subsource")?;
                Some(format!("{} AS {}", reference(origin.export()?)?, naming.fully_qualified(it)))
            };
            let tables = list_clause(
                " FOR TABLES",
                naming.catalog.dependents(object.id).filter_map(subsource),
            );
            let (upstream, progress) =
                (upstream_sql(naming, upstream), qualified_name(naming, *progress));
            format!(
                "CREATE SOURCE {name}{columns} FROM {upstream}{records}{tables} EXPOSE PROGRESS AS {progress}"
            )
        }
        Origin::Export { source, .. } | Origin::Progress { source } => {
            let source = naming.catalog.get(*source).and_then(|it| Some((it, it.item.origin()?)));
            source.map(|(source, origin)| sql(naming, source, origin)).unwrap_or_default()
        }
    }
}

pub fn envelope_sql(envelope: Envelope) -> String {
    format!(" ENVELOPE {}", format!("{envelope:?}").to_uppercase())
}

fn generator_sql(Generator { load, tick, up_to }: &Generator) -> String {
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
        comma_list([own, tick, up_to.map(|it| format!("UP TO {it}"))].into_iter().flatten())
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

fn upstream_sql(naming: Naming<'_>, upstream: &Upstream) -> String {
    match upstream {
        Upstream::Postgres { connection, publication, .. } => {
            format!(
                "POSTGRES CONNECTION {} (PUBLICATION {})",
                qualified_name(naming, *connection),
                quote_string(publication)
            )
        }
        Upstream::Kafka { connection, topic } => {
            format!(
                "KAFKA CONNECTION {} (TOPIC {})",
                qualified_name(naming, *connection),
                quote_string(topic)
            )
        }
        Upstream::Generator(it) => generator_sql(it),
    }
}

/// The list of columns, and what says how records are read.
fn shape_sql(naming: Naming<'_>, export: &Export, columns: &[Column]) -> (String, String) {
    let (listed, records) = match export {
        Export::Generated(_) => Default::default(),
        Export::Replica(replica) => {
            (comma_list(replica.columns.iter().map(|it| quote_identifier(&it.0))), String::new())
        }
        Export::Topic(layout) => {
            let typed = |it: &Column| {
                format!("{} {}", quote_identifier(&it.name), naming.format_type(&it.ty, it.typmod))
            };
            let listed = match layout.value.format {
                Format::Json { by_member: true } | Format::Csv { .. } => {
                    comma_list(layout.value.columns.iter().map(typed))
                }
                Format::Json { by_member: false }
                | Format::Text
                | Format::Bytes
                | Format::Avro { .. } => {
                    comma_list(columns.iter().map(|it| quote_identifier(&it.name)))
                }
            };
            (listed, records_sql(naming, layout, columns))
        }
    };
    (if listed.is_empty() { listed } else { format!(" ({listed})") }, records)
}

fn records_sql(naming: Naming<'_>, layout: &TopicLayout, columns: &[Column]) -> String {
    let key =
        layout.key.as_ref().map(|key| format!(" KEY FORMAT {} VALUE", format_sql(naming, key)));
    let included = |(field, column): (&Field, &Column)| match field {
        Field::Key(0) if layout.fields.contains(&Field::Key(1)) => Some("KEY".to_owned()),
        Field::Key(0) => Some(format!("KEY AS {}", quote_identifier(&column.name))),
        Field::Key(_) | Field::Value(_) => None,
        Field::Partition | Field::Offset | Field::Timestamp => Some(format!(
            "{} AS {}",
            format!("{field:?}").to_uppercase(),
            quote_identifier(&column.name)
        )),
    };
    let include = comma_list(layout.fields.iter().zip(columns).filter_map(included));
    let include = if include.is_empty() { include } else { format!(" INCLUDE {include}") };
    format!(
        "{} FORMAT {}{include}{}",
        key.unwrap_or_default(),
        format_sql(naming, &layout.value),
        envelope_sql(layout.envelope)
    )
}

pub fn format_sql(naming: Naming<'_>, Encoding { format, columns }: &Encoding) -> String {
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
            format!("AVRO USING SCHEMA REGISTRY CONNECTION {}", qualified_name(naming, *registry))
        }
    }
}
