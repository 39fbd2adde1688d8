//! The statistics of tables. What Freshet does not count is NULL.

use freshet_catalog::builtin::PG_CATALOG;

use crate::declaration::{Declaration, NULL, relations};

pub fn declare(list: &mut Vec<Declaration>) {
    relations! { list, PG_CATALOG, session, object;
        view 12161 pg_stat_user_tables of Objects [relid, relname]
            for durable in (object.item.relation().and(object.item.durable())) {
            relid: oid = object.id,
            schemaname: name = session.schema_name(object),
            relname: name = object.name,
            seq_scan: int8 = NULL,
            seq_tup_read: int8 = NULL,
            idx_scan: int8 = NULL,
            idx_tup_fetch: int8 = NULL,
            n_tup_ins: int8 = NULL,
            n_tup_upd: int8 = NULL,
            n_tup_del: int8 = NULL,
            n_tup_hot_upd: int8 = NULL,
            // The rows of a partitioned table count for its leaves, so that a sum has each once.
            n_live_tup: int8 = match session.is_partitioned(object) {
                true => Some(0),
                false => session.coordinator.shard_rows(durable.shard),
            },
            n_dead_tup: int8 = NULL,
            n_mod_since_analyze: int8 = NULL,
            n_ins_since_vacuum: int8 = NULL,
            last_vacuum: timestamptz = NULL,
            last_autovacuum: timestamptz = NULL,
            last_analyze: timestamptz = NULL,
            last_autoanalyze: timestamptz = NULL,
            vacuum_count: int8 = NULL,
            autovacuum_count: int8 = NULL,
            analyze_count: int8 = NULL,
            autoanalyze_count: int8 = NULL,
        }
    }
}
