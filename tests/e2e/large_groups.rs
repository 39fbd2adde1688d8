//! `min`, `max` and `LIMIT` over groups that are too large to be read whole, beside PostgreSQL.

use freshet_tests::{Postgres, Server, Sql, await_rows};
use rand::prelude::*;

const TABLE: &str = "
    CREATE TABLE t (k int PRIMARY KEY, g int, n int, s text);
    INSERT INTO t SELECT k, k % 7 / 5, nullif(k * 37 % 1009, 5), md5(k::text) FROM generate_series(1, 6000) k";

const QUERIES: [&str; 5] = [
    "SELECT min(k), max(k), max(n) AS n, min(s) FILTER (WHERE g = 1) AS s FROM t",
    "SELECT g, max(k), min(n), max(s) AS s FROM t GROUP BY g",
    "SELECT k, n FROM t ORDER BY n DESC, k LIMIT 7 OFFSET 3",
    "SELECT n FROM t ORDER BY n FETCH FIRST 9 ROWS WITH TIES",
    "SELECT DISTINCT ON (g) g, k, s FROM t ORDER BY g, k DESC",
];

fn random_write(random: &mut StdRng) -> String {
    let (k, many) = (random.random_range(-500..7000), [1, 1, 9, 200, 2500].choose(random).unwrap());
    let order = ["k", "k DESC", "n, k", "n DESC, k", "s", "s DESC"].choose(random).unwrap();
    let firsts = format!("k IN (SELECT k FROM t ORDER BY {order} LIMIT {many})");
    match random.random_range(0..5) {
        0 | 1 => format!("DELETE FROM t WHERE {firsts}"),
        2 => format!("UPDATE t SET n = (k + {k}) % 1100, g = (g + 1) % 3 WHERE {firsts}"),
        _ => format!(
            "INSERT INTO t SELECT k, k % 2, k % 1200, md5(k || 'x') FROM generate_series({k}, {k} + {many}) k
             ON CONFLICT DO NOTHING"
        ),
    }
}

#[test]
fn the_winners_follow_every_change() {
    let (server, postgres, random) =
        (Server::start(), Postgres::start(), &mut StdRng::seed_from_u64(1));
    let [ours, theirs] = &mut [server.connect(), postgres.connect()];
    ours.run(TABLE);
    theirs.run(TABLE);
    for (number, query) in QUERIES.iter().enumerate() {
        ours.run(&format!("CREATE MATERIALIZED VIEW v{number} AS {query}"));
    }
    for _ in 0..50 {
        // A view that is not being read takes several commits in one step.
        let writes = Vec::from_iter((0..random.random_range(1..5)).map(|_| random_write(random)));
        writes.iter().for_each(|write| ours.run(write));
        writes.iter().for_each(|write| theirs.run(write));
        for (number, query) in QUERIES.iter().enumerate() {
            let rows = ours.sorted_rows(&format!("TABLE v{number}"));
            assert_eq!(rows, theirs.sorted_rows(query), "{query} after {writes:?}");
        }
    }
}

#[test]
fn each_value_is_arranged_once() {
    let server = Server::start();
    let client = &mut server.connect();
    client.run(&format!(
        "{TABLE}; CREATE MATERIALIZED VIEW v AS SELECT k / 3 AS g, max(s) FROM t GROUP BY 1"
    ));
    assert_eq!(client.row("SELECT count(*) FROM v"), "2001");
    await_rows(client, "SELECT arranged_rows FROM freshet_catalog.dataflows", &["6000"]);
}
