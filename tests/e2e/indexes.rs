//! Indexes of tables and materialized views: their building, their durability, and what they read.

use freshet_tests::{Server, Sql, await_rows, eventually, meanwhile};
use postgres::Client;

use crate::formats::folders;

const TABLE: &str = "
    CREATE TABLE t (id int PRIMARY KEY, n int, s text);
    INSERT INTO t SELECT i, i % 1000, md5(i::text) FROM generate_series(1, 20000) i";
const BUILDING: &str = "building an index";

/// Compares a search that must use `index` with a scan.
#[track_caller]
fn assert_whole(client: &mut Client, index: &str, query: &str) {
    // A query does without an index that was built after its snapshot.
    let explain = format!("SET LOCAL enable_seqscan = off; EXPLAIN ANALYZE {query}");
    let is_used = |_| client.rows(&explain).concat().contains(&format!("using {index}"));
    assert!((0..3).any(is_used), "{query} does not use {index}");
    let [searched, scanned] = ["seqscan", "indexscan"]
        .map(|way| client.sorted_rows(&format!("SET LOCAL enable_{way} = off; {query}")));
    assert!(
        searched == scanned && !scanned.is_empty(),
        "{} rows, not {}",
        searched.len(),
        scanned.len()
    );
}

#[test]
fn an_index_is_built_beside_writers_and_survives_kills_without_another_build() {
    let mut server = Server::start();
    let (client, writer, mut next) = (&mut server.connect(), &mut server.connect(), 0);
    client.run(TABLE);
    let write = || {
        next += 1;
        writer.run(&format!(
            "UPDATE t SET n = -n WHERE id = {next}; INSERT INTO t VALUES (-{next}, 5, 'new')"
        ));
    };
    meanwhile(write, || {
        client.run("CREATE MATERIALIZED VIEW m AS SELECT id, n FROM t WHERE id % 2 = 0");
        client.run("CREATE INDEX of_table ON t (n DESC)");
        client.run("CREATE INDEX of_view ON m (n)");
    });
    assert!(server.log().contains(BUILDING));
    for round in 0..3 {
        let client = &mut server.connect();
        assert_whole(client, "of_table", "SELECT * FROM t WHERE n < 6");
        assert_whole(client, "of_view", "SELECT * FROM m WHERE n < 6");
        client.run(&format!(
            "DELETE FROM t WHERE n = {round}; UPDATE t SET n = 4 WHERE n = 900 + {round}"
        ));
        server.restart();
    }
    assert_whole(&mut server.connect(), "of_table", "SELECT * FROM t WHERE n < 6");
    assert!(!server.log().contains(BUILDING));
}

#[test]
fn a_build_shows_its_progress_and_can_be_cancelled() {
    let server = Server::start();
    let (client, builder) = (&mut server.connect(), &mut server.connect());
    client.run(TABLE);
    std::thread::scope(|scope| {
        let build =
            scope.spawn(|| builder.error_state("CREATE INDEX slow ON t (md5(repeat(s, 20000)))"));
        let progress = "SELECT pid FROM pg_stat_progress_create_index
                        WHERE relid = 't'::regclass AND tuples_total = 20000 AND phase LIKE '%scanning%'";
        let pid = eventually(|| client.rows(progress).pop());
        client.run("INSERT INTO t VALUES (0, 0, '')");
        client.run(&format!("SELECT pg_cancel_backend({pid})"));
        assert_eq!(build.join().unwrap(), "57014");
    });
    assert_eq!(client.rows("SELECT pid FROM pg_stat_progress_create_index UNION ALL SELECT 1 FROM pg_class WHERE relname = 'slow'"), [""; 0]);
}

#[test]
fn a_search_sees_writes_of_its_transaction_that_have_gone_to_disk() {
    let server = Server::start();
    let client = &mut server.connect();
    client.run(&format!("{TABLE}; CREATE INDEX i ON t (n); COMMIT; BEGIN"));
    client.run(
        "UPDATE t SET n = n + 1, s = repeat(s, 60) WHERE id % 2 = 0; DELETE FROM t WHERE n = 2",
    );
    let query = "SELECT id, n, length(s) FROM t WHERE n BETWEEN 1 AND 3";
    let expected = (1..=20_000).filter(|id| [0, 1, 2, 3].contains(&(id % 1000))).count();
    assert_eq!(client.rows(query).len(), expected);
    assert_whole(client, "i", query);
    client.run("COMMIT");
    assert_whole(client, "i", query);
}

