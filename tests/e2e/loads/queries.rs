//! A stage in `FROM`, and the names and lines of files.

use freshet_tests::{Sql, Staged, eventually};

use super::{TABLE, lines};

const HEADED: &str = "(FILE_FORMAT => (HEADER = true))";

#[test]
fn a_query_shows_files_and_leaves_no_history() {
    let mut it = Staged::start(TABLE);
    it.put("a.csv", "Report\n\nk;v\n1;\"two\nlines\"\n2;2,5\n");
    it.put("in/b.csv", "V,K\nthree,3\n");
    it.put("c.csv.tmp", "half");
    assert_eq!(
        it.client.rows(&format!(
            "SELECT metadata$filename, s.metadata$file_row_number, * FROM @s {HEADED}"
        )),
        ["a.csv|4|1|two\nlines", "a.csv|6|2|2,5", "in/b.csv|2|3|three"]
    );
    let per_file =
        format!("SELECT metadata$filename, sum($1::int) FROM @s {HEADED} GROUP BY 1 ORDER BY 1");
    assert_eq!(it.client.rows(&per_file), ["a.csv|3", "in/b.csv|3"]);
    assert_eq!(it.client.rows("SELECT * FROM @s/in/"), ["V|K", "three|3"]);
    assert_eq!(
        it.client.rows("SELECT b FROM @s (PATTERN => '.*b.csv') AS f (a, b) WHERE a = 'three'"),
        ["3"]
    );
    assert_eq!(
        it.load("@s FILE_FORMAT = (HEADER = true)"),
        ["a.csv loaded 2", "in/b.csv loaded 1"]
    );
    let joined = format!("SELECT t.v FROM t JOIN @s/in/b.csv {HEADED} f ON f.\"K\"::int = t.k");
    assert_eq!(it.client.rows(&joined), ["three"]);

    // A prepared statement reads the files anew, and has parameters outside the stage's own query.
    let sql = "SELECT count(*) FROM (SELECT $2 AS k FROM @s/in/) f WHERE k <> $1";
    let prepared = it.client.prepare(sql).unwrap();
    it.put("in/c.csv", "four,4\n");
    assert_eq!(it.client.query_one(&prepared, &[&"K"]).unwrap().get::<_, i64>(0), 2);
    // Here `@` is the absolute value.
    assert_eq!(
        it.client
            .row("SELECT substring('abc' FROM @k/1), 3 IS DISTINCT FROM @k/1 FROM t WHERE k = 3"),
        "c|f"
    );
}

