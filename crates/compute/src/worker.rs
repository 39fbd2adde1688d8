//! One worker: it obeys commands, and steps its dataflows in between.

mod running;

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, TryRecvError};
use freshet_repr::memory::{self, Claimant};

use self::running::Running;
use crate::export::{Export, PeekCursor};
use crate::memory_account::{Accounts, MemoryAccount};
use crate::pages::StateFile;
use crate::protocol::{Command, Dataflow, DataflowId, Order, Peek, PeekId, Response};
use crate::render::{self, Reporter};
use crate::saving::State;
use crate::stopwatch::Stopwatch;
use crate::turn::MAX_HOLD;

/// A worker that has had nothing to do for this long gives back the memory that it has freed.
const REST: Duration = Duration::from_millis(250);
/// How long it leaves its core to others while its heavy dataflows stand back.
const STANDING_BACK: Duration = Duration::from_micros(50);
/// A step starts with about so much large input at most.
const STEP_INPUT_BYTES: usize = 256 << 10;

pub struct Worker {
    timely: timely::worker::Worker,
    stopwatch: Stopwatch,
    accounts: Rc<Accounts>,
    folder: PathBuf,
    dataflows: BTreeMap<DataflowId, Running>,
    /// Those with orders that wait, in the order of their turns.
    queued: VecDeque<DataflowId>,
    /// The light ones that have been advanced beside a heavy one, and when.
    awaited: Vec<(DataflowId, Instant)>,
    /// What is left of indexes that have ended here. Until the controller knows, it may create
    /// dataflows that import them, and all workers must build those alike.
    spent_exports: BTreeMap<DataflowId, Export>,
    waiting_peeks: Vec<Peek>,
    open_peeks: BTreeMap<PeekId, PeekCursor>,
    /// The sizes of the inputs to acknowledge after this step.
    unacknowledged: Vec<usize>,
    /// The dataflow that is being rendered.
    creating: Option<DataflowId>,
}

impl Worker {
    pub fn new(timely: timely::worker::Worker, accounts: Accounts, folder: PathBuf) -> Worker {
        Worker {
            stopwatch: Stopwatch::attach(&timely),
            timely,
            accounts: Rc::new(accounts),
            folder,
            dataflows: BTreeMap::new(),
            queued: VecDeque::new(),
            awaited: Vec::new(),
            spent_exports: BTreeMap::new(),
            waiting_peeks: Vec::new(),
            open_peeks: BTreeMap::new(),
            unacknowledged: Vec::new(),
            creating: None,
        }
    }

    /// Whoever sends a command must unpark the thread.
    pub fn run(&mut self, commands: &Receiver<Command>) {
        // A long step looks like a rest, so it takes two in a row.
        let mut rests = 0;
        loop {
            loop {
                match commands.try_recv() {
                    Ok(Command::Stop) | Err(TryRecvError::Disconnected) => return,
                    Ok(command) => self.obey(command),
                    Err(TryRecvError::Empty) => break,
                }
            }
            let is_behind = |id| self.dataflows.get(&id).is_some_and(Running::is_behind);
            self.awaited.retain(|(id, since)| is_behind(*id) && since.elapsed() < MAX_HOLD);
            let is_holding = self.accounts.priority.review(!self.awaited.is_empty());
            self.follow_queued_orders();
            self.answer_peeks();
            // Sending can park this thread and so use up the wake-up of a command.
            if !self.unacknowledged.is_empty() || !commands.is_empty() {
                self.timely.step();
                rests = 0;
            } else if is_holding {
                self.timely.step();
                std::thread::park_timeout(STANDING_BACK);
            } else {
                let (start, patience) = (Instant::now(), (rests < 2).then_some(REST));
                self.timely.step_or_park(patience);
                rests = if patience.is_some() && start.elapsed() >= REST { rests + 1 } else { 0 };
                if rests == 2 {
                    memory::reclaim();
                }
            }
            self.settle_accounts();
            for bytes in std::mem::take(&mut self.unacknowledged) {
                self.accounts.respond(Response::InputTaken(bytes));
            }
        }
    }

    /// Leaves the files as they were saved. Call it before any page is dropped.
    pub fn close_files(&self) {
        self.dataflows.values().for_each(|running| running.rendered.state.file.close());
    }

    fn follow_queued_orders(&mut self) {
        let mut room = STEP_INPUT_BYTES;
        for _ in 0..self.queued.len() {
            let Some(id) = self.queued.pop_front_if(|_| room > 0) else { break };
            let Some(running) = self.dataflows.get_mut(&id) else { continue };
            running.follow_queued(&mut room, &mut self.unacknowledged);
            self.queued.extend(running.has_queued().then_some(id));
        }
    }

    /// Measures the dataflows whose memory has changed, and drops those that have no room.
    fn settle_accounts(&mut self) {
        for id in self.accounts.due.take() {
            let Some(Running { rendered, account, .. }) = self.dataflows.get(&id) else {
                continue;
            };
            account.settle(rendered.meters.footprint().bytes);
            if account.is_spent() {
                self.drop_spent(id);
            }
        }
    }

    /// Closing the inputs would not stop a loop that never converges.
    fn end(&mut self, id: DataflowId) -> Option<Export> {
        let running = self.dataflows.remove(&id)?;
        self.timely.drop_dataflow(running.index);
        self.unacknowledged.extend(running.queued_inputs());
        running.rendered.state.file.remove();
        running.rendered.export
    }

