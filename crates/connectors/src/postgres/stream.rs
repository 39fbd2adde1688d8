//! A source's one stream of changes. Each upstream transaction becomes a commit.

use std::io::ErrorKind;
use std::sync::Arc;
use std::thread::Scope;
use std::time::{Duration, Instant};

use freshet_catalog::Access;
use freshet_repr::quote::{double_quote, quote_string};
use freshet_repr::{Error, Result, SqlState};
use freshet_table::Intake;

use super::Lsn;
use super::client::{Client, PATIENCE, broken};
use super::login::{Purpose, connect};
use super::message::{self, Cursor, Message};
use super::partitions::{Follower, Router, Surveyor};
use super::slot::{self, drop_slot, position_rows};
use super::snapshot::{Copier, Snapshot};
use super::survey::no_publication;
use crate::{Ingestion, SourceTable, Task};

/// How often the catalog is surveyed, and an idle stream's position is stored and acknowledged.
const PERIOD: Duration = Duration::from_secs(1);
/// Under load, transactions gather for this long at most before they are committed.
const GATHERING: Duration = Duration::from_millis(50);
/// A transaction with more changes than this is read for speed, at the price of a short delay.
const FEW_CHANGES: usize = 256;

struct Stream<'scope, 'env> {
    task: &'scope Task<Ingestion>,
    scope: &'scope Scope<'scope, 'env>,
    spec: Arc<Ingestion>,
    access: Access,
    publication: &'scope str,
    slot: &'scope str,
    client: Client,
    router: Router<'scope>,
    intake: Intake<'scope>,
    /// That of new tables, and that of tables to repair, so that neither waits for the other.
    snapshots: [Option<Snapshot<'scope>>; 2],
    /// Why the last snapshot of each kind has failed.
    setbacks: [Option<Error>; 2],
    /// All transactions before this place are sealed.
    position: Lsn,
    is_in_transaction: bool,
    /// Those of the open transaction, so far.
    changes: usize,
    last_heard: Instant,
    next_commit: Instant,
    next_survey: Instant,
}

/// Returns once the source has failed or has another connection.
pub fn replicate(task: &Task<Ingestion>, publication: &str, slot: &str) -> Result<()> {
    let cause = match follow(task, publication, slot)? {
        Some(cause) => cause,
        None => return Ok(()),
    };
    task.fail(task.owner, cause)?;
    // It would keep the upstream's log for nothing.
    drop_slot(&*task.host, task.owner, &task.interrupt)
}

/// Returns why the source can never go on, if that is so.
fn follow(task: &Task<Ingestion>, publication: &str, slot: &str) -> Result<Option<Error>> {
    let (spec, interrupt) = (task.spec(), &task.interrupt);
    let access = spec.access();
    let mut client = connect(&access, Purpose::Replication, interrupt)?;
    let position = match slot::prepare(task, &access, slot, &mut client)? {
        Ok(position) => position,
        Err(cause) => return Ok(Some(cause)),
    };
    client.start_query(&format!(
        "START_REPLICATION SLOT {} LOGICAL {:X}/{:X} (proto_version '1', publication_names {})",
        double_quote(slot),
        position >> 32,
        position as u32,
        quote_string(&double_quote(publication))
    ))?;
    while client.receive()?.0 != b'W' {}
    let (now, surveyor) = (Instant::now(), Surveyor::new(&access, publication, interrupt));
    let outcome = std::thread::scope(|scope| {
        let (router, intake) =
            (Router::new(task, surveyor, Default::default()), Intake::new(&*task.host));
        let (snapshots, setbacks) = Default::default();
        Stream {
            task,
            scope,
            spec,
            access,
            publication,
            slot,
            client,
            router,
            intake,
            snapshots,
            setbacks,
            position,
            is_in_transaction: false,
            changes: 0,
            last_heard: now,
            next_commit: now,
            next_survey: now,
        }
        .run()
    });
    match outcome {
        // The stream cannot pass a time at which it was missing, even if it exists again.
        Err(cause)
            if cause.state == SqlState::UNDEFINED_OBJECT && cause.message.contains(publication) =>
        {
            Ok(Some(no_publication(publication).with_hint("Create the source anew.")))
        }
        outcome => outcome.map(|()| None),
    }
}

impl Stream<'_, '_> {
    fn run(mut self) -> Result<()> {
        self.reload()?;
        loop {
            if self.changes > FEW_CHANGES {
                self.client.let_messages_gather();
            }
            let has_more = self.client.has_message(false)?;
            if !self.is_in_transaction
                && (!has_more || Instant::now() >= self.next_commit)
                && !self.tend()?
            {
                return Ok(());
            }
            if has_more || self.client.has_message(true)? {
                self.take_message()?;
            } else if self.last_heard.elapsed() > PATIENCE {
                return Err(broken(ErrorKind::TimedOut.into()));
            }
        }
    }

