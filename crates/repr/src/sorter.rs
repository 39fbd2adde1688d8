//! Records of bytes, put in order and added up. What outgrows a buffer goes to scratch files.
//!
//! A record is a key, a value and a count. Records sort by the bytes of their key followed by those
//! of their value, so no key may be a prefix of another.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::sync::Arc;

use crate::{Diff, Error, Result, error, memory};

const FILE_BUFFER_BYTES: usize = 32 << 10;
const MAX_FAN_IN: usize = 128;
/// The length of key and value, that of the key, and the count.
const HEADER_BYTES: usize = 16;
/// While a run is written, the room on the disk is checked after this many bytes.
const CHECK_BYTES: usize = 1 << 20;

pub trait ScratchSpace: Send + Sync {
    /// It has no name, and so goes when it is closed.
    fn new_file(&self) -> io::Result<File>;
    /// Fails if a sorter whose files have this many bytes may write no more.
    fn check_scratch_room(&self, held: u64) -> Result<()>;
}

/// Fails if the work is to stop.
pub type Check<'a> = &'a dyn Fn() -> Result<()>;

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
    pub count: Diff,
}

impl Record<'_> {
    #[inline]
    fn write(self, out: &mut impl Write) -> io::Result<()> {
        let lengths = ((self.key.len() + self.value.len()) as i64) << 32 | self.key.len() as i64;
        out.write_all([lengths, self.count].map(i64::to_le_bytes).as_flattened())?;
        out.write_all(self.key)?;
        out.write_all(self.value)
    }
}

#[inline]
fn read_header(header: &[u8]) -> (usize, usize, Diff) {
    let [lengths, count] = [0, 1].map(|nth| i64::from_le_bytes(header.as_chunks().0[nth]));
    ((lengths >> 32) as usize, lengths as u32 as usize, count)
}

pub fn scratch_error(cause: io::Error) -> Error {
    let message = format!("a scratch file cannot be used: {cause}");
    match cause.kind() {
        io::ErrorKind::StorageFull => error!(DISK_FULL, "{message}"),
        _ => error!(IO_ERROR, "{message}"),
    }
}

#[derive(Default)]
struct Buffer {
    bytes: Vec<u8>,
    /// The first twelve bytes of each record, and then where its header is.
    slots: Vec<u128>,
}

impl Buffer {
    #[inline]
    fn push(&mut self, record: Record<'_>) {
        let start = self.bytes.len();
        record.write(&mut self.bytes).expect("a vector takes every byte");
        let (whole, mut slot) = (&self.bytes[start + HEADER_BYTES..], [0; 16]);
        let length = whole.len().min(12);
        slot[..length].copy_from_slice(&whole[..length]);
        self.slots.push(u128::from_be_bytes(slot) | start as u128);
    }

    #[inline]
    fn get(bytes: &[u8], slot: u128) -> (&[u8], usize, Diff) {
        let (header, rest) = bytes[slot as u32 as usize..].split_at(HEADER_BYTES);
        let (length, key_length, count) = read_header(header);
        (&rest[..length], key_length, count)
    }

    fn sorted(mut self) -> Run {
        self.slots.sort_unstable();
        for alike in self.slots.chunk_by_mut(|a, b| a >> 32 == b >> 32) {
            alike.sort_unstable_by_key(|slot| Buffer::get(&self.bytes, *slot).0);
        }
        Run::Memory(self, 0)
    }
}

enum Run {
    /// With the position of the next record.
    Memory(Buffer, usize),
    File(BufReader<File>),
}

impl Run {
    /// False at the end.
    #[inline]
    fn read(&mut self, head: &mut Head) -> io::Result<bool> {
        match self {
            Run::Memory(buffer, next) => {
                let Some(slot) = buffer.slots.get(*next) else { return Ok(false) };
                let bytes;
                (bytes, head.key_length, head.count) = Buffer::get(&buffer.bytes, *slot);
                bytes.clone_into(&mut head.bytes);
                *next += 1;
            }
            Run::File(file) => {
                if file.fill_buf()?.is_empty() {
                    return Ok(false);
                }
                let (mut header, length) = ([0; HEADER_BYTES], &mut 0);
                file.read_exact(&mut header)?;
                (*length, head.key_length, head.count) = read_header(&header);
                head.bytes.resize(*length, 0);
                file.read_exact(&mut head.bytes)?;
            }
        }
        head.lead = match head.bytes.first_chunk() {
            Some(first) => u128::from_be_bytes(*first),
            None => {
                u128::from_be_bytes(std::array::from_fn(|at| *head.bytes.get(at).unwrap_or(&0)))
            }
        };
        Ok(true)
    }
}

pub struct Sorter {
    space: Arc<dyn ScratchSpace>,
    buffer_bytes: usize,
    buffer: Buffer,
    widest: usize,
    file_bytes: u64,
    /// Each with the number of merges that it has come through, which never rises along the list.
    runs: Vec<(Run, u32)>,
}

impl Sorter {
    /// It holds about `buffer_bytes`, and less when memory is scarce.
    pub fn new(space: Arc<dyn ScratchSpace>, buffer_bytes: usize) -> Sorter {
        let buffer_bytes = buffer_bytes.min(1 << 30);
        Sorter {
            space,
            buffer_bytes,
            buffer: Buffer::default(),
            widest: 0,
            file_bytes: 0,
            runs: Vec::new(),
        }
    }

