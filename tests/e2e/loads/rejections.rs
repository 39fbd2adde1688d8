//! `freshet_catalog.rejected_rows`.

use freshet_tests::{Sql, Staged};

use super::TABLE;

fn rejected(it: &mut Staged) -> Vec<String> {
    it.client.rows(
        "SELECT split_part(location, '/', -1), line, sqlstate, is_file_loaded, content
         FROM freshet_catalog.rejected_rows WHERE table_name = 't' ORDER BY 1, 2",
    )
}

#[test]
fn each_rejected_row_has_its_line_reason_and_text() {
    let mut it = Staged::start("CREATE TABLE t (k int PRIMARY KEY, v text NOT NULL)");
    it.put(
        "a",
        b"k,v\r\n1,a\r\nx,\"two\nlines\"\r\n\r\n1,again\r\n2,\r\n3,b,c\r\n4,\xff\0\r\n5,good\r\n",
    );
    it.put("b.gz", b"\x1f\x8b broken");
    it.put("j", "{\"k\": 6, \"v\": \"f\"}\n\n{\"k\": 7}\n{\n");
    it.load("@s FILES = ('a', 'b.gz') FILE_FORMAT = (HEADER = true) ON_ERROR = CONTINUE");
    it.load("@s/j FILE_FORMAT = (TYPE = NDJSON) ON_ERROR = SKIP_FILE");
    it.client.run(
        "COPY INTO @s/p.parquet FROM (VALUES (8, 'h'), (9, NULL)) FILE_FORMAT = (TYPE = PARQUET)",
    );
    it.load("(SELECT $1, $2 FROM @s/p.parquet) ON_ERROR = CONTINUE");
    it.restart();
    assert_eq!(
        rejected(&mut it),
        [
            "a|3|22P02|t|x,\"two\nlines\"",
            "a|6|23505|t|1,again",
            "a|7|23502|t|2,",
            "a|8|22P04|t|3,b,c",
            "a|9|22021|t|4,\u{fffd}\u{fffd}",
            "b.gz|NULL|22P04|f|NULL",
            "j|3|23502|f|{\"k\": 7}",
            "j|4|22P02|f|{",
            "p.parquet|2|23502|t|{\"column1\":9,\"column2\":null}",
        ]
    );
    assert_eq!(
        it.client.row("SELECT reason FROM freshet_catalog.rejected_rows WHERE content LIKE 'x%'"),
        "column \"k\": invalid input syntax for type integer: \"x\""
    );
    assert_eq!(it.client.sorted_rows("SELECT k FROM t"), ["1", "5", "8"]);
}

#[test]
fn they_last_until_their_lines_are_read_again() {
    let mut it = Staged::start(TABLE);
    it.put("a", "1,a\nx,b\n");
    it.client.run("BEGIN; COPY INTO t FROM @s ON_ERROR = CONTINUE; ROLLBACK");
    assert_eq!(rejected(&mut it), [""; 0]);
    for (content, options, expected) in [
        ("1,a\nx,b\n", "ON_ERROR = CONTINUE", &["a|2|22P02|t|x,b"][..]),
        ("1,a\nx,b\n", "", &["a|2|22P02|t|x,b"]),
        ("1,a\nx,b\ny,c\n", "ON_ERROR = SKIP_FILE", &["a|2|22P02|t|x,b", "a|3|22P02|f|y,c"]),
        ("1,a\nx,b\n3,c\nz,d\n", "ON_ERROR = CONTINUE", &["a|2|22P02|t|x,b", "a|4|22P02|t|z,d"]),
        ("1,a\n2,b\n3,c\n4,d\n", "ON_CHANGE = LOAD ON CONFLICT DO NOTHING", &[]),
    ] {
        it.put("a", content);
        it.load(&format!("@s {options}"));
        assert_eq!(rejected(&mut it), expected, "{content:?}");
    }
    it.load("@s FORCE = true ON_ERROR = CONTINUE");
    assert_eq!(rejected(&mut it).len(), 4);
    it.client.run("TRUNCATE t");
    assert_eq!(rejected(&mut it), [""; 0]);
}

#[test]
fn there_can_be_more_than_a_transaction_keeps_in_memory() {
    let mut it = Staged::start(TABLE);
    let line = |k| format!("{}{k},{}\n", if k % 10 == 0 { "" } else { "x" }, "v".repeat(2000));
    it.put("a", String::from_iter((1..=10_000).map(line)));
    let wrong = "SELECT count(*), count(*) FILTER (WHERE content NOT LIKE 'x' || line || ',v%') FROM freshet_catalog.rejected_rows";
    for options in ["ON_ERROR = SKIP_FILE", "ON_ERROR = CONTINUE"] {
        it.load(&format!("@s {options}"));
        assert_eq!(it.client.row(wrong), "9000|0");
    }
}
