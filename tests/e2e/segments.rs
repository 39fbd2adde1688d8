//! Scans of column segments, beside PostgreSQL. Tables get them from a few rows on here.

use std::collections::BTreeSet;
use std::path::PathBuf;

use freshet_tests::{Postgres, Server, Sql, eventually};
use postgres::Client;
use rand::prelude::*;

const TABLE: &str = "
    CREATE TABLE t (k int PRIMARY KEY, g int, n numeric, s text);
    INSERT INTO t SELECT 3 * i, i % 5, i % 7 * 0.25, nullif('s' || i % 11, 's0') FROM generate_series(1, 900) i";

const QUERIES: [&str; 7] = [
    "SELECT count(*), count(s) AS c, sum(n), min(k), max(s) FROM t",
    "SELECT g, count(*), sum(k), round(avg(n), 6), count(DISTINCT s) AS c FROM t GROUP BY g",
    "SELECT s, count(*) FILTER (WHERE g > 1), sum(n * 2) FROM t WHERE g <> 3 GROUP BY s",
    "SELECT * FROM t WHERE n >= 1.5 AND s LIKE '%1%'",
    "SELECT count(*) FROM t WHERE g = 77",
    "SELECT a.g, count(b.k) FROM t a LEFT JOIN t b ON b.k + 1 = a.k + 4 AND b.g > 0 GROUP BY 1",
    "SELECT count(*) FROM t a WHERE NOT EXISTS (SELECT FROM t b WHERE b.g + 0 = a.k % 9)",
];

fn server() -> Server {
    Server::with_flags(&["--segment-rows", "16"])
}

fn files(server: &Server) -> Vec<PathBuf> {
    let entries = |folder: PathBuf| {
        std::fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path())
    };
    entries(server.data_dir().join("segments")).flat_map(entries).collect()
}

fn random_write(random: &mut StdRng) -> String {
    let (k, g) = (random.random_range(-9..2800), random.random_range(0..6));
    let last = k + *[0, 0, 6, 30, 400].choose(random).unwrap();
    match random.random_range(0..7) {
        0 | 1 => format!("UPDATE t SET g = {g}, n = n + 0.25 WHERE k BETWEEN {k} AND {last}"),
        2 => format!("UPDATE t SET g = 77, s = NULL WHERE k BETWEEN {k} AND {k} + 3"),
        3 => format!("DELETE FROM t WHERE k BETWEEN {k} AND {last} AND k % 2 = 0"),
        4 => format!("UPDATE t SET n = 1.250 WHERE k % 200 = {g}"),
        _ => format!(
            "INSERT INTO t SELECT i, {g}, 1.50, 's1' FROM generate_series({k}, {last}, 2) i ON CONFLICT DO NOTHING"
        ),
    }
}

#[track_caller]
fn compare([ours, theirs]: &mut [Client; 2], after: &str) {
    for query in QUERIES {
        assert_eq!(ours.sorted_rows(query), theirs.sorted_rows(query), "{query} after {after}");
    }
}

