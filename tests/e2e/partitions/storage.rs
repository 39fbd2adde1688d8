//! Only leaves store rows, and yet each table above them has its own contents and history.

use freshet_tests::{Follower, Postgres, Server, Sql, Waiting, await_rows};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::alike;
use crate::truncation::{await_true, stored_bytes};

const NOW: &str = "SELECT (extract(epoch FROM mz_now()) * 1000000)::bigint";

const DEEP: &str = "
    CREATE TABLE t (k int, v text) PARTITION BY RANGE (k);
    CREATE TABLE upper PARTITION OF t DEFAULT PARTITION BY RANGE (k);
    CREATE TABLE lower PARTITION OF upper DEFAULT PARTITION BY RANGE (k);
    CREATE TABLE leaf PARTITION OF lower DEFAULT;";

#[test]
fn a_row_takes_the_same_room_however_deep_it_lies() {
    let [flat, deep] = ["CREATE TABLE t (k int, v text);", DEEP].map(|tables| {
        let server = Server::start();
        let client = &mut server.connect();
        client.run(&format!(
            "{tables} INSERT INTO t SELECT k, md5(k::text) FROM generate_series(1, 60000) k"
        ));
        assert_eq!(client.row("SELECT count(*) FROM t"), "60000");
        stored_bytes(&server)
    });
    assert!(flat > 60000 * 16 && deep < flat * 11 / 10, "{deep} bytes against {flat}");
}

#[test]
fn a_dropped_partition_gives_back_its_files_once_no_reader_needs_them() {
    let server = Server::start();
    let [mut client, mut old] = [server.connect(), server.connect()];
    client.run(&format!(
        "{DEEP} INSERT INTO t SELECT k, md5(k::text) FROM generate_series(1, 60000) k"
    ));
    client.run("CREATE MATERIALIZED VIEW n AS SELECT count(*) FROM t");
    assert_eq!(client.row("TABLE n"), "60000");
    let full = stored_bytes(&server);
    old.run("BEGIN; SELECT 1");
    client.run("DROP TABLE leaf");
    assert_eq!(client.row("SELECT *, (SELECT count(*) FROM t) FROM n"), "0|0");
    assert_eq!(old.row("SELECT count(*) FROM t"), "60000");
    old.run("COMMIT");
    await_true("the rows stay", || stored_bytes(&server) < full / 10);
}

#[test]
fn a_read_of_a_parent_loses_to_each_way_in_which_its_rows_change() {
    let server = Server::start();
    let [mut client, mut other] = [server.connect(), server.connect()];
    client.run(&format!("{DEEP} CREATE TABLE notes (n int); CREATE TABLE one (v text, k int); INSERT INTO one VALUES ('a', 1)"));
    let changes = [
        ("CREATE TABLE far PARTITION OF t FOR VALUES FROM (100) TO (200)", false),
        ("INSERT INTO far VALUES (100, 'a')", false),
        ("ALTER TABLE upper ATTACH PARTITION one FOR VALUES FROM (1) TO (2)", true),
        ("UPDATE one SET v = 'b'", true),
        ("TRUNCATE far", false),
        ("DELETE FROM one", true),
        ("INSERT INTO one SELECT md5(n::text), 1 FROM generate_series(1, 50000) n", true),
        ("TRUNCATE one", true),
    ];
    for (change, conflicts) in changes {
        client.run("BEGIN; INSERT INTO notes SELECT count(*) FROM t WHERE k = 1");
        other.run(change);
        let state = client.try_rows("COMMIT").err().map(|error| error.state);
        assert_eq!(state.as_deref(), conflicts.then_some("40001"), "{change}");
    }
    client.run("BEGIN; INSERT INTO notes SELECT count(*) FROM t WHERE k = 1");
    let detaching = Waiting::start(&server, "ALTER TABLE upper DETACH PARTITION one");
    client.run("COMMIT");
    detaching.finish().unwrap();
}

#[test]
fn an_index_on_a_parent_shows_a_transaction_its_own_changes() {
    let (server, postgres) = (Server::start(), Postgres::start());
    let both = &mut [server.connect(), postgres.connect()];
    let setup = "CREATE TABLE one (v text, k int); CREATE INDEX by_v ON t (v);
        ALTER TABLE t ATTACH PARTITION one FOR VALUES FROM (1) TO (5);
        INSERT INTO t SELECT k, 'a' FROM generate_series(1, 8) k";
    assert!(alike(both, &format!("{DEEP} {setup}")));
    let sql = "SELECT bool_and(hydrated) FROM freshet_catalog.dataflows";
    await_rows(&mut both[0], sql, &["t"]);
    for change in [
        "BEGIN; UPDATE one SET v = 'b' WHERE k = 1",
        "DELETE FROM t WHERE k IN (2, 6)",
        "UPDATE t SET k = 9 - k WHERE k IN (3, 5)",
        "INSERT INTO leaf VALUES (20, 'a')",
        "SAVEPOINT s; TRUNCATE leaf",
        "ROLLBACK TO s; ALTER TABLE t DETACH PARTITION one",
    ] {
        assert!(alike(both, change));
        assert!(alike(both, "SELECT k FROM t WHERE v = 'a'"));
    }
}

