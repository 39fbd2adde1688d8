//! Each value becomes the text from which its column's type reads it.

use std::fs::File;
use std::sync::Arc;

use dashu_int::IBig;
use freshet_repr::datetime::{check_date, check_timestamp};
use freshet_repr::{Arena, Column, Datum, Error, Result, Row, TimeZone, Type, bail, codec, jsonb};
use parquet::basic::{ConvertedType, LogicalType, TimeUnit, Type as Physical};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::Int96Type;
use parquet::file::reader::{FileReader, RowGroupReader, SerializedFileReader};
use parquet::record::Field;
use parquet::schema::types::{Type as Schema, TypePtr};

use super::invalid;
use crate::files::decoding::{Reading, Work};
use crate::files::{MAX_ROW_BYTES, oversized};
use crate::json::text_of;
use crate::kafka::{EPOCH_DAYS, EPOCH_MICROS};

const BATCH_BYTES: usize = 1 << 20;
/// The bytes that one column of a row group may have, after decompression.
const MAX_CHUNK_BYTES: i64 = 1 << 30;

fn spelled(value: Datum<'_>, ty: &Type) -> Result<String> {
    let mut text = String::new();
    codec::write_text(value, ty, &TimeZone::default(), &mut text).map(|()| text)
}

fn is_int96(schema: &Schema) -> bool {
    schema.is_primitive() && schema.get_physical_type() == Physical::INT96
}

/// `logical` is known only for a column of the top level.
fn text(field: &Field, logical: Option<&LogicalType>, ty: &Type) -> Result<String> {
    let timestamp = |micros: i128| {
        let is_local =
            matches!(logical, Some(LogicalType::Timestamp(it)) if !it.is_adjusted_to_u_t_c);
        spelled(
            Datum::Timestamp(check_timestamp(micros - i128::from(EPOCH_MICROS))?),
            if is_local { &Type::Timestamp } else { &Type::TimestampTz },
        )
    };
    let time = |micros: i64| match micros {
        0..=86_400_000_000 => spelled(Datum::Time(micros), &Type::Time),
        _ => bail!(DATETIME_FIELD_OVERFLOW, "time out of range"),
    };
    let micros = |count: i64, unit: &TimeUnit| match unit {
        TimeUnit::MILLIS => i128::from(count) * 1000,
        TimeUnit::MICROS => count.into(),
        TimeUnit::NANOS => (i128::from(count) + 500).div_euclid(1000),
    };
    match (field, logical) {
        (Field::Long(count), Some(LogicalType::Timestamp(it))) => {
            timestamp(micros(*count, &it.unit))
        }
        (Field::Long(count), Some(LogicalType::Time(it))) => time(micros(*count, &it.unit) as i64),
        (Field::TimestampMillis(count), _) => timestamp(i128::from(*count) * 1000),
        (Field::TimestampMicros(count), _) => timestamp((*count).into()),
        (Field::TimeMillis(count), _) => time(i64::from(*count) * 1000),
        (Field::TimeMicros(count), _) => time(*count),
        (Field::Date(days), _) => {
            spelled(Datum::Date(check_date(i64::from(*days) - EPOCH_DAYS)?), &Type::Date)
        }
        (Field::Float16(value), _) => spelled(Datum::Float((*value).into()), &Type::Float4),
        (Field::Float(value), _) => spelled(Datum::Float((*value).into()), &Type::Float4),
        (Field::Double(value), _) => spelled(Datum::Float(*value), &Type::Float8),
        (Field::Decimal(value), _) if value.data().len() <= 1000 => {
            let (arena, text) = (
                Arena::new(),
                format!("{}e{}", IBig::from_be_bytes(value.data()), -i64::from(value.scale())),
            );
            spelled(
                codec::parse_text(&text, &Type::Numeric, &TimeZone::default(), &arena)?,
                &Type::Numeric,
            )
        }
        (Field::Decimal(_), _) => {
            bail!(NUMERIC_VALUE_OUT_OF_RANGE, "a decimal has too many digits")
        }
        (Field::Bytes(bytes), Some(LogicalType::Uuid))
            if let Ok(bytes) = bytes.data().try_into() =>
        {
            spelled(Datum::Uuid(bytes), &Type::Uuid)
        }
        (Field::Bytes(bytes), _) if *ty == Type::Bytea => spelled(Datum::Bytes(bytes.data()), ty),
        (Field::Bytes(bytes), _) => codec::utf8(bytes.data()).map(str::to_owned),
        (Field::Str(text), _) => codec::utf8(text.as_bytes()).map(str::to_owned),
        (Field::Group(_) | Field::ListInternal(_) | Field::MapInternal(_), _) => {
            Ok(text_of(jsonb::parse(&json(field, ty)?, &Arena::new())?, ty))
        }
        _ => Ok(field.to_string()),
    }
}

