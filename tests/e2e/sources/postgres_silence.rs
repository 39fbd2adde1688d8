//! What upstream does without a word in the stream, and upstreams that are set up in unusual ways.

use freshet_tests::{Postgres, Replication, Sql, eventually, meanwhile};

use super::postgres::ITEMS;

#[test]
fn changes_that_are_not_streamed_are_found() {
    let mut it = Replication::start(
        &format!(
            "{ITEMS}; CREATE SCHEMA other; CREATE TYPE pair AS (a int); ALTER TABLE t ADD p pair DEFAULT '(1)';
             DROP PUBLICATION p; CREATE PUBLICATION p FOR TABLES IN SCHEMA public"
        ),
        "CREATE TABLE t FROM SOURCE s",
    );
    for change in [
        "",
        "ALTER TABLE t SET UNLOGGED; INSERT INTO t VALUES (101); ALTER TABLE t SET LOGGED",
        "ALTER TABLE t SET SCHEMA other; INSERT INTO other.t VALUES (102); ALTER TABLE other.t SET SCHEMA public",
        "ALTER TABLE t ALTER k TYPE bigint USING k * 2",
        "ALTER TABLE t ALTER v TYPE text USING upper(v)",
        "ALTER TYPE pair ADD ATTRIBUTE b int",
    ] {
        it.check(change, &["SELECT k, v, p::text FROM t"]);
    }
}

#[test]
fn a_rewrite_under_constant_writes_is_verified_without_a_copy() {
    let mut it = Replication::start(
        "CREATE TABLE t (k int PRIMARY KEY, n int) PARTITION BY HASH (k);
         CREATE TABLE even PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0);
         CREATE TABLE odd PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 1);
         INSERT INTO t SELECT k, 0 FROM generate_series(1, 2000) k",
        "CREATE TABLE t FROM SOURCE s",
    );
    it.check("", &["TABLE t"]);
    let mut writer = it.postgres.connect();
    meanwhile(
        || writer.run("UPDATE t SET n = n + 1 WHERE k IN (1, 2, 3, 4)"),
        || (0..5).for_each(|_| it.check("VACUUM FULL t", &["SELECT count(*) FROM t"])),
    );
    it.check("TRUNCATE odd; INSERT INTO t VALUES (-1, 1), (-2, 2), (-3, 3)", &["TABLE t"]);
    let log = it.server.log();
    assert!(
        log.contains("equal=2 unequal=0")
            && log.matches("unequal=").eq(log.matches("unequal=0").map(|it| &it[..8])),
        "{log}"
    );
}

#[test]
fn an_upstream_that_has_gone_back_in_time_fails_the_source() {
    for has_caught_up in [false, true] {
        let mut it = Replication::start(ITEMS, "CREATE TABLE t FROM SOURCE s");
        it.check("", &["TABLE t"]);
        it.postgres.kill();
        it.postgres.handle_folder("cp", &["-a", "data", "copy"]);
        it.restart_postgres();
        let filler = "SELECT pg_logical_emit_message(true, 'filler', repeat('x', 1000000))";
        it.check(&format!("INSERT INTO t VALUES (102); {filler}"), &["TABLE t"]);
        it.server.kill();
        it.postgres.kill();
        it.postgres.handle_folder("mv", &["data", "lost"]);
        it.postgres.handle_folder("mv", &["copy", "data"]);
        it.restart_postgres();
        it.upstream.run("INSERT INTO t VALUES (103)");
        if has_caught_up {
            it.upstream.run(&format!("{filler}; {filler}; INSERT INTO t VALUES (104)"));
        }
        it.restart_freshet();
        assert!(it.await_status("sources", "s", "failed").contains("gone back in time"));
        assert_eq!(it.client.error_state("TABLE t"), "55000");
    }
}

#[test]
fn a_parent_has_the_rows_of_its_children() {
    let mut it = Replication::start(
        "CREATE TABLE par (k int PRIMARY KEY, v text NOT NULL); CREATE TABLE kid (more int, PRIMARY KEY (k)) INHERITS (par);
         INSERT INTO par VALUES (1, 'a'); INSERT INTO kid VALUES (1, 'b'), (2, 'c')",
        "CREATE TABLE par FROM SOURCE s",
    );
    for change in [
        "",
        "UPDATE par SET v = v || v; DELETE FROM kid WHERE k = 1",
        "CREATE TABLE late (PRIMARY KEY (k)) INHERITS (kid); INSERT INTO late VALUES (1, 'd')",
        "ALTER TABLE kid NO INHERIT par",
    ] {
        it.check(change, &["TABLE par"]);
    }
}

