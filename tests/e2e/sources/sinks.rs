//! Writing to topics.

use std::collections::BTreeMap;

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use freshet_tests::{Server, Sql, await_rows, eventually};
use postgres::Client;
use rdkafka::Message;
use rdkafka::message::{Headers, OwnedMessage};
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use serde_json::{Value, json};

use super::broker::{Broker, time_of};
use crate::retention::{TABLES, churn_until_compacted};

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
        let schema = Schema::parse_str(
            &broker.registry.schema(u32::from_be_bytes(frame[1..].try_into().unwrap())),
        )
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

#[test]
fn a_sink_sends_new_labels_and_keeps_those_in_its_topic_from_being_renamed() {
    let (_server, mut client, broker) = start(
        &["out"],
        &format!(
            "CREATE TYPE size AS ENUM ('s', 'l'); CREATE TABLE sizes (z size PRIMARY KEY);
             INSERT INTO sizes VALUES ('l'); {}",
            sink("out", "sizes", "FORMAT JSON ENVELOPE UPSERT")
        ),
    );
    await_records(&broker, "out", 1);
    client.run("ALTER TYPE size ADD VALUE 'm' BEFORE 'l'; INSERT INTO sizes VALUES ('m')");
    let records = await_records(&broker, "out", 2);
    let mut labels = Vec::from_iter(records.iter().map(|it| parsed(it.key())["z"].clone()));
    // The sink starts again under the new type, and delivers at least once.
    labels.dedup();
    assert_eq!(labels, ["l", "m"]);
    assert_eq!(client.error_state("ALTER TYPE size RENAME VALUE 'm' TO 'medium'"), "2BP01");
}

fn keys(records: &[OwnedMessage]) -> Vec<u64> {
    records.iter().map(|it| parsed(it.key())["k"].as_u64().unwrap()).collect()
}

#[test]
fn a_sink_sends_nothing_while_it_is_paused_or_its_owner_may_not_read() {
    let (mut server, mut client, broker) = start(
        &["out"],
        &format!(
            "CREATE ROLE readers; CREATE ROLE sender IN ROLE readers; CREATE ROLE author; CREATE ROLE other;
             CREATE MATERIALIZED VIEW m AS TABLE t; ALTER MATERIALIZED VIEW m OWNER TO author;
             GRANT SELECT ON t TO author; GRANT SELECT ON m TO readers; INSERT INTO t VALUES (0, 0);
             {} ALTER SINK out OWNER TO sender",
            sink("out", "m", "KEY (k) FORMAT JSON ENVELOPE UPSERT")
        ),
    );
    let (denied, status) =
        ("stalled|permission denied", "SELECT status, left(error, 17) FROM freshet_catalog.sinks");
    let stops = [
        ("REVOKE SELECT ON m FROM readers", denied, "GRANT SELECT (k, v) ON m TO readers"),
        ("REVOKE SELECT (v) ON m FROM readers", denied, "GRANT SELECT ON m TO readers"),
        ("REVOKE readers FROM sender", denied, "GRANT readers TO sender"),
        ("ALTER SINK out OWNER TO other", denied, "ALTER SINK out OWNER TO sender"),
        ("ALTER MATERIALIZED VIEW m OWNER TO other", denied, "GRANT SELECT ON t TO other"),
        ("ALTER SINK out PAUSE", "paused|NULL", "ALTER SINK out RESUME"),
    ];
    await_records(&broker, "out", 1);
    for (sent, (stop, shown, go_on)) in (1..).zip(stops) {
        client.run(&format!("{stop}; INSERT INTO t VALUES ({sent}, 0)"));
        await_rows(&mut client, status, &[shown]);
        if stop.ends_with("PAUSE") {
            // Long enough for history that nothing holds to go.
            client.run("SELECT pg_sleep(0.3)");
            server.restart();
            client = server.connect();
            assert_eq!(client.row(&format!("SELECT pg_sleep(0.3); {status}")), shown);
        }
        assert!(!keys(&broker.records("out")).contains(&sent), "{stop}");
        client.run(go_on);
        eventually(|| keys(&broker.records("out")).contains(&sent).then_some(()));
    }
    assert_eq!(keys(&broker.records("out")), [0, 1, 2, 3, 4, 5, 6]);
}

