//! Reading a shard's contents at a time. The reader needs a hold on that time.

mod ahead;
mod backward;
mod cursor;
mod probe;
mod versions;

use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use freshet_repr::{Diff, Result, Row, RowRef, Time, Update};

pub use self::probe::Probe;
pub use self::versions::Versions;
use self::versions::{STEPS_BEFORE_SEEK, stored_row};
use crate::engine::{Blocks, Family};
use crate::heap::HeapId;
use crate::layout;
use crate::shard::{Shard, State};

/// A scan holds no lock or iterator between chunks. They start small, for queries with a `LIMIT`.
const FIRST_CHUNK_KEYS: usize = 64;
const MAX_CHUNK_KEYS: usize = 2048;
const PART_CHUNK_KEYS: usize = 8192;
const MAX_CHUNK_BYTES: usize = 1 << 20;
/// The keys without a row that a chunk passes besides.
const MAX_EMPTY_KEYS: usize = 2048;
/// A first chunk that takes longer may have passed many deleted rows.
const SLOW_START: Duration = Duration::from_micros(60);
/// No key starts with it.
const BEYOND_ALL_KEYS: [u8; 1] = [0xff];

#[derive(Clone, Debug)]
pub struct ReadAt {
    pub time: Time,
    /// The stamps of the reader's own stages, in ascending order.
    pub(crate) stages: Vec<Time>,
    /// The reader's own, if it has truncated the table.
    pub(crate) heap: Option<HeapId>,
}

impl ReadAt {
    pub const fn committed(time: Time) -> ReadAt {
        ReadAt { time, stages: Vec::new(), heap: None }
    }

    fn is_committed(&self) -> bool {
        self.stages.is_empty() && self.heap.is_none()
    }
}

/// The rows of a shard at one time, in chunks.
pub struct Scan {
    shard: Arc<Shard>,
    at: ReadAt,
    prefix: Vec<u8>,
    /// The key to go on from; `None` at the end.
    resume: Option<Vec<u8>>,
    /// The first key beyond its range, or that belongs to another part of a split scan.
    end: Option<Vec<u8>>,
    /// The least key of a scan that goes backward. It resumes below `resume`, unless that is empty.
    floor: Option<Vec<u8>>,
    /// Whether it goes forward, and is yet to read its first chunk.
    is_at_start: bool,
    chunk_keys: usize,
    blocks: Blocks,
    /// The columns in `prefix`, for a look-up in a view that has not begun.
    width: Option<usize>,
    /// What is left to read of a union's members, last first. `None` until they are looked up.
    members: Option<Vec<Scan>>,
}

impl Shard {
    pub fn scan(self: &Arc<Self>, at: ReadAt) -> Scan {
        self.scan_prefix(at, Vec::new())
    }

    /// The rows whose stored key starts with `prefix`.
    pub fn scan_prefix(self: &Arc<Self>, at: ReadAt, prefix: Vec<u8>) -> Scan {
        let resume = Some(prefix.clone());
        Scan {
            members: (!prefix.is_empty()).then(Vec::new),
            shard: Arc::clone(self),
            at,
            prefix,
            resume,
            end: None,
            floor: None,
            is_at_start: true,
            chunk_keys: FIRST_CHUNK_KEYS,
            blocks: Blocks::Cached,
            width: None,
        }
    }

    /// The rows of a table from the stored key `start` on.
    pub fn scan_from(self: &Arc<Self>, at: ReadAt, start: Vec<u8>) -> Scan {
        Scan { resume: Some(start), ..self.scan(at) }
    }

    /// As `scan_from`, up to the stored key `end`, for a reader that comes only once.
    pub(crate) fn scan_between(
        self: &Arc<Self>,
        at: ReadAt,
        start: Vec<u8>,
        end: Option<Vec<u8>>,
    ) -> Scan {
        let (chunk_keys, blocks) = (PART_CHUNK_KEYS, Blocks::ReadOnce);
        Scan { end, is_at_start: false, chunk_keys, blocks, ..self.scan_from(at, start) }
    }

