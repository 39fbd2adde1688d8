//! The statements that would create sources and their tables as they are now.

use std::sync::Arc;

use freshet_bind::Naming;
use freshet_catalog::Object;
use freshet_catalog::source::{Export, Generator, Load, Origin, Upstream, UpstreamColumn};
use freshet_repr::quote::{quote_identifier, quote_string};
use freshet_repr::{Column, Type};

use crate::object::show::{comma_list, list_clause, qualified_name};
use crate::source::topic::show::{columns_sql, options_sql, records_sql};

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
        Upstream::Kafka { connection, topic, start } => {
            let connection = qualified_name(naming, *connection);
            format!("KAFKA CONNECTION {connection} ({})", options_sql(topic, start))
        }
        Upstream::Generator(it) => generator_sql(it),
    }
}

/// The list of columns, and what says how records are read.
fn shape_sql(naming: Naming<'_>, export: &Export, columns: &[Column]) -> (String, String) {
    let (listed, records) = match export {
        Export::Generated(_) => Default::default(),
        Export::Replica(replica) => {
            let listed = |(upstream, column): (&UpstreamColumn, &Column)| {
                let is_converted =
                    column.ty == Type::Text && Type::from_oid(upstream.type_oid).is_none();
                format!(
                    "{}{}",
                    quote_identifier(&upstream.name),
                    if is_converted { " text" } else { "" }
                )
            };
            (comma_list(replica.columns.iter().zip(columns).map(listed)), String::new())
        }
        Export::Topic(layout) => {
            (columns_sql(naming, layout, columns), records_sql(naming, layout, columns))
        }
    };
    (if listed.is_empty() { listed } else { format!(" ({listed})") }, records)
}
