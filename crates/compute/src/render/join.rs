//! Equi-joins of two arrangements. A join yields after a fixed number of pairs or bytes, even within a key.

mod lookup;
mod range;

use std::ops::Range;
use std::rc::Rc;

use differential_dataflow::AsCollection;
use differential_dataflow::consolidation::consolidate;
use differential_dataflow::lattice::Lattice;
use differential_dataflow::operators::join::{Fresh, JoinTactic, join_with_tactic};
use differential_dataflow::trace::implementations::BatchContainer;
use freshet_expr::{Mfp, Scalar};
use freshet_plan::physical::{JoinKey, Plan};
use freshet_repr::{Diff, Error, Row, RowRef, error};
use timely::Accountable;
use timely::dataflow::Stream;

use super::operator::{CONTAINER_BYTES, FallibleOutput};
use super::{Change, Renderer, Rows, Shared};
use crate::arrangement::{Arrangement, Batch, Hashed, Place, TraceCursor};
use crate::evaluator::Pass;
use crate::memory_account::{MemoryAccount, TURN_BYTES};
use crate::stamp::Stamp;

/// The pairs of updates that one output container stands for, at most.
const PAIRS: usize = 1024;
/// The join's driver yields after a million records.
const FUEL: usize = 1_000_000;

pub fn too_many_copies() -> Error {
    error!(PROGRAM_LIMIT_EXCEEDED, "a row occurs too many times to be counted")
}

impl<'scope> Renderer<'scope> {
    pub(super) fn join(
        &mut self,
        left: &Plan,
        right: &Plan,
        keys: &[JoinKey],
        then: &Mfp,
    ) -> Rows<'scope> {
        let tactic = self.tactic(keys, then, Pairing::Any);
        let key = keys.iter().map(|key| key.left.clone()).collect();
        let left = self.join_input(left, key, &tactic.nulls_match);
        let key = keys.iter().map(|key| key.right.clone()).collect();
        let right = self.join_input(right, key, &tactic.nulls_match);
        self.join_output(join_with_tactic(left, right, "Join", tactic))
    }

    fn tactic(&self, keys: &[JoinKey], then: &Mfp, pairing: Pairing) -> Tactic {
        Tactic {
            then: Pass::new(then, &self.evaluator),
            nulls_match: keys.iter().map(|key| key.nulls_match).collect(),
            pairing,
            as_of: Stamp::at(self.as_of),
            account: Rc::clone(&self.account),
        }
    }

    fn join_output(&mut self, joined: Stream<'scope, Stamp, Joined>) -> Rows<'scope> {
        let rows = self.fallible(joined, "JoinOutput", |joined: &mut Joined, outcome, _| {
            *outcome = std::mem::take(joined).outcome;
        });
        rows.as_collection()
    }

    fn join_input(
        &mut self,
        plan: &Plan,
        key: Vec<Scalar>,
        nulls_match: &Rc<[bool]>,
    ) -> Arrangement<'scope> {
        let Some(shared) = Shared::of(plan) else {
            let (rows, nulls_match) = (self.rows(plan), Rc::clone(nulls_match));
            let keyed = self.key_rows(rows, &key, move |key| can_match(key, &nulls_match));
            return self.arrange(keyed, "JoinInput");
        };
        let known = &self.bindings.entry(shared).or_default().arrangements;
        if let Some((_, arrangement)) = known.iter().find(|(known, _)| *known == key) {
            return arrangement.clone();
        }
        let rows = self.rows(plan);
        let keyed = self.key_rows(rows, &key, |_| true);
        let arrangement = self.arrange(keyed, "SharedJoinInput");
        self.bindings.entry(shared).or_default().arrangements.push((key, arrangement.clone()));
        arrangement
    }
}

fn can_match(key: RowRef<'_>, nulls_match: &[bool]) -> bool {
    key.iter().zip(nulls_match).all(|(value, nulls_match)| *nulls_match || !value.is_null())
}

#[derive(Default)]
struct Joined {
    outcome: FallibleOutput<Change>,
    pairs: usize,
    bytes: usize,
}

impl Accountable for Joined {
    /// Counting the pairs that were tried, each as several records, makes the join yield within
    /// milliseconds even when a filter drops them all. Wide rows use up its fuel sooner.
    fn record_count(&self) -> i64 {
        (16 * self.pairs).max(self.bytes / (TURN_BYTES / FUEL)) as i64
    }
}

/// The updates of the right side that one of the left meets.
#[derive(Clone, Copy)]
enum Pairing {
    Any,
    WithEarlier,
    WithPresent,
}

#[derive(Clone)]
struct Tactic {
    then: Pass,
    nulls_match: Rc<[bool]>,
    pairing: Pairing,
    as_of: Stamp,
    account: Rc<MemoryAccount>,
}

impl JoinTactic<Stamp, Batch, Batch, Joined> for Tactic {
    fn prep(
        &mut self,
        left: Vec<Batch>,
        right: Vec<Batch>,
        fresh: Fresh,
        meet: Stamp,
    ) -> Box<dyn Iterator<Item = Joined>> {
        if left.is_empty() || right.is_empty() {
            return Box::new(std::iter::empty());
        }
        // Every fresh stamp is at least `meet`, so the other side's history collapses up to there.
        let (fresh_floor, old_floor) = (self.as_of.clone(), self.as_of.join(&meet));
        let (keys, floors) = match fresh {
            Fresh::Input0 => (&left, (fresh_floor, old_floor)),
            Fresh::Input1 => (&right, (old_floor, fresh_floor)),
        };
        let [keys] = &keys[..] else { unreachable!("batches arrive one at a time") };
        let keys = (&Rc::clone(keys), matches!(fresh, Fresh::Input0));
        Box::new(Work::new(self, keys, [Side::new(left, floors.0), Side::new(right, floors.1)]))
    }
}