    /// The rows whose keys lie from `start` up to `end`, in their order or `is_backward`. The key of a
    /// table's row is that of its key columns, and that of a view's row is its bytes. No key may be a
    /// proper prefix of a bound. The first chunk has about `wanted` rows.
    pub fn scan_range(
        self: &Arc<Self>,
        at: ReadAt,
        (start, end): (&[u8], Option<&[u8]>),
        is_backward: bool,
        wanted: usize,
    ) -> Scan {
        let prefix = match self.is_view() {
            true => vec![layout::ROW_TAG],
            false => self.key_prefix(RowRef::default()),
        };
        let (start, end) = ([&prefix, start].concat(), end.map(|end| [&prefix, end].concat()));
        let scan = Scan {
            is_at_start: !is_backward,
            chunk_keys: wanted.clamp(1, MAX_CHUNK_KEYS),
            members: Some(Vec::new()),
            ..self.scan(at)
        };
        match is_backward {
            true => Scan { resume: Some(end.unwrap_or_default()), floor: Some(start), ..scan },
            false => Scan { resume: Some(start), end, ..scan },
        }
    }

    /// The rows of a view that start with the columns of `prefix`, byte for byte.
    pub fn scan_view_prefix(self: &Arc<Self>, at: ReadAt, prefix: RowRef<'_>) -> Scan {
        let scan = self.scan_prefix(at, [&[layout::ROW_TAG], prefix.bytes()].concat());
        // Answers are kept as they are stored, and a scan gives them as its version has them.
        let is_plain = !self.has_versions.load(Ordering::Acquire);
        Scan { width: is_plain.then(|| prefix.iter().count()), ..scan }
    }

    /// The errors of a view.
    pub fn scan_errors(self: &Arc<Self>, at: ReadAt) -> Scan {
        self.scan_prefix(at, vec![layout::ERROR_TAG])
    }

    /// If this is false, the view has no errors at any time that was complete before the call.
    pub fn may_have_errors(&self) -> bool {
        self.may_have_errors.load(Ordering::Acquire)
    }

    /// The row of a table under `key`.
    pub fn get(&self, at: &ReadAt, key: &[u8]) -> Result<Option<Row>> {
        self.recall_or(at, key, || {
            self.versions_of(at, key).table_row(key, |stored| stored.to_row())
        })
    }

    /// `read` gives the row as it is stored.
    fn recall_or(
        &self,
        at: &ReadAt,
        key: &[u8],
        read: impl FnOnce() -> Result<Option<Row>>,
    ) -> Result<Option<Row>> {
        let miss = match at.is_committed().then(|| self.recall(key, at.time)) {
            Some(Ok(rows)) => return Ok(rows.first().map(|(row, _)| self.read_row(row.as_ref()))),
            other => other.and_then(Result::err),
        };
        let stored = read()?;
        let row = stored.as_ref().map(|row| self.read_row(row.as_ref()));
        let wants_more =
            miss.is_some() && stored.as_ref().is_some_and(|it| self.wants_neighbours(it));
        let mut found = Vec::from_iter(miss.is_some().then(|| (key.to_vec(), stored)));
        if wants_more {
            // Whoever needs a row that fails here will hear of it.
            let _ = self.read_ahead(at, key, &mut found);
        }
        self.check_retained(at.time)?;
        miss.inspect(|miss| self.remember_rows(miss, found));
        Ok(row)
    }

    fn versions_of(&self, at: &ReadAt, key: &[u8]) -> Versions<'_> {
        let mut versions = Versions::of_single_keys(&self.engine, self, at);
        versions.seek_single(key);
        versions
    }
}

