//! The messages of all shapes, in nameless files. Those that were used least recently go first.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use freshet_repr::{Error, Result, error};
use parking_lot::Mutex;

pub const CAPACITY: usize = 4 << 30;
const SEGMENT_BYTES: u64 = 16 << 20;
/// How long a segment outlasts its last use.
const LIFETIME: Duration = Duration::from_secs(600);

pub struct Spool {
    folder: PathBuf,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    segments: BTreeMap<u64, Segment>,
    /// The segment that is being filled. It may not exist yet.
    newest: u64,
}

struct Segment {
    file: Arc<File>,
    length: u64,
    used_at: Instant,
}

#[derive(Clone, Copy)]
pub struct Piece {
    segment: u64,
    start: u64,
    pub length: usize,
    pub messages: u32,
}

/// Which segments existed at some moment.
pub struct Kept {
    segments: Vec<u64>,
    newest: u64,
}

impl Kept {
    pub fn lacks(&self, piece: Piece) -> bool {
        piece.segment < self.newest && self.segments.binary_search(&piece.segment).is_err()
    }
}

fn failed(cause: std::io::Error) -> Error {
    error!(IO_ERROR, "the messages of a shape cannot be stored or read: {cause}")
}

impl Spool {
    pub fn new(folder: &Path) -> Spool {
        Spool { folder: folder.to_owned(), state: Mutex::default() }
    }

    /// Each message is a line.
    pub fn write(&self, bytes: &[u8], messages: u32) -> Result<Piece> {
        let mut state = self.state.lock();
        if state.segments.get(&state.newest).is_none_or(|it| it.length >= SEGMENT_BYTES) {
            while state.segments.values().map(|it| it.length).sum::<u64>() > CAPACITY as u64 {
                let stalest = state.segments.iter().min_by_key(|(_, it)| it.used_at);
                stalest.map(|(number, _)| *number).inspect(|it| drop(state.segments.remove(it)));
            }
            let file = Arc::new(tempfile::tempfile_in(&self.folder).map_err(failed)?);
            state.newest += 1;
            let number = state.newest;
            state.segments.insert(number, Segment { file, length: 0, used_at: Instant::now() });
        }
        let number = state.newest;
        let segment =
            state.segments.get_mut(&number).ok_or_else(|| Error::internal("no segment"))?;
        let piece = Piece { segment: number, start: segment.length, length: bytes.len(), messages };
        segment.length += bytes.len() as u64;
        segment.used_at = Instant::now();
        let file = Arc::clone(&segment.file);
        drop(state);
        file.write_all_at(bytes, piece.start).map(|()| piece).map_err(failed)
    }

    pub fn has(&self, piece: Piece) -> bool {
        self.state.lock().segments.contains_key(&piece.segment)
    }

    /// Appends the piece to `out`. False if it has gone.
    pub fn read(&self, piece: Piece, out: &mut Vec<u8>) -> Result<bool> {
        let file = self.state.lock().segments.get_mut(&piece.segment).map(|segment| {
            segment.used_at = Instant::now();
            Arc::clone(&segment.file)
        });
        let Some(file) = file else { return Ok(false) };
        let start = out.len();
        out.resize(start + piece.length, 0);
        file.read_exact_at(&mut out[start..], piece.start).map(|()| true).map_err(failed)
    }

    pub fn expire(&self) -> Kept {
        let mut state = self.state.lock();
        state.segments.retain(|_, segment| segment.used_at.elapsed() < LIFETIME);
        Kept { segments: state.segments.keys().copied().collect(), newest: state.newest }
    }
}
