//! What a source has to do, whichever style it was declared in.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_catalog::Access;
use freshet_catalog::source::{Export, Upstream};
use freshet_repr::{CollectionId, Column, Error, ObjectId, Result, Time};
use freshet_storage::Shard;
use freshet_table::IndexedShard;

use crate::{Mending, Task, generator, kafka, postgres};

pub struct Ingestion {
    /// That of the catalog which it is from.
    pub time: Time,
    pub upstream: Upstream,
    /// Of its connection, and of the schema registries of its tables.
    pub accesses: BTreeMap<ObjectId, Access>,
    /// Why `accesses` is empty: a secret cannot be opened.
    pub obstacle: Option<Error>,
    pub progress: Arc<Shard>,
    pub tables: Vec<Arc<SourceTable>>,
}

pub struct SourceTable {
    pub id: ObjectId,
    /// As a statement would write it.
    pub name: String,
    /// That of the version which it is.
    pub collection: CollectionId,
    pub shard: IndexedShard,
    pub columns: Vec<Column>,
    /// Empty if it is stored by a row id.
    pub key: Vec<usize>,
    pub export: Export,
}

impl Ingestion {
    /// Whether both ask the same of a source.
    pub(crate) fn is_like(&self, other: &Ingestion) -> bool {
        let is_alike = |(own, other): (&Arc<SourceTable>, &Arc<SourceTable>)| {
            (own.collection, &own.name, &own.columns, &own.export)
                == (other.collection, &other.name, &other.columns, &other.export)
        };
        (&self.accesses, &self.obstacle, self.tables.len())
            == (&other.accesses, &other.obstacle, other.tables.len())
            && self.tables.iter().zip(&other.tables).all(is_alike)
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
    /// It takes the spec if that asks for something else, and never goes back to an earlier one.
    pub fn offer_spec(&self, next: Ingestion) {
        let mut spec = self.spec.lock();
        if next.time > spec.time && !next.is_like(&spec) {
            *spec = Arc::new(next);
        }
    }

    /// For a source that has changed the catalog itself.
    pub(crate) fn renew_spec(&self) -> Result<()> {
        self.host
            .ingestion(self.owner)
            .map(|next| next.into_iter().for_each(|it| self.offer_spec(it)))
    }

    /// Gives up on a table of PostgreSQL, until its schema is refreshed.
    pub(crate) fn fail_table(&self, table: &SourceTable, cause: Error) -> Result<()> {
        let statement = format!("ALTER TABLE {} REFRESH SCHEMA", table.name);
        let hint = match &cause.hint {
            Some(hint) => format!("{hint} Then run {statement}."),
            None => format!("{statement} takes the table as it is now."),
        };
        self.fail(table.owner(), cause.with_hint(hint)).map(|()| self.set_mending(table, None))
    }

    /// Readers of a table that is being repaired get a warning.
    pub(crate) fn set_mending(&self, table: &SourceTable, mending: Option<Mending>) {
        let (owner, is_repairing) = (table.owner(), mending == Some(Mending::Repairing));
        if (self.progress.mending(owner) == Some(Mending::Repairing)) != is_repairing {
            self.host.set_stalled(owner, is_repairing.then(|| self.host.new_stamp()));
        }
        self.progress.set_mending(owner, mending);
    }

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
