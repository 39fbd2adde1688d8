//! Commits. Whoever finds no commit under way writes all that are waiting, with one sync.

mod apply;
mod conflict;
mod group;
mod objects;
mod precedence;
mod record;
mod redefinition;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use freshet_catalog::{CatalogReads, Operation, builtin};
use freshet_repr::datetime::wall_time;
use freshet_repr::{Interrupt, ObjectId, Result, ShardId, Time, vital};
use freshet_storage::{Need, RowChange, Shard, TableWrite};
use freshet_table::TableRead;
use freshet_table::locks::{Offers, Owner};
use parking_lot::{Mutex, MutexGuard};

use self::group::{Group, Outcome};
pub use self::precedence::Footprint;
use crate::{Collection, Coordinator, ReplacementDataflow, Snapshot};

/// The longest that a commit waits for others to share its sync.
const MAX_GATHERING: Duration = Duration::from_micros(300);
/// How long other commits to its tables may wait while one tests rows against its conditions.
/// After that, the rows count as read.
const TESTING_TIME: Duration = Duration::from_secs(1);

/// A transaction that has written, as it asks to be committed.
pub struct Commit {
    pub snapshot: Arc<Snapshot>,
    pub owner: Owner,
    pub began: Instant,
    /// What its definitions and writes rely on.
    pub catalog_reads: Vec<Arc<CatalogReads>>,
    /// What its queries have read of the catalog, and the objects that it has locked.
    pub queried: (Vec<Arc<CatalogReads>>, Vec<ObjectId>),
    pub operations: Vec<Operation>,
    /// Its handle on each shard that it has written, created or altered, or written beneath.
    pub shards: BTreeMap<ShardId, Arc<Shard>>,
    pub reads: BTreeMap<ShardId, TableRead>,
    /// The materialized views that it has read, directly or through an index.
    pub views_read: Vec<Arc<Collection>>,
    /// For the objects that it gives other plans. Of several for one, the last counts.
    pub replacements: Vec<Arc<ReplacementDataflow>>,
    /// Each with its changes in key order. Its locks keep others from those keys.
    pub writes: Vec<TableWrite>,
    pub offers: Offers,
    /// In place of `writes`: a source's, which conflict with nothing. Each step gets a time of its own.
    pub steps: Vec<Vec<TableWrite>>,
    /// The tables of a source that have their first contents with the last step.
    pub loaded: Vec<Arc<Shard>>,
}

impl Commit {
    pub fn nothing(snapshot: Arc<Snapshot>) -> Commit {
        Commit {
            snapshot,
            owner: 0,
            began: Instant::now(),
            catalog_reads: Vec::new(),
            queried: Default::default(),
            operations: Vec::new(),
            shards: BTreeMap::new(),
            reads: BTreeMap::new(),
            views_read: Vec::new(),
            replacements: Vec::new(),
            writes: Vec::new(),
            offers: Offers::default(),
            steps: Vec::new(),
            loaded: Vec::new(),
        }
    }

    fn all_writes(&self) -> impl Iterator<Item = &TableWrite> {
        self.writes.iter().chain(self.steps.iter().flatten())
    }

    /// The ledger's notes are small, and let sinks and `TRUNCATE` give up history.
    fn need(&self) -> Need {
        let writes = self.all_writes().filter(|write| write.shard.id != builtin::LEDGER);
        writes.map(|write| RowChange::need(&write.changes)).max().unwrap_or(Need::Records)
    }
}

/// It holds at most one commit for each session, source and sink.
#[derive(Default)]
pub struct Queue {
    state: Mutex<QueueState>,
}

#[derive(Default)]
struct QueueState {
    next_ticket: u64,
    waiting: Vec<(u64, Commit)>,
    /// Those of `waiting`. Each is woken when its commit is done, or when it is to lead.
    threads: Vec<Thread>,
    /// How many of them took less time than a gathering may.
    brief: usize,
    outcomes: BTreeMap<u64, Outcome>,
    /// The first ticket of the group that is being written.
    leading: Option<u64>,
    /// The size of group that is worth waiting for, and until when.
    gathering: Option<(usize, Instant)>,
}

impl QueueState {
    fn take_ticket(&mut self) -> u64 {
        self.next_ticket += 1;
        self.next_ticket
    }

    /// Of the commits that are under way.
    fn first_ticket(&self) -> Option<u64> {
        self.leading.or(self.waiting.first().map(|(first, _)| *first))
    }

    /// Those whose transactions were `brief` tend to come back at once, and one sync for all is cheaper.
    fn gather(&mut self, brief: usize, took: Duration) {
        self.gathering =
            Some((brief + self.waiting.len(), Instant::now() + took.min(MAX_GATHERING)));
    }