#[test]
fn a_search_conflicts_only_within_the_range_that_it_has_read() {
    let server = Server::start();
    let (client, other) = (&mut server.connect(), &mut server.connect());
    client.run(&format!("{TABLE}; CREATE INDEX ON t (n); CREATE TABLE log (n int)"));
    let cases = [
        ("WHERE id > 100 ORDER BY id LIMIT 5", "UPDATE t SET s = s || 'x' WHERE id = 200", false),
        ("WHERE id > 100 ORDER BY id LIMIT 5", "UPDATE t SET s = s || 'x' WHERE id = 103", true),
        ("ORDER BY id DESC LIMIT 1", "DELETE FROM t WHERE id = 19000", false),
        ("ORDER BY id DESC LIMIT 1", "INSERT INTO t VALUES (30000)", true),
        ("WHERE n >= 7 ORDER BY n, id LIMIT 2", "INSERT INTO t VALUES (30001, 8)", false),
        ("WHERE n >= 7 ORDER BY n, id LIMIT 2", "INSERT INTO t VALUES (-1, 7)", true),
        ("WHERE n BETWEEN 2000 AND 2010", "INSERT INTO t VALUES (30002, 2011)", false),
        ("WHERE n BETWEEN 2000 AND 2010", "UPDATE t SET n = 2005 WHERE id = 1", true),
        (
            "JOIN (VALUES (3000), (3002)) v (n) USING (n)",
            "INSERT INTO t VALUES (30003, 3001)",
            false,
        ),
        (
            "JOIN (VALUES (3000), (3002)) v (n) USING (n)",
            "INSERT INTO t VALUES (30004, 3002)",
            true,
        ),
    ];
    for (read, write, conflicts) in cases {
        client.run(&format!("BEGIN; SELECT * FROM t {read}; INSERT INTO log VALUES (1)"));
        other.run(write);
        let state = client.try_rows("COMMIT").err().map(|error| error.state);
        assert_eq!(state.as_deref(), conflicts.then_some("40001"), "{read}, then {write}");
    }
}

#[test]
fn a_cluster_arranges_an_indexed_table_only_while_a_view_joins_by_its_key() {
    let server = Server::start();
    let client = &mut server.connect();
    client.run(&format!(
        "{TABLE}; CREATE INDEX i ON t (n); CREATE TABLE few (n int); INSERT INTO few VALUES (3)"
    ));
    let arranged =
        "SELECT hydrated, arranged_rows FROM freshet_catalog.dataflows WHERE objects = '{i}'";
    await_rows(client, arranged, &["t|0"]);
    for view in ["a", "b"] {
        client.run(&format!(
            "CREATE MATERIALIZED VIEW {view} AS SELECT count(*) FROM few JOIN t USING (n)"
        ));
        assert_eq!(client.row(&format!("TABLE {view}")), "20");
    }
    await_rows(client, arranged, &["t|20000"]);
    client.run("DROP MATERIALIZED VIEW a; INSERT INTO t VALUES (0, 3)");
    assert_eq!(client.row("TABLE b"), "21");
    client.run("DROP MATERIALIZED VIEW b");
    await_rows(client, arranged, &["t|0"]);
}

#[test]
fn the_indexes_of_format_1_get_entries_and_one_that_fails_opens_as_invalid() {
    let server = Server::from_folder(&folders().join("1-indexes"), &[]);
    let client = &mut server.connect();
    assert_whole(client, "by_n", "SELECT * FROM t WHERE n > 1");
    assert_whole(client, "of_view", "SELECT * FROM m WHERE total > 0");
    let invalid = "SELECT indexrelid::regclass FROM pg_index WHERE NOT indisvalid";
    assert_eq!(client.rows(invalid), ["failing"]);
    eventually(|| server.log().contains(r#"index "failing" is invalid"#).then_some(()));
    assert_eq!(client.rows("SELECT k FROM t WHERE n <> 0 AND 6 / n = 3"), ["2"]);
    client.run("DELETE FROM t WHERE n = 0");
    assert_eq!(client.rows(invalid), [""; 0]);
    assert_whole(client, "failing", "SELECT * FROM t WHERE 6 / n >= 2");
}
