//! The stream's messages on disk, for a table that has not joined the stream yet.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;

use freshet_repr::{Error, Result, error};

/// Its file has no name, and so goes with it.
pub struct Spool(BufWriter<File>);

fn failed(cause: io::Error) -> Error {
    error!(IO_ERROR, "cannot keep changes for a table that is being copied: {cause}")
}

impl Spool {
    pub fn new(folder: &Path) -> Result<Spool> {
        tempfile::tempfile_in(folder).map(|file| Spool(BufWriter::new(file))).map_err(failed)
    }

    pub fn push(&mut self, message: &[u8]) -> Result<()> {
        let length = (message.len() as u32).to_le_bytes();
        self.0.write_all(&length).and_then(|()| self.0.write_all(message)).map_err(failed)
    }

    pub fn replay(self, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut file = self.0.into_inner().map_err(|error| failed(error.into_error()))?;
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
