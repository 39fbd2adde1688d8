//! Writing to topics.

use std::collections::BTreeMap;

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use freshet_tests::{Server, Sql, await_rows, eventually};
use postgres::Client;
use rdkafka::Message;
use rdkafka::message::OwnedMessage;
use serde_json::{Value, json};

use super::broker::{Broker, time_of};

const AVRO: &str = "FORMAT AVRO USING SCHEMA REGISTRY CONNECTION registry";

fn start(topics: &[&str], sql: &str) -> (Server, Client, Broker) {
    let broker = Broker::start(&Vec::from_iter(topics.iter().map(|name| (*name, 1))));
    let server = Server::start();
    let mut client = server.connect();
    client.run(&format!(
        "{}; CREATE TABLE t (k int PRIMARY KEY, v int); {sql}",
        broker.connections()
    ));
    (server, client, broker)
}

fn sink(name: &str, from: &str, rest: &str) -> String {
    format!("CREATE SINK {name} FROM {from} INTO KAFKA CONNECTION kafka (TOPIC '{name}') {rest};")
}

fn await_records(broker: &Broker, topic: &str, count: usize) -> Vec<OwnedMessage> {
    eventually(|| Some(broker.records(topic)).filter(|records| records.len() >= count))
}

fn parsed(bytes: Option<&[u8]>) -> Value {
    bytes.map_or(Value::Null, |bytes| serde_json::from_slice(bytes).unwrap())
}

#[test]
fn messages_have_their_envelope_and_the_time_of_their_commit() {
    let sinks = [
        sink("upserts", "t", "FORMAT JSON ENVELOPE UPSERT"),
        sink("changes", "t", "KEY (k) FORMAT JSON ENVELOPE DEBEZIUM"),
        sink("avro", "t", &format!("KEY (k) {AVRO} ENVELOPE DEBEZIUM")),
        sink("lines", "t", "KEY (k) FORMAT CSV ENVELOPE UPSERT"),
    ];
    let topics = ["upserts", "changes", "avro", "lines"];
    let (_server, mut client, broker) =
        start(&topics, &format!("INSERT INTO t VALUES (1, 10); {}", sinks.concat()));
    topics.iter().for_each(|topic| _ = await_records(&broker, topic, 1));
    client.run("UPDATE t SET v = NULL");
    client.run("UPDATE t SET k = 2");
    let [upserts, changes, avro, lines] = topics.map(|topic| await_records(&broker, topic, 4));

    let (first, second, third) =
        (json!({ "k": 1, "v": 10 }), json!({ "k": 1, "v": null }), json!({ "k": 2, "v": null }));
    let pairs = Vec::from_iter(
        upserts.iter().map(|it| json!([parsed(it.key())["k"], parsed(it.payload())])),
    );
    assert_eq!(json!(pairs), json!([[1, first], [1, second], [1, null], [2, third]]));
    let expected = [
        json!({ "before": null, "after": first, "op": "c" }),
        json!({ "before": first, "after": second, "op": "u" }),
        json!({ "before": second, "after": null, "op": "d" }),
        json!({ "before": null, "after": third, "op": "c" }),
    ];
    assert_eq!(Vec::from_iter(changes.iter().map(|it| parsed(it.payload()))), expected);
    let from_avro = |record: &OwnedMessage| {
        let (frame, mut body) = record.payload().unwrap().split_at(5);
        let schema =
            Schema::parse_str(&broker.schema(u32::from_be_bytes(frame[1..].try_into().unwrap())))
                .unwrap();
        Value::try_from(
            GenericDatumReader::builder(&schema).build().unwrap().read_value(&mut body).unwrap(),
        )
        .unwrap()
    };
    assert_eq!(Vec::from_iter(avro.iter().map(from_avro)), expected);
    assert_eq!(
        Vec::from_iter(lines.iter().map(Message::payload)),
        [Some(&b"1,10"[..]), Some(b"1,"), None, Some(b"2,")]
    );
    let times = Vec::from_iter(changes.iter().map(time_of));
    assert!(times[0] < times[1] && times[1] < times[2] && times[2] == times[3], "{times:?}");

    client.run(&format!("CREATE SOURCE s FROM KAFKA CONNECTION kafka (TOPIC 'avro'); CREATE TABLE back FROM SOURCE s {AVRO} ENVELOPE DEBEZIUM"));
    assert_eq!(client.rows("TABLE back"), ["2|NULL"]);
}

#[test]
fn no_update_is_lost_over_kills_and_outages() {
    let (mut server, mut client, broker) = start(
        &["changes"],
        &format!(
            "CREATE MATERIALIZED VIEW m AS SELECT v, count(*) FROM t GROUP BY v; {}",
            sink("changes", "m", "KEY (v) FORMAT JSON ENVELOPE DEBEZIUM")
        ),
    );
    client.run("INSERT INTO t VALUES (0, 0)");
    await_records(&broker, "changes", 1);
    for k in 1..200 {
        client.run(&format!("INSERT INTO t VALUES ({k}, {k} % 5)"));
        match k {
            100 => broker.cluster.broker_down(1).unwrap(),
            150 => broker.cluster.broker_up(1).unwrap(),
            _ if k % 40 == 0 => {
                server.restart();
                client = server.connect();
            }
            _ => {}
        }
    }
    client.run("INSERT INTO t VALUES (-1, -1)");
    let is_complete =
        |records: &Vec<OwnedMessage>| parsed(records.last().unwrap().key())["v"] == -1;
    let records = eventually(|| Some(broker.records("changes")).filter(is_complete));
    // A repeated message has the time of the first.
    let by_time = BTreeMap::from_iter(
        records.iter().map(|it| (time_of(it), parsed(it.payload())["after"].clone())),
    );
    let expected = (0..200)
        .map(|k| json!({ "v": k % 5, "count": k / 5 + 1 }))
        .chain([json!({ "v": -1, "count": 1 })]);
    assert_eq!(Vec::from_iter(by_time.into_values()), Vec::from_iter(expected));
}

#[test]
fn a_sink_waits_out_errors_and_fails_on_a_key_that_is_not_unique() {
    let (_server, mut client, broker) = start(
        &["upserts"],
        &format!(
            "INSERT INTO t VALUES (1, 5); CREATE MATERIALIZED VIEW m AS SELECT 10 / v AS q, k FROM t; {}",
            sink("upserts", "m", "KEY (q) FORMAT JSON ENVELOPE UPSERT")
        ),
    );
    let status = "SELECT status, left(error, 16) FROM freshet_catalog.sinks";
    await_records(&broker, "upserts", 1);
    client.run("INSERT INTO t VALUES (2, 0), (3, 1)");
    await_rows(&mut client, status, &["stalled|division by zero"]);
    assert_eq!(broker.records("upserts").len(), 1);
    client.run("UPDATE t SET v = 2 WHERE k = 2");
    assert_eq!(
        Vec::from_iter(
            await_records(&broker, "upserts", 3).iter().map(|it| parsed(it.key())["q"].clone())
        ),
        [2, 5, 10]
    );
    client.run("INSERT INTO t VALUES (4, 10), (5, 10)");
    await_rows(&mut client, status, &["failed|several rows hav"]);
    assert_eq!(client.error_state("DROP MATERIALIZED VIEW m"), "2BP01");
    client.run("DROP SINK upserts; DROP MATERIALIZED VIEW m");
}
