//! The data folder: its lock and its format version.

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use freshet_repr::{Error, Result, ShardId, SqlState, bail};

/// Covers everything in `layout`, and the encodings of rows and keys.
/// Format 2 only adds to format 1, so the step between them rewrites nothing but the number.
const FORMAT_VERSION: u32 = 2;

pub const DATABASE: &str = "rocksdb";

pub fn io_error(what: impl std::fmt::Display, cause: &std::io::Error) -> Error {
    let is_full = cause.kind() == ErrorKind::StorageFull;
    Error::new(
        if is_full { SqlState::DISK_FULL } else { SqlState::IO_ERROR },
        format!("{what}: {cause}"),
    )
}

/// An open data folder. No other process can open it until this is dropped.
pub struct Folder {
    pub path: PathBuf,
    pub database: PathBuf,
    /// For files that are being written. A start empties it.
    pub incoming: PathBuf,
    pub segments: PathBuf,
    is_older: bool,
    _lock: File,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Folder> {
        let shown = path.display();
        let failed = |cause| io_error(format_args!("cannot use the data folder {shown}"), &cause);
        // It has passwords' verifiers and secrets.
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(failed)?;
        let lock = File::create(path.join("LOCK")).map_err(failed)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                bail!(
                    OBJECT_IN_USE,
                    "the data folder {shown} is locked: it is in use by another server"
                )
            }
            Err(TryLockError::Error(cause)) => return Err(failed(cause)),
        }

        let database = path.join(DATABASE);
        let mut is_older = false;
        match fs::read_to_string(path.join("FORMAT")) {
            Ok(text) => match text.trim().parse::<u32>() {
                Ok(version @ 1..=FORMAT_VERSION) => is_older = version < FORMAT_VERSION,
                Ok(version) if version > FORMAT_VERSION => bail!(
                    FEATURE_NOT_SUPPORTED,
                    "the data folder {shown} has format version {version}, which is newer than \
                     this server's {FORMAT_VERSION}; open it with a newer Freshet"
                ),
                _ => bail!(DATA_CORRUPTED, "{shown}/FORMAT holds no known format version"),
            },
            Err(cause) if cause.kind() != ErrorKind::NotFound => return Err(failed(cause)),
            Err(_) if database.exists() => {
                bail!(DATA_CORRUPTED, "the data folder {shown} has data but no FORMAT file")
            }
            Err(_) => write_version(path).map_err(failed)?,
        }
        let incoming = path.join("incoming");
        if incoming.exists() {
            fs::remove_dir_all(&incoming).map_err(failed)?;
        }
        fs::create_dir(&incoming).map_err(failed)?;
        let segments = path.join("segments");
        Ok(Folder { path: path.to_owned(), database, incoming, segments, is_older, _lock: lock })
    }

    pub fn segments_of(&self, shard: ShardId) -> PathBuf {
        self.segments.join(shard.0.to_string())
    }

    /// Call it before anything is written that an older server would misread.
    pub fn raise_version(&self) -> Result<()> {
        let raised = if self.is_older { write_version(&self.path) } else { Ok(()) };
        raised.map_err(|cause| io_error(self.path.join("FORMAT").display(), &cause))
    }
}

pub fn write_version(folder: &Path) -> std::io::Result<()> {
    let draft = folder.join("FORMAT.new");
    let mut file = File::create(&draft)?;
    writeln!(file, "{FORMAT_VERSION}")?;
    file.sync_all()?;
    fs::rename(draft, folder.join("FORMAT"))?;
    File::open(folder)?.sync_all()
}
