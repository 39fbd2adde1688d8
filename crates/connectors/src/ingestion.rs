//! What a source has to do, whichever style it was declared in.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_catalog::Access;
use freshet_catalog::source::{Export, Upstream};
use freshet_repr::{Column, Error, ObjectId};
use freshet_storage::Shard;
use freshet_table::IndexedShard;

use crate::{Task, generator, kafka, postgres};

pub struct Ingestion {
    pub upstream: Upstream,
    /// Of its connection, and of the schema registries of its tables.
    pub accesses: BTreeMap<ObjectId, Access>,
    /// Why `accesses` is empty: a secret cannot be opened.
    pub obstacle: Option<Error>,
    pub progress: Arc<Shard>,
    pub tables: Vec<Arc<SourceTable>>,
}

pub struct SourceTable {
    pub shard: IndexedShard,
    pub columns: Vec<Column>,
    /// Empty if it is stored by a row id.
    pub key: Vec<usize>,
    pub export: Export,
}

impl Ingestion {
    /// Whether both ask the same of a source.
    pub fn is_like(&self, other: &Ingestion) -> bool {
        let owners =
            |spec: &Ingestion| Vec::from_iter(spec.tables.iter().map(|table| table.owner()));
        std::ptr::eq(self, other)
            || ((&self.accesses, &self.obstacle) == (&other.accesses, &other.obstacle)
                && owners(self) == owners(other))
    }

    pub(crate) fn access(&self) -> Access {
        self.upstream
            .connection()
            .and_then(|id| self.accesses.get(&id))
            .cloned()
            .unwrap_or_default()
    }
}

impl SourceTable {
    pub(crate) fn owner(&self) -> u64 {
        self.shard.id.0
    }

    /// Whether its first contents are committed.
    pub fn is_loaded(&self) -> bool {
        self.shard.valid_from() > 0
    }
}

impl Task<Ingestion> {
    /// Those that have not failed: the loaded ones, and the others.
    pub(crate) fn tables(
        &self,
        spec: &Ingestion,
    ) -> (Vec<Arc<SourceTable>>, Vec<Arc<SourceTable>>) {
        let sound = spec.tables.iter().filter(|table| self.host.failure(table.owner()).is_none());
        sound.cloned().partition(|table| table.is_loaded())
    }
}

/// Returns once the task is stopped or has failed.
pub fn ingest(task: &Task<Ingestion>) {
    let upstream = task.spec().upstream.clone();
    task.keep_trying(
        || None,
        || match &upstream {
            _ if let Some(obstacle) = &task.spec().obstacle => Err(obstacle.clone()),
            Upstream::Postgres { publication, slot, .. } => {
                postgres::replicate(task, publication, slot)
            }
            Upstream::Kafka { topic, start, .. } => kafka::consume(task, topic, start),
            Upstream::Generator(generator) => generator::generate(task, generator),
        },
    );
}
