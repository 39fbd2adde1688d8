//! RocksDB, and what all shards share.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use freshet_repr::{Error, Result, ShardId, SqlState, Time, Update};
use parking_lot::{Mutex, RwLock};
use rocksdb::checkpoint::Checkpoint;
use rocksdb::{
    BlockBasedOptions, Cache, ColumnFamily, DB, DBCompressionType, DBRawIterator, DBRecoveryMode,
    ErrorKind, IngestExternalFileOptions, Options, ReadOptions, SliceTransform, WriteBatch,
};

use crate::answers::{self, Answers};
use crate::folder::{DATABASE, Folder};
use crate::layout::{self, Log};
use crate::shard::Shard;

const BLOCK_CACHE_BYTES: usize = 256 << 20;
const ANSWER_BYTES: usize = 64 << 20;
const WRITE_BUFFER_BYTES: usize = 64 << 20;
const BLOCK_BYTES: usize = 16 << 10;
/// For each key, in the filters that spare a look-up the files which do not have it.
const FILTER_BITS: f64 = 8.0;
const MAX_WAL_BYTES: u64 = 128 << 20;

/// An open data folder. Clones share it.
#[derive(Clone)]
pub struct Storage(pub(crate) Arc<Engine>);

pub struct Engine {
    db: DB,
    /// By family.
    options: [Options; 3],
    pub answers: Answers,
    pub folder: Folder,
    sequence: AtomicU64,
    /// A checkpoint lists the files before it copies the log, so it could miss a file that is linked
    /// in between, and have the commit that needs it.
    linking: RwLock<()>,
    /// Shared by the writes that are under way.
    writing: RwLock<()>,
    /// After a failed write nobody knows what is on disk, so nothing more may be written.
    failure: OnceLock<Error>,
    /// Shards that compaction has work on.
    pub dirty: Mutex<BTreeMap<ShardId, Weak<Shard>>>,
    /// Shards whose data nobody can read any more.
    pub garbage: Mutex<Vec<ShardId>>,
}

#[derive(Clone, Copy)]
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
    const ALL: [Family; 3] = [Family::Records, Family::Rows, Family::Log];

    fn name(self) -> &'static str {
        match self {
            Family::Records => "default",
            Family::Rows => "rows",
            Family::Log => "log",
        }
    }

    fn options(self, common: &Options) -> Result<Options> {
        // Each write lands beside the last one with the same start, which saves the search.
        let hinted = "memtable_insert_with_hint_prefix_extractor=capped:10";
        let own = match self {
            Family::Records => hinted.to_owned(),
            Family::Rows => "memtable_prefix_bloom_size_ratio=0.02".to_owned(),
            // Most of the log is gone within a second. What lasts is compressed on its way down.
            Family::Log => format!("{hinted};compression_per_level=kNoCompression:kLZ4Compression"),
        };
        common.clone().get_options_from_string(own).map_err(storage_error)
    }
}

pub fn storage_error(cause: rocksdb::Error) -> Error {
    let state = match cause.kind() {
        ErrorKind::Corruption => SqlState::DATA_CORRUPTED,
        _ if cause.as_ref().contains("No space left") => SqlState::DISK_FULL,
        _ => SqlState::IO_ERROR,
    };
    Error::new(state, format!("storage failed: {cause}"))
}

fn is_gap_between_logs(cause: &rocksdb::Error) -> bool {
    ["Mismatched size of the WAL", "Mismatched last sequence"]
        .iter()
        .any(|it| cause.as_ref().contains(it))
}

/// RocksDB names every damaged file but a write-ahead log.
fn opening_error(cause: rocksdb::Error, folder: &Folder) -> Error {
    let mut error = storage_error(cause);
    if error.state == SqlState::DATA_CORRUPTED && !error.message.contains(DATABASE) {
        let files = std::fs::read_dir(&folder.database).into_iter().flatten().flatten();
        let names = files.map(|file| file.file_name().to_string_lossy().into_owned());
        let logs = Vec::from_iter(names.filter(|name| name.ends_with(".log"))).join(", ");
        error.message += &format!(
            " in the write-ahead log ({logs}); restore a backup, or pass --accept-log-damage to \
             lose the commits from there on"
        );
    }
    error
}

impl Storage {
    pub fn open(path: &Path) -> Result<Storage> {
        Storage::open_with(path, false)
    }

