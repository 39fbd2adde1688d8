//! The ways in which the rows of `SUBSCRIBE` reach a client.

use freshet_tests::{Server, Sql, Wire};
use postgres::Client;

fn server_with_table() -> (Server, Client) {
    let server = Server::start();
    let mut writer = server.connect();
    writer.run("CREATE TABLE t (a int); INSERT INTO t VALUES (1)");
    (server, writer)
}

/// Rows without their times, in order.
fn changes(rows: Vec<String>) -> Vec<String> {
    let changes = rows.iter().map(|row| row.split_once('|').unwrap().1.to_owned());
    let mut changes: Vec<_> = changes.collect();
    changes.sort();
    changes
}

#[test]
fn each_commit_arrives_without_waiting_for_more() {
    for (script, row, separator) in [
        ("Query SUBSCRIBE t", "Row", "|"),
        (
            "Parse - - SUBSCRIBE (SELECT a FROM t WHERE a > $1)\nBind - - - - 0\nExecute\nSync",
            "Row",
            "|",
        ),
        ("Query COPY (SUBSCRIBE t) TO STDOUT", "CopyData", "\\t"),
        ("Query COPY (SUBSCRIBE t) TO STDOUT (FORMAT csv)", "CopyData", ","),
    ] {
        let (server, mut writer) = server_with_table();
        let mut wire = Wire::connect(server.endpoint());
        wire.send(script);
        let mut next = || {
            let message = wire.read_through(row).pop().unwrap();
            changes(vec![message.trim_end_matches("\\n").replace(separator, "|")])
        };
        assert_eq!(next(), ["1|1"], "{script}");
        writer.run("INSERT INTO t VALUES (2)");
        assert_eq!(next(), ["1|2"], "{script}");
        writer.run("DELETE FROM t WHERE a = 1");
        assert_eq!(next(), ["-1|1"], "{script}");
    }
}

#[test]
fn fetch_without_a_timeout_waits_for_one_row_and_takes_what_is_ready() {
    let (server, mut writer) = server_with_table();
    let mut reader = server.connect();
    reader.run("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE t");
    assert_eq!(changes(reader.rows("FETCH 100 c")), ["1|1"]);
    writer.run("INSERT INTO t SELECT generate_series(1, 5000)");
    assert_eq!(reader.rows("FETCH 2 c").len(), 2);
    assert_eq!(reader.rows("FETCH ALL c").len(), 4998);
}

#[test]
fn fetch_with_a_timeout_collects_until_the_count_or_the_deadline() {
    let (server, mut writer) = server_with_table();
    let mut reader = server.connect();
    reader.run("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE t WITH (SNAPSHOT = false)");
    assert!(reader.rows("FETCH ALL c WITH (timeout = '0s')").is_empty());
    assert!(reader.rows("FETCH 1 c WITH (timeout = '20ms')").is_empty());
    let fetch = std::thread::spawn(move || reader.rows("FETCH 3 c WITH (timeout = '1h')"));
    for value in 2..=5 {
        writer.run(&format!("INSERT INTO t VALUES ({value})"));
    }
    assert_eq!(changes(fetch.join().unwrap()), ["1|2", "1|3", "1|4"]);
}

#[test]
fn a_subscription_that_ends_completes_its_statement() {
    let (server, mut writer) = server_with_table();
    let mut reader = server.connect();
    reader.run("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE t");
    let start: u64 = reader.row("FETCH c").split('|').next().unwrap().parse().unwrap();
    writer.run("INSERT INTO t VALUES (2)");
    let subscribe = format!("SUBSCRIBE t AS OF {start} UP TO {}", start + 1);
    assert_eq!(changes(writer.rows(&subscribe)), ["1|1"]);
    reader.run(&format!("DECLARE d CURSOR FOR {subscribe}"));
    assert_eq!(changes(reader.rows("FETCH ALL d")), ["1|1"]);
    assert!(reader.rows("FETCH ALL d").is_empty());
}
