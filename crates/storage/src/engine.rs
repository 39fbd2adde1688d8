//! RocksDB, and what all shards share.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use freshet_repr::{Error, Result, ShardId, SqlState, Time, Update};
use parking_lot::{Mutex, RwLock};
use rocksdb::checkpoint::Checkpoint;
use rocksdb::{
    ColumnFamily, CompactOptions, DB, DBCompressionType, DBRawIterator, ErrorKind,
    IngestExternalFileOptions, Options, ReadOptions, WriteBatch,
};

use crate::answers::{self, Answers};
use crate::folder::Folder;
use crate::journal::Journal;
use crate::layout::{self, Log};
use crate::options::Settings;
use crate::shard::Shard;
use crate::space::{Need, Space, size_of_files};
use crate::unsaved::{Unsaved, journal_error};
use crate::wal::{self, Opened, SyncMarks};

/// The default of [`Policy::history_limit`], on a volume that is at least ten times as large.
const HISTORY_BYTES: u64 = 4 << 30;

#[derive(Clone, Copy, Default)]
pub struct Policy {
    pub accepts_log_damage: bool,
    /// The bytes of one shard's history that a reader may hold.
    pub history_limit: Option<u64>,
    /// The rows from which a table gets segments.
    pub segment_rows: Option<u64>,
}

/// An open data folder. Clones share it.
#[derive(Clone)]
pub struct Storage(pub(crate) Arc<Engine>);

pub struct Engine {
    db: DB,
    /// By family.
    options: [Options; 3],
    pub stage_options: Options,
    pub view_options: Options,
    pub answers: Answers,
    pub folder: Folder,
    pub space: Space,
    pub history_limit: u64,
    pub segment_rows: u64,
    sequence: AtomicU64,
    /// Locked until the write that has the next number is in the log.
    last_sync: Mutex<u64>,
    pub sync_marks: SyncMarks,
    pub unsaved: Unsaved,
    /// A checkpoint lists the files before it copies the log, so it could miss a file that is linked
    /// in between, and have the commit that needs it.
    linking: RwLock<()>,
    /// Shared by the writes that are under way.
    writing: RwLock<()>,
    /// The errors of those that have failed together.
    causes: Mutex<Vec<Error>>,
    /// After a failed write nobody knows what is on disk, so nothing more may be written.
    failure: OnceLock<Error>,
    /// Shards that compaction has work on.
    pub dirty: Mutex<BTreeMap<ShardId, Weak<Shard>>>,
    /// Shards whose data nobody can read any more.
    pub garbage: Mutex<Vec<ShardId>>,
    /// The prefixes under which so much has been deleted that RocksDB should compact them now.
    pub littered: Mutex<BTreeSet<(Family, Vec<u8>)>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    Records,
    Rows,
    Log,
}

/// Whether the blocks that an iterator reads are worth a place in the cache.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Blocks {
    Cached,
    ReadOnce,
}

impl Family {
    pub const ALL: [Family; 3] = [Family::Records, Family::Rows, Family::Log];

    pub fn name(self) -> &'static str {
        match self {
            Family::Records => "default",
            Family::Rows => "rows",
            Family::Log => "log",
        }
    }
}

pub fn storage_error(cause: rocksdb::Error) -> Error {
    let state = match cause.kind() {
        ErrorKind::Corruption => SqlState::DATA_CORRUPTED,
        // RocksDB's C interface has no code for it.
        _ if cause.as_ref().contains("No space left") => SqlState::DISK_FULL,
        _ => SqlState::IO_ERROR,
    };
    Error::new(state, format!("storage failed: {cause}"))
}

impl Storage {
    pub fn open(path: &Path) -> Result<Storage> {
        Storage::open_with(path, Policy::default())
    }

