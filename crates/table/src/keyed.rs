//! Writing to one shard that holds at most one row for each key: a table, or the entries of a key.

use std::cell::{RefCell, RefMut};
use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_expr::Scalar;
use freshet_plan::Condition;
use freshet_repr::{Arena, Result, Row, RowRef};
use freshet_storage::{Probe, ReadAt, Shard, TableWrite};

use crate::overlay::{Beneath, Overlay};
use crate::{ReadSet, Server, TableRead};

pub struct KeyedWriter<'a> {
    server: &'a dyn Server,
    /// `None` in an intake, which conflicts with nobody, and decides for itself when to stage.
    reads: Option<&'a RefCell<ReadSet>>,
    overlay: Overlay,
    /// Insertions that nothing has looked for yet. They are cheaper to sort than to file one by one.
    unfiled: Vec<(Vec<u8>, Row)>,
    unfiled_bytes: usize,
    /// The rows of an intake's earlier steps that are not committed yet. They lie beneath the overlay.
    sealed: BTreeMap<Vec<u8>, Option<Row>>,
    probe: Probe<'a>,
    /// Whether all rows on disk are the writer's own.
    began_empty: bool,
    /// Updated rows with a new key. They are inserted once all old keys are free, so that the
    /// outcome does not depend on the order of the rows.
    moved: Vec<Row>,
    pub(crate) moved_bytes: usize,
}

/// The row that could not be inserted.
pub struct Duplicate(pub Row);

