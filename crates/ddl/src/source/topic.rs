//! The columns that a topic's records have, by their format, envelope and `INCLUDE`.

pub mod show;

use freshet_bind::object::{MAX_COLUMNS, too_many_columns};
use freshet_catalog::System;
use freshet_catalog::source::{
    Encoding, Envelope, Export, Field, Format, SchemaText, TopicLayout, TopicStart, Upstream,
};
use freshet_repr::datetime::{is_finite, time_of};
use freshet_repr::{Arena, Column, Datum, Error, Result, TimeZone, Type, bail, codec, error};
use freshet_syntax::tree::{FormatSyntax, ObjectName, Phrases, TableShape};
use freshet_syntax::{MAX_NAME_BYTES, clip};

use crate::connection::{connection_to, missing_option, option_texts};
use crate::draft::Draft;
use crate::source::Contents;
use crate::table::column::check_storable;
use crate::view::name_columns;

/// Kafka allows no others, and these are safe in a URL too.
pub fn topic_name(topic: &str) -> Result<String> {
    if !(1..250).contains(&topic.len())
        || !topic.chars().all(|it| it.is_ascii_alphanumeric() || "._-".contains(it))
    {
        bail!(INVALID_PARAMETER_VALUE, "invalid topic name \"{topic}\"");
    }
    Ok(topic.to_owned())
}

pub fn bind_topic(
    draft: &mut Draft<'_>,
    connection: &ObjectName,
    options: &Phrases,
) -> Result<Upstream> {
    let connection = connection_to(draft, System::Kafka, connection)?;
    let [topic, offsets, timestamp] =
        option_texts(options, ["topic", "start offset", "start timestamp"])?;
    let start = match (offsets, timestamp) {
        (Some(_), Some(_)) => {
            bail!(SYNTAX_ERROR, "START OFFSET and START TIMESTAMP exclude each other")
        }
        (_, Some(text)) => TopicStart::Timestamp(start_timestamp(draft, text)?),
        (offsets, None) => {
            let offset = |text: &str| match text.trim().parse() {
                Ok(offset @ 0..) => Ok(offset),
                _ => Err(error!(INVALID_PARAMETER_VALUE, "invalid START OFFSET \"{text}\"")),
            };
            TopicStart::Offsets(
                offsets.iter().flat_map(|it| it.split(',')).map(offset).collect::<Result<_>>()?,
            )
        }
    };
    Ok(Upstream::Kafka {
        connection,
        topic: topic_name(topic.ok_or_else(|| missing_option("topic"))?)?,
        start,
    })
}

/// Milliseconds since 1970, or before now if they are negative, or else a `timestamptz`.
fn start_timestamp(draft: &Draft<'_>, text: &str) -> Result<i64> {
    let millis = |timestamp| (time_of(timestamp) / 1000) as i64;
    match text.parse::<i64>() {
        Ok(since @ 0..) => Ok(since),
        Ok(ago) => Ok((millis(draft.session.context.statement_timestamp()?) + ago).max(0)),
        Err(_) => {
            match codec::parse_text(text, &Type::TimestampTz, &TimeZone::default(), &Arena::new())?
            {
                Datum::Timestamp(timestamp) if is_finite(timestamp) => Ok(millis(timestamp)),
                _ => bail!(INVALID_PARAMETER_VALUE, "START TIMESTAMP must be finite"),
            }
        }
    }
}

