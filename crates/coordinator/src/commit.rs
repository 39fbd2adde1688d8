//! Commits. Whoever finds no commit under way writes all that are waiting, with one sync.

mod conflict;
mod group;
mod objects;
mod redefinition;
mod selection;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use freshet_catalog::{CatalogReads, Operation};
use freshet_repr::{Interrupt, Result, ShardId};
use freshet_storage::{Shard, TableWrite};
use parking_lot::{Condvar, Mutex, MutexGuard};

pub use self::conflict::TableRead;
use self::group::Group;
pub use self::selection::Selections;
use crate::clock::wall_time;
use crate::{Collection, Coordinator, Snapshot, Understudy};

/// The longest that a commit waits for others to share its sync.
const MAX_GATHERING: Duration = Duration::from_micros(300);

/// A transaction that has written, as it asks to be committed.
pub struct Commit {
    pub snapshot: Arc<Snapshot>,
    pub catalog_reads: Vec<Arc<CatalogReads>>,
    pub operations: Vec<Operation>,
    /// Includes those of the tables that the operations create.
    pub shards: BTreeMap<ShardId, Arc<Shard>>,
    pub reads: BTreeMap<ShardId, TableRead>,
    /// The materialized views that it has read, directly or through an index.
    pub views_read: Vec<Arc<Collection>>,
    /// For the objects that it gives other plans. Of several for one, the last counts.
    pub understudies: Vec<Arc<Understudy>>,
    /// Each with its changes in key order. Writing a key counts as reading it.
    pub writes: Vec<TableWrite>,
    /// A source's writes, which conflict with nothing. Each step gets a time of its own.
    pub steps: Vec<Vec<TableWrite>>,
    /// The tables of a source that have their first contents with the last step.
    pub loaded: Vec<Arc<Shard>>,
}

impl Commit {
    pub fn nothing(snapshot: Arc<Snapshot>) -> Commit {
        let (
            catalog_reads,
            operations,
            shards,
            reads,
            views_read,
            understudies,
            writes,
            steps,
            loaded,
        ) = Default::default();
        Commit {
            snapshot,
            catalog_reads,
            operations,
            shards,
            reads,
            views_read,
            understudies,
            writes,
            steps,
            loaded,
        }
    }
}

/// It holds at most one commit for each session, source and sink.
#[derive(Default)]
pub struct Queue {
    state: Mutex<QueueState>,
    /// For those who wait for priority, or for its end.
    changed: Condvar,
}

#[derive(Default)]
struct QueueState {
    next_ticket: u64,
    waiting: Vec<(u64, Commit)>,
    /// Those of `waiting`. Each is woken when its commit is done, or when it is to lead.
    threads: Vec<Thread>,
    outcomes: BTreeMap<u64, Result<()>>,
    has_leader: bool,
    has_priority_holder: bool,
    /// The size of group that is worth waiting for, and until when.
    gathering: Option<(usize, Instant)>,
}

impl QueueState {
    /// Those who have just committed tend to come back at once, and one sync for all is cheaper.
    fn gather(&mut self, committed: usize, took: Duration) {
        self.gathering =
            Some((committed + self.waiting.len(), Instant::now() + took.min(MAX_GATHERING)));
    }

    fn time_to_gather(&self) -> Option<Duration> {
        let (_, end) = self.gathering.filter(|(size, _)| self.waiting.len() < *size)?;
        end.checked_duration_since(Instant::now())
    }
}

/// Keeps every other transaction from committing while it lives.
pub struct Priority(Arc<Coordinator>);

impl Queue {
    fn wait_for_turn(&self, interrupt: &Interrupt) -> Result<MutexGuard<'_, QueueState>> {
        let mut state = self.state.lock();
        while state.has_priority_holder {
            interrupt.check()?;
            self.changed.wait_for(&mut state, Interrupt::POLL);
        }
        Ok(state)
    }
}

