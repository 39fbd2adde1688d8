//! Looking up ascending keys in the batches of a trace. A key with several chunks comes in *pieces*,
//! each with some adjacent values from all batches.

use std::ops::Range;
use std::sync::Arc;

use freshet_repr::{Diff, Row, RowRef};

use super::batch::Paged;
use super::{Batch, Chunk, Hashed, Weight};
use crate::pages::Content;
use crate::stamp::Stamp;

pub struct TraceCursor<R: Weight = Diff> {
    seekers: Vec<Seeker<R>>,
    /// The values of the present piece, in order. Several batches may have the same one.
    places: Vec<Place>,
    /// The chunks of a whole key that the seekers have passed.
    passed: Vec<Arc<Chunk<R>>>,
    /// No later value is wanted.
    greatest: Option<Row>,
}

/// A value in one of the batches.
#[derive(Clone, Copy)]
pub struct Place {
    /// A seeker, or after those a passed chunk.
    holder: usize,
    value: usize,
}

struct Seeker<R: Weight> {
    batch: Batch<R>,
    /// The chunks before this one are done with.
    first: usize,
    /// A chunk with its number, and the position before which its keys are done with.
    loaded: Option<(Arc<Chunk<R>>, usize, usize)>,
    /// Those of the key in that chunk that no piece has had.
    values: Range<usize>,
    /// Whether the next chunk has more.
    goes_on: bool,
}

/// The first position from `start` on whose hash is not below `hash`. Hashes are spread evenly, so
/// their distance says about where that is.
#[inline]
fn first_from<T>(items: &[T], hash_of: impl Fn(&T) -> u32, start: usize, hash: u32) -> usize {
    let Some(from) = items.get(start).map(&hash_of).filter(|from| *from < hash) else {
        return start;
    };
    let (last, is_below) = (items.len() - 1, |item: &T| hash_of(item) < hash);
    let share = (hash - from) as f32 / (hash_of(&items[last]) - from).max(1) as f32;
    let guess = start + ((share * (last - start) as f32) as usize).min(last - start);
    // The answer lies after `low`, and not after `high`.
    let (mut low, mut high, mut step) = (guess, guess, 1);
    while !is_below(&items[low]) {
        (low, high, step) = (low.saturating_sub(step).max(start), low, 2 * step);
    }
    while items.get(high).is_some_and(is_below) {
        (low, high, step) = (high, (high + step).min(items.len()), 2 * step);
    }
    low + 1 + items[low + 1..high].partition_point(is_below)
}

impl<R: Weight> Seeker<R> {
    #[inline]
    fn chunk(&self) -> &Chunk<R> {
        &self.loaded.as_ref().expect("it has found values").0
    }

    #[inline]
    fn seek(&mut self, key: Hashed<'_>, least: Option<RowRef<'_>>) {
        (self.values, self.goes_on) = (0..0, false);
        let chunks = &self.batch.chunks[..];
        self.first = first_from(chunks, |it| it.heading.last_hash, self.first, key.hash);
        let may_have = |it: &Paged<R>| it.heading.first_hash <= key.hash;
        let mut number = self.first;
        if chunks.get(number + 1).is_some_and(may_have) {
            let rest = &chunks[number..];
            let is_before = |it: &Paged<R>| it.page.get().last() < (key, least.unwrap_or_default());
            number += rest[..rest.partition_point(may_have) - 1].partition_point(is_before);
        }
        let Some(paged) = chunks.get(number).filter(|it| may_have(it)) else { return };
        let (chunk, _, position) = match &mut self.loaded {
            Some(loaded) if loaded.1 == number => loaded,
            other => match paged.page.get_if_it_may_have(key.hash) {
                Some(chunk) => other.insert((chunk, number, 0)),
                None => return,
            },
        };
        let hashes = chunk.hashes();
        *position = first_from(hashes, |hash| *hash, *position, key.hash);
        let mut alike = (*position..).take_while(|at| hashes.get(*at) == Some(&key.hash));
        let Some(found) = alike.find(|at| chunk.key(*at).row == key.row) else { return };
        self.values = chunk.values_of(found);
        self.goes_on = found + 1 == hashes.len()
            && chunks.get(number + 1).is_some_and(|it| it.heading.is_sequel);
        if let Some(least) = least {
            self.values.start = chunk.partition_point(self.values.clone(), |value| value < least);
        }
    }

    fn end_at(&mut self, greatest: Option<&Row>) {
        if let Some(greatest) = greatest.filter(|_| !self.values.is_empty()) {
            let end =
                self.chunk().partition_point(self.values.clone(), |it| it <= greatest.as_ref());
            self.goes_on &= end == std::mem::replace(&mut self.values.end, end);
        }
    }

    /// Returns the chunk that it leaves.
    fn go_on(&mut self, greatest: Option<&Row>) -> Option<Arc<Chunk<R>>> {
        let (left, number, _) = self.loaded.take()?;
        let chunks = &self.batch.chunks[number + 1..];
        let chunk = chunks[0].page.get();
        self.values = chunk.values_of(0);
        self.goes_on =
            chunks[0].heading.has_one_key && chunks.get(1).is_some_and(|it| it.heading.is_sequel);
        self.loaded = Some((chunk, number + 1, 0));
        self.end_at(greatest);
        Some(left)
    }
}

