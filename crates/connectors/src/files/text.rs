//! From a file's bytes, perhaps compressed and in any encoding, to blocks of whole rows in UTF-8.

use std::io::{self, Cursor, Read, Write};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};
use freshet_catalog::stage::Compression;
use freshet_repr::{Error, Result, error};

use super::store::from_io;
use super::{MAX_ROW_BYTES, oversized};

const BLOCK_BYTES: usize = 512 << 10;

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

/// By a name of the WHATWG's, or of PostgreSQL's.
pub fn encoding(name: &str) -> Result<&'static Encoding> {
    let lower = name.to_ascii_lowercase().replace("utf16", "utf-16");
    let labels = [lower.replace('_', "-"), lower.replace("win", "windows-"), lower];
    let found =
        labels.iter().find_map(|label| Encoding::for_label_no_replacement(label.as_bytes()));
    found.ok_or_else(|| error!(INVALID_PARAMETER_VALUE, "invalid encoding name \"{name}\""))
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

pub struct Text<'a> {
    input: Input<'a>,
    /// `None` for UTF-8, which is checked row by row.
    decoder: Option<Decoder>,
    buffer: Vec<u8>,
    has_ended: bool,
    /// That of the buffer's start.
    pub line: u64,
}

impl<'a> Text<'a> {
    /// A byte-order mark counts for more than `named`.
    pub fn open(input: impl Read + 'a, named: Option<&'static Encoding>) -> Result<Text<'a>> {
        let (start, mut input) = peek(decompressed(input)?)?;
        if start == b"PAR1" || start == b"PK\x03\x04" {
            return Err(error!(BAD_COPY_FILE_FORMAT, "the file is no text").with_hint(
                "Parquet needs TYPE = PARQUET. Archives and spreadsheets cannot be loaded.",
            ));
        }
        let (encoding, mark) = Encoding::for_bom(&start).unwrap_or((named.unwrap_or(UTF_8), 0));
        input.read_exact(&mut [0; 3][..mark]).map_err(unreadable)?;
        let decoder = (encoding != UTF_8).then(|| encoding.new_decoder_without_bom_handling());
        Ok(Text { input, decoder, buffer: Vec::new(), has_ended: false, line: 1 })
    }

    fn fill(&mut self, count: usize) -> Result<()> {
        let mut raw = Vec::new();
        let target = if self.decoder.is_some() { &mut raw } else { &mut self.buffer };
        target.reserve(count + 1);
        self.has_ended =
            self.input.by_ref().take(count as u64).read_to_end(target).map_err(unreadable)? < count;
        if let Some(decoder) = &mut self.decoder {
            let mut text = String::with_capacity(3 * raw.len() + 16);
            let (result, _) =
                decoder.decode_to_string_without_replacement(&raw, &mut text, self.has_ended);
            self.buffer.extend_from_slice(text.as_bytes());
            if result != DecoderResult::InputEmpty {
                self.line += count_lines(&self.buffer);
                return Err(error!(
                    CHARACTER_NOT_IN_REPERTOIRE,
                    "invalid byte sequence for encoding \"{}\"",
                    decoder.encoding().name()
                )
                .with_hint("Set ENCODING."));
            }
        }
        if self.has_ended && self.buffer.last().is_some_and(|last| !b"\r\n".contains(last)) {
            self.buffer.push(b'\n');
        }
        Ok(())
    }

    /// The whole rows that come next, as `cut` measures them. They are empty at the end.
    pub fn peek(&mut self, cut: impl Fn(&[u8]) -> usize) -> Result<&[u8]> {
        let mut wanted = BLOCK_BYTES;
        loop {
            if !self.has_ended && self.buffer.len() < wanted {
                self.fill(wanted - self.buffer.len())?;
            }
            // A line feed may be yet to come.
            let known =
                self.buffer.strip_suffix(b"\r").filter(|_| !self.has_ended).unwrap_or(&self.buffer);
            match cut(known) {
                0 if self.buffer.len() > MAX_ROW_BYTES + 1 => {
                    return Err(oversized().with_hint("A quote may be left open."));
                }
                0 if !self.has_ended => wanted = (2 * wanted).min(MAX_ROW_BYTES + 2),
                0 if !self.buffer.is_empty() => {
                    return Err(error!(BAD_COPY_FILE_FORMAT, "a quote is never closed")
                        .with_hint("Set ESCAPE, or QUOTE = '' if the file has no quoting."));
                }
                length => return Ok(&self.buffer[..length]),
            }
        }
    }

    pub fn take(&mut self, length: usize) -> Vec<u8> {
        let rest = self.buffer.split_off(length);
        self.line += count_lines(&self.buffer);
        std::mem::replace(&mut self.buffer, rest)
    }

    pub fn skip_lines(&mut self, count: u64) -> Result<()> {
        let end = self.line.saturating_add(count);
        while self.line < end {
            let (left, mut length) = (end - self.line, 0);
            let lines = self.peek(whole_lines)?;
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
