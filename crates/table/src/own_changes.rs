//! A transaction's writes to a table, as the updates that its commit would make at its snapshot.

use freshet_catalog::{FormerVersion, Object};
use freshet_repr::{Datum, Result, Row, Update};
use freshet_storage::ReadAt;

use crate::overlay::Beneath;
use crate::{Tables, leaves_of};

impl Tables<'_> {
    /// With the columns of `version`. `None` if more than `most` rows have changed, or some are not in memory.
    pub fn own_changes(
        &self,
        table: &Object,
        version: &FormerVersion,
        most: usize,
    ) -> Result<Option<Vec<Update>>> {
        let own = table.item.durable().and_then(|it| self.writes.overlays.get(&it.shard));
        if own.is_some_and(|own| own.beneath == Beneath::Partitions) {
            return Ok(None);
        }
        let present = table.item.versions().pop().filter(|it| it.collection != version.collection);
        let places = present.map(|present| {
            Vec::from_iter(
                version
                    .slots
                    .iter()
                    .map(|slot| present.slots.iter().position(|it| it.place == slot.place)),
            )
        });
        let in_version = |row: Row| {
            let (Some(places), values) = (&places, Vec::from_iter(row.iter())) else { return row };
            Row::pack(places.iter().map(|place| place.map_or(Datum::Null, |at| values[at])))
        };
        let mut updates = Vec::new();
        let leaves = if table.item.partitioning().is_some() {
            leaves_of(self.catalog, table)
        } else {
            vec![table]
        };
        for leaf in leaves
            .into_iter()
            .filter(|it| it.item.durable().is_some_and(|it| self.writes.changes(it.shard)))
        {
            let part = self.part(table, leaf)?;
            let overlay = &part.overlay;
            if overlay.has_changes_on_disk()
                || overlay.keys().nth(most.saturating_sub(updates.len())).is_some()
            {
                return Ok(None);
            }
            for key in overlay.keys() {
                // What the overlay has replaced may be newer than the snapshot.
                let rows = [
                    overlay.shard.get(&ReadAt::committed(self.time), key)?,
                    overlay.get(key).flatten().cloned(),
                ];
                for (row, diff) in
                    rows.into_iter().zip([-1, 1]).filter_map(|(row, diff)| Some((row?, diff)))
                {
                    let row = in_version(part.as_the_tables(row));
                    updates.push(Update { time: self.time, is_error: false, row, diff });
                }
            }
        }
        Ok(Some(updates))
    }
}
