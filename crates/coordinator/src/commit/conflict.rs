//! Checking what a transaction read against what has committed since.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use freshet_repr::{Arena, Error, Interrupt, Result, Time, Update, error};
use freshet_storage::{Batch, ReadAt, Shard, TableWrite};

use super::{Commit, Selections};

pub fn conflict(cause: &str) -> Error {
    error!(SERIALIZATION_FAILURE, "could not serialize access due to {cause}")
        .with_hint("The transaction might succeed if retried.")
}

/// What a transaction has read of one table.
pub struct TableRead {
    shard: Arc<Shard>,
    /// The stored keys that were looked up.
    keys: HashSet<Vec<u8>>,
    /// The stored keys of rows that were found, where nothing mattered but that they exist.
    present: HashSet<Vec<u8>>,
    /// All other reads.
    pub selections: Selections,
    /// No commit up to this time conflicts.
    checked: Time,
}

/// Beyond this many keys, a read counts as one of the whole table.
const MAX_KEYS: usize = 1 << 20;

/// How long the leader looks for one commit's conflicts.
const LEADER_TIME: Duration = Duration::from_millis(5);

/// Who looks for conflicts, and until when.
#[derive(Clone, Copy)]
enum Checker<'a> {
    /// The commit's own thread. After that time, rows count as read.
    Owner(&'a Interrupt),
    /// It calls no function for a commit, and leaves undecided what takes longer.
    Leader(&'a Interrupt),
}

impl TableRead {
    pub fn nothing(shard: Arc<Shard>, time: Time) -> TableRead {
        TableRead {
            shard,
            keys: HashSet::default(),
            present: HashSet::default(),
            selections: Selections::default(),
            checked: time,
        }
    }

    /// What is read from now on is read through `shard`. Conditions are over the columns of one
    /// version, so reading two counts as reading all.
    pub fn read_through(&mut self, shard: &Arc<Shard>) {
        if !Arc::ptr_eq(&self.shard, shard) {
            self.add_everything();
        }
    }

    pub fn add_key(&mut self, key: Vec<u8>) {
        if self.keys.len() < MAX_KEYS {
            self.keys.insert(key);
        } else {
            self.add_everything();
        }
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

    fn is_empty(&self) -> bool {
        self.keys.is_empty() && self.present.is_empty() && self.selections.is_empty()
    }

    /// An update shows the row as it was and as it is, so leaving a selection counts as entering does.
    /// False if the checker cannot tell.
    fn check_updates(
        &self,
        write: Option<(&TableWrite, Time)>,
        updates: &[Update],
        checker: Checker<'_>,
    ) -> Result<bool> {
        let own = write.filter(|(write, _)| !write.stages.is_empty());
        let own = own.map(|(write, time)| ReadAt::with_own(time, &write.stages, write.new_heap));
        let changes = write.map_or(&[][..], |(write, _)| &write.changes);
        let (Checker::Owner(patience) | Checker::Leader(patience)) = checker;
        let (may_call, mut arena) = (matches!(checker, Checker::Owner(_)), Arena::new());
        for (index, update) in updates.iter().enumerate() {
            let key = self.shard.key_of(update.row.as_ref(), false);
            // The log has a row's new version right after its old one.
            let is_renewed = || {
                updates.get(index + 1).is_some_and(|next| {
                    next.time == update.time && self.shard.key_of(next.row.as_ref(), false) == key
                })
            };
            let is_selected = match patience.check() {
                Ok(()) => {
                    self.selections.contains(update.row.as_ref(), &mut arena, (may_call, patience))
                }
                Err(_) => may_call.then_some(!self.selections.is_empty()),
            };
            let Some(is_selected) = is_selected else { return Ok(false) };
            if is_selected
                || self.keys.contains(&key)
                || (update.diff < 0 && self.present.contains(&key) && !is_renewed())
                || changes.binary_search_by(|change| change.key.cmp(&key)).is_ok()
                || own.as_ref().map_or(Ok(false), |own| self.shard.is_staged(own, &key))?
            {
                return Err(conflict("concurrent update"));
            }
        }
        Ok(true)
    }

    /// Against the commits up to `now`.
    fn check_log(
        &mut self,
        write: Option<(&TableWrite, Time)>,
        now: Time,
        (checker, interrupt): (Checker<'_>, &Interrupt),
    ) -> Result<bool> {
        let (start, end) = (self.checked + 1, self.shard.upper().min(now + 1));
        if start < end && self.shard.is_truncated_within(start, end) {
            let only_inserts = write.is_none_or(|(write, _)| {
                write.stages.is_empty() && write.changes.iter().all(|change| change.old.is_none())
            });
            if !(self.is_empty() && only_inserts) {
                return Err(conflict("a concurrent TRUNCATE"));
            }
        }
        let mut changes = self.shard.changes(start);
        while changes.position() < end {
            interrupt.check()?;
            if !self.check_updates(write, &changes.next_chunk(end)?, checker)? {
                return Ok(false);
            }
            changes.skip_truncation();
        }
        self.checked = now;
        Ok(true)
    }
}

impl Commit {
    /// Each read that can conflict, with the write that counts as a read too and its snapshot's
    /// time.
    fn checks(&mut self) -> impl Iterator<Item = (&mut TableRead, Option<(&TableWrite, Time)>)> {
        let (writes, time) = (&self.writes, self.snapshot.time());
        self.reads.iter_mut().filter_map(move |(id, read)| {
            let write = writes.iter().find(|it| it.shard.id == *id);
            (write.is_some() || !read.is_empty()).then_some((read, write.map(|it| (it, time))))
        })
    }

    /// Checks against the commits up to `now`, which are published.
    pub(super) fn check_published(
        &mut self,
        now: Time,
        interrupt: &Interrupt,
        patience: &Interrupt,
    ) -> Result<()> {
        for (read, write) in self.checks() {
            let checked = read.check_log(write, now, (Checker::Owner(patience), interrupt));
            checked.or_else(|error| interrupt.check().and(Err(error)))?;
        }
        self.snapshot.check()
    }

    /// Checks against all that `check_published` has not seen: the commits up to `published`, and
    /// the earlier ones of the same group. False if that is undecided.
    pub(super) fn check_remaining(&mut self, published: Time, batch: &Batch<'_>) -> Result<bool> {
        let (never, patience) = (Interrupt::default(), Interrupt::default());
        patience.set_timeout(Some(LEADER_TIME));
        let checker = Checker::Leader(&patience);
        for (read, write) in self.checks() {
            let is_decided = !batch.has_bulk_write(read.shard.id)
                && read.check_log(write, published, (checker, &never))?
                && read.check_updates(write, &batch.pending(&read.shard), checker)?;
            if !is_decided {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
