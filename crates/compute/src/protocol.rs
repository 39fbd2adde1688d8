//! All that passes between a cluster's controller and its workers.

mod saved;

use std::collections::BTreeSet;
use std::sync::Arc;

use freshet_expr::Scalar;
use freshet_plan::Measures;
use freshet_plan::physical::{PinnedPlan, Plan};
use freshet_repr::{CollectionId, Diff, Error, Row, Time, Update};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub use self::saved::{SavedInput, SavedPart, SavedState, StateName};
pub use crate::saving::Root;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DataflowId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PeekId(pub u64);

/// Uncommitted changes that pass through a dataflow and out again, between the times before `upper` and
/// all later ones. No shard and no peek sees them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Trial {
    pub upper: Time,
    /// Among those of its `upper`.
    pub number: u64,
}

/// Those for one dataflow are followed in order. Every worker gets all but `Input` and `Try`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Order {
    /// With their size if the worker is to answer with [`Response::InputTaken`].
    Input { input: Input, updates: Vec<Update>, acknowledge: Option<usize> },
    /// The trial first takes back `commits`, and then makes `changes`.
    Try { trial: Trial, input: CollectionId, commits: Vec<Update>, changes: Vec<Update> },
    /// All inputs are complete before its `upper`, and so are the trials before it.
    Advance(Trial),
    /// Nobody will read the dataflow's arrangement before `since`.
    Compact { since: Time },
    /// The state as of the last advance. Each worker answers with [`Response::Saved`].
    Save,
    /// Nobody will ask for any save before the last one.
    Recorded,
}

/// Every worker gets `Create` and `Drop`, in the same order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    Create(Arc<Dataflow>),
    /// The bytes that one dataflow may hold.
    Budget(u64),
    Order(DataflowId, Order),
    /// Whether the dataflow must keep its output for now.
    HoldOutput(DataflowId, bool),
    /// For a process of workers: the files of all other state can go.
    Sweep(BTreeSet<StateName>),
    /// No other dataflow imports from it any more.
    Drop(DataflowId),
    /// Each worker answers with [`Response::Footprint`].
    Measure(DataflowId),
    /// Each worker answers with [`Response::Measures`].
    Analyze(DataflowId, PeekId),
    /// Each worker that gets it answers with a first [`Response::Page`].
    Peek(Peek),
    NextPage(PeekId),
    EndPeek(PeekId),
    Stop,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Response {
    /// With the size of the updates.
    InputTaken(usize),
    /// Output of complete times; at most one update for each row and time, over all workers.
    Output {
        dataflow: DataflowId,
        /// The position of its shard.
        part: usize,
        updates: Vec<Update>,
    },
    /// What the changes of a trial do to the output, also if they come through an import.
    Tried { dataflow: DataflowId, trial: Trial, part: usize, updates: Vec<Update> },
    /// This worker has sent or arranged all output before `next`.
    Upper { dataflow: DataflowId, worker: usize, next: Trial },
    /// What the dataflow holds on this worker.
    Footprint { dataflow: DataflowId, worker: usize, footprint: Footprint },
    /// Of each operator of the plan, and then of the output. Empty if the dataflow is gone.
    Measures(PeekId, Vec<Measures>),
    /// `None` if the arrangement cannot answer: it is gone, compacted past the time, or has errors.
    Page { peek: PeekId, worker: usize, page: Option<Page> },
    /// The dataflow has stopped for lack of memory, with all that imports from it.
    Exhausted(DataflowId, MemoryLimit),
    /// `None` if it could not be written.
    Saved { dataflow: DataflowId, worker: usize, part: Option<SavedPart> },
    /// Its file is missing, or has other bytes than were written. The dataflow has stopped.
    Damaged(DataflowId),
    /// A dataflow grows while state cannot go to disk.
    DiskFull,
    /// A worker has died, and the cluster with it.
    Crashed(Option<DataflowId>),
    /// The connection to a process has ended, for this reason, and the cluster with it.
    Lost(String),
}

/// What a dataflow has no room in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MemoryLimit {
    /// It has given up for another cause than memory.
    Other(Error),
    /// Its own, of so many bytes.
    Budget(u64),
    Process,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Footprint {
    pub rows: u64,
    /// What those would take if all were in memory.
    pub bytes: u64,
    pub memory_bytes: u64,
    pub disk_bytes: u64,
}

