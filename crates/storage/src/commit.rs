//! A group of commits as one atomic, durable write.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use freshet_repr::{Diff, ObjectId, Result, Row, ShardId, Time, Update};

use crate::answers::{Edition, MAX_CHANGES};
use crate::engine::{Family, Storage, Writer};
use crate::ingest::Put;
use crate::layout::{self, Log, LogEntry};
use crate::recovery::Counters;
use crate::shard::{Descriptor, Shard};
use crate::stage::{Stage, StageState};

/// What becomes of the row under one key of a table. `old` and `new` differ, and are written as
/// [`Shard::prepare`] leaves them.
#[derive(Clone, Debug)]
pub struct RowChange {
    pub key: Vec<u8>,
    pub old: Option<Row>,
    pub new: Option<Row>,
}

/// All that one transaction writes to one table. `changes` applies after the stages.
pub struct TableWrite {
    pub shard: Arc<Shard>,
    pub stages: Vec<Arc<Stage>>,
    /// At most one for each key.
    pub changes: Vec<RowChange>,
}

/// Shows `put` the key and value of each change's version.
pub fn versions(shard: ShardId, stamp: Time, changes: &[RowChange], put: Put<'_>) -> Result<()> {
    let (mut key, mut value) = (Vec::new(), Vec::new());
    changes.iter().try_for_each(|change| {
        layout::set_version_key(&mut key, shard, &change.key, stamp);
        value.clear();
        value.push(if change.new.is_some() { layout::ROW_TAG } else { layout::DELETED });
        value.extend_from_slice(change.new.as_ref().map_or(&[], Row::bytes));
        put(&key, &value)
    })
}

pub fn put_versions(writer: &mut Writer<'_>, shard: ShardId, stamp: Time, changes: &[RowChange]) {
    let put = &mut |key: &[u8], value: &[u8]| {
        writer.put(Family::Rows, key, value);
        Ok(())
    };
    versions(shard, stamp, changes, put).expect("a batch takes every entry");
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
    writer: Writer<'a>,
    created: Vec<Arc<Shard>>,
    dropped: Vec<Arc<Shard>>,
    written: BTreeMap<ShardId, Written>,
}

/// What the batch does to one table.
struct Written {
    shard: Arc<Shard>,
    last_time: Time,
    rows: Diff,
    stages: Vec<(Time, Arc<Stage>)>,
    updates: Vec<Update>,
    /// The changed keys, each with the place of its last update. `None` if they are too many.
    keys: Option<Vec<(Vec<u8>, usize)>>,
}

impl Storage {
    pub fn batch(&self) -> Batch<'_> {
        let (created, dropped, written) = Default::default();
        Batch { storage: self, writer: self.0.writer(), created, dropped, written }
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

    /// Makes a shard temporary: its data lasts only while somebody still reads it.
    pub fn drop_shard(&mut self, shard: &Arc<Shard>) {
        self.writer.delete(Family::Records, &layout::record_key(shard.id, layout::DESCRIPTOR));
        self.dropped.push(Arc::clone(shard));
    }

    pub fn write_table(&mut self, time: Time, write: TableWrite) {
        let TableWrite { shard, stages, mut changes } = write;
        let id = shard.id;
        let written = self.written.entry(id).or_insert_with(|| {
            let (shard, rows) = (Arc::clone(&shard), shard.state.read().rows);
            let (stages, updates, keys) = Default::default();
            Written { shard, last_time: time, rows, stages, updates, keys: Some(keys) }
        });
        written.last_time = time;
        for stage in stages {
            let committed = layout::numbers(&[time]);
            self.writer.put(Family::Records, &layout::stage_key(id, stage.stamp), &committed);
            self.writer.put_log_entry(id, Log::ByTime, time, &layout::stage_pointer(stage.stamp));
            written.rows += stage.added_rows;
            written.stages.push((time, stage));
        }
        put_versions(&mut self.writer, id, time, &changes);
        written.note_keys(&mut changes);
        let updates = log_of(changes, time);
        self.writer.put_log(&shard, Log::ByTime, time, &updates);
        written.rows += updates.iter().map(|update| update.diff).sum::<Diff>();
        written.updates.extend(updates);
    }

    /// Shows `each` what the batch writes to a table so far, in pieces.
    pub fn visit_pending(
        &self,
        shard: &Shard,
        mut each: impl FnMut(&[Update]) -> Result<()>,
    ) -> Result<()> {
        let Some(written) = self.written.get(&shard.id) else { return Ok(()) };
        for (time, stage) in &written.stages {
            written.shard.walk_log(
                Log::ByStage,
                (stage.stamp, 0),
                stage.stamp + 1,
                |_, _, value| {
                    if let LogEntry::Updates(mut logged) = layout::read_log_entry(value, *time)? {
                        shard.read_updates(&mut logged.updates);
                        each(&logged.updates)?;
                    }
                    Ok(true)
                },
            )?;
        }
        if !shard.has_versions.load(Ordering::Acquire) {
            return each(&written.updates);
        }
        let mut updates = written.updates.clone();
        shard.read_updates(&mut updates);
        each(&updates)
    }

    /// Returns the tables that changed, once everything is durable.
    pub fn commit(mut self, counters: Counters) -> Result<Vec<Arc<Shard>>> {
        self.writer.put(Family::Records, &[layout::COUNTERS], &counters.encode());
        for (id, written) in &self.written {
            let progress = [written.last_time + 1, written.rows as u64];
            self.writer.put_record(*id, layout::PROGRESS, &progress);
        }
        self.writer.write()?;
        self.storage.0.sync()?;

        self.created.iter().for_each(|shard| shard.referenced.store(true, Ordering::Release));
        self.dropped.iter().for_each(|shard| shard.referenced.store(false, Ordering::Release));
        Ok(self.written.into_values().map(Written::apply).collect())
    }
}

impl Written {
    /// Takes the keys of changes that are about to be logged.
    fn note_keys(&mut self, changes: &mut [RowChange]) {
        self.keys
            .take_if(|keys| !self.stages.is_empty() || keys.len() + changes.len() > MAX_CHANGES);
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
        state.recent.extend(self.updates);
        for (time, stage) in &self.stages {
            state.stages.insert(stage.stamp, StageState::Committed(*time));
            state.recent.forget_before(time + 1);
        }
        state.recent.shrink();
        drop(state);
        self.shard.mark_dirty();
        self.shard
    }
}
