//! Equi-joins of two arrangements. A join yields after a fixed number of pairs or bytes, even within a key.

mod lookup;
mod range;

use std::ops::Range;
use std::rc::Rc;

use differential_dataflow::AsCollection;
use differential_dataflow::consolidation::consolidate;
use differential_dataflow::lattice::Lattice;
use differential_dataflow::operators::join::{Fresh, JoinTactic, join_with_tactic};
use freshet_expr::{Mfp, Scalar};
use freshet_plan::physical::{JoinKey, Plan};
use freshet_repr::{Diff, Error, Row, RowRef, error};
use timely::Accountable;
use timely::dataflow::Stream;

use super::operator::{CONTAINER_BYTES, FallibleOutput};
use super::{Change, Renderer, Rows, Shared};
use crate::arrangement::{Arrangement, Batch, Hashed, Keys, Place, TraceCursor};
use crate::evaluator::Pass;
use crate::memory_account::{MemoryAccount, TURN_BYTES};
use crate::stamp::{Moment, Stamp};

/// The pairs of updates that one output container stands for, at most.
const PAIRS: usize = 1024;
/// And those of one turn.
const TURN_PAIRS: usize = 16 * PAIRS;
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
            new_from: self.new_from,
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
        (FUEL / TURN_PAIRS * self.pairs).max(self.bytes / (TURN_BYTES / FUEL)) as i64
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
    /// Pairs of updates before this are in the saved state.
    new_from: Moment,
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
        let is_left_fresh = matches!(fresh, Fresh::Input0);
        let (fresh, old) = if is_left_fresh { (left, right) } else { (right, left) };
        let [batch] = &fresh[..] else { unreachable!("batches arrive one at a time") };
        let has_new = |batch: &Batch| *batch.times.end() >= self.new_from;
        let [saved, new] = [0..self.new_from, self.new_from..Moment::MAX];
        let mut works = Vec::new();
        // Only an import has such updates. The few new ones of the other side look them up.
        if *batch.times.start() < self.new_from {
            for other in old.iter().filter(|other| has_new(other)) {
                let leading = Side::new(vec![Batch::clone(other)], old_floor.clone(), new.clone());
                let sought = Side::new(fresh.clone(), fresh_floor.clone(), saved.clone());
                works.push(Work::new(self, (other, !is_left_fresh), [leading, sought]));
            }
        }
        if has_new(batch) {
            let sides =
                [Side::new(fresh.clone(), fresh_floor, new), Side::new(old, old_floor, ALL_TIMES)];
            works.push(Work::new(self, (batch, is_left_fresh), sides));
        }
        Box::new(works.into_iter().flatten())
    }
}

const ALL_TIMES: Range<Moment> = 0..Moment::MAX;

/// One input, with a piece of the current key loaded.
struct Side {
    cursor: TraceCursor,
    floor: Stamp,
    /// It has no updates but those of these times.
    times: Range<Moment>,
    /// Whether the key has more than one piece.
    has_pieces: bool,
    updates: Vec<(Stamp, Diff)>,
    /// Each with its range of `updates`.
    rows: Vec<(Place, Range<usize>)>,
    history: Vec<(Stamp, Diff)>,
}

impl Side {
    fn new(batches: Vec<Batch>, floor: Stamp, times: Range<Moment>) -> Side {
        let (has_pieces, updates, rows, history) = Default::default();
        Side { cursor: TraceCursor::new(batches), floor, times, has_pieces, updates, rows, history }
    }

    /// Returns whether the key has rows.
    #[inline]
    fn load(&mut self, key: Hashed<'_>) -> bool {
        self.cursor.seek(key);
        self.has_pieces = self.cursor.has_pieces();
        self.load_piece()
    }

    fn load_more(&mut self) -> bool {
        self.has_pieces && self.load_piece()
    }

