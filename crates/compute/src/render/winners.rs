//! Operators whose output a few values of each group decide: `min`, `max` and `LIMIT`.
//!
//! Each value is arranged once. A small group is read whole when it changes, and a large one gets a
//! tree. In a loop, where stamps have no order, groups are thinned out in buckets instead.

mod tree;

use std::collections::BTreeMap;

use freshet_repr::{Datum, Diff, Result, Row, RowRef};

use self::tree::{Editor, Forest, LEAF_VALUES};
use super::backlog::{Outlet, each_batch};
use super::group::{Group, Logic, Replay};
use super::{Keyed, Renderer, Rows, Updates};
use crate::arrangement::{Batch, Hashed, Keys, Router, TraceCursor};
use crate::protocol::key_hash;
use crate::stamp::{Moment, Stamp};
use crate::turn::Turn;

/// Keeps those values of a group that could win beside any others, and at least one.
pub type Thin = dyn FnMut(Group<'_, '_>, &mut Vec<(Row, Diff)>);

/// Takes a key and a value.
pub type Pair<'a> = &'a mut dyn FnMut(RowRef<'_>, RowRef<'_>);

/// In a loop, a change to a group of two million values reads three times this many.
const LOOP_FAN_IN: i64 = 128;
const LOOP_LEVELS: u32 = 2;
const BUCKETS_PER_WORKER: i64 = 4;

/// The values of groups, of which some that cannot win may be gone.
pub struct Contest<'scope> {
    values: Keyed<'scope>,
    thin: Box<Thin>,
}

fn in_bucket(bucket: i64, key: RowRef<'_>) -> Row {
    let mut bucketed = Row::pack([Datum::Int(bucket)]);
    bucketed.append(key);
    bucketed
}

impl<'scope> Renderer<'scope> {
    /// `pair` gives the key of a row and its value. If that key `is_empty`, the workers share the one group.
    pub(super) fn contest(
        &mut self,
        (input, is_empty): (Rows<'scope>, bool),
        mut pair: impl FnMut(RowRef<'_>, Pair<'_>) -> Result<()> + 'static,
        thin: impl FnMut(Group<'_, '_>, &mut Vec<(Row, Diff)>) + Clone + 'static,
    ) -> Contest<'scope> {
        let (levels, fan_in) = match (self.depth, self.scope.peers() as i64) {
            (0, workers) => (u32::from(is_empty && workers > 1), BUCKETS_PER_WORKER * workers),
            _ => (LOOP_LEVELS, LOOP_FAN_IN),
        };
        let buckets = fan_in.pow(levels) as u64;
        let mut values = self.try_pack(input, "Contest", move |row, stamp, diff, router| {
            pair(row, &mut |key, value| match buckets {
                1 => router.push(key, value, stamp, diff),
                _ => {
                    let bucket = (key_hash(value.bytes()) % buckets) as i64;
                    router.push(in_bucket(bucket, key).as_ref(), value, stamp, diff)
                }
            })
        });
        for level in (0..levels).rev() {
            let for_parent = move |key: RowRef<'_>, value| match (key.first(), key.split_at(1).1) {
                (Datum::Int(bucket), key) if level > 0 => (in_bucket(bucket / fan_in, key), value),
                (_, key) => (key.to_row(), value),
            };
            let (bucket, mut thin) =
                (Contest { values, thin: Box::new(thin.clone()) }, thin.clone());
            let logic = move |_: RowRef<'_>, group: Group<'_, '_>, out: &mut _| thin(group, out);
            let thinned = self.decide(bucket, "Bucket", logic, for_parent);
            values =
                self.pack(thinned, |(key, value): (Row, Row), stamp, diff, router: &mut Router| {
                    router.push(key.as_ref(), value.as_ref(), stamp, diff)
                });
        }
        Contest { values, thin: Box::new(thin) }
    }

    /// As [`Renderer::reduce`].
    pub(super) fn decide<D: Clone + 'static>(
        &mut self,
        Contest { values, thin }: Contest<'scope>,
        name: &str,
        logic: impl FnMut(RowRef<'_>, Group<'_, '_>, &mut Vec<(Row, Diff)>) + 'static,
        item: impl Fn(RowRef<'_>, Row) -> D + 'static,
    ) -> Updates<'scope, (D, Stamp, Diff)> {
        if self.depth > 0 {
            return self.reduce(values, name, logic, item);
        }
        let (input, mut logic) = (self.arrange(values, name), Box::new(logic) as Logic<Diff>);
        let mut forest = Forest::new(self.paged_map(false), thin);
        let decide = async move |batch: Batch, mut all: Vec<Batch>, outlet: &Outlet<D>| {
            let (mut keys, mut earlier) =
                (Keys::new(Batch::clone(&batch)), TraceCursor::new(all.clone()));
            all.push(Batch::clone(&batch));
            let (mut all, mut replay) = (TraceCursor::new(all), Replay::new(&item, outlet));
            while let Some((new, is_whole)) = keys.next_start() {
                let (key, tree) = (new.key, forest.tree(new.key));
                if tree.is_none() && is_whole && new.len() <= LEAF_VALUES {
                    earlier.seek(key);
                    if !earlier.has_more_than(LEAF_VALUES - new.len()) {
                        let work = replay.whole_group(&new, &mut earlier, &mut logic);
                        outlet.spend(work).await;
                        continue;
                    }
                }
                let mut tree = forest.edit(tree, key, &mut all);
                let mut output = |tree: &Editor<'_>, output: &mut Vec<_>| {
                    Some(tree.candidates())
                        .filter(|it| !it.is_empty())
                        .inspect(|it| logic(key.row, it, output));
                };
                if is_whole {
                    replay.steps(&new, |changes, results| {
                        if let Some((stamp, ..)) = changes.first() {
                            tree.update(
                                stamp.time,
                                &Vec::from_iter(changes.iter().map(|it| (it.1, *it.2))),
                            );
                        }
                        output(&tree, results);
                    });
                } else {
                    output(&tree, &mut replay.before);
                    let completed = |tree: &Editor<'_>, time| {
                        output(tree, &mut replay.after);
                        replay.send_difference(key.row, &Stamp::at(time), true);
                    };
                    update_in_pieces(&mut tree, (&batch, key), &outlet.turn, completed).await;
                    replay.before.clear();
                }
                tree.finish();
                outlet.spend(LEAF_VALUES + new.len()).await;
            }
        };
        each_batch(input.stream, Some(input.trace), name, &self.account, decide)
    }
}

