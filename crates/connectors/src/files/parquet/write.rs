//! Types that Parquet has go as such, and all others as their text.

use std::fs::File;
use std::sync::Arc;

use freshet_catalog::stage::Compression;
use freshet_repr::codec::{self, TextContext};
use freshet_repr::{Column, Datum, Result, Row, Type, bail, error, numeric_modifier};
use parquet::basic::{Compression as Codec, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::column::writer::{ColumnWriter, ColumnWriterImpl};
use parquet::data_type::{ByteArray, DataType};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type as Schema;

use super::invalid;
use crate::kafka::{EPOCH_DAYS, EPOCH_MICROS};

const GROUP_BYTES: usize = 32 << 20;

pub struct ParquetWriter<'a> {
    writer: SerializedFileWriter<&'a File>,
    columns: &'a [Column],
    context: &'a dyn TextContext,
    rows: Vec<Row>,
    bytes: usize,
}

/// The precision and scale of a column that Parquet's decimals can hold.
fn decimal(column: &Column) -> Option<(i32, i32)> {
    let (precision, scale) = (column.ty == Type::Numeric && column.typmod >= 0)
        .then(|| numeric_modifier(column.typmod))?;
    (precision <= 38 && (0..=precision).contains(&scale)).then_some((precision, scale))
}

fn schema(column: &Column) -> Result<Arc<Schema>> {
    let (precision, scale) = decimal(column).unwrap_or((-1, -1));
    let (physical, logical) = match column.ty {
        Type::Bool => (Physical::BOOLEAN, None),
        Type::Int2 | Type::Int4 => (Physical::INT32, None),
        Type::Int8 => (Physical::INT64, None),
        Type::Float4 => (Physical::FLOAT, None),
        Type::Float8 => (Physical::DOUBLE, None),
        Type::Bytea => (Physical::BYTE_ARRAY, None),
        Type::Date => (Physical::INT32, Some(LogicalType::Date)),
        Type::Time => (Physical::INT64, Some(LogicalType::time(false, TimeUnit::MICROS))),
        Type::Timestamp | Type::TimestampTz => (
            Physical::INT64,
            Some(LogicalType::timestamp(column.ty == Type::TimestampTz, TimeUnit::MICROS)),
        ),
        Type::Numeric if precision > 0 => {
            (Physical::BYTE_ARRAY, Some(LogicalType::decimal(scale, precision)))
        }
        _ => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
    };
    let builder = Schema::primitive_type_builder(&column.name, physical)
        .with_repetition(Repetition::OPTIONAL);
    builder
        .with_logical_type(logical)
        .with_precision(precision)
        .with_scale(scale)
        .build()
        .map(Arc::new)
        .map_err(invalid)
}

fn integer(value: Datum<'_>) -> Option<i64> {
    match value {
        Datum::Int(value) | Datum::Time(value) => Some(value),
        Datum::Date(days) if days != i32::MIN => Some(i64::from(days) + EPOCH_DAYS),
        Datum::Timestamp(at) if at != i64::MIN => at.checked_add(EPOCH_MICROS),
        _ => None,
    }
}

/// `convert` gives `None` for a value that Parquet's type lacks.
fn put<T: DataType>(
    writer: &mut ColumnWriterImpl<'_, T>,
    (values, column): (&[Datum<'_>], &Column),
    convert: impl Fn(Datum<'_>) -> Option<T::T>,
) -> Result<()> {
    let levels = Vec::from_iter(values.iter().map(|value| i16::from(!value.is_null())));
    let present: Option<Vec<_>> =
        values.iter().filter(|value| !value.is_null()).map(|value| convert(*value)).collect();
    let present = present.ok_or_else(|| {
        error!(
            DATA_EXCEPTION,
            "column \"{}\" has a value, such as infinity, that Parquet's type lacks", column.name
        )
        .with_hint("Cast it to text.")
    })?;
    writer.write_batch(&present, Some(&levels), None).map(drop).map_err(invalid)
}

impl<'a> ParquetWriter<'a> {
    pub fn new(
        file: &'a File,
        columns: &'a [Column],
        compression: Option<Compression>,
        context: &'a dyn TextContext,
    ) -> Result<ParquetWriter<'a>> {
        let codec = match compression {
            None => Codec::SNAPPY,
            Some(Compression::None) => Codec::UNCOMPRESSED,
            Some(Compression::Gzip) => Codec::GZIP(Default::default()),
            Some(Compression::Zstd) => Codec::ZSTD(Default::default()),
        };
        if columns.is_empty() {
            bail!(FEATURE_NOT_SUPPORTED, "a Parquet file needs a column");
        }
        let schema = Schema::group_type_builder("schema")
            .with_fields(columns.iter().map(schema).collect::<Result<_>>()?)
            .build()
            .map_err(invalid)?;
        let properties = WriterProperties::builder().set_compression(codec).build();
        let writer = SerializedFileWriter::new(file, Arc::new(schema), Arc::new(properties))
            .map_err(invalid)?;
        Ok(ParquetWriter { writer, columns, context, rows: Vec::new(), bytes: 0 })
    }

    pub fn write(&mut self, row: &Row) -> Result<()> {
        self.bytes += size_of::<Row>() + self.rows.push_mut(row.clone()).bytes().len();
        if self.bytes > GROUP_BYTES { self.write_group() } else { Ok(()) }
    }

    fn write_group(&mut self) -> Result<()> {
        let (rows, mut group) =
            (std::mem::take(&mut self.rows), self.writer.next_row_group().map_err(invalid)?);
        let mut rests = Vec::from_iter(rows.iter().map(Row::iter));
        for column in self.columns {
            let Some(mut writer) = group.next_column().map_err(invalid)? else { break };
            let values = (&*Vec::from_iter(rests.iter_mut().filter_map(Iterator::next)), column);
            let float =
                |value: Datum<'_>| if let Datum::Float(value) = value { Some(value) } else { None };
            let bytes = |value: Datum<'_>| -> Option<ByteArray> {
                let mut text = String::new();
                if let Datum::Bytes(bytes) = value {
                    return Some(bytes.to_vec().into());
                }
                codec::write_text(value, &column.ty, self.context, &mut text).ok()?;
                match decimal(column) {
                    Some(_) => Some(
                        text.replace('.', "").parse::<i128>().ok()?.to_be_bytes().to_vec().into(),
                    ),
                    None => Some(text.into_bytes().into()),
                }
            };
            match writer.untyped() {
                ColumnWriter::BoolColumnWriter(it) => {
                    put(it, values, |value| Some(value == Datum::Bool(true)))
                }
                ColumnWriter::Int32ColumnWriter(it) => {
                    put(it, values, |value| integer(value)?.try_into().ok())
                }
                ColumnWriter::Int64ColumnWriter(it) => put(it, values, integer),
                ColumnWriter::FloatColumnWriter(it) => {
                    put(it, values, |value| float(value).map(|it| it as f32))
                }
                ColumnWriter::DoubleColumnWriter(it) => put(it, values, float),
                ColumnWriter::ByteArrayColumnWriter(it) => put(it, values, bytes),
                _ => Err(freshet_repr::Error::internal(
                    "a Parquet column has a type that was not asked for",
                )),
            }?;
            writer.close().map_err(invalid)?;
        }
        self.bytes = 0;
        group.close().map(drop).map_err(invalid)
    }

    pub fn finish(mut self) -> Result<()> {
        if !self.rows.is_empty() {
            self.write_group()?;
        }
        self.writer.close().map(drop).map_err(invalid)
    }
}
