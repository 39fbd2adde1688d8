//! Constraints, sequences and temporary objects, under races, crashes and clients that leave.

use std::collections::BTreeSet;
use std::io::Write;
use std::thread;

use freshet_tests::{Postgres, Server, Sql, Wire, eventually};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::concurrency::{together, while_writing};

#[test]
fn racing_writers_leave_no_orphan_and_no_duplicate() {
    let server = Server::start();
    server.connect().run(
        "CREATE TABLE parent (id int PRIMARY KEY);
         CREATE TABLE follows (id int REFERENCES parent ON DELETE CASCADE ON UPDATE CASCADE);
         CREATE TABLE holds (id int REFERENCES parent INITIALLY DEFERRED,
                             rank int UNIQUE INITIALLY DEFERRED);
         CREATE MATERIALIZED VIEW faults AS
             (SELECT id FROM follows UNION SELECT id FROM holds EXCEPT SELECT id FROM parent)
             UNION ALL SELECT rank FROM holds GROUP BY rank HAVING count(*) > 1",
    );
    let write = |number, client: &mut postgres::Client| {
        let (random, mut accepted) = (&mut StdRng::seed_from_u64(number as u64), 0);
        while accepted < 120 {
            let [a, b] = [(); 2].map(|()| random.random_range(0..3));
            let sql = match random.random_range(0..7) {
                0 => format!("INSERT INTO parent VALUES ({a})"),
                1 => format!("DELETE FROM parent WHERE id = {a}"),
                2 => format!("UPDATE parent SET id = {b} WHERE id = {a}"),
                3 => format!("INSERT INTO follows VALUES ({a})"),
                4 => format!("INSERT INTO holds VALUES ({a}, {b})"),
                5 => format!("UPDATE holds SET rank = {a} WHERE rank = {b}"),
                _ => format!("DELETE FROM holds WHERE id = {a}"),
            };
            match client.try_rows(&sql) {
                Ok(_) => accepted += 1,
                Err(error) => assert!(["23503", "23505"].contains(&&*error.state), "{error}"),
            }
        }
    };
    while_writing(&server, 5, write, |client| {
        assert_eq!(client.rows("SELECT * FROM faults"), [""; 0]);
    });
}

#[test]
fn racing_upserts_all_count() {
    let server = Server::start();
    let client = &mut server.connect();
    client.run("CREATE TABLE hits (id serial PRIMARY KEY, page int UNIQUE, n int)");
    together(&server, 5, |_, client| {
        let upsert = "INSERT INTO hits (page, n) VALUES ($1, 1)
                      ON CONFLICT (page) DO UPDATE SET n = hits.n + 1 RETURNING n";
        for page in 0..40 {
            client.query_one(upsert, &[&(page / 4)]).unwrap();
        }
    });
    assert_eq!(client.row("SELECT count(*), min(n), max(n) FROM hits"), "10|20|20");
}

#[test]
fn workers_that_skip_locked_rows_take_each_job_once() {
    let server = Server::start();
    let client = &mut server.connect();
    client.run(
        "CREATE TABLE jobs AS SELECT generate_series(1, 60) AS id; CREATE TABLE done (id int)",
    );
    together(&server, 4, |_, client| {
        let take = "WITH job AS (
                        DELETE FROM jobs
                        WHERE id = (SELECT id FROM jobs ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED)
                        RETURNING id
                    ) INSERT INTO done SELECT id FROM job RETURNING id";
        while !client.rows(take).is_empty() {}
    });
    assert_eq!(client.row("SELECT count(*), count(DISTINCT id) FROM done"), "60|60");
}

#[test]
fn a_sequence_repeats_no_value_over_crashes() {
    let mut server = Server::start();
    server.connect().run("CREATE SEQUENCE s");
    let mut given = BTreeSet::new();
    for batch in [1, 7, 500] {
        let draw = format!("SELECT nextval('s') FROM generate_series(1, {batch})");
        thread::scope(|scope| {
            let start = |mut client: postgres::Client| {
                let (draw, mut values) = (&draw, client.rows(&draw));
                scope.spawn(move || {
                    while let Ok(more) = client.try_rows(draw) {
                        values.extend(more);
                    }
                    values
                })
            };
            let clients = [server.connect(), server.connect()].map(start);
            let own = &mut server.connect();
            let mut values: Vec<_> = (0..40).flat_map(|_| own.rows(&draw)).collect();
            server.kill();
            values.extend(clients.into_iter().flat_map(|client| client.join().unwrap()));
            for value in values {
                assert!(given.insert(value.clone()), "{value} was given twice");
            }
        });
        server.restart();
    }
}

