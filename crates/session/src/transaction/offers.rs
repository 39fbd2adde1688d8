//! A transaction that has built on a commit before that was durable. See `table/src/locks/offer.rs`.

use freshet_bind::Command;
use freshet_repr::{Interrupt, Result};
use freshet_table::locks::Isolation;

use super::{Reads, Transaction};
use crate::prepared::Planned;

impl Transaction {
    /// Not if that commit could have changed what it has read: the statement is to report the conflict.
    pub fn takes_offers(&self) -> bool {
        let is_locked = |reads: &Reads| {
            let is_written = |shard, key: &[u8]| self.private.writes.has_key(shard, key);
            reads.views.borrow().is_empty() && reads.tables.borrow().has_only_keys(is_written)
        };
        !self.has_changed_catalog()
            && match self.isolation() {
                Isolation::ReadCommitted => true,
                Isolation::RepeatableRead => false,
                Isolation::Serializable => self.earlier_reads().all(is_locked),
            }
    }

    /// Only a write of another table, that reads no other and returns nothing, can do without them.
    pub fn needs_inherited_commits(&self, Planned { bound, locks, .. }: &Planned) -> bool {
        self.locker.inherited.borrow().iter().any(|(shard, _)| {
            let Command::Write(write) = &bound.command else { return true };
            write.returning.is_some()
                || locks.objects.len() > 1
                || !write.with.is_empty()
                || write.table.item.durable().is_some_and(|it| it.shard == *shard)
        })
    }

    /// Waits until they are durable.
    pub fn await_inherited_commits(&self, interrupt: &Interrupt) -> Result<()> {
        let last = self.locker.inherited.borrow().iter().copied().max_by_key(|(_, time)| *time);
        last.map_or(Ok(()), |(shard, time)| self.coordinator.await_commit(shard, time, interrupt))
    }

    pub fn advance_past_inherited_commits(&mut self, interrupt: &Interrupt) -> Result<()> {
        if self.locker.inherited.borrow().is_empty() {
            return Ok(());
        }
        self.await_inherited_commits(interrupt)?;
        self.advance(interrupt).map(|()| self.locker.inherited.borrow_mut().clear())
    }
}
