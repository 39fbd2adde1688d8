//! Staying clear of a full disk, on which RocksDB could not even delete.
//!
//! Writes that add data are refused while there is still room to flush and compact. In case
//! something else fills the volume, the file `RESERVE` holds some room that is given up then.
//! Its last part waits for a write that needs it, or a program that fills slowly would get it all.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use freshet_repr::{Result, error};
use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, fallocate, fstatvfs};

use crate::folder::{Folder, io_error};
use crate::options::Sizes;

/// The reserve grows in steps of this size.
const RESERVE_STEP: u64 = 4 << 20;
/// What the reserve keeps for `TRUNCATE` and `DROP`.
const LAST_RESERVE: u64 = 2 << 20;
/// Enough for a commit that only changes the catalog.
const LEAST_BYTES: u64 = 256 << 10;

/// What a write does, by how much room must be left for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// It writes a few records, as `TRUNCATE` and `DROP` do.
    Records,
    /// It deletes rows, which stay in the log for a while.
    Deletion,
    Growth,
}

pub struct Space {
    pub sizes: Sizes,
    folder: File,
    reserve: PathBuf,
    /// Locked while the reserve is made or given up.
    changing: Mutex<()>,
    reserved: AtomicU64,
    /// The size of the database when it was last measured.
    used: AtomicU64,
}

pub fn size_of_files(folder: &Path) -> u64 {
    let files = fs::read_dir(folder).into_iter().flatten().flatten();
    files.filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
}

fn free_bytes(folder: &File) -> u64 {
    fstatvfs(folder).map_or(u64::MAX / 2, |it| it.f_bavail * it.f_frsize)
}

impl Space {
    pub fn open(Folder { path, database, .. }: &Folder) -> Result<Space> {
        let folder = File::open(path).map_err(|cause| io_error(path.display(), &cause))?;
        let (reserve, used) = (path.join("RESERVE"), size_of_files(database));
        // It may be unfinished, or have been copied to another volume.
        let _ = fs::remove_file(&reserve);
        let sizes = Sizes::with_disk(used + free_bytes(&folder));
        let (changing, reserved) = Default::default();
        Ok(Space { sizes, folder, reserve, changing, reserved, used: AtomicU64::new(used) })
    }

    pub fn free(&self) -> u64 {
        free_bytes(&self.folder)
    }

    /// About what it takes to flush the write buffers.
    fn wanted_reserve(&self) -> u64 {
        let bytes = (self.used.load(Ordering::Relaxed) / 4).min(2 * self.sizes.write_buffer());
        (bytes + 1).next_multiple_of(RESERVE_STEP)
    }

    fn least_free(&self, need: Need) -> u64 {
        let compaction = self.sizes.compaction().min(self.used.load(Ordering::Relaxed));
        let reserve = self.wanted_reserve().saturating_sub(self.reserved.load(Ordering::Relaxed));
        match need {
            Need::Records => LEAST_BYTES,
            Need::Deletion => 2 * self.sizes.write_buffer(),
            Need::Growth => 4 * self.sizes.write_buffer() + compaction + reserve,
        }
    }

    /// What can still be written before growth is refused.
    pub fn spare(&self) -> u64 {
        self.free().saturating_sub(self.least_free(Need::Growth))
    }

    /// What growth needs, and enough for it to go on while room is made.
    pub fn room_for_commits(&self) -> u64 {
        self.least_free(Need::Growth) + (self.sizes.disk / 32).min(1 << 30)
    }

    pub fn is_short(&self) -> bool {
        self.free() < self.least_free(Need::Growth)
    }

    pub fn check_room(&self, need: Need, bytes: usize) -> Result<()> {
        let fits = |need| self.free() >= self.least_free(need) + bytes as u64;
        if fits(Need::Growth) {
            return Ok(());
        }
        self.shrink_reserve(LAST_RESERVE);
        if need == Need::Records && !fits(need) {
            self.shrink_reserve(0);
        }
        if fits(need) {
            return Ok(());
        }
        let (free, wanted) = (self.free() >> 20, (self.least_free(need) + bytes as u64) >> 20);
        Err(error!(DISK_FULL, "the disk of the data folder is nearly full")
            .with_detail(format!("It has {free} MB free, and this write needs {wanted} MB."))
            .with_hint("Free some space, or TRUNCATE or DROP a table. Writes then go on."))
    }

    /// For a write that cannot be refused. Something else may have filled the volume a moment ago.
    pub fn make_room(&self, bytes: usize) {
        if self.free() < LEAST_BYTES + bytes as u64 {
            self.shrink_reserve(0);
        }
    }

    fn shrink_reserve(&self, bytes: u64) {
        let _changing = self.changing.lock();
        if self.reserved.fetch_min(bytes, Ordering::Relaxed) > bytes {
            let _ = File::options().write(true).open(&self.reserve).map(|it| it.set_len(bytes));
        }
    }

    /// Takes note of the database's size, and makes or gives up the reserve.
    pub fn review(&self, used: u64) {
        self.used.store(used, Ordering::Relaxed);
        if self.is_short() {
            return self.shrink_reserve(LAST_RESERVE);
        }
        let _changing = self.changing.lock();
        let wanted = self.wanted_reserve();
        if self.reserved.load(Ordering::Relaxed) < wanted {
            let file = File::options().append(true).create(true).open(&self.reserve);
            if file.is_ok_and(|file| fallocate(file, FallocateFlags::empty(), 0, wanted).is_ok()) {
                self.reserved.store(wanted, Ordering::Relaxed);
            }
        }
    }
}
