//! When either side is killed, or the upstream changes in a way that cannot be followed.

use freshet_tests::{Replication, Sql, eventually};

use super::postgres::ITEMS;

#[test]
fn a_kill_of_either_side_in_mid_snapshot_loses_nothing() {
    for kills_postgres in [false, true] {
        let mut it = Replication::start(
            "CREATE TABLE a (k int, v text); ALTER TABLE a REPLICA IDENTITY FULL;
             INSERT INTO a SELECT k, repeat('x', 300) FROM generate_series(1, 100000) k",
            "CREATE TABLE a FROM SOURCE s",
        );
        let copying = "SELECT 1 FROM pg_stat_progress_copy WHERE tuples_processed > 30000";
        eventually(|| it.upstream.rows(copying).pop());
        if kills_postgres {
            it.restart_postgres()
        } else {
            it.server.kill()
        }
        it.upstream.run("UPDATE a SET v = 'y' WHERE k < 10; DELETE FROM a WHERE k = 20");
        if !kills_postgres {
            it.restart_freshet();
        }
        it.converge("SELECT count(*), sum(k), sum(length(v)) FROM a");
    }
}

#[test]
fn a_source_stalls_without_its_server_and_goes_on_by_itself() {
    let mut it = Replication::start(ITEMS, "CREATE TABLE t FROM SOURCE s");
    it.converge("SELECT * FROM t");
    it.postgres.kill();
    assert_ne!(it.await_status("sources", "s", "stalled"), "NULL");
    assert_eq!(it.client.row("SELECT count(*) FROM t"), "100");
    it.restart_postgres();
    it.change("DELETE FROM t WHERE k > 3", &["t"]);
    it.await_status("sources", "s", "running");
    assert!(it.server.terminate().success());
}

#[test]
fn a_change_that_cannot_be_followed_fails_its_table_alone_until_it_is_refreshed() {
    // The change, what the error says, and what has to be done upstream and here before the refresh.
    let changes = [
        (
            "ALTER TABLE {} DROP v",
            "column \"v\" of upstream table \"public.{}\" has been dropped",
            "",
            "DROP MATERIALIZED VIEW m{}; CREATE MATERIALIZED VIEW m{} AS SELECT k FROM {}",
        ),
        (
            "ALTER TABLE {} ALTER v TYPE bool USING v = 'a'; INSERT INTO {} VALUES (2, false)",
            "from text to boolean",
            "",
            "",
        ),
        ("ALTER TABLE {} ALTER k TYPE uuid USING md5(k::text)::uuid", "column \"k\"", "", ""),
        (
            "ALTER TABLE {} DROP CONSTRAINT {}_pkey; INSERT INTO {} VALUES (1, 'x')",
            "primary key",
            "ALTER TABLE {} REPLICA IDENTITY FULL",
            "",
        ),
        ("ALTER TABLE {} DROP CONSTRAINT {}_pkey, ADD PRIMARY KEY (v)", "primary key", "", ""),
        (
            "ALTER TABLE {} REPLICA IDENTITY NOTHING",
            "which row",
            "ALTER TABLE {} REPLICA IDENTITY DEFAULT",
            "",
        ),
        (
            "ALTER TABLE {} SET UNLOGGED; INSERT INTO {} VALUES (2, 'x')",
            "not in publication",
            "ALTER TABLE {} SET LOGGED",
            "",
        ),
        (
            "CREATE TABLE {}_kid (PRIMARY KEY (k)) INHERITS ({}); INSERT INTO {}_kid VALUES (1, 'x')",
            "inherits",
            "",
            "",
        ),
        (
            "DROP TABLE {}; CREATE TABLE {} (LIKE t INCLUDING ALL); INSERT INTO {} VALUES (1, 'x')",
            "dropped",
            "",
            "",
        ),
    ];
    let named = |sql: &str, at: usize| sql.replace("{}", &format!("t{at}"));
    let each = |sql: &str| String::from_iter((0..changes.len()).map(|at| named(sql, at)));
    let mut it = Replication::start(
        &format!(
            "{ITEMS}; {}",
            each("CREATE TABLE {} (LIKE t INCLUDING ALL); INSERT INTO {} VALUES (1, 'a');")
        ),
        &format!(
            "{} CREATE TABLE t FROM SOURCE s",
            each("CREATE TABLE {} FROM SOURCE s; CREATE MATERIALIZED VIEW m{} AS TABLE {};")
        ),
    );
    it.converge("SELECT * FROM t");
    for (at, (change, ..)) in changes.iter().enumerate() {
        it.upstream.run(&named(change, at));
    }
    for (at, (_, words, ..)) in changes.iter().enumerate() {
        let error = it.await_status("source_tables", &format!("t{at}"), "failed");
        assert!(error.contains(&named(words, at)), "{error}");
        assert!(error.contains(&named("ALTER TABLE public.{} REFRESH SCHEMA", at)), "{error}");
    }
    it.restart_freshet();
    it.change("DELETE FROM t WHERE k > 3", &["t"]);
    it.await_status("sources", "s", "degraded");
    for (at, (_, _, there, here)) in changes.iter().enumerate() {
        assert_eq!(it.client.error_state(&named("SELECT * FROM m{}", at)), "55000");
        assert_eq!(
            it.client.row(&named("SET LOCAL allow_failed_sources = on; SELECT * FROM {}", at)),
            "1|a"
        );
        let refresh = named("ALTER TABLE {} REFRESH SCHEMA", at);
        if !(there.is_empty() && here.is_empty()) {
            assert!(["55000", "2BP01"].contains(&&*it.client.error_state(&refresh)), "{refresh}");
        }
        it.upstream.run(&named(there, at));
        it.client.run(&named(here, at));
        it.client.run(&refresh);
    }
    it.restart_freshet();
    for at in 0..changes.len() {
        let all = named("TABLE {}", at);
        it.check(&named("UPDATE {} SET k = k", at), &[&all]);
        assert_eq!(it.client.sorted_rows(&named("TABLE m{}", at)), it.upstream.sorted_rows(&all));
    }
    it.await_status("sources", "s", "running");
}

