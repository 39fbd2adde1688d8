//! What `CREATE STATISTICS` declares. It is kept for dumps and tools, and the optimizer does without.

use freshet_repr::ObjectId;

#[derive(Clone, Debug)]
pub struct ExtendedStatistics {
    pub table: ObjectId,
    /// As it was written. Empty for all kinds.
    pub kinds: Vec<String>,
    /// By their numbers.
    pub columns: Vec<i16>,
    pub expressions: Vec<String>,
}
