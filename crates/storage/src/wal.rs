//! Telling damage to RocksDB's write-ahead log or to the journal from the torn end that a crash leaves.
//!
//! RocksDB takes a cut, a missing file and some flipped bits for that end, and drops the commits
//! behind them in silence. So each sync has a number, which goes into the log before the sync and
//! into the file `SYNCED` after it. A replay that ends at 98 while the file says 100 has lost two.
//! The check opens the database for reading only, so a refusal leaves the files as they are.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use freshet_repr::{Error, Result, bail, error};
use parking_lot::Mutex;
use rocksdb::{DB, DBRecoveryMode, ErrorKind};

use crate::engine::storage_error;
use crate::folder::{DATABASE, Folder, io_error};
use crate::journal::{self, Remains};
use crate::layout;
use crate::options::Settings;
use crate::unsaved::{Record, journal_error};

/// Of the log's format: its blocks, and the checksum, length and type before each record.
const BLOCK_BYTES: usize = 32 << 10;
const HEADER_BYTES: usize = 7;

const REMEDY: &str =
    "restore a backup, or pass --accept-log-damage to lose the commits from there on";

/// The numbers of syncs. A power cut may set them back, but they are never ahead of the log.
#[derive(Clone, Copy, Default)]
struct Marks {
    acknowledged: u64,
    /// The last one after which table files were added or deleted, which no replay undoes.
    relied_on: u64,
    /// The sector after the last record of the journal.
    journaled: u64,
}

impl Marks {
    fn encode(self) -> Vec<u8> {
        let marks = [self.acknowledged, self.relied_on, self.journaled];
        layout::numbers([marks, marks.map(|mark| !mark)].as_flattened())
    }

    fn decode(bytes: &[u8]) -> Option<Marks> {
        let [acknowledged, relied_on, journaled, _, _, _] = layout::read_numbers(bytes).ok()?;
        Some(Marks { acknowledged, relied_on, journaled }).filter(|marks| marks.encode() == bytes)
    }
}

pub struct SyncMarks {
    file: File,
    marks: Mutex<Marks>,
}

impl SyncMarks {
    pub fn note(&self, sync: u64, is_relied_on: bool) {
        self.change(|marks| {
            marks.acknowledged = marks.acknowledged.max(sync);
            marks.relied_on = marks.relied_on.max(if is_relied_on { sync } else { 0 });
        });
    }

    pub fn note_journaled(&self, end: u64) {
        self.change(|marks| marks.journaled = end);
    }

    pub fn acknowledged(&self) -> u64 {
        self.marks.lock().acknowledged
    }

    fn change(&self, change: impl FnOnce(&mut Marks)) {
        let mut marks = self.marks.lock();
        change(&mut marks);
        // Earlier marks are still true.
        let _ = self.file.write_all_at(&marks.encode(), 0);
    }
}

pub struct Opened {
    pub db: DB,
    pub sync_marks: SyncMarks,
    pub last_sync: u64,
    /// Those of the journal that RocksDB lacks, and the sector after them.
    pub records: Vec<Bytes>,
    pub journal_end: u64,
}

/// How far a replay of the log gets.
#[derive(Clone, Copy, Default)]
struct Reach {
    sync: u64,
    /// The first sector of the journal that it lacks.
    sector: u64,
}

impl Reach {
    fn of(db: &DB) -> Result<Reach, rocksdb::Error> {
        let number = |key| {
            let numbers = db.get([key])?.and_then(|value| layout::read_numbers(&value).ok());
            Ok(numbers.map_or(0, |[number]| number))
        };
        Ok(Reach { sync: number(layout::SYNC)?, sector: number(layout::JOURNAL)? })
    }
}

pub fn open(folder: &Folder, settings: &Settings, accepts_damage: bool) -> Result<Opened> {
    let path = folder.path.join("SYNCED");
    let marks = fs::read(&path).ok().and_then(|bytes| Marks::decode(&bytes)).unwrap_or_default();
    let mut options = settings.database.clone();
    options.set_wal_recovery_mode(choose_mode(folder, settings, marks, accepts_damage)?);
    // A killed process may have left them unsynced, and the journal is about to be emptied.
    for log in logs(&folder.database) {
        let synced = File::open(&log).and_then(|file| file.sync_data());
        synced.map_err(|cause| io_error(log.display(), &cause))?;
    }
    let db = DB::open_cf_with_opts(&options, &folder.database, settings.families());
    let db = db.map_err(storage_error)?;
    let reach = Reach::of(&db).map_err(storage_error)?;
    let (records, journal_end) = read_journal(folder, reach, marks, accepts_damage)?;

    let acknowledged = reach.sync.min(marks.acknowledged);
    let marks = Marks { acknowledged, journaled: journal_end.min(marks.journaled), ..marks };
    let file = File::options().write(true).create(true).truncate(false).open(&path);
    let file = file
        .and_then(|file| file.write_all_at(&marks.encode(), 0).and(file.sync_all()).map(|()| file))
        .map_err(|cause| io_error(path.display(), &cause))?;
    let sync_marks = SyncMarks { file, marks: Mutex::new(marks) };
    Ok(Opened { db, sync_marks, last_sync: reach.sync, records, journal_end })
}

