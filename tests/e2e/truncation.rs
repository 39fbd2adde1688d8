//! `TRUNCATE` leaves the rows alone, and yet every reader sees them go.

use std::fs;

use freshet_tests::{Follower, Server, Sql, eventually, settings};

/// The bytes of the table files.
pub fn stored_bytes(server: &Server) -> u64 {
    let files = fs::read_dir(server.data_dir().join("rocksdb")).unwrap().flatten();
    let tables = files.filter(|file| file.path().extension().is_some_and(|it| it == "sst"));
    tables.filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
}

pub fn await_true(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = std::time::Instant::now() + settings::test_timeout() / 2;
    eventually(|| {
        assert!(std::time::Instant::now() < deadline, "{what}");
        condition().then_some(())
    });
}

const LARGE: &str = "
    CREATE TABLE t (k int PRIMARY KEY, v text UNIQUE);
    INSERT INTO t SELECT k, md5(k::text) FROM generate_series(1, 60000) k";

#[test]
fn it_reads_no_row_and_nor_does_a_later_scan() {
    let mut server = Server::start();
    server.connect().run(&LARGE.replace("UNIQUE)", "UNIQUE) WITH (RETAIN HISTORY FOR '1h')"));
    assert!(server.terminate().success());
    server.restart();
    let (client, old) = (&mut server.connect(), &mut server.connect());
    old.run("BEGIN; SELECT 1");
    let before = eventually(|| {
        let before = server.bytes_read();
        std::thread::sleep(std::time::Duration::from_millis(300));
        before.filter(|it| server.bytes_read().unwrap() < it + 50_000)
    });
    client.run("TRUNCATE t");
    assert_eq!(client.row("SELECT count(*) FROM t"), "0");
    let read = server.bytes_read().unwrap() - before;
    assert!(read < stored_bytes(&server) / 20, "{read} bytes");
    assert_eq!(old.row("SELECT count(*) FROM t"), "60000");
}

#[test]
fn an_emptied_table_gives_back_its_files() {
    for emptying in ["TRUNCATE t", "DELETE FROM t", "DROP TABLE t"] {
        let server = Server::start();
        let client = &mut server.connect();
        client.run(&LARGE.replace(" UNIQUE", ""));
        let full = stored_bytes(&server);
        client.run(emptying);
        await_true(emptying, || stored_bytes(&server) < full / 10);
    }
}

#[test]
fn views_subscribers_and_history_follow_it_across_a_crash() {
    let mut server = Server::start();
    let client = &mut server.connect();
    client.run(
        "CREATE TABLE t (k int PRIMARY KEY, v int UNIQUE) WITH (RETAIN HISTORY FOR '1h');
         INSERT INTO t VALUES (1, 10), (2, 20);
         CREATE MATERIALIZED VIEW total AS SELECT count(*), sum(v) FROM t",
    );
    let mut followers = ["t", "total"].map(|it| Follower::of(server.endpoint(), it));
    let steps: [(&str, &[&str], &str); 4] = [
        ("TRUNCATE t; INSERT INTO t VALUES (2, 20), (3, 10)", &["2|20", "3|10"], "2|30"),
        ("INSERT INTO t VALUES (4, 40); TRUNCATE t", &[], "0|NULL"),
        ("INSERT INTO t VALUES (1, 10)", &["1|10"], "1|10"),
        (
            "BEGIN; UPDATE t SET v = 5; SAVEPOINT s; TRUNCATE t; INSERT INTO t VALUES (9, 9);
             ROLLBACK TO s; COMMIT",
            &["1|5"],
            "1|5",
        ),
    ];
    let mut times = Vec::new();
    for (sql, rows, total) in steps {
        client.run(sql);
        times.push(client.row("SELECT mz_now()"));
        followers.iter_mut().for_each(|follower| follower.catch_up(client));
        assert_eq!(followers[0].rows(), rows, "{sql}");
        assert_eq!(followers[1].rows(), [total], "{sql}");
    }
    client.run("TRUNCATE t; INSERT INTO t VALUES (7, 5)");
    server.restart();
    let client = &mut server.connect();
    assert_eq!(client.row("SELECT * FROM t, total"), "7|5|1|5");
    for (time, (_, rows, _)) in times.iter().zip(steps) {
        assert_eq!(client.sorted_rows(&format!("TABLE t AS OF '{time}'::timestamptz")), rows);
    }
}

#[test]
fn an_index_shows_its_transaction_no_row_from_before() {
    let server = Server::start();
    let client = &mut server.connect();
    client.run("CREATE TABLE t (k int PRIMARY KEY, v int); CREATE INDEX by_v ON t (v); INSERT INTO t VALUES (1, 7)");
    let sql = "SELECT hydrated FROM freshet_catalog.dataflows";
    freshet_tests::await_rows(client, sql, &["t"]);
    client.run("BEGIN; TRUNCATE t; INSERT INTO t VALUES (2, 7)");
    assert_eq!(client.rows("SELECT k FROM t WHERE v = 7"), ["2"]);
}
