//! Merging any number of batches, a little at a time, with one chunk of each in memory.

use std::cmp::Ordering;
use std::sync::Arc;

use differential_dataflow::consolidation::consolidate;
use differential_dataflow::lattice::Lattice;
use freshet_repr::RowRef;
use smallvec::SmallVec;
use timely::progress::Antichain;
use timely::progress::frontier::AntichainRef;

use super::{Batch, Builder, Hashed, Reader, Weight};
use crate::pages::Content;
use crate::stamp::Stamp;

/// The values of several batches in order, each once.
pub struct Merged<R: Weight> {
    readers: Vec<Option<Reader<R>>>,
    /// A binary heap of the readers that have more, each behind its hash.
    heap: SmallVec<[(u32, usize); 8]>,
    /// Whether the first is known to come before all others.
    is_ahead: bool,
    updates: Vec<(Stamp, R)>,
}

impl<R: Weight> Merged<R> {
    pub fn new(batches: impl IntoIterator<Item = Batch<R>>) -> Merged<R> {
        let readers = Vec::from_iter(batches.into_iter().map(|batch| Some(Reader::new(batch))));
        let heap = readers.iter().flatten().map(Reader::hash).zip(0..).collect();
        let mut merged = Merged { readers, heap, is_ahead: false, updates: Vec::new() };
        (0..merged.heap.len()).rev().for_each(|at| _ = merged.sift(at));
        merged
    }

    #[inline]
    fn reader(&self, at: usize) -> &Reader<R> {
        self.readers[self.heap[at].1].as_ref().expect("those in the heap have more")
    }

    #[inline(always)]
    fn compare(&self, a: usize, b: usize) -> Ordering {
        self.heap[a].0.cmp(&self.heap[b].0).then_with(|| self.compare_rows(a, b))
    }

    fn compare_rows(&self, a: usize, b: usize) -> Ordering {
        let (a, b) = (self.reader(a), self.reader(b));
        a.key().row.cmp(&b.key().row).then_with(|| a.value().cmp(&b.value()))
    }

    /// Returns whether what is then `at` that place is known to come before all beneath it.
    #[inline]
    fn sift(&mut self, mut at: usize) -> bool {
        let start = at;
        while 2 * at + 1 < self.heap.len() {
            let left = 2 * at + 1;
            let is_right = left + 1 < self.heap.len() && self.compare(left + 1, left).is_lt();
            let least = left + usize::from(is_right);
            match self.compare(at, least) {
                Ordering::Greater => self.heap.swap(at, least),
                order => return at == start && order.is_lt(),
            }
            at = least;
        }
        self.heap.len() <= 2
    }

    /// Moves the first reader on.
    #[inline]
    fn step(&mut self, step: impl FnOnce(&mut Reader<R>) -> bool) {
        let reader = &mut self.readers[self.heap[0].1];
        reader.take_if(|reader| !step(reader));
        match reader {
            Some(reader) => self.heap[0].0 = reader.hash(),
            None => _ = self.heap.swap_remove(0),
        }
        self.is_ahead = self.sift(0);
    }

    /// Shows `each` the next value, with its updates from all batches. False at the end.
    #[inline]
    pub fn next(
        &mut self,
        each: impl FnOnce(Hashed<'_>, RowRef<'_>, &mut Vec<(Stamp, R)>),
    ) -> bool {
        while !self.heap.is_empty() {
            let is_last = self.is_ahead
                || (1..self.heap.len().min(3)).all(|other| self.compare(0, other).is_ne());
            let reader =
                self.readers[self.heap[0].1].as_ref().expect("those in the heap have more");
            self.updates
                .extend(reader.updates().map(|(stamp, diff)| (stamp.clone(), diff.clone())));
            if is_last {
                each(reader.key(), reader.value(), &mut self.updates);
                self.updates.clear();
                self.step(Reader::next_value);
                return true;
            }
            self.step(Reader::next_value);
        }
        false
    }

    /// The first reader, if its whole chunk comes before all else and would gain nothing from a copy.
    #[inline]
    fn untouched_chunk(&self) -> Option<&Reader<R>> {
        self.heap.first()?;
        let first = Some(self.reader(0)).filter(|first| first.is_at_chunk_start())?;
        let others = (1..self.heap.len().min(3)).map(|at| self.reader(at));
        let is_untouched = first.chunk.stamps().len() == 1
            && first.chunk.size() >= first.paged.page.shelf().page_bytes / 2
            && others.into_iter().all(|it| first.chunk.last() < (it.key(), it.value()));
        is_untouched.then_some(first)
    }
}

pub struct Merger<R: Weight> {
    merged: Merged<R>,
    /// Stamps that nobody tells apart from here on are made the same.
    since: Option<Antichain<Stamp>>,
    /// Stamps from here on go to the second batch.
    upper: Antichain<Stamp>,
    builders: [Builder<R>; 2],
}

impl<R: Weight> Merger<R> {
    pub fn new(
        batches: Vec<Batch<R>>,
        since: Option<Antichain<Stamp>>,
        upper: Antichain<Stamp>,
    ) -> Merger<R> {
        let builders = [(); 2].map(|()| Builder::new(batches[0].shelf()));
        Merger { merged: Merged::new(batches), since, upper, builders }
    }

    /// Takes about so many values. Returns whether it is done.
    pub fn work(&mut self, values: usize) -> bool {
        let Merger { merged, since, upper, builders } = self;
        let mut done = 0;
        while done < values {
            if let Some(reader) = merged.untouched_chunk() {
                let builder =
                    &mut builders[usize::from(upper.less_equal(&reader.chunk.stamps()[0]))];
                builder.add_chunk(Arc::clone(&reader.chunk), &reader.paged);
                done += 1 + reader.paged.heading.updates / 8;
                merged.step(Reader::next_chunk);
                continue;
            }
            done += 1;
            merged.next(|key, value, updates| {
                match since.as_ref().map(Antichain::elements) {
                    Some([only]) => {
                        updates.iter_mut().for_each(|(stamp, _)| *stamp = stamp.join(only))
                    }
                    Some(all) => {
                        updates.iter_mut().for_each(|(it, _)| it.advance_by(AntichainRef::new(all)))
                    }
                    None => {}
                }
                if updates.len() > 1 {
                    consolidate(updates);
                }
                for (stamp, diff) in updates.drain(..) {
                    builders[usize::from(upper.less_equal(&stamp))].add(key, value, &stamp, diff);
                }
            });
            if merged.heap.is_empty() {
                break;
            }
        }
        merged.heap.is_empty()
    }

    /// What lies before its upper, and the rest.
    pub fn done(self) -> [Option<Batch<R>>; 2] {
        self.builders.map(Builder::done)
    }
}
