//! A data folder of each storage format, as the version that introduced it wrote it, opens whole.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use freshet_tests::fault::{Disk, Fault};
use freshet_tests::{Postgres, Server, Sql, await_rows, settings, source_sql};
use rand::SeedableRng;
use rand::rngs::StdRng;

use crate::sources::broker::Broker;

/// Each with the rows that follow from `contents.sql`.
const CHECKS: &[(&str, &[&str])] = &[
    ("TABLE shop.people", &["1|ada|glad|NULL|ADA|30", "2|bo|sad|1|BO|30", "3|cy|glad|2|CY|30"]),
    ("TABLE shop.chain", &["ada|0|NULL", "bo|1|ada", "cy|2|bo"]),
    ("SELECT * FROM moods WHERE mood = 'glad'", &["glad|2|cy"]),
    ("TABLE evens", &["0", "2", "4"]),
    (
        "TABLE kinds",
        &[
            "t|1|9223372036854775807|0.5|1.50|é |\\x00|2024-02-29|01:02:00|2023-12-31 23:00:00+00|1 mon|\
           a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11|[ 1]|{\"a\": [1.0]}|{{1},{NULL}}",
        ],
    ),
    ("SELECT tableoid::regclass, k FROM events", &["low|0", "low|2", "low|3", "rest|20"]),
    ("SELECT table_name, rows_loaded FROM freshet_catalog.load_history", &["events|1"]),
    ("SELECT max(counter) FROM counted", &["3"]),
    ("TABLE replica", &["7"]),
    ("TABLE records", &["8"]),
    ("SELECT table_name, \"offset\" FROM freshet_catalog.rejected_records", &["records|1"]),
    ("SELECT name FROM freshet_catalog.sinks", &["drain"]),
    ("SHOW STAGES", &["bucket", "inbox"]),
    ("SHOW DATABASES", &["freshet", "other", "postgres"]),
    ("SELECT obj_description('shop'::regnamespace, 'pg_namespace')", &["the shop"]),
    ("SELECT count(*) FROM freshet_catalog.plans WHERE warning IS NOT NULL", &["0"]),
];

pub fn folders() -> PathBuf {
    settings::repository().join("tests/formats")
}

fn check(client: &mut postgres::Client) {
    CHECKS.iter().for_each(|(sql, rows)| await_rows(client, sql, rows));
}

/// Cuts the first start on a copy of `folder` short at one write after another, and checks the next.
pub fn cut_power_during_upgrade(folder: &Path, check: fn(&mut postgres::Client)) {
    let (mut server, random) = (Server::with_workers(1), &mut StdRng::seed_from_u64(1));
    let mut cut_at = |step| {
        server.kill();
        fs::remove_dir_all(server.data_dir()).unwrap();
        let copy = Command::new("cp").arg("-R").arg(folder).arg(server.data_dir()).status();
        assert!(copy.unwrap().success());
        let (disk, is_up) = Disk::start(&mut server, Fault::Kill, step);
        server.kill();
        disk.cut_power(random);
        server.restart();
        check(&mut server.connect());
        is_up
    };
    let last = (1..).step_by(3).find(|step| cut_at(*step));
    assert!(last > Some(20));
}

#[test]
fn a_folder_of_each_format_opens_whole_and_goes_on() {
    let current = fs::read_to_string(Server::start().data_dir().join("FORMAT")).unwrap();
    for version in 1..=current.trim().parse().unwrap() {
        let server = Server::from_folder(&folders().join(u32::to_string(&version)), &[]);
        let client = &mut server.connect();
        check(client);
        assert_eq!(client.error_state("TABLE failing"), "22012");
        if version == 1 {
            assert_eq!(client.row("SELECT upper('é')"), "é");
        }
        for (values, state) in [("'ada', 1", "23505"), ("'', 1", "23514"), ("'di', 99", "23503")] {
            assert_eq!(
                client.error_state(&format!(
                    "INSERT INTO shop.people (name, boss) VALUES ({values})"
                )),
                state
            );
        }
        client.run(
            "INSERT INTO shop.people (name, boss) VALUES ('di', 3); DELETE FROM events WHERE k = 0",
        );
        assert_eq!(client.sorted_rows("TABLE failing"), ["0", "2", "3"]);
        assert_eq!(
            client.row("SELECT count, nextval('tickets') > 100 FROM moods WHERE mood = 'glad'"),
            "3|t"
        );

        let ann = &mut server
            .endpoint()
            .config()
            .user("ann")
            .password("sesame")
            .connect(postgres::NoTls)
            .unwrap();
        assert_eq!(
            ann.row("SELECT *, current_setting('TimeZone') FROM shop.chain WHERE name = 'di'"),
            "di|3|cy|Asia/Tokyo"
        );
        assert_eq!(
            (ann.rows("SELECT mood FROM moods").len(), &*ann.error_state("TABLE moods")),
            (2, "42501")
        );
        client.run("ALTER MATERIALIZED VIEW shop.chain APPLY REPLACEMENT shop.next");
        assert_eq!(ann.row("SELECT max(depth) FROM shop.chain"), "0");
    }
}

/// A released format's folder is never written again.
#[test]
#[ignore = "writes the folder of a new format"]
fn write_the_folder_of_the_current_format() {
    let (postgres, broker) =
        (Postgres::with_settings(&["wal_level=logical"]), Broker::start(&[("in", 1), ("out", 1)]));
    postgres.connect().run("CREATE PUBLICATION p FOR ALL TABLES; CREATE TABLE upstream (k int PRIMARY KEY); INSERT INTO upstream VALUES (7)");
    for value in ["{\"v\": 8}", "no JSON"] {
        broker.producer().send("in", 0, None, Some(value.as_bytes()));
    }
    let files = tempfile::tempdir().unwrap();
    fs::write(files.path().join("a.csv"), "2\n").unwrap();
    let root = files.path().to_str().unwrap();
    let mut server = Server::with_flags(&["--file-root", root]);
    let contents =
        fs::read_to_string(folders().join("contents.sql")).unwrap().replace("/inbox/", root);
    server.endpoint().psql(&format!(
        "{}; {}; {contents}",
        source_sql(postgres.endpoint()),
        broker.connections()
    ));
    // What follows is only in the write-ahead log.
    assert!(server.terminate().success());
    server.restart();
    let client = &mut server.connect();
    client.run("UPDATE shop.people SET mood = 'sad' WHERE name = 'bo'");
    client.run("CREATE TEMP TABLE old AS TABLE kinds; TRUNCATE kinds; INSERT INTO kinds TABLE old; DROP TABLE old");
    check(client);
    drop((postgres, broker));
    client.run(
        "ALTER CONNECTION pg SET (PORT 1); ALTER CONNECTION kafka SET (BROKER '127.0.0.1:1');
         ALTER CONNECTION registry SET (URL 'http://127.0.0.1:1')",
    );
    server.kill();

    let target =
        folders().join(fs::read_to_string(server.data_dir().join("FORMAT")).unwrap().trim());
    fs::create_dir(&target).and_then(|()| fs::create_dir(target.join("rocksdb"))).unwrap();
    let names =
        fs::read_dir(server.data_dir().join("rocksdb")).unwrap().map(|it| it.unwrap().file_name());
    let kept = names
        .filter(|name| !["LO", "OPTIONS"].iter().any(|it| name.to_string_lossy().starts_with(it)));
    for path in kept
        .map(|name| Path::new("rocksdb").join(name))
        .chain(["FORMAT", "JOURNAL", "KEY", "SYNCED"].map(PathBuf::from))
    {
        fs::copy(server.data_dir().join(&path), target.join(path)).unwrap();
    }
}
