//! Turning the updates of complete stamps into a batch.
//!
//! Updates wait unsorted in bins. When those pass their share of memory, one bin after another is sorted
//! onto the end of a *run*, which is a batch and so can go to disk. Sealing then merges the runs.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use timely::progress::Antichain;

use super::buffer::UpdateBuffer;
use super::merge::Merger;
use super::{Batch, Builder, RoutedBuffer, Weight};
use crate::pages::{self, Shelf};
use crate::protocol::Footprint;
use crate::stamp::Stamp;
use crate::turn::Turn;

/// Beyond this many updates, they are spread over bins that each fit in the processor's cache.
const ONE_BIN_UPDATES: usize = 16_384;
const BIN_BITS: u32 = 8;
/// A bin is consolidated from about this size on, whenever it has grown threefold.
const FIRST_TIDYING: usize = 8192;
/// A bin that would be tidied beyond this size becomes a run, since sorting it is not done in turns.
const MAX_BIN_UPDATES: usize = 32_768;
/// So many runs of about one size are merged into one.
const FAN_IN: usize = 32;
const SLICE_VALUES: usize = 256;

/// The sorters in this process that hold more than a page.
static BUSY: AtomicUsize = AtomicUsize::new(0);

struct Busy;

impl Busy {
    fn new() -> Busy {
        BUSY.fetch_add(1, Ordering::Relaxed);
        Busy
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        BUSY.fetch_sub(1, Ordering::Relaxed);
    }
}

#[derive(Default)]
struct Bin<R> {
    buffer: UpdateBuffer<R>,
    /// Its size after it was last consolidated.
    tidy: usize,
}

pub struct Sorter<R: Weight> {
    shelf: Arc<Shelf>,
    /// At most one, or else one for each value of the first bits of a hash.
    bins: Vec<Bin<R>>,
    /// The run that is being made, with the bin that comes next.
    spilling: Option<Box<(usize, Builder<R>)>>,
    runs: Vec<Batch<R>>,
    merger: Option<Box<Merger<R>>>,
    /// The most that it may hold unsorted, whatever its share.
    limit: usize,
    busy: Option<Busy>,
}

impl<R: Weight> Bin<R> {
    fn sort_into(&mut self, builder: &mut Builder<R>) {
        let buffer = std::mem::take(self).buffer;
        buffer.drain_sorted(|key, value, stamp, diff| builder.add(key, value, stamp, diff));
    }

    /// Returns it as a run if it is too large.
    #[cold]
    fn tidy(&mut self, shelf: &Arc<Shelf>) -> Option<Batch<R>> {
        if self.buffer.len() > MAX_BIN_UPDATES {
            let (mut builder, length) = (Builder::new(shelf), self.buffer.len());
            self.sort_into(&mut builder);
            let run = builder.done();
            // Unless much has cancelled, the next run needs no tidying first.
            let has_shrunk = run.as_ref().is_none_or(|run| run.updates < length / 2);
            self.tidy = if has_shrunk { 0 } else { MAX_BIN_UPDATES / 3 + 1 };
            return run;
        }
        let empty = self.buffer.with_same_room();
        std::mem::replace(&mut self.buffer, empty)
            .drain_sorted(|key, value, stamp, diff| self.buffer.push(key, value, stamp, diff));
        self.tidy = self.buffer.len().min(MAX_BIN_UPDATES / 3 + 1);
        None
    }
}

impl<R: Weight> Sorter<R> {
    pub fn new(shelf: &Arc<Shelf>, limit: usize) -> Sorter<R> {
        let (bins, spilling, runs, merger, busy) = Default::default();
        Sorter { shelf: Arc::clone(shelf), bins, spilling, runs, merger, limit, busy }
    }

    /// Leaves it empty.
    pub fn take(&mut self) -> Sorter<R> {
        std::mem::replace(self, Sorter::new(&self.shelf, self.limit))
    }

    fn add(&mut self, buffer: UpdateBuffer<R>) {
        match &mut self.bins[..] {
            [] => return self.bins.push(Bin { buffer, tidy: 0 }),
            [only] if only.buffer.len() + buffer.len() <= ONE_BIN_UPDATES => {
                return buffer
                    .drain(|key, value, stamp, diff| only.buffer.push(key, value, stamp, diff));
            }
            [only] => {
                let earlier = std::mem::take(&mut only.buffer);
                self.bins.resize_with(1 << BIN_BITS, Bin::default);
                self.add(earlier);
            }
            _ => {}
        }
        buffer.drain(|key, value, stamp, diff| {
            let number = (key.hash >> (32 - BIN_BITS)) as usize;
            let bin = &mut self.bins[number];
            bin.buffer.push(key, value, stamp, diff);
            // Bins grow alike, and must not all be due at once.
            if bin.buffer.len() > FIRST_TIDYING.max(3 * bin.tidy) + 32 * number {
                self.runs.extend(bin.tidy(&self.shelf));
            }
        });
    }

    /// Its bytes count half. A view that is built again has each row here twice, until the two cancel.
    pub fn footprint(&self) -> Footprint {
        let runs: Footprint = self.runs.iter().map(|run| run.footprint()).sum();
        let rows = runs.rows + self.bins.iter().map(|bin| bin.buffer.len() as u64).sum::<u64>();
        let memory_bytes = self.unsorted_bytes() as u64;
        Footprint { rows, bytes: (runs.bytes + memory_bytes) / 2, memory_bytes, disk_bytes: 0 }
    }

