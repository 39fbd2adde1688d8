//! Writing to tables that nobody else writes. So it reads their newest rows, and cannot conflict.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_repr::{Result, Row, ShardId, Time};
use freshet_storage::{ReadAt, RowChange, Shard, Stage, TableWrite};

use crate::Host;

/// An open step beyond this size is staged on disk.
const STAGE_BYTES: usize = 16 << 20;
/// Sealed steps beyond this size should be committed.
const BATCH_BYTES: usize = 2 << 20;
/// About what a change takes besides its key and rows.
const CHANGE_BYTES: usize = 128;

/// Changes gather in an open step. Each sealed step becomes a commit; dropping it loses the rest.
pub struct Intake<'a> {
    pub host: &'a dyn Host,
    buffers: BTreeMap<ShardId, Buffer>,
    open_bytes: usize,
    steps: Vec<Vec<TableWrite>>,
    sealed_bytes: usize,
    /// A source's progress as of the sealed steps.
    position: Option<(Arc<Shard>, Vec<Row>)>,
    loaded: Vec<Arc<Shard>>,
}

struct Buffer {
    shard: Arc<Shard>,
    stages: Vec<Arc<Stage>>,
    /// The rows as the sealed steps leave them.
    sealed: BTreeMap<Vec<u8>, Option<Row>>,
    /// Each with the row before the open step, and the row now.
    open: BTreeMap<Vec<u8>, (Option<Row>, Option<Row>)>,
    /// Insertions of the open step that nothing has looked for yet.
    added: Vec<RowChange>,
    /// The key of the last look-up on disk, if that found nothing.
    missed: Option<Vec<u8>>,
    /// Keys that the disk does not have, which spares ascending insertions their look-ups.
    gap: Option<(Vec<u8>, Option<Vec<u8>>)>,
}

impl Buffer {
    fn read_at(&self) -> ReadAt {
        ReadAt::with_own(Time::MAX, &self.stages, None)
    }

    fn in_memory(&self, key: &[u8]) -> Option<&Option<Row>> {
        self.open.get(key).map(|(_, now)| now).or_else(|| self.sealed.get(key))
    }

    fn file_added(&mut self) {
        for RowChange { key, new, .. } in self.added.drain(..) {
            self.open.entry(key).or_default().1 = new;
        }
    }

    fn get(&mut self, key: &[u8]) -> Result<Option<Row>> {
        self.file_added();
        if let Some(row) = self.in_memory(key) {
            return Ok(row.clone());
        }
        if self
            .gap
            .as_ref()
            .is_some_and(|(from, to)| **from <= *key && to.as_ref().is_none_or(|to| *key < **to))
        {
            return Ok(None);
        }
        let row = self.shard.get(&self.read_at(), key)?;
        let missed = std::mem::replace(&mut self.missed, row.is_none().then(|| key.to_vec()));
        if row.is_none() && self.gap.is_none() && missed.is_some_and(|missed| *missed < *key) {
            self.gap = Some((key.to_vec(), self.shard.next_key(key)?));
        }
        Ok(row)
    }

    fn rows_in_memory(&mut self, prefix: &[u8]) -> impl Iterator<Item = &Row> {
        self.file_added();
        let has_prefix = move |(key, _): &(&Vec<u8>, &Option<Row>)| key.starts_with(prefix);
        let open = self.open.range(prefix.to_vec()..).map(|(key, (_, now))| (key, now));
        let sealed = self.sealed.range(prefix.to_vec()..).take_while(has_prefix);
        let sealed = sealed.filter(|(key, _)| !self.open.contains_key(*key));
        open.take_while(has_prefix).chain(sealed).filter_map(|(_, row)| row.as_ref())
    }

    /// In the order of their keys.
    fn take_changes(&mut self) -> Vec<RowChange> {
        if self.open.is_empty() {
            self.added.sort_by(|a, b| a.key.cmp(&b.key));
            return std::mem::take(&mut self.added);
        }
        self.file_added();
        let changed =
            std::mem::take(&mut self.open).into_iter().filter(|(_, (old, new))| old != new);
        changed.map(|(key, (old, new))| RowChange { key, old, new }).collect()
    }
}

