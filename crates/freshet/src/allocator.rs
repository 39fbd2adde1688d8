//! mimalloc, with a count of what it hands out.
#![expect(unsafe_code, reason = "an allocator has only unsafe interfaces")]

use std::alloc::{GlobalAlloc, Layout};
use std::time::Duration;

use freshet_repr::memory;
use mimalloc::MiMalloc;

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: each call goes to mimalloc unchanged, and counting neither allocates nor unwinds.
unsafe impl GlobalAlloc for Counting {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        counted(unsafe { MiMalloc.alloc(layout) }, layout.size() as isize)
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        counted(unsafe { MiMalloc.alloc_zeroed(layout) }, layout.size() as isize)
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        let growth = size as isize - layout.size() as isize;
        counted(unsafe { MiMalloc.realloc(block, layout, size) }, growth)
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        memory::count(-(layout.size() as isize));
        unsafe { MiMalloc.dealloc(block, layout) }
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
