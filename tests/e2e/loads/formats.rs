//! NDJSON, Parquet, transformations and unloading.

use std::io::Read;
use std::sync::Arc;

use freshet_tests::{Sql, Staged};
use parquet::data_type::{ByteArrayType, DataType, Int32Type, Int64Type, Int96, Int96Type};
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};

use super::TABLE;

#[test]
fn a_select_transforms_fields_and_defaults_fill_the_rest() {
    let mut it = Staged::start(
        "CREATE TABLE t (id serial, n int, code text, total numeric, twice int GENERATED ALWAYS AS (n * 2) STORED)",
    );
    it.put("a.csv", "Report\nx;y;z\n007;1.5;b\n8;2;skip\n");
    it.client.run("COPY INTO t (n, code, total) FROM (SELECT $1, upper($3) || $1 AS code, $2::numeric * $1 FROM @s/a WHERE $3 <> 'skip') FILE_FORMAT = (HEADER = true)");
    it.put("b.json", "{\"N\": 1, \"code\": {\"a\": [1]}, \"other\": 0}\n\n{\"total\": 1.50}");
    it.client.run("COPY INTO t (n, code, total) FROM @s/b FILE_FORMAT = (TYPE = NDJSON)");
    it.client.run("COPY INTO t (code) FROM (SELECT $1 #>> '{code,a,0}' FROM @s/b WHERE $1 ? 'N') FILE_FORMAT = (TYPE = NDJSON) FORCE = true");
    assert_eq!(
        it.client.sorted_rows("TABLE t"),
        [
            "1|7|B007|10.5|14",
            "2|1|{\"a\": [1]}|NULL|2",
            "3|NULL|NULL|1.50|NULL",
            "4|NULL|1|NULL|NULL"
        ]
    );
    for (from, state) in [
        ("(SELECT $1, $2 FROM @s)", "42601"),
        ("(SELECT max($1) FROM @s)", "42803"),
        ("(SELECT $1 FROM @s LIMIT 1)", "0A000"),
        ("(SELECT $4 FROM @s/a)", "22P04"),
        ("(SELECT $2 FROM @s) FILE_FORMAT = (TYPE = NDJSON)", "42P02"),
        ("@s/a FILE_FORMAT = (TYPE = NDJSON)", "22P02"),
        ("@s/a FILE_FORMAT = (TYPE = PARQUET)", "22P04"),
        ("@nowhere", "42704"),
    ] {
        assert_eq!(
            it.client.error_state(&format!("COPY INTO t (n) FROM {from} FORCE = true")),
            state,
            "{from}"
        );
    }
}

#[test]
fn what_is_unloaded_loads_again() {
    let mut it = Staged::start(
        r#"CREATE TABLE original (k int2 NOT NULL, a bool, b int8, c float4, d float8, e numeric(9, 2), f numeric, g text, h bytea,
               i date, j time, l timestamp, m timestamptz, n interval, o uuid, p jsonb, q text[]);
           INSERT INTO original VALUES (1, true, -9223372036854775808, 0.1, 'NaN', -0.05, 1.500, E'a,"b"\n', '\x00ff', '0044-03-15 BC',
               '01:02:03.000004', '1969-12-31 23:59:59.999999', '2024-02-29 12:00+05', '1 mon -2 days', gen_random_uuid(), '{"a": [1.0]}', '{"", NULL, "x,y"}');
           INSERT INTO original (k, g) VALUES (2, ''), (3, NULL); CREATE TABLE t (LIKE original)"#,
    );
    it.client.run("SET TimeZone = 'Asia/Tokyo'");
    for (at, (format, compression)) in [
        ("TYPE = CSV, HEADER = true", ""),
        ("DELIMITER = ';', NULL = 'none', ESCAPE = '\\'", ", COMPRESSION = GZIP"),
        ("TYPE = NDJSON", ", COMPRESSION = ZSTD"),
        ("TYPE = PARQUET", ""),
        ("TYPE = PARQUET", ", COMPRESSION = ZSTD"),
    ]
    .into_iter()
    .enumerate()
    {
        let report = it.client.row(&format!(
            "COPY INTO @s/{at}/ FROM original FILE_FORMAT = ({format}{compression})"
        ));
        let [file, "3", size] = Vec::from_iter(report.split('|'))[..] else { panic!("{report}") };
        assert_eq!(it.path(file).metadata().unwrap().len().to_string(), size);
        it.client.run(&format!("TRUNCATE t; COPY INTO t FROM @s/{at}/ FILE_FORMAT = ({format})"));
        assert_eq!(
            it.client.sorted_rows("TABLE t"),
            it.client.sorted_rows("TABLE original"),
            "{format}"
        );
    }

    let unload =
        "COPY INTO @s/named.csv.gz FROM (SELECT k, g FROM original WHERE k > 1 ORDER BY k DESC)";
    it.client.run(unload);
    assert_eq!(it.client.error_state(unload), "58P02");
    assert_eq!(
        it.client.error_state(
            "COPY INTO @s/named.csv.gz FROM (SELECT 1 / (3 - k) FROM original) OVERWRITE = true"
        ),
        "22012"
    );
    let mut text = String::new();
    flate2::read::GzDecoder::new(std::fs::File::open(it.path("named.csv.gz")).unwrap())
        .read_to_string(&mut text)
        .unwrap();
    assert_eq!(text, "3,\n2,\"\"\n");
}

