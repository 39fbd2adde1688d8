//! What a statement reads in batches: large tables and materialized views.

use freshet_catalog::Item;
use freshet_query::{Batches, Filter, Source};
use freshet_repr::vector::Morsel;
use freshet_repr::{CollectionId, Result};
use freshet_storage::{HiddenKeys, Way};

use super::read::{Reader, Wanted};
use super::view_effects::StoredView;

/// Starting a scan in batches costs about as much as reading so small a part of the least rows by row.
const PARTS_OF_LEAST_ROWS: f64 = 16.0;

impl Reader {
    pub(super) fn batches_of(&self, collection: CollectionId) -> Option<Batches> {
        let (object, least) = (self.object(collection).ok()?, self.coordinator.segment_rows());
        let has_segments = match &object.item {
            _ if self.estimated_rows(collection)? < least => return None,
            // Only storage knows which partitions it had at another time.
            Item::Table(table) if self.holds.is_some() && table.partitioning.is_some() => {
                return None;
            }
            Item::Table(_) => self.tables().has_segments(object),
            Item::MaterializedView(view) if !view.plan.on_read.is_empty() => return None,
            Item::MaterializedView(_) => self.snapshot.collection(collection)?.segments.are_ready(),
            _ => return None,
        };
        Some(Batches {
            has_segments,
            is_reading_free: self.is_unchecked,
            least_cost: least as f64 / PARTS_OF_LEAST_ROWS,
        })
    }

    pub(super) fn morsels_of(
        &self,
        collection: CollectionId,
        filter: &Filter,
        are_short: bool,
    ) -> Result<Option<Vec<Box<dyn Morsel>>>> {
        let (object, wanted, tables) =
            (self.object(collection)?, Wanted::passing(filter), self.tables());
        let interrupt = &self.session_context.interrupt;
        let (shard, morsels) = if let Item::Table(table) = &object.item {
            let shard = tables.shard(table.durable.shard)?;
            self.note_table(shard, wanted);
            (shard, tables.morsels((object, self.condition(filter)), are_short, interrupt)?)
        } else if !are_short
            && let Some(stored @ StoredView { shard, .. }) =
                &self.stored_view(collection, wanted)?
            && stored.effect.is_empty()
            && let Some(view) = self.snapshot.collection(collection)
        {
            self.check_for_errors(stored)?;
            view.segments.prepare(self.time, interrupt);
            let pieces = view.segments.pieces(self.time, interrupt)?.into_iter();
            (*shard, Some(pieces.map(|piece| piece.into_morsel(&HiddenKeys::default())).collect()))
        } else {
            return Ok(None);
        };
        morsels.iter().for_each(|_| shard.usage.add(Way::Scan, 1, shard.row_count()));
        self.snapshot.check().map(|()| morsels)
    }
}
