//! `EXCEPT ALL` and `INTERSECT ALL`, whose key is the whole row.

use differential_dataflow::AsCollection;
use freshet_repr::{Datum, Diff, Row, RowRef};
use timely::dataflow::operators::Concat;

use super::group::Group;
use super::{Renderer, Rows};
use crate::evaluator::Key;

impl<'scope> Renderer<'scope> {
    /// Gives each row the count that `combine` makes of its counts on the two sides.
    pub(super) fn combine_counts(
        &mut self,
        left: Rows<'scope>,
        right: Rows<'scope>,
        name: &str,
        combine: fn(Diff, Diff) -> Diff,
    ) -> Rows<'scope> {
        // A left value is a marker and the spelling; a right value is empty, and so sorts first.
        let left = self.pack(left.inner, |row, stamp, diff, router| {
            let key = Key::of(row);
            let mut value = Row::pack([Datum::Null]);
            value.append(key.spelled.as_ref());
            router.push(key.canonical.as_ref(), value.as_ref(), stamp, diff);
        });
        let right = self.pack(right.inner, |row, stamp, diff, router| {
            router.push(Key::of(row).canonical.as_ref(), RowRef::default(), stamp, diff)
        });
        let count = move |_: RowRef<'_>, group: Group<'_, '_>, output: &mut Vec<_>| {
            let (right, left) = group.split_at(usize::from(group[0].0.bytes().is_empty()));
            let total = |side: &[(_, Diff)]| side.iter().map(|(_, count)| count).sum();
            let count = combine(total(left), total(right));
            if let Some((least, _)) = left.first().filter(|_| count > 0) {
                output.push((least.split_at(1).1.to_row(), count));
            }
        };
        let row = |key: RowRef<'_>, spelled: Row| Key::spelling(key, spelled.as_ref()).to_row();
        self.reduce(left.concat(right), name, count, row).as_collection()
    }
}