    fn take_message(&mut self) -> Result<()> {
        let (b'd', body) = self.client.receive()? else { return Ok(()) };
        let mut cursor = Cursor(body);
        let (kind, place) = (cursor.u8()?, cursor.u64()?);
        if kind == b'k' {
            self.last_heard = Instant::now();
            if !self.is_in_transaction {
                self.position = self.position.max(place);
            }
            // A server that shuts down waits until all that it has sent is confirmed.
            return match cursor.array::<9>()? {
                [.., 1] if !self.is_in_transaction => self.commit(),
                _ => Ok(()),
            };
        }
        cursor.array::<16>()?;
        self.snapshots.iter_mut().flatten().try_for_each(|snapshot| snapshot.keep(cursor.0))?;
        match message::parse(cursor.0)? {
            Message::Begin(_) => self.is_in_transaction = true,
            Message::Relation(relation) => self.router.describe(relation),
            Message::Change(change) => {
                self.changes += 1;
                self.router.apply(&change, &mut self.intake)?
            }
            Message::Truncate(leaves) => self.router.truncate(&leaves, &mut self.intake)?,
            Message::Commit(end) => {
                (self.position, self.is_in_transaction) = (self.position.max(end), false);
                self.changes = 0;
                if self.intake.seal_at(&self.spec.progress, position_rows(self.position))? {
                    self.commit()?;
                }
            }
            Message::Other => {}
        }
        self.last_heard = Instant::now();
        Ok(())
    }

    /// Only what is durable here is acknowledged.
    fn commit(&mut self) -> Result<()> {
        self.intake.seal_at(&self.spec.progress, position_rows(self.position))?;
        self.intake.commit()?;
        let position = self.position.to_be_bytes();
        self.client.send(b'd', &[&b"r"[..], &position, &position, &position, &[0; 9]].concat())
    }

    /// Makes the server say how far it has read. Places of 0 acknowledge nothing.
    fn ask_for_position(&mut self) -> Result<()> {
        self.client.send(b'd', &[&b"r"[..], &[0; 32], &[1]].concat())
    }

    /// Between two transactions. False if the source has another connection now.
    fn tend(&mut self) -> Result<bool> {
        let now = Instant::now();
        if self.intake.has_steps() {
            self.commit()?;
        }
        self.next_commit = now + GATHERING;
        let spec = self.task.spec();
        if !Arc::ptr_eq(&spec, &self.spec) {
            if spec.access() != self.access {
                return Ok(false);
            }
            self.spec = spec;
            self.reload()?;
        }
        for kind in 0..2 {
            self.tend_snapshot(kind)?;
        }
        if now >= self.next_survey {
            self.commit()?;
            self.ask_for_position()?;
            self.survey()?;
            // A catalog with many tables is left time for other work.
            self.next_survey = Instant::now() + PERIOD.max(10 * now.elapsed()).min(3 * PERIOD);
        }
        Ok(true)
    }

    fn reload(&mut self) -> Result<()> {
        let (loaded, new) = self.task.tables(&self.spec);
        let followers = loaded.iter().map(|table| Follower::open(table, self.task));
        self.router.set_followers(followers.collect::<Result<_>>()?);
        let exists = |table: &Arc<SourceTable>| {
            self.spec.tables.iter().any(|it| it.owner() == table.owner())
        };
        self.snapshots.iter_mut().for_each(|it| _ = it.take_if(|it| !it.tables.iter().any(exists)));
        if !new.is_empty() && self.setbacks[0].is_none() {
            self.next_survey = Instant::now();
        }
        Ok(())
    }

    fn tend_snapshot(&mut self, kind: usize) -> Result<()> {
        let Some(awaited) = self.snapshots[kind].as_mut().and_then(Snapshot::awaited) else {
            return Ok(());
        };
        let Some(snapshot) = self.snapshots[kind].take_if(|_| awaited <= self.position) else {
            return if self.last_heard.elapsed() > GATHERING {
                self.ask_for_position()
            } else {
                Ok(())
            };
        };
        self.commit()?;
        self.setbacks[kind] = snapshot.finish(&self.task.interrupt).err();
        self.task.interrupt.check()?;
        self.last_heard = Instant::now();
        self.report();
        self.reload()
    }

    fn report(&self) {
        match self.setbacks.iter().flatten().next() {
            Some(cause) => self.task.stall(cause.clone()),
            None => self.task.set_running(),
        }
    }

    fn survey(&mut self) -> Result<()> {
        let roots = Vec::from_iter(self.router.followers().iter().map(|it| it.replica.oid));
        let survey =
            self.router.surveyor.survey(roots)?.ok_or_else(|| no_publication(self.publication))?;
        let (mut behind, mut has_failure) = (Vec::new(), false);
        for follower in self.router.followers() {
            match survey.leaves(&follower.replica, &follower.table.key) {
                Ok(leaves) if follower.is_in_step(&leaves) => {}
                Ok(_) => behind.push(Arc::clone(&follower.table)),
                Err(cause) => {
                    self.task.fail(follower.table.owner(), cause)?;
                    has_failure = true;
                }
            }
        }
        if has_failure {
            self.reload()?;
        }
        for (kind, tables) in [self.task.tables(&self.spec).1, behind].into_iter().enumerate() {
            if tables.is_empty() {
                self.setbacks[kind] = None;
            } else if self.snapshots[kind].is_none() {
                let copier = Copier {
                    task: self.task,
                    access: self.access.clone(),
                    publication: self.publication,
                    slot: format!("{}_{}", self.slot, self.task.host.new_stamp()),
                    tables,
                    relations: self.router.relations.clone(),
                };
                self.snapshots[kind] = Some(Snapshot::start(self.scope, copier)?);
            }
        }
        self.report();
        Ok(())
    }
}
