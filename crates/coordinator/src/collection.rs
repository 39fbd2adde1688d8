//! A table or materialized view at run time: its shard, and how far that can be read.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use freshet_catalog::Item;
use freshet_plan::physical::PinnedPlan;
use freshet_repr::datetime::wall_time;
use freshet_repr::{CollectionId, Error, Interrupt, Result, ShardId, Time};
use freshet_storage::{Descriptor, Segments, Shard, ShardKind};
use parking_lot::{Mutex, MutexGuard};

use crate::analyzer::Sampling;
use crate::cluster::{HURRY, Mailbox, Message};
use crate::lineage::{Ancestry, Lineage, Parents};
use crate::switch::Switches;
use crate::version::{Succession, row_layout, type_oids};
use crate::view_errors::KeptCulprit;

pub type Inputs = BTreeMap<CollectionId, Arc<Collection>>;

pub struct Collection {
    pub shard: Arc<Shard>,
    /// Set when the table gets its next version.
    pub(crate) succession: OnceLock<Succession>,
    pub(crate) sampling: Sampling,
    pub segments: Segments,
    pub(crate) culprit: Mutex<Option<KeptCulprit>>,
    life: Arc<Life>,
}

/// What all versions of a view share.
struct Life {
    ancestry: Ancestry,
    status: Mutex<Status>,
    /// Of the plan that maintains it. Locked while a dataflow acts on being that plan's.
    revision: Mutex<u64>,
    switches: Mutex<Switches>,
    /// The cluster that maintains it, and when that was last told that it has readers.
    home: Mutex<Option<Mailbox>>,
    hurried_at: AtomicU64,
    /// Whether its dataflow has been among the members of a sieve.
    is_sifted: AtomicBool,
    /// The clusters that read it, each with the number of dataflows that do.
    followers: Mutex<Vec<(Mailbox, usize)>>,
}

/// While it lives, a cluster hears of a view's progress.
pub(crate) struct Following(Arc<Collection>, Mailbox);

#[derive(Clone)]
pub enum Status {
    /// The dataflow has not yet compared what it computes with what is stored.
    Starting,
    Running,
    /// No dataflow maintains it, for this reason.
    Stopped(Error),
    Dropped,
}

/// What storage needs to know of an object that has a shard.
pub fn descriptor(item: &Item) -> Descriptor {
    let kind = match item {
        Item::Table(table) => ShardKind::Table { key: table.key_columns() },
        Item::UniqueKey(unique) => ShardKind::Table { key: (0..unique.entry_key).collect() },
        Item::ForeignKey(key) => ShardKind::Table { key: (0..key.entry_arity).collect() },
        Item::Ledger(_) => return freshet_table::ledger::descriptor(),
        _ => ShardKind::View,
    };
    let types = type_oids(&item.stored_columns());
    let retain_history = item.durable().map_or(0, |durable| durable.retain_history);
    let layout = item.layout().map(|layout| row_layout(layout, &layout.slots));
    Descriptor { kind, types, retain_history, layout }
}

fn parents(shard: &Shard, plan: &PinnedPlan, inputs: &Inputs) -> Parents {
    let inputs = inputs.values().cloned().collect();
    Parents { inputs, reads_clock: plan.reads_clock(), pinned_at: shard.redefined_at() }
}

impl Collection {
    fn new(
        shard: Arc<Shard>,
        ancestry: Ancestry,
        status: Status,
        revision: u64,
    ) -> Arc<Collection> {
        let (status, revision) = (Mutex::new(status), Mutex::new(revision));
        let (switches, home, hurried_at, is_sifted, followers) = Default::default();
        let life = Arc::new(Life {
            ancestry,
            status,
            revision,
            switches,
            home,
            hurried_at,
            is_sifted,
            followers,
        });
        Collection::of(shard, life)
    }

    fn of(shard: Arc<Shard>, life: Arc<Life>) -> Arc<Collection> {
        Arc::new(Collection {
            segments: Segments::of(&shard),
            shard,
            succession: OnceLock::new(),
            sampling: Sampling::default(),
            culprit: Mutex::default(),
            life,
        })
    }

