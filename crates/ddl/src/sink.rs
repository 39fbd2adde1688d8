//! Sinks: the changes of a table or materialized view, written to Kafka.

use freshet_bind::Naming;
use freshet_bind::object::{column_numbers, missing_column, repeated_column};
use freshet_catalog::source::{Encoding, Envelope, Format, Sink, SinkStart};
use freshet_catalog::{Item, Namespace, System};
use freshet_plan::logical::Relation;
use freshet_repr::quote::{quote_identifier, quote_string};
use freshet_repr::{Error, Result, Type, bail, codec, error};
use freshet_syntax::tree::{CreateSink, FormatSyntax};

use crate::connection::{connection_to, only_text, option_texts};
use crate::draft::Draft;
use crate::object::create::{claim_in_schema, create_at};
use crate::object::show::{list_clause, qualified_name};
use crate::pinned_plan::pin;
use crate::source::topic::show::{envelope_sql, format_sql};
use crate::source::topic::{bind_format, topic_name};

pub fn create(draft: &mut Draft<'_>, create: &CreateSink) -> Result<()> {
    let Some(place) = claim_in_schema(draft, Namespace::Sink, &create.name)? else {
        return Ok(());
    };
    let (input, envelope) = (draft.relation(&create.from)?, create.envelope);
    let is_lasting = input.item.durable().is_some() && !draft.catalog.is_temporary(&input);
    let Some((from, columns)) = input.item.relation().filter(|_| is_lasting) else {
        return Err(error!(
            FEATURE_NOT_SUPPORTED,
            "a sink cannot follow {} \"{}\"",
            input.item.kind(),
            input.name
        )
        .with_hint("It needs a permanent table or a materialized view."));
    };
    draft.dependencies.insert(input.id);
    let primary = draft.catalog.primary_key(&input).filter(|_| create.key.is_empty());
    let key = primary.map_or_else(
        || column_numbers(columns, &create.key, missing_column(&input), repeated_column),
        Ok,
    )?;
    if key.is_empty() && envelope == Envelope::Upsert {
        bail!(INVALID_OBJECT_DEFINITION, "ENVELOPE UPSERT needs a KEY");
    }
    let format = bind_format(draft, &create.format, true)?;
    let fits = match format {
        Format::Json { .. } | Format::Avro { .. } => true,
        Format::Protobuf { .. } => return Err(Error::unsupported("a sink in FORMAT PROTOBUF")),
        Format::Text | Format::Bytes | Format::Csv { .. } if envelope == Envelope::Debezium => {
            return Err(Error::unsupported("ENVELOPE DEBEZIUM in this format"));
        }
        Format::Csv { .. } => true,
        Format::Text => columns.len() == 1,
        Format::Bytes => matches!(columns, [only] if only.ty == Type::Bytea),
    };
    if !fits {
        bail!(INVALID_OBJECT_DEFINITION, "TEXT is for one column, and BYTES for one of type bytea");
    }
    if let FormatSyntax::Csv { columns: Some(count), .. } = create.format
        && count as usize != columns.len()
    {
        bail!(INVALID_OBJECT_DEFINITION, "\"{}\" has {} columns", input.name, columns.len());
    }
    let headers = create.headers.as_slice();
    let headers = column_numbers(columns, headers, missing_column(&input), repeated_column)?.pop();
    if headers.is_some_and(|at| columns[at].ty != Type::Jsonb) {
        bail!(DATATYPE_MISMATCH, "the column for HEADERS must be of type jsonb");
    }
    let [snapshot, ignores_deletes] =
        option_texts(&create.parameters, ["snapshot", "ignore deletes"])?;
    let ignores_deletes = switch("IGNORE DELETES", ignores_deletes.unwrap_or("false"))?;
    if ignores_deletes && envelope != Envelope::None {
        bail!(INVALID_OBJECT_DEFINITION, "IGNORE DELETES is for ENVELOPE NONE");
    }
    let has_snapshot = switch("SNAPSHOT", snapshot.unwrap_or("true"))?;
    let rows = Relation::Get { collection: from, arity: input.item.stored_columns().len() };
    let sink = Sink {
        from,
        plan: pin(draft, rows.project(0..columns.len()), draft.session.cluster)?,
        connection: connection_to(draft, System::Kafka, &create.connection)?,
        topic: topic_name(&only_text(&create.options, "topic")?)?,
        value: Encoding { format, columns: columns.to_vec() },
        key,
        envelope,
        headers,
        ignores_deletes,
        start: if has_snapshot { SinkStart::Snapshot } else { SinkStart::AtCommit },
    };
    create_at(draft, place, Item::Sink(sink))
}

fn switch(name: &str, text: &str) -> Result<bool> {
    codec::parse_bool(text)
        .ok_or_else(|| error!(INVALID_PARAMETER_VALUE, "{name} requires a Boolean value"))
}

pub fn sql(naming: Naming<'_>, name: &str, sink: &Sink) -> String {
    let from = naming.catalog.owner_of(sink.from).map(|it| naming.fully_qualified(it));
    let key = sink.key.iter().map(|part| quote_identifier(&sink.value.columns[*part].name));
    let headers = sink
        .headers
        .map(|at| format!(" HEADERS {}", quote_identifier(&sink.value.columns[at].name)));
    let parameters = [
        (sink.start != SinkStart::Snapshot).then_some("SNAPSHOT = false"),
        sink.ignores_deletes.then_some("IGNORE DELETES = true"),
    ];
    format!(
        "CREATE SINK {name} FROM {} INTO KAFKA CONNECTION {} (TOPIC {}){}{} FORMAT {}{}{}",
        from.unwrap_or_default(),
        qualified_name(naming, sink.connection),
        quote_string(&sink.topic),
        list_clause(" KEY", key),
        headers.unwrap_or_default(),
        format_sql(naming, &sink.value),
        envelope_sql(sink.envelope),
        list_clause(" WITH", parameters.into_iter().flatten())
    )
}
