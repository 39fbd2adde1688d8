//! Keeping the statistics of tables and materialized views current, without anybody's `ANALYZE`.
//!
//! A small relation is sampled by the statement that finds its statistics missing or far off. All else
//! is done by a thread, once enough has changed and the relation is asked about or has come to rest.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use freshet_catalog::Contents;
use freshet_plan::statistics::{Sample, Statistics};
use freshet_repr::datetime::wall_clock;
use freshet_repr::{CollectionId, Datum, Interrupt, Result, Row, ShardId, Time};
use freshet_storage::{ReadAt, Recovered};
use parking_lot::Mutex;

use crate::snapshot::World;
use crate::{Collection, Coordinator, Snapshot};

pub const PAUSE: Duration = Duration::from_millis(500);
/// A statement samples a relation of up to this many rows itself.
const FEW_ROWS: u64 = 100_000;
/// The statistics of a smaller relation are quicker to make again than to store.
const STORED_ROWS: u64 = 10_000;
/// So few changes never make statistics stale.
const NOISE: u64 = 50;
/// A relation that keeps changing, and that nobody asks about, is sampled after this long.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// After a sample, the next of the same relation waits this many times as long as that took.
const REST: u32 = 30;

#[derive(Default)]
pub struct Sampling {
    state: Mutex<State>,
    is_wanted: AtomicBool,
}

#[derive(Default)]
struct State {
    statistics: Option<Arc<Statistics>>,
    /// The shard's count of updates at the sample.
    sampled_updates: u64,
    stale_since: Option<Instant>,
    rests_until: Option<Instant>,
    history: SamplingHistory,
}

/// Since the start. Each pair is for `ANALYZE`, and then for the server's own samples.
#[derive(Clone, Copy, Default)]
pub struct SamplingHistory {
    pub counts: [u64; 2],
    /// As `timestamptz`.
    pub last: [Option<i64>; 2],
    pub updates_since: u64,
}

impl State {
    fn is_off_by(&self, rows: u64, fraction: u64) -> bool {
        let is_off = |then: u64| then.abs_diff(rows) > NOISE.min(then) + then.min(rows) / fraction;
        self.statistics.as_ref().is_none_or(|statistics| is_off(statistics.rows))
    }

    /// A changed row is two updates.
    fn is_stale(&self, rows: u64, updates: u64) -> bool {
        self.is_off_by(rows, 10) || updates.saturating_sub(self.sampled_updates) > NOISE + rows / 2
    }
}

impl Collection {
    pub fn sampling_history(&self) -> SamplingHistory {
        let (updates, state) = (self.shard.update_count(), self.sampling.state.lock());
        SamplingHistory {
            updates_since: updates.saturating_sub(state.sampled_updates),
            ..state.history
        }
    }

    /// The average bytes of a row, if there is a sample.
    pub fn sampled_row_width(&self) -> Option<f64> {
        let statistics = self.sampling.state.lock().statistics.clone()?;
        Some(statistics.columns.iter().map(|it| it.width * (1.0 - it.null_fraction)).sum())
    }

    fn is_due(&self) -> bool {
        let (rows, updates) = (self.shard.row_count(), self.shard.update_count());
        let (mut state, now) = (self.sampling.state.lock(), Instant::now());
        let is_unused = rows == 0 && state.statistics.is_none();
        if is_unused
            || !state.is_stale(rows, updates)
            || state.rests_until.is_some_and(|end| now < end)
        {
            return false;
        }
        let is_overdue = now - *state.stale_since.get_or_insert(now) >= LONGEST_WAIT;
        self.sampling.is_wanted.load(Ordering::Relaxed) || is_overdue || self.shard.is_at_rest()
    }
}

