//! Functions that depend on the session, the clock or chance.

use std::time::{Duration, Instant};

use freshet_repr::{Array, Datum, Interrupt, Registry, Result, datetime, error};

use super::Call;
use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};

/// The release of PostgreSQL whose behaviour Freshet follows.
pub const POSTGRES_VERSION: &str = "15.0";

pub(super) fn declare(list: &mut Vec<Declaration>) {
    functions! { list, call;
        // The columns of the files come before these.
        internal volatile "stage_rows" (scan: Text) -> ["file": Text, "line": Int8] { call.context.stage_rows(scan) }
        stable "now" | "current_timestamp" | "transaction_timestamp" () -> Result<TimestampTz> {
            call.context.transaction_timestamp()
        }
        stable "mz_now" () -> Result<TimestampTz> { call.context.read_timestamp() }
        stable "statement_timestamp" () -> Result<TimestampTz> { call.context.statement_timestamp() }
        volatile "clock_timestamp" () -> TimestampTz { datetime::wall_clock() }
        stable "current_date" () -> Result<Date> { local_now(call).map(datetime::timestamp_to_date) }
        stable "localtime" () -> Result<Option<Time>> { local_now(call).map(datetime::timestamp_to_time) }
        stable "localtimestamp" () -> Result<Timestamp> { local_now(call) }
        stable "version" () -> Text {
            let (own, machine) = (env!("CARGO_PKG_VERSION"), std::env::consts::ARCH);
            call.text(format!("PostgreSQL {POSTGRES_VERSION} on {machine} (Freshet {own})"))
        }
        stable "current_database" | "current_catalog" () -> Result<Name> {
            Ok(call.text(call.context.database()?))
        }
        stable "current_schema" () -> Result<Option<Name>> {
            Ok(call.context.current_schemas()?.first().map(|schema| call.text(schema)))
        }
        stable "current_schemas" (include_implicit: Bool) -> Result<ArrayOf<Name>> {
            let schemas = call.context.current_schemas()?;
            let is_implicit = include_implicit && !schemas.iter().any(|name| name == "pg_catalog");
            let implicit = is_implicit.then_some("pg_catalog").into_iter();
            let catalog = call.context.system_catalog()?;
            let temporary = catalog.temporary_schema().filter(|_| include_implicit);
            let temporary = temporary.and_then(|oid| catalog.object_name(Registry::Namespace, oid));
            let implicit = temporary.as_deref().filter(|own| !schemas.iter().any(|name| name == own)).into_iter().chain(implicit);
            let names = implicit.chain(schemas.iter().map(String::as_str));
            Ok(Array::list(call.arena, names.map(Datum::Text)))
        }
        stable "current_user" | "current_role" | "user" () -> Result<Name> { Ok(call.text(call.context.user()?)) }
        stable "session_user" () -> Result<Name> { setting(call, "session_authorization") }
        stable "current_setting" (name: Text) -> Result<Text> { setting(call, name) }
        stable "current_setting" (name: Text, missing_ok: Bool) -> Result<Option<Text>> {
            if missing_ok {
                return Ok(call.context.setting(name)?.map(|value| call.text(value)));
            }
            setting(call, name).map(Some)
        }
        volatile "set_config" (name: Option<Text>, value: Option<Text>, is_local: Option<Bool>) -> Result<Text> {
            let name = name.ok_or_else(|| error!(NULL_VALUE_NOT_ALLOWED, "SET requires parameter name"))?;
            Ok(call.text(call.context.change_setting(name, value, is_local == Some(true))?))
        }
        stable "txid_current" () -> Result<Int8> { call.context.transaction_id() }
        stable "pg_current_xact_id" () -> Result<Xid8> { call.context.transaction_id() }
        stable "pg_client_encoding" () -> Result<Name> { setting(call, "client_encoding") }
        stable "pg_backend_pid" () -> Result<Int4> { call.context.backend_pid() }
        volatile "pg_cancel_backend" (pid: Int4) -> Result<Bool> { call.context.signal_session(pid, false) }
        volatile "pg_terminate_backend" (pid: Int4) -> Result<Bool> { call.context.signal_session(pid, true) }
        volatile "pg_terminate_backend" (pid: Int4, timeout: Int8) -> Result<Bool> {
            let patience = u64::try_from(timeout).map_err(|_| error!(NUMERIC_VALUE_OUT_OF_RANGE, "\"timeout\" must not be negative"))?;
            Ok(call.context.signal_session(pid, true)? && (patience == 0 || call.context.system_catalog()?.await_exit(pid, patience)?))
        }
        volatile "pg_reload_conf" () -> Result<Bool> { call.context.reload_configuration().map(|()| true) }
        volatile "pg_blocking_pids" (pid: Int4) -> Result<ArrayOf<Int4>> {
            let blockers = call.context.blockers(pid)?.into_iter();
            Ok(Array::list(call.arena, blockers.map(|it| Datum::Int(it.into()))))
        }
        volatile "pg_isolation_test_session_is_blocked" (pid: Int4, pids: ArrayOf<Int4>) -> Result<Bool> {
            let blockers = call.context.blockers(pid)?;
            Ok(blockers.iter().any(|blocker| pids.elements().any(|it| it == Datum::Int(i64::from(*blocker)))))
        }
        volatile "pg_notify" (channel: Option<Text>, payload: Option<Text>) -> Result<Void> {
            call.context.notify(channel.unwrap_or_default(), payload.unwrap_or_default()).map(|()| "")
        }
        stable "pg_listening_channels" () -> ["": Text] {
            crate::table::rows_of(call.context.listening_channels()?.iter().map(|it| Ok(Datum::Text(it))))
        }
        volatile "pg_notification_queue_usage" () -> Result<Float8> { call.context.notification_queue_usage() }
        stable "pg_trigger_depth" () -> Result<Int4> { call.context.trigger_depth() }
        volatile "pg_sleep" (seconds: Float8) -> Result<Void> { sleep(call, seconds).map(|()| "") }
        volatile "random" () -> Float8 { rand::random() }
        volatile "gen_random_uuid" () -> Uuid { super::extension::uuid::of_version(4, &rand::random::<[u8; 16]>()) }
    }
}

fn local_now(call: &Call) -> Result<i64> {
    call.zone().to_local(call.context.transaction_timestamp()?)
}

fn setting<'a>(call: &Call<'a, '_>, name: &str) -> Result<&'a str> {
    let value = call.context.setting(name)?;
    let unknown = || error!(UNDEFINED_OBJECT, "unrecognized configuration parameter \"{name}\"");
    value.map(|value| call.text(value)).ok_or_else(unknown)
}

fn sleep(call: &Call, seconds: f64) -> Result<()> {
    let wanted = Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX);
    let start = Instant::now();
    while let Some(left) = wanted.checked_sub(start.elapsed()) {
        call.context.check_interrupt()?;
        std::thread::sleep(left.min(Interrupt::POLL));
    }
    Ok(())
}
