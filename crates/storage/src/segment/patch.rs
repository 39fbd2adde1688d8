//! What has happened to the keys of one block since its segment was written.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use freshet_repr::vector::{Batch, BatchBuilder, Request};
use freshet_repr::{Arena, Diff, Row, Time, Update};
use smallvec::SmallVec;

use crate::shard::Shard;

/// About what an entry takes besides its rows.
const ENTRY_BYTES: usize = 200;

#[derive(Clone, Default)]
pub struct Patch {
    by_key: BTreeMap<Vec<u8>, History>,
    pub bytes: usize,
    /// A view's rows have no key to be replaced by, so its block is read by row from its first change on.
    pub spoilt_at: Option<Time>,
}

#[derive(Clone)]
struct History {
    /// The values of the key's columns.
    key: Row,
    is_in_block: bool,
    /// Of the block's row with that key, or else of the first after it. A scan finds that out.
    place: OnceLock<Result<u32, u32>>,
    /// Oldest first. Before them, the block decides.
    versions: SmallVec<[(Time, Option<Row>); 1]>,
}

fn size(version: &(Time, Option<Row>)) -> usize {
    size_of_val(version) + version.1.as_ref().map_or(0, |row| row.bytes().len())
}

impl History {
    fn at(&self, time: Time) -> Option<Option<&Row>> {
        let count = self.versions.partition_point(|(from, _)| *from <= time);
        self.versions[..count].last().map(|(_, row)| row.as_ref())
    }

    fn place_in(&self, block: &Batch, key: &[usize]) -> Result<u32, u32> {
        let (arena, (mut low, mut high)) = (Arena::new(), (0, block.len));
        while low < high {
            let middle = low.midpoint(high);
            let stored = key.iter().map(|column| block.columns[*column].datum(middle, &arena));
            match stored.cmp(self.key.iter()) {
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Equal => return Ok(middle as u32),
                std::cmp::Ordering::Greater => high = middle,
            }
        }
        Err(low as u32)
    }
}

impl Patch {
    /// The number of keys.
    pub fn count(&self) -> usize {
        self.by_key.len()
    }

    /// Of the updates of one time, the last counts.
    pub fn apply(&mut self, shard: &Shard, key: Vec<u8>, Update { time, row, diff, .. }: Update) {
        if shard.is_view() {
            self.spoilt_at.get_or_insert(time);
            return;
        }
        let History { versions, .. } = self.by_key.entry(key).or_insert_with(|| {
            let key = Row::pack(shard.key_columns().iter().filter_map(|at| row.iter().nth(*at)));
            self.bytes += ENTRY_BYTES + 2 * key.bytes().len();
            History {
                key,
                is_in_block: diff < 0,
                place: OnceLock::new(),
                versions: SmallVec::new(),
            }
        });
        if versions.last().is_some_and(|(last, _)| *last == time) {
            self.bytes -= versions.pop().as_ref().map_or(0, size);
        }
        let unread = versions.partition_point(|(from, _)| *from <= shard.since()).saturating_sub(1);
        self.bytes -= versions.drain(..unread).map(|it| size(&it)).sum::<usize>();
        let version = (time, (diff > 0).then_some(row));
        self.bytes += size(&version);
        versions.push(version);
    }

    /// Less those that have gone.
    pub fn added_rows(&self, time: Time) -> Diff {
        let added =
            |it: &History| Some(Diff::from(it.at(time)?.is_some()) - Diff::from(it.is_in_block));
        self.by_key.values().filter_map(added).sum()
    }

    /// Whether [`Patch::correct`] needs the block's key columns.
    pub fn needs_keys(&self) -> bool {
        self.by_key.values().any(|history| history.place.get().is_none())
    }

    /// The rows at `time`. Without its `block`, they are only those that have changed.
    pub fn correct(
        &self,
        block: Option<Batch>,
        (key, time): (&[usize], Time),
        request: &Request,
    ) -> [Batch; 2] {
        let mut added = BatchBuilder::new(request.columns.iter().copied());
        let changes = self.by_key.values().filter_map(|history| Some((history, history.at(time)?)));
        let Some(block) = block else {
            changes.filter_map(|(_, row)| row).for_each(|row| added.push(row.as_ref()));
            return [Batch::default(), added.take()];
        };
        // The rows that are added count on from the block's.
        let (mut kept, mut next) = (Vec::with_capacity(block.len), 0);
        for (history, row) in changes {
            let place = *history.place.get_or_init(|| history.place_in(&block, key));
            let (Ok(at) | Err(at)) = place;
            kept.extend(next..at);
            next = at + u32::from(place.is_ok());
            if let Some(row) = row {
                kept.extend(request.is_ordered.then_some((block.len + added.count()) as u32));
                added.push(row.as_ref());
            }
        }
        kept.extend(next..block.len as u32);
        let (kept, added) = (Arc::new(kept), added.take());
        if request.is_ordered && added.len > 0 {
            let mut all = BatchBuilder::new(request.columns.iter().copied());
            all.extend(&block);
            all.extend(&added);
            return [all.take().pick(&kept), Batch::default()];
        }
        let is_whole = kept.len() == block.len;
        [if is_whole { block } else { block.pick_only(&kept, |at| request.columns[at]) }, added]
    }
}
