//! Exclusion constraints among random writes and other sessions.

use freshet_tests::{Postgres, Server, Sql, Waiting};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

const BOOKINGS: &str = "CREATE EXTENSION btree_gist;
    CREATE TABLE t (id int PRIMARY KEY, room int, during numrange, CONSTRAINT apart EXCLUDE USING gist (room WITH =, during WITH &&)";

#[test]
fn random_writes_fail_just_where_postgresqls_do() {
    let (server, postgres) = (Server::start(), Postgres::start());
    let (mut own, mut reference, random) =
        (server.connect(), postgres.connect(), &mut StdRng::seed_from_u64(1));
    for timing in ["", "DEFERRABLE INITIALLY DEFERRED"] {
        let mut both = |sql: &str| {
            let [own, reference] =
                [&mut own, &mut reference].map(|it| it.try_rows(sql).map_err(|error| error.state));
            assert_eq!(own, reference, "{sql}");
        };
        both(&format!("{BOOKINGS} {timing})"));
        for _ in 0..300 {
            let mut write = || {
                let (id, room, start) = (
                    random.random_range(0..40),
                    random.random_range(0..2),
                    random.random_range(0..80),
                );
                let end = if random.random_ratio(1, 40) {
                    "NULL".to_owned()
                } else {
                    (start + random.random_range(0..9)).to_string()
                };
                let range = format!(
                    "numrange({start}, {end}, '{}')",
                    ["[)", "[]", "()", "(]"][random.random_range(0..4)]
                );
                match random.random_range(0..5) {
                    0 => format!("DELETE FROM t WHERE id = {id}"),
                    1 => format!("UPDATE t SET during = {range} WHERE id = {id}"),
                    _ => format!(
                        "INSERT INTO t SELECT {id}, {room}, {range} WHERE NOT EXISTS (SELECT FROM t WHERE id = {id})"
                    ),
                }
            };
            both(&[write(), write(), write()].join("; "));
        }
        both("TABLE t ORDER BY id");
        both("DROP TABLE t; DROP EXTENSION btree_gist");
    }
}

#[test]
fn the_second_writer_waits_for_the_first() {
    let mut server = Server::start();
    let first = &mut server.connect();
    first.run(&format!("{BOOKINGS})"));
    for (end, outcome) in [("ROLLBACK", Ok(Vec::new())), ("COMMIT", Err("23P01".to_owned()))] {
        first.run("TRUNCATE t");
        first.run("BEGIN; INSERT INTO t VALUES (1, 1, '[1,5)')");
        server.connect().run("INSERT INTO t VALUES (3, 2, '[1,5)')");
        let second = Waiting::start(&server, "INSERT INTO t VALUES (2, 1, '[4,9)')");
        first.run(end);
        assert_eq!(second.finish().map_err(|error| error.state), outcome);
    }
    server.kill();
    server.restart();
    assert_eq!(server.connect().error_state("INSERT INTO t VALUES (2, 1, '[4,9)')"), "23P01");
}
