//! Sharing a worker's time. An operator with much to do works in turns, and a dataflow that needs whole
//! turns stands back for a moment when a small change of another is awaited.
//!
//! Such work is written as a future, which is polled once for each turn and needs no runtime.

use std::cell::Cell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use freshet_repr::memory;

const TURN: Duration = Duration::from_millis(2);
/// The clock is read after this many rows or keys.
const LOOK_WORK: usize = 64;
/// How long a dataflow counts as heavy after a full turn.
const HEAVY: Duration = Duration::from_millis(100);
/// Heavy dataflows stand back for no longer than this at a time.
pub const MAX_HOLD: Duration = Duration::from_millis(30);
/// They also do while so much is on its way between workers, if memory allows.
const TRANSIT_BYTES: usize = 16 << 20;

pub type Task<T> = Pin<Box<dyn Future<Output = T>>>;

/// Lets it go on to the end of its turn.
pub fn resume<T>(task: &mut Task<T>) -> Option<T> {
    match task.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(outcome) => Some(outcome),
        Poll::Pending => None,
    }
}

/// Of one worker.
#[derive(Default)]
pub struct Priority {
    heavy_at: Cell<Option<Instant>>,
    held_since: Cell<Option<Instant>>,
    reviewed_at: Cell<Option<Instant>>,
    /// What heavy dataflows have worked, less what they have stood back for others.
    credit: Cell<Duration>,
}

impl Priority {
    pub fn has_heavy(&self) -> bool {
        self.heavy_at.get().is_some()
    }

    /// Decides whether heavy dataflows stand back in the next step.
    pub fn review(&self, is_awaited: bool) -> bool {
        let Some(heavy_at) = self.heavy_at.get() else { return false };
        let now = Instant::now();
        let step = self.reviewed_at.replace(Some(now)).map_or(Duration::ZERO, |at| now - at);
        self.credit.update(|credit| match self.held_since.get() {
            Some(_) => credit.saturating_sub(step),
            None => (credit + step).min(MAX_HOLD),
        });
        let is_over = now - heavy_at > HEAVY;
        let has_cause = (is_awaited && !self.credit.get().is_zero())
            || memory::in_transit() > memory::buffer_size(TRANSIT_BYTES) as u64;
        let since = self.held_since.get().unwrap_or(now);
        self.held_since.set((has_cause && !is_over && now - since < MAX_HOLD).then_some(since));
        if is_over {
            self.heavy_at.set(None);
        }
        self.held_since.get().is_some()
    }
}

/// Of one dataflow on one worker, whose operators have it one at a time.
pub struct Turn {
    priority: Rc<Priority>,
    heavy_at: Cell<Option<Instant>>,
    /// How many operators have input that a whole turn has not used up.
    backlogs: Cell<usize>,
    until_look: Cell<usize>,
    first_look: Cell<Option<Instant>>,
}

impl Turn {
    pub fn new(priority: &Rc<Priority>) -> Turn {
        let (heavy_at, backlogs, until_look, first_look) = Default::default();
        Turn { priority: Rc::clone(priority), heavy_at, backlogs, until_look, first_look }
    }

    #[inline]
    pub fn begin(&self) {
        self.until_look.set(LOOK_WORK);
        self.first_look.set(None);
    }

    pub fn note_heavy(&self) {
        self.heavy_at.set(Some(Instant::now()));
        self.priority.heavy_at.set(self.heavy_at.get());
    }

    pub fn is_heavy(&self) -> bool {
        self.heavy_at.get().is_some_and(|at| at.elapsed() < HEAVY)
    }

    /// `noted` is what the operator has said last.
    #[inline]
    pub fn note_backlog(&self, noted: &mut bool, has_one: bool) {
        self.backlogs.update(|count| count + usize::from(has_one) - usize::from(*noted));
        *noted = has_one;
    }

    /// Whether operators should leave what can wait for the next step. They still take their input.
    #[inline]
    pub fn must_wait(&self) -> bool {
        let must_wait =
            self.backlogs.get() > 0 || self.priority.held_since.get().is_some() && self.is_heavy();
        if must_wait {
            self.note_heavy();
        }
        must_wait
    }

    /// Counts so many rows or keys as done. It is also over when the dataflow is refused memory.
    #[inline]
    pub fn is_over_after(&self, work: usize) -> bool {
        match self.until_look.get().checked_sub(work) {
            Some(rest) => {
                self.until_look.set(rest);
                false
            }
            None => self.look(),
        }
    }

    fn look(&self) -> bool {
        let now = Instant::now();
        let is_over = now - self.first_look.get().unwrap_or(now) > TURN;
        self.first_look.set(self.first_look.get().or(Some(now)));
        self.until_look.set(if is_over { 0 } else { LOOK_WORK });
        if is_over {
            self.note_heavy();
        }
        is_over || memory::check().is_err()
    }

    #[inline]
    pub async fn spend(&self, work: usize) {
        if self.is_over_after(work) {
            self.end().await;
        }
    }

    pub async fn end(&self) {
        self.note_heavy();
        let mut has_paused = false;
        let pause = |_: &mut Context<'_>| match std::mem::replace(&mut has_paused, true) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        };
        std::future::poll_fn(pause).await;
    }
}
