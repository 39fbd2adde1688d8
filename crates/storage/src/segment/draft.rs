//! The segments that a load writes beside its rows.
//!
//! Say that a `COPY` fills an empty table in the order of its keys. Each of its stages then has all the
//! rows of a range, and a thread that only gets spare time makes a *draft* of them. The commit gives the
//! drafts their time and their ranges, and waits for none. The segmenter writes whatever has no draft.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use freshet_repr::{Row, RowRef, Time, memory};

use super::KeyRange;
use super::file::{Unfinished, Writer};
use crate::commit::RowChange;
use crate::scan::ReadAt;
use crate::shard::Shard;
use crate::stage::StageSummary;

/// The rows that wait to be drafted, in the whole process.
static WAITING_BYTES: AtomicUsize = AtomicUsize::new(0);
const MAX_WAITING_BYTES: usize = 64 << 20;
/// After their commit, in microseconds.
const LIFETIME: Time = 30_000_000;

struct Draft {
    first: Vec<u8>,
    last: Vec<u8>,
    /// Set when its thread is done.
    file: Arc<OnceLock<Option<Unfinished>>>,
}

/// Those of one shard.
#[derive(Default)]
pub struct Drafts {
    /// By the stamps of their stages.
    open: BTreeMap<Time, Draft>,
    committed: Vec<(Draft, Time, KeyRange)>,
}

impl Drafts {
    /// For a commit at `time` of `stages`, and then `changes`, to a table that `was_empty`.
    pub fn commit(
        &mut self,
        time: Time,
        was_empty: bool,
        stages: &[StageSummary],
        changes: &[RowChange],
    ) {
        let drafts = Vec::from_iter(stages.iter().filter_map(|it| self.open.remove(&it.stamp)));
        let later = changes.iter().map(|change| &change.key).min();
        let is_whole = |last: &Draft| later.is_none_or(|key| last.last < *key);
        if was_empty && drafts.len() == stages.len() && drafts.last().is_some_and(is_whole) {
            let ends = drafts[1..].iter().map(|next| Some(next.first.clone()));
            let (ends, mut start) = (Vec::from_iter(ends.chain([later.cloned()])), Vec::new());
            for (draft, end) in drafts.into_iter().zip(ends) {
                let start = std::mem::replace(&mut start, end.clone().unwrap_or_default());
                self.committed.push((draft, time, (start, end)));
            }
        }
    }

    pub fn abandon(&mut self, stamp: Time) {
        self.open.remove(&stamp);
    }

    /// The time from which they need the log. It gives up those that nobody has taken in time.
    pub fn earliest(&mut self, now: Time) -> Option<Time> {
        self.committed.retain(|(_, time, _)| time.abs_diff(now) < LIFETIME);
        self.committed.first().map(|(_, time, _)| *time)
    }

    pub fn are_coming(&self) -> bool {
        !self.committed.is_empty()
    }

    /// Those that are done, and were committed by `now`.
    pub(super) fn take_done(&mut self, now: Time) -> Vec<(Unfinished, Time, KeyRange)> {
        let is_done = |(draft, time, _): &mut (Draft, Time, _)| {
            *time <= now && Arc::strong_count(&draft.file) == 1
        };
        let done = self.committed.extract_if(.., is_done);
        let file = |draft: Draft| Arc::into_inner(draft.file)?.into_inner()?;
        done.filter_map(|(draft, time, range)| Some((file(draft)?, time, range))).collect()
    }
}

impl Shard {
    /// For a stage whose `changes` are in order. `at` is how its transaction read the table before it.
    pub(crate) fn start_draft(&self, stamp: Time, at: &ReadAt, changes: &[RowChange]) {
        let Some((first, last)) = changes.first().zip(changes.last()) else { return };
        let is_new = changes.iter().all(|change| change.old.is_none());
        let (file, began_empty) = (Arc::default(), at.heap.is_some() || self.row_count() == 0);
        let mut drafts = self.drafts.lock();
        let follows = |earlier| drafts.open.get(earlier).is_some_and(|it| it.last < first.key);
        if !(is_new && began_empty && at.stages.last().is_none_or(follows)) {
            return;
        }
        let (first, last) = (first.key.clone(), last.key.clone());
        drafts.open.insert(stamp, Draft { first, last, file: Arc::clone(&file) });
        drop(drafts);

        let rows = || changes.iter().flat_map(|change| &change.new);
        let bytes = rows().map(|row| size_of::<usize>() + row.bytes().len()).sum::<usize>();
        if !super::has_disk_for_segments(self)
            || WAITING_BYTES.load(Ordering::Relaxed) + bytes
                > memory::buffer_size(MAX_WAITING_BYTES)
        {
            return;
        }
        let (Ok(writer), mut all) = (Writer::new(self), Row::with_capacity(bytes)) else { return };
        let ends = Vec::from_iter(rows().map(|stored| {
            self.with_row(stored.as_ref(), |row| all.append(row));
            all.bytes().len()
        }));
        let waiting = Waiting::of(bytes);
        let write = move || {
            let _waiting = waiting;
            file.get_or_init(|| write_in_spare_time(writer, &all, &ends).ok());
        };
        drop(std::thread::Builder::new().name("drafter".to_owned()).spawn(write));
    }
}

/// `all` has the rows end to end.
fn write_in_spare_time(mut writer: Writer, all: &Row, ends: &[usize]) -> io::Result<Unfinished> {
    // Linux gives each thread a priority of its own.
    #[cfg(target_os = "linux")]
    let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), 19);
    for (start, end) in std::iter::once(&0).chain(ends).zip(ends) {
        writer.push(RowRef::from_bytes(&all.bytes()[*start..*end]), 1)?;
    }
    writer.finish()
}

struct Waiting(usize);

impl Waiting {
    fn of(bytes: usize) -> Waiting {
        WAITING_BYTES.fetch_add(bytes, Ordering::Relaxed);
        Waiting(bytes)
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        WAITING_BYTES.fetch_sub(self.0, Ordering::Relaxed);
    }
}