impl<R: Weight> TraceCursor<R> {
    pub fn new(batches: Vec<Batch<R>>) -> TraceCursor<R> {
        let seeker = |batch| Seeker { batch, first: 0, loaded: None, values: 0..0, goes_on: false };
        let (places, passed, greatest) = Default::default();
        TraceCursor { seekers: batches.into_iter().map(seeker).collect(), places, passed, greatest }
    }

    /// Goes to before the key's first piece. The same key may be sought again.
    #[inline]
    pub fn seek(&mut self, key: Hashed<'_>) {
        self.greatest = None;
        self.seekers.iter_mut().for_each(|seeker| seeker.seek(key, None));
    }

    /// As `seek`, for the values from `least` to `greatest`.
    pub fn seek_between(&mut self, key: Hashed<'_>, least: RowRef<'_>, greatest: RowRef<'_>) {
        self.greatest = Some(greatest.to_row());
        for seeker in &mut self.seekers {
            seeker.seek(key, Some(least));
            seeker.end_at(self.greatest.as_ref());
        }
    }

    /// Whether it has gone to a key with more values than this. One counts in each batch, and so does
    /// one that has gone. Seek again after this.
    pub fn has_more_than(&mut self, limit: usize) -> bool {
        let mut count = 0;
        for seeker in &mut self.seekers {
            count += seeker.values.len();
            while seeker.goes_on && count <= limit {
                seeker.go_on(self.greatest.as_ref());
                count += seeker.values.len();
            }
        }
        count > limit
    }

    #[inline]
    pub fn has_pieces(&self) -> bool {
        self.seekers.iter().any(|seeker| seeker.goes_on)
    }

    /// False if there is none, and then the last one stays unless the key has several.
    #[inline]
    pub fn next_piece(&mut self) -> bool {
        if self.has_pieces() {
            return self.next_of_several();
        }
        let has_more = self.seekers.iter().any(|seeker| !seeker.values.is_empty());
        if has_more {
            self.gather(|seeker| seeker.values.end);
        }
        has_more
    }

    #[cold]
    fn next_of_several(&mut self) -> bool {
        for seeker in self.seekers.iter_mut().filter(|it| it.goes_on && it.values.is_empty()) {
            seeker.go_on(self.greatest.as_ref());
        }
        let going = self.seekers.iter().filter(|seeker| seeker.goes_on);
        let end = going.map(|it| it.chunk().value(it.values.end - 1)).min().map(RowRef::to_row);
        self.gather(|seeker| match &end {
            Some(end) => {
                seeker.chunk().partition_point(seeker.values.clone(), |it| it <= end.as_ref())
            }
            None => seeker.values.end,
        });
        !self.places.is_empty()
    }

    #[inline]
    fn gather(&mut self, end_of: impl Fn(&Seeker<R>) -> usize) {
        self.places.clear();
        let mut holders = 0;
        for (holder, seeker) in
            self.seekers.iter_mut().enumerate().filter(|it| !it.1.values.is_empty())
        {
            let end = end_of(seeker);
            let values = std::mem::replace(&mut seeker.values.start, end)..end;
            self.places.extend(values.map(|value| Place { holder, value }));
            holders += 1;
        }
        if holders > 1 {
            self.sort();
        }
    }

    fn sort(&mut self) {
        let mut places = std::mem::take(&mut self.places);
        // This sort merges the runs that it finds.
        places.sort_by_key(|place| self.value(*place));
        self.places = places;
    }

    /// Makes one piece of all values of the key, which must fit in memory.
    #[inline]
    pub fn find_whole(&mut self, key: Hashed<'_>) {
        self.passed.clear();
        self.seek(key);
        if !self.has_pieces() {
            return self.gather(|seeker| seeker.values.end);
        }
        let mut earlier = Vec::new();
        for at in 0..self.seekers.len() {
            // An operator that is refused memory sends nothing more.
            while self.seekers[at].goes_on && freshet_repr::memory::check().is_ok() {
                let holder = self.seekers.len() + self.passed.len();
                earlier
                    .extend(self.seekers[at].values.clone().map(|value| Place { holder, value }));
                self.passed.extend(self.seekers[at].go_on(None));
            }
        }
        self.gather(|seeker| seeker.values.end);
        self.places.append(&mut earlier);
        self.sort();
    }

    /// The places of the present piece, for one value at a time.
    #[inline]
    pub fn by_value(&self) -> impl Iterator<Item = &[Place]> {
        self.places.chunk_by(|a, b| a.holder != b.holder && self.value(*a) == self.value(*b))
    }

    #[inline]
    fn chunk(&self, place: Place) -> &Chunk<R> {
        match self.seekers.get(place.holder) {
            Some(seeker) => seeker.chunk(),
            None => &self.passed[place.holder - self.seekers.len()],
        }
    }

    /// For a piece that is not a whole key.
    pub fn is_in_last_batch(&self, place: Place) -> bool {
        place.holder + 1 == self.seekers.len()
    }

    #[inline]
    pub fn value(&self, place: Place) -> RowRef<'_> {
        self.chunk(place).value(place.value)
    }

    #[inline]
    pub fn updates<'a>(&'a self, places: &[Place]) -> impl Iterator<Item = (&'a Stamp, &'a R)> {
        places.iter().flat_map(|place| self.chunk(*place).updates(place.value))
    }
}
