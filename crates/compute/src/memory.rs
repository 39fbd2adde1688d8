//! What a process with workers says of its memory.

use std::path::Path;

use freshet_repr::memory;
use serde::{Deserialize, Serialize};

/// In bytes. A figure is `None` where the system does not tell.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Memory {
    pub resident: Option<u64>,
    /// The machine's, or its control group's.
    pub available: Option<u64>,
    /// The size of the volume that its state goes to.
    pub disk: Option<u64>,
}

impl Memory {
    pub fn of_this_process(folder: &Path) -> Memory {
        // The folder is made with its first file.
        let volume =
            folder.ancestors().chain([Path::new(".")]).find_map(|it| rustix::fs::statvfs(it).ok());
        let disk = volume.map(|volume| volume.f_blocks * volume.f_frsize);
        Memory { resident: memory::resident(), available: memory::available(), disk }
    }
}
