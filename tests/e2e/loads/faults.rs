//! Loads that are killed, cancelled, raced, or given too much.

use std::io::Write;
use std::sync::mpsc;
use std::time::Duration;

use freshet_tests::{Sql, Staged, await_rows, eventually, meanwhile};
use postgres::NoTls;

use super::{TABLE, lines};

const UNDER_WAY: &str = "SELECT pid FROM freshet_catalog.loads WHERE rows_loaded > 0";

fn put_files(it: &Staged, files: usize, rows: usize) {
    (0..files).for_each(|at| it.put(&format!("{at}.csv"), lines(at * rows..(at + 1) * rows)));
}

#[test]
fn a_kill_at_any_step_leaves_each_file_whole_and_recorded_or_neither() {
    let mut it = Staged::start(
        "CREATE TABLE t (k int, v text); CREATE MATERIALIZED VIEW m AS SELECT count(*) FROM t",
    );
    put_files(&it, 8, 30_000);
    let load = "COPY INTO t FROM @s MAX_FILES = 2 PURGE = true";
    // Later and later, until each step of a load has been hit.
    let mut wait = Duration::from_millis(10);
    while (0..8).any(|at| it.path(&format!("{at}.csv")).exists()) {
        let mut loader = it.server.connect();
        std::thread::scope(|scope| {
            scope.spawn(move || loader.try_rows(load));
            std::thread::sleep(wait);
            it.restart();
        });
        let recorded = it.client.row("SELECT count(*) * 30000 FROM freshet_catalog.load_history");
        assert_eq!(
            it.client.row("SELECT count(*), (TABLE m) FROM t"),
            format!("{recorded}|{recorded}")
        );
        wait = wait * 4 / 3;
    }
    assert_eq!(it.client.row("SELECT count(*), count(DISTINCT k) FROM t"), "240000|240000");
}

#[test]
fn of_racing_loads_the_second_skips() {
    let mut it = Staged::start("CREATE TABLE t (k int, v text)");
    put_files(&it, 3, 5000);
    let reports = std::thread::scope(|scope| {
        let loads = ["", "", "BEGIN;", "BEGIN;"].map(|begin| {
            let mut client = it.server.connect();
            scope.spawn(move || {
                (client.rows(&format!("{begin} COPY INTO t FROM @s")), client.run("COMMIT")).0
            })
        });
        loads.map(|load| load.join().unwrap()).concat()
    });
    assert_eq!(reports.iter().filter(|row| row.contains("|loaded|")).count(), 3, "{reports:?}");

    // One that has read what has changed cannot move its snapshot.
    it.put("late.csv", "-1,x");
    it.client.run("BEGIN; SELECT FROM t WHERE k = -1");
    it.server.connect().run("COPY INTO t FROM @s");
    assert_eq!(it.client.error_state("COPY INTO t FROM @s; COMMIT"), "40001");
    it.client.run("ROLLBACK");
    assert_eq!(it.client.row("SELECT count(*) FROM t"), "15001");
}

#[test]
fn a_long_load_reports_its_progress_and_can_be_cancelled() {
    let mut it = Staged::start(TABLE);
    put_files(&it, 100, 4);
    let (tell, notices) = mpsc::channel();
    let mut config = it.server.endpoint().config();
    let mut loader = config
        .notice_callback(move |notice| _ = tell.send(notice.message().to_owned()))
        .connect(NoTls)
        .unwrap();
    std::thread::scope(|scope| {
        let load = scope.spawn(|| {
            loader.error_state("COPY INTO t FROM (SELECT $1, pg_sleep(0.05)::text FROM @s)")
        });
        assert!(notices.recv().unwrap().starts_with("loaded "));
        let pid = eventually(|| it.client.rows(UNDER_WAY).pop());
        assert_eq!(
            it.client.row("SELECT table_name, files_total FROM freshet_catalog.loads"),
            "t|100"
        );
        it.client.run(&format!("SELECT pg_cancel_backend({pid})"));
        assert_eq!(load.join().unwrap(), "57014");
    });
    await_rows(&mut it.client, UNDER_WAY, &[""; 0]);
    assert!(it.load("@s").iter().all(|file| file.ends_with(" loaded 4")));
}

#[test]
fn a_file_that_changes_while_it_is_read_is_not_loaded() {
    let mut it = Staged::start(TABLE);
    it.put("a.csv", lines(0..100_000));
    let (mut file, mut next) =
        (std::fs::File::options().append(true).open(it.path("a.csv")).unwrap(), 100_000..);
    let append = || {
        let k = next.next().unwrap();
        file.write_all(lines(k..k + 1).as_bytes()).unwrap();
        std::thread::sleep(Duration::from_micros(200));
    };
    meanwhile(append, || {
        assert_eq!(it.client.error_state("COPY INTO t FROM @s"), "55006");
        assert_eq!(it.load("@s ON_ERROR = CONTINUE PURGE = true"), ["a.csv failed 0"]);
    });
    assert_eq!(it.load("@s"), [format!("a.csv loaded {}", next.start)]);
}

#[test]
fn an_oversized_row_and_broken_compression_are_refused() {
    let mut it = Staged::start(TABLE);
    // Frames may follow each other, so this stands for 16 GB.
    let endless = zstd::encode_all(&vec![b'x'; 16 << 20][..], 1).unwrap().repeat(1000);
    let whole = zstd::encode_all(lines(0..1000).as_bytes(), 1).unwrap();
    for (content, state) in [
        ([&whole[..], &endless].concat(), "54000"),
        ([&b"1,\""[..], &b"x\n".repeat(9 << 20)].concat(), "54000"),
        (whole[..whole.len() - 9].to_vec(), "22P04"),
        (b"\x1f\x8b\x08 and then nonsense".to_vec(), "22P04"),
    ] {
        it.put("a", content);
        assert_eq!(it.client.error_state("COPY INTO t FROM @s"), state);
    }
    it.put("a", endless);
    assert_eq!(it.client.error_state("COPY INTO t FROM @s FILE_FORMAT = (TYPE = NDJSON)"), "54000");
    it.put("a", [&b"1,"[..], &vec![b'x'; 15 << 20]].concat());
    assert_eq!(it.load("@s"), ["a loaded 1"]);
}
