//! Who keeps history from being compacted, and for how long.

use freshet_tests::{Follower, Server, Sql, Wire, eventually};
use postgres::Client;
use rustix::process::Signal;

/// An update of `hot` logs 2 MB.
pub const TABLES: &str = "
    CREATE TABLE hot AS SELECT k, 0 AS n, repeat('x', 10000) AS pad FROM generate_series(1, 100) k;
    CREATE TABLE cold AS SELECT k, 0 AS n, repeat('x', 10000) AS pad FROM generate_series(1, 3000) k";

/// Updates `hot` until its present history is gone. Returns how often that was.
pub fn churn_until_compacted(client: &mut Client) -> usize {
    let past = format!("SELECT FROM hot AS OF '{}'::timestamptz", client.row("SELECT mz_now()"));
    let mut updates = 0;
    eventually(|| {
        client.run("UPDATE hot SET n = n + 1");
        updates += 1;
        assert!(updates < 200, "the history is still held");
        // The second is for a read during which it goes.
        client.try_rows(&past).map_err(|it| assert!(["22023", "72000"].contains(&&*it.state))).err()
    });
    updates
}

#[test]
fn a_reader_that_stalls_holds_only_what_it_reads() {
    let server = Server::start();
    let (client, holder) = (&mut server.connect(), &mut server.connect());
    client.run(TABLES);
    client.run("CREATE VIEW plain AS SELECT n, pad FROM cold");
    let scripts = [
        "Query SELECT * FROM plain",
        "Query COPY cold (n, pad) TO STDOUT",
        "Parse - - SELECT n, pad FROM cold\nBind - - - -\nExecute -\nSync",
    ];
    let stalled = scripts.map(|script| {
        let mut wire = Wire::connect(server.endpoint());
        wire.send(script);
        wire.read();
        wire
    });
    holder.run("BEGIN; DECLARE c CURSOR WITH HOLD FOR SELECT n, pad FROM cold; COMMIT");
    client.run("UPDATE cold SET n = 1 WHERE k > 2990");
    churn_until_compacted(client);

    let rows = holder.rows("FETCH ALL c");
    assert_eq!(rows.iter().filter(|row| row.starts_with("0|")).count(), 3000);
    for mut wire in stalled {
        let messages = wire.read_through("Ready");
        let rows = messages.iter().filter(|it| it.len() > 10000 && !it[..20].contains('1'));
        assert_eq!(rows.count(), 3000, "{:.100}", messages[messages.len() - 2]);
    }
}

#[test]
fn a_transaction_past_the_limit_loses_that_table_alone_and_retained_history_stays() {
    let server = Server::with_flags(&["--history-limit", "4"]);
    let [client, reader, writer] = &mut [(); 3].map(|()| server.connect());
    client.run(&TABLES.replace("3000", "10"));
    client.run(
        "ALTER TABLE hot ADD PRIMARY KEY (k);
         CREATE MATERIALIZED VIEW kept WITH (RETAIN HISTORY FOR '1h') AS SELECT * FROM hot",
    );
    reader.run("BEGIN; SELECT FROM cold");
    writer.run("BEGIN; INSERT INTO cold SELECT k, n FROM hot WHERE k = 1");
    client.run("UPDATE cold SET n = 1");
    assert!(churn_until_compacted(client) > 3);

    assert_eq!(reader.row("SELECT max(cold.n), max(kept.n) FROM cold, kept"), "0|0");
    for sql in
        ["SELECT max(n) FROM hot", "SELECT n FROM hot WHERE k = 1", "INSERT INTO hot VALUES (0)"]
    {
        reader.run("SAVEPOINT s");
        assert_eq!(reader.error_state(sql), "72000", "{sql}");
        reader.run("ROLLBACK TO s");
    }
    assert_eq!(writer.error_state("COMMIT"), "72000");
}

#[test]
fn a_view_that_never_converges_lets_its_input_go() {
    let server = Server::with_workers(1);
    let client = &mut server.connect();
    client.run(&TABLES.replace("3000", "1"));
    client.run(
        "CREATE MATERIALIZED VIEW endless AS
         WITH MUTUALLY RECURSIVE x (k int) AS (SELECT k FROM hot EXCEPT SELECT k FROM x) TABLE x",
    );
    churn_until_compacted(client);
}

#[test]
fn a_view_past_the_limit_is_built_anew_and_its_subscriber_is_told() {
    let server = Server::with_flags(&["--history-limit", "4"]).on_processes(1, "");
    let (client, subscriber) = (&mut server.connect(), &mut server.connect());
    client.run(&TABLES.replace("3000", "1"));
    client.run(
        "CREATE CLUSTER local;
         CREATE MATERIALIZED VIEW total AS SELECT sum(n) FROM hot;
         CREATE MATERIALIZED VIEW above IN CLUSTER local AS SELECT sum / 100 AS n FROM total",
    );
    assert_eq!(client.row("TABLE above"), "0");
    subscriber.run("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE total; FETCH 1 c");
    server.workers[0].signal(Signal::STOP);
    let updates = churn_until_compacted(client) + churn_until_compacted(client);
    server.workers[0].signal(Signal::CONT);

    let read = |client: &mut Client| {
        client.try_rows("TABLE above").map_err(|error| assert_eq!(error.state, "72000")).ok()
    };
    assert_eq!(eventually(|| read(client)), [updates.to_string()]);
    assert_eq!(eventually(|| subscriber.try_rows("FETCH ALL c").err()).state, "72000");
    let mut follower = Follower::of(server.endpoint(), "above");
    client.run("UPDATE hot SET n = 0");
    follower.catch_up(client);
    assert_eq!(follower.rows(), ["0"]);
}

