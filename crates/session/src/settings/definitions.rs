//! Every setting, with the values that it accepts. A value that cannot be honoured is refused.

use super::styles;
use super::values::MEGABYTES;
use freshet_catalog::Catalog;
use freshet_repr::{Error, Result, TimeZone, bail, error};
use freshet_repr::{charset, search};

use super::find_cluster;
use super::identity::role_named;
use super::values::{self, MEMORY, PLAIN, Quantity, TIME, invalid};

pub struct Definition {
    pub name: &'static str,
    pub kind: Kind,
    pub default: &'static str,
    pub description: &'static str,
    /// Whether the client is told of every change.
    pub reported: bool,
}

pub enum Kind {
    /// Describes the server, and cannot be set.
    Constant,
    /// Can be set to its default only.
    Fixed,
    /// As `Fixed`, in any spelling of a boolean.
    FixedBool,
    Bool,
    Choice(&'static [&'static str]),
    /// With the least and the greatest value.
    Number(&'static Quantity, i64, i64),
    /// From 0 to 1.
    Fraction,
    SearchConfiguration,
    /// Printable ASCII, cut to the length of an identifier.
    Label,
    /// A list of identifiers.
    Names,
    Cluster,
    DateStyle,
    Encoding,
    /// Any text.
    Text,
    /// Any number from -1 on.
    Cost,
    Role,
    TimeZone,
}

pub const ISOLATION_LEVELS: &[&str] =
    &["serializable", "repeatable read", "read committed", "read uncommitted"];

const MESSAGE_LEVELS: &[&str] =
    &["debug5", "debug4", "debug3", "debug2", "debug1", "log", "notice", "warning", "error"];

const COMMIT_LEVELS: &[&str] = &["local", "remote_write", "remote_apply", "on", "off"];

const NO_HINTS: &str = "No effect: it steers PostgreSQL's planner, and changes no result.";

const NO_LOG: &str = "No effect: the flags of the server decide what it logs.";
const COUNT: Kind = Kind::Number(&PLAIN, 0, i32::MAX as i64);
const DURATION: Kind = Kind::Number(&TIME, -1, i32::MAX as i64);
const TIMEOUT: Kind = Kind::Number(&TIME, 0, i32::MAX as i64);

const fn setting(
    name: &'static str,
    kind: Kind,
    default: &'static str,
    description: &'static str,
) -> Definition {
    Definition { name, kind, default, description, reported: false }
}

impl Definition {
    const fn reported(mut self) -> Definition {
        self.reported = true;
        self
    }
}

