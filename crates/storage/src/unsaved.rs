//! Commits that are durable in the journal, and that RocksDB does not have yet.
//!
//! A record of the journal is the entries that a group of commits puts. They go to RocksDB sorted and
//! in one write, before any other write and at least in each pass of compaction. So RocksDB always has
//! a prefix of all that has happened. Until then, readers find the versions of rows here.
//!
//! The log entries of one table go as a few *runs*, so that a changed row costs no write and no
//! deletion there.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use freshet_repr::{Error, Result, ShardId, Time};
use parking_lot::Mutex;

use crate::engine::{Engine, Family, Writer};
use crate::folder::io_error;
use crate::journal::{self, Journal};
use crate::layout;
use crate::shard::ShardData;

/// A run is closed once it has this many bytes.
const RUN_BYTES: usize = 16 << 10;

/// The number of the last sync of RocksDB before it, then for each entry its family, key and value.
pub struct Record(Vec<u8>);

/// Where the key and the value of an entry lie in its record.
pub type Entry = (Range<usize>, Range<usize>);

/// By stored key.
pub type UnsavedVersions = imbl::OrdMap<Bytes, Bytes>;

/// One table's part.
#[derive(Default)]
pub struct UnsavedRows {
    pub versions: UnsavedVersions,
    /// None of its commits outside these times is unsaved.
    times: Option<Range<Time>>,
}

pub struct Unsaved {
    journal: Mutex<Journal>,
    queue: Mutex<Queue>,
    /// The sector up to which RocksDB has the records. Locked during a save.
    saved: Mutex<u64>,
    /// The first sector that a start could need.
    needed: AtomicU64,
}

#[derive(Default)]
struct Queue {
    records: Vec<Bytes>,
    /// The sector after the last of them, and the time after their last commit.
    end: (u64, Time),
    shards: BTreeMap<ShardId, Weak<ShardData>>,
}

impl Default for Record {
    fn default() -> Record {
        let mut bytes = Vec::with_capacity(1024);
        bytes.extend([0; 8]);
        Record(bytes)
    }
}

impl Record {
    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn put(&mut self, family: Family, key: &[u8], value: &[u8]) -> Entry {
        self.0.push(family as u8);
        let [key, value] = [key, value].map(|part| {
            layout::push_varint(&mut self.0, part.len() as u64);
            self.0.extend_from_slice(part);
            self.0.len() - part.len()..self.0.len()
        });
        (key, value)
    }

    /// Whether a stored record relies on a later sync of RocksDB than `last`.
    pub fn follows_later_sync(stored: &[u8], last: u64) -> bool {
        stored.first_chunk().is_some_and(|sync| u64::from_be_bytes(*sync) > last)
    }

    pub fn write_to(&self, writer: &mut Writer<'_>) -> Result<()> {
        put_all([&self.0[..]], writer)
    }
}

/// Of the entries with one key, the last counts.
fn put_all<'a>(records: impl IntoIterator<Item = &'a [u8]>, writer: &mut Writer<'_>) -> Result<()> {
    let (mut entries, damaged) = (Vec::new(), || layout::damaged("a record of the journal"));
    for record in records {
        let mut rest = record.get(8..).ok_or_else(damaged)?;
        while let Some(family) = rest.split_off_first() {
            let family = *Family::ALL.get(usize::from(*family)).ok_or_else(damaged)?;
            let mut part = || {
                let length = layout::take_varint(&mut rest)? as usize;
                rest.split_off(..length).ok_or_else(damaged)
            };
            entries.push(((family, part()?), part()?));
        }
    }
    entries.sort_by_key(|(key, _)| *key);
    let last_ones = entries.chunk_by(|a, b| a.0 == b.0).filter_map(<[_]>::last);
    // What the writer has may belong in the middle of a run.
    let (makes_runs, mut last_ones, mut run) =
        (writer.is_empty(), last_ones.peekable(), Vec::new());
    while let Some(((family, key), value)) = last_ones.next() {
        let goes_on = |((next_family, next_key), next): &&((Family, &[u8]), &[u8])| {
            (*family, *next_family) == (Family::Log, Family::Log)
                && layout::is_same_log(key, next_key)
                && run.len() + value.len() + next.len() <= RUN_BYTES
        };
        if makes_runs && last_ones.peek().is_some_and(goes_on) {
            layout::push_to_run(&mut run, key, value)?;
        } else if run.is_empty() {
            writer.put(*family, key, value);
        } else {
            layout::push_to_run(&mut run, key, value)?;
            writer.put(*family, key, &run);
            run.clear();
        }
    }
    Ok(())
}

