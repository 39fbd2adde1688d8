//! From a file's bytes, perhaps compressed and in any encoding, to blocks of whole rows in UTF-8.

use std::io::{self, Cursor, Read, Write};

use freshet_catalog::stage::Compression;
use freshet_repr::charset::Decoder;
use freshet_repr::{Error, Result, error};

use super::store::from_io;
use super::{MAX_ROW_BYTES, oversized};

pub const BLOCK_BYTES: usize = 512 << 10;

type Input<'a> = Box<dyn Read + 'a>;

/// Returns the first bytes of `input`, and all of it.
fn peek(mut input: Input<'_>) -> Result<(Vec<u8>, Input<'_>)> {
    let mut start = Vec::new();
    input.by_ref().take(4).read_to_end(&mut start).map_err(unreadable)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(input))))
}

/// The store's own errors travel inside, so any other is about the compression.
pub fn unreadable(cause: io::Error) -> Error {
    cause.downcast().unwrap_or_else(|cause| {
        error!(BAD_COPY_FILE_FORMAT, "the file cannot be decompressed: {cause}")
    })
}

pub fn decompressed<'a>(input: impl Read + 'a) -> Result<Input<'a>> {
    let (start, input) = peek(Box::new(input))?;
    Ok(match start[..] {
        [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(input)),
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
            Box::new(zstd::Decoder::new(input).map_err(unreadable)?)
        }
        _ => input,
    })
}

/// The line breaks in `bytes`, of any style.
pub fn count_lines(bytes: &[u8]) -> u64 {
    let lone_returns =
        memchr::memchr_iter(b'\r', bytes).filter(|at| bytes.get(at + 1) != Some(&b'\n'));
    (memchr::memchr_iter(b'\n', bytes).count() + lone_returns.count()) as u64
}

/// The length of the first line with its break, if that is there.
pub fn first_line(bytes: &[u8]) -> Option<usize> {
    let end = memchr::memchr2(b'\n', b'\r', bytes)?;
    Some(end + 1 + usize::from(bytes[end..].starts_with(b"\r\n")))
}

pub fn whole_lines(bytes: &[u8]) -> usize {
    memchr::memrchr2(b'\n', b'\r', bytes).map_or(0, |end| end + 1)
}

/// Whether more follows the bytes at hand.
#[derive(Clone, Copy, PartialEq)]
pub enum End {
    Open,
    Final,
}

pub struct Text<'a> {
    input: Input<'a>,
    /// `None` for UTF-8, which is checked row by row.
    decoder: Option<Decoder>,
    buffer: Vec<u8>,
    has_ended: bool,
    /// The bytes of text that the file has given, and those of them that have been taken.
    read: u64,
    taken: u64,
    /// That of the buffer's start.
    pub line: u64,
}