impl<'a> Intake<'a> {
    pub fn new(host: &'a dyn Host) -> Intake<'a> {
        let (buffers, open_bytes, steps, sealed_bytes, position, loaded) = Default::default();
        Intake { host, buffers, open_bytes, steps, sealed_bytes, position, loaded }
    }

    fn buffer(&mut self, shard: &Arc<Shard>) -> &mut Buffer {
        self.buffers.entry(shard.id).or_insert_with(|| {
            let (stages, sealed, open, added, missed, gap) = Default::default();
            Buffer { shard: Arc::clone(shard), stages, sealed, open, added, missed, gap }
        })
    }

    pub fn get(&mut self, shard: &Arc<Shard>, key: &[u8]) -> Result<Option<Row>> {
        self.buffer(shard).get(key)
    }

    /// Returns the row that was there.
    pub fn set(
        &mut self,
        shard: &Arc<Shard>,
        key: Vec<u8>,
        new: Option<Row>,
    ) -> Result<Option<Row>> {
        let old = self.get(shard, &key)?;
        self.replace(shard, key, old.clone(), new).map(|()| old)
    }

    /// `old` is the row that is under `key` now.
    fn replace(
        &mut self,
        shard: &Arc<Shard>,
        key: Vec<u8>,
        old: Option<Row>,
        new: Option<Row>,
    ) -> Result<()> {
        let bytes = key.len() + old.iter().chain(&new).map(|row| row.bytes().len()).sum::<usize>();
        self.buffer(shard).open.entry(key).or_insert((old, None)).1 = new;
        self.grow(bytes)
    }

    /// For a row whose key is known to be free.
    pub fn add(&mut self, shard: &Arc<Shard>, row: Row) -> Result<()> {
        let key = shard.key_of(row.as_ref(), false);
        let bytes = key.len() + row.bytes().len();
        self.buffer(shard).added.push(RowChange { key, old: None, new: Some(row) });
        self.grow(bytes)
    }

    /// Some row whose key starts with `prefix`.
    pub fn find(&mut self, shard: &Arc<Shard>, prefix: Vec<u8>) -> Result<Option<Row>> {
        let buffer = self.buffer(shard);
        if let Some(row) = buffer.rows_in_memory(&prefix).next() {
            return Ok(Some(row.clone()));
        }
        let mut scan = shard.scan_prefix(buffer.read_at(), prefix);
        while let Some(mut chunk) = scan.next_chunk(|key| buffer.in_memory(key).is_some())? {
            if let Some(update) = chunk.pop() {
                return Ok(Some(update.row));
            }
        }
        Ok(None)
    }

    /// Removes the rows whose keys start with `prefix`, and shows each to `then`.
    pub fn drain(
        &mut self,
        shard: &Arc<Shard>,
        prefix: Vec<u8>,
        then: &mut dyn FnMut(&mut Self, &Row) -> Result<()>,
    ) -> Result<()> {
        let mut rows: Vec<_> = self.buffer(shard).rows_in_memory(&prefix).cloned().collect();
        let mut scan = shard.scan_prefix(self.buffer(shard).read_at(), prefix);
        loop {
            for row in rows {
                then(self, &row)?;
                self.replace(shard, shard.key_of(row.as_ref(), false), Some(row), None)?;
            }
            let buffer = self.buffer(shard);
            scan.read_on_at(buffer.read_at());
            let Some(chunk) = scan.next_chunk(|key| buffer.in_memory(key).is_some())? else {
                return Ok(());
            };
            rows = chunk.into_iter().map(|update| update.row).collect();
        }
    }

    fn grow(&mut self, bytes: usize) -> Result<()> {
        self.open_bytes += CHANGE_BYTES + bytes;
        if self.open_bytes > STAGE_BYTES { self.stage() } else { Ok(()) }
    }

    /// A stage's versions sort by its stamp, so the earlier steps must get their times first.
    fn stage(&mut self) -> Result<()> {
        self.commit_sealed()?;
        self.open_bytes = 0;
        for buffer in self.buffers.values_mut() {
            let changes = buffer.take_changes();
            if !changes.is_empty() {
                let stage =
                    buffer.shard.stage(self.host.new_stamp(), &buffer.read_at(), changes)?;
                buffer.stages.push(Arc::new(stage));
            }
        }
        Ok(())
    }

    /// Ends the open step.
    pub fn seal(&mut self) -> Result<()> {
        if self.open_bytes > STAGE_BYTES / 4 {
            self.stage()?;
        }
        let mut writes = Vec::new();
        for buffer in self.buffers.values_mut() {
            let (changes, stages) = (buffer.take_changes(), std::mem::take(&mut buffer.stages));
            buffer
                .sealed
                .extend(changes.iter().map(|change| (change.key.clone(), change.new.clone())));
            if !changes.is_empty() || !stages.is_empty() {
                writes.push(TableWrite {
                    shard: Arc::clone(&buffer.shard),
                    new_heap: None,
                    stages,
                    changes,
                });
            }
        }
        self.sealed_bytes += std::mem::take(&mut self.open_bytes);
        self.steps.extend((!writes.is_empty()).then_some(writes));
        Ok(())
    }

    /// Ends the open step, after which the source is at `position`. The next step may begin only if
    /// this returns false, or else after a commit.
    pub fn seal_at(&mut self, progress: &Arc<Shard>, position: Vec<Row>) -> Result<bool> {
        self.seal()?;
        self.position = Some((Arc::clone(progress), position));
        let has_stages =
            self.steps.last().into_iter().flatten().any(|write| !write.stages.is_empty());
        Ok(has_stages || self.sealed_bytes > BATCH_BYTES)
    }

    pub fn has_steps(&self) -> bool {
        !self.steps.is_empty()
    }

    /// Ends the open step, and commits all.
    pub fn commit(&mut self) -> Result<()> {
        self.seal()?;
        self.commit_sealed()
    }

    /// As `commit`, for a step that has the first contents of these tables.
    pub fn commit_loaded(&mut self, tables: impl IntoIterator<Item = Arc<Shard>>) -> Result<()> {
        self.seal()?;
        self.loaded.extend(tables);
        self.commit_sealed()
    }

    fn commit_sealed(&mut self) -> Result<()> {
        self.buffers.values_mut().for_each(|buffer| buffer.gap = None);
        let mut steps = std::mem::take(&mut self.steps);
        let progress =
            self.position.take().map(|(shard, rows)| replacing(shard, rows)).transpose()?;
        let progress = progress.filter(|write| !write.changes.is_empty());
        if steps.is_empty() && progress.is_none() && self.loaded.is_empty() {
            return Ok(());
        }
        let mut last = steps.pop().unwrap_or_default();
        last.extend(progress);
        steps.push(last);
        self.host.commit(steps, std::mem::take(&mut self.loaded))?;
        self.buffers.values_mut().for_each(|buffer| buffer.sealed.clear());
        self.buffers.retain(|_, it| it.open.len() + it.added.len() + it.stages.len() > 0);
        self.sealed_bytes = 0;
        Ok(())
    }
}

/// All rows of a small table.
pub fn newest_rows(shard: &Arc<Shard>) -> Result<Vec<Row>> {
    let (mut rows, mut scan) = (Vec::new(), shard.scan(ReadAt::committed(Time::MAX)));
    while let Some(chunk) = scan.next_chunk(|_| false)? {
        rows.extend(chunk.into_iter().map(|update| update.row));
    }
    Ok(rows)
}

fn replacing(shard: Arc<Shard>, rows: Vec<Row>) -> Result<TableWrite> {
    let keyed = |row: Row| (shard.key_of(row.as_ref(), false), row);
    let mut both = BTreeMap::<_, (Option<Row>, Option<Row>)>::new();
    newest_rows(&shard)?
        .into_iter()
        .map(keyed)
        .for_each(|(key, row)| both.entry(key).or_default().0 = Some(row));
    rows.into_iter().map(keyed).for_each(|(key, row)| both.entry(key).or_default().1 = Some(row));
    let changed = both.into_iter().filter(|(_, (old, new))| old != new);
    let changes = changed.map(|(key, (old, new))| RowChange { key, old, new }).collect();
    Ok(TableWrite { shard, new_heap: None, stages: Vec::new(), changes })
}
