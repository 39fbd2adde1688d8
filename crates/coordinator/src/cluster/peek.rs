//! Reading an index: the session's side, and the controller's.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use crossbeam_channel::{Receiver, Sender};
use freshet_compute::Workers;
use freshet_compute::protocol::{Command, Page, Peek, PeekId, key_hash};
use freshet_repr::{Diff, Interrupt, ObjectId, Result, Row, Time, bail};

use super::dataflow::Dataflow;
use super::status::await_answer;
use super::{Cluster, Mailbox, Message};

pub struct PeekRequest {
    id: PeekId,
    pub index: ObjectId,
    time: Time,
    key: Option<Row>,
    /// Closing it without an answer says that the index cannot give one.
    answers: Sender<Answer>,
}

/// The first has a page of each worker that was asked, and each later one has one page.
type Answer = Vec<(usize, Page)>;

struct OpenPeek {
    answers: Sender<Answer>,
    /// The pages that the next answer needs.
    expected: usize,
    pages: Vec<(usize, Page)>,
    /// The workers that have not sent their last page.
    unfinished: usize,
}

#[derive(Default)]
pub struct Peeks {
    open: BTreeMap<PeekId, OpenPeek>,
}

impl Peeks {
    pub fn start(&mut self, index: Option<&Dataflow>, request: PeekRequest, workers: &mut Workers) {
        let PeekRequest { id, index: _, time, key, answers } = request;
        let Some(index) = index.filter(|index| index.since <= time) else {
            return;
        };
        if !workers.are_present() || workers.silence().is_some() {
            return;
        }
        let asked = match &key {
            Some(key) => {
                let owner = (key_hash(key.bytes()) % workers.count() as u64) as usize;
                owner..owner + 1
            }
            None => 0..workers.count(),
        };
        self.open.insert(
            id,
            OpenPeek { answers, expected: asked.len(), pages: Vec::new(), unfinished: asked.len() },
        );
        let peek =
            Peek { id, dataflow: index.run, time, last_change: time.min(index.target() - 1), key };
        asked.for_each(|worker| workers.send(worker, Command::Peek(peek.clone())));
    }

    pub fn relay(&mut self, id: PeekId, worker: usize, page: Option<Page>, workers: &mut Workers) {
        let Some(peek) = self.open.get_mut(&id) else { return };
        let Some(page) = page else { return self.end(id, workers) };
        peek.unfinished -= usize::from(page.is_last);
        peek.pages.push((worker, page));
        if peek.pages.len() < peek.expected {
            return;
        }
        peek.expected = 1;
        if peek.answers.try_send(std::mem::take(&mut peek.pages)).is_err() {
            self.end(id, workers);
        } else if peek.unfinished == 0 {
            self.open.remove(&id);
        }
    }

    pub fn go_on(&self, id: PeekId, worker: usize, workers: &mut Workers) {
        if self.open.contains_key(&id) {
            workers.send(worker, Command::NextPage(id));
        }
    }

    pub fn end(&mut self, id: PeekId, workers: &mut Workers) {
        if self.open.remove(&id).is_some() {
            workers.broadcast(&Command::EndPeek(id));
        }
    }
}

/// The rows of an index at one time.
pub struct IndexRows {
    mailbox: Mailbox,
    answers: Receiver<Answer>,
    peek: PeekId,
    pages: Vec<Vec<(Row, Diff)>>,
    /// The workers that have more.
    unfinished: Vec<usize>,
    is_waiting: bool,
}

impl Cluster {
    pub fn peek(
        &self,
        index: ObjectId,
        time: Time,
        key: Option<Row>,
        interrupt: &Interrupt,
    ) -> Result<Option<IndexRows>> {
        let peek = PeekId(self.next_request.fetch_add(1, Ordering::Relaxed));
        let (answerer, answers) = crossbeam_channel::bounded(1);
        self.send(Message::Peek(PeekRequest { id: peek, index, time, key, answers: answerer }));
        let mailbox = self.mailbox.clone();
        let mut rows = IndexRows {
            mailbox,
            answers,
            peek,
            pages: Vec::new(),
            unfinished: Vec::new(),
            is_waiting: false,
        };
        Ok(rows.receive(interrupt)?.then_some(rows))
    }
}

impl IndexRows {
    /// False if the controller has given up.
    fn receive(&mut self, interrupt: &Interrupt) -> Result<bool> {
        self.is_waiting = true;
        let answer = await_answer(&self.answers, interrupt)?;
        self.is_waiting = false;
        let Some(answer) = answer else { return Ok(false) };
        for (worker, page) in answer {
            self.pages.push(page.rows);
            self.unfinished.extend((!page.is_last).then_some(worker));
        }
        Ok(true)
    }

    /// `None` at the end.
    pub fn next_page(&mut self, interrupt: &Interrupt) -> Result<Option<Vec<(Row, Diff)>>> {
        if self.pages.is_empty()
            && let Some(worker) = self.unfinished.pop()
        {
            self.mailbox.send(Message::NextPage(self.peek, worker));
            if !self.receive(interrupt)? {
                bail!(CONNECTION_FAILURE, "the cluster lost its workers while an index was read");
            }
        }
        Ok(self.pages.pop())
    }
}

impl Drop for IndexRows {
    fn drop(&mut self) {
        if self.is_waiting || !self.unfinished.is_empty() {
            self.mailbox.send(Message::EndPeek(self.peek));
        }
    }
}
