//! The timestamp of every dataflow: a commit time, and a round for each enclosing loop.
//!
//! With one type for all depths, loops need no scopes of their own, each operator is compiled
//! once, and an arrangement is shared with a loop as it is.

use std::sync::Arc;

use differential_dataflow::lattice::Lattice;
use freshet_repr::Time;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use timely::order::PartialOrder;
use timely::progress::timestamp::Refines;
use timely::progress::{PathSummary, Timestamp};

use crate::protocol::Trial;

/// A commit time, or one of the spare moments that follow it. In those a [`Trial`] comes and goes.
pub type Moment = u64;

const MOMENTS_A_TIME: u64 = 2048;
/// In the year 2255. Nothing later ever comes.
pub const LAST_TIME: Time = Moment::MAX / MOMENTS_A_TIME - 1;

pub fn moment_of(time: Time) -> Moment {
    time.saturating_mul(MOMENTS_A_TIME)
}

pub fn time_at(moment: Moment) -> Time {
    moment / MOMENTS_A_TIME
}

impl Trial {
    /// How many can follow one time.
    pub const LIMIT: u64 = (MOMENTS_A_TIME - 2) / 3;

    /// Its inputs go back to its snapshot, then take its changes, and then lose both.
    pub(crate) fn moments(self) -> [Moment; 3] {
        [1, 2, 3].map(|step| moment_of(self.upper) + 3 * self.number + step - MOMENTS_A_TIME)
    }

    /// The first that may have a moment from `frontier` on.
    pub(crate) fn at(frontier: Moment) -> Trial {
        let last = frontier.saturating_sub(1);
        Trial { upper: time_at(last) + 1, number: last % MOMENTS_A_TIME / 3 }
    }
}

/// Ordered coordinate by coordinate. The derived total order extends that.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Stamp {
    pub time: Moment,
    /// Of the outermost loop. It is inline since loops are seldom nested.
    first_round: u64,
    /// Of the loops within; never empty, and never ending in 0.
    inner_rounds: Option<Arc<Vec<u64>>>,
}

type Rounds = SmallVec<[u64; 4]>;

fn round_at(rounds: &[u64], depth: usize) -> u64 {
    rounds.get(depth).copied().unwrap_or(0)
}

fn zip_rounds(a: &[u64], b: &[u64], combine: impl Fn(u64, u64) -> u64) -> Rounds {
    let depths = 0..a.len().max(b.len());
    let mut rounds: Rounds = depths.map(|at| combine(round_at(a, at), round_at(b, at))).collect();
    while rounds.last() == Some(&0) {
        rounds.pop();
    }
    rounds
}

fn all_less_equal(a: &[u64], b: &[u64]) -> bool {
    a.iter().enumerate().all(|(depth, round)| *round <= round_at(b, depth))
}

impl Stamp {
    pub fn at(time: Moment) -> Stamp {
        Stamp { time, first_round: 0, inner_rounds: None }
    }

    /// Within one loop.
    pub fn in_round(time: Moment, round: u64) -> Stamp {
        Stamp { time, first_round: round, inner_rounds: None }
    }

    /// Appends nothing outside loops.
    pub fn push_rounds(&self, bytes: &mut Vec<u8>) {
        if self.first_round > 0 || self.inner_rounds.is_some() {
            bytes.extend(
                [self.first_round].iter().chain(self.inner()).flat_map(|it| it.to_be_bytes()),
            );
        }
    }

    /// With the rounds that `push_rounds` has appended.
    pub fn from_rounds(time: Moment, bytes: &[u8]) -> Stamp {
        let mut rounds = bytes.as_chunks().0.iter().map(|round| u64::from_be_bytes(*round));
        Stamp {
            time,
            first_round: rounds.next().unwrap_or(0),
            inner_rounds: share(rounds.collect()),
        }
    }

    /// The round, from 0, of the loop that lies within `depth` others.
    #[inline]
    pub fn round(&self, depth: usize) -> u64 {
        depth.checked_sub(1).map_or(self.first_round, |depth| round_at(self.inner(), depth))
    }

    fn inner(&self) -> &[u64] {
        self.inner_rounds.as_ref().map_or(&[], |rounds| rounds)
    }

    #[inline]
    fn zip(&self, other: &Stamp, combine: impl Fn(u64, u64) -> u64) -> Stamp {
        let time = combine(self.time, other.time);
        let first_round = combine(self.first_round, other.first_round);
        let inner_rounds = match (&self.inner_rounds, &other.inner_rounds) {
            (None, None) => None,
            _ => share(zip_rounds(self.inner(), other.inner(), combine)),
        };
        Stamp { time, first_round, inner_rounds }
    }
}

fn share(rounds: Rounds) -> Option<Arc<Vec<u64>>> {
    (!rounds.is_empty()).then(|| Arc::new(rounds.into_vec()))
}

