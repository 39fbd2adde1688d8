//! Locking a row that a query has found, and telling what has become of it since the snapshot.

use freshet_catalog::Object;
use freshet_expr::Scalar;
use freshet_repr::{Error, LockMode, LockWait, Result, Row, RowRef, ShardId, Time, error};
use freshet_storage::ReadAt;

use crate::locks::{CoveredRead, Isolation, RowMode};
use crate::partitions::{leaves_of, leaves_with_key};
use crate::workspace::table_of;
use crate::{TableRead, Tables, conflict};

/// With more, the statement is a join and no look-up.
const MAX_MISSED_KEYS: usize = 256;

pub(crate) enum Locked {
    Same,
    /// With the table's stored columns.
    Changed(Row),
    Gone,
    /// Another holds it, or has changed it and was not to be waited for.
    Passed,
}

impl Tables<'_> {
    /// `FOR UPDATE` and its kin. False if the row is skipped. `row` has all stored columns.
    pub fn lock_found_row(
        &self,
        table: &Object,
        row: RowRef<'_>,
        mode: RowMode,
        wait: LockWait,
    ) -> Result<bool> {
        match self.lock_row(table, row, mode, wait)? {
            Locked::Same => Ok(true),
            Locked::Passed if wait == LockWait::SkipLocked => Ok(false),
            Locked::Passed => Err(error!(
                LOCK_NOT_AVAILABLE,
                "could not obtain lock on row in relation \"{}\"", table.name
            )),
            Locked::Changed(_) | Locked::Gone => Err(self.locker.restart("concurrent update")),
        }
    }

    /// Locks a row that is to be updated in place, if it is all that the statement has read. Returns
    /// its next version if that comes with an offer. Else [`Tables::lock_row`] goes on from there.
    pub(crate) fn take_offer(&self, table: &Object, row: RowRef<'_>) -> Result<Option<Row>> {
        let id = table_of(table)?.durable.shard;
        if table.item.is_in_tree() || self.is_private(id) {
            return Ok(None);
        }
        let shard = self.shard(id)?;
        let key = shard.key_of(row, false);
        if !self.reads.borrow().has_only_keys(|table, read| (table, read) == (id, &key[..])) {
            return Ok(None);
        }
        match self.locker.lock_row_or_take_offer(id, &key)? {
            // Another key has the same hash.
            Some(offered) if shard.key_of(offered.as_ref(), false) != key => {
                Err(self.locker.restart("concurrent update"))
            }
            Some(offered) => {
                self.cover_read(id, key);
                Ok(Some(offered))
            }
            None => Ok(None),
        }
    }

    /// For a row whose lock keeps it as it was read.
    fn cover_read(&self, id: ShardId, key: Vec<u8>) {
        if self.reads.borrow_mut().tables.get_mut(&id).is_some_and(|it| it.remove_key(&key)) {
            self.locker.cover(id, || CoveredRead::Row(id, key));
        }
    }

    pub(crate) fn lock_row(
        &self,
        table: &Object,
        row: RowRef<'_>,
        mode: RowMode,
        wait: LockWait,
    ) -> Result<Locked> {
        let (leaf, row_id) = match table.item.partitioning() {
            None => (table, None),
            Some(_) => self.leaf_of(table, row).map(|(leaf, row_id)| (leaf, Some(row_id)))?,
        };
        if row_id.is_some() {
            self.lock_table(leaf, LockMode::RowShare)?;
        }
        let id = table_of(leaf)?.durable.shard;
        if self.is_private(id) {
            return Ok(Locked::Same);
        }
        let (shard, overlay) = (self.shard(id)?, self.writes.overlays.get(&id));
        let key = row_id.map_or_else(|| shard.key_of(row, false), |it| shard.key_prefix(it));
        let Some(grant) = self.locker.lock_row(id, &key, mode, wait)? else {
            return Ok(Locked::Passed);
        };
        let newest = shard.upper().saturating_sub(1);
        if newest > self.time && overlay.is_none_or(|it| it.get(&key).is_none()) {
            let at = overlay.map_or(ReadAt::committed(newest), |it| it.read_at(newest));
            let mut found = shard.get(&at, &key)?;
            if row_id.is_some() {
                let part = self.part(table, leaf)?;
                found = found.map(|row| part.as_the_tables(row));
            }
            let is_same = |new: &Row| {
                new.bytes() == row.bytes()
                    || (mode == RowMode::KeyShare && self.has_same_keys(table, row, new))
            };
            if !found.as_ref().is_some_and(is_same) {
                return match (self.locker.isolation.get(), found) {
                    (Isolation::RepeatableRead, Some(_)) => Err(conflict("concurrent update")),
                    (Isolation::RepeatableRead, None) => Err(conflict("concurrent delete")),
                    // It has been locked since the statement began.
                    _ if wait == LockWait::SkipLocked => {
                        self.locker.give_back(grant);
                        Ok(Locked::Passed)
                    }
                    (_, Some(new)) => Ok(Locked::Changed(new)),
                    (Isolation::ReadCommitted, None) => {
                        self.refuse_moved(leaf, row).map(|()| Locked::Gone)
                    }
                    (Isolation::Serializable, None) => Ok(Locked::Gone),
                };
            }
        }
        if mode > RowMode::KeyShare {
            self.cover_read(id, key);
        }
        Ok(Locked::Same)
    }

    /// Locks the keys that a statement has looked up and then not locked, mostly for want of a row.
    /// Another transaction that comes to the same key then waits, where else one of them would fail.
    pub fn lock_missed_keys(&self, table: &Object, mode: RowMode) -> Result<()> {
        let (table, reads) = (table_of(table)?, self.reads.borrow());
        let unique = self.catalog.unique_keys(table.collection).filter_map(|(_, key)| key.durable);
        for id in [table.durable].into_iter().chain(unique).map(|it| it.shard) {
            let keys = reads.tables.get(&id).filter(|_| !self.is_private(id)).map(TableRead::keys);
            for key in keys.filter(|it| it.len() <= MAX_MISSED_KEYS).into_iter().flatten() {
                self.locker.lock_row(id, key, mode.min(RowMode::NoKeyUpdate), LockWait::Block)?;
            }
        }
        Ok(())
    }

    /// With the row's id.
    fn leaf_of<'o, 'r>(
        &'o self,
        table: &'o Object,
        row: RowRef<'r>,
    ) -> Result<(&'o Object, RowRef<'r>)> {
        let width = table_of(table)?.columns.len();
        let (columns, row_id) =
            (Vec::from_iter((0..width).map(Scalar::Column)), row.split_at(width).1);
        let leaves = leaves_with_key(self.catalog, table, &columns, row);
        for leaf in &leaves {
            let overlay = || self.overlay(table_of(leaf)?.durable.shard);
            if leaves.len() == 1 || overlay()?.row_at(self.time, row_id)?.is_some() {
                return Ok((leaf, row_id));
            }
        }
        // Another write of the statement has deleted it.
        let first =
            leaves.first().ok_or_else(|| Error::internal("no partition has a stored row"))?;
        Ok((first, row_id))
    }

    fn has_same_keys(&self, table: &Object, old: RowRef<'_>, new: &Row) -> bool {
        let keys =
            table.item.relation().into_iter().flat_map(|(id, _)| self.catalog.unique_keys(id));
        let mut columns = keys.filter_map(|(_, key)| key.collated_columns()).flatten();
        columns.all(|column| old.iter().nth(column) == new.iter().nth(column))
    }

    /// For a row that has gone from `leaf`.
    fn refuse_moved(&self, leaf: &Object, row: RowRef<'_>) -> Result<()> {
        let root = self.catalog.lineage(leaf.id).skip(1).last();
        let row_id = row.split_at(table_of(leaf)?.columns.len()).1;
        for other in root.into_iter().flat_map(|root| leaves_of(self.catalog, root)) {
            if self.newest_row(other, row_id)?.is_some() {
                return Err(error!(
                    SERIALIZATION_FAILURE,
                    "tuple to be locked was already moved to another partition due to concurrent update"
                ));
            }
        }
        Ok(())
    }

    /// What is stored under the key of `row` at a time, or else now, beneath the transaction's writes.
    pub(crate) fn version_at(
        &self,
        table: &Object,
        row: RowRef<'_>,
        time: Option<Time>,
    ) -> Result<Option<Row>> {
        let find = |leaf: &Object, key: RowRef<'_>| match time {
            Some(time) => self.overlay(table_of(leaf)?.durable.shard)?.row_at(time, key),
            None => self.newest_row(leaf, key),
        };
        if table.item.partitioning().is_none() {
            let values = Vec::from_iter(row.iter());
            return find(
                table,
                Row::pack(table_of(table)?.key_columns().iter().map(|at| values[*at])).as_ref(),
            );
        }
        let (leaf, row_id) = self.leaf_of(table, row)?;
        let part = self.part(table, leaf)?;
        Ok(find(leaf, row_id)?.map(|row| part.as_the_tables(row)))
    }

    /// As the last commit, or the transaction, has left it.
    pub(crate) fn newest_row(&self, table: &Object, values: RowRef<'_>) -> Result<Option<Row>> {
        let overlay = self.overlay(table_of(table)?.durable.shard)?;
        overlay.row_at(self.time.max(overlay.shard.upper().saturating_sub(1)), values)
    }
}
