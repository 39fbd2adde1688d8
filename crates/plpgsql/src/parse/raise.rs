//! `RAISE` and `GET DIAGNOSTICS`.

use freshet_repr::Result;

use super::Parser;
use crate::host::Level;
use crate::program::{Action, Diagnostic, Raise};

const LEVELS: [(&str, Option<Level>); 6] = [
    ("exception", None),
    ("warning", Some(Level::Warning)),
    ("notice", Some(Level::Notice)),
    ("info", Some(Level::Info)),
    ("log", Some(Level::Log)),
    ("debug", Some(Level::Debug)),
];

/// Each field of an error, as `RAISE` and as `GET STACKED DIAGNOSTICS` name it.
const FIELDS: [(&str, &str); 9] = [
    ("errcode", "returned_sqlstate"),
    ("message", "message_text"),
    ("detail", "pg_exception_detail"),
    ("hint", "pg_exception_hint"),
    ("column", "column_name"),
    ("constraint", "constraint_name"),
    ("datatype", "pg_datatype_name"),
    ("table", "table_name"),
    ("schema", "schema_name"),
];

/// The text between the `%` that stand for values.
fn split_format(format: &str) -> Vec<String> {
    let mut parts = vec![String::new()];
    for (number, plain) in format.split("%%").enumerate() {
        let mut texts = plain.split('%');
        if let Some(last) = parts.last_mut() {
            last.extend((number > 0).then_some('%'));
            last.extend(texts.next());
        }
        parts.extend(texts.map(str::to_owned));
    }
    parts
}

impl Parser<'_> {
    pub(super) fn raise(&mut self) -> Result<Action> {
        let (condition, format, values, options) = Default::default();
        let mut raise = Raise { level: None, condition, format, values, options };
        if self.is_at(";") {
            return Ok(Action::Raise(Box::new(raise)));
        }
        raise.level = LEVELS.into_iter().find(|(word, _)| self.eat(word)).and_then(|it| it.1);
        if let Some(format) = self.string() {
            raise.format = split_format(&format);
            if self.eat(",") {
                raise.values = self.list(|parser| parser.expression(&[";", ",", "using"]))?;
            }
            if raise.values.len() + 1 != raise.format.len() {
                let amount = if raise.values.len() < raise.format.len() { "few" } else { "many" };
                return Err(self.fault(format_args!("too {amount} parameters specified for RAISE")));
            }
        } else if !self.is_at("using") {
            let (states, name) = self.condition()?;
            raise.condition = Some((states[0], name));
        }
        if self.eat("using") {
            raise.options = self.list(|parser| {
                let word = parser
                    .eat_any(&FIELDS.map(|it| it.0))
                    .ok_or_else(|| parser.fault("unrecognized RAISE statement option"))?;
                parser.expect_any(&["=", ":="])?;
                Ok((word, parser.expression(&[";", ","])?))
            })?;
        }
        Ok(Action::Raise(Box::new(raise)))
    }

    pub(super) fn diagnostics(&mut self) -> Result<Action> {
        let is_stacked = self.eat_any(&["stacked", "current"]) == Some("stacked");
        self.expect("diagnostics")?;
        let items = self.list(|parser| {
            let place = parser.place()?;
            parser.expect_any(&["=", ":="])?;
            let word = parser.identifier()?;
            let item = match &*word {
                "row_count" => Diagnostic::RowCount,
                "pg_context" => Diagnostic::Context,
                "pg_exception_context" => Diagnostic::Field("context"),
                _ => Diagnostic::Field(
                    FIELDS
                        .iter()
                        .find(|it| it.1 == word)
                        .ok_or_else(|| parser.fault("unrecognized GET DIAGNOSTICS item"))?
                        .0,
                ),
            };
            if item != Diagnostic::Context && is_stacked == (item == Diagnostic::RowCount) {
                let kind = if is_stacked { "STACKED" } else { "CURRENT" };
                return Err(parser.fault(format_args!(
                    "diagnostics item {} is not allowed in GET {kind} DIAGNOSTICS",
                    word.to_ascii_uppercase()
                )));
            }
            parser.diagnosed.extend(place.field.is_none().then_some(place.variable));
            Ok((place, item))
        })?;
        Ok(Action::Diagnostics { is_stacked, items })
    }
}
