//! Operators whose output for a key is a function of the key's values.

use differential_dataflow::consolidation::consolidate;
use freshet_repr::{Datum, Diff, Result, Row, RowRef, memory};

use super::backlog::{Outlet, each_batch};
use super::{Keyed, Renderer, Rows, Updates};
use crate::arrangement::{Keys, Run, TraceCursor, Weight};
use crate::stamp::Stamp;

/// The values of one key, in the order of their bytes.
pub type Group<'a, 'b, R = Diff> = &'a [(RowRef<'b>, R)];

// Boxing the logic compiles the large operators once for each type of difference.
pub type Logic<R> = Box<dyn FnMut(RowRef<'_>, Group<'_, '_, R>, &mut Vec<(Row, Diff)>)>;

impl<'scope> Renderer<'scope> {
    /// Keeps, for each key that has values, the values that `logic` makes of them. `item` makes
    /// the output of a key and such a value.
    pub(super) fn reduce<R: Weight, D: Clone + 'static>(
        &mut self,
        input: Keyed<'scope, R>,
        name: &str,
        logic: impl FnMut(RowRef<'_>, Group<'_, '_, R>, &mut Vec<(Row, Diff)>) + 'static,
        item: impl Fn(RowRef<'_>, Row) -> D + 'static,
    ) -> Updates<'scope, (D, Stamp, Diff)> {
        let (input, mut logic) = (self.arrange(input, name), Box::new(logic) as Logic<R>);
        if self.depth > 0 {
            let output = self.reduce_in_loop(input, name, logic);
            return self.flatten(output, move |key, value| item(key, value.to_row())).inner;
        }
        let reduce = async move |batch, earlier, outlet: &Outlet<D>| {
            let (mut keys, mut earlier) = (Keys::new(batch), TraceCursor::new(earlier));
            let mut replay = Replay::new(&item, outlet);
            while let Some(run) = keys.next_whole() {
                let work = replay.whole_group(&run, &mut earlier, &mut logic);
                outlet.spend(work).await;
            }
        };
        each_batch(input.stream, Some(input.trace), name, &self.account, reduce)
    }

    /// As `reduce`, where the values are the output rows and a group may fail as a whole.
    pub(super) fn try_reduce<R: Weight>(
        &mut self,
        input: Keyed<'scope, R>,
        name: &str,
        logic: impl FnMut(RowRef<'_>, Group<'_, '_, R>) -> Result<Vec<(Row, Diff)>> + 'static,
    ) -> Rows<'scope> {
        let output = self.reduce(input, name, flagging(logic), read_flag);
        self.split_errors(output)
    }
}

/// Ends each row with whether it is the group's error.
pub fn flagging<R>(
    mut logic: impl FnMut(RowRef<'_>, Group<'_, '_, R>) -> Result<Vec<(Row, Diff)>>,
) -> impl FnMut(RowRef<'_>, Group<'_, '_, R>, &mut Vec<(Row, Diff)>) {
    let flagged = |is_error, mut row: Row| {
        row.push(Datum::Bool(is_error));
        row
    };
    move |key, group, output| match logic(key, group) {
        Ok(rows) => output.extend(rows.into_iter().map(|(row, n)| (flagged(false, row), n))),
        Err(error) => output.push((flagged(true, error.to_row()), 1)),
    }
}

pub fn read_flag(_: RowRef<'_>, value: Row) -> (bool, Row) {
    // A boolean takes one byte.
    let (row, flag) = value.bytes().split_at(value.bytes().len() - 1);
    (RowRef::from_bytes(flag).first() == Datum::Bool(true), RowRef::from_bytes(row).to_row())
}

type Change<'a, R> = (&'a Stamp, RowRef<'a>, &'a R);

/// Empties a vector for items of another lifetime. Collecting in place keeps the allocation.
#[inline]
pub fn recycled<A, B>(mut items: Vec<A>) -> Vec<B> {
    items.clear();
    items.into_iter().filter_map(|_| None).collect()
}

/// Outside loops, stamps follow one another. So a key's last output can be computed again, and need
/// not be kept.
pub struct Replay<'a, R: Weight, D> {
    item: &'a dyn Fn(RowRef<'_>, Row) -> D,
    outlet: &'a Outlet<D>,
    group: Vec<(RowRef<'static>, R)>,
    changes: Vec<Change<'static, R>>,
    /// The output of the key so far, and its next one.
    pub before: Vec<(Row, Diff)>,
    pub after: Vec<(Row, Diff)>,
}