fn json(field: &Field, ty: &Type) -> Result<String> {
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    let member = |name: &str, value| Ok(format!("{}:{}", quoted(name), json(value, ty)?));
    let joined = |parts: &mut dyn Iterator<Item = Result<String>>| {
        parts.collect::<Result<Vec<_>>>().map(|parts| parts.join(","))
    };
    Ok(match field {
        Field::Null | Field::Bool(_) => field.to_string(),
        Field::Group(row) => format!(
            "{{{}}}",
            joined(&mut row.get_column_iter().map(|(name, value)| member(name, value)))?
        ),
        Field::MapInternal(map) => format!(
            "{{{}}}",
            joined(
                &mut map.entries().iter().map(|(key, value)| member(&text(key, None, ty)?, value))
            )?
        ),
        Field::ListInternal(list) => {
            format!("[{}]", joined(&mut list.elements().iter().map(|it| json(it, ty)))?)
        }
        Field::Str(_) => quoted(&text(field, None, ty)?),
        Field::Bytes(_) => quoted(&text(field, None, &Type::Bytea)?),
        _ => text(field, None, ty)
            .map(|it| if it.parse().is_ok_and(f64::is_finite) { it } else { quoted(&it) })?,
    })
}

fn size(field: &Field) -> usize {
    size_of::<Field>()
        + match field {
            Field::Str(text) => text.len(),
            Field::Bytes(bytes) => bytes.len(),
            Field::Group(row) => row.get_column_iter().map(|(_, it)| size(it)).sum(),
            Field::ListInternal(list) => list.elements().iter().map(size).sum(),
            Field::MapInternal(map) => {
                map.entries().iter().map(|(key, value)| size(key) + size(value)).sum()
            }
            _ => 0,
        }
}

/// Checks the columns that are read. The reader of records drops the microseconds of `INT96`, so
/// those get readers of their own, each with its place in a row.
fn inspect(
    group: &dyn RowGroupReader,
    chosen: &[TypePtr],
) -> Result<Vec<(usize, ColumnReaderImpl<Int96Type>)>> {
    let mut readers = Vec::new();
    for (leaf, chunk) in group.metadata().columns().iter().enumerate() {
        let column = chunk.column_descr();
        let Some(place) = chosen.iter().position(|it| it.name() == column.path().parts()[0]) else {
            continue;
        };
        let is_bare = column.converted_type() == ConvertedType::NONE;
        let needs_schema = is_int96(column.self_type())
            || (is_bare
                && matches!(
                    column.logical_type_ref(),
                    Some(LogicalType::Timestamp(_) | LogicalType::Time(_) | LogicalType::Uuid)
                ));
        if column.converted_type() == ConvertedType::INTERVAL
            || (needs_schema && (!chosen[place].is_primitive() || column.max_rep_level() > 0))
        {
            return Err(Error::unsupported(format_args!(
                "the type of the Parquet column {}",
                column.path()
            )));
        }
        if chunk.uncompressed_size() / group.metadata().num_rows().max(1) > MAX_ROW_BYTES as i64 {
            return Err(oversized());
        } else if chunk.uncompressed_size() > MAX_CHUNK_BYTES {
            bail!(PROGRAM_LIMIT_EXCEEDED, "a column of a row group has more than 1 GiB");
        }
        if is_int96(&chosen[place])
            && let ColumnReader::Int96ColumnReader(reader) =
                group.get_column_reader(leaf).map_err(invalid)?
        {
            readers.push((place, reader));
        }
    }
    Ok(readers)
}

