//! From the columns of a row group to nested values, by their definition and repetition levels.
//!
//! The library's own reader of records forgets the logical types of nested values and the
//! microseconds of `INT96`, and gives lists of the old form a level too many.

use std::vec;

use freshet_repr::{Error, Result, error};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::{ByteArray, DataType};

use super::input_type::{InputType, Kind};
use super::invalid;

const RECORDS_AT_ONCE: usize = 256;

pub enum Value {
    Null,
    Bool(bool),
    Int(i64),
    Float(f32),
    Double(f64),
    Bytes(ByteArray),
    /// The members of a struct, or the elements of a list.
    Parts(Vec<Value>),
}

impl Value {
    /// In memory.
    pub fn size(&self) -> usize {
        size_of::<Value>()
            + match self {
                Value::Bytes(bytes) => bytes.len(),
                Value::Parts(parts) => parts.iter().map(Value::size).sum(),
                Value::Null
                | Value::Bool(_)
                | Value::Int(_)
                | Value::Float(_)
                | Value::Double(_) => 0,
            }
    }
}

/// A place in one column. A column in which a level is always 0 has none of that kind.
pub struct Cursor {
    reader: ColumnReader,
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
    values: vec::IntoIter<Value>,
    at: usize,
    length: usize,
}

fn out_of_step() -> Error {
    error!(BAD_COPY_FILE_FORMAT, "the file is damaged: its columns do not fit its rows")
}

impl Cursor {
    pub fn new(reader: ColumnReader) -> Cursor {
        let (definitions, repetitions, values) = Default::default();
        Cursor { reader, definitions, repetitions, values, at: 0, length: 0 }
    }

    /// Reads whole records, so a list never goes on beyond what is at hand.
    fn refill(&mut self) -> Result<()> {
        fn read<T: DataType>(
            reader: &mut ColumnReaderImpl<T>,
            (definitions, repetitions): (&mut Vec<i16>, &mut Vec<i16>),
            convert: impl Fn(T::T) -> Value,
        ) -> Result<(usize, Vec<Value>)> {
            let mut values = Vec::new();
            let (_, _, length) = reader
                .read_records(RECORDS_AT_ONCE, Some(definitions), Some(repetitions), &mut values)
                .map_err(invalid)?;
            Ok((length, values.into_iter().map(convert).collect()))
        }
        self.definitions.clear();
        self.repetitions.clear();
        let levels = (&mut self.definitions, &mut self.repetitions);
        let (length, values) = match &mut self.reader {
            ColumnReader::BoolColumnReader(it) => read(it, levels, Value::Bool),
            ColumnReader::Int32ColumnReader(it) => read(it, levels, |it| Value::Int(it.into())),
            ColumnReader::Int64ColumnReader(it) => read(it, levels, Value::Int),
            ColumnReader::Int96ColumnReader(it) => {
                read(it, levels, |it| Value::Int(it.to_micros()))
            }
            ColumnReader::FloatColumnReader(it) => read(it, levels, Value::Float),
            ColumnReader::DoubleColumnReader(it) => read(it, levels, Value::Double),
            ColumnReader::ByteArrayColumnReader(it) => read(it, levels, Value::Bytes),
            ColumnReader::FixedLenByteArrayColumnReader(it) => {
                read(it, levels, |it| Value::Bytes(it.into()))
            }
        }?;
        (self.at, self.length, self.values) = (0, length, values.into_iter());
        Ok(())
    }

    fn has_more(&mut self) -> Result<bool> {
        if self.at == self.length {
            self.refill()?;
        }
        Ok(self.at < self.length)
    }

    /// After the last row of a group.
    pub fn check_end(&mut self) -> Result<()> {
        if self.has_more()? { Err(out_of_step()) } else { Ok(()) }
    }

    fn definition(&mut self) -> Result<i16> {
        let has_more = self.has_more()?;
        has_more
            .then(|| self.definitions.get(self.at).copied().unwrap_or(0))
            .ok_or_else(out_of_step)
    }
}

impl InputType {
    /// Its next value. `cursors` are those of its leaves.
    pub fn assemble(&self, cursors: &mut [Cursor]) -> Result<Value> {
        let level = cursors[0].definition()?;
        let absent = |cursors: &mut [Cursor], value| {
            for cursor in cursors {
                if cursor.definition()? != level {
                    return Err(out_of_step());
                }
                cursor.at += 1;
            }
            Ok(value)
        };
        match &self.kind {
            _ if level < self.defined => absent(cursors, Value::Null),
            Kind::Leaf(_) => {
                cursors[0].at += 1;
                cursors[0].values.next().ok_or_else(out_of_step)
            }
            Kind::Struct(members) => {
                let member = |(_, it): &(String, InputType)| {
                    it.assemble(
                        &mut cursors[it.leaves.start - self.leaves.start..][..it.leaves.len()],
                    )
                };
                members.iter().map(member).collect::<Result<_>>().map(Value::Parts)
            }
            Kind::List { .. } if level == self.defined => absent(cursors, Value::Parts(Vec::new())),
            Kind::List { element, depth, .. } => {
                let mut elements = vec![element.assemble(cursors)?];
                while cursors[0].repetitions.get(cursors[0].at).is_some_and(|it| it >= depth) {
                    elements.push(element.assemble(cursors)?);
                }
                Ok(Value::Parts(elements))
            }
        }
    }
}
