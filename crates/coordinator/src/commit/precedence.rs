//! Making some tables stand still for a transaction that keeps losing conflicts.

use std::collections::BTreeSet;
use std::time::Duration;

use freshet_catalog::builtin;
use freshet_repr::{Interrupt, Result, ShardId};
use freshet_table::locks::{CATALOG, Owner, Precedence};

use crate::Coordinator;

/// What another commit would have to change in order to make a transaction lose.
#[derive(Clone, Default)]
pub struct Footprint {
    pub shards: BTreeSet<ShardId>,
    pub has_catalog: bool,
}

impl Coordinator {
    /// Waits for the commits that are under way.
    pub fn take_precedence(
        &self,
        owner: Owner,
        footprint: &Footprint,
        interrupt: &Interrupt,
    ) -> Result<Precedence> {
        let (catalog, mut shards) = (self.catalog(), footprint.shards.clone());
        // Every source writes there. A load's entries go with its table.
        shards.remove(&builtin::LEDGER);
        let stored = catalog
            .objects()
            .filter(|it| it.item.durable().is_some_and(|it| shards.contains(&it.shard)));
        let tables = stored.map(|object| catalog.table_of(object).unwrap_or(object).id);
        let tables = tables.chain(footprint.has_catalog.then_some(CATALOG)).collect();
        let precedence = self.locks.take_precedence(owner, (tables, shards), interrupt)?;
        let last = self.queue.state.lock().next_ticket;
        while self.queue.state.lock().first_ticket().is_some_and(|first| first <= last) {
            interrupt.check()?;
            std::thread::sleep(Duration::from_micros(200));
        }
        Ok(precedence)
    }
}
