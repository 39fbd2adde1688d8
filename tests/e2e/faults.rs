//! Failing disks, damaged files, panics, and backups.

use std::fs;
use std::path::{Path, PathBuf};

use freshet_tests::crash::{self, Stop};
use freshet_tests::fault::{Disk, Fault};
use freshet_tests::{Follower, Http, Server, Sql, bank, eventually, meanwhile};
use rand::SeedableRng;
use rand::rngs::StdRng;

use crate::plans::edit_stored_catalog;
use crate::retention::churn_until_compacted;

#[test]
fn faults_at_durable_steps_lose_no_acknowledged_commit() {
    crash::run(
        Server::with_flags,
        &crash::Options { rounds: 9, seed: 9, stop: Stop::Fault, spilling: false },
    );
}

#[test]
fn stops_while_state_is_saved_leave_every_view_right() {
    crash::run(
        Server::with_flags,
        &crash::Options { rounds: 8, seed: 10, stop: Stop::Any, spilling: true },
    );
}

#[test]
fn no_acknowledgement_precedes_its_sync_whichever_step_is_the_last() {
    let (mut server, random) = (Server::with_workers(1), &mut StdRng::seed_from_u64(1));
    server.connect().run("CREATE TABLE t (k serial PRIMARY KEY); CREATE MATERIALIZED VIEW m AS SELECT count(*) FROM t");
    let (mut rows, mut rounds_with_writes) = (0, 0);
    // Each step of a start in turn, and then those of a few commits.
    for step in 0.. {
        let (disk, is_up) = Disk::start(&mut server, Fault::Kill, step);
        let mut acknowledged = rows;
        if let Some(Ok(mut client)) = is_up.then(|| server.endpoint().try_connect()) {
            while client.try_rows("INSERT INTO t DEFAULT VALUES").is_ok() {
                acknowledged += 1;
            }
        }
        server.kill();
        disk.cut_power(random);
        rounds_with_writes += usize::from(acknowledged > rows);
        server.restart();
        let found = server.connect().row("SELECT count(*), count(*) = (TABLE m) FROM t");
        rows = found.strip_suffix("|t").unwrap().parse().unwrap();
        assert!(
            (acknowledged..=acknowledged + 1).contains(&rows),
            "step {step}: {rows} of {acknowledged}"
        );
        if rounds_with_writes == 12 {
            break;
        }
    }
}

#[test]
fn after_a_failed_write_nothing_commits_and_reads_go_on() {
    for (fault, state) in [(Fault::FailedSync, "58030"), (Fault::FullDisk, "53100")] {
        let mut server = Server::start();
        server.connect().run("CREATE TABLE t (k int)");
        assert!(Disk::start(&mut server, fault, 1000).1);
        let (client, http) = (&mut server.connect(), Http::new(server.http_address()));
        let acknowledged =
            (0..).take_while(|_| client.try_rows("INSERT INTO t VALUES (1)").is_ok()).count();
        assert_eq!(client.error_state("INSERT INTO t VALUES (2)"), state);
        assert_eq!(client.row("SELECT count(*) FROM t"), acknowledged.to_string());
        assert_eq!(http.get("/healthz", &[]).status, 503);
        assert!(http.get("/metrics", &[]).body.contains("freshet_storage_up 0"));
        server.restart();
        server.connect().run("INSERT INTO t VALUES (3)");
    }
}

fn largest_file(server: &Server, extension: &str) -> PathBuf {
    let paths =
        fs::read_dir(server.data_dir().join("rocksdb")).unwrap().map(|it| it.unwrap().path());
    let paths = paths.filter(|path| path.extension().is_some_and(|it| it == extension));
    paths.max_by_key(|path| path.metadata().unwrap().len()).unwrap()
}

fn tables_over(server: &Server, bytes: u64) -> Vec<PathBuf> {
    let paths =
        fs::read_dir(server.data_dir().join("rocksdb")).unwrap().map(|it| it.unwrap().path());
    let tables = paths.filter(|path| path.extension().is_some_and(|it| it == "sst"));
    tables.filter(|path| path.metadata().unwrap().len() > bytes).collect()
}

/// Returns the file's name.
fn flip_a_bit(path: &Path) -> &str {
    let mut bytes = fs::read(path).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(path, bytes).unwrap();
    path.file_name().unwrap().to_str().unwrap()
}

