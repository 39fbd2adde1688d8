//! Following a relation's shard into a topic. After a failure, it goes on from the last time that
//! the brokers have acknowledged.

mod outlet;

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use freshet_catalog::Access;
use freshet_catalog::source::{Sink, SinkStart};
use freshet_repr::{Diff, Error, Interrupt, Result, Row, SqlState, Time, Update, bail};
use freshet_storage::{Hold, ReadAt, Shard};
use serde::{Deserialize, Serialize};

use self::outlet::{BATCH_BYTES, Outlet, Setback};
use crate::Task;
use crate::ledger::{self, Note};

/// How often what has been sent is flushed and noted.
const CHECKPOINT: Duration = Duration::from_secs(1);
/// The updates of a time that are larger than this are read in several passes, by key.
const MAX_PENDING_BYTES: usize = 32 << 20;

pub struct Delivery {
    pub sink: Sink,
    pub kafka: Access,
    pub registry: Access,
    /// Why those two are empty: a secret cannot be opened.
    pub obstacle: Option<Error>,
    pub shard: Arc<Shard>,
    /// The tables of sources among those that the relation is made from.
    pub source_tables: Vec<Arc<Shard>>,
    /// The first time whose updates are not all known; 0 while the relation cannot be read yet.
    /// It fails while the sink is paused, or its owner may not read the relation.
    pub upper: Box<dyn Fn() -> Result<Time> + Send + Sync>,
}

impl Delivery {
    /// For two of one sink.
    pub fn is_like(&self, other: &Delivery) -> bool {
        (&self.sink, &self.kafka, &self.registry, &self.obstacle)
            == (&other.sink, &other.kafka, &other.registry, &other.obstacle)
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Progress {
    pub time: Time,
    /// False while the contents at `time` are still being sent.
    has_contents: bool,
}

/// By key, each row with the sum of its differences.
#[derive(Default)]
struct Pending {
    rows: BTreeMap<Row, BTreeMap<Row, Diff>>,
    bytes: usize,
}

/// `hold` is on the time of the stored progress, or else on the one after which the sink starts.
pub fn deliver(task: &Task<Delivery>, mut hold: Option<Hold>) {
    let lost_history = || {
        let noted = ledger::note(task.host.ledger(), task.owner, Note::Delivered);
        let Progress { time, .. } = noted.ok()??;
        task.spec().shard.check_retained(time).err()
    };
    let mut batch_bytes = BATCH_BYTES;
    task.keep_trying(lost_history, || {
        let spec = task.spec();
        spec.obstacle.clone().map_or_else(|| (spec.upper)(), Err)?;
        let outlet = Outlet::open(&spec, batch_bytes, &task.interrupt)?;
        let mut courier = Courier { task, outlet, spec: &spec, hold: &mut hold };
        let Err(cause) = courier.run() else { return Ok(()) };
        match courier.outlet.setback.get() {
            _ if !courier.is_current() => Ok(()),
            Setback::Passing if cause.state != SqlState::SNAPSHOT_TOO_OLD => Err(cause),
            Setback::Passing | Setback::Final => task.fail(task.owner, cause),
            Setback::BatchTooLarge => {
                batch_bytes = batch_bytes.div_ceil(4);
                Ok(())
            }
        }
    });
}

struct Courier<'a> {
    task: &'a Task<Delivery>,
    spec: &'a Arc<Delivery>,
    outlet: Outlet<'a>,
    hold: &'a mut Option<Hold>,
}

impl Courier<'_> {
    fn run(&mut self) -> Result<()> {
        let progress =
            match ledger::note(self.task.host.ledger(), self.task.owner, Note::Delivered)? {
                Some(progress) => progress,
                None => match self.spec.sink.start {
                    SinkStart::Snapshot => self.begin()?,
                    SinkStart::After(time) => self.begin_after(time)?,
                    SinkStart::AtCommit => return Err(Error::internal("a sink has no time")),
                },
            };
        self.task.set_running();
        if !progress.has_contents {
            self.send_contents(progress.time)?;
        }
        self.follow(progress.time)
    }

    fn is_current(&self) -> bool {
        Arc::ptr_eq(self.spec, &self.task.spec())
    }

    /// Waits for a moment at most.
    fn upper_beyond(&self, time: Time) -> Result<Option<Time>> {
        self.task.interrupt.check()?;
        if !self.is_current() {
            bail!(QUERY_CANCELED, "the sink has been altered");
        }
        self.spec.shard.wait_for(Interrupt::POLL, || {
            Ok(Some((self.spec.upper)()?).filter(|upper| *upper > time))
        })
    }

    /// The time of the contents is noted first. If another try sent those of a later time, the topic
    /// would keep the rows that have been deleted in between.
    fn begin(&mut self) -> Result<Progress> {
        let shard = &self.spec.shard;
        loop {
            let Some(upper) = self.upper_beyond(shard.since())? else { continue };
            let hold = shard.hold_earliest(upper - 1);
            if let Some(error) = self.errors_at(hold.time())?.keys().next() {
                return Err(Error::from_row(error.as_ref()));
            }
            let progress = Progress { time: self.hold.insert(hold).time(), has_contents: false };
            return self.checkpoint(progress).map(|()| progress);
        }
    }

    /// The first contents of a source's table are left out too, if they come later than `time`.
    fn begin_after(&mut self, time: Time) -> Result<Progress> {
        while self.upper_beyond(time)?.is_none() {}
        let time = self.spec.source_tables.iter().map(|it| it.valid_from()).fold(time, Time::max);
        let hold = self.spec.shard.hold_earliest(time);
        self.spec.shard.check_retained(time)?;
        *self.hold = Some(hold);
        let progress = Progress { time, has_contents: true };
        self.checkpoint(progress).map(|()| progress)
    }