/// As a role with timeouts, that may read only the root of a tree.
fn follow_as_a_modest_role(postgres: Postgres, timeouts: &[&str]) {
    let timeouts = String::from_iter(
        timeouts.iter().map(|it| format!("ALTER ROLE reader SET {it} = '100ms';")),
    );
    let mut it = Replication::of(
        postgres,
        &format!(
            "CREATE TABLE t (k int PRIMARY KEY) PARTITION BY RANGE (k); CREATE SCHEMA hidden;
             CREATE TABLE hidden.low PARTITION OF t FOR VALUES FROM (0) TO (10); INSERT INTO t VALUES (1);
             CREATE USER reader REPLICATION; GRANT SELECT ON t TO reader; {timeouts}"
        ),
        "ALTER CONNECTION pg SET (USER 'reader')",
    );
    it.await_status("sources", "s", "running");
    let mut open = it.postgres.connect();
    open.run("BEGIN; SELECT pg_current_xact_id()");
    it.client.run("CREATE TABLE t FROM SOURCE s");
    eventually(|| {
        it.upstream.rows("SELECT FROM pg_locks WHERE waitstart < now() - interval '300ms'").pop()
    });
    open.run("COMMIT");
    it.check("", &["TABLE t"]);
    it.check("CREATE TABLE rest (LIKE t INCLUDING ALL); INSERT INTO rest VALUES (20); ALTER TABLE t ATTACH PARTITION rest DEFAULT", &["TABLE t"]);
    assert!(!it.server.log().contains("stalled"), "{}", it.server.log());
}

#[test]
fn a_role_needs_no_grant_on_partitions_and_its_timeouts_cut_nothing_short() {
    follow_as_a_modest_role(
        Postgres::with_settings(&Replication::SETTINGS),
        &["lock_timeout", "idle_session_timeout"],
    );
}

#[test]
#[cfg_attr(lacks_postgres_18, ignore = "needs PostgreSQL 18")]
fn a_timeout_for_transactions_cuts_nothing_short() {
    follow_as_a_modest_role(Postgres::version_18(&Replication::SETTINGS), &["transaction_timeout"]);
}

#[test]
fn bytes_that_are_no_text_fail_only_their_table() {
    let postgres = Postgres::with_settings(&Replication::SETTINGS);
    let mut admin =
        postgres.endpoint().config().dbname("postgres").connect(postgres::NoTls).unwrap();
    admin.run("DROP DATABASE freshet");
    admin.run("CREATE DATABASE freshet ENCODING SQL_ASCII TEMPLATE template0");
    let schema = format!("{ITEMS}; CREATE TABLE u (LIKE t INCLUDING ALL)");
    let mut it = Replication::of(postgres, &schema, "CREATE TABLES FROM SOURCE s");
    it.check("", &["TABLE t", "TABLE u"]);
    it.check(
        "INSERT INTO u VALUES (1, E'caf\\xe9'); INSERT INTO t VALUES (0, 'café')",
        &["TABLE t"],
    );
    assert!(it.await_status("source_tables", "u", "failed").contains("column \"v\""));
    assert_eq!(it.client.error_state("ALTER TABLE u REFRESH SCHEMA"), "22021");
    it.upstream.run("UPDATE u SET v = 'café'");
    it.client.run("ALTER TABLE u REFRESH SCHEMA");
    it.check("", &["TABLE u"]);
}

#[test]
#[cfg_attr(lacks_postgres_18, ignore = "needs PostgreSQL 18")]
fn the_hint_for_a_table_with_a_generated_column_keeps_upstream_writable() {
    let schema = "CREATE TABLE t (g int GENERATED ALWAYS AS (a + 1) STORED, a int); INSERT INTO t (a) VALUES (1)";
    let mut it = Replication::of(Postgres::version_18(&Replication::SETTINGS), schema, "");
    let hint = it.client.try_rows("CREATE TABLE t FROM SOURCE s").unwrap_err().hint.unwrap();
    assert!(hint.contains("publish_generated_columns = stored"), "{hint}");
    it.upstream.run("ALTER PUBLICATION p SET (publish_generated_columns = stored); ALTER TABLE t REPLICA IDENTITY FULL");
    it.client.run("CREATE TABLE t FROM SOURCE s");
    it.check("", &["SELECT a FROM t"]);
    it.check(
        "UPDATE t SET a = 2; ALTER TABLE t RENAME a TO b; UPDATE t SET b = b + 1",
        &["SELECT b FROM t"],
    );
}