/// For a key with several chunks of changes. A time with many of them gets a pass of its own, and those
/// of the times in between are gathered.
async fn update_in_pieces(
    tree: &mut Editor<'_>,
    (batch, key): (&Batch, Hashed<'_>),
    turn: &Turn,
    mut completed: impl FnMut(&Editor<'_>, Moment),
) {
    let (mut cursor, mut counts) = (TraceCursor::new(vec![Batch::clone(batch)]), BTreeMap::new());
    let many = batch.shelf().page_bytes / 16;
    if batch.times.start() == batch.times.end() {
        counts.insert(*batch.times.start(), many);
    } else {
        cursor.seek(key);
        while cursor.next_piece() {
            let updates = cursor.by_value().flat_map(|same| cursor.updates(same));
            updates.for_each(|(stamp, _)| *counts.entry(stamp.time).or_default() += 1);
            turn.spend(many).await;
        }
    }
    for times in Vec::from_iter(counts).chunk_by(|a, b| a.1 < many && b.1 < many) {
        let (wanted, mut gathered) =
            (times[0].0..=times[times.len() - 1].0, BTreeMap::<_, Vec<_>>::new());
        cursor.seek(key);
        while cursor.next_piece() {
            let mut changes = Vec::new();
            for same in cursor.by_value() {
                for (stamp, diff) in cursor.updates(same).filter(|it| wanted.contains(&it.0.time)) {
                    match times.len() {
                        1 => changes.push((cursor.value(same[0]), *diff)),
                        _ => gathered
                            .entry(stamp.time)
                            .or_default()
                            .push((cursor.value(same[0]).to_row(), *diff)),
                    }
                }
            }
            tree.update(*wanted.start(), &changes);
            turn.spend(many).await;
        }
        for (time, _) in times {
            let changes = gathered.get(time).into_iter().flatten();
            tree.update(*time, &Vec::from_iter(changes.map(|(row, diff)| (row.as_ref(), *diff))));
            completed(tree, *time);
        }
    }
}