#[test]
fn a_volatile_default_fills_each_row_once_for_the_whole_tree() {
    let server = Server::start();
    let client = &mut server.connect();
    client.run(&format!("{DEEP} INSERT INTO t SELECT generate_series(1, 3); CREATE SEQUENCE s"));
    client.run("ALTER TABLE t ADD n int NOT NULL DEFAULT nextval('s'), ADD UNIQUE (k, n)");
    assert_eq!(client.sorted_rows("SELECT n FROM t JOIN leaf USING (k, n)"), ["1", "2", "3"]);
    assert_eq!(client.error_state("ALTER TABLE t ADD id serial"), "0A000");
}

fn random_statement(random: &mut StdRng) -> String {
    let (n, k) = (random.random_range(0..4), random.random_range(0..40));
    let (leaf, parent) = (format!("leaf{n}"), if n < 2 { "middle" } else { "root" });
    let bound = format!("FOR VALUES FROM ({}) TO ({})", 10 * n, 10 * n + 10);
    let column = ["a", "b"][k % 2];
    match random.random_range(0..40) {
        0..14 => format!(
            "INSERT INTO root (k, v) SELECT i, i % 3 FROM generate_series({k}, {k} + 1) i ON CONFLICT (k) DO UPDATE SET v = root.v + 1"
        ),
        14..17 => {
            format!("UPDATE root SET k = {k} WHERE k = (SELECT min(k) FROM root WHERE k > {n} * 9)")
        }
        17..20 => format!("UPDATE {leaf} SET {column} = k WHERE k > {k}"),
        20 => format!("DELETE FROM {parent} WHERE k < {k} AND v = 1"),
        21 => format!("TRUNCATE {leaf}"),
        22..24 => format!("ALTER TABLE {parent} DETACH PARTITION {leaf}"),
        24..28 => format!("ALTER TABLE {parent} ATTACH PARTITION {leaf} {bound}"),
        28..30 => format!("DROP TABLE {leaf}"),
        30..34 => format!("CREATE TABLE {leaf} PARTITION OF {parent} {bound}"),
        34..36 => format!("ALTER TABLE root ADD {column} int DEFAULT {k}"),
        36 => format!("ALTER TABLE root DROP {column}"),
        37 => format!(
            "ALTER TABLE root ALTER {column} TYPE numeric USING {column} + k, ADD UNIQUE (k, {column})"
        ),
        38 => format!(
            "ALTER TABLE {parent} DETACH PARTITION {leaf}; ALTER TABLE {leaf} DROP {column}, ADD {column} int DEFAULT 5; ALTER TABLE {parent} ATTACH PARTITION {leaf} {bound}"
        ),
        _ => format!("SELECT * FROM root WHERE k = {k}"),
    }
}

#[test]
fn a_parent_keeps_its_history_through_alterations_and_crashes() {
    let (mut server, postgres) = (Server::start(), Postgres::start());
    let seed = std::env::var("FRESHET_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (both, random) =
        (&mut [server.connect(), postgres.connect()], &mut StdRng::seed_from_u64(seed));
    let root = "CREATE TABLE root (k int PRIMARY KEY, v int) PARTITION BY RANGE (k)";
    let middle =
        "CREATE TABLE middle PARTITION OF root FOR VALUES FROM (0) TO (20) PARTITION BY RANGE (k)";
    let view = "VIEW m AS SELECT v, sum(k) FROM root GROUP BY v";
    both[0].run(&format!(
        "{root} WITH (RETAIN HISTORY FOR '1h'); {middle}; CREATE MATERIALIZED {view}"
    ));
    both[1].run(&format!("{root}; {middle}; CREATE {view}"));
    let (mut history, mut checked) = (Vec::new(), 0);
    for _ in 0..4 {
        let mut follower = Follower::of(server.endpoint(), "(SELECT k, v FROM middle)");
        for _ in 0..150 {
            let count = random.random_range(1..4);
            let sql = Vec::from_iter((0..count).map(|_| random_statement(random))).join("; ");
            let read = ["TABLE root", "TABLE m", "TABLE middle"][random.random_range(0..3)];
            if !alike(both, &format!("{sql}; SELECT 1")) {
                continue;
            }
            alike(both, read);
            // History starts anew where rows are written anew, or get a constraint.
            if sql.contains("USING") {
                history.clear();
            }
            history.push((both[0].row(NOW), both[1].sorted_rows("SELECT k, v FROM root")));
        }
        follower.catch_up(&mut both[0]);
        assert_eq!(follower.rows(), both[1].sorted_rows("SELECT k, v FROM middle"));
        server.restart();
        both[0] = server.connect();
        assert!(alike(both, "TABLE m") && alike(both, "TABLE root"));
        for (time, rows) in &history {
            assert_eq!(both[0].sorted_rows(&format!("SELECT k, v FROM root AS OF {time}")), *rows);
            checked += 1;
        }
        if let Some((time, _)) = history.first() {
            let sql = format!(
                "SUBSCRIBE (SELECT k, v FROM root) AS OF {time} UP TO {}",
                both[0].row(NOW)
            );
            let diffs = both[0]
                .rows(&sql)
                .into_iter()
                .map(|row| row.split('|').nth(1).unwrap().parse::<i64>());
            assert_eq!(
                diffs.sum::<Result<i64, _>>().unwrap().to_string(),
                both[1].row("SELECT count(*) FROM root")
            );
        }
    }
    assert!(checked > 40, "only {checked} past times were read");
}
