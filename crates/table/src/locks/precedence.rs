//! Letting a statement that keeps losing conflicts go first, at the cost of only its own tables.
//!
//! While it has precedence, no other transaction begins to write or lock rows there. Those that have
//! begun go on, and it ends as soon as its owner waits for a client, a source, a dataflow or a lock.
//! So it is never part of a deadlock.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use freshet_repr::{Interrupt, LockMode, ObjectId, Result, ShardId};
use parking_lot::MutexGuard;

use super::queue::State;
use super::{Locks, Mode, Owner, Patience, Target};

/// Stands for the catalog, as a table that each definition writes to.
pub const CATALOG: ObjectId = ObjectId(0);
/// How long it waits for the writers that have begun. One that takes longer may make it lose again.
const DRAINING: Duration = Duration::from_millis(100);

pub struct Claim {
    owner: Owner,
    tables: BTreeSet<ObjectId>,
    /// Those of `tables`, for sources, which take no locks.
    shards: BTreeSet<ShardId>,
    interrupt: Interrupt,
    /// How often the owner had waited when it made the claim.
    waits: u64,
    held_back: Vec<Owner>,
}

/// Ends when it is dropped.
pub struct Precedence(Arc<Locks>, Owner);

impl Claim {
    fn is_live(&self) -> bool {
        self.interrupt.waits() == self.waits
    }
}

impl State {
    fn writers_of(&self, tables: &BTreeSet<ObjectId>) -> impl Iterator<Item = Owner> {
        let queues = tables.iter().filter_map(|id| self.queues.get(&Target::Object(*id)));
        let holders = queues.flat_map(|queue| &queue.holders);
        holders.filter(|it| it.1 != Mode::Object(LockMode::AccessShare)).map(|it| it.0)
    }

    /// The place of a claim that keeps `owner` from beginning to write to `table`.
    fn claim_against(&self, owner: Owner, table: ObjectId) -> Option<usize> {
        let is_against = |it: &Claim| {
            it.is_live()
                && it.tables.contains(&table)
                && self.writers_of(&it.tables).all(|writer| writer != owner)
        };
        // Two with precedence must not wait for each other.
        let has_own = || self.claims.iter().any(|it| it.owner == owner && it.is_live());
        self.claims.iter().position(is_against).filter(|_| !has_own())
    }

    pub fn claimants_before(&self, owner: Owner) -> impl Iterator<Item = Owner> {
        let is_before = move |it: &&Claim| it.is_live() && it.held_back.contains(&owner);
        self.claims.iter().filter(is_before).map(|it| it.owner)
    }
}

impl Locks {
    /// Waits for those that have precedence on the same tables, and briefly for their writers.
    pub fn take_precedence(
        self: &Arc<Self>,
        owner: Owner,
        (tables, shards): (BTreeSet<ObjectId>, BTreeSet<ShardId>),
        interrupt: &Interrupt,
    ) -> Result<Precedence> {
        let is_rival =
            |it: &Claim| it.owner != owner && it.is_live() && !it.tables.is_disjoint(&tables);
        let (mut state, patience) = (self.state.lock(), Patience { timeout: None, interrupt });
        // A rival lets those finish that have begun, and so would wait for this one.
        let has_begun = state.writers_of(&tables).any(|writer| writer == owner);
        let start = Instant::now();
        while !has_begun && state.claims.iter().any(is_rival) {
            self.released.wait_for(&mut state, patience.next_pause(start)?);
        }
        let (waits, interrupt, end) =
            (interrupt.waits(), interrupt.clone(), Instant::now() + DRAINING);
        let claim = Claim {
            owner,
            tables: tables.clone(),
            shards,
            interrupt,
            waits,
            held_back: Vec::new(),
        };
        state.claims.push(claim);
        let may_end =
            |state: &State, writer| writer != owner && !state.all_blockers(writer).contains(&owner);
        while state.writers_of(&tables).any(|writer| may_end(&state, writer))
            && !self.released.wait_until(&mut state, end).timed_out()
        {}
        Ok(Precedence(Arc::clone(self), owner))
    }

    /// Returns whether it had to wait.
    pub(super) fn give_way(
        &self,
        state: &mut MutexGuard<'_, State>,
        (owner, table): (Owner, ObjectId),
        patience: Patience<'_>,
    ) -> Result<bool> {
        let mut start = None;
        while let Some(place) = state.claim_against(owner, table) {
            let pause = patience.next_pause(*start.get_or_insert_with(Instant::now))?;
            state.claims[place].held_back.push(owner);
            self.released.wait_for(state, pause);
            state.claims.iter_mut().for_each(|it| it.held_back.retain(|it| *it != owner));
        }
        Ok(start.is_some())
    }

    /// Before a source commits. `writes` tells whether it does so to a shard.
    pub fn await_precedence(
        &self,
        writes: impl Fn(ShardId) -> bool,
        interrupt: &Interrupt,
    ) -> Result<()> {
        let mut state = self.state.lock();
        while state.claims.iter().any(|it| it.is_live() && it.shards.iter().any(|id| writes(*id))) {
            interrupt.check()?;
            self.released.wait_for(&mut state, Interrupt::POLL);
        }
        Ok(())
    }
}

impl Drop for Precedence {
    fn drop(&mut self) {
        let claims = &mut self.0.state.lock().claims;
        claims.iter().rposition(|claim| claim.owner == self.1).map(|place| claims.remove(place));
        self.0.released.notify_all();
    }
}
