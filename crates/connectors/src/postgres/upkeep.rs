//! What a stream does between transactions: it surveys upstream's catalog, revises tables, starts and
//! ends copies and audits, and answers the sessions that wait for it.

use std::sync::{Arc, Weak};
use std::thread::{Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use freshet_repr::{Error, Interrupt, Result, SqlState};

use super::Lsn;
use super::audit::{Audit, Tally};
use super::members::{Follower, Need};
use super::revision::revise;
use super::snapshot::{Copier, Reason, Snapshot};
use super::spool::Spool;
use super::stream::{PERIOD, Stream};
use super::survey::{Survey, is_outdated};
use super::surveyor::Surveyor;
use crate::{Mending, Refresh, SourceTable};

/// Work on a thread of its own. Dropping it stops the work.
pub struct Errand<'scope, T> {
    interrupt: Interrupt,
    thread: Option<ScopedJoinHandle<'scope, Result<T>>>,
}

#[derive(Default)]
pub struct Upkeep<'scope> {
    /// That of new tables, and that of the others, so that neither waits for the other.
    snapshots: [Option<Snapshot<'scope>>; 2],
    /// Who waits for the second, if it is a refresh.
    refresh: Option<Weak<Refresh>>,
    audit: Option<Audit<'scope>>,
    /// Why the last snapshot of each kind has failed, and the last audit.
    setbacks: [Option<Error>; 3],
    /// A survey by which members are to be noted, once the stream has got to this place.
    unnoted: Option<(Lsn, Arc<Survey>)>,
    /// The ticket of some reads, and the place that they wait for.
    barrier: Option<(Lsn, u64)>,
    /// `None` is at once.
    next_survey: Option<Instant>,
    has_other_access: bool,
}

impl<'scope, T: Send + 'scope> Errand<'scope, T> {
    pub fn start(
        scope: &'scope Scope<'scope, '_>,
        name: &str,
        interrupt: Interrupt,
        work: impl FnOnce() -> Result<T> + Send + 'scope,
    ) -> Result<Errand<'scope, T>> {
        let thread = std::thread::Builder::new()
            .name(name.to_owned())
            .stack_size(freshet_repr::stack::size());
        Ok(Errand {
            interrupt,
            thread: Some(thread.spawn_scoped(scope, work).map_err(Error::internal)?),
        })
    }

    pub fn is_finished(&self) -> bool {
        self.thread.as_ref().is_none_or(ScopedJoinHandle::is_finished)
    }

    fn join(&mut self) -> Result<T> {
        let outcome = self.thread.take().and_then(|thread| thread.join().ok());
        outcome.unwrap_or_else(|| Err(Error::internal("copying or comparing a table panicked")))
    }
}

impl<T> Drop for Errand<'_, T> {
    fn drop(&mut self) {
        self.interrupt.shut_down();
    }
}

impl Upkeep<'_> {
    pub fn spools(&mut self) -> impl Iterator<Item = &mut Spool> {
        self.snapshots.iter_mut().flatten().filter_map(|it| it.spool.as_mut())
    }

    fn is_copying(&self, table: &SourceTable) -> bool {
        self.snapshots.iter().flatten().flat_map(|it| &it.tables).any(|it| it.id == table.id)
    }
}

/// Upstream has changed under the work, or has needed its locks. It is simply done again.
fn is_transient(cause: &Error) -> bool {
    [SqlState::SERIALIZATION_FAILURE, SqlState::QUERY_CANCELED].contains(&cause.state)
}

impl Stream<'_, '_> {
    /// With all transactions so far committed. False if the source has another connection now.
    pub fn tend(&mut self) -> Result<bool> {
        if !Arc::ptr_eq(&self.task.spec(), &self.spec) {
            self.reload()?;
        }
        if self.upkeep.has_other_access {
            return Ok(false);
        }
        if let Some(ticket) = self.task.progress.awaited().filter(|_| self.upkeep.barrier.is_none())
        {
            self.upkeep.barrier = Some((self.router.surveyor.mark()?, ticket));
            self.upkeep.next_survey = None;
        }
        (0..2).try_for_each(|kind| self.tend_snapshot(kind))?;
        self.tend_audit()?;
        self.tend_notes()?;
        self.tend_refreshes()?;
        if self.upkeep.next_survey.is_none_or(|time| Instant::now() >= time) {
            self.survey()?;
        }
        if let Some((mark, ticket)) = self.upkeep.barrier
            && self.reach(mark)?
        {
            self.upkeep.barrier = None;
            self.task.progress.reach(ticket);
        }
        self.report_lag();
        Ok(true)
    }

