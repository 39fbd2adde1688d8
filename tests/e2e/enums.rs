//! Changes of an enum under those who hold its earlier definition, and the enums of format 1.

use std::path::PathBuf;

use freshet_tests::{Follower, Server, Shape, Sql, settings};
use postgres::Client;

const SCHEMA: &str = "CREATE TYPE size AS ENUM ('s', 'l');
    CREATE TABLE t (z size PRIMARY KEY); INSERT INTO t VALUES ('s'), ('l')";

#[test]
fn views_on_worker_processes_follow_the_labels_through_restarts() {
    let mut server = Server::start().on_processes(2, "");
    let client = &mut server.connect();
    client.run(SCHEMA);
    client.run(
        "CREATE TABLE words (word text); INSERT INTO words VALUES ('l');
         CREATE VIEW plain AS SELECT z, z::text AS word FROM t; CREATE INDEX ON plain (z);
         CREATE MATERIALIZED VIEW grouped AS SELECT z, count(*) FROM t GROUP BY z;
         CREATE MATERIALIZED VIEW written AS SELECT plain.word, n FROM plain JOIN grouped g (z, n) USING (z);
         CREATE MATERIALIZED VIEW parsed AS SELECT word::size FROM words",
    );
    let mut follower = Follower::of(server.endpoint(), "written");
    follower.catch_up(client);
    client.run("ALTER TYPE size ADD VALUE 'm' BEFORE 'l'");
    client.run("INSERT INTO t VALUES ('m'); UPDATE words SET word = 'm'");
    assert_eq!(client.rows("SELECT z FROM grouped ORDER BY z"), ["s", "m", "l"]);
    assert_eq!(client.sorted_rows("SELECT word FROM written"), ["l", "m", "s"]);
    assert_eq!(client.row("TABLE parsed"), "m");
    let revisions = "SELECT name, revision FROM freshet_catalog.plans WHERE revision > 0";
    assert_eq!(client.sorted_rows(revisions), ["parsed|1"]);

    client.run("ALTER TYPE size RENAME VALUE 'm' TO 'medium'");
    follower.catch_up(client);
    assert_eq!(follower.rows(), ["l|1", "medium|1", "s|1"]);
    for _ in 0..2 {
        let client = &mut server.connect();
        assert_eq!(client.row("SELECT word FROM plain WHERE z = 'medium'"), "medium");
        assert_eq!(client.sorted_rows("SELECT word FROM written"), ["l", "medium", "s"]);
        assert_eq!(client.error_state("TABLE parsed"), "22P02");
        server.restart();
        server.await_cluster("default", "running");
    }
    let client = &mut server.connect();
    client.run("DELETE FROM t WHERE z = 'medium'; UPDATE words SET word = 'medium'");
    assert_eq!(client.sorted_rows("SELECT word FROM written"), ["l", "s"]);
    assert_eq!(client.row("TABLE parsed"), "medium");
}

#[test]
fn subscribers_and_shapes_never_show_an_outdated_label() {
    let server = Server::with_flags(&["--shape-open", "--shape-role", "freshet"]);
    let client = &mut server.connect();
    client.run(SCHEMA);
    let subscribe = |query: &str| {
        let mut subscriber = server.connect();
        subscriber
            .run(&format!("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE {query} WITH (SNAPSHOT = false)"));
        subscriber
    };
    let mut writers = ["t", "(SELECT z::text FROM t)"].map(subscribe);
    let mut maker = subscribe("(SELECT enum_range(z) FROM t)");
    let mut counter = Follower::of(server.endpoint(), "(SELECT count(*) FROM t WHERE z > 's')");
    let mut shape = Shape::new(server.http_address(), &[("table", "t")]);
    shape.sync();

    client.run("ALTER TYPE size ADD VALUE 'm' BEFORE 'l'");
    client.run("INSERT INTO t VALUES ('m')");
    for subscriber in &mut writers {
        assert!(subscriber.row("FETCH 1 c").ends_with("|1|m"));
    }
    assert_eq!(maker.error_state("FETCH 1 c"), "55000");
    assert_eq!(shape.sync().rows("z"), ["l", "m", "s"]);

    client.run("ALTER TYPE size RENAME VALUE 'm' TO 'medium'");
    assert_eq!(writers.map(|mut it| it.error_state("FETCH 1 c")), ["55000"; 2]);
    assert_eq!(shape.sync().rows("z"), ["l", "medium", "s"]);
    counter.catch_up(client);
    assert_eq!(counter.rows(), ["2"]);
}

