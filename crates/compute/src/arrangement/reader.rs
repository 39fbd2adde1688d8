//! Going through a whole batch, value by value or key by key.

use std::ops::Range;
use std::sync::Arc;

use freshet_repr::{Diff, RowRef};

use super::batch::Paged;
use super::chunk::ChunkBuilder;
use super::{Batch, Chunk, Hashed, Weight};
use crate::stamp::{Moment, Stamp};

/// It stands at a value, and lets go of the chunks that it has passed. A step says whether there was more.
pub struct Reader<R: Weight = Diff> {
    pub(super) paged: Paged<R>,
    pub(super) chunk: Arc<Chunk<R>>,
    rest: smallvec::IntoIter<[Paged<R>; 1]>,
    key: usize,
    /// Those of the key in this chunk, from the present one on.
    values: Range<usize>,
}

impl<R: Weight> Reader<R> {
    pub fn new(batch: Batch<R>) -> Reader<R> {
        Reader::skipping_before(batch, 0).expect("a batch is not empty")
    }

    /// Passes over the chunks that have only earlier times, so it must go by value.
    pub fn skipping_before(batch: Batch<R>, time: Moment) -> Option<Reader<R>> {
        let mut chunks = Arc::unwrap_or_clone(batch).chunks;
        chunks.retain(|it| it.heading.latest >= time);
        let mut rest = chunks.into_iter();
        let paged = rest.next()?;
        let chunk = paged.page.get();
        Some(Reader { values: chunk.values_of(0), paged, chunk, rest, key: 0 })
    }

    #[inline]
    pub fn key(&self) -> Hashed<'_> {
        self.chunk.key(self.key)
    }

    #[inline]
    pub(super) fn hash(&self) -> u32 {
        crate::pages::Content::hashes(&*self.chunk)[self.key]
    }

    #[inline]
    pub fn value(&self) -> RowRef<'_> {
        self.chunk.value(self.values.start)
    }

    #[inline]
    pub fn updates(&self) -> impl Iterator<Item = (&Stamp, &R)> {
        self.chunk.updates(self.values.start)
    }

    #[inline]
    pub(super) fn is_at_chunk_start(&self) -> bool {
        self.values.start == 0
    }

    /// Whether the key has values in later chunks.
    #[inline]
    fn key_goes_on(&self) -> bool {
        self.key + 1 == self.chunk.key_count()
            && self.rest.as_slice().first().is_some_and(|next| next.heading.is_sequel)
    }

    #[inline]
    pub fn is_at_last_value_of_key(&self) -> bool {
        self.values.len() == 1 && !self.key_goes_on()
    }

    #[inline]
    pub fn next_value(&mut self) -> bool {
        self.values.start += 1;
        !self.values.is_empty() || self.next_in_chunk() || self.next_chunk()
    }

    #[inline]
    fn next_in_chunk(&mut self) -> bool {
        let has_more = self.key + 1 < self.chunk.key_count();
        if has_more {
            self.key += 1;
            self.values = self.chunk.values_of(self.key);
        }
        has_more
    }

    pub(super) fn next_chunk(&mut self) -> bool {
        let Some(paged) = self.rest.next() else { return false };
        self.chunk = paged.page.get();
        (self.paged, self.key, self.values) = (paged, 0, self.chunk.values_of(0));
        true
    }

    #[inline]
    fn next_key(&mut self) -> bool {
        self.next_in_chunk() || {
            let is_more_of_it = |it: &&Paged<R>| it.heading.is_sequel && it.heading.has_one_key;
            let passed = self.rest.as_slice().iter().take_while(is_more_of_it).count();
            self.rest.by_ref().take(passed).for_each(drop);
            self.next_chunk() && (!self.paged.heading.is_sequel || self.next_in_chunk())
        }
    }
}

/// The values of one key in one chunk.
#[derive(Clone)]
pub struct Run<'a, R> {
    pub key: Hashed<'a>,
    chunk: &'a Chunk<R>,
    values: Range<usize>,
}

impl<'a, R: Weight> Run<'a, R> {
    pub fn len(&self) -> usize {
        self.values.len()
    }

    #[inline]
    pub fn updates(&self) -> impl Iterator<Item = (&'a Stamp, RowRef<'a>, &'a R)> + use<'a, R> {
        let chunk = self.chunk;
        self.values.clone().flat_map(move |at| {
            let value = chunk.value(at);
            chunk.updates(at).map(move |(stamp, diff)| (stamp, value, diff))
        })
    }
}

pub struct Keys<R: Weight = Diff> {
    reader: Option<Reader<R>>,
    /// Whether the key of the reader has been given.
    is_given: bool,
    joined: Option<Box<Chunk<R>>>,
}

impl<R: Weight> Keys<R> {
    pub fn new(batch: Batch<R>) -> Keys<R> {
        Keys { reader: Some(Reader::new(batch)), is_given: false, joined: None }
    }

    #[inline]
    fn advance(&mut self) {
        if std::mem::replace(&mut self.is_given, true) {
            self.reader.take_if(|reader| !reader.next_key());
        }
    }

    /// With whether the run has all values of the key.
    #[inline]
    pub fn next_start(&mut self) -> Option<(Run<'_, R>, bool)> {
        self.advance();
        self.present()
    }

    #[inline]
    pub fn present(&self) -> Option<(Run<'_, R>, bool)> {
        let reader = self.reader.as_ref()?;
        let run = Run { key: reader.key(), chunk: &reader.chunk, values: reader.values.clone() };
        Some((run, !reader.key_goes_on()))
    }

    /// A key with several chunks is copied, so it must fit in memory.
    #[inline]
    pub fn next_whole(&mut self) -> Option<Run<'_, R>> {
        self.advance();
        if self.reader.as_ref()?.key_goes_on() {
            return self.join();
        }
        self.present().map(|(run, _)| run)
    }

    #[cold]
    fn join(&mut self) -> Option<Run<'_, R>> {
        let (mut joined, reader) = (ChunkBuilder::default(), self.reader.as_mut()?);
        loop {
            for (stamp, diff) in reader.updates() {
                let entry = (reader.key(), reader.value());
                joined.add(joined.ends_with(entry.0, entry.1), entry, stamp, diff.clone());
            }
            // An operator that is refused memory sends nothing more.
            if reader.is_at_last_value_of_key() || freshet_repr::memory::check().is_err() {
                break;
            }
            reader.next_value();
        }
        let chunk = self.joined.insert(Box::new(joined.take()));
        Some(Run { key: chunk.key(0), values: chunk.values_of(0), chunk })
    }
}
