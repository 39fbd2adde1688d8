//! Writing first contents that come in order: as table files, several at a time.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::JoinHandle;

use freshet_repr::{Diff, END_OF_ROW, Error, Result, RowRef, Time, Update, memory};

use super::ViewWriter;
use crate::ingest::{LEAST_ENTRIES, TableFile};
use crate::layout;
use crate::shard::Shard;
use crate::space::Need;

/// The first files are small, so that threads have work soon.
const FIRST_FILE_BYTES: usize = 2 << 20;
const MAX_FILE_BYTES: usize = 16 << 20;
const MAX_THREADS: usize = 2;

#[derive(Default)]
struct Piece {
    bytes: Vec<u8>,
    /// Where each row ends, and its count.
    rows: Vec<(usize, Diff)>,
}

impl Piece {
    fn iter(&self) -> impl Iterator<Item = (&[u8], Diff)> {
        let starts = std::iter::once(0).chain(self.rows.iter().map(|(end, _)| *end));
        starts.zip(&self.rows).map(|(start, (end, count))| (&self.bytes[start..*end], *count))
    }

    fn write(&self, shard: &Shard, time: Time) -> Result<TableFile> {
        shard.engine.view_file(|put| {
            let mut key = layout::row_prefix(shard.id.into(), &[layout::ROW_TAG]);
            let (start, mut value) = (key.len(), Vec::new());
            self.iter().try_for_each(|(row, count)| {
                key.truncate(start);
                key.extend_from_slice(row);
                key.push(END_OF_ROW);
                key.extend_from_slice(&(!time).to_be_bytes());
                value.clear();
                layout::push_diff(&mut value, count);
                put(&key, &value)
            })
        })
    }
}

/// Takes the rows of a view that has none yet, in the order of their bytes and each once.
pub struct Loader<'a> {
    writer: &'a mut ViewWriter,
    time: Time,
    piece: Piece,
    piece_bytes: usize,
    writing: VecDeque<JoinHandle<Result<TableFile>>>,
    files: Vec<TableFile>,
    rows: Diff,
}

impl ViewWriter {
    pub fn loader(&mut self) -> Loader<'_> {
        let (time, piece_bytes) = (self.shard.since(), memory::buffer_size(FIRST_FILE_BYTES));
        let (piece, writing, files, rows) = Default::default();
        Loader { writer: self, time, piece, piece_bytes, writing, files, rows }
    }
}

impl Loader<'_> {
    #[inline]
    pub fn push(&mut self, row: &[u8], count: Diff) -> Result<()> {
        self.piece.bytes.extend_from_slice(row);
        self.piece.rows.push((self.piece.bytes.len(), count));
        if self.piece.bytes.len() < self.piece_bytes { Ok(()) } else { self.start_file() }
    }

    pub fn push_error(&mut self, row: freshet_repr::Row, diff: Diff) -> Result<()> {
        self.writer.push(vec![Update { time: self.time, is_error: true, row, diff }])
    }

    fn start_file(&mut self) -> Result<()> {
        let Piece { bytes, rows } = &self.piece;
        let (bytes, rows) = (bytes.len() + bytes.len() / 16, rows.len() + rows.len() / 16);
        let next = Piece { bytes: Vec::with_capacity(bytes), rows: Vec::with_capacity(rows) };
        let (piece, time) = (std::mem::replace(&mut self.piece, next), self.time);
        let shard = Arc::clone(&self.writer.shard);
        shard.engine.space.check_room(Need::Growth, 2 * piece.bytes.len())?;
        self.rows = piece.rows.iter().fold(self.rows, |sum, (_, count)| sum.wrapping_add(*count));
        self.await_threads(MAX_THREADS - 1)?;
        let thread = std::thread::Builder::new().name("loader".to_owned());
        let thread = thread.spawn(move || piece.write(&shard, time)).map_err(Error::internal)?;
        self.writing.push_back(thread);
        let wanted = FIRST_FILE_BYTES * (1 + self.files.len() / 8);
        self.piece_bytes = memory::buffer_size(wanted.min(MAX_FILE_BYTES));
        Ok(())
    }

    fn await_threads(&mut self, left: usize) -> Result<()> {
        for thread in self.writing.drain(..self.writing.len().saturating_sub(left)) {
            self.files.push(thread.join().map_err(|_| Error::internal("a loader panicked"))??);
        }
        Ok(())
    }

    /// The rows can be read once the writer advances.
    pub fn finish(mut self) -> Result<()> {
        if self.piece.rows.len() >= LEAST_ENTRIES {
            self.start_file()?;
        }
        self.await_threads(0)?;
        let Loader { writer, time, piece, files, rows, .. } = self;
        if !files.is_empty() {
            writer.shard.note_spill().write()?;
            writer.shard.engine.ingest(&files)?;
            *writer.spilled.entry(time).or_default() += rows;
        }
        let update = |(row, diff)| Update {
            time,
            is_error: false,
            row: RowRef::from_bytes(row).to_row(),
            diff,
        };
        writer.push(piece.iter().map(update).collect())
    }
}
