//! Column segments: a second copy of a large table or view, from which a scan reads only its columns.
//!
//! A *segment* is a file with the rows of a range of keys as of some time, in *blocks* of a few
//! thousand. Say that one has key 7 as of time 10, and an `UPDATE` of that row commits at 12. The commit
//! knows nothing of segments. The next scan, or [`Segments::tend`], replays the log into the block's
//! *patch*. A scan at 11 then takes the block as it is, one at 12 takes the patch's row in place of
//! key 7, and one at 9 reads that range by row, as it does any range without a segment.
//!
//! Patches live in memory. A segment is written anew once its own have grown, if the table is still scanned.

mod codec;
mod draft;
mod file;
mod patch;
mod piece;

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use freshet_repr::memory::{self, Claimant};
use freshet_repr::{Interrupt, Result, SqlState, Time};
use parking_lot::Mutex;

pub use self::draft::Drafts;
use self::file::SegmentFile;
use self::patch::Patch;
pub use self::piece::{BlockScan, HiddenKeys, Piece};
use crate::hold::Hold;
use crate::layout;
use crate::scan::ReadAt;
use crate::shard::Shard;

/// The default of [`crate::Policy::segment_rows`].
pub const LEAST_ROWS: u64 = 16_384;
/// A scan writes the segments of a table of up to this many rows itself.
const FEW_ROWS: u64 = 2 * LEAST_ROWS;
/// The disk must have this much to spare.
const ROOM_BYTES: u64 = 256 << 20;
/// Of one table's patches.
const MAX_PATCH_BYTES: u64 = 512 << 20;
const PARTS_OF_MEMORY: u64 = 32;

/// A segment is written anew once one of so many rows has changed, or of so many once the table rests.
const ROWS_PER_CHANGE: usize = 6;
const ROWS_PER_CHANGE_AT_REST: usize = 24;
/// And at this it is given up.
const LEAST_ROWS_PER_CHANGE: usize = 3;

/// From one stored key up to another, or to the end.
type KeyRange = (Vec<u8>, Option<Vec<u8>>);

/// Those of one version of a table.
pub struct Segments {
    shard: Arc<Shard>,
    state: Mutex<State>,
    /// Whether a scan has come since the segments were last in good order.
    is_wanted: AtomicBool,
    /// Whether they have nearly all rows.
    is_covered: AtomicBool,
}

#[derive(Default)]
struct State {
    is_opened: bool,
    /// In the order of their keys.
    segments: Vec<Segment>,
    /// At the last time that the patches have. `None` while there is no segment.
    hold: Option<Hold>,
    /// The shard's count of updates at the last replay, and at the last call of `tend`.
    replayed_updates: u64,
    seen_updates: u64,
    /// Whether many rows have come at once since the segments were last in good order.
    was_loaded: bool,
}

struct Segment {
    file: Arc<SegmentFile>,
    /// By block.
    patches: Vec<Arc<Patch>>,
}

impl Segment {
    fn new(file: SegmentFile) -> Segment {
        Segment { patches: vec![Arc::default(); file.footer.blocks.len()], file: Arc::new(file) }
    }

    fn rows(&self) -> usize {
        self.file.footer.blocks.iter().map(|block| block.rows).sum()
    }

    fn has_changed_one_of(&self, rows: usize, shard: &Shard) -> bool {
        let blocks = self.patches.iter().zip(&self.file.footer.blocks);
        let changed =
            blocks.map(|(patch, block)| patch.spoilt_at.map_or(patch.count(), |_| block.rows));
        let changed = changed.sum::<usize>();
        changed * rows > self.rows().max(shard.engine.segment_rows as usize).max(rows)
    }

    fn give_up(self) {
        self.file.is_obsolete.store(true, Ordering::Relaxed);
    }
}

fn has_disk_for_segments(shard: &Shard) -> bool {
    shard.engine.space.spare() > ROOM_BYTES
}

fn give_up_where(segments: &mut Vec<Segment>, mut test: impl FnMut(&Segment) -> bool) {
    segments.extract_if(.., |segment| test(segment)).for_each(Segment::give_up);
}

