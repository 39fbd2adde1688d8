//! How far a load has come.

use std::sync::atomic::Ordering;

use freshet_repr::{Error, Result};

use crate::pipeline::DueFile;
use crate::store::Store;

pub trait LoadObserver {
    fn notice(&mut self, notice: Error);

    /// Called often, also while the load waits for a file. An error ends the load.
    fn progress(&mut self, progress: &LoadProgress) -> Result<()>;
}

/// Each pair is what is done, and all.
#[derive(Clone, Default)]
pub struct LoadProgress {
    pub table: String,
    pub file: String,
    pub files: (u64, u64),
    pub bytes: (u64, u64),
    pub rows: u64,
    pub errors: u64,
}

pub struct Progress<'a> {
    observer: &'a mut dyn LoadObserver,
    store: &'a Store,
    state: LoadProgress,
    /// The rows and errors of the files that have ended.
    earlier: (u64, u64),
}

impl<'a> Progress<'a> {
    pub fn new(
        observer: &'a mut dyn LoadObserver,
        table: &str,
        store: &'a Store,
        files: &[DueFile<'_>],
    ) -> Progress<'a> {
        store.bytes_read.store(0, Ordering::Relaxed);
        let state = LoadProgress {
            table: table.to_owned(),
            files: (0, files.len() as u64),
            bytes: (0, files.iter().map(|due| due.file.size).sum()),
            ..LoadProgress::default()
        };
        Progress { observer, store, state, earlier: (0, 0) }
    }

    pub fn begin_file(&mut self, path: &str) {
        path.clone_into(&mut self.state.file);
    }

    /// Those of the present file.
    pub fn set_counts(&mut self, rows: u64, errors: u64) {
        (self.state.rows, self.state.errors) = (self.earlier.0 + rows, self.earlier.1 + errors);
    }

    pub fn end_file(&mut self, rows: u64, errors: u64) {
        self.set_counts(rows, errors);
        (self.earlier, self.state.files.0) =
            ((self.state.rows, self.state.errors), self.state.files.0 + 1);
    }

    /// Fails if the load is to stop.
    pub fn tell(&mut self) -> Result<()> {
        self.state.bytes.0 = self.store.bytes_read.load(Ordering::Relaxed);
        self.observer.progress(&self.state)
    }
}
