//! Copying tables on a thread of their own, and joining them to the stream.
//!
//! The stream spools its messages from before the snapshot is taken. Once it has passed the
//! snapshot, it pauses, and the copy commits together with the spooled changes that came after the
//! snapshot. So a table appears at the very transaction that the others are at.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::Scope;
use std::time::Duration;

use foldhash::HashMap;
use freshet_catalog::source::{Replica, Revising, Wanted};
use freshet_repr::quote::double_quote;
use freshet_repr::{Error, Result, bail};
use freshet_table::Intake;

use super::client::Client;
use super::copy::{copy, lock};
use super::leaf::Leaf;
use super::login::{Purpose, connect};
use super::members::Follower;
use super::message::{self, Message, Relation};
use super::router::Router;
use super::spool::Spool;
use super::survey::{Survey, find_tables, is_outdated};
use super::surveyor::Surveyor;
use super::upkeep::Errand;
use super::{Lsn, parse_lsn};
use crate::ledger::{self, Note};
use crate::{Copied, Ingestion, SourceTable, Task};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    /// The tables have no contents yet.
    Load,
    Repair,
    /// `REFRESH SCHEMA`, of one table.
    Refresh,
}

/// The stream's side. Dropping it stops the copy.
pub struct Snapshot<'scope> {
    pub tables: Vec<Arc<SourceTable>>,
    /// Until the stream has paused.
    pub spool: Option<Spool>,
    /// The place of the snapshot, once the copy waits for the stream.
    ready: Receiver<Lsn>,
    lsn: Option<Lsn>,
    go: SyncSender<Spool>,
    /// It yields notices.
    pub errand: Errand<'scope, Vec<Error>>,
}

/// The thread's side.
pub struct Copier<'a> {
    pub task: &'a Task<Ingestion>,
    pub surveyor: Surveyor,
    pub slot: String,
    pub tables: Vec<Arc<SourceTable>>,
    pub reason: Reason,
    /// As they are at the start of the spool.
    pub relations: HashMap<u32, Relation>,
}

type Meet<'a> = &'a dyn Fn(Lsn) -> Result<Spool>;

impl<'scope> Snapshot<'scope> {
    /// Call it between two transactions.
    pub fn start(
        scope: &'scope Scope<'scope, '_>,
        copier: Copier<'scope>,
    ) -> Result<Snapshot<'scope>> {
        let ((tell, ready), (go, told)) = (sync_channel(1), sync_channel(1));
        let (task, tables, interrupt) =
            (copier.task, copier.tables.clone(), copier.surveyor.interrupt.clone());
        let spool = Some(Spool::new(task.host.storage().scratch_folder())?);
        let abandoned = || Error::internal("the stream has given up a snapshot");
        let meet =
            move |lsn| tell.send(lsn).ok().and_then(|()| told.recv().ok()).ok_or_else(abandoned);
        let errand = Errand::start(scope, "snapshot", interrupt, move || {
            let (tables, outcome) = (copier.tables.clone(), copier.run(&meet));
            tables.iter().for_each(|table| task.progress.set_copied(table.owner(), None));
            outcome
        })?;
        Ok(Snapshot { tables, spool, ready, lsn: None, go, errand })
    }

    /// The place that the stream must reach before [`Snapshot::release`]. It is 0 once the copy has ended.
    pub fn awaited(&mut self) -> Option<Lsn> {
        self.lsn = self.lsn.or_else(|| self.ready.try_recv().ok());
        if self.errand.is_finished() { Some(0) } else { self.lsn }
    }

    /// Lets it commit. Call it between two transactions, with all earlier ones committed, and write
    /// nothing until the errand has ended.
    pub fn release(&mut self) {
        let _ = self.spool.take().map(|spool| self.go.send(spool));
    }
}

