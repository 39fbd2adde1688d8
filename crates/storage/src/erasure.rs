//! Removing old values from the files for certain, where compaction would get to them some day.

use std::sync::Arc;

use freshet_repr::{Result, Time};

use crate::engine::Family;
use crate::hold::Readers;
use crate::{Shard, Storage, layout};

impl Storage {
    /// Afterwards no file has an earlier value of a catalog entry, or of a row that `table` had
    /// before `now`. The table has never been truncated, and nothing holds its history.
    pub fn erase_superseded(&self, table: &Arc<Shard>, now: Time) -> Result<()> {
        while table.compact(Readers { snapshots: &[], allowance: 0, published: now, now })? {}
        self.flush()?;
        self.0.rewrite_files(Family::Records, &[layout::CATALOG])?;
        self.0.rewrite_files(Family::Rows, &layout::row_prefix(table.id.into(), &[]))?;
        self.0.rewrite_files(Family::Log, &layout::log_prefix(table.id))
    }
}
