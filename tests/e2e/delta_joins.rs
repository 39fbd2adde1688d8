//! Joins of several inputs that keep nothing between them, beside PostgreSQL.

use freshet_tests::{Postgres, Server, Sql, await_rows};
use rand::prelude::*;

const TABLES: [&str; 4] = ["a", "b", "c", "d"];
const QUERIES: [&str; 5] = [
    "SELECT a.x, count(*), sum(a.n + c.n) FROM a JOIN b ON b.x = a.x JOIN c ON c.y = b.y GROUP BY 1",
    "SELECT d.n, count(*) FROM a JOIN b USING (x) JOIN c USING (x) JOIN d USING (x)
     WHERE a.n + b.n > 3 AND c.n <> d.n AND d.y = 1 GROUP BY 1",
    "SELECT count(*), max(p.n - r.n) FROM a p JOIN a q ON q.x = p.y JOIN a r ON r.x = q.y AND r.y = p.x",
    "SELECT sum(100 / (a.n - c.n)) FROM a JOIN b ON b.x = a.x JOIN c ON c.y = b.y WHERE a.n <> c.n",
    "SELECT e.n, count(*) FROM a JOIN b USING (x) JOIN c USING (x)
     JOIN (SELECT x, max(k) AS n FROM d GROUP BY x) e USING (x) GROUP BY 1",
];

fn rows(table: &str, first: u32, count: u32) -> String {
    format!(
        "INSERT INTO {table} SELECT k, nullif(k % 6, 5), k / 6 % 5, k * 7 % 11
         FROM generate_series({first}, {first} + {count} - 1) k ON CONFLICT DO NOTHING"
    )
}

fn schema() -> String {
    let table = |name| {
        format!(
            "CREATE TABLE {name} (k int PRIMARY KEY, x int, y int, n int); {};",
            rows(name, 0, 60)
        )
    };
    TABLES.map(table).concat() + "CREATE INDEX ON b (x); ANALYZE"
}

fn random_write(random: &mut StdRng) -> String {
    let (table, k) = (TABLES.choose(random).unwrap(), random.random_range(0..70));
    match random.random_range(0..4) {
        0 => format!("DELETE FROM {table} WHERE k BETWEEN {k} AND {k} + 4"),
        1 => format!("UPDATE {table} SET x = y, n = (n + {k}) % 11 WHERE k % 9 = {k} % 9"),
        _ => rows(table, k, 6),
    }
}

#[test]
fn paths_give_the_join_under_changes_to_many_inputs_at_once() {
    let (mut server, postgres) = (Server::start(), Postgres::start());
    let (random, [ours, theirs]) =
        (&mut StdRng::seed_from_u64(1), &mut [server.connect(), postgres.connect()]);
    ours.run(&schema());
    theirs.run(&schema());
    for (number, query) in QUERIES.iter().enumerate() {
        ours.run(&format!("CREATE MATERIALIZED VIEW v{number} AS {query}"));
        let plan = ours.rows(&format!("EXPLAIN MATERIALIZED VIEW v{number}")).join("\n");
        assert!(plan.contains("For changes and old rows"), "{query} is a chain:\n{plan}");
    }
    for round in 0..40 {
        for _ in 0..random.random_range(1..4) {
            let commit =
                Vec::from_iter((0..random.random_range(1..5)).map(|_| random_write(random)));
            ours.run(&commit.join(";"));
            theirs.run(&commit.join(";"));
        }
        if round == 20 {
            server.restart();
            *ours = server.connect();
        }
        for (number, query) in QUERIES.iter().enumerate() {
            let rows = ours.sorted_rows(&format!("TABLE v{number}"));
            assert_eq!(rows, theirs.sorted_rows(query), "{query} in round {round}");
        }
    }
}

#[test]
fn only_the_inputs_are_arranged() {
    let server = Server::start();
    let client = &mut server.connect();
    client.run(&schema());
    let pairs = "SELECT a.k, c.k AS l, d.k AS m FROM a JOIN d ON d.y = a.y JOIN c ON c.y = a.y";
    client.run(&format!("CREATE MATERIALIZED VIEW v AS {pairs}"));
    assert_eq!(client.row("SELECT count(*) FROM v"), (5 * 12 * 12 * 12).to_string());
    await_rows(client, "SELECT sum(arranged_rows) FROM freshet_catalog.dataflows", &["180"]);
}
