//! Writing to one shard that holds at most one row for each key: a table, or the entries of a key.
//!
//! Keys and references must hold among the newest rows, whatever the snapshot has. So a transaction's
//! writer locks a key and then looks at the last commit, which the lock keeps as it is.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_repr::{LockWait, Result, Row, RowRef, Time};
use freshet_storage::{Probe, ReadAt, Shard, TableWrite};

use crate::locks::{CoveredRead, Grant, Isolation, Locker, RowMode};
use crate::overlay::{Beneath, Overlay};
use crate::staging::Staging;
use crate::unfiled::Unfiled;
use crate::{Server, conflict};

pub struct KeyedWriter<'a> {
    server: &'a dyn Server,
    /// `None` if nobody else can write the shard.
    locker: Option<&'a Locker>,
    /// An intake decides for itself when to stage.
    is_intake: bool,
    /// Of the last commit that it has looked at.
    time: Time,
    overlay: Overlay,
    unfiled: Unfiled,
    /// The overlay's last stage, while it is being written.
    staging: Option<Staging>,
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
    /// A transaction gives its locker, and whether the shard is its own. An intake gives nothing.
    pub(crate) fn new(
        server: &'a dyn Server,
        overlay: Overlay,
        locking: Option<(&'a Locker, bool)>,
    ) -> KeyedWriter<'a> {
        KeyedWriter {
            server,
            locker: locking.filter(|(_, is_private)| !is_private).map(|(locker, _)| locker),
            is_intake: locking.is_none(),
            time: overlay.time,
            unfiled: Unfiled::default(),
            staging: None,
            sealed: BTreeMap::new(),
            probe: server.storage().probe(overlay.read_at(overlay.time)),
            began_empty: overlay.began_empty_at(overlay.time),
            overlay,
            moved: Vec::new(),
            moved_bytes: 0,
        }
    }

    pub(crate) fn shard(&self) -> &Arc<Shard> {
        &self.overlay.shard
    }

    pub(crate) fn read_at(&self) -> ReadAt {
        self.overlay.read_at(self.time)
    }

    /// Goes on to the last commit. False if there has been none.
    fn catch_up(&mut self) -> bool {
        let newest = self.shard().upper().saturating_sub(1);
        let is_behind = newest > self.time;
        if is_behind {
            self.time = newest;
            self.look_again();
        }
        is_behind
    }

    fn look_again(&mut self) {
        self.probe = self.server.storage().probe(self.read_at());
        self.began_empty = self.overlay.began_empty_at(self.time);
    }

    fn lock(&self, key: &[u8], mode: RowMode) -> Result<Grant> {
        let lock = |it: &Locker| it.lock_row(self.shard().id, key, mode, LockWait::Block);
        Ok(self.locker.map_or(Ok(None), lock)?.unwrap_or(Grant::Lasting))
    }

    /// Of the rows, or all entries, that have these values in their first columns.
    pub(crate) fn lock_values(&self, values: RowRef<'_>, mode: RowMode) -> Result<()> {
        self.lock(&self.shard().key_prefix(values), mode).map(drop)
    }

    fn give_back(&self, grant: Grant) {
        self.locker.inspect(|locker| locker.give_back(grant));
    }

    /// What the snapshot has under a key, if the transaction cannot leave it and there may be a difference.
    fn in_fixed_snapshot(&self, key: &[u8]) -> Result<Option<Option<Row>>> {
        let is_fixed =
            self.locker.is_some_and(|it| it.isolation.get() == Isolation::RepeatableRead);
        let may_differ = is_fixed && self.time > self.overlay.time && self.in_memory(key).is_none();
        let at = || self.overlay.read_at(self.overlay.time);
        may_differ.then(|| self.shard().get(&at(), key)).transpose()
    }

    pub(crate) fn key_of(&self, row: RowRef<'_>) -> Vec<u8> {
        self.shard().key_of(row, false)
    }

    #[inline]
    fn file(&mut self) {
        if !self.unfiled.is_empty() {
            let rows = std::mem::take(&mut self.unfiled).into_sorted();
            rows.into_iter().for_each(|row| self.overlay.set(row.key, None, row.new));
        }
    }

    /// `None` if the disk decides. An insertion of that key must be filed.
    pub(crate) fn in_memory(&self, key: &[u8]) -> Option<Option<&Row>> {
        self.overlay.get(key).or_else(|| self.sealed.get(key).map(Option::as_ref))
    }

    pub(crate) fn rows_in_memory(&mut self, prefix: &[u8]) -> impl Iterator<Item = &Row> {
        self.file();
        let sealed = self.sealed.range(prefix.to_vec()..).take_while(|it| it.0.starts_with(prefix));
        let sealed = sealed.filter(|(key, _)| self.overlay.get(key).is_none());
        self.overlay.starting_with(prefix).chain(sealed.filter_map(|(_, row)| row.as_ref()))
    }

    /// The row under a stored key, as of the last commit that it has looked at.
    pub(crate) fn current(&mut self, key: &[u8]) -> Result<Option<Row>> {
        self.file();
        match self.in_memory(key) {
            Some(current) => Ok(current.cloned()),
            None => self.on_disk(key),
        }
    }

    fn on_disk(&mut self, key: &[u8]) -> Result<Option<Row>> {
        if self.staging.as_ref().is_some_and(|it| it.keys.may_contain(key)) {
            self.await_stage()?;
        }
        match self.began_empty && !self.overlay.staged_keys.may_contain(key) {
            true => Ok(None),
            false => self.probe.get(&self.overlay.shard, key),
        }
    }

    /// The newest row that has these values in its key.
    pub fn get(&mut self, values: RowRef<'_>) -> Result<Option<Row>> {
        self.catch_up();
        self.current(&self.shard().key_prefix(values))
    }

    /// As `get`, for a row that is to be written.
    pub fn get_locked(&mut self, values: RowRef<'_>, mode: RowMode) -> Result<Option<Row>> {
        self.lock_values(values, mode)?;
        let row = self.get(values)?;
        if self.in_fixed_snapshot(&self.shard().key_prefix(values))?.is_some_and(|it| it != row) {
            return Err(conflict("concurrent update"));
        }
        Ok(row)
    }

    /// As `get`, for a row that is to be referenced. It keeps its key until the transaction ends.
    /// One that a fixed snapshot lacks counts only if it `may_be_newer`.
    pub(crate) fn get_shared(
        &mut self,
        values: RowRef<'_>,
        may_be_newer: bool,
    ) -> Result<Option<Row>> {
        let (key, mut row) = (self.shard().key_prefix(values), self.get(values)?);
        if row.is_some() && self.in_memory(&key).is_none() {
            self.lock(&key, RowMode::KeyShare)?;
            if self.catch_up() {
                row = self.current(&key)?;
            }
        }
        match self.in_fixed_snapshot(&key)? {
            Some(None) => Ok(row.filter(|_| may_be_newer)),
            Some(Some(_)) if row.is_none() => Err(conflict("concurrent delete")),
            Some(Some(_)) | None => Ok(row),
        }
    }

    /// The row under a key that is wanted for a new one, once no other transaction is taking or
    /// freeing that. If there is none, the key is locked. Else it `stays` taken, where that matters.
    fn claim(&mut self, key: &[u8], stays: bool) -> Result<Option<Row>> {
        if self.unfiled.may_contain(key) {
            self.file();
        }
        if let Some(own) = self.in_memory(key) {
            return Ok(own.cloned());
        }
        let mut row = self.on_disk(key)?;
        let Some(locker) = self.locker else { return Ok(row) };
        let (shard, stays) =
            (self.shard().id, stays && locker.isolation.get() == Isolation::Serializable);
        loop {
            let is_taken = row.is_some();
            let grant = match (is_taken, stays) {
                (false, _) => self.lock(key, RowMode::KeyWrite)?,
                (true, true) => self.lock(key, RowMode::Presence)?,
                (true, false) => {
                    locker.await_row(shard, key, RowMode::Presence).map(|_| Grant::Lasting)?
                }
            };
            if self.catch_up() {
                row = self.on_disk(key)?;
            }
            if row.is_some() == is_taken {
                break;
            }
            self.give_back(grant);
        }
        if row.is_some() && stays {
            locker.cover(shard, || CoveredRead::Presence(shard, key.to_vec()));
        }
        if row.is_none() && self.in_fixed_snapshot(key)?.flatten().is_some() {
            return Err(conflict("concurrent delete"));
        }
        Ok(row)
    }

    /// For `ON CONFLICT`: the row that keeps out a new one with these values in its key.
    pub(crate) fn claim_values(&mut self, values: RowRef<'_>, stays: bool) -> Result<Option<Row>> {
        let key = self.shard().key_prefix(values);
        let row = self.claim(&key, stays)?;
        if row.is_some() && self.in_fixed_snapshot(&key)? == Some(None) {
            return Err(conflict("concurrent update"));
        }
        Ok(row)
    }

    /// The number of entries that start with `values`, up to `most`. It waits for those that are being removed.
    pub(crate) fn count(&mut self, values: RowRef<'_>, most: usize) -> Result<usize> {
        loop {
            let mut found = Vec::new();
            self.visit(values, &mut |entry| {
                found.push(entry);
                Ok(found.len() < most)
            })?;
            let mut has_waited = false;
            for (locker, entry) in
                self.locker.iter().flat_map(|it| found.iter().map(move |row| (it, row)))
            {
                has_waited |= locker.await_row(
                    self.shard().id,
                    &self.key_of(entry.as_ref()),
                    RowMode::Presence,
                )?;
            }
            if !has_waited {
                return Ok(found.len());
            }
        }
    }

    /// Shows `each` the newest entries that start with `values`, for as long as it returns true.
    pub fn visit(
        &mut self,
        values: RowRef<'_>,
        each: &mut dyn FnMut(Row) -> Result<bool>,
    ) -> Result<()> {
        self.catch_up();
        self.visit_prefix(self.shard().key_prefix(values), each)
    }

    /// Shows `each` the newest entries that start with `values`, from `start` on: in order those in
    /// memory, and then in order those on disk. It leaves either when it returns false.
    pub(crate) fn visit_from(
        &mut self,
        values: RowRef<'_>,
        start: RowRef<'_>,
        each: &mut dyn FnMut(&Row) -> Result<bool>,
    ) -> Result<()> {
        self.catch_up();
        self.await_stage()?;
        self.file();
        let (prefix, start) = (self.shard().key_prefix(values), self.shard().key_prefix(start));
        for row in self.overlay.within(&start, &prefix) {
            if !each(row)? {
                break;
            }
        }

        let (skipped, end) =
            (self.shard().key_prefix(RowRef::default()).len(), [&prefix[..], &[0xff]].concat());
        let mut scan = self.shard().scan_range(
            self.read_at(),
            (&start[skipped..], Some(&end[skipped..])),
            false,
            2,
        );
        while let Some(chunk) = scan.next_chunk(|key| self.in_memory(key).is_some())? {
            for update in chunk {
                if !each(&update.row)? {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    pub(crate) fn visit_prefix(
        &mut self,
        prefix: Vec<u8>,
        each: &mut dyn FnMut(Row) -> Result<bool>,
    ) -> Result<()> {
        self.await_stage()?;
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
        if self.claim(&key, true)?.is_some() {
            return Ok(Some(Duplicate(row)));
        }
        self.unfiled.push(key, row);
        self.stage_if_full().map(|()| None)
    }

    pub(crate) fn is_taken(&mut self, row: &Row) -> Result<bool> {
        let key = self.key_of(row.as_ref());
        Ok(self.claim(&key, true)?.is_some())
    }

    /// For a row whose key is known to be free, and that no other transaction can come by.
    pub fn insert_unchecked(&mut self, row: Row) -> Result<()> {
        self.unfiled.push(self.key_of(row.as_ref()), row);
        self.stage_if_full()
    }

    /// Removes `old`, and puts `new` in its place now or in [`KeyedWriter::insert_moved`]. The table's row is locked.
    pub fn replace(&mut self, old: Option<RowRef<'_>>, mut new: Option<Row>) -> Result<()> {
        let key = old.map(|old| self.key_of(old));
        if let Some(moved) = new.take_if(|new| Some(self.key_of(new.as_ref())) != key) {
            self.moved_bytes += size_of::<Row>() + moved.bytes().len();
            self.moved.push(moved);
        }
        if let (Some(key), None) = (&key, &new) {
            self.lock(key, RowMode::KeyWrite)?;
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
        if self.is_intake {
            return Ok(());
        }
        if !self.unfiled.is_empty() && self.overlay.can_open_stage(self.unfiled.bytes) {
            self.await_stage()?;
            let (mut rows, keys) = self.unfiled.take_unsorted();
            let stage = self.overlay.open_stage(self.server.new_stamp(), &mut rows)?;
            self.staging = Some(Staging::start(stage, rows, keys)?);
        }
        if self.overlay.is_full_with(self.unfiled.bytes) { self.stage() } else { Ok(()) }
    }

    fn await_stage(&mut self) -> Result<()> {
        if let Some(mut staging) = self.staging.take() {
            staging.finish()?;
            self.probe = self.server.storage().probe(self.read_at());
        }
        Ok(())
    }

    /// Moves what it holds to the disk.
    pub(crate) fn stage(&mut self) -> Result<()> {
        self.await_stage()?;
        self.file();
        self.overlay.stage(self.server.new_stamp())?;
        self.probe = self.server.storage().probe(self.read_at());
        Ok(())
    }

    /// Removes every row that lies in its own shard.
    pub(crate) fn clear(mut self) -> Result<Overlay> {
        let was_empty = self.began_empty;
        self.catch_up();
        let (stamp, began_empty) = (self.server.new_stamp(), was_empty && self.began_empty);
        let overlay = self.finish()?;
        Ok(if overlay.has_changes() || !began_empty { overlay.truncated(stamp) } else { overlay })
    }

    pub fn finish(mut self) -> Result<Overlay> {
        // The last rows of a load are written while those before them are.
        if self.staging.is_some() && self.overlay.can_end_with_stage(self.unfiled.bytes) {
            let mut rows = std::mem::take(&mut self.unfiled).into_sorted();
            self.overlay.open_stage(self.server.new_stamp(), &mut rows)?.write(&rows, 1)?;
        }
        self.file();
        self.await_stage().map(|()| self.overlay)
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
        self.look_again();
    }
}