#[test]
fn a_damaged_table_file_is_named_and_never_served() {
    let mut server = Server::start();
    server.connect().run(
        "CREATE TABLE sound (k int); INSERT INTO sound VALUES (1); CREATE TABLE t (k int PRIMARY KEY, v text);
         INSERT INTO t SELECT n, md5(n::text) FROM generate_series(1, 20000) n",
    );
    assert!(server.terminate().success());
    let tables = tables_over(&server, 200_000);
    let names = Vec::from_iter(tables.iter().map(|path| flip_a_bit(path)));
    server.restart();
    let client = &mut server.connect();
    assert_eq!(client.row("TABLE sound"), "1");
    let error = client.try_rows("SELECT max(v) FROM t").unwrap_err();
    assert!(
        error.state == "XX001" && names.iter().any(|name| error.message.contains(name)),
        "{error}"
    );
    let error = client
        .try_rows("CREATE MATERIALIZED VIEW m AS SELECT max(v) FROM t")
        .and_then(|_| client.try_rows("TABLE m"));
    assert_eq!(error.unwrap_err().state, "XX001");

    server.kill();
    tables.iter().for_each(|path| fs::remove_file(path).unwrap());
    let refusal = Server::refusal(&server.data_dir());
    assert!(names.iter().any(|name| refusal.contains(name)), "{refusal}");
}

#[test]
fn a_damaged_log_is_named_and_passed_over_only_on_request() {
    let mut server = Server::start();
    let client = &mut server.connect();
    client.run("CREATE TABLE t (k int, filler text)");
    // Each is too large for the journal.
    let insert = |k| format!("INSERT INTO t VALUES ({k}, repeat('x', 100000))");
    (0..100).for_each(|k| client.run(&insert(k)));
    server.kill();
    let log = largest_file(&server, "log");
    let (name, refusal) = (flip_a_bit(&log), Server::refusal(&server.data_dir()));
    assert!(refusal.contains(name) && refusal.contains("--accept-log-damage"), "{refusal}");

    assert!(server.restart_with_variables(&[("FRESHET_ACCEPT_LOG_DAMAGE", "true".into())]));
    let prefix = "SELECT count(*) BETWEEN 1 AND 99, count(*) = max(k) + 1 FROM t";
    assert_eq!(server.connect().row(prefix), "t|t");
}

#[test]
fn a_damaged_journal_is_named_and_passed_over_only_on_request() {
    let mut server = Server::start();
    let client = &mut server.connect();
    client.run("CREATE TABLE t (k int); CREATE MATERIALIZED VIEW m AS SELECT count(*) FROM t");
    // What RocksDB had synced stays, so the journal alone has the rest.
    assert!(server.terminate().success());
    let (disk, _) = Disk::start(&mut server, Fault::Kill, u64::MAX);
    let client = &mut server.connect();
    (0..100).for_each(|k| client.run(&format!("INSERT INTO t VALUES ({k})")));
    server.kill();
    disk.lose_unsynced_ends();
    let name = flip_a_bit(&server.data_dir().join("JOURNAL")).to_owned();
    let refusal = Server::refusal(&server.data_dir());
    assert!(refusal.contains(&name) && refusal.contains("--accept-log-damage"), "{refusal}");

    assert!(server.restart_with_variables(&[("FRESHET_ACCEPT_LOG_DAMAGE", "true".into())]));
    let prefix = "SELECT count(*), max(k), (TABLE m) FROM t";
    assert_eq!(server.connect().row(prefix), "64|63|64");
}

#[test]
fn a_false_length_in_the_log_is_not_taken_for_its_end() {
    let mut server = Server::start();
    let client = &mut server.connect();
    client.run("CREATE TABLE t (k int)");
    (0..20).for_each(|k| client.run(&format!("INSERT INTO t VALUES ({k})")));
    server.kill();
    let log = largest_file(&server, "log");
    let (sound, mut header) = (fs::read(&log).unwrap(), 0);
    assert!(sound.len() < 32 << 10, "it has one block");
    while let Some(&[_, _, _, _, low, high, _]) = sound[header..].first_chunk() {
        let mut damaged = sound.clone();
        damaged[header + 5] ^= 0x80;
        fs::write(&log, damaged).unwrap();
        assert!(Server::refusal(&server.data_dir()).contains("--accept-log-damage"));
        header += 7 + usize::from(u16::from_le_bytes([low, high]));
    }
    fs::write(&log, sound).unwrap();
    server.restart();
    assert_eq!(server.connect().row("SELECT count(*) FROM t"), "20");
}

