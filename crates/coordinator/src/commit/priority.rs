//! Letting a transaction that keeps losing go first, at the cost of only those that it loses to.
//!
//! While it has priority, commits that would change its footprint wait. They stop waiting as soon
//! as it waits itself, for a client, a source, a lock or a dataflow.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::thread::{self, ThreadId};

use freshet_catalog::{CatalogReads, builtin};
use freshet_repr::{Interrupt, Result, ShardId};
use parking_lot::MutexGuard;

use super::{Commit, Queue, QueueState};
use crate::Coordinator;

/// What a transaction reads or writes.
#[derive(Clone, Default)]
pub struct Footprint {
    pub shards: BTreeSet<ShardId>,
    pub catalog: CatalogReads,
}

pub(super) struct Claim {
    number: u64,
    footprint: Footprint,
    owner: ThreadId,
    interrupt: Interrupt,
    /// How often the owner had waited when it made the claim.
    waits: u64,
}

/// Ends when it is dropped.
pub struct Priority(Arc<Coordinator>, u64);

impl QueueState {
    fn live_claims(&self) -> impl Iterator<Item = &Claim> {
        self.claims.iter().filter(|claim| claim.interrupt.waits() == claim.waits)
    }

    fn holds_back(&self, commit: &Commit) -> bool {
        if self.claims.is_empty() {
            return false;
        }
        let before = commit.snapshot.catalog();
        let after = LazyCell::new(|| {
            let mut catalog = before.clone();
            commit.operations.iter().for_each(|operation| _ = catalog.apply(operation));
            catalog
        });
        let changes = |Footprint { shards, catalog }: &Footprint| {
            commit.all_writes().any(|write| shards.contains(&write.shard.id))
                || commit.shards.keys().any(|id| shards.contains(id))
                || !catalog.agree(before, &after)
        };
        // Two with priority must not wait for each other.
        let own = thread::current().id();
        self.live_claims().all(|claim| claim.owner != own)
            && self.live_claims().any(|claim| changes(&claim.footprint))
    }
}

impl Queue {
    pub(super) fn wait_for_turn(
        &self,
        commit: &Commit,
        interrupt: &Interrupt,
    ) -> Result<MutexGuard<'_, QueueState>> {
        let mut state = self.state.lock();
        while state.holds_back(commit) {
            interrupt.check()?;
            self.changed.wait_for(&mut state, Interrupt::POLL);
        }
        Ok(state)
    }
}

impl Coordinator {
    /// Waits for the commits that are under way. The same thread must commit.
    pub fn take_priority(
        self: &Arc<Self>,
        mut footprint: Footprint,
        interrupt: &Interrupt,
    ) -> Result<Priority> {
        // Every source writes there. A load's entries go with its table.
        footprint.shards.remove(&builtin::LEDGER);
        let (queue, owner) = (&self.queue, thread::current().id());
        let is_rival =
            |it: &Claim| it.owner != owner && !it.footprint.shards.is_disjoint(&footprint.shards);
        let mut state = queue.state.lock();
        while state.live_claims().any(is_rival) {
            if queue.changed.wait_for(&mut state, Interrupt::POLL).timed_out() {
                interrupt.note_wait();
            }
            interrupt.check()?;
        }
        let number = state.take_ticket();
        let (interrupt, waits) = (interrupt.clone(), interrupt.waits());
        state.claims.push(Claim { number, footprint, owner, interrupt, waits });
        let is_ahead = |ticket: u64| ticket < number;
        while state.leading.into_iter().chain(state.waiting.first().map(|it| it.0)).any(is_ahead) {
            queue.changed.wait(&mut state);
        }
        Ok(Priority(Arc::clone(self), number))
    }
}

impl Drop for Priority {
    fn drop(&mut self) {
        self.0.queue.state.lock().claims.retain(|claim| claim.number != self.1);
        self.0.queue.changed.notify_all();
    }
}
