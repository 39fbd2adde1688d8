//! Writing a dataflow's output. It is readable at once, and goes to disk off the commit path.

mod load;
mod pace;
mod spill;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use freshet_repr::datetime::wall_time;
use freshet_repr::{Diff, Result, ShardId, Time, Update, error, memory};

pub use self::load::Loader;
pub use self::pace::SavePace;
pub use self::spill::Spill;
use crate::answers::Edition;
use crate::compaction::Fate;
use crate::engine::{Family, Writer};
use crate::hold::Hold;
use crate::layout::{self, Log};
use crate::shard::{Shard, State};

/// The output of incomplete times goes to disk in pieces of this size, if memory allows.
const SPILL_BYTES: usize = 16 << 20;
/// More output than this is not kept in memory when its times are complete either.
const LARGE_BYTES: usize = 1 << 20;

/// The one writer of a view's shard.
pub struct ViewWriter {
    shard: Arc<Shard>,
    number: u64,
    /// Updates of incomplete times.
    pending: Vec<Update>,
    pending_bytes: usize,
    first_pending: Time,
    /// The rows that the updates on disk add, for each incomplete time that has some there.
    spilled: std::collections::BTreeMap<Time, Diff>,
}

pub fn put_version(writer: &mut Writer<'_>, shard: ShardId, key: &[u8], time: Time, diff: Diff) {
    let mut value = Vec::new();
    layout::push_diff(&mut value, diff);
    writer.put(Family::Rows, &layout::version_key(shard.into(), key, time), &value);
}

fn added_rows(updates: &[Update]) -> Diff {
    updates.iter().filter(|update| !update.is_error).fold(0, |sum, u| sum.wrapping_add(u.diff))
}

/// The error that a view has from `start` until `end`, for which nothing was computed.
fn interruption(start: Time, end: Time) -> Vec<Update> {
    let row = error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "a view was suspended at that time")
        .with_detail(format!("It was not maintained from time {start} until time {end}."))
        .to_row();
    let update = |(time, diff)| Update { time, is_error: true, row: row.clone(), diff };
    [(start, 1), (end, -1)].map(update).into()
}

impl Shard {
    /// The time at which a dataflow must start in order to go on writing this view.
    pub fn resume_time(&self) -> Time {
        let upper = self.upper();
        self.since().max(upper.saturating_sub(1)).max(self.redefined_at().min(upper))
    }

    /// For a dataflow that starts at `as_of` and holds its inputs there. The holds are advanced as
    /// the output becomes durable. After a start beyond `upper`, the times in between hold an error.
    /// If none of the earlier ones is retained, the shard starts afresh, and its readers fail.
    pub fn view_writer(
        self: &Arc<Self>,
        as_of: Time,
        input_holds: Vec<Hold>,
    ) -> Result<ViewWriter> {
        let mut number = self.writer.lock();
        *number += 1;
        let upper = self.upper();
        let keeps_past =
            upper > self.since() && self.promised_history() > wall_time().saturating_sub(upper);
        if as_of > upper && !keeps_past {
            let _compaction = self.compacting.lock();
            self.history.lock().log_start = 0;
            self.start_at(as_of);
            let mut writer = self.engine.writer();
            writer.put_record(self.id, layout::SINCE, &[as_of]);
            writer.put_record(self.id, layout::PROGRESS, &[as_of, 0]);
            writer.write()?;
            self.engine.clear(self.id)?;
        } else {
            self.settle()?;
        }
        if (1..=as_of).contains(&self.redefined_at()) {
            let mut writer = self.engine.writer();
            writer.delete(Family::Records, &layout::record_key(self.id, layout::FORMER_PLAN));
            writer.write()?;
        }
        self.state.write().input_holds = input_holds;
        let (pending, pending_bytes, spilled) = Default::default();
        let shard = Arc::clone(self);
        let mut writer = ViewWriter {
            shard,
            number: *number,
            pending,
            pending_bytes,
            first_pending: Time::MAX,
            spilled,
        };
        if as_of > upper && keeps_past {
            writer.take(interruption(upper, as_of))?;
        }
        Ok(writer)
    }

