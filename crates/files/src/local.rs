//! A stage of the server's own files, which stays within `--file-root`.

mod purge;

use std::fs::Metadata;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use freshet_repr::{Error, Result, bail, error};
use walkdir::WalkDir;

pub use self::purge::delete;
use super::store::{StagedFile, from_io, modified_at};

/// File systems stamp all changes within about this time alike.
const STAMP_RESOLUTION: Duration = Duration::from_millis(20);

/// `path` without its links, if that lies within `root`. Its last parts need not exist.
pub fn resolve(path: &Path, root: Option<&Path>) -> Result<PathBuf> {
    let Some(root) = root.and_then(|root| root.canonicalize().ok()) else {
        return Err(error!(INSUFFICIENT_PRIVILEGE, "the server's own files cannot be a stage")
            .with_hint("Start it with --file-root."));
    };
    let existing = path.ancestors().find(|above| above.symlink_metadata().is_ok());
    let resolved = existing.and_then(|above| {
        let rest = path.strip_prefix(above).ok()?;
        let is_plain = rest.components().all(|part| matches!(part, Component::Normal(_)));
        Some(
            above
                .canonicalize()
                .ok()
                .filter(|_| is_plain)?
                .components()
                .chain(rest.components())
                .collect::<PathBuf>(),
        )
    });
    match resolved {
        Some(resolved) if resolved.starts_with(root) => Ok(resolved),
        _ => bail!(INSUFFICIENT_PRIVILEGE, "\"{}\" is outside of --file-root", path.display()),
    }
}

/// It has the time of the last change, which nobody can set back.
pub fn version(file: &Metadata) -> String {
    let times = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()]
        .map(|it| format!("{it:x}"));
    format!("{:x}-{:x}-{}", file.ino(), file.size(), times.join("-"))
}

fn since_change(file: &Metadata) -> Duration {
    let changed = SystemTime::UNIX_EPOCH
        + Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32);
    changed.elapsed().unwrap_or_default()
}

/// Waits until any further change would give the file another version.
pub fn let_settle(file: &Metadata) {
    std::thread::sleep(STAMP_RESOLUTION.saturating_sub(since_change(file)));
}

fn is_absent(cause: &io::Error) -> bool {
    matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

pub fn unopened(cause: io::Error) -> Error {
    match is_absent(&cause) {
        true => error!(UNDEFINED_FILE, "the file is gone, or its name is not in UTF-8"),
        false => from_io(cause),
    }
}

/// The regular file at `full`, which its stage calls `path`.
pub fn find(full: &Path, path: &str, root: &Path) -> Result<Option<StagedFile>> {
    let file = match resolve(full, Some(root))?.metadata() {
        Err(cause) if is_absent(&cause) => return Ok(None),
        found => found.map_err(from_io)?,
    };
    Ok(file.is_file().then(|| StagedFile {
        path: path.to_owned(),
        size: file.len(),
        version: version(&file),
        modified_at: modified_at(
            jiff::Timestamp::new(file.mtime(), file.mtime_nsec() as i32).unwrap_or_default(),
        ),
    }))
}

/// The files beneath `folder` whose paths start with `prefix`. `folder` ends with a slash.
pub fn list(
    folder: &str,
    prefix: &str,
    root: &Path,
    each: &mut dyn FnMut(Option<StagedFile>) -> Result<()>,
) -> Result<()> {
    let start = format!("{folder}{}", prefix.rsplit_once('/').unwrap_or_default().0);
    resolve(Path::new(&start), Some(root))?;
    let wanted = format!("{folder}{prefix}");
    let entries = WalkDir::new(start).min_depth(1).follow_links(true).into_iter();
    for entry in entries.filter_entry(|it| it.path().to_string_lossy().starts_with(&wanted)) {
        each(match entry {
            Ok(entry) if entry.file_type().is_file() => {
                find(entry.path(), &entry.path().to_string_lossy()[folder.len()..], root)?
            }
            Err(cause) if !cause.io_error().is_some_and(is_absent) => bail!(IO_ERROR, "{cause}"),
            _ => None,
        })?;
    }
    Ok(())
}
