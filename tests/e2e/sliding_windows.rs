//! Windows that are maintained on a slice of a long partition.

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

#[test]
fn equal_postgresql_under_small_and_large_changes() {
    let (server, postgres) = (Server::with_workers(2), Postgres::start());
    let (ours, theirs) = (&mut server.connect(), &mut postgres.connect());
    for (client, kind) in [(&mut *ours, "MATERIALIZED VIEW"), (&mut *theirs, "VIEW")] {
        client.run(
            "CREATE TABLE t (p int, k int, v int);
             INSERT INTO t SELECT n % 2, nullif(n * 7 % 300, 5), nullif(n % 11, 0)
             FROM generate_series(1, 500) AS n",
        );
        for (number, window) in WINDOWS.iter().enumerate() {
            client.run(&format!("CREATE {kind} w{number} AS SELECT *, {window} FROM t"));
        }
    }
    let random = &mut StdRng::seed_from_u64(1);
    for _ in 0..40 {
        let (k, width) = (random.random_range(-5..305), *[0, 0, 3, 40].choose(random).unwrap());
        let near = format!("coalesce(k, 0) BETWEEN {k} AND {k} + {width}");
        let write = match random.random_range(0..5) {
            0 => format!("DELETE FROM t WHERE {near}"),
            1 => format!("INSERT INTO t SELECT * FROM t WHERE {near}"),
            2 => format!("INSERT INTO t VALUES (0, {k}, {width}), (1, NULL, {k})"),
            3 => format!("UPDATE t SET k = 300 - k WHERE {near}"),
            _ => format!("UPDATE t SET v = v + 1 WHERE k % 50 = {k} % 50"),
        };
        ours.run(&write);
        theirs.run(&write);
        for (number, window) in WINDOWS.iter().enumerate() {
            let read = format!("TABLE w{number}");
            assert_eq!(ours.sorted_rows(&read), theirs.sorted_rows(&read), "{window}\n{write}");
        }
    }
}
