//! A segment's file: the columns of each block, then the footer, its length and its checksum.
//! It is never synced, since whatever a crash does to it fails a checksum.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use freshet_repr::vector::{Batch, BatchBuilder, Vector};
use freshet_repr::{Interrupt, Result, Row, RowRef, Time};
use serde::{Deserialize, Serialize};

use super::{KeyRange, codec};
use crate::folder::io_error;
use crate::scan::ReadAt;
use crate::shard::Shard;

/// It seeds the footer's checksum, so files of any other version are made anew.
const VERSION: u32 = 1;
const MAX_BLOCKS: usize = 32;

pub struct SegmentFile {
    path: PathBuf,
    pub footer: Footer,
    pub is_damaged: AtomicBool,
    /// Whether it is removed once its last reader is done.
    pub is_obsolete: AtomicBool,
}

#[derive(Serialize, Deserialize)]
pub struct Footer {
    /// That of the version of the table whose columns it has.
    pub descriptor: Vec<u8>,
    /// It has the rows as of this time.
    pub time: Time,
    /// At least one.
    pub blocks: Vec<Block>,
    /// The first key beyond the last block.
    pub end: Option<Vec<u8>>,
}

#[derive(Serialize, Deserialize)]
pub struct Block {
    /// It has the rows from this key up to the next block's.
    pub start: Vec<u8>,
    pub rows: usize,
    pub columns: Vec<Chunk>,
}

#[derive(Serialize, Deserialize)]
pub struct Chunk {
    offset: u64,
    length: usize,
    checksum: u32,
    pub bounds: Option<[Row; 2]>,
}

struct Writer<'a> {
    shard: &'a Shard,
    file: &'a File,
    written: u64,
    rows: BatchBuilder,
    /// Of the block that `rows` becomes.
    start: Vec<u8>,
    blocks: Vec<Block>,
}

impl Writer<'_> {
    /// Returns false once the segment is full. `start` is then the key of the first row beyond it.
    fn push(&mut self, row: RowRef<'_>) -> io::Result<bool> {
        if self.rows.is_full() || self.rows.count() > self.shard.engine.segment_rows as usize {
            self.end_block(self.shard.key_of(row, false))?;
        }
        self.rows.push(row);
        Ok(self.blocks.len() < MAX_BLOCKS)
    }

    fn end_block(&mut self, next: Vec<u8>) -> io::Result<()> {
        let (Batch { len, columns }, mut bytes) = (self.rows.take(), Vec::new());
        let encode = |column: &Vector| {
            let (start, bounds) = (bytes.len(), codec::encode(column, &mut bytes));
            let (offset, checksum) = (self.written + start as u64, crc32c::crc32c(&bytes[start..]));
            Chunk { offset, length: bytes.len() - start, checksum, bounds }
        };
        let columns = columns.iter().map(encode).collect();
        self.blocks.push(Block {
            start: std::mem::replace(&mut self.start, next),
            rows: len,
            columns,
        });
        self.written += bytes.len() as u64;
        self.file.write_all(&bytes)
    }
}

