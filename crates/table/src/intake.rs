//! Writing to tables that nobody else writes. So it reads their newest rows, and cannot conflict.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_repr::{Result, Row, ShardId, Time, error};
use freshet_storage::{ReadAt, Shard, TableWrite};

use crate::indexed::{IndexedWriter, Taken};
use crate::{IndexedShard, KeyedWriter, Overlay, Server, StatementChecks};

/// An open step beyond this size is staged on disk.
const STAGE_BYTES: usize = 16 << 20;
/// Sealed steps beyond this size should be committed.
const BATCH_BYTES: usize = 2 << 20;

pub trait Committer: Server {
    /// Has what a source remembers besides its rows, so that both commit together.
    fn ledger(&self) -> &IndexedShard;
    /// Makes each step a commit with a time of its own, all in one durable write. The `loaded`
    /// tables can be read from the last step on.
    fn commit(&self, steps: Vec<Vec<TableWrite>>, loaded: Vec<Arc<Shard>>) -> Result<()>;
}

/// Changes gather in an open step. Each sealed step becomes a commit; dropping it loses the rest.
pub struct Intake<'a> {
    pub host: &'a dyn Committer,
    writers: BTreeMap<ShardId, IndexedWriter<'a>>,
    open_bytes: usize,
    steps: Vec<Vec<TableWrite>>,
    sealed_bytes: usize,
    /// A source's progress as of the sealed steps.
    position: Option<(Arc<Shard>, Vec<Row>)>,
    loaded: Vec<Arc<Shard>>,
}

fn open(server: &dyn Server, shard: Arc<Shard>) -> KeyedWriter<'_> {
    KeyedWriter::new(server, Overlay::new(shard, Time::MAX), None)
}

fn refuse(taken: Option<Taken>) -> Result<()> {
    taken.map_or(Ok(()), |_| Err(error!(UNIQUE_VIOLATION, "a source has repeated a unique key")))
}

impl<'a> Intake<'a> {
    pub fn new(host: &'a dyn Committer) -> Intake<'a> {
        let (writers, open_bytes, steps, sealed_bytes, position, loaded) = Default::default();
        Intake { host, writers, open_bytes, steps, sealed_bytes, position, loaded }
    }

    fn writer(&mut self, table: &IndexedShard) -> &mut IndexedWriter<'a> {
        let server = self.host;
        let new = || IndexedWriter::new(table.clone(), |shard| open(server, shard));
        self.writers.entry(table.id).or_insert_with(new)
    }

    pub fn get(&mut self, table: &IndexedShard, key: &[u8]) -> Result<Option<Row>> {
        self.writer(table).rows.current(key)
    }

    /// Some row whose key starts with `prefix`.
    pub fn find(&mut self, table: &IndexedShard, prefix: Vec<u8>) -> Result<Option<Row>> {
        let mut found = None;
        self.writer(table).rows.visit_prefix(prefix, &mut |row| {
            found = Some(row);
            Ok(false)
        })?;
        Ok(found)
    }

    /// For a row whose key is known to be free.
    pub fn add(&mut self, table: &IndexedShard, row: Row) -> Result<()> {
        let bytes = Overlay::entry_size(&[], [&row]);
        refuse(self.writer(table).insert(row, true, &mut StatementChecks::default())?)?;
        self.grow(bytes)
    }

    /// `key` is that of `new`, if there is one. Returns the row that was there.
    pub fn set(
        &mut self,
        table: &IndexedShard,
        key: &[u8],
        new: Option<Row>,
    ) -> Result<Option<Row>> {
        let old = self.get(table, key)?;
        match (&old, new) {
            (Some(old), new) => self.replace(table, old, new)?,
            (None, Some(new)) => self.add(table, new)?,
            (None, None) => {}
        }
        Ok(old)
    }

