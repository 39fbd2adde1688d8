//! `COPY INTO` a table: each file's rows land once, in the commit that records the file.

mod choice;
mod progress;

use freshet_catalog::load::{Load, OnError};
use freshet_expr::Context;
use freshet_repr::{Arena, Datum, Error, Interrupt, Result, Row, ShardId, SqlState, error};

use self::choice::{Candidate, Judge, Verdict};
use self::progress::Progress;
pub use self::progress::{LoadObserver, LoadProgress};
use super::decoding::Reading;
use super::pipeline::{DueFile, Piece, Pieces, read_files};
use super::rejection::{ReadFile, Rejections, reason};
use super::selection::select;
use super::{Record, StagedFile, Stages, Store, located};

/// The table of a load, within a transaction.
pub trait Destination {
    /// For each location, the records that the table and those above and beneath it have.
    fn records(&self, locations: &[String]) -> Result<Vec<Vec<(ShardId, Record)>>>;

    /// Takes the rows that `fill` inserts. After an error, only `undo_file` lets the load go on.
    fn load_file(&mut self, fill: &mut dyn FnMut(Insert<'_>) -> Result<()>) -> Result<()>;

    /// Never called under `ON_ERROR = ABORT`.
    fn undo_file(&mut self);

    /// Each record comes with the table that keeps it.
    fn finish(
        &mut self,
        records: &[(ShardId, Record)],
        rejections: Rejections<'_>,
        purge: Option<Purge>,
    ) -> Result<()>;
}

/// The inner result says why the table refuses the row, or is false if `ON CONFLICT` passes over it.
pub type Insert<'a> = &'a mut dyn FnMut(Row) -> Result<Result<bool>>;

/// Files to delete after the commit.
pub struct Purge {
    store: Store,
    files: Vec<StagedFile>,
}

impl Purge {
    /// Returns warnings, since the commit stands. A later load skips what is left, and can purge it.
    pub fn run(&self, interrupt: &Interrupt) -> Vec<Error> {
        let mut warnings = Vec::new();
        for file in &self.files {
            let Err(cause) = self.store.delete(file, interrupt) else { continue };
            warnings.push(error!(WARNING, "file \"{}\" is not purged: {cause}", file.path));
            if cause.state == SqlState::CONNECTION_FAILURE || interrupt.check().is_err() {
                break;
            }
        }
        warnings
    }
}

/// What has become of one file.
#[derive(Default)]
struct Tally {
    rows: u64,
    /// Whether `ON CONFLICT` has passed over a row, which is a good one all the same.
    has_passed_over: bool,
    errors: u64,
    first_error: Option<(Error, Option<u64>)>,
    /// Set if it has been read to its end, and its rows stay.
    hash: Option<String>,
    has_ended: bool,
}

/// Whether it is the fault of the data, and not of the server or the store.
fn is_files_fault(error: &Error) -> bool {
    let others = [
        SqlState::PROGRAM_LIMIT_EXCEEDED,
        SqlState::OBJECT_IN_USE,
        SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE,
        SqlState::UNDEFINED_FILE,
        SqlState::FEATURE_NOT_SUPPORTED,
    ];
    matches!(&error.state.code()[..2], "22" | "23") || others.contains(&error.state)
}

impl Tally {
    fn note(&mut self, error: Error, line: Option<u64>) {
        self.errors += 1;
        self.first_error.get_or_insert((error, line));
    }

    fn report(&self, file: &StagedFile, status: &str) -> Row {
        let (error, line) = self.first_error.clone().unzip();
        let error = error.as_ref().map(reason);
        let count = |count: u64| Datum::Int(count as i64);
        Row::pack([
            Datum::Text(&file.path),
            Datum::Text(status),
            count(self.rows),
            count(self.errors),
            error.as_deref().map_or(Datum::Null, Datum::Text),
            line.flatten().map_or(Datum::Null, count),
        ])
    }
}

/// What a load has to tell, to remember and to delete.
#[derive(Default)]
struct Outcome {
    report: Vec<Row>,
    records: Vec<(ShardId, Record)>,
    purged: Vec<StagedFile>,
    /// The paths of those that `PURGE` leaves, since another statement has loaded them.
    kept: Vec<String>,
}

struct Loader<'a, 's> {
    load: &'a Load,
    store: &'a Store,
    started_at: i64,
    context: &'a dyn Context,
    progress: Progress<'a>,
    rejections: Rejections<'s>,
}

impl Loader<'_, '_> {
    /// The file's record, if its rows stay. `earlier` is about the lines that it had before.
    fn record(&self, file: &StagedFile, tally: &Tally, earlier: Option<&Record>) -> Option<Record> {
        let errors = tally.errors + earlier.map_or(0, |it| it.errors);
        Some(Record {
            hash: tally.hash.clone()?,
            location: self.store.location_of(&file.path),
            endpoint: self.store.endpoint().map(str::to_owned),
            size: file.size,
            version: file.version.clone(),
            modified_at: file.modified_at,
            loaded_at: self.started_at,
            rows: tally.rows + earlier.map_or(0, |it| it.rows),
            errors,
            is_purgeable: self.load.options.purge
                && errors == 0
                && earlier.is_none_or(|it| it.is_purgeable),
        })
    }

    fn take(
        &mut self,
        destination: &mut dyn Destination,
        Candidate { file, verdict }: &Candidate,
        pieces: &mut Pieces,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let mut tally = Tally::default();
        let (status, record) = match verdict {
            Verdict::Load | Verdict::Reload | Verdict::Append(..) => {
                tally = self.load_file(destination, file, pieces)?;
                let earlier = if let Verdict::Append(it, _) = verdict { Some(it) } else { None };
                let (table, record) =
                    (Load::shard_of(&self.load.table)?, self.record(file, &tally, earlier));
                outcome.records.extend(record.clone().map(|record| (table, record)));
                self.rejections.files.push(ReadFile {
                    location: self.store.location_of(&file.path),
                    is_appended: earlier.is_some(),
                    is_loaded: record.is_some(),
                });
                let status = if matches!(verdict, Verdict::Reload) { "reloaded" } else { "loaded" };
                (if record.is_some() { status } else { "failed" }, record)
            }
            Verdict::Known(table, old) => {
                let endpoint = self.store.endpoint().map(str::to_owned);
                // So that it need not be read again.
                if (&old.version, &old.endpoint) != (&file.version, &endpoint) {
                    let (version, modified_at) = (file.version.clone(), file.modified_at);
                    let touched = Record { version, modified_at, endpoint, ..old.clone() };
                    outcome.records.push((*table, touched));
                }
                ("skipped", Some(old.clone()))
            }
            Verdict::Skip => ("skipped", None),
            Verdict::Fail(error) => {
                tally.note(error.clone(), None);
                ("failed", None)
            }
        };
        match record.filter(|it| self.load.options.purge && it.errors == 0) {
            Some(record) if record.is_purgeable => outcome.purged.push(file.clone()),
            Some(_) => outcome.kept.push(file.path.clone()),
            None => {}
        }
        outcome.report.push(tally.report(file, status));
        Ok(())
    }

    fn load_file(
        &mut self,
        destination: &mut dyn Destination,
        file: &StagedFile,
        pieces: &mut Pieces,
    ) -> Result<Tally> {
        let (on_error, mut tally, mut line) = (self.load.options.on_error, Tally::default(), None);
        let goes_on = on_error != OnError::Abort;
        self.progress.begin_file(&file.path);
        let outcome = destination
            .load_file(&mut |insert| self.insert_all(insert, file, pieces, &mut tally, &mut line));
        match outcome {
            Ok(()) => {}
            Err(error) if goes_on && is_files_fault(&error) => {
                tally.hash = None;
                self.rejections.add(&error, line, None)?;
                tally.note(error, line);
                while !tally.has_ended
                    && matches!(pieces.next(&mut || self.progress.tell())?, Piece::Rows(..))
                {
                }
            }
            Err(error) if error.state == SqlState::QUERY_CANCELED => return Err(error),
            Err(error) => return Err(located(error, file, line)),
        }
        if goes_on
            && tally.errors > 0
            && (tally.hash.is_none()
                || (tally.rows == 0 && !tally.has_passed_over)
                || on_error == OnError::SkipFile)
        {
            destination.undo_file();
            (tally.hash, tally.rows) = (None, 0);
        }
        self.progress.end_file(tally.rows, tally.errors);
        Ok(tally)
    }

    /// After an error, `line` is where it arose.
    fn insert_all(
        &mut self,
        insert: Insert<'_>,
        file: &StagedFile,
        pieces: &mut Pieces,
        tally: &mut Tally,
        line: &mut Option<u64>,
    ) -> Result<()> {
        let (complete, mut arena) = (&self.load.complete, Arena::new());
        let (goes_on, is_complete) =
            (self.load.options.on_error != OnError::Abort, complete.is_identity());
        loop {
            *line = None;
            let piece = pieces.next(&mut || self.progress.tell())?;
            tally.has_ended = !matches!(piece, Piece::Rows(..));
            let (rows, mut original) = match piece {
                Piece::Rows(rows, original) => (rows, original),
                Piece::End(hash) => {
                    tally.hash = Some(hash);
                    return Ok(());
                }
                Piece::Failure(error, at) => {
                    *line = at;
                    return Err(error);
                }
            };
            for (number, row) in rows {
                *line = Some(number);
                arena.reset();
                let row = row.and_then(|row| match is_complete {
                    true => Ok(Some(row)),
                    false => {
                        let metadata =
                            file.metadata(number).into_iter().filter(|_| self.load.has_metadata);
                        complete.eval(
                            &mut row.iter().chain(metadata).collect(),
                            &arena,
                            self.context,
                        )
                    }
                });
                let is_written = match row {
                    Ok(None) => continue,
                    Ok(Some(row)) => insert(row)?,
                    Err(error) => Err(error),
                };
                match is_written {
                    Ok(true) => tally.rows += 1,
                    Ok(false) => tally.has_passed_over = true,
                    Err(error) if goes_on && is_files_fault(&error) => {
                        let content = original.as_mut().map(|original| original(number));
                        self.rejections.add(&error, *line, content)?;
                        tally.note(error, *line);
                    }
                    Err(error) => return Err(error),
                }
            }
            self.progress.set_counts(tally.rows, tally.errors);
        }
    }
}

impl Stages<'_> {
    /// Returns a row about each file.
    pub fn load(
        self,
        load: &Load,
        context: &dyn Context,
        destination: &mut dyn Destination,
        observer: &mut dyn LoadObserver,
    ) -> Result<Vec<Row>> {
        let (store, interrupt) = (Store::open(&load.from, self.root)?, self.interrupt);
        let reading = &Reading::new(
            load.format.clone(),
            load.wanted.clone(),
            context.time_zone().clone(),
            load.options.on_error != OnError::Abort,
            self.scratch_folder.to_owned(),
        )?;
        let (files, temporary) = select(&load.from, &load.options.choice, &store, interrupt)?;
        let judge = Judge { load, store: &store, reading, interrupt };
        let candidates = judge.candidates(files, destination)?;
        let temporary = temporary.into_iter().filter(|file| file.size > 0).map(|file| file.path);
        tell_of(
            observer,
            &Vec::from_iter(temporary),
            "passed over, as the name is that of a temporary file",
            "FILES loads a file of any name.",
        );
        if candidates.is_empty() {
            observer.notice(error!(SUCCESSFUL_COMPLETION, "there is no file to load"));
        }
        let due = candidates
            .iter()
            .filter_map(|it| Some(DueFile { file: &it.file, known: it.verdict.start()? }));
        let (due, mut outcome) = (Vec::from_iter(due), Outcome::default());
        let progress = Progress::new(observer, &load.table.name, &store, &due);
        let started_at = context.statement_timestamp()?;
        let rejections = Rejections::new(load.from.stage, started_at, self.scratch_folder);
        let mut loader = Loader { load, store: &store, started_at, context, progress, rejections };
        read_files(&store, &due, reading, |pieces| {
            candidates.iter().try_for_each(|it| loader.take(destination, it, pieces, &mut outcome))
        })?;
        let Loader { rejections, .. } = loader;
        let purge = (!outcome.purged.is_empty()).then_some(Purge { store, files: outcome.purged });
        destination.finish(&outcome.records, rejections, purge)?;
        tell_of(
            observer,
            &outcome.kept,
            "not purged, as a statement without PURGE has loaded rows of it",
            "Delete such files yourself.",
        );
        Ok(outcome.report)
    }
}

/// One notice, however many the files are.
fn tell_of(observer: &mut dyn LoadObserver, paths: &[String], fate: &str, hint: &str) {
    let Some((first, others)) = paths.split_first() else { return };
    let mut notice = error!(SUCCESSFUL_COMPLETION, "file \"{first}\" is {fate}").with_hint(hint);
    notice.detail = (!others.is_empty()).then(|| format!("So are {} more.", others.len()));
    observer.notice(notice);
}
