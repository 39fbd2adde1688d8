//! The clauses that say which topic is read or written, and how.

use freshet_bind::Naming;
use freshet_catalog::source::{Encoding, Envelope, Field, Format, TopicLayout, TopicStart};
use freshet_repr::Column;
use freshet_repr::quote::{quote_identifier, quote_string};

use crate::object::show::{comma_list, list_clause, qualified_name};

pub fn options_sql(topic: &str, start: &TopicStart) -> String {
    let start = match start {
        TopicStart::Offsets(offsets) => {
            list_clause(", START OFFSET", offsets.iter().map(i64::to_string))
        }
        TopicStart::Timestamp(millis) => format!(", START TIMESTAMP {millis}"),
    };
    format!("TOPIC {}{start}", quote_string(topic))
}

/// What a table lists after its name.
pub fn columns_sql(naming: Naming<'_>, layout: &TopicLayout, columns: &[Column]) -> String {
    let typed = |it: &Column| {
        format!("{} {}", quote_identifier(&it.name), naming.format_type(&it.ty, it.typmod))
    };
    match layout.value.format {
        Format::Json { by_member: true } | Format::Csv { .. } => {
            comma_list(layout.value.columns.iter().map(typed))
        }
        Format::Json { by_member: false }
        | Format::Text
        | Format::Bytes
        | Format::Avro { .. }
        | Format::Protobuf { .. } => {
            comma_list(columns.iter().map(|it| quote_identifier(&it.name)))
        }
    }
}

pub fn records_sql(naming: Naming<'_>, layout: &TopicLayout, columns: &[Column]) -> String {
    let key =
        layout.key.as_ref().map(|key| format!(" KEY FORMAT {} VALUE", format_sql(naming, key)));
    let included = |(field, column): (&Field, &Column)| {
        let column = quote_identifier(&column.name);
        Some(match field {
            Field::Key(0) if layout.fields.contains(&Field::Key(1)) => "KEY".to_owned(),
            Field::Key(0) => format!("KEY AS {column}"),
            Field::Key(_) | Field::Value(_) => return None,
            Field::Partition | Field::Offset | Field::Timestamp | Field::Headers => {
                format!("{} AS {column}", format!("{field:?}").to_uppercase())
            }
            Field::Header { name, is_bytes } => {
                let bytes = if *is_bytes { " BYTES" } else { "" };
                format!("HEADER {} AS {column}{bytes}", quote_string(name))
            }
        })
    };
    let include = comma_list(layout.fields.iter().zip(columns).filter_map(included));
    let include = if include.is_empty() { include } else { format!(" INCLUDE {include}") };
    let retention = layout.retain_rows.map(|it| format!(" RETAIN ROWS FOR '{it} microseconds'"));
    format!(
        "{} FORMAT {}{include}{}{}",
        key.unwrap_or_default(),
        format_sql(naming, &layout.value),
        envelope_sql(layout.envelope),
        retention.unwrap_or_default()
    )
}

pub fn format_sql(naming: Naming<'_>, Encoding { format, columns }: &Encoding) -> String {
    let using =
        |registry| format!("USING SCHEMA REGISTRY CONNECTION {}", qualified_name(naming, registry));
    match format {
        Format::Text => "TEXT".to_owned(),
        Format::Bytes => "BYTES".to_owned(),
        Format::Json { .. } => "JSON".to_owned(),
        Format::Csv { delimiter } => {
            let delimiter = char::from(*delimiter).to_string();
            format!("CSV WITH {} COLUMNS DELIMITED BY {}", columns.len(), quote_string(&delimiter))
        }
        Format::Avro { registry, .. } => format!("AVRO {}", using(*registry)),
        Format::Protobuf { registry, message, .. } => {
            format!("PROTOBUF MESSAGE {} {}", quote_string(message), using(*registry))
        }
    }
}

pub fn envelope_sql(envelope: Envelope) -> String {
    format!(" ENVELOPE {}", format!("{envelope:?}").to_uppercase())
}
