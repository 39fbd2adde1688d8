//! Which files a load takes, and what it remembers of them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, SystemTime};

use freshet_tests::{Server, Sql, Staged, eventually};

use super::TABLE;

#[test]
fn a_rerun_loads_only_what_is_new_or_changed() {
    let mut it =
        Staged::start("CREATE TABLE t (k int); CREATE MATERIALIZED VIEW m AS SELECT sum(k) FROM t");
    it.put("a.csv", "1\n2\n");
    assert_eq!(it.client.rows("COPY INTO t FROM @s"), ["a.csv|loaded|2|0|NULL|NULL"]);
    it.put("in/b.csv", "10\n");
    assert_eq!(it.load("@s"), ["a.csv skipped 0", "in/b.csv loaded 1"]);
    it.put("a.csv", "1\n2\n");
    it.client
        .run("DELETE FROM t WHERE k = 1; ALTER TABLE t RENAME TO u; ALTER TABLE u RENAME TO t");
    it.restart();
    assert_eq!(
        it.load("(SELECT $1 FROM @s) ON_CHANGE = ERROR"),
        ["a.csv skipped 0", "in/b.csv skipped 0"]
    );

    // With the same size and the same time.
    let modified = it.path("in/b.csv").metadata().unwrap().modified().unwrap();
    it.put("in/b.csv", "20\n");
    std::fs::File::open(it.path("in/b.csv")).unwrap().set_modified(modified).unwrap();
    assert_eq!(it.client.error_state("COPY INTO t FROM @s ON_CHANGE = ERROR"), "55000");
    assert_eq!(it.load("@s/in/ ON_CHANGE = SKIP PURGE = true"), ["in/b.csv skipped 0"]);
    assert_eq!(it.load("@s/in/ ON_CHANGE = LOAD"), ["in/b.csv reloaded 1"]);
    assert_eq!(it.load("@s/a FORCE = true"), ["a.csv reloaded 2"]);
    assert_eq!(it.client.row("TABLE m"), "35");

    it.put("../other/a.csv", "100\n");
    let root = it.root.path().display();
    it.client.run(&format!("CREATE STAGE other URL = 'file://{root}/other'; CREATE STAGE inner_one URL = 'file://{root}/s/in'"));
    assert_eq!(it.load("@other"), ["a.csv loaded 1"]);
    assert_eq!(it.load("@public.inner_one"), ["b.csv skipped 0"]);
    assert_eq!(
        it.client.row("SELECT count(*), sum(rows_loaded) FROM freshet_catalog.load_history"),
        "3|4"
    );
    for clearing in ["TRUNCATE t", "DROP TABLE t CASCADE; CREATE TABLE t (k int)"] {
        it.client.run(clearing);
        assert_eq!(it.load("@s"), ["a.csv loaded 2", "in/b.csv loaded 1"]);
    }
}

#[test]
fn rows_history_and_purging_follow_the_transaction() {
    let mut it = Staged::start(TABLE);
    it.put("a.csv", "1,a\n");
    it.client.run("BEGIN; COPY INTO t FROM @s PURGE = true");
    assert_eq!(it.load("@s"), ["a.csv skipped 0"]);
    it.client.run(
        "ROLLBACK; BEGIN; SAVEPOINT a; COPY INTO t FROM @s PURGE = true; ROLLBACK TO a; COMMIT",
    );
    assert_eq!(it.load("@s"), ["a.csv loaded 1"]);
    it.client.run("BEGIN; TRUNCATE t");
    assert_eq!(it.load("@s"), ["a.csv loaded 1"]);
    it.client.run("TRUNCATE t; ROLLBACK");

    it.put("b.csv", "2,b\nbad\n");
    it.put("c.csv", "3,c\n");
    for _ in 0..2 {
        it.load("@s PURGE = true ON_ERROR = CONTINUE");
        assert!(it.path("a.csv").exists() && it.path("b.csv").exists());
    }
    eventually(|| (it.load("@s/c PURGE = true").is_empty()).then_some(()));
    assert_eq!(it.client.sorted_rows("TABLE t"), ["1|a", "2|b", "3|c"]);
    assert_eq!(it.client.error_state("BEGIN READ ONLY; COPY INTO t FROM @s"), "25006");
}

