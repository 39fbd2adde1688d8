//! A source's one stream of changes. Each upstream transaction becomes a commit.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread::Scope;
use std::time::{Duration, Instant};

use freshet_repr::datetime::time_of;
use freshet_repr::quote::{double_quote, quote_string};
use freshet_repr::{Error, Result, SqlState, Time};
use freshet_table::Intake;

use super::Lsn;
use super::client::{Client, PATIENCE, broken};
use super::history::{History, Replay};
use super::login::{Purpose, connect};
use super::message::{self, Cursor, Message, Transaction};
use super::router::Router;
use super::slot::{self, Places, drop_slot, position_rows};
use super::survey::no_publication;
use super::surveyor::Surveyor;
use super::upkeep::Upkeep;
use crate::ledger::{self, Note};
use crate::{Ingestion, Lag, Task};

/// How often the lag is measured, the catalog is surveyed, and an idle stream's position is stored.
pub const PERIOD: Duration = Duration::from_secs(1);
/// Under load, transactions gather for this long at most before they are committed.
const GATHERING: Duration = Duration::from_millis(50);
/// A transaction with more changes than this is read for speed, at the price of a short delay.
const FEW_CHANGES: usize = 256;
/// Beyond so many samples that it has not reached, the lag is measured less finely.
const MAX_SAMPLES: usize = 3600;

pub struct Stream<'scope, 'env> {
    pub task: &'scope Task<Ingestion>,
    pub scope: &'scope Scope<'scope, 'env>,
    pub spec: Arc<Ingestion>,
    pub slot: &'scope str,
    pub router: Router,
    pub intake: Intake<'scope>,
    pub upkeep: Upkeep<'scope>,
    pub link: Link,
    /// Sessions make it readable when they have asked for something.
    bell: UnixStream,
    next_commit: Instant,
    next_sample: Instant,
    /// How far upstream was at these times.
    samples: VecDeque<(Lsn, Time)>,
    current_at: Option<Time>,
}

/// One connection's part of the stream.
pub struct Link {
    client: Client,
    /// All transactions before this place are sealed.
    pub position: Lsn,
    /// As of the position, and as it is stored.
    history: [History; 2],
    /// Until it has got past the position again.
    replay: Option<Replay>,
    open: Option<Transaction>,
    /// Those of the open transaction, so far.
    changes: usize,
    last_heard: Instant,
    acknowledged: Lsn,
    /// When the server was last asked for its position, and whether it owes the answer.
    asked: (Instant, bool),
}

enum Halt {
    /// The source can never go on.
    Lost(Error),
    Stalled(Error),
}

impl From<Error> for Halt {
    fn from(cause: Error) -> Halt {
        Halt::Stalled(cause)
    }
}

/// Returns once the source has failed or has another connection.
pub fn replicate(task: &Task<Ingestion>, publication: &str, slot: &str) -> Result<()> {
    let cause = match std::thread::scope(|scope| {
        Stream::open(task, scope, publication, slot)?.run()
    }) {
        Ok(()) => return Ok(()),
        Err(Halt::Lost(cause)) => cause,
        // The stream cannot pass a time at which it was missing, even if it exists again.
        Err(Halt::Stalled(cause))
            if cause.state == SqlState::UNDEFINED_OBJECT && cause.message.contains(publication) =>
        {
            no_publication(publication).with_hint("Create the source anew.")
        }
        Err(Halt::Stalled(cause)) => return Err(cause),
    };
    task.fail(task.owner, cause)?;
    // It would keep the upstream's log for nothing.
    drop_slot(&*task.host, task.owner, &task.interrupt)
}

impl Link {
    fn open(task: &Task<Ingestion>, surveyor: &Surveyor, slot: &str) -> Result<Link, Halt> {
        let mut client = connect(&surveyor.access, Purpose::Replication, &task.interrupt)?;
        let Places { position, confirmed: start } =
            slot::prepare(task, &surveyor.access, slot, &mut client)?.map_err(Halt::Lost)?;
        let history: History =
            ledger::note(task.host.ledger(), task.owner, Note::History)?.unwrap_or_default();
        client.start_query(&format!(
            "START_REPLICATION SLOT {} LOGICAL {:X}/{:X} (proto_version '1', publication_names {})",
            double_quote(slot),
            start >> 32,
            start as u32,
            quote_string(&double_quote(&surveyor.publication))
        ))?;
        while client.receive()?.0 != b'W' {}
        Ok(Link {
            client,
            position,
            history: [history; 2],
            replay: (start < position).then(|| Replay::new(history, start)),
            open: None,
            changes: 0,
            last_heard: Instant::now(),
            acknowledged: 0,
            asked: (Instant::now() - PERIOD, false),
        })
    }