    /// The end of an index would tell its importers that they have all of it, so they end too.
    fn drop_spent(&mut self, first: DataflowId) {
        let mut spent = vec![first];
        while let Some(id) = spent.pop() {
            if let Some(export) = self.end(id) {
                self.spent_exports.insert(id, export);
                let importers = self.dataflows.iter().filter(|(_, it)| it.imports.contains(&id));
                spent.extend(importers.map(|(id, _)| id));
            }
        }
        memory::reclaim();
    }

    /// After a panic, the dataflow that it came from, if that is known.
    pub fn culprit(&self) -> Option<DataflowId> {
        self.creating.or_else(|| {
            let operator = self.stopwatch.unfinished(&self.timely)?;
            let mut all = self.dataflows.iter();
            all.find(|(_, it)| it.rendered.meters.has_operator(operator)).map(|(id, _)| *id)
        })
    }

    fn order(&mut self, id: DataflowId, order: Order) {
        let Some(running) = self.dataflows.get_mut(&id) else {
            return self.unacknowledged.extend(order.acknowledged_bytes());
        };
        if matches!(order, Order::Advance(_))
            && self.accounts.priority.has_heavy()
            && !running.account.turn.is_heavy()
        {
            self.awaited.push((id, Instant::now()));
        }
        let had_queued = running.has_queued();
        running.take(order);
        self.queued.extend((running.has_queued() && !had_queued).then_some(id));
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Create(dataflow) => self.create(&dataflow),
            Command::Budget(bytes) => self.accounts.budget.set(bytes),
            Command::Order(dataflow, order) => self.order(dataflow, order),
            Command::HoldOutput(dataflow, is_held) => {
                self.dataflows
                    .get(&dataflow)
                    .inspect(|running| running.reporter.is_held.set(is_held));
            }
            Command::Drop(dataflow) => {
                self.end(dataflow);
                self.spent_exports.remove(&dataflow);
            }
            Command::Measure(dataflow) => {
                let footprint = self.dataflows.get(&dataflow).map(Running::measure);
                let (worker, footprint) = (self.timely.index(), footprint.unwrap_or_default());
                self.accounts.respond(Response::Footprint { dataflow, worker, footprint });
            }
            Command::Analyze(dataflow, request) => {
                let rendered = self.dataflows.get(&dataflow);
                let measures = rendered.map(|it| it.rendered.meters.read(&self.stopwatch));
                self.accounts.respond(Response::Measures(request, measures.unwrap_or_default()));
            }
            Command::Peek(peek) => self.waiting_peeks.push(peek),
            Command::NextPage(peek) => {
                let cursor = self.open_peeks.remove(&peek);
                self.send_page(peek, cursor);
            }
            Command::EndPeek(peek) => {
                self.waiting_peeks.retain(|waiting| waiting.id != peek);
                self.open_peeks.remove(&peek);
            }
            Command::Sweep(_) | Command::Stop => {}
        }
    }

    fn create(&mut self, dataflow: &Dataflow) {
        let (id, index, worker) =
            (dataflow.id, self.timely.next_dataflow_index(), self.timely.index());
        self.creating = Some(id);
        let mut state = State::new(StateFile::new(&self.folder, dataflow.state, worker, id));
        let failure = dataflow.saved.get(worker).and_then(|root| state.take_up(root).err());
        let (accounts, (reported, is_held)) = (Rc::clone(&self.accounts), Default::default());
        let reporter = Reporter { dataflow: id, worker, accounts, reported, is_held };
        let mut exports = |id| {
            let running = self.dataflows.get(&id).and_then(|it| it.rendered.export.as_ref());
            let export = running.or(self.spent_exports.get(&id)).cloned();
            export.expect("the controller keeps what is imported")
        };
        let account = MemoryAccount::new(id, &self.accounts);
        let rendered = self.timely.dataflow(|scope| {
            render::render(scope, dataflow, &mut exports, (reporter.clone(), state), &account)
        });
        if let Some(error) = &failure {
            tracing::warn!(%error, "the saved state of a dataflow cannot be read");
            self.accounts.respond(Response::Damaged(id));
        } else if !memory::has_room(Claimant::StartingDataflow, 0) {
            account.exhaust(0);
        }
        let running = Running::new(dataflow, index, rendered, account, reporter);
        let is_spent = failure.is_some()
            || running.account.is_spent()
            || running.imports.iter().any(|id| self.spent_exports.contains_key(id));
        self.dataflows.insert(id, running);
        if is_spent {
            self.drop_spent(id);
        }
        self.creating = None;
    }

    fn answer_peeks(&mut self) {
        for peek in std::mem::take(&mut self.waiting_peeks) {
            let running = self.dataflows.get_mut(&peek.dataflow);
            let mut export = running.and_then(|it| it.rendered.export.as_mut());
            if export.as_mut().is_some_and(|export| !export.is_complete_at(peek.last_change)) {
                self.waiting_peeks.push(peek);
            } else {
                let cursor = export.and_then(|export| export.open(&peek));
                self.send_page(peek.id, cursor);
            }
        }
    }

    fn send_page(&mut self, peek: PeekId, mut cursor: Option<PeekCursor>) {
        let page = cursor.as_mut().map(PeekCursor::next_page);
        if let Some(cursor) = cursor.filter(|_| page.as_ref().is_some_and(|page| !page.is_last)) {
            self.open_peeks.insert(peek, cursor);
        }
        self.accounts.respond(Response::Page { peek, worker: self.timely.index(), page });
    }
}
