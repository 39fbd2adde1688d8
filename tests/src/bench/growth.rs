//! Queries that would be quadratic as nested loops, at two sizes, with indexes and without.

use std::time::Duration;

use anyhow::Result;

use super::report::{Figure, Reach, grouped};
use super::session::Session;
use super::{Bench, timed};

/// In `ev`, `at` and `x` count from 1, and `y` is `-x`. `band` has ten values from each `lo` on.
const TABLES: &str = "
    CREATE TABLE ev (at int $key, x int, y int); CREATE TABLE band (lo int $key, hi int);
    CREATE TABLE pairs (x int, y int $pair);
    INSERT INTO ev SELECT n * 10 + 5, n, -n FROM generate_series(1, $rows) n;
    INSERT INTO band SELECT n * 10, n * 10 + 10 FROM generate_series(1, $rows) n;
    INSERT INTO pairs SELECT x, y FROM ev";
/// Each counts every row of `ev` once.
const QUERIES: [(&str, &str); 10] = [
    ("a range join", "ev JOIN band ON at >= lo AND at < hi"),
    ("a left range join", "ev LEFT JOIN band ON at BETWEEN lo AND hi - 1 WHERE lo IS NOT NULL"),
    ("a range under EXISTS", "ev WHERE EXISTS (SELECT FROM band WHERE at >= lo AND at < hi)"),
    (
        "a range under NOT EXISTS",
        "ev WHERE NOT EXISTS (SELECT FROM band WHERE at > lo + 7 AND at < hi)",
    ),
    (
        "an as-of look-up",
        "ev WHERE (SELECT hi FROM band WHERE lo <= at ORDER BY lo DESC LIMIT 1) = at + 5",
    ),
    ("a join on OR", "ev JOIN pairs p ON ev.x = p.x OR ev.y = p.y"),
    ("OR under EXISTS", "ev WHERE EXISTS (SELECT FROM pairs p WHERE ev.x = p.y OR ev.y = p.y)"),
    (
        "OR under NOT EXISTS",
        "ev WHERE NOT EXISTS (SELECT FROM pairs p WHERE ev.x = p.y OR ev.y = p.x)",
    ),
    ("NOT IN of rows", "ev WHERE (y, x) NOT IN (SELECT x, y FROM pairs)"),
    ("a list of pairs", "pairs WHERE (x, y) IN ($list)"),
];

pub fn run(bench: &Bench) -> Result<()> {
    let (server, rows) = (bench.freshet(), bench.size(40_000, 100));
    let session = &mut bench.connect(server.endpoint())?;
    for (label, is_indexed) in [("indexed", true), ("plain", false)] {
        let (small, large) =
            (times(session, rows / 10, is_indexed)?, times(session, rows, is_indexed)?);
        for ((name, _), (small, large)) in QUERIES.iter().zip(small.into_iter().zip(large)) {
            let peers = [(
                "ten times a tenth",
                Some(Ok(Figure::Time(small * 10))),
                Some(Reach::Within(2.0)),
            )];
            bench.report.compare(
                &format!("{name}, {} {label}", grouped(rows)),
                Ok(Figure::Time(large)),
                &peers,
            );
        }
    }
    Ok(())
}

fn times(session: &mut Session, rows: usize, is_indexed: bool) -> Result<Vec<Duration>> {
    let [key, pair, index] = match is_indexed {
        true => ["PRIMARY KEY", ", PRIMARY KEY (x, y)", "CREATE INDEX ON pairs (y)"],
        false => [""; 3],
    };
    let tables =
        TABLES.replace("$rows", &rows.to_string()).replace("$key", key).replace("$pair", pair);
    session.run(&format!("DROP TABLE IF EXISTS ev, band, pairs; {tables}; {index}"))?;
    let list = Vec::from_iter((1..=rows).map(|n| format!("({n}, -{n})"))).join(", ");
    let time = |(_, from): &(&str, &str)| {
        let sql = format!("SELECT count(*) FROM {}", from.replace("$list", &list));
        let mut run = || timed(|| session.expect(&sql, &rows.to_string())).map(|((), time)| time);
        Ok(run()?.min(run()?))
    };
    QUERIES.iter().map(time).collect()
}
