//! Work without which the server must not go on.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// A panic in `work` stops the process, so that its supervisor starts a whole one.
pub fn vital<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
    || {
        // The panic has been logged, with the name of its thread.
        catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| std::process::abort())
    }
}