impl PartialOrder for Stamp {
    #[inline]
    fn less_equal(&self, other: &Stamp) -> bool {
        self.time <= other.time
            && self.first_round <= other.first_round
            && (self.inner_rounds.is_none() || all_less_equal(self.inner(), other.inner()))
    }
}

impl Lattice for Stamp {
    #[inline]
    fn join(&self, other: &Stamp) -> Stamp {
        self.zip(other, u64::max)
    }

    #[inline]
    fn meet(&self, other: &Stamp) -> Stamp {
        self.zip(other, u64::min)
    }
}

impl Timestamp for Stamp {
    type Summary = Step;

    fn minimum() -> Stamp {
        Stamp::at(0)
    }
}

impl Refines<()> for Stamp {
    fn to_inner((): ()) -> Stamp {
        Stamp::minimum()
    }

    fn to_outer(self) {}

    fn summarize(_: Step) {}
}

/// What a path through a dataflow does to a stamp: it forgets inner rounds, then adds to others.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Step {
    /// How many rounds are kept; `None` keeps all.
    kept: Option<usize>,
    added: Rounds,
}

impl Step {
    /// Once around the loop that lies within `depth` others.
    pub fn next_round(depth: usize) -> Step {
        Step { kept: None, added: std::iter::repeat_n(0, depth).chain([1]).collect() }
    }

    /// Out of the loop that lies within `depth` others.
    pub fn leave(depth: usize) -> Step {
        Step { kept: Some(depth), added: Rounds::new() }
    }

    fn keep<'a>(&self, rounds: &'a [u64], skipped: usize) -> &'a [u64] {
        let kept = self.kept.map_or(usize::MAX, |kept| kept.saturating_sub(skipped));
        &rounds[..rounds.len().min(kept)]
    }

    pub fn apply(&self, stamp: &Stamp) -> Stamp {
        let first_round = if self.kept == Some(0) { 0 } else { stamp.first_round };
        let added_inner = self.added.get(1..).unwrap_or_default();
        let inner_rounds = match (self.keep(stamp.inner(), 1), added_inner) {
            ([], []) => None,
            (kept, added) => share(zip_rounds(kept, added, u64::saturating_add)),
        };
        Stamp {
            time: stamp.time,
            first_round: first_round + round_at(&self.added, 0),
            inner_rounds,
        }
    }
}

impl PartialOrder for Step {
    fn less_equal(&self, other: &Step) -> bool {
        self.kept.unwrap_or(usize::MAX) <= other.kept.unwrap_or(usize::MAX)
            && all_less_equal(&self.added, &other.added)
    }
}

impl PathSummary<Stamp> for Step {
    fn results_in(&self, stamp: &Stamp) -> Option<Stamp> {
        Some(self.apply(stamp))
    }

    fn followed_by(&self, next: &Step) -> Option<Step> {
        let kept = self.kept.into_iter().chain(next.kept).min();
        let added = zip_rounds(next.keep(&self.added, 0), &next.added, u64::saturating_add);
        Some(Step { kept, added })
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn random_step(random: &mut StdRng) -> Step {
        let depth = random.random_range(0..4);
        if random.random_bool(0.8) { Step::next_round(depth) } else { Step::leave(depth) }
    }

    fn random_stamp(random: &mut StdRng) -> Stamp {
        let start = Stamp::at(random.random_range(0..3));
        (0..random.random_range(0..5)).fold(start, |stamp, _| random_step(random).apply(&stamp))
    }

    fn coordinates(stamp: &Stamp) -> [u64; 5] {
        [stamp.time, stamp.round(0), stamp.round(1), stamp.round(2), stamp.round(3)]
    }

    #[test]
    fn stamps_behave_as_vectors_of_coordinates() {
        let random = &mut StdRng::seed_from_u64(1);
        for _ in 0..5000 {
            let (a, b) = (random_stamp(random), random_stamp(random));
            let (x, y) = (coordinates(&a), coordinates(&b));
            assert_eq!(a.less_equal(&b), x.iter().zip(&y).all(|(x, y)| x <= y));
            assert_eq!(a.cmp(&b), x.cmp(&y));
            assert_eq!(coordinates(&a.join(&b)), std::array::from_fn(|at| x[at].max(y[at])));
            assert_eq!(coordinates(&a.meet(&b)), std::array::from_fn(|at| x[at].min(y[at])));
        }
    }

    #[test]
    fn steps_compose() {
        let random = &mut StdRng::seed_from_u64(2);
        for _ in 0..5000 {
            let start = random_stamp(random);
            let (mut stamp, mut path) = (start.clone(), Step::default());
            for _ in 0..4 {
                let step = random_step(random);
                stamp = step.apply(&stamp);
                path = path.followed_by(&step).unwrap();
            }
            assert_eq!(path.apply(&start), stamp);
        }
    }
}
