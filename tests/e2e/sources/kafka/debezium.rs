//! Records as Debezium's manual describes those of its PostgreSQL connector.

use freshet_tests::{Server, Sql, await_rows};
use serde_json::{Value, json};

use super::avro::{bytes, long, record};
use super::{AVRO, send, start};
use crate::formats::folders;
use crate::sources::broker::Broker;

const UNAVAILABLE: &str = "__debezium_unavailable_value";
const REASONS: &str = r#"SELECT "offset", reason FROM freshet_catalog.rejected_records"#;

fn named(ty: &str, name: &str) -> Value {
    json!({ "type": ty, "name": format!("io.debezium.{name}") })
}

fn decimal(scale: &str) -> Value {
    json!({ "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": { "scale": scale } })
}

/// Of fields that each have a name, a schema and a value.
fn wrapped(fields: &[(&str, Value, Value)]) -> Value {
    let (mut schemas, mut payload) = (Vec::new(), json!({}));
    for (name, schema, value) in fields {
        schemas.push_mut(schema.clone())["field"] = json!(name);
        payload[name] = value.clone();
    }
    json!({ "schema": { "type": "struct", "fields": schemas }, "payload": payload })
}

fn change(after: &Value) -> String {
    let op = ("op", json!({ "type": "string" }), json!("u"));
    wrapped(&[("after", after["schema"].clone(), after["payload"].clone()), op]).to_string()
}

fn key(ty: &str, id: i32) -> String {
    wrapped(&[("id", json!({ "type": ty }), json!(id))]).to_string()
}

