//! Sorting and writing the rows of a load on other cores, while the statement makes the next ones.

use std::sync::Arc;
use std::thread::JoinHandle;

use freshet_repr::{Error, Result};
use freshet_storage::{RowChange, Stage};

use crate::unfiled::{UnfiledKeys, sort};

pub struct Staging {
    /// No read finds these yet.
    pub keys: UnfiledKeys,
    /// It gives the rows back, since memory counts for the thread that has taken it.
    thread: Option<JoinHandle<(Result<()>, Vec<RowChange>)>>,
}

impl Staging {
    pub fn start(
        stage: Arc<Stage>,
        mut rows: Vec<RowChange>,
        keys: UnfiledKeys,
    ) -> Result<Staging> {
        let write = move || {
            sort(&mut rows);
            (stage.write(&rows, 1), rows)
        };
        let thread = std::thread::Builder::new().name("stager".to_owned()).spawn(write);
        Ok(Staging { keys, thread: Some(thread.map_err(Error::internal)?) })
    }

    pub fn finish(&mut self) -> Result<()> {
        let Some(thread) = self.thread.take() else { return Ok(()) };
        thread.join().map_err(|_| Error::internal("writing a stage has panicked"))?.0
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // The statement has failed already.
        let _ = self.finish();
    }
}
