//! `COPY INTO` a stage: one file, which appears whole or not at all.

use std::fs::File;
use std::io::{BufWriter, Seek};

use freshet_catalog::load::{CopyHeader, CopyOptions, Unload};
use freshet_catalog::stage::{Compression, FileFormat, FileKind};
use freshet_repr::codec::TextContext;
use freshet_repr::{Datum, Result, Row, Type, bail, error, json};

use super::parquet::ParquetOutput;
use super::text::Compressor;
use super::{CopyEncoder, Stages, Store, from_io};

const ENDINGS: [(&str, Compression); 3] =
    [(".gz", Compression::Gzip), (".zst", Compression::Zstd), ("", Compression::None)];

/// A prefix with an extension is the file's name. Any other is a folder, for a file with a new name.
fn path_of(Unload { to, format, .. }: &Unload, stamp: u64) -> String {
    if to.prefix.rsplit('/').next().is_some_and(|name| name.contains('.')) {
        return to.prefix.clone();
    }
    let ending = ENDINGS
        .iter()
        .find(|(_, it)| Some(*it) == format.compression && format.kind != FileKind::Parquet);
    let name =
        format!("data_{stamp}.{:?}{}", format.kind, ending.map_or("", |it| it.0)).to_lowercase();
    format!("{}/{name}", to.prefix.trim_end_matches('/')).trim_start_matches('/').to_owned()
}

fn csv_options(format: &FileFormat) -> CopyOptions {
    let quote = format.quote.unwrap_or(b'"');
    CopyOptions {
        null: format.null.clone().unwrap_or_default(),
        header: if format.header == Some(true) { CopyHeader::Present } else { CopyHeader::Absent },
        quote,
        escape: format.escape.unwrap_or(quote),
        ..CopyOptions::csv(format.delimiter.unwrap_or(b','))
    }
}

impl Stages<'_> {
    /// Returns a row about the file. `stamp` goes into its name, if the statement gives none.
    pub fn unload(
        self,
        unload: &Unload,
        rows: impl Iterator<Item = Result<Row>>,
        context: &dyn TextContext,
        stamp: u64,
    ) -> Result<Row> {
        let (store, path) = (Store::open(&unload.to, self.root)?, path_of(unload, stamp));
        if store.find(&path, self.interrupt)?.is_some() && !unload.overwrites {
            return Err(error!(DUPLICATE_FILE, "file \"{path}\" already exists")
                .with_hint("OVERWRITE = true replaces it."));
        }
        let (mut file, mut count) =
            (tempfile::tempfile_in(self.scratch_folder).map_err(from_io)?, 0);
        let rows = rows.inspect(|_| count += 1).map(|row| self.interrupt.check().and(row));
        self.encode(unload, &path, rows, context, &file)?;
        let size = file
            .stream_position()
            .and_then(|size| file.rewind().map(|()| size))
            .map_err(from_io)?;
        store.write(&path, file, self.interrupt)?;
        Ok(Row::pack([Datum::Text(&path), Datum::Int(count), Datum::Int(size as i64)]))
    }

    fn encode(
        self,
        Unload { format, columns, .. }: &Unload,
        path: &str,
        mut rows: impl Iterator<Item = Result<Row>>,
        context: &dyn TextContext,
        file: &File,
    ) -> Result<()> {
        let repeated = (1..columns.len())
            .find(|at| columns[..*at].iter().any(|it| it.name == columns[*at].name));
        if let Some(at) = repeated.filter(|_| format.kind != FileKind::Csv) {
            bail!(DUPLICATE_COLUMN, "column \"{}\" specified more than once", columns[at].name);
        }
        if format.kind == FileKind::Parquet {
            let output = ParquetOutput { file, columns, compression: format.compression, context };
            return output.write(rows, self.scratch_folder, self.interrupt);
        }
        let by_name = ENDINGS.iter().find(|(ending, _)| path.ends_with(ending)).map(|it| it.1);
        let mut out = Compressor::new(
            BufWriter::new(file),
            format.compression.or(by_name).unwrap_or(Compression::None),
        )?;
        if format.kind == FileKind::Csv {
            let options = csv_options(format);
            let mut encoder = CopyEncoder::new(columns, &options, context);
            out.write(encoder.header()?.unwrap_or_default())?;
            rows.try_for_each(|row| out.write(encoder.row(&row?)?))?;
        } else {
            let (ty, mut line) = (Type::Record(columns.as_slice().into()), String::new());
            for row in rows {
                line.clear();
                json::write(Datum::Record(row?.as_ref()), &ty, context, &mut line);
                // A value of type `json` keeps its line breaks, which are outside of any string.
                out.write((line.replace(['\n', '\r'], " ") + "\n").as_bytes())?;
            }
        }
        out.finish()
    }
}