#[test]
fn each_encoding_gives_the_value_that_postgres_has() {
    let (_server, mut client, producer, _broker) = start(1);
    let cases = [
        ("bytea", json!({ "type": "bytes" }), json!("3q2+7w=="), r"\xdeadbeef"),
        ("interval", named("int64", "time.MicroDuration"), json!(86_400_000_000_i64), "24:00:00"),
        (
            "interval",
            named("string", "time.Interval"),
            json!("P1Y2M3DT4H5M6.78S"),
            "1 year 2 mons 3 days 04:05:06.78",
        ),
        ("jsonb", named("string", "data.Json"), json!(r#"{"a":1}"#), r#"{"a": 1}"#),
        ("json", named("string", "data.Json"), json!(r#"{"a":1}"#), r#"{"a":1}"#),
        ("jsonb", json!({ "type": "string" }), json!("1"), r#""1""#),
        ("numeric(10,2)", decimal("2"), json!("BNI="), "12.34"),
        ("numeric(10,2)", decimal("2"), json!("1234"), "-26588.24"),
        ("numeric(10,2)", decimal("2"), json!(1.5), "1.50"),
        ("numeric", decimal("-2"), json!("BNI="), "123400"),
        ("float8", decimal("2"), json!("BNI="), "12.34"),
        (
            "numeric",
            named("struct", "data.VariableScaleDecimal"),
            json!({ "scale": 2, "value": "BNI=" }),
            "12.34",
        ),
        ("numeric", json!({ "type": "string" }), json!("1234"), "1234"),
        ("date", named("int32", "time.Date"), json!(19723), "2024-01-01"),
        ("date", named("string", "time.IsoDate"), json!("2024-01-01Z"), "2024-01-01"),
        ("int", named("int32", "time.Date"), json!(19723), "19723"),
        (
            "timestamp",
            named("int64", "time.MicroTimestamp"),
            json!(1_704_067_200_000_000_i64),
            "2024-01-01 00:00:00",
        ),
        ("timestamp", named("int64", "time.Timestamp"), json!(-1), "1969-12-31 23:59:59.999"),
        (
            "timestamp",
            named("int64", "time.MicroTimestamp"),
            json!(9_223_372_036_825_200_000_i64),
            "infinity",
        ),
        (
            "timestamptz",
            named("string", "time.ZonedTimestamp"),
            json!("2024-01-01T00:00:00Z"),
            "2024-01-01 00:00:00+00",
        ),
        ("time", named("int64", "time.MicroTime"), json!(3_600_000_000_i64), "01:00:00"),
        ("time", named("int32", "time.Time"), json!(120_000), "00:02:00"),
        (
            "date[]",
            json!({ "type": "array", "items": named("int32", "time.Date") }),
            json!([1, null]),
            "{1970-01-02,NULL}",
        ),
        (
            "numeric(5,1)[]",
            json!({ "type": "array", "items": decimal("1") }),
            json!(["/w=="]),
            "{-0.1}",
        ),
    ];
    let names = Vec::from_iter((0..cases.len()).map(|number| format!("c{number}")));
    let columns =
        Vec::from_iter(names.iter().zip(&cases).map(|(name, case)| format!("{name} {}", case.0)))
            .join(", ");
    let row = wrapped(&Vec::from_iter(
        names.iter().zip(&cases).map(|(name, it)| (&**name, it.1.clone(), it.2.clone())),
    ));
    let expected = [cases.map(|case| case.3).join("|")];
    send(&producer, &[("1", &change(&row))]);
    client.run(&format!(
        "CREATE TABLE changed ({columns}) FROM SOURCE s FORMAT JSON ENVELOPE DEBEZIUM"
    ));
    assert_eq!(client.rows("TABLE changed"), expected);
    // As `ExtractNewRecordState` leaves it.
    send(&producer, &[("1", &row.to_string())]);
    await_rows(&mut client, "TABLE s", &["0|2"]);
    client.run(&format!("CREATE TABLE flat ({columns}) FROM SOURCE s FORMAT JSON ENVELOPE UPSERT"));
    assert_eq!(client.rows(&format!("SELECT {} FROM flat", names.join(", "))), expected);
}

#[test]
fn without_a_schema_what_could_be_misread_is_rejected() {
    let (_server, mut client, producer, _broker) = start(1);
    let rows = [
        json!({ "b": "3q2+7w==", "i": 1_000_000, "d": 19723, "j": "[1]", "n": { "scale": 2, "value": "BNI=" } }),
        json!({ "at": 1_704_067_200_000_i64 }),
        json!({ "t": 120_000 }),
        json!({ "n": "1234" }),
    ];
    rows.iter().for_each(|row| {
        send(&producer, &[("1", &json!({ "after": row, "source": {} }).to_string())])
    });
    // As a sink writes it.
    send(
        &producer,
        &[(
            "2",
            r#"{"after": {"b": "\\x01", "i": "1 day", "d": "2024-01-02", "j": "[1]", "n": 1.5}}"#,
        )],
    );
    client.run(
        "CREATE TABLE t (b bytea, i interval, d date, j jsonb, n numeric(10,2), at timestamp, t time)
         FROM SOURCE s FORMAT JSON ENVELOPE DEBEZIUM",
    );
    assert_eq!(
        client.sorted_rows("SELECT b, i, d, j, n FROM t"),
        [r#"\x01|1 day|2024-01-02|"[1]"|1.50"#, r"\xdeadbeef|00:00:01|2024-01-01|[1]|12.34"]
    );
    assert_eq!(
        client.sorted_rows(REASONS),
        [
            r#"1|column "at": the record has no schema that gives the number's unit"#,
            r#"2|column "t": the record has no schema that gives the number's unit"#,
            r#"3|column "n": the record has no schema that gives the number's scale"#,
        ]
    );
}

#[test]
fn a_value_that_an_update_leaves_out_stays() {
    let (_server, mut client, producer, _broker) = start(1);
    client.run(
        "CREATE TABLE t (n int, body text, b bytea, j jsonb, words text[], days date[], ids uuid[])
             FROM SOURCE s FORMAT JSON ENVELOPE DEBEZIUM;
         CREATE TABLE whole FROM SOURCE s FORMAT JSON INCLUDE KEY ENVELOPE DEBEZIUM",
    );
    let row = |n: i32, values: [Value; 6]| {
        let list = |items| json!({ "type": "array", "items": items });
        let [body, b, j, words, days, ids] = values;
        change(&wrapped(&[
            ("n", json!({ "type": "int32" }), json!(n)),
            ("body", json!({ "type": "string" }), body),
            ("b", json!({ "type": "bytes" }), b),
            ("j", named("string", "data.Json"), j),
            ("words", list(json!({ "type": "string" })), words),
            ("days", list(named("int32", "time.Date")), days),
            ("ids", list(named("string", "data.Uuid")), ids),
        ]))
    };
    let first =
        row(1, [json!("long"), json!("AQ=="), json!("[1]"), json!(["a"]), json!([1]), json!([])]);
    let placeholders = [
        json!(UNAVAILABLE),
        json!("X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="),
        json!(UNAVAILABLE),
        json!([UNAVAILABLE]),
        json!(UNAVAILABLE.as_bytes()),
        json!(["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]),
    ];
    let update = row(2, placeholders);
    send(&producer, &[("1", &first), ("1", &update), ("2", &update)]);
    await_rows(&mut client, "TABLE s", &["0|3"]);
    assert_eq!(client.rows("TABLE t"), [r"2|long|\x01|[1]|{a}|{1970-01-02}|{}"]);
    assert_eq!(
        client.rows("TABLE whole"),
        [
            r#"1|{"b": "AQ==", "j": "[1]", "n": 2, "ids": [], "body": "long", "days": [1], "words": ["a"]}"#
        ]
    );
    let lacking =
        |name| format!(r#"2|it leaves out column "{name}", and no earlier row has the value"#);
    assert_eq!(client.sorted_rows(REASONS), ["body", "data"].map(lacking));
}

#[test]
fn a_key_is_its_payload_whatever_its_schema() {
    let (_server, mut client, producer, _broker) = start(1);
    client.run(
        "CREATE TABLE t (n int) FROM SOURCE s FORMAT JSON ENVELOPE DEBEZIUM;
         CREATE TABLE keyed (n int) FROM SOURCE s FORMAT JSON INCLUDE KEY ENVELOPE DEBEZIUM",
    );
    let value = |n: i32| json!({ "after": { "n": n } }).to_string();
    (1..4).for_each(|id| send(&producer, &[(&key("int32", id), &value(id))]));
    let tombstone = r#"{"schema": null, "payload": null}"#;
    send(
        &producer,
        &[(&key("int64", 1), &value(10)), (&key("int64", 2), ""), (r#"{"id": 3}"#, tombstone)],
    );
    await_rows(&mut client, "TABLE s", &["0|6"]);
    assert_eq!(
        (client.row("TABLE t"), client.row("TABLE keyed")),
        ("10".into(), r#"{"id": 1}|10"#.into())
    );
}

/// Registers a schema. What it returns sends a change with this key and `body`.
fn avro_change(broker: &Broker) -> impl Fn(&str, &str) + use<> {
    let connect =
        |ty: &str, name: &str| json!({ "type": ty, "connect.name": format!("io.debezium.{name}") });
    let number = record(
        "io.debezium.data.VariableScaleDecimal",
        &[("scale", json!("int")), ("value", json!("bytes"))],
    );
    let fields = [
        ("day", json!(["null", connect("int", "time.Date")])),
        ("at", connect("long", "time.MicroTimestamp")),
        ("zoned", connect("string", "time.ZonedTimestamp")),
        ("doc", connect("string", "data.Json")),
        ("amount", number),
        ("days", json!({ "type": "array", "items": connect("int", "time.Date") })),
        ("body", json!("string")),
    ];
    let sides = [
        ("before", json!(["null", record("Value", &fields)])),
        ("after", json!(["null", "Value"])),
    ];
    let (id, producer) =
        (broker.registry.register("t-value", &record("Envelope", &sides)), broker.producer());
    move |key, body| {
        let after = [
            [long(1), long(19723)].concat(),
            long(1_704_067_200_000_000),
            bytes("2024-01-01T01:00:00+01:00"),
            bytes(r#"{"a":1}"#),
            [long(2), bytes([0x04, 0xd2])].concat(),
            [long(1), long(1), long(0)].concat(),
            bytes(body),
        ];
        producer.send_framed(Some(key), id, &[long(0), long(1), after.concat()].concat())
    }
}

#[test]
fn avro_has_the_types_that_connect_names() {
    let (_server, mut client, _producer, broker) = start(1);
    let send = avro_change(&broker);
    send("1", "long");
    send("1", UNAVAILABLE);
    client.run(&format!(
        "CREATE TABLE t FROM SOURCE s KEY FORMAT TEXT VALUE {AVRO} ENVELOPE DEBEZIUM"
    ));
    assert_eq!(
        client.rows("TABLE t"),
        [
            r#"2024-01-01|2024-01-01 00:00:00|2024-01-01 00:00:00+00|{"a": 1}|12.34|["1970-01-02"]|long"#
        ]
    );
    assert_eq!(client.rows(REASONS), [""; 0]);
}

/// What the folder `1-debezium` has read.
fn released_records() -> (Broker, impl Fn(&str, &str)) {
    let broker = Broker::start(&[("t", 1)]);
    let send = avro_change(&broker);
    (1..4).for_each(|id| send(&key("int32", id), "old"));
    (broker, send)
}

#[test]
fn released_tables_keep_their_types_and_find_their_rows() {
    let ((broker, send), server) =
        (released_records(), Server::from_folder(&folders().join("1-debezium"), &[]));
    send(&key("int32", 1), "new");
    send(&key("int64", 2), "newer");
    broker.producer().send("t", 0, Some(key("int64", 3).as_bytes()), None);
    let client = &mut server.connect();
    client.run(&format!(
        "ALTER CONNECTION kafka SET (BROKER '{}'); ALTER CONNECTION registry SET (URL 'http://{}')",
        broker.address(),
        broker.registry.address
    ));
    await_rows(client, "SELECT key #> '{payload,id}', body FROM keyed", &["1|new", "2|newer"]);
    let rest = r#"19723|1704067200000000|2024-01-01T01:00:00+01:00|{"a":1}|{"scale": 2, "value": "\\x04d2"}|[1]"#;
    assert_eq!(client.sorted_rows("TABLE plain"), [format!("{rest}|new"), format!("{rest}|newer")]);
}
