//! `CREATE CONNECTION`, `CREATE SOURCE`, `CREATE TABLE ... FROM SOURCE` and `CREATE SINK`.

use freshet_catalog::System;
use freshet_catalog::source::{Envelope, Field};
use freshet_repr::{Result, error};
use sqlparser::tokenizer::Token;

use super::Reader;
use crate::tree::{
    CreateSink, CreateSource, CreateSourceTable, CreateSourceTables, Ddl, FormatSyntax, Ident,
    NewName, ObjectName, PhraseValue, Phrases, Subsources, TableShape, TypeName, UpstreamSyntax,
    duration, locate,
};

impl Reader {
    pub(super) fn create_connection(&mut self) -> Result<Ddl> {
        let name = self.new_name()?;
        self.expect("to")?;
        self.refuse(&["mysql", "ssh"])?;
        self.eat("confluent");
        let (system, _) = System::ALL
            .into_iter()
            .find(|(_, words)| self.eat(words))
            .ok_or_else(|| self.unexpected())?;
        Ok(Ddl::CreateConnection(name, system, self.phrases()?))
    }

    pub(super) fn phrases(&mut self) -> Result<Phrases> {
        let mut phrases = Phrases::new();
        self.parenthesized_list(|reader| {
            let Ident { value: mut name, span, .. } = reader.label()?;
            // The last word before a comma is the value.
            while !matches!(reader.word(), "" | "secret")
                && !matches!(reader.peek_at(1), Token::Comma | Token::RParen)
            {
                name = format!("{name} {}", reader.label()?.value);
            }
            reader.eat_token(&Token::Eq);
            let value = if *reader.peek() == Token::LParen {
                PhraseValue::Text(reader.parenthesized_list(Self::constant)?.join(","))
            } else if reader.eat("secret") {
                PhraseValue::Secret(reader.name()?)
            } else {
                PhraseValue::Text(reader.constant()?)
            };
            match phrases.insert(name, value) {
                Some(_) => {
                    Err(locate(error!(SYNTAX_ERROR, "conflicting or redundant options"), span))
                }
                None => Ok(()),
            }
        })?;
        Ok(phrases)
    }

    pub(super) fn create_source(&mut self) -> Result<Ddl> {
        let (name, columns) = (self.new_name()?, self.optional_list(Self::source_column)?);
        self.refuse(&["in cluster"])?;
        self.expect("from")?;
        self.refuse(&["mysql", "webhook"])?;
        let upstream = if self.eat("postgres connection") {
            UpstreamSyntax::Postgres(self.name()?, self.phrases()?)
        } else if self.eat("kafka connection") {
            UpstreamSyntax::Kafka(self.name()?, self.phrases()?)
        } else {
            self.expect("load generator")?;
            let kind = self.expect_any(&["counter", "tpch", "nexmark"])?;
            let options = (*self.peek() == Token::LParen).then(|| self.phrases()).transpose()?;
            UpstreamSyntax::Generator(kind, options.unwrap_or_default())
        };
        let mut shape = self.table_shape(columns)?;
        let named = |reader: &mut Self| Ok((reader.name()?, reader.after("as", Self::name)?));
        let subsources = if self.eat("for all tables") {
            Some(Subsources::All(Vec::new()))
        } else if self.eat("for tables") {
            Some(Subsources::Named(self.parenthesized_list(named)?))
        } else {
            self.upstream_schemas()?.map(Subsources::All)
        };
        let progress = self.after("expose progress as", Self::name)?;
        shape.retain_history = self.retained_history()?;
        Ok(Ddl::CreateSource(CreateSource { name, upstream, shape, subsources, progress }))
    }

    fn upstream_schemas(&mut self) -> Result<Option<Vec<Ident>>> {
        self.after("for schemas", |reader| reader.parenthesized_list(Self::identifier))
    }

    pub(super) fn source_tables(&mut self) -> Result<Ddl> {
        Ok(Ddl::CreateSourceTables(CreateSourceTables {
            if_not_exists: self.eat("if not exists"),
            into: self.after("in schema", Self::identifier)?,
            source: self.expect("from source").and_then(|()| self.name())?,
            schemas: self.upstream_schemas()?.unwrap_or_default(),
            retain_history: self.retained_history()?,
        }))
    }

    /// Whether `FROM SOURCE` comes next, or after a list of columns.
    pub(super) fn at_source_table(&self) -> bool {
        let (mut ahead, mut depth) = (0, 0_usize);
        loop {
            match self.peek_at(ahead) {
                Token::LParen => depth += 1,
                Token::EOF | Token::SemiColon => return false,
                _ if depth == 0 => {
                    return (self.word_at(ahead), self.word_at(ahead + 1)) == ("from", "source");
                }
                Token::RParen => depth -= 1,
                _ => {}
            }
            ahead += 1;
        }
    }

    /// In microseconds.
    pub(super) fn retention(&mut self) -> Result<u64> {
        let span = self.span();
        Ok(duration(&self.string()?).map_err(|error| locate(error, span))?.as_micros() as u64)
    }

