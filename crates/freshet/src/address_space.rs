//! Living within `ulimit -v`, which counts what is reserved as well as what is used.

use freshet_repr::{memory, stack};
use rustix::process::{Resource, getrlimit};

fn limit() -> Option<usize> {
    getrlimit(Resource::As).current.map(|bytes| bytes as usize)
}

/// Call it before any work starts.
pub fn adapt() {
    let Some(limit) = limit() else { return };
    stack::fit_address_space(limit);
    memory::set_address_space(limit as u64);
    reserve_in_small_steps();
    #[cfg(target_env = "gnu")]
    share_arenas();
}

/// mimalloc reserves a gigabyte at a time, which large blocks and stacks then cannot have.
#[expect(unsafe_code, reason = "mimalloc has only a C interface for this")]
fn reserve_in_small_steps() {
    /// `mi_option_arena_reserve`, which the crate does not name. It is in kilobytes.
    const ARENA_RESERVE: libmimalloc_sys::mi_option_t = 23;
    // SAFETY: no other thread runs yet.
    unsafe { libmimalloc_sys::mi_option_set(ARENA_RESERVE, 64 << 10) };
}

/// The C library reserves 64 MB for each thread that allocates, up to eight times for each core.
#[cfg(target_env = "gnu")]
#[expect(unsafe_code, reason = "the C library has only a C interface for this")]
fn share_arenas() {
    // SAFETY: any thread may call it at any time.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, 2) };
}

/// Their stacks get half. A failed allocation would end the process, so the heap must keep its
/// third, and the rest is for the program and its other threads.
pub fn room_for_sessions() -> usize {
    limit().map_or(usize::MAX, |limit| (limit / 2 / stack::size()).max(1))
}