#[test]
fn columns_are_found_or_declared() {
    let mut it = Staged::start("");
    it.put("ragged", "a\tb\nc\nd\te\tf\ng\th\n");
    it.put("frame", ",x,x\n0,1,2\n");
    it.put("german", "Day;Note;Amount\n01.02.2024;a;1.234,5\n");
    it.put("json", "{\"a\": 1, \"b\": [2]}\n\n{\"a\": 3}\n");
    it.put("unclear", "1;2,5\n3;4,5\n");
    let mut rows = |sql: &str| it.client.try_rows(sql).map_err(|error| error.state);
    let german = "@s/german (FILE_FORMAT => (HEADER = true, DECIMAL = ',', DATE_ORDER = DMY))";
    for (sql, expected) in [
        (
            "SELECT column1, $2, $3 FROM @s/ragged",
            &["a|b|NULL", "c|NULL|NULL", "d|e|f", "g|h|NULL"][..],
        ),
        (&format!("SELECT column1, x, column3 FROM @s/frame {HEADED}"), &["0|1|2"]),
        (
            &format!("SELECT amount * 2, day FROM {german} AS f (amount numeric, day date)"),
            &["2469.0|2024-02-01"],
        ),
        (
            "SELECT $1 -> 'a', metadata$file_row_number FROM @s/json (FILE_FORMAT => 'ndjson')",
            &["1|1", "3|3"],
        ),
        (
            "SELECT * FROM @s/json (FILE_FORMAT => 'ndjson') f (b int[], a int)",
            &["{2}|1", "NULL|3"],
        ),
        ("SELECT count(*) FROM @s/nothing f (a int)", &["0"]),
    ] {
        assert_eq!(rows(sql).unwrap(), expected, "{sql}");
    }
    for (sql, state) in [
        ("SELECT * FROM @s/nothing", "58P01"),
        ("SELECT * FROM @nothing", "42704"),
        ("SELECT * FROM @s/../x", "42501"),
        ("SELECT * FROM @s/unclear", "22P04"),
        ("SELECT * FROM @s/ragged (FILE_FORMAT => 'parquet')", "22P04"),
        ("SELECT $4 FROM @s/ragged", "42703"),
        ("SELECT $1 FROM @s/ragged a JOIN @s/ragged b ON true", "42702"),
        ("SELECT * FROM @s/ragged (PURGE => true)", "42601"),
        ("SELECT * FROM @s/ragged f (a int, b)", "42601"),
        (&format!("SELECT * FROM {german}"), "0A000"),
        ("SELECT * FROM @s/frame f (a int, b int, c int)", "22P02"),
        ("CREATE VIEW v AS SELECT * FROM @s/ragged", "0A000"),
        ("CREATE MATERIALIZED VIEW v AS SELECT * FROM @s/ragged", "0A000"),
        ("SUBSCRIBE (SELECT * FROM @s/ragged)", "0A000"),
        ("SELECT * FROM stage_rows('{}')", "42883"),
    ] {
        assert_eq!(rows(sql), Err(state.to_owned()), "{sql}");
    }
}

#[test]
fn a_limit_ends_the_reading() {
    let mut it = Staged::start("");
    it.put("a.csv", lines(0..600_000));
    it.put("b.csv", "1,\"never closed\n");
    assert_eq!(it.client.rows("SELECT * FROM @s LIMIT 2"), ["0|value 0", "1|value 1"]);
    let threads =
        || std::fs::read_dir(format!("/proc/{}/task", it.server.process_id())).unwrap().flatten();
    let is_lane = |it: std::fs::DirEntry| {
        std::fs::read(it.path().join("comm")).is_ok_and(|it| it == b"lane\n")
    };
    eventually(|| (!threads().any(is_lane)).then_some(()));
    let error = it.client.try_rows("SELECT * FROM @s/b.csv").unwrap_err();
    assert!(error.message.starts_with("file \"b.csv\", line 1: the quote"), "{}", error.message);
}

#[test]
fn a_load_takes_names_and_lines() {
    let mut it = Staged::start("CREATE TABLE t (file text, k int, line int, v citext)");
    it.put("a.csv", "V,k\nOne,1\n\nTwo,2\n");
    it.put("b.json", "\n{\"k\": 2, \"v\": \"Two\"}\n");
    let (csv, json) = ("FILE_FORMAT = (HEADER = true)", "FILE_FORMAT = (TYPE = NDJSON)");
    let (name, line) = ("METADATA$FILENAME", "METADATA$FILE_ROW_NUMBER");
    let included = format!("INCLUDE_METADATA = (line = {line}, file = {name})");
    for (from, expected) in [
        (format!("@s/a {csv} {included}"), &["a.csv|1|2|One", "a.csv|2|4|Two"][..]),
        (
            format!("(SELECT {name}, $2, {line}, $1 FROM @s/a WHERE {line} > 2) {csv}"),
            &["a.csv|2|4|Two"],
        ),
        (
            format!(
                "(SELECT upper({name}), k + k::int, {line}, v FROM @s/a {HEADED} WHERE v = 'One')"
            ),
            &["A.CSV|2|2|One"],
        ),
        (format!("@s/b {included} {json}"), &["b.json|2|2|Two"]),
        (
            format!("(SELECT {name}, ($1 -> 'k')::int, {line}, $1 ->> 'v' FROM @s/b) {json}"),
            &["b.json|2|2|Two"],
        ),
        (format!("(SELECT {name}, k, {line}, v FROM @s/b) {json}"), &["b.json|2|2|Two"]),
    ] {
        it.client.run("TRUNCATE t");
        it.load(&from);
        assert_eq!(it.client.sorted_rows("TABLE t"), expected, "{from}");
    }
    for (from, state) in [
        ("(SELECT 'f', k, 1, v FROM @s/a)".to_owned(), "42703"),
        (format!("(SELECT 'f', k, 1, $1 FROM @s/a) {csv}"), "0A000"),
        (format!("(SELECT 'f', k, 1, $1 FROM @s/b) {json}"), "0A000"),
        (format!("(SELECT 'f', 1, 1, $1 FROM @s/a) {included}"), "0A000"),
        (format!("@s/a INCLUDE_METADATA = (nothing = {name})"), "42703"),
        (format!("@s/a INCLUDE_METADATA = (line = {name})"), "42804"),
    ] {
        assert_eq!(it.client.error_state(&format!("COPY INTO t FROM {from}")), state, "{from}");
    }

    // The lines that a file has gained keep their numbers.
    it.client.run("TRUNCATE t");
    it.load(&format!("@s/a {csv} {included}"));
    it.put("a.csv", "V,k\nOne,1\n\nTwo,2\nThree,3\n");
    it.load(&format!("@s/a {csv} {included}"));
    assert_eq!(it.client.row("SELECT line FROM t WHERE v = 'THREE'"), "5");
}

