//! `PURGE` deletes only bytes that a statement with `PURGE` has loaded.

use std::io::Write;

use freshet_tests::{Sql, Staged};

use super::TABLE;

#[test]
#[cfg(target_os = "linux")]
fn a_file_stays_while_its_producer_has_it_open() {
    let mut it = Staged::start(TABLE);
    it.put("a.csv", "1,a\n");
    let mut producer = std::fs::File::options().append(true).open(it.path("a.csv")).unwrap();
    assert_eq!(it.load("@s PURGE = true"), ["a.csv loaded 1"]);
    producer.write_all(b"2,b\n").unwrap();
    assert_eq!(it.load("@s PURGE = true"), ["a.csv loaded 1"]);
    drop(producer);
    assert_eq!(it.load("@s PURGE = true"), ["a.csv skipped 0"]);
    // A process that another test was just starting may have had a copy of the descriptor.
    freshet_tests::eventually(|| it.load("@s PURGE = true").is_empty().then_some(()));
    assert_eq!(it.path("").read_dir().unwrap().count(), 0);

    it.put("a.csv", "3,c\n");
    assert_eq!(it.load("@s"), ["a.csv reloaded 1"]);
    assert_eq!(it.client.sorted_rows("TABLE t"), ["1|a", "2|b", "3|c"]);
}

#[test]
fn a_file_that_changes_before_the_commit_stays() {
    let mut it = Staged::start(TABLE);
    it.put("a.csv", "1,a\n");
    it.client.run("BEGIN; COPY INTO t FROM @s PURGE = true");
    it.put("a.csv", "1,a\n2,b\n");
    it.client.run("COMMIT");
    assert_eq!(it.load("@s"), ["a.csv loaded 1"]);
}

#[test]
fn a_file_that_another_statement_has_loaded_stays() {
    let mut it = Staged::start(
        "CREATE TABLE t (k int) PARTITION BY LIST (k); CREATE TABLE leaf PARTITION OF t DEFAULT",
    );
    it.put("a.csv", "1\n2\n");
    assert_eq!(it.load("(SELECT $1 FROM @s WHERE $1 = 1)"), ["a.csv loaded 1"]);
    assert_eq!(it.load("(SELECT $1 FROM @s WHERE $1 = 2) PURGE = true"), ["a.csv skipped 0"]);
    it.client.run("TRUNCATE leaf");
    assert_eq!(it.load("@s PURGE = true"), ["a.csv skipped 0"]);
    it.put("a.csv", "1\n2\n3\n");
    assert_eq!(it.load("@s PURGE = true"), ["a.csv loaded 1"]);
    assert_eq!(it.load("@s PURGE = true FORCE = true"), ["a.csv reloaded 3"]);
    freshet_tests::eventually(|| it.load("@s PURGE = true").is_empty().then_some(()));
}