    pub fn open_with(path: &Path, policy: Policy) -> Result<Storage> {
        let folder = Folder::open(path)?;
        // They may be of commits that the folder no longer has.
        if policy.accepts_log_damage || crate::is_backup(path)? {
            let _ = std::fs::remove_dir_all(&folder.segments);
        }
        let space = Space::open(&folder)?;
        let settings = Settings::new(space.sizes, space.is_short())?;
        let Opened { db, sync_marks, last_sync, records, journal_end } =
            wal::open(&folder, &settings, policy.accepts_log_damage)?;
        folder.raise_version()?;
        space.review(size_of_files(&folder.database));
        let journal = Journal::open(&folder.path, space.sizes.journal(), journal_end)
            .map_err(journal_error)?;
        let engine = Engine {
            db,
            options: settings.by_family,
            stage_options: settings.for_stages,
            view_options: settings.for_views,
            answers: answers::with_capacity(space.sizes.answers()),
            folder,
            history_limit: policy.history_limit.unwrap_or(HISTORY_BYTES.min(space.sizes.disk / 10)),
            segment_rows: policy.segment_rows.unwrap_or(crate::segment::LEAST_ROWS),
            space,
            sequence: AtomicU64::new(0),
            last_sync: Mutex::new(last_sync),
            sync_marks,
            unsaved: Unsaved::new(journal),
            linking: RwLock::default(),
            writing: RwLock::default(),
            causes: Mutex::default(),
            failure: OnceLock::new(),
            dirty: Mutex::default(),
            garbage: Mutex::default(),
            littered: Mutex::default(),
        };
        // Dead versions stay in the memtable until it is flushed, and slow every scan over them.
        let triggers = [
            ("memtable_op_scan_flush_trigger", "20000"),
            ("memtable_avg_op_scan_flush_trigger", "100"),
        ];
        engine.db.set_options_cf(engine.family(Family::Rows), &triggers).map_err(storage_error)?;
        engine.replay_journal(&records)?;
        Ok(Storage(Arc::new(engine)))
    }

    /// A folder for files that need not outlast the process.
    pub fn scratch_folder(&self) -> &Path {
        &self.0.folder.incoming
    }

    /// The rows from which a table gets segments, and is read in batches.
    pub fn history_limit(&self) -> u64 {
        self.0.history_limit
    }

    pub fn segment_rows(&self) -> u64 {
        self.0.segment_rows
    }

    /// The bytes of its files.
    pub fn size(&self) -> u64 {
        size_of_files(&self.0.folder.database)
    }

    /// The bytes that its volume has left.
    pub fn free_space(&self) -> u64 {
        self.0.space.free()
    }

    /// Fails with 53100 if such a write would leave too little of the disk.
    pub fn check_room(&self, need: Need) -> Result<()> {
        self.0.space.check_room(need, 0)
    }

    /// The error that ended all writing, if there was one.
    pub fn failure(&self) -> Option<&Error> {
        self.0.failure.get()
    }

    /// Makes everything durable, and empties the journal and RocksDB's log so that the next start is quick.
    pub fn flush(&self) -> Result<()> {
        self.0.clear_journal()?;
        Family::ALL.into_iter().try_for_each(|family| self.0.flush(family))
    }
}

impl Engine {
    fn family(&self, family: Family) -> &ColumnFamily {
        self.db.cf_handle(family.name()).expect("all families are opened at the start")
    }