#[test]
fn a_sequence_keeps_what_was_set_and_skips_nothing_over_a_clean_stop() {
    let mut server = Server::start();
    server.connect().run(
        "CREATE SEQUENCE was_set; CREATE SEQUENCE restarted; CREATE SEQUENCE undone;
         CREATE TABLE t (id serial); INSERT INTO t VALUES (DEFAULT), (DEFAULT);
         SELECT nextval('was_set'), nextval('restarted'), setval('undone', 5)",
    );
    let client = &mut server.connect();
    client.run("SELECT setval('was_set', 7); ALTER SEQUENCE restarted RESTART WITH 3");
    client.run("TRUNCATE t RESTART IDENTITY");
    client.run("BEGIN; ALTER SEQUENCE undone RESTART; SELECT nextval('undone')");
    let next =
        "SELECT nextval('was_set'), nextval('restarted'), nextval('undone'), nextval('t_id_seq')";
    server.restart();
    assert_eq!(server.connect().row(next), "8|3|6|1");
    assert!(server.terminate().success());
    server.restart();
    assert_eq!(server.connect().row(next), "9|4|7|2");
}

const TEMPORARY_OBJECTS: &str = "
    CREATE TEMP TABLE mine (id serial PRIMARY KEY, parent int REFERENCES mine CHECK (parent > 0));
    CREATE INDEX ON mine (parent); INSERT INTO mine DEFAULT VALUES;
    CREATE TEMP VIEW reader AS SELECT * FROM kept, mine;
    CREATE INDEX ON reader (k)";
const OBJECTS: &str = "SELECT name FROM freshet_catalog.objects";

#[test]
fn temporary_objects_end_with_their_session_however_it_ends() {
    let mut server = Server::start();
    let client = &mut server.connect();
    client.run("CREATE TABLE kept (k int)");
    let before = client.sorted_rows(OBJECTS);
    for last_words in ["SELECT 1", "BEGIN; DROP VIEW reader", "BEGIN; SELECT 1 / 0"] {
        let mut wire = Wire::connect(server.endpoint());
        wire.exchange(&format!("Query {}", TEMPORARY_OBJECTS.replace('\n', " ")));
        assert_eq!(client.error_state("DROP TABLE kept"), "2BP01");
        wire.exchange(&format!("Query {last_words}"));
        drop(wire);
        eventually(|| (client.sorted_rows(OBJECTS) == before).then_some(()));
    }
    client.run(TEMPORARY_OBJECTS);
    server.restart();
    let client = &mut server.connect();
    assert_eq!(client.sorted_rows(OBJECTS), before);
    client.run(TEMPORARY_OBJECTS);
    assert_eq!(client.row("SELECT id FROM mine"), "1");
}

#[test]
fn temporary_objects_of_another_session_cannot_be_used() {
    let server = Server::start();
    let (owner, other) = (&mut server.connect(), &mut server.connect());
    owner.run("CREATE TEMP TABLE mine (k int); CREATE TEMP SEQUENCE counter");
    let schema = other.row("SELECT schema FROM freshet_catalog.objects WHERE name = 'mine'");
    for sql in ["TABLE $.mine", "INSERT INTO $.mine VALUES (1)", "SELECT nextval('$.counter')"] {
        assert_eq!(other.error_state(&sql.replace('$', &schema)), "0A000", "{sql}");
    }
    assert_eq!(other.error_state(&format!("CREATE TABLE {schema}.theirs ()")), "42P16");
}

#[test]
fn constraints_hold_for_writes_that_are_staged_on_disk() {
    let mut server = Server::start();
    let client = &mut server.connect();
    client.run(
        "CREATE TABLE p (id text PRIMARY KEY);
         CREATE TABLE c (n int UNIQUE, id text REFERENCES p ON DELETE CASCADE)",
    );
    let key = |n: &str| format!("({n}) || repeat('x', 10000)");
    client.run(&format!(
        "BEGIN; INSERT INTO p SELECT {0} FROM generate_series(1, 2000) n;
         INSERT INTO c SELECT n, {0} FROM generate_series(1, 2000) n;
         DELETE FROM p WHERE id = {1}; SAVEPOINT s",
        key("n"),
        key("1")
    ));
    assert_eq!(client.error_state(&format!("INSERT INTO c VALUES (0, {})", key("1"))), "23503");
    client.run("ROLLBACK TO s");
    assert_eq!(client.error_state("INSERT INTO c VALUES (2)"), "23505");
    client.run("ROLLBACK TO s; COMMIT");
    server.restart();
    let client = &mut server.connect();
    assert_eq!(client.row("SELECT count(*), min(n) FROM c"), "1999|2");
    client.run("DELETE FROM p");
    assert_eq!(client.row("SELECT count(*) FROM c"), "0");
}