#[test]
fn privileges_on_the_stage_and_the_table_hold() {
    let mut it =
        Staged::start(&format!("{TABLE}; CREATE ROLE ann; GRANT CREATE ON SCHEMA public TO ann"));
    it.put("a.csv", "1,a\nx,hidden\n");
    let mut attempt = |grant: &str, sql: &str| {
        it.client.run(&format!("RESET ROLE; {grant}; SET ROLE ann"));
        it.client.try_rows(sql).map_err(|error| error.state)
    };
    let (denied, one) = (Err("42501".to_owned()), |row: &str| Ok(vec![row.to_owned()]));
    let (count, copy) = ("SELECT count(*) FROM @s", "CREATE TABLE c AS SELECT * FROM @s");
    let upsert = "COPY INTO t FROM @s ON_ERROR = CONTINUE ON CONFLICT (k) DO UPDATE SET v = t.v || excluded.v";
    let rejected = "SELECT content FROM freshet_catalog.rejected_rows";
    assert_eq!(attempt("GRANT INSERT ON STAGE s TO ann", count), denied);
    assert_eq!(attempt("", "SELECT * FROM @s f (a text, b text)"), denied);
    assert_eq!(attempt("", copy), denied);
    assert_eq!(
        attempt("GRANT SELECT ON STAGE s TO ann", &format!("PREPARE p AS {count}; EXECUTE p")),
        one("2")
    );
    assert!(attempt("", copy).is_ok());
    assert_eq!(
        attempt(
            "GRANT INSERT (k) ON t TO ann",
            "COPY INTO t (k) FROM @s INCLUDE_METADATA = (v = metadata$filename)"
        ),
        denied
    );
    assert_eq!(attempt("GRANT INSERT, SELECT ON t TO ann", upsert), denied);
    assert_eq!(attempt("REVOKE SELECT ON t FROM ann; GRANT UPDATE ON t TO ann", upsert), denied);
    assert!(attempt("GRANT SELECT ON t TO ann", upsert).is_ok());
    assert_eq!(attempt("", rejected), one("x,hidden"));
    assert_eq!(attempt("REVOKE ALL ON t FROM ann", rejected), Ok(Vec::new()));
    assert_eq!(
        attempt("GRANT ALL ON t TO ann; REVOKE SELECT ON STAGE s FROM ann", rejected),
        Ok(Vec::new())
    );
    assert_eq!(attempt("", "EXECUTE p"), denied);
    assert_eq!(attempt("DROP STAGE s", rejected), Ok(Vec::new()));
}