impl Copier<'_> {
    fn run(self, meet: Meet<'_>) -> Result<Vec<Error>> {
        let client =
            &mut connect(&self.surveyor.access, Purpose::Replication, &self.surveyor.interrupt)?;
        // It waits for open transactions, and for locks. The stream notices a dead server.
        client.patience = Duration::MAX;
        client.query("BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ")?;
        let slot = double_quote(&self.slot);
        let create =
            format!("CREATE_REPLICATION_SLOT {slot} TEMPORARY LOGICAL pgoutput USE_SNAPSHOT");
        let lsn = parse_lsn(&client.value(&create, 1)?.unwrap_or_default())?;
        match self.reason {
            Reason::Load | Reason::Repair => self.mend(client, lsn, meet).map(|()| Vec::new()),
            Reason::Refresh => self.refresh(client, lsn, meet),
        }
    }

    /// Copies what the tables lack.
    fn mend(self, client: &mut Client, lsn: Lsn, meet: Meet<'_>) -> Result<()> {
        let (task, is_load) = (self.task, self.reason == Reason::Load);
        // The stream writes the tables that are to be repaired, so it has to pause first.
        let spool = (!is_load).then(|| meet(lsn)).transpose()?;
        let roots =
            Vec::from_iter(self.tables.iter().filter_map(|it| Some(it.export.replica()?.oid)));
        let (survey, mut sound) =
            (Survey::take(client, &self.surveyor.publication, &roots)?, Vec::new());
        for table in &self.tables {
            let follower = Follower::open(table, &*task.host)?;
            let leaves =
                survey.offer_for(&follower.replica).ok().filter(|it| !is_outdated(table, it));
            // The stream's next survey revises the table, or gives it up.
            let Some(leaves) =
                leaves.and_then(|_| survey.leaves(&follower.replica, &table.key).ok())
            else {
                bail!(
                    SERIALIZATION_FAILURE,
                    "the upstream of {} has just been altered",
                    table.name
                );
            };
            sound.push((follower, leaves));
        }
        let intake = &mut Intake::new(&*task.host);
        let (mut followers, settled) = match self.copy_tables(client, sound, intake)? {
            Ok(copied) => copied,
            Err((table, cause)) => return task.fail_table(&table, cause),
        };
        let spool = spool.map_or_else(|| meet(lsn), Ok)?;
        // Meanwhile the stream may have added labels to their enums.
        for table in &task.spec().tables {
            let same = followers.iter_mut().filter(|it| it.table.collection == table.collection);
            same.filter(|it| it.table.export == table.export)
                .for_each(|it| it.table = Arc::clone(table));
        }
        let loaded = Vec::from_iter(
            followers.iter().filter(|_| is_load).map(|it| Arc::clone(&it.table.shard)),
        );
        for (table, cause) in self.replay(spool, lsn, (followers, settled), intake)? {
            task.fail_table(&table, cause)?;
        }
        intake.commit_loaded(loaded)
    }

    /// Gives the table its next version and all its rows anew, in one commit.
    fn refresh(self, client: &mut Client, lsn: Lsn, meet: Meet<'_>) -> Result<Vec<Error>> {
        let (host, publication, spool) = (&*self.task.host, &self.surveyor.publication, meet(lsn)?);
        let old = Follower::open(&self.tables[0], host)?;
        let mut survey = Survey::take(client, publication, &[old.replica.oid])?;
        let mut offer = survey.offer_for(&old.replica);
        if offer.is_err() {
            let name = [old.replica.schema.clone(), old.replica.name.clone()];
            let oid = find_tables(client, publication, Wanted::Table(&name))?[0];
            survey = Survey::take(client, publication, &[oid])?;
            offer = survey.offer_for(&Replica { oid, ..old.replica.clone() });
        }
        let (table, has_failed) = (&old.table, host.failure(old.table.owner()).is_some());
        let revision = host.revise(table, &offer?, Revising::Refresh)?;
        let (new, intake) =
            (Follower::new(&revision.table)?, &mut Intake::new(&*revision.committer));
        let leaves = survey.leaves(&new.replica, &new.table.key)?;
        let is_alike = (new.table.collection, new.replica.oid, new.replica.is_partitioned)
            == (table.collection, old.replica.oid, old.replica.is_partitioned)
            && new.replica.columns.iter().map(|it| it.number).eq(old
                .replica
                .columns
                .iter()
                .map(|it| it.number));
        if has_failed || !is_alike {
            old.members
                .keys()
                .try_for_each(|leaf| old.group(*leaf).clear(intake, &client.interrupt))?;
            intake.use_version(&new.table.shard)?;
            let copied = self
                .copy_tables(client, vec![(new, leaves)], intake)?
                .map_err(|(_, cause)| cause)?;
            self.replay(spool, lsn, copied, intake)?
                .pop()
                .map_or(Ok(()), |(_, cause)| Err(cause))?;
            ledger::put_note(intake, table.owner(), Note::Failure, &None::<Error>)?;
            intake
                .commit_loaded((!table.is_loaded()).then(|| Arc::clone(&revision.table.shard)))?;
        }
        revision.finish()?;
        host.clear_failure(table.owner());
        Ok(revision.notices.clone())
    }

    /// Also returns the members that it has left as they were. The inner error is that of a value which
    /// cannot be read.
    fn copy_tables(
        &self,
        client: &mut Client,
        tables: Vec<(Follower, Vec<Leaf>)>,
        intake: &mut Intake<'_>,
    ) -> Result<Result<Copies, (Arc<SourceTable>, Error)>> {
        let (mut locked, mut settled) = (Vec::new(), BTreeSet::new());
        for (mut follower, leaves) in tables {
            let (owner, mut copies) = (follower.table.owner(), Vec::new());
            settled.extend(leaves.iter().map(|leaf| (owner, leaf.oid)));
            for leaf in follower.adopt(leaves, intake, &client.interrupt)? {
                settled.remove(&(owner, leaf.oid));
                copies.push(lock(client, &follower.replica, leaf)?);
            }
            let copied = Copied { rows: 0, estimate: copies.iter().map(|it| it.estimate).sum() };
            self.task.progress.set_copied(owner, Some(copied));
            locked.push((follower, copies, copied));
        }
        for (follower, copies, copied) in &mut locked {
            let is_empty = self.reason != Reason::Repair;
            for leaf in copies {
                if let Err(cause) =
                    copy(client, leaf, (follower, is_empty), intake, (&self.task.progress, copied))?
                {
                    return Ok(Err((Arc::clone(&follower.table), cause)));
                }
            }
            self.task.progress.set_copied(follower.table.owner(), Some(*copied));
        }
        client.query("COMMIT")?;
        Ok(Ok((locked.into_iter().map(|(follower, ..)| follower).collect(), settled)))
    }

    /// Applies the changes after the snapshot. Returns the tables that cannot take them.
    fn replay(
        self,
        spool: Spool,
        lsn: Lsn,
        (followers, settled): Copies,
        intake: &mut Intake<'_>,
    ) -> Result<Vec<(Arc<SourceTable>, Error)>> {
        let (mut router, mut is_later) = (Router::new(self.surveyor, self.relations, false), false);
        router.set_followers(followers);
        router.settled = settled;
        spool.replay(|bytes| {
            match message::parse(bytes)? {
                Message::Begin(begun) => {
                    (is_later, router.transaction) = (begun.commit >= lsn, begun.id)
                }
                Message::Relation(relation) => router.describe(relation),
                Message::Change(change) if is_later => {
                    router.apply(change.relation, Some(&change), intake)?
                }
                Message::Truncate(leaves) if is_later => {
                    leaves.into_iter().try_for_each(|leaf| router.apply(leaf, None, intake))?
                }
                _ => {}
            }
            router.surveyor.interrupt.check()
        })?;
        Ok(router.findings.failures)
    }
}

/// The tables, and their members that have had the stream's changes already.
type Copies = (Vec<Follower>, BTreeSet<(u64, u32)>);