/// Returns the records that follow `reach`, and the sector after them.
fn read_journal(
    folder: &Folder,
    reach: Reach,
    marks: Marks,
    accepts_damage: bool,
) -> Result<(Vec<Bytes>, u64)> {
    let Remains { mut records, mut damage } =
        Remains::read(&folder.path, reach.sector).map_err(journal_error)?;
    if let Some(first) = records.iter().position(|it| Record::follows_later_sync(&it.0, reach.sync))
    {
        records.truncate(first);
        damage = Some("it follows a commit that the write-ahead log has lost");
    }
    let end = records.last().map_or(reach.sector, |(_, end)| *end);
    if let Some(damage) =
        damage.or((end < marks.journaled).then_some("it ends before the last commit"))
    {
        if !accepts_damage {
            bail!(DATA_CORRUPTED, "the journal ({}) is damaged: {damage}; {REMEDY}", journal::FILE);
        }
        tracing::warn!(damage, "the commits from the damage in the journal on are lost");
    }
    Ok((records.into_iter().map(|(record, _)| record).collect(), end))
}

/// A power cut has taken the unsynced end of a log, and left the next log.
fn is_gap_between_logs(cause: &rocksdb::Error) -> bool {
    ["Mismatched size of the WAL", "Mismatched last sequence"]
        .iter()
        .any(|it| cause.as_ref().contains(it))
}

fn choose_mode(
    folder: &Folder,
    settings: &Settings,
    marks: Marks,
    accepts_damage: bool,
) -> Result<DBRecoveryMode> {
    let replay = |mode| {
        if !folder.database.join("CURRENT").exists() {
            return Ok(Reach::default());
        }
        let mut options = settings.database.clone();
        options.set_wal_recovery_mode(mode);
        options.set_max_open_files(20);
        options.set_max_file_opening_threads(1);
        options.set_skip_stats_update_on_db_open(true);
        let families = settings.families();
        let db = DB::open_cf_with_opts_for_read_only(&options, &folder.database, families, false)?;
        Reach::of(&db)
    };
    let mut mode = DBRecoveryMode::TolerateCorruptedTailRecords;
    let mut replayed = replay(mode);
    if replayed.as_ref().is_err_and(is_gap_between_logs) {
        mode = DBRecoveryMode::PointInTime;
        replayed = replay(mode);
    }
    let logs = logs(&folder.database);
    let damage = match replayed {
        // RocksDB names every damaged file but a log, and will do so again.
        Err(cause)
            if cause.kind() != ErrorKind::Corruption || cause.as_ref().contains(DATABASE) =>
        {
            return Ok(mode);
        }
        Err(cause) => cause.to_string(),
        Ok(reach) if reach.sync < marks.acknowledged => "it ends before the last commit".to_owned(),
        Ok(_) if logs.iter().any(|log| has_false_length(log)) => {
            "a record has a false length".to_owned()
        }
        Ok(_) if accepts_damage => return Ok(mode),
        Ok(reach) => return read_journal(folder, reach, marks, false).map(|_| mode),
    };
    let has_prefix = replay(DBRecoveryMode::PointInTime).is_ok_and(|it| it.sync >= marks.relied_on);
    if has_prefix && accepts_damage {
        tracing::warn!(damage, "the commits from the damage in the write-ahead log on are lost");
        return Ok(DBRecoveryMode::PointInTime);
    }
    Err(refusal(&logs, &damage, has_prefix))
}

fn refusal(logs: &[PathBuf], damage: &str, has_prefix: bool) -> Error {
    let names = logs.iter().filter_map(|log| log.file_name()?.to_str());
    let names = Vec::from_iter(names).join(", ");
    let remedy = match has_prefix {
        true => REMEDY,
        false => "table files have parts of later commits, so only a backup helps",
    };
    let names = if names.is_empty() { "no file is left" } else { &names };
    error!(DATA_CORRUPTED, "the write-ahead log ({names}) is damaged: {damage}; {remedy}")
}

fn logs(database: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(database).into_iter().flatten().flatten().map(|file| file.path());
    let mut logs = Vec::from_iter(paths.filter(|it| it.extension().is_some_and(|it| it == "log")));
    logs.sort();
    logs
}

/// Whether a record claims to reach beyond the end of the file, and yet its checksum fits a shorter
/// length. This needs no marks, so it holds after a power cut too.
fn has_false_length(log: &Path) -> bool {
    let read_last_block = || {
        let file = File::open(log)?;
        let length = file.metadata()?.len();
        let mut block = vec![0; length as usize % BLOCK_BYTES];
        let start = length - block.len() as u64;
        file.read_exact_at(&mut block, start).map(|()| block)
    };
    let block = read_last_block().unwrap_or_default();
    let mut rest = &block[..];
    while let Some((&[a, b, c, d, low, high, kind], body)) =
        rest.split_first_chunk::<HEADER_BYTES>()
    {
        if let Some(next) = body.get(usize::from(u16::from_le_bytes([low, high]))..) {
            rest = next;
            continue;
        }
        // RocksDB stores a checksum rotated and offset.
        let stored = u32::from_le_bytes([a, b, c, d]).wrapping_sub(0xa282_ead8).rotate_left(15);
        let mut checksum = crc32c::crc32c(&[kind]);
        return body.iter().any(|byte| {
            checksum = crc32c::crc32c_append(checksum, &[*byte]);
            checksum == stored
        });
    }
    false
}

#[cfg(test)]
mod tests;
