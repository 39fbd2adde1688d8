//! `max_staleness`: reading a little in the past, instead of waiting for views.

use std::time::Duration;

use freshet_catalog::Item;
use freshet_plan::logical::Relation;
use freshet_repr::Time;
use freshet_repr::datetime::wall_time;
use freshet_storage::Hold;

use super::Transaction;

impl Transaction {
    /// The newest time at which the query's views are ready, or else the oldest that it may take. `None`
    /// if that is the snapshot's. The holds keep it readable.
    pub fn ready_time(
        &self,
        query: &Relation,
        max_staleness: Duration,
    ) -> Option<(Time, Vec<Hold>)> {
        self.coordinator.keep_history_for(max_staleness);
        if self.has_written() || !query.row_marks().is_empty() {
            return None;
        }
        let mut collections = Vec::new();
        for id in query.collections() {
            if !matches!(self.catalog().owner_of(id)?.item, Item::View(_)) {
                collections.push(self.snapshot.collection(id)?);
            }
        }
        collections.iter().for_each(|it| it.hurry());
        let ready =
            collections.iter().map(|it| it.quiet_upper(self.time()).saturating_sub(1)).min()?;
        let time = ready.max(wall_time().saturating_sub(max_staleness.as_micros() as Time));
        let holds = Vec::from_iter(collections.iter().map(|it| it.shard.hold_earliest(time)));
        let starts =
            collections.iter().map(|it| it.shard.valid_from().max(it.lineage().redefined_at));
        let time = holds.iter().map(Hold::time).chain(starts).fold(time, Time::max);
        (time < self.time()).then_some((time, holds))
    }
}
