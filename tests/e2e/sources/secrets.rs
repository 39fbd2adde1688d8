//! Secrets are sealed in the data folder, and a backup cannot open them.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use freshet_tests::fault::{Disk, Fault};
use freshet_tests::{Postgres, Server, Sql, Worker, await_rows, eventually, settings, source_sql};
use rand::SeedableRng;
use rand::rngs::StdRng;

use super::postgres::ITEMS;

/// Those of `tests/formats/clear_secrets`. Nothing repeats in them, so LZ4 keeps them as they are.
const OLD: [&str; 4] =
    ["Nw1oC0iBv7XtM5yQ", "Hj5sL8dYp3GfA6uE", "Zq7xK2mVb9TnW4cR", "Ue3rJ9kFa2SzD8gP"];
const WORD: &str = OLD[0];

/// Whether some file has half of the text. Compression may have taken a part of it.
fn has_trace(path: &Path, text: &str) -> bool {
    if let Ok(entries) = fs::read_dir(path) {
        return entries.flatten().any(|entry| has_trace(&entry.path(), text));
    }
    let contents = String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
    (0..=text.len() - 8).any(|start| contents.contains(&text[start..start + 8]))
}

fn old(name: &str) -> PathBuf {
    settings::repository().join("tests/formats/clear_secrets").join(name)
}

/// The server has the text if a worker that has it joins.
fn check_has_word(server: &Server) {
    let worker = Worker::start(WORD, Some(settings::test_timeout()));
    let (client, address) = (&mut server.connect(), worker.address());
    client.run(&format!("CREATE CLUSTER proof (ADDRESSES = ('{address}'), SECRET = word)"));
    server.await_cluster("proof", "running");
    client.run("DROP CLUSTER proof");
}

#[test]
fn without_its_key_all_opens_but_the_secrets() {
    let (backups, postgres) = (
        tempfile::tempdir().unwrap(),
        Postgres::with_settings(&["fsync=off", "wal_level=logical"]),
    );
    let upstream = &mut postgres.connect();
    upstream.run(&format!("CREATE PUBLICATION p FOR ALL TABLES; {ITEMS}"));
    let (worker, backup) =
        (Worker::start(WORD, Some(settings::test_timeout())), backups.path().join("b"));
    let server = Server::with_flags(&["--backup-dir", backups.path().to_str().unwrap()]);
    let client = &mut server.connect();
    client.run(&format!(
        "CREATE SECRET word AS '{}'; ALTER SECRET word AS '{WORD}'; {}; CREATE TABLE t FROM SOURCE s;
         CREATE CLUSTER c (ADDRESSES = ('{}'), SECRET = word)",
        OLD[1],
        source_sql(postgres.endpoint()).replace("USER", "PASSWORD SECRET word, USER"),
        worker.address()
    ));
    assert_eq!(client.row("SELECT count(*) FROM t"), "100");
    assert_eq!(
        client.error_state(&format!("ALTER CONNECTION pg SET (PASSWORD '{WORD}')")),
        "22023"
    );
    let shown = server.connect().rows("SELECT query FROM pg_stat_activity").concat();
    assert!(shown.contains("ALTER CONNECTION") && !shown.contains(WORD), "{shown}");
    client.run("ALTER SOURCE s PAUSE");
    client.run("BACKUP TO 'b'");
    server.kill();

    let key = server.data_dir().join("KEY");
    let modes = [&key, &backup].map(|path| path.metadata().unwrap().permissions().mode() & 0o777);
    assert_eq!(modes, [0o600, 0o700]);
    let material = fs::read_to_string(&key).unwrap();
    assert!(!has_trace(&backup, &material[..16]));
    for text in &OLD[..2] {
        assert!(!has_trace(&server.data_dir(), text) && !has_trace(&backup, text));
        assert!(!server.log().contains(text));
    }

    let retyped = backups.path().join("retyped");
    fs::write(&retyped, format!("\u{feff}{}\r\n", material.trim())).unwrap();
    let with_key = Server::from_folder(&backup, &["--key-file", retyped.to_str().unwrap()]);
    with_key.connect().run("ALTER CLUSTER c RESUME");
    with_key.await_cluster("c", "running");
    assert!(!with_key.data_dir().join("KEY").exists());
    drop(with_key);

    let without = Server::from_folder(&backup, &[]);
    let (client, cause) = (&mut without.connect(), "secret \"word\" was sealed with another key");
    client.run("ALTER CLUSTER c RESUME");
    eventually(|| without.await_cluster("c", "disconnected").starts_with(cause).then_some(()));
    let refusal = client.try_rows("CREATE TABLE again FROM SOURCE s (REFERENCE t)").unwrap_err();
    assert!(refusal.state == "55000" && refusal.message.starts_with(cause), "{refusal}");
    client.run("ALTER SOURCE s RESUME");
    let status =
        format!("SELECT status, left(error, {}) FROM freshet_catalog.sources", cause.len());
    await_rows(client, &status, &[format!("stalled|{cause}")]);
    client.run(&format!("ALTER SECRET word AS '{WORD}'"));
    upstream.run("DELETE FROM t WHERE k > 3");
    await_rows(client, "SELECT count(*) FROM t", &upstream.rows("SELECT count(*) FROM t"));
    without.await_cluster("c", "running");

    fs::write(&retyped, "\n").unwrap();
    let flags = ["--key-file", retyped.to_str().unwrap()];
    assert!(Server::refusal_of(&server.data_dir(), &flags).contains("is empty"));
}

#[test]
fn clear_secrets_of_format_1_are_sealed_and_leave_no_trace() {
    for (name, texts, statuses) in [
        ("folder", &OLD[..], ["s|failed", "ticks|running"]),
        ("backup", &OLD[..3], ["s|paused", "ticks|paused"]),
    ] {
        assert!(texts.iter().all(|text| has_trace(&old(name), text)));
        let mut server = Server::from_folder(&old(name), &[]);
        assert!(!texts.iter().any(|text| has_trace(&server.data_dir(), text)), "{name}");
        server.restart();
        let client = &mut server.connect();
        await_rows(client, "SELECT name, status FROM freshet_catalog.sources", &statuses);
        assert_eq!(client.row("SET allow_failed_sources = on; TABLE t"), "7");
        check_has_word(&server);
    }
}

#[test]
fn a_power_cut_in_the_first_start_from_an_old_backup_changes_nothing() {
    let (mut server, random) = (Server::start(), &mut StdRng::seed_from_u64(1));
    for step in (1..).step_by(13) {
        server.kill();
        fs::remove_dir_all(server.data_dir()).unwrap();
        let mut copy = std::process::Command::new("cp");
        assert!(
            copy.arg("-R").arg(old("backup")).arg(server.data_dir()).status().unwrap().success()
        );
        let (disk, is_up) = Disk::start(&mut server, Fault::Kill, step);
        server.kill();
        disk.cut_power(random);
        server.restart();
        assert!(!OLD.iter().any(|text| has_trace(&server.data_dir(), text)), "step {step}");
        let statuses = server.connect().rows("SELECT status FROM freshet_catalog.sources");
        assert_eq!(statuses, ["paused"; 2], "step {step}");
        check_has_word(&server);
        if is_up {
            return assert!(step > 20);
        }
    }
}
