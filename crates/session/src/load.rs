//! `LIST`, and `COPY INTO` a table: each file's rows land once, in the commit that records the file.

mod choice;
mod progress;

use freshet_catalog::stage::Location;
use freshet_connectors::files::{Piece, Pieces, Reading, Record, StagedFile, Store, read_files};
use freshet_expr::{AdvisoryLock, LockKey, LockRequest};
use freshet_repr::{Arena, Datum, Error, Result, Row, ShardId, SqlState, error};
use freshet_sql::{Load, OnError};

use self::choice::{Candidate, choose};
use self::progress::Progress;
use crate::client::Severity;
use crate::retry::Attempt;
use crate::session::Session;
use crate::transaction::{Inserter, Purge, Surroundings, Transaction};

/// What has become of one file.
#[derive(Default)]
struct Tally {
    rows: u64,
    errors: u64,
    first_error: Option<(Error, Option<u64>)>,
    /// Set if it has been read to its end, and its rows stay.
    hash: Option<String>,
    has_ended: bool,
}

fn shard_of(load: &Load) -> Result<ShardId> {
    load.table
        .item
        .durable()
        .map(|it| it.shard)
        .ok_or_else(|| Error::internal("only tables are loaded"))
}

/// Whether it is the fault of the data, and not of the server or the store.
fn is_files_fault(error: &Error) -> bool {
    let others = [
        SqlState::PROGRAM_LIMIT_EXCEEDED,
        SqlState::OBJECT_IN_USE,
        SqlState::UNDEFINED_FILE,
        SqlState::FEATURE_NOT_SUPPORTED,
    ];
    matches!(&error.state.code()[..2], "22" | "23") || others.contains(&error.state)
}

fn located(mut error: Error, file: &StagedFile, line: Option<u64>) -> Error {
    let line = line.map(|line| format!(", line {line}")).unwrap_or_default();
    let mark = if error.message.starts_with("column \"") { ',' } else { ':' };
    error.message = format!("file \"{}\"{line}{mark} {}", file.path, error.message);
    error
}

impl Tally {
    fn note(&mut self, error: Error, line: Option<u64>) {
        self.errors += 1;
        self.first_error.get_or_insert((error, line));
    }

    fn report(&self, file: &StagedFile, status: &str) -> Row {
        let (error, line) = self.first_error.clone().unzip();
        let error = error.map(|error| {
            Vec::from_iter([&error.message].into_iter().chain(&error.hint).map(String::as_str))
                .join(". ")
        });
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

struct Loader<'a> {
    load: &'a Load,
    surroundings: &'a Surroundings,
    progress: Progress<'a>,
}

impl Loader<'_> {
    fn load_file(
        &mut self,
        transaction: &mut Transaction,
        file: &StagedFile,
        pieces: &mut Pieces,
    ) -> Result<Tally> {
        let (on_error, mut tally, mut line) = (self.load.options.on_error, Tally::default(), None);
        let before = (on_error != OnError::Abort).then(|| transaction.savepoint());
        self.progress.begin_file(&file.path);
        let outcome = transaction.load(&self.load.table, self.surroundings, |inserter| {
            self.insert_all(inserter, pieces, &mut tally, &mut line)
        });
        match outcome {
            Ok(()) => {}
            Err(error) if before.is_some() && is_files_fault(&error) => {
                tally.hash = None;
                tally.note(error, line);
                while !tally.has_ended
                    && matches!(pieces.next(&mut || self.progress.tell())?, Piece::Rows(_))
                {
                }
            }
            Err(error) if error.state == SqlState::QUERY_CANCELED => return Err(error),
            Err(error) => return Err(located(error, file, line)),
        }
        if let Some(before) = before
            && tally.errors > 0
            && (tally.hash.is_none() || tally.rows == 0 || on_error == OnError::SkipFile)
        {
            transaction.rollback_to(&before);
            (tally.hash, tally.rows) = (None, 0);
        }
        self.progress.end_file(tally.rows, tally.errors);
        Ok(tally)
    }

    /// After an error, `line` is where it arose.
    fn insert_all(
        &mut self,
        inserter: &mut Inserter<'_>,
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
            tally.has_ended = !matches!(piece, Piece::Rows(_));
            let rows = match piece {
                Piece::Rows(rows) => rows,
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
                    false => complete.eval(
                        &mut row.iter().collect(),
                        &arena,
                        &*self.surroundings.context,
                    ),
                });
                let refusal = match row {
                    Ok(None) => continue,
                    Ok(Some(row)) => inserter.insert(row, goes_on)?,
                    Err(error) => Some(error),
                };
                match refusal {
                    None => tally.rows += 1,
                    Some(error) if goes_on && is_files_fault(&error) => tally.note(error, *line),
                    Some(error) => return Err(error),
                }
            }
            self.progress.set_counts(tally.rows, tally.errors);
        }
    }
}

