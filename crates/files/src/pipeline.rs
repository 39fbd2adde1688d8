//! Reading and decoding files on several threads, and getting their rows in order.
//!
//! A few *lanes* take turns at the files, and cut them into work for the decoders. Each lane queues
//! a little only, so memory does not grow with the load.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};
use freshet_repr::memory::{self, Transit};
use freshet_repr::{Error, Interrupt, Result};

use super::decoding::{Reading, Work};
use super::{Batch, Original, StagedFile, Store, damaged};

const LANES: usize = 4;
const MAX_DECODERS: usize = 8;

pub struct DueFile<'a> {
    pub file: &'a StagedFile,
    /// The bytes at the start of its text whose rows have been loaded before.
    pub known: u64,
}

pub enum Piece {
    Rows(Batch, Option<Original>),
    /// With the hash of the file.
    End(String),
    /// It ends the file too. With the line, if it has one.
    Failure(Error, Option<u64>),
}

/// Gives its piece once that is ready.
type Promise = Receiver<Piece>;

/// The pieces of each file in turn.
pub struct Pieces {
    lanes: Vec<Receiver<Promise>>,
    file: usize,
    stop: Interrupt,
}

pub fn receive<T>(from: &Receiver<T>, meanwhile: &mut dyn FnMut() -> Result<()>) -> Result<T> {
    loop {
        meanwhile()?;
        match from.recv_timeout(Interrupt::POLL) {
            Err(RecvTimeoutError::Timeout) => {}
            received => {
                return received.map_err(|_| Error::internal("a reader of files has ended"));
            }
        }
    }
}

impl Pieces {
    /// `meanwhile` is called often, and may fail to end the wait.
    pub fn next(&mut self, meanwhile: &mut dyn FnMut() -> Result<()>) -> Result<Piece> {
        let piece = receive(&receive(&self.lanes[self.file % LANES], meanwhile)?, meanwhile)?;
        self.file += usize::from(!matches!(piece, Piece::Rows(..)));
        Ok(piece)
    }
}

impl Drop for Pieces {
    fn drop(&mut self) {
        self.stop.shut_down();
    }
}

struct Lane<'a> {
    store: &'a Store,
    reading: &'a Arc<Reading>,
    decoders: Sender<(Work, Sender<Piece>)>,
    out: Sender<Promise>,
    stop: Interrupt,
}

impl Lane<'_> {
    fn promise(&self) -> Result<Sender<Piece>> {
        let (keep, promise) = bounded(1);
        self.out.send(promise).map(|()| keep).map_err(|_| Error::internal("the load has ended"))
    }

    /// A decoder cannot refuse its work, so the room for its rows is claimed here.
    fn hand_out(&self, bytes: usize, work: Work) -> Result<()> {
        memory::check_room(4 * bytes)?;
        let room = Transit::of(bytes);
        let work = Box::new(move || {
            let _room = room;
            work()
        });
        self.promise().map(|keep| _ = self.decoders.send((work, keep)))
    }

    fn read(&self, DueFile { file, known }: &DueFile<'_>) -> Result<()> {
        let mut line = None;
        let read = AssertUnwindSafe(|| {
            let mut content = self.store.read(file, &self.stop)?;
            let hand_out = &mut |bytes, work| self.hand_out(bytes, work);
            self.reading.divide(&mut content, *known, &mut line, hand_out)?;
            content.finish()
        });
        // Parquet's reader panics on some damage.
        let hash = catch_unwind(read).unwrap_or_else(|_| Err(damaged()));
        self.promise().map(|keep| {
            _ = keep.send(hash.map_or_else(|cause| Piece::Failure(cause, line), Piece::End))
        })
    }
}

pub fn read_files<T>(
    store: &Store,
    files: &[DueFile<'_>],
    reading: &Arc<Reading>,
    take: impl FnOnce(&mut Pieces) -> Result<T>,
) -> Result<T> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_DECODERS);
    let thread = |name: &str| {
        std::thread::Builder::new().name(name.to_owned()).stack_size(freshet_repr::stack::FULL_SIZE)
    };
    std::thread::scope(|scope| {
        let (decoders, work) = bounded::<(Work, Sender<Piece>)>(cores);
        let mut pieces = Pieces { lanes: Vec::new(), file: 0, stop: Interrupt::default() };
        for work in vec![work; if files.is_empty() { 0 } else { cores }] {
            let decode = move || {
                work.iter().for_each(|(work, keep)| {
                    _ = catch_unwind(AssertUnwindSafe(work))
                        .map(|(rows, original)| keep.send(Piece::Rows(rows, original)).is_ok())
                })
            };
            thread("decoder").spawn_scoped(scope, decode).map_err(Error::internal)?;
        }
        for first in 0..LANES.min(files.len()) {
            let (out, promises) = bounded(cores + 1);
            let lane =
                Lane { store, reading, decoders: decoders.clone(), out, stop: pieces.stop.clone() };
            let read =
                move || files[first..].iter().step_by(LANES).try_for_each(|file| lane.read(file));
            thread("lane").spawn_scoped(scope, read).map_err(Error::internal)?;
            pieces.lanes.push(promises);
        }
        take(&mut pieces)
    })
}