#[test]
fn a_view_with_retained_history_has_all_of_it_however_far_it_falls_behind() {
    let server = Server::with_flags(&["--history-limit", "1"]).on_processes(1, "");
    let client = &mut server.connect();
    client.run(&TABLES.replace("3000", "1"));
    client.run(
        "CREATE MATERIALIZED VIEW beneath AS SELECT DISTINCT n FROM hot;
         CREATE MATERIALIZED VIEW v WITH (RETAIN HISTORY FOR '1h') AS SELECT max(n) FROM beneath",
    );
    server.workers[0].signal(Signal::STOP);
    let update = |_| {
        client.run("UPDATE hot SET n = n + 1; SELECT pg_sleep(0.1)");
        client.row("SELECT mz_now()")
    };
    let times = Vec::from_iter((0..8).map(update));
    server.workers[0].signal(Signal::CONT);
    for (n, time) in (1..).zip(times) {
        assert_eq!(client.row(&format!("TABLE v AS OF '{time}'::timestamptz")), i32::to_string(&n));
    }
}

#[test]
fn a_restart_gives_a_hold_no_new_allowance() {
    let mut server = Server::with_flags(&["--history-limit", "8"]);
    let client = &mut server.connect();
    client.run(&TABLES.replace("3000", "1"));
    client
        .run("CREATE CLUSTER c; CREATE MATERIALIZED VIEW v IN CLUSTER c AS SELECT max(n) FROM hot");
    client.run("ALTER CLUSTER c PAUSE");
    let past = format!("SELECT FROM hot AS OF '{}'::timestamptz", client.row("SELECT mz_now()"));
    let is_gone = (0..8).any(|_| {
        server.restart();
        let client = &mut server.connect();
        (0..2).for_each(|_| client.run("UPDATE hot SET n = n + 1; COMMIT; SELECT pg_sleep(0.25)"));
        client.try_rows(&past).is_err()
    });
    assert!(is_gone);
}

#[test]
fn a_suspended_view_keeps_its_retained_history() {
    let mut server = Server::with_flags(&["--dataflow-memory", "16"]);
    let client = &mut server.connect();
    client.run(
        "CREATE TABLE t AS SELECT 1 AS n;
         CREATE MATERIALIZED VIEW beneath AS
         SELECT count(DISTINCT repeat('x', 100000) || i) AS c FROM t, generate_series(1, n) i;
         CREATE MATERIALIZED VIEW v WITH (RETAIN HISTORY FOR '1h') AS SELECT c FROM beneath;
         CREATE INDEX ON v (c)",
    );
    let mut history = Vec::new();
    let mut set = |client: &mut Client, n: i32| {
        client.run(&format!("UPDATE t SET n = {n}"));
        let expected = if n < 1000 {
            eventually(|| client.try_rows("TABLE v").ok());
            Ok(vec![n.to_string()])
        } else {
            assert_eq!(client.error_state("TABLE v"), "53200");
            Err("55000".to_owned())
        };
        // A commit elsewhere moves the time past the last one that the view has completed.
        client.run("CREATE TEMP TABLE other (); DROP TABLE other; CREATE SCHEMA s");
        client.run("DROP SCHEMA s");
        history.push((client.row("SELECT mz_now()"), expected));
    };
    [2, 2000, 3, 4, 2000].into_iter().for_each(|n| set(client, n));
    server.restart();
    set(&mut server.connect(), 5);
    for _ in 0..2 {
        let client = &mut server.connect();
        for (time, expected) in &history {
            for filter in ["", "WHERE c > 0"] {
                let read = format!("SELECT c FROM v {filter} AS OF '{time}'::timestamptz");
                assert_eq!(&client.try_rows(&read).map_err(|it| it.state), expected, "{read}");
            }
        }
        assert_eq!(client.row("TABLE v"), "5");
        assert!(server.terminate().success());
        server.restart();
    }
}

#[test]
fn replacing_a_suspended_view_keeps_its_retained_history() {
    let server = Server::with_flags(&["--dataflow-memory", "16"]);
    let client = &mut server.connect();
    client.run(
        "CREATE TABLE t AS SELECT 1 AS n;
         CREATE MATERIALIZED VIEW v WITH (RETAIN HISTORY FOR '1h') AS
         SELECT count(DISTINCT repeat('x', 100000) || i) AS c FROM t, generate_series(1, n) i",
    );
    let past = format!("TABLE v AS OF '{}'::timestamptz", client.row("SELECT mz_now()"));
    client.run("UPDATE t SET n = 2000");
    assert_eq!(client.error_state("TABLE v"), "53200");
    client.run("CREATE REPLACEMENT MATERIALIZED VIEW r FOR v AS SELECT n::bigint AS c FROM t");
    client.run("ALTER MATERIALIZED VIEW v APPLY REPLACEMENT r");
    assert_eq!(client.row("TABLE v"), "2000");
    assert_eq!(client.row(&past), "1");
}
