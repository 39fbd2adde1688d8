//! A file's metadata, which is in Thrift's compact protocol.
//!
//! Dremio has written a list of its own as field 15 of `ColumnMetaData`, where the format has since
//! put a number. Thrift skips a field of the wrong type, but the library misreads it. So it is cut
//! out first, with the optional statistics that may follow it.
//!
//! The library also follows a schema by recursion, so its depth is checked here.

use std::fs::File;
use std::ops::Range;

use freshet_repr::{Error, Result, bail, error};
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{FooterTail, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};

use super::invalid;

/// The numbers of `row_groups`, `columns`, `meta_data` and the field in question.
const CONTESTED: [i64; 4] = [4, 1, 3, 15];
/// Those of `schema` and `num_children`.
const CHILDREN: [i64; 2] = [2, 5];
const MAX_DEPTH: usize = 32;
/// A list takes two levels.
const MAX_SCHEMA_DEPTH: usize = 200;

const STOP: u8 = 0;
const TRUE: u8 = 1;
const FALSE: u8 = 2;
const BYTE: u8 = 3;
const I16: u8 = 4;
const I32: u8 = 5;
const I64: u8 = 6;
const DOUBLE: u8 = 7;
const BINARY: u8 = 8;
const LIST: u8 = 9;
const STRUCT: u8 = 12;

struct Walk<'a> {
    bytes: &'a [u8],
    at: usize,
    /// The numbers of the fields that it is within.
    path: Vec<i64>,
    cuts: Vec<Range<usize>>,
    /// Of each element of the schema.
    children: Vec<u64>,
}

impl Walk<'_> {
    fn advance(&mut self, count: u64) -> Option<()> {
        self.at += usize::try_from(count).ok().filter(|it| *it <= self.bytes.len() - self.at)?;
        Some(())
    }

    fn byte(&mut self) -> Option<u8> {
        self.advance(1).map(|()| self.bytes[self.at - 1])
    }

    fn varint(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    fn value(&mut self, ty: u8, depth: usize) -> Option<()> {
        match ty {
            _ if depth > MAX_DEPTH => None,
            TRUE | FALSE | BYTE => self.advance(1),
            I16 | I32 | I64 => {
                let zigzag = self.varint()?;
                if self.path == CHILDREN {
                    *self.children.last_mut()? = zigzag >> 1;
                }
                Some(())
            }
            DOUBLE => self.advance(8),
            BINARY => self.varint().and_then(|length| self.advance(length)),
            LIST => {
                let header = self.byte()?;
                let length = if header >> 4 == 15 { self.varint()? } else { (header >> 4).into() };
                (0..length).try_for_each(|_| self.value(header & 15, depth + 1))
            }
            STRUCT => self.fields(depth + 1),
            _ => None,
        }
    }

    fn fields(&mut self, depth: usize) -> Option<()> {
        let (mut number, mut cut) = (0, None);
        self.children.extend((self.path == CHILDREN[..1]).then_some(0));
        loop {
            let (start, header) = (self.at, self.byte()?);
            let ty = header & 15;
            number = match header >> 4 {
                _ if ty == STOP => {
                    self.cuts.extend(cut.map(|from| from..start));
                    return Some(());
                }
                0 => i64::from(self.varint()? as u16 >> 1),
                step => number + i64::from(step),
            };
            self.path.push(number);
            if self.path == CONTESTED && ty != I32 {
                cut.get_or_insert(start);
            }
            // A Boolean field is all in its header.
            if !matches!(ty, TRUE | FALSE) {
                self.value(ty, depth)?;
            }
            self.path.pop();
        }
    }
}

/// The elements come depth first.
fn is_too_deep(children: &[u64]) -> bool {
    let mut missing = Vec::<u64>::new();
    children.iter().any(|count| {
        while missing.pop_if(|it| *it == 0).is_some() {}
        missing.last_mut().into_iter().for_each(|it| *it -= 1);
        missing.push(*count);
        missing.len() > MAX_SCHEMA_DEPTH
    })
}

pub fn read_metadata(file: &File) -> Result<ParquetMetaData> {
    let damaged = || error!(BAD_COPY_FILE_FORMAT, "the file is damaged, or is no Parquet file");
    let end = file.len().checked_sub(FOOTER_SIZE as u64).ok_or_else(damaged)?;
    let tail = file.get_bytes(end, FOOTER_SIZE).map_err(invalid)?;
    let tail = FooterTail::try_from(&tail[..]).map_err(|_| damaged())?;
    if tail.is_encrypted_footer() {
        return Err(Error::unsupported("an encrypted Parquet file"));
    }
    let start = end.checked_sub(tail.metadata_length() as u64).ok_or_else(damaged)?;
    let bytes = file.get_bytes(start, tail.metadata_length()).map_err(invalid)?;

    let (path, cuts, children) = Default::default();
    let mut walk = Walk { bytes: &bytes, at: 0, path, cuts, children };
    walk.fields(0).ok_or_else(damaged)?;
    if is_too_deep(&walk.children) {
        bail!(PROGRAM_LIMIT_EXCEEDED, "the schema is nested deeper than {MAX_SCHEMA_DEPTH} levels");
    }
    let (mut kept, mut from) = (Vec::new(), 0);
    for cut in walk.cuts {
        kept.extend_from_slice(&bytes[from..cut.start]);
        from = cut.end;
    }
    kept.extend_from_slice(&bytes[from..]);
    ParquetMetaDataReader::decode_metadata(&kept).map_err(invalid)
}
