//! Running a statement under its locks, and again when it meets something newer than its snapshot.
//!
//! `UPDATE t SET n = n + 1 WHERE k = 7` reads `n = 1`, and then waits for the row while another
//! transaction commits `n = 2`. So it is undone, but keeps the lock. The snapshot moves to the present,
//! provided that the earlier statements would read the same there, and the second run writes `n = 3`.

use crate::transaction::Transaction;
use std::rc::Rc;
use std::time::{Duration, Instant};

use freshet_bind::Command;
use freshet_coordinator::Footprint;
use freshet_repr::{Error, LockMode, LockWait, Result, SqlState, bail};
use freshet_table::locks::Isolation;

use crate::client::Status;
use crate::executor::Outcome;
use crate::prepared::Planned;
use crate::session::Session;
use crate::table_locks::{Effect, TableLocks};
use crate::transaction::SessionContext;

/// A statement gets precedence after so many runs, or after two if they take that long.
const QUICK_RUNS: u32 = 8;
const QUICK_RUN: Duration = Duration::from_millis(10);
/// With precedence it loses only if it has had to wait for somebody.
const MAX_RUNS: u32 = 30;

fn is_conflict(error: &Error) -> bool {
    error.state == SqlState::SERIALIZATION_FAILURE
}

impl Session {
    pub fn run_restarting(
        &mut self,
        bind: impl Fn(&Session) -> Result<Rc<Planned>>,
        mut start: impl FnMut(&mut Session, Rc<Planned>, &SessionContext) -> Result<Outcome>,
    ) -> Result<Outcome> {
        let (mut runs, mut precedence, mut footprint) = (0, None, Footprint::default());
        loop {
            let planned = self.bind_under_locks(&bind)?;
            let locks = Rc::clone(&planned.locks);
            if locks.effect == Effect::Reads {
                let session_context = &self.announce(&planned)?;
                return start(self, planned, session_context);
            }
            let transaction = self.block.open()?;
            transaction.begin_statement();
            let (savepoint, began) = (transaction.savepoint(), Instant::now());
            let (portals, notices) = (self.portals.opened(), self.notices.count());
            let advisory = self.effects.locks.borrow().counts();
            let settings = locks.calls.is_by_row().then(|| self.settings.clone());

            let outcome = self.announce(&planned).and_then(|session_context| {
                let outcome = start(self, planned, &session_context)?;
                let transaction = self.block.open()?;
                transaction.finish_building(
                    &locks.at_end,
                    &savepoint,
                    self.process_id,
                    &session_context,
                )?;
                self.end_statement(&locks).map(|()| outcome)
            });
            let error = match outcome {
                Ok(outcome) => {
                    // An implicit transaction keeps it for its commit.
                    if precedence.is_some() && self.block.status == Status::Idle {
                        self.block.precedence = precedence;
                    }
                    return Ok(outcome);
                }
                Err(error) => error,
            };
            let transaction = self.block.open()?;
            transaction.add_to_footprint(&mut footprint);
            transaction.rollback_to(&savepoint);
            // The error may tell of their rows.
            transaction.await_inherited_commits(&self.interrupt)?;
            // Keys are checked among the newest rows, which the statement's queries must agree with.
            let mixes_times = error.state.code().starts_with("23")
                && self.locker.isolation.get() == Isolation::Serializable
                && transaction.advance(&self.interrupt).is_err_and(|it| is_conflict(&it));
            if !(self.locker.take_wish_to_restart() || mixes_times) {
                return Err(error);
            }
            runs += 1;
            if runs > MAX_RUNS && self.locker.isolation.get() != Isolation::ReadCommitted {
                self.attempt = None;
                return Err(error);
            }
            transaction.forget_statement();
            self.portals.close_after(portals);
            self.notices.truncate(notices);
            self.effects.take_pending();
            settings.into_iter().for_each(|settings| self.settings = settings);
            self.effects.locks.borrow_mut().restore_counts(advisory);
            if runs >= QUICK_RUNS || (runs >= 2 && began.elapsed() > QUICK_RUN) {
                drop(precedence.take());
                precedence = Some(self.coordinator.take_precedence(
                    self.process_id,
                    &footprint,
                    &self.interrupt,
                )?);
            }
            transaction.advance(&self.interrupt)?;
        }
    }

