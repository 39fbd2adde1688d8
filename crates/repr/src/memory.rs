//! How much memory the process has and uses. Work that is large asks before it grows, so that it
//! fails alone where the process would be killed.

use std::sync::OnceLock;
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::{Result, error};

/// Less than this is never refused, so small statements work on a server that is short.
pub const SMALL: usize = 1 << 20;
const STALE: Duration = Duration::from_millis(2);
/// How long memory that has been granted may take to show as resident.
const SETTLING: Duration = Duration::from_millis(500);

static AVAILABLE: OnceLock<Option<u64>> = OnceLock::new();
static GAUGE: Mutex<Gauge> = Mutex::new(Gauge { reading: None, grants: Vec::new() });

struct Gauge {
    reading: Option<(Instant, u64)>,
    /// The last one of each thread.
    grants: Vec<(ThreadId, Instant, u64)>,
}

fn kernel_figure(path: &str, label: &str) -> Option<u64> {
    let text = std::fs::read_to_string(path).ok()?;
    let kibibytes =
        text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?;
    Some(kibibytes.parse::<u64>().ok()? << 10)
}

/// The limits of the process's control group and of those above it.
fn group_limits() -> Vec<u64> {
    let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limits =
        groups.lines().filter_map(|line| match line.split_once(':')?.1.split_once(':')? {
            ("", path) => Some(("", path, "memory.max")),
            ("memory", path) => Some(("/memory", path, "memory.limit_in_bytes")),
            _ => None,
        });
    let read = |(root, path, file)| {
        std::path::Path::new(path).ancestors().filter_map(move |group| {
            let text =
                std::fs::read_to_string(format!("/sys/fs/cgroup{root}{}/{file}", group.display()));
            text.ok()?.trim().parse().ok()
        })
    };
    limits.flat_map(read).collect()
}

/// Takes the place of what the system says. Call it first.
pub fn set_available(bytes: u64) {
    AVAILABLE.get_or_init(|| Some(bytes));
}

/// In bytes, here and below. `None` where the system does not tell.
pub fn available() -> Option<u64> {
    *AVAILABLE.get_or_init(|| {
        group_limits().into_iter().chain(kernel_figure("/proc/meminfo", "MemTotal:")).min()
    })
}

pub fn resident() -> Option<u64> {
    kernel_figure("/proc/self/status", "VmRSS:")
}

/// Fails unless the thread can take this much more and leave a fifth of the memory free.
#[inline]
pub fn check_room(bytes: usize) -> Result<()> {
    if bytes < SMALL { Ok(()) } else { grant(bytes as u64) }
}

#[cold]
fn grant(bytes: u64) -> Result<()> {
    let (mut gauge, now, thread) = (GAUGE.lock(), Instant::now(), std::thread::current().id());
    gauge.reading.take_if(|(at, _)| now - *at > STALE);
    let (_, used) = *gauge.reading.get_or_insert_with(|| (now, resident().unwrap_or(0)));
    gauge.grants.retain(|(holder, at, _)| *holder != thread && now - *at < SETTLING);
    let wanted = gauge.grants.iter().fold(bytes, |sum, it| sum.saturating_add(it.2));
    if available().is_some_and(|all| used.saturating_add(wanted) > all / 5 * 4) {
        return Err(
            error!(OUT_OF_MEMORY, "out of memory").with_detail("The server is short of memory.")
        );
    }
    gauge.grants.push((thread, now, bytes));
    Ok(())
}

/// For what holds `held` bytes and grows little by little. Its array may double at any time.
#[inline]
pub fn check_growth(held: usize) -> Result<()> {
    check_room(held / 2)
}
