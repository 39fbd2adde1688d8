//! Cutting a file into batches of rows.

use std::fs::File;
use std::sync::Arc;

use freshet_repr::{Arena, Column, Datum, Result, Row, bail, error};
use parquet::column::reader::get_column_reader;
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use parquet::file::serialized_reader::SerializedPageReader;

use super::arrow::duration_units;
use super::assembly::{Cursor, Value};
use super::footer::read_metadata;
use super::input_type::{InputType, Walk};
use super::invalid;
use super::spelling::json_string;
use crate::decoding::{HandOut, Reading};
use crate::values::{DECLARE_COLUMNS, Spelling};
use crate::{MAX_ROW_BYTES, Original, oversized};

const BATCH_BYTES: usize = 1 << 20;
/// The bytes that one column of a row group may have, after decompression.
const MAX_CHUNK_BYTES: i64 = 1 << 30;

fn open_column(file: &Arc<File>, group: &RowGroupMetaData, leaf: usize) -> Result<Cursor> {
    let (mut chunk, rows) = (group.column(leaf).clone(), group.num_rows());
    if chunk.uncompressed_size().max(chunk.num_values()) / rows.max(1) > MAX_ROW_BYTES as i64 {
        return Err(oversized());
    } else if chunk.uncompressed_size() > MAX_CHUNK_BYTES {
        bail!(PROGRAM_LIMIT_EXCEEDED, "a column of a row group has more than 1 GiB");
    }
    // Some writers say 0 for "no dictionary". No page can be there.
    if chunk.dictionary_page_offset() == Some(0) {
        chunk = chunk.into_builder().set_dictionary_page_offset(None).build().map_err(invalid)?;
    }
    let pages = SerializedPageReader::new(Arc::clone(file), &chunk, rows as usize, None);
    Ok(Cursor::new(get_column_reader(chunk.column_descr_ptr(), Box::new(pages.map_err(invalid)?))))
}

/// The names and types of the file's columns.
fn schema(metadata: &ParquetMetaData) -> Result<(Vec<String>, Arc<[InputType]>)> {
    let fields = metadata.file_metadata().schema().get_fields();
    let mut walk = Walk::new(duration_units(metadata.file_metadata()).unwrap_or_default());
    let types = fields.iter().map(|it| walk.column(it)).collect::<Result<_>>()?;
    Ok((fields.iter().map(|it| it.name().replace('\0', "")).collect(), types))
}

pub fn parquet_columns(file: &File) -> Result<Vec<Column>> {
    let (names, types) = schema(&read_metadata(file)?)?;
    Ok(names.iter().zip(types.iter()).map(|(name, ty)| ty.column(name)).collect())
}

/// Another type than the first file's could round values in silence.
fn check_same_type(found: Column, first: &Column) -> Result<()> {
    let [found, expected] = [&found, first].map(|it| it.ty.format(it.typmod));
    if found == expected {
        return Ok(());
    }
    let name = &first.name;
    Err(error!(DATATYPE_MISMATCH, "column \"{name}\" is {found}, and in the first file {expected}")
        .with_hint(DECLARE_COLUMNS))
}

/// A row as a JSON object of the columns that were read.
fn as_json<'a>(
    values: &[Value],
    columns: impl Iterator<Item = (&'a String, &'a InputType)>,
) -> String {
    let member = |(value, (name, ty)): (&Value, (&String, &InputType))| {
        format!("{}:{}", json_string(name), ty.json(value).unwrap_or_else(|_| json_string("?")))
    };
    format!("{{{}}}", Vec::from_iter(values.iter().zip(columns).map(member)).join(","))
}

impl Reading {
    pub(crate) fn divide_parquet(
        self: &Arc<Self>,
        file: File,
        hand_out: HandOut<'_>,
    ) -> Result<()> {
        let metadata = read_metadata(&file)?;
        let (file, (names, types)) = (Arc::new(file), schema(&metadata)?);
        let places = self.wanted.places.clone().map_or_else(|| self.places_by_name(&names), Ok)?;
        if let Some(beyond) = places.iter().find(|place| **place >= names.len()) {
            bail!(
                BAD_COPY_FILE_FORMAT,
                "the file has {} columns, and so no ${}",
                names.len(),
                beyond + 1
            );
        }
        for (place, first) in
            places.iter().zip(&self.wanted.columns).filter(|_| self.wanted.are_inferred)
        {
            check_same_type(types[*place].column(&first.name), first)?;
        }
        let (names, places): (Arc<[_]>, Arc<[_]>) = (names.into(), places.into());

        let mut number = 1;
        for group in metadata.row_groups().iter().filter(|it| it.num_rows() != 0) {
            let Ok(mut left) = u64::try_from(group.num_rows()) else {
                bail!(BAD_COPY_FILE_FORMAT, "the file is damaged");
            };
            let open = |place: &usize| {
                types[*place].leaves.clone().map(|leaf| open_column(&file, group, leaf)).collect()
            };
            let mut cursors: Vec<Vec<Cursor>> = places.iter().map(open).collect::<Result<_>>()?;
            while left > 0 {
                let (mut batch, mut bytes, first) = (Vec::new(), 0, number);
                while left > 0 && bytes < BATCH_BYTES {
                    let values =
                        places.iter().zip(&mut cursors).map(|(at, it)| types[*at].assemble(it));
                    let values = values.collect::<Result<Vec<_>>>()?;
                    bytes += size_of_val(&values) + values.iter().map(Value::size).sum::<usize>();
                    batch.push(values);
                    (left, number) = (left - 1, number + 1);
                }
                let (this, names, types, places) =
                    (Arc::clone(self), Arc::clone(&names), Arc::clone(&types), Arc::clone(&places));
                hand_out(
                    bytes,
                    Box::new(move || {
                        let row = |values: &Vec<_>| {
                            this.parquet_row(values, places.iter().map(|at| &types[*at]))
                        };
                        let rows = (first..).zip(batch.iter().map(row)).collect();
                        let original = move |number: u64| {
                            let columns = places.iter().map(|at| (&names[*at], &types[*at]));
                            as_json(&batch[(number - first) as usize], columns)
                        };
                        (rows, this.keeps_originals.then(|| Box::new(original) as Original))
                    }),
                )?;
            }
            cursors.iter_mut().flatten().try_for_each(Cursor::check_end)?;
        }
        Ok(())
    }

    fn parquet_row<'a>(
        &self,
        values: &[Value],
        types: impl Iterator<Item = &'a InputType>,
    ) -> Result<Row> {
        if values.iter().map(Value::size).sum::<usize>() > MAX_ROW_BYTES {
            return Err(oversized());
        }
        let (mut row, arena) = (Row::default(), Arena::new());
        for ((value, input), column) in values.iter().zip(types).zip(&self.wanted.columns) {
            if matches!(value, Value::Null) {
                row.push(Datum::Null);
                continue;
            }
            let text = input.text(value, &column.ty).map_err(|mut error| {
                error.message = format!("column \"{}\": {}", column.name, error.message);
                error
            })?;
            let spelling = if input.is_string(value) { Spelling::String } else { Spelling::Exact };
            self.push(&mut row, (&text, spelling), column, &arena)?;
        }
        Ok(row)
    }
}
