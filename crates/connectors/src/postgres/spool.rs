//! Messages or rows on disk, until a table is ready for them.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::Path;

use freshet_repr::{Error, Result, error};

/// Its file has no name, and so goes with it.
pub struct Spool {
    file: BufWriter<File>,
    length: u64,
    /// The length before the open transaction.
    whole: u64,
}

fn failed(cause: io::Error) -> Error {
    error!(IO_ERROR, "cannot keep changes for a table that is being copied: {cause}")
}

impl Spool {
    pub fn new(folder: &Path) -> Result<Spool> {
        let file = BufWriter::new(tempfile::tempfile_in(folder).map_err(failed)?);
        Ok(Spool { file, length: 0, whole: 0 })
    }

    pub fn push(&mut self, message: &[u8]) -> Result<()> {
        let length = (message.len() as u32).to_le_bytes();
        self.length += (length.len() + message.len()) as u64;
        self.file.write_all(&length).and_then(|()| self.file.write_all(message)).map_err(failed)
    }

    pub fn end_transaction(&mut self) {
        self.whole = self.length;
    }

    pub fn forget_transaction(&mut self) -> Result<()> {
        self.length = self.file.seek(SeekFrom::Start(self.whole)).map_err(failed)?;
        self.file.get_ref().set_len(self.whole).map_err(failed)
    }

    pub fn replay(self, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut file = self.file.into_inner().map_err(|error| failed(error.into_error()))?;
        file.rewind().map_err(failed)?;
        let (mut input, mut length, mut message) = (BufReader::new(file), [0; 4], Vec::new());
        while !input.fill_buf().map_err(failed)?.is_empty() {
            input.read_exact(&mut length).map_err(failed)?;
            message.resize(u32::from_le_bytes(length) as usize, 0);
            input.read_exact(&mut message).map_err(failed)?;
            each(&message)?;
        }
        Ok(())
    }
}
