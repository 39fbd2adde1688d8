//! Stages in a real S3 server.

use freshet_tests::{Minio, Sql, Staged, eventually};

const FILES: usize = 1010;

#[test]
fn over_a_thousand_files_load_once_although_the_server_goes_away() {
    let Some(mut minio) = Minio::start() else { return };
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
    let report = it.load("@b");
    assert_eq!((count(report.clone(), "7.csv reloaded 1"), count(report, " skipped ")), (1, FILES));
    it.load("@b/100 PURGE = true");
    assert_eq!(it.client.rows("LIST @b/100"), [""; 0]);

    assert_eq!(it.client.error_state("LIST @lost"), "58P01");
    assert_eq!(it.client.error_state("CREATE STAGE x URL = 's3://files'"), "42P17");
    assert_eq!(it.client.error_state("CREATE CONNECTION x TO AWS (REGION 'r')"), "42P17");
    assert_eq!(it.client.error_state("DROP CONNECTION aws"), "2BP01");
    it.client.run("ALTER SECRET key AS 'swordfish, but wrong'");
    let error = it.client.try_rows("LIST @b").unwrap_err();
    assert_eq!(error.state, "42501");
    assert!(!format!("{error:?}{}", it.server.log()).contains("swordfish"));
}