    /// An iterator over a fixed state of the family, which stops before `end`. Seek it first.
    pub fn iterator(&self, family: Family, end: Vec<u8>, blocks: Blocks) -> DBRawIterator<'_> {
        self.iterator_with(ReadOptions::default(), family, end, blocks)
    }

    pub fn iterator_with(
        &self,
        mut options: ReadOptions,
        family: Family,
        end: Vec<u8>,
        blocks: Blocks,
    ) -> DBRawIterator<'_> {
        options.fill_cache(blocks == Blocks::Cached);
        options.set_iterate_upper_bound(end);
        options.set_total_order_seek(true);
        self.db.raw_iterator_cf_opt(self.family(family), options)
    }

    /// An iterator over the versions of the one row that it is sought to.
    pub fn row_iterator(&self, blocks: Blocks) -> DBRawIterator<'_> {
        let mut options = ReadOptions::default();
        options.fill_cache(blocks == Blocks::Cached);
        options.set_prefix_same_as_start(true);
        self.db.raw_iterator_cf_opt(self.family(Family::Rows), options)
    }

    /// Calls `each` for the entries from `start` up to `end`, for as long as it returns true.
    pub fn walk(
        &self,
        family: Family,
        start: &[u8],
        end: Vec<u8>,
        mut each: impl FnMut(&[u8], &[u8]) -> Result<bool>,
    ) -> Result<()> {
        let mut iterator = self.iterator(family, end, Blocks::ReadOnce);
        iterator.seek(start);
        while let Some((key, value)) = iterator.item() {
            if !each(key, value)? {
                break;
            }
            iterator.next();
        }
        iterator.status().map_err(storage_error)
    }

    pub fn file_options(&self, family: Family) -> Options {
        let mut options = self.options[family as usize].clone();
        if let Family::Log = family {
            options.set_compression_type(DBCompressionType::None);
        }
        options
    }

    pub fn writer(&self) -> Writer<'_> {
        let families = Family::ALL.map(|family| self.family(family));
        Writer { engine: self, families, batch: WriteBatch::default() }
    }

    /// Makes all earlier writes durable. A crash keeps a prefix of the later ones.
    pub fn sync(&self) -> Result<()> {
        self.writer().write_durably()
    }

    /// As `sync`, before table files are added or deleted. That is durable at once, and a crash
    /// must not keep it and lose an earlier write.
    pub fn sync_for_files(&self) -> Result<()> {
        self.writer().write_and_sync().map(|sync| self.sync_marks.note(sync, true))
    }

    /// All writes so far then outlast the process.
    pub fn hand_log_to_system(&self) -> Result<()> {
        self.guarded(|| self.db.flush_wal(false).map_err(storage_error))
    }

    pub fn flush(&self, family: Family) -> Result<()> {
        self.db.flush_cf(self.family(family)).map_err(storage_error)
    }

    /// Has RocksDB drop what is deleted under `prefix`, and waits for that.
    pub fn compact_prefix(&self, family: Family, prefix: &[u8]) {
        let mut options = CompactOptions::default();
        options.set_exclusive_manual_compaction(false);
        let (start, end) = (Some(prefix), Some(layout::prefix_end(prefix)));
        self.db.compact_range_cf_opt(self.family(family), start, end, &options);
    }

    #[cfg(test)]
    pub fn property(&self, family: Family, name: &str) -> u64 {
        self.db.property_int_value_cf(self.family(family), name).unwrap().unwrap()
    }

    /// Tells apart the log entries of one time, and files.
    pub fn next_sequence(&self) -> u64 {
        self.sequence.fetch_add(1, Ordering::Relaxed)
    }

    pub fn next_log_key(&self, shard: ShardId, log: Log, time: Time) -> Vec<u8> {
        layout::log_key(shard, log, time, self.next_sequence())
    }

    pub fn link_files(&self, family: Family, paths: Vec<&Path>) -> Result<()> {
        let mut options = IngestExternalFileOptions::default();
        options.set_move_files(true);
        let (family, _linking) = (self.family(family), self.linking.read());
        let link = || self.db.ingest_external_file_cf_opts(family, &options, paths);
        self.guarded(|| link().map_err(storage_error))
    }

    pub fn checkpoint(&self, path: &Path) -> Result<()> {
        let _linking = self.linking.write();
        self.sync()?;
        Checkpoint::new(&self.db).and_then(|it| it.create_checkpoint(path)).map_err(storage_error)
    }

    /// The first key of each file that starts with `prefix`.
    pub fn file_starts(&self, family: Family, prefix: &[u8]) -> Result<Vec<Vec<u8>>> {
        let files = self.db.live_files().map_err(storage_error)?.into_iter();
        let files = files.filter(|file| file.column_family_name == family.name());
        Ok(files.filter_map(|file| file.start_key).filter(|key| key.starts_with(prefix)).collect())
    }

    /// As [`Engine::compact_prefix`], but no file is passed over.
    pub fn rewrite_files(&self, family: Family, prefix: &[u8]) -> Result<()> {
        let mut options = CompactOptions::default();
        options.set_bottommost_level_compaction(rocksdb::BottommostLevelCompaction::Force);
        let (start, end) = (Some(prefix), Some(layout::prefix_end(prefix)));
        self.db.compact_range_cf_opt(self.family(family), start, end, &options);
        // That call reports nothing, but a compaction that fails makes writes fail.
        let mut probe = self.writer();
        probe.delete(Family::Records, &[]);
        probe.write()
    }

    /// Frees the files that lie wholly within a range that was deleted.
    pub fn free_files(&self, family: Family, start: &[u8], last: &[u8]) -> Result<()> {
        self.sync_for_files()?;
        self.db.delete_file_in_range_cf(self.family(family), start, last).map_err(storage_error)
    }

    pub fn guarded(&self, write: impl FnOnce() -> Result<()>) -> Result<()> {
        if let Some(failure) = self.failure.get() {
            return Err(failure.clone());
        }
        let writing = self.writing.read();
        let Err(cause) = write() else { return Ok(()) };
        tracing::error!(%cause, "storage failed; no more writes are accepted");
        self.causes.lock().push(cause);
        // One that fails only because another has may return first. One that waits for a flush on a
        // full disk may never return.
        drop(writing);
        drop(self.writing.try_write_for(Duration::from_millis(200)));
        let first = self.failure.get_or_init(|| {
            let mut causes = std::mem::take(&mut *self.causes.lock());
            let full = causes.iter().position(|cause| cause.state == SqlState::DISK_FULL);
            causes
                .swap_remove(full.unwrap_or(0))
                .with_hint("Remove the cause, then restart the server.")
        });
        Err(first.clone())
    }
}