#[test]
fn scans_and_first_builds_are_exact_through_writes_at_any_time_and_under_own_changes() {
    let (mut server, postgres, random) =
        (server(), Postgres::start(), &mut StdRng::seed_from_u64(1));
    let both = &mut [server.connect(), postgres.connect()];
    let run = |both: &mut [Client; 2], sql: &str| both.iter_mut().for_each(|it| it.run(sql));
    both[0].run(&TABLE.replace("s text)", "s text) WITH (RETAIN HISTORY FOR '1h')"));
    both[1].run(TABLE);
    let mut past = Vec::new();
    for round in 0..60 {
        let (write, query) = (random_write(random), QUERIES[round % QUERIES.len()]);
        both[0].run(&format!("CREATE MATERIALIZED VIEW v AS {query}"));
        run(both, "BEGIN");
        run(both, &write);
        compare(both, &write);
        run(both, if round % 5 == 4 { "ROLLBACK" } else { "COMMIT" });
        compare(both, &write);
        assert_eq!(both[0].sorted_rows("TABLE v"), both[1].sorted_rows(query), "a view of {query}");
        both[0].run("DROP MATERIALIZED VIEW v");
        // Writers lock in this order, which keeps them from deadlocks.
        assert_eq!(
            both[0].rows("SELECT k FROM t WHERE g < 4"),
            both[1].rows("SELECT k FROM t WHERE g < 4 ORDER BY k")
        );

        past.push((
            format!("{query} AS OF '{}'::timestamptz", both[0].row("SELECT mz_now()")),
            both[1].sorted_rows(query),
        ));
        let (earlier, rows) = past.choose(random).unwrap();
        assert_eq!(both[0].sorted_rows(earlier), *rows, "{earlier}");
        match round {
            15 | 45 => {
                server.restart();
                both[0] = server.connect();
            }
            30 => run(both, &format!("TRUNCATE t; {}", TABLE.split_once(';').unwrap().1)),
            _ => {}
        }
    }
    assert!(!files(&server).is_empty());
    run(both, "ALTER TABLE t ALTER g TYPE bigint, ADD c int DEFAULT 7");
    compare(both, "ALTER TABLE");
    both[0].run("DROP TABLE t");
    eventually(|| files(&server).is_empty().then_some(()));
}

#[test]
fn a_file_that_is_damaged_or_gone_costs_no_row_and_is_made_anew() {
    let (mut server, postgres, random) =
        (server(), Postgres::start(), &mut StdRng::seed_from_u64(1));
    let both = &mut [server.connect(), postgres.connect()];
    both.iter_mut().for_each(|it| it.run(TABLE));
    compare(both, "the load");
    let first = files(&server);
    server.restart();
    both[0] = server.connect();
    compare(both, "a restart");
    assert_eq!(files(&server), first);
    for round in 0..24 {
        let Some(path) = files(&server).choose(random).cloned() else {
            panic!("none is made anew")
        };
        let Ok(mut bytes) = std::fs::read(&path) else { continue };
        let at = random.random_range(0..bytes.len());
        match round % 3 {
            0 => bytes[at] ^= 1 << random.random_range(0..8),
            1 => bytes.truncate(at),
            _ => bytes.clear(),
        }
        std::fs::write(&path, &bytes).unwrap();
        if bytes.is_empty() {
            std::fs::remove_file(&path).unwrap();
        }
        if round % 8 == 7 {
            server.restart();
            both[0] = server.connect();
        }
        compare(both, &format!("damage {round}"));
    }
}

#[test]
fn a_view_that_began_with_sums_takes_each_spelling_and_error_back() {
    let server = server();
    let client = &mut server.connect();
    client.run(
        "CREATE TABLE t (k int PRIMARY KEY, n numeric, d int);
         INSERT INTO t SELECT i, CASE WHEN i % 2 = 0 THEN 1.0 ELSE 1.00 END, (i <> 50)::int FROM generate_series(1, 200) i",
    );
    assert_eq!(client.error_state("SELECT sum(k / d) FROM t"), "22012");
    assert_eq!(client.row("SELECT sum(CASE WHEN d > 0 THEN k / d END) FROM t"), "20050");
    client.run("CREATE MATERIALIZED VIEW v AS SELECT n, sum(k / d) FROM t GROUP BY n");
    assert_eq!(client.error_state("TABLE v"), "22012");
    client.run("DELETE FROM t WHERE d = 0");
    assert_eq!(client.row("TABLE v"), "1.0|20050");
    client.run("DELETE FROM t WHERE k % 2 = 0");
    assert_eq!(client.row("TABLE v"), "1.00|10000");
}

