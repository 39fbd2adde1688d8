//! Keeping a stage of the server's own files within `--file-root`.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use freshet_repr::{Result, bail, error};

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

/// Waits until any further change would give the file another version.
pub fn let_settle(file: &Metadata) {
    let changed = SystemTime::UNIX_EPOCH
        + Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32);
    std::thread::sleep(STAMP_RESOLUTION.saturating_sub(changed.elapsed().unwrap_or_default()));
}
