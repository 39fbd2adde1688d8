//! Moving the rows of format 1 whose key has an enum to their present keys.
//!
//! Each version keeps its stamp and its value, so history and stages stay whole. The log has no keys.

use freshet_repr::{Result, ShardId, key};

use crate::engine::Family;
use crate::{Recovered, layout};

const BATCH_BYTES: usize = 4 << 20;

impl Recovered {
    /// Call it before the table is opened. A row moves in one write and only once, so after a crash
    /// it goes on where it was. The next durable write covers it.
    pub fn upgrade_enum_keys(&self, table: ShardId) -> Result<()> {
        let engine = &self.storage.0;
        for heap in self.shards.get(&table).map(|it| it.heaps(table)).unwrap_or_default() {
            let (prefix, mut writer, mut bytes) =
                (layout::row_prefix(heap, &[]), engine.writer(), 0);
            engine.walk(Family::Rows, &prefix, layout::prefix_end(&prefix), |stored, value| {
                let (old, stamp) = layout::split_version_key(stored)?;
                if let Some(new) = key::upgraded(old) {
                    writer.delete(Family::Rows, stored);
                    writer.put(Family::Rows, &layout::version_key(heap, &new, stamp), value);
                    bytes += 2 * stored.len() + value.len();
                }
                if bytes > BATCH_BYTES {
                    bytes = 0;
                    std::mem::replace(&mut writer, engine.writer()).write()?;
                }
                Ok(true)
            })?;
            writer.write()?;
        }
        Ok(())
    }
}
