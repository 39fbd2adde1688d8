//! Making many entries at once, in bounded memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use freshet_plan::index::{EntryBuffer, IndexLayout};
use freshet_repr::sorter::{Record, Sorted, Sorter};
use freshet_repr::{Diff, Error, Interrupt, Result, RowRef, SqlState, Time, memory, stack};
use freshet_storage::{ReadAt, Scan, Shard, Stage, ViewWriter};
use parking_lot::Mutex;

use super::uniqueness::UniquenessCheck;

/// For each thread.
const SORTING_BYTES: usize = 16 << 20;
/// An expression can be slow, so the interrupt is checked after this many rows.
const ROWS_PER_CHECK: u64 = 64;
const MAX_THREADS: usize = 8;
/// While entries are written, the interrupt is checked and progress is shown after this many.
pub(super) const STEP: u64 = 4096;

/// Of the build that is under way, or else of the last.
#[derive(Default)]
pub struct BuildProgress {
    pub rows: AtomicU64,
    pub scanned_rows: AtomicU64,
    /// 0 until the scan has ended.
    pub written_entries: AtomicU64,
}

/// Sorts the entries of rows, and the errors of those that have none.
pub(super) struct EntrySorter<'a> {
    layout: &'a IndexLayout,
    width: usize,
    buffer: EntryBuffer,
    sorter: Sorter,
    rows: u64,
    interrupt: &'a Interrupt,
}

/// A record's key is an entry or an error, and its value says which, and then any time.
#[derive(Clone, Copy)]
pub(super) struct SortedUpdate<'a> {
    pub bytes: &'a [u8],
    pub is_error: bool,
    pub time: Time,
    pub diff: Diff,
}

impl<'a> SortedUpdate<'a> {
    #[inline]
    pub fn of(Record { key, value, count }: Record<'a>) -> SortedUpdate<'a> {
        let time = value.last_chunk().map_or(0, |time| Time::from_be_bytes(*time));
        SortedUpdate { bytes: key, is_error: value[0] == 1, time, diff: count }
    }
}

impl<'a> EntrySorter<'a> {
    pub fn new(layout: &'a IndexLayout, base: &Shard, interrupt: &'a Interrupt) -> EntrySorter<'a> {
        let sorter = Sorter::new(Arc::new(base.storage()), SORTING_BYTES);
        EntrySorter {
            layout,
            width: layout.width(),
            buffer: Default::default(),
            sorter,
            rows: 0,
            interrupt,
        }
    }

    #[inline]
    pub fn add(&mut self, row: RowRef<'_>, time: Option<Time>, count: Diff) -> Result<()> {
        let (mut value, check) = ([0; 9], &|| self.interrupt.check());
        self.rows += 1;
        if self.rows.is_multiple_of(ROWS_PER_CHECK) {
            check()?;
        }
        value[1..].copy_from_slice(&time.unwrap_or(0).to_be_bytes());
        let value = &mut value[..if time.is_some() { 9 } else { 1 }];
        let push = |key: &[u8]| self.sorter.push(Record { key, value, count }, check);
        let Err(error) =
            self.layout.entries(row.iter().take(self.width), &mut self.buffer, push)?
        else {
            return Ok(());
        };
        // That would not happen again when the row is retracted.
        if error.state == SqlState::OUT_OF_MEMORY {
            return Err(error);
        }
        memory::check()?;
        value[0] = 1;
        self.sorter.push(Record { key: error.to_row().bytes(), value, count }, check)
    }

    pub fn finish(&mut self) -> Result<Sorted> {
        self.sorter.finish(&|| self.interrupt.check())
    }
}

/// The entries of `base` at `time`, which is held.
pub(super) fn sort_contents(
    layout: &IndexLayout,
    (base, time): (&Arc<Shard>, Time),
    progress: &BuildProgress,
    interrupt: &Interrupt,
) -> Result<Sorted> {
    let parts = base.scan(ReadAt::committed(time)).split()?;
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let (threads, parts) = (parts.len().min(cores).min(MAX_THREADS), Mutex::new(parts));
    let work = || {
        let (mut sorter, next_part) =
            (EntrySorter::new(layout, base, interrupt), || parts.lock().pop());
        let sorted = std::iter::from_fn(next_part).try_for_each(|it| sorter.add_all(it, progress));
        sorted.inspect_err(|_| parts.lock().clear()).and_then(|()| sorter.finish())
    };
    std::thread::scope(|scope| {
        let helper = |_| {
            let thread = std::thread::Builder::new().name("index builder".to_owned());
            thread.stack_size(stack::size()).spawn_scoped(scope, work).ok()
        };
        let helpers = Vec::from_iter((1..threads).filter_map(helper));
        let mut all = vec![work()];
        let panicked = |_| Err(Error::internal("building an index has panicked"));
        all.extend(helpers.into_iter().map(|helper| helper.join().unwrap_or_else(panicked)));
        Sorted::merge(all.into_iter().collect::<Result<Vec<_>>>()?)
    })
}

impl EntrySorter<'_> {
    fn add_all(&mut self, mut scan: Scan, progress: &BuildProgress) -> Result<()> {
        while !scan.is_finished() {
            let (mut outcome, mut rows) = (Ok(()), 0);
            scan.next_filtered(&mut |row, count| {
                if outcome.is_ok() {
                    outcome = self.add(row, None, count);
                }
                rows += count as u64;
                None
            })?;
            outcome?;
            progress.scanned_rows.fetch_add(rows, Ordering::Relaxed);
        }
        Ok(())
    }
}

/// Gives an empty shard its contents at `time`.
pub(super) fn load(
    (writer, time): (&mut ViewWriter, Time),
    mut sorted: Sorted,
    progress: &BuildProgress,
    interrupt: &Interrupt,
) -> Result<()> {
    let (mut loader, mut uniqueness, mut count) = (writer.loader(), UniquenessCheck::new(None), 0);
    while let Some(record) = sorted.next_record()? {
        let update = SortedUpdate { time, ..SortedUpdate::of(record) };
        uniqueness.add(update, &mut |error| loader.push_error(error.row, error.diff))?;
        match update.is_error {
            true => loader.push_error(RowRef::from_bytes(update.bytes).to_row(), update.diff)?,
            false => loader.push(update.bytes, update.diff)?,
        }
        if count % STEP == 0 {
            progress.written_entries.store(count + 1, Ordering::Relaxed);
            interrupt.check()?;
        }
        count += 1;
    }
    drop(sorted);
    uniqueness.end_key(&mut |error| loader.push_error(error.row, error.diff))?;
    loader.finish()?;
    writer.advance(time + 1)
}

/// A temporary shard with what a stage does to the entries, as its contents at `stamp`. That is a
/// new time from the clock.
pub(crate) fn index_stage(
    layout: &IndexLayout,
    (stage, version): (&Stage, &Shard),
    stamp: Time,
    interrupt: &Interrupt,
) -> Result<Arc<Shard>> {
    let mut sorter = EntrySorter::new(layout, version, interrupt);
    stage.visit(version, |updates| {
        interrupt.check()?;
        updates.iter().try_for_each(|update| sorter.add(update.row.as_ref(), None, update.diff))
    })?;
    let shard = version.derive(stamp, 0, stamp);
    let mut writer = shard.view_writer(stamp, Vec::new())?;
    load((&mut writer, stamp), sorter.finish()?, &BuildProgress::default(), interrupt)?;
    Ok(shard)
}