#[test]
fn a_sink_of_a_restored_backup_waits_to_be_resumed() {
    let (backups, broker) = (tempfile::tempdir().unwrap(), Broker::start(&[("out", 1)]));
    let original = Server::with_flags(&["--backup-dir", backups.path().to_str().unwrap()]);
    original.connect().run(&format!(
        "{}; CREATE TABLE t (k int PRIMARY KEY); INSERT INTO t VALUES (1); {}",
        broker.connections(),
        sink("out", "t", "FORMAT JSON ENVELOPE UPSERT")
    ));
    await_records(&broker, "out", 1);
    original.connect().run("BACKUP TO 'b'");
    let copy = Server::from_folder(&backups.path().join("b"), &[]);
    let client = &mut copy.connect();
    client.run("INSERT INTO t VALUES (2)");
    assert_eq!(client.row("SELECT status, pg_sleep(0.3) FROM freshet_catalog.sinks"), "paused|");
    assert_eq!(keys(&broker.records("out")), [1]);
    client.run("ALTER SINK out RESUME");
    eventually(|| keys(&broker.records("out")).contains(&2).then_some(()));
}

#[test]
fn a_sink_that_cannot_send_fails_once_its_history_passes_the_limit() {
    let broker = Broker::start(&[("paused", 1), ("away", 1)]);
    let mut server = Server::with_flags(&["--history-limit", "4"]);
    let client = &mut server.connect();
    client.run(&format!("{}; {}", broker.connections(), TABLES.replace("3000", "1")));
    for name in ["paused", "away"] {
        client.run(&sink(name, "hot", "KEY (k) FORMAT JSON ENVELOPE UPSERT"));
        await_records(&broker, name, 100);
    }
    client.run("ALTER SINK paused PAUSE");
    broker.cluster.broker_down(1).unwrap();
    server.restart();
    churn_until_compacted(&mut server.connect());
    let status = "SELECT status, error LIKE '%too old%' FROM freshet_catalog.sinks";
    await_rows(&mut server.connect(), status, &["failed|t"; 2]);
}

/// Without the hint.
const STATUS: &str = "SELECT status, split_part(error, '. ', 1) FROM freshet_catalog.sinks";

fn texts(records: &[OwnedMessage]) -> Vec<&str> {
    records.iter().map(|it| str::from_utf8(it.payload().unwrap()).unwrap()).collect()
}

#[test]
fn only_the_topic_limits_the_size_of_a_message() {
    let (_server, mut client, broker) = start(
        &["out"],
        &format!(
            "CREATE TABLE big (k text PRIMARY KEY, v text); INSERT INTO big VALUES ('a', repeat('x', 2000000)); {}",
            sink("out", "big", "FORMAT CSV ENVELOPE UPSERT")
        ),
    );
    let refuse = || {
        let error = RDKafkaRespErr::RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE;
        broker.cluster.request_errors(RDKafkaApiKey::Produce, &[error]);
    };
    assert_eq!(await_records(&broker, "out", 1)[0].payload().unwrap().len(), 2_000_002);
    // The limit is for a batch, which small messages can pass together.
    refuse();
    client.run("INSERT INTO big VALUES ('b', 'x'), ('c', 'x')");
    eventually(|| texts(&broker.records("out")).ends_with(&["b,x", "c,x"]).then_some(()));
    refuse();
    client.run("INSERT INTO big VALUES ('d', repeat('x', 2000000))");
    let refusal = r#"failed|topic "out" refuses a message of 2000003 bytes for the key (d)"#;
    await_rows(&mut client, STATUS, &[refusal]);
}