#[test]
fn a_lost_slot_or_publication_fails_the_source() {
    for (loss, words) in [
        (
            "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots",
            "dropped or invalidated",
        ),
        (
            "SELECT pg_replication_slot_advance(slot_name, pg_current_wal_lsn()) FROM pg_replication_slots",
            "advanced",
        ),
        ("DROP PUBLICATION p", "publication \"p\" does not exist"),
    ] {
        let mut it = Replication::start(ITEMS, "CREATE TABLE t FROM SOURCE s");
        it.converge("SELECT * FROM t");
        it.server.kill();
        eventually(|| {
            it.upstream
                .rows("SELECT 1 FROM pg_replication_slots WHERE active")
                .is_empty()
                .then_some(())
        });
        it.upstream.run("DELETE FROM t WHERE k = 1");
        it.upstream.run(loss);
        it.upstream.run("DELETE FROM t WHERE k = 2");
        it.restart_freshet();
        let error = it.await_status("sources", "s", "failed");
        assert!(error.contains(words), "{error}");
        assert_eq!(it.client.error_state("SELECT * FROM t"), "55000");
        eventually(|| it.upstream.rows("TABLE pg_replication_slots").is_empty().then_some(()));
    }
}

#[test]
fn a_table_that_was_unpublished_for_a_moment_is_copied_again() {
    let mut it = Replication::start(
        &format!("{ITEMS}; DROP PUBLICATION p; CREATE PUBLICATION p FOR TABLE t"),
        "CREATE TABLE t FROM SOURCE s",
    );
    it.converge("SELECT * FROM t");
    it.change("ALTER PUBLICATION p DROP TABLE t; DELETE FROM t WHERE k < 50; ALTER PUBLICATION p ADD TABLE t", &["t"]);
    it.change(
        "ALTER PUBLICATION p SET (publish = 'insert'); DELETE FROM t WHERE k < 70;
         ALTER PUBLICATION p SET (publish = 'insert, update, delete, truncate')",
        &["t"],
    );
}