    fn unsorted_bytes(&self) -> usize {
        self.bins.iter().map(|bin| bin.buffer.size()).sum()
    }

    pub fn insert(&mut self, buffers: &mut Vec<RoutedBuffer<R>>) {
        let count = buffers.iter().map(|routed| routed.buffer.len()).sum::<usize>();
        buffers.drain(..).for_each(|routed| self.add(routed.buffer));
        let mut bytes = self.unsorted_bytes();
        if bytes <= self.shelf.page_bytes {
            return;
        }
        self.busy.get_or_insert_with(Busy::new);
        // Buffers take up to twice their size.
        let share = pages::allowance() / 3 / BUSY.load(Ordering::Relaxed).max(2);
        while bytes > share.min(self.limit).max(self.shelf.page_bytes) {
            let spilling =
                self.spilling.get_or_insert_with(|| Box::new((0, Builder::new(&self.shelf))));
            let (next, builder) = &mut **spilling;
            bytes -= self.bins[*next].buffer.size();
            self.bins[*next].sort_into(builder);
            *next += 1;
            if *next == self.bins.len() {
                self.end_run();
            }
        }
        self.merge_runs(4 * count);
    }

    fn end_run(&mut self) {
        self.runs.extend(self.spilling.take().and_then(|spilling| spilling.1.done()));
    }

    /// Adds up what repeats or cancels, so that the runs do not take much more than the batch will.
    fn merge_runs(&mut self, values: usize) {
        if self.merger.is_none() && self.runs.len() >= 2 * FAN_IN {
            self.start_merging(FAN_IN);
        }
        self.go_on_merging(values);
    }

    fn start_merging(&mut self, count: usize) {
        self.runs.sort_unstable_by_key(|run| std::cmp::Reverse(run.updates));
        let smallest = self.runs.split_off(self.runs.len() - count);
        self.merger = Some(Box::new(Merger::new(smallest, None, Antichain::new())));
    }

    fn go_on_merging(&mut self, values: usize) {
        if let Some(merger) = self.merger.take_if(|merger| merger.work(values)) {
            self.runs.extend(merger.done().into_iter().flatten());
        }
    }

    /// Takes in what a sealing has left.
    pub fn absorb(&mut self, mut other: Sorter<R>) {
        if self.bins.len() < other.bins.len() {
            std::mem::swap(self, &mut other);
        }
        other.end_run();
        while other.merger.is_some() {
            other.go_on_merging(usize::MAX);
        }
        self.runs.append(&mut other.runs);
        other
            .bins
            .into_iter()
            .filter(|bin| bin.buffer.len() > 0)
            .for_each(|bin| self.add(bin.buffer));
    }

    /// The least stamps of what a sealing has left.
    pub fn frontier(&self) -> Antichain<Stamp> {
        let unsorted = self.bins.iter().flat_map(|bin| bin.buffer.stamps());
        unsorted.chain(self.runs.iter().flat_map(|run| run.least.elements())).cloned().collect()
    }

    /// Takes out the updates that are complete at `upper`.
    pub async fn seal(
        mut self,
        upper: Antichain<Stamp>,
        turn: Rc<Turn>,
    ) -> (Option<Batch<R>>, Sorter<R>) {
        let mut builder = Builder::new(&self.shelf);
        for bin in &mut self.bins {
            if !bin.buffer.stamps().iter().all(|stamp| upper.less_equal(stamp)) {
                let length = bin.buffer.len();
                std::mem::take(&mut bin.buffer).drain_sorted(|key, value, stamp, diff| match upper
                    .less_equal(stamp)
                {
                    true => bin.buffer.push(key, value, stamp, diff),
                    false => builder.add(key, value, stamp, diff),
                });
                bin.tidy = bin.buffer.len().min(MAX_BIN_UPDATES / 3 + 1);
                turn.spend(length).await;
            }
        }
        if self.bins.iter().all(|bin| bin.buffer.len() == 0) {
            (self.bins, self.busy) = (Vec::new(), None);
        }
        self.end_run();
        self.finish_merging(&turn).await;
        let is_later = |run: &mut Batch<R>| run.least.iter().all(|stamp| upper.less_equal(stamp));
        let later = Vec::from_iter(self.runs.extract_if(.., is_later));
        let mut batch = builder.done();
        if !self.runs.is_empty() {
            self.runs.extend(batch);
            while self.runs.len() > 2 * FAN_IN {
                self.start_merging(FAN_IN);
                self.finish_merging(&turn).await;
            }
            let mut merger = Box::new(Merger::new(std::mem::take(&mut self.runs), None, upper));
            while !merger.work(SLICE_VALUES) {
                turn.spend(SLICE_VALUES).await;
            }
            let [complete, rest] = merger.done();
            batch = complete;
            self.runs.extend(rest);
        }
        self.runs.extend(later);
        (batch, self)
    }

    async fn finish_merging(&mut self, turn: &Turn) {
        while self.merger.is_some() {
            self.go_on_merging(SLICE_VALUES);
            turn.spend(SLICE_VALUES).await;
        }
    }
}