/// One atomic write in the making.
pub struct Writer<'a> {
    engine: &'a Engine,
    families: [&'a ColumnFamily; 3],
    batch: WriteBatch,
}

impl Writer<'_> {
    pub fn put(&mut self, family: Family, key: &[u8], value: &[u8]) {
        self.batch.put_cf(self.families[family as usize], key, value);
    }

    pub fn put_record(&mut self, shard: ShardId, record: u8, values: &[u64]) {
        self.put(Family::Records, &layout::record_key(shard, record), &layout::numbers(values));
    }

    pub fn put_log_entry(&mut self, shard: ShardId, log: Log, time: Time, entry: &[u8]) {
        self.put(Family::Log, &self.engine.next_log_key(shard, log, time), entry);
    }

    pub fn put_log(&mut self, shard: &Shard, log: Log, time: Time, updates: &[Update]) {
        shard.log_entries(updates).for_each(|it| self.put_log_entry(shard.id, log, time, &it));
    }

    /// Outside `Records`, no key is put twice without a deletion in between. That lets RocksDB
    /// drop a version and its deletion together, where a tombstone would travel down every level.
    pub fn delete(&mut self, family: Family, key: &[u8]) {
        let handle = self.families[family as usize];
        match family {
            Family::Records => self.batch.delete_cf(handle, key),
            Family::Rows | Family::Log => self.batch.single_delete_cf(handle, key),
        }
    }

    pub fn delete_range(&mut self, family: Family, start: &[u8], end: &[u8]) {
        self.batch.delete_range_cf(self.families[family as usize], start, end);
    }

    pub fn is_empty(&self) -> bool {
        self.batch.is_empty()
    }

    /// Not durable before the next [`Engine::sync`].
    pub fn write(self) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        self.engine.save_commits()?;
        self.write_at_once()
    }

    /// Ahead of the unsaved commits.
    pub fn write_at_once(self) -> Result<()> {
        self.engine.space.make_room(self.batch.size_in_bytes());
        self.engine.guarded(|| self.engine.db.write(self.batch).map_err(storage_error))
    }

    /// Returns once this and all earlier writes are durable.
    pub fn write_durably(self) -> Result<()> {
        let marks = &self.engine.sync_marks;
        self.write_and_sync().map(|sync| marks.note(sync, false))
    }

    /// Returns the number of the sync.
    fn write_and_sync(mut self) -> Result<u64> {
        let engine = self.engine;
        let mut last_sync = engine.last_sync.lock();
        *last_sync += 1;
        let sync = *last_sync;
        self.put(Family::Records, &[layout::SYNC], &layout::numbers(&[sync]));
        self.write()?;
        drop(last_sync);
        let flush = || engine.db.flush_wal(true).map_err(storage_error);
        engine.unsaved.freeing(|| engine.guarded(flush)).map(|()| sync)
    }
}
