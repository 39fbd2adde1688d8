use apache_avro::types::Value as Avro;
use apache_avro::writer::datum::GenericDatumWriter;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value as Json, json};

use super::*;

fn parsed(schema: &Json) -> Result<Schema> {
    Schema::parse(&SchemaText { text: schema.to_string(), references: Vec::new() })
}

/// As JSON, or else the error's message.
fn read(writer: &Json, reader: &Json, bytes: &[u8]) -> String {
    let (writer, reader, arena) = (parsed(writer).unwrap(), parsed(reader).unwrap(), &Arena::new());
    let json =
        Resolver::read((&writer, &reader), true, bytes, arena).and_then(|it| it.to_json(arena));
    json.map_or_else(|cause| cause.to_string().replace("invalid Avro: ", "! "), |it| it.to_string())
}

fn logical(ty: &str, name: &str) -> Json {
    json!({ "type": ty, "logicalType": name, "precision": 9, "scale": 1 })
}

fn record(name: &str, fields: Json) -> Json {
    json!({ "type": "record", "name": name, "fields": fields })
}

#[test]
fn schemas_resolve_by_the_specification() {
    let symbols = |symbols: &[&str], default: Option<&str>| json!({ "type": "enum", "name": "e", "symbols": symbols, "default": default });
    let n = || json!([{ "name": "n", "type": "int" }]);
    let mut renamed = record("new", n());
    renamed["aliases"] = json!(["old"]);
    let both = json!([{ "name": "b", "type": "int" }, { "name": "a", "type": "int" }]);
    let defaults = json!([
        { "name": "u", "type": ["null", "string"], "default": "x" },
        { "name": "m", "type": { "type": "map", "values": "float" }, "default": { "k": 1 } },
        { "name": "r", "type": record("s", json!([{ "name": "n", "type": "int", "default": 3 }])), "default": {} },
    ]);
    let wrong = |written: &str, wanted: &str| {
        format!("! {written} was written where the table's schema has {wanted}")
    };
    let cases: &[(Json, Json, &[u8], &str)] = &[
        (json!("int"), json!("double"), &[3], "-2"),
        (json!("int"), json!(["double", "int"]), &[0x82, 0x80, 0x80, 0x10], "16777217"),
        (json!("long"), json!("int"), &[2], "1"),
        (
            json!("long"),
            json!("int"),
            &[0x80, 0x80, 0x80, 0x80, 0x10],
            "! 2147483648 is out of range for an int",
        ),
        (json!("float"), json!("long"), &[0; 4], &wrong("float", "long")),
        (json!("bytes"), json!("string"), b"\x02a", r#""a""#),
        (json!(["null", "int"]), json!("int"), &[0], &wrong("null", "int")),
        (
            logical("long", "timestamp-millis"),
            logical("long", "timestamp-micros"),
            &[2],
            r#""1970-01-01T00:00:00.001+00:00""#,
        ),
        (logical("int", "time-millis"), logical("long", "time-micros"), &[2], r#""00:00:00.001""#),
        (
            logical("int", "date"),
            logical("long", "timestamp-millis"),
            &[2],
            &wrong("int (date)", "long (instant(millis))"),
        ),
        (logical("bytes", "decimal"), json!("bytes"), &[2, 1], r#""\\x01""#),
        (
            logical("bytes", "big-decimal"),
            logical("bytes", "big-decimal"),
            &[6, 2, 0xff, 4],
            "-0.01",
        ),
        (logical("string", "date"), logical("string", "date"), b"\x02a", r#""a""#),
        (symbols(&["A", "B"], None), symbols(&["B"], None), &[2], r#""B""#),
        (symbols(&["A", "B"], None), symbols(&["B"], Some("B")), &[0], r#""B""#),
        (
            symbols(&["A", "B"], None),
            symbols(&["B"], None),
            &[0],
            "! the table's schema has no symbol A",
        ),
        (record("a.r", n()), record("b.r", n()), &[2], r#"{"n": 1}"#),
        (record("old", n()), renamed, &[2], r#"{"n": 1}"#),
        (record("a", n()), json!(["null", record("b", n())]), &[2], &wrong("record a", "record b")),
        (
            record("r", both),
            record("r", json!([{ "name": "b", "aliases": ["a"], "type": "int" }])),
            &[2, 4],
            r#"{"b": 1}"#,
        ),
        (
            record("r", n()),
            record("r", defaults),
            &[2],
            r#"{"m": {"k": 1}, "r": {"n": 3}, "u": "x"}"#,
        ),
        (
            record("r", json!([])),
            record("r", n()),
            &[],
            "! the field n has no value and no default",
        ),
    ];
    for (writer, reader, bytes, expected) in cases {
        assert_eq!(read(writer, reader, bytes), *expected, "{writer} as {reader}");
    }
}

#[test]
fn a_short_record_cannot_stand_for_endless_values() {
    let nulls = json!({ "type": "array", "items": "null" });
    assert_eq!(
        read(&nulls, &nulls, &[0xfe, 0xff, 0xff, 0xff, 0x7f, 0]),
        "! the record has too many values for its size"
    );
    let endless = record("r", json!([{ "name": "next", "type": "r", "default": {} }]));
    let empty = record("r", json!([]));
    let check = move || {
        for (writer, reader) in [(&endless, &endless), (&endless, &empty), (&empty, &endless)] {
            assert_eq!(read(writer, reader, &[]), "! values nest over 500 levels deep");
        }
    };
    std::thread::Builder::new()
        .stack_size(freshet_repr::stack::FULL_SIZE)
        .spawn(check)
        .unwrap()
        .join()
        .unwrap();
}

/// A schema, and a value of it.
fn random(random: &mut StdRng, depth: u32) -> (Json, Avro) {
    let (name, word) =
        (format!("n{}", random.random::<u64>()), "é".repeat(random.random_range(0..99)));
    match random.random_range(0..if depth == 0 { 5 } else { 9 }) {
        0 => (json!("boolean"), Avro::Boolean(random.random())),
        1 => (json!("int"), Avro::Int(random.random::<i32>() >> random.random_range(0..32))),
        2 => (json!("long"), Avro::Long(random.random::<i64>() >> random.random_range(0..64))),
        3 => (json!("double"), Avro::Double(f64::from(random.random::<i16>()) + 0.5)),
        4 => (json!("string"), Avro::String(word)),
        kind => {
            let ((schema, value), (other, second)) =
                (self::random(random, depth - 1), self::random(random, depth - 1));
            match kind {
                5 => (
                    json!({ "type": "array", "items": schema }),
                    Avro::Array(vec![value; random.random_range(0..3)]),
                ),
                6 => {
                    (json!({ "type": "map", "values": schema }), Avro::Map([(word, value)].into()))
                }
                7 if !schema.is_array() => {
                    (json!(["null", schema]), Avro::Union(1, Box::new(value)))
                }
                _ => (
                    record(
                        &name,
                        json!([{ "name": "a", "type": schema }, { "name": "b", "type": other }]),
                    ),
                    Avro::Record(vec![("a".into(), value), ("b".into(), second)]),
                ),
            }
        }
    }
}

#[test]
fn what_apache_avro_writes_is_read_or_skipped_whole() {
    let generator = &mut StdRng::seed_from_u64(1);
    for _ in 0..500 {
        let (schema, value) = random(generator, 4);
        let (theirs, mut bytes) = (apache_avro::Schema::parse(schema.clone()).unwrap(), Vec::new());
        GenericDatumWriter::builder(&theirs)
            .build()
            .unwrap()
            .write_value_ref(&mut bytes, &value)
            .unwrap();
        let ours: Json = serde_json::from_str(&read(&schema, &schema, &bytes)).unwrap();
        assert_eq!(ours, Json::try_from(value).unwrap());
        let outer = record("r", json!([{ "name": "skipped", "type": schema }]));
        assert_eq!(read(&outer, &record("r", json!([])), &bytes), "{}");
        bytes.truncate(generator.random_range(0..bytes.len()));
        assert_eq!(read(&schema, &schema, &bytes), "! the record ends too soon");
    }
}