#[rustfmt::skip]
pub const DEFINITIONS: &[Definition] = {
    use Kind::*;
    &[
        setting("allow_failed_sources", Bool, "off", "Read the last rows of a source's table that has failed."),
        setting("application_name", Label, "", "The name that the client gives itself.").reported(),
        setting("array_nulls", FixedBool, "on", "NULL in the text of an array is a null."),
        setting("backslash_quote", Choice(&["safe_encoding", "on", "off"]), "safe_encoding", "No effect: strings are standard."),
        setting("block_size", Constant, "8192", "The size of a page, in the catalog's estimates."),
        setting("bytea_output", Choice(&["escape", "hex"]), "hex", "The text form of bytea."),
        setting("check_function_bodies", Bool, "on", "Whether CREATE FUNCTION checks the body."),
        setting("client_encoding", Encoding, "UTF8", "The client's character encoding.").reported(),
        setting("client_min_messages", Choice(MESSAGE_LEVELS), "notice", "The least severe messages that are sent."),
        setting("cluster", Cluster, "default", "The cluster that maintains new views and whose indexed views queries read."),
        setting("constraint_exclusion", Choice(&["partition", "on", "off"]), "partition", NO_HINTS),
        setting("cpu_index_tuple_cost", Cost, "0.005", NO_HINTS),
        setting("cpu_operator_cost", Cost, "0.0025", NO_HINTS),
        setting("cpu_tuple_cost", Cost, "0.01", NO_HINTS),
        setting("cursor_tuple_fraction", Fraction, "0.1", NO_HINTS),
        setting("data_directory_mode", Constant, "0700", "What clients of replication give their own files."),
        setting("DateStyle", DateStyle, "ISO, MDY", "The text form of dates.").reported(),
        setting("deadlock_timeout", Number(&TIME, 1, i32::MAX as i64), "1s", "No effect: a deadlock is found at once."),
        setting("default_statistics_target", Number(&PLAIN, 1, 10_000), "100", NO_HINTS),
        setting("default_table_access_method", Fixed, "heap", "The access method of new tables."),
        setting("default_tablespace", Fixed, "", "The tablespace of new tables."),
        setting("default_text_search_config", SearchConfiguration, "pg_catalog.english", "The configuration of a text search that names none."),
        setting("default_transaction_deferrable", Bool, "off", "No effect: read-only transactions never conflict."),
        setting("default_transaction_isolation", Choice(ISOLATION_LEVELS), "serializable", "The isolation level of new transactions."),
        setting("default_transaction_read_only", Bool, "off", "Whether new transactions are read-only.").reported(),
        setting("default_with_oids", FixedBool, "off", "Rows have no OIDs."),
        setting("effective_cache_size", Number(&MEMORY, 8, i32::MAX as i64), "4GB", NO_HINTS),
        setting("effective_io_concurrency", COUNT, "1", NO_HINTS),
        setting("enable_async_append", Bool, "on", NO_HINTS),
        setting("enable_bitmapscan", Bool, "on", NO_HINTS),
        setting("enable_gathermerge", Bool, "on", NO_HINTS),
        setting("enable_hashagg", Bool, "on", NO_HINTS),
        setting("enable_hashjoin", Bool, "on", "Whether a query hashes one side of a join where it could merge both."),
        setting("enable_incremental_sort", Bool, "on", NO_HINTS),
        setting("enable_indexonlyscan", Bool, "on", NO_HINTS),
        setting("enable_indexscan", Bool, "on", "Whether a query reads ranges of keys and indexes."),
        setting("enable_material", Bool, "on", NO_HINTS),
        setting("enable_memoize", Bool, "on", NO_HINTS),
        setting("enable_mergejoin", Bool, "on", "Whether a query merges the sorted sides of a join."),
        setting("enable_nestloop", Bool, "on", NO_HINTS),
        setting("enable_parallel_append", Bool, "on", NO_HINTS),
        setting("enable_parallel_hash", Bool, "on", NO_HINTS),
        setting("enable_partition_pruning", Bool, "on", NO_HINTS),
        setting("enable_partitionwise_aggregate", Bool, "off", NO_HINTS),
        setting("enable_partitionwise_join", Bool, "off", NO_HINTS),
        setting("enable_seqscan", Bool, "on", "Whether a query scans a relation where it could use an index."),
        setting("enable_sort", Bool, "on", NO_HINTS),
        setting("enable_tidscan", Bool, "on", NO_HINTS),
        setting("escape_string_warning", Bool, "on", "No effect: strings are standard."),
        setting("extra_float_digits", Number(&PLAIN, 1, 3), "1", "Floats are written in their shortest exact form."),
        setting("force_parallel_mode", Choice(&["off", "on", "regress"]), "off", NO_HINTS),
        setting("from_collapse_limit", Number(&PLAIN, 1, i32::MAX as i64), "8", NO_HINTS),
        setting("geqo", Bool, "on", NO_HINTS),
        setting("geqo_threshold", COUNT, "12", NO_HINTS),
        setting("hash_mem_multiplier", Cost, "2", NO_HINTS),
        setting("idle_in_transaction_session_timeout", TIMEOUT, "1h", "How long a transaction may wait for its client; 0 is for ever."),
        setting("idle_session_timeout", TIMEOUT, "0", "How long a session may wait for its client outside a transaction; 0 is for ever."),
        setting("in_hot_standby", Constant, "off", "Whether the server is a standby.").reported(),
        setting("integer_datetimes", Constant, "on", "Whether times are integers.").reported(),
        setting("IntervalStyle", Choice(styles::INTERVAL_STYLES), "postgres", "The text form of intervals.").reported(),
        setting("is_superuser", Constant, "on", "Whether the user is a superuser.").reported(),
        setting("jit", Bool, "off", "No effect: queries are not compiled."),
        setting("jit_above_cost", Cost, "100000", NO_HINTS),
        setting("join_collapse_limit", Number(&PLAIN, 1, i32::MAX as i64), "8", NO_HINTS),
        setting("lc_collate", Constant, "C", "The order of text."),
        setting("lc_ctype", Constant, "C", "The classes of characters."),
        setting("lc_messages", Fixed, "C", "The language of messages."),
        setting("lc_monetary", Fixed, "C", "The form of amounts of money."),
        setting("lc_numeric", Fixed, "C", "The form of numbers."),
        setting("lc_time", Fixed, "C", "The names of months and days."),
        setting("lock_timeout", TIMEOUT, "0", "How long to wait for a lock; 0 is for ever."),
        setting("log_duration", Bool, "off", NO_LOG),
        setting("log_error_verbosity", Choice(&["terse", "default", "verbose"]), "default", NO_LOG),
        setting("log_lock_waits", Bool, "off", NO_LOG),
        setting("log_min_duration_statement", DURATION, "-1", NO_LOG),
        setting("log_min_error_statement", Text, "error", NO_LOG),
        setting("log_min_messages", Text, "warning", NO_LOG),
        setting("log_statement", Choice(&["none", "ddl", "mod", "all"]), "none", NO_LOG),
        setting("log_temp_files", Number(&MEMORY, -1, i32::MAX as i64), "-1", NO_LOG),
        setting("maintenance_work_mem", Number(&MEMORY, 1024, i32::MAX as i64), "64MB", "No effect: see query_memory_limit."),
        setting("max_connections", Constant, "0", "The sessions that the server takes."),
        setting("max_identifier_length", Constant, "63", "The bytes that a name may have."),
        setting("max_index_keys", Constant, "32", "The columns that a key may have."),
        setting("max_parallel_maintenance_workers", COUNT, "2", NO_HINTS),
        setting("max_parallel_workers", COUNT, "8", NO_HINTS),
        setting("max_parallel_workers_per_gather", Number(&PLAIN, 0, 1024), "2", "No effect: a query runs on its session's thread."),
        setting("max_prepared_transactions", Constant, "0", "There is no PREPARE TRANSACTION."),
        setting("max_replication_slots", Constant, "1000", "The replication slots that the server takes."),
        setting("max_slot_wal_keep_size", Number(&MEGABYTES, -1, i32::MAX as i64), "-1", "The history that a replication slot may hold, as ALTER SYSTEM sets it; -1 is --history-limit."),
        setting("max_staleness", TIMEOUT, "0", "How far back a query outside a transaction block may read, instead of waiting for views."),
        setting("max_wal_senders", Constant, "1000", "One for each replication slot."),
        setting("min_parallel_index_scan_size", Text, "512kB", NO_HINTS),
        setting("min_parallel_table_scan_size", Text, "8MB", NO_HINTS),
        setting("parallel_setup_cost", Cost, "1000", NO_HINTS),
        setting("parallel_tuple_cost", Cost, "0.1", NO_HINTS),
        setting("pg_trgm.similarity_threshold", Fraction, "0.3", "The least similarity that passes %."),
        setting("pg_trgm.strict_word_similarity_threshold", Fraction, "0.5", "The least similarity that passes <<%."),
        setting("pg_trgm.word_similarity_threshold", Fraction, "0.6", "The least similarity that passes <%."),
        setting("plan_cache_mode", Choice(&["auto", "force_generic_plan", "force_custom_plan"]), "auto", NO_HINTS),
        setting("plpgsql.check_asserts", Bool, "on", "Whether ASSERT is checked."),
        setting("plpgsql.extra_errors", Fixed, "none", "There are no further checks."),
        setting("plpgsql.extra_warnings", Fixed, "none", "There are no further checks."),
        setting("plpgsql.print_strict_params", FixedBool, "off", "Errors do not list the values of variables."),
        setting("plpgsql.variable_conflict", Fixed, "error", "A function chooses another with #variable_conflict."),
        setting("query_memory_limit", Number(&MEMORY, 64, i32::MAX as i64), "2GB", "The memory that one query may hold."),
        setting("random_page_cost", Cost, "4", NO_HINTS),
        setting("role", Role, "none", "The role that the session has taken."),
        setting("row_security", Bool, "on", "Whether row policies filter a query. If not, it fails where they would."),
        setting("search_path", Names, "\"$user\", public", "The schemas in which unqualified names are looked up."),
        setting("seq_page_cost", Cost, "1", NO_HINTS),
        setting("server_encoding", Constant, "UTF8", "The server's character encoding.").reported(),
        setting("server_version", Constant, "15.0", "The version of PostgreSQL that the server behaves as.").reported(),
        setting("server_version_num", Constant, "150000", "The same version as a number."),
        setting("session_authorization", Role, "", "The session's user.").reported(),
        setting("session_replication_role", Choice(&["origin", "replica", "local"]), "origin", "As replica, foreign keys and ordinary triggers are suspended."),
        setting("standard_conforming_strings", FixedBool, "on", "Backslashes in '...' are ordinary characters.").reported(),
        setting("statement_timeout", TIMEOUT, "0", "How long a statement may run; 0 is for ever."),
        setting("subscribe_max_lag", TIMEOUT, "10min", "How long a change may wait for a subscriber; 0 is for ever."),
        setting("synchronize_seqscans", Bool, "on", "No effect: scans always start at the beginning."),
        setting("synchronous_commit", Choice(COMMIT_LEVELS), "on", "No effect: every commit is durable before it returns."),
        setting("temp_buffers", Text, "8MB", "No effect: temporary tables are stored as others are."),
        setting("temp_file_limit", Number(&MEMORY, -1, i32::MAX as i64), "-1", "The scratch files that one operator of a query may have; -1 is no limit."),
        setting("TimeZone", TimeZone, "UTC", "The time zone in which timestamps are read and written.").reported(),
        setting("track_io_timing", Bool, "off", NO_LOG),
        setting("transaction_deferrable", Bool, "off", "No effect: read-only transactions never conflict."),
        setting("transaction_isolation", Choice(ISOLATION_LEVELS), "serializable", "The isolation level of the transaction."),
        setting("transaction_read_only", Bool, "off", "Whether the transaction is read-only."),
        setting("wait_for_upstream", Bool, "off", "Wait until sources have all that upstream had committed when the read began."),
        setting("wal_level", Constant, "logical", "Any publication can be followed."),
        setting("wal_sender_timeout", TIMEOUT, "1min", "How long a subscriber may be silent."),
        setting("work_mem", Number(&MEMORY, 64, i32::MAX as i64), "4MB", "No effect: see query_memory_limit."),
        setting("xmloption", Choice(&["content", "document"]), "content", "No effect: there is no XML type."),
    ]
};

