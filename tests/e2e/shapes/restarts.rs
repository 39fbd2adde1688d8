//! Shapes through restarts. The client fails on a change that it has had, and lacks rows after one
//! that it has missed.

use freshet_tests::{Http, Server, Shape, Sql, eventually};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::{follow, open_server};

const OPEN: [&str; 3] = ["--shape-open", "--shape-role", "freshet"];

/// Syncs with this server, and returns the rows and how often the client has had to start again.
fn resume(shape: &mut Shape, server: &Server, columns: &str) -> (Vec<String>, usize) {
    shape.http = Http::new(server.http_address());
    (shape.sync().rows(columns), shape.refetches)
}

#[test]
fn clients_at_any_offset_go_on_after_random_restarts() {
    let (mut server, mut client) = open_server(
        "CREATE TABLE t (k int PRIMARY KEY, g int, v int);
         CREATE TABLE p (k int, g int, v int) PARTITION BY RANGE (k); CREATE TABLE leaf PARTITION OF p DEFAULT;
         CREATE MATERIALIZED VIEW sums AS SELECT count(*) AS k, g, sum(v) AS v FROM t GROUP BY g;
         CREATE MATERIALIZED VIEW pairs AS SELECT 0 AS k, s.g, p.v FROM sums s JOIN p USING (g)",
    );
    let mut shapes = Vec::new();
    for table in ["t", "p", "sums", "pairs"] {
        for filter in ["true", "true", "g IN (1, 2)", "v > 3"] {
            let sql = format!("SELECT k, g, v FROM {table} WHERE {filter}");
            shapes.push((sql, follow(&server, &[("table", table), ("where", filter)])));
        }
    }
    let random = &mut StdRng::seed_from_u64(2);
    for step in 1..=120 {
        let (k, g) = (random.random_range(0..30), random.random_range(0..4));
        let table = ["t", "t", "p"][random.random_range(0..3)];
        client.run(&match random.random_range(0..20) {
            0 => format!("TRUNCATE {table}"),
            1..=3 => format!("DELETE FROM {table} WHERE k % 5 = {g}"),
            4..=9 => format!("UPDATE {table} SET g = {g}, v = v + 1 WHERE k % 3 = {k} % 3"),
            _ => format!("INSERT INTO {table} VALUES ({k}, {g}, {g}) ON CONFLICT DO NOTHING"),
        });
        for (query, shape) in shapes.iter_mut().filter(|_| step == 120 || random.random_bool(0.15))
        {
            assert_eq!(
                resume(shape, &server, "k, g, v"),
                (client.sorted_rows(query), 0),
                "{query}"
            );
        }
        if step % 20 == 10 {
            assert!(step % 40 == 10 || server.terminate().success());
            server.restart();
            client = server.connect();
        }
    }
}

#[test]
fn a_client_goes_on_in_the_middle_of_a_commit() {
    let (mut server, mut client) = open_server("CREATE TABLE t (k int PRIMARY KEY, pad text)");
    let mut shape = follow(&server, &[("table", "t")]);
    client.run("INSERT INTO t VALUES (0, '')");
    client.run("INSERT INTO t SELECT n, repeat('x', 3000) FROM generate_series(1, 1000) n");
    shape.step(false);
    assert!(!shape.offset.ends_with("_0"), "{}", shape.offset);
    server.restart();
    let (rows, refetches) = resume(&mut shape, &server, "k");
    assert_eq!((rows.len(), refetches), (1001, 0));
}

#[test]
fn a_shape_that_means_something_else_after_a_restart_is_fetched_again() {
    let (mut server, mut client) = open_server(
        "CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE a (m mood); INSERT INTO a VALUES ('sad');
         CREATE TABLE b (m text); INSERT INTO b VALUES ('old')",
    );
    let [mut a, mut b] = ["a", "b"].map(|table| follow(&server, &[("table", table)]));
    client.run("ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'; DROP TABLE b; CREATE TABLE b AS SELECT 'new' AS m");
    server.restart();
    assert_eq!(resume(&mut a, &server, "m"), (vec!["blue".into()], 1));
    assert_eq!(resume(&mut b, &server, "m"), (vec!["new".into()], 1));
}

#[test]
fn a_copy_of_the_folder_sends_back_the_clients_that_are_ahead_of_it() {
    let backups = tempfile::tempdir().unwrap();
    let flags = [&OPEN[..], &["--backup-dir", backups.path().to_str().unwrap()]].concat();
    let mut server = Server::with_flags(&flags);
    server.connect().run("CREATE TABLE t (k int PRIMARY KEY); INSERT INTO t VALUES (1)");
    let [mut behind, mut first, mut second] = [(); 3].map(|()| follow(&server, &[("table", "t")]));
    server.connect().run("BACKUP TO 'one'");
    server.kill();
    let copy = tempfile::tempdir().unwrap();
    let copied = std::process::Command::new("cp")
        .arg("-aT")
        .arg(server.data_dir())
        .arg(copy.path())
        .status();
    assert!(copied.unwrap().success());
    server.restart();
    server.connect().run("INSERT INTO t VALUES (2)");
    for shape in [&mut first, &mut second] {
        assert_eq!(resume(shape, &server, "k"), (vec!["1".into(), "2".into()], 0));
    }

    let restored = Server::from_folder(&backups.path().join("one"), &OPEN);
    assert_eq!(resume(&mut first, &restored, "k"), (vec!["1".into()], 1));
    let mut restored = Server::from_folder(copy.path(), &OPEN);
    assert_eq!(resume(&mut behind, &restored, "k"), (vec!["1".into()], 0));
    restored.restart();
    assert_eq!(resume(&mut second, &restored, "k"), (vec!["1".into()], 1));
}

#[test]
fn the_history_that_is_kept_for_a_restart_is_bounded() {
    let mut server = Server::with_flags(&[&OPEN[..], &["--history-limit", "1"]].concat());
    let mut client = server.connect();
    client.run("CREATE TABLE t (k int PRIMARY KEY, v int, pad text); INSERT INTO t VALUES (1, 0, repeat('x', 50000))");
    let [mut behind, mut current] =
        [(); 2].map(|()| follow(&server, &[("table", "t"), ("columns", "k, v")]));
    let first = behind.offset.strip_suffix("_0").unwrap();
    eventually(|| {
        client.run("UPDATE t SET v = v + 1");
        current.sync();
        client.try_rows(&format!("SELECT v FROM t AS OF {first}")).is_err().then_some(())
    });
    let rows = client.rows("SELECT v FROM t");
    assert_eq!(current.refetches, 0);
    server.restart();
    assert_eq!(resume(&mut behind, &server, "v"), (rows.clone(), 1));
    assert_eq!(resume(&mut current, &server, "v").0, rows);
}
