//! A copy of the data folder as it is at one moment, made while writes go on.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use freshet_repr::{Interrupt, Result, error};

use crate::Storage;
use crate::folder::{DATABASE, io_error, write_version};

/// Copied between two looks at the interrupt.
const STRIDE: u64 = 64 << 20;

impl Storage {
    /// `target` must not exist, and appears only once it is whole and durable.
    pub fn back_up(&self, target: &Path, interrupt: &Interrupt) -> Result<()> {
        let failed =
            |cause| io_error(format_args!("cannot write the backup {}", target.display()), &cause);
        let parent = target.parent().unwrap_or(target);
        if target.symlink_metadata().is_ok() {
            return Err(error!(DUPLICATE_FILE, "{} exists already", target.display()));
        }
        // A checkpoint holds up bulk writes, so it is made of links, and copied afterwards.
        let links = tempfile::tempdir_in(self.scratch_folder()).map_err(failed)?;
        let checkpoint = links.path().join(DATABASE);
        self.0.checkpoint(&checkpoint)?;

        let draft = tempfile::TempDir::with_prefix_in(".unfinished-", parent).map_err(failed)?;
        let database = draft.path().join(DATABASE);
        fs::create_dir(&database).map_err(failed)?;
        for entry in fs::read_dir(&checkpoint).map_err(failed)? {
            let name = entry.map_err(failed)?.file_name();
            let from = File::open(checkpoint.join(&name)).map_err(failed)?;
            let mut to = File::create_new(database.join(name)).map_err(failed)?;
            while io::copy(&mut (&from).take(STRIDE), &mut to).map_err(failed)? > 0 {
                interrupt.check()?;
            }
            to.sync_all().map_err(failed)?;
        }
        File::open(&database).and_then(|folder| folder.sync_all()).map_err(failed)?;
        write_version(draft.path()).map_err(failed)?;
        fs::rename(draft.path(), target).map_err(failed)?;
        let _ = draft.keep();
        File::open(parent).and_then(|folder| folder.sync_all()).map_err(failed)
    }
}