/// Those that have the patches up to `start` get them up to `end`, or are given up.
fn replay(
    shard: &Arc<Shard>,
    segments: &mut Vec<Segment>,
    (start, end): (Time, Time),
    interrupt: &Interrupt,
) -> Result<()> {
    let is_truncated =
        |it: &Segment| shard.is_truncated_within(start.max(it.file.footer.time + 1), end);
    give_up_where(segments, is_truncated);
    let mut changes = shard.changes(start);
    while changes.position() < end && !segments.is_empty() {
        interrupt.check()?;
        for update in changes.next_chunk(end)? {
            let key = shard.key_of(update.row.as_ref(), update.is_error);
            let after = segments.partition_point(|it| *it.file.start() <= *key);
            if let Some(Segment { file, patches }) = segments[..after].last_mut()
                && file.ends_after(&key)
                && file.footer.time < update.time
            {
                let block = file.footer.blocks.partition_point(|it| it.start <= key) - 1;
                Arc::make_mut(&mut patches[block]).apply(shard, key, update);
            }
        }
        let part = memory::available().map_or(u64::MAX, |all| all / PARTS_OF_MEMORY);
        let mut bytes = 0;
        give_up_where(segments, |segment| {
            bytes += segment.patches.iter().map(|patch| patch.bytes as u64).sum::<u64>();
            bytes > part.min(MAX_PATCH_BYTES)
                || segment.has_changed_one_of(LEAST_ROWS_PER_CHANGE, shard)
        });
    }
    Ok(())
}

impl State {
    /// Takes up the files whose log is still there, and removes the others.
    fn open(&mut self, shard: &Arc<Shard>) {
        if std::mem::replace(&mut self.is_opened, true) {
            return;
        }
        let Ok(entries) = fs::read_dir(shard.engine.folder.segments_of(shard.id)) else { return };
        let (mut hold, upper, descriptor) =
            (shard.hold_earliest(0), shard.upper(), shard.descriptor.encode());
        let holds = |SegmentFile { footer, .. }: &SegmentFile| {
            let has_log = footer.time >= hold.time() || footer.time + 1 == upper;
            // A crash may have taken a view back to before its segment.
            has_log && footer.time < upper && footer.descriptor == descriptor && !shard.is_view()
        };
        for path in entries.flatten().map(|entry| entry.path()) {
            match SegmentFile::open(&path).filter(holds) {
                Some(file) => self.insert(Segment::new(file)),
                None => _ = fs::remove_file(path),
            }
        }
        hold.advance(self.segments.iter().map(|it| it.file.footer.time).min().unwrap_or(0));
        self.hold = Some(hold);
    }

    /// It takes the place of those that it overlaps.
    fn insert(&mut self, new: Segment) {
        let overlaps = |old: &Segment| {
            old.file.ends_after(new.file.start()) && new.file.ends_after(old.file.start())
        };
        give_up_where(&mut self.segments, overlaps);
        let place = self.segments.partition_point(|old| old.file.start() < new.file.start());
        self.segments.insert(place, new);
    }

    fn clear(&mut self) {
        give_up_where(&mut self.segments, |_| true);
        self.hold = None;
    }

    /// Gives the patches the changes up to `time`, which is published.
    fn catch_up(&mut self, shard: &Arc<Shard>, time: Time, interrupt: &Interrupt) -> Result<()> {
        give_up_where(&mut self.segments, |it| it.file.is_damaged.load(Ordering::Relaxed));
        let (updates, Some(hold)) = (shard.update_count(), &mut self.hold) else { return Ok(()) };
        let start = hold.time() + 1;
        // Most would be given up, after as much work as a scan by row.
        let is_far = updates - self.replayed_updates > LEAST_ROWS + shard.row_count() * 3 / 4;
        if start <= time && start < shard.upper() {
            let replayed =
                (!is_far).then(|| replay(shard, &mut self.segments, (start, time + 1), interrupt));
            if !matches!(replayed, Some(Ok(()))) {
                // After a part of the log, the patches cannot take it again.
                self.clear();
                let is_fault = |it: &Result<()>| {
                    it.as_ref().is_err_and(|it| it.state != SqlState::SNAPSHOT_TOO_OLD)
                };
                return replayed.filter(is_fault).unwrap_or(Ok(()));
            }
            self.replayed_updates = updates;
        }
        hold.advance(time);
        self.hold.take_if(|_| self.segments.is_empty());
        Ok(())
    }