impl Session<'_> {
    pub fn list(&self, location: &Location) -> Result<Vec<Row>> {
        let files = Store::open(location, self.coordinator.file_root())?
            .list(&location.prefix, &self.interrupt)?;
        let row = |StagedFile { path, size, version, modified_at }: &StagedFile| {
            Row::pack([
                Datum::Text(path),
                Datum::Int(*size as i64),
                Datum::Text(version),
                Datum::Timestamp(*modified_at),
            ])
        };
        Ok(files.iter().map(row).collect())
    }

    /// Loads into one table take turns, so that the later one skips in place of losing.
    pub fn await_other_loads(&mut self, load: &Load) -> Result<()> {
        self.check_may_change(&load.table, "COPY INTO")?;
        let lock = AdvisoryLock { key: LockKey::Load(shard_of(load)?.0), is_shared: false };
        let request = LockRequest::Lock { lock, waits: true, ends_with_transaction: true };
        let has_priority = self.attempt.as_ref().is_some_and(Attempt::has_priority);
        self.effects.advisory_lock(
            request,
            self.settings.current(),
            has_priority,
            &self.interrupt,
        )?;
        self.apply_effects()
    }

    pub fn load(&mut self, load: &Load, surroundings: &Surroundings) -> Result<Vec<Row>> {
        let (table, store) =
            (shard_of(load)?, Store::open(&load.from, self.coordinator.file_root())?);
        let scratch_folder = self.coordinator.scratch_folder().to_owned();
        let reading = Reading::new(
            load.format.clone(),
            load.wanted.clone(),
            self.input_zone(),
            scratch_folder,
        )?;
        let candidates = choose(load, &store, self.block.open()?, &self.interrupt)?;
        if candidates.is_empty() {
            self.notify(
                Severity::Notice,
                &error!(SUCCESSFUL_COMPLETION, "there is no file to load"),
            );
        }
        let due = Vec::from_iter(candidates.iter().filter(|it| it.is_due).map(|it| &it.file));
        let (mut report, mut records, mut purged, loaded_at) =
            (Vec::new(), Vec::new(), Vec::new(), self.request_timestamp);
        let (progress, transaction) = Progress::of(self, &load.table.name, &store, &due)?;
        let mut loader = Loader { load, surroundings, progress };
        read_files(&store, &due, &reading, |pieces| {
            for Candidate { file, record, is_due, is_touched } in &candidates {
                let tally = if *is_due {
                    loader.load_file(transaction, file, pieces)?
                } else {
                    Tally::default()
                };
                let (location, size, version, modified_at) = (
                    store.location_of(&file.path),
                    file.size,
                    file.version.clone(),
                    file.modified_at,
                );
                let (status, current) = match (tally.hash.clone(), record.clone()) {
                    (Some(hash), old) => {
                        let new = Record {
                            location,
                            size,
                            version,
                            hash,
                            modified_at,
                            loaded_at,
                            rows: tally.rows,
                            errors: tally.errors,
                        };
                        (if old.is_some() { "reloaded" } else { "loaded" }, Some(new))
                    }
                    (None, _) if *is_due => ("failed", None),
                    (None, Some(old)) if *is_touched || old.version == version => {
                        ("skipped", Some(Record { version, modified_at, ..old }))
                    }
                    (None, _) => ("skipped", None),
                };
                purged.extend(
                    current
                        .as_ref()
                        .filter(|it| load.options.purge && it.errors == 0)
                        .map(|_| file.clone()),
                );
                records.extend(current.filter(|_| *is_due || *is_touched));
                report.push(tally.report(file, status));
            }
            Ok(())
        })?;
        drop(loader);
        transaction.record_files(table, &records)?;
        if !purged.is_empty() {
            transaction.purge_after_commit(Purge { store, files: purged });
        }
        Ok(report)
    }

    /// The commit stands whatever happens here. A later load skips what is left, and can purge it.
    pub fn purge(&mut self, Purge { store, files }: &Purge) {
        for file in files {
            let Err(cause) = store.delete(file, &self.interrupt) else { continue };
            self.notify(
                Severity::Warning,
                &error!(WARNING, "file \"{}\" is not purged: {cause}", file.path),
            );
            if cause.state == SqlState::CONNECTION_FAILURE || self.interrupt.check().is_err() {
                return;
            }
        }
    }
}
