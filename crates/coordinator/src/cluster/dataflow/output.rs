//! Storing what a dataflow sends. Another thread writes large output, and the dataflow counts as having
//! advanced only when that is done.

use std::time::{Duration, Instant};

use freshet_compute::protocol::{Command, Trial};
use freshet_repr::{Error, Result, Time, Update};

use super::Dataflow;
use crate::cluster::feed::Outbox;
use crate::cluster::job::Sink;
use crate::collection::Status;

/// The log gets one of a view's errors at most in this time.
const WARNING_PERIOD: Duration = Duration::from_secs(60);

impl Dataflow {
    pub fn take_output(
        &mut self,
        part: usize,
        updates: Vec<Update>,
        outbox: &mut Outbox,
    ) -> Result<()> {
        if let Some((update, view)) =
            updates.iter().find(|it| it.is_error && it.diff > 0).zip(self.recipe.name.as_deref())
            && self.warned_at.is_none_or(|last| last.elapsed() > WARNING_PERIOD)
        {
            self.warned_at = Some(Instant::now());
            let error = Error::from_row(update.row.as_ref());
            tracing::warn!(view, code = error.state.code(), %error, "a view has an error, and its reads fail");
        }
        let Sink::Views(writers) = &mut self.sink else {
            return Err(Error::internal("an index has sent output"));
        };
        let unknown = || Error::internal("a worker has sent output for an unknown view");
        let writer = writers.get_mut(part).ok_or_else(unknown)?;
        writer.gather(updates);
        if writer.must_spill(0) {
            match self.spilling {
                Some(_) => self.hold_output(true, outbox),
                None => self.spill(outbox)?,
            }
        }
        Ok(())
    }

    fn hold_output(&mut self, is_held: bool, outbox: &mut Outbox) {
        if std::mem::replace(&mut self.is_output_held, is_held) != is_held {
            outbox.workers.broadcast(&Command::HoldOutput(self.run, is_held));
        }
    }

    /// Starts to write what is too much for memory, or must be on disk before all that was heard is shown.
    fn spill(&mut self, outbox: &mut Outbox) -> Result<()> {
        let Sink::Views(writers) = &mut self.sink else { return Ok(()) };
        let upper = self.heard.iter().map(|it| it.upper).min().unwrap_or_default();
        let spills = Vec::from_iter(
            writers.iter_mut().filter(|it| it.must_spill(upper)).map(|it| it.take_spill()),
        );
        if spills.is_empty() {
            return Ok(());
        }
        self.spilling = Some(self.heard.clone());
        outbox.scanner.spill(self.run, spills, &outbox.mailbox)
    }

    pub fn take_progress(
        &mut self,
        worker: usize,
        next: Trial,
        now: Time,
        outbox: &mut Outbox,
    ) -> Result<bool> {
        self.heard[worker] = self.heard[worker].max(next);
        self.store_output(now, outbox)
    }

    pub fn take_spilled(&mut self, now: Time, outbox: &mut Outbox) -> Result<bool> {
        self.hold_output(false, outbox);
        let before = self.upper();
        self.spilling.take().into_iter().for_each(|progress| self.progress = progress);
        // Nothing was shown meanwhile.
        self.show_output(now)?;
        Ok(self.note_advance(before, now)? | self.store_output(now, outbox)?)
    }

    /// Returns whether the dataflow as a whole has advanced.
    pub(super) fn store_output(&mut self, now: Time, outbox: &mut Outbox) -> Result<bool> {
        if self.spilling.is_none() {
            self.spill(outbox)?;
        }
        let before = self.upper();
        if self.spilling.is_none() {
            self.progress.clone_from(&self.heard);
        }
        self.note_advance(before, now)
    }

    fn note_advance(&mut self, before: Time, now: Time) -> Result<bool> {
        let was_built = before > self.first_time;
        let upper = self.upper();
        if upper == before {
            return Ok(false);
        }
        self.open_advances.retain(|advance| *advance > upper);
        if self.owed.is_some_and(|(target, _)| target <= upper) {
            self.owed = (upper < self.target).then(|| (self.target, Instant::now()));
        }
        self.show_output(now)?;
        if self.is_built() && !was_built {
            self.strikes = 0;
            if self.handover.is_none() {
                self.recipe.set_status(&Status::Running);
            }
        }
        Ok(true)
    }
}
