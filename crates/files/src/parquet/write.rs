//! From rows to a file: each value is taken apart into its leaves, with their levels.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;
use std::sync::Arc;

use freshet_catalog::stage::Compression;
use freshet_repr::codec::{self, TextContext};
use freshet_repr::numeric::power_of_ten;
use freshet_repr::{
    Column, Datum, Datums, Dimension, Interrupt, Result, Row, RowRef, Type, bail, error,
};
use parquet::basic::Compression as Codec;
use parquet::column::writer::{ColumnWriter, ColumnWriterImpl};
use parquet::data_type::{ByteArray, DataType};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type as Schema;

use super::invalid;
use super::output_type::OutputType;
use crate::from_io;
use freshet_repr::datetime::{EPOCH_DAYS, EPOCH_MICROS};

const GROUP_BYTES: usize = 32 << 20;

pub struct ParquetOutput<'a> {
    pub file: &'a File,
    pub columns: &'a [Column],
    pub compression: Option<Compression>,
    pub context: &'a dyn TextContext,
}

/// Why a value cannot be written.
struct Unfit(&'static str);

#[derive(Clone, Copy, Default)]
struct Levels {
    definition: i16,
    repetition: i16,
    /// The lists around the value.
    depth: i16,
}

/// What one column of the file has of a row group.
#[derive(Default)]
struct Leaf<'a> {
    ty: Option<&'a OutputType>,
    values: Vec<Datum<'a>>,
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
}

