//! `START_REPLICATION`: the frames around a stream's messages, keepalives, and the subscriber's feedback.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use freshet_coordinator::{ActivitySlot, Sending};
use freshet_publisher::{Encoder, Outlet, Plan, Stream};
use freshet_repr::datetime::{time_of, wall_clock};
use freshet_repr::memory::{self, Claimant};
use freshet_repr::{Error, Interrupt, Result, Time, bail, error};
use parking_lot::Mutex;

use super::Wishes;
use crate::backend::Backend;
use crate::session::Session;
use crate::{Client, Request, Response, Severity};

const WRITE_SIZE: usize = 64 << 10;
/// How often feedback is read during long work, and stored.
const PERIOD: Duration = Duration::from_millis(100);
/// A subscriber that hears nothing for a minute gives up.
const HEARTBEAT: Duration = Duration::from_secs(10);

struct Sender<'s, 'a> {
    session: &'s Session,
    client: &'s mut dyn Client,
    activity: &'s ActivitySlot<'a>,
    slot: &'s str,
    state: Sending,
    /// All before this place has been sent, and the subscriber has been told of all before `told`.
    position: Time,
    told: (Time, Instant),
    /// The end of the last transaction.
    last_commit: Time,
    heard_at: Instant,
    is_asked: bool,
    tended_at: Instant,
    calls: u32,
    /// The subscriber has ended the stream.
    is_done: bool,
    frame: Vec<u8>,
}

impl Backend<'_> {
    pub(super) fn stream_changes(
        &mut self,
        slot: &str,
        position: Time,
        wishes: &Wishes,
    ) -> Result<()> {
        let first = plan(&self.session, wishes)?;
        let (is_asleep, waker) =
            (Arc::new(AtomicBool::new(false)), Mutex::new(self.pipeline.client.waker()?));
        let wake: Arc<dyn Fn() + Send + Sync> = {
            let is_asleep = Arc::clone(&is_asleep);
            Arc::new(move || _ = is_asleep.swap(false, Ordering::SeqCst).then(|| waker.lock()()))
        };
        self.send(Response::CopyBoth);
        let now = Instant::now();
        let mut sender = Sender {
            session: &self.session,
            client: self.pipeline.client,
            activity: &self.slot,
            slot,
            state: Sending {
                state: "catchup",
                publications: wishes.publications.clone(),
                ..Sending::default()
            },
            position,
            told: (0, now),
            last_commit: 0,
            heard_at: now,
            is_asked: false,
            tended_at: now,
            calls: 0,
            is_done: false,
            frame: Vec::new(),
        };
        let outcome = sender
            .store()
            .and_then(|()| sender.keepalive(false))
            .and_then(|()| sender.run(first, wishes, (&is_asleep, &wake)));
        let stored = sender.store();
        if !sender.is_done {
            return outcome;
        }
        stored.map(|()| self.send(Response::CopyDone))
    }
}

fn plan(session: &Session, wishes: &Wishes) -> Result<Plan> {
    loop {
        let (snapshot, user) =
            (session.coordinator.snapshot(), session.settings.current().identity.session_user);
        freshet_system::require_replication(&snapshot.catalog().authority(user, session.database))?;
        let planned = session.with_bind_context(None, |context| {
            let context = freshet_bind::BindContext { catalog: snapshot.catalog(), ..*context };
            freshet_publisher::plan(&wishes.publications, &snapshot, &context)
        });
        if let Some(plan) = planned? {
            return Ok(plan);
        }
    }
}

impl Sender<'_, '_> {
    fn run(
        &mut self,
        mut next: Plan,
        wishes: &Wishes,
        (is_asleep, wake): (&AtomicBool, &Arc<dyn Fn() + Send + Sync>),
    ) -> Result<()> {
        let (session, charset) = (self.session, self.session.settings.current().charset.clone());
        let mut encoder =
            Encoder::new(Box::new(session.session_catalog()), wishes.is_binary, charset.as_deref());
        loop {
            let context = session.session_context();
            let mut stream = Stream::new(
                &session.coordinator,
                (next, self.position),
                (&*context.context, &session.interrupt),
                wake,
            );
            loop {
                memory::begin_work(Claimant::Statement, 0, usize::MAX);
                is_asleep.store(true, Ordering::SeqCst);
                let goes_on = stream.advance(&mut encoder, self)?;
                self.position = stream.position();
                if !goes_on {
                    break;
                }
                self.note_pause(stream.pause());
                if self.tended_at.elapsed() >= PERIOD {
                    stream.release();
                    self.keep_up()?;
                }
                self.client.flush()?;
                if is_asleep.load(Ordering::SeqCst) {
                    self.state.state = "streaming";
                    self.listen(Interrupt::POLL)?;
                }
            }
            next = plan(session, wishes)?;
            encoder.renew(Box::new(session.session_catalog()));
        }
    }