impl<'a, R: Weight, D> Replay<'a, R, D> {
    pub fn new(item: &'a dyn Fn(RowRef<'_>, Row) -> D, outlet: &'a Outlet<D>) -> Self {
        let (group, changes, before, after) = Default::default();
        Replay { item, outlet, group, changes, before, after }
    }

    /// For all new values of a key. Returns how many values it has read.
    pub fn whole_group(
        &mut self,
        new: &Run<'_, R>,
        earlier: &mut TraceCursor<R>,
        logic: &mut Logic<R>,
    ) -> usize {
        let mut group = recycled(std::mem::take(&mut self.group));
        earlier.find_whole(new.key);
        for same in earlier.by_value() {
            let mut diffs = earlier.updates(same).map(|(_, diff)| diff);
            let mut sum = diffs.next().cloned().unwrap_or_default();
            diffs.for_each(|diff| sum.plus_equals(diff));
            group.extend((!sum.is_zero()).then(|| (earlier.value(same[0]), sum)));
        }
        let work = group.len() + new.len();
        self.steps(new, |changes, output| {
            apply(&mut group, changes);
            if !group.is_empty() {
                logic(new.key.row, &group, output);
            }
        });
        self.group = recycled(group);
        work
    }

    /// `step` gives the key's output after no changes, and then after those of each time in turn.
    pub fn steps<'r>(
        &mut self,
        new: &Run<'r, R>,
        mut step: impl FnMut(&[Change<'r, R>], &mut Vec<(Row, Diff)>),
    ) {
        step(&[], &mut self.before);
        let mut changes = recycled(std::mem::take(&mut self.changes));
        new.updates().for_each(|change| changes.push(change));
        changes.sort_by_key(|(stamp, ..): &Change<'r, R>| stamp.time);
        let mut times = changes.chunk_by(|a, b| a.0.time == b.0.time).peekable();
        while let Some(changes) = times.next() {
            step(changes, &mut self.after);
            self.send_difference(new.key.row, changes[0].0, times.peek().is_some());
        }
        self.changes = recycled(changes);
    }

    /// Leaves `before` empty, unless the key `goes_on`.
    #[inline]
    pub fn send_difference(&mut self, key: RowRef<'_>, stamp: &Stamp, goes_on: bool) {
        let Replay { before, after, outlet, item, .. } = self;
        let copied = if goes_on { after.iter().map(|it| it.0.bytes().len()).sum() } else { 0 };
        // An operator that is refused memory sends nothing more.
        if memory::check_room(copied).and_then(|()| memory::check()).is_err() {
            return after.clear();
        }
        let kept = goes_on.then(|| after.clone());
        after.extend(before.drain(..).map(|(value, diff)| (value, -diff)));
        consolidate(after);
        for (value, diff) in after.drain(..) {
            let bytes = key.bytes().len() + value.bytes().len();
            outlet.push((item(key, value), stamp.clone(), diff), bytes);
        }
        before.extend(kept.into_iter().flatten());
    }
}

/// Adds changes, which are sorted as the group is.
fn apply<'a, R: Weight>(group: &mut Vec<(RowRef<'a>, R)>, changes: &[Change<'a, R>]) {
    let (known, mut has_zero) = (group.len(), false);
    for (_, value, diff) in changes {
        match group[..known].binary_search_by_key(value, |(value, _)| *value) {
            Ok(at) => {
                group[at].1.plus_equals(*diff);
                has_zero |= group[at].1.is_zero();
            }
            Err(_) => group.push((*value, (*diff).clone())),
        }
    }
    if known > 0 && group.len() > known {
        group.sort_by_key(|(value, _)| *value);
    }
    if has_zero {
        group.retain(|(_, diff)| !diff.is_zero());
    }
}
