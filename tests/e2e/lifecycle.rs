//! Starting and stopping the server, and its data folder.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;

use freshet_tests::{Server, Sql};

#[test]
fn a_data_folder_serves_one_server_at_a_time() {
    let mut server = Server::start();
    server.connect().run("CREATE TABLE t (k int); INSERT INTO t VALUES (1)");

    let refusal = Server::refusal(&server.data_dir());
    assert!(refusal.contains("in use"), "{refusal}");
    assert!(refusal.contains(server.data_dir().to_str().unwrap()), "{refusal}");
    server.connect().run("INSERT INTO t VALUES (2)");

    // The lock dies with the process.
    server.restart();
    assert_eq!(server.connect().sorted_rows("SELECT * FROM t"), ["1", "2"]);
}

#[test]
fn a_data_folder_of_an_unknown_format_is_refused_and_left_intact() {
    let mut server = Server::start();
    server.connect().run("CREATE TABLE t (k int); INSERT INTO t VALUES (1)");
    assert!(server.terminate().success());
    let format = server.data_dir().join("FORMAT");
    let written = fs::read_to_string(&format).unwrap();
    let newer = (written.trim().parse::<u32>().unwrap() + 1).to_string();

    for content in [newer.as_str(), "not a number"] {
        fs::write(&format, content).unwrap();
        let refusal = Server::refusal(&server.data_dir());
        assert!(refusal.to_lowercase().contains("format"), "{refusal}");
        assert_eq!(fs::read_to_string(&format).unwrap(), content);
    }

    fs::write(&format, written).unwrap();
    server.restart();
    assert_eq!(server.connect().rows("SELECT * FROM t"), ["1"]);
}

#[test]
fn a_file_is_refused_as_a_data_folder() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let refusal = Server::refusal(file.path());
    assert!(refusal.contains(file.path().to_str().unwrap()), "{refusal}");
}

#[test]
fn the_health_check_answers() {
    let server = Server::start();
    let mut http = TcpStream::connect(server.http_address()).unwrap();
    http.write_all(b"GET /healthz HTTP/1.1\r\nHost: freshet\r\nConnection: close\r\n\r\n").unwrap();
    let mut response = String::new();
    http.read_to_string(&mut response).unwrap();
    assert!(response.starts_with("HTTP/1.1 200"), "{response}");
}

#[test]
fn sigterm_ends_every_kind_of_work_and_exits_cleanly() {
    const ENDLESS: &str = "WITH MUTUALLY RECURSIVE c (n int8) AS (
                               SELECT coalesce(max(n), 0) + 1 FROM c
                           ) SELECT n FROM c";
    let mut server = Server::start();
    let mut idle = server.connect();
    idle.run("CREATE TABLE t (k int); INSERT INTO t VALUES (1)");
    idle.run(&format!("CREATE MATERIALIZED VIEW endless AS {ENDLESS}"));
    let mut writer = server.connect();
    writer.run("BEGIN; INSERT INTO t VALUES (2)");
    let mut loader = server.connect();
    let mut copy = loader.copy_in("COPY t FROM STDIN").unwrap();
    copy.write_all(b"3\n").and_then(|()| copy.flush()).unwrap();

    thread::scope(|scope| {
        for sql in [ENDLESS, "SELECT * FROM endless", "SUBSCRIBE t"] {
            let mut client = server.connect();
            scope.spawn(move || assert!(client.try_rows(sql).is_err(), "{sql}"));
        }
        assert_eq!(idle.rows("SELECT * FROM t"), ["1"]);
        let status = server.terminate();
        assert!(status.success(), "{status}");
    });
    assert!(writer.try_rows("COMMIT").is_err());
    assert!(copy.finish().is_err());

    // A view that never settles keeps the server neither from starting nor from dropping it.
    server.restart();
    let client = &mut server.connect();
    client.run("DROP MATERIALIZED VIEW endless");
    client.run("CREATE MATERIALIZED VIEW m AS SELECT * FROM t");
    assert_eq!(client.rows("SELECT * FROM m"), ["1"]);
}
