//! The file that makes small commits durable: a ring that is overwritten in place, so that a sync
//! has no size or block to record. RocksDB gets those commits later, many at once (`unsaved`).
//!
//! A record takes whole sectors, and a sector is written entirely or not at all. Each has a number
//! and a checksum. So a crash leaves sound sectors with old numbers, and all else is damage.
//!
//! | Bytes | Of a sector, big-endian                                      |
//! |-------|--------------------------------------------------------------|
//! | 4     | the CRC-32C of the rest                                      |
//! | 8     | its number, which counts all sectors ever written            |
//! | 2     | its place in its record                                      |
//! | 2     | the length of its piece of the record; `MORE` if that goes on |

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytes::Bytes;

pub const FILE: &str = "JOURNAL";
pub const SECTOR_BYTES: usize = 512;
const HEADER_BYTES: usize = 16;
const PIECE_BYTES: usize = SECTOR_BYTES - HEADER_BYTES;
const MORE: u16 = u16::MAX;
/// Until the ring is whole, the file grows by so many sectors at a time.
const GROWTH: u64 = 128;

pub struct Journal {
    file: File,
    /// The number of the sector that was the first in the file.
    origin: u64,
    /// The number of the next sector.
    pub end: u64,
    /// In sectors.
    length: u64,
    capacity: u64,
}

/// What a start finds, from some sector on.
pub struct Remains {
    /// Each with the number of the sector after it.
    pub records: Vec<(Bytes, u64)>,
    /// Why there may have been more.
    pub damage: Option<&'static str>,
}

struct Sector<'a> {
    number: u64,
    place: u16,
    piece: &'a [u8],
    is_last: bool,
}

impl<'a> Sector<'a> {
    fn push(&self, out: &mut Vec<u8>) {
        let start = out.len();
        let length = if self.is_last { self.piece.len() as u16 } else { MORE };
        out.extend([0; 4]);
        out.extend(self.number.to_be_bytes());
        out.extend(self.place.to_be_bytes());
        out.extend(length.to_be_bytes());
        out.extend_from_slice(self.piece);
        out.resize(start + SECTOR_BYTES, 0);
        let checksum = crc32c::crc32c(&out[start + 4..]);
        out[start..start + 4].copy_from_slice(&checksum.to_be_bytes());
    }

    fn read(bytes: &'a [u8]) -> Option<Sector<'a>> {
        let (checksum, rest) = bytes.split_first_chunk()?;
        let rest = Some(rest).filter(|it| crc32c::crc32c(it) == u32::from_be_bytes(*checksum))?;
        let (number, rest) = rest.split_first_chunk()?;
        let (&[a, b, c, d], rest) = rest.split_first_chunk()?;
        let (place, length) = (u16::from_be_bytes([a, b]), u16::from_be_bytes([c, d]));
        let piece = if length == MORE { rest } else { rest.get(..length.into())? };
        Some(Sector { number: u64::from_be_bytes(*number), place, piece, is_last: length != MORE })
    }
}

impl Journal {
    /// `end` is the number of the next sector. Call [`Journal::clear`] before the first record.
    pub fn open(folder: &Path, bytes: u64, end: u64) -> io::Result<Journal> {
        let file =
            File::options().write(true).create(true).truncate(false).open(folder.join(FILE))?;
        File::open(folder)?.sync_all()?;
        let capacity = (bytes / SECTOR_BYTES as u64).max(1).next_multiple_of(GROWTH);
        let length = file.metadata()?.len().div_ceil(SECTOR_BYTES as u64);
        Ok(Journal { file, origin: end, end, length, capacity })
    }

    /// RocksDB must have all of its records durably.
    pub fn clear(&mut self) -> io::Result<()> {
        self.origin = self.end;
        if std::mem::take(&mut self.length) == 0 {
            return Ok(());
        }
        self.file.set_len(0).and_then(|()| self.file.sync_all())
    }

    /// Whether a record fits beside the sectors from `needed` on. The file grows if it must.
    pub fn make_room(&mut self, bytes: usize, needed: u64) -> bool {
        let end = self.end + bytes.div_ceil(PIECE_BYTES) as u64;
        if end - needed > self.capacity {
            return false;
        }
        let length = (end - self.origin).next_multiple_of(GROWTH).min(self.capacity);
        if length > self.length {
            let zeros = vec![0; (length - self.length) as usize * SECTOR_BYTES];
            if self.file.write_all_at(&zeros, self.length * SECTOR_BYTES as u64).is_err() {
                return false;
            }
            self.length = length;
        }
        true
    }

    pub fn is_filling(&self, needed: u64) -> bool {
        self.end - needed > self.capacity / 4
    }

    /// Returns once the record is durable. There must be room for it.
    pub fn append(&mut self, record: &[u8]) -> io::Result<()> {
        let count = record.len().div_ceil(PIECE_BYTES);
        let mut sectors = Vec::with_capacity(count * SECTOR_BYTES);
        for (place, piece) in record.chunks(PIECE_BYTES).enumerate() {
            let (number, is_last) = (self.end + place as u64, place + 1 == count);
            Sector { number, place: place as u16, piece, is_last }.push(&mut sectors);
        }
        let first = (self.end - self.origin) % self.capacity;
        let before_wrap = count.min((self.capacity - first) as usize);
        let (head, tail) = sectors.split_at(before_wrap * SECTOR_BYTES);
        self.file.write_all_at(head, first * SECTOR_BYTES as u64)?;
        self.file.write_all_at(tail, 0)?;
        self.file.sync_data()?;
        self.end += count as u64;
        Ok(())
    }
}

impl Remains {
    pub fn read(folder: &Path, start: u64) -> io::Result<Remains> {
        match std::fs::read(folder.join(FILE)) {
            Err(cause) if cause.kind() != ErrorKind::NotFound => Err(cause),
            contents => Ok(Remains::of(&contents.unwrap_or_default(), start)),
        }
    }

    fn of(contents: &[u8], start: u64) -> Remains {
        let slots = Vec::from_iter(contents.chunks(SECTOR_BYTES));
        let sound = slots.iter().enumerate().filter_map(|(at, it)| Some((at, Sector::read(it)?)));
        let sound = BTreeMap::from_iter(sound.map(|(at, sector)| (sector.number, (at, sector))));
        let (mut records, mut record, mut next) = (Vec::new(), Vec::new(), start);
        while let Some((_, sector)) = sound.get(&next) {
            record.extend_from_slice(sector.piece);
            next += 1;
            if sector.is_last {
                records.push((Bytes::from(std::mem::take(&mut record)), next));
            }
        }
        let last = next.checked_sub(1).and_then(|number| sound.get(&number));
        let slot = slots.get(last.map_or(0, |(at, _)| (at + 1) % slots.len()));
        let is_broken = |it: &&[u8]| Sector::read(it).is_none() && it.iter().any(|it| *it != 0);
        // A record is begun only when the one before is durable.
        let has_later = sound.values().any(|(_, it)| it.number - u64::from(it.place) > next);
        let damage = match slot.is_some_and(is_broken) {
            true => Some("a sector fails its checksum"),
            false => has_later.then_some("a sector is missing"),
        };
        Remains { records, damage }
    }
}

#[cfg(test)]
mod tests;
