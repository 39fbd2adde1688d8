//! `pg_stat_statements`. Planning counts as execution, and there are no blocks to count.

use freshet_catalog::builtin::{PG_CATALOG, READ_ALL_STATS};
use freshet_coordinator::{StatementKey, StatementTotals};

use crate::SessionCatalog;
use crate::declaration::{Declaration, relations};

pub fn declare(list: &mut Vec<Declaration>) {
    relations! { list, PG_CATALOG, session, object;
        view 15190 pg_stat_statements of Server for (key, it, shown) in (session.statements()) {
            userid: oid = key.role,
            dbid: oid = key.database,
            toplevel: bool = true,
            queryid: int8 = shown.then_some(key.fingerprint),
            query: text = if shown { &it.text } else { "<insufficient privilege>" },
            plans: int8 = 0,
            total_plan_time: float8 = 0.0,
            min_plan_time: float8 = 0.0,
            max_plan_time: float8 = 0.0,
            mean_plan_time: float8 = 0.0,
            stddev_plan_time: float8 = 0.0,
            calls: int8 = it.calls,
            total_exec_time: float8 = it.total_time,
            min_exec_time: float8 = it.min_time,
            max_exec_time: float8 = it.max_time,
            mean_exec_time: float8 = it.mean_time(),
            stddev_exec_time: float8 = it.standard_deviation(),
            rows: int8 = it.rows,
            shared_blks_hit: int8 = 0,
            shared_blks_read: int8 = 0,
            shared_blks_dirtied: int8 = 0,
            shared_blks_written: int8 = 0,
            local_blks_hit: int8 = 0,
            local_blks_read: int8 = 0,
            local_blks_dirtied: int8 = 0,
            local_blks_written: int8 = 0,
            temp_blks_read: int8 = 0,
            temp_blks_written: int8 = 0,
            blk_read_time: float8 = 0.0,
            blk_write_time: float8 = 0.0,
            temp_blk_read_time: float8 = 0.0,
            temp_blk_write_time: float8 = 0.0,
        }
    }
}

impl SessionCatalog {
    /// Each with whether the role may see its text.
    fn statements(&self) -> impl Iterator<Item = (StatementKey, StatementTotals, bool)> {
        let authority = self.authority();
        self.coordinator.statements.all().into_iter().map(move |(key, totals)| {
            (key, totals, authority.acts_as(key.role) || authority.acts_as(READ_ALL_STATS))
        })
    }
}
