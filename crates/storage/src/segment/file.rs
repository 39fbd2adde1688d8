//! A segment's file: the columns of each block, then the footer, its length and its checksum.
//! It is never synced, since whatever a crash does to it fails a checksum.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use freshet_repr::vector::{Batch, BatchBuilder, Vector};
use freshet_repr::{Diff, Interrupt, Result, Row, RowRef, Time};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::piece::MAX_COPIES;
use super::{KeyRange, codec};
use crate::folder::io_error;
use crate::scan::ReadAt;
use crate::shard::{Descriptor, Shard};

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

/// The blocks of a segment, without its time and range. The file goes with it.
pub struct Unfinished {
    file: NamedTempFile,
    descriptor: Vec<u8>,
    blocks: Vec<Block>,
}

pub struct Writer {
    descriptor: Descriptor,
    most_rows: usize,
    file: NamedTempFile,
    written: u64,
    rows: BatchBuilder,
    /// Of the block that `rows` becomes.
    start: Vec<u8>,
    blocks: Vec<Block>,
}

impl Writer {
    pub fn new(shard: &Shard) -> io::Result<Writer> {
        let file = NamedTempFile::with_prefix_in("", &shard.engine.folder.incoming)?;
        let rows = BatchBuilder::new(shard.descriptor.types.iter().map(|_| true));
        let (descriptor, most_rows) =
            (shard.descriptor.clone(), shard.engine.segment_rows as usize);
        Ok(Writer {
            descriptor,
            most_rows,
            file,
            written: 0,
            rows,
            start: Vec::new(),
            blocks: Vec::new(),
        })
    }

    /// Rows come in the order of their keys.
    pub fn push(&mut self, row: RowRef<'_>, copies: Diff) -> io::Result<()> {
        if self.rows.is_full() || self.rows.count() > self.most_rows {
            self.end_block(self.descriptor.key_of(row, false))?;
        }
        (0..copies).for_each(|_| self.rows.push(row));
        Ok(())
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

    pub fn finish(mut self) -> io::Result<Unfinished> {
        self.end_block(Vec::new()).map(|()| self.into_whole_blocks())
    }

    fn into_whole_blocks(self) -> Unfinished {
        Unfinished { file: self.file, descriptor: self.descriptor.encode(), blocks: self.blocks }
    }
}

impl Unfinished {
    pub fn is_of(&self, version: &Shard) -> bool {
        self.descriptor == version.descriptor.encode()
    }

    /// It has all the rows of that range at `time`.
    pub fn finish(
        self,
        shard: &Shard,
        time: Time,
        (start, end): KeyRange,
    ) -> io::Result<SegmentFile> {
        let Unfinished { mut file, descriptor, mut blocks } = self;
        blocks[0].start = start;
        let footer = Footer { descriptor, time, blocks, end };
        let mut bytes = bincode::serialize(&footer).map_err(io::Error::other)?;
        let trailer = [bytes.len() as u32, crc32c::crc32c_append(VERSION, &bytes)];
        bytes.extend(trailer.map(u32::to_le_bytes).as_flattened());
        file.write_all(&bytes)?;
        let folder = shard.engine.folder.segments_of(shard.id);
        fs::create_dir_all(&folder)?;
        let path = folder.join(file.path().file_name().unwrap_or_default());
        file.persist_noclobber(&path)?;
        Ok(SegmentFile::new(path, footer))
    }
}

impl SegmentFile {
    /// Of the first rows within `range` at `time`, which is held and published. `None` if one of them has
    /// too many copies.
    pub fn write(
        shard: &Arc<Shard>,
        (start, end): KeyRange,
        time: Time,
        interrupt: &Interrupt,
    ) -> Result<Option<SegmentFile>> {
        let failed = |cause| io_error(shard.engine.folder.segments_of(shard.id).display(), &cause);
        let mut scan = shard.scan_between(ReadAt::committed(time), start.clone(), end.clone());
        let (mut writer, mut outcome, mut fits) =
            (Writer::new(shard).map_err(failed)?, Ok(()), true);
        while outcome.is_ok() && fits && writer.blocks.len() < MAX_BLOCKS && !scan.is_finished() {
            interrupt.check()?;
            scan.next_filtered(&mut |row, copies| {
                if outcome.is_ok() && writer.blocks.len() < MAX_BLOCKS {
                    fits &= copies <= MAX_COPIES;
                    outcome = writer.push(row, copies.min(MAX_COPIES));
                }
                None
            })?;
        }
        let (file, end) = match outcome.map_err(failed)? {
            () if !fits => return Ok(None),
            () if writer.blocks.len() < MAX_BLOCKS => (writer.finish().map_err(failed)?, end),
            () => {
                let end = std::mem::take(&mut writer.start);
                (writer.into_whole_blocks(), Some(end))
            }
        };
        // It holds from the table's last change on.
        let time = time.min(shard.upper().saturating_sub(1));
        file.finish(shard, time, (start, end)).map(Some).map_err(failed)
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
