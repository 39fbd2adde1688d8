//! A JSON value on each line.

use freshet_repr::jsonb::{self, Value};
use freshet_repr::{Arena, Datum, Result, Row, Type, error};

use super::Batch;
use super::decoding::Reading;
use super::text::first_line;
use super::values::{Spelling, is_same_name, utf8};
use freshet_repr::jsonb::input::text_of;

impl Reading {
    /// `block` has whole lines.
    pub(super) fn read_json(&self, first: u64, mut block: &[u8]) -> Batch {
        let lines = std::iter::from_fn(|| block.split_off(..first_line(block)?));
        let lines = (first..).zip(lines).filter(|(_, line)| !line.trim_ascii().is_empty());
        lines.map(|(number, line)| (number, self.json_row(line))).collect()
    }

    fn json_row(&self, line: &[u8]) -> Result<Row> {
        let (arena, mut row, mut has_column) = (Arena::new(), Row::default(), false);
        let value = jsonb::parse(utf8(line)?, &arena)
            .map_err(|cause| cause.with_hint("NDJSON has one whole value on each line."))?;
        if self.wanted.places.is_some() {
            return Ok(Row::pack([Datum::Jsonb(value)]));
        }
        if let Value::Object(members) = value.value() {
            for column in &self.wanted.columns {
                let member = value.get(&column.name).or_else(|| {
                    let is_free =
                        |name: &str| self.wanted.columns.iter().all(|other| other.name != name);
                    members
                        .clone()
                        .find(|(name, _)| is_same_name(name, &column.name) && is_free(name))
                        .map(|(_, member)| member)
                });
                has_column |= member.is_some();
                match member.filter(|member| !matches!(member.value(), Value::Null)) {
                    Some(member) => {
                        let is_string = matches!(member.value(), Value::String(_))
                            && !matches!(column.ty, Type::Json | Type::Jsonb);
                        let spelling = if is_string { Spelling::String } else { Spelling::Exact };
                        self.push(
                            &mut row,
                            (&text_of(member, &column.ty), spelling),
                            column,
                            &arena,
                        )?
                    }
                    None => row.push(Datum::Null),
                }
            }
        }
        has_column.then_some(row).ok_or_else(|| {
            error!(BAD_COPY_FILE_FORMAT, "the line is no object with any of the columns")
                .with_hint("SELECT $1 takes the whole line, as jsonb.")
        })
    }
}
