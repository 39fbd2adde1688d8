//! Reading a table in batches, as a transaction sees it.

use freshet_catalog::Object;
use freshet_plan::Condition;
use freshet_repr::vector::{BatchBuilder, Morsel};
use freshet_repr::{Interrupt, Result};
use freshet_storage::{HiddenKeys, Piece, Segments};

use crate::Tables;
use crate::partitions::leaves_passing;
use crate::scan::Part;
use crate::workspace::table_of;

/// With its segments, unless the transaction has put those out of date.
type SegmentedPart<'a> = (Part, Option<&'a Segments>);

impl Tables<'_> {
    /// `None` if one has its columns in another order.
    fn segmented_parts(
        &self,
        table: &Object,
        condition: &Condition,
    ) -> Result<Option<Vec<SegmentedPart<'_>>>> {
        let leaves = match table.item.partitioning() {
            Some(_) => leaves_passing(self.catalog, table, condition),
            None => vec![table],
        };
        let with_segments = |leaf: &Object| {
            let (part, segments) =
                (self.part(table, leaf)?, self.snapshot.segments(table_of(leaf)?.collection));
            let apply = |it: &&Segments| {
                it.are_of(&part.overlay.shard) && !part.overlay.has_changes_on_disk()
            };
            let segments = segments.filter(apply);
            Ok(part.is_in_order().then_some((part, segments)))
        };
        leaves.into_iter().map(with_segments).collect()
    }

    /// Whether most rows would come from segments.
    pub fn has_segments(&self, table: &Object) -> bool {
        let parts = self.segmented_parts(table, &Condition::default()).ok().flatten();
        parts.is_some_and(|parts| {
            parts.iter().all(|(_, segments)| segments.is_some_and(Segments::are_ready))
        })
    }

    /// As [`Tables::scan`] of all keys. `None` if it has to be read by row, as it does where none may
    /// be long and a range has no segment.
    pub fn morsels(
        &self,
        (table, condition): (&Object, &Condition),
        are_short: bool,
        interrupt: &Interrupt,
    ) -> Result<Option<Vec<Box<dyn Morsel>>>> {
        let (Some(parts), mut morsels) = (self.segmented_parts(table, condition)?, Vec::new())
        else {
            return Ok(None);
        };
        for (Part { overlay, .. }, segments) in parts {
            segments.inspect(|segments| segments.prepare(self.time, interrupt));
            let pieces = match segments {
                Some(segments) => segments.pieces(self.time, interrupt)?,
                None => overlay
                    .shard
                    .scan(overlay.read_at(self.time))
                    .split()?
                    .into_iter()
                    .map(Piece::Rows)
                    .collect(),
            };
            let is_small = overlay.row_count() < overlay.shard.storage().segment_rows();
            if are_short && !is_small && pieces.iter().any(|piece| matches!(piece, Piece::Rows(_)))
            {
                return Ok(None);
            }
            let hidden: HiddenKeys = overlay.keys().cloned().collect();
            morsels.extend(pieces.into_iter().map(|piece| piece.into_morsel(&hidden)));
            let mut own = BatchBuilder::new(table.item.stored_columns().iter().map(|_| true));
            for row in overlay.starting_with(&[]) {
                own.push(row.as_ref());
                morsels.extend(own.is_full().then(|| Box::new(own.take()) as _));
            }
            morsels.extend((own.count() > 0).then(|| Box::new(own.take()) as _));
        }
        Ok(Some(morsels))
    }
}