#[test]
fn a_sink_without_an_envelope_sends_each_new_row_and_minds_deletions() {
    let sinks = [
        sink("strict", "log", "HEADERS meta FORMAT JSON ENVELOPE NONE"),
        sink("lax", "log", "KEY (n) FORMAT CSV ENVELOPE NONE WITH (IGNORE DELETES = true)"),
    ];
    let (_server, mut client, broker) = start(
        &["strict", "lax"],
        &format!(
            "CREATE TABLE log (n int, meta jsonb); INSERT INTO log VALUES (1), (1); {}",
            sinks.concat()
        ),
    );
    ["strict", "lax"].iter().for_each(|topic| _ = await_records(&broker, topic, 2));
    client.run(r#"INSERT INTO log VALUES (2, '{"a": "x", "b": null, "c": [1]}')"#);
    let strict = await_records(&broker, "strict", 3);
    assert_eq!(
        Vec::from_iter(strict.iter().map(|it| parsed(it.payload())["n"].clone())),
        [1, 1, 2]
    );
    assert!(strict.iter().all(|it| it.key().is_none()));
    let headers = Vec::from_iter(strict[2].headers().unwrap().iter().map(|it| (it.key, it.value)));
    assert_eq!(headers[..3], [("a", Some(&b"x"[..])), ("b", None), ("c", Some(b"[1]"))]);

    client.run("DELETE FROM log WHERE n = 1; UPDATE log SET n = 3, meta = NULL");
    let lax = await_records(&broker, "lax", 4);
    assert_eq!((lax.len(), texts(&lax)[3], lax[3].key()), (4, "3,", Some(&b"3"[..])));
    await_rows(
        &mut client,
        STATUS,
        &["running|NULL", "failed|a row was deleted or updated under ENVELOPE NONE"],
    );
}

#[test]
fn a_sink_without_a_snapshot_sends_just_what_commits_after_it() {
    let rest = "KEY (k) FORMAT CSV ENVELOPE UPSERT WITH (SNAPSHOT = false)";
    let (mut server, mut client, broker) = start(
        &["rows", "view", "broken", "counted"],
        "INSERT INTO t VALUES (1, 0); CREATE MATERIALIZED VIEW q AS SELECT k, 10 / v AS q FROM t",
    );
    // So that no sink has begun when the server is killed.
    broker.cluster.broker_down(1).unwrap();
    client.run(&format!(
        "CREATE MATERIALIZED VIEW m AS SELECT k, v + 1 AS w FROM t; {} {} {}
         INSERT INTO t VALUES (2, 2); ALTER SINK rows OWNER TO CURRENT_USER",
        sink("rows", "t", rest),
        sink("view", "m", rest),
        sink("broken", "q", rest)
    ));
    client.run("INSERT INTO t VALUES (3, 5)");
    // Long enough for history that nothing holds to go.
    client.run("SELECT pg_sleep(0.4)");
    server.restart();
    client = server.connect();
    client.run("SELECT pg_sleep(0.4)");
    client.run("UPDATE t SET v = 1 WHERE k = 1");
    broker.cluster.broker_up(1).unwrap();
    assert_eq!(texts(&await_records(&broker, "rows", 2)), ["3,5", "1,1"]);
    assert_eq!(texts(&await_records(&broker, "view", 2)), ["3,6", "1,2"]);
    assert_eq!(texts(&await_records(&broker, "broken", 2)), ["1,10", "3,2"]);

    // A source's first contents are a snapshot too.
    broker.producer().send("rows", 0, None, Some(b"4,4"));
    client.run(&format!(
        "CREATE SOURCE s FROM KAFKA CONNECTION kafka (TOPIC 'rows');
         CREATE TABLE back (k int, v int) FROM SOURCE s FORMAT CSV;
         CREATE MATERIALIZED VIEW n AS SELECT 0 AS k, count(*) FROM back; {}",
        sink("counted", "n", rest)
    ));
    assert_eq!(client.row("TABLE n"), "0|3");
    client.run("INSERT INTO t VALUES (5, 5)");
    assert_eq!(texts(&await_records(&broker, "counted", 1)), ["0,4"]);
}
