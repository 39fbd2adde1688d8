//! The size of threads' stacks, and how deep statements may be for it.
//!
//! Statements and plans are walked recursively, so their depth is bounded to fit a large stack. Only
//! the pages that are touched take memory, but all of it takes address space. Where that is limited,
//! stacks are smaller, and the bounds shrink with them.

use std::sync::atomic::{AtomicUsize, Ordering};

/// The bounds on depth are stated for this size.
pub const FULL_SIZE: usize = 256 << 20;
const LEAST_SIZE: usize = 6 << 20;
/// For each level of a stored plan's JSON. A debug build takes about half of it.
const STORED_LEVEL_BYTES: usize = 4 << 10;

static SIZE: AtomicUsize = AtomicUsize::new(FULL_SIZE);
static SIZE_FOR_STORED: AtomicUsize = AtomicUsize::new(0);

/// For a thread that works on statements or plans.
pub fn size() -> usize {
    SIZE.load(Ordering::Relaxed).max(SIZE_FOR_STORED.load(Ordering::Relaxed))
}

/// A thread with a stack of that size.
pub fn thread(name: &str) -> std::thread::Builder {
    std::thread::Builder::new().name(name.to_owned()).stack_size(size())
}

/// Lets about a thousand stacks fit into these bytes. Call it before any such thread starts.
pub fn fit_address_space(bytes: usize) {
    SIZE.store((bytes / 1024).clamp(LEAST_SIZE, FULL_SIZE), Ordering::Relaxed);
}

/// For a plan that was stored while stacks were larger. Call it before the threads start that run it.
pub fn make_room_for_stored(levels: usize) {
    let bytes = levels.saturating_mul(STORED_LEVEL_BYTES).min(FULL_SIZE);
    SIZE_FOR_STORED.fetch_max(bytes, Ordering::Relaxed);
}

/// What is left of a bound that holds for a stack of the full size.
#[inline]
pub fn scaled(bound: usize) -> usize {
    bound * (SIZE.load(Ordering::Relaxed) >> 20) / (FULL_SIZE >> 20)
}

/// For a walk that starts another, whose own bound counts on a good part of the stack.
pub fn is_half_used() -> bool {
    stacker::remaining_stack().is_some_and(|left| left < SIZE.load(Ordering::Relaxed) / 2)
}

/// Walks one level into a value. Stored values cannot be refused, so this adds stack as needed.
#[inline]
pub fn descend<T>(walk: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(256 << 10, 4 << 20, walk)
}