    fn replace(&mut self, table: &IndexedShard, old: &Row, new: Option<Row>) -> Result<()> {
        let (bytes, writer) =
            (Overlay::entry_size(&[], new.iter().chain([old])), self.writer(table));
        writer.replace(old.as_ref(), new, &mut StatementChecks::default())?;
        refuse(writer.insert_moved()?)?;
        self.grow(bytes)
    }

    /// Removes the rows whose keys start with `prefix`, and shows each to `then`.
    pub fn drain(
        &mut self,
        table: &IndexedShard,
        prefix: Vec<u8>,
        then: &mut dyn FnMut(&mut Self, &Row) -> Result<()>,
    ) -> Result<()> {
        let writer = &mut self.writer(table).rows;
        let mut rows = Vec::from_iter(writer.rows_in_memory(&prefix).cloned());
        let mut scan = table.scan_prefix(writer.read_at(), prefix);
        loop {
            for row in rows {
                then(self, &row)?;
                self.replace(table, &row, None)?;
            }
            let writer = &self.writer(table).rows;
            scan.read_on_at(writer.read_at());
            let Some(chunk) = scan.next_chunk(|key| writer.in_memory(key).is_some())? else {
                return Ok(());
            };
            rows = chunk.into_iter().map(|update| update.row).collect();
        }
    }

    /// From here on, the open step writes the table under this version.
    pub fn use_version(&mut self, table: &IndexedShard) -> Result<()> {
        self.stage()?;
        self.writer(table).rows.use_version(Arc::clone(table));
        Ok(())
    }

    fn shards(&mut self) -> impl Iterator<Item = &mut KeyedWriter<'a>> {
        self.writers.values_mut().flat_map(IndexedWriter::writers)
    }

    fn grow(&mut self, bytes: usize) -> Result<()> {
        self.open_bytes += bytes;
        if self.open_bytes > STAGE_BYTES { self.stage() } else { Ok(()) }
    }

    /// A stage's versions sort by its stamp, so the earlier steps must get their times first.
    fn stage(&mut self) -> Result<()> {
        self.commit_sealed()?;
        self.open_bytes = 0;
        self.shards().try_for_each(KeyedWriter::stage)
    }

    /// Ends the open step.
    fn seal(&mut self) -> Result<()> {
        if self.open_bytes > STAGE_BYTES / 4 {
            self.stage()?;
        }
        let writes = self.shards().filter_map(|writer| writer.seal().transpose());
        let writes = writes.collect::<Result<Vec<_>>>()?;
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
        self.commit_loaded([])
    }

    /// As `commit`, for a step that has the first contents of these tables.
    pub fn commit_loaded(&mut self, tables: impl IntoIterator<Item = Arc<Shard>>) -> Result<()> {
        self.seal()?;
        self.loaded.extend(tables);
        self.commit_sealed()
    }

    /// Commits all but the open step.
    pub fn commit_sealed(&mut self) -> Result<()> {
        let mut steps = std::mem::take(&mut self.steps);
        let progress = self.position.take().map(|(shard, rows)| self.replacing(shard, rows));
        let progress = progress.transpose()?.flatten();
        if steps.is_empty() && progress.is_none() && self.loaded.is_empty() {
            return Ok(());
        }
        let mut last = steps.pop().unwrap_or_default();
        last.extend(progress);
        steps.push(last);
        self.host.commit(steps, std::mem::take(&mut self.loaded))?;
        self.writers.retain(|_, table| table.writers().any(|writer| writer.has_changes()));
        self.shards().for_each(KeyedWriter::forget_sealed);
        self.sealed_bytes = 0;
        Ok(())
    }

    fn replacing(&self, shard: Arc<Shard>, rows: Vec<Row>) -> Result<Option<TableWrite>> {
        let (old, mut writer) = (newest_rows(&shard)?, open(self.host, shard));
        old.iter().try_for_each(|row| writer.replace(Some(row.as_ref()), None))?;
        rows.into_iter().try_for_each(|row| writer.insert_unchecked(row))?;
        writer.finish()?.into_write()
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
