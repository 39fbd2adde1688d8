//! A durable collection, and the part of it that lives in memory.

mod recent;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use freshet_repr::{Diff, Result, ShardId, Time, error};
use parking_lot::{Condvar, Mutex, RwLock};
use smallvec::SmallVec;

use self::recent::Recent;
use crate::answers::Edition;
use crate::backlog::Volume;
use crate::derived::Usage;
use crate::engine::{Engine, Storage};
use crate::heap::HeapId;
use crate::hold::{History, Hold};
use crate::layout;
use crate::segment::Drafts;
use crate::stage::StageState;
use crate::union::{Link, Member, MemberId};
use crate::unsaved::UnsavedRows;
use crate::version::{KeyForm, RowLayout};
use crate::view::SavePace;

/// Beyond all other ids and stamps.
const FIRST_STAND_IN: u64 = 1 << 62;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ShardKind {
    /// Written by commits; one row for each value of the key columns.
    Table { key: Vec<usize> },
    /// Written by a dataflow; any number of copies of a row.
    View,
}

#[derive(Clone, Debug)]
pub struct Descriptor {
    pub kind: ShardKind,
    /// The OIDs of the column types.
    pub types: Vec<u32>,
    /// The history to keep although no reader holds it, in microseconds. Not stored.
    pub retain_history: u64,
    /// `None` if stored rows begin with just these columns.
    pub layout: Option<RowLayout>,
}

impl Descriptor {
    /// The kind, then the key columns behind their number, then the types, then any layout.
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut values = match &self.kind {
            ShardKind::Table { key } => {
                [0, key.len()].iter().chain(key).map(|value| *value as u64).collect()
            }
            ShardKind::View => vec![1, 0],
        };
        values.extend(self.types.iter().map(|oid| u64::from(*oid)));
        if let Some(layout) = &self.layout {
            values.extend([0, layout.generation]);
            values.extend(layout.columns.iter().map(|(place, _)| *place as u64));
        }
        layout::numbers(&values)
    }
}

/// A shard, under one version of its schema.
pub struct Shard {
    pub(crate) descriptor: Descriptor,
    pub(crate) key_form: Option<KeyForm>,
    /// Earlier rows may break this version's constraints, or lack its columns.
    pub(crate) valid_from: AtomicU64,
    /// The handle that compaction uses, unless this is it.
    pub(crate) first: Option<Arc<Shard>>,
    pub(crate) data: Arc<ShardData>,
}

impl std::ops::Deref for Shard {
    type Target = ShardData;

    fn deref(&self) -> &ShardData {
        &self.data
    }
}

/// What all versions share.
pub struct ShardData {
    pub id: ShardId,
    pub usage: Usage,
    /// Whether stored rows may differ from those of a version.
    pub(crate) has_versions: AtomicBool,
    /// False while no error of a view is stored, which saves each read a seek.
    pub(crate) may_have_errors: AtomicBool,
    pub(crate) engine: Arc<Engine>,
    pub(crate) state: RwLock<State>,
    /// Empty for a view.
    pub(crate) unsaved_rows: Mutex<UnsavedRows>,
    pub(crate) history: Mutex<History>,
    pub(crate) drafts: Mutex<Drafts>,
    /// Changes only under the lock of `history`.
    pub(crate) since: AtomicU64,
    /// Keeps compaction and a fresh start apart. It counts the rows that compaction has deleted.
    pub(crate) compacting: Mutex<u64>,
    /// The number of a view's present writer, locked while that writes. Former ones write nothing.
    pub(crate) writer: Mutex<u64>,
    pub(crate) redefined_at: AtomicU64,
    /// Whether the stored catalog refers to it. If not, its data goes with its last reference.
    pub(crate) referenced: AtomicBool,
    /// Empty unless it is a union.
    pub(crate) members: RwLock<BTreeMap<MemberId, Member>>,
    pub(crate) links: Mutex<Vec<Link>>,
    announcements: Mutex<u64>,
    announced: Condvar,
    watchers: Mutex<Vec<std::sync::Weak<dyn Fn() + Send + Sync>>>,
}

#[derive(Default)]
pub struct State {
    /// For a view, all earlier times are complete. For a table, one past its last change.
    pub upper: Time,
    pub rows: Diff,
    pub stages: imbl::OrdMap<Time, StageState>,
    /// By the time of the truncation that started each.
    pub heaps: BTreeMap<Time, HeapId>,
    /// All that has gone into the log since the server started.
    pub logged: Volume,
    pub recent: Recent,
    pub edition: Edition,
    /// The log has nothing at or after this time, but for a view's incomplete times.
    pub log_end: Time,
    /// A view's `upper` on disk.
    pub saved_upper: Time,
    /// A view's updates from `saved_upper` on, by stored key.
    pub unsaved: BTreeMap<Vec<u8>, SmallVec<[(Time, Diff); 2]>>,
    pub pace: SavePace,
    /// Whether a view's writer has put updates on disk before their time was complete.
    pub has_spilled: bool,
    /// Keeps the history of a view's inputs from which the unsaved updates can be made again.
    pub input_holds: Vec<Hold>,
    /// Whether a crash must not leave it ahead of the views that it is made from.
    pub trails_inputs: bool,
}