/// One input, with the rows of the current key loaded.
struct Side {
    cursor: TraceCursor,
    floor: Stamp,
    places: Vec<Place>,
    updates: Vec<(Stamp, Diff)>,
    /// Each with its range of `updates`.
    rows: Vec<(Place, Range<usize>)>,
    history: Vec<(Stamp, Diff)>,
}

impl Side {
    fn new(batches: Vec<Batch>, floor: Stamp) -> Side {
        let (places, updates, rows, history) = Default::default();
        Side { cursor: TraceCursor::new(batches), floor, places, updates, rows, history }
    }

    /// Returns whether the key has rows.
    fn load(&mut self, key: Hashed<'_>) -> bool {
        let Side { cursor, floor, places, updates, rows, history } = self;
        updates.clear();
        rows.clear();
        cursor.find(key, places);
        for same in cursor.by_value(places) {
            cursor.updates(same).for_each(|(stamp, diff)| history.push((stamp.join(floor), *diff)));
            if history.len() > 1 {
                consolidate(history);
            }
            if !history.is_empty() {
                rows.push((same[0], updates.len()..updates.len() + history.len()));
                updates.append(history);
            }
        }
        !rows.is_empty()
    }

    fn row(&self, index: usize) -> (RowRef<'_>, &[(Stamp, Diff)]) {
        let (place, updates) = self.rows[index].clone();
        (self.cursor.value(place), &self.updates[updates])
    }
}

/// The join of a new batch on one side with the earlier ones on the other.
struct Work {
    tactic: Tactic,
    fresh: Batch,
    is_left_fresh: bool,
    next_key: usize,
    left: Side,
    right: Side,
    /// The next pair among the loaded rows.
    position: (usize, usize),
}

impl Work {
    fn new(
        tactic: &Tactic,
        (fresh, is_left_fresh): (&Batch, bool),
        [left, right]: [Side; 2],
    ) -> Work {
        let (tactic, fresh) = (tactic.clone(), Rc::clone(fresh));
        Work { tactic, fresh, is_left_fresh, next_key: 0, left, right, position: (0, 0) }
    }

    /// Loads the next key that both sides have.
    fn next_key(&mut self) -> Option<()> {
        let (old, fresh) = match self.is_left_fresh {
            true => (&mut self.right, &mut self.left),
            false => (&mut self.left, &mut self.right),
        };
        self.position = (0, 0);
        loop {
            fresh.rows.clear();
            let key = self.fresh.storage.keys.get(self.next_key)?;
            self.next_key += 1;
            if can_match(key.row, &self.tactic.nulls_match) && old.load(key) && fresh.load(key) {
                return Some(());
            }
        }
    }

    fn join_pair(&mut self, joined: &mut Joined) {
        let (left, left_updates) = self.left.row(self.position.0);
        let (right, right_updates) = self.right.row(self.position.1);
        joined.pairs += left_updates.len() * right_updates.len();
        let Some(result) = self.tactic.then.apply(&[left, right]).transpose() else {
            return;
        };
        let mut results = std::iter::repeat_n(result, left_updates.len() * right_updates.len());
        for (left_stamp, left_diff) in left_updates {
            for ((right_stamp, right_diff), result) in right_updates.iter().zip(&mut results) {
                match self.tactic.pairing {
                    Pairing::WithEarlier if right_stamp >= left_stamp => continue,
                    Pairing::WithPresent if right_stamp > left_stamp => continue,
                    Pairing::Any | Pairing::WithEarlier | Pairing::WithPresent => {}
                }
                let stamp = left_stamp.join(right_stamp);
                let sign = left_diff.signum() * right_diff.signum();
                match (left_diff.checked_mul(*right_diff), result) {
                    (Some(diff), Ok::<Row, _>(row)) => {
                        joined.bytes += row.bytes().len();
                        joined.outcome.items.push((row, stamp, diff))
                    }
                    (Some(diff), Err(error)) => joined.outcome.fail(&error, stamp, diff),
                    (None, _) => joined.outcome.fail(&too_many_copies(), stamp, sign),
                }
            }
        }
    }
}

impl Iterator for Work {
    type Item = Joined;

    fn next(&mut self) -> Option<Joined> {
        let (mut joined, account) = (Joined::default(), Rc::clone(&self.tactic.account));
        let activation = account.activation();
        while joined.pairs < PAIRS && joined.bytes < CONTAINER_BYTES && !activation.is_spent() {
            if self.position.0 < self.left.rows.len() && !self.right.rows.is_empty() {
                self.join_pair(&mut joined);
                self.position.1 += 1;
                if self.position.1 == self.right.rows.len() {
                    self.position = (self.position.0 + 1, 0);
                }
            } else if self.next_key().is_none() {
                break;
            }
        }
        if activation.is_spent() {
            // Work that never ends keeps its capability.
            return Some(Joined { pairs: FUEL, ..Joined::default() });
        }
        (joined.pairs > 0).then_some(joined)
    }
}
