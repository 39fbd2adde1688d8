//! The shard of an index, and keeping it up with the log of its relation.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use freshet_plan::index::IndexLayout;
use freshet_repr::sorter::Sorted;
use freshet_repr::{Error, Interrupt, Result, RowRef, SqlState, Time, Update};
use freshet_storage::{ReadAt, Recovered, Shard, Usage, ViewWriter};
use parking_lot::{Mutex, RwLock};

use super::Label;
use super::build::{self, BuildProgress, EntrySorter, STEP, SortedUpdate};
use super::uniqueness::UniquenessCheck;
use crate::Server;

/// It is built anew if that is quicker than replaying, and there are at least this many updates.
const MANY_UPDATES: u64 = 20_000;
/// The build of a smaller index is over too soon to be worth a line in the log.
const NOTABLE_ROWS: u64 = 10_000;
/// A replay lets readers have what it has done after this many updates.
const UPDATES_PER_ADVANCE: usize = 50_000;

pub struct StoredIndex {
    pub(crate) label: Label,
    /// Over the columns of `base`, which may be an earlier version than a reader's.
    layout: Arc<IndexLayout>,
    base: Arc<Shard>,
    /// `None` until it is built. Its readers keep a former one alive.
    entries: RwLock<Option<Arc<Shard>>>,
    /// Held by the one who does the work.
    work: Mutex<Work>,
    pub progress: BuildProgress,
    pub usage: Usage,
}

#[derive(Default)]
struct Work {
    /// `None` after a failure, which may have left it with half a time.
    writer: Option<ViewWriter>,
    /// The relation's count of updates when the index was last up to date.
    seen_updates: u64,
}

impl StoredIndex {
    pub(super) fn new(label: Label, layout: Arc<IndexLayout>, base: Arc<Shard>) -> StoredIndex {
        let (entries, work, progress, usage) = Default::default();
        StoredIndex { label, layout, base, entries, work, progress, usage }
    }

    /// Takes up the entries that the data folder has. Call it before anything is compacted.
    pub fn recover(&self, recovered: &mut Recovered) -> Result<()> {
        let found = recovered.open_derived(&self.label, self.base.retained_history())?;
        let fits = |it: &Arc<Shard>| !self.base.is_view() || it.upper() <= self.base.upper();
        if let Some(entries) = found.filter(fits) {
            self.work.lock().writer = Some(self.writer_of(&entries)?);
            *self.entries.write() = Some(entries);
        }
        Ok(())
    }

    fn writer_of(&self, entries: &Arc<Shard>) -> Result<ViewWriter> {
        entries.trailing_writer(self.base.hold_earliest(entries.resume_time()))
    }

    /// As far as they have come.
    pub fn entries(&self) -> Option<Arc<Shard>> {
        self.entries.read().clone()
    }

    /// Whether it lacks a change up to `time`.
    pub fn is_behind(&self, time: Time) -> bool {
        let (wanted, entries) =
            (self.base.upper().min(time.saturating_add(1)), self.entries.read());
        // Until a view has caught up with a replacement, its rows may lack the new columns.
        let has_contents =
            !self.base.is_view() || wanted > self.base.since().max(self.base.valid_from());
        has_contents && entries.as_ref().is_none_or(|entries| entries.upper() < wanted)
    }

    /// Brings it up to `time`, or waits while another thread does.
    pub fn catch_up(&self, time: Time, server: &dyn Server, interrupt: &Interrupt) -> Result<()> {
        while self.is_behind(time) {
            interrupt.check()?;
            if let Some(mut work) = self.work.try_lock_for(Interrupt::POLL / 10) {
                return self.advance(&mut work, time, server, interrupt);
            }
        }
        Ok(())
    }

    /// As `catch_up`, but it leaves the work to a thread that is at it.
    pub fn try_catch_up(&self, server: &dyn Server, interrupt: &Interrupt) -> Result<()> {
        let work = self.work.try_lock();
        work.map_or(Ok(()), |mut work| self.advance(&mut work, Time::MAX, server, interrupt))
    }

    /// The error of a row whose entry cannot be made, or of a key that repeats.
    pub fn fault(entries: &Arc<Shard>, time: Time) -> Result<Option<Error>> {
        let mut errors =
            entries.may_have_errors().then(|| entries.scan_errors(ReadAt::committed(time)));
        while let Some(chunk) = errors.as_mut().map_or(Ok(None), |it| it.next_chunk(|_| false))? {
            if let Some(first) = chunk.first() {
                return Ok(Some(Error::from_row(first.row.as_ref())));
            }
        }
        Ok(None)
    }

    /// As `fault`, at the time up to which it has come.
    pub fn newest_fault(&self) -> Result<Option<Error>> {
        let Some(entries) = self.entries().filter(|it| it.may_have_errors()) else {
            return Ok(None);
        };
        let hold = entries.hold_earliest(entries.upper().saturating_sub(1));
        StoredIndex::fault(&entries, hold.time())
    }

