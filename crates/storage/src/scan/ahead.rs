//! Filling the cache of answers with the neighbours of a row, which cost a fraction of a look-up each.

use freshet_repr::{Result, Row};

use super::{ReadAt, Versions};
use crate::engine::{Blocks, Family};
use crate::layout;
use crate::shard::Shard;

const ROWS: usize = 256;
/// It gives up after so many deleted versions in a row.
const MAX_SKIPPED: u64 = 64;

impl Shard {
    /// Adds the rows after `key` to `found`, up to the first that the cache has.
    pub(super) fn read_ahead(
        &self,
        at: &ReadAt,
        key: &[u8],
        found: &mut Vec<(Vec<u8>, Option<Row>)>,
    ) -> Result<()> {
        let (state, mut options) = (self.state.read(), rocksdb::ReadOptions::default());
        options.set_max_skippable_internal_keys(MAX_SKIPPED);
        let heap = self.heap_at(&state, at);
        let bounds = (Vec::new(), layout::prefix_end(&layout::row_prefix(heap, &[])));
        let mut versions = Versions::open(self, &state, at, bounds, |(_, end)| {
            self.engine.iterator_with(options, Family::Rows, end.clone(), Blocks::Cached)
        });
        drop(state);
        versions.iterator.seek(&layout::version_key(heap, key, 0));
        while let Some((next, ..)) = versions.current()?.filter(|_| found.len() < ROWS) {
            if self.has_answer(next) {
                break;
            }
            let next = next.to_vec();
            let row = versions.table_row(&next, |stored| stored.to_row())?;
            versions.pass(&next)?;
            found.push((next, row));
        }
        Ok(())
    }
}