pub fn definition(name: &str) -> Option<&'static Definition> {
    DEFINITIONS.iter().find(|definition| definition.name.eq_ignore_ascii_case(name))
}

impl Definition {
    /// Returns the value as `SHOW` spells it.
    pub fn check(&self, value: &str, catalog: &Catalog) -> Result<String> {
        let name = self.name;
        let only_default = |is_default: bool| match is_default {
            true => Ok(self.default.to_owned()),
            false => Err(self.unsupported(value, self.default)),
        };
        match &self.kind {
            Kind::Constant => {
                bail!(CANT_CHANGE_RUNTIME_PARAM, "parameter \"{name}\" cannot be changed")
            }
            Kind::Fixed => only_default(value.eq_ignore_ascii_case(self.default)),
            Kind::FixedBool => only_default(values::boolean(name, value)? == self.default),
            Kind::Bool => Ok(values::boolean(name, value)?.to_owned()),
            Kind::Choice(choices) => {
                let spelled = values::boolean(name, value).unwrap_or(value);
                let choice = choices.iter().find(|choice| choice.eq_ignore_ascii_case(spelled));
                choice.map(|choice| choice.to_string()).ok_or_else(|| {
                    let hint = format!("Available values: {}.", choices.join(", "));
                    invalid(name, value).with_hint(hint)
                })
            }
            Kind::Number(quantity, least, greatest) => {
                let (number, unit) = (quantity.parse(name, value)?, quantity.base_unit);
                if !(least..=greatest).contains(&&number) {
                    bail!(
                        INVALID_PARAMETER_VALUE,
                        "{number}{unit} is outside the valid range for parameter \"{name}\" ({least} .. {greatest})"
                    );
                }
                Ok(quantity.format(number))
            }
            Kind::Fraction => {
                let fraction =
                    value.trim().parse::<f64>().ok().filter(|it| (0.0..=1.0).contains(it));
                fraction.map(|it| it.to_string()).ok_or_else(|| invalid(name, value))
            }
            Kind::SearchConfiguration => {
                let known =
                    search::configuration_named(value).ok().and_then(search::configuration_name);
                known.map(|it| format!("pg_catalog.{it}")).ok_or_else(|| invalid(name, value))
            }
            Kind::Label => {
                let printable = |byte| if matches!(byte, b' '..=b'~') { byte as char } else { '?' };
                Ok(value.bytes().take(63).map(printable).collect())
            }
            Kind::Names => values::split_names(name, value).map(|_| value.to_owned()),
            Kind::Cluster => find_cluster(catalog, value).map(|_| value.to_owned()),
            Kind::Text => Ok(value.to_owned()),
            Kind::Cost => {
                let cost = value.trim().parse::<f64>().ok().filter(|it| *it >= -1.0);
                cost.map(|it| it.to_string()).ok_or_else(|| invalid(name, value))
            }
            Kind::DateStyle => styles::date_style(value, Default::default()).map(styles::spelled),
            Kind::Encoding => {
                let encoding =
                    charset::Encoding::named(value).ok_or_else(|| invalid(name, value))?;
                charset::Charset::named(value).map(|_| encoding.name().to_owned())
            }
            Kind::Role if value == self.default => Ok(value.to_owned()),
            Kind::Role => role_named(value, catalog).map(|_| value.to_owned()),
            Kind::TimeZone => match TimeZone::parse(value) {
                Ok(zone) if zone.input_rules() == Default::default() => Ok(zone.name().to_owned()),
                _ => Err(invalid(name, value)),
            },
        }
    }

    fn unsupported(&self, value: &str, supported: &str) -> Error {
        error!(FEATURE_NOT_SUPPORTED, "{} \"{value}\" is not supported", self.name)
            .with_hint(format!("The supported value is \"{supported}\"."))
    }
}
