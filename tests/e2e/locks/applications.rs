//! What applications for PostgreSQL do at the same time. None of them retries.

use std::io::Write;
use std::sync::Barrier;

use freshet_tests::{Server, Sql, Waiting, meanwhile};

use crate::concurrency::together;

#[test]
fn children_are_counted_in_their_parent() {
    let server = Server::start();
    server.connect().run(
        "CREATE TABLE posts (id int PRIMARY KEY, comments int); INSERT INTO posts VALUES (1, 0);
         CREATE TABLE comments (id serial PRIMARY KEY, post int REFERENCES posts)",
    );
    together(&server, 8, |_, client| {
        let steps = [
            "BEGIN",
            "INSERT INTO comments (post) VALUES (1) RETURNING id",
            "UPDATE posts SET comments = coalesce(comments, 0) + 1 WHERE id = 1",
            "COMMIT",
        ];
        (0..10).for_each(|_| steps.iter().for_each(|step| client.run(step)));
    });
    let counts = "SELECT comments, (SELECT count(*) FROM comments) FROM posts";
    assert_eq!(server.connect().row(counts), "80|80");
}

#[test]
fn pgbench_loses_no_transaction() {
    let server = Server::start();
    let pgbench = |arguments: &[&str]| {
        let output = server.endpoint().client_command("pgbench").args(arguments).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    };
    pgbench(&["--initialize"]);
    let client = &mut server.connect();
    client.run("CREATE MATERIALIZED VIEW total AS SELECT sum(bbalance) FROM pgbench_branches");
    for protocol in ["simple", "prepared"] {
        pgbench(&["--no-vacuum", "--client=8", "--transactions=20", "--protocol", protocol]);
    }
    assert_eq!(
        client.row("SELECT count(*), sum(delta) = (TABLE total) FROM pgbench_history"),
        "320|t"
    );
}

#[test]
fn each_job_of_a_queue_is_done_once() {
    const NEXT: &str =
        "SELECT id FROM jobs WHERE state = 'new' ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED";
    let take = format!("UPDATE jobs SET state = 'taken' WHERE id = ({NEXT}) RETURNING id");
    let server = Server::start();
    let client = &mut server.connect();
    client.run(
        "CREATE TABLE jobs (id serial PRIMARY KEY, state text DEFAULT 'new'); CREATE TABLE done (id int);
         INSERT INTO jobs SELECT FROM generate_series(1, 100)",
    );
    together(&server, 8, |worker, client| {
        if worker == 0 {
            (0..50).for_each(|_| client.run("INSERT INTO jobs DEFAULT VALUES"));
        }
        while let [id] = &client.rows(&format!("BEGIN; {}", [NEXT, &take][worker % 2]))[..] {
            client.run(&format!("INSERT INTO done VALUES ({id})"));
            client.run(&format!("DELETE FROM jobs WHERE id = {id}"));
            client.run("COMMIT");
        }
    });
    assert_eq!(client.row("SELECT count(*), count(DISTINCT id) FROM done"), "150|150");
}

#[test]
fn migrations_commit_beside_a_writer() {
    let server = Server::start();
    let [mut migrator, mut writer] = [server.connect(), server.connect()];
    migrator.run(
        "CREATE TABLE p (n int PRIMARY KEY); INSERT INTO p VALUES (1);
         CREATE TABLE t (id serial, n int); INSERT INTO t (n) SELECT 1 FROM generate_series(1, 5000)",
    );
    let mut written = 5000;
    let write = || {
        ["BEGIN", "INSERT INTO t (n) VALUES (1)", "COMMIT"].iter().for_each(|it| writer.run(it));
        written += 1;
    };
    meanwhile(write, || {
        for migration in [
            "LOCK TABLE t; ALTER TABLE t ADD CHECK (n > 0)",
            "CREATE UNIQUE INDEX ON t (id)",
            "ALTER TABLE t ADD FOREIGN KEY (n) REFERENCES p",
            "ALTER TABLE t ALTER n TYPE bigint",
        ] {
            ["BEGIN", migration, "COMMIT"].iter().for_each(|it| migrator.run(it));
        }
    });
    assert_eq!(migrator.row("SELECT count(*) FROM t WHERE id > 0"), written.to_string());
}

#[test]
fn two_drops_that_cascade_to_one_view_both_commit() {
    let server = Server::start();
    let first = &mut server.connect();
    first.run(
        "CREATE VIEW v1 AS SELECT 1 AS a; CREATE VIEW v2 AS SELECT 2 AS b;
         CREATE MATERIALIZED VIEW mm AS SELECT * FROM v1, v2",
    );
    first.run("BEGIN; DROP VIEW v1 CASCADE");
    let second = Waiting::start(&server, "BEGIN; DROP VIEW v2 CASCADE; COMMIT");
    first.run("COMMIT");
    second.finish().unwrap();
    assert_eq!(
        first.row("SELECT to_regclass('v1'), to_regclass('v2'), to_regclass('mm')"),
        "NULL|NULL|NULL"
    );
}

#[test]
fn disjoint_loads_and_batches_all_commit() {
    const ROWS: usize = 12_000;
    let (server, all_are_ready) = (Server::start(), Barrier::new(4));
    server.connect().run("CREATE TABLE t (k int PRIMARY KEY, batch int)");
    together(&server, 4, |batch, client| {
        client.run("BEGIN");
        let mut copy = client.copy_in("COPY t FROM STDIN").unwrap();
        (0..ROWS).for_each(|n| writeln!(copy, "{}\t{batch}", n * 4 + batch).unwrap());
        copy.finish().unwrap();
        all_are_ready.wait();
        client.run("COMMIT");

        client.run(&format!("BEGIN; DELETE FROM t WHERE batch = {batch}"));
        client.run(&format!(
            "INSERT INTO t SELECT n * 4 + {batch}, {batch} FROM generate_series(1, {ROWS}) n"
        ));
        all_are_ready.wait();
        client.run("COMMIT");
    });
    assert_eq!(server.connect().row("SELECT count(*), min(k) FROM t"), format!("{}|4", 4 * ROWS));
}
