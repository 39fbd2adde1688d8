//! The updates of one time, put in order and added up. What outgrows a buffer goes to scratch files.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};
use std::path::PathBuf;

use freshet_repr::{Diff, Error, Interrupt, Result, Row, RowRef, error, memory};

const BUFFER_BYTES: usize = 2 << 20;
const FILE_BUFFER_BYTES: usize = 32 << 10;
/// The runs that are merged at once, unless their rows are too wide for that.
const FAN_IN: usize = 16;

/// Ordered by its fields.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    /// False for an error, which so comes first.
    pub is_row: bool,
    pub key: Vec<u8>,
    pub row: Row,
    pub diff: Diff,
}

impl Entry {
    fn size(&self) -> usize {
        size_of::<Entry>() + self.key.len() + self.row.bytes().len()
    }

    /// Adds `other` if it is an update of the same row.
    fn absorb(&mut self, other: &Entry) -> bool {
        let is_same = self.is_row == other.is_row && self.row == other.row;
        self.diff += if is_same { other.diff } else { 0 };
        is_same
    }

    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let (key, row) = (&self.key[..], self.row.bytes());
        let header = [self.is_row.into(), key.len() as i64, row.len() as i64, self.diff];
        out.write_all(header.map(i64::to_le_bytes).as_flattened())?;
        out.write_all(key)?;
        out.write_all(row)
    }

    fn read(input: &mut impl BufRead) -> io::Result<Option<Entry>> {
        if input.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let mut header = [[0; 8]; 4];
        input.read_exact(header.as_flattened_mut())?;
        let [is_row, key, row, diff] = header.map(i64::from_le_bytes);
        let (mut key, mut row) = (vec![0; key as usize], vec![0; row as usize]);
        input.read_exact(&mut key)?;
        input.read_exact(&mut row)?;
        Ok(Some(Entry { is_row: is_row == 1, key, row: RowRef::from_bytes(&row).to_row(), diff }))
    }
}

fn failed(cause: io::Error) -> Error {
    let message = format!("a subscription cannot use its scratch file: {cause}");
    match cause.kind() {
        io::ErrorKind::StorageFull => error!(DISK_FULL, "{message}"),
        _ => error!(IO_ERROR, "{message}"),
    }
}

pub struct Sorter {
    folder: PathBuf,
    buffer: Vec<Entry>,
    bytes: usize,
    widest: usize,
    /// Each with the number of merges that it has come through, which never rises along the list.
    runs: Vec<(File, u32)>,
}

impl Sorter {
    pub fn new(folder: PathBuf) -> Sorter {
        Sorter { folder, buffer: Vec::new(), bytes: 0, widest: 1, runs: Vec::new() }
    }

    pub fn push(&mut self, entry: Entry, interrupt: &Interrupt) -> Result<()> {
        self.bytes += entry.size();
        self.widest = self.widest.max(entry.size());
        self.buffer.push(entry);
        if self.bytes > memory::SMALL / 2 && self.bytes > memory::buffer_size(BUFFER_BYTES) {
            self.spill(interrupt)?;
        }
        Ok(())
    }

    /// Leaves the sorter empty.
    pub fn finish(&mut self, interrupt: &Interrupt) -> Result<Sorted> {
        let sorted = if self.runs.is_empty() {
            self.take_buffer()
        } else {
            self.spill(interrupt)?;
            while self.runs.len() > self.fan_in() {
                self.merge_last(interrupt)?;
            }
            Merge::of(self.runs.drain(..).map(|(file, _)| file)).map(Sorted::Files)?
        };
        self.widest = 1;
        Ok(sorted)
    }

    fn fan_in(&self) -> usize {
        (BUFFER_BYTES / self.widest).clamp(2, FAN_IN)
    }

    fn take_buffer(&mut self) -> Sorted {
        let mut entries = std::mem::take(&mut self.buffer);
        self.bytes = 0;
        entries.sort_unstable();
        entries.dedup_by(|next, kept| kept.absorb(next));
        entries.retain(|entry| entry.diff != 0);
        Sorted::Memory(entries, 0)
    }

    fn spill(&mut self, interrupt: &Interrupt) -> Result<()> {
        let sorted = self.take_buffer();
        self.add_run(sorted, 0, interrupt)?;
        while let Some(first) = self.runs.len().checked_sub(self.fan_in())
            && self.runs[first..].iter().all(|(_, merges)| *merges == self.runs[first].1)
        {
            self.merge_last(interrupt)?;
        }
        Ok(())
    }

    fn merge_last(&mut self, interrupt: &Interrupt) -> Result<()> {
        let runs = self.runs.split_off(self.runs.len() - self.fan_in());
        let merges = runs[0].1 + 1;
        let merge = Merge::of(runs.into_iter().map(|(file, _)| file))?;
        self.add_run(Sorted::Files(merge), merges, interrupt)
    }

    fn add_run(&mut self, mut sorted: Sorted, merges: u32, interrupt: &Interrupt) -> Result<()> {
        let file = tempfile::tempfile_in(&self.folder).map_err(failed)?;
        let mut out = BufWriter::with_capacity(FILE_BUFFER_BYTES, file);
        while let Some(entry) = sorted.next_entry()? {
            interrupt.check()?;
            entry.write(&mut out).map_err(failed)?;
        }
        self.runs.push((out.into_inner().map_err(|it| failed(it.into_error()))?, merges));
        Ok(())
    }
}

/// Entries in order, of different rows, and none with a difference of 0.
pub enum Sorted {
    /// With the position of the next one.
    Memory(Vec<Entry>, usize),
    Files(Merge),
}

impl Sorted {
    pub fn next_entry(&mut self) -> Result<Option<Entry>> {
        match self {
            Sorted::Memory(entries, next) => {
                *next += 1;
                Ok(entries.get(*next - 1).cloned())
            }
            Sorted::Files(merge) => merge.next_entry().map_err(failed),
        }
    }

    pub fn rewind(&mut self) -> Result<()> {
        match self {
            Sorted::Memory(_, next) => *next = 0,
            Sorted::Files(merge) => merge.rewind().map_err(failed)?,
        }
        Ok(())
    }
}

pub struct Merge {
    runs: Vec<BufReader<File>>,
    /// The first unread entry of each run that has one.
    heads: BinaryHeap<Reverse<(Entry, usize)>>,
}

impl Merge {
    fn of(runs: impl Iterator<Item = File>) -> Result<Merge> {
        let runs = runs.map(|file| BufReader::with_capacity(FILE_BUFFER_BYTES, file)).collect();
        let mut merge = Merge { runs, heads: BinaryHeap::new() };
        merge.rewind().map(|()| merge).map_err(failed)
    }

    fn rewind(&mut self) -> io::Result<()> {
        self.heads.clear();
        (0..self.runs.len())
            .try_for_each(|run| self.runs[run].rewind().and_then(|()| self.refill(run)))
    }

    fn refill(&mut self, run: usize) -> io::Result<()> {
        self.heads.extend(Entry::read(&mut self.runs[run])?.map(|entry| Reverse((entry, run))));
        Ok(())
    }

    fn next_entry(&mut self) -> io::Result<Option<Entry>> {
        while let Some(Reverse((mut entry, run))) = self.heads.pop() {
            self.refill(run)?;
            while let Some(Reverse((_, run))) =
                self.heads.peek_mut().filter(|head| entry.absorb(&head.0.0)).map(PeekMut::pop)
            {
                self.refill(run)?;
            }
            if entry.diff != 0 {
                return Ok(Some(entry));
            }
        }
        Ok(None)
    }
}
