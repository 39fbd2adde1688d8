//! Operators whose output for a key is a function of the key's values.

use std::ops::Range;
use std::rc::Rc;

use differential_dataflow::consolidation::consolidate;
use freshet_repr::{Datum, Diff, Result, Row, RowRef};

use super::backlog::{Send, by_key};
use super::operator::OutputBuffer;
use super::{Keyed, Renderer, Rows, Updates};
use crate::arrangement::{
    self, Arrangement, Batch, Builder, Hashed, KeyColumn, Place, Trace, TraceCursor, Weight,
};
use crate::memory_account::{Activation, MemoryAccount};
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
            let output = reduce_in_loop(input, name, logic, Rc::clone(&self.account));
            self.gauge(&output);
            return self.flatten(output, move |key, value| item(key, value.to_row())).inner;
        }
        by_key(
            input.stream,
            Some(input.trace),
            name,
            &self.account,
            move |batch, keys, earlier, activation, send| {
                let mut replay = Replay::new(batch, activation, &item, send);
                for key in keys {
                    replay.whole_group(key, earlier, &mut logic);
                    if activation.is_spent() {
                        return;
                    }
                }
                replay.finish();
            },
        )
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

/// Outside loops, stamps follow one another. So a key's last output can be computed again, and need
/// not be kept.
pub struct Replay<'a, R: Weight, D> {
    batch: &'a Batch<R>,
    activation: &'a Activation<'a>,
    item: &'a dyn Fn(RowRef<'_>, Row) -> D,
    send: Send<'a, D>,
    buffer: OutputBuffer<D>,
    places: Vec<Place>,
    group: Vec<(RowRef<'a>, R)>,
    changes: Vec<Change<'a, R>>,
    before: Vec<(Row, Diff)>,
    after: Vec<(Row, Diff)>,
}

impl<'a, R: Weight, D> Replay<'a, R, D> {
    pub fn new(
        batch: &'a Batch<R>,
        activation: &'a Activation<'a>,
        item: &'a dyn Fn(RowRef<'_>, Row) -> D,
        send: Send<'a, D>,
    ) -> Self {
        let (buffer, places, group, changes, before, after) = Default::default();
        Replay { batch, activation, item, send, buffer, places, group, changes, before, after }
    }

    /// For a key of the batch, with the positions of its values.
    pub fn whole_group(
        &mut self,
        (key, values): (Hashed<'_>, Range<usize>),
        earlier: &'a TraceCursor<R>,
        logic: &mut Logic<R>,
    ) {
        let mut group = std::mem::take(&mut self.group);
        earlier.find(key, &mut self.places);
        for same in earlier.by_value(&self.places) {
            let mut diffs = earlier.updates(same).map(|(_, diff)| diff);
            let mut sum = diffs.next().cloned().unwrap_or_default();
            diffs.for_each(|diff| sum.plus_equals(diff));
            group.extend((!sum.is_zero()).then(|| (earlier.value(same[0]), sum)));
        }
        self.steps((key.row, values), |changes, output| {
            apply(&mut group, changes);
            if !group.is_empty() {
                logic(key.row, &group, output);
            }
        });
        group.clear();
        self.group = group;
    }

    /// `step` gives the key's output after no changes, and then after those of each time in turn.
    pub fn steps(
        &mut self,
        (key, values): (RowRef<'_>, Range<usize>),
        mut step: impl FnMut(&[Change<'a, R>], &mut Vec<(Row, Diff)>),
    ) {
        let Replay { batch, changes, before, after, buffer, .. } = self;
        step(&[], before);
        changes.clear();
        for at in values {
            let value = arrangement::value(batch, at);
            changes
                .extend(arrangement::updates(batch, at).map(|(stamp, diff)| (stamp, value, diff)));
        }
        changes.sort_by_key(|(stamp, ..)| stamp.time);
        let mut times = changes.chunk_by(|a, b| a.0.time == b.0.time).peekable();
        while let Some(changes) = times.next() {
            step(changes, after);
            let copied = times.peek().map(|_| after.iter().map(|it| it.0.bytes().len()).sum());
            if self.activation.lacks_room(copied.unwrap_or(0)) {
                return;
            }
            let kept = times.peek().map(|_| after.clone());
            after.extend(before.drain(..).map(|(value, diff)| (value, -diff)));
            consolidate(after);
            for (value, diff) in after.drain(..) {
                let bytes = key.bytes().len() + value.bytes().len();
                buffer.push(((self.item)(key, value), changes[0].0.clone(), diff), bytes);
                if buffer.is_full() {
                    (self.send)(buffer);
                }
            }
            before.extend(kept.into_iter().flatten());
        }
    }

    pub fn finish(mut self) {
        (self.send)(&mut self.buffer);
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

fn reduce_in_loop<'scope, R: Weight>(
    input: Arrangement<'scope, R>,
    name: &str,
    mut logic: Logic<R>,
    account: Rc<MemoryAccount>,
) -> Arrangement<'scope> {
    input.reduce_abelian::<_, Builder, Trace, KeyColumn, _>(
        name,
        move |key, group, output| {
            let activation = account.activation();
            if !activation.is_spent() {
                logic(key.row, group, output);
            }
            // A change that no group has made before reaches the next operator, which keeps its
            // capability and passes nothing on.
            if activation.is_spent() {
                *output = vec![(Row::default(), Diff::from(i32::MIN))];
            }
        },
        |(staged_key, staged), key, updates| {
            if !updates.is_empty() {
                *staged_key = (key.hash, key.row.to_row());
                staged.append(updates);
            }
        },
    )
}