    fn time_to_gather(&self) -> Option<Duration> {
        let (_, end) = self.gathering.filter(|(size, _)| self.waiting.len() < *size)?;
        end.checked_duration_since(Instant::now())
    }
}

impl Coordinator {
    /// Returns once the commit is durable and visible. A conflict is error 40001.
    pub fn commit(self: &Arc<Self>, commit: Commit, interrupt: &Interrupt) -> Result<()> {
        let start = Instant::now();
        self.check_and_commit(commit, interrupt)
            .map(|()| self.statistics.note_commit(start.elapsed()))
    }

    /// Conflicts are looked for here, where nobody waits, and the leader checks only the little that
    /// has committed since. If it keeps leaving that undecided, the tables have to stand still.
    fn check_and_commit(self: &Arc<Self>, mut commit: Commit, interrupt: &Interrupt) -> Result<()> {
        self.storage.check_room(commit.need())?;
        self.await_redefined_views(&commit, interrupt)?;
        if !commit.steps.is_empty() {
            self.locks.await_precedence(
                |id| commit.all_writes().any(|it| it.shard.id == id),
                interrupt,
            )?;
        }
        let (mut tries, mut precedence) = (0, None);
        loop {
            commit.check_published(self.now(), interrupt, interrupt)?;
            if tries >= 2 {
                let footprint = Footprint {
                    shards: commit.reads.keys().copied().collect(),
                    has_catalog: false,
                };
                drop(precedence.take());
                precedence = Some(self.take_precedence(commit.owner, &footprint, interrupt)?);
                let patience = Interrupt::default();
                patience.set_timeout(Some(TESTING_TIME));
                commit.check_published(self.now(), interrupt, &patience)?;
            }
            match self.commit_in_turn(commit) {
                Outcome::Decided(outcome) => return outcome,
                Outcome::Undecided(returned) => (commit, tries) = (*returned, tries + 1),
            }
        }
    }

    fn commit_in_turn(&self, commit: Commit) -> Outcome {
        let mut state = self.queue.state.lock();
        let ticket = state.take_ticket();
        state.brief += usize::from(commit.began.elapsed() < MAX_GATHERING);
        state.waiting.push((ticket, commit));
        state.threads.push(thread::current());
        loop {
            if let Some(outcome) = state.outcomes.remove(&ticket) {
                return outcome;
            }
            if state.leading.is_some() {
                MutexGuard::unlocked(&mut state, thread::park);
                continue;
            }
            if let Some(time) = state.time_to_gather() {
                MutexGuard::unlocked(&mut state, || thread::park_timeout(time));
                continue;
            }
            state.leading = state.waiting.first().map(|(first, _)| *first);
            let (start, brief) = (Instant::now(), std::mem::take(&mut state.brief));
            let (commits, members) =
                (std::mem::take(&mut state.waiting), std::mem::take(&mut state.threads));
            // After a panic, memory and disk may disagree, and only recovery can make them agree.
            let outcomes = MutexGuard::unlocked(&mut state, vital(|| self.lead(commits)));
            state.outcomes.extend(outcomes);
            state.leading = None;
            state.gather(brief, start.elapsed());
            let (next_leader, own) = (state.threads.first().cloned(), thread::current().id());
            MutexGuard::unlocked(&mut state, || {
                let others = members.iter().filter(|member| member.id() != own);
                next_leader.iter().chain(others).for_each(Thread::unpark);
            });
        }
    }

    fn lead(&self, commits: Vec<(u64, Commit)>) -> Vec<(u64, Outcome)> {
        let mut group = Group::new(self);
        let add = |(ticket, commit)| (ticket, group.add(commit));
        let mut outcomes: Vec<_> = commits.into_iter().map(add).collect();
        if let Err(failure) = group.write() {
            outcomes.iter_mut().for_each(|it| it.1 = Outcome::Decided(Err(failure.clone())));
        }
        outcomes
    }

    /// Waits until a commit to `table`, which has got this time, is published or has failed.
    pub fn await_commit(&self, table: ShardId, time: Time, interrupt: &Interrupt) -> Result<()> {
        let outcome = || match self.storage.failure() {
            _ if self.now() >= time => Ok(Some(())),
            Some(failure) => Err(failure.clone()),
            None => interrupt.check().map(|()| None),
        };
        // It has been dropped since, by a later commit.
        let Ok(table) = self.newest_world().1.shard(table) else { return Ok(()) };
        while table.wait_for(Interrupt::POLL, outcome)?.is_none() {}
        Ok(())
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