/// After a panic in `write`, memory and disk may disagree, and only recovery can make them agree.
fn or_abort<T>(write: impl FnOnce() -> T) -> T {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(write)).unwrap_or_else(|_| {
        tracing::error!("a commit panicked; stopping");
        std::process::abort()
    })
}

impl Coordinator {
    /// Returns once the commit is durable and visible. A conflict is error 40001.
    pub fn commit(
        self: &Arc<Self>,
        commit: Commit,
        priority: Option<&Priority>,
        interrupt: &Interrupt,
    ) -> Result<()> {
        let (start, outcome) = (Instant::now(), self.commit_in_turn(commit, priority, interrupt));
        self.tally.note(&outcome, start.elapsed());
        outcome
    }

    fn commit_in_turn(
        self: &Arc<Self>,
        mut commit: Commit,
        priority: Option<&Priority>,
        interrupt: &Interrupt,
    ) -> Result<()> {
        let redefined = commit.redefined_views();
        if !redefined.is_empty() {
            return self.commit_redefinitions(commit, &redefined, priority, interrupt);
        }
        // Most of a long transaction's conflicts are looked for here, where nobody waits for it.
        commit.check_published(self.now(), interrupt)?;
        let mut state = match priority {
            Some(_) => self.queue.state.lock(),
            None => self.queue.wait_for_turn(interrupt)?,
        };
        let ticket = state.next_ticket;
        state.next_ticket += 1;
        state.waiting.push((ticket, commit));
        state.threads.push(thread::current());
        loop {
            if let Some(outcome) = state.outcomes.remove(&ticket) {
                return outcome;
            }
            if state.has_leader {
                MutexGuard::unlocked(&mut state, thread::park);
                continue;
            }
            if let Some(time) = state.time_to_gather() {
                MutexGuard::unlocked(&mut state, || thread::park_timeout(time));
                continue;
            }
            state.has_leader = true;
            let start = Instant::now();
            let (commits, members) =
                (std::mem::take(&mut state.waiting), std::mem::take(&mut state.threads));
            let outcomes = MutexGuard::unlocked(&mut state, || self.lead(commits));
            state.outcomes.extend(outcomes);
            state.has_leader = false;
            state.gather(members.len(), start.elapsed());
            if state.has_priority_holder {
                self.queue.changed.notify_all();
            }
            let (next_leader, own) = (state.threads.first().cloned(), thread::current().id());
            MutexGuard::unlocked(&mut state, || {
                let others = members.iter().filter(|member| member.id() != own);
                next_leader.iter().chain(others).for_each(Thread::unpark);
            });
        }
    }

    fn lead(&self, commits: Vec<(u64, Commit)>) -> Vec<(u64, Result<()>)> {
        or_abort(|| {
            let mut group = Group::new(self);
            let add = |(ticket, commit)| (ticket, group.add(commit));
            let outcomes: Vec<_> = commits.into_iter().map(add).collect();
            let written = group.write();
            let settle =
                |(ticket, outcome): (u64, Result<()>)| (ticket, outcome.and(written.clone()));
            outcomes.into_iter().map(settle).collect()
        })
    }

    /// Waits for the commits that are under way, and holds back all later ones.
    pub fn take_priority(self: &Arc<Self>, interrupt: &Interrupt) -> Result<Priority> {
        let mut state = self.queue.wait_for_turn(interrupt)?;
        state.has_priority_holder = true;
        while state.has_leader || !state.waiting.is_empty() {
            self.queue.changed.wait(&mut state);
        }
        Ok(Priority(Arc::clone(self)))
    }

    /// Moves the published time up to the present, unless it is within `tolerance` of it already.
    pub fn tick(&self, tolerance: Duration) -> Result<()> {
        let is_behind = || self.now() + tolerance.as_micros() as u64 <= wall_time();
        if !is_behind() {
            return Ok(());
        }
        let group = Group::new(self);
        if is_behind() { group.tick() } else { Ok(()) }
    }
}

impl Drop for Priority {
    fn drop(&mut self) {
        self.0.queue.state.lock().has_priority_holder = false;
        self.0.queue.changed.notify_all();
    }
}