fn mark(leaves: &mut [Leaf<'_>], levels: Levels) {
    for leaf in leaves {
        leaf.definitions.push(levels.definition);
        leaf.repetitions.push(levels.repetition);
    }
}

fn shred<'a>(
    ty: &'a OutputType,
    value: Datum<'a>,
    above: Levels,
    leaves: &mut [Leaf<'a>],
) -> Result<(), Unfit> {
    let present = Levels { definition: above.definition + 1, ..above };
    match (ty, value) {
        (_, Datum::Null) => mark(leaves, above),
        (OutputType::List { .. }, Datum::Array(array)) if array.is_empty() => mark(leaves, present),
        (OutputType::List { dimensions, element }, Datum::Array(array)) => {
            let own = array.dimensions();
            if own.len() != *dimensions {
                return Err(Unfit("arrays with different numbers of dimensions"));
            } else if own.iter().any(|it| it.lower != 1) {
                return Err(Unfit("an array that does not start at 1"));
            }
            shred_list(element, (&own, &mut array.elements()), above, leaves)?
        }
        (OutputType::Struct(members), Datum::Record(row)) => {
            let mut rest = leaves;
            for ((_, member), value) in members.iter().zip(row.iter()) {
                let own;
                (own, rest) = rest.split_at_mut(member.leaf_count());
                shred(member, value, present, own)?;
            }
        }
        (OutputType::List { .. } | OutputType::Struct(_), _) => {
            return Err(Unfit("a value of another type"));
        }
        (OutputType::Scalar(_) | OutputType::Decimal { .. }, _) => {
            mark(leaves, present);
            leaves[0].ty = Some(ty);
            leaves[0].values.push(value);
        }
    }
    Ok(())
}

fn shred_list<'a>(
    element: &'a OutputType,
    (dimensions, values): (&[Dimension], &mut Datums<'a>),
    above: Levels,
    leaves: &mut [Leaf<'a>],
) -> Result<(), Unfit> {
    let Some((outer, inner)) = dimensions.split_first() else {
        return shred(element, values.next().unwrap_or(Datum::Null), above, leaves);
    };
    let (definition, depth) = (above.definition + 2, above.depth + 1);
    (0..outer.length).try_for_each(|nth| {
        let repetition = if nth == 0 { above.repetition } else { depth };
        shred_list(element, (inner, values), Levels { definition, repetition, depth }, leaves)
    })
}

fn integer(value: Datum<'_>) -> Option<i64> {
    match value {
        Datum::Int(value) | Datum::Time(value) => Some(value),
        Datum::Date(days) if days != i32::MIN => Some(i64::from(days) + EPOCH_DAYS),
        Datum::Timestamp(at) if at != i64::MIN => at.checked_add(EPOCH_MICROS),
        _ => None,
    }
}

fn float(value: Datum<'_>) -> Option<f64> {
    if let Datum::Float(value) = value { Some(value) } else { None }
}

fn unfit(column: &str, Unfit(what): Unfit) -> freshet_repr::Error {
    error!(DATA_EXCEPTION, "column \"{column}\" has {what}, which Parquet cannot hold")
        .with_hint("Cast it to text.")
}

impl Leaf<'_> {
    fn bytes(&self, value: Datum<'_>, context: &dyn TextContext) -> Option<ByteArray> {
        let bytes = match (self.ty?, value) {
            (OutputType::Scalar(Type::Bytea), Datum::Bytes(bytes)) => bytes.to_vec(),
            (OutputType::Scalar(Type::Uuid), Datum::Uuid(bytes)) => bytes.to_vec(),
            (OutputType::Decimal { whole_digits, scale, .. }, Datum::Numeric(value)) => {
                let value = Some(value.unpack())
                    .filter(|it| it.is_finite() && it.digit_count() <= whole_digits + it.scale())?;
                let scaled = value.coefficient() * power_of_ten(scale.checked_sub(value.scale())?);
                // The first bit must be the sign, and 0 must have a byte.
                let sign = if value.is_negative() { 0xff } else { 0 };
                let bytes = scaled.to_be_bytes();
                if bytes.first().is_some_and(|it| (it ^ sign) < 0x80) {
                    bytes.into()
                } else {
                    [&[sign], &*bytes].concat()
                }
            }
            (OutputType::Scalar(ty), _) => {
                let mut text = String::new();
                codec::write_text(value, ty, context, &mut text).ok()?;
                text.into_bytes()
            }
            (OutputType::Decimal { .. } | OutputType::List { .. } | OutputType::Struct(_), _) => {
                return None;
            }
        };
        Some(bytes.into())
    }

    /// `convert` gives `None` for a value that Parquet's type lacks.
    fn put<T: DataType>(
        &self,
        writer: &mut ColumnWriterImpl<'_, T>,
        column: &str,
        convert: impl Fn(Datum<'_>) -> Option<T::T>,
    ) -> Result<()> {
        let values: Option<Vec<_>> = self.values.iter().map(|value| convert(*value)).collect();
        let values =
            values.ok_or_else(|| unfit(column, Unfit("an infinity, a NaN or too many digits")))?;
        writer
            .write_batch(&values, Some(&self.definitions), Some(&self.repetitions))
            .map(drop)
            .map_err(invalid)
    }

    fn write(
        &self,
        writer: &mut ColumnWriter<'_>,
        column: &str,
        context: &dyn TextContext,
    ) -> Result<()> {
        match writer {
            ColumnWriter::BoolColumnWriter(it) => {
                self.put(it, column, |value| Some(value == Datum::Bool(true)))
            }
            ColumnWriter::Int32ColumnWriter(it) => {
                self.put(it, column, |value| integer(value)?.try_into().ok())
            }
            ColumnWriter::Int64ColumnWriter(it) => self.put(it, column, integer),
            ColumnWriter::FloatColumnWriter(it) => {
                self.put(it, column, |value| float(value).map(|it| it as f32))
            }
            ColumnWriter::DoubleColumnWriter(it) => self.put(it, column, float),
            ColumnWriter::ByteArrayColumnWriter(it) => {
                self.put(it, column, |value| self.bytes(value, context))
            }
            ColumnWriter::FixedLenByteArrayColumnWriter(it) => {
                self.put(it, column, |value| self.bytes(value, context).map(Into::into))
            }
            ColumnWriter::Int96ColumnWriter(_) => {
                Err(freshet_repr::Error::internal("no column is an INT96"))
            }
        }
    }
}

/// Keeps the rows in a temporary file, each after its length.
fn spool(rows: impl Iterator<Item = Result<Row>>, folder: &Path) -> Result<BufReader<File>> {
    let mut out = BufWriter::new(tempfile::tempfile_in(folder).map_err(from_io)?);
    for row in rows {
        let row = row?;
        out.write_all(&row.bytes().len().to_le_bytes()).map_err(from_io)?;
        out.write_all(row.bytes()).map_err(from_io)?;
    }
    let mut file = out.into_inner().map_err(|it| from_io(it.into_error()))?;
    file.rewind().map(|()| BufReader::new(file)).map_err(from_io)
}

fn next_spooled(input: &mut BufReader<File>) -> std::io::Result<Option<Row>> {
    if input.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut length = [0; size_of::<usize>()];
    input.read_exact(&mut length)?;
    let mut bytes = vec![0; usize::from_le_bytes(length)];
    input.read_exact(&mut bytes).map(|()| Some(RowRef::from_bytes(&bytes).to_row()))
}

impl ParquetOutput<'_> {
    pub fn write(
        &self,
        rows: impl Iterator<Item = Result<Row>>,
        scratch_folder: &Path,
        interrupt: &Interrupt,
    ) -> Result<()> {
        if self.columns.is_empty() {
            bail!(FEATURE_NOT_SUPPORTED, "a Parquet file needs a column");
        }
        let mut types =
            Vec::from_iter(self.columns.iter().map(|it| OutputType::of(&it.ty, it.typmod)));
        if !types.iter().any(OutputType::needs_survey) {
            return self.write_as(&types, rows);
        }
        let mut survey =
            |row: &Row| types.iter_mut().zip(row.iter()).for_each(|(ty, it)| ty.survey(it));
        let mut spooled =
            spool(rows.inspect(|row| row.iter().for_each(&mut survey)), scratch_folder)?;
        let rows = std::iter::from_fn(|| next_spooled(&mut spooled).map_err(from_io).transpose());
        self.write_as(&types, rows.map(|row| interrupt.check().and(row)))
    }

    fn write_as(
        &self,
        types: &[OutputType],
        mut rows: impl Iterator<Item = Result<Row>>,
    ) -> Result<()> {
        let codec = match self.compression {
            None => Codec::SNAPPY,
            Some(Compression::None) => Codec::UNCOMPRESSED,
            Some(Compression::Gzip) => Codec::GZIP(Default::default()),
            Some(Compression::Zstd) => Codec::ZSTD(Default::default()),
        };
        let fields = self.columns.iter().zip(types).map(|(column, ty)| ty.schema(&column.name));
        let fields = fields.collect::<Result<_, _>>().map_err(invalid)?;
        let schema =
            Schema::group_type_builder("schema").with_fields(fields).build().map_err(invalid)?;
        let properties = WriterProperties::builder().set_compression(codec).build();
        let mut writer =
            SerializedFileWriter::new(self.file, Arc::new(schema), Arc::new(properties))
                .map_err(invalid)?;
        let (mut group, mut bytes) = (Vec::new(), 0);
        while let Some(row) = rows.next().transpose()? {
            bytes += size_of::<Row>() + group.push_mut(row).bytes().len();
            if bytes > GROUP_BYTES {
                self.write_group(&mut writer, types, &std::mem::take(&mut group))?;
                bytes = 0;
            }
        }
        if !group.is_empty() {
            self.write_group(&mut writer, types, &group)?;
        }
        writer.close().map(drop).map_err(invalid)
    }

    fn write_group(
        &self,
        writer: &mut SerializedFileWriter<&File>,
        types: &[OutputType],
        rows: &[Row],
    ) -> Result<()> {
        let mut group = writer.next_row_group().map_err(invalid)?;
        let mut rests = Vec::from_iter(rows.iter().map(Row::iter));
        for (Column { name, .. }, ty) in self.columns.iter().zip(types) {
            let mut leaves = Vec::from_iter((0..ty.leaf_count()).map(|_| Leaf::default()));
            for value in rests.iter_mut().filter_map(Iterator::next) {
                shred(ty, value, Levels::default(), &mut leaves)
                    .map_err(|cause| unfit(name, cause))?;
            }
            for leaf in leaves {
                let Some(mut column) = group.next_column().map_err(invalid)? else { break };
                leaf.write(column.untyped(), name, self.context)?;
                column.close().map_err(invalid)?;
            }
        }
        group.close().map(drop).map_err(invalid)
    }
}