    pub fn table(shard: Arc<Shard>) -> Arc<Collection> {
        let ancestry = Ancestry::of_table(&shard);
        Collection::new(shard, ancestry, Status::Running, 0)
    }

    pub(crate) fn view(
        shard: Arc<Shard>,
        (plan, revision): (&PinnedPlan, u64),
        inputs: &Inputs,
    ) -> Arc<Collection> {
        let ancestry = Ancestry::of_view(parents(&shard, plan, inputs));
        Collection::new(shard, ancestry, Status::Starting, revision)
    }

    /// The same view under another handle on its shard.
    pub(crate) fn version(&self, shard: Arc<Shard>) -> Arc<Collection> {
        Collection::of(shard, Arc::clone(&self.life))
    }

    /// From now on, the dataflows of earlier revisions have no say over it.
    pub(crate) fn redefine(&self, (plan, revision): (&PinnedPlan, u64), inputs: &Inputs) {
        *self.life.revision.lock() = revision;
        self.life.ancestry.redefine(parents(&self.shard, plan, inputs));
        self.set_status(Status::Starting);
    }

    /// Does `act` only if the view still has this revision of its plan.
    pub(crate) fn under<T>(&self, revision: u64, act: impl FnOnce() -> T) -> Option<T> {
        let present = self.life.revision.lock();
        (*present == revision).then(act)
    }

