//! What a session tells its client, as JSON.

use freshet_repr::codec::{self, TextContext};
use freshet_repr::{Error, Result, Row, SqlState};
use freshet_session::{Format, OutputColumn, Severity};
use serde_json::{Map, Value, json};

use crate::encode::severity_name;

#[derive(Clone, Copy)]
pub enum Kind {
    Pid,
    Columns,
    Row,
    Tag,
    Notice,
    Error(SqlState),
    Done,
}

pub struct Event {
    pub kind: Kind,
    pub json: String,
}

impl Event {
    pub fn new(kind: Kind, value: impl Into<Value>) -> Event {
        Event { kind, json: value.into().to_string() }
    }

    pub fn columns(columns: &[OutputColumn]) -> Event {
        let describe = |OutputColumn { column, .. }: &OutputColumn| json!({"name": column.name, "type": column.ty.format(column.typmod)});
        Event::new(Kind::Columns, Value::from_iter(columns.iter().map(describe)))
    }

    /// Values keep PostgreSQL's text form, since JSON's numbers would lose digits.
    pub fn row(row: &Row, columns: &[OutputColumn], context: &dyn TextContext) -> Result<Event> {
        let mut values = Vec::with_capacity(columns.len());
        for (datum, output) in row.iter().zip(columns) {
            let mut text = (!datum.is_null()).then(String::new);
            if let Some(text) = &mut text {
                codec::write_text(datum, &output.column.ty, context, text)?;
            }
            values.push(Value::from(text));
        }
        Ok(Event::new(Kind::Row, values))
    }

    /// The output of `COPY TO STDOUT` is a result with one column.
    pub fn copy_columns(format: Format) -> Event {
        let ty = if format == Format::Binary { "bytea" } else { "text" };
        Event::new(Kind::Columns, json!([{"name": "line", "type": ty}]))
    }

    pub fn copy_row(format: Format, data: &[u8]) -> Event {
        let line = match format {
            Format::Text => {
                String::from_utf8_lossy(data.strip_suffix(b"\n").unwrap_or(data)).into()
            }
            Format::Binary => {
                data.iter().fold("\\x".to_owned(), |it, byte| it + &format!("{byte:02x}"))
            }
        };
        Event::new(Kind::Row, [line])
    }

    pub fn report(severity: Severity, error: &Error) -> Event {
        let texts = [
            ("severity", Some(severity_name(severity))),
            ("code", Some(error.state.code())),
            ("message", Some(&*error.message)),
            ("detail", error.detail.as_deref()),
            ("hint", error.hint.as_deref()),
            ("context", error.context.as_deref()),
            ("schema", error.schema.as_deref()),
            ("table", error.table.as_deref()),
            ("column", error.column.as_deref()),
            ("constraint", error.constraint.as_deref()),
        ];
        let mut fields = Map::from_iter(
            texts.into_iter().filter_map(|(name, text)| Some((name.to_owned(), text?.into()))),
        );
        fields.extend(error.position.map(|it| ("position".to_owned(), it.into())));
        let kind =
            if severity >= Severity::Error { Kind::Error(error.state) } else { Kind::Notice };
        Event::new(kind, fields)
    }

    pub fn append_line(&self, lines: &mut String) {
        let name = match self.kind {
            Kind::Pid => "pid",
            Kind::Columns => "columns",
            Kind::Row => "row",
            Kind::Tag => "tag",
            Kind::Notice => "notice",
            Kind::Error(_) => "error",
            Kind::Done => "done",
        };
        lines.extend(["{\"", name, "\":", &self.json, "}\n"]);
    }
}
