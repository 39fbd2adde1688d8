//! What a controller records of a dataflow's saved state.

use std::time::Duration;

use freshet_expr::Scalar;
use freshet_repr::{CollectionId, Diff, ObjectId, Time};
use serde::{Deserialize, Serialize};

use super::Root;

/// Hashes and encodings hold for one build only.
const BUILD: &[u8] = concat!(env!("FRESHET_BUILD"), "\n").as_bytes();

/// Names the files of one run of a dataflow, and of the runs that take up its saved state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StateName(pub u64);

/// What one worker has saved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedPart {
    pub root: Root,
    pub time_taken: Duration,
}

#[derive(Serialize, Deserialize)]
pub struct SavedState {
    pub object: ObjectId,
    pub revision: u64,
    pub identity: [u8; 32],
    pub name: StateName,
    /// It has the effect of all commits up to this one.
    pub time: Time,
    /// An index cannot be read before this.
    pub since: Time,
    pub imports: Vec<(CollectionId, Vec<Scalar>)>,
    pub inputs: Vec<SavedInput>,
    /// By worker.
    pub roots: Vec<Root>,
}

#[derive(Serialize, Deserialize)]
pub struct SavedInput {
    pub id: CollectionId,
    /// How far a view was stored; 0 for a table.
    pub view_upper: Time,
    /// The rows of its first contents that the workers never saw, and those of them that came as sums.
    pub filtered_out: Diff,
    pub summed: Diff,
}

impl SavedState {
    pub fn encode(&self) -> Vec<u8> {
        [BUILD, &bincode::serialize(self).expect("workers are sent the same")].concat()
    }

    /// `None` for that of another build.
    pub fn decode(bytes: &[u8]) -> Option<SavedState> {
        bincode::deserialize(bytes.strip_prefix(BUILD)?).ok()
    }

    pub fn has_import(&self, collection: CollectionId, key: &[Scalar]) -> bool {
        self.imports.iter().any(|import| import.0 == collection && import.1 == key)
    }
}
