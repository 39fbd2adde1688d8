//! Files that change after they were loaded, and tables that share a history.

use std::io::Write;

use freshet_tests::{Sql, Staged};

use super::{TABLE, lines};

type Encode = fn(&str) -> Vec<u8>;

const BAG: &str = "CREATE TABLE t (k int, v text)";

#[test]
fn a_file_that_grows_gives_only_its_new_rows() {
    let mut it = Staged::start(BAG);
    let plain = |text: &str| text.as_bytes().to_vec();
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let gzip = |text: &str| {
        let mut out = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        out.write_all(text.as_bytes()).and_then(|()| out.finish()).unwrap()
    };
    let json = ["{\"k\": 1}\n", "{\"k\": 2}", "\n{\"k\": 3}\n"];
    let cases: [(Encode, _, _); 7] = [
        (plain, "HEADER = false", ["1,a\n", "2,\"b\nb\"\n", "3,c\n"]),
        (plain, "HEADER = true", ["Title\nv;k\na;1", "\nb;2", "\r\nc;3"]),
        (plain, "SKIP = 1", ["Title\r\n1,a\r", "\n2,b\r", "\n3,c\r\n"]),
        (plain, "TYPE = NDJSON", json),
        (gzip, "TYPE = NDJSON", json),
        (gzip, "HEADER = true", ["k,v\n1,a\n", "2,b\n", "3,c\n"]),
        (utf16, "HEADER = true", ["\u{feff}k\tv\n1\té\n", "2\té\n", "3\té\n"]),
    ];
    for (encode, format, parts) in cases {
        it.client.run("TRUNCATE t");
        let (mut content, from) = (Vec::new(), format!("@s FILE_FORMAT = ({format})"));
        for part in parts {
            content.extend(encode(part));
            it.put("a", &content);
            assert_eq!(it.load(&from), ["a loaded 1"], "{part:?}");
            assert_eq!(it.load(&from), ["a skipped 0"]);
        }
        assert_eq!(it.client.sorted_rows("SELECT k FROM t"), ["1", "2", "3"]);
        assert_eq!(it.client.row("SELECT rows_loaded FROM freshet_catalog.load_history"), "3");
    }
}

#[test]
fn a_long_file_goes_on_at_the_right_line() {
    let mut it = Staged::start(TABLE);
    it.put("a", lines(0..70_000));
    it.load("@s");
    it.put("a", lines(0..70_002) + "bad\n");
    assert_eq!(it.load("@s ON_CHANGE = SKIP"), ["a skipped 0"]);
    assert_eq!(it.client.error_state("COPY INTO t FROM @s ON_CHANGE = ERROR"), "55000");
    let report = it.client.row("COPY INTO t FROM @s ON_CHANGE = LOAD ON_ERROR = CONTINUE");
    assert!(report.starts_with("a|loaded|2|1|") && report.ends_with("|70003"), "{report}");
}

#[test]
fn a_file_that_could_repeat_its_rows_is_refused() {
    let mut it = Staged::start(BAG);
    for (before, after, message) in [
        ("1,a\n2,b", "1,a\n2,bb\n3,c\n", "line 2: the file has grown, and ended within this line"),
        ("1,a\n2,b\n", "1,a\n2,c\n", "has changed"),
        ("1,a\n2,b\n", "0,z\n1,a\n2,b\n", "has changed"),
        ("1,a\n2,b\n", "1,a\n", "has changed"),
    ] {
        it.client.run("TRUNCATE t");
        it.put("a", before);
        it.load("@s");
        it.put("a", after);
        let error = it.client.try_rows("COPY INTO t FROM @s").unwrap_err();
        assert!(error.state == "55000" && error.message.contains(message), "{error}");
        assert_eq!(it.load("@s ON_ERROR = CONTINUE"), ["a failed 0"]);
        assert_eq!(it.client.sorted_rows("TABLE t"), ["1|a", "2|b"]);
    }
}

#[test]
fn a_temporary_file_is_loaded_under_its_final_name_only() {
    let mut it = Staged::start(BAG);
    for name in [".a.csv.Xy12", "_temporary/0/b.csv", "c.csv.part", "in/_SUCCESS", "_day=1/d.csv"] {
        it.put(name, "1,a\n");
    }
    assert_eq!(it.load("@s PATTERN = '.*'"), ["_day=1/d.csv loaded 1"]);
    std::fs::rename(it.path(".a.csv.Xy12"), it.path("a.csv")).unwrap();
    assert_eq!(it.load("@s"), ["_day=1/d.csv skipped 0", "a.csv loaded 1"]);
    assert_eq!(it.load("@s/in FILES = ('_SUCCESS')"), ["in/_SUCCESS loaded 1"]);
    assert_eq!(it.load("@s/_temporary"), ["_temporary/0/b.csv loaded 1"]);
}

#[test]
fn a_table_shares_its_history_with_those_above_and_beneath_it() {
    let mut it = Staged::start(
        "CREATE TABLE t (k int) PARTITION BY RANGE (k);
         CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10) PARTITION BY LIST (k);
         CREATE TABLE leaf PARTITION OF low DEFAULT; CREATE TABLE high PARTITION OF t DEFAULT",
    );
    let load = |it: &mut Staged, table: &str, from: &str| {
        let report = it.client.row(&format!("COPY INTO {table} FROM {from}"));
        Vec::from_iter(report.split('|').skip(1).take(2)).join(" ")
    };
    for (name, tables) in [("a", ["t", "leaf", "low"]), ("b", ["leaf", "t", "low"])] {
        it.put(name, "1\n");
        let reports = tables.map(|table| load(&mut it, table, &format!("@s/{name}")));
        assert_eq!(reports, ["loaded 1", "skipped 0", "skipped 0"]);
        it.put(name, "1\n2\n");
        let reports = [1, 0, 2].map(|at| load(&mut it, tables[at], &format!("@s/{name}")));
        assert_eq!(reports, ["loaded 1", "skipped 0", "skipped 0"]);
    }
    // Siblings cannot have each other's rows.
    it.put("c", "3\n30\n");
    assert_eq!(load(&mut it, "low", "(SELECT $1 FROM @s/c WHERE $1 < 10)"), "loaded 1");
    assert_eq!(load(&mut it, "high", "(SELECT $1 FROM @s/c WHERE $1 >= 10)"), "loaded 1");
    assert_eq!(it.client.sorted_rows("TABLE t"), ["1", "1", "2", "2", "3", "30"]);

    it.put("d", "4\n".repeat(20_000));
    std::thread::scope(|scope| {
        for table in ["t", "low", "leaf"] {
            let mut client = it.server.connect();
            scope.spawn(move || client.run(&format!("BEGIN; COPY INTO {table} FROM @s/d; COMMIT")));
        }
    });
    assert_eq!(it.client.row("SELECT count(*) FROM t WHERE k = 4"), "20000");
}
