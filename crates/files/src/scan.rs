//! The files of a stage as the rows of a query, which no history knows of.
//!
//! For `SELECT * FROM @s LIMIT 3`, the binder has the first file described. Then a thread reads the files
//! as a load would, a few blocks ahead of the query, and ends when the query drops its rows.

use std::sync::Arc;

use crossbeam_channel::{Sender, bounded};
use freshet_catalog::stage::{FileChoice, FileFormat, FileKind, Location, StageScan, Wanted};
use freshet_repr::{Column, Datum, Error, Interrupt, Result, Row, SqlState, TimeZone, Type, error};

use super::decoding::Reading;
use super::parquet::parquet_columns;
use super::pipeline::{DueFile, Piece, read_files, receive};
use super::selection::select;
use super::values::DECLARE_COLUMNS;
use super::{StagedFile, Stages, Store, damaged, located};

fn thread() -> std::thread::Builder {
    std::thread::Builder::new().name("lane".to_owned()).stack_size(freshet_repr::stack::FULL_SIZE)
}

fn inferred(columns: Vec<Column>, places: Option<Vec<usize>>) -> Wanted {
    Wanted { columns, places, are_listed: false, are_inferred: true }
}

/// `None` ends the rows.
type Page = Result<Option<Vec<Row>>>;

/// Tells the thread that nobody takes its rows any more.
struct Stop(Interrupt);

impl Drop for Stop {
    fn drop(&mut self) {
        self.0.shut_down();
    }
}

fn send_rows(
    store: &Store,
    files: &[StagedFile],
    reading: &Arc<Reading>,
    (out, stop): (&Sender<Page>, &Interrupt),
) -> Result<()> {
    let due = Vec::from_iter(files.iter().map(|file| DueFile { file, known: 0 }));
    let send = |rows| out.send(Ok(Some(rows))).map_err(|_| Error::internal("the query has ended"));
    read_files(store, &due, reading, |pieces| {
        for file in files {
            loop {
                let batch = match pieces.next(&mut || stop.check())? {
                    Piece::Rows(batch, _) => batch,
                    Piece::End(_) => break,
                    Piece::Failure(error, line) => return Err(located(error, file, line)),
                };
                let mut rows = Vec::with_capacity(batch.len());
                for (line, row) in batch {
                    match row {
                        Ok(row) => rows.push_mut(row).extend(file.metadata(line)),
                        // A `LIMIT` may need none but the rows before it.
                        Err(error) => return send(rows).and(Err(located(error, file, Some(line)))),
                    }
                }
                send(rows)?;
            }
        }
        Ok(())
    })
}

impl StagedFile {
    /// The values of [`freshet_catalog::stage::metadata_columns`].
    pub(super) fn metadata(&self, line: u64) -> [Datum<'_>; 2] {
        [Datum::Text(&self.path), Datum::Int(line as i64)]
    }
}

impl Stages<'_> {
    /// The columns of the first file that has any. Where only their places tell them apart, `format`
    /// gets that file's delimiter.
    pub fn describe(
        self,
        from: &Location,
        choice: &FileChoice,
        format: &mut FileFormat,
    ) -> Result<Wanted> {
        if format.kind == FileKind::Ndjson {
            return Ok(inferred(vec![Column::new("column1", Type::Jsonb)], Some(vec![0])));
        }
        let store = Store::open(from, self.root)?;
        let (nothing, folder) = (inferred(Vec::new(), None), self.scratch_folder.to_owned());
        let reading = Reading::new(format.clone(), nothing, TimeZone::default(), false, folder)?;
        for file in select(from, choice, &store, self.interrupt)?.0 {
            let describe = || {
                let content = store.read(&file, self.interrupt)?;
                if reading.format.kind == FileKind::Csv {
                    let found = reading.csv_columns(&mut reading.text(content)?)?;
                    return Ok(found.map(|(wanted, delimiter)| (wanted, Some(delimiter))));
                }
                Ok(Some((inferred(parquet_columns(&reading.local_copy(content)?)?, None), None)))
            };
            // Parquet's reader panics on some damage.
            let found = std::thread::scope(|scope| {
                let reader = thread().spawn_scoped(scope, describe).map_err(Error::internal)?;
                reader.join().unwrap_or_else(|_| Err(damaged()))
            });
            let locate = |error: Error| match error.state {
                SqlState::QUERY_CANCELED => error,
                _ => located(error, &file, None),
            };
            let Some((wanted, delimiter)) = found.map_err(locate)? else { continue };
            if wanted.places.is_some() || format.header != Some(true) {
                format.delimiter = delimiter;
            }
            return Ok(wanted);
        }
        Err(error!(UNDEFINED_FILE, "there is no file to take the columns from")
            .with_hint(DECLARE_COLUMNS))
    }

    /// In the order of the files' paths and lines.
    pub fn scan(
        self,
        from: &Location,
        scan: StageScan,
        zone: TimeZone,
    ) -> Result<Box<dyn Iterator<Item = Result<Row>>>> {
        let StageScan { choice, format, wanted, stage: _, prefix: _ } = scan;
        let (store, interrupt) = (Store::open(from, self.root)?, self.interrupt.clone());
        let reading = Reading::new(format, wanted, zone, false, self.scratch_folder.to_owned())?;
        let (files, _) = select(from, &choice, &store, &interrupt)?;
        // Its files may take any time to come.
        interrupt.note_wait();
        let ((out, pages), stop) = (bounded(1), Stop(Interrupt::default()));
        let stopped = stop.0.clone();
        let read = move || {
            let sent = send_rows(&store, &files, &reading, (&out, &stopped));
            _ = out.send(sent.map(|()| None));
        };
        thread().spawn(read).map_err(Error::internal)?;
        let (mut rows, mut stop) = (Vec::new().into_iter(), Some(stop));
        Ok(Box::new(std::iter::from_fn(move || {
            loop {
                if let Some(row) = rows.next() {
                    return Some(Ok(row));
                }
                let running = stop.take()?;
                match receive(&pages, &mut || interrupt.check()).flatten() {
                    Ok(page) => (rows, stop) = (page?.into_iter(), Some(running)),
                    Err(error) => return Some(Err(error)),
                }
            }
        })))
    }
}
