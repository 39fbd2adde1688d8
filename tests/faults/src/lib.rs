//! Stands between the server and the C library, by `LD_PRELOAD`. Each call that changes or syncs a
//! file beneath `FAULT_FOLDER` is a step, and from step `FAULT_STEP` on `FAULT_KIND` strikes:
//!
//! - `kill` ends the process, in the middle of a write or before any other step;
//! - `sync` fails the next sync, and the later ones of that file only pretend, as Linux's may;
//! - `full` fails every write.
//!
//! `FAULT_NOTES` gets the inode and the durable length of each file that is synced. Before a file is
//! overwritten in place, it gets the inode, the offset and the former bytes of each sector.
//!
//! The file `FAULT_CLOCK` has the microseconds by which the wall clock is ahead.
#![cfg(target_os = "linux")]
#![expect(unsafe_code, reason = "it replaces functions of the C library")]

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{LazyLock, OnceLock};

const SECTOR_BYTES: usize = 512;

struct Plan {
    folder: PathBuf,
    step: u64,
    kind: String,
    notes: File,
}

static PLAN: LazyLock<Option<Plan>> = LazyLock::new(|| {
    let setting = |name| std::env::var(name).ok();
    Some(Plan {
        folder: setting("FAULT_FOLDER")?.into(),
        step: setting("FAULT_STEP")?.parse().ok()?,
        kind: setting("FAULT_KIND")?,
        notes: File::options().create(true).append(true).open(setting("FAULT_NOTES")?).ok()?,
    })
});
static STEPS: AtomicU64 = AtomicU64::new(0);
/// The inode of the file whose sync has failed.
static SPOILED: OnceLock<u64> = OnceLock::new();

fn link_to(descriptor: c_int) -> PathBuf {
    format!("/proc/self/fd/{descriptor}").into()
}

/// Counts a step on `path`. Returns `None` if that is none, and else the fault that is due, or "".
fn step(path: &Path) -> Option<&'static str> {
    let plan = PLAN.as_ref().filter(|plan| path.starts_with(&plan.folder))?;
    Some(if STEPS.fetch_add(1, Ordering::SeqCst) >= plan.step { &plan.kind } else { "" })
}

fn step_on(descriptor: c_int) -> Option<&'static str> {
    step(&fs::read_link(link_to(descriptor)).ok()?)
}

fn die_if(fault: Option<&str>) {
    if fault == Some("kill") {
        // SAFETY: it takes no pointer.
        unsafe { libc::raise(libc::SIGKILL) };
    }
}

fn fail(code: c_int) -> c_int {
    // SAFETY: each thread has an `errno`.
    unsafe { *libc::__errno_location() = code };
    -1
}

/// # Safety
/// As for the C library's, here and below.
#[unsafe(no_mangle)]
unsafe extern "C" fn write(descriptor: c_int, bytes: *const c_void, length: usize) -> isize {
    let fault = step_on(descriptor);
    let length = match fault {
        Some("full") => return fail(libc::ENOSPC) as isize,
        Some("kill") => length / 2,
        _ => length,
    };
    // SAFETY: the caller's buffer has that length.
    let written = unsafe { libc::syscall(libc::SYS_write, descriptor, bytes, length) };
    die_if(fault);
    written as isize
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pwrite64(
    descriptor: c_int,
    bytes: *const c_void,
    length: usize,
    offset: i64,
) -> isize {
    let fault = step_on(descriptor);
    let length = match fault {
        Some("full") => return fail(libc::ENOSPC) as isize,
        Some("kill") => length / 2 / SECTOR_BYTES * SECTOR_BYTES,
        _ => length,
    };
    fault.and_then(|_| note_former_bytes(descriptor, offset as u64, length));
    // SAFETY: the caller's buffer has that length.
    let written = unsafe { libc::syscall(libc::SYS_pwrite64, descriptor, bytes, length, offset) };
    die_if(fault);
    written as isize
}

/// The files in folders of their own are RocksDB's, or scratch.
fn note_former_bytes(descriptor: c_int, offset: u64, length: usize) -> Option<()> {
    let (plan, path) = (PLAN.as_ref()?, fs::read_link(link_to(descriptor)).ok()?);
    let file = File::open(Some(&path).filter(|it| it.parent() == Some(&plan.folder))?).ok()?;
    let (inode, mut former, mut lines) = (file.metadata().ok()?.ino(), vec![0; length], Vec::new());
    file.read_at(&mut former, offset).ok()?;
    for (sector, offset) in former.chunks(SECTOR_BYTES).zip((offset..).step_by(SECTOR_BYTES)) {
        writeln!(lines, "{inode} {offset} {}", hex::encode(sector)).ok()?;
    }
    (&plan.notes).write_all(&lines).ok()
}

#[unsafe(no_mangle)]
extern "C" fn fdatasync(descriptor: c_int) -> c_int {
    fsync(descriptor)
}

/// The notes stand in for the disk, so the folder's files need no true sync.
#[unsafe(no_mangle)]
extern "C" fn fsync(descriptor: c_int) -> c_int {
    let (fault, file) = (step_on(descriptor), fs::metadata(link_to(descriptor)));
    let (Some(plan), Some(kind), Ok(file)) = (&*PLAN, fault, file) else {
        // SAFETY: it takes no pointer.
        return unsafe { libc::syscall(libc::SYS_fsync, descriptor) } as c_int;
    };
    die_if(fault);
    if kind == "sync" && SPOILED.set(file.ino()).is_ok() {
        return fail(libc::EIO);
    }
    // As a disk would, it gives an early acknowledgement the time to get out.
    std::thread::sleep(std::time::Duration::from_micros(300));
    let line = format!("{} {}\n", file.ino(), file.len());
    if SPOILED.get() != Some(&file.ino()) && (&plan.notes).write_all(line.as_bytes()).is_err() {
        return fail(libc::EIO);
    }
    0
}

unsafe fn before_change_of(path: *const c_char) {
    // SAFETY: the caller's path is a C string.
    die_if(step(OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes()).as_ref()));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rename(from: *const c_char, to: *const c_char) -> c_int {
    // SAFETY: the arguments are passed on, here and below.
    unsafe {
        before_change_of(to);
        libc::renameat(libc::AT_FDCWD, from, libc::AT_FDCWD, to)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn link(from: *const c_char, to: *const c_char) -> c_int {
    unsafe {
        before_change_of(to);
        libc::linkat(libc::AT_FDCWD, from, libc::AT_FDCWD, to, 0)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn unlink(path: *const c_char) -> c_int {
    unsafe {
        before_change_of(path);
        libc::unlinkat(libc::AT_FDCWD, path, 0)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: libc::clockid_t, time: *mut libc::timespec) -> c_int {
    // SAFETY: the caller gives room for a time.
    let result = unsafe { libc::syscall(libc::SYS_clock_gettime, clock, time) } as c_int;
    // The allocator asks for other clocks, so those must allocate nothing.
    if (result, clock) == (0, libc::CLOCK_REALTIME)
        && let Some(path) = std::env::var_os("FAULT_CLOCK")
        && let Some(ahead) = fs::read_to_string(path).ok().and_then(|it| it.parse::<i64>().ok())
    {
        // SAFETY: the call has filled it.
        let time = unsafe { &mut *time };
        let nanoseconds = time.tv_nsec + ahead % 1_000_000 * 1000;
        time.tv_sec += ahead / 1_000_000 + nanoseconds / 1_000_000_000;
        time.tv_nsec = nanoseconds % 1_000_000_000;
    }
    result
}