    pub(super) fn source_table(&mut self, name: NewName) -> Result<Ddl> {
        let columns = self.optional_list(Self::source_column)?;
        self.expect("from source")?;
        let source = self.name()?;
        let reference = |reader: &mut Self| {
            reader.expect("reference")?;
            reader.eat_token(&Token::Eq);
            if reader.at_string() {
                Ok(ObjectName::from(Ident::new(reader.string()?)))
            } else {
                reader.name()
            }
        };
        let reference =
            (*self.peek() == Token::LParen).then(|| self.parenthesized(reference)).transpose()?;
        let shape = self.table_shape(columns)?;
        let shape = TableShape { retain_history: self.retained_history()?, ..shape };
        Ok(Ddl::CreateSourceTable(CreateSourceTable { name, source, reference, shape }))
    }

    fn retained_history(&mut self) -> Result<u64> {
        let options = self.storage_options()?;
        match options.parameters.is_empty() {
            true => Ok(options.retain_history),
            false => Err(self.unsupported("a storage parameter of a source's table")),
        }
    }

    fn source_column(&mut self) -> Result<(Ident, Option<TypeName>)> {
        let column = self.maybe_typed()?;
        self.refuse(&["not null", "primary key", "default", "unique", "check", "references"])?;
        Ok(column)
    }

    fn table_shape(&mut self, columns: Vec<(Ident, Option<TypeName>)>) -> Result<TableShape> {
        let key_format = self.after("key format", Self::format)?;
        let format = match key_format {
            Some(_) => self.expect("value format").and_then(|()| self.format()).map(Some)?,
            None => self.after("format", Self::format)?,
        };
        let included = |reader: &mut Self| {
            if reader.eat("header") {
                let name = reader.string()?;
                let column = reader.expect("as").and_then(|()| reader.label())?;
                return Ok((Field::Header { name, is_bytes: reader.eat("bytes") }, Some(column)));
            }
            let fields = [
                ("key", Field::Key(0)),
                ("partition", Field::Partition),
                ("offset", Field::Offset),
                ("timestamp", Field::Timestamp),
                ("headers", Field::Headers),
            ];
            let (_, field) = fields
                .into_iter()
                .find(|(word, _)| reader.eat(word))
                .ok_or_else(|| reader.unexpected())?;
            Ok((field, reader.after("as", Self::label)?))
        };
        let include = self.after("include", |reader| reader.list(included))?.unwrap_or_default();
        let envelope = self.after("envelope", Self::envelope)?;
        let retain_rows = self.after("retain rows for", Self::retention)?;
        let retain_history = 0;
        Ok(TableShape {
            columns,
            key_format,
            format,
            include,
            envelope,
            retain_rows,
            retain_history,
        })
    }

    fn format(&mut self) -> Result<FormatSyntax> {
        self.refuse(&["regex"])?;
        Ok(match self.eat_any(&["text", "bytes", "json", "csv", "avro", "protobuf"]) {
            Some("text") => FormatSyntax::Text,
            Some("bytes") => FormatSyntax::Bytes,
            Some("json") => FormatSyntax::Json,
            Some("csv") => {
                self.refuse(&["with header"])?;
                let has_count = self.word() == "with" && self.word_at(2) == "columns";
                let columns = has_count
                    .then(|| self.expect("with").and_then(|()| self.integer()))
                    .transpose()?;
                self.eat("columns");
                FormatSyntax::Csv { columns, delimiter: self.after("delimited by", Self::string)? }
            }
            Some("avro") => FormatSyntax::Avro(self.registry()?),
            Some(_) => {
                let message = self.after("message", Self::string)?;
                FormatSyntax::Protobuf { registry: self.registry()?, message }
            }
            None => return Err(self.unexpected()),
        })
    }

    fn registry(&mut self) -> Result<ObjectName> {
        self.expect("using")?;
        self.eat("confluent");
        if self.word() == "schema" && self.word_at(1) != "registry" {
            return Err(self.unsupported("a schema that is not from a registry"));
        }
        self.expect("schema registry connection")?;
        self.name()
    }

    fn envelope(&mut self) -> Result<Envelope> {
        let all = [
            ("none", Envelope::None),
            ("upsert", Envelope::Upsert),
            ("debezium", Envelope::Debezium),
        ];
        all.into_iter()
            .find(|(word, _)| self.eat(word))
            .map(|(_, envelope)| envelope)
            .ok_or_else(|| self.unexpected())
    }

    pub(super) fn create_sink(&mut self) -> Result<Ddl> {
        let name = self.new_name()?;
        self.refuse(&["in cluster"])?;
        self.expect("from")?;
        let from = self.name()?;
        self.expect("into kafka connection")?;
        let (connection, options) = (self.name()?, self.phrases()?);
        let key = self
            .after("key", |reader| reader.parenthesized_list(Self::identifier))?
            .unwrap_or_default();
        self.eat("not enforced");
        let headers = self.after("headers", Self::identifier)?;
        self.expect("format")?;
        let format = self.format()?;
        self.expect("envelope")?;
        let envelope = self.envelope()?;
        let parameters = self.after("with", Self::phrases)?.unwrap_or_default();
        Ok(Ddl::CreateSink(CreateSink {
            name,
            from,
            connection,
            options,
            key,
            headers,
            format,
            envelope,
            parameters,
        }))
    }
}
