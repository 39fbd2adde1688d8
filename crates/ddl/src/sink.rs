//! `CREATE SINK`.

use freshet_catalog::source::{Encoding, Envelope, Format, Sink};
use freshet_catalog::{Item, Namespace, Operation, System};
use freshet_plan::logical::Relation;
use freshet_repr::{Error, Result, Type, bail, error};
use freshet_syntax::syntax::{CreateSink, FormatSyntax};

use super::topic::topic_name;
use super::{StatementBinder, column_numbers, missing_column, repeated_column};

impl StatementBinder<'_> {
    pub(crate) fn create_sink(&mut self, create: &CreateSink) -> Result<Option<Operation>> {
        let Some(place) = self.claim_in_schema(Namespace::Sink, &create.name)? else {
            return Ok(None);
        };
        let (input, envelope) = (self.binder.relation(&create.from)?, create.envelope);
        let is_lasting =
            input.item.durable().is_some() && !self.context.catalog.is_temporary(&input);
        let Some((from, columns)) = input.item.relation().filter(|_| is_lasting) else {
            return Err(error!(
                FEATURE_NOT_SUPPORTED,
                "a sink cannot follow {} \"{}\"",
                input.item.kind(),
                input.name
            )
            .with_hint("It needs a permanent table or a materialized view."));
        };
        self.binder.dependencies.insert(input.id);
        let primary = self.context.catalog.primary_key(&input).filter(|_| create.key.is_empty());
        let key = primary.map_or_else(
            || column_numbers(columns, &create.key, missing_column(&input), repeated_column),
            Ok,
        )?;
        if key.is_empty() && envelope == Envelope::Upsert {
            bail!(INVALID_OBJECT_DEFINITION, "ENVELOPE UPSERT needs a KEY");
        }
        let format = self.format(&create.format, true)?;
        match (&format, columns) {
            (Format::Json { .. } | Format::Avro { .. }, _) => {}
            _ if envelope == Envelope::Debezium => {
                return Err(Error::unsupported("ENVELOPE DEBEZIUM in this format"));
            }
            _ if matches!(create.format, FormatSyntax::Csv { columns: Some(count), .. } if count as usize != columns.len()) =>
            {
                bail!(INVALID_OBJECT_DEFINITION, "\"{}\" has {} columns", input.name, columns.len())
            }
            (Format::Csv { .. }, _) | (Format::Text, [_]) => {}
            (Format::Bytes, [only]) if only.ty == Type::Bytea => {}
            _ => bail!(
                INVALID_OBJECT_DEFINITION,
                "TEXT is for one column, and BYTES for one of type bytea"
            ),
        }
        let rows = Relation::Get { collection: from, arity: input.item.stored_columns().len() };
        let sink = Sink {
            from,
            plan: self.pin(rows.project(0..columns.len()), self.context.cluster)?,
            connection: self.connection_to(System::Kafka, &create.connection)?,
            topic: topic_name(&create.options)?,
            value: Encoding { format, columns: columns.to_vec() },
            key,
            envelope,
        };
        Ok(Some(self.create(place, Item::Sink(sink))))
    }
}
