//! Decides which dataflows to advance, and relays between the shards and the workers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, select};
use freshet_compute::Workers;
use freshet_compute::protocol::{Command, DataflowId, Import, Input, Response};
use freshet_repr::{CollectionId, Error, Result, ShardId, Time, Update};
use parking_lot::Mutex;

use super::dataflow::{Dataflow, Turn};
use super::job::{Job, Sink};
use super::peek::Peeks;
use super::{Mail, Message};
use crate::collection::Status;

/// Large chunks of input that the workers have not taken yet, at most.
const MAX_CHUNKS_IN_FLIGHT: usize = 16;
/// Smaller chunks need no acknowledgement: the limit on open advances bounds them.
const LARGE_CHUNK_BYTES: usize = 16 << 10;
/// An index keeps its history for one to two such periods, so that recent snapshots can read it.
const COMPACTION_PERIOD: Duration = Duration::from_millis(500);

/// The way to the workers.
pub struct Outbox {
    pub workers: Workers,
    chunks_in_flight: usize,
    next_worker: usize,
}

impl Outbox {
    pub fn send_input(&mut self, dataflow: DataflowId, input: Input, updates: Vec<Update>) {
        if updates.is_empty() {
            return;
        }
        let acknowledge = updates.iter().map(Update::size).sum::<usize>() > LARGE_CHUNK_BYTES;
        self.chunks_in_flight += usize::from(acknowledge);
        self.next_worker = (self.next_worker + 1) % self.workers.count();
        self.workers
            .send(self.next_worker, Command::Input { dataflow, input, updates, acknowledge });
    }
}

pub struct Controller {
    outbox: Outbox,
    now: Time,
    dataflows: BTreeMap<DataflowId, Dataflow>,
    /// `(a, b)` says that `a` is among the sources of `b`.
    readers: BTreeSet<(ShardId, DataflowId)>,
    /// The indexes that new dataflows may import.
    indexes: BTreeSet<(CollectionId, DataflowId)>,
    /// Dataflows that may be able to advance. They take turns in the order of their ids.
    runnable: BTreeSet<DataflowId>,
    last_turn: DataflowId,
    /// Indexes with history to give up, each with the time to compact to next.
    compactions: BTreeMap<DataflowId, Time>,
    next_compaction: Instant,
    peeks: Peeks,
    /// Why the workers are gone, if they are.
    failure: Option<Error>,
}

impl Controller {
    pub fn new(workers: Workers) -> Controller {
        Controller {
            outbox: Outbox { workers, chunks_in_flight: 0, next_worker: 0 },
            now: 0,
            dataflows: BTreeMap::new(),
            readers: BTreeSet::new(),
            indexes: BTreeSet::new(),
            runnable: BTreeSet::new(),
            last_turn: DataflowId(0),
            compactions: BTreeMap::new(),
            next_compaction: Instant::now(),
            peeks: Peeks::default(),
            failure: None,
        }
    }

    pub fn run(mut self, mail: &Mutex<Mail>, bell: &Receiver<()>, responses: &Receiver<Response>) {
        let mut responses = responses.clone();
        loop {
            let timeout = if self.can_feed() {
                Duration::ZERO
            } else if self.compactions.is_empty() {
                Duration::MAX
            } else {
                self.next_compaction.saturating_duration_since(Instant::now())
            };
            select! {
                recv(bell) -> _ => {}
                recv(responses) -> response => match response {
                    Ok(response) => self.take_response(response),
                    Err(_) => responses = crossbeam_channel::never(),
                },
                default(timeout) => {}
            }
            // A fixed number, so that a flood of output cannot keep the mail waiting.
            responses.try_iter().take(8).for_each(|response| self.take_response(response));
            if !self.take_mail(mail) {
                return;
            }
            self.feed();
            self.compact();
            self.outbox.workers.flush();
        }
    }

    /// False once it is time to stop.
    fn take_mail(&mut self, mail: &Mutex<Mail>) -> bool {
        let mut mail = mail.lock();
        self.now = mail.now;
        let (changed, messages) =
            (std::mem::take(&mut mail.changed), std::mem::take(&mut mail.messages));
        drop(mail);
        for shard in changed {
            self.readers_of(shard).into_iter().for_each(|reader| self.demand(reader));
        }
        for message in messages {
            let workers = &mut self.outbox.workers;
            match message {
                Message::Start(job) => self.start(job),
                Message::Drop(id) => self.drop_dataflow(id),
                Message::Peek(request) => {
                    self.peeks.start(self.dataflows.get(&request.index), request, workers)
                }
                Message::NextPage(peek, worker) => workers.send(worker, Command::NextPage(peek)),
                Message::EndPeek(peek) => self.peeks.end(peek, workers),
                Message::Stop => return false,
            }
        }
        true
    }

    fn readers_of(&self, shard: ShardId) -> Vec<DataflowId> {
        let range = (shard, DataflowId(0))..=(shard, DataflowId(u64::MAX));
        self.readers.range(range).map(|(_, reader)| *reader).collect()
    }

    /// Makes the dataflow, and those that it imports from, advance to the present.
    fn demand(&mut self, id: DataflowId) {
        let mut stack = vec![id];
        while let Some(id) = stack.pop() {
            if let Some(dataflow) = self.dataflows.get_mut(&id).filter(|it| it.target <= self.now) {
                dataflow.target = self.now + 1;
                self.runnable.insert(id);
                stack.extend(&dataflow.imports);
            }
        }
    }

