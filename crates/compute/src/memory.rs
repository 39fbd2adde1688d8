//! What a process with workers says of its memory.

use std::sync::OnceLock;

use freshet_repr::memory;
use serde::{Deserialize, Serialize};

/// In bytes. A figure is `None` where the system does not tell.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Memory {
    pub resident: Option<u64>,
    /// The machine's, or its control group's.
    pub available: Option<u64>,
}

impl Memory {
    pub fn of_this_process() -> Memory {
        Memory { resident: memory::resident(), available: memory::available() }
    }
}

static RECLAIM: OnceLock<fn()> = OnceLock::new();

/// Installs what idle threads call to give back the memory that the allocator keeps for them.
pub fn set_reclaim(reclaim: fn()) {
    RECLAIM.get_or_init(|| reclaim);
}

pub fn reclaim() {
    RECLAIM.get().inspect(|reclaim| reclaim());
}
