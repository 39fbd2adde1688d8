//! Logging in, limits, and the ways in which a statement or a session is ended from outside.

use std::io::{Read, Write};
use std::net::TcpStream;

use freshet_tests::{Server, Sql, Wire};

const CANCELED: &str = "ERROR 57014 canceling statement due to user request";
const TIMED_OUT: &str = "ERROR 57014 canceling statement due to statement timeout";
const SHUT_DOWN: &str = "FATAL 57P01 terminating connection due to administrator command";

const ENDLESS_LOOP: &str = "WITH MUTUALLY RECURSIVE n (i int8) AS \
    (SELECT coalesce(max(i), 0) + 1 FROM n) SELECT * FROM n";
const ENDLESS_ROWS: &str = "SELECT generate_series(1, 1000000000000)";

fn has(messages: &[String], start: &str) -> bool {
    messages.iter().any(|message| message.starts_with(start))
}

/// Returns a session whose `statement` has reached the server and is running or next in line.
fn running(server: &Server, statement: &str) -> Wire {
    let mut wire = Wire::connect(server.endpoint());
    wire.exchange(&format!("Sync\nQuery {statement}"));
    wire
}

#[test]
fn login_refuses_encryption_and_reports_settings() {
    let server = Server::start();
    let mut wire = Wire::open(server.endpoint());
    for request in [80877104, 80877103] {
        wire.send_packet(request, b"");
        assert_eq!(wire.read_byte(), Some(b'N'));
    }
    let greeting = wire.log_in(&[
        ("user", "freshet"),
        ("client_encoding", "'utf-8'"),
        ("DateStyle", "ISO"),
        ("options", "-c TimeZone=Asia/Tokyo --application-name=my\\ app"),
    ]);
    for setting in [
        "application_name=my app",
        "client_encoding=UTF8",
        "DateStyle=ISO, MDY",
        "integer_datetimes=on",
        "server_version=15",
        "standard_conforming_strings=on",
        "TimeZone=Asia/Tokyo",
    ] {
        assert!(has(&greeting, &format!("Setting {setting}")), "{setting} in {greeting:?}");
    }
    assert_eq!(greeting[greeting.len() - 2..], ["Key", "Ready I"]);
    let reset = wire.exchange("Query SET TimeZone = UTC; RESET ALL; SHOW TimeZone");
    assert!(has(&reset, "Row Asia/Tokyo"), "{reset:?}");
}

#[test]
fn a_failed_login_closes_the_connection() {
    let server = Server::start();
    let user = ("user", "freshet");
    for (parameters, state) in [
        (&[][..], "28000"),
        (&[("user", "other"), ("database", "freshet")], "28000"),
        (&[user, ("database", "other")], "3D000"),
        (&[user, ("missing", "1")], "42704"),
        (&[user, ("DateStyle", "Martian")], "22023"),
        (&[user, ("client_encoding", "SJIS")], "0A000"),
        (&[user, ("options", "-x")], "42601"),
    ] {
        // This returns only at `Ready` or at the end of the connection.
        let last = Wire::open(server.endpoint()).log_in(parameters).pop().unwrap();
        assert!(last.starts_with(&format!("FATAL {state}")), "{parameters:?}: {last}");
    }
}

#[test]
fn other_protocol_versions_are_negotiated_or_refused() {
    let server = Server::start();
    let mut newer = Wire::open(server.endpoint());
    newer.send_packet(3 << 16 | 2, b"user\0freshet\0_pq_.x\0y\0\0");
    let greeting = newer.read_through("Ready");
    assert_eq!(greeting[0], r"v \x00\x03\x00\x00\x00\x00\x00\x01_pq_.x\x00");
    assert!(has(&greeting, "Ready I"));
    let mut older = Wire::open(server.endpoint());
    older.send_packet(2 << 16, b"\0");
    assert!(has(&older.read_to_end(), "FATAL 0A000"));
}

#[test]
fn impossible_lengths_end_the_connection() {
    let server = Server::start();
    let mut stranger = Wire::open(server.endpoint());
    stranger.send_bytes(b"GET / HTTP/1.1\r\n\r\n");
    assert!(has(&stranger.read_to_end(), "FATAL 08P01"));
    for (header, error) in [(b"Q\x7f\0\0\0", "FATAL 54000"), (b"Q\0\0\0\x03", "FATAL 08P01")] {
        let mut wire = Wire::connect(server.endpoint());
        wire.send_bytes(header);
        assert!(has(&wire.read_to_end(), error));
    }
}

