//! The ranges of one index that a transaction has read. A search that stops early has not read the
//! rest of its range, so `ORDER BY id LIMIT 1` conflicts with nothing beyond that row.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_plan::index::{IndexLayout, KeyRange};
use parking_lot::Mutex;

/// Beyond this many ranges, all of the index counts as read.
const MAX_RANGES: usize = 1 << 20;

pub struct ReadRanges {
    pub(super) layout: Arc<IndexLayout>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By their start, and apart from each other.
    ended: BTreeMap<Vec<u8>, KeyRange>,
    /// Those of the searches that go on, which count whole. Each is in order.
    open: BTreeMap<u64, Vec<KeyRange>>,
    searches: u64,
}

/// Dropping it leaves all of its ranges as read.
pub struct OpenRanges(Arc<ReadRanges>, u64);

impl ReadRanges {
    pub(super) fn new(layout: Arc<IndexLayout>) -> Arc<ReadRanges> {
        Arc::new(ReadRanges { layout, state: Mutex::default() })
    }

    pub(crate) fn begin(self: &Arc<Self>, ranges: Vec<KeyRange>) -> OpenRanges {
        let mut state = self.state.lock();
        state.searches += 1;
        let number = state.searches;
        state.open.insert(number, ranges);
        OpenRanges(Arc::clone(self), number)
    }

    /// No search of `other` goes on.
    pub(super) fn absorb(&self, other: &ReadRanges) {
        let (mut state, other) = (self.state.lock(), other.state.lock());
        other
            .ended
            .values()
            .chain(other.open.values().flatten())
            .for_each(|it| state.add(it.clone()));
    }

    pub(super) fn contains(&self, key: Vec<u8>) -> bool {
        let state = self.state.lock();
        let is_among = |ranges: &Vec<KeyRange>| {
            ranges[..ranges.partition_point(|it| it.start <= key)]
                .last()
                .is_some_and(|it| it.contains(&key))
        };
        state.open.values().any(is_among)
            || state.ended.range(..=key.clone()).next_back().is_some_and(|it| it.1.contains(&key))
    }
}

impl State {
    fn add(&mut self, mut range: KeyRange) {
        if self.ended.len() >= MAX_RANGES {
            range = KeyRange::default();
        }
        if let Some((_, earlier)) = self.ended.range_mut(..=range.start.clone()).next_back()
            && earlier.absorb(&range)
        {
            range = earlier.clone();
        }
        while let Some((start, later)) = self.ended.range(range.start.clone()..).next()
            && range.absorb(later)
        {
            self.ended.remove(&start.clone());
        }
        self.ended.insert(range.start.clone(), range);
    }
}

impl OpenRanges {
    /// For a search that has stopped after the row with this key, or before any.
    pub(crate) fn end_at(self, key: Option<Vec<u8>>, is_backward: bool) {
        let mut state = self.0.state.lock();
        let ranges = state.open.remove(&self.1).unwrap_or_default();
        let Some(key) = key else { return };
        let passed = match is_backward {
            true => KeyRange { start: key, end: None },
            false => KeyRange { start: Vec::new(), ..KeyRange::starting_with(key) },
        };
        let read = ranges.iter().map(|range| range.intersection(&passed));
        read.filter(|range| !range.is_empty()).for_each(|range| state.add(range));
    }
}

impl Drop for OpenRanges {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.open.remove(&self.1).into_iter().flatten().for_each(|range| state.add(range));
    }
}
