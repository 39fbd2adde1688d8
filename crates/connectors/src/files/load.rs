//! `LIST`, and `COPY INTO` a table: each file's rows land once, in the commit that records the file.

mod choice;
mod progress;

use freshet_bind::{Load, OnError};
use freshet_catalog::Object;
use freshet_catalog::stage::Location;
use freshet_connectors::files::{
    DueFile, Piece, Pieces, Reading, Record, StagedFile, Store, read_files,
};
use freshet_expr::{AdvisoryLock, LockKey, LockRequest};
use freshet_repr::{Arena, Datum, Error, Result, Row, ShardId, SqlState, error};

use self::choice::{Candidate, Judge, Verdict, select};
use self::progress::Progress;
use crate::client::Severity;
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

fn shard_of(table: &Object) -> Result<ShardId> {
    table.item.durable().map(|it| it.shard).ok_or_else(|| Error::internal("only tables are loaded"))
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

/// What a load has to tell, to remember and to delete.
#[derive(Default)]
struct Outcome {
    report: Vec<Row>,
    records: Vec<(ShardId, Record)>,
    purged: Vec<StagedFile>,
    /// The paths of those that `PURGE` leaves, since another statement has loaded them.
    kept: Vec<String>,
}

struct Loader<'a> {
    load: &'a Load,
    store: &'a Store,
    started_at: i64,
    surroundings: &'a Surroundings,
    progress: Progress<'a>,
}

impl Loader<'_> {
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
        transaction: &mut Transaction,
        Candidate { file, verdict }: &Candidate,
        pieces: &mut Pieces,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let mut tally = Tally::default();
        let (status, record) = match verdict {
            Verdict::Load | Verdict::Reload | Verdict::Append(..) => {
                tally = self.load_file(transaction, file, pieces)?;
                let earlier = if let Verdict::Append(it, _) = verdict { Some(it) } else { None };
                let (table, record) =
                    (shard_of(&self.load.table)?, self.record(file, &tally, earlier));
                outcome.records.extend(record.clone().map(|record| (table, record)));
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

    /// Loads that share a history take turns, so that the later one skips in place of losing.
    pub fn await_other_loads(&mut self, load: &Load) -> Result<()> {
        self.check_may_change(&load.table, "COPY INTO")?;
        let catalog = self.catalog();
        for table in Vec::from_iter(catalog.lineage(load.table.id)).into_iter().rev() {
            let (key, is_shared) = (LockKey::Load(shard_of(table)?.0), table.id != load.table.id);
            let lock = AdvisoryLock { key, is_shared };
            let request = LockRequest::Lock { lock, waits: true, ends_with_transaction: true };
            self.effects.advisory_lock(request, self.settings.current(), &self.interrupt)?;
        }
        // Its files may take any time to come.
        self.interrupt.note_wait();
        self.apply_effects()
    }

    pub fn load(&mut self, load: &Load, surroundings: &Surroundings) -> Result<Vec<Row>> {
        let store = Store::open(&load.from, self.coordinator.file_root())?;
        let scratch_folder = self.coordinator.scratch_folder().to_owned();
        let reading = Reading::new(
            load.format.clone(),
            load.wanted.clone(),
            self.input_zone(),
            scratch_folder,
        )?;
        let (files, temporary) = select(load, &store, &self.interrupt)?;
        let judge = Judge { load, store: &store, reading: &reading, interrupt: &self.interrupt };
        let candidates = judge.candidates(files, self.block.open()?)?;
        let temporary = temporary.into_iter().filter(|file| file.size > 0).map(|file| file.path);
        self.tell_of(
            &Vec::from_iter(temporary),
            "passed over, as the name is that of a temporary file",
            "FILES loads a file of any name.",
        );
        if candidates.is_empty() {
            self.notify(
                Severity::Notice,
                &error!(SUCCESSFUL_COMPLETION, "there is no file to load"),
            );
        }
        let due = candidates
            .iter()
            .filter_map(|it| Some(DueFile { file: &it.file, known: it.verdict.start()? }));
        let (due, mut outcome, started_at) =
            (Vec::from_iter(due), Outcome::default(), self.request_timestamp);
        let (progress, transaction) = Progress::of(self, &load.table.name, &store, &due)?;
        let mut loader = Loader { load, store: &store, started_at, surroundings, progress };
        read_files(&store, &due, &reading, |pieces| {
            candidates.iter().try_for_each(|it| loader.take(transaction, it, pieces, &mut outcome))
        })?;
        drop(loader);
        transaction.record_files(&outcome.records)?;
        if !outcome.purged.is_empty() {
            transaction.purge_after_commit(Purge { store, files: outcome.purged });
        }
        self.tell_of(
            &outcome.kept,
            "not purged, as a statement without PURGE has loaded rows of it",
            "Delete such files yourself.",
        );
        Ok(outcome.report)
    }

    /// One notice, however many the files are.
    fn tell_of(&mut self, paths: &[String], fate: &str, hint: &str) {
        let Some((first, others)) = paths.split_first() else { return };
        let mut notice =
            error!(SUCCESSFUL_COMPLETION, "file \"{first}\" is {fate}").with_hint(hint);
        notice.detail = (!others.is_empty()).then(|| format!("So are {} more.", others.len()));
        self.notify(Severity::Notice, &notice);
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