#[test]
fn options_choose_the_files() {
    let mut it = Staged::start(TABLE);
    for (k, name) in
        ["2024/01-a.csv", "2024/02 b.csv", "2024/03.csv.bak", "2025/é%20#.csv", "z.csv"]
            .iter()
            .enumerate()
    {
        it.put(name, format!("{k},x"));
    }
    std::fs::File::open(it.path("z.csv"))
        .unwrap()
        .set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(60))
        .unwrap();
    let listed = it.client.row("LIST @s/z");
    assert!(
        listed.starts_with("z.csv|3|") && listed.ends_with("|1970-01-01 00:01:00+00"),
        "{listed}"
    );
    assert_eq!(it.load("@s/2024/01-a.csv"), ["2024/01-a.csv loaded 1"]);
    assert_eq!(it.load("@s/2024 FILES = ('02 b.csv', '02 b.csv')"), ["2024/02 b.csv loaded 1"]);
    assert_eq!(
        it.load(r"@s PATTERN = '.*\.csv' MAX_FILES = 1"),
        ["2024/01-a.csv skipped 0", "2024/02 b.csv skipped 0", "2025/é%20#.csv loaded 1"]
    );
    assert_eq!(it.load("@s '2024/02 b'"), ["2024/02 b.csv skipped 0"]);
    for (options, state) in [
        ("FILES = ('none.csv')", "58P01"),
        ("PATTERN = '('", "2201B"),
        ("MAX_FILES = -1", "22023"),
        ("ON_ERROR = MAYBE", "22023"),
        ("FORCE = true FORCE = true", "42601"),
        ("COLOUR = red", "42601"),
        ("FILE_FORMAT = (TYPE = NDJSON, HEADER = true)", "42601"),
        ("FILE_FORMAT = (ENCODING = 'none')", "22023"),
    ] {
        assert_eq!(
            it.client.error_state(&format!("COPY INTO t FROM @s {options}")),
            state,
            "{options}"
        );
    }
}

#[test]
fn a_name_that_is_no_text_fails_alone() {
    let mut it = Staged::start(TABLE);
    it.put("a\tb.csv", "1,a\n");
    std::fs::write(it.path("").join(OsStr::from_bytes(b"caf\xe9.csv")), "2,b\n").unwrap();
    assert_eq!(
        it.load("@s ON_ERROR = CONTINUE"),
        ["a\tb.csv loaded 1", "caf\u{fffd}.csv failed 0"]
    );
}

#[test]
fn on_error_keeps_the_good_rows_or_the_good_files() {
    let mut it = Staged::start(
        "CREATE TABLE p (v text PRIMARY KEY); INSERT INTO p VALUES ('a'), ('b'), ('c');
        CREATE TABLE t (k int PRIMARY KEY CHECK (k < 9), v text NOT NULL UNIQUE REFERENCES p)",
    );
    it.put("1.csv", "1,a\n\"x\ny\",b\n1,b\n2,a\n9,b\n3,\n2,b\n");
    it.put("2.csv", "4,stranger\n");
    it.put("3.csv", "5,c\n");
    let error = it.client.try_rows("COPY INTO t FROM @s").unwrap_err();
    assert_eq!(
        error.to_string(),
        "file \"1.csv\", line 2, column \"k\": invalid input syntax for type integer: \"x\ny\" (22P02)"
    );
    assert_eq!(
        it.load("@s ON_ERROR = SKIP_FILE"),
        ["1.csv failed 0", "2.csv failed 0", "3.csv loaded 1"]
    );
    let report = it.client.rows("COPY INTO t FROM @s ON_ERROR = CONTINUE");
    assert!(
        report[0].starts_with("1.csv|loaded|2|5|column \"k\"") && report[0].ends_with("|2"),
        "{report:?}"
    );
    assert!(
        report[1].starts_with("2.csv|failed|0|1|") && report[1].contains("foreign key"),
        "{report:?}"
    );
    assert_eq!(it.client.sorted_rows("TABLE t"), ["1|a", "2|b", "5|c"]);
}

#[test]
fn a_stage_cannot_leave_the_root() {
    let (mut it, outside) = (Staged::start(TABLE), tempfile::tempdir().unwrap());
    std::fs::write(outside.path().join("private.csv"), "1,private").unwrap();
    it.put("own/a.csv", "2,own");
    for (target, name) in [
        (outside.path().to_owned(), "folder"),
        (outside.path().join("private.csv"), "file/b.csv"),
        (it.path("own/a.csv"), "fine/c.csv"),
    ] {
        std::fs::create_dir_all(it.path(name).parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(target, it.path(name)).unwrap();
    }
    let (root, out) = (it.root.path().display().to_string(), outside.path().display().to_string());
    let folders = [
        out,
        format!("{root}/../"),
        format!("{root}/none/../../"),
        format!("{root}-beside/"),
        format!("{root}/s/folder/"),
    ];
    let creations = folders.map(|folder| format!("CREATE STAGE x URL = 'file://{folder}'"));
    for sql in creations.iter().map(String::as_str).chain([
        "LIST @s/../..",
        "LIST @s",
        "LIST @s/folder/",
        "COPY INTO t FROM @s/file/",
        "COPY INTO t FROM @s FILES = ('../x')",
        "COPY INTO t FROM @s FILES = ('folder/private.csv')",
        "COPY INTO @s/folder/new/ FROM t",
        "COPY INTO @s/file/b.csv FROM t OVERWRITE = true",
    ]) {
        assert_eq!(it.client.error_state(sql), "42501", "{sql}");
    }
    assert_eq!(it.load("@s/fine/"), ["fine/c.csv loaded 1"]);
    assert_eq!(outside.path().read_dir().unwrap().count(), 1);
    assert_eq!(
        Server::start().connect().error_state(&format!("CREATE STAGE x URL = 'file://{root}'")),
        "42501"
    );
}
