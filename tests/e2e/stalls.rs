//! No session holds back other commits while it waits, nor those of unrelated tables at all.

use std::thread;

use freshet_tests::{Postgres, Server, Sql, await_rows, eventually};
use postgres::Client;

use crate::concurrency::together;

/// What [`beside_precedence`] needs.
const CONTEST: &str = "
    CREATE TABLE counter AS SELECT 0 AS n; CREATE TABLE losses (n int); CREATE SEQUENCE tries;
    CREATE TABLE copies (n int)";

/// Runs `main` while a query has precedence over `counter` and what `third_try` names. That is an
/// expression which never ends, and which the query reaches after it has lost twice.
fn beside_precedence<T>(
    server: &Server,
    third_try: &str,
    main: impl FnOnce(&mut Client) -> T,
) -> T {
    let (client, mut loser) = (&mut server.connect(), server.connect());
    client.run("SELECT pg_advisory_lock(1), pg_advisory_lock(2)");
    let sql = format!(
        "INSERT INTO copies TABLE counter; SELECT nextval('tries');
         SELECT CASE WHEN currval('tries') < 3 THEN pg_advisory_xact_lock(currval('tries'))::text
                     ELSE ({third_try})::text END"
    );
    let await_try = |client: &mut Client, number: i32| {
        await_rows(client, "SELECT last_value FROM tries WHERE is_called", &[number.to_string()]);
    };
    thread::scope(|scope| {
        let token = loser.cancel_token();
        let query = scope.spawn(move || loser.error_state(&sql));
        for number in 1..=2 {
            await_try(client, number);
            client.run(&format!(
                "UPDATE counter SET n = n + 1; INSERT INTO losses VALUES ({number})"
            ));
            client.run(&format!("SELECT pg_advisory_unlock({number})"));
        }
        await_try(client, 3);
        let outcome = main(client);
        token.cancel_query(postgres::NoTls).unwrap();
        assert_eq!(query.join().unwrap(), "57014");
        outcome
    })
}

#[test]
fn precedence_holds_back_only_the_commits_that_it_would_lose_to() {
    let server = Server::start();
    server.connect().run(&format!("{CONTEST}; CREATE TABLE unrelated (k int)"));
    beside_precedence(&server, "pg_sleep(1000)", |client| {
        client.run("INSERT INTO unrelated VALUES (1)");
        client.run("CREATE VIEW v AS TABLE unrelated");
        client.run("SET statement_timeout = 300");
        assert_eq!(client.error_state("UPDATE counter SET n = 0"), "57014");
        assert_eq!(client.error_state("DROP TABLE counter"), "57014");
    });
}

#[test]
fn precedence_ends_with_a_wait_for_a_dataflow_or_a_lock() {
    for wait in ["SELECT n FROM endless", "pg_advisory_lock(7)"] {
        let server = Server::with_workers(1);
        let holder = &mut server.connect();
        holder.run(&format!(
            "{CONTEST}; SELECT pg_advisory_lock(7);
             CREATE MATERIALIZED VIEW endless AS WITH MUTUALLY RECURSIVE
                 x (n int) AS (SELECT n FROM losses WHERE n = 2 EXCEPT TABLE x) TABLE x"
        ));
        beside_precedence(&server, wait, |client| client.run("UPDATE counter SET n = 0"));
    }
}

#[test]
fn a_reader_that_awaits_sources_stops_no_write() {
    let (server, upstream) = (Server::start(), Postgres::with_settings(&["wal_level=logical"]));
    upstream.connect().run(
        "CREATE TABLE up (k int PRIMARY KEY); INSERT INTO up VALUES (1); CREATE PUBLICATION p FOR TABLE up",
    );
    let (client, mut reader) = (&mut server.connect(), server.connect());
    client.run(
        "CREATE TABLE t AS SELECT 1 AS k; CREATE TABLE unrelated (k int); CREATE SEQUENCE tries",
    );
    let (port, names) = (upstream.endpoint().address.port(), ["a", "b", "c"]);
    for name in names {
        client.run(&format!(
            "CREATE CONNECTION to_{name} TO POSTGRES (HOST '127.0.0.1', PORT {port}, USER 'freshet', DATABASE 'freshet');
             CREATE SOURCE of_{name} FROM POSTGRES CONNECTION to_{name} (PUBLICATION 'p');
             ALTER SOURCE of_{name} PAUSE;
             CREATE TABLE {name} FROM SOURCE of_{name} (REFERENCE up);
             ALTER CONNECTION to_{name} SET (PORT 1); ALTER SOURCE of_{name} RESUME"
        ));
    }
    thread::scope(|scope| {
        let sql = "SELECT nextval('tries') FROM t; TABLE a; TABLE b; TABLE c";
        let read = scope.spawn(move || reader.rows(sql));
        for (number, name) in (1..).zip(names) {
            let has_begun = format!("SELECT FROM tries WHERE is_called AND last_value = {number}");
            eventually(|| client.rows(&has_begun).pop());
            client.run("INSERT INTO unrelated VALUES (1); UPDATE t SET k = k + 1");
            client.run(&format!("ALTER CONNECTION to_{name} SET (PORT {port})"));
        }
        assert_eq!(read.join().unwrap(), ["1"]);
    });
}

/// The leader cannot tell these conflicts, and leaves them to each commit's own thread.
#[test]
fn filters_that_call_functions_conflict_exactly_under_constant_writes() {
    let server = Server::start();
    server.connect().run("CREATE TABLE names (name text); CREATE TABLE own (name text)");
    together(&server, 4, |number, client| {
        for k in 0..25 {
            client.run(&format!(
                "INSERT INTO names SELECT 'N{k}' WHERE NOT EXISTS (SELECT FROM names WHERE lower(name) = 'n{k}')"
            ));
            client.run(&format!(
                "BEGIN; SELECT FROM own WHERE lower(name) = 'c{number}'; INSERT INTO own VALUES ('C{number}'); COMMIT"
            ));
        }
    });
    let counts = "SELECT count(*), count(DISTINCT name), (SELECT count(*) FROM own) FROM names";
    assert_eq!(server.connect().row(counts), "25|25|100");
}
