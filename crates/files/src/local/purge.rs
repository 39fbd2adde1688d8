//! Deleting a local file without losing what its producer writes, now or later.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use freshet_repr::{Result, bail, error};

use super::{since_change, version};
use crate::store::{changed, from_io};

/// Where the system does not tell of writers, a file counts as complete after so long without change.
const QUIET: Duration = Duration::from_secs(600);

/// Whether some process has the file open for writing, if the system tells. Linux refuses a lease on
/// such a file, and grants leases only to a file's owner and to root. One ends when `file` is closed.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "leases have only a C interface")]
fn has_writer(file: &File) -> Option<bool> {
    use std::os::fd::AsRawFd;

    const F_SETSIG: libc::c_int = 10;
    /// NFS, CIFS and SMB2 refuse leases for reasons of their own.
    const NETWORKED: [u32; 3] = [0x6969, 0xff53_4d42, 0xfe53_4d42];

    if NETWORKED.contains(&(rustix::fs::fstatfs(file).ok()?.f_type as u32)) {
        return None;
    }
    // SAFETY: the descriptor is open, and both commands take an integer.
    let set =
        |command, value: libc::c_int| unsafe { libc::fcntl(file.as_raw_fd(), command, value) };
    // A writer's arrival sends a signal. The usual one would end the process, and this one is ignored.
    if set(F_SETSIG, libc::SIGURG) == 0 && set(libc::F_SETLEASE, libc::F_RDLCK) == 0 {
        return Some(false);
    }
    (std::io::Error::last_os_error().kind() == ErrorKind::WouldBlock).then_some(true)
}

#[cfg(not(target_os = "linux"))]
fn has_writer(_: &File) -> Option<bool> {
    None
}

/// Leaves a file that is no longer of the `loaded` version, or that may still be written.
pub fn delete(path: &Path, loaded: &str) -> Result<()> {
    let file = match File::open(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(()),
        opened => opened.map_err(from_io)?,
    };
    let (is_written, before) = (has_writer(&file), file.metadata().map_err(from_io)?);
    match is_written {
        _ if version(&before) != loaded => return Err(changed()),
        Some(true) => bail!(OBJECT_IN_USE, "a program still has it open for writing"),
        None if since_change(&before) < QUIET => bail!(
            OBJECT_IN_USE,
            "a program may still write to it, as it has changed in the last {} minutes",
            QUIET.as_secs() / 60
        ),
        Some(false) | None => {}
    }
    // Under another name, nobody can open or replace it between the last look and the deletion.
    let aside = path.with_file_name(format!(".purged-{loaded}"));
    fs::rename(path, &aside).map_err(from_io)?;
    let is_same = has_writer(&file) != Some(true)
        && aside.metadata().is_ok_and(|now| (now.ino(), now.len()) == (before.ino(), before.len()));
    if !is_same {
        fs::hard_link(&aside, path).map_err(|cause| {
            error!(IO_ERROR, "it has changed, and is now \"{}\": {cause}", aside.display())
        })?;
    }
    fs::remove_file(&aside).map_err(from_io)?;
    if is_same { Ok(()) } else { Err(changed()) }
}
