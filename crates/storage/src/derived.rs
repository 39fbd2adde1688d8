//! What is made from a shard and can be made again: shards of index entries, and statistics.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use freshet_repr::datetime::wall_time;
use freshet_repr::sorter::ScratchSpace;
use freshet_repr::{Result, ShardId, Time, error};

use crate::engine::{Family, Storage};
use crate::layout;
use crate::recovery::Recovered;
use crate::shard::{Descriptor, Shard, ShardKind};
use crate::space::Need;

/// What a scratch file may take before it asks again, and then some.
const SCRATCH_MARGIN_BYTES: u64 = 4 << 20;
/// A shard is at rest this long after its last change: longer than a load takes between its commits.
const REST: Time = 2_000_000;

/// Counts since the start.
#[derive(Default)]
pub struct Usage {
    pub scans: AtomicU64,
    pub scanned_rows: AtomicU64,
    pub searches: AtomicU64,
    pub found_rows: AtomicU64,
    pub inserted: AtomicU64,
    pub updated: AtomicU64,
    pub deleted: AtomicU64,
}

#[derive(Clone, Copy)]
pub enum Way {
    Scan,
    Search,
}

impl Usage {
    pub fn add(&self, way: Way, reads: u64, rows: u64) {
        let counters = match way {
            Way::Scan => [&self.scans, &self.scanned_rows],
            Way::Search => [&self.searches, &self.found_rows],
        };
        for (counter, count) in counters.into_iter().zip([reads, rows]).filter(|it| it.1 > 0) {
            counter.fetch_add(count, Ordering::Relaxed);
        }
    }

    pub(crate) fn add_writes(&self, [inserted, updated, deleted]: [u64; 3]) {
        self.inserted.fetch_add(inserted, Ordering::Relaxed);
        self.updated.fetch_add(updated, Ordering::Relaxed);
        self.deleted.fetch_add(deleted, Ordering::Relaxed);
    }
}

fn descriptor(retain_history: Time) -> Descriptor {
    Descriptor { kind: ShardKind::View, types: Vec::new(), retain_history, layout: None }
}

impl Shard {
    /// An empty view whose rows are any bytes. `stamp` is a new time from the clock. Its data goes
    /// with its last reference.
    pub fn derive(&self, stamp: Time, retain_history: Time, time: Time) -> Arc<Shard> {
        self.storage().new_shard(ShardId(stamp), descriptor(retain_history), time)
    }

    pub fn storage(&self) -> Storage {
        Storage(Arc::clone(&self.engine))
    }

    /// Saves a derived shard, so that the next start finds it under `label`.
    pub fn keep_as(&self, label: &[u8]) -> Result<()> {
        self.save(&mut self.state.write())?;
        self.put_record(layout::LABEL, label)
    }

    /// For the next start, which finds it in [`Recovered::statistics`].
    pub fn keep_statistics(&self, bytes: &[u8]) -> Result<()> {
        self.engine.space.check_room(Need::Growth, bytes.len())?;
        self.put_record(layout::STATISTICS, bytes)
    }

    fn put_record(&self, record: u8, value: &[u8]) -> Result<()> {
        let mut writer = self.engine.writer();
        writer.put(Family::Records, &layout::record_key(self.id, record), value);
        writer.write()
    }

    /// About how many updates it has had since the start.
    pub fn update_count(&self) -> u64 {
        self.state.read().logged.updates
    }

    /// Work that can wait does so until then.
    pub fn is_at_rest(&self) -> bool {
        self.state.read().log_end.abs_diff(wall_time()) >= REST
    }
}

impl Recovered {
    /// The newest shard that was kept as `label`.
    pub fn open_derived(
        &mut self,
        label: &[u8],
        retain_history: Time,
    ) -> Result<Option<Arc<Shard>>> {
        let id = self.labels.remove(label);
        id.map(|id| self.open_dropped_shard(id, descriptor(retain_history))).transpose()
    }
}

impl ScratchSpace for Storage {
    fn new_file(&self) -> std::io::Result<File> {
        tempfile::tempfile_in(self.scratch_folder())
    }

    /// Each sorter leaves as much room as it takes, so that a runaway query never stops a commit.
    fn check_scratch_room(&self, held: u64) -> Result<()> {
        if self.0.space.spare() > held + SCRATCH_MARGIN_BYTES {
            return Ok(());
        }
        let error = error!(
            DISK_FULL,
            "could not write to temporary file: it would leave too little of the disk"
        );
        Err(error.with_detail(format!(
            "It has {} MB, which is half of the room that there is.",
            held >> 20
        )))
    }
}