#[test]
#[cfg_attr(lacks_postgres_18, ignore = "needs PostgreSQL 18")]
fn a_source_goes_on_after_a_failover() {
    let mut it = Replication::of(
        Postgres::version_18(&Replication::SETTINGS),
        ITEMS,
        "CREATE TABLE t FROM SOURCE s",
    );
    it.check("", &["TABLE t"]);
    let standby = it.postgres.standby(&["hot_standby_feedback=on", "sync_replication_slots=on"]);
    it.upstream.run("ALTER SYSTEM SET synchronized_standby_slots = standby");
    it.upstream.run("SELECT pg_reload_conf()");
    let mut other = standby.connect();
    eventually(|| {
        it.upstream.run("SELECT pg_log_standby_snapshot()");
        it.check("UPDATE t SET v = v || 'x' WHERE k = 1", &["TABLE t"]);
        other.rows("SELECT FROM pg_replication_slots WHERE synced AND NOT temporary").pop()
    });
    it.check("DELETE FROM t WHERE k = 2", &["TABLE t"]);
    it.client.run("ALTER SOURCE s PAUSE");
    let position = it.client.row("SET wait_for_upstream = off; TABLE s");
    eventually(|| {
        other.rows(&format!("SELECT WHERE pg_last_wal_replay_lsn() - '0/0' >= {position}")).pop()
    });
    it.postgres.kill();
    other.run("SELECT pg_promote()");
    it.client.run(&format!(
        "ALTER CONNECTION pg SET (PORT {}); ALTER SOURCE s RESUME",
        standby.endpoint().address.port()
    ));
    it.upstream = other;
    it.check("DELETE FROM t WHERE k = 3", &["TABLE t"]);
}

#[test]
#[cfg_attr(lacks_postgres_18, ignore = "needs PostgreSQL 18")]
fn infinite_intervals_arrive_and_mean_the_same() {
    let totals = "SELECT sum(i), avg(i), max(i) FROM t WHERE k > 1";
    let mut it = Replication::of(
        Postgres::version_18(&Replication::SETTINGS),
        "CREATE TABLE t (k int PRIMARY KEY, i interval); INSERT INTO t VALUES (1, '-infinity'), (2, '1 day')",
        &format!("CREATE TABLE t FROM SOURCE s; CREATE MATERIALIZED VIEW m AS {totals}"),
    );
    it.check("", &["TABLE t"]);
    it.check("INSERT INTO t VALUES (3, 'infinity')", &["SELECT array_agg(i ORDER BY i) FROM t"]);
    assert_eq!(it.client.row("TABLE m"), it.upstream.row(totals));
    let expressions = "-i; i + '1 hour'; i - i; i + i; i * -2; i * 0; i / 3; i::time; time '1:00' + i; isfinite(i); i::interval hour;
        timestamp '2020-01-01' - i; timestamp 'infinity' + i; date '2020-01-01' + i; justify_hours(i); justify_days(i);
        justify_interval(i); date_trunc('day', i); extract(hour FROM i); extract(month FROM i); extract(minute FROM i);
        date_part('epoch', i); date_part('year', i); to_char(i, 'HH24'); to_json(i); sum(i); avg(i);
        date_bin(i, timestamp '2020-01-02', '2020-01-01'); generate_series(timestamp '2020-01-01', '2020-01-02', i)";
    for (expression, rows) in
        expressions.split(';').flat_map(|it| ["k = 1", "k = 3", "true"].map(|rows| (it, rows)))
    {
        let sql = format!("SELECT {expression} FROM (SELECT i FROM t WHERE {rows} ORDER BY k) t");
        let [ours, theirs] =
            [&mut it.client, &mut it.upstream].map(|it| it.try_rows(&sql).map_err(|it| it.state));
        assert_eq!(ours, theirs, "{sql}");
    }
    it.check("DELETE FROM t WHERE k = 3", &["TABLE t"]);
    assert_eq!(it.client.row("TABLE m"), it.upstream.row(totals));
}
