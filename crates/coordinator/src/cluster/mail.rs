//! How other threads reach a controller.

use std::collections::BTreeSet;
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};
use freshet_compute::protocol::{DataflowId, PeekId};
use freshet_repr::{ObjectId, Result, ShardId, Time};
use parking_lot::Mutex;

use super::analysis::AnalysisRequest;
use super::pace::Pace;
use super::peek::PeekRequest;
use super::scanner::Scanned;
use super::site::Arrival;
use super::trials::TrialRequest;
use super::{ClusterStatus, Job, Site};

pub enum Message {
    Start(Job),
    /// Lets the dataflow of `from`, which has the job's plan, do the job from its time on.
    HandOver {
        from: ObjectId,
        job: Job,
    },
    Drop(ObjectId),
    /// Some view has another plan, and so all above it may have other tables beneath them.
    Redefined,
    /// Somebody reads the view with this shard.
    Hurry(ShardId),
    /// Somebody waits for the view with this shard, which commits may have passed by.
    CatchUp(ShardId),
    Try(TrialRequest),
    Peek(PeekRequest),
    NextPage(PeekId, usize),
    EndPeek(PeekId),
    Analyze(AnalysisRequest),
    Status(Sender<ClusterStatus>),
    Configure(Site),
    Arrived(Arrival),
    Scanned(Scanned),
    Spilled(DataflowId, Result<()>),
    /// The cluster has been dropped. It stops once no switch needs its dataflows.
    Close,
    Stop,
}

/// What the controller has not seen yet. Commits merge here, so a slow controller never blocks
/// a writer and costs no memory for each commit: it reads the updates from the shards.
#[derive(Default)]
pub struct Mail {
    pub now: Time,
    /// The tables that commits have changed.
    pub changed: BTreeSet<ShardId>,
    /// The last time of commits that are being made durable, and the tables that they change.
    pub preview: Option<(Time, Vec<ShardId>)>,
    /// The views that have advanced or stopped.
    pub moved: BTreeSet<ShardId>,
    pub messages: Vec<Message>,
}

#[derive(Default)]
struct State {
    mail: Mail,
    /// Whether the controller will look soon, so that a commit need not wake it.
    is_dozing: bool,
    has_readers: bool,
    is_closed: bool,
}

#[derive(Clone)]
pub struct Mailbox {
    state: Arc<Mutex<State>>,
    bell: Sender<()>,
}

impl PartialEq for Mailbox {
    fn eq(&self, other: &Mailbox) -> bool {
        Arc::ptr_eq(&self.state, &other.state)
    }
}

impl Mailbox {
    pub(super) fn new() -> (Mailbox, Receiver<()>) {
        let (bell, rung) = crossbeam_channel::bounded(1);
        (Mailbox { state: Arc::default(), bell }, rung)
    }

    pub fn send(&self, message: Message) {
        let mut state = self.state.lock();
        if !state.is_closed {
            state.mail.messages.push(message);
            drop(state);
            self.ring();
        }
    }

    pub fn tell_of(&self, view: ShardId) {
        self.state.lock().mail.moved.insert(view);
        self.ring();
    }

    pub(super) fn publish(
        &self,
        now: Time,
        changed: &[ShardId],
        messages: impl Iterator<Item = Message>,
        follows_clock: bool,
    ) {
        let mut state = self.state.lock();
        state.mail.now = now;
        state.mail.changed.extend(changed);
        state.mail.messages.extend(messages);
        let has_news = !state.mail.changed.is_empty() || follows_clock;
        let must_ring = !state.mail.messages.is_empty() || (has_news && !state.is_dozing);
        drop(state);
        if must_ring {
            self.ring();
        }
    }

    pub(super) fn has_readers(&self) -> bool {
        self.state.lock().has_readers
    }

    pub(super) fn preview(&self, time: Time, tables: &[ShardId]) {
        let mut state = self.state.lock();
        if state.has_readers {
            state.mail.preview = Some((time, tables.to_vec()));
            drop(state);
            self.ring();
        }
    }

    fn ring(&self) {
        // A full channel means that the bell has been rung already.
        let _ = self.bell.try_send(());
    }

    pub(super) fn set_pace(&self, pace: &Pace) {
        let mut state = self.state.lock();
        (state.is_dozing, state.has_readers) = (pace.is_dozing(), pace.has_hurry());
    }

    pub(super) fn take(&self) -> Mail {
        let mut state = self.state.lock();
        state.is_dozing = false;
        let now = state.mail.now;
        std::mem::replace(&mut state.mail, Mail { now, ..Mail::default() })
    }

    /// Whoever waits for an answer learns that none will come.
    pub(super) fn close(&self) {
        self.state.lock().is_closed = true;
        self.take();
    }
}
