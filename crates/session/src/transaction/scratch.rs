//! `temp_file_limit`.

use std::fs::File;
use std::sync::Arc;

use freshet_repr::sorter::ScratchSpace;
use freshet_repr::{Result, bail};

pub struct LimitedSpace {
    pub space: Arc<dyn ScratchSpace>,
    pub bytes: Option<u64>,
}

impl ScratchSpace for LimitedSpace {
    fn new_file(&self) -> std::io::Result<File> {
        self.space.new_file()
    }

    fn check_scratch_room(&self, held: u64) -> Result<()> {
        if let Some(limit) = self.bytes.filter(|limit| held >= *limit) {
            bail!(
                CONFIGURATION_LIMIT_EXCEEDED,
                "temporary file size exceeds temp_file_limit ({}kB)",
                limit / 1024
            );
        }
        self.space.check_scratch_room(held)
    }
}
