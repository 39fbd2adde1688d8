//! A range of entries in order: those that are committed, plus what a transaction has done to them.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::ops::Bound;
use std::sync::Arc;

use freshet_plan::index::KeyRange;
use freshet_repr::{Diff, Result, Row, RowRef, Time, Update};
use freshet_storage::{ReadAt, Scan, Shard};

/// Those of one shard of rows. The counts of an entry add up over all of these.
#[derive(Default)]
pub struct EntrySources {
    /// Each with the time at which it is read.
    pub shards: Vec<(Arc<Shard>, Time)>,
    pub in_memory: imbl::OrdMap<Vec<u8>, Diff>,
}

pub struct Found {
    /// Its bytes are no packed row.
    pub entry: Row,
    pub count: Diff,
    /// The position of its sources.
    pub part: usize,
}

/// Scanned rows, one at a time.
pub struct ScannedRows {
    scan: Scan,
    chunk: std::vec::IntoIter<Update>,
}

impl ScannedRows {
    pub fn new(scan: Scan) -> ScannedRows {
        ScannedRows { scan, chunk: Default::default() }
    }

    /// It may return `None` before it [`is_finished`](Self::is_finished), so that a long search can be
    /// interrupted.
    #[inline]
    pub fn poll(&mut self, hidden: impl Fn(&[u8]) -> bool) -> Result<Option<Update>> {
        if self.chunk.len() == 0 {
            self.chunk = self.scan.next_chunk(hidden)?.unwrap_or_default().into_iter();
        }
        Ok(self.chunk.next())
    }

    pub fn is_finished(&self) -> bool {
        self.chunk.len() == 0 && self.scan.is_finished()
    }
}

enum Source {
    Shard(Box<ScannedRows>),
    /// With what is left of the range.
    Memory(imbl::OrdMap<Vec<u8>, Diff>, KeyRange),
}

/// As the bounds of a map.
pub fn bounds(range: &KeyRange) -> (Bound<&[u8]>, Bound<&[u8]>) {
    (Bound::Included(&range.start), range.end.as_deref().map_or(Bound::Unbounded, Bound::Excluded))
}

/// Leaves what comes after `key`.
pub fn pass(range: &mut KeyRange, key: &[u8], is_backward: bool) {
    match is_backward {
        true => range.end = Some(key.to_vec()),
        false => range.start = [key, &[0]].concat(),
    }
}

impl Source {
    #[inline]
    fn next(&mut self, is_backward: bool) -> Result<Option<(Row, Diff)>> {
        match self {
            Source::Shard(rows) => loop {
                let next = rows.poll(|_| false)?;
                if next.is_some() || rows.is_finished() {
                    return Ok(next.map(|update| (update.row, update.diff)));
                }
            },
            Source::Memory(_, range) if range.is_empty() => Ok(None),
            Source::Memory(entries, range) => {
                let mut rest = entries.range::<_, [u8]>(bounds(range));
                let next = if is_backward { rest.next_back() } else { rest.next() };
                let next = next.map(|(entry, count)| (RowRef::from_bytes(entry).to_row(), *count));
                drop(rest);
                Ok(next.inspect(|(entry, _)| pass(range, entry.bytes(), is_backward)))
            }
        }
    }
}

/// The next entry of a source. The one that comes first is the greatest.
struct Head {
    found: Found,
    source: usize,
    is_backward: bool,
}

impl Ord for Head {
    fn cmp(&self, other: &Head) -> Ordering {
        let [own, other] = [self, other].map(|head| (head.found.entry.bytes(), head.found.part));
        if self.is_backward { own.cmp(&other) } else { other.cmp(&own) }
    }
}

impl PartialOrd for Head {
    fn partial_cmp(&self, other: &Head) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Head {
    fn eq(&self, other: &Head) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Head {}

#[derive(Default)]
pub struct EntryCursor {
    sources: Vec<Source>,
    heads: BinaryHeap<Head>,
}

impl EntryCursor {
    /// About `wanted` entries will be read.
    pub fn open<'a>(
        parts: impl Iterator<Item = (usize, &'a EntrySources)>,
        range: &KeyRange,
        is_backward: bool,
        wanted: usize,
    ) -> Result<EntryCursor> {
        let mut cursor = EntryCursor::default();
        for (part, EntrySources { shards, in_memory }) in parts {
            let stored = shards.iter().map(|(shard, time)| {
                let at = ReadAt::committed(*time);
                let scan = shard.scan_range(at, range.bounds(), is_backward, wanted + 1);
                Source::Shard(Box::new(ScannedRows::new(scan)))
            });
            let own = || Source::Memory(in_memory.clone(), range.clone());
            for mut source in stored.chain((!in_memory.is_empty()).then(own)) {
                if let Some((entry, count)) = source.next(is_backward)? {
                    let found = Found { entry, count, part };
                    cursor.heads.push(Head { found, source: cursor.sources.len(), is_backward });
                    cursor.sources.push(source);
                }
            }
        }
        Ok(cursor)
    }

    #[inline]
    pub fn next(&mut self) -> Result<Option<Found>> {
        let mut sum: Option<Found> = None;
        while let Some(mut head) = self.heads.peek_mut() {
            let Head { found, source, is_backward } = &mut *head;
            if sum.as_ref().is_some_and(|sum| (&sum.entry, sum.part) != (&found.entry, found.part))
            {
                break;
            }
            let taken = match self.sources[*source].next(*is_backward)? {
                Some((entry, count)) => {
                    std::mem::replace(found, Found { entry, count, part: found.part })
                }
                None => PeekMut::pop(head).found,
            };
            let count = taken.count + sum.map_or(0, |sum| sum.count);
            sum = (count != 0).then_some(Found { count, ..taken });
        }
        Ok(sum)
    }
}
