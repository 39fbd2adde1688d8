//! The forms of views that have operators of their own, on inputs that are large enough to need them.

use freshet_tests::{Postgres, Server, Sql};
use rand::prelude::*;

/// Rows that tie under `ROWS` are equal in every column, so each result is determined.
const WINDOWS: &[&str] = &[
    "lag(v) OVER (PARTITION BY p ORDER BY k, v)",
    "lead(v, 7, -1) OVER (ORDER BY k DESC NULLS LAST, v, p)",
    "lag(v, -3) OVER (PARTITION BY p ORDER BY k NULLS FIRST, v)",
    "sum(v) OVER (PARTITION BY p ORDER BY k, v ROWS BETWEEN 5 PRECEDING AND 2 FOLLOWING)",
    "min(v) OVER (PARTITION BY p ORDER BY k, v ROWS BETWEEN 40 PRECEDING AND 30 PRECEDING)",
    "nth_value(v, 3) OVER (PARTITION BY p ORDER BY k, v ROWS BETWEEN 1 FOLLOWING AND 9 FOLLOWING)",
    "count(*) OVER (PARTITION BY p ORDER BY k RANGE BETWEEN 10 PRECEDING AND 25 FOLLOWING)",
    "max(v) OVER (ORDER BY k DESC RANGE BETWEEN 3 FOLLOWING AND 8 FOLLOWING)",
    "avg(v) OVER (PARTITION BY p ORDER BY k GROUPS BETWEEN 2 PRECEDING AND 1 FOLLOWING EXCLUDE TIES)",
    "sum(v) OVER (PARTITION BY p ORDER BY k RANGE CURRENT ROW)",
];

const RUNNING: &[&str] = &[
    "row_number() OVER (PARTITION BY p ORDER BY k, v)",
    "rank() OVER (ORDER BY k DESC), dense_rank() OVER (ORDER BY k DESC)",
    "dense_rank() OVER (PARTITION BY p ORDER BY v NULLS FIRST)",
    "sum(v) OVER (PARTITION BY p ORDER BY k), max(v) OVER (PARTITION BY p ORDER BY k)",
    "min(k) FILTER (WHERE v > 3) OVER (ORDER BY v DESC GROUPS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)",
    "avg(v) OVER (ORDER BY k, v, p ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)",
    "count(v) OVER (PARTITION BY p ORDER BY k RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)",
    "sum(v) OVER (PARTITION BY p), max(k) OVER (), count(*) OVER (PARTITION BY v)",
    "first_value(v) OVER (PARTITION BY p ORDER BY k, v)",
    "last_value(v) OVER (PARTITION BY p ORDER BY k, v ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)",
    "sum(-v) OVER (w ROWS UNBOUNDED PRECEDING), lag(k) OVER w, row_number() OVER w, rank() OVER w,
     sum(v) OVER (w ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING)",
];

const AGGREGATES: &[&str] = &[
    "SELECT p, percentile_cont(0.37) WITHIN GROUP (ORDER BY k), count(*) FROM t GROUP BY p",
    "SELECT percentile_disc(ARRAY[0, 0.5, 0.99, 1]) WITHIN GROUP (ORDER BY k * 11 + v DESC) FROM t",
    "SELECT v, mode() WITHIN GROUP (ORDER BY k), percentile_disc(0.5) WITHIN GROUP (ORDER BY k) FROM t GROUP BY v",
    "SELECT p, mode() WITHIN GROUP (ORDER BY v DESC) FILTER (WHERE k < 9) FROM t GROUP BY p",
    "SELECT p, array_agg(DISTINCT v), count(DISTINCT k), string_agg(DISTINCT v::text, ',') FROM t GROUP BY p",
];