    pub(crate) fn switches(&self) -> MutexGuard<'_, Switches> {
        self.life.switches.lock()
    }

    /// What its present plan reads.
    pub(crate) fn inputs(&self) -> Vec<Arc<Collection>> {
        self.life.ancestry.inputs()
    }

    /// As it is now, whatever the snapshot.
    pub fn lineage(&self) -> Arc<Lineage> {
        self.life.ancestry.lineage()
    }

    pub(crate) fn set_status(&self, status: Status) {
        let mut current = self.life.status.lock();
        if !matches!(*current, Status::Dropped) {
            *current = status;
        }
        drop(current);
        self.shard.announce();
        self.tell_followers();
    }

    pub(crate) fn set_home(&self, mailbox: &Mailbox) {
        *self.life.home.lock() = Some(mailbox.clone());
        self.life.hurried_at.store(0, Ordering::Relaxed);
    }

    /// Says that somebody reads it, so that its dataflow lets no commits gather.
    pub fn hurry(&self) {
        let (now, last) = (wall_time(), self.life.hurried_at.load(Ordering::Relaxed));
        if self.shard.is_view() && now.abs_diff(last) > HURRY.as_micros() as u64 / 2 {
            self.life.hurried_at.store(now, Ordering::Relaxed);
            self.tell_home(Message::Hurry(self.shard.id));
        }
    }

    /// Has it complete the present, if it rests while commits do not concern it.
    pub fn catch_up(&self) {
        if self.life.is_sifted.load(Ordering::Relaxed) {
            self.tell_home(Message::CatchUp(self.shard.id));
        }
    }

    pub(crate) fn set_sifted(&self) {
        self.life.is_sifted.store(true, Ordering::Relaxed);
    }

    pub(crate) fn tell_home(&self, message: Message) {
        let home = self.life.home.lock().clone();
        if let Some(home) = home {
            home.send(message);
        }
    }

    pub(crate) fn follow(self: &Arc<Self>, mailbox: &Mailbox) -> Following {
        let mut followers = self.life.followers.lock();
        match followers.iter_mut().find(|(known, _)| known == mailbox) {
            Some((_, count)) => *count += 1,
            None => followers.push((mailbox.clone(), 1)),
        }
        Following(Arc::clone(self), mailbox.clone())
    }

    pub(crate) fn tell_followers(&self) {
        self.life.followers.lock().iter().for_each(|(mailbox, _)| mailbox.tell_of(self.shard.id));
    }

    pub(crate) fn is_built(&self) -> bool {
        self.shard.upper() > self.shard.since()
    }

    pub fn is_dropped(&self) -> bool {
        let mut newest = self;
        while let Some(next) = newest.succession.get() {
            newest = &next.collection;
        }
        matches!(*newest.life.status.lock(), Status::Dropped)
    }

    /// Fails if the view is not being maintained.
    pub fn check_maintained(&self) -> Result<()> {
        match &*self.life.status.lock() {
            Status::Stopped(error) => Err(error.clone()),
            Status::Starting | Status::Running | Status::Dropped => Ok(()),
        }
    }

    /// The first time that cannot be read yet, given that all commits up to `now` are published.
    /// A view that no commit has touched since its `upper` is current without being advanced.
    fn readable_upper(&self, now: Time) -> Time {
        if !self.shard.is_view() {
            return now + 1;
        }
        let upper = self.shard.upper();
        if upper <= now && upper > self.shard.since() && self.lineage().is_still_from(upper) {
            now + 1
        } else {
            upper
        }
    }

    /// As `readable_upper`, for a view that is behind: up to the first change beneath it that it lacks.
    pub fn quiet_upper(&self, now: Time) -> Time {
        self.quiet_upper_given(now, &mut BTreeMap::new())
    }

    fn quiet_upper_given(&self, now: Time, known: &mut BTreeMap<ShardId, Time>) -> Time {
        let upper = self.readable_upper(now);
        let lineage = self.lineage();
        if upper > now || !self.is_built() || lineage.follows_clock || lineage.redefined_at >= upper
        {
            return upper;
        } else if let Some(known) = known.get(&self.shard.id) {
            return *known;
        }
        let mut quiet = now + 1;
        for input in self.inputs() {
            quiet = quiet.min(input.quiet_upper_given(now, known));
            let first =
                input.shard.changes(upper).first_time_before(quiet.min(input.shard.upper()));
            let first =
                first.and_then(|first| input.shard.check_retained(upper - 1).map(|()| first));
            quiet = first.map_or(upper, |first| first.unwrap_or(quiet));
        }
        *known.entry(self.shard.id).or_insert(quiet.max(upper))
    }

    pub(crate) fn is_readable(&self, time: Time) -> bool {
        self.readable_upper(time) > time
    }

    /// All updates before this time are known. That lags behind what can be read while a view is
    /// starting, since it may yet correct what is stored.
    pub fn complete_upper(&self, now: Time) -> Time {
        let is_starting = matches!(*self.life.status.lock(), Status::Starting);
        (now + 1).min(if is_starting { self.shard.upper() } else { self.readable_upper(now) })
    }

    /// Waits until `time`, which is published, can be read. False if it never will be, because the
    /// view was dropped.
    pub fn wait_until_readable(&self, time: Time, interrupt: &Interrupt) -> Result<bool> {
        self.await_time(time, None, interrupt)
    }

    /// Also false once the deadline has passed.
    pub(crate) fn await_time(
        &self,
        time: Time,
        deadline: Option<Instant>,
        interrupt: &Interrupt,
    ) -> Result<bool> {
        let ready = || match self.is_readable(time) {
            true => Ok(Some(true)),
            false => self.check_maintained().map(|()| self.is_dropped().then_some(false)),
        };
        loop {
            self.hurry();
            if self.life.is_sifted.load(Ordering::Relaxed) && !self.is_readable(time) {
                self.catch_up();
            }
            if let Some(is_readable) = self.shard.wait_for(Interrupt::POLL, ready)? {
                return Ok(is_readable);
            }
            // It may be busy for good with a later change, and have none up to this time.
            if self.quiet_upper(time) > time {
                return Ok(true);
            }
            interrupt.check_waiting()?;
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Ok(false);
            }
        }
    }
}

impl Drop for Following {
    fn drop(&mut self) {
        self.0.life.followers.lock().retain_mut(|(mailbox, count)| {
            *count -= usize::from(*mailbox == self.1);
            *count > 0
        });
    }
}
