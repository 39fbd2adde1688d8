//! The file with the pages of one dataflow on one worker. It has no structure of its own: a page takes
//! any free extent, and gives it back when neither the dataflow nor its saved state refers to it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, fallocate, fstatvfs};
use serde::{Deserialize, Serialize};

use crate::protocol::{DataflowId, StateName};

const GRANULE: u64 = 256;
const SUFFIX: &str = "state";
/// Smaller gaps are not given back to the file system.
const LEAST_HOLE: u64 = 64 << 10;

static LEFT_FREE: AtomicU64 = AtomicU64::new(16 << 20);

/// No page is written that would leave less than this on its volume.
pub fn leave_free_on_disk(bytes: u64) {
    LEFT_FREE.store(bytes, Ordering::Relaxed);
}

/// What a thread unwinds with when a page of this dataflow is not what was written.
pub struct Damage(pub DataflowId);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    offset: u64,
    length: u32,
    checksum: u32,
}

impl Address {
    fn range(self) -> Range<u64> {
        self.offset..self.offset + u64::from(self.length).next_multiple_of(GRANULE)
    }
}

/// Compressed bytes in a file. Their room is free once this is dropped.
pub struct Extent {
    file: Arc<StateFile>,
    pub address: Address,
}

pub struct StateFile {
    path: PathBuf,
    owner: DataflowId,
    /// It is made with the first page.
    handle: Mutex<Option<Arc<File>>>,
    is_closed: AtomicBool,
    space: Mutex<Space>,
}

#[derive(Default)]
struct Space {
    end: u64,
    used: u64,
    /// Since it was last trimmed.
    freed: u64,
    /// The end of each gap by its start, and its start by its length.
    gaps: BTreeMap<u64, u64>,
    by_length: BTreeSet<(u64, u64)>,
}

impl Space {
    fn take(&mut self, length: u64) -> u64 {
        self.used += length;
        let Some((_, start)) = self.by_length.range((length, 0)..).next().copied() else {
            self.end += length;
            return self.end - length;
        };
        let gap = self.remove_gap(start);
        self.add_gap(start + length..gap.end);
        start
    }

    fn remove_gap(&mut self, start: u64) -> Range<u64> {
        let end = self.gaps.remove(&start).unwrap_or(start);
        self.by_length.remove(&(end - start, start));
        start..end
    }

    fn add_gap(&mut self, Range { mut start, end }: Range<u64>) {
        if start < end {
            if let Some((before, _)) =
                self.gaps.range(..start).next_back().filter(|it| *it.1 == start)
            {
                start = self.remove_gap(*before).start;
            }
            let end = self.remove_gap(end).end;
            self.gaps.insert(start, end);
            self.by_length.insert((end - start, start));
        }
    }
}

/// Removes the files in `folder` that have none of these names.
pub fn sweep(folder: &Path, kept: &BTreeSet<StateName>) {
    for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
        let stem = path.file_stem().filter(|_| path.extension().is_some_and(|it| it == SUFFIX));
        let name =
            stem.and_then(|stem| u64::from_str_radix(stem.to_str()?.split_once('-')?.0, 16).ok());
        if name.is_some_and(|name| !kept.contains(&StateName(name))) {
            let _ = fs::remove_file(path);
        }
    }
}

impl StateFile {
    pub fn new(folder: &Path, name: StateName, worker: usize, owner: DataflowId) -> Arc<StateFile> {
        let path = folder.join(format!("{:016x}-{worker}.{SUFFIX}", name.0));
        let (handle, is_closed, space) = Default::default();
        Arc::new(StateFile { path, owner, handle, is_closed, space })
    }

    fn handle(&self, creates: bool) -> io::Result<Arc<File>> {
        let mut handle = self.handle.lock();
        if self.is_closed() {
            return Err(ErrorKind::NotFound.into());
        } else if let Some(file) = &*handle {
            return Ok(Arc::clone(file));
        } else if let Some(folder) = self.path.parent().filter(|_| creates) {
            // It has users' rows.
            fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        }
        let file = File::options().read(true).write(true).create(creates).open(&self.path)?;
        Ok(Arc::clone(handle.insert(Arc::new(file))))
    }

