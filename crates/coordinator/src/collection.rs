//! A table or materialized view at run time: its shard, and how far that can be read.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use freshet_catalog::Item;
use freshet_plan::physical::PinnedPlan;
use freshet_repr::{CollectionId, Error, Interrupt, Result, Time};
use freshet_storage::{Descriptor, Shard, ShardKind};
use parking_lot::Mutex;

use crate::version::{Succession, row_layout, type_oids};

pub struct Collection {
    pub shard: Arc<Shard>,
    /// The tables that it depends on, through any number of views. A table depends on itself.
    pub bases: Vec<Arc<Shard>>,
    /// Whether it can change as time passes, with no commit.
    pub follows_clock: bool,
    /// Set when the table gets its next version.
    pub(crate) succession: OnceLock<Succession>,
    /// When the cluster was last told that it has readers.
    pub(crate) hurried_at: AtomicU64,
    status: Mutex<Status>,
}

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
        _ => ShardKind::View,
    };
    let types = type_oids(&item.stored_columns());
    let retain_history = item.durable().map_or(0, |durable| durable.retain_history);
    let layout = match item {
        Item::Table(table) => table.layout.as_ref().map(|layout| row_layout(layout, &layout.slots)),
        _ => None,
    };
    Descriptor { kind, types, retain_history, layout }
}

impl Collection {
    pub fn table(shard: Arc<Shard>) -> Arc<Collection> {
        let (bases, status) = (vec![Arc::clone(&shard)], Mutex::new(Status::Running));
        Arc::new(Collection {
            shard,
            bases,
            follows_clock: false,
            succession: OnceLock::new(),
            hurried_at: AtomicU64::new(0),
            status,
        })
    }

    pub(crate) fn view(
        shard: Arc<Shard>,
        plan: &PinnedPlan,
        inputs: &BTreeMap<CollectionId, Arc<Collection>>,
    ) -> Arc<Collection> {
        Arc::new(Collection {
            shard,
            bases: bases_of(inputs.values()),
            follows_clock: follows_clock(plan, inputs.values()),
            succession: OnceLock::new(),
            hurried_at: AtomicU64::new(0),
            status: Mutex::new(Status::Starting),
        })
    }

    pub(crate) fn set_status(&self, status: Status) {
        let mut current = self.status.lock();
        if !matches!(*current, Status::Dropped) {
            *current = status;
        }
        drop(current);
        self.shard.announce();
    }

    pub fn is_dropped(&self) -> bool {
        let mut newest = self;
        while let Some(next) = newest.succession.get() {
            newest = &next.collection;
        }
        matches!(*newest.status.lock(), Status::Dropped)
    }

    /// Fails if the view is not being maintained.
    pub fn check_maintained(&self) -> Result<()> {
        match &*self.status.lock() {
            Status::Stopped(error) => Err(error.clone()),
            _ => Ok(()),
        }
    }

    /// The first time that cannot be read yet, given that all commits up to `now` are published.
    /// A view that no commit has touched since its `upper` is current without being advanced.
    fn readable_upper(&self, now: Time) -> Time {
        if !self.shard.is_view() {
            return now + 1;
        }
        let upper = self.shard.upper();
        let is_built = upper > self.shard.since();
        if is_built && !self.follows_clock && self.bases.iter().all(|base| base.upper() <= upper) {
            upper.max(now + 1)
        } else {
            upper
        }
    }

    /// All updates before this time are known. That lags behind what can be read while a view is
    /// starting, since it may yet correct what is stored.
    pub fn complete_upper(&self, now: Time) -> Time {
        let is_starting = matches!(*self.status.lock(), Status::Starting);
        (now + 1).min(if is_starting { self.shard.upper() } else { self.readable_upper(now) })
    }

    /// Waits until `time`, which is published, can be read. False if it never will be, because the
    /// view was dropped.
    pub fn wait_until_readable(&self, time: Time, interrupt: &Interrupt) -> Result<bool> {
        let ready = || match self.readable_upper(time) > time {
            true => Ok(Some(true)),
            false => self.check_maintained().map(|()| self.is_dropped().then_some(false)),
        };
        loop {
            if let Some(is_readable) = self.shard.wait_for(Interrupt::POLL, ready)? {
                return Ok(is_readable);
            }
            interrupt.check()?;
        }
    }
}

pub fn bases_of<'a>(inputs: impl IntoIterator<Item = &'a Arc<Collection>>) -> Vec<Arc<Shard>> {
    let bases = inputs.into_iter().flat_map(|input| &input.bases);
    let distinct: BTreeMap<_, _> = bases.map(|base| (base.id, Arc::clone(base))).collect();
    distinct.into_values().collect()
}

pub fn follows_clock<'a>(
    plan: &PinnedPlan,
    inputs: impl IntoIterator<Item = &'a Arc<Collection>>,
) -> bool {
    inputs.into_iter().any(|input| input.follows_clock) || plan.reads_clock()
}
