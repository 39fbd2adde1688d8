//! Scanning from greater keys to lesser ones. The versions of a key then come oldest first.

use std::ops::Bound;

use freshet_repr::{Diff, Result, Row, RowRef, Update};

use super::{Chunk, Scan, Versions, stored_row};
use crate::layout;

impl Scan {
    /// Reads the keys below `ceiling`, or all if that is empty. Returns the next ceiling.
    pub(super) fn read_backward(
        &self,
        (floor, ceiling): (&[u8], Vec<u8>),
        chunk: &mut Chunk,
        hidden: impl Fn(&[u8]) -> bool,
        mut filter: impl FnMut(RowRef<'_>, Diff) -> Option<Row>,
    ) -> Result<Option<Vec<u8>>> {
        let (shard, time) = (&*self.shard, self.at.time);
        let ceiling = Some(&ceiling[..]).filter(|it| !it.is_empty());
        // Saving a view moves updates from memory to disk; the lock keeps them on one side.
        let state = shard.state.read();
        shard.check_built(&state)?;
        let mut versions =
            Versions::between(shard, &state, (floor, ceiling), &self.at, self.blocks);
        let state = shard.is_view().then_some(state);
        versions.iterator.seek_to_last();
        let keys = (Bound::Included(floor), ceiling.map_or(Bound::Unbounded, Bound::Excluded));
        let unsaved = state.iter().flat_map(|state| state.unsaved.range::<[u8], _>(keys).rev());
        let (mut unsaved, mut key) = (unsaved.peekable(), Vec::new());
        loop {
            let stored = versions.current()?.map(|(key, ..)| key);
            let next = stored.into_iter().chain(unsaved.peek().map(|(key, _)| &key[..])).max();
            let Some(next) = next else { return Ok(None) };
            if !chunk.admits_key() {
                return Ok(Some(key));
            }
            next.clone_into(&mut key);
            let recent = unsaved.next_if(|(found, _)| **found == key);
            let recent = recent.into_iter().flat_map(|(_, history)| history);
            let mut count = recent.filter(|(at, _)| *at <= time).map(|(_, diff)| diff).sum();
            let mut newest = None;
            while let Some((_, stamp, mut value)) = versions.current()?.filter(|it| it.0 == key) {
                match (versions.is_visible(stamp), shard.is_view()) {
                    (false, _) => {}
                    (true, true) => count += layout::take_diff(&mut value)?,
                    (true, false) => newest = stored_row(value).map(RowRef::to_row),
                }
                versions.iterator.prev();
            }
            let (row, diff) = match &newest {
                Some(row) => (row.as_ref(), 1),
                None if count != 0 => (layout::split_view_key(&key)?.1, count),
                None => continue,
            };
            if let Some(row) = filter(row, diff).filter(|_| !hidden(&key)) {
                chunk.push(Update { time, is_error: false, row, diff });
            }
        }
    }
}
