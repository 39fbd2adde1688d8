//! Savepoints by the thousand.

use freshet_tests::{Postgres, Server, Sql};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

#[test]
fn unreleased_savepoints_take_little_memory() {
    const COUNT: usize = 4000;
    let server = Server::start();
    let client = &mut server.connect();
    client.run("CREATE TABLE t (k int PRIMARY KEY, v text); BEGIN; INSERT INTO t VALUES (-1, 'a')");
    let before = server.peak_memory().unwrap();
    for n in 0..COUNT {
        client.run(&format!("SAVEPOINT s{n}; INSERT INTO t VALUES ({}, 'a')", n * 7919 % COUNT));
    }
    let taken = (server.peak_memory().unwrap() - before) >> 20;
    assert!(taken < 12, "{taken} MB");
    assert_eq!(client.row("ROLLBACK TO s2; COMMIT; SELECT count(*), sum(k) FROM t"), "3|3918");
}

#[test]
fn deep_savepoints_bring_back_what_postgres_does() {
    let (server, postgres) = (Server::start(), Postgres::start());
    let mut clients = [server.connect(), postgres.connect()];
    let mut both = |sql: &str| {
        let [ours, theirs] = clients.each_mut().map(|client| {
            client.try_rows(sql).map_err(|error| error.state).map(|mut rows| {
                rows.sort_unstable();
                rows
            })
        });
        assert_eq!(ours, theirs, "{sql}");
        ours.is_ok()
    };
    assert!(both(
        "CREATE TABLE p (k int PRIMARY KEY, v int); CREATE INDEX ON p (v);
         CREATE TABLE c (k int UNIQUE REFERENCES p DEFERRABLE INITIALLY DEFERRED);
         INSERT INTO p SELECT n, n % 5 FROM generate_series(0, 60, 2) n"
    ));
    let (random, mut depth) = (&mut StdRng::seed_from_u64(1), 0);
    both("BEGIN; SAVEPOINT s0");
    for step in 0..1000 {
        let (k, v) = (random.random_range(0..90), random.random_range(0..5));
        let sql = match random.random_range(0..200) {
            0..=1 => {
                depth = random.random_range(0..=depth);
                format!("ROLLBACK TO s{depth}; TABLE p")
            }
            2 if depth > 0 => {
                depth = random.random_range(0..depth);
                format!("RELEASE s{}", depth + 1)
            }
            3 => "SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED".to_owned(),
            4..=6 => format!("CREATE TABLE t{v} AS TABLE p"),
            7..=9 => format!("DROP TABLE t{v}"),
            10..=19 => format!("SELECT k FROM p WHERE v = {v} UNION ALL SELECT -k FROM c"),
            20..=39 => format!("INSERT INTO p VALUES ({k}, {v}), ({}, {v})", 100 + step),
            40..=59 => format!("UPDATE p SET v = {v} WHERE k BETWEEN {k} AND {k} + 3"),
            60..=69 => format!("DELETE FROM p WHERE k = {k} AND k NOT IN (TABLE c)"),
            70..=84 => format!("INSERT INTO c VALUES ({k})"),
            85..=89 => format!("DELETE FROM c WHERE k < {k}"),
            _ => {
                depth += 1;
                format!("SAVEPOINT s{depth}")
            }
        };
        if !both(&sql) {
            assert!(both(&format!("ROLLBACK TO s{depth}")));
        }
    }
    assert!(both("DELETE FROM c WHERE k NOT IN (SELECT k FROM p); COMMIT"));
    assert!(both("SELECT * FROM p LEFT JOIN c USING (k)"));
}
