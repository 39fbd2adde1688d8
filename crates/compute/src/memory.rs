//! What a process with workers says of its memory.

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
