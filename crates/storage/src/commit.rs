//! A group of commits as one atomic, durable write: to the journal if it only changes a few rows,
//! and else to RocksDB.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use freshet_repr::{Diff, ObjectId, Result, Row, ShardId, Time, Update};

use crate::answers::{Edition, MAX_CHANGES};
use crate::backlog::Volume;
use crate::engine::{Family, Storage, Writer};
use crate::heap::HeapId;
use crate::ingest::Put;
use crate::layout::{self, Log};
use crate::recovery::Counters;
use crate::scan::ReadAt;
use crate::shard::{Descriptor, Shard};
use crate::space::Need;
use crate::stage::{Stage, StageState, StageSummary};
use crate::union::MemberChange;
use crate::unsaved::{Entry, Record};

/// The most that a group puts into the journal. More would be written twice to little purpose.
const RECORD_BYTES: usize = 128 << 10;

/// What becomes of the row under one key of a table. `old` and `new` differ, and are written as
/// [`Shard::prepare`] leaves them.
#[derive(Clone, Debug)]
pub struct RowChange {
    pub key: Vec<u8>,
    pub old: Option<Row>,
    pub new: Option<Row>,
}

impl RowChange {
    /// The insertions, updates and deletions.
    pub(crate) fn count(changes: &[RowChange]) -> [u64; 3] {
        let mut counts = [0; 3];
        for RowChange { old, new, .. } in changes {
            counts[usize::from(old.is_some()) + usize::from(new.is_none())] += 1;
        }
        counts
    }

    pub fn need(changes: &[RowChange]) -> Need {
        match changes {
            [] => Need::Records,
            _ if changes.iter().all(|change| change.new.is_none()) => Need::Deletion,
            _ => Need::Growth,
        }
    }
}

/// All that one transaction writes to one table, in the order in which it applies.
pub struct TableWrite {
    pub shard: Arc<Shard>,
    /// Set if it truncates the table.
    pub new_heap: Option<HeapId>,
    pub stages: Vec<Arc<Stage>>,
    /// At most one for each key.
    pub changes: Vec<RowChange>,
}

/// A [`TableWrite`] as plain data.
pub struct ShardChanges {
    pub new_heap: Option<HeapId>,
    pub stages: Vec<StageSummary>,
    pub changes: Vec<RowChange>,
}

impl TableWrite {
    /// Its stages go to `open`, which must be kept until the batch is committed.
    pub fn into_changes(self, open: &mut Vec<Arc<Stage>>) -> ShardChanges {
        let stages = self.stages.iter().map(|stage| stage.summary).collect();
        open.extend(self.stages);
        ShardChanges { new_heap: self.new_heap, stages, changes: self.changes }
    }
}

/// Shows `put` the key and value of each change's version.
pub fn versions(heap: HeapId, stamp: Time, changes: &[RowChange], put: Put<'_>) -> Result<()> {
    let (mut key, mut value) = (Vec::new(), Vec::new());
    changes.iter().try_for_each(|change| {
        layout::set_version_key(&mut key, heap, &change.key, stamp);
        value.clear();
        value.push(if change.new.is_some() { layout::ROW_TAG } else { layout::DELETED });
        value.extend_from_slice(change.new.as_ref().map_or(&[], Row::bytes));
        put(&key, &value)
    })
}

pub fn put_versions(writer: &mut Writer<'_>, heap: HeapId, stamp: Time, changes: &[RowChange]) {
    let put = &mut |key: &[u8], value: &[u8]| {
        writer.put(Family::Rows, key, value);
        Ok(())
    };
    versions(heap, stamp, changes, put).expect("a batch takes every entry");
}

pub fn log_of(changes: Vec<RowChange>, time: Time) -> Vec<Update> {
    let mut updates = Vec::with_capacity(changes.len());
    for RowChange { old, new, .. } in changes {
        let update = |row, diff| Update { time, is_error: false, row, diff };
        updates.extend(old.map(|row| update(row, -1)));
        updates.extend(new.map(|row| update(row, 1)));
    }
    updates
}

