//! Pages: the pieces of a dataflow's state, each of which is in memory, in a file, or both.
//!
//! One [`cache`] for the process writes out those that have not been used lately. Whoever refers to a
//! page on disk has its checksum, so a stale or damaged file never passes for the right one.

mod cache;
mod file;
mod filter;

use std::io;
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering};
use std::sync::{Arc, Weak};

use bytemuck::Pod;
use parking_lot::{Mutex, MutexGuard};

use self::cache::{Cached, Eviction};
pub use self::cache::{allowance, is_disk_full, set_state_memory};
pub use self::file::{Address, Damage, Extent, StateFile, leave_free_on_disk, sweep};
use self::filter::Filter;
use crate::protocol::Footprint;

/// A page that is read costs about as much as a read from an SSD takes anyway.
const PAGE_BYTES: std::ops::RangeInclusive<usize> = 64..=64 << 10;
/// The budget holds at least so many pages, since each merge and cursor pins some.
const LEAST_PAGES: usize = 512;

pub trait Content: Send + Sync + Sized + 'static {
    /// The memory that it takes.
    fn size(&self) -> usize;

    fn encode(&self, bytes: &mut Vec<u8>);

    fn decode(bytes: &mut &[u8]) -> Option<Self>;

    /// What it is searched by. A filter of these stays in memory for longer.
    fn hashes(&self) -> &[u32] {
        &[]
    }
}

pub fn put_array<T: Pod>(bytes: &mut Vec<u8>, items: &[T]) {
    bytes.extend(size_of_val(items).to_le_bytes());
    bytes.extend_from_slice(bytemuck::cast_slice(items));
}

pub fn take_array<T: Pod>(bytes: &mut &[u8]) -> Option<Vec<T>> {
    let length = usize::from_le_bytes(bytes.split_off(..size_of::<usize>())?.try_into().ok()?);
    Some(bytemuck::pod_collect_to_vec(bytes.split_off(..length)?))
}

/// The pages of one operator on one worker.
pub struct Shelf {
    file: Arc<StateFile>,
    /// The size at which a page is full.
    pub page_bytes: usize,
    bytes: AtomicIsize,
    memory_bytes: AtomicIsize,
    disk_bytes: AtomicIsize,
}

impl Shelf {
    pub fn new(file: &Arc<StateFile>) -> Arc<Shelf> {
        let page_bytes =
            (cache::budget() / LEAST_PAGES).clamp(*PAGE_BYTES.start(), *PAGE_BYTES.end());
        Shelf::with_page_bytes(file, page_bytes)
    }

    pub fn with_page_bytes(file: &Arc<StateFile>, page_bytes: usize) -> Arc<Shelf> {
        let (bytes, memory_bytes, disk_bytes) = Default::default();
        Arc::new(Shelf { file: Arc::clone(file), page_bytes, bytes, memory_bytes, disk_bytes })
    }

    pub fn footprint(&self) -> Footprint {
        let [bytes, memory_bytes, disk_bytes] = [&self.bytes, &self.memory_bytes, &self.disk_bytes]
            .map(|count| count.load(Ordering::Relaxed).max(0) as u64);
        Footprint { rows: 0, bytes, memory_bytes, disk_bytes }
    }
}

fn add(count: &AtomicIsize, bytes: isize) {
    count.fetch_add(bytes, Ordering::Relaxed);
}

/// A clone keeps the content as it is now.
pub struct Page<T: Content>(Arc<Slot<T>>);

struct Slot<T: Content> {
    shelf: Arc<Shelf>,
    is_used: AtomicBool,
    state: Mutex<State<T>>,
}

struct State<T> {
    size: usize,
    content: Option<Arc<T>>,
    extent: Option<Arc<Extent>>,
    filter: Option<Filter>,
    /// Whether the cache counts the content. A few small pages of each operator are not worth that.
    is_listed: bool,
}

impl<T: Content> Clone for Page<T> {
    fn clone(&self) -> Page<T> {
        Page(Arc::clone(&self.0))
    }
}

impl<T: Content> Page<T> {
    pub fn new(content: T, shelf: &Arc<Shelf>) -> Page<T> {
        let size = content.size();
        add(&shelf.memory_bytes, size as isize);
        let page = Page::of(shelf, size, Some(Arc::new(content)), None);
        if size >= shelf.page_bytes / 16 {
            page.list(page.0.state.lock());
        }
        page
    }

    /// One that was saved, with the size that it had in memory.
    pub fn stored(extent: Arc<Extent>, size: usize, shelf: &Arc<Shelf>) -> Page<T> {
        add(&shelf.disk_bytes, extent.length());
        Page::of(shelf, size, None, Some(extent))
    }

    fn of(
        shelf: &Arc<Shelf>,
        size: usize,
        content: Option<Arc<T>>,
        extent: Option<Arc<Extent>>,
    ) -> Page<T> {
        add(&shelf.bytes, size as isize);
        let state = Mutex::new(State { size, content, extent, filter: None, is_listed: false });
        Page(Arc::new(Slot { shelf: Arc::clone(shelf), is_used: AtomicBool::new(false), state }))
    }

    pub fn shelf(&self) -> &Arc<Shelf> {
        &self.0.shelf
    }

    fn list(&self, mut state: MutexGuard<'_, State<T>>) {
        state.is_listed = true;
        cache::count(state.size as isize);
        drop(state);
        cache::admit(Arc::downgrade(&self.0) as Weak<dyn Cached>);
    }

    /// The content stays in memory while this is held. Unwinds with [`Damage`] if it cannot be read.
    #[inline]
    pub fn get(&self) -> Arc<T> {
        self.read(self.0.state.lock())
    }