    /// From the key `first` on, the ranges around those that `is_good` is true of: before each, and after the last.
    fn gaps(
        &self,
        first: Vec<u8>,
        is_good: impl Fn(&Segment) -> bool,
    ) -> Vec<(Option<KeyRange>, Option<&Segment>)> {
        let (mut reached, mut all) = (Some(first), Vec::new());
        for segment in self.segments.iter().filter(|it| is_good(it)) {
            let start = std::mem::replace(&mut reached, segment.file.footer.end.clone());
            let start = start.filter(|start| **start < *segment.file.start());
            all.push((
                start.map(|start| (start, Some(segment.file.start().to_vec()))),
                Some(segment),
            ));
        }
        all.push((reached.map(|start| (start, None)), None));
        all
    }

    /// The first range that has no segment, or only ones in which one of so many `rows` has changed.
    fn due_range(&self, shard: &Shard, rows: usize) -> Option<KeyRange> {
        // A view's errors lie before its rows, and are in no segment.
        let first = Vec::from_iter(shard.is_view().then_some(layout::ROW_TAG));
        self.gaps(first, |it| !it.has_changed_one_of(rows, shard))
            .into_iter()
            .find_map(|(gap, _)| gap)
    }

    /// The patches must have the changes up to `now`.
    fn adopt_drafts(&mut self, shard: &Arc<Shard>, now: Time, interrupt: &Interrupt) -> Result<()> {
        let are_coming = shard.drafts.lock().are_coming();
        let _log = are_coming.then(|| shard.hold_earliest(0));
        let drafts = shard.drafts.lock().take_done(now);
        for (draft, time, range) in drafts.into_iter().filter(|(draft, ..)| draft.is_of(shard)) {
            let hold = shard.hold_earliest(time);
            if hold.time() == time
                && let Ok(file) = draft.finish(shard, time, range)
            {
                self.install(file, hold, interrupt)?;
                self.catch_up(shard, now, interrupt)?;
            }
        }
        Ok(())
    }

    /// `hold` is at the time as of which the file was written.
    fn install(&mut self, file: SegmentFile, hold: Hold, interrupt: &Interrupt) -> Result<()> {
        let (shard, mut new) = (Arc::clone(&hold.shard), vec![Segment::new(file)]);
        let (start, end) = (hold.time() + 1, self.hold.as_ref().map_or(0, Hold::time) + 1);
        if start < end
            && let Err(error) = replay(&shard, &mut new, (start, end), interrupt)
        {
            give_up_where(&mut new, |_| true);
            return Err(error);
        }
        new.into_iter().for_each(|segment| self.insert(segment));
        if self.hold.is_none() {
            (self.hold, self.replayed_updates) = (Some(hold), shard.update_count());
        }
        Ok(())
    }
}

impl Segments {
    pub fn of(shard: &Arc<Shard>) -> Segments {
        let (state, is_wanted, is_covered) = Default::default();
        Segments { shard: Arc::clone(shard), state, is_wanted, is_covered }
    }

    pub fn are_of(&self, version: &Arc<Shard>) -> bool {
        Arc::ptr_eq(&self.shard, version)
    }

    /// Whether the table is large enough for segments, and there is room for them.
    fn are_useful(&self) -> bool {
        self.shard.row_count() >= self.shard.engine.segment_rows.max(1)
            && self.shard.members.read().is_empty()
            && has_disk_for_segments(&self.shard)
    }

    /// Whether a scan would read mostly blocks.
    pub fn are_ready(&self) -> bool {
        self.is_covered.load(Ordering::Relaxed) || self.shard.row_count() <= FEW_ROWS
    }

    /// For a statement that is about to scan at `time`: writes the segments of a small table.
    pub fn prepare(&self, time: Time, interrupt: &Interrupt) {
        self.is_wanted.store(true, Ordering::Relaxed);
        if self.shard.row_count() <= FEW_ROWS && self.are_useful() {
            // The scan does without them.
            while self.write_next(time, ROWS_PER_CHANGE, interrupt).unwrap_or(false) {}
        }
    }

