//! Writers of one row or key wait for each other.

use freshet_tests::{Server, Sql, Waiting};
use postgres::Client;

fn server_with_rows() -> (Server, Client) {
    let server = Server::start();
    let mut client = server.connect();
    client.run(
        "CREATE TABLE t (k int PRIMARY KEY, n int, u int UNIQUE);
         INSERT INTO t VALUES (1, 0, 1), (2, 0, 2), (3, 0, 3);
         CREATE MATERIALIZED VIEW total AS SELECT sum(n) FROM t",
    );
    (server, client)
}

#[test]
fn a_second_writer_waits_and_then_builds_on_the_first() {
    let (server, mut holder) = server_with_rows();
    let holder_id =
        holder.row("BEGIN; UPDATE t SET n = n + 1 WHERE k = 1; SELECT pg_backend_pid()");
    let second = Waiting::start(
        &server,
        "BEGIN; UPDATE t SET n = 5 WHERE k = 2; UPDATE t SET n = n + 10 WHERE k = 1; COMMIT",
    );
    let watcher = &mut server.connect();
    assert_eq!(watcher.row("SELECT n, (TABLE total) FROM t WHERE k = 1"), "0|0");
    let waits = "SELECT pid, pg_blocking_pids(pid), locktype, relation::regclass, wait_event_type
                 FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE NOT granted";
    assert_eq!(watcher.row(waits), format!("{}|{{{holder_id}}}|tuple|t|Lock", second.process_id));
    holder.run("COMMIT");
    second.finish().unwrap();
    assert_eq!(watcher.row("SELECT n, (TABLE total) FROM t WHERE k = 1"), "11|16");
}

#[test]
fn a_wait_ends_with_a_timeout_a_cancel_or_a_rollback_to_a_savepoint() {
    let (server, mut holder) = server_with_rows();
    holder.run(
        "BEGIN; DELETE FROM t WHERE k = 2; SAVEPOINT s; SELECT * FROM t WHERE k = 1 FOR SHARE",
    );
    let update = "UPDATE t SET n = 1 WHERE k = 1 RETURNING n";
    let other = &mut server.connect();
    assert_eq!(other.error_state(&format!("SET LOCAL lock_timeout = 20; {update}")), "55P03");
    assert_eq!(other.error_state("SELECT * FROM t WHERE k = 1 FOR UPDATE NOWAIT"), "55P03");
    assert_eq!(other.rows("SELECT k FROM t ORDER BY k FOR SHARE SKIP LOCKED"), ["1", "3"]);
    let cancelled = Waiting::start(&server, update);
    other.run(&format!("SELECT pg_cancel_backend({})", cancelled.process_id));
    assert_eq!(cancelled.finish().unwrap_err().state, "57014");

    let waiting = Waiting::start(&server, update);
    holder.run("ROLLBACK TO s");
    assert_eq!(waiting.finish().unwrap(), ["1"]);
    assert_eq!(other.error_state("SELECT * FROM t WHERE k = 2 FOR KEY SHARE NOWAIT"), "55P03");
}

#[test]
fn a_deadlock_fails_the_one_that_closes_it() {
    let (server, mut first) = server_with_rows();
    first.run("BEGIN; UPDATE t SET n = 1 WHERE k = 1");
    let both = "BEGIN; UPDATE t SET n = 2 WHERE k = 2; UPDATE t SET n = 2 WHERE k = 1; COMMIT";
    let second = Waiting::start(&server, both);
    assert_eq!(first.error_state("UPDATE t SET n = 1 WHERE k = 2"), "40P01");
    second.finish().unwrap();
    assert_eq!(server.connect().row("TABLE total"), "4");
}

#[test]
fn an_insert_waits_for_an_equal_key_and_answers_at_its_statement() {
    let (server, mut holder) = server_with_rows();
    let upsert = "(9, 1, 8) ON CONFLICT (k) DO UPDATE SET n = t.n + 1";
    for (values, after_commit, after_rollback) in [
        ("(9, 1, 8)", Err("23505"), "1"),
        ("(8, 1, 9)", Err("23505"), "1"),
        ("(8, 1, 9) ON CONFLICT DO NOTHING", Ok(""), "1"),
        (upsert, Ok("6"), "1"),
    ] {
        for (end, expected) in [("COMMIT", after_commit), ("ROLLBACK", Ok(after_rollback))] {
            holder.run("DELETE FROM t WHERE k > 3");
            holder.run("BEGIN; INSERT INTO t VALUES (9, 5, 9)");
            let insert = Waiting::start(
                &server,
                &format!("BEGIN; INSERT INTO t VALUES {values} RETURNING n"),
            );
            holder.run(end);
            let answer = insert.finish().map(|rows| rows.concat()).map_err(|error| error.state);
            assert_eq!(answer.as_deref().map_err(String::as_str), expected, "{values}, {end}");
        }
    }
}