/// Only one may exist at a time, and it takes its commits in the order of their times.
pub struct Batch<'a> {
    storage: &'a Storage,
    pub(crate) writer: Writer<'a>,
    /// It goes to the journal if it stays small and `writer` empty, and else to RocksDB in order.
    record: Record,
    created: Vec<Arc<Shard>>,
    dropped: BTreeMap<ShardId, Arc<Shard>>,
    written: BTreeMap<ShardId, Written>,
}

/// What the batch does to one table.
pub(crate) struct Written {
    shard: Arc<Shard>,
    first_time: Time,
    last_time: Time,
    /// Those in the record.
    versions: Vec<Entry>,
    pub rows: Diff,
    /// The one that the next change goes to.
    heap: HeapId,
    truncations: Vec<(Time, HeapId)>,
    stages: Vec<(Time, StageSummary)>,
    /// The last time at which it does more than `updates`, and how much that is in all.
    bulk: Option<(Time, Volume)>,
    pub updates: Vec<Update>,
    /// The changed keys, each with the place of its last update. `None` if they are too many.
    keys: Option<Vec<(Vec<u8>, usize)>>,
    /// Whether the shard's newest updates have `updates` already.
    is_previewed: bool,
}

impl Storage {
    pub fn batch(&self) -> Batch<'_> {
        let (record, created, dropped, written) = Default::default();
        Batch { storage: self, writer: self.0.writer(), record, created, dropped, written }
    }
}