    /// As `view_writer`, for a shard that is derived from the one of `hold`, and goes on from `upper`.
    pub fn trailing_writer(self: &Arc<Self>, hold: Hold) -> Result<ViewWriter> {
        self.state.write().trails_inputs = true;
        self.view_writer(self.resume_time(), vec![hold])
    }

    /// Fails for a view that has no contents.
    pub(crate) fn check_built(&self, state: &State) -> Result<()> {
        if self.is_view() && state.upper <= self.since() {
            freshet_repr::bail!(SNAPSHOT_TOO_OLD, "snapshot too old: the view has started afresh");
        }
        Ok(())
    }

    /// Ends the present writer, for a view that is known not to change from `upper` up to `time`.
    pub fn complete_until(&self, time: Time) -> Result<()> {
        let mut number = self.writer.lock();
        *number += 1;
        self.settle()?;
        let mut state = self.state.write();
        state.upper = state.upper.max(time);
        self.save(&mut state)
    }

    /// Begins a write of updates whose times are not complete.
    fn note_spill(&self) -> Writer<'_> {
        self.state.write().has_spilled = true;
        let mut writer = self.engine.writer();
        // A temporary view needs some record, or recovery would not find its rows.
        writer.put_record(self.id, layout::SPILLED, &[]);
        writer
    }

    /// Leaves on disk just the complete times, so that the last writer's inputs are not needed.
    fn settle(&self) -> Result<()> {
        if std::mem::take(&mut self.state.write().has_spilled) {
            let _compaction = self.compacting.lock();
            self.remove_incomplete()?;
            self.state.write().edition = Edition::default();
        }
        self.save(&mut self.state.write())
    }

    /// Removes what a writer has put on disk before its time was complete.
    pub(crate) fn remove_incomplete(&self) -> Result<()> {
        match self.upper() {
            upper if upper <= self.since() => self.engine.clear(self.id),
            upper => self
                .remove_log(Log::ByTime, (upper, Time::MAX), Fate::Undone(self.id.into()))
                .map(drop),
        }
    }

    /// For a view whose dataflow has stopped. One that retains history must still learn when they change.
    pub fn release_inputs(&self) {
        if self.promised_history() == 0 {
            self.state.write().input_holds.clear();
        }
    }

    /// Moves the complete updates from memory to disk. No reader tells times up to `since` apart,
    /// so most updates of a busy view cancel here and are never written.
    pub(crate) fn save(&self, state: &mut State) -> Result<()> {
        if state.saved_upper == state.upper {
            return Ok(());
        }
        for input in state.input_holds.iter().filter(|it| state.trails_inputs && it.shard.is_view())
        {
            input.shard.save(&mut input.shard.state.write())?;
        }
        let since = self.since();
        let mut writer = self.engine.writer();
        let mut logged = Vec::new();
        for (key, history) in &state.unsaved {
            let (old, new) = history.split_at(history.partition_point(|(time, _)| *time <= since));
            let folded = (since, old.iter().map(|(_, diff)| diff).sum());
            for (time, diff) in std::iter::once(&folded).chain(new).filter(|(_, diff)| *diff != 0) {
                put_version(&mut writer, self.id, key, *time, *diff);
                let (is_error, row) = layout::split_view_key(key)?;
                logged.push(Update { time: *time, is_error, row: row.to_row(), diff: *diff });
            }
        }
        logged.sort_by_key(|update| update.time);
        state.logged.add_updates(&logged);
        for updates in logged.chunk_by(|a, b| a.time == b.time) {
            writer.put_log(self, Log::ByTime, updates[0].time, updates);
            state.log_end = state.log_end.max(updates[0].time + 1);
        }
        writer.put_record(self.id, layout::SINCE, &[since]);
        writer.put_record(self.id, layout::PROGRESS, &[state.upper, state.rows as u64]);
        writer.write()?;

        state.unsaved.clear();
        state.saved_upper = state.upper;
        state.recent.shrink(Time::MAX);
        // What the holds now allow is written after this, so no crash keeps it and loses this.
        let resume = state.upper - 1;
        state.input_holds.iter_mut().for_each(|hold| hold.advance(resume));
        Ok(())
    }
}

impl ViewWriter {
    /// Takes updates at or after `upper`; at most one for each row and time, over all calls.
    pub fn push(&mut self, updates: Vec<Update>) -> Result<()> {
        self.if_present(|this| this.take(updates))
    }

