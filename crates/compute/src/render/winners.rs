//! Operators whose output a few values of each group decide: `min`, `max` and `LIMIT`.
//!
//! Each value is arranged once. A small group is read whole when it changes, and a large one gets a
//! [`Tree`]. In a loop, where stamps have no order, groups are thinned out in buckets instead.

mod tree;

use std::cell::Cell;
use std::rc::Rc;

use foldhash::HashMap;
use freshet_repr::{Datum, Diff, Result, Row, RowRef};

use self::tree::{LEAF_VALUES, Tree, Values};
use super::backlog::by_key;
use super::group::{Group, Logic, Replay};
use super::{Keyed, Renderer, Rows, Updates};
use crate::arrangement::Router;
use crate::protocol::{Footprint, key_hash};
use crate::stamp::{Moment, Stamp};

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
        Contest { values, mut thin }: Contest<'scope>,
        name: &str,
        logic: impl FnMut(RowRef<'_>, Group<'_, '_>, &mut Vec<(Row, Diff)>) + 'static,
        item: impl Fn(RowRef<'_>, Row) -> D + 'static,
    ) -> Updates<'scope, (D, Stamp, Diff)> {
        if self.depth > 0 {
            return self.reduce(values, name, logic, item);
        }
        let (input, mut logic) = (self.arrange(values, name), Box::new(logic) as Logic<Diff>);
        let (mut trees, bytes) = (HashMap::<Row, Tree>::default(), Rc::new(Cell::new(0)));
        let gauge = Rc::clone(&bytes);
        self.metering.add_gauge(move || Footprint { rows: 0, bytes: gauge.get() as u64 });
        by_key(
            input.stream,
            Some(input.trace),
            name,
            &self.account,
            move |batch, keys, earlier, activation, send| {
                let mut replay = Replay::new(batch, activation, &item, send);
                for (key, new) in keys {
                    let tree =
                        if trees.is_empty() { None } else { trees.remove(&key.row.to_row()) };
                    let stored = earlier.runs(key).map(|(_, run)| run.len()).sum::<usize>();
                    if tree.is_none() && stored + new.len() <= LEAF_VALUES {
                        replay.whole_group((key, new), earlier, &mut logic);
                    } else {
                        let mut values =
                            Values { runs: earlier.runs(key).collect(), time: Moment::MAX };
                        bytes.update(|all| all - tree.as_ref().map_or(0, Tree::bytes));
                        let mut tree = tree.unwrap_or_else(|| Tree::of(&values, &mut *thin));
                        values.runs.push((batch, new.clone()));
                        replay.steps((key.row, new), |changes, output| {
                            if let Some((stamp, ..)) = changes.first() {
                                let changes =
                                    Vec::from_iter(changes.iter().map(|it| (it.1, *it.2)));
                                values.time = stamp.time;
                                tree.update(&changes, &values, &mut *thin);
                            }
                            if tree.bytes() > 0 {
                                logic(key.row, &tree.candidates(), output);
                            }
                        });
                        bytes.update(|all| all + tree.bytes());
                        trees.extend((tree.bytes() > 0).then(|| (key.row.to_row(), tree)));
                    }
                    if activation.is_spent() {
                        return;
                    }
                }
                replay.finish();
            },
        )
    }
}
