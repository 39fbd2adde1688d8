//! mimalloc, with a count of what it hands out.
#![expect(unsafe_code, reason = "an allocator has only unsafe interfaces")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::time::Duration;

use freshet_repr::memory;
use mimalloc::MiMalloc;

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Above the size from which glibc maps each block by itself.
const LEAST_HUGE_BYTES: usize = 4 << 20;

/// Whether a block is a noticeable part of all memory. mimalloc copies a block to grow it and keeps
/// the old one for a while, so such a block would be resident several times. glibc remaps it, and
/// returns it when it is freed. The answer for a size never changes.
#[inline(always)]
fn is_huge(size: usize) -> bool {
    size >= LEAST_HUGE_BYTES && memory::available().is_some_and(|all| size as u64 >= all / 64)
}

// SAFETY: a block's size says which allocator has it, and counting neither allocates nor unwinds.
unsafe impl GlobalAlloc for Counting {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let block = match is_huge(layout.size()) {
            true => unsafe { System.alloc(layout) },
            // Every block has that alignment, and asking for it takes a slower path.
            false if layout.align() <= 8 => unsafe {
                libmimalloc_sys::mi_malloc(layout.size()).cast()
            },
            false => unsafe { MiMalloc.alloc(layout) },
        };
        counted(block, layout.size() as isize)
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let block = match is_huge(layout.size()) {
            true => unsafe { System.alloc_zeroed(layout) },
            false => unsafe { MiMalloc.alloc_zeroed(layout) },
        };
        counted(block, layout.size() as isize)
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        let resized = match (is_huge(layout.size()), is_huge(size)) {
            (false, false) => unsafe { MiMalloc.realloc(block, layout, size) },
            (true, true) => unsafe { System.realloc(block, layout, size) },
            _ => return unsafe { self.relocate(block, layout, size) },
        };
        counted(resized, size as isize - layout.size() as isize)
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        memory::count(-(layout.size() as isize));
        match is_huge(layout.size()) {
            true => unsafe { System.dealloc(block, layout) },
            false => unsafe { MiMalloc.dealloc(block, layout) },
        }
    }
}

impl Counting {
    /// As `realloc`, and on its conditions, from one allocator to the other.
    #[cold]
    unsafe fn relocate(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        unsafe {
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, size.min(layout.size()));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}

#[inline(always)]
fn counted(block: *mut u8, bytes: isize) -> *mut u8 {
    if !block.is_null() {
        memory::count(bytes);
    }
    block
}

fn reclaim(is_urgent: bool) {
    // A thread that has never allocated is passed over.
    drop(std::hint::black_box(Box::new(0)));
    // SAFETY: any thread may call it at any time.
    unsafe { libmimalloc_sys::mi_collect(is_urgent) };
    #[cfg(target_env = "gnu")]
    if is_urgent {
        // SAFETY: as above.
        unsafe { libc::malloc_trim(0) };
    }
}

/// RocksDB allocates with glibc, which left to itself learns to keep tens of megabytes of freed
/// memory in each of its arenas.
fn limit_what_glibc_keeps() {
    #[cfg(target_env = "gnu")]
    for (option, bytes) in [(libc::M_MMAP_THRESHOLD, 2 << 20), (libc::M_TRIM_THRESHOLD, 1 << 20)] {
        // SAFETY: it only sets a threshold.
        unsafe { libc::mallopt(option, bytes) };
    }
}

/// mimalloc returns freed memory only as a side effect of further work, which may never come.
pub fn start_reclaiming() {
    limit_what_glibc_keeps();
    memory::set_reclaim(reclaim);
    std::thread::spawn(freshet_repr::vital(|| {
        loop {
            std::thread::sleep(Duration::from_millis(500));
            reclaim(false);
        }
    }));
}
