//! Avro, and the registry.

use freshet_tests::{Sql, await_rows};
use serde_json::{Value, json};

use super::{AVRO, REJECTED, STATUS, start};

pub fn record(name: &str, fields: &[(&str, Value)]) -> Value {
    let fields = fields.iter().map(|(name, ty)| json!({ "name": name, "type": ty }));
    json!({ "type": "record", "name": name, "fields": Vec::from_iter(fields) })
}

/// By `apache-avro`, which the server does not read with.
pub fn long(number: i64) -> Vec<u8> {
    let writer =
        apache_avro::writer::datum::GenericDatumWriter::builder(&apache_avro::Schema::Long).build();
    let mut bytes = Vec::new();
    writer.unwrap().write_value_ref(&mut bytes, &number.into()).unwrap();
    bytes
}

pub fn bytes(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&long(bytes.as_ref().len() as i64), bytes.as_ref()].concat()
}

#[test]
fn avro_follows_the_evolution_of_its_schema() {
    let (_server, mut client, producer, broker) = start(1);
    assert_eq!(client.error_state(&format!("CREATE TABLE t FROM SOURCE s {AVRO}")), "42704");
    let register = |fields| {
        broker
            .registry
            .register("t-value", &json!({ "type": "record", "name": "r", "fields": fields }))
    };
    let send = |id, body: &[u8]| producer.send_framed(None, id, body);
    let first = register(json!([{ "name": "n", "type": "int" }]));
    let second = register(json!([
        { "name": "word", "type": ["null", "string"], "default": null },
        { "name": "n", "type": "long" },
        { "name": "price", "type": { "type": "bytes", "logicalType": "decimal", "precision": 5, "scale": 2 }, "default": "\u{1}" },
        { "name": "day", "type": { "type": "int", "logicalType": "date" }, "default": 1 },
        { "name": "list", "type": { "type": "array", "items": "int" }, "default": [] },
    ]));
    client.run(&format!("CREATE TABLE t FROM SOURCE s {AVRO}"));
    let third =
        register(json!([{ "name": "extra", "type": "boolean" }, { "name": "n", "type": "long" }]));
    let unfit = register(json!([{ "name": "n", "type": "string" }]));
    // Numbers are zigzag-coded: 2 stands for 1.
    send(first, &[2]);
    send(second, &[2, 4, b'h', b'i', 4, 4, 0xff, 0x38, 0, 2, 14, 0]);
    send(third, &[1, 6]);
    send(unfit, &[2, b'x']);
    send(99, &[2]);
    send(second, &[2, 0xfe, 0xff, 0xff, 0xff, 0x0f]);
    producer.send("t", 0, None, Some(b"no frame"));
    await_rows(&mut client, "TABLE s", &["0|7"]);
    assert_eq!(
        client.rows("SELECT * FROM t ORDER BY n"),
        ["NULL|1|0.01|1970-01-02|[]", "hi|2|-2.00|1970-01-01|[7]", "NULL|3|0.01|1970-01-02|[]"]
    );
    assert_eq!(client.sorted_rows(REJECTED), ["t|3", "t|4", "t|5", "t|6"]);
}

#[test]
fn a_record_is_resolved_with_its_writers_names_and_scales() {
    let (_server, mut client, producer, broker) = start(1);
    let decimal = |scale| json!({ "type": "bytes", "logicalType": "decimal", "precision": 10, "scale": scale });
    let event = json!([
        record("Created", &[("id", json!("int"))]),
        record("Paid", &[("id", json!("int")), ("amount", json!("int"))]),
    ]);
    let schema = |price, name, ratio: &str, at| {
        record(
            "r",
            &[
                ("event", event.clone()),
                ("price", price),
                (name, json!("string")),
                ("ratio", json!(ratio)),
                ("at", at),
            ],
        )
    };
    let millis = json!({ "type": "long", "logicalType": "timestamp-millis" });
    let register = |schema: &Value| broker.registry.register("t-value", schema);
    let old = register(&schema(decimal(2), "name", "float", millis));
    let wide = register(&schema(decimal(2), "name", "double", json!("long")));
    let mut own = schema(decimal(4), "full_name", "float", json!("long"));
    own["fields"][2]["aliases"] = json!(["name"]);
    register(&own);
    let body = |ratio: &[u8]| {
        [long(1), long(1), long(50), bytes([0x04, 0xd2]), bytes("ann"), ratio.to_vec(), long(1000)]
            .concat()
    };
    producer.send_framed(None, old, &body(&0.5_f32.to_le_bytes()));
    producer.send_framed(None, wide, &body(&1e300_f64.to_le_bytes()));
    client.run(&format!("CREATE TABLE t FROM SOURCE s {AVRO}"));
    assert_eq!(
        client.rows("SELECT event, price, full_name, ratio, at FROM t"),
        [r#"{"id": 1, "amount": 50}|12.34|ann|0.5|1000"#]
    );
    assert_eq!(
        client.rows("SELECT reason FROM freshet_catalog.rejected_records"),
        ["invalid Avro: double was written where the table's schema has float"]
    );
}

#[test]
fn a_record_waits_for_its_schema_and_a_lack_is_not_remembered() {
    let (_server, mut client, producer, broker) = start(1);
    let register = || broker.registry.register("t-value", &json!("int"));
    let first = register();
    client.run(&format!("CREATE TABLE t FROM SOURCE s {AVRO}"));
    client.run("TABLE t");
    producer.send_framed(None, first + 1, &long(1));
    await_rows(&mut client, STATUS, &["stalled"]);
    register();
    await_rows(&mut client, "TABLE t", &["1"]);
    producer.send_framed(None, first + 2, &long(2));
    await_rows(&mut client, REJECTED, &["t|1"]);
    producer.send_framed(None, register(), &long(3));
    await_rows(&mut client, "TABLE t", &["1", "3"]);
    assert_eq!(client.row(STATUS), "running");
}

#[test]
fn references_are_followed_and_stay_with_the_table() {
    let (mut server, mut client, producer, broker) = start(1);
    let register = |subject, schema: Value, references: &[(&str, &str)]| {
        broker.registry.register_text(subject, "AVRO", &schema.to_string(), references)
    };
    register(
        "geo/country",
        json!({ "type": "enum", "name": "geo.Country", "symbols": ["NO", "SE"] }),
        &[],
    );
    let country = ("geo.Country", "geo/country");
    register("address", record("geo.Address", &[("country", json!("Country"))]), &[country]);
    let person =
        record("Person", &[("home", json!("geo.Address")), ("born", json!("geo.Country"))]);
    let id = register("t-value", person, &[("geo.Address", "address"), country]);
    client.run(&format!("CREATE TABLE t FROM SOURCE s {AVRO}"));
    server.restart();
    producer.send_framed(None, id, &[long(1), long(0)].concat());
    await_rows(&mut server.connect(), "TABLE t", &[r#"{"country": "SE"}|NO"#]);
}
