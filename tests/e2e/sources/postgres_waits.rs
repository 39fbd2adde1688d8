//! Reading one's own upstream write, the lag, and following many tables at once.

use freshet_tests::{Replication, Sql, eventually};

use super::postgres::ITEMS;

#[test]
fn a_read_that_waits_sees_each_upstream_write() {
    let mut it = Replication::start(
        &format!("{ITEMS}; CREATE TABLE unread (k int)"),
        "CREATE TABLE t FROM SOURCE s; CREATE MATERIALIZED VIEW m AS SELECT count(*) FROM t; CREATE TABLE own (k int)",
    );
    it.check("", &["TABLE t"]);
    // Such commits are not on upstream's disk yet, and an open transaction leaves its log unfinished.
    it.upstream.run("SET synchronous_commit = off");
    let mut open = it.postgres.connect();
    open.run("BEGIN");
    let prepared = it.client.prepare("SELECT count(*) FROM t WHERE k = $1").unwrap();
    for k in 101..161 {
        it.upstream.run(&format!("INSERT INTO t VALUES ({k})"));
        open.run("INSERT INTO unread SELECT generate_series(1, 200)");
        match k % 3 {
            0 => assert_eq!(it.client.row("TABLE m"), k.to_string()),
            1 => assert_eq!(it.client.query_one(&prepared, &[&k]).unwrap().get::<_, i64>(0), 1),
            _ => {
                it.client.run("BEGIN; INSERT INTO own VALUES (1)");
                assert_eq!(it.client.row("TABLE m"), k.to_string());
                it.client.run("COMMIT");
            }
        }
    }
    it.client
        .run("SET wait_for_upstream = off; BEGIN; TABLE own; SET LOCAL wait_for_upstream = on");
    assert_eq!(it.client.error_state("TABLE m"), "25001");
    it.client.run("ROLLBACK; SET wait_for_upstream = on; SET statement_timeout = '300ms'");
    it.postgres.kill();
    assert_eq!(it.client.error_state("TABLE m"), "57014");
    assert_eq!(it.client.row("SELECT count(*) FROM own"), "20");
    it.client.run("RESET statement_timeout");
    it.client.run("ALTER SOURCE s PAUSE");
    assert_eq!(it.client.error_state("TABLE m"), "55000");
}

#[test]
fn the_lag_and_the_progress_of_a_snapshot_are_shown() {
    let mut it = Replication::start(
        "CREATE TABLE t (k int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 200000); ANALYZE t",
        "CREATE TABLE t FROM SOURCE s",
    );
    let shown = |it: &mut Replication, condition: &str| {
        eventually(|| {
            it.client.rows(&format!("SELECT FROM freshet_catalog.sources WHERE {condition}")).pop()
        });
    };
    shown(&mut it, "snapshot_rows BETWEEN 1 AND 200000 AND snapshot_estimate = 200000");
    shown(&mut it, "snapshot_rows IS NULL AND lag_bytes = 0 AND lag_seconds = 0");
    it.client.run("ALTER SOURCE s PAUSE");
    it.upstream.run("UPDATE t SET k = -k WHERE k < 50000");
    it.client.run("ALTER SOURCE s RESUME");
    shown(&mut it, "lag_bytes > 1000000 AND lag_seconds > 0");
    shown(&mut it, "lag_bytes = 0 AND lag_seconds = 0");
    let metrics = ureq::get(format!("http://{}/metrics", it.server.http_address())).call().unwrap();
    let metrics = metrics.into_body().read_to_string().unwrap();
    for name in ["bytes", "seconds"] {
        assert!(
            metrics.contains(&format!("freshet_source_lag_{name}{{database=\"freshet\"")),
            "{metrics}"
        );
    }
}

#[test]
fn one_statement_follows_a_schema_or_a_publication() {
    let mut it = Replication::start(
        &format!(
            "{ITEMS}; CREATE SCHEMA shop; CREATE TABLE shop.t (a int PRIMARY KEY); INSERT INTO shop.t VALUES (1)"
        ),
        "CREATE TABLES FROM SOURCE s FOR SCHEMAS (shop)",
    );
    let listed = "SELECT schema || '.' || name FROM freshet_catalog.source_tables";
    assert_eq!(it.client.rows(listed), ["shop.t"]);
    assert_eq!(it.client.error_state("CREATE TABLES FROM SOURCE s"), "42P07");
    assert_eq!(it.client.error_state("CREATE TABLES FROM SOURCE s FOR SCHEMAS (shops)"), "3F000");
    it.client.run(
        "CREATE TABLES IF NOT EXISTS FROM SOURCE s; CREATE SCHEMA raw;
         CREATE TABLES IN SCHEMA raw FROM SOURCE s FOR SCHEMAS (public) WITH (RETAIN HISTORY FOR '1h')",
    );
    assert_eq!(it.client.sorted_rows(listed), ["public.t", "raw.t", "shop.t"]);
    it.check("INSERT INTO shop.t VALUES (2)", &["TABLE t", "TABLE shop.t"]);
    it.client.run("DROP SOURCE s CASCADE; CREATE SOURCE shop.s FROM POSTGRES CONNECTION pg (PUBLICATION 'p') FOR SCHEMAS (shop)");
    it.check("INSERT INTO shop.t VALUES (3)", &["TABLE shop.t"]);
}
