//! The row locks of a large statement, in bounded memory.
//!
//! Its owner only appends hashes. Whoever wants a key within their range has them indexed, and on
//! finding the key puts that one lock into the shared map, where it can be waited for.

use std::fs::File;
use std::os::unix::fs::FileExt;

use foldhash::{HashMap, HashSet};
use freshet_repr::sorter::{ScratchSpace, scratch_error};
use freshet_repr::{Result, ShardId};

use super::{Mode, RowMode, Target};

/// So many locks go to the disk as one sorted run.
const RUN_LOCKS: usize = 1 << 17;
const BLOCK_LOCKS: usize = 512;
const FILTER_WORDS: usize = 1 << 19;
/// A lock is the hash of its key, with its mode in these bits.
const MODE_BITS: u64 = 7;

#[derive(Default)]
pub struct Bulk {
    extents: HashMap<ShardId, Extent>,
    unindexed: Vec<u64>,
    /// The strongest mode of each hash.
    indexed: HashMap<u64, u64>,
    spilled: Option<Spilled>,
    /// Those that are in the shared map too.
    pub shared: HashSet<(Target, Mode)>,
}

/// What is locked of one shard.
struct Extent {
    least: Vec<u8>,
    greatest: Vec<u8>,
    strongest: RowMode,
}

struct Spilled {
    file: File,
    /// For each run: where it starts, how many locks it has, and the first lock of each block.
    runs: Vec<(u64, usize, Vec<u64>)>,
    bytes: u64,
    filter: Vec<u64>,
}

/// The word of a Bloom filter, and the bits within it.
fn signature(hash: u64) -> (usize, u64) {
    let bits = (1..5).fold(0, |bits, nth| bits | 1 << (hash >> (6 * nth) & 63));
    ((hash >> 40) as usize % FILTER_WORDS, bits)
}

impl Bulk {
    pub fn add(
        &mut self,
        (shard, key, hash): (ShardId, &[u8], u64),
        mode: RowMode,
        scratch: &dyn ScratchSpace,
    ) -> Result<()> {
        let first = || Extent { least: key.to_vec(), greatest: key.to_vec(), strongest: mode };
        let extent = self.extents.entry(shard).or_insert_with(first);
        extent.strongest = extent.strongest.max(mode);
        if *key > *extent.greatest {
            key.clone_into(&mut extent.greatest);
        } else if *key < *extent.least {
            key.clone_into(&mut extent.least);
        }
        let lock = hash & !MODE_BITS | mode as u64;
        if self.unindexed.last() != Some(&lock) {
            self.unindexed.push(lock);
        }
        if self.unindexed.len() + self.indexed.len() >= RUN_LOCKS {
            self.spill(scratch)
        } else {
            Ok(())
        }
    }

    fn spill(&mut self, scratch: &dyn ScratchSpace) -> Result<()> {
        let locks = &mut self.unindexed;
        locks.extend(self.indexed.drain().map(|(hash, mode)| hash | mode));
        locks.sort_unstable();
        let spilled = match &mut self.spilled {
            Some(spilled) => spilled,
            none => {
                let (file, filter) =
                    (scratch.new_file().map_err(scratch_error)?, vec![0; FILTER_WORDS]);
                none.insert(Spilled { file, runs: Vec::new(), bytes: 0, filter })
            }
        };
        scratch.check_scratch_room(spilled.bytes)?;
        let mut bytes = Vec::with_capacity(8 * locks.len());
        for lock in &*locks {
            let (word, bits) = signature(lock & !MODE_BITS);
            spilled.filter[word] |= bits;
            bytes.extend(lock.to_le_bytes());
        }
        spilled.file.write_all_at(&bytes, spilled.bytes).map_err(scratch_error)?;
        let firsts = locks.iter().step_by(BLOCK_LOCKS).copied().collect();
        spilled.runs.push((spilled.bytes, locks.len(), firsts));
        spilled.bytes += bytes.len() as u64;
        locks.clear();
        Ok(())
    }

    /// The mode in which it has the key, if that is against `wanted`.
    pub fn held_against(
        &mut self,
        (shard, key, hash): (ShardId, &[u8], u64),
        wanted: RowMode,
    ) -> Result<Option<RowMode>> {
        let may_have = |it: &Extent| {
            it.strongest.conflicts_with(wanted) && *it.least <= *key && *key <= *it.greatest
        };
        if !self.extents.get(&shard).is_some_and(may_have) {
            return Ok(None);
        }
        for lock in self.unindexed.drain(..) {
            let mode = self.indexed.entry(lock & !MODE_BITS).or_default();
            *mode = (lock & MODE_BITS).max(*mode);
        }
        let hash = hash & !MODE_BITS;
        let on_disk = self.spilled.as_ref().map_or(Ok(None), |it| it.strongest(hash))?;
        let strongest = self.indexed.get(&hash).copied().max(on_disk);
        Ok(strongest.map(|mode| RowMode::ALL[mode as usize]).filter(|it| it.conflicts_with(wanted)))
    }
}

impl Spilled {
    fn strongest(&self, hash: u64) -> Result<Option<u64>> {
        let ((word, bits), mut strongest) = (signature(hash), None);
        if self.filter[word] & bits != bits {
            return Ok(None);
        }
        let mut buffer = [0; 8 * BLOCK_LOCKS];
        for (start, length, firsts) in &self.runs {
            // The strongest lock of a hash is its last.
            let blocks = firsts.partition_point(|first| *first <= hash | MODE_BITS);
            let Some(first) = blocks.checked_sub(1).map(|it| it * BLOCK_LOCKS) else { continue };
            let block = &mut buffer[..8 * BLOCK_LOCKS.min(length - first)];
            self.file.read_exact_at(block, start + 8 * first as u64).map_err(scratch_error)?;
            let locks = block.as_chunks().0;
            let end = locks.partition_point(|it| u64::from_le_bytes(*it) <= hash | MODE_BITS);
            let lock = u64::from_le_bytes(locks[end - 1]);
            strongest = strongest.max((lock & !MODE_BITS == hash).then_some(lock & MODE_BITS));
        }
        Ok(strongest)
    }
}