impl Batch<'_> {
    /// Stores a catalog entry, or removes it.
    pub fn set_catalog_entry(&mut self, id: ObjectId, entry: Option<&[u8]>) {
        match entry {
            Some(entry) => self.writer.put(Family::Records, &layout::catalog_key(id), entry),
            None => self.writer.delete(Family::Records, &layout::catalog_key(id)),
        }
    }

    /// Makes a temporary shard a lasting one that starts at `time`.
    pub fn create_shard(&mut self, shard: &Arc<Shard>, time: Time) {
        let key = layout::record_key(shard.id, layout::DESCRIPTOR);
        self.writer.put(Family::Records, &key, &shard.descriptor.encode());
        self.writer.put_record(shard.id, layout::SINCE, &[time]);
        self.writer.put_record(shard.id, layout::PROGRESS, &[time, 0]);
        shard.start_at(time);
        self.created.push(Arc::clone(shard));
    }

    /// For a new data folder.
    pub fn create_empty_shard(&mut self, id: ShardId, descriptor: Descriptor) -> Arc<Shard> {
        let shard = self.storage.new_shard(id, descriptor, 0);
        self.create_shard(&shard, 0);
        shard
    }

    /// Makes `shard` the version that the next start opens. If its history is not valid under it,
    /// that begins anew at `valid_from`.
    pub fn alter_shard(&mut self, shard: &Shard, valid_from: Option<Time>) {
        let key = layout::record_key(shard.id, layout::DESCRIPTOR);
        self.writer.put(Family::Records, &key, &shard.descriptor.encode());
        if let Some(time) = valid_from {
            self.writer.put_record(shard.id, layout::VALID_FROM, &[time]);
            shard.valid_from.store(time, Ordering::Release);
        }
    }

    /// Notes that a view has another plan from `time` on.
    pub fn redefine_view(&mut self, shard: &Shard, time: Time) {
        self.writer.put_record(shard.id, layout::REDEFINED, &[time]);
        shard.redefined_at.store(time, Ordering::Release);
    }

    /// Stores what maintains a view up to its redefinition at `time`, until it has another writer.
    pub fn keep_former_plan(&mut self, shard: &Shard, time: Time, plan: &[u8]) {
        let key = layout::record_key(shard.id, layout::FORMER_PLAN);
        self.writer.put(Family::Records, &key, &[&time.to_be_bytes(), plan].concat());
    }

    /// Makes a shard temporary: its data lasts only while somebody still reads it.
    pub fn drop_shard(&mut self, shard: &Arc<Shard>) {
        self.writer.delete(Family::Records, &layout::record_key(shard.id, layout::DESCRIPTOR));
        self.dropped.insert(shard.id, Arc::clone(shard));
    }

    pub(crate) fn drops(&self, shard: ShardId) -> bool {
        self.dropped.contains_key(&shard)
    }

    pub(crate) fn rows_of(&self, table: &Shard) -> Diff {
        self.written.get(&table.id).map_or_else(|| table.state.read().rows, |it| it.rows)
    }

    /// For a change at `time`.
    pub(crate) fn written(&mut self, table: &Arc<Shard>, time: Time) -> &mut Written {
        Written::within(&mut self.written, table, time)
    }

    pub fn write_table(&mut self, time: Time, shard: &Arc<Shard>, write: ShardChanges) {
        let ShardChanges { new_heap, stages, mut changes } = write;
        let (id, written) = (shard.id, Written::within(&mut self.written, shard, time));
        let (rows_before, mut bulk) = (written.rows, None);
        if let Some(heap) = new_heap {
            let key = layout::timed_key(id, layout::HEAP, time);
            self.writer.put(Family::Records, &key, &layout::numbers(&[heap.0]));
            self.writer.put_log_entry(id, Log::ByTime, time, &[layout::TRUNCATION]);
            (written.rows, written.heap, bulk) = (0, heap, Some(Volume::default()));
            written.truncations.push((time, heap));
        }
        if !stages.is_empty() {
            shard.drafts.lock().commit(time, written.rows == 0, &stages, &changes);
        }
        for stage in stages {
            let key = layout::timed_key(id, layout::STAGE, stage.stamp);
            self.writer.put(Family::Records, &key, &layout::numbers(&[time]));
            self.writer.put_log_entry(id, Log::ByTime, time, &layout::stage_pointer(stage.stamp));
            written.rows += stage.added_rows;
            shard.usage.add_writes(stage.writes);
            bulk.get_or_insert_default().add(stage.volume);
            written.stages.push((time, stage));
        }
        bulk.inspect(|volume| written.note_bulk(time, *volume));
        let put = &mut |key: &[u8], value: &[u8]| {
            written.versions.push(self.record.put(Family::Rows, key, value));
            Ok(())
        };
        versions(written.heap, time, &changes, put).expect("a batch takes every entry");
        shard.usage.add_writes(RowChange::count(&changes));
        written.note_keys(&mut changes);
        let updates = log_of(changes, time);
        written.rows += updates.iter().map(|update| update.diff).sum::<Diff>();
        let added_rows = written.rows - rows_before;
        shard.log_entries(&updates).for_each(|entry| self.log(id, time, &entry));
        self.tell_unions(time, shard, &MemberChange { added_rows, bulk, updates: &updates });
        self.written(shard, time).updates.extend(updates);
    }

    pub(crate) fn log(&mut self, shard: ShardId, time: Time, entry: &[u8]) {
        let key = self.storage.0.next_log_key(shard, Log::ByTime, time);
        self.record.put(Family::Log, &key, entry);
    }

    pub fn has_write(&self, shard: ShardId) -> bool {
        self.written.contains_key(&shard)
    }

    /// Whether the batch does more to a table so far than [`Batch::pending`] shows.
    pub fn has_bulk_write(&self, shard: ShardId) -> bool {
        self.written.get(&shard).is_some_and(|it| it.bulk.is_some())
    }

    /// The updates that the batch makes to a table so far.
    pub fn pending(&self, shard: &Shard) -> Cow<'_, [Update]> {
        let mut updates =
            Cow::Borrowed(self.written.get(&shard.id).map_or(&[][..], |it| &it.updates));
        if shard.has_versions.load(Ordering::Acquire) {
            shard.read_updates(updates.to_mut());
        }
        updates
    }

    fn is_small(&self) -> bool {
        self.writer.is_empty() && self.record.size() <= RECORD_BYTES
    }

    /// For a whole batch that only changes a few rows: lets a replay go on into its times before
    /// they are durable, and returns the tables. No other read sees them.
    pub fn preview(&mut self) -> Option<Vec<ShardId>> {
        let is_small = self.is_small();
        let show = |(id, written): (&ShardId, &mut Written)| {
            written.shard.state.write().recent.extend(written.updates.iter().cloned());
            written.is_previewed = true;
            *id
        };
        is_small.then(|| self.written.iter_mut().map(show).collect())
    }

    /// Returns the tables that changed, once everything is durable.
    pub fn commit(mut self, counters: Counters) -> Result<Vec<Arc<Shard>>> {
        self.record.put(Family::Records, &[layout::COUNTERS], &counters.encode());
        for (id, written) in &self.written {
            let progress = layout::numbers(&[written.last_time + 1, written.rows as u64]);
            self.record.put(Family::Records, &layout::record_key(*id, layout::PROGRESS), &progress);
        }
        let tables = self.written.values();
        let tables =
            tables.map(|it| (&it.shard.data, it.first_time..it.last_time + 1, &*it.versions));
        let unwritten = match self.is_small() && !self.written.is_empty() {
            true => self.storage.0.journal(self.record, tables)?,
            false => Some(self.record),
        };
        if let Some(record) = unwritten {
            record.write_to(&mut self.writer)?;
            self.writer.write_durably()?;
        }

        self.created.iter().for_each(|shard| shard.referenced.store(true, Ordering::Release));
        self.dropped.values().for_each(|shard| shard.referenced.store(false, Ordering::Release));
        Ok(self.written.into_values().map(Written::apply).collect())
    }
}

