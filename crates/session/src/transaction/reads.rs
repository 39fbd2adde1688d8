//! What a transaction has read, and moving its snapshot forward under that.
//!
//! Say that it has read row 1 at time 10, and now wants row 2, which has changed at 12. If row 1 has not
//! changed since, it might as well have read that at 12, and goes on from there.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use freshet_coordinator::{Lineage, Snapshot};
use freshet_repr::{Interrupt, ObjectId, Result, SqlState};
use freshet_table::locks::{CoveredRead, Isolation, RowMode};
use freshet_table::{Checker, ReadSet, conflict};

use super::{Transaction, ViewReads};

/// Cursors go on adding to those of their statement, and a rollback does not unread anything.
#[derive(Clone, Default)]
pub struct Reads {
    pub tables: Rc<RefCell<ReadSet>>,
    pub views: Rc<RefCell<ViewReads>>,
}

/// What was read before the running statement, if that can start again.
#[derive(Default)]
pub struct EarlierReads {
    ended: Option<Reads>,
    /// Each with the snapshot that its cursors read.
    open: Vec<(Reads, Arc<Snapshot>)>,
    /// Whether some of them have changed, so that the snapshot has to stay.
    are_stale: bool,
}

impl Reads {
    fn has_cursors(&self) -> bool {
        Rc::strong_count(&self.views) > 1
    }

    fn absorb(&self, other: &Reads) {
        self.tables.borrow_mut().absorb(other.tables.take());
        self.views.borrow_mut().absorb(other.views.take());
    }
}

impl EarlierReads {
    /// Joins those whose cursors have ended, and that are known to hold at the snapshot.
    fn tidy(&mut self, holds: impl Fn(&Arc<Snapshot>) -> bool) {
        for (reads, _) in self.open.extract_if(.., |(reads, at)| !reads.has_cursors() && holds(at))
        {
            self.ended.get_or_insert_default().absorb(&reads);
        }
    }
}

impl Transaction {
    pub(super) fn earlier_reads(&self) -> impl Iterator<Item = &Reads> {
        self.earlier.ended.iter().chain(self.earlier.open.iter().map(|(reads, _)| reads))
    }

    pub(super) fn all_reads(&self) -> impl Iterator<Item = &Reads> {
        self.earlier_reads().chain([&self.reads])
    }

    /// From here on, reads can be forgotten apart from the earlier ones.
    pub fn begin_statement(&mut self) {
        if self.reads.has_cursors() {
            self.earlier.tidy(|at| Arc::ptr_eq(at, &self.snapshot));
            self.earlier.open.push((std::mem::take(&mut self.reads), Arc::clone(&self.snapshot)));
        } else if !self.reads.tables.borrow().is_empty() {
            self.earlier.ended.get_or_insert_default().absorb(&self.reads);
        }
    }

    pub fn forget_statement(&mut self) {
        self.reads = Reads::default();
    }

    pub fn is_stuck(&self) -> bool {
        self.earlier.are_stale
    }

    /// As `advance`, but false in place of a conflict wherever the transaction can stay.
    pub fn try_advance(&mut self, interrupt: &Interrupt) -> Result<bool> {
        if self.locker.isolation.get() == Isolation::ReadCommitted {
            return self.advance(interrupt).map(|()| true);
        }
        if self.is_stuck() {
            return Ok(false);
        }
        match self.advance(interrupt) {
            Err(error) if error.state == SqlState::SERIALIZATION_FAILURE => {
                self.earlier.are_stale = true;
                Ok(false)
            }
            other => other.map(|()| true),
        }
    }

    /// Moves the snapshot to the present. If something that it relies on has changed, that is error 40001.
    pub fn advance(&mut self, interrupt: &Interrupt) -> Result<()> {
        self.coordinator.keep_up_for_reading();
        if self.coordinator.now() == self.time() {
            return Ok(());
        }
        let next = Arc::new(self.coordinator.snapshot());
        let ended = self.earlier.ended.iter().map(|reads| (reads, &self.snapshot));
        let mut earlier = ended.chain(self.earlier.open.iter().map(|(reads, at)| (reads, at)));
        let checked = earlier.try_for_each(|(reads, at)| self.check(reads, (at, &next), interrupt));
        self.earlier.are_stale =
            checked.as_ref().is_err_and(|it| it.state == SqlState::SERIALIZATION_FAILURE);
        checked?;
        self.check(&self.reads, (&self.snapshot, &next), interrupt)?;
        self.private.rebase(&next, &self.coordinator)?;
        let former = std::mem::replace(&mut self.snapshot, next);
        self.earlier.tidy(|_| true);
        if self.reads.has_cursors() {
            self.earlier.open.push((std::mem::take(&mut self.reads), former));
        }
        Ok(())
    }