/// Makes a row, given with its count, into the one to return, if any.
pub type RowFilter<'a> = &'a mut dyn FnMut(RowRef<'_>, Diff) -> Option<Row>;

impl Scan {
    /// The next rows, perhaps none, as updates at the time of the scan; `None` at the end. Leaves
    /// out the keys that `hidden` is true of.
    pub fn next_chunk(&mut self, hidden: impl Fn(&[u8]) -> bool) -> Result<Option<Vec<Update>>> {
        match self.width.take() {
            Some(width) => self.look_up(width),
            None => self.read(hidden, |row, _| Some(row.to_row())),
        }
    }

    /// The first chunk of some rows of a view, of which none are hidden.
    fn look_up(&mut self, width: usize) -> Result<Option<Vec<Update>>> {
        let time = self.at.time;
        let miss = match self.shard.recall(&self.prefix[1..], time) {
            Ok(rows) => {
                self.resume = None;
                let update = |(row, diff)| Update { time, is_error: false, row, diff };
                return Ok(Some(rows.iter().cloned().map(update).collect()));
            }
            Err(miss) => miss,
        };
        let chunk = self.next_chunk(|_| false)?;
        if let (Some(chunk), None) = (&chunk, &self.resume) {
            let rows = || chunk.iter().map(|update| (update.row.clone(), update.diff)).collect();
            self.shard.remember(miss, width, rows);
        }
        Ok(chunk)
    }

    /// As `next_chunk`. `filter` sees each row where it lies, so one that it drops is never copied.
    pub fn next_filtered(&mut self, filter: RowFilter<'_>) -> Result<Option<Vec<Update>>> {
        self.read(|_| false, filter)
    }

    /// Whether `next_chunk` would give `None`.
    pub fn is_finished(&self) -> bool {
        self.resume.is_none() && self.members.as_ref().is_some_and(Vec::is_empty)
    }

    /// Makes the rest of the scan see the stages of `at`.
    pub fn read_on_at(&mut self, at: ReadAt) {
        self.at = at;
    }

    /// Scans of about one file each, which together read what this one would.
    pub fn split(mut self) -> Result<Vec<Scan>> {
        let mut parts = self.split_own()?;
        for member in std::mem::take(self.members()) {
            let within = |part| Scan {
                resume: None,
                members: Some(vec![part]),
                ..self.shard.scan(self.at.clone())
            };
            parts.extend(member.split_own()?.into_iter().map(within));
        }
        Ok(parts)
    }

    fn members(&mut self) -> &mut Vec<Scan> {
        let (shard, time) = (&self.shard, self.at.time);
        let scan = |member: &Arc<Shard>| member.scan(ReadAt::committed(time));
        self.members.get_or_insert_with(|| shard.members_at(time).iter().rev().map(scan).collect())
    }

    fn split_own(&self) -> Result<Vec<Scan>> {
        let Some(mut start) = self.resume.clone() else { return Ok(Vec::new()) };
        let heap = self.shard.heap_at(&self.shard.state.read(), &self.at);
        let prefix = layout::row_prefix(heap, &self.prefix);
        let mut ends = Vec::new();
        for stored in self.shard.engine.file_starts(Family::Rows, &prefix)? {
            // A file can start with the bound of a range deletion, which is no row's key.
            let key = layout::split_version_key(&stored).map(|(key, _)| key).unwrap_or_default();
            ends.extend((*key > *start && !self.is_past_end(key)).then(|| key.to_vec()));
        }
        ends.sort_unstable();
        ends.dedup();
        let part = |end: Option<Vec<u8>>| Scan {
            shard: Arc::clone(&self.shard),
            at: self.at.clone(),
            prefix: self.prefix.clone(),
            resume: Some(std::mem::replace(&mut start, end.clone().unwrap_or_default())),
            end,
            floor: None,
            is_at_start: false,
            chunk_keys: PART_CHUNK_KEYS,
            blocks: Blocks::ReadOnce,
            width: None,
            members: Some(Vec::new()),
        };
        Ok(ends.into_iter().map(Some).chain([self.end.clone()]).map(part).collect())
    }

    fn read(
        &mut self,
        hidden: impl Fn(&[u8]) -> bool,
        mut filter: impl FnMut(RowRef<'_>, Diff) -> Option<Row>,
    ) -> Result<Option<Vec<Update>>> {
        if self.resume.is_some() {
            return self.read_own(hidden, filter);
        }
        if self.members.as_ref().is_some_and(Vec::is_empty) {
            return Ok(None);
        }
        let member = self.members().pop();
        // A member that has left is forgotten once `since` has passed that.
        self.shard.check_retained(self.at.time)?;
        let Some(mut member) = member else { return Ok(None) };
        let filter =
            |stored: RowRef<'_>, count| self.shard.with_row(stored, |row| filter(row, count));
        let chunk = member.read_own(|_| false, filter)?;
        self.members().extend(member.resume.is_some().then_some(member));
        Ok(chunk)
    }

    fn read_own(
        &mut self,
        hidden: impl Fn(&[u8]) -> bool,
        mut filter: impl FnMut(RowRef<'_>, Diff) -> Option<Row>,
    ) -> Result<Option<Vec<Update>>> {
        let Some(start) = self.resume.take() else { return Ok(None) };
        let mut chunk = Chunk { keys_left: self.chunk_keys, ..Chunk::default() };
        let may_skip = std::mem::take(&mut self.is_at_start) && self.at.is_committed();
        let gap = may_skip.then(|| (start.clone(), self.skip_gap(&start), Instant::now()));
        let start =
            gap.as_ref().and_then(|(_, gap, _)| Some(gap.as_ref()?.0.clone())).unwrap_or(start);
        let shard = &*self.shard;
        let filter = |stored: RowRef<'_>, count| shard.with_row(stored, |row| filter(row, count));
        self.resume = match (&self.floor, shard.is_view()) {
            (Some(floor), _) => self.read_backward((floor, start), &mut chunk, hidden, filter)?,
            (None, true) => self.read_view(start, &mut chunk, hidden, filter)?,
            (None, false) => self.read_table(&start, &mut chunk, hidden, filter)?,
        };
        self.chunk_keys = MAX_CHUNK_KEYS.min(self.chunk_keys * 4).max(self.chunk_keys);
        self.shard.check_retained(self.at.time)?;
        match gap {
            Some((start, Some((_, time)), _)) => self.extend_gap(&start, time, chunk.first_key),
            Some((start, None, began)) if began.elapsed() > SLOW_START => self.open_gap(&start),
            Some(_) | None => {}
        }
        Ok(Some(chunk.updates))
    }

    /// With the last time that the scan is sure to see all changes of.
    fn skip_gap(&self, start: &[u8]) -> Option<(Vec<u8>, Time)> {
        let state = self.shard.state.read();
        let time = self.at.time.min(state.upper.saturating_sub(1));
        state.edition.gaps.lock().skip(start, time).map(|end| (end, time))
    }

    fn open_gap(&self, start: &[u8]) {
        let state = self.shard.state.read();
        state.edition.gaps.lock().open(start, state.upper.saturating_sub(1));
    }

    fn extend_gap(&self, start: &[u8], time: Time, first_key: Option<Vec<u8>>) {
        let end = first_key.or_else(|| self.resume.clone()).or_else(|| self.end.clone());
        let end = end.unwrap_or_else(|| match self.prefix.is_empty() {
            true => BEYOND_ALL_KEYS.to_vec(),
            false => layout::prefix_end(&self.prefix),
        });
        self.shard.state.read().edition.gaps.lock().extend(start, time, end);
    }

    fn versions(&self, state: &State) -> Versions<'_> {
        let (shard, at) = (&*self.shard, &self.at);
        match &self.end {
            Some(end) => Versions::between(shard, state, (&[], Some(end)), at, self.blocks),
            None => Versions::new(shard, state, &self.prefix, at, self.blocks),
        }
    }

    #[inline]
    fn is_past_end(&self, key: &[u8]) -> bool {
        self.end.as_deref().is_some_and(|end| key >= end)
    }

    /// Returns the key to go on from, as `read_view` does. It looks at each version once.
    fn read_table(
        &self,
        start: &[u8],
        chunk: &mut Chunk,
        hidden: impl Fn(&[u8]) -> bool,
        mut filter: impl FnMut(RowRef<'_>, Diff) -> Option<Row>,
    ) -> Result<Option<Vec<u8>>> {
        let (shard, time) = (&*self.shard, self.at.time);
        let mut versions = self.versions(&shard.state.read());
        versions.seek(start);
        let (mut key, mut older_versions) = (Vec::new(), None);
        while let Some((found, stamp, value)) = versions.current()? {
            match &mut older_versions {
                Some(STEPS_BEFORE_SEEK) if *found == key => {
                    // No version has stamp 0, so this is past them all.
                    versions.iterator.seek(&layout::version_key(versions.heap, &key, 0));
                    continue;
                }
                Some(count) if *found == key => {
                    *count += 1;
                    versions.iterator.next();
                    continue;
                }
                _ if self.is_past_end(found) => break,
                _ if !chunk.admits_key() => return Ok(Some(found.to_vec())),
                _ => older_versions = Some(0),
            }
            found.clone_into(&mut key);
            let row = if versions.is_visible(stamp) {
                let row = stored_row(value).map(|stored| filter(stored, 1));
                versions.iterator.next();
                row
            } else {
                versions.table_row(&key, |stored| stored.to_row())?.map(|it| filter(it.as_ref(), 1))
            };
            chunk.note_key(&key, row.is_some());
            if let Some(row) = row.flatten().filter(|_| !hidden(&key)) {
                chunk.push(Update { time, is_error: false, row, diff: 1 });
            }
        }
        Ok(None)
    }

    fn read_view(
        &self,
        mut key: Vec<u8>,
        chunk: &mut Chunk,
        hidden: impl Fn(&[u8]) -> bool,
        mut filter: impl FnMut(RowRef<'_>, Diff) -> Option<Row>,
    ) -> Result<Option<Vec<u8>>> {
        let (shard, time) = (&*self.shard, self.at.time);
        // Saving a view moves updates from memory to disk; the lock keeps them on one side.
        let state = shard.state.read();
        shard.check_built(&state)?;
        let mut versions = self.versions(&state);
        versions.seek(&key);
        let unsaved = state.unsaved.range::<[u8], _>((Bound::Included(&key[..]), Bound::Unbounded));
        let mut unsaved = unsaved.take_while(|(key, _)| key.starts_with(&self.prefix)).peekable();
        loop {
            let stored = versions.current()?.map(|(key, ..)| key);
            let next = stored.into_iter().chain(unsaved.peek().map(|(key, _)| &key[..])).min();
            let Some(next) = next.filter(|key| !self.is_past_end(key)) else { return Ok(None) };
            next.clone_into(&mut key);
            if !chunk.admits_key() {
                return Ok(Some(key));
            }
            let recent = unsaved.next_if(|(found, _)| **found == key);
            let recent = recent.into_iter().flat_map(|(_, history)| history);
            let recent = recent.filter(|(at, _)| *at <= time).map(|(_, diff)| diff);
            let count = versions.view_count(&key)? + recent.sum::<Diff>();
            chunk.note_key(&key, count != 0);
            if count == 0 || hidden(&key) {
                continue;
            }
            let (is_error, stored) = layout::split_view_key(&key)?;
            let kept = if is_error { Some(stored.to_row()) } else { filter(stored, count) };
            if let Some(row) = kept {
                chunk.push(Update { time, is_error, row, diff: count });
            }
        }
    }
}

#[derive(Default)]
struct Chunk {
    updates: Vec<Update>,
    bytes: usize,
    keys_left: usize,
    empty_keys: usize,
    /// The first that has a row.
    first_key: Option<Vec<u8>>,
}

impl Chunk {
    #[inline]
    fn admits_key(&mut self) -> bool {
        let has_room = self.keys_left > 0 && self.bytes <= MAX_CHUNK_BYTES;
        self.keys_left -= usize::from(has_room);
        has_room
    }

    #[inline]
    fn note_key(&mut self, key: &[u8], has_row: bool) {
        if has_row {
            self.first_key.get_or_insert_with(|| key.to_vec());
        } else if self.empty_keys < MAX_EMPTY_KEYS {
            (self.empty_keys, self.keys_left) = (self.empty_keys + 1, self.keys_left + 1);
        }
    }

    #[inline]
    fn push(&mut self, update: Update) {
        self.bytes += update.size();
        self.updates.push(update);
    }
}
