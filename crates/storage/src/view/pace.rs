//! When a view is saved. The longer a busy one waits, the more of its updates cancel in memory.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use crate::shard::{Shard, State};

/// With fewer updates in a pass, waiting gains little.
const BUSY_UPDATES: usize = 128;
const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// The part of the history's limit that its inputs may log meanwhile.
const PARTS_OF_HISTORY: u64 = 16;

#[derive(Default)]
pub struct SavePace {
    /// Since the last pass.
    pub updates: usize,
    /// All that it had at the last pass.
    reads: u64,
    /// Since when it has been put off, and what its inputs had logged by then.
    waiting: Option<(Instant, u64)>,
}

impl Shard {
    /// Once in each pass of compaction. Readers would have to wait for a large save.
    pub(crate) fn is_due(&self, state: &mut State) -> bool {
        let counters = [&self.usage.scans, &self.usage.searches];
        let reads = counters.iter().map(|it| it.load(Ordering::Relaxed)).sum();
        let is_read = std::mem::replace(&mut state.pace.reads, reads) != reads;
        let is_busy = std::mem::take(&mut state.pace.updates) >= BUSY_UPDATES;
        let may_wait = is_busy && !is_read && !self.engine.space.is_short() && {
            let logged =
                state.input_holds.iter().map(|it| it.shard.state.read().logged.bytes).sum();
            let (start, before) = *state.pace.waiting.get_or_insert((Instant::now(), logged));
            start.elapsed() < LONGEST_WAIT
                && logged.saturating_sub(before) < self.engine.history_limit / PARTS_OF_HISTORY
        };
        state.pace.waiting.take_if(|_| !may_wait);
        !may_wait
    }
}