    /// `reads` were made `at` one snapshot, and are to hold at the `next`.
    fn check(
        &self,
        reads: &Reads,
        (at, next): (&Snapshot, &Snapshot),
        interrupt: &Interrupt,
    ) -> Result<()> {
        let (tables, views) = (&mut *reads.tables.borrow_mut(), &mut *reads.views.borrow_mut());
        let checks_queries = self.locker.isolation.get() != Isolation::ReadCommitted;
        let (before, after) = (self.snapshot.catalog(), next.catalog());
        if !before.is_same(after) {
            let (locked, mut queried) =
                (self.locker.objects(), tables.of_catalog().filter(|_| checks_queries));
            if !tables.relied.agree(before, after)
                || !queried.all(|it| it.agree_but_for(&locked, before, after))
            {
                return Err(conflict("a concurrent change to the catalog"));
            }
        }
        if !checks_queries {
            tables.forget_queries();
            *views = ViewReads::default();
        } else if !views.is_empty() {
            if Lineage::of(&views.maintained()).redefined_at > at.time() {
                return Err(conflict("the replacement of a view"));
            }
            if !Lineage::of(&views.untraced()).is_still_from(at.time() + 1) {
                views.trace(tables, at, interrupt)?;
            }
        }
        for read in tables.tables.values_mut() {
            let checked = read.check_log(next.time(), (Checker::Owner(interrupt), interrupt));
            checked.or_else(|error| interrupt.check().and(Err(error)))?;
        }
        Ok(())
    }

    /// For a definition under a snapshot that stays: it must have seen all rows of its tables.
    pub fn check_relied_on(&self, interrupt: &Interrupt) -> Result<()> {
        let (mut reads, now) = (self.reads.tables.borrow_mut(), self.coordinator.now());
        let mut relied_on = reads.tables.values_mut().filter(|read| read.is_relied_on);
        relied_on.try_for_each(|read| {
            read.check_log(now, (Checker::Owner(interrupt), interrupt)).map(drop)
        })
    }

    /// Whether tables that have just been locked are as the snapshot has them, but for their rows.
    pub fn are_current(&self, tables: &[ObjectId]) -> bool {
        let mut tables = tables.iter().filter_map(|id| self.catalog().get(*id));
        let are_current = tables.all(|table| self.tables().check_current(table).is_ok());
        self.locker.take_wish_to_restart();
        are_current
    }

    pub fn lock_missed_keys(&self, tables: &[(ObjectId, RowMode)]) -> Result<()> {
        let mut tables =
            tables.iter().filter_map(|(id, mode)| Some((self.catalog().get(*id)?, *mode)));
        tables.try_for_each(|(table, mode)| self.tables().lock_missed_keys(table, mode))
    }

    /// Their locks have ended, so the commit has to check them.
    pub fn uncover(&self, covered: Vec<CoveredRead>) {
        let mut reads = self.reads.tables.borrow_mut();
        for read in covered {
            let (CoveredRead::Row(id, _)
            | CoveredRead::Presence(id, _)
            | CoveredRead::Everything(id)) = &read;
            let Some(shard) = self.snapshot.shard(*id) else { continue };
            let table = reads.table(shard, self.time());
            match read {
                CoveredRead::Row(_, key) => table.add_key(key),
                CoveredRead::Presence(_, key) => table.add_presence(key),
                CoveredRead::Everything(_) => table.add_everything(),
            }
        }
    }

    /// All that the commit has to check, as of the snapshot.
    pub(super) fn take_reads(&mut self, interrupt: &Interrupt) -> Result<(ReadSet, ViewReads)> {
        let is_serializable = self.locker.isolation.get() == Isolation::Serializable;
        if is_serializable
            && self.earlier.open.iter().any(|(_, at)| !Arc::ptr_eq(at, &self.snapshot))
        {
            self.advance(interrupt)?;
        }
        let all = self.earlier.ended.take().unwrap_or_else(|| self.reads.clone());
        self.all_reads()
            .filter(|it| !Rc::ptr_eq(&it.views, &all.views))
            .for_each(|it| all.absorb(it));
        let (mut tables, views) = (all.tables.take(), all.views.take());
        if is_serializable {
            return Ok((tables, views));
        }
        tables.forget_queries();
        Ok((
            ReadSet { relied: tables.relied, tables: tables.tables, ..ReadSet::default() },
            ViewReads::default(),
        ))
    }
}