    pub fn open_with(path: &Path, accepts_log_damage: bool) -> Result<Storage> {
        let folder = Folder::open(path)?;
        let memory = freshet_repr::memory::available().map_or(usize::MAX, |bytes| bytes as usize);
        let mut table = BlockBasedOptions::default();
        table.set_block_cache(&Cache::new_lru_cache(BLOCK_CACHE_BYTES.min(memory / 16)));
        table.set_block_size(BLOCK_BYTES);
        table.set_bloom_filter(FILTER_BITS, false);
        table.set_whole_key_filtering(false);
        let mut options = Options::default()
            .get_options_from_string("track_and_verify_wals=true")
            .map_err(storage_error)?;
        options.set_prefix_extractor(SliceTransform::create(
            "without_stamp",
            layout::without_stamp,
            Some(|stored| stored.len() >= 16),
        ));
        options.set_track_and_verify_wals_in_manifest(true);
        options.create_if_missing(true);
        options.create_missing_column_families(true);
        options.set_block_based_table_factory(&table);
        options.set_compression_type(DBCompressionType::Lz4);
        options.set_write_buffer_size(WRITE_BUFFER_BYTES.min(memory / 64));
        options.set_max_write_buffer_number(4);
        options.set_max_total_wal_size(MAX_WAL_BYTES);
        options.set_keep_log_file_num(3);
        options.set_max_log_file_size(4 << 20);
        options.add_compact_on_deletion_collector_factory(10_000, 5_000, 0.5);
        let [records, rows, log] = Family::ALL.map(|family| family.options(&options));
        let by_family = [records?, rows?, log?];
        let families = Family::ALL.map(Family::name).into_iter().zip(by_family.clone());
        let mut open = |mode| {
            options.set_wal_recovery_mode(mode);
            DB::open_cf_with_opts(&options, &folder.database, families.clone())
        };
        // Left to itself, RocksDB stops at a damaged record in silence, and so drops acknowledged
        // commits. It may only stop where a power cut has taken the unsynced end of a log.
        let db = match open(DBRecoveryMode::TolerateCorruptedTailRecords) {
            Err(cause) if accepts_log_damage || is_gap_between_logs(&cause) => {
                open(DBRecoveryMode::PointInTime)
            }
            opened => opened,
        };
        let engine = Engine {
            db: db.map_err(|cause| opening_error(cause, &folder))?,
            options: by_family,
            answers: answers::with_capacity(ANSWER_BYTES.min(memory / 64)),
            folder,
            sequence: AtomicU64::new(0),
            linking: RwLock::default(),
            writing: RwLock::default(),
            failure: OnceLock::new(),
            dirty: Mutex::default(),
            garbage: Mutex::default(),
        };
        // Dead versions stay in the memtable until it is flushed, and slow every scan over them.
        let triggers = [
            ("memtable_op_scan_flush_trigger", "20000"),
            ("memtable_avg_op_scan_flush_trigger", "100"),
        ];
        engine.db.set_options_cf(engine.family(Family::Rows), &triggers).map_err(storage_error)?;
        Ok(Storage(Arc::new(engine)))
    }

    /// A folder for files that need not outlast the process.
    pub fn scratch_folder(&self) -> &Path {
        &self.0.folder.incoming
    }

    /// The bytes of its files.
    pub fn size(&self) -> u64 {
        let files = std::fs::read_dir(&self.0.folder.database).into_iter().flatten().flatten();
        files.filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
    }

    /// The error that ended all writing, if there was one.
    pub fn failure(&self) -> Option<&Error> {
        self.0.failure.get()
    }

    /// Makes everything durable, and empties the write-ahead log so that the next start is quick.
    pub fn flush(&self) -> Result<()> {
        self.0.sync()?;
        let flush = |family| self.0.db.flush_cf(self.0.family(family)).map_err(storage_error);
        Family::ALL.into_iter().try_for_each(flush)
    }
}

impl Engine {
    fn family(&self, family: Family) -> &ColumnFamily {
        self.db.cf_handle(family.name()).expect("all families are opened at the start")
    }

    /// An iterator over a fixed state of the family, which stops before `end`. Seek it first.
    pub fn iterator(&self, family: Family, end: Vec<u8>, blocks: Blocks) -> DBRawIterator<'_> {
        let mut options = ReadOptions::default();
        options.fill_cache(blocks == Blocks::Cached);
        options.set_iterate_upper_bound(end);
        options.set_total_order_seek(true);
        self.db.raw_iterator_cf_opt(self.family(family), options)
    }

    /// An iterator over the versions of the one row that it is sought to.
    pub fn row_iterator(&self) -> DBRawIterator<'_> {
        let mut options = ReadOptions::default();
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
        self.guarded(|| self.db.flush_wal(true))
    }

    /// Tells apart the log entries of one time, and files.
    pub fn next_sequence(&self) -> u64 {
        self.sequence.fetch_add(1, Ordering::Relaxed)
    }

    pub fn link_file(&self, family: Family, path: &Path) -> Result<()> {
        let mut options = IngestExternalFileOptions::default();
        options.set_move_files(true);
        let (family, _linking) = (self.family(family), self.linking.read());
        self.guarded(|| self.db.ingest_external_file_cf_opts(family, &options, vec![path]))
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

    /// Frees the files that lie wholly within a range that was deleted.
    pub fn free_files(&self, family: Family, start: &[u8], last: &[u8]) -> Result<()> {
        self.db.delete_file_in_range_cf(self.family(family), start, last).map_err(storage_error)
    }

    fn guarded(&self, write: impl FnOnce() -> Result<(), rocksdb::Error>) -> Result<()> {
        if let Some(failure) = self.failure.get() {
            return Err(failure.clone());
        }
        let writing = self.writing.read();
        let Err(cause) = write() else { return Ok(()) };
        // The write that has the true cause is still under way, and must be heard first.
        if cause.as_ref().contains("previous error") {
            drop(writing);
            drop(self.writing.write());
        }
        let first = self.failure.get_or_init(|| {
            tracing::error!(%cause, "storage failed; no more writes are accepted");
            storage_error(cause).with_hint("Remove the cause, then restart the server.")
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

    pub fn put_record(&mut self, shard: ShardId, record: u8, values: &[u64]) {
        self.put(Family::Records, &layout::record_key(shard, record), &layout::numbers(values));
    }

    pub fn put_log_entry(&mut self, shard: ShardId, log: Log, time: Time, entry: &[u8]) {
        let sequence = self.engine.next_sequence();
        self.put(Family::Log, &layout::log_key(shard, log, time, sequence), entry);
    }

    pub fn put_log(&mut self, shard: &Shard, log: Log, time: Time, updates: &[Update]) {
        let updates = updates.iter().map(|update| (update.is_error, &update.row, update.diff));
        for chunk in layout::chunks(shard.key_form.as_ref(), updates) {
            self.put_log_entry(shard.id, log, time, &chunk);
        }
    }

    /// Not durable before the next [`Engine::sync`].
    pub fn write(self) -> Result<()> {
        if self.batch.is_empty() {
            return Ok(());
        }
        self.engine.guarded(|| self.engine.db.write(self.batch))
    }
}