impl SegmentFile {
    /// Of the first rows within `range` at `time`, which is held and published.
    pub fn write(
        shard: &Arc<Shard>,
        (start, end): KeyRange,
        time: Time,
        interrupt: &Interrupt,
    ) -> Result<SegmentFile> {
        let folder = shard.engine.folder.segments_of(shard.id);
        let failed = |cause| io_error(folder.display(), &cause);
        fs::create_dir_all(&folder).map_err(failed)?;
        let file = tempfile::NamedTempFile::with_prefix_in("", &folder).map_err(failed)?;
        let mut scan = shard.scan_between(ReadAt::committed(time), start.clone(), end.clone());
        let rows = BatchBuilder::new(shard.descriptor.types.iter().map(|_| true));
        let mut writer =
            Writer { shard, file: file.as_file(), written: 0, rows, start, blocks: Vec::new() };
        let mut has_room = Ok(true);
        while matches!(has_room, Ok(true)) && !scan.is_finished() {
            interrupt.check()?;
            scan.next_filtered(&mut |row, _| {
                if matches!(has_room, Ok(true)) {
                    has_room = writer.push(row);
                }
                None
            })?;
        }
        let end = match has_room.map_err(failed)? {
            true => writer.end_block(Vec::new()).map(|()| end).map_err(failed)?,
            false => Some(writer.start),
        };
        // It holds from the table's last change on.
        let time = time.min(shard.upper().saturating_sub(1));
        let footer =
            Footer { descriptor: shard.descriptor.encode(), time, blocks: writer.blocks, end };
        let mut bytes = bincode::serialize(&footer).map_err(io::Error::other).map_err(failed)?;
        let trailer = [bytes.len() as u32, crc32c::crc32c_append(VERSION, &bytes)];
        bytes.extend(trailer.map(u32::to_le_bytes).as_flattened());
        file.as_file().write_all(&bytes).map_err(failed)?;
        Ok(SegmentFile::new(file.keep().map_err(|it| failed(it.error))?.1, footer))
    }

    fn new(path: PathBuf, footer: Footer) -> SegmentFile {
        SegmentFile { path, footer, is_damaged: false.into(), is_obsolete: false.into() }
    }

    /// `None` if it is unfinished or damaged.
    pub fn open(path: &Path) -> Option<SegmentFile> {
        let (file, mut trailer) = (File::open(path).ok()?, [[0; 4]; 2]);
        let end = file.metadata().ok()?.len().checked_sub(8)?;
        file.read_exact_at(trailer.as_flattened_mut(), end).ok()?;
        let [length, checksum] = trailer.map(u32::from_le_bytes);
        let (start, mut bytes) = (end.checked_sub(length.into())?, vec![0; length as usize]);
        file.read_exact_at(&mut bytes, start).ok()?;
        (crc32c::crc32c_append(VERSION, &bytes) == checksum).then_some(())?;
        Some(SegmentFile::new(path.to_owned(), bincode::deserialize(&bytes).ok()?))
    }

    /// The columns that are not wanted are NULL. `None` if it cannot be read.
    pub fn read(&self, block: usize, is_wanted: impl Fn(usize) -> bool) -> Option<Batch> {
        let (Block { rows, columns, .. }, mut file, mut bytes) =
            (&self.footer.blocks[block], None, Vec::new());
        let read = |(at, chunk): (usize, &Chunk)| {
            if !is_wanted(at) {
                return Some(Vector::null());
            }
            bytes.resize(chunk.length, 0);
            let file = file.get_or_insert_with(|| File::open(&self.path)).as_ref().ok()?;
            file.read_exact_at(&mut bytes, chunk.offset).ok()?;
            (crc32c::crc32c(&bytes) == chunk.checksum).then(|| codec::decode(&bytes))?
        };
        let columns = columns.iter().enumerate().map(read).collect::<Option<_>>();
        if columns.is_none() && !self.is_damaged.swap(true, Ordering::Relaxed) {
            tracing::warn!(file = %self.path.display(), "a segment cannot be read, and is made anew");
        }
        Some(Batch { len: *rows, columns: columns? })
    }

    pub fn start(&self) -> &[u8] {
        &self.footer.blocks[0].start
    }

    pub fn ends_after(&self, key: &[u8]) -> bool {
        self.footer.end.as_deref().is_none_or(|end| key < end)
    }

    pub fn range_of(&self, block: usize) -> KeyRange {
        let Footer { blocks, end, .. } = &self.footer;
        (
            blocks[block].start.clone(),
            blocks.get(block + 1).map(|it| it.start.clone()).or(end.clone()),
        )
    }
}

impl Drop for SegmentFile {
    fn drop(&mut self) {
        if *self.is_obsolete.get_mut() {
            let _ = fs::remove_file(&self.path);
        }
    }
}
