//! Cutting a file into batches of rows.

use std::fs::File;
use std::sync::Arc;

use freshet_repr::{Arena, Datum, Result, Row, bail};
use parquet::column::reader::get_column_reader;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use super::arrow::duration_units;
use super::assembly::{Cursor, Value};
use super::footer::read_metadata;
use super::input_type::{InputType, Walk};
use super::invalid;
use crate::files::decoding::{Reading, Work};
use crate::files::values::Spelling;
use crate::files::{MAX_ROW_BYTES, oversized};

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

impl Reading {
    pub(in crate::files) fn divide_parquet(
        self: &Arc<Self>,
        file: File,
        hand_out: &mut dyn FnMut(Work) -> Result<()>,
    ) -> Result<()> {
        let metadata = read_metadata(&file)?;
        let (file, fields) = (Arc::new(file), metadata.file_metadata().schema().get_fields());
        let names = Vec::from_iter(fields.iter().map(|it| it.name().replace('\0', "")));
        let places = self.wanted.places.clone().map_or_else(|| self.places_by_name(&names), Ok)?;
        if let Some(beyond) = places.iter().find(|place| **place >= names.len()) {
            bail!(
                BAD_COPY_FILE_FORMAT,
                "the file has {} columns, and so no ${}",
                names.len(),
                beyond + 1
            );
        }
        let mut walk = Walk::new(duration_units(metadata.file_metadata()).unwrap_or_default());
        let types: Arc<[_]> = fields.iter().map(|it| walk.column(it)).collect::<Result<_>>()?;
        let places: Arc<[_]> = places.into();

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
                let (this, types, places) =
                    (Arc::clone(self), Arc::clone(&types), Arc::clone(&places));
                hand_out(Box::new(move || {
                    let row = |values: &Vec<_>| {
                        this.parquet_row(values, places.iter().map(|at| &types[*at]))
                    };
                    (first..).zip(batch.iter().map(row)).collect()
                }))?;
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