impl Reading {
    pub(in crate::files) fn divide_parquet(
        self: &Arc<Self>,
        file: File,
        hand_out: &mut dyn FnMut(Work) -> Result<()>,
    ) -> Result<()> {
        let reader = SerializedFileReader::new(file).map_err(invalid)?;
        let schema = reader.metadata().file_metadata().schema();
        let names =
            Vec::from_iter(schema.get_fields().iter().map(|it| it.name().replace('\0', "")));
        let places = self.wanted.places.clone().map_or_else(|| self.places_by_name(&names), Ok)?;
        if let Some(beyond) = places.iter().find(|place| **place >= names.len()) {
            bail!(
                BAD_COPY_FILE_FORMAT,
                "the file has {} columns, and so no ${}",
                names.len(),
                beyond + 1
            );
        }
        let read =
            Vec::from_iter((0..names.len()).filter(|at| places.contains(at) || places.is_empty()));
        let chosen = Vec::from_iter(read.iter().map(|at| Arc::clone(&schema.get_fields()[*at])));
        let projection = Schema::group_type_builder(schema.name())
            .with_fields(chosen.clone())
            .build()
            .map_err(invalid)?;
        let source = |place: &usize| {
            (
                read.partition_point(|at| at < place),
                schema.get_fields()[*place].get_basic_info().logical_type_ref().cloned(),
            )
        };
        let sources: Arc<[_]> = places.iter().map(source).collect();

        let mut number = 1;
        for group in 0..reader.num_row_groups() {
            let group = reader.get_row_group(group).map_err(invalid)?;
            let mut exact = inspect(&*group, &chosen)?;
            let mut rows =
                group.get_row_iter(Some(projection.clone())).map_err(invalid)?.peekable();
            while rows.peek().is_some() {
                let (mut batch, mut bytes, first) = (Vec::new(), 0, number);
                while let Some(row) = rows.next_if(|_| bytes < BATCH_BYTES) {
                    let mut fields = Vec::from_iter(
                        row.map_err(invalid)?.into_columns().into_iter().map(|(_, field)| field),
                    );
                    for (place, reader) in &mut exact {
                        let mut values = Vec::new();
                        reader
                            .read_records(1, Some(&mut Vec::new()), None, &mut values)
                            .map_err(invalid)?;
                        fields[*place] = values
                            .first()
                            .map_or(Field::Null, |it| Field::TimestampMicros(it.to_micros()));
                    }
                    (bytes, number) =
                        (bytes + 1 + fields.iter().map(size).sum::<usize>(), number + 1);
                    batch.push(fields);
                }
                let (this, sources) = (Arc::clone(self), Arc::clone(&sources));
                hand_out(Box::new(move || {
                    (first..)
                        .zip(batch.iter().map(|fields| this.parquet_row(fields, &sources)))
                        .collect()
                }))?;
            }
        }
        Ok(())
    }

    fn parquet_row(
        &self,
        fields: &[Field],
        sources: &[(usize, Option<LogicalType>)],
    ) -> Result<Row> {
        if fields.iter().map(size).sum::<usize>() > MAX_ROW_BYTES {
            return Err(oversized());
        }
        let (mut row, arena) = (Row::default(), Arena::new());
        for ((place, logical), column @ Column { name, ty, .. }) in
            sources.iter().zip(&self.wanted.columns)
        {
            match &fields[*place] {
                Field::Null => row.push(Datum::Null),
                field => {
                    let text = text(field, logical.as_ref(), ty)
                        .map_err(|it| Error::new(it.state, format!("column \"{name}\": {it}")))?;
                    self.push(&mut row, &text, column, &arena)?;
                }
            }
        }
        Ok(row)
    }
}
