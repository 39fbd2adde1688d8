//! Stages in S3.

mod stand_in;

use freshet_tests::{Minio, Sql, Staged, eventually};

use self::stand_in::StandIn;
use super::{TABLE, lines};

const FILES: usize = 1010;

#[test]
#[cfg_attr(lacks_minio, ignore = "needs MinIO")]
fn over_a_thousand_files_load_once_although_the_server_goes_away() {
    let mut minio = Minio::start();
    let mut it = Staged::start(&format!(
        "CREATE TABLE t (k int); CREATE SECRET key AS '{}';
         CREATE CONNECTION aws TO AWS (ACCESS KEY ID '{}', SECRET ACCESS KEY SECRET key, ENDPOINT 'http://{}');
         CREATE STAGE b URL = 's3://files/in/' CONNECTION = aws; CREATE STAGE lost URL = 's3://none' CONNECTION = aws",
        Minio::PASSWORD,
        Minio::USER,
        minio.address
    ));
    for k in 0..FILES {
        it.client.run(&format!("COPY INTO @b/{k}.csv FROM (SELECT {k})"));
    }
    // Large enough to be sent in parts.
    it.client.run(
        "COPY INTO @b/large.csv FROM (SELECT -1, repeat('x', 1000) FROM generate_series(1, 12000))",
    );
    assert_eq!(it.client.rows("LIST @b").len(), FILES + 1);

    let mut loader = it.server.connect();
    std::thread::scope(|scope| {
        let load = scope.spawn(|| loader.error_state("COPY INTO t FROM (SELECT length(pg_sleep(0.005)::text) FROM @b) ON_ERROR = CONTINUE"));
        eventually(|| {
            it.client.rows("SELECT 1 FROM freshet_catalog.loads WHERE files_done > 10").pop()
        });
        minio.kill();
        assert_eq!(load.join().unwrap(), "08006");
    });
    minio.restart();
    let count =
        |report: Vec<String>, status| report.iter().filter(|row| row.contains(status)).count();
    assert_eq!(count(it.load("(SELECT $1 FROM @b)"), " loaded "), FILES + 1);
    assert_eq!(
        it.client.row("SELECT sum(k) FROM t"),
        (FILES * (FILES - 1) / 2 - 12000).to_string()
    );
    it.client.run("COPY INTO @b/7.csv FROM (SELECT 8) OVERWRITE = true");
    let report = it.load("@b ON_CHANGE = LOAD");
    assert_eq!((count(report.clone(), "7.csv reloaded 1"), count(report, " skipped ")), (1, FILES));
    it.load("@b/100 PURGE = true FORCE = true");
    assert_eq!(it.client.rows("LIST @b/100"), [""; 0]);

    it.client.run("COPY INTO @b 'odd/é +%20&=*~.csv' FROM (SELECT 1)");
    assert_eq!(it.load("@b 'odd/é +'"), ["odd/é +%20&=*~.csv loaded 1"]);
    assert_eq!(it.load("@b/odd FILES = ('é +%20&=*~.csv')"), ["odd/é +%20&=*~.csv skipped 0"]);

    assert_eq!(it.client.error_state("LIST @lost"), "58P01");
    assert_eq!(it.client.error_state("CREATE STAGE x URL = 's3://files'"), "42P17");
    assert_eq!(it.client.error_state("CREATE CONNECTION x TO AWS (REGION 'r')"), "42P17");
    assert_eq!(it.client.error_state("DROP CONNECTION aws"), "2BP01");
    it.client.run("ALTER SECRET key AS 'swordfish, but wrong'");
    let error = it.client.try_rows("LIST @b").unwrap_err();
    assert_eq!(error.state, "42501");
    assert!(!format!("{error:?}{}", it.server.log()).contains("swordfish"));
}

#[test]
fn any_key_is_listed_and_purged_but_folders_are_no_files() {
    let store = StandIn::start();
    let objects = [
        ("in/", ""),
        ("in/2024/", ""),
        ("in/x//b.csv", "1,a\n"),
        ("in/../c.csv", "2,b\n"),
        ("c.csv", "3,c\n"),
    ];
    objects.iter().for_each(|(key, content)| store.put(key, content));
    let mut it = Staged::start(&format!("{} {TABLE}", store.stage("b")));
    assert_eq!(it.client.rows("LIST @b").len(), 2);
    assert_eq!(it.load("@b PURGE = true"), ["x//b.csv loaded 1"]);
    assert_eq!(it.client.error_state("COPY INTO t FROM @b FILES = ('./c.csv')"), "0A000");
    assert_eq!(store.keys(), ["c.csv", "in/", "in/../c.csv", "in/2024/"]);
}

#[test]
fn a_download_goes_on_however_often_it_breaks_off() {
    let store = StandIn::start();
    store.put("in/a.csv", &lines(0..800));
    let mut it = Staged::start(&format!("{} {TABLE}", store.stage("b")));
    assert_eq!(it.load("@b"), ["a.csv loaded 800"]);
    assert_eq!(it.client.row("SELECT bool_and(v = 'value ' || k) FROM t"), "t");
}

#[test]
fn the_same_key_at_another_endpoint_is_another_file_unless_it_has_the_same_bytes() {
    let stores = [StandIn::start(), StandIn::start()];
    for (store, own) in stores.iter().zip(["1,a\n", "2,b\n"]) {
        store.put("in/own.csv", own);
        store.put("in/same.csv", "3,c\n");
    }
    let mut it =
        Staged::start(&format!("{} {} {TABLE}", stores[0].stage("a"), stores[1].stage("b")));
    assert_eq!(it.load("@a"), ["own.csv loaded 1", "same.csv loaded 1"]);
    assert_eq!(it.load("@b"), ["own.csv loaded 1", "same.csv skipped 0"]);
    stores[0].put("in/own.csv", "1,a\n4,d\n");
    assert_eq!(it.load("@a"), ["own.csv loaded 1", "same.csv skipped 0"]);
    assert_eq!(it.load("@b"), ["own.csv skipped 0", "same.csv skipped 0"]);
}