    /// Declares the times before `upper` complete, and lets readers see them.
    pub fn advance(&mut self, upper: Time) -> Result<()> {
        self.if_present(|this| this.complete(upper))
    }

    fn if_present(&mut self, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let shard = Arc::clone(&self.shard);
        let present = shard.writer.lock();
        if *present == self.number { write(self) } else { Ok(()) }
    }

    fn take(&mut self, updates: Vec<Update>) -> Result<()> {
        self.gather(updates);
        self.spill_if_needed(0)
    }

    /// As `push`, for a caller that sees to [`ViewWriter::must_spill`] itself.
    pub fn gather(&mut self, updates: Vec<Update>) {
        self.first_pending = updates.iter().map(|it| it.time).fold(self.first_pending, Time::min);
        self.pending_bytes += updates.iter().map(Update::size).sum::<usize>();
        if updates.iter().any(|update| update.is_error) {
            self.shard.may_have_errors.store(true, Ordering::Release);
        }
        self.pending.extend(updates);
    }

    fn complete(&mut self, upper: Time) -> Result<()> {
        if self.first_pending < upper {
            self.spill_if_needed(upper)?;
        }
        let is_on_disk = self.is_on_disk(upper);
        let mut state = self.shard.state.write();
        if upper <= state.upper {
            return Ok(());
        }
        if is_on_disk {
            let incomplete = self.spilled.split_off(&upper);
            let complete = std::mem::replace(&mut self.spilled, incomplete);
            state.rows = complete.values().fold(state.rows, |sum, rows| sum.wrapping_add(*rows));
            (state.upper, state.log_end) = (upper, upper);
            self.shard.save(&mut state)?;
            state.recent.forget_before(upper);
            state.edition = Edition::default();
        } else {
            let mut complete: Vec<_> = self.pending.extract_if(.., |u| u.time < upper).collect();
            self.first_pending = self.pending.iter().map(|it| it.time).min().unwrap_or(Time::MAX);
            complete.sort_by_key(|update| update.time);
            for update in &complete {
                self.pending_bytes -= update.size();
                let key = layout::view_key(update.is_error, update.row.as_ref());
                if update.diff > 0 {
                    state.edition.gaps.get_mut().note_insertion(&key, update.time);
                }
                state.unsaved.entry(key).or_default().push((update.time, update.diff));
            }
            state.rows = state.rows.wrapping_add(added_rows(&complete));
            state.upper = upper;
            state.pace.updates += complete.len();
            self.shard.forget_changed(&mut state, &complete);
            state.recent.extend(complete);
            if state.recent.is_overfull() {
                self.shard.save(&mut state)?;
            }
        }
        drop(state);
        self.shard.mark_dirty();
        self.shard.announce();
        Ok(())
    }

    /// Whether it has more than memory should hold, or than `advance` to `upper` would keep there.
    pub fn must_spill(&self, upper: Time) -> bool {
        let is_large =
            self.is_on_disk(upper) || self.pending_bytes > memory::buffer_size(LARGE_BYTES);
        self.pending_bytes > memory::buffer_size(SPILL_BYTES)
            || is_large && self.first_pending < upper
    }

    fn is_on_disk(&self, upper: Time) -> bool {
        self.spilled.keys().next().is_some_and(|time| *time < upper)
    }

    /// All that it has gathered.
    pub fn take_spill(&mut self) -> Spill {
        for updates in self.pending.chunk_by(|a, b| a.time == b.time) {
            let rows = self.spilled.entry(updates[0].time).or_default();
            *rows = rows.wrapping_add(added_rows(updates));
        }
        self.first_pending = Time::MAX;
        let (updates, bytes) =
            (std::mem::take(&mut self.pending), std::mem::take(&mut self.pending_bytes));
        Spill { shard: Arc::clone(&self.shard), number: self.number, updates, bytes }
    }

    fn spill_if_needed(&mut self, upper: Time) -> Result<()> {
        let Some(mut spill) = self.must_spill(upper).then(|| self.take_spill()) else {
            return Ok(());
        };
        spill.prepare().and_then(|file| spill.finish(file))
    }
}
