//! From one file to pieces of work that any thread can do.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::PathBuf;
use std::sync::Arc;

use freshet_catalog::stage::{FileFormat, FileKind, Wanted};
use freshet_repr::charset::Decoder;
use freshet_repr::{Result, TimeZone};

use super::csv::Dialect;
use super::store::from_io;
use super::text::{End, Text, decompressed, first_line, unreadable};
use super::{Batch, Original};

/// How the files of one load are read.
pub struct Reading {
    pub(super) format: FileFormat,
    pub(super) wanted: Wanted,
    pub(super) zone: TimeZone,
    /// Whether each batch comes with its [`Original`].
    pub(super) keeps_originals: bool,
    scratch_folder: PathBuf,
}

pub type Work = Box<dyn FnOnce() -> (Batch, Option<Original>) + Send>;
/// Takes work, with the bytes of its input.
pub type HandOut<'a> = &'a mut dyn FnMut(usize, Work) -> Result<()>;

/// `block` starts with the line `first`. Without a dialect, each row is one line.
fn original(block: Vec<u8>, first: u64, dialect: Option<Dialect>) -> Original {
    let (mut reached, mut start) = (first, 0);
    Box::new(move |line| {
        while reached < line {
            (reached, start) = (reached + 1, start + first_line(&block[start..]).unwrap_or(0));
        }
        let rest = &block[start..];
        let length = dialect.map_or_else(|| first_line(rest), |it| it.scan(rest, End::Final, drop));
        let text = String::from_utf8_lossy(&rest[..length.unwrap_or(rest.len())]);
        text.trim_end_matches(['\r', '\n']).to_owned()
    })
}

impl Reading {
    pub fn new(
        format: FileFormat,
        wanted: Wanted,
        zone: TimeZone,
        keeps_originals: bool,
        scratch_folder: PathBuf,
    ) -> Result<Arc<Reading>> {
        let reading = Reading { format, wanted, zone, keeps_originals, scratch_folder };
        // A wrong name fails the statement, even if there is no file to read.
        reading.decoder().map(|_| Arc::new(reading))
    }

    fn decoder(&self) -> Result<Option<Decoder>> {
        self.format.encoding.as_deref().map_or(Ok(None), Decoder::named)
    }

    pub(super) fn text<'a>(&self, content: impl Read + 'a) -> Result<Text<'a>> {
        Text::open(content, self.decoder()?)
    }

    /// Parquet is read from its end, and the hash must be of what has been read.
    pub(super) fn local_copy(&self, content: impl Read) -> Result<File> {
        let mut copy = tempfile::tempfile_in(&self.scratch_folder).map_err(from_io)?;
        std::io::copy(&mut decompressed(content)?, &mut copy).map_err(unreadable)?;
        copy.rewind().map(|()| copy).map_err(from_io)
    }

    /// Passes over the rows in the first `known` bytes of text. After an error, `line` is where it arose.
    pub(super) fn divide(
        self: &Arc<Self>,
        content: impl Read,
        known: u64,
        line: &mut Option<u64>,
        hand_out: HandOut<'_>,
    ) -> Result<()> {
        if self.format.kind == FileKind::Parquet {
            return self.divide_parquet(self.local_copy(content)?, hand_out);
        }
        let mut text = self.text(content)?;
        self.divide_text(&mut text, known, hand_out).inspect_err(|_| *line = Some(text.line))
    }

    fn divide_text(
        self: &Arc<Self>,
        text: &mut Text<'_>,
        known: u64,
        hand_out: HandOut<'_>,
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
            hand_out(
                length,
                Box::new(move || {
                    let batch = match &layout {
                        Some(layout) => layout.read(&this, line, &block),
                        None => this.read_json(line, &block),
                    };
                    let dialect = layout.map(|it| it.dialect);
                    (batch, this.keeps_originals.then(|| original(block, line, dialect)))
                }),
            )?;
        }
    }
}