    fn note_pause(&mut self, cause: Option<Error>) {
        let pause = cause.map(|it| it.message.to_string());
        if let Some(cause) = pause.as_ref().filter(|_| self.state.pause.is_none()) {
            let warning = error!(
                WARNING,
                "replication slot \"{}\" is paused while a published view has an error", self.slot
            );
            tracing::warn!(cause, "{}", warning.message);
            self.client.send(Response::Report(Severity::Warning, &warning));
        }
        self.state.pause = pause;
    }

    fn keepalive(&mut self, wants_reply: bool) -> Result<()> {
        self.told = (self.position, Instant::now());
        let frame = [
            &b"k"[..],
            &self.position.to_be_bytes(),
            &wall_clock().to_be_bytes(),
            &[wants_reply.into()],
        ]
        .concat();
        self.client.send(Response::CopyData(&frame));
        self.client.flush()
    }

    /// Takes all that the subscriber has sent, after waiting so long for the first.
    fn listen(&mut self, patience: Duration) -> Result<()> {
        let (interrupt, mut deadline) = (&self.session.interrupt, Some(Instant::now() + patience));
        while deadline.is_some() || self.client.has_request() {
            interrupt.check()?;
            match self.client.receive(deadline.take()).inspect_err(|_| interrupt.disconnect())? {
                None | Some(Request::Flush | Request::Sync) => {}
                Some(Request::CopyData(reply)) => self.take_reply(&reply)?,
                Some(Request::CopyDone) => {
                    self.is_done = true;
                    bail!(QUERY_CANCELED, "the subscriber has ended the stream");
                }
                Some(_) => {
                    interrupt.disconnect();
                    bail!(CONNECTION_FAILURE, "the subscriber has left the stream");
                }
            }
        }
        Ok(())
    }

    fn take_reply(&mut self, reply: &[u8]) -> Result<()> {
        (self.heard_at, self.is_asked) = (Instant::now(), false);
        let (places, wants_reply) =
            match reply.split_first().map(|(kind, rest)| (kind, rest.as_chunks::<8>())) {
                Some((b'r', (places @ [_, _, _, _], [wants_reply]))) => (places, *wants_reply != 0),
                Some((b'h', _)) => return Ok(()),
                _ => bail!(PROTOCOL_VIOLATION, "unexpected message from the subscriber"),
            };
        let (now, Sending { confirmed, lags, replied_at, .. }) = (wall_clock(), &mut self.state);
        for ((place, confirmed), lag) in
            places.iter().map(|it| u64::from_be_bytes(*it)).zip(confirmed).zip(lags)
        {
            if confirmed.is_none_or(|it| it < self.last_commit) && self.last_commit > 0 && place > 0
            {
                *lag = Some(time_of(now).saturating_sub(place.min(self.last_commit)));
            }
            *confirmed = Some(place).filter(|it| *it > 0).or(*confirmed);
        }
        *replied_at = Some(now);
        if wants_reply { self.keepalive(false) } else { Ok(()) }
    }

    fn store(&mut self) -> Result<()> {
        self.state.sent = Some(self.position);
        self.activity.edit().sending = Some(self.state.clone());
        let confirmed = self.state.confirmed[1].unwrap_or(0).min(self.position);
        self.session
            .coordinator
            .slots()
            .confirm(self.slot, self.session.process_id, confirmed)
            .map(drop)
    }

    /// What is due once in each period.
    fn keep_up(&mut self) -> Result<()> {
        self.listen(Duration::from_micros(20))?;
        self.store()?;
        self.tended_at = Instant::now();
        let (silence, timeout) =
            (self.heard_at.elapsed(), self.session.settings.current().sender_timeout);
        if timeout.is_some_and(|it| silence > it) {
            self.session.interrupt.disconnect();
            bail!(CONNECTION_FAILURE, "terminating walsender process due to replication timeout");
        }
        let asks = timeout.is_some_and(|it| silence > it / 2)
            && !std::mem::replace(&mut self.is_asked, true);
        if asks || self.told.0 < self.position || self.told.1.elapsed() > HEARTBEAT {
            self.keepalive(asks)
        } else {
            Ok(())
        }
    }
}

impl Outlet for Sender<'_, '_> {
    fn send(&mut self, lsn: u64, message: &[u8]) -> Result<()> {
        if message[0] == b'C' {
            (self.position, self.last_commit) = (lsn, lsn);
        }
        let (place, clock) = (lsn.to_be_bytes(), wall_clock().to_be_bytes());
        self.frame.clear();
        [&b"w"[..], &place, &place, &clock, message]
            .iter()
            .for_each(|part| self.frame.extend_from_slice(part));
        self.client.send(Response::CopyData(&self.frame));
        if self.client.queued() >= WRITE_SIZE { self.client.flush() } else { Ok(()) }
    }

    fn tend(&mut self) -> Result<()> {
        self.calls = self.calls.wrapping_add(1);
        if !self.calls.is_multiple_of(16) || self.tended_at.elapsed() < PERIOD {
            return Ok(());
        }
        self.keep_up()
    }
}