impl<'a> Text<'a> {
    /// A byte-order mark counts for more than `named`.
    pub fn open(input: impl Read + 'a, named: Option<Decoder>) -> Result<Text<'a>> {
        let (start, mut input) = peek(decompressed(input)?)?;
        if start == b"PAR1" || start == b"PK\x03\x04" {
            return Err(error!(BAD_COPY_FILE_FORMAT, "the file is no text").with_hint(
                "Parquet needs TYPE = PARQUET. Archives and spreadsheets cannot be loaded.",
            ));
        }
        let (decoder, mark) = Decoder::for_byte_order_mark(&start).unwrap_or((named, 0));
        input.read_exact(&mut [0; 3][..mark]).map_err(unreadable)?;
        Ok(Text {
            input,
            decoder,
            buffer: Vec::new(),
            has_ended: false,
            read: 0,
            taken: 0,
            line: 1,
        })
    }

    fn fill(&mut self, count: usize) -> Result<()> {
        let mut raw = Vec::new();
        let target = if self.decoder.is_some() { &mut raw } else { &mut self.buffer };
        target.reserve(count + 1);
        self.has_ended =
            self.input.by_ref().take(count as u64).read_to_end(target).map_err(unreadable)? < count;
        if let Some(decoder) = &mut self.decoder
            && let Err(error) = decoder.decode(&raw, self.has_ended, &mut self.buffer)
        {
            self.line += count_lines(&self.buffer);
            return Err(error.with_hint("Set ENCODING."));
        }
        self.read = self.taken + self.buffer.len() as u64;
        if self.has_ended && self.buffer.last().is_some_and(|last| !b"\r\n".contains(last)) {
            self.buffer.push(b'\n');
        }
        Ok(())
    }

    /// The whole rows that come next, as `cut` measures them. They are empty at the end.
    pub fn peek(&mut self, cut: impl Fn(&[u8], End) -> usize) -> Result<&[u8]> {
        let mut wanted = BLOCK_BYTES;
        loop {
            if !self.has_ended && self.buffer.len() < wanted {
                self.fill(wanted - self.buffer.len())?;
            }
            let window = &self.buffer[..self.buffer.len().min(wanted)];
            let (end, is_full) = (self.end_after(window.len()), window.len() == wanted);
            // A line feed may be yet to come.
            let known = window.strip_suffix(b"\r").filter(|_| end == End::Open).unwrap_or(window);
            match cut(known, end) {
                0 if is_full && wanted > MAX_ROW_BYTES + 1 => {
                    return Err(oversized().with_hint("A quote may be left open."));
                }
                0 if end == End::Open => wanted = (2 * wanted).min(MAX_ROW_BYTES + 2),
                length => return Ok(&self.buffer[..length]),
            }
        }
    }

    pub fn peek_lines(&mut self) -> Result<&[u8]> {
        self.peek(|bytes, _| whole_lines(bytes))
    }

    /// Whether the text ends after its next `length` bytes.
    pub fn end_after(&self, length: usize) -> End {
        if self.has_ended && length == self.buffer.len() { End::Final } else { End::Open }
    }

    pub fn take(&mut self, length: usize) -> Vec<u8> {
        let rest = self.buffer.split_off(length);
        self.line += count_lines(&self.buffer);
        self.taken += length as u64;
        std::mem::replace(&mut self.buffer, rest)
    }

    pub fn length(mut self) -> Result<u64> {
        while !self.has_ended {
            self.taken += self.buffer.len() as u64;
            self.buffer.clear();
            self.fill(BLOCK_BYTES)?;
        }
        Ok(self.read)
    }

    /// Goes past the first `known` bytes, which were once all of the text and must end with a line.
    pub fn skip_loaded(&mut self, known: u64) -> Result<()> {
        while self.taken < known {
            let left = known - self.taken;
            let lines = self.peek_lines()?;
            let length = whole_lines(&lines[..left.min(lines.len() as u64) as usize]);
            // The last line may have got its break only now, or the second half of it.
            let length = match first_line(&lines[length..]) {
                Some(line) if length == 0 => {
                    if lines[..line].iter().take_while(|it| !b"\r\n".contains(it)).count() as u64
                        > left
                    {
                        return Err(error!(
                            OBJECT_NOT_IN_PREREQUISITE_STATE,
                            "the file has grown, and ended within this line when it was loaded"
                        )
                        .with_hint(
                            "Delete the rows that it gave, and load it with FORCE = true.",
                        ));
                    }
                    line
                }
                _ if length > 0 && lines[length - 1..].starts_with(b"\r\n") => length + 1,
                _ => length,
            };
            if self.take(length).is_empty() {
                break;
            }
        }
        Ok(())
    }

    pub fn skip_lines(&mut self, count: u64) -> Result<()> {
        let end = self.line.saturating_add(count);
        while self.line < end {
            let (left, mut length) = (end - self.line, 0);
            let lines = self.peek_lines()?;
            for _ in 0..left {
                let Some(line) = first_line(&lines[length..]) else { break };
                length += line;
            }
            if self.take(length).is_empty() {
                break;
            }
        }
        Ok(())
    }
}

pub enum Compressor<W: Write> {
    None(W),
    Gzip(flate2::write::GzEncoder<W>),
    Zstd(zstd::Encoder<'static, W>),
}

impl<W: Write> Compressor<W> {
    pub fn new(out: W, compression: Compression) -> Result<Compressor<W>> {
        Ok(match compression {
            Compression::None => Compressor::None(out),
            Compression::Gzip => {
                Compressor::Gzip(flate2::write::GzEncoder::new(out, Default::default()))
            }
            Compression::Zstd => Compressor::Zstd(zstd::Encoder::new(out, 0).map_err(from_io)?),
        })
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let out: &mut dyn Write = match self {
            Compressor::None(out) => out,
            Compressor::Gzip(out) => out,
            Compressor::Zstd(out) => out,
        };
        out.write_all(bytes).map_err(from_io)
    }

    pub fn finish(self) -> Result<()> {
        let out = match self {
            Compressor::None(out) => Ok(out),
            Compressor::Gzip(out) => out.finish(),
            Compressor::Zstd(out) => out.finish(),
        };
        out.and_then(|mut out| out.flush()).map_err(from_io)
    }
}
