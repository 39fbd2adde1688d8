//! Checking what a transaction read against what has committed since.

mod ranges;
mod selection;

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;
use freshet_catalog::CatalogReads;
use freshet_repr::{Arena, Error, Interrupt, Result, ShardId, Time, Update, error};
use freshet_storage::Shard;

pub use self::ranges::{OpenRanges, ReadRanges};
pub use self::selection::Selections;

pub fn conflict(cause: &str) -> Error {
    error!(SERIALIZATION_FAILURE, "could not serialize access due to {cause}")
        .with_hint("The transaction might succeed if retried. ALTER DATABASE, ROLE or SYSTEM can SET default_transaction_isolation = 'read committed'.")
}

/// What a transaction has read, for its commit to check.
#[derive(Default)]
pub struct ReadSet {
    /// Its reads of the catalog. Most transactions have no other, and so copy nothing.
    pub first_statement: Option<Arc<CatalogReads>>,
    pub catalog: CatalogReads,
    /// What its definitions and writes have read of the catalog. That is checked at every isolation level.
    pub relied: CatalogReads,
    pub tables: BTreeMap<ShardId, TableRead>,
}

impl ReadSet {
    pub fn add_statement(&mut self, reads: &Arc<CatalogReads>) {
        if !Arc::ptr_eq(self.first_statement.get_or_insert_with(|| Arc::clone(reads)), reads) {
            self.catalog.extend(reads);
        }
    }

    pub fn of_catalog(&self) -> impl Iterator<Item = &CatalogReads> {
        self.first_statement.as_deref().into_iter().chain([&self.catalog])
    }

    pub fn is_empty(&self) -> bool {
        self.first_statement.is_none()
            && self.tables.is_empty()
            && self.relied.is_empty()
            && self.catalog.is_empty()
    }

    pub fn absorb(&mut self, other: ReadSet) {
        if self.is_empty() {
            return *self = other;
        }
        other.first_statement.inspect(|reads| self.add_statement(reads));
        self.catalog.extend(&other.catalog);
        self.relied.extend(&other.relied);
        for read in other.tables.into_values().filter(|read| !read.is_empty()) {
            self.table(&read.shard, read.checked).absorb(read);
        }
    }

    /// Whether all that it has of rows is a few keys that pass `test`.
    pub fn has_only_keys(&self, test: impl Fn(ShardId, &[u8]) -> bool) -> bool {
        self.tables.iter().all(|(id, TableRead { keys, present, selections, .. })| {
            let is_few = keys.len() <= FEW_KEYS && present.is_empty() && selections.is_empty();
            is_few && keys.iter().all(|key| test(*id, key))
        })
    }

    /// Keeps the rows that a level below `SERIALIZABLE` checks.
    pub fn forget_queries(&mut self) {
        self.tables.retain(|_, read| read.is_relied_on);
    }

    /// `time` is that of the snapshot that is being read.
    pub fn table(&mut self, shard: &Arc<Shard>, time: Time) -> &mut TableRead {
        let nothing = || TableRead {
            shard: Arc::clone(shard),
            keys: HashSet::default(),
            present: HashSet::default(),
            selections: Selections::default(),
            is_relied_on: false,
            checked: time,
        };
        let read = self.tables.entry(shard.id).or_insert_with(nothing);
        // Conditions are over the columns of one version, so reading two counts as reading all.
        if !Arc::ptr_eq(&read.shard, shard) {
            read.add_everything();
        }
        read.checked = read.checked.min(time);
        read
    }
}

impl AsMut<CatalogReads> for ReadSet {
    fn as_mut(&mut self) -> &mut CatalogReads {
        &mut self.catalog
    }
}

/// What a transaction has read of one table.
pub struct TableRead {
    pub shard: Arc<Shard>,
    /// The stored keys that were looked up.
    keys: HashSet<Vec<u8>>,
    /// The stored keys of rows that were found, where nothing mattered but that they exist.
    present: HashSet<Vec<u8>>,
    /// All other reads.
    pub selections: Selections,
    /// Whether a definition holds only while all of it stays as it is.
    pub is_relied_on: bool,
    /// No commit up to this time conflicts.
    checked: Time,
}