impl std::iter::Sum for Footprint {
    fn sum<I: Iterator<Item = Footprint>>(parts: I) -> Footprint {
        parts.fold(Footprint::default(), |sum, part| Footprint {
            rows: sum.rows + part.rows,
            bytes: sum.bytes + part.bytes,
            memory_bytes: sum.memory_bytes + part.memory_bytes,
            disk_bytes: sum.disk_bytes + part.disk_bytes,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Input {
    Collection(CollectionId),
    /// Some of a collection's first contents, as sums for the one operator that reads it.
    Sums(CollectionId),
    /// Some of its first contents, as the pass with this number among its readers would leave them.
    Passed(CollectionId, usize),
    /// What the output shard at this position holds. The dataflow writes only the difference.
    Stored(usize),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dataflow {
    pub id: DataflowId,
    pub plan: Arc<PinnedPlan>,
    /// The time of the first contents of all inputs.
    pub as_of: Time,
    /// The collections that arrive through [`Command::Input`].
    pub inputs: BTreeSet<CollectionId>,
    pub imports: Vec<Import>,
    pub output: Output,
    pub state: StateName,
    /// By worker, if it starts with the state that was saved at `as_of`. It then gets no first contents.
    pub saved: Vec<Root>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Output {
    /// Updates go to the controller. Those of earlier times are moved up to their shard's upper,
    /// or left out if they come of saved state.
    Shards { uppers: Vec<Time> },
    /// Rows stay with the workers, for peeks and for other dataflows.
    Arrangement { key: Vec<Scalar> },
}

/// The arrangement that another dataflow keeps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Import {
    pub collection: CollectionId,
    pub key: Vec<Scalar>,
    pub from: DataflowId,
}

/// A read of an arrangement.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Peek {
    pub id: PeekId,
    pub dataflow: DataflowId,
    pub time: Time,
    /// Nothing changes after this up to `time`, so the peek waits only until this is complete.
    pub last_change: Time,
    /// Canonical values; `None` reads everything.
    pub key: Option<Row>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Page {
    pub rows: Vec<(Row, Diff)>,
    pub is_last: bool,
}

/// The hash that assigns a key to a worker. It holds for one build only, as does saved state.
pub fn key_hash(key: &[u8]) -> u64 {
    use std::hash::{BuildHasher, Hasher};
    let mut hasher = foldhash::quality::FixedState::default().build_hasher();
    hasher.write(key);
    hasher.finish()
}

impl Dataflow {
    /// Imports from `available` what suits the plan, and takes all else as input.
    pub fn new(
        id: DataflowId,
        plan: Arc<PinnedPlan>,
        as_of: Time,
        output: Output,
        available: &dyn Fn(CollectionId) -> Vec<Import>,
    ) -> Dataflow {
        let (mut inputs, mut imports) = (BTreeSet::new(), Vec::new());
        let mut stack = vec![(&plan.root, None)];
        while let Some((node, wanted_key)) = stack.pop() {
            if let Plan::Get(collection) | Plan::View { collection, .. } = node {
                let candidates = available(*collection);
                let by_key =
                    candidates.iter().find(|import| Some(&import.key) == wanted_key.as_ref());
                // Any arrangement of a plain view saves computing it again.
                let is_view = matches!(node, Plan::View { .. });
                let any = || candidates.iter().find(|import| is_view && import.has_all_rows());
                if let Some(import) = by_key.or_else(any) {
                    if !imports.contains(import) {
                        imports.push(import.clone());
                    }
                    continue;
                }
                inputs.extend((!is_view).then_some(*collection));
            }
            if let Plan::Join { left, right, keys, .. } = node {
                stack.push((left, Some(keys.iter().map(|key| key.left.clone()).collect())));
                stack.push((right, Some(keys.iter().map(|key| key.right.clone()).collect())));
            } else if let Plan::Lookup { left, right, keys, .. } = node {
                stack.push((left, None));
                stack.push((right, Some(keys.iter().map(|key| key.right.clone()).collect())));
            } else {
                stack.extend(node.children().into_iter().map(|child| (child, None)));
            }
        }
        for import in imports.iter().filter(|import| import.has_all_rows()) {
            inputs.remove(&import.collection);
        }
        let (state, saved) = (StateName(rand::random()), Vec::new());
        Dataflow { id, plan, as_of, inputs, imports, output, state, saved }
    }

    pub fn is_resumed(&self) -> bool {
        !self.saved.is_empty()
    }

    /// The time before which it needs no input.
    pub fn first_upper(&self) -> Time {
        (self.as_of + Time::from(self.is_resumed())).max(1)
    }

    /// A digest of all that decides, within one build, what its saved state means.
    pub fn identity(&self, workers: usize) -> [u8; 32] {
        let imports = Vec::from_iter(self.imports.iter().map(|it| (it.collection, &it.key)));
        let key = match &self.output {
            Output::Arrangement { key } => Some(key),
            Output::Shards { .. } => None,
        };

        let all = (workers, &self.plan, imports, key, freshet_repr::collator::VERSION);
        Sha256::digest(bincode::serialize(&all).expect("workers are sent the same")).into()
    }
}

impl Order {
    pub fn acknowledged_bytes(&self) -> Option<usize> {
        if let Order::Input { acknowledge, .. } = self { *acknowledge } else { None }
    }
}

impl Import {
    /// A row whose key fails is an error instead, so only other keys let an arrangement stand in
    /// for its collection.
    pub fn has_all_rows(&self) -> bool {
        !self.key.iter().any(Scalar::can_fail)
    }
}