    #[inline]
    pub fn push(&mut self, record: Record<'_>, check: Check<'_>) -> Result<()> {
        let width = record.key.len() + record.value.len();
        if width > i32::MAX as usize {
            return Err(error!(PROGRAM_LIMIT_EXCEEDED, "a row is too large to be sorted"));
        }
        let before = self.held();
        self.widest = self.widest.max(width);
        self.buffer.push(record);
        let is_due = before >> 16 != self.held() >> 16;
        if is_due && self.held() > memory::buffer_size(self.buffer_bytes) {
            // A merge holds a few records at once.
            memory::check_room(4 * self.widest)?;
            self.spill(check)?;
        }
        Ok(())
    }

    #[inline]
    fn held(&self) -> usize {
        self.buffer.bytes.len() + size_of_val(&self.buffer.slots[..])
    }

    /// Leaves the sorter empty.
    pub fn finish(&mut self, check: Check<'_>) -> Result<Sorted> {
        while let Some(first) = self.runs.len().checked_sub(self.fan_in()) {
            self.merge_from(first, check)?;
        }
        (self.widest, self.file_bytes) = (0, 0);
        let last = std::mem::take(&mut self.buffer).sorted();
        Sorted::of(self.runs.drain(..).map(|(run, _)| run).chain([last]).collect())
    }

    fn fan_in(&self) -> usize {
        (memory::buffer_size(self.buffer_bytes) / self.widest.max(4 * FILE_BUFFER_BYTES))
            .clamp(2, MAX_FAN_IN)
    }

    #[cold]
    fn spill(&mut self, check: Check<'_>) -> Result<()> {
        let sorted = Sorted::of(vec![std::mem::take(&mut self.buffer).sorted()])?;
        self.add_run(sorted, 0, check)?;
        while let Some(first) = self.runs.len().checked_sub(self.fan_in())
            && self.runs[first..].iter().all(|(_, merges)| *merges == self.runs[first].1)
        {
            self.merge_from(first, check)?;
        }
        Ok(())
    }

    fn merge_from(&mut self, first: usize, check: Check<'_>) -> Result<()> {
        let runs = self.runs.split_off(first);
        let merges = runs[0].1 + 1;
        self.add_run(Sorted::of(runs.into_iter().map(|(run, _)| run).collect())?, merges, check)
    }

    fn add_run(&mut self, mut sorted: Sorted, merges: u32, check: Check<'_>) -> Result<()> {
        let file = self.space.new_file().map_err(scratch_error)?;
        let (mut out, mut unchecked) = (BufWriter::with_capacity(FILE_BUFFER_BYTES, file), 0);
        self.space.check_scratch_room(self.file_bytes)?;
        while let Some(record) = sorted.next_record()? {
            record.write(&mut out).map_err(scratch_error)?;
            let bytes = HEADER_BYTES + record.key.len() + record.value.len();
            unchecked += bytes;
            // A merge writes again what is counted already.
            self.file_bytes += if merges == 0 { bytes as u64 } else { 0 };
            if unchecked > CHECK_BYTES {
                unchecked = 0;
                check().and_then(|()| self.space.check_scratch_room(self.file_bytes))?;
            }
        }
        let file = out.into_inner().map_err(|it| scratch_error(it.into_error()))?;
        self.runs.push((Run::File(BufReader::with_capacity(FILE_BUFFER_BYTES, file)), merges));
        check()
    }
}

/// The first unread record of a run. It is ordered by its fields.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Head {
    /// The first bytes, which decide most comparisons.
    lead: u128,
    bytes: Vec<u8>,
    key_length: usize,
    count: Diff,
    run: usize,
}

/// Records in order, all different, and none with a count of 0.
#[derive(Default)]
pub struct Sorted {
    runs: Vec<Run>,
    heads: BinaryHeap<Reverse<Head>>,
    /// The bytes of the last record.
    current: Vec<u8>,
}

impl Sorted {
    fn of(runs: Vec<Run>) -> Result<Sorted> {
        let mut sorted = Sorted { runs, ..Sorted::default() };
        sorted.rewind().map(|()| sorted)
    }

    /// The records of all, from their start.
    pub fn merge(all: impl IntoIterator<Item = Sorted>) -> Result<Sorted> {
        Sorted::of(all.into_iter().flat_map(|sorted| sorted.runs).collect())
    }

    pub fn rewind(&mut self) -> Result<()> {
        self.heads.clear();
        for (number, run) in self.runs.iter_mut().enumerate() {
            match run {
                Run::Memory(_, next) => *next = 0,
                Run::File(file) => file.rewind().map_err(scratch_error)?,
            }
            let mut head = Head { run: number, ..Head::default() };
            self.heads.extend(run.read(&mut head).map_err(scratch_error)?.then_some(Reverse(head)));
        }
        Ok(())
    }

    #[inline]
    pub fn next_record(&mut self) -> Result<Option<Record<'_>>> {
        let (mut lead, mut key_length, mut count) = (0, 0, 0);
        while let Some(mut least) = self.heads.peek_mut() {
            if count != 0 && (least.0.lead != lead || least.0.bytes != self.current) {
                break;
            }
            let head = &mut least.0;
            std::mem::swap(&mut head.bytes, &mut self.current);
            (lead, key_length) = (head.lead, head.key_length);
            count = head.count.checked_add(count).ok_or_else(Error::too_many_copies)?;
            if !self.runs[head.run].read(head).map_err(scratch_error)? {
                PeekMut::pop(least);
            }
        }
        let (key, value) = self.current.split_at(key_length);
        Ok((count != 0).then_some(Record { key, value, count }))
    }
}