impl Storage {
    /// An empty shard that starts at `time`. It is temporary until a commit creates it.
    pub fn new_shard(&self, id: ShardId, descriptor: Descriptor, time: Time) -> Arc<Shard> {
        let data = ShardData {
            id,
            usage: Usage::default(),
            has_versions: AtomicBool::new(descriptor.layout.is_some()),
            may_have_errors: AtomicBool::new(false),
            engine: Arc::clone(&self.0),
            state: RwLock::default(),
            unsaved_rows: Mutex::default(),
            history: Mutex::default(),
            drafts: Mutex::default(),
            since: AtomicU64::new(0),
            compacting: Mutex::default(),
            writer: Mutex::default(),
            redefined_at: AtomicU64::new(0),
            referenced: AtomicBool::new(false),
            members: RwLock::default(),
            links: Mutex::default(),
            announcements: Mutex::new(0),
            announced: Condvar::new(),
            watchers: Mutex::default(),
        };
        let shard = Shard {
            key_form: KeyForm::of(&descriptor),
            descriptor,
            valid_from: AtomicU64::new(0),
            first: None,
            data: Arc::new(data),
        };
        shard.start_at(time);
        Arc::new(shard)
    }
}

impl Shard {
    /// An empty temporary shard for the same rows.
    pub fn stand_in(&self, time: Time) -> Arc<Shard> {
        let id = ShardId(FIRST_STAND_IN + self.engine.next_sequence());
        let descriptor = Descriptor { retain_history: 0, ..self.descriptor.clone() };
        self.storage().new_shard(id, descriptor, time)
    }

    /// In microseconds.
    pub fn retained_history(&self) -> Time {
        self.descriptor.retain_history
    }

    pub(crate) fn start_at(&self, time: Time) {
        let mut state = self.state.write();
        self.set_since(time);
        (state.upper, state.saved_upper, state.log_end, state.rows) = (time, time, 0, 0);
        state.recent = Recent::new(time);
        state.unsaved.clear();
        state.edition = Edition::default();
        state.has_spilled = false;
    }

    pub(crate) fn set_since(&self, time: Time) {
        let _history = self.history.lock();
        self.since.store(time, Ordering::SeqCst);
    }

    /// If this succeeds, what was read at `time` before was still there.
    #[inline]
    pub fn check_retained(&self, time: Time) -> Result<()> {
        if time >= self.since() {
            return Ok(());
        }
        Err(error!(SNAPSHOT_TOO_OLD, "snapshot too old: the history at time {time} is gone")
            .with_hint("The reader fell further behind than --history-limit or subscribe_max_lag allows, or the view was built anew."))
    }

    pub fn arity(&self) -> usize {
        self.descriptor.types.len()
    }

    pub fn is_view(&self) -> bool {
        self.descriptor.kind == ShardKind::View
    }

    /// The earliest time that can be read.
    pub fn since(&self) -> Time {
        self.since.load(Ordering::SeqCst)
    }

    /// For a view, the first time that is not complete. For a table, one past its last change.
    pub fn upper(&self) -> Time {
        self.state.read().upper
    }

    /// The time at which a view got its present plan, or 0 if that is its first.
    pub fn redefined_at(&self) -> Time {
        self.redefined_at.load(Ordering::Acquire)
    }

    /// The number of rows just before `upper`.
    pub fn row_count(&self) -> u64 {
        self.state.read().rows.max(0) as u64
    }

    /// Whether a table is known to have no committed row at `time`.
    pub fn is_empty_at(&self, time: Time) -> bool {
        let state = self.state.read();
        state.rows == 0 && state.upper <= time.saturating_add(1)
    }

    /// Wakes those who wait for news of this shard.
    pub fn announce(&self) {
        *self.announcements.lock() += 1;
        self.announced.notify_all();
        self.watchers.lock().retain(|watcher| watcher.upgrade().inspect(|wake| wake()).is_some());
    }

    /// For one who waits for several shards. It is called at each announcement, for as long as it lives.
    pub fn watch(&self, watcher: &Arc<dyn Fn() + Send + Sync>) {
        let mut watchers = self.watchers.lock();
        watchers.retain(|known| known.upgrade().is_some_and(|known| !Arc::ptr_eq(&known, watcher)));
        watchers.push(Arc::downgrade(watcher));
    }

    /// Calls `ready` now and after each announcement, until it has an answer or `timeout` is over.
    pub fn wait_for<T>(
        &self,
        timeout: Duration,
        mut ready: impl FnMut() -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let deadline = std::time::Instant::now() + timeout;
        loop {
            let seen = *self.announcements.lock();
            if let Some(answer) = ready()? {
                return Ok(Some(answer));
            }
            let mut count = self.announcements.lock();
            if *count == seen && self.announced.wait_until(&mut count, deadline).timed_out() {
                return Ok(None);
            }
        }
    }

    pub(crate) fn mark_dirty(self: &Arc<Self>) {
        let first = self.first.as_ref().unwrap_or(self);
        self.engine.dirty.lock().entry(self.id).or_insert_with(|| Arc::downgrade(first));
    }
}

impl Drop for ShardData {
    fn drop(&mut self) {
        if !self.referenced.load(Ordering::Acquire) {
            self.engine.garbage.lock().push(self.id);
        }
    }
}
