//! One worker: it obeys commands, and steps its dataflows in between.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, TryRecvError};
use freshet_repr::Update;
use freshet_repr::memory::{self, Claimant};

use crate::export::{Export, PeekCursor};
use crate::memory_account::{Accounts, MemoryAccount};
use crate::protocol::{Command, Dataflow, DataflowId, Peek, PeekId, Response, Trial};
use crate::render::{self, Rendered, Reporter};
use crate::stopwatch::Stopwatch;

/// A worker that has had nothing to do for this long gives back the memory that it has freed.
const REST: Duration = Duration::from_millis(250);

pub struct Worker {
    timely: timely::worker::Worker,
    stopwatch: Stopwatch,
    accounts: Rc<Accounts>,
    dataflows: BTreeMap<DataflowId, Running>,
    /// What is left of indexes that ran out of memory. Until the controller knows, it may create
    /// dataflows that import them, and all workers must build those alike.
    spent_exports: BTreeMap<DataflowId, Export>,
    waiting_peeks: Vec<Peek>,
    open_peeks: BTreeMap<PeekId, PeekCursor>,
    /// The sizes of the inputs to acknowledge after this step.
    unacknowledged: Vec<usize>,
    /// The dataflow that is being rendered.
    creating: Option<DataflowId>,
}

struct Running {
    /// Timely's number for it.
    index: usize,
    rendered: Rendered,
    account: Rc<MemoryAccount>,
    imports: Vec<DataflowId>,
}

impl Worker {
    pub fn new(timely: timely::worker::Worker, accounts: Accounts) -> Worker {
        Worker {
            stopwatch: Stopwatch::attach(&timely),
            timely,
            accounts: Rc::new(accounts),
            dataflows: BTreeMap::new(),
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
            self.answer_peeks();
            // Sending can park this thread and so use up the wake-up of a command.
            if !self.unacknowledged.is_empty() || !commands.is_empty() {
                self.timely.step();
                rests = 0;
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

    /// The end of an index would tell its importers that they have all of it, so they end too.
    fn drop_spent(&mut self, first: DataflowId) {
        let mut spent = vec![first];
        while let Some(id) = spent.pop() {
            let Some(running) = self.dataflows.remove(&id) else { continue };
            self.timely.drop_dataflow(running.index);
            if let Some(export) = running.rendered.export {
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

    fn rendered(&mut self, id: DataflowId) -> Option<&mut Rendered> {
        self.dataflows.get_mut(&id).map(|running| &mut running.rendered)
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Create(dataflow) => self.create(&dataflow),
            Command::Budget(bytes) => self.accounts.budget.set(bytes),
            Command::Input { dataflow, input, updates, acknowledge } => {
                let size = || updates.iter().map(Update::size).sum::<usize>();
                self.unacknowledged.extend(acknowledge.then(size));
                if let Some(rendered) = self.rendered(dataflow) {
                    rendered.inputs.send(input, updates);
                }
            }
            Command::Try { dataflow, trial, input, commits, changes } => {
                if let Some(rendered) = self.rendered(dataflow) {
                    rendered.inputs.try_out(trial, input, commits, changes);
                }
            }
            Command::Advance { dataflow, next } => {
                if let Some(rendered) = self.rendered(dataflow) {
                    rendered.inputs.advance(next);
                    rendered.export.iter_mut().for_each(Export::allow_merging);
                }
            }
            Command::Compact { dataflow, since } => {
                if let Some(export) = self.rendered(dataflow).and_then(|it| it.export.as_mut()) {
                    export.allow_compaction(since);
                }
            }
            Command::Drop(dataflow) => {
                // Closing the inputs would not stop a loop that never converges.
                if let Some(running) = self.dataflows.remove(&dataflow) {
                    self.timely.drop_dataflow(running.index);
                }
                self.spent_exports.remove(&dataflow);
            }
            Command::Measure(dataflow) => {
                let footprint = self.rendered(dataflow).map(|it| it.meters.footprint());
                let footprint = footprint.unwrap_or_default();
                self.accounts.respond(Response::Footprint {
                    dataflow,
                    worker: self.timely.index(),
                    footprint,
                });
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
            Command::Stop => {}
        }
    }

    fn create(&mut self, dataflow: &Dataflow) {
        self.creating = Some(dataflow.id);
        let (index, worker) = (self.timely.next_dataflow_index(), self.timely.index());
        let accounts = Rc::clone(&self.accounts);
        let reporter =
            Reporter { dataflow: dataflow.id, worker, accounts, reported: Trial::default() };
        let mut exports = |id| {
            let running = self.dataflows.get(&id).and_then(|it| it.rendered.export.as_ref());
            let export = running.or(self.spent_exports.get(&id)).cloned();
            export.expect("the controller keeps what is imported")
        };
        let account = MemoryAccount::new(dataflow.id, &self.accounts);
        let rendered = self
            .timely
            .dataflow(|scope| render::render(scope, dataflow, &mut exports, reporter, &account));
        let imports = Vec::from_iter(dataflow.imports.iter().map(|import| import.from));
        if !memory::has_room(Claimant::StartingDataflow, 0) {
            account.exhaust(0);
        }
        let is_spent =
            account.is_spent() || imports.iter().any(|id| self.spent_exports.contains_key(id));
        self.dataflows.insert(dataflow.id, Running { index, rendered, account, imports });
        if is_spent {
            self.drop_spent(dataflow.id);
        }
        self.creating = None;
    }

    fn answer_peeks(&mut self) {
        for peek in std::mem::take(&mut self.waiting_peeks) {
            let mut export = self.rendered(peek.dataflow).and_then(|it| it.export.as_mut());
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
