//! `ALTER TABLE` beside crashes, writers, subscribers and history.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use freshet_tests::{Server, Sql, churn, migrations};
use postgres::Client;

const NOW: &str = "SELECT (extract(epoch FROM mz_now()) * 1000000)::bigint";

#[test]
fn random_migrations_equal_postgresql() {
    migrations::run(&mut Server::start(), &churn::Options { steps: 2000, seed: 1 }).unwrap();
}

#[test]
fn views_go_on_reading_their_own_version_after_each_crash() {
    let mut server = Server::start();
    server.connect().run(
        "CREATE TABLE t (junk text, k int, v int); INSERT INTO t VALUES ('x', 0, 1);
         CREATE MATERIALIZED VIEW total AS SELECT count(k), sum(v) FROM t;
         CREATE INDEX ON t (v)",
    );
    let changes = [
        "ADD w int NOT NULL DEFAULT 7",
        "DROP junk",
        "ADD PRIMARY KEY (k)",
        "ALTER w TYPE text USING 'w' || w",
        "ADD id serial UNIQUE",
        "RENAME w TO word",
        "DROP CONSTRAINT t_pkey",
    ];
    for (round, change) in (1..).zip(changes) {
        server.connect().run(&format!(
            "UPDATE t SET v = v + 1; ALTER TABLE t {change}; INSERT INTO t (k, v) VALUES ({round}, 1)"
        ));
        server.restart();
        let (client, rows) = (&mut server.connect(), round + 1);
        assert_eq!(
            client.row("TABLE total"),
            format!("{rows}|{}", rows * (rows + 1) / 2),
            "{change}"
        );
        assert_eq!(client.row("SELECT k FROM t WHERE v = 1"), round.to_string(), "{change}");
    }
    let client = &mut server.connect();
    assert_eq!(client.row("SELECT * FROM t WHERE k = 0"), "0|8|w7|1");
    assert_eq!(client.row("SELECT count(DISTINCT id), min(word) FROM t"), "8|7");
}

#[test]
fn names_comments_and_labels_survive_a_crash() {
    let mut server = Server::start();
    server.connect().run(
        "CREATE SCHEMA s; CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE TABLE t (m mood);
         INSERT INTO t VALUES ('sad'), ('glad');
         CREATE VIEW v AS SELECT m, 't'::regclass AS source FROM t WHERE m > 'sad';
         COMMENT ON COLUMN t.m IS 'how it is';
         ALTER TYPE mood ADD VALUE 'ok' AFTER 'sad'; ALTER TYPE mood RENAME VALUE 'sad' TO 'low';
         ALTER TABLE t RENAME m TO n; ALTER TABLE t RENAME TO u; ALTER TABLE u SET SCHEMA s",
    );
    server.restart();
    let client = &mut server.connect();
    client.run("INSERT INTO s.u VALUES ('ok')");
    assert_eq!(client.rows("SELECT * FROM v ORDER BY m"), ["ok|s.u", "glad|s.u"]);
    assert_eq!(client.row("SELECT col_description('s.u'::regclass, 1)"), "how it is");
    assert_eq!(
        client.row("SHOW CREATE VIEW v"),
        "v|CREATE VIEW public.v AS SELECT n AS m, 's.u'::regclass AS source FROM s.u WHERE n > 'low'"
    );
}

#[test]
fn a_rewrite_larger_than_memory_holds_is_all_or_nothing() {
    let mut server = Server::start();
    let client = &mut server.connect();
    client.run(
        "CREATE TABLE t AS SELECT k, repeat('x', 4000) AS wide FROM generate_series(1, 6000) k;
         CREATE MATERIALIZED VIEW total AS SELECT sum(k) FROM t",
    );
    // The twins lie in different pieces of the rewrite.
    let twins = "INSERT INTO t VALUES (1); ALTER TABLE t ADD PRIMARY KEY (k)";
    assert_eq!(client.error_state(twins), "23505");
    let change = "ALTER TABLE t ALTER wide TYPE text USING wide || k, ADD PRIMARY KEY (k)";
    client.run(&format!("BEGIN; {change}"));

    let summary = "SELECT count(*), max(length(wide)), (TABLE total) FROM t";
    server.restart();
    assert_eq!(server.connect().row(summary), "6000|4000|18003000");
    server.connect().run(change);
    server.restart();
    let client = &mut server.connect();
    assert_eq!(client.error_state("INSERT INTO t VALUES (6000)"), "23505");
    client.run("DELETE FROM t WHERE k = 3000");
    assert_eq!(client.row(summary), "5999|4004|18000000");
}