impl UnsavedRows {
    /// RocksDB has all of the table's commits before this time.
    pub fn start(&self) -> Time {
        self.times.as_ref().map_or(Time::MAX, |times| times.start)
    }

    /// Returns the versions that it had, which take a while to free.
    fn forget_before(&mut self, time: Time) -> UnsavedVersions {
        let former = std::mem::take(&mut self.versions);
        self.times = self.times.take().map(|it| time..it.end).filter(|it| !it.is_empty());
        let is_later = |key: &Bytes| layout::split_version_key(key).is_ok_and(|it| it.1 >= time);
        let later = self.times.iter().flat_map(|_| &former).filter(|(key, _)| is_later(key));
        self.versions.extend(later.map(|(key, value)| (key.clone(), value.clone())));
        former
    }
}

impl Unsaved {
    pub fn new(journal: Journal) -> Unsaved {
        let (saved, needed) = (Mutex::new(journal.end), AtomicU64::new(journal.end));
        Unsaved { journal: Mutex::new(journal), queue: Mutex::default(), saved, needed }
    }

    /// Runs a `sync` of RocksDB, which frees the sectors of all that has been saved before.
    pub fn freeing(&self, sync: impl FnOnce() -> Result<()>) -> Result<()> {
        let saved = *self.saved.lock();
        sync().map(|()| _ = self.needed.fetch_max(saved, Ordering::Relaxed))
    }
}

pub fn journal_error(cause: std::io::Error) -> Error {
    io_error(format_args!("storage failed: {}", journal::FILE), &cause)
}

impl Engine {
    /// Makes a record durable, and its versions readable. Each table comes with the times of its
    /// commits. The record is returned if the journal has no room.
    pub fn journal<'a>(
        &self,
        mut record: Record,
        tables: impl Iterator<Item = (&'a Arc<ShardData>, Range<Time>, &'a [Entry])>,
    ) -> Result<Option<Record>> {
        let mut journal = self.unsaved.journal.lock();
        if !journal.make_room(record.size(), self.unsaved.needed.load(Ordering::Relaxed)) {
            return Ok(Some(record));
        }
        record.0[..8].copy_from_slice(&self.sync_marks.acknowledged().to_be_bytes());
        self.guarded(|| journal.append(&record.0).map_err(journal_error))?;
        self.sync_marks.note_journaled(journal.end);

        let (record, mut queue) = (Bytes::from(record.0), self.unsaved.queue.lock());
        for (table, times, versions) in tables {
            queue.end = (journal.end, queue.end.1.max(times.end));
            queue.shards.entry(table.id).or_insert_with(|| Arc::downgrade(table));
            let mut rows = table.unsaved_rows.lock();
            rows.times = Some(rows.start().min(times.start)..times.end);
            for (key, value) in versions {
                rows.versions.insert(record.slice(key.clone()), record.slice(value.clone()));
            }
        }
        queue.records.push(record);
        Ok(None)
    }

    /// Gives RocksDB the commits that only the journal has.
    pub fn save_commits(&self) -> Result<()> {
        let mut saved = self.unsaved.saved.lock();
        let Queue { records, end: (end, time), shards } =
            std::mem::take(&mut *self.unsaved.queue.lock());
        if records.is_empty() {
            return Ok(());
        }
        self.save_records(&records, end)?;
        *saved = end;
        for table in shards.values().filter_map(Weak::upgrade) {
            let former = table.unsaved_rows.lock().forget_before(time);
            drop(former);
        }
        Ok(())
    }

    fn save_records(&self, records: &[Bytes], end: u64) -> Result<()> {
        let mut writer = self.writer();
        put_all(records.iter().map(|it| &it[..]), &mut writer)?;
        writer.put(Family::Records, &[layout::JOURNAL], &layout::numbers(&[end]));
        writer.write_at_once()
    }

    /// Frees the journal in time, so that no commit has to.
    pub fn tend_journal(&self) -> Result<()> {
        let needed = self.unsaved.needed.load(Ordering::Relaxed);
        let is_filling = self.unsaved.journal.lock().is_filling(needed);
        if is_filling { self.sync() } else { self.save_commits() }
    }

    /// Makes all earlier writes durable in RocksDB, and empties the journal.
    pub fn clear_journal(&self) -> Result<()> {
        let mut journal = self.unsaved.journal.lock();
        self.sync()?;
        self.guarded(|| journal.clear().map_err(journal_error))
    }

    /// For a start, with the records that RocksDB lacks.
    pub fn replay_journal(&self, records: &[Bytes]) -> Result<()> {
        let mut journal = self.unsaved.journal.lock();
        if !records.is_empty() {
            self.save_records(records, journal.end)?;
            self.sync()?;
        }
        journal.clear().map_err(journal_error)
    }
}