    /// Places of 0 acknowledge nothing.
    fn send_status(&mut self, place: Lsn, wants_reply: bool) -> Result<()> {
        let place = place.to_be_bytes();
        self.client.send(
            b'd',
            &[&b"r"[..], &place, &place, &place, &[0; 8], &[wants_reply.into()]].concat(),
        )
    }

    /// Makes the server say how far it has read. One that is busy reads nothing, so it is asked only once.
    pub fn ask_for_position(&mut self) -> Result<()> {
        if self.asked.1 || self.asked.0.elapsed() < GATHERING / 10 {
            return Ok(());
        }
        self.asked = (Instant::now(), true);
        self.send_status(0, true)
    }

    /// Whether the stream is known to have had all that lies before `place`.
    pub fn has_reached(&self, place: Lsn) -> bool {
        self.replay.is_none() && self.position >= place
    }

    fn end_replay(&mut self) -> Result<(), Halt> {
        self.replay.take().map_or(Ok(()), Replay::finish).map_err(Halt::Lost)
    }
}

impl<'scope, 'env> Stream<'scope, 'env> {
    fn open(
        task: &'scope Task<Ingestion>,
        scope: &'scope Scope<'scope, 'env>,
        publication: &str,
        slot: &'scope str,
    ) -> Result<Stream<'scope, 'env>, Halt> {
        // An earlier attempt may have revised a table.
        task.renew_spec()?;
        let (spec, now) = (task.spec(), Instant::now());
        let surveyor = Surveyor::new(&spec.access(), publication, &task.interrupt);
        let (bell, button) = UnixStream::pair().map_err(Error::internal)?;
        bell.set_nonblocking(true).and(button.set_nonblocking(true)).map_err(Error::internal)?;
        task.progress.on_request(move || _ = (&button).write(&[0]));
        Ok(Stream {
            link: Link::open(task, &surveyor, slot)?,
            router: Router::new(surveyor, Default::default(), true),
            intake: Intake::new(&*task.host),
            upkeep: Upkeep::default(),
            task,
            scope,
            spec,
            slot,
            bell,
            next_commit: now,
            next_sample: now,
            samples: VecDeque::new(),
            current_at: task.progress.lag().map(|it| it.current_at),
        })
    }

    fn run(mut self) -> Result<(), Halt> {
        self.reload()?;
        self.survey()?;
        loop {
            if self.link.changes > FEW_CHANGES {
                // Less than it has taken to send the changes so far.
                let pause = Duration::from_micros(self.link.changes as u64);
                self.link.client.let_messages_gather(pause.min(GATHERING / 2));
            }
            let (has_more, now) = (self.link.client.has_message(false)?, Instant::now());
            if now >= self.next_sample {
                self.sample(!has_more)?;
            }
            if self.link.open.is_none() && (!has_more || now >= self.next_commit) {
                if self.intake.has_steps() {
                    self.commit()?;
                }
                self.next_commit = now + GATHERING;
                if !self.tend()? {
                    return Ok(());
                }
                self.link.last_heard += now.elapsed();
            }
            if has_more
                || (self.link.client.wait(&self.bell)? && self.link.client.has_message(true)?)
            {
                self.link.last_heard = now;
                self.take_message()?;
            } else {
                let _ = self.bell.read(&mut [0; 1024]);
            }
            if self.router.findings.needs_revision {
                self.rewind()?;
            }
        }
    }

