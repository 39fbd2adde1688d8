//! Events that arrive over HTTP.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicUsize, Ordering};

use freshet_tests::{Http, Server, Sql, await_rows, eventually};

fn post(server: &Server, table: &str, headers: &[(&str, &str)], body: impl AsRef<[u8]>) -> u16 {
    Http::new(server.http_address())
        .post(&format!("/v1/webhook/freshet/public/{table}"), headers, body.as_ref())
        .unwrap()
}

#[test]
fn a_signature_is_checked_and_repeats_are_dropped() {
    let server = Server::start();
    let client = &mut server.connect();
    client.run(
        r#"CREATE SECRET s AS 'It''s a Secret to Everybody';
           CREATE TABLE t FROM WEBHOOK BODY FORMAT TEXT INCLUDE HEADERS ('X-Event') KEY (headers ->> 'x-delivery')
               CHECK (decode(substr(headers ->> 'x-signature', 8), 'hex') = hmac(raw_body, SECRET s, 'sha256'))"#,
    );
    // The example of GitHub's documentation.
    let signature = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";
    let send = |signature, delivery, body| {
        post(
            &server,
            "t",
            &[("X-Signature", signature), ("X-Delivery", delivery), ("x-event", "push")],
            body,
        )
    };
    assert_eq!(
        [
            send(signature, "1", "Hello, World!"),
            send(signature, "1", "Hello, World!"),
            send(signature, "2", "Hello, World!")
        ],
        [200; 3]
    );
    assert_eq!(
        [
            send(signature, "3", "Hello, World?"),
            send("sha256=zz", "3", "Hello, World!"),
            post(&server, "t", &[], "")
        ],
        [403; 3]
    );
    let rows =
        client.sorted_rows("SELECT key, body, headers, received_at > now() - interval '1h' FROM t");
    assert_eq!(rows, [1, 2].map(|key| format!(r#"{key}|Hello, World!|{{"x-event": "push"}}|t"#)));
    assert_eq!(
        client.row("SELECT constant_time_eq('a', 'a'), constant_time_eq('a'::bytea, 'ab')"),
        "t|f"
    );
    assert_eq!(client.error_state("DROP SECRET s"), "2BP01");
    assert_eq!(client.error_state("ALTER TABLE t DROP body"), "2BP01");
    client.run("ALTER SECRET s AS 'other'; ALTER TABLE t RENAME body TO text");
    assert_eq!(send(signature, "3", "Hello, World!"), 403);
    client.run("ALTER TABLE t RESET WEBHOOK");
    assert_eq!([post(&server, "t", &[], ""), post(&server, "nothing", &[], "")], [404; 2]);
}

#[test]
fn batches_are_all_or_nothing() {
    let server = Server::start();
    let client = &mut server.connect();
    client.run(
        "CREATE TABLE t FROM WEBHOOK BODY FORMAT JSON ARRAY CHECK (true) KEY (body ->> 'id');
         ALTER TABLE t ADD n int GENERATED ALWAYS AS ((body ->> 'n')::int) STORED CHECK (n > 0);
         CREATE MATERIALIZED VIEW total AS SELECT count(*), sum(n) FROM t;
         CREATE TABLE whole FROM WEBHOOK BODY FORMAT JSON KEY (headers ->> 'x-id') CHECK (jsonb_array_length(body) = 2);
         CREATE TABLE raw FROM WEBHOOK BODY FORMAT BYTES CHECK (true)",
    );
    for body in [
        r#"[{"id": 1, "n": 1}, {"id": 2, "n": 2}, {"id": 1, "n": 9}]"#,
        "\u{feff}{\"id\": 2, \"n\": 9}\r\n\r\n{\"n\": 4}\r\n{\"n\": 4}",
        "[]",
    ] {
        assert_eq!(post(&server, "t", &[], body), 200, "{body}");
    }
    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    for body in [
        &b""[..],
        b"{\"n\": 1}\n{\"n\"",
        b"[{\"n\": 1}, {\"n\": 0}]",
        b"{\"n\": \"x\"}",
        b"\"\xff\"",
        b"\"\\u0000\"",
        deep.as_bytes(),
    ] {
        assert_eq!(post(&server, "t", &[], body), 400, "{:.50}", String::from_utf8_lossy(body));
    }
    assert_eq!(client.row("TABLE total"), "4|11");
    assert_eq!(
        ["1\n2", "1\n2", "[1, 2, 3]"].map(|body| post(&server, "whole", &[("x-id", "a")], body)),
        [200, 200, 403]
    );
    assert_eq!(client.sorted_rows("SELECT body FROM whole"), ["1", "2"]);
    assert_eq!(
        [
            post(&server, "raw", &[], b"\0\xff"),
            post(&server, "raw", &[("content-encoding", "gzip")], b"")
        ],
        [200, 415]
    );
    assert_eq!(client.row("SELECT body FROM raw"), "\\x00ff");
}

fn start_request(server: &Server, length: usize) -> TcpStream {
    let mut socket = TcpStream::connect(server.http_address()).unwrap();
    write!(socket, "POST /v1/webhook/freshet/public/t HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n").unwrap();
    socket
}

fn status_of(socket: &TcpStream) -> String {
    BufReader::new(socket).lines().next().unwrap().unwrap()[9..12].to_owned()
}

#[test]
fn too_much_is_refused_and_nothing_else_is_lost() {
    let server = Server::start();
    server
        .connect()
        .run("CREATE TABLE t FROM WEBHOOK BODY FORMAT BYTES CHECK (length(raw_body) < 9)");
    assert_eq!(status_of(&start_request(&server, 33 << 20)), "413");
    // Four bodies that never end take all the room but for four bytes, unless one of them is refused first.
    let stall = |()| {
        let mut socket = start_request(&server, 32 << 20);
        socket.write_all(&vec![0; (32 << 20) - 1]).map(|()| socket)
    };
    eventually(|| {
        let _stalled = [(); 4].map(stall);
        (0..200).find(|_| post(&server, "t", &[], "too long for the check") == 429)
    });
    eventually(|| (post(&server, "t", &[], "at last") == 200).then_some(()));
    assert_eq!(server.connect().row("SELECT count(*) FROM t"), "1");
}

#[test]
fn what_was_acknowledged_outlasts_a_kill_and_a_bad_event_fails_alone() {
    let mut server = Server::start();
    server.connect().run("CREATE TABLE t FROM WEBHOOK BODY FORMAT JSON CHECK (true); ALTER TABLE t ADD CHECK (body::int % 5 <> 0)");
    let next = AtomicUsize::new(1);
    let acknowledged = std::thread::scope(|scope| {
        let send = || {
            let (http, mut sent) = (Http::new(server.http_address()), Vec::new());
            loop {
                let number = next.fetch_add(1, Ordering::Relaxed);
                let Ok(status) =
                    http.post("/v1/webhook/freshet/public/t", &[], number.to_string().as_bytes())
                else {
                    return sent;
                };
                assert_eq!(status, if number.is_multiple_of(5) { 400 } else { 200 });
                sent.extend((status == 200).then(|| number.to_string()));
            }
        };
        let senders = [(); 8].map(|()| scope.spawn(send));
        eventually(|| {
            (next.load(Ordering::Relaxed) > 400 || senders.iter().any(|it| it.is_finished()))
                .then_some(())
        });
        server.kill();
        senders.map(|it| it.join().unwrap()).concat()
    });
    server.restart();
    let stored = server.connect().rows("SELECT body FROM t");
    assert!(acknowledged.len() > 300 && acknowledged.iter().all(|it| stored.contains(it)));
    assert_eq!(post(&server, "t", &[], "-1"), 200);
}

#[test]
fn old_rows_are_deleted() {
    let server = Server::start();
    let client = &mut server.connect();
    client.run(
        "CREATE TABLE t FROM WEBHOOK BODY FORMAT TEXT CHECK (true) RETAIN ROWS FOR '1h';
         INSERT INTO t SELECT 'old', '{}', now() - interval '61 min' - n * interval '1 s' FROM generate_series(1, 12000) n",
    );
    assert_eq!(post(&server, "t", &[], "new"), 200);
    await_rows(client, "SELECT body, count(*) FROM t GROUP BY body", &["new|1"]);
}
