//! What clients see of each other's commits.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use freshet_tests::{Server, Sql, Waiting, bank};
use postgres::Client;
use rand::SeedableRng;
use rand::rngs::StdRng;

/// Runs `work` on each of `clients` connections at once.
pub fn together(server: &Server, clients: usize, work: impl Fn(usize, &mut Client) + Sync) {
    thread::scope(|scope| {
        for number in 0..clients {
            let work = &work;
            scope.spawn(move || work(number, &mut server.connect()));
        }
    });
}

/// Runs `write` on `writers` connections, and `read` on one more until they have all ended.
pub fn while_writing(
    server: &Server,
    writers: usize,
    write: impl Fn(usize, &mut Client) + Send + Sync,
    mut read: impl FnMut(&mut Client),
) {
    thread::scope(|scope| {
        let writing = scope.spawn(|| together(server, writers, write));
        let client = &mut server.connect();
        while !writing.is_finished() {
            read(client);
        }
        read(client);
    });
}

fn a_read_reflects_every_acknowledged_commit(workers: usize) {
    const WRITERS: usize = 3;
    const COMMITS: usize = 40;
    let server = Server::with_workers(workers);
    server.connect().run(
        "CREATE TABLE events (writer int, n int);
         CREATE INDEX ON events (writer);
         CREATE MATERIALIZED VIEW first AS SELECT DISTINCT writer, n FROM events;
         CREATE VIEW second AS SELECT writer, count(*) AS n FROM first GROUP BY writer;
         CREATE INDEX ON second (writer);
         CREATE MATERIALIZED VIEW third AS
             SELECT s.writer, s.n FROM second s JOIN events e ON (e.writer, e.n) = (s.writer, s.n);
         CREATE INDEX ON third (writer);
         CREATE MATERIALIZED VIEW fourth AS SELECT coalesce(sum(n), 0) AS n FROM third",
    );
    let acknowledged = AtomicUsize::new(0);
    let write = |writer, client: &mut Client| {
        let other = &mut server.connect();
        for n in 1..=COMMITS {
            client.run(&format!("INSERT INTO events VALUES ({writer}, {n})"));
            acknowledged.fetch_add(1, Ordering::SeqCst);
            // Each relation in turn is the first to be read after a commit.
            let relation = ["events", "first", "second", "third"][n % 4];
            let read = format!("SELECT max(n) FROM {relation} WHERE writer = {writer}");
            assert_eq!(other.row(&read), n.to_string(), "{relation}");
        }
    };
    let mut seen = 0;
    while_writing(&server, WRITERS, write, |client| {
        let at_least = acknowledged.load(Ordering::SeqCst).max(seen);
        let row = client.row("SELECT n, (SELECT count(*) FROM events) FROM fourth");
        let (in_view, in_table) = row.split_once('|').unwrap();
        assert_eq!(in_view, in_table);
        seen = in_view.parse().unwrap();
        assert!(seen >= at_least, "read {seen} commits after {at_least}");
    });
    assert_eq!(seen, WRITERS * COMMITS);
}

#[test]
fn a_read_reflects_every_acknowledged_commit_with_one_worker() {
    a_read_reflects_every_acknowledged_commit(1);
}

#[test]
fn a_read_reflects_every_acknowledged_commit_with_four_workers() {
    a_read_reflects_every_acknowledged_commit(4);
}

#[test]
fn a_banks_views_always_agree_with_its_journal() {
    let server = Server::with_workers(3);
    bank::open(&mut server.connect());
    let write = |teller, client: &mut Client| {
        let random = &mut StdRng::seed_from_u64(teller as u64);
        (0..30).for_each(|serial| bank::transfer(client, teller, serial, random).unwrap());
    };
    let mut transfers = Vec::new();
    while_writing(&server, 4, write, |client| {
        transfers = bank::audit(client).into_values().collect()
    });
    assert_eq!(transfers, [30; 4]);
}

