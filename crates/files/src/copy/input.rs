//! The bytes of a `COPY`, without the borders of the chunks that they arrive in.

use bytes::Bytes;
use freshet_repr::{Charset, Result, bail};

/// The bytes that one line, or one field of the binary format, may have.
const MAX_PIECE: usize = 256 << 20;

pub type Chunks<'a> = &'a mut dyn FnMut() -> Result<Option<Bytes>>;

pub struct Input<'a> {
    /// Absent after the last chunk.
    chunks: Option<Chunks<'a>>,
    /// `None` is UTF-8.
    charset: Option<&'a Charset>,
    buffer: Vec<u8>,
    /// Where the bytes that have not been taken begin.
    start: usize,
}

impl<'a> Input<'a> {
    pub fn new(chunks: Chunks<'a>, charset: Option<&'a Charset>) -> Input<'a> {
        Input { chunks: Some(chunks), charset, buffer: Vec::new(), start: 0 }
    }

    /// What has arrived and has not been taken.
    pub fn available(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    /// Waits until `count` bytes are available. Returns false if the input ends first.
    pub fn fill(&mut self, count: usize) -> Result<bool> {
        while self.available().len() < count {
            if count > MAX_PIECE {
                bail!(PROGRAM_LIMIT_EXCEEDED, "a COPY row exceeds {} MiB", MAX_PIECE >> 20);
            }
            let Some(chunk) = self.next_chunk()? else { return Ok(false) };
            self.buffer.drain(..std::mem::take(&mut self.start));
            self.buffer.extend_from_slice(&chunk);
        }
        Ok(true)
    }

    pub fn peek(&mut self, offset: usize) -> Result<Option<u8>> {
        Ok(self.fill(offset + 1)?.then(|| self.available()[offset]))
    }

    /// Takes bytes that are available.
    pub fn take(&mut self, count: usize) -> &[u8] {
        self.start += count;
        &self.buffer[self.start - count..self.start]
    }

    /// Waits for `count` bytes and takes them.
    pub fn read(&mut self, count: usize) -> Result<Option<&[u8]>> {
        Ok(self.fill(count)?.then(|| self.take(count)))
    }

    pub fn read_array<const N: usize>(&mut self) -> Result<Option<[u8; N]>> {
        Ok(self.read(N)?.and_then(|bytes| bytes.try_into().ok()))
    }

    /// Discards all that follows the first `keep` available bytes.
    pub fn end_after(&mut self, keep: usize) -> Result<()> {
        self.buffer.truncate(self.start + keep);
        while self.next_chunk()?.is_some() {}
        Ok(())
    }

    fn next_chunk(&mut self) -> Result<Option<Bytes>> {
        let Some(chunks) = &mut self.chunks else { return Ok(None) };
        let Some(chunk) = chunks()? else {
            self.chunks = None;
            return Ok(None);
        };
        Ok(Some(match self.charset {
            Some(charset) => charset.decode(&chunk)?.into(),
            None => chunk,
        }))
    }
}