    pub fn write(self: &Arc<Self>, bytes: &[u8]) -> io::Result<Arc<Extent>> {
        let (file, packed) = (self.handle(true)?, lz4_flex::compress_prepend_size(bytes));
        let volume = fstatvfs(&*file)?;
        if volume.f_bavail * volume.f_frsize
            < LEFT_FREE.load(Ordering::Relaxed) + packed.len() as u64
        {
            return Err(ErrorKind::StorageFull.into());
        }
        let length = u32::try_from(packed.len()).map_err(io::Error::other)?;
        let offset = self.space.lock().take(u64::from(length).next_multiple_of(GRANULE));
        let address = Address { offset, length, checksum: crc32c::crc32c(&packed) };
        let extent = Extent { file: Arc::clone(self), address };
        file.write_all_at(&packed, offset).map(|()| Arc::new(extent))
    }

    pub fn read(&self, Address { offset, length, checksum }: Address) -> io::Result<Vec<u8>> {
        let mut packed = vec![0; length as usize];
        self.handle(false)?.read_exact_at(&mut packed, offset)?;
        if crc32c::crc32c(&packed) != checksum {
            return Err(ErrorKind::InvalidData.into());
        }
        lz4_flex::decompress_size_prepended(&packed).map_err(io::Error::other)
    }

    /// Takes these for all that the file holds. Call it before anything is written.
    pub fn adopt(self: &Arc<Self>, addresses: &[Address]) -> io::Result<Vec<Arc<Extent>>> {
        let end = addresses.iter().map(|it| it.offset + u64::from(it.length)).max();
        if end.is_some() && Some(self.handle(false)?.metadata()?.len()) < end {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let mut ranges = Vec::from_iter(addresses.iter().map(|address| address.range()));
        ranges.sort_unstable_by_key(|range| range.start);
        let mut space = self.space.lock();
        for range in ranges {
            let gap = std::mem::replace(&mut space.end, range.end)..range.start;
            space.add_gap(gap);
            space.used += range.end - range.start;
        }
        Ok(addresses
            .iter()
            .map(|it| Arc::new(Extent { file: Arc::clone(self), address: *it }))
            .collect())
    }

    pub fn used(&self) -> u64 {
        self.space.lock().used
    }

    /// Whether much of what it takes on the disk may be free.
    pub fn is_loose(&self) -> bool {
        let space = self.space.lock();
        space.freed > space.used / 2 + LEAST_HOLE
    }

    /// Gives its large gaps back to the file system.
    pub fn trim(&self) {
        let mut space = self.space.lock();
        // All pages are dropped after it is closed, the saved ones too.
        let Ok(file) = self.handle(false) else { return };
        space.freed = 0;
        let large =
            Vec::from_iter(space.by_length.range((LEAST_HOLE, 0)..).map(|(_, start)| *start));
        let holes = Vec::from_iter(large.into_iter().map(|start| space.remove_gap(start)));
        drop(space);
        for hole in holes {
            let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            let _ = fallocate(&*file, flags, hole.start, hole.end - hole.start);
            self.space.lock().add_gap(hole);
        }
    }

    /// Those who still have its pages can go on reading them.
    pub fn remove(&self) {
        let _ = fs::remove_file(&self.path);
    }

    /// Leaves the file as it is for another worker to take up.
    pub fn close(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
        self.handle.lock().take();
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::SeqCst)
    }

    /// No operator could go on without its page, nor tell what else that has spoilt.
    pub(super) fn give_up(&self) -> ! {
        tracing::warn!(file = %self.path.display(), "a page of a dataflow's state is damaged");
        std::panic::resume_unwind(Box::new(Damage(self.owner)))
    }
}

impl Extent {
    pub fn read(&self) -> io::Result<Vec<u8>> {
        self.file.read(self.address)
    }

    pub(super) fn length(&self) -> isize {
        self.address.length as isize
    }
}

impl Drop for Extent {
    fn drop(&mut self) {
        let (range, mut space) = (self.address.range(), self.file.space.lock());
        space.used -= range.end - range.start;
        space.freed += range.end - range.start;
        space.add_gap(range);
    }
}