    fn advance(
        &self,
        work: &mut Work,
        time: Time,
        server: &dyn Server,
        interrupt: &Interrupt,
    ) -> Result<()> {
        if !self.is_behind(time) {
            return Ok(());
        }
        let (base, updates) = (&self.base, self.base.update_count());
        let (is_last, to) =
            (base.upper() <= time.saturating_add(1), base.upper().min(time.saturating_add(1)));
        let unseen = if is_last { updates.saturating_sub(work.seen_updates) } else { 0 };
        let is_worth_replaying = |entries: &Arc<Shard>| {
            let is_bulk = unseen > MANY_UPDATES.max(base.row_count() / 4 * 3)
                || base.is_truncated_within(entries.upper(), to);
            base.since() < entries.upper() && (!is_bulk || base.retained_history() > 0)
        };
        let entries = match self.entries().filter(is_worth_replaying) {
            Some(entries) => entries,
            None => self.build(work, to.saturating_sub(1), server, interrupt)?,
        };
        let mut writer = work.writer.take().map_or_else(|| self.writer_of(&entries), Ok)?;
        match self.replay((&entries, &mut writer), to, interrupt) {
            Err(error) if error.state == SqlState::SNAPSHOT_TOO_OLD => {
                self.build(work, to.saturating_sub(1), server, interrupt)?;
            }
            replayed => work.writer = replayed.map(|()| Some(writer))?,
        }
        if is_last {
            work.seen_updates = updates;
        }
        Ok(())
    }

    /// At `time`, or at the start of the history that the relation retains.
    fn build(
        &self,
        work: &mut Work,
        time: Time,
        server: &dyn Server,
        interrupt: &Interrupt,
    ) -> Result<Arc<Shard>> {
        let (base, progress, retained) = (&self.base, &self.progress, self.base.retained_history());
        let hold =
            base.hold_earliest(if retained > 0 { time.min(base.valid_from()) } else { time });
        let time = hold.time();
        progress.rows.store(base.row_count(), Ordering::Relaxed);
        progress.scanned_rows.store(0, Ordering::Relaxed);
        progress.written_entries.store(0, Ordering::Relaxed);
        if base.row_count() >= NOTABLE_ROWS {
            tracing::info!(shard = base.id.0, rows = base.row_count(), "building an index");
        }
        let sorted = build::sort_contents(&self.layout, (base, time), progress, interrupt)?;
        let entries = base.derive(server.new_stamp(), retained, time);
        let mut writer = entries.trailing_writer(hold)?;
        build::load((&mut writer, time), sorted, progress, interrupt)?;
        entries.keep_as(&self.label)?;
        work.writer = Some(writer);
        *self.entries.write() = Some(Arc::clone(&entries));
        Ok(entries)
    }

    fn replay(
        &self,
        (entries, writer): (&Arc<Shard>, &mut ViewWriter),
        to: Time,
        interrupt: &Interrupt,
    ) -> Result<()> {
        let mut read = BTreeSet::from_iter(self.layout.stored.iter().copied());
        read.extend(self.layout.scalars().flat_map(|scalar| scalar.support()));
        let mut sorter = EntrySorter::new(&self.layout, &self.base, interrupt);
        let (mut changes, mut count, mut last_time) = (self.base.changes(entries.upper()), 0, 0);
        while changes.position() < to {
            interrupt.check()?;
            let chunk = changes.next_chunk(to)?;
            let mut updates = chunk.iter().filter(|update| !update.is_error).peekable();
            while let Some(update) = updates.next() {
                if updates.next_if(|next| cancels(update, next, &read)).is_none() {
                    sorter.add(update.row.as_ref(), Some(update.time), update.diff)?;
                }
            }
            (count, last_time) =
                (count + chunk.len(), chunk.last().map_or(last_time, |it| it.time));
            let position = changes.position();
            if last_time < position && (position >= to || count > UPDATES_PER_ADVANCE) {
                write((entries, writer), sorter.finish()?, interrupt)?;
                writer.advance(position)?;
                count = 0;
            }
        }
        Ok(())
    }
}

/// Whether they are the halves of an update that leaves the columns that are `read` as they are.
fn cancels(first: &Update, second: &Update, read: &BTreeSet<usize>) -> bool {
    let (mut old, mut new) = (first.row.iter(), second.row.iter());
    let is_same = |column| old.next_packed() == new.next_packed() || !read.contains(&column);
    (first.time, first.diff) == (second.time, -second.diff)
        && (0..=read.last().copied().unwrap_or(0)).all(is_same)
}

fn write(
    (entries, writer): (&Arc<Shard>, &mut ViewWriter),
    mut sorted: Sorted,
    interrupt: &Interrupt,
) -> Result<()> {
    let mut uniqueness = UniquenessCheck::new(Some((entries, entries.upper() - 1)));
    let mut updates = Vec::new();
    while let Some(record) = sorted.next_record()? {
        let update @ SortedUpdate { bytes, is_error, time, diff } = SortedUpdate::of(record);
        uniqueness.add(update, &mut |error| writer.push(vec![error]))?;
        updates.push(Update { time, is_error, row: RowRef::from_bytes(bytes).to_row(), diff });
        if updates.len() as u64 >= STEP || bytes.len() as u64 > STEP {
            interrupt.check()?;
            writer.push(std::mem::take(&mut updates))?;
        }
    }
    uniqueness.end_key(&mut |error| writer.push(vec![error]))?;
    writer.push(updates)
}