#[test]
fn writers_beside_alterations_lose_nothing_and_never_fail() {
    let mut server = Server::start();
    let client = &mut server.connect();
    client.run(
        "CREATE TABLE t AS SELECT k, 0 AS n FROM generate_series(0, 19) k;
         CREATE MATERIALIZED VIEW total AS SELECT sum(n) FROM t; CREATE INDEX ON t (k)",
    );
    let is_done = AtomicBool::new(false);
    let write = |mut client: Client| {
        let mut count = 0;
        while !is_done.load(Ordering::Relaxed) {
            client.run(&format!("UPDATE t SET n = n + 1 WHERE k = {}", count % 20));
            count += 1;
            assert_eq!(client.row("SELECT (TABLE total) = sum(n), count(*) FROM t"), "t|20");
        }
        count
    };
    let changes = [
        "ADD extra int DEFAULT 1",
        "ADD PRIMARY KEY (k)",
        "ALTER extra TYPE text",
        "ALTER extra SET NOT NULL",
        "DROP extra",
        "DROP CONSTRAINT t_pkey",
    ];
    let acknowledged: u32 = thread::scope(|scope| {
        let writers = [(); 3].map(|()| server.connect()).map(|it| scope.spawn(|| write(it)));
        let mut changes = changes.iter().cycle().take(120);
        let outcome =
            changes.try_for_each(|it| client.try_rows(&format!("ALTER TABLE t {it}")).map(drop));
        is_done.store(true, Ordering::Relaxed);
        outcome.unwrap();
        writers.into_iter().map(|writer| writer.join().unwrap()).sum()
    });
    server.restart();
    let sums = server.connect().row("SELECT sum(n), (TABLE total) FROM t");
    assert_eq!(sums, format!("{acknowledged}|{acknowledged}"));
}

#[test]
fn a_subscription_lasts_until_it_loses_a_column() {
    let server = Server::start();
    let client = &mut server.connect();
    client.run("CREATE TABLE t (k int, v int); INSERT INTO t VALUES (1, 10)");
    let [mut table, mut query] = ["t", "(SELECT k FROM t)"].map(|source| {
        let mut reader = server.connect();
        reader.run(&format!("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE {source}"));
        reader
    });
    let next = |reader: &mut Client| reader.row("FETCH 1 c").split_once('|').unwrap().1.to_owned();
    assert_eq!([next(&mut table), next(&mut query)], ["1|1|10", "1|1"]);

    client.run("ALTER TABLE t ADD w int DEFAULT 5, ADD PRIMARY KEY (k)");
    client.run("UPDATE t SET w = 6");
    client.run("INSERT INTO t VALUES (2, 20, 7)");
    client.run("ALTER TABLE t DROP v");
    client.run("INSERT INTO t VALUES (3, 8)");
    assert_eq!(next(&mut table), "1|2|20");
    assert_eq!(table.error_state("FETCH 1 c"), "55000");
    assert_eq!([next(&mut query), next(&mut query)], ["1|2", "1|3"]);
    client.run("DROP TABLE t");
    assert_eq!(query.error_state("FETCH 1 c"), "42P01");
}

#[test]
fn history_has_the_present_columns_and_ends_at_a_rewrite() {
    let mut server = Server::start();
    let client = &mut server.connect();
    client.run("CREATE TABLE t (k int, v int) WITH (RETAIN HISTORY FOR '1h'); INSERT INTO t VALUES (1, 10)");
    let then = format!("SELECT * FROM t AS OF {}", client.row(NOW));
    client.run("ALTER TABLE t ADD w int DEFAULT 5, DROP k; UPDATE t SET v = 11, w = 6");
    assert_eq!(client.rows(&then), ["10|5"]);
    client.run("ALTER TABLE t ALTER v TYPE text");
    assert_eq!(client.error_state(&then), "22023");
    server.restart();
    assert_eq!(server.connect().error_state(&then), "22023");
}