impl<'a> KeyedWriter<'a> {
    pub(crate) fn new(
        server: &'a dyn Server,
        overlay: Overlay,
        reads: Option<&'a RefCell<ReadSet>>,
    ) -> KeyedWriter<'a> {
        KeyedWriter {
            server,
            reads,
            unfiled: Vec::new(),
            unfiled_bytes: 0,
            sealed: BTreeMap::new(),
            probe: server.storage().probe(overlay.read_at(overlay.time)),
            began_empty: overlay.began_empty(),
            overlay,
            moved: Vec::new(),
            moved_bytes: 0,
        }
    }

    pub(crate) fn shard(&self) -> &Arc<Shard> {
        &self.overlay.shard
    }

    pub(crate) fn read_at(&self) -> ReadAt {
        self.overlay.read_at(self.overlay.time)
    }

    fn read(&self) -> Option<RefMut<'a, TableRead>> {
        let Overlay { shard, time, .. } = &self.overlay;
        Some(RefMut::map(self.reads?.borrow_mut(), |reads| reads.table(shard, *time)))
    }

    fn note_read(&self, note: impl FnOnce(&mut TableRead)) {
        self.read().as_deref_mut().map(note);
    }

    pub(crate) fn key_of(&self, row: RowRef<'_>) -> Vec<u8> {
        self.shard().key_of(row, false)
    }

    #[inline]
    fn file(&mut self) {
        if !self.unfiled.is_empty() {
            self.unfiled_bytes = 0;
            self.unfiled.sort_by(|a, b| a.0.cmp(&b.0));
            self.unfiled.drain(..).for_each(|(key, row)| self.overlay.set(key, None, Some(row)));
        }
    }

    /// `None` if the disk decides. All insertions must be filed.
    pub(crate) fn in_memory(&self, key: &[u8]) -> Option<Option<&Row>> {
        self.overlay.get(key).or_else(|| self.sealed.get(key).map(Option::as_ref))
    }

    pub(crate) fn rows_in_memory(&mut self, prefix: &[u8]) -> impl Iterator<Item = &Row> {
        self.file();
        let sealed = self.sealed.range(prefix.to_vec()..).take_while(|it| it.0.starts_with(prefix));
        let sealed = sealed.filter(|(key, _)| self.overlay.get(key).is_none());
        self.overlay.starting_with(prefix).chain(sealed.filter_map(|(_, row)| row.as_ref()))
    }

    /// The row under a stored key. The read is not noted.
    pub(crate) fn current(&mut self, key: &[u8]) -> Result<Option<Row>> {
        self.file();
        match self.in_memory(key) {
            Some(current) => Ok(current.cloned()),
            None if self.began_empty && !self.overlay.staged_keys.may_contain(key) => Ok(None),
            None => self.probe.get(&self.overlay.shard, key),
        }
    }

    /// The row that has these values in its key.
    pub fn get(&mut self, values: RowRef<'_>) -> Result<Option<Row>> {
        let key = self.shard().key_prefix(values);
        self.current(&key).inspect(|_| self.note_read(|read| read.add_key(key)))
    }

    /// Whether some row has these values in its key. A change to the rest of it is no conflict.
    pub(crate) fn has(&mut self, values: RowRef<'_>) -> Result<bool> {
        let key = self.shard().key_prefix(values);
        let exists = self.current(&key)?.is_some();
        self.note_read(|read| if exists { read.add_presence(key) } else { read.add_key(key) });
        Ok(exists)
    }

    /// The number of entries that start with `values`, up to `most`.
    pub(crate) fn count(&mut self, values: RowRef<'_>, most: usize) -> Result<usize> {
        let mut count = 0;
        self.visit(values, &mut |_| {
            count += 1;
            Ok(count < most)
        })?;
        Ok(count)
    }

    /// Shows `each` the entries that start with `values`, for as long as it returns true.
    pub fn visit(
        &mut self,
        values: RowRef<'_>,
        each: &mut dyn FnMut(Row) -> Result<bool>,
    ) -> Result<()> {
        self.note_read(|read| {
            let arena = Arena::new();
            let canonical = Row::pack(values.iter().map(|value| value.canonical(&arena)));
            let columns: Vec<_> = (0..values.iter().count()).map(Scalar::Column).collect();
            read.selections.add(&columns, canonical.as_ref(), &Condition::default());
        });
        self.visit_prefix(self.shard().key_prefix(values), each)
    }

    pub(crate) fn visit_prefix(
        &mut self,
        prefix: Vec<u8>,
        each: &mut dyn FnMut(Row) -> Result<bool>,
    ) -> Result<()> {
        for row in self.rows_in_memory(&prefix) {
            if !each(row.clone())? {
                return Ok(());
            }
        }
        let mut scan = self.shard().scan_prefix(self.read_at(), prefix);
        while let Some(chunk) = scan.next_chunk(|key| self.in_memory(key).is_some())? {
            for update in chunk {
                if !each(update.row)? {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    pub(crate) fn insert(&mut self, row: Row) -> Result<Option<Duplicate>> {
        let key = self.key_of(row.as_ref());
        if self.current(&key)?.is_some() {
            self.note_read(|read| read.add_key(key));
            return Ok(Some(Duplicate(row)));
        }
        self.set(key, None, Some(row)).map(|()| None)
    }

    pub(crate) fn is_taken(&mut self, row: &Row) -> Result<bool> {
        let key = self.key_of(row.as_ref());
        Ok(self.current(&key)?.inspect(|_| self.note_read(|read| read.add_key(key))).is_some())
    }

    /// For a row whose key is known to be free.
    pub fn insert_unchecked(&mut self, row: Row) -> Result<()> {
        let key = self.key_of(row.as_ref());
        self.unfiled_bytes += Overlay::entry_size(&key, [&row]);
        self.unfiled.push((key, row));
        self.stage_if_full()
    }

    /// Removes `old`, and puts `new` in its place now or in [`KeyedWriter::insert_moved`].
    pub fn replace(&mut self, old: Option<RowRef<'_>>, mut new: Option<Row>) -> Result<()> {
        let key = old.map(|old| self.key_of(old));
        if let Some(moved) = new.take_if(|new| Some(self.key_of(new.as_ref())) != key) {
            self.moved_bytes += size_of::<Row>() + moved.bytes().len();
            self.moved.push(moved);
        }
        self.file();
        key.map_or(Ok(()), |key| self.set(key, old.map(RowRef::to_row), new))
    }

    fn set(&mut self, key: Vec<u8>, old: Option<Row>, new: Option<Row>) -> Result<()> {
        self.overlay.set(key, old, new);
        self.stage_if_full()
    }

    pub(crate) fn insert_moved(&mut self) -> Result<Option<Duplicate>> {
        self.moved_bytes = 0;
        let moved = std::mem::take(&mut self.moved).into_iter();
        moved.map(|row| self.insert(row)).find_map(Result::transpose).transpose()
    }

    pub(crate) fn note_beneath(&mut self, change: Beneath) {
        self.overlay.beneath = self.overlay.beneath.max(change);
    }

    fn stage_if_full(&mut self) -> Result<()> {
        let is_full = self.reads.is_some() && self.overlay.is_full_with(self.unfiled_bytes);
        if is_full { self.stage() } else { Ok(()) }
    }

    /// Moves what it holds to the disk.
    pub(crate) fn stage(&mut self) -> Result<()> {
        self.file();
        let mut read = self.read();
        self.overlay.stage(self.server.new_stamp(), read.as_deref_mut())?;
        self.probe = self.server.storage().probe(self.read_at());
        Ok(())
    }

    /// Removes every row that lies in its own shard.
    pub(crate) fn clear(self) -> Overlay {
        self.note_read(TableRead::add_everything);
        let (stamp, began_empty) = (self.server.new_stamp(), self.began_empty);
        let overlay = self.finish();
        if overlay.has_changes() || !began_empty { overlay.truncated(stamp) } else { overlay }
    }

    pub fn finish(mut self) -> Overlay {
        self.file();
        self.overlay
    }

    pub(crate) fn has_changes(&self) -> bool {
        !self.unfiled.is_empty() || self.overlay.has_changes()
    }

    /// Ends an intake's step. If the write has stages, it must commit before anything more is read.
    pub(crate) fn seal(&mut self) -> Result<Option<TableWrite>> {
        if !self.has_changes() {
            return Ok(None);
        }
        self.file();
        let next = Overlay::new(Arc::clone(self.shard()), self.overlay.time);
        std::mem::replace(&mut self.overlay, next).into_step(&mut self.sealed)
    }

    /// All that it has written so far must be staged.
    pub(crate) fn use_version(&mut self, shard: Arc<Shard>) {
        self.overlay.use_version(shard);
    }

    /// The sealed steps are on disk now.
    pub(crate) fn forget_sealed(&mut self) {
        self.sealed.clear();
        self.probe = self.server.storage().probe(self.read_at());
        self.began_empty = self.overlay.began_empty();
    }
}