    /// Each with its count.
    fn errors_at(&self, time: Time) -> Result<BTreeMap<Row, Diff>> {
        let (shard, mut errors) = (&self.spec.shard, BTreeMap::new());
        let mut scan = shard.is_view().then(|| shard.scan_errors(ReadAt::committed(time)));
        while let Some(chunk) = scan.as_mut().map_or(Ok(None), |scan| scan.next_chunk(|_| false))? {
            errors.extend(chunk.into_iter().map(|update| (update.row, update.diff)));
        }
        Ok(errors)
    }

    fn send_contents(&mut self, time: Time) -> Result<()> {
        while self.upper_beyond(time)?.is_none() {}
        let mut scan = self.spec.shard.scan(ReadAt::committed(time));
        while let Some(chunk) = scan.next_chunk(|_| false)? {
            (self.spec.upper)()?;
            let mut pending = Pending::default();
            chunk.into_iter().for_each(|update| self.add(&mut pending, update, |_| true));
            self.send(pending, time)?;
        }
        self.checkpoint(Progress { time, has_contents: true })
    }

    fn checkpoint(&mut self, progress: Progress) -> Result<()> {
        self.outlet.flush()?;
        ledger::set_note(&*self.task.host, self.task.owner, Note::Delivered, &progress)?;
        self.hold.iter_mut().for_each(|hold| hold.advance(progress.time));
        Ok(())
    }

    /// Nothing is sent for the times at which a view has errors. Their updates go with the first
    /// time after them.
    fn follow(&mut self, mut sent: Time) -> Result<()> {
        let (mut changes, mut noted) = (self.spec.shard.changes(sent + 1), (sent, Instant::now()));
        while self.upper_beyond(sent)?.is_none() {}
        let (mut pending, mut errors, mut open) = (Pending::default(), self.errors_at(sent)?, None);
        if let Some(error) = errors.keys().next() {
            self.task.stall(Error::from_row(error.as_ref()));
        }
        while self.is_current() {
            let upper = self.upper_beyond(changes.position());
            // What was sent before a pause or a revocation is then not sent twice.
            if upper.is_err() && sent > noted.0 {
                self.checkpoint(Progress { time: sent, has_contents: true })?;
            }
            let upper = upper?.unwrap_or(0);
            for update in changes.next_chunk(upper)?.into_iter().map(Some).chain([None]) {
                let next = update.as_ref().map_or(changes.position(), |update| update.time);
                if let Some(time) = open.take_if(|time| *time < next) {
                    errors.retain(|_, count| *count != 0);
                    if let Some(error) = errors.keys().next() {
                        self.task.stall(Error::from_row(error.as_ref()));
                    } else {
                        self.send_times(std::mem::take(&mut pending), sent + 1..time + 1)?;
                        self.task.set_running();
                        sent = time;
                    }
                }
                let Some(update) = update else { break };
                open = Some(update.time);
                match update.is_error {
                    true => *errors.entry(update.row).or_default() += update.diff,
                    false => self.add(&mut pending, update, |_| true),
                }
            }
            self.outlet.poll()?;
            if sent > noted.0 && noted.1.elapsed() > CHECKPOINT {
                self.checkpoint(Progress { time: sent, has_contents: true })?;
                noted = (sent, Instant::now());
            }
        }
        Ok(())
    }

    fn add(&self, pending: &mut Pending, update: Update, is_wanted: impl Fn(&Row) -> bool) {
        // Without a table's row id.
        let row = update.row.as_ref().split_at(self.spec.sink.value.columns.len()).0.to_row();
        let key = self.outlet.grouping_key(&row);
        if pending.bytes <= MAX_PENDING_BYTES && is_wanted(&key) {
            pending.bytes += 4 * update.size();
            *pending.rows.entry(key).or_default().entry(row).or_default() += update.diff;
        }
    }

    fn send_times(&mut self, pending: Pending, times: Range<Time>) -> Result<()> {
        if pending.bytes <= MAX_PENDING_BYTES {
            return self.send(pending, times.end - 1);
        }
        // Each is the keys whose hashes have this remainder under this divisor.
        let (mut shares, hasher) = (vec![(0, 1)], foldhash::quality::FixedState::default());
        while let Some((remainder, divisor)) = shares.pop() {
            let (mut changes, mut pending) =
                (self.spec.shard.changes(times.start), Pending::default());
            let is_final = divisor >= 1 << 32;
            while changes.position() < times.end && pending.bytes <= MAX_PENDING_BYTES {
                self.task.interrupt.check()?;
                for update in
                    changes.next_chunk(times.end)?.into_iter().filter(|update| !update.is_error)
                {
                    self.add(&mut pending, update, |key| {
                        hasher.hash_one(key) % divisor == remainder
                    });
                    pending.bytes *= usize::from(!is_final);
                }
            }
            match pending.bytes <= MAX_PENDING_BYTES {
                true => self.send(pending, times.end - 1)?,
                false => {
                    shares.extend((0..4).map(|part| (remainder + part * divisor, 4 * divisor)))
                }
            }
        }
        Ok(())
    }

    fn send(&mut self, pending: Pending, time: Time) -> Result<()> {
        pending.rows.values().try_for_each(|rows| self.outlet.send(rows, time))
    }
}