impl Written {
    fn within<'a>(
        all: &'a mut BTreeMap<ShardId, Written>,
        shard: &Arc<Shard>,
        time: Time,
    ) -> &'a mut Written {
        let written = all.entry(shard.id).or_insert_with(|| {
            let state = shard.state.read();
            Written {
                shard: Arc::clone(shard),
                first_time: time,
                is_previewed: false,
                last_time: time,
                versions: Vec::new(),
                rows: state.rows,
                heap: shard.heap_at(&state, &ReadAt::committed(Time::MAX)),
                truncations: Vec::new(),
                stages: Vec::new(),
                bulk: None,
                updates: Vec::new(),
                keys: Some(Vec::new()),
            }
        });
        written.last_time = time;
        written
    }

    pub fn note_bulk(&mut self, time: Time, mut volume: Volume) {
        self.bulk.inspect(|(_, earlier)| volume.add(*earlier));
        (self.bulk, self.keys) = (Some((time, volume)), None);
    }

    /// Takes the keys of changes that are about to be logged.
    fn note_keys(&mut self, changes: &mut [RowChange]) {
        self.keys.take_if(|keys| keys.len() + changes.len() > MAX_CHANGES);
        let Some(keys) = &mut self.keys else { return };
        let mut logged = self.updates.len();
        for RowChange { key, old, new } in changes {
            logged += usize::from(old.is_some()) + usize::from(new.is_some());
            keys.push((std::mem::take(key), logged - 1));
        }
    }

    fn apply(self) -> Arc<Shard> {
        let mut state = self.shard.state.write();
        if self.keys.is_none() {
            state.edition = Edition::default();
        }
        for (key, last) in self.keys.iter().flatten() {
            let Update { time, row, diff, .. } = &self.updates[*last];
            self.shard.correct(&mut state, key, *time, (*diff > 0).then_some(row));
        }
        (state.upper, state.log_end) = (self.last_time + 1, self.last_time + 1);
        state.rows = self.rows;
        state.logged.add_updates(&self.updates);
        if !self.is_previewed {
            state.recent.extend(self.updates);
        }
        state.heaps.extend(self.truncations);
        for (time, stage) in &self.stages {
            state.stages.insert(stage.stamp, StageState::Committed(*time));
        }
        if let Some((time, volume)) = self.bulk {
            state.logged.add(volume);
            state.recent.forget_before(time + 1);
        }
        state.recent.shrink(self.shard.unsaved_rows.lock().start());
        drop(state);
        self.shard.mark_dirty();
        self.shard
    }
}
