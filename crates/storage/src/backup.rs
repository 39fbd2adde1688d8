//! A copy of the data folder as it is at one moment, made while writes go on.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use freshet_repr::{Interrupt, Result, error};

use crate::Storage;
use crate::folder::{DATABASE, io_error, write_version};

/// Copied between two looks at the interrupt.
const STRIDE: u64 = 64 << 20;
/// An empty file that a backup has until a server has started from it.
const MARKER: &str = "BACKUP";

fn mark(folder: &Path) -> io::Result<()> {
    File::create(folder.join(MARKER))?.sync_all()?;
    File::open(folder)?.sync_all()
}

/// Whether the folder is a backup. Ask before it is opened.
pub fn is_backup(folder: &Path) -> Result<bool> {
    let has = |name| folder.join(DATABASE).join(name).exists();
    // Those of format 1 have no marker. But RocksDB leaves its `IDENTITY` out of a checkpoint, and
    // writes one whenever it opens a database.
    let is_checkpoint = has("CURRENT") && !has("IDENTITY");
    let marked = if is_checkpoint { mark(folder) } else { Ok(()) };
    let failed = |cause| io_error(format_args!("cannot use {}", folder.display()), &cause);
    marked.map(|()| folder.join(MARKER).exists()).map_err(failed)
}

/// Makes it a data folder like any other.
pub fn unmark_backup(folder: &Path) -> Result<()> {
    let removed =
        fs::remove_file(folder.join(MARKER)).and_then(|()| File::open(folder)?.sync_all());
    removed.map_err(|cause| io_error(format_args!("cannot use {}", folder.display()), &cause))
}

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
        // As private as the data folder.
        fs::set_permissions(&draft, fs::Permissions::from_mode(0o700)).map_err(failed)?;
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
        mark(draft.path()).map_err(failed)?;
        write_version(draft.path()).map_err(failed)?;
        fs::rename(draft.path(), target).map_err(failed)?;
        let _ = draft.keep();
        File::open(parent).and_then(|folder| folder.sync_all()).map_err(failed)
    }
}