#[test]
fn a_full_server_refuses_sessions_but_cancels_and_frees_those_of_lost_clients() {
    let server = Server::with_flags(&["--max-connections", "1"]);
    let mut only = running(&server, ENDLESS_LOOP);
    assert_eq!(server.endpoint().try_connect().err().unwrap().state, "53300");
    only.cancel(&only.cancel_key());
    assert!(has(&only.read_through("Ready"), CANCELED));

    only.exchange(&format!("Sync\nQuery {ENDLESS_LOOP}"));
    drop(only);
    while let Err(error) = server.endpoint().try_connect() {
        assert_eq!(error.state, "53300");
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
}

#[test]
fn cancel_stops_each_kind_of_statement_and_no_later_one() {
    let server = Server::start();
    server.connect().run("CREATE TABLE t (a int)");
    for statement in [
        ENDLESS_LOOP,
        ENDLESS_ROWS,
        "SUBSCRIBE t",
        "COPY (SUBSCRIBE t) TO STDOUT",
        "COPY t FROM STDIN",
        "DECLARE c CURSOR FOR SUBSCRIBE t; FETCH c",
        &format!("DECLARE c CURSOR FOR {ENDLESS_ROWS}; MOVE ALL c"),
    ] {
        let mut wire = running(&server, statement);
        wire.cancel(&wire.cancel_key());
        assert!(has(&wire.read_through("Ready"), CANCELED), "{statement}");
        wire.cancel(&wire.cancel_key());
        assert!(has(&wire.exchange("Query SELECT 1"), "Row 1"), "{statement}");
    }
}

#[test]
fn cancel_needs_the_secret() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("CREATE TABLE t (a int)");
    let mut wire = running(&server, "COPY t FROM STDIN");
    let mut key = wire.cancel_key();
    key[7] ^= 1;
    wire.cancel(&key);
    assert!(has(&wire.exchange("CopyData 1\\n\nCopyDone"), "Complete COPY 1"));
}

#[test]
fn statement_timeout_counts_for_each_statement() {
    let server = Server::start();
    let mut wire = Wire::connect(server.endpoint());
    wire.exchange("Query CREATE TABLE t (a int); INSERT INTO t VALUES (1)");
    wire.exchange("Query BEGIN; DECLARE c CURSOR FOR SELECT * FROM t; SAVEPOINT s");
    for statement in [ENDLESS_LOOP, "SUBSCRIBE t"] {
        let answer = wire.exchange(&format!("Query SET statement_timeout = 50; {statement}"));
        assert!(has(&answer, TIMED_OUT), "{answer:?}");
        wire.exchange("Query ROLLBACK TO s");
    }
    assert!(has(&wire.exchange("Query FETCH c"), "Row 1"));
}

#[test]
fn an_idle_transaction_can_be_timed_out() {
    let server = Server::start();
    let mut wire = Wire::connect(server.endpoint());
    wire.exchange("Query SET idle_in_transaction_session_timeout = 20; BEGIN");
    assert!(has(&wire.read_to_end(), "FATAL 25P03"));
}

#[test]
fn a_client_that_leaves_before_sync_commits_nothing() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("CREATE TABLE t (a int)");
    for script in [
        "Parse - - INSERT INTO t VALUES (1)\nBind\nExecute\nTerminate",
        "Query COPY t FROM STDIN\nCopyData 1\\n\nTerminate",
    ] {
        let mut wire = Wire::connect(server.endpoint());
        wire.send(script);
        assert!(!has(&wire.read_to_end(), "Complete"));
    }
    assert_eq!(client.row("SELECT count(*) FROM t"), "0");
}

#[test]
fn shutdown_ends_every_session_even_one_that_does_not_read() {
    let server = Server::start();
    server.connect().run("CREATE TABLE t (a int)");
    let statements = ["", "BEGIN", ENDLESS_LOOP, "SUBSCRIBE t", "COPY t FROM STDIN"];
    let sessions = statements.map(|statement| running(&server, statement));
    let mut stalled = running(&server, "SELECT repeat('x', 1000000), generate_series(1, 100000)");
    assert!(has(&stalled.read_through("Row"), "Row"));
    let _silent = Wire::open(server.endpoint());
    assert!(server.terminate().success());
    assert!(!server.log().contains("did not end"));
    for (mut wire, statement) in sessions.into_iter().zip(statements) {
        let last = wire.read_to_end().pop().unwrap();
        assert!(last.starts_with(SHUT_DOWN), "{statement}: {last}");
    }
}

#[test]
fn healthz_answers() {
    let server = Server::start();
    for (path, status) in [("/healthz", "200"), ("/other", "404")] {
        let mut socket = TcpStream::connect(server.http_address()).unwrap();
        write!(socket, "GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
            .unwrap();
        let mut response = String::new();
        socket.read_to_string(&mut response).unwrap();
        assert!(response.starts_with(&format!("HTTP/1.1 {status}")), "{response}");
    }
}

#[test]
fn one_session_cancels_and_ends_another() {
    let server = Server::start();
    let [mut admin, mut other] = [server.connect(), server.connect()];
    let id = other.row("SELECT pg_backend_pid()");
    std::thread::scope(|scope| {
        let sleeper = scope.spawn(|| other.error_state("SELECT pg_sleep(1000)"));
        while !sleeper.is_finished() {
            assert_eq!(admin.row(&format!("SELECT pg_cancel_backend({id}), pg_sleep(0.02)")), "t|");
        }
        assert_eq!(sleeper.join().unwrap(), "57014");
    });
    assert_eq!(admin.row(&format!("SELECT pg_terminate_backend({id})")), "t");
    assert!(other.try_rows("SELECT 1").is_err());
    assert_eq!(admin.row("SELECT pg_terminate_backend(0)"), "f");
}

#[test]
fn an_idle_session_times_out() {
    let server = Server::start();
    let mut wire = Wire::connect(server.endpoint());
    wire.exchange("Query SET idle_session_timeout = 10");
    assert!(wire.read_to_end()[0].starts_with("FATAL 57P05"));
}
