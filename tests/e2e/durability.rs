//! What survives a restart or kill -9.

use std::io::Write;
use std::thread;

use freshet_tests::crash::{self, Stop};
use freshet_tests::{Server, Sql};

#[test]
fn kill_under_concurrent_writers_loses_no_acknowledged_commit() {
    crash::run(
        Server::with_flags,
        &crash::Options { rounds: 5, seed: 7, stop: Stop::Kill, spilling: false },
    );
}

#[test]
fn sigterm_under_concurrent_writers_loses_no_acknowledged_commit() {
    crash::run(
        Server::with_flags,
        &crash::Options { rounds: 3, seed: 8, stop: Stop::Terminate, spilling: false },
    );
}

#[test]
fn every_kind_of_object_and_value_survives() {
    let mut server = Server::start();
    let client = &mut server.connect();
    client.run(
        r#"CREATE SCHEMA "Odd Schema";
           CREATE TABLE "Odd Schema".t (
               k int PRIMARY KEY, b bool NOT NULL DEFAULT true, s int2, l int8, f float8, n numeric,
               x text DEFAULT 'it''''s', d date, ts timestamp, tz timestamptz, i interval);
           INSERT INTO "Odd Schema".t VALUES (
               1, false, -32768, 9223372036854775807, '-0', 1.500, 'ünï', '0044-03-15 BC',
               '2024-02-29 23:59:59.999999', '2024-01-01 00:00+05:30', '1 mon -2 days 03:00');
           CREATE VIEW plain AS SELECT * FROM "Odd Schema".t;
           CREATE MATERIALIZED VIEW kept AS SELECT * FROM plain;
           CREATE INDEX by_text ON kept (x);
           CREATE TABLE dropped (k int)"#,
    );
    client.run("DROP TABLE dropped");
    let objects = "SELECT id, schema, name, type, collection_id, shard_id, create_sql
                   FROM freshet_catalog.objects";
    let before = client.sorted_rows(objects);

    server.restart();
    let client = &mut server.connect();
    assert_eq!(client.sorted_rows(objects), before);
    assert_eq!(client.error_state("SELECT * FROM dropped"), "42P01");
    assert_eq!(client.error_state(r#"INSERT INTO "Odd Schema".t (k) VALUES (1)"#), "23505");
    assert_eq!(client.error_state(r#"INSERT INTO "Odd Schema".t VALUES (2, NULL)"#), "23502");
    client.run(r#"INSERT INTO "Odd Schema".t (k) VALUES (2)"#);
    let rows = [
        "1|f|-32768|9223372036854775807|-0|1.500|ünï|0044-03-15 BC|2024-02-29 23:59:59.999999|\
         2023-12-31 18:30:00+00|1 mon -2 days +03:00:00",
        "2|t|NULL|NULL|NULL|NULL|it''s|NULL|NULL|NULL|NULL",
    ];
    for relation in [r#""Odd Schema".t"#, "plain", "kept"] {
        assert_eq!(client.sorted_rows(&format!("SELECT * FROM {relation}")), rows, "{relation}");
    }
    assert_eq!(client.rows("SELECT k FROM kept WHERE x = 'ünï'"), ["1"]);
}

#[test]
fn new_rows_and_objects_never_take_the_place_of_old_ones() {
    let mut server = Server::start();
    server.connect().run("CREATE TABLE keyless (v int)");
    for round in 1..=3 {
        let client = &mut server.connect();
        client.run("INSERT INTO keyless VALUES (7), (7)");
        client.run("CREATE TABLE scratch (v int); CREATE MATERIALIZED VIEW m AS TABLE scratch");
        assert_eq!(client.row("SELECT count(*) FROM m"), "0");
        client.run("INSERT INTO scratch VALUES (1)");
        assert_eq!(client.row("SELECT count(*) FROM m"), "1");
        assert_eq!(client.row("SELECT count(*) FROM keyless"), (2 * round).to_string());
        client.run("DROP TABLE scratch CASCADE");
        server.restart();
    }
}

#[test]
fn an_open_transaction_leaves_nothing() {
    let mut server = Server::start();
    let client = &mut server.connect();
    client.run("CREATE TABLE t (k int PRIMARY KEY); INSERT INTO t VALUES (1)");
    client.run("CREATE MATERIALIZED VIEW m AS SELECT sum(k) FROM t");
    client.run("BEGIN; DROP MATERIALIZED VIEW m; UPDATE t SET k = 2; CREATE TABLE u (k int)");

    server.restart();
    let client = &mut server.connect();
    assert_eq!(client.rows("SELECT * FROM t, m"), ["1|1"]);
    assert_eq!(client.error_state("SELECT * FROM u"), "42P01");
}

#[test]
fn a_view_runs_its_stored_plan_whatever_has_changed_since() {
    let mut server = Server::start();
    let client = &mut server.connect();
    client.run(
        "CREATE TABLE a (k int, j int); CREATE TABLE b (k int, j int); CREATE TABLE c (k int);
         CREATE INDEX b_k ON b (k);
         CREATE MATERIALIZED VIEW m AS SELECT count(*) FROM a, b, c WHERE a.j = b.k AND b.j = c.k",
    );
    let plan = client.rows("EXPLAIN MATERIALIZED VIEW m");
    assert!(plan.len() > 1, "{plan:?}");
    client.run(
        "DROP INDEX b_k; CREATE INDEX ON c (k); CREATE INDEX ON b (j);
         INSERT INTO a SELECT n, n % 2 FROM generate_series(1, 1000) n;
         INSERT INTO b VALUES (0, 5), (1, 6); INSERT INTO c VALUES (5)",
    );

    server.restart_with_workers(3);
    let client = &mut server.connect();
    assert_eq!(client.rows("EXPLAIN MATERIALIZED VIEW m"), plan);
    assert_eq!(client.row("SELECT * FROM m"), "500");
    client.run("INSERT INTO c VALUES (6)");
    assert_eq!(client.row("SELECT * FROM m"), "1000");
}

#[test]
fn an_error_in_a_view_survives_and_heals() {
    let mut server = Server::start();
    let client = &mut server.connect();
    client.run(
        "CREATE TABLE t (k int PRIMARY KEY, d int);
         CREATE MATERIALIZED VIEW shares AS SELECT k, 100 / d AS share FROM t;
         CREATE MATERIALIZED VIEW total AS SELECT sum(share) FROM shares;
         CREATE VIEW indexed AS SELECT sum(100 / d) FROM t;
         CREATE DEFAULT INDEX ON indexed;
         CREATE MATERIALIZED VIEW unharmed AS SELECT count(*) FROM t;
         INSERT INTO t VALUES (1, 10), (2, 0), (3, 0)",
    );
    let assert_failing = |server: &Server| {
        let client = &mut server.connect();
        for view in ["shares", "total", "indexed"] {
            assert_eq!(client.error_state(&format!("SELECT * FROM {view}")), "22012", "{view}");
        }
        assert_eq!(client.row("SELECT * FROM unharmed"), "3");
    };
    assert_failing(&server);
    server.restart();
    assert_failing(&server);
    server.connect().run("UPDATE t SET d = 50 WHERE k = 2");
    assert_failing(&server);

    server.connect().run("UPDATE t SET d = 20 WHERE k = 3");
    for _ in 0..2 {
        let client = &mut server.connect();
        assert_eq!(client.sorted_rows("SELECT * FROM shares"), ["1|10", "2|2", "3|5"]);
        assert_eq!(client.row("SELECT * FROM total, indexed"), "17|17");
        server.restart();
    }
}

const LOADED: &str = "
    CREATE TABLE t (k int PRIMARY KEY, filler text);
    INSERT INTO t VALUES (0, 'before');
    CREATE MATERIALIZED VIEW size AS SELECT count(*) FROM t";

fn copy_text(rows: usize, filler: usize) -> String {
    let filler = "x".repeat(filler);
    (1..=rows).map(|k| format!("{k}\t{filler}\n")).collect()
}

#[test]
fn kill_in_the_middle_of_a_large_copy_leaves_none_of_it() {
    let mut server = Server::start();
    let client = &mut server.connect();
    client.run(LOADED);
    // Far more than the sockets hold, so the server has taken in most of it.
    let mut copy = client.copy_in("COPY t FROM STDIN").unwrap();
    for chunk in copy_text(100_000, 1000).as_bytes().chunks(1 << 16) {
        copy.write_all(chunk).unwrap();
    }
    server.restart();
    assert!(copy.finish().is_err());

    let client = &mut server.connect();
    assert_eq!(client.row("SELECT count(*), (SELECT * FROM size) FROM t"), "1|1");
    // The lost rows' keys are free, and a later commit does not bring those rows to light.
    let mut copy = client.copy_in("COPY t FROM STDIN").unwrap();
    copy.write_all(copy_text(100, 1).as_bytes()).unwrap();
    assert_eq!(copy.finish().unwrap(), 100);
    server.restart();
    assert_eq!(server.connect().row("SELECT count(*), (SELECT * FROM size) FROM t"), "101|101");
}

#[test]
fn kill_as_a_copy_commits_leaves_all_of_it_or_none() {
    let mut server = Server::start();
    server.connect().run(LOADED);
    let rows = copy_text(20_000, 20);
    // The delays only move the kill about; any outcome of the race is checked.
    for delay in [0, 30, 150, 600] {
        let client = &mut server.connect();
        client.run("DELETE FROM t WHERE k > 0");
        let mut copy = client.copy_in("COPY t FROM STDIN").unwrap();
        copy.write_all(rows.as_bytes()).unwrap();
        let acknowledged = thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(std::time::Duration::from_millis(delay));
                server.kill();
            });
            copy.finish().is_ok()
        });
        server.restart();
        let sizes = server.connect().row("SELECT count(*), (SELECT * FROM size) FROM t");
        assert!(sizes == "20001|20001" || !acknowledged && sizes == "1|1", "{sizes}");
    }
}

#[test]
fn kill_during_a_views_first_build_is_made_good() {
    let mut server = Server::start();
    let client = &mut server.connect();
    client.run("CREATE TABLE edges (a int, b int)");
    client.run("INSERT INTO edges SELECT n, n + 1 FROM generate_series(1, 250) n");
    client.run(
        "CREATE MATERIALIZED VIEW paths AS
         WITH MUTUALLY RECURSIVE p (a int, b int) AS (
             SELECT a, b FROM edges UNION SELECT p.a, e.b FROM p JOIN edges e ON e.a = p.b
         ) SELECT * FROM p;
         CREATE MATERIALIZED VIEW size AS SELECT count(*) FROM paths",
    );
    server.restart();
    // A write that lands while the build is starting over.
    server.connect().run("DELETE FROM edges WHERE a = 250");
    server.restart();

    // A chain of n edges has n (n + 1) / 2 paths.
    let sizes = "SELECT count(*), count(DISTINCT a * 1000 + b), (SELECT * FROM size) FROM paths";
    let client = &mut server.connect();
    assert_eq!(client.row(sizes), "31125|31125|31125");
    client.run("DELETE FROM edges WHERE a = 100");
    assert_eq!(client.row(sizes), "16125|16125|16125");
}

#[test]
fn a_subscriber_starts_again_after_a_restart_and_time_goes_on() {
    let mut server = Server::start();
    server.connect().run(
        "CREATE TABLE t (v int); INSERT INTO t VALUES (1);
         CREATE MATERIALIZED VIEW total AS SELECT sum(v) FROM t",
    );
    let mut latest = 0;
    for total in 1..=3 {
        let subscriber = &mut server.connect();
        subscriber.run("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE total");
        let mut fetch = || {
            let rows = subscriber.rows("FETCH ALL c");
            let split = rows.iter().map(|row| row.split_once('|').unwrap());
            let (times, mut updates): (Vec<_>, Vec<_>) = split.unzip();
            let time: i64 = times[0].parse().unwrap();
            assert!(time >= latest && times.iter().all(|other| *other == times[0]), "{rows:?}");
            latest = time;
            updates.sort_unstable();
            updates.join(" ")
        };
        assert_eq!(fetch(), format!("1|{total}"));
        server.connect().run("INSERT INTO t VALUES (1)");
        assert_eq!(fetch(), format!("-1|{total} 1|{}", total + 1));
        server.restart();
    }
}
