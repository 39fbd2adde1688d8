//! The figures of the whole server that `/metrics` has too. Counts run from its start.

use std::sync::atomic::{AtomicU64, Ordering};

use freshet_catalog::builtin::FRESHET_CATALOG;
use freshet_coordinator::LATENCY_BOUNDS;

use crate::declaration::{Declaration, relations};

pub fn declare(list: &mut Vec<Declaration>) {
    relations! { list, FRESHET_CATALOG, session, object;
        view 15141 health of Server
            for (statistics, (used, free)) in ([(&session.coordinator.statistics, session.coordinator.disk_use())]) {
            storage_up: bool = session.coordinator.check_health().is_ok(),
            commits: int8 = statistics.commits.iter().map(read).sum::<u64>(),
            commit_seconds: float8 = read(&statistics.commit_micros) as f64 / 1e6,
            conflicts: int8 = read(&statistics.conflicts),
            memory_bytes: int8 = freshet_repr::memory::resident(),
            disk_used_bytes: int8 = used,
            disk_free_bytes: int8 = free,
        }
        view 15142 commit_latencies of Server
            for (bucket, commits) in (session.coordinator.statistics.commits.iter().enumerate()) {
            up_to_seconds: float8 = LATENCY_BOUNDS.get(bucket).map_or(f64::INFINITY, |it| *it as f64 / 1e6),
            commits: int8 = read(commits),
        }
    }
}

fn read(counter: &AtomicU64) -> u64 {
    counter.load(Ordering::Relaxed)
}