    /// The rows at `time`, which is held and published, in the order of their keys.
    pub fn pieces(&self, time: Time, interrupt: &Interrupt) -> Result<Vec<Piece>> {
        // A view that only feeds another is scanned once.
        self.is_wanted.fetch_or(!self.shard.is_view(), Ordering::Relaxed);
        let (shard, at, mut pieces) = (&self.shard, ReadAt::committed(time), Vec::new());
        let mut state = self.state.try_lock_for(10 * Interrupt::POLL);
        state.iter_mut().try_for_each(|state| state.catch_up(shard, time, interrupt))?;
        let Some(state) = state.filter(|state| !state.segments.is_empty()) else {
            return Ok(shard.scan(at).split()?.into_iter().map(Piece::Rows).collect());
        };
        for (gap, segment) in state.gaps(Vec::new(), |it| it.file.footer.time <= time) {
            if let Some((start, end)) = gap {
                let parts = shard.scan_between(at.clone(), start, end).split()?;
                pieces.extend(parts.into_iter().map(Piece::Rows));
            }
            for Segment { file, patches } in segment.into_iter() {
                pieces.extend(patches.iter().enumerate().map(|(block, patch)| {
                    let (shard, file, patch) =
                        (Arc::clone(shard), Arc::clone(file), Arc::clone(patch));
                    BlockScan { shard, time, file, block, patch }.into_piece()
                }));
            }
        }
        // Patches forget what `since` has passed.
        shard.check_retained(time).map(|()| pieces)
    }

    /// Call it a few times a second with the published time. Returns whether to go on at once.
    pub fn tend(&self, now: Time, interrupt: &Interrupt) -> Result<bool> {
        let (shard, mut state) = (&self.shard, self.state.lock());
        state.open(shard);
        let now = if shard.is_view() { now.min(shard.upper().saturating_sub(1)) } else { now };
        let updates = shard.update_count();
        let recent = updates - std::mem::replace(&mut state.seen_updates, updates);
        if !self.are_useful() || (recent > 0 && !memory::has_room(Claimant::Statement, 0)) {
            state.clear();
            let _drafts = shard.drafts.lock().take_done(now);
            self.is_covered.store(false, Ordering::Relaxed);
            return Ok(false);
        }
        state.was_loaded |= recent >= LEAST_ROWS && !shard.is_view();
        state.catch_up(shard, now, interrupt)?;
        state.adopt_drafts(shard, now, interrupt)?;
        let covered = state.segments.iter().map(Segment::rows).sum::<usize>() as u64;
        self.is_covered.store(covered >= shard.row_count() / 10 * 7, Ordering::Relaxed);
        let is_wanted = self.is_wanted.load(Ordering::Relaxed);
        let is_due = match shard.is_at_rest() {
            true => is_wanted || state.was_loaded,
            false => is_wanted && !shard.is_view() && !shard.drafts.lock().are_coming(),
        };
        drop(state);
        let rows = if recent == 0 { ROWS_PER_CHANGE_AT_REST } else { ROWS_PER_CHANGE };
        let has_written = if is_due { self.write_next(now, rows, interrupt) } else { Ok(false) };
        if is_due && !matches!(has_written, Ok(true)) {
            self.is_wanted.store(false, Ordering::Relaxed);
            self.state.lock().was_loaded = false;
        }
        has_written
    }

    /// For a version that is no longer the table's.
    pub fn retire(&self) {
        self.state.lock().clear();
        self.is_covered.store(false, Ordering::Relaxed);
    }

    /// Writes one segment, unless none is due or it has changed too much by the time it is done.
    fn write_next(&self, time: Time, rows: usize, interrupt: &Interrupt) -> Result<bool> {
        let (shard, mut state) = (&self.shard, self.state.lock());
        state.open(shard);
        state.catch_up(shard, time, interrupt)?;
        let Some(range) = state.due_range(shard, rows) else { return Ok(false) };
        drop(state);
        let Ok(hold) = shard.hold(time) else { return Ok(false) };
        let Some(file) = SegmentFile::write(shard, range.clone(), time, interrupt)? else {
            return Ok(false);
        };
        let mut state = self.state.lock();
        // Others that were installed meanwhile may have an earlier time.
        state.catch_up(shard, time, interrupt)?;
        state.install(file, hold, interrupt)?;
        Ok(state.due_range(shard, rows).is_none_or(|(start, _)| start != range.0))
    }
}
