//! Making a batch of sorted, consolidated updates.

use std::sync::Arc;

use freshet_repr::{Diff, RowRef};
use smallvec::SmallVec;
use timely::progress::Antichain;

use super::batch::{Chunks, Heading, Paged};
use super::chunk::ChunkBuilder;
use super::{Batch, Chunk, Hashed, Weight};
use crate::pages::{Content, Page, Shelf};
use crate::stamp::Stamp;

pub struct Builder<R: Weight = Diff> {
    shelf: Arc<Shelf>,
    open: ChunkBuilder<R>,
    chunks: SmallVec<[Paged<R>; 1]>,
    /// The content of the last of those.
    last: Option<Arc<Chunk<R>>>,
    least: Antichain<Stamp>,
}

impl<R: Weight> Builder<R> {
    pub fn new(shelf: &Arc<Shelf>) -> Builder<R> {
        let (open, chunks, last, least) = Default::default();
        Builder { shelf: Arc::clone(shelf), open, chunks, last, least }
    }

    #[inline]
    pub fn add(&mut self, key: Hashed<'_>, value: RowRef<'_>, stamp: &Stamp, diff: R) {
        let mut ends_with = self.open.ends_with(key, value);
        if !ends_with.1 && self.open.size() >= self.shelf.page_bytes {
            self.cut();
            ends_with = (false, false);
        }
        self.open.add(ends_with, (key, value), stamp, diff);
    }

    #[inline(never)]
    fn cut(&mut self) {
        let updates = self.open.updates;
        if updates > 0 {
            let page = Page::new(self.open.take(), &self.shelf);
            self.append(page.get(), page, updates);
        }
    }

    /// Shares a whole chunk, all of which comes after what it has.
    pub(super) fn add_chunk(&mut self, content: Arc<Chunk<R>>, paged: &Paged<R>) {
        self.cut();
        self.append(content, paged.page.clone(), paged.heading.updates);
    }

    fn append(&mut self, content: Arc<Chunk<R>>, page: Page<Chunk<R>>, updates: usize) {
        let times = || content.stamps().iter().map(|stamp| stamp.time);
        let heading = Heading {
            first_hash: content.key(0).hash,
            last_hash: content.last().0.hash,
            updates,
            bytes: content.size(),
            earliest: times().min().unwrap_or_default(),
            latest: times().max().unwrap_or_default(),
            is_sequel: self.last.as_ref().is_some_and(|last| last.last().0 == content.key(0)),
            has_one_key: content.key_count() == 1,
        };
        content.stamps().iter().for_each(|stamp| _ = self.least.insert_ref(stamp));
        self.chunks.push(Paged { heading, page });
        self.last = Some(content);
    }

    pub fn done(mut self) -> Option<Batch<R>> {
        self.cut();
        Chunks::of(self.chunks, self.least)
    }
}