/// Each has a `Range Join`, or only joins by keys.
const JOINS: &[&str] = &[
    "t JOIN u ON t.k BETWEEN u.lo AND u.hi",
    "t LEFT JOIN u ON t.p = u.p AND t.k > u.lo AND t.k < u.hi",
    "t FULL JOIN u ON t.p = u.p AND t.k >= u.lo AND (u.hi IS NULL OR t.k < u.hi)",
    "t JOIN u ON abs(t.k - u.lo) <= 1",
    "t JOIN u ON t.k - u.lo BETWEEN 2 AND 3",
    "t JOIN u ON t.k < u.hi AND t.k + t.v > u.lo",
    "t JOIN u ON t.k + 290 < u.lo AND t.v + 280 <= u.hi",
    "t JOIN u ON t.k = u.lo OR t.k = u.hi",
    "t LEFT JOIN u ON t.k = u.lo + 1 OR (t.v = u.hi AND t.p = u.p) OR t.k BETWEEN u.hi AND u.hi + 1",
    "t WHERE NOT EXISTS (SELECT FROM u WHERE t.k BETWEEN u.lo AND u.hi)",
    "t LEFT JOIN LATERAL (SELECT lo, hi FROM u WHERE u.p = t.p AND lo <= t.k ORDER BY lo DESC, hi LIMIT 1) AS q ON true",
    "t, LATERAL (SELECT lo + 1 FROM u WHERE lo > t.k AND lo < t.k + 20 ORDER BY lo LIMIT 3) AS q",
    "t, LATERAL (SELECT (SELECT hi FROM u WHERE lo < t.k ORDER BY lo DESC, hi LIMIT 1)) AS q",
];

const LOOPS: &[&str] = &[
    "WITH RECURSIVE r (n) AS (SELECT max(k) FROM t UNION ALL SELECT n - 1 FROM r) SELECT n FROM r LIMIT 5",
    "WITH RECURSIVE r (n) AS (SELECT count(*) FROM u UNION SELECT n + 1 FROM r)
     SELECT -n FROM r WHERE n % 3 = 0 LIMIT 4 OFFSET 2",
    "WITH RECURSIVE r (n) AS (SELECT k FROM t WHERE k < 9 UNION SELECT hi FROM r JOIN u ON lo = n) TABLE r",
];

fn random_write(random: &mut StdRng) -> String {
    let (k, width) = (random.random_range(-5..305), *[0, 0, 3, 40].choose(random).unwrap());
    let near = format!("coalesce(k, 0) BETWEEN {k} AND {k} + {width}");
    match random.random_range(0..8) {
        0 => format!("DELETE FROM t WHERE {near}"),
        1 => format!("INSERT INTO t SELECT * FROM t WHERE {near}"),
        2 => format!("INSERT INTO t VALUES (0, {k}, {width}), (1, NULL, {k})"),
        3 => format!("UPDATE t SET k = 300 - k WHERE {near}"),
        4 => format!("UPDATE t SET v = v + 1 WHERE k % 50 = {k} % 50"),
        5 => format!("INSERT INTO u VALUES (0, {k}, {k} + {width}), (1, {k}, {k} - 1)"),
        6 => format!("DELETE FROM u WHERE lo BETWEEN {k} AND {k} + {width}"),
        _ => {
            format!("UPDATE u SET lo = lo - 2 WHERE lo > {k}; DELETE FROM t WHERE {near} AND v = 1")
        }
    }
}

