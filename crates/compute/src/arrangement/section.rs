//! A range of a batch's hashes, behind differential's own cursor. That lends rows for as long as the
//! section lives, so each chunk that it reaches stays in memory until then.

use std::cell::OnceCell;
use std::marker::PhantomData;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use differential_dataflow::trace::{Cursor, Navigable};
use freshet_repr::{Row, RowRef};

use super::batch::Paged;
use super::columns::{KeyColumn, RowColumn};
use super::{Batch, Chunk, Hashed, Weight};
use crate::pages::Content;
use crate::stamp::Stamp;

pub struct Section<R: Weight> {
    batch: Batch<R>,
    hashes: RangeInclusive<u32>,
    /// The number in the batch of its first chunk.
    first: usize,
    chunks: Vec<OnceCell<Arc<Chunk<R>>>>,
}

impl<R: Weight> Section<R> {
    pub fn of(batch: &Batch<R>, hashes: RangeInclusive<u32>) -> Option<Section<R>> {
        let first = batch.chunks.partition_point(|it| it.heading.last_hash < *hashes.start());
        let end = batch.chunks.partition_point(|it| it.heading.first_hash <= *hashes.end());
        let chunks = vec![OnceCell::new(); end.checked_sub(first).filter(|count| *count > 0)?];
        Some(Section { batch: Arc::clone(batch), hashes, first, chunks })
    }

    fn paged(&self) -> &[Paged<R>] {
        &self.batch.chunks[self.first..][..self.chunks.len()]
    }

    #[inline]
    fn chunk(&self, number: usize) -> Option<&Chunk<R>> {
        Some(self.chunks.get(number)?.get_or_init(|| self.paged()[number].page.get()))
    }

    fn is_sequel(&self, number: usize) -> bool {
        self.paged().get(number).is_some_and(|it| it.heading.is_sequel)
    }
}

pub struct SectionCursor<R> {
    /// The chunk in which the key starts, and its place there.
    key: (usize, usize),
    /// The chunk with the value, and those of the key from there on.
    values: (usize, Range<usize>),
    weight: PhantomData<R>,
}

impl<R: Weight> Navigable for Section<R> {
    type Cursor = SectionCursor<R>;

    fn cursor(&self) -> SectionCursor<R> {
        let mut cursor = SectionCursor { key: (0, 0), values: (0, 0..0), weight: PhantomData };
        cursor.rewind_keys(self);
        cursor
    }
}

impl<R: Weight> Cursor for SectionCursor<R> {
    type Storage = Section<R>;
    type Key<'a> = Hashed<'a>;
    type ValOwn = Row;
    type Val<'a> = RowRef<'a>;
    type Time = Stamp;
    type TimeGat<'a> = &'a Stamp;
    type Diff = R;
    type DiffGat<'a> = &'a R;
    type KeyContainer = KeyColumn;
    type ValContainer = RowColumn;
    type TimeContainer = Vec<Stamp>;
    type DiffContainer = Vec<R>;

    fn key_valid(&self, section: &Section<R>) -> bool {
        self.get_key(section).is_some()
    }

    fn val_valid(&self, _: &Section<R>) -> bool {
        !self.values.1.is_empty()
    }

    fn key<'a>(&self, section: &'a Section<R>) -> Hashed<'a> {
        self.get_key(section).expect("it is at a key")
    }

    fn val<'a>(&self, section: &'a Section<R>) -> RowRef<'a> {
        self.get_val(section).expect("it is at a value")
    }

    #[inline]
    fn get_key<'a>(&self, section: &'a Section<R>) -> Option<Hashed<'a>> {
        Some(section.chunk(self.key.0)?.key(self.key.1))
            .filter(|key| key.hash <= *section.hashes.end())
    }

    #[inline]
    fn get_val<'a>(&self, section: &'a Section<R>) -> Option<RowRef<'a>> {
        Some(section.chunk(self.values.0)?.value(self.values.1.clone().next()?))
    }

    fn map_times<L: FnMut(&Stamp, &R)>(&mut self, section: &Section<R>, mut each: L) {
        let chunk = section.chunk(self.values.0).expect("it is at a value");
        chunk.updates(self.values.1.start).for_each(|(stamp, diff)| each(stamp, diff));
    }

    fn step_key(&mut self, section: &Section<R>) {
        self.key.1 += 1;
        while section.chunk(self.key.0).is_some_and(|chunk| self.key.1 == chunk.key_count()) {
            self.key = (self.key.0 + 1, usize::from(section.is_sequel(self.key.0 + 1)));
        }
        self.rewind_vals(section);
    }

    fn seek_key(&mut self, section: &Section<R>, key: Hashed<'_>) {
        let later = section.paged().get(self.key.0..).unwrap_or_default();
        let passed = later.partition_point(|it| it.heading.last_hash < key.hash);
        if passed > 0 {
            self.key = (self.key.0 + passed, 0);
        }
        if let Some(chunk) = section.chunk(self.key.0) {
            self.key.1 += chunk.hashes()[self.key.1..].partition_point(|hash| *hash < key.hash);
        }
        while self.get_key(section).is_some_and(|found| found < key) {
            self.step_key(section);
        }
        self.rewind_vals(section);
    }

    fn step_val(&mut self, section: &Section<R>) {
        let (number, values) = &mut self.values;
        values.start += 1;
        let key = if *number == self.key.0 { self.key.1 } else { 0 };
        if Range::is_empty(values)
            && section.is_sequel(*number + 1)
            && section.chunk(*number).is_some_and(|chunk| key + 1 == chunk.key_count())
        {
            *number += 1;
            *values = section.chunk(*number).map_or(0..0, |chunk| chunk.values_of(0));
        }
    }

    fn seek_val(&mut self, section: &Section<R>, value: RowRef<'_>) {
        while self.get_val(section).is_some_and(|found| found < value) {
            self.step_val(section);
        }
    }

    fn rewind_keys(&mut self, section: &Section<R>) {
        self.key = (0, 0);
        self.seek_key(section, Hashed { hash: *section.hashes.start(), row: RowRef::default() });
    }

    fn rewind_vals(&mut self, section: &Section<R>) {
        let chunk = section.chunk(self.key.0);
        self.values = (self.key.0, chunk.map_or(0..0, |chunk| chunk.values_of(self.key.1)));
    }
}
