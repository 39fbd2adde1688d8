//! Parquet files that Arrow writes and reads, and those of writers with old habits.

use std::process::Command;
use std::sync::Arc;

use freshet_tests::{Sql, Staged, settings};
use parquet::data_type::Int32Type;
use parquet::file::metadata::ParquetMetaDataWriter;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;

const FORMAT: &str = "FILE_FORMAT = (TYPE = PARQUET)";

/// Runs Python in the stage's folder, and returns what it printed.
fn arrow(it: &Staged, script: &str) -> String {
    std::fs::create_dir_all(it.path("")).unwrap();
    let imports = "from datetime import *; import pyarrow as pa, pyarrow.parquet as pq";
    let lines = [imports].into_iter().chain(script.lines().map(str::trim));
    let output = Command::new(settings::repository().join("tests/clients/.venv/bin/python"))
        .args(["-B", "-c", &Vec::from_iter(lines).join("\n")])
        .current_dir(it.path(""))
        .output()
        .expect("Python starts (`make setup` installs it)");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Loads one file into a new table with these columns.
fn read(it: &mut Staged, file: &str, columns: &str) -> Result<Vec<String>, String> {
    let sql = format!(
        "DROP TABLE IF EXISTS t; CREATE TABLE t ({columns}); COPY INTO t FROM @s/{file} {FORMAT}; TABLE t"
    );
    it.client.try_rows(&sql).map(|mut rows| (rows.sort(), rows).1).map_err(|error| error.state)
}

#[test]
fn values_keep_their_meaning_at_any_depth() {
    let mut it = Staged::start("SET TimeZone = 'America/New_York'");
    arrow(
        &it,
        "noon, span = datetime(2024, 1, 1, 12, 0, 0, 5), timedelta(seconds=90)
         put = lambda name, options={}, **columns: pq.write_table(pa.table(columns), name, **options)
         put('spans', n=pa.array([{'x': 1, 'y': [span]}], pa.struct({'x': pa.int8(), 'y': pa.list_(pa.duration('ms'))})), **{u: pa.array([span], pa.duration(u)) for u in ['s', 'ms', 'us', 'ns']})
         put('bare', {'store_schema': False}, ms=pa.array([span], pa.duration('ms')))
         times = lambda unit, tz=None: dict(a=pa.array([noon], pa.timestamp(unit, tz)), b=pa.array([[noon, None]], pa.list_(pa.timestamp(unit, tz))), c=pa.array([{'at': noon}], pa.struct({'at': pa.timestamp(unit, tz)})))
         put('micros', **times('us'))
         put('nanos', **times('ns'))
         put('utc', **times('ns', 'UTC'))
         put('int96', {'use_deprecated_int96_timestamps': True}, **times('us', 'UTC'))
         put('shapes', {'compression': 'brotli'}, k=[1, 2, 3], a=[[[1, 2], [3, None]], [], None], m=pa.array([[('x', [1]), ('y', None)], [], None], pa.map_(pa.string(), pa.list_(pa.int32()))), u=pa.array([2**64 - 1, 0, None], pa.uint64()))
         put('floats', a=[1.0, 2.0**60, None], b=[[1.0], [], None])
         put('half', a=[1.5])
         put('long', {'data_page_size': 100, 'row_group_size': 700}, k=range(2000), a=[list(range(k % 7)) for k in range(2000)])",
    );
    assert_eq!(
        read(&mut it, "spans", "n jsonb, s interval, ms interval, us interval, ns interval")
            .unwrap(),
        [r#"{"x": 1, "y": ["00:01:30"]}|00:01:30|00:01:30|00:01:30|00:01:30"#]
    );
    assert_eq!(read(&mut it, "bare", "ms interval"), Err("22007".to_owned()));
    it.client.run("DROP TABLE t; CREATE TABLE t (v interval)");
    it.load(&format!("(SELECT $1::bigint * interval '1 millisecond' FROM @s/bare) {FORMAT}"));
    assert_eq!(it.client.row("TABLE t"), "00:01:30");
    for (file, hour, zone) in
        [("micros", "12", ""), ("nanos", "12", ""), ("utc", "07", "+00"), ("int96", "07", "+00")]
    {
        let shown = format!("2024-01-01 {hour}:00:00.000005-05");
        assert_eq!(
            read(&mut it, file, "a timestamptz, b timestamptz[], c jsonb").unwrap(),
            [format!(r#"{shown}|{{"{shown}",NULL}}|{{"at": "2024-01-01 12:00:00.000005{zone}"}}"#)]
        );
    }
    assert_eq!(
        read(&mut it, "shapes", "k int, a int[], m jsonb, u numeric").unwrap(),
        [
            r#"1|{{1,2},{3,NULL}}|{"x": [1], "y": null}|18446744073709551615"#,
            "2|{}|{}|0",
            "3|NULL|NULL|NULL"
        ]
    );
    assert_eq!(
        read(&mut it, "floats", "a bigint, b int[]").unwrap(),
        ["1152921504606846976|{}", "1|{1}", "NULL|NULL"]
    );
    assert_eq!(read(&mut it, "half", "a bigint"), Err("22P02".to_owned()));
    assert_eq!(read(&mut it, "long", "k int, a int[]").unwrap().len(), 2000);
    assert_eq!(
        it.client.row("SELECT bool_and(a = ARRAY(SELECT generate_series(0, k % 7 - 1))) FROM t"),
        "t"
    );
}

#[test]
fn a_schema_that_is_nested_without_end_is_refused() {
    let mut it = Staged::start("");
    let nested = "t = 1\nfor _ in range(60): t = {'a': t}\npq.write_table(pa.table({'k': [t]}), 'a', store_schema=False)";
    arrow(&it, nested);
    let expected = format!("{}1{}", "{\"a\": ".repeat(60), "}".repeat(60));
    assert_eq!(read(&mut it, "a", "k jsonb").unwrap(), [expected]);

    // In Thrift: the version, and a list of 2^20 required groups `a` with one child each.
    let mut footer = b"\x15\x02\x19\xfc\x80\x80\x40".to_vec();
    footer.extend(b"\x35\x00\x18\x01a\x15\x02\x00".repeat(1 << 20));
    footer.push(0);
    it.put("b", [b"PAR1", &footer[..], &(footer.len() as u32).to_le_bytes(), b"PAR1"].concat());
    assert_eq!(read(&mut it, "b", "k jsonb"), Err("54000".to_owned()));
}

#[test]
fn a_flipped_bit_under_a_checksum_fails_the_file() {
    let mut it = Staged::start("");
    arrow(
        &it,
        "pq.write_table(pa.table({'k': [1000]}), 'a', compression='none', use_dictionary=False, write_statistics=False, write_page_checksum=True)",
    );
    assert_eq!(read(&mut it, "a", "k int").unwrap(), ["1000"]);
    let mut bytes = std::fs::read(it.path("a")).unwrap();
    let at = bytes.windows(8).position(|it| it == 1000u64.to_le_bytes()).unwrap();
    bytes[at] ^= 1;
    it.put("a", bytes);
    assert_eq!(read(&mut it, "a", "k int"), Err("22P04".to_owned()));
}

#[test]
fn old_lists_load_and_so_do_the_quirks_of_dremio() {
    let schema = "message m { required group a (LIST) { repeated int32 array; } }";
    let schema = Arc::new(parquet::schema::parser::parse_message_type(schema).unwrap());
    let properties = WriterProperties::builder().set_dictionary_enabled(false).build();
    let mut bytes = Vec::new();
    let mut writer = SerializedFileWriter::new(&mut bytes, schema, Arc::new(properties)).unwrap();
    let mut group = writer.next_row_group().unwrap();
    super::formats::put::<Int32Type>(&mut group, &[1, 2], Some((&[1, 1, 0], &[0, 1, 0])));
    group.close().unwrap();
    let mut metadata = writer.close().unwrap().into_builder();

    let mut group = metadata.take_row_groups().remove(0);
    let chunk = &mut group.columns_mut()[0];
    let builder = chunk.clone().into_builder().set_dictionary_page_offset(Some(0));
    *chunk = builder.set_bloom_filter_length(Some(0x0123_4567)).build().unwrap();
    let metadata = metadata.add_row_group(group).set_page_index(None).build();
    // Readers take the last footer.
    ParquetMetaDataWriter::new(&mut bytes, &metadata).finish().unwrap();
    // The filter's length becomes a list of one struct, with one number.
    let at = bytes.windows(4).position(|it| it == [0xce, 0x95, 0x9a, 0x12]).unwrap();
    bytes[at - 1] = bytes[at - 1] & 0xf0 | 9;
    bytes[at..at + 4].copy_from_slice(&[0x1c, 0x15, 0x02, 0]);
    let mut it = Staged::start("");
    it.put("a", bytes);
    assert_eq!(read(&mut it, "a", "a int[]").unwrap(), ["{1,2}", "{}"]);
}

#[test]
fn arrow_reads_what_is_unloaded_with_its_types() {
    let mut it = Staged::start(
        "CREATE TABLE sales (k int, price numeric(9, 2), tags text[], grid numeric[]);
         INSERT INTO sales VALUES (1, 1.25, '{a,NULL}', '{{1.5,-1.28},{0,NULL}}'), (2, -200, '{}', NULL)",
    );
    it.client.run(&format!(
        "COPY INTO @s/a.parquet FROM (
             SELECT sum(price) OVER (ORDER BY k) AS total, tags, grid, 1e40 * k AS wide,
                 CASE k WHEN 1 THEN ROW(k, tags) END AS pair, to_jsonb(k) AS doc, md5('')::uuid AS id
             FROM sales ORDER BY k) {FORMAT}"
    ));
    let printed = arrow(
        &it,
        "t = pq.read_table('a.parquet')
         for f in t.schema: print(f.name, str(f.type).replace('element: ', ''), str(t[f.name].to_pylist()).replace('Decimal', ''))",
    );
    let (zeros, id) = ("0".repeat(40), "UUID('d41d8cd9-8f00-b204-e980-0998ecf8427e')");
    assert_eq!(
        Vec::from_iter(printed.lines()),
        [
            "total decimal128(38, 2) [('1.25'), ('-198.75')]",
            "tags list<string> [['a', None], []]",
            "grid list<list<decimal128(38, 2)>> [[[('1.50'), ('-1.28')], [('0.00'), None]], None]",
            &format!("wide decimal256(76, 0) [('1{zeros}'), ('2{zeros}')]"),
            "pair struct<f1: int32, f2: list<string>> [{'f1': 1, 'f2': ['a', None]}, None]",
            "doc extension<arrow.json> ['1', '2']",
            &format!("id extension<arrow.uuid> [{id}, {id}]"),
        ]
    );
    for values in
        ["('NaN'::numeric)", "(1e70), (1e-10)", "('{1}'::int[]), ('{{1}}')", "('[0:0]={1}'::int[])"]
    {
        let sql = format!("COPY INTO @s/b.parquet FROM (VALUES {values}) {FORMAT}");
        assert_eq!(it.client.error_state(&sql), "22000", "{values}");
    }
}

#[test]
fn a_table_is_created_from_files() {
    let mut it = Staged::start("SET TimeZone = 'UTC'");
    arrow(
        &it,
        "from decimal import Decimal
         columns = {'Id': (1, pa.int64()), 'small': (-2, pa.int8()), 'wide': (2**32 - 1, pa.uint32()), 'huge': (2**64 - 1, pa.uint64())}
         columns |= {'ratio': (0.1, pa.float32()), 'price': (Decimal('1.50'), pa.decimal128(9, 2)), 'ok': (True, pa.bool_())}
         columns |= {'name': ('é', pa.string()), 'raw': (b'\\xff', pa.binary()), 'day': (date(2024, 2, 29), pa.date32())}
         columns |= {'local': (datetime(2024, 1, 1, 12), pa.timestamp('ms')), 'at': (datetime(2024, 1, 1, 12), pa.timestamp('us', 'UTC'))}
         columns |= {'span': (timedelta(seconds=90), pa.duration('s')), 'tags': (['a', None], pa.list_(pa.string()))}
         columns |= {'ragged': ([[1], [2, 3]], pa.list_(pa.list_(pa.int32()))), 'pair': ({'x': 1}, pa.struct({'x': pa.int32()})), 'none': (None, pa.null())}
         table = pa.table({name: pa.array([value], ty) for name, (value, ty) in columns.items()})
         pq.write_table(table, 'a.parquet')
         pq.write_table(table.select(table.column_names[::-1]), 'b.parquet')
         pq.write_table(pa.table({'x': pa.array([Decimal('1.5')])}), 'x1')
         pq.write_table(pa.table({'x': pa.array([Decimal('1.25')])}), 'x2')",
    );
    it.client.run("CREATE TABLE one AS SELECT * FROM @s/a.parquet");
    assert_eq!(
        it.client.row(
            "SELECT string_agg(attname || ' ' || format_type(atttypid, atttypmod), ', ' ORDER BY attnum)
             FROM pg_attribute WHERE attrelid = 'one'::regclass AND attnum > 0"
        ),
        "Id bigint, small smallint, wide bigint, huge numeric(20,0), ratio real, price numeric(9,2), ok boolean, \
         name text, raw bytea, day date, local timestamp without time zone, at timestamp with time zone, \
         span interval, tags text[], ragged jsonb, pair jsonb, none text"
    );
    let row = "1|-2|4294967295|18446744073709551615|0.1|1.50|t|é|\\xff|2024-02-29|2024-01-01 12:00:00|\
               2024-01-01 12:00:00+00|00:01:30|{a,NULL}|[[1], [2, 3]]|{\"x\": 1}|NULL";
    assert_eq!(it.client.rows("TABLE one"), [row]);

    let both = "@s (FILE_FORMAT => 'parquet', PATTERN => '.*[.]parquet')";
    it.client.run(&format!("CREATE TABLE two AS SELECT metadata$filename AS file, * FROM {both}"));
    assert_eq!(
        it.client.sorted_rows("TABLE two"),
        [format!("a.parquet|{row}"), format!("b.parquet|{row}")]
    );
    it.client.run(&format!("CREATE TABLE t AS SELECT * FROM {both} WITH NO DATA"));
    assert_eq!(it.load("@s/b.parquet"), ["b.parquet loaded 1"]);
    assert_eq!(it.client.rows("TABLE t"), [row]);

    let scales = "SELECT * FROM @s/x (FILE_FORMAT => 'parquet')";
    assert_eq!(it.client.error_state(scales), "42804");
    assert_eq!(it.client.rows(&format!("{scales} AS f (x numeric)")), ["1.5", "1.25"]);
}

#[test]
fn citext_goes_through_files_as_text() {
    let mut it = Staged::start(
        "CREATE TABLE t (name citext, names citext[]); INSERT INTO t VALUES ('Ann', '{B,c}')",
    );
    for kind in ["CSV", "NDJSON", "PARQUET"] {
        let format = format!("FILE_FORMAT = (TYPE = {kind})");
        it.client.run(&format!(
            "COPY INTO @s/{kind}/ FROM t {format}; TRUNCATE t; COPY INTO t FROM @s/{kind}/ {format}"
        ));
        assert_eq!(it.client.row("SELECT * FROM t WHERE name = 'ANN'"), "Ann|{B,c}");
    }
}