/// Beyond this many keys, a read counts as one of the whole table.
const MAX_KEYS: usize = 1 << 20;
const FEW_KEYS: usize = 16;

/// Who looks for conflicts, and until when.
#[derive(Clone, Copy)]
pub enum Checker<'a> {
    /// The commit's own thread. After that time, a row that only a function could tell of counts as read.
    Owner(&'a Interrupt),
    /// It calls no function for a commit, and leaves undecided what takes longer.
    Leader(&'a Interrupt),
}

impl TableRead {
    pub fn add_key(&mut self, key: Vec<u8>) {
        if self.keys.len() < MAX_KEYS {
            self.keys.insert(key);
        } else {
            self.add_everything();
        }
    }

    /// Returns whether it was there.
    pub(crate) fn remove_key(&mut self, key: &[u8]) -> bool {
        self.keys.remove(key)
    }

    pub fn keys(&self) -> impl ExactSizeIterator<Item = &Vec<u8>> {
        self.keys.iter()
    }

    fn absorb(&mut self, other: TableRead) {
        other.keys.into_iter().for_each(|key| self.add_key(key));
        other.present.into_iter().for_each(|key| self.add_presence(key));
        self.selections.absorb(other.selections);
        self.is_relied_on |= other.is_relied_on;
    }

    pub fn rely_on_everything(&mut self) {
        self.is_relied_on = true;
        self.add_everything();
    }

    pub fn add_presence(&mut self, key: Vec<u8>) {
        if self.present.len() < MAX_KEYS {
            self.present.insert(key);
        } else {
            self.add_everything();
        }
    }

    pub fn add_everything(&mut self) {
        self.selections.add_everything();
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty() && self.present.is_empty() && self.selections.is_empty()
    }

    /// An update shows the row as it was and as it is, so leaving a selection counts as entering does.
    /// False if the checker cannot tell.
    pub fn check_updates(&self, updates: &[Update], checker: Checker<'_>) -> Result<bool> {
        let (Checker::Owner(patience) | Checker::Leader(patience)) = checker;
        let (may_call, mut arena) = (matches!(checker, Checker::Owner(_)), Arena::new());
        for (index, update) in updates.iter().enumerate() {
            let has_keys = !self.keys.is_empty() || !self.present.is_empty();
            let key =
                if has_keys { self.shard.key_of(update.row.as_ref(), false) } else { Vec::new() };
            // The log has a row's new version right after its old one.
            let is_renewed = || {
                updates.get(index + 1).is_some_and(|next| {
                    next.time == update.time && self.shard.key_of(next.row.as_ref(), false) == key
                })
            };
            let mut contains = |may_call| {
                self.selections.contains(update.row.as_ref(), &mut arena, (may_call, patience))
            };
            let is_selected = match patience.check() {
                Ok(()) => contains(may_call),
                Err(_) => may_call.then(|| contains(false).unwrap_or(true)),
            };
            let Some(is_selected) = is_selected else { return Ok(false) };
            if is_selected
                || self.keys.contains(&key)
                || (update.diff < 0 && self.present.contains(&key) && !is_renewed())
            {
                return Err(conflict("concurrent update"));
            }
        }
        Ok(true)
    }

    /// Against the commits up to `now`.
    pub fn check_log(
        &mut self,
        now: Time,
        (checker, interrupt): (Checker<'_>, &Interrupt),
    ) -> Result<bool> {
        let (start, end) = (self.checked + 1, self.shard.upper().min(now + 1));
        if self.is_empty() || start >= end {
            self.checked = self.checked.max(now);
            return Ok(true);
        }
        if self.shard.is_truncated_within(start, end) {
            return Err(conflict("a concurrent TRUNCATE"));
        }
        let mut changes = self.shard.changes(start);
        while changes.position() < end {
            interrupt.check()?;
            if !self.check_updates(&changes.next_chunk(end)?, checker)? {
                return Ok(false);
            }
        }
        self.checked = now;
        Ok(true)
    }
}
