//! A dataflow that nobody waits for advances once in a round, so that it takes many small commits
//! in one step. One that is being read advances with every commit.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use freshet_compute::protocol::DataflowId;

const ROUND: Duration = Duration::from_millis(50);
/// How long one request to hurry holds. Readers renew it in half the time.
pub const HURRY: Duration = Duration::from_millis(500);

pub struct Pace {
    /// Each with the end of its hurry.
    hurried: BTreeMap<DataflowId, Instant>,
    /// Those that have had their turn in this round.
    served: BTreeSet<DataflowId>,
    /// Those of `served` that may have more to do.
    resting: BTreeSet<DataflowId>,
    next_round: Instant,
    /// Whether anything has committed in this round. More is then likely to come.
    has_commits: bool,
}

impl Pace {
    pub fn new() -> Pace {
        let (hurried, served, resting) = Default::default();
        Pace { hurried, served, resting, next_round: Instant::now(), has_commits: false }
    }

    /// Whether the dataflow may have a turn now. If not, a later `wake` returns it.
    pub fn admits(&mut self, run: DataflowId) -> bool {
        let must_rest = self.served.contains(&run) && !self.hurried.contains_key(&run);
        self.resting.extend(must_rest.then_some(run));
        !must_rest
    }

    pub fn end_turn(&mut self, run: DataflowId) {
        self.served.insert(run);
    }

    pub fn note_commits(&mut self) {
        self.has_commits = true;
    }

    /// Returns whether it was resting.
    pub fn hurry(&mut self, run: DataflowId) -> bool {
        self.hurried.insert(run, Instant::now() + HURRY);
        self.resting.remove(&run)
    }

    /// Starts the next round if it is due, and returns the dataflows that waited for it.
    pub fn wake(&mut self) -> BTreeSet<DataflowId> {
        let now = Instant::now();
        if now < self.next_round {
            return BTreeSet::new();
        }
        self.next_round = now + ROUND;
        self.hurried.retain(|_, end| *end > now);
        self.served.clear();
        self.has_commits = false;
        std::mem::take(&mut self.resting)
    }

    pub fn next_wake(&self) -> Option<Instant> {
        (self.has_commits || !self.resting.is_empty()).then_some(self.next_round)
    }

    pub fn has_hurry(&self) -> bool {
        !self.hurried.is_empty()
    }

    pub fn hurried(&self) -> impl Iterator<Item = DataflowId> {
        self.hurried.keys().copied()
    }

    pub fn is_hurried(&self, run: DataflowId) -> bool {
        self.hurried.contains_key(&run)
    }

    /// Whether news of commits can wait for the next round.
    pub fn is_dozing(&self) -> bool {
        self.next_wake().is_some() && self.hurried.is_empty()
    }
}