    /// Whether the stream has got to this place. If not, the server is asked.
    fn reach(&mut self, place: Lsn) -> Result<bool> {
        if self.link.has_reached(place) {
            Ok(true)
        } else {
            self.link.ask_for_position().map(|()| false)
        }
    }

    /// Takes the tables as the catalog has them now.
    pub fn reload(&mut self) -> Result<()> {
        self.spec = self.task.spec();
        self.upkeep.has_other_access = self.spec.access() != self.router.surveyor.access;
        let (loaded, new) = self.task.tables(&self.spec);
        let followers = loaded.iter().map(|table| Follower::open(table, &*self.task.host));
        self.router.set_followers(followers.collect::<Result<_>>()?);
        let is_followed = |table: &Arc<SourceTable>| {
            loaded.iter().chain(&new).any(|it| it.collection == table.collection)
        };
        let is_revised = |table: &Arc<SourceTable>| {
            self.spec.tables.iter().any(|it| it.id == table.id && it.collection != table.collection)
        };
        let is_refresh = self.upkeep.refresh.is_some();
        for (kind, snapshot) in self.upkeep.snapshots.iter_mut().enumerate() {
            let is_wanted =
                |it: &Snapshot<'_>| (kind == 1 && is_refresh) || it.tables.iter().any(is_followed);
            snapshot.take_if(|it| it.tables.iter().any(is_revised) || !is_wanted(it));
        }
        if self.upkeep.audit.as_ref().is_some_and(|it| !is_followed(&it.table)) {
            self.end_audit();
        }
        self.upkeep.next_survey = None;
        Ok(())
    }

    /// At the end of a transaction.
    pub fn report_findings(&mut self) -> Result<()> {
        if std::mem::take(&mut self.router.findings.has_broken) {
            for follower in self.router.followers.iter().filter(|it| it.is_broken()) {
                self.task.set_mending(&follower.table, Some(Mending::Repairing));
            }
            self.upkeep.next_survey =
                self.upkeep.next_survey.filter(|_| self.upkeep.snapshots[1].is_some());
        }
        for (table, cause) in std::mem::take(&mut self.router.findings.failures) {
            self.task.fail_table(&table, cause)?;
            self.router.followers.retain(|it| it.table.id != table.id);
            self.router.forget_routes();
        }
        Ok(())
    }

    fn errand_surveyor(&self) -> Surveyor {
        let Surveyor { access, publication, .. } = &self.router.surveyor;
        Surveyor::new(access, publication, &Interrupt::default())
    }

    fn start_snapshot(&mut self, reason: Reason, tables: Vec<Arc<SourceTable>>) -> Result<()> {
        if self
            .upkeep
            .audit
            .as_ref()
            .is_some_and(|audit| tables.iter().any(|it| it.id == audit.table.id))
        {
            self.end_audit();
        }
        let copier = Copier {
            task: self.task,
            surveyor: self.errand_surveyor(),
            slot: format!("{}_{}", self.slot, self.task.host.new_stamp()),
            tables,
            reason,
            relations: self.router.relations.clone(),
        };
        self.upkeep.snapshots[usize::from(reason != Reason::Load)] =
            Some(Snapshot::start(self.scope, copier)?);
        Ok(())
    }

    fn tend_snapshot(&mut self, kind: usize) -> Result<()> {
        let Some(awaited) = self.upkeep.snapshots[kind].as_mut().and_then(Snapshot::awaited) else {
            return Ok(());
        };
        if !self.reach(awaited)? {
            return Ok(());
        }
        if kind == 0 {
            // The changes that it has spooled may have new labels.
            self.survey()?;
        }
        let Some(mut snapshot) = self.upkeep.snapshots[kind].take() else { return Ok(()) };
        let refresh = self.upkeep.refresh.take_if(|_| kind == 1);
        self.commit()?;
        snapshot.release();
        while !snapshot.errand.is_finished() {
            if refresh.as_ref().is_some_and(|it| it.strong_count() == 0) {
                snapshot.errand.interrupt.shut_down();
            }
            self.task.interrupt.check()?;
            self.sample(false)?;
            std::thread::sleep(Duration::from_millis(1));
        }
        let outcome = snapshot.errand.join();
        self.task.renew_spec()?;
        self.reload()?;
        // A survey from before the copy must not take the place of the copy's own.
        self.upkeep.unnoted = None;
        match (outcome, refresh) {
            (Err(cause), _) if is_transient(&cause) => {}
            (outcome, Some(refresh)) => _ = refresh.upgrade().map(|it| it.outcome.set(outcome)),
            (outcome, None) => self.note_setback(kind, outcome.err()),
        }
        Ok(())
    }

