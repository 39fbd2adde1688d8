//! The session's cursors and prepared statements.

use freshet_catalog::builtin::PG_CATALOG;
use freshet_repr::Datum;

use crate::declaration::{Declaration, NULL, relations};

pub struct CursorInfo {
    pub name: String,
    pub statement: String,
    pub is_held: bool,
    pub is_binary: bool,
    pub scrolls: bool,
    pub created_at: i64,
}

pub struct PreparedInfo {
    pub name: String,
    pub statement: String,
    pub prepared_at: i64,
    pub parameter_types: Vec<u32>,
    pub is_from_sql: bool,
}

pub fn declare(list: &mut Vec<Declaration>) {
    relations! { list, PG_CATALOG, session, object;
        view 12077 pg_cursors of Server for it in (&session.cursors) {
            name: text = it.name,
            statement: text = it.statement,
            is_holdable: bool = it.is_held,
            is_binary: bool = it.is_binary,
            is_scrollable: bool = it.scrolls,
            creation_time: timestamptz = Datum::Timestamp(it.created_at),
        }
        view 12095 pg_prepared_statements of Server for it in (session.prepared.values()) {
            name: text = it.name,
            statement: text = it.statement,
            prepare_time: timestamptz = Datum::Timestamp(it.prepared_at),
            parameter_types: _regtype = it.parameter_types,
            from_sql: bool = it.is_from_sql,
            generic_plans: int8 = NULL,
            custom_plans: int8 = NULL,
        }
    }
}