#[test]
fn the_rows_of_a_large_statement_are_locked_and_no_others() {
    let (server, mut holder) = server_with_rows();
    holder.run("INSERT INTO t SELECT k, 0, k FROM generate_series(4, 40000) k");
    holder.run("BEGIN; UPDATE t SET n = 1 WHERE k % 2 = 0");
    let other = &mut server.connect();
    let free = "SELECT k FROM t WHERE k BETWEEN 29999 AND 30003 ORDER BY k FOR UPDATE SKIP LOCKED";
    assert_eq!(other.rows(free), ["29999", "30001", "30003"]);
    other.run("UPDATE t SET n = 1 WHERE k = 30001");
    let waiting = Waiting::start(&server, "UPDATE t SET n = n + 1 WHERE k = 30002 RETURNING n");
    holder.run("COMMIT");
    assert_eq!(waiting.finish().unwrap(), ["2"]);
    assert_eq!(other.row("TABLE total"), "20002");
}

#[test]
fn each_level_has_its_meaning_for_views_as_for_tables() {
    let (server, mut writer) = server_with_rows();
    for (level, seen, update) in [
        ("READ COMMITTED", "1|1", None),
        ("REPEATABLE READ", "0|0", Some("40001")),
        ("SERIALIZABLE", "0|0", Some("40001")),
    ] {
        let (reader, read) = (&mut server.connect(), "SELECT n, (TABLE total) FROM t WHERE k = 1");
        writer.run("UPDATE t SET n = 0");
        assert_eq!(reader.row(&format!("BEGIN ISOLATION LEVEL {level}; {read}")), "0|0");
        writer.run("UPDATE t SET n = 1 WHERE k = 1");
        assert_eq!(reader.row(read), seen, "{level}");
        let error = reader.try_rows("UPDATE t SET n = n + 1 WHERE k = 1").err();
        assert_eq!(error.map(|it| it.state).as_deref(), update, "{level}");
        reader.run("ROLLBACK");
    }
}

#[test]
fn only_serializable_refuses_write_skew() {
    let (server, mut first) = server_with_rows();
    let second = &mut server.connect();
    for (level, total) in [("REPEATABLE READ", "2"), ("SERIALIZABLE", "1")] {
        first.run("UPDATE t SET n = 0");
        for (client, k) in [(&mut first, 1), (second, 2)] {
            let update = format!("UPDATE t SET n = 1 WHERE k = {k} AND (TABLE total) = 0");
            client.run(&format!("BEGIN ISOLATION LEVEL {level}; {update}"));
        }
        first.run("COMMIT");
        let error = second.try_rows("COMMIT").err();
        assert_eq!(error.map(|it| it.state).as_deref(), (total == "1").then_some("40001"));
        assert_eq!(first.row("TABLE total"), total);
    }
}

#[test]
fn alter_system_changes_the_default_level_for_good() {
    const SHOW: &str = "SHOW transaction_isolation";
    let mut server = Server::start();
    let [mut admin, mut idle, mut opinionated] = [(); 3].map(|()| server.connect());
    assert_eq!(idle.row(SHOW), "serializable");
    opinionated.run("SET default_transaction_isolation = 'repeatable read'");
    let alter = "ALTER SYSTEM SET default_transaction_isolation = 'read committed'";
    assert_eq!(admin.error_state(&format!("SELECT 1; {alter}")), "25001");
    assert_eq!(admin.error_state("ALTER SYSTEM SET default_transaction_isolation = none"), "22023");
    admin.run(alter);
    assert_eq!(idle.row(SHOW), "serializable");
    admin.run("SELECT pg_reload_conf()");
    assert_eq!([idle.row(SHOW), opinionated.row(SHOW)], ["read committed", "repeatable read"]);
    admin.run("CREATE ROLE plain; SET ROLE plain");
    for refused in [alter, "SELECT pg_reload_conf()"] {
        assert_eq!(admin.error_state(refused), "42501");
    }

    server.restart();
    assert_eq!(server.connect().row(SHOW), "read committed");
    server.connect().run("ALTER SYSTEM RESET ALL");
    assert_eq!(server.connect().row(SHOW), "serializable");
}