#[test]
fn single_statements_on_one_row_lose_no_update_and_see_no_conflict() {
    let server = Server::start();
    let client = &mut server.connect();
    client.run(
        "CREATE TABLE counter (k int PRIMARY KEY, n int); INSERT INTO counter VALUES (1, 0);
         CREATE MATERIALIZED VIEW doubled AS SELECT 2 * n FROM counter",
    );
    together(&server, 6, |_, client| {
        (0..25).for_each(|_| client.run("UPDATE counter SET n = n + 1 WHERE k = 1"));
    });
    assert_eq!(client.row("SELECT * FROM counter, doubled"), "1|150|300");
}

#[test]
fn one_of_the_clients_that_race_for_a_key_or_a_name_wins() {
    let server = Server::start();
    server.connect().run("CREATE TABLE t (k int PRIMARY KEY, client int)");
    let wins = AtomicUsize::new(0);
    together(&server, 4, |number, client| {
        for k in 0..20 {
            let insert = format!("INSERT INTO t VALUES ({k}, {number})");
            for (sql, loss) in [(insert, "23505"), (format!("CREATE TABLE t{k} (k int)"), "42P07")]
            {
                match client.try_rows(&sql) {
                    Ok(_) => drop(wins.fetch_add(1, Ordering::SeqCst)),
                    Err(error) => assert_eq!(error.state, loss, "{error}"),
                }
            }
        }
    });
    assert_eq!(wins.into_inner(), 40);
    assert_eq!(server.connect().row("SELECT count(*), count(DISTINCT k) FROM t"), "20|20");
}

#[test]
fn replacing_a_chain_of_views_under_writes_never_shows_a_gap() {
    const CHAIN: &str = "
        CREATE MATERIALIZED VIEW parity AS SELECT n % 2 AS odd, count(*) AS n FROM t GROUP BY 1;
        CREATE INDEX ON parity (odd);
        CREATE MATERIALIZED VIEW size AS SELECT coalesce(sum(n), 0) AS n FROM parity";
    let server = Server::start();
    server.connect().run(&format!("CREATE TABLE t (n int); {CHAIN}"));
    let write = |number, client: &mut Client| match number {
        0 => (0..15).for_each(|_| {
            client.run(&format!("BEGIN; DROP MATERIALIZED VIEW parity CASCADE; {CHAIN}; COMMIT"));
        }),
        _ => (0..60).for_each(|n| client.run(&format!("INSERT INTO t VALUES ({n})"))),
    };
    while_writing(&server, 3, write, |client| {
        assert_eq!(client.row("SELECT n - (SELECT count(*) FROM t) FROM size"), "0");
    });
    assert_eq!(server.connect().row("SELECT * FROM size"), "120");
}

#[test]
fn a_long_transaction_keeps_its_snapshot_of_tables_views_and_indexes() {
    let server = Server::start();
    let (reader, writer) = (&mut server.connect(), &mut server.connect());
    writer.run(
        "CREATE TABLE t (k int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0);
         CREATE MATERIALIZED VIEW m AS SELECT k, n + 1 AS n FROM t;
         CREATE VIEW v AS SELECT k, n + 2 AS n FROM t;
         CREATE INDEX ON v (k)",
    );
    let read = "SELECT t.n, m.n, v.n FROM t, m, v WHERE v.k = 1";
    reader.run("BEGIN; SELECT * FROM t");
    for n in 1..=50 {
        writer.run("UPDATE t SET n = n + 1");
        assert_eq!(writer.row(read), format!("{n}|{}|{}", n + 1, n + 2));
    }
    assert_eq!(reader.row(read), "0|1|2");
    let dropping = Waiting::start(&server, "DROP TABLE t CASCADE");
    assert_eq!(reader.row(read), "0|1|2");
    reader.run("COMMIT");
    dropping.finish().unwrap();
    assert_eq!(reader.error_state(read), "42P01");
}

#[test]
fn a_client_that_leaves_has_its_transaction_rolled_back() {
    let server = Server::start();
    let client = &mut server.connect();
    client.run("CREATE TABLE t (k int PRIMARY KEY)");
    let mut leaver = server.connect();
    leaver.run("BEGIN; INSERT INTO t VALUES (1), (2); CREATE TABLE u (k int)");
    leaver.close().unwrap();
    client.run("INSERT INTO t VALUES (1); CREATE TABLE u (other text)");
    assert_eq!(client.rows("SELECT * FROM t"), ["1"]);
}
