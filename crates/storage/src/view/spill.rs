//! Writing a view's updates to disk before their times are complete. Readers ignore versions at or after
//! `upper`, and recovery removes them.

use std::sync::Arc;

use freshet_repr::{Result, Update};

use super::put_version;
use crate::ingest::{LEAST_ENTRIES, TableFile};
use crate::layout::{self, Log};
use crate::shard::Shard;
use crate::space::Need;

/// Any thread may write it. Its writer must not advance before then.
pub struct Spill {
    pub(super) shard: Arc<Shard>,
    /// That of its writer.
    pub(super) number: u64,
    pub(super) updates: Vec<Update>,
    pub(super) bytes: usize,
}

impl Spill {
    pub fn write(mut self) -> Result<()> {
        let (file, shard) = (self.prepare()?, Arc::clone(&self.shard));
        let present = shard.writer.lock();
        if *present == self.number { self.finish(file) } else { Ok(()) }
    }

    /// Does most of the work, and needs no lock.
    pub(super) fn prepare(&mut self) -> Result<Option<TableFile>> {
        let Spill { shard, updates, bytes, .. } = self;
        shard.engine.space.check_room(Need::Growth, 2 * *bytes)?;
        if updates.len() < LEAST_ENTRIES {
            return Ok(None);
        }
        // Each worker's share is in order, and this sort merges the runs that it finds.
        updates.sort_by(|a, b| layout::view_order(a, b).then(b.time.cmp(&a.time)));
        let file = shard.engine.view_file(|put| {
            let (mut stored, mut value) = (Vec::new(), Vec::new());
            updates.iter().try_for_each(|update| {
                let key = layout::view_key(update.is_error, update.row.as_ref());
                layout::set_version_key(&mut stored, shard.id.into(), &key, update.time);
                value.clear();
                layout::push_diff(&mut value, update.diff);
                put(&stored, &value)
            })
        });
        file.map(Some)
    }

    pub(super) fn finish(self, file: Option<TableFile>) -> Result<()> {
        let Spill { shard, mut updates, .. } = self;
        let (since, mut writer) = (shard.since(), shard.note_spill());
        for Update { time, is_error, row, diff } in updates.iter().filter(|_| file.is_none()) {
            put_version(
                &mut writer,
                shard.id,
                &layout::view_key(*is_error, row.as_ref()),
                *time,
                *diff,
            );
        }
        // Nobody replays a view's first contents.
        updates.retain(|update| update.time > since);
        updates.sort_by_key(|update| update.time);
        for updates in updates.chunk_by(|a, b| a.time == b.time) {
            writer.put_log(&shard, Log::ByTime, updates[0].time, updates);
            shard.state.write().logged.add_updates(updates);
        }
        writer.write()?;
        file.map_or(Ok(()), |file| shard.engine.ingest(&[file]))
    }
}