impl World {
    /// `time` is one at which this is the world.
    fn sample(
        &self,
        (id, time): (CollectionId, Time),
        is_manual: bool,
        interrupt: &Interrupt,
    ) -> Result<()> {
        let (Some(collection), Some(object)) =
            (self.collections.get(&id), self.catalog.owner_of(id))
        else {
            return Ok(());
        };
        let (shard, start) = (&collection.shard, Instant::now());
        let (is_view, updates) = (shard.is_view(), shard.update_count());
        let hold =
            shard.hold_earliest(if is_view { shard.upper().saturating_sub(1) } else { time });
        if if is_view { !collection.is_built() } else { hold.time() > time } {
            return Ok(());
        }
        let mut sample = Sample::new(object.item.stored_columns().len(), shard.row_count());
        let mut scan = shard.scan(ReadAt::committed(hold.time()));
        let flowing = object.item.plan().map_or(&[][..], |plan| &plan.on_read);
        while !scan.is_finished() {
            interrupt.check()?;
            scan.next_filtered(&mut |row, count| {
                // What is stored of such a column is not of its type.
                let value = |(at, value)| {
                    if flowing.iter().any(|it| it.0 == at) { Datum::Null } else { value }
                };
                let blanked =
                    (!flowing.is_empty()).then(|| Row::pack(row.iter().enumerate().map(value)));
                sample.offer(blanked.as_ref().map_or(row, Row::as_ref), count.max(0) as u64);
                None
            })?;
        }
        let statistics = Arc::new(sample.finish());
        if statistics.rows >= STORED_ROWS
            && let Ok(stored) = serde_json::to_vec(&(id, &*statistics))
        {
            // Without room on the disk, the next start samples it again.
            let _ = shard.keep_statistics(&stored);
        }
        collection.sampling.is_wanted.store(false, Ordering::Relaxed);
        let mut state = collection.sampling.state.lock();
        (state.statistics, state.sampled_updates, state.stale_since) =
            (Some(statistics), updates, None);
        state.rests_until = Some(Instant::now() + start.elapsed() * REST);
        state.history.counts[usize::from(!is_manual)] += 1;
        state.history.last[usize::from(!is_manual)] = Some(wall_clock());
        Ok(())
    }

    fn is_present_version(&self, id: CollectionId) -> bool {
        self.catalog.owner_of(id).and_then(|it| it.item.relation()).is_some_and(|it| it.0 == id)
    }

    fn statistics(&self, id: CollectionId, time: Time) -> Option<Arc<Statistics>> {
        let collection = self.collections.get(&id)?;
        let (sampling, rows) = (&collection.sampling, collection.shard.row_count());
        if !sampling.is_wanted.load(Ordering::Relaxed) {
            sampling.is_wanted.store(true, Ordering::Relaxed);
        }
        let state = sampling.state.lock();
        let is_rested = || state.rests_until.is_none_or(|end| Instant::now() >= end);
        // A queue's size swings all the time, while a load grows past its statistics for good.
        let has_grown = state.statistics.as_ref().is_none_or(|it| it.rows < rows / 2);
        if !(1..=FEW_ROWS).contains(&rows)
            || !state.is_off_by(rows, 1)
            || !(has_grown || is_rested())
        {
            return state.statistics.clone();
        }
        drop(state);
        self.is_present_version(id).then(|| self.sample((id, time), false, &Interrupt::default()));
        sampling.state.lock().statistics.clone()
    }

    fn rows(&self, shard: ShardId) -> Option<u64> {
        self.shards.get(&shard).map(|shard| shard.row_count())
    }

    /// What cannot be read, or is of another version of its relation, is sampled again.
    pub(crate) fn recover_statistics(&self, recovered: &mut Recovered) {
        for stored in std::mem::take(&mut recovered.statistics).into_values() {
            if let Ok((id, statistics)) =
                serde_json::from_slice::<(CollectionId, Statistics)>(&stored)
                && let Some(collection) = self.collections.get(&id)
            {
                collection.sampling.state.lock().statistics = Some(Arc::new(statistics));
            }
        }
    }
}

pub fn pass(coordinator: &Coordinator, stopping: &Interrupt) {
    for (id, collection) in &coordinator.newest_world().1.collections {
        // An earlier sample of this pass may have taken long.
        if let Some((time, world)) = collection.is_due().then(|| coordinator.newest_world())
            && world.is_present_version(*id)
            && let Err(error) = world.sample((*id, time), false, stopping)
        {
            tracing::debug!(%error, "a relation was not sampled");
            collection.sampling.state.lock().rests_until = Some(Instant::now() + LONGEST_WAIT);
        }
    }
}

impl Snapshot {
    /// Samples the committed rows of a table or materialized view.
    pub fn analyze(&self, id: CollectionId, interrupt: &Interrupt) -> Result<()> {
        self.world().sample((id, self.time()), true, interrupt)
    }
}

impl Contents for Snapshot {
    fn rows(&self, shard: ShardId) -> Option<u64> {
        self.world().rows(shard)
    }

    fn statistics(&self, id: CollectionId) -> Option<Arc<Statistics>> {
        self.world().statistics(id, self.time())
    }
}

impl Contents for Coordinator {
    fn rows(&self, shard: ShardId) -> Option<u64> {
        self.registry.lock().world.rows(shard)
    }

    fn statistics(&self, id: CollectionId) -> Option<Arc<Statistics>> {
        let (time, world) = self.newest_world();
        world.statistics(id, time)
    }
}