    fn load_piece(&mut self) -> bool {
        let Side { cursor, floor, times, updates, rows, history, .. } = self;
        updates.clear();
        rows.clear();
        while rows.is_empty() && cursor.next_piece() {
            for same in cursor.by_value() {
                let own = cursor.updates(same).filter(|(stamp, _)| times.contains(&stamp.time));
                own.for_each(|(stamp, diff)| history.push((stamp.join(floor), *diff)));
                if history.len() > 1 {
                    consolidate(history);
                }
                if !history.is_empty() {
                    rows.push((same[0], updates.len()..updates.len() + history.len()));
                    updates.append(history);
                }
            }
        }
        !rows.is_empty()
    }

    fn row(&self, index: usize) -> (RowRef<'_>, &[(Stamp, Diff)]) {
        let (place, updates) = self.rows[index].clone();
        (self.cursor.value(place), &self.updates[updates])
    }
}

/// The join of one batch, which *leads*, with those of the other side.
struct Work {
    tactic: Tactic,
    /// It stays on disk until its turn comes.
    batch: Option<Batch>,
    keys: Option<Keys>,
    is_left_leading: bool,
    left: Side,
    right: Side,
    /// The next pair among the loaded rows.
    position: Option<(usize, usize)>,
}

impl Work {
    fn new(
        tactic: &Tactic,
        (batch, is_left_leading): (&Batch, bool),
        [leading, sought]: [Side; 2],
    ) -> Work {
        let (left, right) = if is_left_leading { (leading, sought) } else { (sought, leading) };
        let (tactic, batch) = (tactic.clone(), Some(Batch::clone(batch)));
        Work { tactic, batch, keys: None, is_left_leading, left, right, position: None }
    }

    /// Goes to the next key, and loads it if both sides have it.
    fn next_key(&mut self) -> Option<()> {
        if let Some(batch) = self.batch.take() {
            self.keys = Some(Keys::new(batch));
        }
        let (leading, sought) = match self.is_left_leading {
            true => (&mut self.left, &mut self.right),
            false => (&mut self.right, &mut self.left),
        };
        let key = self.keys.as_mut()?.next_start()?.0.key;
        let has_pairs =
            can_match(key.row, &self.tactic.nulls_match) && sought.load(key) && leading.load(key);
        self.position = has_pairs.then_some((0, 0));
        Some(())
    }

    #[inline]
    fn pair_after(&mut self, (left, right): (usize, usize)) -> Option<(usize, usize)> {
        if right + 1 < self.right.rows.len() {
            return Some((left, right + 1));
        } else if left + 1 < self.left.rows.len() {
            return Some((left + 1, 0));
        }
        let has_more = self.right.load_more()
            || self.left.load_more()
                && (!self.right.has_pieces
                    || self.right.load(self.keys.as_ref()?.present()?.0.key));
        has_more.then_some((0, 0))
    }

    fn join_pair(&mut self, (left, right): (usize, usize), joined: &mut Joined) {
        let (left, left_updates) = self.left.row(left);
        let (right, right_updates) = self.right.row(right);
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
        // Work that never ends keeps its capability.
        let whole_turn = || Some(Joined { pairs: TURN_PAIRS, ..Joined::default() });
        if account.turn.must_wait() {
            return whole_turn();
        }
        let mut keys = 0;
        while joined.pairs + keys < PAIRS
            && joined.bytes < CONTAINER_BYTES
            && !activation.is_spent()
        {
            if let Some(pair) = self.position {
                self.join_pair(pair, &mut joined);
                self.position = self.pair_after(pair);
            } else if self.next_key().is_some() {
                keys += 1;
            } else {
                self.keys = None;
                break;
            }
            if account.turn.is_over_after(1) {
                joined.pairs = TURN_PAIRS;
            }
        }
        if activation.is_spent() {
            return whole_turn();
        } else if self.keys.is_some() {
            account.turn.note_heavy();
            joined.pairs += keys;
        }
        (joined.pairs > 0).then_some(joined)
    }
}
