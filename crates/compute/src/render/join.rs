//! Equi-joins of two arrangements. A join yields after a fixed number of pairs, even within a key.

use std::ops::Range;
use std::rc::Rc;

use differential_dataflow::AsCollection;
use differential_dataflow::consolidation::consolidate;
use differential_dataflow::lattice::Lattice;
use differential_dataflow::operators::join::{Fresh, JoinTactic, join_with_tactic};
use differential_dataflow::trace::cursor::{CursorList, cursor_list};
use differential_dataflow::trace::{Cursor, Navigable};
use freshet_expr::{Mfp, Scalar};
use freshet_plan::physical::{JoinKey, Plan};
use freshet_repr::{Diff, Error, Row, RowRef, error};
use timely::Accountable;

use super::operator::Outcome;
use super::{Change, Renderer, Rows, Shared, Updates};
use crate::arrangement::{Arrangement, Batch, Keyed};
use crate::evaluator::Evaluator;
use crate::stamp::Stamp;

/// The pairs of updates that one output container stands for, at most.
const PAIRS: usize = 1024;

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
        let nulls_match: Rc<[bool]> = keys.iter().map(|key| key.nulls_match).collect();
        let left =
            self.join_input(left, keys.iter().map(|key| key.left.clone()).collect(), &nulls_match);
        let right = self.join_input(
            right,
            keys.iter().map(|key| key.right.clone()).collect(),
            &nulls_match,
        );
        let tactic = Tactic {
            then: Rc::new(then.clone()),
            nulls_match,
            as_of: Stamp::at(self.as_of),
            evaluator: self.evaluator.clone(),
        };
        let joined = join_with_tactic(left, right, "Join", tactic);
        let rows = self.fallible(joined, "JoinOutput", |joined: &mut Joined, outcome| {
            *outcome = std::mem::take(&mut joined.outcome);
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

    /// Pairs each row with its canonical key, if `keep` is true of that.
    pub(super) fn key_rows(
        &mut self,
        rows: Rows<'scope>,
        key: &[Scalar],
        keep: impl Fn(RowRef<'_>) -> bool + 'static,
    ) -> Updates<'scope, Keyed> {
        let (key, mut evaluator) = (key.to_vec(), self.evaluator.clone());
        self.try_map(rows, "Key", move |row| {
            let key = evaluator.run(&[row.as_ref()], |scratch| scratch.key(&key))?.canonical;
            Ok(keep(key.as_ref()).then_some((key, row)))
        })
    }
}

fn can_match(key: RowRef<'_>, nulls_match: &[bool]) -> bool {
    key.iter().zip(nulls_match).all(|(value, nulls_match)| *nulls_match || !value.is_null())
}

#[derive(Default)]
struct Joined {
    outcome: Outcome<Change>,
    pairs: usize,
}

impl Accountable for Joined {
    /// The join's driver yields after a million records. Counting the pairs that were tried, each
    /// as several records, makes it yield within milliseconds even when a filter drops them all.
    fn record_count(&self) -> i64 {
        16 * self.pairs as i64
    }
}

#[derive(Clone)]
struct Tactic {
    then: Rc<Mfp>,
    nulls_match: Rc<[bool]>,
    as_of: Stamp,
    evaluator: Evaluator,
}

impl JoinTactic<Stamp, Batch, Batch, Joined> for Tactic {
    fn prep(
        &mut self,
        left: Vec<Batch>,
        right: Vec<Batch>,
        fresh: Fresh,
        meet: Stamp,
    ) -> Box<dyn Iterator<Item = Joined>> {
        // Every fresh stamp is at least `meet`, so the other side's history collapses up to there.
        let (fresh_floor, old_floor) = (self.as_of.clone(), self.as_of.join(&meet));
        let (left, right) = match fresh {
            Fresh::Input0 => (Side::new(left, fresh_floor), Side::new(right, old_floor)),
            Fresh::Input1 => (Side::new(left, old_floor), Side::new(right, fresh_floor)),
        };
        Box::new(Work { tactic: self.clone(), left, right, position: (0, 0) })
    }
}

/// One input, with the rows of the current key loaded.
struct Side {
    batches: Vec<Batch>,
    cursor: CursorList<<Batch as Navigable>::Cursor>,
    floor: Stamp,
    bytes: Vec<u8>,
    updates: Vec<(Stamp, Diff)>,
    /// Ranges of `bytes` and of `updates`.
    rows: Vec<(Range<usize>, Range<usize>)>,
    history: Vec<(Stamp, Diff)>,
}

impl Side {
    fn new(batches: Vec<Batch>, floor: Stamp) -> Side {
        let (cursor, batches) = cursor_list(batches);
        let (bytes, updates, rows, history) = Default::default();
        Side { batches, cursor, floor, bytes, updates, rows, history }
    }

    fn load_key(&mut self) {
        self.bytes.clear();
        self.updates.clear();
        self.rows.clear();
        while let Some(row) = self.cursor.get_val(&self.batches) {
            let (history, floor) = (&mut self.history, &self.floor);
            self.cursor
                .map_times(&self.batches, |stamp, diff| history.push((stamp.join(floor), *diff)));
            consolidate(history);
            if !history.is_empty() {
                let start = (self.bytes.len(), self.updates.len());
                self.bytes.extend_from_slice(row.0.bytes());
                self.updates.append(history);
                self.rows.push((start.0..self.bytes.len(), start.1..self.updates.len()));
            }
            self.cursor.step_val(&self.batches);
        }
    }

    fn row(&self, index: usize) -> (RowRef<'_>, &[(Stamp, Diff)]) {
        let (bytes, updates) = self.rows[index].clone();
        (RowRef::from_bytes(&self.bytes[bytes]), &self.updates[updates])
    }
}

/// The join of new batches on one side with the earlier ones on the other.
struct Work {
    tactic: Tactic,
    left: Side,
    right: Side,
    /// The next pair among the loaded rows.
    position: (usize, usize),
}

impl Work {
    /// Loads the next key that both sides have.
    fn next_key(&mut self) -> Option<()> {
        let (left, right) = (&mut self.left, &mut self.right);
        loop {
            let left_key = left.cursor.get_key(&left.batches)?;
            let right_key = right.cursor.get_key(&right.batches)?;
            match left_key.cmp(&right_key) {
                std::cmp::Ordering::Less => left.cursor.seek_key(&left.batches, right_key),
                std::cmp::Ordering::Greater => right.cursor.seek_key(&right.batches, left_key),
                std::cmp::Ordering::Equal => {
                    let matches = can_match(left_key.0, &self.tactic.nulls_match);
                    for side in [&mut *left, &mut *right] {
                        if matches {
                            side.load_key();
                        }
                        side.cursor.step_key(&side.batches);
                    }
                    if matches {
                        self.position = (0, 0);
                        return Some(());
                    }
                }
            }
        }
    }

    fn join_pair(&mut self, joined: &mut Joined) {
        let (left, left_updates) = self.left.row(self.position.0);
        let (right, right_updates) = self.right.row(self.position.1);
        joined.pairs += left_updates.len() * right_updates.len();
        let Some(result) =
            self.tactic.evaluator.apply(&self.tactic.then, &[left, right]).transpose()
        else {
            return;
        };
        let mut results = std::iter::repeat_n(result, left_updates.len() * right_updates.len());
        for (left_stamp, left_diff) in left_updates {
            for ((right_stamp, right_diff), result) in right_updates.iter().zip(&mut results) {
                let stamp = left_stamp.join(right_stamp);
                let sign = left_diff.signum() * right_diff.signum();
                match (left_diff.checked_mul(*right_diff), result) {
                    (Some(diff), Ok::<Row, _>(row)) => {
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
        let mut joined = Joined::default();
        while joined.pairs < PAIRS {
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
        (joined.pairs > 0).then_some(joined)
    }
}