    fn start(&mut self, job: Job) {
        if let Some(failure) = &self.failure {
            return stop(&job.sink, failure);
        }
        let (id, as_of) = (job.id, job.as_of);
        let available = |collection| {
            let range = (collection, DataflowId(0))..=(collection, DataflowId(u64::MAX));
            let indexes = self.indexes.range(range).filter_map(|(_, id)| self.dataflows.get(id));
            let import = |index: &Dataflow| match &index.sink {
                Sink::Index { key, .. } if index.since <= as_of => {
                    Some(Import { collection, key: key.clone(), from: index.id })
                }
                _ => None,
            };
            indexes.filter_map(import).collect()
        };
        let dataflow = Dataflow::start(job, &available, &mut self.outbox);
        for import in &dataflow.imports {
            self.dataflows.entry(*import).and_modify(|index| index.importers += 1);
        }
        self.readers.extend(dataflow.sources.iter().map(|source| (*source, id)));
        if let Sink::Index { on, .. } = &dataflow.sink {
            self.indexes.insert((*on, id));
        }
        self.dataflows.insert(id, dataflow);
        self.demand(id);
    }

    /// An index goes on running, unnamed, until the last dataflow that imports it is gone.
    fn drop_dataflow(&mut self, id: DataflowId) {
        let Some(dataflow) = self.dataflows.get_mut(&id) else { return };
        dataflow.is_dropped = true;
        if let Sink::Index { on, .. } = &dataflow.sink {
            self.indexes.remove(&(*on, id));
        }
        let mut stack = vec![id];
        while let Some(id) = stack.pop() {
            let is_unused =
                self.dataflows.get(&id).is_some_and(|it| it.is_dropped && it.importers == 0);
            let Some(dataflow) = is_unused.then(|| self.dataflows.remove(&id)).flatten() else {
                continue;
            };
            self.outbox.workers.broadcast(&Command::Drop(id));
            for source in &dataflow.sources {
                self.readers.remove(&(*source, id));
            }
            for import in dataflow.imports {
                self.dataflows.entry(import).and_modify(|index| index.importers -= 1);
                stack.push(import);
            }
        }
    }

    fn can_feed(&self) -> bool {
        !self.runnable.is_empty() && self.outbox.chunks_in_flight < MAX_CHUNKS_IN_FLIGHT
    }

    /// Gives each runnable dataflow one turn, as far as the workers have room.
    fn feed(&mut self) {
        for _ in 0..self.runnable.len() {
            let next = self
                .runnable
                .range(DataflowId(self.last_turn.0 + 1)..)
                .next()
                .or(self.runnable.first());
            let Some(id) = next.copied().filter(|_| self.can_feed()) else { return };
            self.last_turn = id;
            let turn = self.dataflows.get_mut(&id).map(|it| it.feed(self.now, &mut self.outbox));
            if !matches!(turn, Some(Ok(Turn::More))) {
                self.runnable.remove(&id);
            }
            if let Some(Err(error)) = turn {
                self.fail(error);
            }
        }
    }

    fn take_response(&mut self, response: Response) {
        if let Err(error) = self.try_take_response(response) {
            self.fail(error);
        }
    }

    fn try_take_response(&mut self, response: Response) -> Result<()> {
        match response {
            Response::InputTaken => self.outbox.chunks_in_flight -= 1,
            Response::Output { dataflow, updates } => {
                if let Some(dataflow) = self.dataflows.get_mut(&dataflow) {
                    dataflow.take_output(updates)?;
                }
            }
            Response::Upper { dataflow: id, worker, upper } => {
                let Some(dataflow) = self.dataflows.get_mut(&id) else { return Ok(()) };
                if dataflow.take_upper(worker, upper)? {
                    self.runnable.insert(id);
                    match dataflow.shard() {
                        Some(shard) => self.runnable.extend(self.readers_of(shard)),
                        None => drop(self.compactions.entry(id).or_insert(dataflow.since)),
                    }
                }
            }
            Response::Footprint { .. } => {}
            Response::Page { peek, worker, page } => {
                self.peeks.relay(peek, worker, page, &mut self.outbox.workers)
            }
            Response::Crashed => return Err(Error::internal("a worker has crashed")),
        }
        Ok(())
    }

    fn compact(&mut self) {
        if self.compactions.is_empty() || Instant::now() < self.next_compaction {
            return;
        }
        self.next_compaction = Instant::now() + COMPACTION_PERIOD;
        self.compactions.retain(|id, since| {
            let Some(index) = self.dataflows.get_mut(id) else { return false };
            if *since > index.since {
                index.since = *since;
                self.outbox.workers.broadcast(&Command::Compact { dataflow: *id, since: *since });
            }
            *since = index.upper() - 1;
            *since > index.since
        });
    }

    /// Gives up on all dataflows. Views that are current can still be read, and the others fail
    /// rather than keep their readers waiting.
    fn fail(&mut self, cause: Error) {
        tracing::error!(%cause, "the cluster has stopped");
        let failure = cause.with_hint("Views are not maintained until the server is restarted.");
        for (id, dataflow) in std::mem::take(&mut self.dataflows) {
            stop(&dataflow.sink, &failure);
            self.outbox.workers.broadcast(&Command::Drop(id));
        }
        self.peeks = Peeks::default();
        self.failure = Some(failure);
    }
}

fn stop(sink: &Sink, failure: &Error) {
    if let Sink::View { collection, .. } = sink {
        collection.set_status(Status::Stopped(failure.clone()));
    }
}
