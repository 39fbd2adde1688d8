//! Headers, retention and client certificates, and how all options are shown.

use std::time::{SystemTime, UNIX_EPOCH};

use freshet_tests::{Server, Sql, await_rows};
use serde_json::json;

use super::avro::long;
use super::{AVRO, REJECTED, STATUS, start};
use crate::sources::broker::{Broker, relay};
use crate::sources::postgres_login::certificates;

#[test]
fn headers_become_columns() {
    let (_server, mut client, producer, _broker) = start(1);
    producer.send_at(1, "a", &[("id", Some(b"1")), ("none", None), ("id", Some(b"2"))]);
    producer.send_at(1, "b", &[]);
    producer.send_at(1, "c", &[("id", Some(b"\xff"))]);
    client.run(
        "CREATE TABLE whole FROM SOURCE s FORMAT TEXT INCLUDE HEADERS, HEADER 'id' AS raw BYTES;
         CREATE TABLE one FROM SOURCE s FORMAT TEXT INCLUDE HEADER 'id' AS id",
    );
    assert_eq!(
        client.sorted_rows("SELECT text, headers, raw FROM whole"),
        [r#"a|{"id": "2", "none": null}|\x32"#, "b|{}|NULL", r#"c|{"id": "\\xff"}|\xff"#]
    );
    assert_eq!(client.sorted_rows("SELECT text, id FROM one"), ["a|2", "b|NULL"]);
    assert_eq!(client.rows(REJECTED), ["one|2"]);
}

#[test]
fn rows_go_once_their_records_are_older_than_the_table_retains() {
    let (mut server, mut client, producer, broker) = start(1);
    client.run(
        "CREATE TABLE t FROM SOURCE s FORMAT TEXT RETAIN ROWS FOR '1 hour';
         CREATE TABLE whole FROM SOURCE s FORMAT TEXT;
         CREATE MATERIALIZED VIEW m AS SELECT text, count(*) FROM t GROUP BY 1",
    );
    client.run("TABLE m");
    let send = |text, seconds_left: i64| {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64;
        producer.send_at(now + (seconds_left - 3600) * 1000, text, &[]);
    };
    for (text, seconds_left) in [("fresh", 3000), ("stale", -5), ("soon", 1), ("soon", 1)] {
        send(text, seconds_left);
    }
    await_rows(&mut client, "SELECT count(*) FROM whole", &["4"]);
    assert_eq!(client.rows("SELECT text FROM t WHERE text <> 'soon'"), ["fresh"]);
    await_rows(&mut client, "TABLE m", &["fresh|1"]);

    send("later", 2);
    await_rows(&mut client, "SELECT count(*) FROM whole", &["5"]);
    broker.cluster.broker_down(1).unwrap();
    server.restart();
    await_rows(&mut server.connect(), "TABLE m", &["fresh|1"]);
}

#[test]
fn brokers_and_registries_get_a_client_certificate() {
    let (broker, server, pems) = (Broker::start(&[("t", 1)]), Server::start(), certificates());
    broker.producer().send_framed(
        None,
        broker.registry.register("t-value", &json!("int")),
        &long(7),
    );
    let [kafka, registry] =
        [broker.address(), broker.registry.address].map(|it| relay::with_tls(it, &pems));
    broker.advertise(kafka);
    let (client, [authority, certificate, key]) = (&mut server.connect(), &pems);
    let trust = format!("SSL CERTIFICATE AUTHORITY '{authority}'");
    client.run(&format!(
        "CREATE SECRET key AS '{key}';
         CREATE CONNECTION kafka TO KAFKA (BROKER 'localhost:{kafka}', {trust});
         CREATE CONNECTION registry TO SCHEMA REGISTRY (URL 'https://localhost:{registry}', {trust});
         CREATE SOURCE s FROM KAFKA CONNECTION kafka (TOPIC 't')"
    ));
    let table = format!("CREATE TABLE t FROM SOURCE s {AVRO}");
    assert_eq!(client.error_state(&table), "08006");
    await_rows(client, STATUS, &["stalled"]);
    let in_clear =
        format!("ALTER CONNECTION kafka SET (SSL CERTIFICATE '{certificate}', SSL KEY '{key}')");
    assert_eq!(client.error_state(&in_clear), "22023");
    for name in ["kafka", "registry"] {
        client.run(&format!(
            "ALTER CONNECTION {name} SET (SSL CERTIFICATE '{certificate}', SSL KEY SECRET key)"
        ));
    }
    client.run(&table);
    assert_eq!(client.rows("TABLE t"), ["7"]);
    assert!(!server.log().contains(key.lines().nth(1).unwrap()));
}

/// After a `RENAME`, the statement is made from the catalog.
#[test]
fn each_option_is_shown_as_it_can_be_written() {
    let (mut server, mut client, _producer, broker) = start(1);
    broker.registry.register_text(
        "t-value",
        "PROTOBUF",
        "package p; message A {} message B { optional int32 n = 1; }",
        &[],
    );
    let (kafka, from) = ("KAFKA CONNECTION public.kafka", "FROM SOURCE public.s");
    let definitions = [
        ("SOURCE", format!("FROM {kafka} (TOPIC 't', START OFFSET (0, 7))")),
        ("SOURCE", format!("FROM {kafka} (TOPIC 't', START TIMESTAMP 1500)")),
        (
            "TABLE",
            format!(
                "(data, meta, raw) {from} FORMAT JSON INCLUDE HEADERS AS meta, HEADER 'it''s' AS raw BYTES \
                 ENVELOPE NONE RETAIN ROWS FOR '5000000 microseconds'"
            ),
        ),
        (
            "TABLE",
            format!(
                "(n) {from} FORMAT PROTOBUF MESSAGE 'p.B' USING SCHEMA REGISTRY CONNECTION public.registry ENVELOPE NONE"
            ),
        ),
        (
            "SINK",
            format!(
                "FROM public.o2 INTO {kafka} (TOPIC 'out') HEADERS meta FORMAT JSON ENVELOPE NONE \
                 WITH (SNAPSHOT = false, IGNORE DELETES = true)"
            ),
        ),
    ];
    for (number, (kind, rest)) in definitions.iter().enumerate() {
        client.run(&format!("CREATE {kind} first {rest}; ALTER {kind} first RENAME TO o{number}"));
    }
    server.restart();
    for (number, (kind, rest)) in definitions.iter().enumerate() {
        let shown = server.connect().row(&format!("SHOW CREATE {kind} o{number}"));
        assert!(shown.ends_with(&format!("CREATE {kind} public.o{number} {rest}")), "{shown}");
    }
}