/// A registry's format has no schema yet.
pub fn bind_format(
    draft: &mut Draft<'_>,
    written: &FormatSyntax,
    by_member: bool,
) -> Result<Format> {
    Ok(match written {
        FormatSyntax::Text => Format::Text,
        FormatSyntax::Bytes => Format::Bytes,
        FormatSyntax::Json => Format::Json { by_member },
        FormatSyntax::Csv { delimiter, .. } => {
            match delimiter.as_deref().unwrap_or(",").as_bytes() {
                [delimiter] if !b"\"\r\n".contains(delimiter) => {
                    Format::Csv { delimiter: *delimiter }
                }
                _ => bail!(
                    INVALID_PARAMETER_VALUE,
                    "a delimiter is one byte, and no quote or line break"
                ),
            }
        }
        FormatSyntax::Avro(name) => Format::Avro {
            registry: connection_to(draft, System::SchemaRegistry, name)?,
            schema: SchemaText::default(),
        },
        FormatSyntax::Protobuf { registry, message } => Format::Protobuf {
            registry: connection_to(draft, System::SchemaRegistry, registry)?,
            schema: SchemaText::default(),
            message: message.as_deref().unwrap_or_default().trim_start_matches('.').to_owned(),
        },
    })
}

/// `part` is `key` or `value`. JSON and CSV take the `declared` columns, if there are any.
fn bind_encoding(
    draft: &mut Draft<'_>,
    written: &FormatSyntax,
    (topic, part): (&str, &str),
    declared: Vec<Column>,
    is_change: bool,
) -> Result<Encoding> {
    let format = bind_format(draft, written, !declared.is_empty())?;
    if is_change && !matches!(format, Format::Json { .. } | Format::Avro { .. }) {
        return Err(Error::unsupported("ENVELOPE DEBEZIUM in this format"));
    }
    let is_key = part == "key";
    let one = |name, ty| vec![Column::new(if is_key { "key" } else { name }, ty)];
    let columns = match (&format, written) {
        (Format::Json { .. } | Format::Csv { .. }, _) if !declared.is_empty() => declared,
        _ if !declared.is_empty() => {
            bail!(SYNTAX_ERROR, "only JSON and CSV take the types of their columns")
        }
        (Format::Avro { registry, .. } | Format::Protobuf { registry, .. }, _) => {
            let (access, subject) = (draft.catalog.access(*registry)?, format!("{topic}-{part}"));
            let mut encoding =
                draft.session.upstreams()?.latest_encoding(&access, &subject, format, is_change)?;
            for column in &mut encoding.columns {
                column.name = clip(&column.name, MAX_NAME_BYTES).to_owned();
            }
            return Ok(encoding);
        }
        (Format::Text, _) => one("text", Type::Text),
        (Format::Bytes, _) => one("data", Type::Bytea),
        (_, FormatSyntax::Csv { columns: Some(count @ 1..), .. })
            if *count as usize <= MAX_COLUMNS =>
        {
            let stem = if is_key { "key" } else { "column" };
            (1..=*count).map(|number| Column::new(format!("{stem}{number}"), Type::Text)).collect()
        }
        (_, FormatSyntax::Csv { columns: Some(1..), .. }) => return Err(too_many_columns()),
        (_, FormatSyntax::Csv { .. }) => {
            return Err(error!(INVALID_TABLE_DEFINITION, "CSV needs its columns").with_hint(
                "List them with their types after the name, or write CSV WITH n COLUMNS.",
            ));
        }
        (Format::Json { .. } | Format::Csv { .. }, _) => one("data", Type::Jsonb),
    };
    match written {
        FormatSyntax::Csv { columns: Some(count), .. } if *count as usize != columns.len() => {
            bail!(
                INVALID_TABLE_DEFINITION,
                "CSV has {count} columns, and the table lists {}",
                columns.len()
            )
        }
        _ => Ok(Encoding { format, columns }),
    }
}

/// Those that have a type.
fn declared_columns(draft: &mut Draft<'_>, shape: &TableShape) -> Result<Vec<Column>> {
    let mut columns = Vec::new();
    for (name, ty) in shape.columns.iter().filter_map(|(name, ty)| Some((name, ty.as_ref()?))) {
        let (ty, typmod) = draft.data_type(ty)?;
        if ty.names_objects() || !ty.user_types().is_empty() {
            return Err(Error::unsupported(format_args!("the type {ty} in a table from a source")));
        }
        check_storable(columns.push_mut(Column { typmod, ..Column::new(&name.value, ty) }))?;
    }
    if !columns.is_empty() && columns.len() < shape.columns.len() {
        bail!(SYNTAX_ERROR, "either all columns have a type or none has");
    }
    Ok(columns)
}