    fn note_setback(&mut self, kind: usize, cause: Option<Error>) {
        if cause.is_some() {
            self.upkeep.next_survey = Some(Instant::now() + PERIOD);
        }
        self.upkeep.setbacks[kind] = cause;
        match self.upkeep.setbacks.iter().flatten().next() {
            Some(cause) => self.task.stall(cause.clone()),
            None => self.task.set_running(),
        }
    }

    fn tend_refreshes(&mut self) -> Result<()> {
        if self
            .upkeep
            .refresh
            .take_if(|it| it.strong_count() == 0 || self.upkeep.snapshots[1].is_none())
            .is_some()
        {
            self.upkeep.snapshots[1] = None;
        }
        for refresh in self.task.progress.refreshes() {
            // One that is loading gets its first contents first.
            let table =
                self.spec.tables.iter().find(|it| it.owner() == refresh.table).filter(|it| {
                    (it.is_loaded() || self.task.host.failure(it.owner()).is_some())
                        && !self.upkeep.is_copying(it)
                });
            if let Some(table) = table.filter(|_| self.upkeep.snapshots[1].is_none()).cloned() {
                self.upkeep.refresh = Some(Arc::downgrade(&refresh));
                self.start_snapshot(Reason::Refresh, vec![table])?;
            }
        }
        Ok(())
    }

    pub fn end_audit(&mut self) {
        (self.upkeep.audit, self.router.tally) = (None, None);
    }

    fn tend_audit(&mut self) -> Result<()> {
        let Some(audit) = &mut self.upkeep.audit else { return Ok(()) };
        if audit.mark.is_none() && (audit.process.get().is_some() || audit.errand.is_finished()) {
            audit.mark = Some(self.router.surveyor.mark()?);
        }
        let Some(mark) = audit.mark else { return Ok(()) };
        if !self.reach(mark)? {
            return Ok(());
        }
        let (audit, tally) = (&mut self.upkeep.audit, self.router.tally.take());
        tally.into_iter().zip(audit.as_mut()).for_each(|(tally, audit)| audit.tally = Some(tally));
        let Some(mut audit) = audit.take_if(|it| it.errand.is_finished()) else { return Ok(()) };
        self.upkeep.next_survey = None;
        let follower = self.router.followers.iter_mut().find(|it| it.table.id == audit.table.id);
        match (audit.errand.join(), follower.zip(audit.tally.as_ref())) {
            (Ok(checksums), Some((follower, tally))) => {
                let (equal, others) = checksums.compare(tally);
                tracing::info!(table = %audit.table.name, equal = equal.len(), unequal = others.len(), "compared with upstream");
                follower.note(equal, &mut self.intake)?;
                others
                    .into_iter()
                    .try_for_each(|leaf| follower.mark_broken(leaf, &mut self.intake))?;
                self.router.forget_routes();
                self.upkeep.unnoted = None;
                self.note_setback(2, None);
                self.commit()?;
            }
            (Err(cause), _) if !is_transient(&cause) => self.note_setback(2, Some(cause)),
            _ => {}
        }
        Ok(())
    }

    fn tend_notes(&mut self) -> Result<()> {
        let Some((mark, survey)) = self.upkeep.unnoted.clone() else { return Ok(()) };
        if !self.reach(mark)? {
            return Ok(());
        }
        self.upkeep.unnoted = None;
        for follower in &mut self.router.followers {
            let is_current = survey
                .offer_for(&follower.replica)
                .is_ok_and(|it| !is_outdated(&follower.table, &it));
            let mut leaves =
                survey.leaves(&follower.replica, &follower.table.key).unwrap_or_default();
            leaves.retain(|leaf| is_current && follower.need_of(leaf) == Need::Note);
            if !leaves.is_empty() {
                follower.note(leaves, &mut self.intake)?;
            }
        }
        self.router.forget_routes();
        self.commit()
    }

