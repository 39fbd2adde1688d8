//! Migrations beneath a materialized view, which give it another plan.

use freshet_tests::{Server, Sql};

/// Each is followed by the updates that a subscriber gets.
const STEPS: &[(&str, &[&str])] = &[
    ("ALTER TABLE t ALTER n DROP NOT NULL; INSERT INTO t VALUES (3, NULL)", &["1|3|t"]),
    ("ALTER TABLE t DROP CONSTRAINT t_pkey; INSERT INTO t VALUES (3, NULL), (4, 4)", &["1|4|f"]),
    ("DELETE FROM t WHERE id = 3; ALTER TABLE t ADD PRIMARY KEY (id)", &["-1|3|t"]),
    (
        "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, n); INSERT INTO t VALUES (4, 5), (5, 5)",
        &["1|5|f"],
    ),
    ("CREATE OR REPLACE VIEW plain AS SELECT id, n, 0 AS more FROM t WHERE id > 1", &["-1|1|f"]),
    ("CREATE INDEX ON plain (id); INSERT INTO t VALUES (6, 6)", &["1|6|f"]),
    (
        "CREATE OR REPLACE VIEW plain AS SELECT id, n, 0 AS more FROM t WHERE id <> 2",
        &["-1|2|f", "1|1|f"],
    ),
    (
        "CREATE OR REPLACE MATERIALIZED VIEW v AS SELECT DISTINCT id, n > 5 AS lacks FROM plain",
        &["-1|6|f", "1|6|t"],
    ),
];

#[test]
fn subscribers_see_only_the_difference() {
    let mut server = Server::with_workers(2);
    let [client, subscriber] = &mut [(); 2].map(|()| server.connect());
    client.run(
        "CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL); INSERT INTO t VALUES (1, 1), (2, 2);
         CREATE VIEW plain AS SELECT id, n FROM t; CREATE VIEW between_ AS TABLE plain;
         CREATE MATERIALIZED VIEW v AS SELECT DISTINCT id, n IS NULL AS lacks FROM between_;
         CREATE MATERIALIZED VIEW above AS SELECT count(*) FROM v",
    );
    subscriber.run("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE v WITH (SNAPSHOT = false)");
    for (migration, expected) in STEPS {
        client.run(&format!("BEGIN; {migration}"));
        let within = client.sorted_rows("SELECT * FROM v, above");
        client.run("COMMIT");
        assert_eq!(client.sorted_rows("SELECT * FROM v, above"), within, "{migration}");
        let updates = subscriber.rows("FETCH ALL c");
        assert_eq!(
            Vec::from_iter(updates.iter().map(|it| it.split_once('|').unwrap().1)),
            *expected,
            "{migration}"
        );
    }
    server.restart();
    let client = &mut server.connect();
    client.run("INSERT INTO t VALUES (7, 7)");
    assert_eq!(client.sorted_rows("TABLE v"), ["1|f", "4|f", "5|f", "6|t", "7|t"]);
}

#[test]
fn a_query_that_cannot_be_maintained_is_refused() {
    let server = Server::start();
    let client = &mut server.connect();
    client.run(
        "CREATE TABLE t (n float8); CREATE TABLE secret (n float8); CREATE ROLE r; GRANT ALL ON t TO r;
         CREATE VIEW plain AS TABLE t; ALTER VIEW plain OWNER TO r; GRANT CREATE ON SCHEMA public TO r;
         CREATE MATERIALIZED VIEW v AS TABLE plain",
    );
    for (statement, state) in [
        ("CREATE OR REPLACE VIEW plain AS SELECT random() AS n", "0A000"),
        ("CREATE OR REPLACE VIEW plain AS SELECT relpages::float8 AS n FROM pg_class", "0A000"),
        ("CREATE OR REPLACE VIEW plain AS TABLE v", "42P17"),
        ("CREATE OR REPLACE MATERIALIZED VIEW v AS TABLE v", "42P17"),
        ("CREATE OR REPLACE MATERIALIZED VIEW v AS SELECT 1 AS n", "42P16"),
        ("CREATE OR REPLACE MATERIALIZED VIEW plain AS TABLE t", "42809"),
        ("SET ROLE r; CREATE OR REPLACE VIEW plain AS TABLE secret", "42501"),
        ("SET ROLE r; CREATE OR REPLACE MATERIALIZED VIEW v AS TABLE t", "42501"),
        (
            "ALTER MATERIALIZED VIEW v OWNER TO r; SET ROLE r; CREATE OR REPLACE MATERIALIZED VIEW v AS TABLE secret",
            "42501",
        ),
    ] {
        assert_eq!(client.error_state(statement), state, "{statement}");
    }
}
