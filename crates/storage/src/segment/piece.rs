//! The pieces of a scan, read as batches.

use std::sync::Arc;

use freshet_repr::vector::{Batch, BatchBuilder, ColumnRange, Morsel, Request};
use freshet_repr::{Diff, Result, Time, error};

use super::file::SegmentFile;
use super::patch::Patch;
use crate::scan::{ReadAt, Scan};
use crate::shard::Shard;

/// A batch has each copy of a row, so a view with more is better read by row.
pub const MAX_COPIES: Diff = 64;

pub enum Piece {
    /// It can be of any length.
    Rows(Scan),
    Block(BlockScan),
}

pub struct BlockScan {
    pub(super) shard: Arc<Shard>,
    pub(super) time: Time,
    pub(super) file: Arc<SegmentFile>,
    pub(super) block: usize,
    pub(super) patch: Arc<Patch>,
}

/// Stored keys in ascending order, whose rows are left out.
pub type HiddenKeys = Arc<[Vec<u8>]>;

struct RowMorsel(Scan, HiddenKeys);

impl Piece {
    pub fn into_morsel(self, hidden: &HiddenKeys) -> Box<dyn Morsel> {
        let scan = match self {
            Piece::Rows(scan) => scan,
            Piece::Block(block) if block.has_any_of(hidden) => block.by_row(),
            Piece::Block(block) => return Box::new(block),
        };
        Box::new(RowMorsel(scan, Arc::clone(hidden)))
    }
}

impl BlockScan {
    pub(super) fn into_piece(self) -> Piece {
        let is_spoilt = self.patch.spoilt_at.is_some_and(|time| time <= self.time);
        if is_spoilt { Piece::Rows(self.by_row()) } else { Piece::Block(self) }
    }

    fn has_any_of(&self, keys: &[Vec<u8>]) -> bool {
        !keys.is_empty() && {
            let (start, end) = self.file.range_of(self.block);
            let first = keys.get(keys.partition_point(|key| *key < start));
            first.is_some_and(|key| end.is_none_or(|end| *key < end))
        }
    }

    fn by_row(&self) -> Scan {
        let (start, end) = self.file.range_of(self.block);
        self.shard.scan_between(ReadAt::committed(self.time), start, end)
    }

    pub fn row_count(&self) -> Diff {
        self.file.footer.blocks[self.block].rows as Diff + self.patch.added_rows(self.time)
    }

    fn may_overlap(&self, range: &ColumnRange) -> bool {
        let bounds = &self.file.footer.blocks[self.block].columns[range.column].bounds;
        bounds
            .as_ref()
            .is_none_or(|[least, greatest]| range.overlaps(least.as_ref(), greatest.as_ref()))
    }
}

impl Morsel for BlockScan {
    fn read(
        self: Box<Self>,
        request: &Request,
        each: &mut dyn FnMut(Batch) -> Result<()>,
    ) -> Result<()> {
        let (key, needs_keys) = (self.shard.key_columns(), self.patch.needs_keys());
        let is_wanted = |at| request.columns[at] || (needs_keys && key.contains(&at));
        let is_read = request.ranges.iter().all(|range| self.may_overlap(range));
        let batches = match is_read.then(|| self.file.read(self.block, is_wanted)) {
            Some(None) => {
                return Box::new(RowMorsel(self.by_row(), Arc::new([]))).read(request, each);
            }
            Some(Some(block)) if self.patch.count() == 0 => [block, Batch::default()],
            block => self.patch.correct(block.flatten(), (key, self.time), request),
        };
        batches.into_iter().filter(|batch| batch.len > 0).try_for_each(each)
    }
}

impl Morsel for RowMorsel {
    fn read(
        self: Box<Self>,
        request: &Request,
        each: &mut dyn FnMut(Batch) -> Result<()>,
    ) -> Result<()> {
        let RowMorsel(mut scan, hidden) = *self;
        let is_hidden = |key: &[u8]| hidden.binary_search_by(|it| it[..].cmp(key)).is_ok();
        let mut rows = BatchBuilder::new(request.columns.iter().copied());
        while let Some(chunk) = scan.next_chunk(is_hidden)? {
            for update in chunk {
                let (row, count) = update.into_result()?;
                if count > MAX_COPIES {
                    return Err(error!(
                        PROGRAM_LIMIT_EXCEEDED,
                        "a row has too many copies for a batch"
                    ));
                }
                (0..count).for_each(|_| rows.push(row.as_ref()));
                if rows.is_full() {
                    each(rows.take())?;
                }
            }
        }
        Box::new(rows.take()).read(request, each)
    }
}
