//! Suspending dataflows that outgrow their memory, and trying them again. The workers of each
//! process stop a dataflow as it grows; only its size over several processes is checked here.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use freshet_compute::Workers;
use freshet_compute::protocol::{DataflowId, Footprint, MemoryLimit};
use freshet_repr::memory::{self, Claimant};
use freshet_repr::{Error, ObjectId, SqlState, Time, error};

use super::dataflow::Dataflow;
use super::job::Recipe;

/// The wait before a suspended dataflow whose inputs have changed is tried again. It doubles.
const FIRST_RETRY: Duration = Duration::from_secs(1);
/// The longest wait, and that of a dataflow whose inputs have not changed.
const LAST_RETRY: Duration = Duration::from_secs(600);
/// Of the dataflows that lacked room, this many are tried before the room is looked at again.
const RETRIES_AT_ONCE: usize = 16;
const CENSUS_PERIOD: Duration = Duration::from_secs(1);
const LARGE_BYTES: u64 = 1 << 20;

pub struct Budget {
    /// For one dataflow, in bytes. `None` is a quarter of the disks of its processes, or of their memory if that is more.
    limit: Option<u64>,
    /// Those that have worked since they were last measured.
    pub unmeasured: BTreeSet<DataflowId>,
    pub suspended: BTreeMap<ObjectId, Suspended>,
    /// When the large dataflows are next measured, if there are any. Others move their pages to disk.
    pub next_census: Option<Instant>,
    /// When one was last suspended for a full disk, which takes a moment to help.
    relieved_at: Option<Instant>,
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

pub fn out_of_memory(limit: MemoryLimit) -> Error {
    let (detail, flag) = match limit {
        MemoryLimit::Other(cause) => return cause,
        MemoryLimit::Budget(bytes) => {
            (format!("It needs more than its budget of {} MB.", bytes >> 20), "--dataflow-memory")
        }
        MemoryLimit::Process => ("Its process has no memory left for it.".to_owned(), "--memory"),
    };
    error!(OUT_OF_MEMORY, "out of memory: a dataflow that this query needs is suspended")
        .with_detail(detail)
        .with_hint(format!("Correct its data, drop it, or raise {flag}. It is tried again later."))
}

pub fn out_of_disk() -> Error {
    error!(
        DISK_FULL,
        "a dataflow that this query needs is suspended: the disk has no room for its state"
    )
    .with_hint("Free some space, drop it, or raise --memory. It is tried again later.")
}

/// Says whose dataflow has failed, unless the error comes from one beneath that.
pub fn blamed_on(recipe: &Recipe, cause: &Error) -> Error {
    let mut cause = cause.clone();
    if let (None, Some(name)) = (&cause.table, &recipe.name) {
        cause.table = Some(name.to_string());
        cause.context = Some(format!("the dataflow of \"{name}\""));
    }
    cause
}

impl Budget {
    pub fn new(limit: Option<u64>) -> Budget {
        Budget {
            limit,
            unmeasured: BTreeSet::new(),
            suspended: BTreeMap::new(),
            next_census: None,
            relieved_at: None,
        }
    }

    pub fn limit(&self, workers: &Workers) -> u64 {
        let available =
            || workers.memory().iter().map(|it| it.available.max(it.disk)).sum::<Option<u64>>();
        self.limit.unwrap_or_else(|| available().map_or(u64::MAX, |all| all / 4))
    }

    /// A working dataflow that is over the limit.
    pub fn find_offender(
        &self,
        dataflows: &BTreeMap<DataflowId, Dataflow>,
        workers: &Workers,
    ) -> Option<(DataflowId, Error)> {
        let working = self.unmeasured.iter().filter_map(|id| dataflows.get(id));
        let (bytes, id) = working.map(|it| (it.footprint().bytes, it.run)).max()?;
        let limit = self.limit(workers);
        (bytes > limit).then(|| (id, out_of_memory(MemoryLimit::Budget(limit))))
    }

    /// Returns whether it is time for one, and then has the large dataflows measured.
    pub fn take_census(&mut self, dataflows: &BTreeMap<DataflowId, Dataflow>) -> bool {
        if self.next_census.is_some_and(|at| at > Instant::now()) {
            return false;
        }
        let large = Vec::from_iter(
            dataflows.values().filter(|it| it.footprint().bytes >= LARGE_BYTES).map(|it| it.run),
        );
        self.next_census = Some(Instant::now() + CENSUS_PERIOD).filter(|_| !large.is_empty());
        self.unmeasured.extend(large);
        true
    }

    /// The largest dataflow by `size`, unless another has just had to go.
    pub fn find_disk_offender(
        &mut self,
        dataflows: &BTreeMap<DataflowId, Dataflow>,
        size: fn(Footprint) -> u64,
    ) -> Option<DataflowId> {
        self.relieved_at.is_none_or(|at| at.elapsed() > CENSUS_PERIOD).then_some(())?;
        let largest = dataflows.values().map(|it| (size(it.footprint()), it.run)).max();
        let (_, run) = largest.filter(|(bytes, _)| *bytes >= LARGE_BYTES)?;
        self.relieved_at = Some(Instant::now());
        Some(run)
    }

    pub fn suspend(&mut self, recipe: Recipe, cause: Error, strikes: u32, time: Time) {
        self.suspended
            .insert(recipe.id, Suspended { recipe, cause, strikes, since: Instant::now(), time });
    }

    pub fn is_idle(&self) -> bool {
        self.unmeasured.is_empty() && self.suspended.is_empty()
    }

    /// The dataflows to try again. Each waits until the views that it reads are running.
    pub fn take_due(&mut self) -> Vec<Suspended> {
        if self.suspended.is_empty() {
            return Vec::new();
        }
        let has_room = memory::has_room(Claimant::StartingDataflow, 0);
        let mut places = if has_room { RETRIES_AT_ONCE } else { 0 };
        let shortage = out_of_memory(MemoryLimit::Process);
        let is_due = |_: &ObjectId, suspended: &mut Suspended| {
            let mut inputs = suspended.recipe.inputs.values();
            let has_changed = !suspended.recipe.lineage().is_still_from(suspended.time + 1);
            let lacked_room = suspended.cause.detail == shortage.detail;
            let wait = if has_changed || lacked_room || suspended.cause.state == SqlState::DISK_FULL
            {
                FIRST_RETRY * (1 << suspended.strikes.min(12)) / 2
            } else {
                LAST_RETRY
            };
            let is_due = suspended.since.elapsed() >= wait.min(LAST_RETRY)
                && (!lacked_room || places > 0)
                && inputs.all(|it| it.check_maintained().is_ok());
            places -= usize::from(is_due && lacked_room);
            is_due
        };
        self.suspended.extract_if(.., is_due).map(|(_, suspended)| suspended).collect()
    }
}