    /// Brings the tables' columns up to date, or gives the tables up. Returns the survey if there
    /// was nothing to do.
    fn revise_tables(&mut self) -> Result<Option<Arc<Survey>>> {
        let sound = |this: &Self| <[_; 2]>::from(this.task.tables(&this.spec)).concat();
        let roots =
            Vec::from_iter(sound(self).iter().filter_map(|it| Some(it.export.replica()?.oid)));
        let (survey, mut has_changed) = (self.router.surveyor.survey(&roots)?, false);
        let nulls = std::mem::take(&mut self.router.findings.nulls);
        for id in Vec::from_iter(sound(self).iter().map(|it| it.id)) {
            // The revision of one changes the enums of others.
            let Some(table) = self.task.spec().tables.iter().find(|it| it.id == id).cloned() else {
                continue;
            };
            let Some(replica) = table.export.replica() else { continue };
            let offer = survey.offer_for(replica).map(|mut offer| {
                let numbers = Vec::from_iter(
                    offer.replica().into_iter().flat_map(|it| &it.columns).map(|it| it.number),
                );
                let columns = offer.columns.iter_mut().zip(numbers);
                columns.for_each(|(it, number)| {
                    it.nullable |= nulls.contains(&(table.owner(), number))
                });
                offer
            });
            let outcome = match offer {
                Ok(offer) if is_outdated(&table, &offer) => {
                    has_changed = true;
                    let outcome =
                        revise(&*self.task.host, &table, (&survey, &offer), &self.task.interrupt)?;
                    self.task.renew_spec().map(|()| outcome)?
                }
                Ok(_) => survey.leaves(replica, &table.key).map(drop),
                Err(cause) => Err(cause),
            };
            if let Err(cause) = outcome {
                has_changed = true;
                self.task.fail_table(&table, cause)?;
            }
        }
        if has_changed { self.reload().map(|()| None) } else { Ok(Some(survey)) }
    }

    pub fn survey(&mut self) -> Result<()> {
        let start = Instant::now();
        if self.upkeep.barrier.is_none() {
            self.commit()?;
            self.link.ask_for_position()?;
        }
        let survey = loop {
            if let Some(survey) = self.revise_tables()? {
                break survey;
            }
        };
        let mut needs = Vec::new();
        for follower in &self.router.followers {
            needs.push((
                follower.need(&survey.leaves(&follower.replica, &follower.table.key)?),
                Arc::clone(&follower.table),
            ));
        }
        for (need, table) in &needs {
            self.router.set_survey(table.owner(), &survey);
            self.task.set_mending(
                table,
                match need {
                    Need::Nothing | Need::Note => None,
                    Need::Audit => Some(Mending::Verifying),
                    Need::Copy => Some(Mending::Repairing),
                },
            );
        }
        let with = |wanted: Need| {
            Vec::from_iter(needs.iter().filter(|it| it.0 == wanted).map(|it| Arc::clone(&it.1)))
        };
        if self.upkeep.unnoted.is_none() && !with(Need::Note).is_empty() {
            self.upkeep.unnoted = Some((self.router.surveyor.mark()?, survey));
        }
        let copies =
            [(Reason::Load, self.task.tables(&self.spec).1), (Reason::Repair, with(Need::Copy))];
        for (kind, (reason, mut tables)) in copies.into_iter().enumerate() {
            tables
                .retain(|it| self.upkeep.snapshots[kind].is_some() || !self.upkeep.is_copying(it));
            if tables.is_empty() {
                self.note_setback(kind, None);
            } else if self.upkeep.snapshots[kind].is_none() {
                self.start_snapshot(reason, tables)?;
            }
        }
        let suspect = with(Need::Audit).into_iter().find(|it| !self.upkeep.is_copying(it));
        match (&self.upkeep.audit, suspect) {
            (Some(audit), _) => {
                audit.process.get().map_or(Ok(()), |it| self.router.surveyor.give_way(*it))?
            }
            (None, Some(table)) => {
                self.upkeep.audit = Some(Audit::start(
                    self.scope,
                    &*self.task.host,
                    self.errand_surveyor(),
                    &table,
                )?);
                self.router.tally = Some(Tally::new(&table));
            }
            (None, None) => self.note_setback(2, None),
        }
        // A catalog with many tables is left time for other work.
        self.upkeep.next_survey =
            Some(Instant::now() + PERIOD.max(10 * start.elapsed()).min(3 * PERIOD));
        Ok(())
    }
}
