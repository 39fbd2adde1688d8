//! From one file to pieces of work that any thread can do.

use std::io::{Read, Seek};
use std::path::PathBuf;
use std::sync::Arc;

use freshet_catalog::stage::{FileFormat, FileKind, Wanted};
use freshet_repr::charset::Decoder;
use freshet_repr::{Result, TimeZone};

use super::Batch;
use super::store::from_io;
use super::text::{Text, decompressed, unreadable};

/// How the files of one load are read.
pub struct Reading {
    pub(super) format: FileFormat,
    pub(super) wanted: Wanted,
    pub(super) zone: TimeZone,
    scratch_folder: PathBuf,
}

pub type Work = Box<dyn FnOnce() -> Batch + Send>;

impl Reading {
    pub fn new(
        format: FileFormat,
        wanted: Wanted,
        zone: TimeZone,
        scratch_folder: PathBuf,
    ) -> Result<Arc<Reading>> {
        let reading = Reading { format, wanted, zone, scratch_folder };
        // A wrong name fails the statement, even if there is no file to read.
        reading.decoder().map(|_| Arc::new(reading))
    }

    fn decoder(&self) -> Result<Option<Decoder>> {
        self.format.encoding.as_deref().map_or(Ok(None), Decoder::named)
    }

    pub(super) fn text<'a>(&self, content: impl Read + 'a) -> Result<Text<'a>> {
        Text::open(content, self.decoder()?)
    }

    /// Passes over the rows in the first `known` bytes of text. After an error, `line` is where it arose.
    pub(super) fn divide(
        self: &Arc<Self>,
        content: impl Read,
        known: u64,
        line: &mut Option<u64>,
        hand_out: &mut dyn FnMut(Work) -> Result<()>,
    ) -> Result<()> {
        if self.format.kind == FileKind::Parquet {
            // It is read from its end, and the hash must be of what has been read.
            let mut copy = tempfile::tempfile_in(&self.scratch_folder).map_err(from_io)?;
            std::io::copy(&mut decompressed(content)?, &mut copy).map_err(unreadable)?;
            copy.rewind().map_err(from_io)?;
            return self.divide_parquet(copy, hand_out);
        }
        let mut text = self.text(content)?;
        self.divide_text(&mut text, known, hand_out).inspect_err(|_| *line = Some(text.line))
    }

    fn divide_text(
        self: &Arc<Self>,
        text: &mut Text<'_>,
        known: u64,
        hand_out: &mut dyn FnMut(Work) -> Result<()>,
    ) -> Result<()> {
        text.skip_lines(self.format.skip)?;
        let layout = if self.format.kind == FileKind::Csv {
            self.find_layout(text)?.map(Arc::new)
        } else {
            None
        };
        text.skip_loaded(known)?;
        loop {
            let length = match &layout {
                Some(layout) => {
                    text.peek(|bytes, end| layout.dialect.whole_records(bytes, end))?.len()
                }
                None => text.peek_lines()?.len(),
            };
            if length == 0 {
                return Ok(());
            }
            let (this, layout, line, block) =
                (Arc::clone(self), layout.clone(), text.line, text.take(length));
            hand_out(Box::new(move || match layout {
                Some(layout) => layout.read(&this, line, &block),
                None => this.read_json(line, &block),
            }))?;
        }
    }
}