pub fn topic_contents(draft: &mut Draft<'_>, topic: &str, shape: &TableShape) -> Result<Contents> {
    let Some(format) = &shape.format else { bail!(SYNTAX_ERROR, "Kafka's records need a FORMAT") };
    let (envelope, declared) =
        (shape.envelope.unwrap_or(Envelope::None), declared_columns(draft, shape)?);
    match shape.retain_rows {
        Some(_) if envelope != Envelope::None => {
            bail!(INVALID_TABLE_DEFINITION, "RETAIN ROWS is for ENVELOPE NONE")
        }
        Some(..1_000_000) => bail!(INVALID_PARAMETER_VALUE, "RETAIN ROWS needs a second or more"),
        Some(_) | None => {}
    }
    let names = Vec::from_iter(
        shape.columns.iter().filter(|_| declared.is_empty()).map(|(name, _)| name.clone()),
    );
    let value =
        bind_encoding(draft, format, (topic, "value"), declared, envelope == Envelope::Debezium)?;
    let included_key = shape.include.iter().find(|(field, _)| *field == Field::Key(0));
    let is_key_read = included_key.is_some() || envelope != Envelope::None;
    // What one FORMAT says of columns or of a message is about the value only.
    let key_format = &shape.key_format.clone().unwrap_or_else(|| match format.clone() {
        FormatSyntax::Csv { .. } => FormatSyntax::Text,
        FormatSyntax::Protobuf { registry, .. } => {
            FormatSyntax::Protobuf { registry, message: None }
        }
        format @ (FormatSyntax::Text
        | FormatSyntax::Bytes
        | FormatSyntax::Json
        | FormatSyntax::Avro(_)) => format,
    });
    let key = is_key_read
        .then(|| bind_encoding(draft, key_format, (topic, "key"), Vec::new(), false))
        .transpose()?;

    let (mut columns, mut fields) = (Vec::new(), Vec::new());
    if let Some(key) =
        key.as_ref().filter(|_| included_key.is_some() || envelope == Envelope::Upsert)
    {
        columns.clone_from(&key.columns);
        fields.extend((0..columns.len()).map(Field::Key));
        match (included_key.and_then(|(_, name)| name.as_ref()), &mut columns[..]) {
            (None, _) => {}
            (Some(name), [only]) => only.name.clone_from(&name.value),
            _ => return Err(Error::unsupported("one name for a key of several columns")),
        }
    }
    let primary_key = Vec::from_iter((0..columns.len()).filter(|_| envelope != Envelope::None));
    for (at, column) in value.columns.iter().enumerate() {
        // A row commonly repeats its key.
        if !columns[..primary_key.len()].contains(column) {
            columns.push(column.clone());
            fields.push(Field::Value(at));
        }
    }
    for (field, own_name) in &shape.include {
        let (name, ty) = match field {
            Field::Partition => ("partition", Type::Int4),
            Field::Offset => ("offset", Type::Int8),
            Field::Timestamp => ("timestamp", Type::TimestampTz),
            Field::Headers => ("headers", Type::Jsonb),
            Field::Header { name, is_bytes } => {
                (&**name, if *is_bytes { Type::Bytea } else { Type::Text })
            }
            Field::Key(_) | Field::Value(_) => continue,
        };
        columns.push(Column::new(own_name.as_ref().map_or(name, |name| &name.value), ty));
        fields.push(field.clone());
    }
    name_columns(&mut columns, &names)?;
    let layout = TopicLayout {
        key,
        value,
        envelope,
        fields,
        retain_rows: shape.retain_rows,
        knows_connect: true,
    };
    Ok(Contents { columns, key: primary_key, export: Export::Topic(Box::new(layout)) })
}
