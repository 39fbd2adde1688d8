//! `DISTINCT`, `EXCEPT ALL` and `INTERSECT ALL`: operators whose key is the whole row.

use freshet_repr::{Datum, Diff, Row};
use timely::dataflow::operators::Concat;
use timely::dataflow::operators::vec::Map;

use super::{Renderer, Rows};
use crate::evaluator::Key;

impl<'scope> Renderer<'scope> {
    pub(super) fn distinct(&mut self, input: Rows<'scope>) -> Rows<'scope> {
        let keyed = input.inner.map(|(row, stamp, diff)| {
            let Key { canonical, spelled } = Key::of(row);
            ((canonical, spelled), stamp, diff)
        });
        let distinct = self.reduce(keyed, "Distinct", |_, spellings, output| {
            let least = spellings.iter().find(|(_, count)| *count > 0);
            output.extend(least.map(|(spelled, _)| (spelled.0.to_row(), 1)));
        });
        self.flatten(distinct, |key, spelled| Key::spelling(key, spelled).to_row())
    }

    /// Gives each row the count that `combine` makes of its counts on the two sides.
    pub(super) fn combine_counts(
        &mut self,
        left: Rows<'scope>,
        right: Rows<'scope>,
        name: &str,
        combine: fn(Diff, Diff) -> Diff,
    ) -> Rows<'scope> {
        // A left value is a marker and the spelling; a right value is empty, and so sorts first.
        let left = left.inner.map(|(row, stamp, diff)| {
            let key = Key::of(row);
            let mut value = Row::pack([Datum::Null]);
            value.append(key.spelled.as_ref());
            ((key.canonical, value), stamp, diff)
        });
        let right = right
            .inner
            .map(|(row, stamp, diff)| ((Key::of(row).canonical, Row::default()), stamp, diff));
        let combined = self.reduce(left.concat(right), name, move |_, group, output| {
            let (right, left) = group.split_at(usize::from(group[0].0.0.bytes().is_empty()));
            let total = |side: &[(_, Diff)]| side.iter().map(|(_, count)| count).sum();
            let count = combine(total(left), total(right));
            if let Some((least, _)) = left.first().filter(|_| count > 0) {
                output.push((least.0.split_at(1).1.to_row(), count));
            }
        });
        self.flatten(combined, |key, spelled| Key::spelling(key, spelled).to_row())
    }
}