    fn take_message(&mut self) -> Result<(), Halt> {
        let link = &mut self.link;
        let (b'd', body) = link.client.receive()? else { return Ok(()) };
        let mut cursor = Cursor(body);
        let (kind, place) = (cursor.u8()?, cursor.u64()?);
        if kind == b'k' {
            let [.., wants_reply] = cursor.array::<9>()?;
            return self.take_keepalive(place, wants_reply == 1);
        }
        cursor.array::<16>()?;
        let message = message::parse(cursor.0)?;
        if let Message::Begin(begun) = message {
            (link.open, self.router.transaction) = (Some(begun), begun.id);
        }
        let is_replayed = link.open.is_some_and(|it| it.commit < link.position);
        if !is_replayed || matches!(message, Message::Relation(_)) {
            self.upkeep.spools().try_for_each(|spool| spool.push(cursor.0))?;
        }
        match message {
            Message::Begin(begun) if is_replayed => {
                link.replay.iter_mut().try_for_each(|it| it.meet(begun)).map_err(Halt::Lost)?
            }
            Message::Begin(_) => link.end_replay()?,
            Message::Relation(relation) => self.router.describe(relation),
            Message::Change(change) if !is_replayed => {
                link.changes += 1;
                self.router.apply(change.relation, Some(&change), &mut self.intake)?
            }
            Message::Truncate(leaves) if !is_replayed => leaves
                .into_iter()
                .try_for_each(|leaf| self.router.apply(leaf, None, &mut self.intake))?,
            Message::Commit(_) if is_replayed => link.history[0].last = link.open.take(),
            Message::Commit(end) => {
                (link.position, link.changes) = (link.position.max(end), 0);
                link.history[0].last = link.open.take();
                self.upkeep.spools().for_each(|spool| spool.end_transaction());
                self.report_findings()?;
                if self.intake.seal_at(&self.spec.progress, position_rows(self.link.position))? {
                    self.commit()?;
                }
            }
            Message::Change(_) | Message::Truncate(_) | Message::Other => {}
        }
        Ok(())
    }

    fn take_keepalive(&mut self, place: Lsn, wants_reply: bool) -> Result<(), Halt> {
        let link = &mut self.link;
        link.asked.1 = false;
        if link.open.is_none() && place >= link.position {
            link.end_replay()?;
            link.position = place;
            // A server that shuts down waits until all that it has sent is confirmed.
            if wants_reply {
                link.acknowledged = 0;
                self.commit()?;
            }
        }
        Ok(())
    }

    /// Gives up the open transaction, and gets it again once the tables are revised.
    fn rewind(&mut self) -> Result<(), Halt> {
        std::mem::replace(&mut self.intake, Intake::new(&*self.task.host)).commit_sealed()?;
        self.upkeep.spools().try_for_each(|spool| spool.forget_transaction())?;
        self.link.client.close();
        self.link = Link::open(self.task, &self.router.surveyor, self.slot)?;
        self.router.findings.needs_revision = false;
        self.router.findings.failures.clear();
        self.end_audit();
        self.reload()?;
        Ok(self.survey()?)
    }

    /// Only what is durable here is acknowledged, and nothing before upstream's history is known to be ours.
    pub fn commit(&mut self) -> Result<()> {
        let Link { position, history: [present, stored], replay, .. } = &mut self.link;
        present.until = *position;
        if present != stored && replay.is_none() {
            ledger::put_note(&mut self.intake, self.task.owner, Note::History, present)?;
            *stored = *present;
        }
        self.intake.seal_at(&self.spec.progress, position_rows(*position))?;
        self.intake.commit()?;
        let (position, link) = (self.link.position, &mut self.link);
        if link.replay.is_none() && std::mem::replace(&mut link.acknowledged, position) != position
        {
            link.send_status(position, false)?;
        }
        self.report_lag();
        Ok(())
    }

    /// Measures the lag. If the stream `is_idle`, this also notices a connection that has died.
    pub fn sample(&mut self, is_idle: bool) -> Result<()> {
        if Instant::now() < self.next_sample {
            return Ok(());
        }
        let (time, sample) = (self.task.host.new_stamp(), self.router.surveyor.sample(self.slot)?);
        self.next_sample = Instant::now() + PERIOD;
        self.samples.truncate(MAX_SAMPLES);
        self.samples.push_back((sample.end, time));
        self.report_lag();
        // While it skips a large transaction on other tables, the server says nothing.
        if sample.is_decoding || !is_idle {
            self.link.last_heard = Instant::now();
        }
        match self.link.last_heard.elapsed() > PATIENCE {
            true => Err(broken(ErrorKind::TimedOut.into())),
            false => Ok(()),
        }
    }

    pub fn report_lag(&mut self) {
        while let Some((_, time)) =
            self.samples.pop_front_if(|(end, _)| self.link.has_reached(*end))
        {
            self.current_at = Some(time);
        }
        let applied = self.link.history[1].last.map(|it| time_of(it.time));
        self.current_at = self.current_at.max(applied).or(self.samples.front().map(|it| it.1));
        let bytes =
            Some(self.samples.back().map_or(0, |(end, _)| end.saturating_sub(self.link.position)));
        self.current_at.inspect(|at| {
            self.task.progress.set_lag(Lag { bytes, records: None, current_at: *at })
        });
    }
}