#[test]
fn a_shard_that_cannot_be_compacted_is_reported_and_stops_no_other() {
    let server = Server::start();
    let client = &mut server.connect();
    client.run(
        "CREATE TABLE t (k int PRIMARY KEY, v text); CREATE TABLE hot AS SELECT 0 AS n;
         INSERT INTO t SELECT n, md5(n::text) FROM generate_series(1, 5000) n",
    );
    // The snapshot keeps the log from being compacted before the damage.
    let reader = &mut server.connect();
    reader.run("BEGIN; TABLE hot");
    let before = tables_over(&server, 0);
    client.run("INSERT INTO t SELECT n, md5(n::text) FROM generate_series(5001, 35000) n");
    let added = tables_over(&server, 200_000).into_iter().filter(|it| !before.contains(it));
    added.for_each(|path| _ = flip_a_bit(&path));
    reader.run("COMMIT");
    let http = Http::new(server.http_address());
    let answer = eventually(|| Some(http.get("/healthz", &[])).filter(|it| it.status != 200));
    assert!(answer.status == 503 && server.log().contains("cannot be compacted"));
    churn_until_compacted(client);
}

#[test]
fn a_panic_fails_its_statement_or_dataflow_alone() {
    let mut server = Server::start();
    server.connect().run(
        "CREATE TABLE t (a int, b int, c int); CREATE TABLE checked (a int, b int, c int, d int CHECK (d > 0));
         CREATE MATERIALIZED VIEW sound AS SELECT sum(a) FROM t;
         CREATE MATERIALIZED VIEW doomed AS SELECT c, b, c AS again FROM t",
    );
    assert!(server.terminate().success());
    // Columns that no row has, which no statement could ask for.
    edit_stored_catalog(&server, |it| {
        it.replace("[2,1,2]", "[2,1,99]").replace("{\"column\":3}", "{\"column\":99}")
    });
    server.restart();
    let (client, mut follower) = (&mut server.connect(), Follower::of(server.endpoint(), "sound"));
    assert_eq!(client.error_state("INSERT INTO checked VALUES (1, 1, 1, 1)"), "XX000");
    for total in 1..=3 {
        client.run("INSERT INTO t VALUES (1, 2, 3)");
        assert_eq!(client.error_state("TABLE doomed"), "XX000");
        assert_eq!(client.row("TABLE sound"), total.to_string());
    }
    follower.catch_up(client);
    assert_eq!(follower.rows(), ["3"]);
    assert!(server.log().contains("a worker panicked"));
    assert!(server.finish().is_some());
}

#[test]
fn a_backup_under_writes_restores_to_one_moment() {
    let backups = tempfile::tempdir().unwrap();
    let server = Server::with_flags(&["--backup-dir", backups.path().to_str().unwrap()]);
    let [admin, teller, bulk] = &mut [(); 3].map(|()| server.connect());
    bank::open(admin);
    admin.run("CREATE TABLE big AS SELECT k, 0 AS n, repeat('x', 1000) AS pad FROM generate_series(1, 6000) k");
    let (random, mut serial) = (&mut StdRng::seed_from_u64(1), 0..);
    let transfer = || bank::transfer(teller, 0, serial.next().unwrap(), random).unwrap();
    let mut back_up = |number| {
        std::thread::sleep(std::time::Duration::from_millis(300));
        let before: usize = admin.row("SELECT count(*) FROM journal").parse().unwrap();
        let folder = admin.row(&format!("BACKUP TO 'number {number}'"));
        (before, PathBuf::from(folder.rsplit_once('|').unwrap().0))
    };
    let taken = meanwhile(transfer, || {
        meanwhile(|| bulk.run("UPDATE big SET n = n + 1"), || [0, 1, 2].map(&mut back_up))
    });
    for (name, state) in
        [("number 0", "58P02"), ("../out", "42602"), ("/tmp", "42602"), ("", "42602")]
    {
        assert_eq!(admin.error_state(&format!("BACKUP TO '{name}'")), state);
    }
    assert_eq!(fs::read_dir(&backups).unwrap().count(), 3);
    drop(server);

    for (before, folder) in taken {
        let restored = Server::from_folder(&folder, &[]);
        let client = &mut restored.connect();
        let transfers = bank::audit(client)[&0];
        assert!(transfers >= before);
        assert_eq!(client.row("SELECT count(*), count(DISTINCT n) FROM big"), "6000|1");
        bank::transfer(client, 0, transfers, random).unwrap();
        assert_eq!(bank::audit(client)[&0], transfers + 1);
    }
    assert_eq!(Server::start().connect().error_state("BACKUP TO 'b'"), "55000");
}
