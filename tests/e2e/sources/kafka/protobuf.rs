//! Protobuf. The messages are spelled out after the encoding's description.

use freshet_tests::{Sql, await_rows};

use super::{AVRO, start};

const PROTOBUF: &str = "USING CONFLUENT SCHEMA REGISTRY CONNECTION registry";
const REASONS: &str = r#"SELECT "offset", reason FROM freshet_catalog.rejected_records"#;

fn varint(number: u64) -> Vec<u8> {
    match number {
        ..0x80 => vec![number as u8],
        _ => [vec![number as u8 | 0x80], varint(number >> 7)].concat(),
    }
}

fn number(field: u64, value: u64) -> Vec<u8> {
    [varint(field << 3), varint(value)].concat()
}

fn nested(field: u64, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&varint(field << 3 | 2), &varint(bytes.as_ref().len() as u64), bytes.as_ref()].concat()
}

#[test]
fn each_kind_of_field_has_its_type() {
    let (mut server, mut client, producer, broker) = start(1);
    let place =
        r#"syntax = "proto3"; package geo; message Place { string city = 1; sint32 floor = 2; }"#;
    broker.registry.register_text("geo/place.proto", "PROTOBUF", place, &[]);
    let order = r#"
        syntax = "proto3";
        import "geo/place.proto";
        import "confluent/meta.proto";
        import "confluent/type/decimal.proto";
        import "google/protobuf/duration.proto";
        import "google/protobuf/struct.proto";
        import "google/protobuf/timestamp.proto";
        import "google/protobuf/wrappers.proto";
        import "google/type/date.proto";
        message Order {
          enum State { NEW = 0; PAID = 1; }
          int32 id = 1 [(confluent.field_meta) = { doc: "the key" }];
          uint64 big = 2;
          optional string note = 3;
          State state = 4;
          geo.Place place = 5;
          repeated int32 sizes = 6;
          map<int32, string> names = 7;
          google.protobuf.Timestamp at = 8;
          google.protobuf.Duration took = 9;
          google.protobuf.Int64Value stock = 10;
          confluent.type.Decimal price = 11;
          google.type.Date day = 12;
          google.protobuf.Struct extra = 13;
          oneof payment { bytes card = 14; bool cash = 15; }
        }"#;
    let id = broker.registry.register_text(
        "t-value",
        "PROTOBUF",
        order,
        &[("geo/place.proto", "geo/place.proto")],
    );
    assert_eq!(client.error_state(&format!("CREATE TABLE t FROM SOURCE s {AVRO}")), "42809");
    client.run(&format!("CREATE TABLE t FROM SOURCE s FORMAT PROTOBUF {PROTOBUF}"));
    assert_eq!(
        client.row("SELECT string_agg(atttypid::regtype::text, ',' ORDER BY attnum) FROM pg_attribute WHERE attrelid = 't'::regclass AND attnum > 0"),
        "integer,numeric,text,text,jsonb,jsonb,jsonb,timestamp with time zone,interval,bigint,numeric,date,jsonb,bytea,boolean"
    );
    server.restart();
    let member = |name, value| nested(1, [nested(1, name), nested(2, value)].concat());
    let full = [
        vec![0],
        number(1, -1_i64 as u64),
        number(2, u64::MAX),
        nested(3, ""),
        number(4, 1),
        nested(5, [nested(1, "Oslo"), number(2, 3)].concat()),
        nested(6, [1, 2]),
        nested(7, [number(1, 5), nested(2, "five")].concat()),
        nested(8, [number(1, 1_704_067_200), number(2, 500_000_000)].concat()),
        nested(9, number(1, 90)),
        nested(10, []),
        nested(11, [nested(1, [0x04, 0xd2]), number(3, 2)].concat()),
        nested(12, [number(1, 2024), number(2, 2), number(3, 29)].concat()),
        nested(
            13,
            [member("a", nested(6, nested(1, number(4, 1)))), member("b", number(1, 0))].concat(),
        ),
        number(15, 0),
    ];
    producer.send_framed(None, id, &full.concat());
    producer.send_framed(None, id, &[0]);
    await_rows(
        &mut server.connect(),
        "TABLE t",
        &[
            r#"-1|18446744073709551615||PAID|{"city": "Oslo", "floor": -2}|[1, 2]|{"5": "five"}|2024-01-01 00:00:00.5+00|00:01:30|0|12.34|2024-02-29|{"a": [true], "b": null}|NULL|f"#,
            "0|0|NULL|NEW|NULL|[]|{}|NULL|NULL|NULL|NULL|NULL|NULL|NULL|NULL",
        ],
    );
}

#[test]
fn columns_follow_the_numbers_of_their_fields_and_other_messages_are_rejected() {
    let (_server, mut client, producer, broker) = start(1);
    let register = |fields: &str| {
        let text = format!(
            r#"syntax = "proto3"; package shop; message Other {{ int32 n = 1; }}
               message Outer {{ map<string, int32> first = 1; message Item {{ {fields} }} }}"#
        );
        broker.registry.register_text("t-value", "PROTOBUF", &text, &[])
    };
    let own = register("int32 n = 1; string word = 2;");
    let table = |message| {
        format!(
            "CREATE TABLE t FROM SOURCE s KEY FORMAT TEXT VALUE FORMAT PROTOBUF MESSAGE '{message}' {PROTOBUF} ENVELOPE UPSERT"
        )
    };
    assert_eq!(client.error_state(&table("shop.Item")), "42704");
    client.run(&table("shop.Outer.Item"));
    let (renamed, retyped) =
        (register("sint64 count = 1; bool more = 3;"), register("string n = 1;"));
    let send = |key, id, fields: &[u8]| {
        producer.send_framed(Some(key), id, &[&[4, 2, 0], fields].concat())
    };
    send("a", own, &number(1, 1));
    send("a", own, &[number(1, 2), nested(2, "two")].concat());
    send("b", renamed, &[number(1, 5), number(3, 1)].concat());
    send("c", renamed, &number(1, 1 << 40));
    send("c", retyped, &nested(1, "x"));
    producer.send_framed(Some("c"), own, &[0, 8, 1]);
    producer.send_framed(Some("c"), own, &[2, 20]);
    send("c", own, &[0x12, 9]);
    await_rows(&mut client, "TABLE s", &["0|8"]);
    assert_eq!(client.sorted_rows("TABLE t"), ["a|2|two", "b|-3|"]);
    let reasons = client.sorted_rows(REASONS);
    assert_eq!(
        reasons[..4],
        [
            r#"3|column "n": value "549755813888" is out of range for type integer"#,
            r#"4|column "n": invalid Protobuf: it was written as text"#,
            "5|invalid Protobuf: it is a shop.Other, and the table holds shop.Outer.Item",
            "6|invalid Protobuf: its schema has no type at the path that it gives",
        ]
    );
    assert!(reasons[4].starts_with("7|invalid Protobuf"));
}