pub fn put<T: DataType>(
    group: &mut SerializedRowGroupWriter<'_, &mut Vec<u8>>,
    values: &[T::T],
    levels: Option<(&[i16], &[i16])>,
) {
    let (mut column, (definitions, repetitions)) =
        (group.next_column().unwrap().unwrap(), levels.unzip());
    column.typed::<T>().write_batch(values, definitions, repetitions).unwrap();
    column.close().unwrap();
}

#[test]
fn parquet_keeps_old_timestamps_decimals_and_lists_exact() {
    let mut it = Staged::start(
        "CREATE TABLE t (old timestamptz, fine timestamp, price numeric, words text[])",
    );
    let schema = "message m { required int96 Old; required int64 fine (TIMESTAMP(NANOS, false)); required int32 price (DECIMAL(5, 2));
        optional group words (LIST) { repeated group list { optional binary element (STRING); } } }";
    let (schema, mut bytes) =
        (Arc::new(parquet::schema::parser::parse_message_type(schema).unwrap()), Vec::new());
    let mut writer = SerializedFileWriter::new(&mut bytes, schema, Default::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    // Nanoseconds of the day, and the Julian day of 2000-01-01.
    put::<Int96Type>(&mut group, &[Int96::from(vec![123_456_000, 0, 2_451_545])], None);
    put::<Int64Type>(&mut group, &[86_400_000_001_000], None);
    put::<Int32Type>(&mut group, &[-150], None);
    put::<ByteArrayType>(&mut group, &["a,b".into()], Some((&[3, 2], &[0, 1])));
    group.close().unwrap();
    writer.close().unwrap();
    it.put("a.parquet", &bytes);
    it.load("@s FILE_FORMAT = (TYPE = PARQUET)");
    assert_eq!(
        it.client.row("TABLE t"),
        "2000-01-01 00:00:00.123456+00|1970-01-02 00:00:00.000001|-1.50|{\"a,b\",NULL}"
    );

    it.client.run(&format!("DROP TABLE t; {TABLE}"));
    it.load("(SELECT $3::numeric * 2, $4::jsonb ->> 0 FROM @s) FILE_FORMAT = (TYPE = PARQUET)");
    assert_eq!(it.client.row("TABLE t"), "-3|a,b");
    it.client.run("COPY INTO @s/big.parquet FROM (SELECT 1 AS k, repeat('x', 20000000) AS v) FILE_FORMAT = (TYPE = PARQUET, COMPRESSION = ZSTD)");
    assert_eq!(
        it.client.error_state("COPY INTO t FROM @s/big FILE_FORMAT = (TYPE = PARQUET)"),
        "54000"
    );
}