    /// As `get`, unless the page is known to lack the hash.
    #[inline]
    pub fn get_if_it_may_have(&self, hash: u32) -> Option<Arc<T>> {
        let state = self.0.state.lock();
        let lacks =
            state.content.is_none() && state.filter.as_ref().is_some_and(|it| !it.has(hash));
        (!lacks).then(|| self.read(state))
    }

    #[inline]
    fn read(&self, mut state: MutexGuard<'_, State<T>>) -> Arc<T> {
        if let Some(content) = &state.content {
            self.0.is_used.store(true, Ordering::Relaxed);
            return Arc::clone(content);
        }
        let content = Arc::clone(self.0.load(&mut state));
        self.list(state);
        content
    }

    pub fn modify<O>(&mut self, change: impl FnOnce(&mut T) -> O) -> O
    where
        T: Clone,
    {
        if Arc::strong_count(&self.0) > 1 {
            *self = Page::new(T::clone(&self.get()), self.shelf());
        }
        let (slot, mut state) = (&self.0, self.0.state.lock());
        slot.is_used.store(true, Ordering::Relaxed);
        let content = Arc::make_mut(slot.load(&mut state));
        let (outcome, size) = (change(content), content.size());
        if let Some(extent) = state.extent.take() {
            add(&slot.shelf.disk_bytes, -extent.length());
        }
        if size != state.size {
            slot.resize(&mut state, size);
        }
        if !state.is_listed && size >= slot.shelf.page_bytes / 16 {
            self.list(state);
        }
        outcome
    }

    /// Its place on disk and its size in memory. It is written if it has no such place.
    pub fn save(&self) -> io::Result<(Arc<Extent>, usize)> {
        let state = self.0.state.lock();
        let (content, size) = (state.content.clone(), state.size);
        if let Some(extent) = &state.extent {
            return Ok((Arc::clone(extent), size));
        }
        // Its worker must not wait for this thread. Nobody changes a page that has a clone.
        drop(state);
        let written = self.0.write(&*content.ok_or(io::ErrorKind::NotFound)?)?;
        let mut state = self.0.state.lock();
        let extent = state.extent.get_or_insert_with(|| {
            add(&self.0.shelf.disk_bytes, written.length());
            written
        });
        Ok((Arc::clone(extent), size))
    }
}

impl<T: Content> Slot<T> {
    fn load<'a>(&self, state: &'a mut State<T>) -> &'a mut Arc<T> {
        if state.content.is_none() {
            let bytes = state.extent.as_ref().and_then(|extent| extent.read().ok());
            let content = bytes.and_then(|bytes| T::decode(&mut &bytes[..]));
            let content = content.unwrap_or_else(|| self.shelf.file.give_up());
            add(&self.shelf.memory_bytes, state.size as isize);
            self.resize(state, content.size());
            state.content = Some(Arc::new(content));
        }
        state.content.as_mut().expect("it is loaded")
    }

    /// For one that is in memory.
    fn resize(&self, state: &mut State<T>, size: usize) {
        let growth = size as isize - std::mem::replace(&mut state.size, size) as isize;
        add(&self.shelf.bytes, growth);
        add(&self.shelf.memory_bytes, growth);
        cache::count(if state.is_listed { growth } else { 0 });
    }

    fn write(&self, content: &T) -> io::Result<Arc<Extent>> {
        let mut bytes = Vec::with_capacity(content.size() + 256);
        content.encode(&mut bytes);
        self.shelf.file.write(&bytes)
    }

    fn unload(&self, state: &mut State<T>) {
        if state.content.take().is_some() {
            add(&self.shelf.memory_bytes, -(state.size as isize));
        }
        if std::mem::take(&mut state.is_listed) {
            cache::count(-(state.size as isize));
        }
    }
}

impl<T: Content> Cached for Slot<T> {
    fn evict(&self, may_write: bool) -> Eviction {
        let Some(mut state) = self.state.try_lock() else { return Eviction::Kept };
        let State { content: Some(content), extent, filter, .. } = &mut *state else {
            return Eviction::Done { has_new_filter: false };
        };
        // The pages of a worker that has died are never read again, nor freed.
        if !self.shelf.file.is_closed() {
            if self.is_used.swap(false, Ordering::Relaxed) || Arc::strong_count(content) > 1 {
                return Eviction::Kept;
            } else if extent.is_none() {
                match may_write.then(|| self.write(content)) {
                    Some(Ok(written)) => {
                        add(&self.shelf.disk_bytes, extent.insert(written).length())
                    }
                    Some(Err(_)) if self.shelf.file.is_closed() => {}
                    Some(Err(error)) => return Eviction::Failed(error),
                    None => return Eviction::Kept,
                }
            }
        }
        let has_new_filter = filter.is_none() && !content.hashes().is_empty();
        if has_new_filter {
            *filter = Some(Filter::of(content.hashes()));
        }
        self.unload(&mut state);
        Eviction::Done { has_new_filter }
    }

    fn drop_filter(&self) {
        self.state.lock().filter = None;
    }
}

impl<T: Content> Drop for Slot<T> {
    fn drop(&mut self) {
        let mut state = self.state.lock();
        self.unload(&mut state);
        add(&self.shelf.bytes, -(state.size as isize));
        state.extent.as_ref().inspect(|extent| add(&self.shelf.disk_bytes, -extent.length()));
    }
}

#[cfg(test)]
pub mod testing {
    use super::*;
    use crate::protocol::{DataflowId, StateName};

    /// Every page that is not in use goes to its folder.
    pub fn shelf(page_bytes: usize) -> (tempfile::TempDir, Arc<Shelf>) {
        set_state_memory(Some(0));
        let folder = tempfile::tempdir().unwrap();
        let file = StateFile::new(folder.path(), StateName(1), 0, DataflowId(1));
        (folder, Shelf::with_page_bytes(&file, page_bytes))
    }
}