#[test]
fn sorts_in_batches_have_postgresqls_order() {
    let (server, postgres) = (server(), Postgres::start());
    let [ours, theirs] = &mut [server.connect(), postgres.connect()];
    let more = "INSERT INTO t SELECT -i, i % 3, i % 1000 * 0.25, md5(i::text) FROM generate_series(1, 6000) i";
    for client in [&mut *ours, theirs] {
        client.run(&format!("{TABLE}; {more}"));
    }
    for query in [
        "SELECT * FROM t ORDER BY s DESC, n, k",
        "SELECT g, s FROM t WHERE k % 3 <> 1 ORDER BY s NULLS FIRST, g DESC",
        "SELECT s, k FROM t ORDER BY g, n DESC, k LIMIT 20 OFFSET 700",
        "SELECT g FROM t ORDER BY g DESC FETCH FIRST 200 ROWS WITH TIES",
        "SELECT g, n FROM t ORDER BY n DESC, g LIMIT 9",
        "SELECT s, count(*) FROM t GROUP BY s ORDER BY 2 DESC, 1 LIMIT 14",
    ] {
        assert_eq!(ours.rows(query), theirs.rows(query), "{query}");
    }
    assert_eq!(ours.error_state("SELECT 1 / g FROM t ORDER BY 1 LIMIT 1"), "22012");
}

#[test]
fn a_load_writes_its_segments_and_they_follow_what_comes_after_it() {
    let (server, postgres) = (Server::start(), Postgres::start());
    let both = &mut [server.connect(), postgres.connect()];
    let load = "INSERT INTO t SELECT i, i % 5, i % 7 * 0.25, 's' || i % 11 FROM generate_series(1, 90000) i";
    let run = |both: &mut [Client; 2], sql: &str| both.iter_mut().for_each(|it| it.run(sql));
    run(both, &format!("CREATE TABLE t (k int PRIMARY KEY, g int, n numeric, s text); {load}"));
    // Without a scan or a rest, nothing but the load makes segments.
    eventually(|| {
        both[0].run("UPDATE t SET g = 1 - g WHERE k = 5");
        both[1].run("UPDATE t SET g = 1 - g WHERE k = 5");
        (!files(&server).is_empty()).then_some(())
    });
    for write in [
        "UPDATE t SET g = 77 WHERE k % 999 = 0".to_owned(),
        format!("TRUNCATE t; {load}; UPDATE t SET g = 77 WHERE k = 9"),
        format!(
            "TRUNCATE t; INSERT INTO t VALUES (0, 77); {load}; INSERT INTO t VALUES (99999, 77)"
        ),
    ] {
        run(both, &write);
        std::thread::sleep(std::time::Duration::from_millis(600));
        for query in &QUERIES[..5] {
            assert_eq!(
                both[0].sorted_rows(query),
                both[1].sorted_rows(query),
                "{query} after {write}"
            );
        }
    }
}

#[test]
fn a_view_has_segments_with_its_copies_and_without_its_errors() {
    let (server, postgres, random) = (server(), Postgres::start(), &mut StdRng::seed_from_u64(2));
    let both = &mut [server.connect(), postgres.connect()];
    let view = "VIEW v AS SELECT k / 40 AS k, s, 100 / (g - 99) AS q FROM t";
    both[0].run(&format!("{TABLE}; CREATE MATERIALIZED {view}"));
    both[1].run(&format!("{TABLE}; CREATE {view}"));
    let query = "SELECT s, count(*), sum(k), min(q) FROM v GROUP BY s";
    for round in 0..30 {
        assert_eq!(both[0].sorted_rows(query), both[1].sorted_rows(query), "in round {round}");
        let write = random_write(random);
        both.iter_mut().for_each(|it| it.run(&write));
    }
    assert_eq!(both[0].sorted_rows(query), both[1].sorted_rows(query));
    compare(both, "the writes");
    let shards =
        BTreeSet::from_iter(files(&server).iter().map(|it| it.parent().unwrap().to_owned()));
    assert_eq!(shards.len(), 2, "the table and the view");
    both[0].run("INSERT INTO t VALUES (-50, 99)");
    assert_eq!(both[0].error_state(query), "22012");
    both[0].run("DELETE FROM t WHERE k = -50");
    both.iter_mut()
        .for_each(|it| it.run("UPDATE t SET k = k + 9000, g = 0, s = 'same' WHERE k < 600"));
    assert_eq!(both[0].sorted_rows(query), both[1].sorted_rows(query));
}