fn released_folder() -> PathBuf {
    settings::repository().join("tests/formats/1-enums")
}

/// The rows follow from `1-enums.sql`.
fn check_released(client: &mut Client) {
    let earlier = client.row("TABLE earlier");
    let checks: [(&str, &[&str]); 11] = [
        ("SELECT * FROM stock ORDER BY z", &["s|{s,l}|1", "m|{m}|2", "l|{s,l}|30"]),
        ("SELECT n FROM stock WHERE z = 'l'", &["30"]),
        (&format!("SELECT n FROM stock WHERE z = 'l' AS OF {earlier}"), &["3"]),
        (&format!("SELECT z FROM stock ORDER BY z AS OF {earlier}"), &["s", "m", "l", "xl"]),
        ("SELECT * FROM counts ORDER BY z", &["s|2", "l|2"]),
        (&format!("SELECT * FROM counts ORDER BY z AS OF {earlier}"), &["s|1", "l|2"]),
        ("SELECT * FROM words ORDER BY rank", &["s|(s,\"{s,l}\")|1", "l|(l,\"{s,l}\")|2"]),
        ("SELECT * FROM big, largest, kept", &["l|l|1"]),
        ("SELECT box FROM orders WHERE z = 'l' AND id = 3", &["m"]),
        ("SELECT tableoid::regclass, z FROM shelves ORDER BY z", &["low|s", "high|l"]),
        ("SELECT count(*) FROM freshet_catalog.plans WHERE revision > 0", &["0"]),
    ];
    checks.into_iter().for_each(|(sql, rows)| assert_eq!(client.rows(sql), rows, "{sql}"));
    // Each row is found under its key.
    client.run("INSERT INTO wide TABLE wide ON CONFLICT DO NOTHING");
    assert_eq!(client.row("SELECT count(*) FROM wide"), "12");
    for (statement, state) in [
        ("INSERT INTO orders VALUES (3, 'l')", "23505"),
        ("INSERT INTO shelves VALUES ('l')", "23505"),
        ("INSERT INTO orders VALUES (9, 'xl')", "23503"),
        ("UPDATE stock SET n = 0 WHERE z = 'm'", "23514"),
    ] {
        assert_eq!(client.error_state(statement), state, "{statement}");
    }
}

#[test]
fn the_enums_of_format_1_open_whole_and_can_change() {
    let mut server = Server::from_folder(&released_folder(), &[]);
    let client = &mut server.connect();
    check_released(client);
    client.run(
        "ALTER TYPE size ADD VALUE 'ml' AFTER 'm'; ALTER TYPE size RENAME VALUE 's' TO 'tiny'",
    );
    client.run(
        "INSERT INTO stock (z, n) VALUES ('ml', 5); INSERT INTO shelves VALUES ('ml');
         INSERT INTO orders VALUES (5, 'ml'), (6, 'tiny'); DELETE FROM stock WHERE z = 'l'",
    );
    for _ in 0..2 {
        let client = &mut server.connect();
        assert_eq!(client.rows("SELECT * FROM counts ORDER BY z"), ["tiny|3", "ml|1"]);
        assert_eq!(client.row("SELECT * FROM words, largest"), "tiny|(tiny,\"{tiny,l}\")|1|ml");
        assert_eq!(client.rows("SELECT * FROM low ORDER BY z"), ["tiny", "ml"]);
        let then = format!("SELECT * FROM counts ORDER BY z AS OF {}", client.row("TABLE earlier"));
        assert_eq!(client.rows(&then), ["tiny|1", "l|2"]);
        server.restart();
    }
}

#[test]
fn a_power_cut_at_any_write_of_the_upgrade_loses_nothing() {
    crate::formats::cut_power_during_upgrade(&released_folder(), check_released);
}
