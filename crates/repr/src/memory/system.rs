//! What the operating system says of the process's memory.

use std::sync::OnceLock;

static AVAILABLE: OnceLock<Option<u64>> = OnceLock::new();
static ADDRESS_SPACE: OnceLock<u64> = OnceLock::new();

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

/// For `ulimit -v`. A third of it is available, unless that has been set or the system has less.
pub fn set_address_space(bytes: u64) {
    ADDRESS_SPACE.get_or_init(|| bytes);
    AVAILABLE.get_or_init(|| Some(of_the_system().unwrap_or(u64::MAX).min(bytes / 3)));
}

/// Threads reserve far more addresses than they use, so these can run out before the memory does.
pub(super) fn free_addresses() -> Option<u64> {
    Some(ADDRESS_SPACE.get()?.saturating_sub(kernel_figure("/proc/self/status", "VmSize:")?))
}

fn of_the_system() -> Option<u64> {
    group_limits().into_iter().chain(kernel_figure("/proc/meminfo", "MemTotal:")).min()
}

/// In bytes, here and below. `None` where the system does not tell.
pub fn available() -> Option<u64> {
    *AVAILABLE.get_or_init(of_the_system)
}

pub fn resident() -> Option<u64> {
    kernel_figure("/proc/self/status", "VmRSS:")
}
