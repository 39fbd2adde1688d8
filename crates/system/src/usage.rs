//! How tables and indexes have been used since the start. What Freshet has no part for is 0 or NULL.

use std::sync::atomic::{AtomicU64, Ordering};

use freshet_catalog::Object;
use freshet_catalog::builtin::PG_CATALOG;
use freshet_coordinator::{IndexBuild, SamplingHistory};
use freshet_repr::{Datum, ObjectId};
use freshet_storage::Usage;

use crate::SessionCatalog;
use crate::declaration::{Declaration, NULL, relations};

type Counter = fn(&Usage) -> &AtomicU64;

pub fn declare(list: &mut Vec<Declaration>) {
    relations! { list, PG_CATALOG, session, object;
        view 12161 pg_stat_user_tables of Objects [relid, relname] for sampling in (session.sampling_of(object)) {
            relid: oid = object.id,
            schemaname: name = session.schema_name(object),
            relname: name = object.name,
            seq_scan: int8 = session.count(object, |it| &it.scans),
            seq_tup_read: int8 = session.count(object, |it| &it.scanned_rows),
            idx_scan: int8 = session.indexes_of(object).next().map(|_| session.count(object, |it| &it.searches)),
            idx_tup_fetch: int8 = session.indexes_of(object).next().map(|_| session.count(object, |it| &it.found_rows)),
            n_tup_ins: int8 = session.count_in_leaf(object, |it| &it.inserted),
            n_tup_upd: int8 = session.count_in_leaf(object, |it| &it.updated),
            n_tup_del: int8 = session.count_in_leaf(object, |it| &it.deleted),
            n_tup_hot_upd: int8 = 0,
            n_live_tup: int8 = if session.is_partitioned(object) { 0 } else { session.rows_of(object).unwrap_or(0) },
            n_dead_tup: int8 = 0,
            n_mod_since_analyze: int8 = sampling.updates_since,
            n_ins_since_vacuum: int8 = 0,
            last_vacuum: timestamptz = NULL,
            last_autovacuum: timestamptz = NULL,
            last_analyze: timestamptz = sampling.last[0].map(Datum::Timestamp),
            last_autoanalyze: timestamptz = sampling.last[1].map(Datum::Timestamp),
            vacuum_count: int8 = 0,
            autovacuum_count: int8 = 0,
            analyze_count: int8 = sampling.counts[0],
            autoanalyze_count: int8 = sampling.counts[1],
        }
        view 12192 pg_stat_user_indexes of Objects [relid, indexrelid, relname, indexrelname]
            for index in (session.indexes_of(object).filter(|_| object.item.durable().is_some())) {
            relid: oid = object.id,
            indexrelid: oid = index.object.id,
            schemaname: name = session.schema_name(object),
            relname: name = object.name,
            indexrelname: name = index.object.name,
            idx_scan: int8 = session.count_in_index(object, index.object, |it| &it.searches),
            idx_tup_read: int8 = session.count_in_index(object, index.object, |it| &it.found_rows),
            idx_tup_fetch: int8 = session.count_in_index(object, index.object, |it| &it.found_rows),
        }
        view 12266 pg_stat_database of Databases for sum in ([|counter| session.count_in_database(object.id, counter)]) {
            datid: oid = object.id,
            datname: name = object.name,
            numbackends: int4 = session.sessions().filter(|(_, it, _)| it.database == object.id).count() as i64,
            xact_commit: int8 = NULL,
            xact_rollback: int8 = NULL,
            blks_read: int8 = 0,
            blks_hit: int8 = 0,
            tup_returned: int8 = sum(|it| &it.scanned_rows),
            tup_fetched: int8 = sum(|it| &it.found_rows),
            tup_inserted: int8 = sum(|it| &it.inserted),
            tup_updated: int8 = sum(|it| &it.updated),
            tup_deleted: int8 = sum(|it| &it.deleted),
            conflicts: int8 = 0,
            temp_files: int8 = NULL,
            temp_bytes: int8 = NULL,
            deadlocks: int8 = NULL,
            checksum_failures: int8 = NULL,
            checksum_last_failure: timestamptz = NULL,
            blk_read_time: float8 = NULL,
            blk_write_time: float8 = NULL,
            session_time: float8 = NULL,
            active_time: float8 = NULL,
            idle_in_transaction_time: float8 = NULL,
            sessions: int8 = NULL,
            sessions_abandoned: int8 = NULL,
            sessions_fatal: int8 = NULL,
            sessions_killed: int8 = NULL,
            stats_reset: timestamptz = Datum::Timestamp(session.coordinator.statistics.started_at.0),
        }
        view 12312 pg_stat_progress_create_index of Server for (pid, database, build) in (session.index_builds()) {
            pid: int4 = pid,
            datid: oid = database,
            datname: name = session.name_of(database),
            relid: oid = build.relation,
            index_relid: oid = build.index,
            command: text = "CREATE INDEX",
            phase: text = match read(&build.stored.progress.written_entries) {
                0 => "building index: scanning table",
                _ => "building index: loading tuples in tree",
            },
            lockers_total: int8 = 0,
            lockers_done: int8 = 0,
            current_locker_pid: int8 = 0,
            // Tools compute a percentage from the blocks during the scan, so a row counts as a block.
            blocks_total: int8 = read(&build.stored.progress.rows),
            blocks_done: int8 = read(&build.stored.progress.scanned_rows),
            tuples_total: int8 = read(&build.stored.progress.rows),
            tuples_done: int8 = read(&build.stored.progress.written_entries),
            partitions_total: int8 = 0,
            partitions_done: int8 = 0,
        }
    }
}

fn read(counter: &AtomicU64) -> u64 {
    counter.load(Ordering::Relaxed)
}

impl SessionCatalog {
    /// `None` unless it is a table or materialized view.
    fn sampling_of(&self, object: &Object) -> Option<SamplingHistory> {
        let ((id, _), _) = object.item.relation().zip(object.item.durable())?;
        Some(self.present().collection(id).map(|it| it.sampling_history()).unwrap_or_default())
    }

    fn count(&self, relation: &Object, counter: Counter) -> u64 {
        let shard = relation.item.durable().and_then(|it| self.present().shard(it.shard));
        shard.map_or(0, |shard| read(counter(&shard.usage)))
    }

    /// The rows of a partitioned table count for its leaves, so that a sum has each once.
    fn count_in_leaf(&self, relation: &Object, counter: Counter) -> u64 {
        if self.is_partitioned(relation) { 0 } else { self.count(relation, counter) }
    }

    fn count_in_database(&self, database: ObjectId, counter: Counter) -> u64 {
        let tables = self.catalog.objects_in(database).filter(|it| it.item.table().is_some());
        tables.map(|it| self.count_in_leaf(it, counter)).sum()
    }

    /// A primary key is its table, so it has the searches that no other index has.
    fn count_in_index(&self, relation: &Object, index: &Object, counter: Counter) -> u64 {
        let own = |index| self.stored_index(index).map(|stored| read(counter(&stored.usage)));
        own(index).unwrap_or_else(|| {
            let others = self.indexes_of(relation).filter_map(|it| own(it.object)).sum();
            self.count_in_leaf(relation, counter).saturating_sub(others)
        })
    }

    fn index_builds(&self) -> impl Iterator<Item = (i32, ObjectId, IndexBuild)> {
        self.sessions().filter_map(|(pid, it, shown)| {
            Some((pid, it.database, it.index_build.filter(|_| shown)?))
        })
    }
}
