//! Keeping dataflows within their memory: measuring them, and choosing one to suspend.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use freshet_compute::protocol::DataflowId;
use freshet_repr::{Error, ObjectId, Time, error};

use super::dataflow::Dataflow;
use super::job::Recipe;
use crate::collection::bases_of;

/// The wait before a suspended dataflow whose inputs have changed is tried again. It doubles.
const FIRST_RETRY: Duration = Duration::from_secs(1);
/// The longest wait, and that of a dataflow whose inputs have not changed.
const LAST_RETRY: Duration = Duration::from_secs(600);

/// The memory that the process may use: the machine's, or its control group's.
fn available_memory() -> Option<u64> {
    let group = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    let group =
        group.iter().filter_map(|path| std::fs::read_to_string(path).ok()?.trim().parse().ok());
    group.chain(kernel_figure("/proc/meminfo", "MemTotal:")).min()
}

fn kernel_figure(path: &str, label: &str) -> Option<u64> {
    let text = std::fs::read_to_string(path).ok()?;
    let kibibytes =
        text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?;
    Some(kibibytes.parse::<u64>().ok()? << 10)
}

pub struct Budget {
    /// For one dataflow, in bytes.
    limit: u64,
    /// For the whole process.
    process_limit: u64,
    /// Those that have worked since they were last measured.
    pub unmeasured: BTreeSet<DataflowId>,
    pub suspended: BTreeMap<ObjectId, Suspended>,
}

pub struct Suspended {
    pub recipe: Recipe,
    pub cause: Error,
    /// How often in a row it has been suspended.
    pub strikes: u32,
    pub since: Instant,
    /// The first time that it did not complete. A later commit may have removed the cause.
    time: Time,
}

impl Budget {
    pub fn new(limit: Option<u64>) -> Budget {
        let available = available_memory().unwrap_or(u64::MAX);
        let (unmeasured, suspended) = Default::default();
        Budget {
            limit: limit.unwrap_or(available / 4),
            process_limit: available / 4 * 3,
            unmeasured,
            suspended,
        }
    }

    /// A working dataflow that is over the limit, or the largest one if the process is near its own.
    pub fn find_offender(
        &self,
        dataflows: &BTreeMap<DataflowId, Dataflow>,
    ) -> Option<(DataflowId, Error)> {
        let working = self.unmeasured.iter().filter_map(|id| dataflows.get(id));
        let (bytes, id) = working.map(|it| (it.footprint().bytes, it.run)).max()?;
        // Freed memory is returned slowly, so a small dataflow is never blamed for the process.
        if bytes < self.limit.min(self.process_limit / 16) {
            return None;
        }
        // A footprint overstates updates that cancel, but cannot truly exceed the process.
        let resident = kernel_figure("/proc/self/status", "VmRSS:").unwrap_or(bytes);
        let detail = if bytes.min(resident) > self.limit {
            format!("It needs more than its budget of {} MB.", self.limit >> 20)
        } else if resident > self.process_limit {
            "The server is short of memory, and this is the largest dataflow at work.".to_owned()
        } else {
            return None;
        };
        let error =
            error!(OUT_OF_MEMORY, "out of memory: a dataflow that this query needs is suspended");
        let hint =
            "Correct its data, drop it, or raise --dataflow-memory. It is tried again later.";
        Some((id, error.with_detail(detail).with_hint(hint)))
    }

    pub fn suspend(&mut self, recipe: Recipe, cause: Error, strikes: u32, time: Time) {
        self.suspended
            .insert(recipe.id, Suspended { recipe, cause, strikes, since: Instant::now(), time });
    }

    pub fn is_idle(&self) -> bool {
        self.unmeasured.is_empty() && self.suspended.is_empty()
    }

    /// The dataflows to try again. Each waits until the views that it reads are running.
    pub fn take_due(&mut self, may_start: bool) -> Vec<Suspended> {
        let is_due = |_: &ObjectId, suspended: &mut Suspended| {
            let mut inputs = suspended.recipe.inputs.values();
            let has_changed = suspended.recipe.follows_clock()
                || bases_of(inputs.clone()).iter().any(|base| base.upper() > suspended.time + 1);
            let wait = if has_changed {
                FIRST_RETRY * (1 << suspended.strikes.min(12)) / 2
            } else {
                LAST_RETRY
            };
            may_start
                && suspended.since.elapsed() >= wait.min(LAST_RETRY)
                && inputs.all(|it| it.check_maintained().is_ok())
        };
        self.suspended.extract_if(.., is_due).map(|(_, suspended)| suspended).collect()
    }
}