#[test]
fn copy_obeys_constraints_and_fills_identity_and_generated_columns() {
    let server = Server::start();
    let client = &mut server.connect();
    client.run(
        "CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, parent int REFERENCES t,
                         twice int GENERATED ALWAYS AS (2 * parent) STORED CHECK (twice < 100))",
    );
    let mut wire = Wire::connect(server.endpoint());
    for (columns, data, outcome) in [
        ("(parent)", r"2\n1\n", "Complete COPY 2"),
        ("", r"9\t1\n", "Complete COPY 1"),
        ("", r"10\t11\n", "ERROR 23503"),
        ("", r"50\t50\n", "ERROR 23514"),
        ("", r"9\t9\n", "ERROR 23505"),
        ("(twice)", r"1\n", "ERROR 42P10"),
    ] {
        let copy = format!("Query COPY t {columns} FROM STDIN\nCopyData {data}\nCopyDone");
        let messages = wire.exchange(&copy);
        assert!(messages.iter().any(|message| message.starts_with(outcome)), "{messages:?}");
    }
    assert_eq!(client.sorted_rows("TABLE t"), ["1|2|4", "2|1|2", "9|1|2"]);
}

#[test]
fn a_long_copy_gives_the_rows_and_errors_of_postgres_wherever_its_odd_line_is() {
    let (server, postgres) = (Server::start(), Postgres::start());
    let both = &mut [server.connect(), postgres.connect()];
    // 12,007 is a prime, so the keys differ.
    let line = |n: usize| {
        format!("{},{}.5,2024-03-31 0{}:00,1259,\"a\n{n}\"\n", n * 7919 % 12_007, n % 90, n % 9)
    };
    let odd_lines: [&[u8]; 9] = [
        b"-1,1,,pg_class,\"\"\n",
        b"\\.\n",
        b"-1,x,,,\n",
        b"-1,1\n",
        b"-1,1,,,a,b\n",
        b"-1,1,,,\xff\n",
        b"-1,1,,,a\r\n",
        b"-1,99,,,\n",
        b"7919,1,,,\n",
    ];
    for (odd, place) in odd_lines.into_iter().zip([4095, 5000, 12_000, 4096, 9001].iter().cycle()) {
        let mut data = Vec::from_iter((0..12_000).map(|n| line(n).into_bytes()));
        data.insert(*place, odd.to_vec());
        let [ours, theirs] = both.each_mut().map(|client| {
            client.run(
                "SET TimeZone = 'Europe/Berlin'; DROP TABLE IF EXISTS t;
                 CREATE TABLE t (k int PRIMARY KEY, n numeric(4, 2) CHECK (n < 99), at timestamptz,
                                 r regclass, s text, id serial)",
            );
            let mut sink = client.copy_in("COPY t (k, n, at, r, s) FROM STDIN CSV").unwrap();
            sink.write_all(&data.concat()).unwrap();
            let outcome = sink.finish().map_err(|error| {
                let error = error.as_db_error().unwrap();
                (error.code().clone(), error.where_().map(str::to_owned))
            });
            (outcome, client.sorted_rows("TABLE t"))
        });
        assert_eq!(ours.0, theirs.0, "{}", odd.escape_ascii());
        assert!(ours.1 == theirs.1, "the rows differ with {}", odd.escape_ascii());
    }
}

#[test]
fn a_large_load_finds_a_key_that_it_has_staged_in_any_order() {
    let mut server = Server::start();
    let client = &mut server.connect();
    client.run("CREATE TABLE t (k int PRIMARY KEY, pad text)");
    // 20,011 is a prime, so each factor gives every key once.
    let load = |factor: i32, more: i32| {
        format!(
            "INSERT INTO t SELECT n * {factor} % 20011, repeat('x', 2000)
             FROM generate_series(0, 20010 + {more}) AS n"
        )
    };
    for factor in [1, 7919] {
        assert_eq!(client.error_state(&load(factor, 1)), "23505");
        assert_eq!(client.row("SELECT count(*) FROM t"), "0");
    }
    client.run(&load(7919, 0));
    client.run("CREATE MATERIALIZED VIEW v AS TABLE t; UPDATE t SET k = -k WHERE k % 2 = 0");
    client.run("SELECT FROM v LIMIT 1");
    client.run("UPDATE t SET k = k + 100000");
    let sum: i64 = (0..20011).map(|k| 100_000 + if k % 2 == 0 { -k } else { k }).sum();
    for _ in 0..2 {
        for relation in ["t", "v"] {
            let totals = server.connect().row(&format!("SELECT count(*), sum(k) FROM {relation}"));
            assert_eq!(totals, format!("20011|{sum}"));
        }
        server.restart();
    }
}
