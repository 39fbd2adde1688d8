//! Reading topics.

mod avro;
mod debezium;
mod offsets;
mod options;
mod protobuf;
mod waits;

use freshet_tests::{Server, Sql, await_rows, eventually, meanwhile};
use postgres::Client;

use super::broker::{Broker, Producer};

const AVRO: &str = "FORMAT AVRO USING SCHEMA REGISTRY CONNECTION registry";
const REJECTED: &str = r#"SELECT table_name, "offset" FROM freshet_catalog.rejected_records"#;
const STATUS: &str = "SELECT status FROM freshet_catalog.sources";

/// With the source `s` for the topic `t`.
fn start(partitions: i32) -> (Server, Client, Producer, Broker) {
    let (broker, server) = (Broker::start(&[("t", partitions)]), Server::start());
    let mut client = server.connect();
    client.run(&format!(
        "{}; CREATE SOURCE s FROM KAFKA CONNECTION kafka (TOPIC 't')",
        broker.connections()
    ));
    (server, client, broker.producer(), broker)
}

/// An empty key or value stands for none.
fn send(producer: &Producer, records: &[(&str, &str)]) {
    for (key, value) in records {
        let [key, value] = [key, value].map(|text| (!text.is_empty()).then_some(text.as_bytes()));
        producer.send("t", 0, key, value);
    }
}

#[test]
fn each_table_reads_the_records_in_its_own_format_and_keeps_those_that_it_cannot() {
    let (mut server, mut client, producer, _broker) = start(1);
    send(&producer, &[("a", r#"{"n": 1, "tags": ["x", null], "more": 0}"#), ("", r#"2,"""#)]);
    client.run(
        "CREATE TABLE lines FROM SOURCE s FORMAT TEXT INCLUDE KEY, PARTITION, OFFSET, TIMESTAMP;
         CREATE TABLE bytes FROM SOURCE s (REFERENCE t) FORMAT BYTES;
         CREATE TABLE documents FROM SOURCE s FORMAT JSON;
         CREATE TABLE members (n int, tags text[]) FROM SOURCE s FORMAT JSON;
         CREATE TABLE fields (n int, word text) FROM SOURCE s FORMAT CSV",
    );
    assert_eq!(
        client.sorted_rows("TABLE lines"),
        [
            r#"NULL|2,""|0|1|1970-01-02 00:00:00+00"#,
            r#"a|{"n": 1, "tags": ["x", null], "more": 0}|0|0|1970-01-02 00:00:00+00"#
        ]
    );
    producer.send("t", 0, None, Some(b"\xff\0"));
    send(&producer, &[("", r#"{"n": "many"}"#), ("", "3,"), ("", "{}")]);
    await_rows(&mut client, "TABLE s", &["0|6"]);
    assert_eq!(client.row("SELECT count(*), max(data::text) FROM bytes"), "6|\\xff00");
    assert_eq!(client.sorted_rows("SELECT data -> 'n' FROM documents"), ["\"many\"", "1", "NULL"]);
    assert_eq!(client.sorted_rows("TABLE members"), ["1|{x,NULL}", "NULL|NULL"]);
    assert_eq!(client.sorted_rows("TABLE fields"), ["2|", "3|NULL"]);

    server.restart();
    let client = &mut server.connect();
    let offsets = format!(
        r#"SELECT table_name, array_agg("offset" ORDER BY "offset") FROM ({REJECTED}) r GROUP BY 1"#
    );
    assert_eq!(
        client.sorted_rows(&offsets),
        ["documents|{1,2,4}", "fields|{0,2,3,5}", "lines|{2}", "members|{1,2,3,4}"]
    );
    assert_eq!(
        client.row(r#"SELECT partition, reason, convert_from(value, 'UTF8') FROM freshet_catalog.rejected_records WHERE (table_name, "offset") = ('members', 3)"#),
        r#"0|column "n": invalid input syntax for type integer: "many"|{"n": "many"}"#
    );
}

#[test]
fn envelopes_keep_the_last_row_of_each_key() {
    let (mut server, mut client, producer, _broker) = start(1);
    client.run(
        "CREATE TABLE latest FROM SOURCE s KEY FORMAT TEXT VALUE FORMAT JSON ENVELOPE UPSERT;
         CREATE TABLE changed (n int) FROM SOURCE s KEY FORMAT TEXT VALUE FORMAT JSON ENVELOPE DEBEZIUM;
         CREATE MATERIALIZED VIEW total AS SELECT sum(n) FROM changed",
    );
    send(
        &producer,
        &[
            ("a", r#"{"before": null, "after": {"n": 1}}"#),
            ("b", r#"{"payload": {"before": null, "after": {"n": 1}}}"#),
            ("c", r#"{"before": null, "after": {"n": 4}}"#),
            ("a", r#"{"before": {"n": 1}, "after": {"n": 10}}"#),
            ("a", r#"{"before": {"n": 1}, "after": {"n": 10}}"#),
            ("c", r#"{"before": {"n": 4}, "after": null}"#),
            ("c", ""),
            ("", r#"{"after": {"n": 100}}"#),
            ("b", "{"),
        ],
    );
    await_rows(&mut client, "TABLE s", &["0|9"]);
    assert_eq!(
        client.sorted_rows("SELECT key, data #> '{after,n}' FROM latest"),
        ["a|10", "b|NULL"]
    );
    assert_eq!(client.row("TABLE total"), "11");
    assert_eq!(client.sorted_rows(REJECTED), ["changed|7", "changed|8", "latest|7", "latest|8"]);

    // The row of `b` is not that of its newest record, until another comes.
    for _ in 0..2 {
        let warnings = super::pauses::warnings(&server, "Query TABLE total");
        let unlike = r#"table "changed" has been unlike its upstream since "#;
        assert!(matches!(&warnings[..], [only] if only.starts_with(unlike)), "{warnings:?}");
        server.restart();
    }
    send(&producer, &[("a", "}"), ("b", r#"{"after": {"n": 2}}"#)]);
    await_rows(&mut server.connect(), "TABLE total", &["12"]);
    assert_eq!(super::pauses::warnings(&server, "Query TABLE total").len(), 1);
    send(&producer, &[("a", "")]);
    await_rows(&mut server.connect(), "TABLE total", &["2"]);
    assert!(super::pauses::warnings(&server, "Query TABLE total").is_empty());
}

#[test]
fn each_record_counts_once_over_kills_and_outages() {
    let (mut server, mut client, producer, broker) = start(3);
    client.run("CREATE TABLE t FROM SOURCE s FORMAT TEXT");
    let mut sent = Vec::new();
    let write = || {
        sent.push(sent.len().to_string());
        producer.send("t", sent.len() as i32 % 3, None, sent.last().map(String::as_bytes));
        std::thread::sleep(std::time::Duration::from_millis(2));
    };
    meanwhile(write, || {
        for _ in 0..4 {
            let count = client.row("SELECT count(*) FROM t");
            await_rows(&mut client, &format!("SELECT count(*) > {count} + 20 FROM t"), &["t"]);
            assert_eq!(
                client.row(r#"SELECT (SELECT count(*) FROM t) = sum("offset") FROM s"#),
                "t"
            );
            server.restart();
            client = server.connect();
        }
    });
    broker.cluster.broker_down(1).unwrap();
    eventually(|| {
        client.rows("SELECT 1 FROM freshet_catalog.sources WHERE status = 'stalled'").pop()
    });
    broker.cluster.broker_up(1).unwrap();
    sent.push("last".to_owned());
    broker.producer().send("t", 0, None, Some(b"last"));
    await_rows(&mut client, "TABLE t", &sent);
}
