//! Advisory locks.

use freshet_tests::{Server, Sql, Wire, eventually};

const TRY: &str = "SELECT pg_try_advisory_xact_lock(1)";

#[test]
fn a_session_lock_is_counted_and_ends_with_its_session() {
    let server = Server::start();
    let [mut holder, mut other] = [server.connect(), server.connect()];
    holder.run("BEGIN; SELECT pg_advisory_lock(1), pg_advisory_lock(1); ROLLBACK");
    assert_eq!(holder.row("SELECT pg_advisory_unlock(1)"), "t");
    assert_eq!(other.row(TRY), "f");
    assert_eq!(other.row("SELECT pg_try_advisory_xact_lock(0, 1), pg_advisory_unlock(1)"), "t|f");
    assert_eq!(holder.row("SELECT pg_advisory_unlock(1)"), "t");
    assert_eq!(other.row(TRY), "t");

    holder.run("SELECT pg_advisory_lock_shared(1)");
    assert_eq!(other.row("SELECT pg_try_advisory_xact_lock_shared(1)"), "t");
    assert_eq!(other.row(TRY), "f");
    drop(holder);
    other.run("SELECT pg_advisory_lock(1)");
}

#[test]
fn a_transaction_lock_ends_with_its_transaction_or_savepoint() {
    let server = Server::start();
    let [mut holder, mut other] = [server.connect(), server.connect()];
    for end in ["COMMIT", "ROLLBACK", "ROLLBACK TO s", "SELECT missing"] {
        holder.run("BEGIN; SAVEPOINT s; SELECT pg_advisory_xact_lock(1), pg_advisory_unlock_all()");
        assert_eq!(other.row(TRY), "f");
        assert_eq!(holder.try_rows(end).is_ok(), end != "SELECT missing");
        assert_eq!(other.row(TRY), "t", "{end}");
        holder.run("ROLLBACK");
    }
}

#[test]
fn a_wait_ends_with_a_timeout_or_a_deadlock() {
    let server = Server::start();
    let mut clients = [server.connect(), server.connect()];
    for (key, client) in clients.iter_mut().enumerate() {
        client.run(&format!("BEGIN; SELECT pg_advisory_xact_lock({key})"));
    }
    for (timeout, state) in [("lock_timeout", "55P03"), ("statement_timeout", "57014")] {
        let wait = format!("SET {timeout} = 20; SELECT pg_advisory_lock(1)");
        assert_eq!(server.connect().error_state(&wait), state);
    }
    let waits = [1, 0].into_iter().zip(clients).map(|(key, mut client)| {
        let lock = format!("SELECT pg_advisory_xact_lock({key})");
        std::thread::spawn(move || client.try_rows(&lock).err())
    });
    let errors = Vec::from_iter(waits).into_iter().filter_map(|wait| wait.join().unwrap());
    assert_eq!(Vec::from_iter(errors.map(|error| error.state)), ["40P01"]);
}

#[test]
fn the_next_holder_of_a_lock_sees_what_the_last_one_committed() {
    let server = Server::start();
    let mut first = server.connect();
    first.run("BEGIN; SELECT pg_advisory_xact_lock(hashtext('migration'))");
    let mut next = Wire::connect(server.endpoint());
    next.exchange("Query BEGIN; SELECT 1; SAVEPOINT s");
    next.send("Query SELECT pg_advisory_xact_lock(hashtext('migration'))");
    first.run("CREATE TABLE version AS SELECT 7; COMMIT");
    next.read_through("Ready");
    let answer = next.exchange("Query ROLLBACK TO s; SELECT * FROM version");
    assert!(answer.contains(&"Row 7".to_owned()), "{answer:?}");
}

#[test]
fn a_statement_that_is_run_again_counts_its_lock_once() {
    let server = Server::start();
    let mut holder = server.connect();
    holder.run("CREATE TABLE t (n int); INSERT INTO t VALUES (0); CREATE TABLE u (n int)");
    holder.run("SELECT pg_advisory_lock(2)");
    let mut loser = Wire::connect(server.endpoint());
    loser.send(
        "Query INSERT INTO u SELECT n + 1 FROM t; SELECT pg_advisory_lock(1); SELECT pg_advisory_lock(2)",
    );
    eventually(|| (holder.row(TRY) == "f").then_some(()));
    holder.run("UPDATE t SET n = 10; SELECT pg_advisory_unlock(2)");
    loser.read_through("Ready");
    loser.exchange("Query SELECT pg_advisory_unlock(1)");
    assert_eq!(holder.row("SELECT n, pg_try_advisory_lock(1) FROM u"), "11|t");
}