    /// What is bound holds for the catalog as it is under the statement's locks.
    pub fn bind_under_locks(
        &mut self,
        bind: impl Fn(&Session) -> Result<Rc<Planned>>,
    ) -> Result<Rc<Planned>> {
        for round in 0.. {
            let planned = self.bind_after_upstream(&bind, |it| &it.bound)?;
            if let Command::Lock { .. } = planned.bound.command {
                self.block.require_block("LOCK TABLE")?;
            }
            let transaction = self.block.open()?;
            if transaction.needs_inherited_commits(&planned) {
                transaction.advance_past_inherited_commits(&self.interrupt)?;
                continue;
            }
            let before = self.take_locks(&planned.locks)?;
            let after = self.block.open()?.catalog();
            // Under a stream of other definitions, only those count that it has read.
            let holds = |before| {
                after.is_same(before) || (round > 2 && planned.bound.reads.agree(before, after))
            };
            if before.as_ref().is_none_or(holds) {
                self.block.has_queried |= !matches!(planned.bound.command, Command::Lock { .. });
                return Ok(planned);
            }
        }
        Err(Error::internal("a statement was never bound"))
    }

    /// Returns the catalog that it had, if the snapshot may have moved.
    fn take_locks(&mut self, locks: &TableLocks) -> Result<Option<freshet_catalog::Catalog>> {
        if let Some(strength) = locks.clause {
            self.settings.current().check_writable(&format!("SELECT {}", strength.clause()))?;
        }
        let (locker, mut has_waited, mut guarded) = (&*self.locker, false, Vec::new());
        let wait = if locks.is_nowait { LockWait::NoWait } else { LockWait::Block };
        for &(id, mode) in locks.objects.iter().filter(|(id, mode)| !locker.holds(*id, *mode)) {
            let Some(waited) = locker.lock_object(id, mode, wait)? else {
                let catalog = self.catalog();
                let name = catalog.get(id).map_or("", |it| &it.name);
                bail!(LOCK_NOT_AVAILABLE, "could not obtain lock on relation \"{name}\"");
            };
            has_waited |= waited;
            guarded.extend((mode != LockMode::AccessShare).then_some(id));
        }
        for name in &locks.names {
            has_waited |= locker.lock_name(name)? == Some(true);
        }
        if locks.effect == Effect::Defines {
            self.refuse_tables_in_use(locks)?;
        } else if locks.effect == Effect::Reads && (!has_waited || self.nesting.is_stable) {
            return Ok(None);
        }
        let may_move = locker.isolation.get() != Isolation::RepeatableRead
            || (has_waited && !self.block.has_queried);
        self.block.has_locked |= locks.effect > Effect::Holds || locks.clause.is_some();
        let transaction = self.block.open()?;
        let before = transaction.catalog().clone();
        let has_moved = may_move && transaction.try_advance(&self.interrupt)?;
        if !has_moved && !transaction.are_current(&guarded) {
            transaction.advance(&self.interrupt)?;
        }
        Ok(Some(before))
    }

    /// A definition must not change a table under a statement around it, or under a trigger that is yet to fire.
    fn refuse_tables_in_use(&self, locks: &TableLocks) -> Result<()> {
        let (catalog, written) = (self.catalog(), self.effects.written_tables.borrow());
        let agenda = self.block.transaction.as_ref().and_then(Transaction::agenda);
        let changed = locks
            .objects
            .iter()
            .filter(|(_, mode)| *mode >= LockMode::Share)
            .map(|(id, _)| id)
            .chain(&locks.at_end);
        for table in changed.filter_map(|id| catalog.get(*id)) {
            let cause = if catalog.lineage(table.id).any(|it| written.contains(&it.id)) {
                "it is being used by active queries in this session"
            } else if agenda
                .is_some_and(|it| it.firings.iter().any(|it| it.armed.relation().id == table.id))
            {
                "it has pending trigger events"
            } else {
                continue;
            };
            bail!(OBJECT_IN_USE, "cannot change table \"{}\" because {cause}", table.name);
        }
        Ok(())
    }

    /// Fails if what it has read has changed since its snapshot, which the commit would find too.
    pub fn end_statement(&mut self, locks: &TableLocks) -> Result<()> {
        let (is_explicit, transaction) = (self.block.status == Status::InBlock, self.block.open()?);
        let checked = match (self.locker.isolation.get(), locks.effect) {
            (_, Effect::Reads | Effect::Holds) => Ok(()),
            (Isolation::ReadCommitted | Isolation::RepeatableRead, Effect::Changes) => Ok(()),
            (Isolation::RepeatableRead, Effect::Defines) => {
                transaction.check_relied_on(&self.interrupt)
            }
            (Isolation::ReadCommitted | Isolation::Serializable, _) => {
                if is_explicit {
                    transaction.lock_missed_keys(&locks.searched)?;
                }
                transaction.advance(&self.interrupt)
            }
        };
        match checked {
            // Unless it writes later, it can be ordered at its snapshot.
            Err(error)
                if is_conflict(&error)
                    && transaction.is_stuck()
                    && !transaction.has_written()
                    && !locks.inserts =>
            {
                Ok(())
            }
            Err(error) if is_conflict(&error) => Err(self.locker.restart_for(error)),
            other => other,
        }
    }
}
