//! How much memory a process has and uses.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

/// In bytes. A figure is `None` where the system does not tell.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Memory {
    pub resident: Option<u64>,
    /// The machine's, or its control group's.
    pub available: Option<u64>,
}

static AVAILABLE: LazyLock<Option<u64>> = LazyLock::new(|| {
    let group = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    let group =
        group.iter().filter_map(|path| std::fs::read_to_string(path).ok()?.trim().parse().ok());
    group.chain(kernel_figure("/proc/meminfo", "MemTotal:")).min()
});

fn kernel_figure(path: &str, label: &str) -> Option<u64> {
    let text = std::fs::read_to_string(path).ok()?;
    let kibibytes =
        text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?;
    Some(kibibytes.parse::<u64>().ok()? << 10)
}

impl Memory {
    pub fn of_this_process() -> Memory {
        Memory { resident: kernel_figure("/proc/self/status", "VmRSS:"), available: *AVAILABLE }
    }
}
