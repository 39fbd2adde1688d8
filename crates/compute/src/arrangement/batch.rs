//! A batch: sorted updates that never change, in chunks that are pages.

use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;

use freshet_repr::Diff;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use timely::progress::Antichain;

use super::{Chunk, Weight};
use crate::pages::{Page, Shelf};
use crate::protocol::Footprint;
use crate::saving::{Captured, SectionReader, SectionWriter};
use crate::stamp::{Moment, Stamp};

/// It is never empty.
pub type Batch<R = Diff> = Arc<Chunks<R>>;

/// What is known of a chunk without reading it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Heading {
    pub first_hash: u32,
    pub last_hash: u32,
    pub updates: usize,
    pub bytes: usize,
    pub earliest: Moment,
    pub latest: Moment,
    /// Whether it starts with the key that the one before ends with.
    pub is_sequel: bool,
    pub has_one_key: bool,
}

#[derive(Clone)]
pub struct Paged<R: Weight> {
    pub heading: Heading,
    pub page: Page<Chunk<R>>,
}

#[derive(Clone)]
pub struct Chunks<R: Weight> {
    pub(super) chunks: SmallVec<[Paged<R>; 1]>,
    pub updates: usize,
    pub bytes: usize,
    pub times: RangeInclusive<Moment>,
    /// Its least stamps. They are not saved, since only sorting needs them.
    pub(super) least: Antichain<Stamp>,
}

impl<R: Weight> Chunks<R> {
    pub(super) fn of(chunks: SmallVec<[Paged<R>; 1]>, least: Antichain<Stamp>) -> Option<Batch<R>> {
        let headings = || chunks.iter().map(|chunk| chunk.heading);
        let times =
            headings().map(|it| it.earliest).min()?..=headings().map(|it| it.latest).max()?;
        let updates = headings().map(|it| it.updates).sum();
        let bytes = headings().map(|it| it.bytes).sum();
        Some(Arc::new(Chunks { chunks, updates, bytes, times, least }))
    }

    /// Its shelf knows where those bytes are.
    pub fn footprint(&self) -> Footprint {
        Footprint { rows: self.updates as u64, bytes: self.bytes as u64, ..Footprint::default() }
    }

    pub fn shelf(&self) -> &Arc<Shelf> {
        self.chunks[0].page.shelf()
    }
}

impl<R: Weight> Captured for Vec<Batch<R>> {
    fn write(&self, section: &mut SectionWriter) -> io::Result<()> {
        section.put(&Vec::from_iter(self.iter().map(|batch| batch.chunks.len())))?;
        self.iter().flat_map(|batch| &batch.chunks).try_for_each(|Paged { heading, page }| {
            section.put(heading).and_then(|()| section.put_page(page))
        })
    }
}

pub fn take_up<R: Weight>(mut section: SectionReader, shelf: &Arc<Shelf>) -> Vec<Batch<R>> {
    let lengths: Vec<usize> = section.take();
    let mut chunk = || Paged { heading: section.take(), page: section.take_page(shelf) };
    let batch = |length| Chunks::of((0..length).map(|_| chunk()).collect(), Antichain::new());
    lengths.into_iter().filter_map(batch).collect()
}
