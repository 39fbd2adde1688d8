//! Under `ulimit -v`, stacks are small, and statements must fit them.

use freshet_tests::{Server, Sql, Wire};

const KILOBYTES: u64 = 6 << 20;

#[test]
fn hundreds_of_sessions_work_and_the_next_is_refused() {
    let mut server = Server::start();
    server
        .connect()
        .run("CREATE TABLE t (k int); CREATE MATERIALIZED VIEW m AS SELECT sum(k) FROM t");
    server.restart_with_address_space(KILOBYTES);
    let mut sessions = Vec::from_iter((0..500).map(|_| Wire::connect(server.endpoint())));
    sessions.iter_mut().for_each(|it| it.send("Query INSERT INTO t VALUES (1)"));
    sessions.iter_mut().for_each(|it| _ = it.read_through("Ready"));
    let client = &mut server.connect();
    assert_eq!(client.row("SELECT sum, length(repeat('x', 100000000)) FROM m"), "500|100000000");
    let greedy = "SELECT array_agg(repeat('x', 1000000) || n) FROM generate_series(1, 100000) n";
    assert_eq!(client.error_state(greedy), "53200");
    let more = Vec::from_iter((0..100).map(|_| server.endpoint().try_connect()));
    assert_eq!(more[99].as_ref().err().map(|error| &*error.state), Some("53300"));
}

#[test]
fn a_deep_statement_works_or_is_refused() {
    let mut server = Server::start();
    server.connect().run("CREATE TABLE t AS SELECT 1 AS a");
    server.restart_with_address_space(KILOBYTES);
    let client = &mut server.connect();
    // Each is a start, what repeats before the middle, the middle, what repeats after it, and an end.
    for (start, before, middle, after, end) in [
        ("SELECT ", "abs(", "a", ")", " FROM t"),
        ("SELECT ", "", "a", " * a", " AS x FROM t"),
        ("SELECT ", "CASE WHEN a > 0 THEN ", "a", " END", " FROM t"),
        ("SELECT ", "(SELECT ", "a", ")", " FROM t"),
        ("", "SELECT a * a AS a FROM (", "TABLE t", ") s", ""),
        ("", "", "TABLE t", " EXCEPT SELECT 2", ""),
        ("SELECT least(", "(SELECT u.a FROM t u WHERE u.a = t.a), ", "a", "", ") FROM t"),
    ] {
        let works = |depth: &usize| {
            let query =
                [start, &before.repeat(*depth), middle, &after.repeat(*depth), end].concat();
            let sql = format!("CREATE MATERIALIZED VIEW m AS {query}; TABLE m INTERSECT ({query})");
            match client.try_rows(&format!("DROP MATERIALIZED VIEW IF EXISTS m; {sql}")) {
                Ok(rows) => assert_eq!(rows, ["1"]),
                Err(error) if error.state == "54001" => return false,
                Err(error) => panic!("{error} for {before}{middle}{after} at {depth}"),
            }
            true
        };
        let deepest = [20_000, 1900, 400, 130, 84, 64, 42, 25, 9].into_iter().find(works);
        assert!(deepest.is_some(), "{before}{middle}{after}");
    }
    let counts = Vec::from_iter((0..1500).map(|n| format!("count(DISTINCT a + {n}) AS c{n}")));
    let wide = format!("CREATE MATERIALIZED VIEW wide AS SELECT {} FROM t", counts.join(", "));
    assert_eq!(client.error_state(&wide), "54001");
}

#[test]
fn what_was_stored_without_the_limit_can_still_be_used() {
    let mut server = Server::start();
    let (sum, levels) = ("abs(".repeat(1900) + "a" + &")".repeat(1900), 9990);
    let json = "{\"a\": ".repeat(levels) + "1" + &"}".repeat(levels);
    server.connect().run(&format!("CREATE TABLE documents AS SELECT '{json}'::jsonb AS d"));
    server.restart_with_address_space(KILOBYTES);
    let sql = "SELECT DISTINCT d, d = d::text::jsonb, d @> jsonb_strip_nulls(d) FROM documents";
    assert_eq!(server.connect().row(sql), format!("{json}|t|t"));

    let mut server = Server::start();
    server.connect().run(&format!(
        "CREATE TABLE t (a int CHECK ({sum} > 1)); CREATE VIEW v AS SELECT {sum} FROM t;
         CREATE MATERIALIZED VIEW m AS TABLE v"
    ));
    server.restart_with_address_space(KILOBYTES);
    let client = &mut server.connect();
    assert_eq!(client.error_state("INSERT INTO t VALUES (1)"), "23514");
    client.run("INSERT INTO t VALUES (-2)");
    assert_eq!((&*client.row("TABLE m"), &*client.error_state("TABLE v")), ("2", "54001"));
    client.run(
        "EXPLAIN MATERIALIZED VIEW m; ALTER MATERIALIZED VIEW m RENAME TO n; DROP TABLE t CASCADE",
    );
}