/// Every third write is also read before its commit. Returns the plans.
fn hold_against_postgresql(queries: &[String], rows: usize) -> Vec<String> {
    let (server, postgres) = (Server::with_workers(2), Postgres::start());
    let (ours, theirs) = (&mut server.connect(), &mut postgres.connect());
    for (client, kind) in [(&mut *ours, "MATERIALIZED VIEW"), (&mut *theirs, "VIEW")] {
        client.run(&format!(
            "CREATE TABLE t (p int, k int, v int); CREATE TABLE u (p int, lo int, hi int);
             INSERT INTO t SELECT n % 2, nullif(n * 7 % 300, 5), nullif(n % 11, 0)
             FROM generate_series(1, {rows}) AS n;
             INSERT INTO u SELECT n % 2, nullif(n * 13 % 300, 26), nullif(n * 13 % 300 + n % 5, 291)
             FROM generate_series(1, 70) AS n"
        ));
        for (number, query) in queries.iter().enumerate() {
            client.run(&format!("CREATE {kind} w{number} AS SELECT q::text FROM ({query}) AS q"));
        }
    }
    let random = &mut StdRng::seed_from_u64(1);
    for round in 0..40 {
        let write = random_write(random);
        let mut steps = vec![write.clone()];
        if round % 3 == 0 {
            steps = vec![
                format!("BEGIN; {write}"),
                if round % 2 == 0 { "COMMIT" } else { "ROLLBACK" }.into(),
            ];
        }
        for step in steps {
            ours.run(&step);
            theirs.run(&step);
            for (number, query) in queries.iter().enumerate() {
                let read = format!("TABLE w{number}");
                assert_eq!(
                    ours.sorted_rows(&read),
                    theirs.sorted_rows(&read),
                    "{query}\n{write}\n{step}"
                );
            }
        }
    }
    (0..queries.len())
        .map(|it| ours.rows(&format!("EXPLAIN MATERIALIZED VIEW w{it}")).join("\n"))
        .collect()
}

fn windows(calls: &[&str]) -> Vec<String> {
    calls
        .iter()
        .map(|it| format!("SELECT *, {it} FROM t WINDOW w AS (PARTITION BY p ORDER BY k, v)"))
        .collect()
}

#[test]
fn sliding_windows() {
    hold_against_postgresql(&windows(WINDOWS), 500);
}

#[test]
fn ranks_and_running_aggregates() {
    hold_against_postgresql(&windows(RUNNING), 400);
}

#[test]
fn ordered_sets_and_distinct_aggregates() {
    let plans =
        hold_against_postgresql(&Vec::from_iter(AGGREGATES.iter().map(|it| it.to_string())), 3000);
    assert!(
        plans[..4].iter().all(|plan| plan.contains("by rank") && !plan.contains("rereading")),
        "{plans:#?}"
    );
}

#[test]
fn joins_on_ranges_and_on_or() {
    let queries = Vec::from_iter(JOINS.iter().map(|from| format!("SELECT * FROM {from}")));
    for (plan, query) in hold_against_postgresql(&queries, 300).iter().zip(JOINS) {
        assert!(!plan.contains("Cross Join"), "{query}\n{plan}");
        assert!(plan.contains("Range Join") || query.ends_with("t.k = u.hi"), "{query}\n{plan}");
    }
}

#[test]
fn recursion_under_a_limit() {
    hold_against_postgresql(&Vec::from_iter(LOOPS.iter().map(|it| it.to_string())), 100);
}

#[test]
fn long_text_goes_through_a_loop_as_digests() {
    let (server, postgres) = (Server::with_workers(2), Postgres::start());
    let (ours, theirs) = (&mut server.connect(), &mut postgres.connect());
    let reach = "WITH RECURSIVE r (a, b, hops) AS (SELECT a, b::text, 1 FROM links
        UNION SELECT r.a, l.b, hops + 1 FROM r JOIN links AS l ON l.a = r.b WHERE hops < 4 AND r.a NOT LIKE '%7') TABLE r";
    for (client, kind) in [(&mut *ours, "MATERIALIZED VIEW"), (&mut *theirs, "VIEW")] {
        client.run(
            "CREATE TABLE links (a text, b varchar);
             INSERT INTO links SELECT repeat('x', 90) || n, repeat('x', 90) || nullif(n * 7 % 60, 3) FROM generate_series(1, 60) AS n;
             ANALYZE",
        );
        client.run(&format!("CREATE {kind} v AS {reach}"));
    }
    assert!(ours.rows("EXPLAIN MATERIALIZED VIEW v").concat().contains("text_digest"));
    for write in [
        "",
        "DELETE FROM links WHERE b LIKE '%1'",
        "INSERT INTO links SELECT b, 'short' FROM links",
    ] {
        ours.run(write);
        theirs.run(write);
        assert_eq!(ours.sorted_rows("TABLE v"), theirs.sorted_rows("TABLE v"), "{write}");
    }
}
