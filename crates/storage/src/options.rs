//! How RocksDB is set up, for the memory and the disk that there are.

use freshet_repr::Result;
use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, Cache, DBCompressionType, Options, SliceTransform,
};

use crate::engine::{Family, storage_error};
use crate::layout;

const BLOCK_CACHE_BYTES: u64 = 512 << 20;
const ANSWER_BYTES: u64 = 256 << 20;
/// Of a write buffer, and of a table file.
const UNIT_BYTES: std::ops::RangeInclusive<u64> = 1 << 20..=64 << 20;
/// A look-up that misses the cache reads and unpacks this much.
const BLOCK_BYTES: usize = 8 << 10;
/// For each key, in the filters that spare a look-up the files which do not have it.
const FILTER_BITS: f64 = 8.0;

/// The index and filter of a file that is written whole need only one level.
const STAGE_FILES: &str =
    "block_based_table_factory={index_type=kBinarySearch;partition_filters=false;block_size=4096}";
/// Somebody waits while these are written, so they are compressed in haste.
const VIEW_FILES: &str = "block_based_table_factory={index_type=kBinarySearch;partition_filters=false};compression_opts={level=-4}";
/// Blocks of an index whose keys are spread evenly are searched by interpolation.
const EVEN_KEYS: &str =
    "block_based_table_factory={index_block_search_type=kAuto;uniform_cv_threshold=0.2}";

/// In bytes.
#[derive(Clone, Copy)]
pub struct Sizes {
    memory: u64,
    /// What the data folder takes, and what its volume has left.
    pub disk: u64,
}

impl Sizes {
    pub fn with_disk(disk: u64) -> Sizes {
        Sizes { memory: freshet_repr::memory::available().unwrap_or(u64::MAX), disk }
    }

    pub fn file(self) -> u64 {
        (self.disk / 64).clamp(*UNIT_BYTES.start(), *UNIT_BYTES.end())
    }

    pub fn write_buffer(self) -> u64 {
        self.file().min(self.memory / 64)
    }

    pub fn journal(self) -> u64 {
        self.write_buffer() / 8
    }

    /// The most that one compaction writes before it deletes what it has read.
    pub fn compaction(self) -> u64 {
        (25 * self.file()).min(self.disk / 16)
    }

    pub fn block_cache(self) -> u64 {
        BLOCK_CACHE_BYTES.min(self.memory / 16)
    }

    pub fn answers(self) -> usize {
        ANSWER_BYTES.min(self.memory / 64) as usize
    }
}

pub struct Settings {
    pub database: Options,
    pub by_family: [Options; 3],
    /// For the rows of stages.
    pub for_stages: Options,
    /// For files of views, which are only read by range and so need no filters.
    pub for_views: Options,
}

impl Settings {
    /// On a disk that `is_short`, opening must write next to nothing.
    pub fn new(sizes: Sizes, is_short: bool) -> Result<Settings> {
        let mut table = BlockBasedOptions::default();
        table.set_block_cache(&Cache::new_hyper_clock_cache(sizes.block_cache() as usize, 0));
        table.set_block_size(BLOCK_BYTES);
        table.set_whole_key_filtering(false);
        // Or else each file keeps its index and filter on the heap, whatever the cache's size.
        table.set_cache_index_and_filter_blocks(true);
        table.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
        table.set_partition_filters(true);
        table.set_metadata_block_size(2 * BLOCK_BYTES);
        table.set_pin_top_level_index_and_filter(true);

        let unlisted = format!(
            "track_and_verify_wals=true;allow_fallocate={};avoid_flush_during_recovery={is_short}",
            !is_short
        );
        let mut options =
            Options::default().get_options_from_string(unlisted).map_err(storage_error)?;
        options.set_prefix_extractor(SliceTransform::create(
            "without_stamp",
            layout::without_stamp,
            Some(|stored| stored.len() >= 16),
        ));
        options.set_track_and_verify_wals_in_manifest(true);
        // By default each family starts sixteen, which takes longer than opening its files.
        options.set_max_file_opening_threads(2);
        options.create_if_missing(true);
        options.create_missing_column_families(true);
        options.set_compression_type(DBCompressionType::Lz4);
        options.set_write_buffer_size(sizes.write_buffer() as usize);
        options.set_max_write_buffer_number(4);
        options.set_max_total_wal_size((2 * sizes.file()).min(sizes.memory / 16));
        options.set_target_file_size_base(sizes.file());
        options.set_max_bytes_for_level_base(4 * sizes.file());
        options.set_max_compaction_bytes(sizes.compaction());
        options.set_manifest_preallocation_size(sizes.file() as usize / 16);
        options.set_keep_log_file_num(3);
        options.set_max_log_file_size(sizes.file() as usize / 16);
        // Half of what updates write is deletions, and each of their files would rewrite a whole level.
        options.add_compact_on_deletion_collector_factory(10_000, 7_500, 0.75);
        let mut for_views = options.clone();
        for_views.set_block_based_table_factory(&table);
        let for_views = for_views.get_options_from_string(VIEW_FILES).map_err(storage_error)?;
        table.set_bloom_filter(FILTER_BITS, false);
        options.set_block_based_table_factory(&table);
        let options = options.get_options_from_string(EVEN_KEYS).map_err(storage_error)?;
        let [records, rows, log] = Family::ALL.map(|family| of_family(family, &options));
        let for_stages =
            options.clone().get_options_from_string(STAGE_FILES).map_err(storage_error)?;
        Ok(Settings {
            by_family: [records?, rows?, log?],
            for_stages,
            for_views,
            database: options,
        })
    }

    pub fn families(&self) -> impl Iterator<Item = (&'static str, Options)> + use<> {
        Family::ALL.map(Family::name).into_iter().zip(self.by_family.clone())
    }
}

fn of_family(family: Family, common: &Options) -> Result<Options> {
    // Each write lands beside the last one with the same start, which saves the search.
    let hinted = "memtable_insert_with_hint_prefix_extractor=capped:10";
    let own = match family {
        Family::Records => hinted.to_owned(),
        Family::Rows => "memtable_prefix_bloom_size_ratio=0.02".to_owned(),
        // Most of the log is gone within a second. What lasts is compressed on its way down.
        Family::Log => format!("{hinted};compression_per_level=kNoCompression:kLZ4Compression"),
    };
    common.clone().get_options_from_string(own).map_err(storage_error)
}
